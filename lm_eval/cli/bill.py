"""What `--dry_run` prints: the first prompts, a row for each kind of request, and one total."""

from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.cli import print_table, print_text
from lm_eval.core.format import count, dollars, some_of
from lm_eval.cost import TaskPreview
from lm_eval.results.table import Table

_PROMPTS_SHOWN, _ASSUMPTIONS_SHOWN = 3, 6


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
        print_text("Tokens in are a loose bound: text with no tokenizer counts one a byte.")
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
