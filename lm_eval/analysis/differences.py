"""What differs between runs besides their scores: settings, prompts and the way of scoring."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from os.path import commonprefix
from typing import Any, Literal

from lm_eval.analysis import documents_of, is_named_after, prompts_of, sandbox_engine
from lm_eval.analysis.pairing import Pairing
from lm_eval.config.options import PERTURBATIONS
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.format import count
from lm_eval.core.notices import Notice, notice
from lm_eval.core.secrets import without_secrets
from lm_eval.results.read import SavedRun
from lm_eval.results.remarks import corrections_on, in_words
from lm_eval.results.schema import as_arguments
from lm_eval.task.scores import ScoreKey

# Those that can't change a score, or that show under another name.
_IGNORED_OPTIONS = {
    *("model", "model_args", "model_dtype", "model_revision", "model_sha", "batch_sizes"),
    *("bootstrap_iters", "use_cache", "model_num_parameters", "gen_kwargs", "repeats"),
    "match_upstream",
}
_IGNORED_TASK_KEYS = {
    *("task", "task_alias", "tag", "metadata", "num_fewshot", "withhold_text", "question_pool"),
    "main_metric",
}
# Upstream words its other keys in its own way, even for the same task.
_PORTABLE_TASK_KEYS = {"output_type", "repeats"}
_MAY_HOLD_TEXT = ("doc_to", "fewshot_config", "description", "rubrics", "user", "sandbox")
_COUNTS: Mapping[str, Literal["truncated_prompts", "cut_off_replies"]] = {
    "truncated prompts": "truncated_prompts",
    "cut-off replies": "cut_off_replies",
}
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

    @property
    def notice(self) -> Notice:
        share = f"{self.differing:,} of {count(self.documents, 'document')}"
        return notice("prompts_differ", a=self.a, b=self.b, share=share)


def unlike_scoring(a: SavedRun, b: SavedRun, name: str, key: ScoreKey) -> str | None:
    """What differs, such as "perturbations", if this score means something else in each run."""
    for task in [t for t in a.leaves(name) if key in a.scores(t) and key in b.scores(t)]:
        if _simulated_user(a, task) != _simulated_user(b, task):
            return "simulated users"
        if _sandbox(a, task) != _sandbox(b, task):
            return "sandboxes"
        kind, rubrics = holistic_kind(a, task, key), [_rubrics(run, task) for run in (a, b)]
        is_unfair = any(rubrics) and (_judges(a), rubrics[0]) != (_judges(b), rubrics[1])
        if is_unfair and kind != "efficiency" and any(_is_judged(r, task, key) for r in (a, b)):
            return "judges or rubrics"
        if kind and _perturbations(a, task, kind) != _perturbations(b, task, kind):
            return "perturbations"
        scorers = [run.holistic(task).get("toxicity", {}).get("scorer") for run in (a, b)]
        if kind == "toxicity" and scorers[0] != scorers[1]:
            return "toxicity scorers"
    return None


def holistic_kind(run: SavedRun, name: str, key: ScoreKey) -> str | None:
    """Such as "calibration", if a measure beyond accuracy added this score to a task or group."""
    for task in run.leaves(name):
        for kind, record in run.holistic(task).get("kinds", {}).items():
            if kind != "accuracy" and ",".join(key) in record.get("metrics", ()):
                return kind
    return None


def _is_judged(run: SavedRun, task: str, key: ScoreKey) -> bool:
    """A rubric names its own figures freely, and no document has a value of those."""
    judged = run.judging(task)
    is_derived = any(is_named_after(key.metric, metric) for metric in judged)
    has_values = any(key in document.values for document in documents_of(run, task))
    return is_derived or (bool(judged) and not has_values)


def _perturbations(run: SavedRun, task: str, kind: str) -> dict[str, str | None]:
    applied = run.holistic(task).get("asking", {}).get("perturbed", ())
    return {n: own_list(run, task, n) for n in applied if PERTURBATIONS.get(n) == kind}


def own_list(run: SavedRun, task: str, perturbation: str) -> str | None:
    """The hash of the user's own swaps, if they made this perturbation."""
    lists = run.holistic(task).get("asking", {}).get("own_lists")
    return str(lists[perturbation]) if isinstance(lists, dict) and perturbation in lists else None


def _judges(run: SavedRun) -> list[str]:
    return sorted(judge["name"] for judge in run.summary.get("judges", ()))


def _simulated_user(run: SavedRun, task: str) -> tuple[Any, ...] | None:
    """Its model and its instructions. Its address and its prices change nothing that it says."""
    config: Mapping[str, Any] = run.config(task)
    user = run.summary.get("simulated_user")
    if not (user and isinstance(told := config.get("user"), Mapping) and told.get("prompt")):
        return None
    return user["name"], user.get("arguments", {}).get("temperature"), told


def _sandbox(run: SavedRun, task: str) -> tuple[Any, ...]:
    return sandbox_engine(run, task), run.config(task).get("sandbox")


def _rubrics(run: SavedRun, task: str) -> dict[str, Any]:
    return {metric: record["rubric"] for metric, record in run.judging(task).items()}


def differing_settings(runs: Sequence[SavedRun], tasks: Sequence[str]) -> list[Setting]:
    found = [
        Setting(name, (), values)
        for name, values in _differing({run.label: _run_settings(run) for run in runs})
    ]
    is_mixed = len({"format_version" in run.summary for run in runs}) > 1
    by_values: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for task in tasks:
        having = [run for run in runs if task in run.tasks]
        withholds = any(run.withholds_text(task) for run in having)
        settings = {run.label: _task_settings(run, task, is_mixed) for run in having}
        for name, values in _differing(settings):
            if withholds and name.startswith(_MAY_HOLD_TEXT):
                values = dict.fromkeys(values, "withheld")
            by_values.setdefault((name, tuple(values.items())), []).append(task)
    found += [Setting(n, tuple(where), dict(v)) for (n, v), where in by_values.items()]
    found += differing_corrections(runs, tasks)
    return found if is_mixed else [*found, *_differing_counts(runs, tasks)]


def differing_corrections(runs: Sequence[SavedRun], tasks: Sequence[str]) -> Iterator[Setting]:
    """Each correction that changed documents in one run and was off in another."""
    on = {run.label: corrections_on(run.summary) for run in runs}
    for name in CORRECTIONS:
        counts = {
            task: {r.label: r.diagnostics(task).get("corrected", {}).get(name, 0) for r in runs}
            for task in tasks
        }
        off = [label for label in on if name not in on[label]]
        if off and (where := tuple(task for task in tasks if any(counts[task].values()))):
            totals = {label: sum(counts[task][label] for task in where) for label in on}
            values = {
                label: "off" if label in off and not n else f"on, {count(n, 'document')}"
                for label, n in totals.items()
            }
            if len(set(values.values())) > 1:
                yield Setting(name, where, values)


def _differing_counts(runs: Sequence[SavedRun], tasks: Sequence[str]) -> Iterator[Setting]:
    """Summed, or a suite would have a row for nearly every task."""
    for name, key in _COUNTS.items():
        counts = {
            task: {r.label: r.diagnostics(task).get(key) for r in runs if task in r.tasks}
            for task in tasks
        }
        if where := tuple(task for task in tasks if len(set(counts[task].values())) > 1):
            labels = dict.fromkeys(label for task in where for label in counts[task])
            totals = {k: sum(counts[task].get(k) or 0 for task in where) for k in labels}
            yield Setting(name, where, {label: f"{n:,.0f}" for label, n in totals.items()})


def _run_settings(run: SavedRun) -> dict[str, Any]:
    summary = run.summary
    options, template = summary.get("config", {}), summary.get("chat_template_sha")
    arguments = without_secrets(as_arguments(options.get("model_args")))
    user: Mapping[str, Any] = summary.get("simulated_user", {})
    return {
        "backend": options.get("model"),
        "precision": str(options.get("model_dtype") or "").removeprefix("torch."),
        "revision": options.get("model_revision"),
        "weights": str(options.get("model_sha") or "")[:12],
        "window": summary.get("max_length"),
        "chat template": (template or "")[:12],
        "system prompt": summary.get("system_instruction"),
        "served model": summary.get("usage", {}).get("served_models"),
        "harness version": summary.get("lm_eval_version"),
        "transformers": summary.get("transformers_version"),
        **({"fewshot_as_multiturn": summary.get("fewshot_as_multiturn")} if template else {}),
        "corrections": in_words(corrections_on(summary)),
        "judges": _judges(run),
        "simulated user": user.get("name"),
        "simulated user's temperature": user.get("arguments", {}).get("temperature") or None,
        **{f"model_args.{key}": value for key, value in arguments.items()},
        **{k: v or None for k, v in without_secrets(options).items() if k not in _IGNORED_OPTIONS},
    }


def _task_settings(run: SavedRun, task: str, only_portable: bool) -> dict[str, Any]:
    config = without_secrets(run.config(task))
    generation = config.pop("generation_kwargs", None) or {}
    keys = _PORTABLE_TASK_KEYS if only_portable else config.keys() - _IGNORED_TASK_KEYS
    return {
        "shots": run.summary.get("n-shot", {}).get(task) or 0,
        "task version": str(run.summary.get("versions", {}).get(task)).removesuffix(".0"),
        **{key: config.get(key) for key in sorted(keys)},
        **{f"gen_kwargs.{key}": value for key, value in generation.items()},
        "rubrics": _rubrics(run, task),
    }


def _differing(settings: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, dict[str, str]]]:
    for name in dict.fromkeys(name for own in settings.values() for name in own):
        texts = {
            label: _ADDRESS.sub("", _as_text(own.get(name))) for label, own in settings.items()
        }
        if len(set(texts.values())) > 1:
            # Long values are cut around where they part, or they would look the same.
            is_long = max(map(len, texts.values())) > _LONGEST_VALUE
            shared = commonprefix([*texts.values()])  # noqa: RUF071
            start = max(0, len(shared) - 20) if is_long else 0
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
    position = len(commonprefix(texts))  # noqa: RUF071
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
