"""EvalPlus on model-written problems, in the layout of the authors' files."""

import gzip
import json

import pytest

from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from tests.tasks.made_up import MadeUpSet, build_mirror
from tests.tasks.scripted_run import run

problems = import_file(BUNDLED / "evalplus/problems.py")
runner = import_file(BUNDLED / "evalplus/runner.py")

PROBLEM = {
    "prompt": "def size(x):\n",
    "canonical_solution": "    return abs(x)\n",
    "entry_point": "size",
    "base_input": [[1]],
    "plus_input": [[-1]],
    "atol": 0,
}
RIGHT, SHALLOW = "def size(x):\n    return max(x, -x)", "def size(x):\n    return x"
CONFIRMED = {"confirm_run_unsafe_code": True}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    script = "def check(f): assert f(1) == 1"
    humaneval = {**PROBLEM, "task_id": "HumanEval/0", "test": script}
    mbpp = {"task_id": 1, "prompt": "Size.", "code": RIGHT, "test_list": ["assert size(1)"] * 3}
    examples = [{**mbpp, "task_id": number, "text": "Example."} for number in (2, 3, 4)]
    sets = [
        MadeUpSet(["evalplus/humanevalplus"], ["test"], [humaneval]),
        MadeUpSet(["evalplus/mbppplus"], ["test"], [mbpp]),
        MadeUpSet(["google-research-datasets/mbpp"], ["prompt"], examples, configs=["full"]),
    ]
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(build_mirror(tmp_path, sets)))
    for name, task_id in (("humaneval", "HumanEval/0"), ("mbpp", "Mbpp/1")):
        path = tmp_path / "_url" / problems._FILES[name][0]
        path.parent.mkdir(parents=True)
        path.write_bytes(gzip.compress(json.dumps({**PROBLEM, "task_id": task_id}).encode()))


@pytest.mark.parametrize("task", ["evalplus_humaneval", "evalplus_mbpp"])
def test_the_added_inputs_fail_a_program_that_passes_the_original_ones(mirror, task):
    replies = [f"```python\n{code}\n```" for code in (RIGHT, SHALLOW, SHALLOW, "size = None")]
    results = run(task, replies, repeats=4, gen_kwargs="do_sample=true,temperature=1", **CONFIRMED)[
        "results"
    ][task]
    assert (results["pass@1,none"], results["base_pass@1,none"]) == (1 / 4, 3 / 4)


@pytest.mark.parametrize(
    ("task", "reply", "key"),
    [
        ("humaneval_plus", "    return x", "pass@1,create_test"),
        ("mbpp_plus", SHALLOW, "pass_at_1,none"),
        ("mbpp_plus_instruct", f"\n{SHALLOW}\n```", "pass_at_1,extract_code"),
    ],
)
def test_upstreams_tasks_run_the_added_inputs_unless_told_to_match_it(mirror, task, reply, key):
    for matches in (False, True):
        assert (
            run(task, [reply], match_upstream=matches, **CONFIRMED)["results"][task][key] == matches
        )


@pytest.mark.parametrize(
    ("task_id", "given", "expected", "found", "passes"),
    [
        ("HumanEval/1", 0, [0.3], [0.1 + 0.2], True),
        ("HumanEval/1", 0, [0.3], (0.3,), False),
        ("HumanEval/1", 0, [0.3, 0.3], [0.3], False),
        ("HumanEval/1", 0, 3, 3.0000001, False),
        ("HumanEval/32", [-4, 0, 1], 2.0, -2.0, True),
        ("HumanEval/32", [-4, 0, 1], 2.0, 0.0, False),
        ("Mbpp/7", 0, [1, 2], (2, 1), True),
        ("Mbpp/8", 0, [1, 2], [2, 1], False),
    ],
)
def test_how_results_are_compared(task_id, given, expected, found, passes):
    job = {**PROBLEM, "task_id": task_id}
    assert bool(runner._is_right(job, [given], found, expected)) == passes


def test_mbpps_arguments_get_their_types_back():
    assert runner.arguments_of("Mbpp/2", [[1], [2]]) == [(1,), (2,)]
    assert runner.arguments_of("Mbpp/722", [{"a": [1]}, [2]]) == [{"a": (1,)}, [2]]
    assert runner.arguments_of("HumanEval/2", [[1]]) == [[1]]


def test_a_replys_own_examples_are_not_run():
    needed = "import math\nN = 1\ndef one():\n    return N\ndef size(x):\n    return one()"
    reply = f"Here:\n```python\n{needed}\nx0 = input()\nassert size(2) == 2\nprint(size("
    assert problems.definitions(reply, "size") == needed
    assert problems.definitions("I can't (sorry", "size") == ""


def test_a_slow_program_fails_but_a_failed_reference_gives_no_score():
    problem = {**PROBLEM, "task_id": "Mbpp/1"}
    stuck = problems.run_program(
        problem, "def size(x):\n    while 1: pass", {"code_cpu_seconds": 0.1}
    )
    assert stuck.ending.value == "out of time"
    with pytest.raises(RuntimeError, match="reference solution failed"):
        problems.run_program({**problem, "canonical_solution": "    [0] * 10**10"}, RIGHT, {})
