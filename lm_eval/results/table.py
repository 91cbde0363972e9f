"""The table of scores: its rows, upstream's Markdown form of them, and CSV."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from lm_eval.core.format import decimal, printable

_ARROWS = {True: "↑", False: "↓"}
# Underscores inside a word mark nothing, so `acc_norm` and `org__model` stay as scripts expect.
_INLINE_MARK = re.compile(
    r"[|<\]*`~]|\\(?![^\W_])|&(?=#?\w+;)|(?<!\w)_+|(?<!_)_+(?!\w)"
    r"|:(?=//)|(?<=www)\.|@(?=[\w-]+\.\w)",  # bare addresses, which some renderers link
    re.IGNORECASE,
)
_BLOCK_MARK = re.compile(r"^([#>+=-]|\d+[.)](?=\s|$))")
_LINE_BREAK = re.compile(r"[\n\t\u2028\u2029]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\n]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?", re.ASCII)


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[str] = ()  # the columns that are aligned to the right


def score_table(summary: Mapping[str, Any], column: str = "results", sort: bool = False) -> Table:
    header = ["Groups" if column == "groups" else "Tasks", "Version", "Filter", "n-shot", "Metric"]
    rows = [
        row
        for name, depth in _in_tree_order(summary, sort)
        if name in summary.get(column, {})
        for row in _rows(summary, name, depth, summary[column][name])
    ]
    header += ["", "Value", "", "Stderr"]
    if summary.get("estimates"):
        header += ["95% interval", "Documents"]
    rows = [[*row, *[""] * (len(header) - len(row))] for row in rows]
    return Table(header, rows, ("Version", "n-shot", "Value", "Stderr", "Documents"))


def _in_tree_order(summary: Mapping[str, Any], sort: bool) -> list[tuple[str, int]]:
    """Groups with their members under them, then the other tasks."""
    children = {
        name: members for name, members in summary.get("group_subtasks", {}).items() if members
    }
    nested = {member for members in children.values() for member in members}
    roots = sorted(
        summary["results"].keys() - nested, key=lambda n: (not sort and n not in children, n)
    )
    depths: dict[str, int] = {}

    def visit(name: str, depth: int) -> None:
        if name not in depths:
            depths[name] = depth
            for child in sorted(children.get(name, ())):
                visit(child, depth + 1)

    for root in roots:
        visit(root, 0)
    return list(depths.items())


def _rows(
    summary: Mapping[str, Any], name: str, depth: int, scores: Mapping[str, Any]
) -> Iterator[list[str]]:
    label = (" " * depth + "- " if depth else "") + str(scores.get("alias", name)).lstrip(" -")
    if scores.get("incomplete"):
        label += f" (incomplete: {scores['unscored']} unscored)"
    if scores.get("estimated"):
        label += " (estimate)"
    version = str(summary.get("versions", {}).get(name, "N/A")).removesuffix(".0")
    shots = str(summary.get("n-shot", {}).get(name, ""))
    directions = summary.get("higher_is_better", {}).get(name, {})
    keys = sorted(key for key in scores if "," in key and "_stderr," not in key)
    if not keys:
        yield [label, version]
    for key in keys:
        metric, _, filter_name = key.partition(",")
        stderr = scores.get(f"{metric}_stderr,{filter_name}")
        error = ["", ""] if stderr is None else ["±", _number(stderr)]
        if found := summary.get("estimates", {}).get(name, {}).get(key):
            interval = f"{_number(found['low'])} to {_number(found['high'])}"
            error = ["", "", interval, "{documents:,} of {of:,}".format(**found)]
        arrow = _ARROWS.get(directions.get(metric), "")
        shown = metric + _which_draws(summary, name, scores, metric, filter_name)
        yield [label, version, filter_name, shots, shown, arrow, _number(scores[key]), *error]
        label = version = ""


def _which_draws(
    summary: Mapping[str, Any], name: str, scores: Mapping[str, Any], metric: str, filter_name: str
) -> str:
    """With several replies to each document, a metric's own name can mean either."""
    if f"{metric}_mean,{filter_name}" in scores:
        return " (first sample)"
    config = summary.get("configs", {}).get(name, {})
    is_averaged = config.get("draws") == "mean" and any(
        f"{metric}_{kind},{filter_name}" in scores for kind in ("majority", "pass@2")
    )
    return f" (mean of {config['repeats']})" if is_averaged else ""


def _number(value: Any) -> str:
    return decimal(float(value)) if isinstance(value, Real) else str(value)


def estimate_in_words(estimate: Mapping[str, Any]) -> str:
    return "estimate: {low:.4f} to {high:.4f}, from {documents:,} of {of:,}".format(**estimate)


def leaderboard_table(scores: Mapping[str, float]) -> Table:
    return Table(list(scores), [[decimal(score, 2) for score in scores.values()]], list(scores))


def as_markdown(table: Table, *, verbatim: bool = False) -> str:
    """`verbatim` is for scripts, and not for a page: only `|` is escaped."""
    escape = _escape_bars if verbatim else _escape
    lines = [[escape(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    right = [name in table.numeric for name in table.header]
    header = [cell.center(width) for cell, width in zip(lines[0], widths, strict=True)]
    rule = ["-" * (width - 1) + (":" if r else "-") for width, r in zip(widths, right, strict=True)]
    body = [
        [c.rjust(w) if r else c.ljust(w) for c, w, r in zip(line, widths, right, strict=True)]
        for line in lines[1:]
    ]
    return "".join(f"|{'|'.join(line)}|\n" for line in (header, rule, *body))


def markdown_text(text: str) -> str:
    """One line that any Markdown renderer shows as it is: no markup, link, image or formula."""
    escaped = _escape(text).strip()
    return _BLOCK_MARK.sub(lambda mark: f"{mark[0][:-1]}\\{mark[0][-1]}", escaped)


def _escape_bars(cell: str) -> str:
    return _LINE_BREAK.sub(" ", printable(cell)).replace("|", "\\|")


@lru_cache(1024)  # most cells of a long listing repeat
def _escape(cell: str) -> str:
    line = _LINE_BREAK.sub(" ", printable(cell))
    escaped = _INLINE_MARK.sub(lambda mark: "\\" + "\\".join(mark[0]), line)
    escaped = escaped.replace("[", "\\[") if "]" in line else escaped
    return escaped.replace("$", "\\$") if line.count("$") > 1 else escaped


def as_csv(table: Table) -> str:
    """A cell that a spreadsheet would take for a formula gets a leading `'`. Numbers stay."""
    text = io.StringIO()
    rows = (table.header, *table.rows)
    csv.writer(text).writerows([_inert(printable(cell)) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def make_table(
    result_dict: Mapping[str, Any], column: str = "results", sort_results: bool = False
) -> str:
    """The scores as a Markdown table. `column` is "results" or "groups"."""
    return as_markdown(score_table(result_dict, column, sort_results))
