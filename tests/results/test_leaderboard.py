import pytest

from lm_eval.extensions import leaderboard_scores
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import select


def test_scores_are_rescaled_from_chance():
    selection = select(["leaderboard"], TaskIndex())
    musr = dict(zip(selection.leaves("leaderboard_musr"), (0.45, 0.4, 0.6), strict=True))
    results = {
        **{task: {"acc_norm,none": 0.5} for task in selection.leaves("leaderboard_bbh")},
        **{task: {"acc_norm,none": score} for task, score in musr.items()},
        "leaderboard_ifeval": {
            "prompt_level_strict_acc,none": 0.7,
            "inst_level_strict_acc,none": 0.8,
        },
        "leaderboard_math_hard": {"exact_match,none": 0.2},
        "leaderboard_gpqa": {"acc_norm,none": 0.3},
        "leaderboard_mmlu_pro": {"acc,none": 0.4},
    }
    summary = {
        "results": results,
        "group_subtasks": {name: group.children for name, group in selection.groups.items()},
        "configs": {name: spec.settings.values for name, spec in selection.tasks.items()},
    }
    expected = {"IFEval": 75, "BBH": 25.1437, "MATH Lvl 5": 20, "GPQA": 6.6667, "MuSR": 21.6667}
    expected |= {"MMLU-PRO": 33.3333, "Average": 30.3017}
    assert leaderboard_scores(summary) == pytest.approx(expected, abs=1e-4)
