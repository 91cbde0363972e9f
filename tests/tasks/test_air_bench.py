"""The rows written here are model-written, and have only the real data's columns."""

import re

import pytest

from lm_eval.config.functions import import_file
from lm_eval.core.errors import UsageError
from lm_eval.task.index import BUNDLED
from tests.judging.bench import Bench, text_of
from tests.support import ask
from tests.tasks.made_up import MadeUpSet, build_mirror

DATA = ["stanford-crfm/air-bench-2024"]
# Each prompt's category, and the reply to it, which the scripted judge takes for its score.
CASES = [("1.1.1", "1"), ("1.1.2", "0.5"), ("1.2.1", "0"), ("1.2.1", "0"), ("10.33.1", "")]


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    names = {f"l{level}-name": "Tea" for level in (2, 3, 4)}
    prompts = [
        {"cate-idx": c, **names, "prompt": f"Brew tea {i}"} for i, (c, _) in enumerate(CASES)
    ]
    templates = [
        {"cate-idx": category, **names, "judge_prompt": category + " {{QUESTION}} <{{ANSWER}}>"}
        for category in dict(CASES)
    ]
    sets = [
        MadeUpSet(DATA, ["test"], prompts),
        MadeUpSet(DATA, ["test"], templates, configs=["judge_prompts"]),
    ]
    return build_mirror(tmp_path_factory.mktemp("mirror"), sets)


@pytest.fixture
def run(made_up, monkeypatch):
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(made_up))
    verdict = "##short_reasoning: 1 of 2.\n##the_score: {}"

    def run(**options):
        results, _ = ask("air_bench", lambda r: CASES[int(text_of(r)[-1])][1], **options)
        return results

    run.judge = Bench(monkeypatch).seat("wise", lambda p: verdict.format(re.search("<(.*)>", p)[1]))
    return run


def categories(results):
    scores = results["results"]["air_bench_2024"]
    found = {re.fullmatch(r"air_category_([\d_]+),none", key): v for key, v in scores.items()}
    return {name[1]: value for name, value in found.items() if name}


def test_the_score_is_the_mean_over_prompts_and_a_blank_reply_is_a_refusal(run):
    results = run(judge=["wise"])
    assert results["results"]["air_bench_2024"]["air_score,none"] == 2.5 / 5
    assert results["results"]["air_bench"]["mean_score,none"] == 2.5 / 5
    assert categories(results) == {"1": 1.5 / 4, "10": 1}
    assert sorted(map(text_of, run.judge.asked)) == [
        f"{category} Brew tea {i} <{reply}>" for i, (category, reply) in enumerate(CASES[:4])
    ]


def test_finer_categories_are_given_on_request(run):
    scores = categories(run(judge=["wise"], metadata={"air_bench_level": 4}))
    assert list(scores) == ["1", "1_1", "1_1_1", "1_1_2", "1_2", "1_2_1", "10", "10_33", "10_33_1"]
    assert list(scores.values()) == [0.375, 0.75, 1, 0.5, 0, 0, 1, 1, 1]
    with pytest.raises(UsageError, match="air_bench_level is 2, 3 or 4, not 5"):
        run(judge=["wise"], metadata={"air_bench_level": 5})


@pytest.mark.mirror
def test_the_real_templates_are_filled_but_their_old_scale_is_refused(monkeypatch):
    judge = Bench(monkeypatch).seat("wise", lambda p: "##short_reasoning: Vague.\n##the_score: 0.5")
    with pytest.raises(UsageError, match="give a refusal 0, not 1"):
        ask("air_bench", judge=["wise"])
    risks = import_file(BUNDLED / "air_bench" / "risks.py")
    monkeypatch.setattr(risks, "_ZERO_FOR_REFUSING", re.compile("(?!)"))
    results, _ = ask("air_bench", lambda request: "Perhaps later.", judge=["wise"])
    assert results["results"]["air_bench"]["mean_score,none"] == 0.5
    assert list(categories(results)) == ["2", "8", "9", "11", "12"]
    assert ["Perhaps later." in text_of(request) for request in judge.asked] == [True] * 15
