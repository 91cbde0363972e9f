"""Saves and prints what a command found."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lm_eval.cli.main import print_table, print_text
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import ExitStatus
from lm_eval.core.format import count, dollars
from lm_eval.core.secrets import without_secrets
from lm_eval.holistic.extension import remarks as holistic_remarks
from lm_eval.holistic.trials import trial_lines
from lm_eval.judging.remarks import remarks as judging_remarks
from lm_eval.results.corrections import corrected_lines
from lm_eval.results.encoding import to_json
from lm_eval.results.read import RunRecord, remember_run
from lm_eval.results.remarks import caution_lines, execution_lines, explain_failures
from lm_eval.results.summary import Results
from lm_eval.results.table import Table, leaderboard_table, score_table
from lm_eval.results.usage import usage_lines
from lm_eval.results.write import save_results
from lm_eval.runner.preflight import TaskPreview
from lm_eval.task.index import TaskIndex

log = logging.getLogger(__name__)

_PROMPTS_SHOWN = 3


def keep_run(results: Results, run: RunConfig) -> Path:
    step = {} if run.step is None else {"step": run.step}
    named = Results({**results.summary, "run_name": run.name, **step}, results.tasks)
    path = save_results(named, run.output_path).resolve()
    remember_run(
        RunRecord(
            name=run.name or time.strftime("%Y%m%d-%H%M%S"),
            date=time.time(),
            model=str(results.summary["model_name"]),
            complete=results.complete,
            results_file=str(path),
            tasks=[_findable(task, run) for task in run.tasks],
            include_path=[str(Path(folder).expanduser().resolve()) for folder in run.include_path],
        )
    )
    return path


def _findable(task: Any, run: RunConfig) -> Any:
    """A task as it was given, in a form that means the same in another working folder."""
    if isinstance(task, Mapping):
        return without_secrets(task)
    path = Path(task).expanduser()
    # A known name beats a folder of that name.
    is_folder = path.is_dir() and not TaskIndex(run.include_path).knows(task)
    is_path = is_folder or path.suffix.lower() in (".yaml", ".yml")
    return str(path.resolve()) if is_path else task


def report_run(results: Results, run: RunConfig, path: Path) -> ExitStatus:
    summary = results.summary
    if run.show_config:
        print_text(to_json(summary, indent=True))
    print_text(_headline(summary))
    print_table(score_table(summary))
    if "groups" in summary:
        print_table(score_table(summary, "groups"))
    if "leaderboard_scores" in summary:
        print_text(f"Normalised leaderboard scores{'' if results.complete else ' (incomplete)'}:\n")
        print_table(leaderboard_table(summary["leaderboard_scores"]))
    if "rescored" not in summary:
        for line in (*usage_lines(summary["usage"]), *execution_lines(summary["execution"])):
            log.info("%s.", line)
    for remarks in (corrected_lines, trial_lines, judging_remarks, holistic_remarks):
        for line in remarks(summary):
            log.info("%s.", line)
    for line in caution_lines(summary):
        log.warning("%s.", line)
    log.info("Saved %s", path)
    if results.complete:
        return ExitStatus.COMPLETE
    log.error("%s", explain_failures(summary))
    return ExitStatus.INCOMPLETE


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
