import re

import pytest

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.task.documents import OWN_SHOT, Documents, SampledShots
from tests.support import ask, write_task


def draws(first_n, exclude_own):
    rows = [{"i": i} for i in range(10)]
    config = TaskConfig(
        task="toy",
        test_split="test",
        num_fewshot=2,
        fewshot_split="test" if exclude_own else "train",
        fewshot_config={"sampler": "first_n" if first_n else "default"},
        metadata={"match_upstream": True},
    )
    documents = Documents(config, Source(), {"train": rows, "test": rows}, None)
    shots = SampledShots(config, Source(), documents, lambda row: row["i"], 1234)
    return [shots.draw(row)[0] for row in rows[:3]]


def test_draws_are_upstreams():
    assert draws(first_n=False, exclude_own=False) == [[7, 1], [0, 1], [9, 0]]
    assert draws(first_n=False, exclude_own=True) == [[7, 1], [0, 9], [1, 5]]
    assert draws(first_n=True, exclude_own=True) == [[1, 2], [0, 2], [0, 1]]


@pytest.mark.parametrize(("metadata", "shots"), [({}, [8, 3]), ({"match_upstream": True}, [0, 1])])
def test_listed_shots_are_used_though_upstream_ignores_the_list(metadata, shots):
    rows = [{"i": i} for i in range(10)]
    config = TaskConfig(
        task="toy",
        test_split="test",
        num_fewshot=2,
        fewshot_split="train",
        fewshot_config={"sampler": "first_n", "fewshot_indices": [8, 3]},
        metadata=metadata,
    )
    documents = Documents(config, Source(), {"train": rows, "test": rows}, None)
    assert SampledShots(config, Source(), documents, lambda row: row["i"], 0).draw({})[0] == shots
    assert list(documents.touching_corrections(rows[0])) == ["listed_shots"]


def shots_shown(model):
    return [tuple(map(int, re.findall(r"q(\d) a", prompt))) for prompt in model.prompts]


@pytest.mark.parametrize(
    "splits", [{}, {"test_split": None, "validation_split": "test", "fewshot_split": "test"}]
)
def test_a_document_is_never_its_own_shot_and_the_others_keep_theirs(tmp_path, splits):
    task = write_task(tmp_path, **splits)
    theirs = shots_shown(ask(task, num_fewshot=2, match_upstream=True)[1])
    results, model = ask(task, num_fewshot=2)
    assert theirs[0] == (3, 0)
    for i, (shots, upstreams) in enumerate(zip(shots_shown(model), theirs, strict=True)):
        assert len({*shots} - {i}) == 2
        assert shots == upstreams or i in upstreams
    assert results["diagnostics"]["toy"]["corrected"] == {OWN_SHOT: 3}
    with pytest.raises(UsageError, match="4 shots were asked for, but only 3"):
        ask(task, num_fewshot=4)

    results, model = ask(write_task(tmp_path, exclude_own_shot=True, **splits), num_fewshot=2)
    assert not any(i in shots for i, shots in enumerate(shots_shown(model)))
    assert results["configs"]["toy"]["exclude_own_shot"] is True


def test_shots_are_those_of_upstreams_single_process(tmp_path):
    _, model = ask(write_task(tmp_path, fewshot_split="test"), num_fewshot=2)
    assert shots_shown(model) == [(3, 2), (0, 2), (0, 3), (1, 0)]


def test_too_few_shots_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="4 shots were asked for, but only 3"):
        ask(write_task(tmp_path, fewshot_split="test"), num_fewshot=4)


def test_a_tasks_zero_shots_overrule_the_run_and_say_so(tmp_path, caplog):
    _, model = ask(write_task(tmp_path, num_fewshot=0), num_fewshot=2)
    assert model.prompts[0] == "q0"
    assert "--num_fewshot 2 gives way to a fixed 0" in caplog.text


def test_a_document_among_a_tasks_fixed_shots_gets_the_others(tmp_path):
    rows = [{"q": f"q{i}", "a": f"a{i}"} for i in range(3)]
    shots = {"samples": rows[:2], "sampler": "first_n"}
    results, _ = ask(write_task(tmp_path, rows, num_fewshot=2, fewshot_config=shots))
    prompts = [sample["arguments"][0][0] for sample in results["samples"]["toy"]]
    assert [[i for i in range(3) if f"a{i}" in p] for p in prompts] == [[1], [0], [0, 1]]
    assert results["diagnostics"]["toy"]["corrected"] == {"exclude_own_shot": 2}
