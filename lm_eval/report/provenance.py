"""What an auditor asks of the data, the runs, their judges and the use of held-out rows."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval.analysis import blame_file, sandbox_engine
from lm_eval.analysis.selection import holdout_of
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, dollars, some_of
from lm_eval.core.secrets import without_secrets
from lm_eval.judging.figures import judging_notices
from lm_eval.report.charts import ModelBadge
from lm_eval.results.read import SavedRun, finite, known_runs, read_results
from lm_eval.results.remarks import corrections_on, in_words
from lm_eval.results.schema import JudgeRecord, TaskMetadata, UsageRecord, as_arguments
from lm_eval.results.write import to_json

Fact = tuple[str, Any]  # left out if its value is None or empty


class Sheet(NamedTuple):
    title: str
    facts: Sequence[tuple[str, str]]
    model: ModelBadge | None = None


def started_at(run: SavedRun) -> datetime | None:
    seconds = run.summary.get("date", 0)
    return datetime.fromtimestamp(seconds, timezone.utc) if 0 < seconds < 2**33 else None


def run_sheets(runs: Mapping[ModelBadge, SavedRun]) -> list[Sheet]:
    return [
        _sheet(model.name, _run_facts(run), model if model.letter else None)
        for model, run in runs.items()
    ]


def data_sheets(runs: Sequence[SavedRun], tasks: Sequence[str]) -> Iterator[Sheet]:
    split = [task for task in tasks if any(holdout_of(run, task) for run in runs)]
    # A copy of a run's files is the same run.
    everyone = {_identity(run): run for run in (*_other_runs(), *runs)} if split else {}
    for task in tasks:
        sheets = {r.label: _sheet(task, _data_facts(r, task)) for r in runs if task in r.tasks}
        uses = _holdout_uses(runs, everyone.values(), task) if task in split else ["none"]
        yield Sheet(task, [*_merged(sheets), ("Hold-out", " ".join(uses))])


def judge_sheets(runs: Sequence[SavedRun]) -> Iterator[Sheet]:
    by_title: dict[str, dict[str, Sheet]] = {}
    remarks: list[tuple[str, str]] = []
    for run in runs:
        for judge in run.summary.get("judges", ()):
            sheet = _sheet("", _judge_facts(judge, runs))
            by_title.setdefault(f"Judge: {judge['name']}", {})[run.label] = sheet
        for task, metrics in run.summary.get("judging", {}).items():
            for metric, found in metrics.items():
                facts = ((k.replace("_", " ").capitalize(), v) for k, v in found["rubric"].items())
                title = f"Rubric: {metric} in {task}"
                by_title.setdefault(title, {})[run.label] = _sheet("", facts)
        with blame_file(run.path):
            if said := " ".join(f"{remark}." for remark in judging_notices(run.summary)):
                remarks.append((run.label, said))
    yield from (Sheet(title, list(_merged(sheets))) for title, sheets in by_title.items())
    if remarks:
        yield Sheet("How the judging went", remarks)


def candidates_among(judge: JudgeRecord, runs: Sequence[SavedRun]) -> list[str]:
    """The runs whose model is this judge. A run itself knows only whether it judged itself."""
    names = {judge["name"], *judge.get("usage", {}).get("served_models", ())}
    return [
        run.label
        for run in runs
        if names & {run.model, *run.summary.get("usage", {}).get("served_models", ())}
        or any(j["name"] in names and j.get("is_candidate") for j in run.summary.get("judges", ()))
    ]


def _sheet(title: str, facts: Iterator[Fact], model: ModelBadge | None = None) -> Sheet:
    known = ((name, value) for name, value in facts if value not in (None, "", {}, []))
    return Sheet(title, [(name, _written(without_secrets(value))) for name, value in known], model)


def _written(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_argument(item)}" for key, item in value.items())
    return ", ".join(map(_written, value)) if isinstance(value, list) else str(value)


def _argument(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).removesuffix(".0")


def _merged(sheets: Mapping[str, Sheet]) -> Iterator[tuple[str, str]]:
    """A fact once if the runs agree on it, and otherwise with the runs that it is true of."""
    by_name: dict[str, dict[str, list[str]]] = {}
    for label, sheet in sheets.items():
        for name, value in sheet.facts:
            by_name.setdefault(name, {}).setdefault(value, []).append(label)
    for name, values in by_name.items():
        for value, labels in values.items():
            yield name, value if len(labels) == len(sheets) else f"{value} ({', '.join(labels)})"


def _run_facts(run: SavedRun) -> Iterator[Fact]:
    summary, started = run.summary, started_at(run)
    config, usage = summary.get("config", {}), summary.get("usage", {})
    arguments = as_arguments(config.get("model_args"))
    yield "Model", f"{run.model} (backend {config.get('model', 'unknown')})"
    yield "Served as", usage.get("served_models") or "not reported"
    yield "Revision", config.get("model_sha")
    yield "Precision", config.get("model_dtype")
    yield "Step", summary.get("step")
    yield "Started", f"{started:%Y-%m-%d %H:%M} UTC" if started else "not recorded"
    yield "Prices", _prices(arguments, finite(usage.get("cost_usd")))
    yield "Usage", ", ".join(_usage(usage))
    if reused := usage.get("reused_requests"):
        yield "Reused", f"{count(reused, 'reply', 'replies')} from an earlier attempt or a cache"
    yield "Model arguments", arguments
    if user := summary.get("simulated_user"):
        yield "Simulated user", f"{user['name']} (backend {user.get('backend', 'unknown')})"
        yield "Its arguments", user.get("arguments")
        yield "Its usage", ", ".join(_usage(user.get("usage", {})))
    yield "Generation", config.get("gen_kwargs")
    yield "System prompt", summary.get("system_instruction")
    yield "Chat template's SHA-256", summary.get("chat_template_sha")
    options = ("limit", "shuffle", "repeats", "trials", "choices_as_letters", "perturb")
    yield "Options", {name: config.get(name) for name in options if config.get(name)}
    yield "Corrections of upstream's defects", in_words(corrections_on(run.summary))
    yield "Seeds", {k.removesuffix("_seed"): v for k, v in config.items() if k.endswith("_seed")}
    maker = "lm_eval" if "format_version" in run.summary else "lm-evaluation-harness"
    yield "Made by", f"{maker} {summary.get('lm_eval_version') or ''}".strip()
    yield "Rescored", summary.get("rescored") and "yes, from an earlier run's replies"
    yield "File", f"{run.path.name}, SHA-256 {hashlib.sha256(run.path.read_bytes()).hexdigest()}"


def _prices(arguments: Mapping[str, Any], cost: float | None) -> str:
    rates = [arguments.get(name) for name in ("price_in", "price_out")]
    if all(isinstance(rate, int | float) for rate in rates):
        return "{} in and {} out for a million tokens, as given".format(*map(dollars, rates))
    return "not known" if cost is None else "the backend's list prices on the day of the run"


def _usage(usage: UsageRecord) -> Iterator[str]:
    if usage.get("requests") is not None:
        yield count(usage["requests"], "request")
    if usage.get("failed_requests"):
        yield f"{usage['failed_requests']:,} failed"
    if usage.get("retries"):
        yield count(usage["retries"], "retry", "retries")
    if usage.get("tokens_in") is not None and usage.get("tokens_out") is not None:
        yield f"{usage['tokens_in']:,} tokens in and {usage['tokens_out']:,} out"
    if finite(usage.get("cost_usd")) is not None:
        yield dollars(usage["cost_usd"])


def _data_facts(run: SavedRun, task: str) -> Iterator[Fact]:
    config, metadata = run.config(task), _metadata(run, task)
    if file := metadata.get("data_file"):
        yield "File", [name for name in (file.get("name"), file.get("sheet")) if name]
        yield "File's SHA-256", file.get("sha256")
        yield "Columns", file.get("columns")
        by_reason: dict[str, list[str]] = {}
        for excluded in file.get("excluded") or ():
            by_reason.setdefault(excluded["reason"], []).append(str(excluded["row"]))
        reasons = (f"{', '.join(rows)}: {reason}" for reason, rows in by_reason.items())
        yield "Excluded rows", "; ".join(reasons) or "none"
    else:
        source = (config.get("dataset_path"), config.get("dataset_name"))
        yield "Data set", [part for part in source if part]
        yield "Loaded with", config.get("dataset_kwargs")
        yield "Split", config.get("test_split") or config.get("validation_split")
    if available := run.summary.get("n-samples", {}).get(task, {}).get("original"):
        yield "Documents", f"{run.evaluated(task):,} of {available:,}"
    yield "Sandbox", sandbox_engine(run, task)
    yield "Fetched from upstream's release", metadata.get("upstream_release")
    yield "Task version", metadata.get("version")
    yield "Shots", run.summary.get("n-shot", {}).get(task)
    yield "Documents corrected", run.diagnostics(task).get("corrected")
    yield "Generation", dict(sorted((config.get("generation_kwargs") or {}).items()))
    yield "SHA-256 of documents and prompts", run.summary.get("task_hashes", {}).get(task)


def _judge_facts(judge: JudgeRecord, runs: Sequence[SavedRun]) -> Iterator[Fact]:
    usage, itself = judge.get("usage", {}), candidates_among(judge, runs)
    yield "Backend", judge.get("backend")
    yield "Arguments", judge.get("arguments")
    yield "Served as", usage.get("served_models")
    yield "Also a candidate", f"yes: {', '.join(itself)}" if itself else "no"


def _metadata(run: SavedRun, task: str) -> TaskMetadata:
    return run.config(task).get("metadata") or {}


def _data_hash(run: SavedRun, task: str) -> str:
    file = _metadata(run, task).get("data_file")
    return file.get("sha256", "") if file else ""


def _identity(run: SavedRun) -> str:
    # Without the tasks' names, which change when runs on several files are loaded as one.
    scores = list(run.summary["results"].values())
    return repr([run.summary.get("date"), run.model, run.summary.get("run_name"), scores])


def _other_runs() -> Iterator[SavedRun]:
    for record in known_runs():
        path = Path(record.results_file)
        with suppress(UsageError):
            run = SavedRun(read_results(path), {}, path)
            yield replace(run, label=run.summary.get("run_name") or run.model)


def _holdout_uses(
    given: Sequence[SavedRun], everyone: Iterable[SavedRun], task: str
) -> Iterator[str]:
    """How often the held-out rows were looked at. Each look makes them a weaker check."""
    # Rows stay held out when their file grows, which keeps its name, or is renamed.
    hashes = {_data_hash(run, task) for run in given} - {""}
    same = [(r, t) for r in everyone for t in r.tasks if t == task or _data_hash(r, t) in hashes]
    users = [run.label for run, name in same if holdout_of(run, name).get("used")]
    unsplit = [run.label for run, name in same if not holdout_of(run, name)]
    shares = {finite(holdout_of(run, task).get("share")) for run in given}
    share = " or ".join(f"{100 * share:g}%" for share in sorted(filter(None, shares)))
    yield f"{share} of the rows are held out."
    here = [run.label for run in given if holdout_of(run, task).get("used")]
    if len(here) == len(given):
        yield "These scores are of the held-out rows alone."
    else:
        yield f"Of these runs, {some_of(here) or 'none'} scored them."
    used = f"by {count(len(users), 'run')} ({some_of(users)})" if users else "by no run"
    yield f"Among these runs and those that this machine knows, they were scored {used}."
    if unsplit:
        yield (
            f"{count(len(unsplit), 'run')} without --holdout may have seen them too "
            f"({some_of(unsplit)})."
        )
