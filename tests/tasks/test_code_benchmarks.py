import socket
from pathlib import Path

import pyarrow.parquet
import pytest

import lm_eval
from lm_eval import sandbox
from lm_eval.config.functions import import_file
from lm_eval.core.backend import LM
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.sandbox import SandboxError
from tests.tasks.made_up import MadeUpSet, build_mirror

TASKS = Path(lm_eval.__file__).with_name("tasks")
humaneval = import_file(TASKS / "humaneval/utils.py")
mbpp = import_file(TASKS / "mbpp/utils.py")

# Model-written problems with the columns of the real ones.
PROBLEM = {"prompt": "def one():\n", "test": "def check(f): assert f() == 1", "entry_point": "one"}
MBPP_PROBLEM = {"text": "Return 1.", "code": "one = int", "test_list": ["assert one() == 1"] * 3}
RIGHT, WRONG = "    return 1\n", "    return 2\n"
FUNCTION = "def one():\n    return 1"


class Replying(LM):
    def __init__(self, replies):
        self.replies, self.asked = replies, 0

    def generate_until(self, requests):
        self.asked += len(requests)
        return [self.replies[request.doc_id] for request in requests]

    loglikelihood = loglikelihood_rolling = None


@pytest.fixture
def four_problems(tmp_path, monkeypatch):
    numbered = [{**MBPP_PROBLEM, "task_id": number} for number in range(1, 5)]
    sets = [
        MadeUpSet(["openai/openai_humaneval"], ["test"], [PROBLEM] * 4),
        MadeUpSet(
            ["google-research-datasets/mbpp"], ["test", "prompt"], numbered, configs=["full"]
        ),
    ]
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(build_mirror(tmp_path, sets)))


def run(task, model, confirmed=True, **metadata):
    return lm_eval.simple_evaluate(
        model=model,
        tasks=[task],
        num_fewshot=0,
        confirm_run_unsafe_code=confirmed,
        metadata=metadata,
    )


def verdicts(outcome, task, metric):
    return [sample[metric] for sample in outcome["samples"][task]]


def score(bodies, sizes=(1,), **metadata):
    draws = [PROBLEM["prompt"] + body for body in bodies]
    return humaneval.score(PROBLEM, [draws], sizes=sizes, metadata=metadata)


def test_pass_at_k_is_the_chance_that_k_draws_hold_a_pass():
    scores = score([WRONG, RIGHT, WRONG, WRONG], sizes=[1, 2, 4, 8])
    assert scores == pytest.approx({"pass@1": 0.25, "pass@2": 0.5, "pass@4": 1.0})


@pytest.mark.parametrize(("repeats", "metric"), [(1, "pass@1"), (2, "pass@2")])
def test_fewer_draws_report_the_pass_at_k_that_they_allow(four_problems, repeats, metric):
    options = {"repeats": repeats, "limit": 2, "confirm_run_unsafe_code": True}
    outcome = lm_eval.simple_evaluate(Replying([RIGHT, WRONG]), tasks="humaneval_64", **options)
    scores = outcome["results"]["humaneval_64"]
    assert scores[f"{metric},create_test"] == 0.5
    assert "pass@8,create_test" not in scores


def test_a_main_block_is_not_run():
    assert score([RIGHT + "if __name__ == '__main__': input()"]) == {"pass@1": 1}


def test_a_failure_at_a_limit_is_pointed_out_and_the_limit_can_be_raised():
    body = "    return len([bytes(200 * 2**20)])"
    assert "limit" in score([body], code_memory_mb=128)["caveat"]
    assert score([body], code_memory_mb=512) == {"pass@1": 1}


@pytest.mark.parametrize("value", [0, -1, "3s", True, None, float("nan")])
def test_a_senseless_limit_is_refused_before_the_run(value):
    with pytest.raises(UsageError, match="code_cpu_seconds must be a number"):
        sandbox.preflight(metadata={"code_cpu_seconds": value})


def test_runaways_and_early_exits_score_zero(four_problems):
    hog = "    hoard = [bytes(2**24) for _ in range(64)]\n" + RIGHT
    model = Replying([RIGHT, "    while True: pass", hog, "    exit(0)"])
    outcome = run("humaneval", model, code_cpu_seconds=0.3, code_memory_mb=256)
    assert verdicts(outcome, "humaneval", "pass@1") == [1, 0, 0, 0]


@pytest.mark.parametrize("task", ["humaneval", "humaneval_64_instruct", "mbpp", "mbpp_instruct"])
def test_nothing_is_asked_without_confirmation(four_problems, task):
    model = Replying([RIGHT] * 4)
    with pytest.raises(UsageError, match="confirm_run_unsafe_code"):
        run(task, model, confirmed=False)
    assert model.asked == 0


def test_a_sandbox_that_fails_while_scoring_ends_the_run(four_problems, monkeypatch):
    def fail(*args, **options):
        raise SandboxError("no namespaces left")

    monkeypatch.setattr(sandbox, "run_python", fail)
    with pytest.raises(EvalError, match="no namespaces left"):
        run("humaneval", Replying([RIGHT] * 4))


def test_humaneval_attempts_no_connection(four_problems, monkeypatch):
    attempts = []

    def refuse(*args, **options):
        attempts.append(args)
        raise OSError("offline")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    outcome = run("humaneval", Replying([RIGHT] * 4))
    assert (outcome["results"]["humaneval"]["pass@1,create_test"], attempts) == (1, [])


@pytest.mark.parametrize(
    ("reply", "standard"),
    [
        (f"\n{FUNCTION}\n```\nThat is all.", FUNCTION),
        (f"{FUNCTION}\n```", " one():\n    return 1"),
        (f"```python\n{FUNCTION}\n```", ""),
        (f"```\n{FUNCTION}\n```", ""),
        (f"Like so:\n```python\n{FUNCTION}\n```", " so:"),
        (FUNCTION, ""),
    ],
)
def test_mbpp_takes_the_whole_code_where_upstream_loses_some(reply, standard):
    assert mbpp.extract_as_upstream([[reply]], [MBPP_PROBLEM]) == [[standard]]
    assert mbpp.extract_programs([[reply]], [MBPP_PROBLEM])[0][0].strip() == FUNCTION


@pytest.mark.parametrize(
    "reply",
    [
        f"{RIGHT}```\nFor example:\n```python\nprint(one(2))\n```",
        f"Sure.\n\n```python\n{FUNCTION}\n```\nThen:\n```python\nassert False\n```",
        f"A draft:\n```\ndef one(): return 2\n```\nBetter:\n```\n{FUNCTION}\n```",
        f"```py\nfrom __future__ import annotations\nimport os\n\n{FUNCTION}",
        "1. Write:\n   ```python\n   def one():\n       return 1\n   ```",
        f"```python\n{RIGHT}```",
        FUNCTION,
    ],
)
def test_humaneval_takes_a_continuation_or_a_whole_answer(reply):
    doc = {**PROBLEM, "prompt": 'def one():\n    """Gives 1."""\n'}
    [draws] = humaneval.complete_or_whole_functions([[reply, reply.replace("n 1", "n 3")]], [doc])
    assert [humaneval.score(doc, [d], sizes=[1], metadata={})["pass@1"] for d in draws] == [1, 0]


@pytest.mark.parametrize(("whole", "expected"), [(False, [1, 0, 0, 0]), (True, [1, 1, 1, 0])])
def test_the_whole_code_option_reaches_the_score(four_problems, whole, expected):
    replies = [f"\n{FUNCTION}\n```", f"{FUNCTION}\n```", f"```python\n{FUNCTION}\n```", "No."]
    outcome = run("mbpp_instruct", Replying(replies), mbpp_whole_code=whole)
    assert verdicts(outcome, "mbpp_instruct", "pass_at_1") == expected


@pytest.mark.mirror
def test_humanevals_reference_solutions_all_pass(shared):
    rows = shared / "hub/openai/openai_humaneval/openai_humaneval/test.parquet"
    solutions = pyarrow.parquet.read_table(rows)["canonical_solution"].to_pylist()
    assert verdicts(run("humaneval", Replying(solutions)), "humaneval", "pass@1") == [1] * 164
