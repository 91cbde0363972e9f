"""What `run` and `rescore` print: a saved run's scores and notices, or a dry run's bill."""

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lm_eval.cli import GATE_STATUS, print_table, print_text
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import ExitStatus
from lm_eval.core.format import count, dollars, some_of
from lm_eval.core.notices import Notice
from lm_eval.cost import TaskPreview
from lm_eval.episodes.extension import episode_notices
from lm_eval.holistic.extension import holistic_notices
from lm_eval.holistic.trials import trial_notices
from lm_eval.judging.figures import judging_notices
from lm_eval.results.remarks import (
    correction_notices,
    execution_notices,
    explain_failures,
    score_warnings,
    usage_notices,
)
from lm_eval.results.schema import Results
from lm_eval.results.table import Table, leaderboard_table, score_table
from lm_eval.results.write import to_json
from lm_eval.stopping import stopping_notices
from lm_eval.sweep import UNFINISHED
from lm_eval.sweep.checkpoints import base_folder

log = logging.getLogger(__name__)

_PROMPTS_SHOWN, _ASSUMPTIONS_SHOWN = 3, 6
_OF_A_GATE = (ExitStatus.GATE_FAILED, ExitStatus.GATE_INCONCLUSIVE)


def print_run(results: Results, run: RunConfig, path: Path) -> ExitStatus:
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
    if gate := results.get("stopping", {}).get("gate"):
        verdict = "is inconclusive" if gate["verdict"] == "inconclusive" else gate["verdict"]
        print_text(f"The gate against {gate['baseline']} {verdict}.")
        for check in gate["checks"]:
            print_text("  {task} ({metric}): {reason}.".format(**check))
    for each in _notices(results):
        each.show()
    log.info("Saved %s", path)
    if results["complete"]:
        return _gate_status(results)
    log.error("%s", explain_failures(results))
    return ExitStatus.INCOMPLETE


def print_sweep(
    saved: Mapping[str, Results], statuses: Mapping[str, ExitStatus], run: RunConfig
) -> ExitStatus:
    """`saved` are the results that needed no new run."""
    statuses = {**{name: _gate_status(results) for name, results in saved.items()}, **statuses}
    if unfinished := [name for name, status in statuses.items() if status in UNFINISHED]:
        log.error("Unfinished: %s. The same command resumes them.", ", ".join(unfinished))
    elif statuses and not run.use_holdout:  # held-out scores are not for choosing
        named = [str(base_folder(run.output_path))] if run.output_path else list(statuses)
        log.info("Next: lm-eval compare %s", shlex.join(named))
    worst = (status for status in (*UNFINISHED, *_OF_A_GATE) if status in statuses.values())
    return next(worst, ExitStatus.COMPLETE)


def _gate_status(results: Results) -> ExitStatus:
    gate = results.get("stopping", {}).get("gate")
    return GATE_STATUS[gate["verdict"]] if gate else ExitStatus.COMPLETE


def _notices(results: Results) -> Iterator[Notice]:
    if "rescored" not in results:
        yield from usage_notices(results["usage"])
        yield from execution_notices(results["execution"])
    yield from correction_notices(results)
    yield from episode_notices(results)
    yield from trial_notices(results)
    yield from judging_notices(results)
    yield from holistic_notices(results)
    yield from stopping_notices(results)
    yield from score_warnings(results)


def _headline(results: Results) -> str:
    config: Mapping[str, Any] = results.get("config", {})
    settings = "".join(
        f", {key}: {config[key]}" for key in ("gen_kwargs", "limit") if config.get(key)
    )
    return f"{config.get('model', 'unknown model')} ({config.get('model_args', {})}){settings}"


def print_bill(by_model: Mapping[str, Sequence[TaskPreview]], budget: float | None) -> None:
    """A single model has the name ''."""
    labelled = [
        (f"{model}: {row.task}" if model else row.task, row)
        for model, rows in by_model.items()
        for row in rows
    ]
    rows = [row for _, row in labelled]
    _print_prompts(rows)
    is_counted = all(row.tokens_are_counted for row in rows)
    header = ["Task", "Documents", "Requests", "Tokens in" if is_counted else "Most tokens in"]
    header += ["Most tokens out", "Most cost", "Likely cost"]
    cells = [_cells(label, [row]) for label, row in labelled]
    print_table(Table(header, cells + [_cells("Total", rows)] * (len(rows) > 1), header[1:]))
    if not is_counted:
        print_text("With no tokenizer, the ceiling counts each byte of a prompt as one token.")
    if room := max((row.room_to_reason for row in rows), default=0):
        print_text(
            f"The ceiling allows each reply {room:,} tokens of reasoning beside the task's budget. "
            "A model that doesn't reason gets none."
        )
    _print_assumptions([(label, row) for label, row in labelled if row.likely_cost])
    likely, most = _total(rows, "likely_cost"), _total(rows, "max_cost")
    if reasons := [row.why_unbounded for row in rows if row.why_unbounded and row.max_cost is None]:
        print_text(f"There is no ceiling, since {', and '.join(dict.fromkeys(reasons))}.")
    if likely is None:
        unpriced = [label for label, row in labelled if row.likely_cost is None]
        which = "" if len(unpriced) == len(rows) else f" for {some_of(unpriced)}"
        bill = (
            f"no price is known{which} (for an API, give price_in and price_out in its arguments)"
        )
    elif most == 0:
        bill = "nothing to pay"
    else:
        ceiling = "with no ceiling" if most is None else f"at most {dollars(most)}"
        bill = f"likely {dollars(likely)}, {ceiling}"
        if budget is not None and (most is None or most > budget):
            outlook = "is likely to run out" if likely > budget else "is likely to be enough"
            print_text(f"The budget of {dollars(budget)} {outlook}.")
    print_text(f"Dry run: {count(_total(rows, 'requests'), 'request')}, {bill}. Nothing was sent.")


def _print_prompts(rows: Sequence[TaskPreview]) -> None:
    prompts = [*dict.fromkeys((row.task, row.first_prompt) for row in rows if row.first_prompt)]
    for task, prompt in prompts[:_PROMPTS_SHOWN]:
        print_text(f"--- The first prompt of {task} ---\n{prompt}\n")
    if len(prompts) > _PROMPTS_SHOWN:
        print_text("--write_out shows every task's first prompt.\n")


def _print_assumptions(labelled: Sequence[tuple[str, TaskPreview]]) -> None:
    """Those that weigh most come first."""
    labels: dict[str, list[str]] = {}
    for label, row in sorted(labelled, key=lambda pair: -(pair[1].likely_cost or 0)):
        if row.basis:
            labels.setdefault(row.basis, []).append(label)
    lines = [f"  {basis}, for {_rows_named(own)}" for basis, own in labels.items()]
    if len(lines) > _ASSUMPTIONS_SHOWN:
        lines[_ASSUMPTIONS_SHOWN:] = ["  the like for the other rows"]
    if any(not row.tokens_are_counted for _, row in labelled):
        lines.append("  a token for every four characters of English, where there is no tokenizer")
    if lines:
        print_text("\n".join(["The likely cost assumes no retries, no cached input, and:", *lines]))


def _rows_named(labels: Sequence[str]) -> str:
    others = f" and {count(len(labels) - 1, 'other row')}" if labels[1:] else ""
    return f"{labels[0]!r}{others}"


def _total(rows: Sequence[TaskPreview], column: str) -> Any:
    values = [getattr(row, column) for row in rows]
    return None if None in values else sum(values)


def _cells(label: str, rows: Sequence[TaskPreview]) -> list[str]:
    counts = (_total(rows, key) for key in ("documents", "requests", "tokens_in", "max_tokens_out"))
    most, likely = _total(rows, "max_cost"), _total(rows, "likely_cost")
    return [
        label,
        *("no limit" if number is None else f"{number:,}" for number in counts),
        "unknown" if likely is None else "no limit" if most is None else dollars(most),
        "unknown" if likely is None else dollars(likely),
    ]
