"""The decision in words: its reasons, and the headline and key figures of a report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lm_eval.analysis import blame_file
from lm_eval.analysis.analyse import Analysis
from lm_eval.analysis.limits import EACH, LimitCheck
from lm_eval.analysis.selection import CandidateRun, Confirmation, ModelChoice
from lm_eval.core.format import count, dollars, figure, milliseconds, p_text, percent, some_of
from lm_eval.judging.labels import correction_notices
from lm_eval.report.charts import ModelBadge, Unit, overall_unit

_Writer = Callable[[float], str]
_MOST_CHANGES = 4


class KeyFigure(NamedTuple):
    name: str
    text: str
    note: str = ""


class Decision(NamedTuple):
    headline: str
    reasons: Sequence[str]
    figures: Sequence[KeyFigure]  # of the chosen model


def first_few(lines: Sequence[str], most: int | None, rest: str) -> list[str]:
    """With a last line that counts the others, as "… and 4 more `rest`"."""
    if most is None or len(lines) <= most + 1:
        return list(lines)
    return [*lines[:most], f"… and {len(lines) - most:,} more {rest}."]


def reasons(analysis: Analysis, write: _Writer = figure, most: int | None = None) -> list[str]:
    """Sentences, of which the first is the decision.

    `write` gives a score's text, and `most` limits the sentences of each kind.
    """
    selection, choice = analysis.selection, analysis.selection.chosen
    candidates = selection.candidates
    lines = list(_without_choice(analysis, write, most))
    lines = lines or [_decision(selection, write)]
    if found := selection.confirmation:
        lines.append(f"The hold-out {found.verdict}.")
        lines += first_few(list(_held_out_scores(found, write)), most, "held-out scores")
    if choice and choice.checks:
        lines.append(f"{choice.label} meets every limit: {_clauses(choice.checks)}.")
    above = candidates[: candidates.index(choice)] if choice else candidates
    lines += first_few(list(_objections(selection, above, write)), most, "runs that are ruled out")
    lines += _fairness_notes(selection, above, most)
    if choice:
        lines += _rivals(analysis, choice, write, most)
    is_mixed = selection.has_episodes and candidates[0].unit == "request"
    if is_mixed and any(c.latency or c.cost_per_request for c in candidates):
        lines.append("In latency and cost, a whole episode counts as one request.")
    if gaps := [f"{c.unscored:,} in {c.label}" for c in candidates if c.unscored]:
        lines.append(f"Some documents are unscored ({some_of(gaps)}), which may hide a gap.")
    return lines


def _decision(selection: ModelChoice, write: _Writer) -> str:
    candidates, choice, name = selection.candidates, selection.chosen, selection.score_name
    is_by_fairness = any(c.meets_limits and c.passed_over for c in candidates)
    if all(candidate.score is None for candidate in candidates):
        return "No model can be chosen, since the runs have no score that puts them in order."
    if choice is None or choice.score is None:
        if is_by_fairness:
            return "No model is shown both to meet the limits and to have no fairness gap."
        is_sure = all(candidate.missed for candidate in candidates)
        return f"No model {'meets' if is_sure else 'is shown to meet'} the limits."
    if len(candidates) == 1:
        return f"{choice.label} is the only run. Its {name} is {write(choice.score)}."
    conditions = ["within the limits"] * bool(choice.checks)
    conditions += ["with no fairness gap found"] * is_by_fairness
    among = f" among the models {' and '.join(conditions)}" if conditions else ""
    equals = [c for c in candidates if c.score == choice.score and c.is_eligible]
    has = "shares" if len(equals) > 1 else "has"
    return f"Choose {choice.label}: it {has} the best {name}{among}, {write(choice.score)}."


def _without_choice(analysis: Analysis, write: _Writer, most: int | None) -> Iterator[str]:
    if analysis.selection.withheld == "held-out rows":
        yield "No model is chosen, since a hold-out may confirm a choice but must not make it."
    for gap in analysis.changes[: min(_MOST_CHANGES, most or _MOST_CHANGES)]:
        a, b = f"{gap.a} ({write(gap.score_a)})", f"{gap.b} ({write(gap.score_b)})"
        if gap.p_adjusted is None:
            yield f"{a} has too few documents to be tested against {b} on {gap.subject}."
        else:
            yield f"{a} {gap.verdict} {b} on {gap.subject}, {p_text(gap.p_adjusted)}."
    if analysis.selection.withheld == "different samples":
        yield "The runs had different documents, so the tests are unpaired, and no model is chosen."


def _held_out_scores(found: Confirmation, write: _Writer) -> Iterator[str]:
    for chosen_on, held, gap in found.scores:
        span = " ({} to {})".format(*map(write, held.interval)) if held.interval else ""
        yield (
            f"On {gap.subject}, it scores {write(held.value)}{span} on "
            f"{count(held.documents, 'held-out document')}, and {write(chosen_on.value)} on "
            f"the {chosen_on.documents:,} that it was chosen on."
        )


def _objections(
    selection: ModelChoice, above: Sequence[CandidateRun], write: _Writer
) -> Iterator[str]:
    for candidate in above:
        who = _with_score(candidate, write)
        if candidate.missed:
            yield f"{who} misses a limit: {_clauses(candidate.missed)}."
        elif unmet := [check for check in candidate.checks if check.state != "met"]:
            yield f"{who} is not shown to meet the limits: {_clauses(unmet)}."
        elif candidate.passed_over and not selection.withheld:
            why = "it was not measured on a fairness test that another model failed"
            if gaps := candidate.significant_gaps:
                why = f"it has a fairness gap: {gaps[0].clause}"
            yield f"{who} is passed over, since {why}."


def _fairness_notes(
    selection: ModelChoice, above: Sequence[CandidateRun], most: int | None
) -> Iterator[str]:
    candidates, choice = selection.candidates, selection.chosen
    shown = candidates if selection.withheld else filter(None, [choice])
    unfair = [
        f"{c.label} has a fairness gap: {gap.clause}."
        for c in shown
        for gap in c.significant_gaps[:1]
    ]
    yield from first_few(unfair, most, "runs with a fairness gap")
    if choice and choice.significant_gaps and selection.limits.max_gap is None and candidates[1:]:
        yield "No other model is shown to be without that gap."
    elif choice and not choice.fairness and any(c.fairness for c in candidates):
        yield f"The fairness of {choice.label} was not measured."
    if not selection.withheld and any(c.meets_limits and c.passed_over for c in above):
        yield "To accept a fairness gap up to some size, give --max_gap."


def _rivals(
    analysis: Analysis, choice: CandidateRun, write: _Writer, most: int | None
) -> Iterator[str]:
    selection = analysis.selection
    rivals = [c for c in selection.candidates if c is not choice and c.is_eligible]
    if tied := [c for c in rivals if c.label in selection.tied]:
        if most and len(tied) > most + 1:  # a cheaper or quicker one must not be cut
            tied.sort(key=lambda rival: not _advantages(rival, choice))
        tie = f"{_tie(selection)} {choice.label}"
        lines = [f"{_with_score(c, write)} {tie}{_advantages(c, choice)}." for c in tied]
        yield from first_few(lines, most, "such runs")
        if selection.is_tested:
            yield "A tie means that these documents can't tell the runs apart. More of them might."
    elif rivals:
        pair = [run for run in analysis.runs if run.label in (choice.label, rivals[0].label)]
        is_estimate = any(run.estimates(c.name) for run in pair for c in analysis.ranking.columns)
        # An estimate's interval says nothing of other documents of the kind.
        holds = "would hold in full runs" if is_estimate else "is significant"
        yield f"The lead of {choice.label} over {_with_score(rivals[0], write)} {holds}."


def _tie(selection: ModelChoice) -> str:
    return "is statistically tied with" if selection.is_tested else "can't be tested against"


def _with_score(candidate: CandidateRun, write: _Writer) -> str:
    return candidate.label + ("" if candidate.score is None else f" ({write(candidate.score)})")


def _clauses(checks: Sequence[LimitCheck]) -> str:
    return ", and ".join(dict.fromkeys(check.reason for check in checks))


def _advantages(rival: CandidateRun, choice: CandidateRun) -> str:
    found, costs = [], (rival.cost_per_request, choice.cost_per_request)
    each = EACH[choice.unit]
    if costs[0] is not None and costs[1] is not None and costs[0] < costs[1]:
        found.append(f"costs less ({dollars(costs[0])} {each} against {dollars(costs[1])})")
    if rival.latency and choice.latency and rival.latency.p95_ms < choice.latency.p95_ms:
        times = milliseconds(rival.latency.p95_ms), milliseconds(choice.latency.p95_ms)
        found.append(f"has a lower P95 ({times[0]} against {times[1]})")
    return f", and it {' and '.join(found)}" if found else ""


def decide(analysis: Analysis, models: Mapping[str, ModelBadge]) -> Decision:
    selection, unit = analysis.selection, overall_unit(analysis)
    first, *rest = reasons(analysis, unit.score)
    rest += _corrected_scores(analysis)
    if analysis.changes:
        gap = analysis.changes[0]
        figures = list(_key_figures(analysis, gap.a))
        return Decision(f"{gap.a} {gap.verdict} {gap.b}", [first, *rest], figures)
    if (chosen := selection.chosen) is None:
        return Decision(first.removesuffix("."), rest, [])
    figures = list(_key_figures(analysis, chosen.label))
    first = first.replace(f"Choose {selection.choice}: it ", "It ", 1)
    return Decision(_headline(selection, chosen, unit, models), [first, *rest], figures)


def _corrected_scores(analysis: Analysis) -> Iterator[str]:
    for run in analysis.runs:
        for task in run.tasks:
            for metric, record in run.judging(task).items():
                with blame_file(run.path):
                    place, labels = f"{run.label} on {task}, {metric}", record.get("labels", {})
                    yield from (f"{each}." for each in correction_notices(place, labels))


def _headline(
    selection: ModelChoice, chosen: CandidateRun, unit: Unit, models: Mapping[str, ModelBadge]
) -> str:
    choice, *tied = (models[label].short_name for label in (chosen.label, *selection.tied))
    is_alone, scores = len(selection.candidates) == 1, f"scores {unit.score(chosen.score or 0)}"
    if selection.confirmation and selection.confirmation.objections:
        return f"{choice} was the pick, but the hold-out does not confirm it"
    if chosen.significant_gaps and selection.limits.max_gap is None:
        return f"{choice} {scores if is_alone else 'is the pick'}, but has a fairness gap"
    if is_alone:
        return f"{choice} {scores}{', within the limits' if chosen.checks else ''}"
    if not tied:
        return f"Choose {choice}"
    rivals = tied[0] if len(tied) == 1 else count(len(tied), "other model")
    return f"{choice} is the pick, but {_tie(selection)} {rivals}"


def _key_figures(analysis: Analysis, label: str) -> Iterator[KeyFigure]:
    [(standing, candidate)] = (pair for pair in analysis.ranked if pair[0].label == label)
    unit, name = overall_unit(analysis), analysis.selection.score_name
    if candidate.score is not None:
        span = unit.span(analysis.ranking.interval(standing))
        name = name.replace("mean", "Mean", 1) if name.startswith("mean ") else name
        yield KeyFigure(name, unit.score(candidate.score), span and f"95% interval: {span}")
    confirmation = analysis.selection.confirmation
    if confirmation and len(confirmation.scores) == 1:
        held = confirmation.scores[0].held_out
        span = unit.span(held.interval)
        yield KeyFigure("Held out", unit.score(held.value), span and f"95% interval: {span}")
    if latency := candidate.latency:
        median = f"median {milliseconds(latency.p50_ms)}"
        yield KeyFigure("P95 latency", milliseconds(latency.p95_ms), median)
    if candidate.cost_per_request is not None:
        correct = dollars(candidate.cost_per_correct)
        note = correct and f"{correct} per correct answer"
        yield KeyFigure(f"Cost per {candidate.unit}", dollars(candidate.cost_per_request), note)
    adds_something = len(analysis.ranking.columns) > 1 and analysis.ranking.by != "mean_win_rate"
    if adds_something and not candidate.latency and standing.mean_win_rate is not None:
        rate = percent(standing.mean_win_rate)
        yield KeyFigure("Mean win rate", rate, "of rivals beaten, per task")
    if documents := sum(cell.documents for cell in standing.cells.values()):
        yield KeyFigure("Documents", f"{documents:,}", f"in {count(len(standing.cells), 'task')}")
