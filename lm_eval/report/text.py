"""What `compare` says: its one screen, and the details."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import TextWrapper
from typing import NamedTuple

from lm_eval.analysis.analyse import Analysis
from lm_eval.analysis.comparison import Comparison, key_label
from lm_eval.analysis.differences import PromptDifference
from lm_eval.analysis.gate import Gate
from lm_eval.analysis.ranking import Rank
from lm_eval.analysis.selection import CandidateRun
from lm_eval.analysis.trend import Trend
from lm_eval.core.format import (
    count,
    dollars,
    figure,
    milliseconds,
    p_cell,
    percent,
    signed,
    some_of,
)
from lm_eval.core.notices import Notice, notice
from lm_eval.report.decision import first_few, reasons
from lm_eval.results.table import Table, as_markdown

ARROWS = {True: " ↑", False: " ↓", None: ""}

_SCREEN_WIDTH, _SCREEN_HEIGHT = 100, 24
_MOST_ROWS, _FEWEST_ROWS = 12, 3  # of a table of runs on the screen; other lists get half as many
_MOST_WARNINGS = 2  # of one kind, on the screen
_MOST_SENTENCES = 12
_MOST_PAIRS = 3
_SCREEN_GAP_COLUMNS = ("Task", "Metric", "A", "B", "A − B", "95% interval", "p", "Better")
_RANKING_COLUMNS = (
    *("Run", "Mean score", "95% interval", "Rank by score"),
    *("Mean win rate", "Rank by win rate"),
)
_COSTS = ("Cost per request", "Cost per episode")
_CHOICE_COLUMNS = (
    *("Run", "Score", "P50", "P95", "P99", *_COSTS, "Cost per correct answer"),
    *("Fairness gap", "Pareto front", "Limits"),
)
_TEXT_COLUMNS = {
    *("Rank", "Run", "Task", "Slice", "Metric", "Better"),
    *("Pareto front", "Limits", "Verdict", "Why", "Day", "Week", "Month"),
}
_WORST_STATE_FIRST = ("missed", "unknown", "unclear", "met")
# A task's file may hold its shots, so these settings may quote documents.
_MAY_QUOTE = ("fewshot_config", "description", "user", "sandbox")


class TextSection(NamedTuple):
    title: str
    table: Table | None
    lines: Sequence[str]

    @property
    def height(self) -> int:
        """In a terminal, with the blank lines around its parts."""
        rows = len(self.table.rows) + 4 if self.table else 0
        return 2 * bool(self.title) + rows + len(self.lines) + bool(self.lines)


def sentences(notices: Iterable[Notice]) -> list[str]:
    return [f"{each}." for each in notices]


def one_screen(analysis: Analysis, gate: Gate | None) -> tuple[list[TextSection], list[Notice]]:
    """The decision, its figures and the warnings, with their lists cut until they fit."""
    seen, warnings = Counter[str](), []
    for warning in analysis.warnings:
        seen[warning.code] += 1
        warnings += [warning] if seen[warning.code] <= _MOST_WARNINGS else []
    if more := len(analysis.warnings) - len(warnings):
        warnings.append(notice("more_warnings", warnings=count(more, "more warning")))
    room = _SCREEN_HEIGHT - len(_paragraph(sentences(warnings)).lines)
    for most in range(_MOST_ROWS, _FEWEST_ROWS - 1, -1):
        sections = list(_screen(analysis, gate, most))
        if sum(section.height for section in sections) <= room:
            break
    return sections, warnings


def _screen(analysis: Analysis, gate: Gate | None, most: int) -> Iterator[TextSection]:
    yield _paragraph(_decision(analysis, gate, most // 2))
    has_baseline = bool(gate and gate.baseline)  # without one, a gate follows from the choice
    notes = []
    if analysis.trend:
        table = trend_table(analysis.trend)
        yield TextSection("", table._replace(rows=table.rows[-most:]), [])
        if len(table.rows) > most:
            notes.append(f"These are the last {most} of {len(table.rows):,} rows.")
    elif analysis.ranking.by and (not has_baseline or analysis.selection.limits.are_set):
        yield TextSection("", _overview_table(analysis, most), [])
        if len(analysis.runs) > most:
            notes.append(f"These are {most} of the {len(analysis.runs)} runs.")
    if not has_baseline:
        gaps = _notable(analysis.comparisons) if len(analysis.runs) == 2 else []
        if shown := gaps[: max(most // 2, _FEWEST_ROWS)]:
            table = _table(list(map(_gap_row, shown)), _SCREEN_GAP_COLUMNS)
            yield TextSection(f"A = {shown[0].a}, B = {shown[0].b}", table, [])
        if more := len(gaps) - len(shown):
            notes.append(f"… and {count(more, 'more score')}.")
        if any(gap.excludes_zero and not gap.is_significant for gap in shown):
            notes.append("p allows for the number of tests, so it is stricter than the interval.")
        notes += first_few(list(_losses_of_choice(analysis, shown)), most // 2, "such runs")
    # A task's settings come first, since they are the likeliest to be a mistake.
    settings = sorted(analysis.settings, key=lambda setting: not setting.tasks)
    names = [*("prompts" for _ in analysis.prompts), *(s.name.partition(".")[0] for s in settings)]
    if names:
        notes.append(f"Settings that differ: {', '.join(dict.fromkeys(names))}.")
    yield _paragraph([*notes, "Add --details for the gaps between runs, on every metric."])


def in_detail(analysis: Analysis, gate: Gate | None) -> Iterator[TextSection]:
    """The decision, and then all that the Markdown file holds."""
    decision = [] if gate and gate.baseline else reasons(analysis)
    decision += [_gate_verdict(gate)] if gate else []
    yield TextSection("", None, decision)
    for section in findings(analysis, gate):
        if (lines := [line for line in section.lines if line not in decision]) or section.table:
            yield section._replace(lines=lines)


def why_nothing_compares(analysis: Analysis) -> str:
    runs = analysis.runs
    tasks = [task for run in runs for task in run.tasks]
    if len(set(tasks)) < len(tasks):
        causes = " ".join(sentences(w for w in analysis.warnings if w.code != "different_samples"))
        return f"The runs have no score in common, so they can't be compared. {causes}".strip()
    held = some_of([f"{run.label} ran {some_of(run.tasks) or 'no task'}" for run in runs])
    return f"No two runs share a task: {held}. Run each model on the same tasks."


def _paragraph(lines: Iterable[str]) -> TextSection:
    # No word is broken, so that a name can be searched for and a secret is still recognised.
    wrapper = TextWrapper(
        _SCREEN_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return TextSection("", None, [part for line in lines for part in wrapper.wrap(line)])


def _decision(analysis: Analysis, gate: Gate | None, most: int) -> Iterator[str]:
    if gate and gate.baseline:
        tally = Counter(check.verdict for check in gate.checks)
        totals = ", ".join(f"{number:,} {verdict}" for verdict, number in tally.items())
        yield f"{_gate_verdict(gate)} Checks against {gate.baseline}: {totals or 'none'}."
        lines = [
            f"{c.verdict.capitalize()}: {c.run} on {c.subject}: {c.reason}." for c in gate.checks
        ]
        yield from first_few(lines, most, "checks")
        yield from _unchecked(gate)
        if analysis.selection.limits.are_set and len(analysis.runs) > 2 and not analysis.trend:
            yield from reasons(analysis, most=most)
    else:
        yield from reasons(analysis, most=most)
        yield from [_gate_verdict(gate)] if gate else []


def trend_table(trend: Trend, *, with_slices: bool = False) -> Table:
    rows = []
    for point in (point for point in trend.points if with_slices or point.slice is None):
        for task, cell in point.scores.items():
            rows.append(
                {
                    trend.by.capitalize(): point.label,
                    "Task": task if any(len(each.scores) > 1 for each in trend.points) else "",
                    "Slice": point.slice or "",
                    "Documents": f"{cell.documents:,}",
                    "Score": figure(cell.value),
                    "95% interval": " to ".join(map(figure, cell.interval or ())),
                    "P95": milliseconds(point.p95_ms),
                    "Cost per request": dollars(point.cost_per_request),
                }
            )
    return _table(rows) if rows else Table([], [])


def _gate_verdict(gate: Gate) -> str:
    return f"The gate {'is inconclusive' if gate.verdict == 'inconclusive' else gate.verdict}."


def _unchecked(gate: Gate) -> list[str]:
    return [f"Not checked: {', '.join(gate.left_out)}."] if gate.left_out else []


def _overview_table(analysis: Analysis, most: int) -> Table:
    """The best runs and the chosen one, with intervals and each task's score if there is room."""
    ranking, rows = analysis.ranking, _run_rows(analysis)
    chosen = [row for row in rows[most:] if row["Run"] == analysis.selection.choice]
    rows = rows[: most - len(chosen)] + chosen
    mean = "Mean score" if len(ranking.board.common) > 1 else "Score"
    score = [mean, "95% interval"] if ranking.by == "mean_score" else ["Mean win rate"]
    times = ["P95"] if analysis.selection.limits.max_p99_ms is None else ["P95", "P99"]
    columns = ["Rank", "Run", *score, *times, *_COSTS, "Fairness gap", "Limits"]
    # Two runs have a table of their own for the tasks.
    has_tasks = len(ranking.columns) > 1 and len(analysis.runs) != 2
    tasks = [f"{column.name} " for column in ranking.columns if has_tasks]
    widest_first = (columns + tasks, columns, [name for name in columns if name != "95% interval"])
    tables = [_table(rows, each) for each in widest_first]
    # A terminal's columns are one space further apart than Markdown's.
    fitting = (t for t in tables if as_markdown(t).index("\n") + len(t.header) <= _SCREEN_WIDTH)
    return next(fitting, tables[-1])


def _losses_of_choice(analysis: Analysis, shown: Sequence[Comparison]) -> Iterator[str]:
    """The scores on which a run beats the choice, where neither a table nor a reason says so."""
    choice, is_one_task = analysis.selection.choice, len(analysis.ranking.columns) == 1
    subjects: dict[str, list[str]] = {}
    for gap in analysis.comparisons:
        is_said = gap in shown or (gap.family == "main" and is_one_task)
        if choice in (gap.a, gap.b) and gap.better and gap.better != choice and not is_said:
            subject = gap.task if gap.family == "main" else gap.subject
            subjects.setdefault(gap.better, []).append(subject)
    for label, found in subjects.items():
        yield f"{label} is significantly better than {choice} on {some_of(found)}."


def _notable(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Each task's main score, and then any other score that differs significantly."""
    found = [c for c in comparisons if c.family == "main" or c.is_significant]
    return sorted(found, key=lambda c: (c.family != "main", not c.is_significant))


def findings(analysis: Analysis, gate: Gate | None) -> Iterator[TextSection]:
    ranking, selection, runs = analysis.ranking, analysis.selection, analysis.runs
    if analysis.settings or analysis.prompts:
        table = settings_table(analysis, [run.label for run in runs])
        lines = [line for each in analysis.prompts[:_MOST_PAIRS] for line in _prompt_lines(each)]
        yield TextSection("What differs", table if table.rows else None, lines)
    if analysis.trend:
        yield TextSection("Trend", trend_table(analysis.trend, with_slices=True), [])
    yield from _pairs(analysis)
    if ranking.by and not analysis.trend and len(runs) > (2 if gate and gate.baseline else 1):
        advice = sentences([analysis.sample_size.notice] if analysis.sample_size else [])
        table = _table(_run_rows(analysis), _RANKING_COLUMNS)
        yield TextSection(f"Ranking by {selection.score_name}", table, advice)
    if not gate or not gate.baseline or selection.limits.are_set:
        has_figures = any(
            c.latency or c.cost_per_request is not None or c.checks or c.fairness
            for c in selection.candidates
        )
        figures = _table(_run_rows(analysis), _CHOICE_COLUMNS) if has_figures else None
        yield TextSection("Choice", figures, reasons(analysis))
    if gate:
        checks = _gate_table(gate) if gate.checks else None
        lines = [*_unchecked(gate), _gate_verdict(gate)]
        title = f"Gate, against {gate.baseline}" if gate.baseline else "Gate"
        yield TextSection(title, checks, lines)


def _prompt_lines(prompt: PromptDifference) -> Iterator[str]:
    yield (
        f"Prompts differ on {prompt.differing:,} of {count(prompt.documents, 'document')}, first "
        f"in document {prompt.doc_id} of {prompt.task}, at character {prompt.position + 1:,}"
        + (":" if prompt.excerpts else ". The task withholds its text.")
    )
    for label, excerpt in zip((prompt.a, prompt.b), prompt.excerpts or (), strict=False):
        yield f"  {label}: {json.dumps(excerpt, ensure_ascii=False)}"


def _pairs(analysis: Analysis) -> Iterator[TextSection]:
    pairs: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in analysis.comparisons:
        pairs.setdefault((comparison.a, comparison.b), []).append(comparison)
    shown = pairs
    if len(pairs) > max(_MOST_PAIRS, len(analysis.runs) - 1):
        leader = analysis.ranking.standings[0].label
        shown = {pair: found for pair, found in pairs.items() if leader in pair} or pairs
    hidden = 0
    for (a, b), found in shown.items():
        rows = [
            c
            for c in found
            if len(shown) == 1 or c.is_significant or c.task not in analysis.scope.members
        ]
        hidden += len(found) - len(rows)
        lines = [comparison.sentence for comparison in _notable(found)[:_MOST_SENTENCES]]
        table = _table(list(map(_gap_row, rows))) if rows else None
        yield TextSection(f"A = {a}, B = {b}", table, lines)
    if not pairs:
        return
    first = analysis.comparisons[0]
    base, other = ("A", "B") if first.baseline == first.a else ("B", "A")
    notes = [
        "p is corrected for the number of comparisons. Detects is the smallest gap that this "
        "many documents would reveal. Flipped is the share of answers that only one run got "
        f"right. Recovered is {other}'s score as a share of {base}'s."
    ]
    if hidden:
        notes.append("A group's tasks are shown only where they differ; JSON and CSV have all.")
    if len(shown) < len(pairs):
        notes.append(f"Only the leader's pairs are shown; JSON and CSV have all {len(pairs)}.")
    yield TextSection("", None, notes)


def _table(rows: Sequence[Mapping[str, str]], columns: Sequence[str] = ()) -> Table:
    """Of these columns, or of all. One that is empty throughout is left out."""
    header = [name for name in columns or rows[0] if any(row.get(name) for row in rows)]
    cells = [[row.get(name, "") for name in header] for row in rows]
    return Table(header, cells, [name for name in header if name not in _TEXT_COLUMNS])


def _gap_row(c: Comparison) -> dict[str, str]:
    """It calls the two runs A and B."""
    return {
        "Task": c.task,
        "Slice": c.slice or "",
        "Metric": key_label(*c.key) + ARROWS[c.higher_is_better],
        "A": figure(c.score_a),
        "B": figure(c.score_b),
        "A − B": signed(c.difference),
        "95% interval": " to ".join(map(signed, c.interval or ())),
        "p": p_cell(c.p_adjusted),
        "Better": {c.a: "A", c.b: "B"}.get(c.better or "", ""),
        "Docs": f"{c.documents:,}",
        "Detects": figure(c.detectable_gap),
        "Flipped": percent(c.flipped),
        "Recovered": percent(c.recovered),
    }


def settings_table(analysis: Analysis, labels: Sequence[str], *, no_text: bool = False) -> Table:
    rows = []
    for setting in analysis.settings:
        is_hidden = no_text and setting.name.startswith(_MAY_QUOTE)
        where = f" ({some_of(setting.tasks)})" if setting.tasks else ""
        values = ("left out" if is_hidden else setting.values.get(label, "") for label in labels)
        rows.append([setting.name + where, *values])
    return Table(["Setting", *labels], rows)


def _run_rows(analysis: Analysis) -> list[dict[str, str]]:
    """Every figure of each run. Each table of runs takes its columns from these."""
    rows = []
    for standing, candidate in analysis.ranked:
        mean = standing.mean_score
        gap = max(candidate.fairness, key=lambda gap: abs(gap.difference), default=None)
        states = (check.state for check in candidate.checks)
        rows.append(
            {
                "Rank": _rank(analysis.ranking.rank(standing)),
                "Run": standing.label,
                "Score": figure(candidate.score),
                "Mean score": figure(mean.value if mean else None),
                "95% interval": " to ".join(map(figure, (mean and mean.interval) or ())),
                "Rank by score": _rank(standing.rank_by_score),
                "Mean win rate": figure(standing.mean_win_rate),
                "Rank by win rate": _rank(standing.rank_by_win_rate),
                **latency_and_cost(candidate),
                "Fairness gap": signed(gap.difference if gap else None),
                "Pareto front": "yes" if candidate.on_pareto_front else "",
                "Limits": min(states, key=_WORST_STATE_FIRST.index, default=""),
                # The space keeps a task's name apart from the other headings.
                **{f"{name} ": figure(cell.value) for name, cell in standing.cells.items()},
            }
        )
    return rows


def latency_and_cost(candidate: CandidateRun) -> dict[str, str]:
    """Latency and cost, by their headings."""
    times = candidate.latency[:3] if candidate.latency else (None,) * 3
    return {
        **dict(zip(("P50", "P95", "P99"), map(milliseconds, times), strict=True)),
        f"Cost per {candidate.unit}": dollars(candidate.cost_per_request),
        "Cost per correct answer": dollars(candidate.cost_per_correct),
    }


def _rank(rank: Rank | None) -> str:
    if rank is None:
        return ""
    return str(rank.rank) + (f" ({rank.best} to {rank.worst})" if rank.best < rank.worst else "")


def _gate_table(gate: Gate) -> Table:
    has_several = len({check.run for check in gate.checks}) > 1
    rows = [
        {
            "Run": check.run if has_several else "",
            "Task": check.task or check.subject,
            "Metric": check.metric or "",
            "Verdict": check.verdict,
            "Why": check.reason,
        }
        for check in gate.checks
    ]
    return _table(rows)
