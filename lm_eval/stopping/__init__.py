"""Runs that score documents in a random order, until `--margin` or `--tolerance` is settled."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from lm_eval.analysis import is_named_after, suite_columns
from lm_eval.analysis.comparison import check_metrics, key_label
from lm_eval.config.loader import ConfigError, Problem
from lm_eval.config.options import StoppingOptions
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, figure, some_of
from lm_eval.core.notices import Notice, notice, notify
from lm_eval.judging.rubrics import judged_metrics
from lm_eval.results.read import SavedRun, finite
from lm_eval.results.schema import EstimateRecord, Results, StoppingRecord
from lm_eval.runner.extension import Extension
from lm_eval.scoring.aggregations import Array
from lm_eval.stats import ALPHA
from lm_eval.stopping.draws import Draws, Parts, TaskDraws, mean_of
from lm_eval.stopping.sequence import ConfidenceSequence, Interval, Population
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import ScoreKey
from lm_eval.task.selection import Selection
from lm_eval.task.task import filters_across_documents

if TYPE_CHECKING:  # it brings in all of `analysis`, which would slow the start of every run
    from lm_eval.stopping.baseline import Baseline, Check

log = logging.getLogger(__name__)

_PLACE = "place_in_order"  # in the samples file, for `rescore`
Batch = dict[str, int]  # how many more documents of each task


class Stopping(Extension):
    """Scores are looked at only between batches, so the order of replies changes nothing."""

    def __init__(self, run: RunConfig) -> None:
        self.options = set(StoppingOptions.model_fields)
        self._run, self._margin, self._bounds = run, run.margin, run.bounds
        self._alpha = ALPHA
        self._tasks: dict[str, TaskDraws] = {}  # none, in a run that doesn't stop early
        self._orders: dict[str, list[int]] = {}  # positions, of the tasks that are drawn at random
        self._baseline: Baseline | None = None
        self._checks: list[Check] = []
        self._sequences: dict[object, ConfidenceSequence] = {}

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        run = self._run
        if not run.stops_early:
            return plans
        if run.race and type(self) is Stopping and not run.dry_run:
            raise UsageError("--race needs a --config file that lists `models`.")
        judged = judged_metrics(plans, run.rubric, by_default=bool(run.judge))
        for plan in plans:
            name, ids = plan.task.name, [sample.doc_id for sample in plan.samples]
            # It depends on no other task, so a task draws alike in any group and in any run.
            order = Random(f"{run.seed.python} {name}").sample(range(len(ids)), len(ids))
            drawn = [ids[position] for position in order]
            own = TaskDraws(plan, len(ids), drawn, judged.get(name, ()), self._bounds)
            self._tasks[name] = own
            if self._can_be_drawn(own):
                self._orders[name] = order
        if not any(plan.task.config.process_results for plan in plans):
            known = {m for own in self._tasks.values() for m in (*own.task.metrics, *own.judged)}
            # A filter may follow a name, and a summary over repeats is named after its metric.
            named = (metric.partition(",")[0] for metric in (*run.stop_on, *run.bounds))
            unknown = [name for name in named if not any(is_named_after(name, m) for m in known)]
            check_metrics(unknown, [ScoreKey(metric, "none") for metric in sorted(known)])
        self._check_margin()
        if run.baseline:
            from lm_eval.stopping.baseline import Baseline

            self._baseline = Baseline(run.baseline, self._tasks)
        return plans

    def restore(self, plans: list[TaskPlan], saved: SavedRun) -> list[TaskPlan]:
        """The order was random whatever the scorer, so new values get valid intervals too."""
        self.options = set()
        if not saved.summary and any(_PLACE in (plan.samples.first.saved or {}) for plan in plans):
            raise UsageError(
                "These samples may have stopped early, so they need their results file."
            )
        if not saved.summary.get("estimates"):
            return plans
        run, record = self._run, saved.summary["stopping"]
        if run.measures or run.judge_labels:
            raise UsageError(
                "The run stopped early, and the holistic measures and --judge_labels assume a "
                "fixed sample. Run it in full."
            )
        self._margin = record["margin"]
        self._bounds = {metric: (low, high) for metric, (low, high) in record["bounds"].items()}
        judged = judged_metrics(
            plans, run.rubric, by_default=bool(run.judge or saved.summary.get("judges"))
        )
        for plan in plans:
            name = plan.task.name
            was = name if name in saved.samples else next(iter(saved.samples))  # it is renamed
            places = {s.doc_id: (s.saved or {}).get(_PLACE, -1) for s in plan.samples}
            drawn, looks = sorted(places, key=places.__getitem__), record["looks"][was]
            if sorted(places.values()) != list(range(looks[-1])):
                raise UsageError(f"{saved.samples[was]} has lost its order. Copy it again.")
            own = TaskDraws(
                plan, record["documents"][was], drawn, judged.get(name, ()), self._bounds
            )
            own.looks += looks
            self._tasks[name] = own
        return plans

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        for plan in plans:
            if self._baseline:
                self._baseline.check_prompts(plan, self._run.system_instruction)
            if order := self._orders.get(plan.task.name):
                plan.samples.reorder(order)
        return candidate

    def batches(
        self, selection: Selection, planned: Iterable[Mapping[str, int]]
    ) -> Iterable[Mapping[str, int]]:
        if not self._tasks:
            return planned
        self._draws = Draws(selection, self._tasks)
        if self._baseline and self._run.tolerance:
            self._checks = self._baseline.checks(
                self._draws, self._run.tolerance, self._run.stop_on
            )
            # Any one check can fail the gate, and each errs that way with a chance of alpha / 2.
            self._alpha = ALPHA * min(1, 2 / len(self._checks))
        return self._batches() if self._run.stops_early else planned

    def after_scoring(self, plan: TaskPlan, sample: Sample) -> None:
        if own := self._tasks.get(plan.task.name):
            own.add(sample)
            sample.records[_PLACE] = own.places[sample.doc_id]

    def summary(self, results: Results) -> Results:
        if not self._tasks:
            return {}
        estimates, left_out = {}, {}
        rows = {name: dict(row) for name, row in results["results"].items()}
        reported = SavedRun({**results, "results": rows}, {}, Path())
        for name, row in results["results"].items():
            if self._draws.is_whole(name):
                continue
            found = {key: self._estimate(reported, name, key) for key in reported.scores(name)}
            known = {",".join(key): each for key, each in found.items() if each}
            cells = [cell for cell in row if "," in cell and "_stderr," not in cell]
            for cell in cells:
                error = cell.replace(",", "_stderr,", 1)
                if cell in known:
                    row[cell], row[error] = known[cell][0], "N/A"
                else:
                    del row[cell], row[error]
                    left_out[cell.removesuffix(",none")] = True
            if cells:
                row["estimated"] = True
                estimates[name] = {cell: record for cell, (_, record) in known.items()}
        record = StoppingRecord(
            margin=self._margin,
            bounds={metric: list(bounds) for metric, bounds in self._bounds.items()},
            documents={name: own.size for name, own in self._tasks.items()},
            looks={name: own.looks[1:] for name, own in self._tasks.items()},
            left_out=list(left_out),
        )
        if self._baseline and self._checks:
            run = SavedRun(results, {}, Path())
            scores = {check: self._checked_score(run, check) for check in self._checks}
            record["gate"] = self._baseline.gate(run, scores)
        return {"stopping": record, **({"estimates": estimates} if estimates else {})}

    def _check_margin(self) -> None:
        tasks = self._tasks.values()
        found = (own.declared_bounds(m) for own in tasks for m in (*own.judged, *own.task.metrics))
        spans = [high - low for low, high in (*filter(None, found), *self._bounds.values())]
        if self._margin and spans and self._margin >= max(spans):
            raise UsageError(
                f"--margin {self._margin:g} is the whole range of the scores, or more. One "
                "percentage point is 0.01."
            )

    def _can_be_drawn(self, own: TaskDraws) -> bool:
        metrics = [*own.judged, *own.task.metrics]
        main = None if self._run.stop_on else own.task.config.main_metric
        if filters_across_documents(own.task):
            notify("filter_needs_all_documents", task=own.task.name)
        elif any(own.declared_bounds(m) for m in metrics if not main or is_named_after(main, m)):
            return True
        else:
            self._not_covered([f"{main or metrics[0]} of {own.task.name}"])
        return False

    def _not_covered(self, scores: Sequence[str]) -> None:
        notify("metric_needs_all_documents", scores=some_of(scores))

    def _batches(self) -> Iterator[Batch]:
        batch = _merged(list(map(self._first_batch, self._draws.roots)))
        batch |= {name: own.size for name, own in self._tasks.items() if name not in self._orders}
        while batch:
            scored = sum(own.scored for own in self._tasks.values())
            yield batch
            for name, own in self._tasks.items():
                own.looks.append(own.looks[-1] + batch.get(name, 0))
            # A server that is down, or a budget that is spent, would only widen the intervals.
            if sum(own.scored for own in self._tasks.values()) == scored:
                return
            if all(own.scored for own in self._tasks.values()):
                keys = [key for own in self._tasks.values() for key in own.values]
                try:
                    check_metrics(self._run.stop_on, keys)
                except UsageError as error:  # every model of a list would meet it
                    raise ConfigError([Problem(str(error))]) from error
            batch = self._next_batch()

    def _next_batch(self) -> Batch:
        """Empty once everything is settled."""
        draws, main = self._draws, self._draws.main_scores(self._run.stop_on)
        wide = [(name, key) for name in main if self._margin for key in main[name]]
        wide = [s for s in wide if not (i := self._interval(*s)) or i.margin > (self._margin or 0)]
        verdicts = {(check.name, check.key): self._verdict(check) for check in self._checks}
        has_failed = "failed" in verdicts.values()
        undecided = [s for s in verdicts if verdicts[s] == "inconclusive" and not has_failed]
        unsettled = [s for s in dict.fromkeys([*wide, *undecided]) if not draws.is_whole(s[0])]
        batches = [self._first_batch(name) for name in main if self._margin and not main[name]]
        for name, key in unsettled:
            if score := self._interval(name, key):
                batches.append(self._batch_for(draws.parts(name, key), self._margin_of(name)))
                if len(batches) == 1:
                    self._log_look(f"{name} ({key_label(*key)})", score)
        if (batch := _merged(batches)) or not unsettled:
            return batch
        # Last, since another score may have failed the gate by now.
        self._not_covered([f"{key_label(*key)} of {name}" for name, key in unsettled])
        tasks = (task for name, _ in unsettled for task in draws.selection.leaves(name))
        return _merged([{task: self._tasks[task].left for task in tasks}])

    def _verdict(self, check: "Check") -> str:
        score = self._interval(check.name, check.key)
        return check.outcome(score)[0] if score else "inconclusive"

    def _log_look(self, subject: str, score: Interval) -> None:
        drawn = count(sum(own.looks[-1] for own in self._tasks.values()), "document")
        log.info("After %s, %s is from %s to %s.", drawn, subject, *map(figure, score[1:]))

    def _first_batch(self, name: str) -> Batch:
        """For a task or group whose scores are not known yet."""
        tasks = {task: self._tasks[task] for task in self._draws.selection.leaves(name)}
        counts = ConfidenceSequence(
            [Population(t.size, t.size) for t in tasks.values()]
        ).next_batch()
        return {t: min(int(n), tasks[t].left) for t, n in zip(tasks, counts, strict=True)}

    def _batch_for(self, parts: Parts, margin: float | None) -> Batch:
        counts = self._sequence(parts, margin).next_batch()
        return {task: int(n) for (task, _), n in zip(parts, counts, strict=True)}

    def _margin_of(self, name: str) -> float | None:
        """A group's tasks have too few documents for bets that suit its margin."""
        return self._margin if self._margin and name in self._draws.main_scores(()) else None

    def _interval(self, name: str, key: ScoreKey, run: SavedRun | None = None) -> Interval | None:
        parts = self._parts(name, key, run)
        if not self._draws.is_covered(parts):
            return None
        return self._sequence(parts, self._margin_of(name)).interval()

    def _parts(self, name: str, key: ScoreKey, run: SavedRun | None) -> Parts:
        """Only the results, in `run`, say what a suite's mean score is made of."""
        if run and key.metric == "mean_score" and (columns := suite_columns(run, name)):
            each = [self._draws.parts(*column) for column in columns.items()]
            return mean_of(each) if all(each) else {}
        return self._draws.parts(name, key)

    def _sequence(self, parts: Parts, margin: float | None) -> ConfidenceSequence:
        """Brought up to the last look. The parts must be covered."""
        tasks = [(self._tasks[task], key) for task, key in parts]
        if (identity := (tuple(parts.items()), margin)) not in self._sequences:
            strata = [
                Population(own.size, weight, own.bounds(key) or (0, 1), self._paired(own, key))
                for (own, key), weight in zip(tasks, parts.values(), strict=True)
            ]
            self._sequences[identity] = ConfidenceSequence(
                strata, margin, also_decides=bool(self._checks), alpha=self._alpha
            )
        sequence = self._sequences[identity]
        for look in range(sequence.looks, len(tasks[0][0].looks) - 1):
            sequence.add(
                [own.column(key)[slice(*own.looks[look : look + 2])] for own, key in tasks]
            )
        return sequence

    def _paired(self, own: TaskDraws, key: ScoreKey) -> Array | None:
        return self._baseline.values(own.task.name, key) if self._baseline else None

    def _are_means(self, reported: SavedRun, parts: Parts) -> bool:
        """False if an extension has replaced a mean, as a rubric's `summarise` may."""
        for task, key in parts:
            own, score = self._tasks[task], reported.scores(task).get(key)
            if own.scored == own.looks[-1]:
                average = own.column(key)[: own.scored].mean()
                if not (score and math.isclose(score.value, average, abs_tol=1e-9)):
                    return False
        return True

    def _estimate(
        self, reported: SavedRun, name: str, key: ScoreKey
    ) -> tuple[float, EstimateRecord] | None:
        parts, score = self._parts(name, key, reported), self._interval(name, key, reported)
        if not (score and self._are_means(reported, parts)):
            return None
        tasks = {self._tasks[task] for task, _ in parts}
        scored, size = sum(own.scored for own in tasks), sum(own.size for own in tasks)
        return score.value, EstimateRecord(
            low=score.low, high=score.high, documents=scored, of=size
        )

    def _checked_score(self, run: SavedRun, check: "Check") -> Interval | None:
        value = finite(run.summary["results"][check.name].get(",".join(check.key)))
        if value is None:
            return None
        if self._draws.is_whole(check.name) and not run.unscored(check.name):
            return Interval(value, value, value)
        return self._interval(check.name, check.key, run)


def stopping_notices(results: Results) -> Iterator[Notice]:
    if not (record := results.get("stopping")):
        return
    if "estimates" in results:
        drawn = sum(looks[-1] for looks in record["looks"].values())
        yield notice("stopped_early", drawn=drawn, documents=sum(record["documents"].values()))
    if record["left_out"]:
        yield notice("scores_not_estimated", metrics=some_of(record["left_out"]))
    if leader := record.get("dropped_for"):
        yield notice("dropped_from_race", leader=leader)


def _merged(batches: Sequence[Batch]) -> Batch:
    merged: Batch = {}
    for task, number in (item for batch in batches for item in batch.items() if item[1]):
        merged[task] = max(number, merged.get(task, 0))
    return merged
