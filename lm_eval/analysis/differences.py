"""Why runs differ: their settings, and the first prompt that isn't the same."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from lm_eval.analysis.documents import prompts_of
from lm_eval.analysis.pairing import Pairing
from lm_eval.analysis.runs import Run
from lm_eval.config.options import PERTURBATIONS
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.format import count
from lm_eval.core.secrets import without_secrets
from lm_eval.results.remarks import corrections_on, in_words
from lm_eval.task.scores import ScoreKey

_RUN_SETTINGS = {
    "backend": ("config", "model"),
    "precision": ("config", "model_dtype"),
    "revision": ("config", "model_revision"),
    "weights": ("config", "model_sha"),
    "window": ("max_length",),
    "chat template": ("chat_template_sha",),
    "system prompt": ("system_instruction",),
    "served model": ("usage", "served_models"),
    "harness version": ("lm_eval_version",),
    "transformers": ("transformers_version",),
}
# Those that can't change a score, or that show under another name.
_IGNORED_OPTIONS = {
    *("model", "model_args", "model_dtype", "model_revision", "model_sha", "batch_sizes"),
    *("bootstrap_iters", "use_cache", "model_num_parameters", "gen_kwargs", "repeats"),
    "match_upstream",
}
_IGNORED_TASK_KEYS = {"task", "task_alias", "tag", "metadata", "num_fewshot", "withhold_text"}
# Upstream words its other keys in its own way, even for the same task.
_PORTABLE_TASK_KEYS = {"output_type", "repeats"}
_COUNTS = {"truncated prompts": "truncated_prompts", "cut-off replies": "cut_off_replies"}
# Upstream records a function as `<function keep at 0x7f…>`, which differs in every process.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=[>,;])")
_LONGEST_VALUE = 60
_CONTEXT = 60


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    tasks: tuple[str, ...]  # empty for a setting of the whole run
    values: Mapping[str, str]  # by label, shortened, with no secrets


@dataclass(frozen=True, slots=True)
class PromptDifference:
    a: str
    b: str
    task: str
    doc_id: int
    position: int  # of the first character that differs
    excerpts: tuple[str, str] | None  # around it; None if the task withholds its text
    differing: int  # documents, in all tasks
    documents: int


def differing_settings(runs: Sequence[Run], tasks: Sequence[str]) -> list[Setting]:
    found = [
        Setting(name, (), values)
        for name, values in _differing({run.label: _run_settings(run) for run in runs})
    ]
    is_mixed = len({run.lookup("format_version") is None for run in runs}) > 1
    by_values: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for task in tasks:
        having = [run for run in runs if task in run.tasks]
        withholds = any(run.withholds_text(task) for run in having)
        settings = {run.label: _task_settings(run, task, is_mixed) for run in having}
        for name, values in _differing(settings):
            if withholds and name.startswith(
                ("doc_to", "fewshot_config", "description", "rubrics")
            ):
                values = dict.fromkeys(values, "withheld")
            by_values.setdefault((name, tuple(values.items())), []).append(task)
    found += [Setting(n, tuple(where), dict(v)) for (n, v), where in by_values.items()]
    found += differing_corrections(runs, tasks)
    return found if is_mixed else [*found, *_differing_counts(runs, tasks)]


def differing_corrections(runs: Sequence[Run], tasks: Sequence[str]) -> Iterator[Setting]:
    """Each correction that changed documents in one run and was off in another."""
    on = {run.label: corrections_on(run.summary) for run in runs}
    for name in CORRECTIONS:
        counts = {
            task: {r.label: r.number("diagnostics", task, "corrected", name) or 0 for r in runs}
            for task in tasks
        }
        off = [label for label in on if name not in on[label]]
        if off and (where := tuple(task for task in tasks if any(counts[task].values()))):
            totals = {label: int(sum(counts[task][label] for task in where)) for label in on}
            values = {
                label: "off" if label in off and not n else f"on, {count(n, 'document')}"
                for label, n in totals.items()
            }
            if len(set(values.values())) > 1:
                yield Setting(name, where, values)


def _differing_counts(runs: Sequence[Run], tasks: Sequence[str]) -> Iterator[Setting]:
    """Summed, or a suite would have a row for nearly every task."""
    for name, key in _COUNTS.items():
        counts = {
            task: {r.label: r.number("diagnostics", task, key) for r in runs if task in r.tasks}
            for task in tasks
        }
        if where := tuple(task for task in tasks if len(set(counts[task].values())) > 1):
            labels = dict.fromkeys(label for task in where for label in counts[task])
            totals = {k: sum(counts[task].get(k) or 0 for task in where) for k in labels}
            yield Setting(name, where, {label: f"{n:,.0f}" for label, n in totals.items()})


def _run_settings(run: Run) -> dict[str, Any]:
    settings = {name: run.lookup(*path) for name, path in _RUN_SETTINGS.items()}
    settings["precision"] = str(settings["precision"] or "").removeprefix("torch.")
    for digest in ("weights", "chat template"):
        settings[digest] = str(settings[digest] or "")[:12]
    if settings["chat template"]:
        settings["fewshot_as_multiturn"] = run.lookup("fewshot_as_multiturn")
    settings["corrections"] = in_words(corrections_on(run.summary))
    settings["judges"] = _judges(run)
    arguments = run.lookup("config", "model_args")
    if isinstance(arguments, str):  # as upstream once wrote them
        with suppress(ValueError):
            arguments = parse_pairs(arguments)
    if isinstance(arguments, dict):
        settings |= {f"model_args.{k}": v for k, v in without_secrets(arguments).items()}
    options = without_secrets(run.section("config"))
    return settings | {k: v or None for k, v in options.items() if k not in _IGNORED_OPTIONS}


def _task_settings(run: Run, task: str, only_portable: bool) -> dict[str, Any]:
    config = without_secrets(run.section("configs", task))
    keys = _PORTABLE_TASK_KEYS if only_portable else config.keys() - _IGNORED_TASK_KEYS
    generation = without_secrets(run.section("configs", task, "generation_kwargs"))
    settings = {
        "shots": run.lookup("n-shot", task) or 0,
        "task version": str(run.lookup("versions", task)).removesuffix(".0"),
        **{key: config.get(key) for key in sorted(keys - {"generation_kwargs"})},
        **{f"gen_kwargs.{key}": value for key, value in generation.items()},
    }
    return settings | {"rubrics": _rubrics(run, task)}


def unlike_scoring(a: Run, b: Run, name: str, key: ScoreKey) -> str | None:
    """What the runs had different ones of, such that this score doesn't mean the same in both."""
    for task in (
        task for task in a.leaves(name) if key in a.scores(task) and key in b.scores(task)
    ):
        kind, rubrics = a.holistic_kind(task, key), [_rubrics(run, task) for run in (a, b)]
        is_unfair = any(rubrics) and (_judges(a), rubrics[0]) != (_judges(b), rubrics[1])
        if is_unfair and kind != "efficiency" and any(_is_judged(r, task, key) for r in (a, b)):
            return "judges or rubrics"
        if kind and _perturbations(a, task, kind) != _perturbations(b, task, kind):
            return "perturbations"
        scorers = [run.lookup("holistic", task, "toxicity", "scorer") for run in (a, b)]
        if kind == "toxicity" and scorers[0] != scorers[1]:
            return "toxicity scorers"
    return None


def _is_judged(run: Run, task: str, key: ScoreKey) -> bool:
    """A rubric names its own figures freely, and no document has a value of those."""
    judged = run.section("judging", task)
    is_derived = any(f"{key.metric}_".startswith(f"{metric}_") for metric in judged)
    return is_derived or (bool(judged) and not any(key in d.values for d in run.documents(task)))


def _perturbations(run: Run, task: str, kind: str) -> set[str]:
    applied = run.texts("holistic", task, "asking", "perturbed")
    return {name for name in applied if PERTURBATIONS.get(name) == kind}


def _judges(run: Run) -> list[str]:
    judges = run.lookup("judges")
    listed = judges if isinstance(judges, list) else ()
    return sorted(str(judge.get("name")) for judge in listed if isinstance(judge, dict))


def _rubrics(run: Run, task: str) -> dict[str, Any]:
    return {m: run.lookup("judging", task, m, "rubric") for m in run.section("judging", task)}


def _differing(settings: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, dict[str, str]]]:
    for name in dict.fromkeys(name for own in settings.values() for name in own):
        texts = {
            label: _ADDRESS.sub("", _as_text(own.get(name))) for label, own in settings.items()
        }
        if len(set(texts.values())) > 1:
            # Long values are cut around where they part, or they would look the same.
            is_long = max(map(len, texts.values())) > _LONGEST_VALUE
            start = max(0, _shared_length(list(texts.values())) - 20) if is_long else 0
            yield name, {k: _cut(text, start, start + _LONGEST_VALUE) for k, text in texts.items()}


def _as_text(value: Any) -> str:
    if value is None or value in ("", [], {}):
        return "none"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    items = value if isinstance(value, list) else [value]
    if all(isinstance(i, str) and i.isprintable() and i == i.strip() for i in items):
        return ", ".join(items)
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _shared_length(texts: Sequence[str]) -> int:
    parting = (i for i, letters in enumerate(zip(*texts, strict=False)) if len(set(letters)) > 1)
    return next(parting, min(map(len, texts)))


def _cut(text: str, start: int, end: int) -> str:
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def first_differing_prompt(pair: Pairing, tasks: Sequence[str]) -> PromptDifference | None:
    rows = [(task, a, b) for task in tasks for a, b in pair.rows(task)]
    differing = [(task, a, b) for task, a, b in rows if a.prompt_digest != b.prompt_digest]
    if not differing:
        return None
    task, a, b = differing[0]
    asked = zip_longest(*(map("".join, prompts_of(d.sample())) for d in (a, b)), fillvalue="")
    texts = next((texts for texts in asked if texts[0] != texts[1]), None)
    if texts is None:  # only its images differ
        return None
    position = _shared_length(texts)
    one, other = (_cut(text, max(0, position - _CONTEXT), position + _CONTEXT) for text in texts)
    return PromptDifference(
        a=pair.runs[0].label,
        b=pair.runs[1].label,
        task=task,
        doc_id=a.doc_id,
        position=position,
        excerpts=None if any(run.withholds_text(task) for run in pair.runs) else (one, other),
        differing=len(differing),
        documents=len(rows),
    )
