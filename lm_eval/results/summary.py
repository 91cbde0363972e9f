"""The contents of a results file: the scores, how they came about, and what they cost."""

import platform
import subprocess
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any, cast

import numpy as np
from pydantic import BaseModel

from lm_eval.config.functions import function_source
from lm_eval.config.options import DataOptions
from lm_eval.config.run import RunConfig
from lm_eval.core import __version__
from lm_eval.core.backend import Backend
from lm_eval.core.corrections import CORRECTIONS, corrections_of
from lm_eval.core.errors import OUT_OF_BUDGET
from lm_eval.core.notices import Notice
from lm_eval.core.records import Reply, Timing, billed_tokens
from lm_eval.core.secrets import redact, without_secrets
from lm_eval.results.schema import (
    RESULTS_VERSION,
    Diagnostics,
    Results,
    TaskRecord,
    Trait,
    has_trait,
)
from lm_eval.results.write import sanitise, sha256
from lm_eval.scoring.aggregations import Estimate
from lm_eval.task import release
from lm_eval.task.plan import TaskPlan
from lm_eval.task.scores import ScoreKey, Suites, TaskScores
from lm_eval.task.selection import GroupSpec, Selection
from lm_eval.task.task import Task

_NAMING_ARGUMENTS = ("peft", "delta", "pretrained", "model", "path", "engine", "function")
_LIBRARIES = ("torch", "transformers", "datasets", "numpy")
_PERCENTILES = (50, 95, 99)
# Upstream records these even where a file leaves them alone.
_ALWAYS_RECORDED = {
    *("unsafe_code", "description", "target_delimiter", "fewshot_delimiter", "fewshot_config"),
    *("output_type", "repeats", "should_decontaminate"),
}


def summarise(
    tasks: Sequence[TaskScores], selection: Selection, provenance: Mapping[str, Any]
) -> Results:
    by_name = {scores.plan.task.name: scores for scores in tasks}
    results: Results = {
        "results": {name: _task_row(scores) for name, scores in by_name.items()},
        "groups": {},
        "group_subtasks": {name: list(group.children) for name, group in selection.groups.items()},
        "configs": {name: recorded_config(s.plan.task) for name, s in by_name.items()},
        "versions": {name: s.plan.task.config.version for name, s in by_name.items()},
        "n-shot": {name: s.plan.task.config.num_fewshot or 0 for name, s in by_name.items()},
        "higher_is_better": {name: dict(s.higher_is_better) for name, s in by_name.items()},
        "n-samples": {
            name: {"original": scores.plan.available, "effective": len(scores.doc_ids)}
            for name, scores in by_name.items()
        },
    }
    suites = Suites(selection, by_name)
    for group in selection.groups.values():
        _add_group(results, group, [by_name[leaf] for leaf in selection.leaves(group.name)], suites)
    if not results["groups"]:
        del results["groups"]
    failures = [
        {"task": name, "doc_id": doc_id, "error": error}
        for name, scores in by_name.items()
        for doc_id, error in scores.unscored.items()
    ]
    ours: Results = {
        "format_version": RESULTS_VERSION,
        "complete": not failures,
        "failures": without_secrets(failures),
        "diagnostics": {n: _diagnostics(s, provenance["corrections"]) for n, s in by_name.items()},
    }
    sections: dict[str, Any] = {}
    for name, scores in by_name.items():
        for section, details in scores.details.items():
            sections.setdefault(section, {})[name] = without_secrets(details)
    if described := suites.described():
        sections["suites"] = described
    return cast(Results, {**results, **provenance, **ours, **sections})


def provenance_of(
    run: RunConfig, plans: Sequence[TaskPlan], backend: Backend, options: Set[str], started: float
) -> dict[str, Any]:
    """`options` are recorded if they are set, besides the usual ones."""
    name = model_name(run.model, run.model_args)
    uses_chat = any(plan.task.prompt_style(run).chat for plan in plans)
    template = backend.chat_template(run.apply_chat_template or True) if uses_chat else None
    versions = _library_versions()
    return {
        "config": {**recorded_options(run, options), **without_secrets(backend.get_model_info())},
        "corrections": [
            *(corrections_of(backend) or run.model_corrections).names("model"),
            *run.task_corrections.names("prompt", "task"),
        ],
        "git_hash": _git_hash(),
        "upper_git_hash": None,
        "date": started,
        "pretty_env_info": _environment(versions),
        "transformers_version": versions.get("transformers", "N/A"),
        "lm_eval_version": __version__,
        **backend.get_tokenizer_info(),
        "model_source": run.model,
        "model_name": name,
        "model_name_sanitized": sanitise(name),
        "system_instruction": run.system_instruction,
        "system_instruction_sha": run.system_instruction and sha256(run.system_instruction),
        "fewshot_as_multiturn": run.fewshot_as_multiturn is not False if uses_chat else None,
        "chat_template": template,
        "chat_template_sha": sha256(template) if template else None,
        "total_evaluation_time_seconds": str(time.time() - started),
        "execution": without_secrets(backend.get_execution_info()),
    }


def model_name(backend: str, arguments: Mapping[str, Any]) -> str:
    named = (arguments.get(key) for key in _NAMING_ARGUMENTS)
    return redact(next((name for name in named if isinstance(name, str)), backend))


class Usage:
    """Reused replies count too: these are the figures of the answers, not of one attempt."""

    def __init__(self, backend: Backend | None) -> None:
        """`backend` knows the prices."""
        self._backend = backend
        self.reused = self._requests = self._failed = self._uncounted = 0
        self._tokens_in = self._tokens_out = self._cached = 0
        self._has_counts = self._has_unknown_cost = False
        self._stated_costs: list[float] = []
        self._to_price = Counter[tuple[int, ...]]()  # the tokens of the other replies
        self._timings: list[Timing] = []
        self._served_models: set[str] = set()

    def add(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            # An episode is paid for step by step, even if it failed in the end.
            for step in reply.episode.steps if reply.episode else ():
                self._bill(step)
            if reply.error is not None:
                was_sent = reply.error != OUT_OF_BUDGET
                self._requests += was_sent
                self._failed += was_sent
                continue
            self._requests += 1
            if not reply.episode:
                self._bill(reply)
            if reply.timing:
                self._timings.append(reply.timing)
            if reply.served_model:
                self._served_models.add(reply.served_model)

    def _bill(self, reply: Reply) -> None:
        if reply.cost_usd is not None:
            self._stated_costs.append(reply.cost_usd)
        if reply.tokens_in is not None:
            self._has_counts = True
            self._tokens_in += reply.tokens_in
            self._tokens_out += reply.tokens_out or 0
            self._cached += reply.tokens_cached
            if reply.cost_usd is None:
                self._to_price[billed_tokens(reply)] += 1
        # A refused request has no usage and no bill. Any other gap would make a total too low.
        elif reply.finish_reason not in ("blocked", "window"):
            self._uncounted += 1
            self._has_unknown_cost |= reply.cost_usd is None

    def summary(self) -> dict[str, Any]:
        timings, is_counted = self._timings, self._has_counts and not self._uncounted
        return {
            "requests": self._requests,
            "failed_requests": self._failed,
            "requests_without_usage": self._uncounted,
            "retries": sum(timing.attempts - 1 for timing in timings),
            "tokens_in": self._tokens_in if is_counted else None,
            "tokens_out": self._tokens_out if is_counted else None,
            **({"tokens_cached": self._cached} if is_counted and self._cached else {}),
            "cost_usd": self._cost(),
            "latency_ms": _percentiles([timing.latency for timing in timings]),
            "latency_with_retries_ms": _percentiles([timing.with_retries for timing in timings]),
            "first_token_ms": _percentiles([t.first_token for t in timings if t.first_token]),
            "served_models": sorted(self._served_models),
        }

    def _cost(self) -> float | None:
        if self._has_unknown_cost:
            return None
        if not self._to_price:
            return sum(self._stated_costs) if self._stated_costs else None
        priced = total_cost(self._backend, self._to_price.elements()) if self._backend else None
        return None if priced is None else priced + sum(self._stated_costs)


def total_cost(backend: Backend, tokens: Iterable[tuple[int, ...]]) -> float | None:
    """Priced request by request, since some prices rise with a prompt's length."""
    prices = [(backend.cost(*pair), requests) for pair, requests in Counter(tokens).items()]
    known = [price * requests for price, requests in prices if price is not None]
    return sum(known) if known and len(known) == len(prices) else None


def _task_row(scores: TaskScores) -> dict[str, Any]:
    config = scores.plan.task.config
    return {
        "name": config.task,
        "alias": config.task_alias or config.task,
        "sample_len": len(scores.doc_ids) - len(scores.failures),
        **_metric_cells(scores.estimates),
        **_incomplete_cells([scores]),
        **({"sample_count": _sample_counts(scores.estimates)} if scores.gaps else {}),
    }


def _sample_counts(estimates: Mapping[ScoreKey, Estimate]) -> dict[str, int]:
    return {",".join(key): score.size for key, score in estimates.items()}


def _metric_cells(estimates: Mapping[ScoreKey, Estimate]) -> dict[str, Any]:
    cells = {}
    for (metric, filter_name), score in estimates.items():
        cells[f"{metric},{filter_name}"] = score.value
        cells[f"{metric}_stderr,{filter_name}"] = "N/A" if score.stderr is None else score.stderr
    return cells


def _incomplete_cells(tasks: Sequence[TaskScores]) -> dict[str, Any]:
    unscored = sum(len(scores.unscored) for scores in tasks)
    return {"incomplete": True, "unscored": unscored} if unscored else {}


def _add_group(
    results: Results, group: GroupSpec, leaves: Sequence[TaskScores], suites: Suites
) -> None:
    name, estimates = group.name, suites.estimates(group.name)
    row: dict[str, Any] = {"name": name, "alias": group.config.group_alias or name}
    if group.config.aggregate_metric_list or group.config.ranked_by == "mean_score":
        row["sample_len"] = sum(len(s.doc_ids) - len(s.failures) for s in leaves)
        row |= _metric_cells(estimates)
        row["sample_count"] = _sample_counts(estimates)
        results["groups"][name] = row
    row |= _incomplete_cells(leaves)
    results["results"][name] = row
    results["versions"][name] = group.config.version
    shots = {results["n-shot"][child] for child in group.children if child in results["configs"]}
    if len(shots) == 1:
        results["n-shot"][name] = shots.pop()
    directions: dict[str, bool | None] = {}
    for metric, direction in (item for leaf in leaves for item in leaf.higher_is_better.items()):
        directions[metric] = direction if directions.get(metric, direction) == direction else None
    results["higher_is_better"][name] = directions | suites.directions(group)


def _diagnostics(scores: TaskScores, on_in_run: Collection[str]) -> Diagnostics:
    counts, own = scores.counts, scores.plan.task.config.corrections
    notices = {code: n for code, n in scores.caveats.items() if code not in CORRECTIONS}
    touched = {name: n for name, n in sorted(scores.caveats.items()) if name in CORRECTIONS}

    def is_on(name: str) -> bool:
        """A task's own keys may override the run, but not in how the model behaves."""
        return name in on_in_run if CORRECTIONS[name].scope == "model" else own.on(name)

    return {
        "failed_documents": len(scores.failures),
        "truncated_prompts": counts["truncated_prompts"],
        "cut_off_replies": counts["cut_off_replies"],
        "unfinished_reasoning": counts["unfinished_reasoning"],
        "empty_replies": counts["empty_replies"],
        "blocked_replies": counts["blocked_replies"],
        "unextracted_replies": dict(scores.unextracted),
        "caveats": {str(Notice(code)): n for code, n in notices.items()},
        "notices": notices,
        "corrected": {name: n for name, n in touched.items() if is_on(name)},
        "uncorrected": {name: n for name, n in touched.items() if not is_on(name)},
    }


def recorded_config(task: Task) -> TaskRecord:
    config = task.config
    recorded = {
        key: _plain(value)
        for key, value in config
        if key in _ALWAYS_RECORDED | config.model_fields_set and key not in ("tag", "about")
    }
    source = {"config_source": str(task.source.path)} if task.source.path else {}
    if release.holds(task.source.path):
        source["upstream_release"] = release.VERSION
    recorded["metadata"] = {**recorded.get("metadata", {}), **source}
    for key, value in recorded.items():
        if has_trait(key, Trait.SECRETS, TaskRecord):
            recorded[key] = without_secrets(value)
    return cast(TaskRecord, recorded)


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return {key: _plain(item) for key, item in value if key in value.model_fields_set}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return function_source(value) if callable(value) else value


def recorded_options(run: RunConfig, others: Set[str]) -> dict[str, Any]:
    if_set = {*DataOptions.model_fields, *others}
    return {
        "model": run.model,
        "model_args": without_secrets(run.model_args),
        "batch_size": run.batch_size,
        "batch_sizes": [],
        "device": run.device,
        "use_cache": run.use_cache and str(run.use_cache),
        "limit": run.limit,
        "bootstrap_iters": run.bootstrap_iters,
        "gen_kwargs": without_secrets(run.gen_kwargs),
        "random_seed": run.seed.python,
        "numpy_seed": run.seed.numpy,
        "torch_seed": run.seed.torch,
        "fewshot_seed": run.seed.fewshot,
        "choices_as_letters": run.choices_as_letters,
        "repeats": run.repeats,
        "match_upstream": run.matches_upstream,
        "metadata": without_secrets(run.metadata),
        **without_secrets(run.model_dump(mode="json", include=if_set, exclude_defaults=True)),
    }


def _library_versions() -> dict[str, str]:
    versions = {}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def _environment(versions: Mapping[str, str]) -> str:
    machine = f"{platform.system()} {platform.release()} {platform.machine()}"
    facts = {"Python": platform.python_version(), "Platform": machine, **versions}
    return "\n".join(f"{name}: {value}" for name, value in facts.items())


def _git_hash() -> str | None:
    """Of the working folder, as upstream records it."""
    with suppress(OSError):
        done = subprocess.run(["git", "describe", "--always"], capture_output=True, text=True)
        return done.stdout.strip() or None
    return None


def _percentiles(seconds: Sequence[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    values = np.percentile(seconds, _PERCENTILES) * 1000
    return {f"p{rank}": round(float(v), 2) for rank, v in zip(_PERCENTILES, values, strict=True)}
