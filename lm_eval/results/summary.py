"""The contents of a results file: the scores under upstream's keys, and our own sections."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from pydantic import BaseModel

from lm_eval.config.loader import function_source
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.notices import Notice
from lm_eval.core.secrets import without_secrets
from lm_eval.results.schema import (
    RESULTS_VERSION,
    Diagnostics,
    Results,
    TaskRecord,
    Trait,
    has_trait,
)
from lm_eval.scoring.aggregations import Estimate
from lm_eval.task.groups import Suites
from lm_eval.task.scores import ScoreKey, TaskScores
from lm_eval.task.selection import GroupSpec, Selection
from lm_eval.task.task import Task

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
        "configs": {name: _recorded_config(s.plan.task) for name, s in by_name.items()},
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


def _recorded_config(task: Task) -> TaskRecord:
    config = task.config
    recorded = {
        key: _plain(value)
        for key, value in config
        if key in _ALWAYS_RECORDED | config.model_fields_set and key not in ("tag", "about")
    }
    source = {"config_source": str(task.source.path)} if task.source.path else {}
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
