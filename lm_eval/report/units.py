"""How scores, times and prices are written."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from lm_eval.analysis.runs import Run
from lm_eval.config.rubric import Scale
from lm_eval.core.format import abbreviated, significant
from lm_eval.report.reading import reading
from lm_eval.report.scales import Axis, linear_axis
from lm_eval.task.scores import ScoreKey

_NAMED_AS_SHARE = re.compile(r"(^|_)(acc|accuracy|match|ece|calibration_error|pass)(_|@|$)")


@dataclass(frozen=True, slots=True)
class Unit:
    is_share: bool

    def score(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else significant(value, 4)

    def gap(self, value: float) -> str:
        size = f"{abs(value) * 100:.1f}" if self.is_share else significant(abs(value), 3)
        return f"{'−' if value < 0 else '+' if value else ''}{size}"

    def span(self, interval: tuple[float, float] | None) -> str:
        return " to ".join(self.score(self._possible(end)) for end in interval or ())

    def _possible(self, value: float) -> float:
        return min(max(value, 0), 1) if self.is_share else value

    def axis(self, values: Iterable[float | None]) -> Axis:
        if not self.is_share:
            return linear_axis(values, abbreviated)
        shares = (self._possible(value) for value in values if value is not None)
        return linear_axis(shares, lambda value: f"{abbreviated(value * 100)}%")

    def gap_axis(self, values: Iterable[float | None]) -> Axis:
        scale = 100 if self.is_share else 1
        return linear_axis([0, *values], lambda value: _signed_tick(value * scale))


SHARE = Unit(is_share=True)


def unit_of(runs: Iterable[Run], name: str, key: ScoreKey) -> Unit:
    """A score between 0 and 1 is not yet a share: it may be 0.8 out of 100, or 1 out of 5."""
    return Unit(all(_is_share(run, task, key) for run in runs for task in _having(run, name, key)))


def _having(run: Run, name: str, key: ScoreKey) -> list[str]:
    """The tasks behind a score, or the group itself if the score is only the group's."""
    tasks = [task for task in run.leaves(name) if key in run.scores(task)]
    return tasks or ([name] if key in run.scores(name) else [])


def _is_share(run: Run, task: str, key: ScoreKey) -> bool:
    if "per_request" in key.metric or has_wider_scale(run, task, key.metric):
        return False
    values = (document.values.get(key) for document in run.documents(task))
    numbers = [v for v in values if isinstance(v, int | float) and math.isfinite(v)]
    is_known = bool(numbers or _NAMED_AS_SHARE.search(key.metric))
    return is_known and all(0 <= v <= 1 for v in (run.scores(task)[key].value, *numbers))


def has_wider_scale(run: Run, task: str, metric: str) -> bool:
    """Whether a judge could have given a score beyond 0 to 1."""
    for judged in run.section("judging", task):
        rubric = run.section("judging", task, judged, "rubric")
        if f"{metric}_".startswith(f"{judged}_") and "scale" in rubric:
            with reading(run.path):
                scale = Scale.of(rubric["scale"], rescale=bool(rubric.get("rescale")))
            if not (scale.rescale or 0 <= scale.steps[0] < scale.steps[-1] <= 1):
                return True
    return False


def _signed_tick(value: float) -> str:
    return f"{value:+g}".replace("-", "−", 1) if value else "0"
