"""Prints what `run` and `rescore` found."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lm_eval.cli.main import print_table, print_text
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import ExitStatus
from lm_eval.core.format import count, dollars
from lm_eval.core.notices import Notice
from lm_eval.core.secrets import without_secrets
from lm_eval.holistic.extension import holistic_notices
from lm_eval.holistic.trials import trial_notices
from lm_eval.judging.remarks import remarks as judging_remarks
from lm_eval.results.encoding import to_json
from lm_eval.results.read import RunRecord, remember_run
from lm_eval.results.remarks import (
    correction_notices,
    execution_notices,
    explain_failures,
    score_warnings,
    usage_notices,
)
from lm_eval.results.schema import Results
from lm_eval.results.table import Table, leaderboard_table, score_table
from lm_eval.runner.preflight import TaskPreview
from lm_eval.task.index import TaskIndex

log = logging.getLogger(__name__)

_PROMPTS_SHOWN = 3


def report_run(results: Results, run: RunConfig, path: Path) -> ExitStatus:
    """List a saved run for `ls runs`, and print its tables and notices."""
    list_run(results, run, path)
    if run.show_config:
        print_text(to_json(results, indent=True))
    print_text(_headline(results))
    print_table(score_table(results))
    if "groups" in results:
        print_table(score_table(results, "groups"))
    if "leaderboard_scores" in results:
        incomplete = "" if results["complete"] else " (incomplete)"
        print_text(f"Normalised leaderboard scores{incomplete}:\n")
        print_table(leaderboard_table(results["leaderboard_scores"]))
    for each in _notices(results):
        each.show()
    log.info("Saved %s", path)
    if results["complete"]:
        return ExitStatus.COMPLETE
    log.error("%s", explain_failures(results))
    return ExitStatus.INCOMPLETE


def _notices(results: Results) -> Iterator[Notice]:
    if "rescored" not in results:
        yield from usage_notices(results["usage"])
        yield from execution_notices(results["execution"])
    yield from correction_notices(results)
    yield from trial_notices(results)

    yield from judging_remarks(results)

    yield from holistic_notices(results)

    yield from score_warnings(results)


def list_run(results: Results, run: RunConfig, path: Path) -> None:
    remember_run(
        RunRecord(
            name=run.name or time.strftime("%Y%m%d-%H%M%S"),
            date=time.time(),
            model=str(results["model_name"]),
            complete=results["complete"],
            results_file=str(path),
            tasks=[_findable(task, run) for task in run.tasks],
            include_path=[str(Path(folder).expanduser().resolve()) for folder in run.include_path],
        )
    )


def _findable(task: Any, run: RunConfig) -> Any:
    """A task as it was given, in a form that means the same in another working folder."""
    if isinstance(task, Mapping):
        return without_secrets(task)
    path = Path(task).expanduser()
    # A known name beats a folder of that name.
    is_folder = path.is_dir() and not TaskIndex(run.include_path).knows(task)
    is_path = is_folder or path.suffix.lower() in (".yaml", ".yml")
    return str(path.resolve()) if is_path else task


def _headline(summary: Mapping[str, Any]) -> str:
    config = summary.get("config", {})
    settings = "".join(
        f", {key}: {config[key]}" for key in ("gen_kwargs", "limit") if config.get(key)
    )
    return f"{config.get('model', 'unknown model')} ({config.get('model_args', {})}){settings}"


def report_preview(tasks: Sequence[TaskPreview]) -> None:
    for task in tasks[:_PROMPTS_SHOWN]:
        print_text(f"--- The first prompt of {task.task} ---\n{task.first_prompt}\n")
    if len(tasks) > _PROMPTS_SHOWN:
        print_text("--write_out shows every task's first prompt.\n")
    is_counted = all(task.tokens_are_counted for task in tasks)
    header = ["Task", "Documents", "Requests", "Tokens in" if is_counted else "Most tokens in"]
    header += ["Most tokens out", "Most cost"]
    rows = [_preview_row(task.task, [task]) for task in tasks]
    total = _preview_row("Total", tasks)
    print_table(Table(header, [*rows, total] if len(rows) > 1 else rows, header[1:]))
    if not is_counted:
        print_text("Tokens in are a loose bound: text with no tokenizer counts one a byte.")
    requests = count(sum(task.requests for task in tasks), "request")
    if any(task.max_tokens_out is None for task in tasks):
        bill = "max_gen_toks=auto sets no bound on the bill"
    elif any(task.max_cost is None for task in tasks):
        bill = "no price is known (for an API, give price_in and price_out in its arguments)"
    else:
        bill = f"at most {total[-1]}"
    print_text(f"Dry run: {requests}, {bill}. Nothing was sent.")


def _preview_row(label: str, tasks: Sequence[TaskPreview]) -> list[str]:
    def total(column: str) -> Any:
        values = [getattr(task, column) for task in tasks]
        return None if None in values else sum(values)

    counts = map(total, ("documents", "requests", "tokens_in", "max_tokens_out"))
    cost = total("max_cost")
    cells = ["unknown" if number is None else f"{number:,}" for number in counts]
    return [label, *cells, "unknown" if cost is None else dollars(cost)]
