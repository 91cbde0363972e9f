"""What an auditor asks of the data, the runs and their judges."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from lm_eval.analysis.runs import Run
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.format import count, dollars
from lm_eval.core.secrets import without_secrets
from lm_eval.judging.remarks import remarks as judging_remarks
from lm_eval.report.charts import Model
from lm_eval.report.holdout import holdout_uses
from lm_eval.report.reading import reading
from lm_eval.results.encoding import to_json
from lm_eval.results.remarks import corrections_on, in_words

Fact = tuple[str, Any]  # left out if its value is None or empty


@dataclass(frozen=True, slots=True)
class Sheet:
    title: str
    facts: Sequence[tuple[str, str]]
    model: Model | None = None


def _sheet(title: str, facts: Iterator[Fact], model: Model | None = None) -> Sheet:
    known = ((name, value) for name, value in facts if value not in (None, "", {}, []))
    return Sheet(title, [(name, _written(without_secrets(value))) for name, value in known], model)


def _written(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_argument(item)}" for key, item in value.items())
    return ", ".join(map(_written, value)) if isinstance(value, list) else str(value)


def _argument(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).removesuffix(".0")


def when(run: Run) -> datetime | None:
    seconds = run.number("date")
    with reading(run.path):
        is_known = seconds is not None and 0 < seconds < 2**33
        return datetime.fromtimestamp(seconds, timezone.utc) if is_known and seconds else None


def run_sheets(runs: Mapping[Model, Run]) -> Iterator[Sheet]:
    for model, run in runs.items():
        with reading(run.path):
            yield _sheet(model.name, _run_facts(run), model)


def _run_facts(run: Run) -> Iterator[Fact]:
    config, usage, started = run.section("config"), run.section("usage"), when(run)
    arguments = config.get("model_args") or {}
    # Upstream records them as they were typed, keys included.
    arguments = parse_pairs(arguments) if isinstance(arguments, str) else arguments
    yield "Model", f"{run.model} (backend {config.get('model', 'unknown')})"
    yield "Served as", usage.get("served_models") or "not reported"
    yield "Revision", config.get("model_sha")
    yield "Precision", config.get("model_dtype")
    yield "Step", run.lookup("step")
    yield "Started", f"{started:%Y-%m-%d %H:%M} UTC" if started else "not recorded"
    yield "Prices", _prices(arguments, run.number("usage", "cost_usd"))
    yield "Usage", ", ".join(_usage(usage))
    if reused := usage.get("reused_requests"):
        yield "Reused", f"{count(reused, 'reply', 'replies')} from an earlier attempt or a cache"
    yield "Model arguments", arguments
    yield "Generation", config.get("gen_kwargs")
    yield "System prompt", run.lookup("system_instruction")
    yield "Chat template's SHA-256", run.lookup("chat_template_sha")
    options = ("limit", "shuffle", "repeats", "trials", "choices_as_letters", "perturb")
    yield "Options", {name: config[name] for name in options if config.get(name)}
    yield "Corrections of upstream's defects", in_words(corrections_on(run.summary))
    yield "Seeds", {k.removesuffix("_seed"): v for k, v in config.items() if k.endswith("_seed")}
    maker = "lm_eval" if "format_version" in run.summary else "lm-evaluation-harness"
    yield "Made by", f"{maker} {run.lookup('lm_eval_version') or ''}".strip()
    yield "Rescored", run.lookup("rescored") and "yes, from an earlier run's replies"
    yield "File", f"{run.path.name}, SHA-256 {hashlib.sha256(run.path.read_bytes()).hexdigest()}"


def _prices(arguments: Mapping[str, Any], cost: float | None) -> str:
    rates = [arguments.get(name) for name in ("price_in", "price_out")]
    if all(isinstance(rate, int | float) for rate in rates):
        return "{} in and {} out for a million tokens, as given".format(*map(dollars, rates))
    return "not known" if cost is None else "the backend's list prices on the day of the run"


def _usage(usage: Mapping[str, Any]) -> Iterator[str]:
    if usage.get("requests") is not None:
        yield count(usage["requests"], "request")
    if usage.get("failed_requests"):
        yield f"{usage['failed_requests']:,} failed"
    if usage.get("retries"):
        yield count(usage["retries"], "retry", "retries")
    if usage.get("tokens_in") is not None:
        yield f"{usage['tokens_in']:,} tokens in and {usage['tokens_out']:,} out"
    if usage.get("cost_usd") is not None:
        yield dollars(usage["cost_usd"])


def data_sheets(runs: Sequence[Run], tasks: Sequence[str]) -> Iterator[Sheet]:
    uses = holdout_uses(runs, tasks)
    for task in tasks:
        sheets = {}
        for run in runs:
            if task in run.tasks:
                with reading(run.path):
                    sheets[run.label] = _sheet(task, _data_facts(run, task))
        yield Sheet(task, [*_merged(sheets), ("Hold-out", uses.get(task, "none"))])


def _merged(sheets: Mapping[str, Sheet]) -> Iterator[tuple[str, str]]:
    """A fact once if the runs agree on it, and otherwise with the runs that it is true of."""
    by_name: dict[str, dict[str, list[str]]] = {}
    for label, sheet in sheets.items():
        for name, value in sheet.facts:
            by_name.setdefault(name, {}).setdefault(value, []).append(label)
    for name, values in by_name.items():
        for value, labels in values.items():
            yield name, value if len(labels) == len(sheets) else f"{value} ({', '.join(labels)})"


def _data_facts(run: Run, task: str) -> Iterator[Fact]:
    config = run.section("configs", task)
    if file := run.section("configs", task, "metadata", "data_file"):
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
    if sizes := run.section("n-samples", task):
        yield "Documents", f"{sizes['effective']:,} of {sizes['original']:,}"
    yield "Task version", run.lookup("configs", task, "metadata", "version")
    yield "Shots", run.lookup("n-shot", task)
    yield "Documents corrected", run.section("diagnostics", task, "corrected")
    yield "Generation", dict(sorted(run.section("configs", task, "generation_kwargs").items()))
    yield "SHA-256 of documents and prompts", run.lookup("task_hashes", task)


def judge_sheets(runs: Sequence[Run]) -> Iterator[Sheet]:
    judges: dict[str, dict[str, Sheet]] = {}
    for run in runs:
        with reading(run.path):
            for judge in run.lookup("judges") or ():
                sheet = _sheet("", _judge_facts(judge, runs))
                judges.setdefault(f"Judge: {judge['name']}", {})[run.label] = sheet
            for task, metrics in run.section("judging").items():
                for metric, found in metrics.items():
                    sheet = _sheet(
                        "",
                        ((k.replace("_", " ").capitalize(), v) for k, v in found["rubric"].items()),
                    )
                    judges.setdefault(f"Rubric: {metric} in {task}", {})[run.label] = sheet
            if remarks := [f"{remark}." for remark in judging_remarks(run.summary)]:
                sheet = Sheet("", [(run.label, " ".join(remarks))])
                judges.setdefault("How the judging went", {})[run.label] = sheet
    for title, sheets in sorted(judges.items(), key=lambda item: item[0].startswith("How")):
        each = [fact for sheet in sheets.values() for fact in sheet.facts]
        yield Sheet(title, each if title.startswith("How") else list(_merged(sheets)))


def _judge_facts(judge: Mapping[str, Any], runs: Sequence[Run]) -> Iterator[Fact]:
    usage, itself = judge.get("usage") or {}, candidates_among(judge, runs)
    yield "Backend", judge.get("backend")
    yield "Arguments", judge.get("arguments")
    yield "Served as", usage.get("served_models")
    yield "Also a candidate", f"yes: {', '.join(itself)}" if itself else "no"


def candidates_among(judge: Mapping[str, Any], runs: Sequence[Run]) -> list[str]:
    """The runs whose model is this judge. A run itself knows only whether it judged itself."""
    served = (judge.get("usage") or {}).get("served_models") or ()
    names = {judge["name"], *served}
    return [
        run.label
        for run in runs
        if names & {run.model, *(run.lookup("usage", "served_models") or ())}
        or any(j["name"] in names and j.get("is_candidate") for j in run.lookup("judges") or ())
    ]
