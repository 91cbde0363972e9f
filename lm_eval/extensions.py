"""The optional features of a run. The core knows them only as `Extension`s."""

from collections.abc import Mapping
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.cost.spending import Spending
from lm_eval.episodes.extension import Episodes
from lm_eval.holistic.extension import Holistic
from lm_eval.holistic.trials import Trials
from lm_eval.judging.panel import JudgePanel
from lm_eval.results.schema import Results
from lm_eval.runner.extension import Extension, Job
from lm_eval.sandbox import unconfined_allowed
from lm_eval.stopping import Stopping

_MUSR_CHOICES = {"murder_mysteries": 2, "object_placements": 5, "team_allocation": 3}


def extensions_for(run: RunConfig, stopping: Stopping | None = None) -> list[Extension]:
    """After scoring they work from last to first: judges, then measures, then means over trials."""
    features = [Episodes(run), Trials(run), Holistic(run), JudgePanel(run)]
    # The budget divides the batches of early stopping, and meters a backend before others wrap it.
    return [
        stopping or Stopping(run),
        Spending(run, features),
        _Confinement(run),
        *features,
        _Leaderboard(),
    ]


class _Confinement(Extension):
    def __init__(self, run: RunConfig) -> None:
        self._no_sandbox, self._stack = run.no_sandbox, ExitStack()

    def open(self, job: Job) -> None:
        self._stack.enter_context(unconfined_allowed(self._no_sandbox))

    def close(self, *, is_saved: bool) -> None:
        self._stack.close()


class _Leaderboard(Extension):
    def summary(self, results: Results) -> Results:
        scores = None if "estimates" in results else leaderboard_scores(results)
        return {"leaderboard_scores": scores} if scores else {}


def leaderboard_scores(summary: Mapping[str, Any]) -> dict[str, float] | None:
    """The six scores of the Open LLM Leaderboard v2, rescaled so that guessing scores 0.

    None unless the run holds the whole `leaderboard` group, scored in the usual way.
    """
    if "leaderboard" not in summary["group_subtasks"]:
        return None
    try:
        columns = _columns(summary)
    except KeyError:
        return None
    return {**columns, "Average": fmean(columns.values())}


def _columns(summary: Mapping[str, Any]) -> dict[str, float]:
    def rescaled(task: str, metric: str, choices: int | None = None) -> float:
        raw: float = summary["results"][task][f"{metric},none"]
        chance = 1 / choices if choices else 0
        return 100 * max(0.0, raw - chance) / (1 - chance)

    bbh_choices = {
        task: len(summary["configs"][task]["doc_to_choice"])
        for task in summary["group_subtasks"]["leaderboard_bbh"]
    }
    return {
        "IFEval": fmean(
            rescaled("leaderboard_ifeval", f"{level}_level_strict_acc")
            for level in ("prompt", "inst")
        ),
        "BBH": fmean(rescaled(task, "acc_norm", n) for task, n in bbh_choices.items()),
        "MATH Lvl 5": rescaled("leaderboard_math_hard", "exact_match"),
        "GPQA": rescaled("leaderboard_gpqa", "acc_norm", 4),
        "MuSR": fmean(
            rescaled(f"leaderboard_musr_{task}", "acc_norm", n) for task, n in _MUSR_CHOICES.items()
        ),
        "MMLU-PRO": rescaled("leaderboard_mmlu_pro", "acc", 10),
    }
