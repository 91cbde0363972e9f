"""LiveCodeBench on model-written problems, in the layout of the authors' files."""

import base64
import json
import os
import pickle
import zlib

import pytest

from lm_eval.config.functions import import_file
from lm_eval.core.errors import UsageError
from lm_eval.task.index import BUNDLED
from tests.tasks.scripted_run import run

problems = import_file(BUNDLED / "livecodebench/problems.py")

SUMS = [("1 2\n", "3\n"), ("40 2", "42")]
PAIRS = [("[1]\n2", "[1, 2]"), ('["a"]\n"b"', '["a", "b"]')]
RIGHT = "print(sum(map(int, input().split())))"
METHOD = "class Solution:\n    def add(self, items: List[int], item):\n        "


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def row(date, tests=SUMS, function=None):
    public, *private = ({"input": given, "output": expected} for given, expected in tests)
    return {
        **dict.fromkeys(("question_title", "platform", "difficulty"), "x"),
        "question_id": date,
        "question_content": "Add.",
        "contest_date": f"{date}T00:00:00",
        "starter_code": METHOD if function else "",
        "public_test_cases": json.dumps([public]),
        "private_test_cases": packed(json.dumps(private)),
        "metadata": json.dumps({"func_name": function} if function else {}),
    }


@pytest.fixture
def publish(tmp_path, monkeypatch):
    folder = tmp_path / "_url" / problems._FOLDER
    folder.mkdir(parents=True)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))

    def publish(number, *rows):
        (folder / f"test{number}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))

    return publish


def score(publish, problem, program, **metadata):
    publish(6, row("2025-01-05"), problem)
    doc = problems.load("v6")["test"][1]
    return problems.score(doc, [f"```python\n{program}\n```"], metadata=metadata)


@pytest.mark.parametrize(
    ("program", "passes"),
    [
        (RIGHT, True),
        ("print(3)", False),  # only the public test
        (f"{RIGHT}; print(0)", False),
        (f"{RIGHT}; 1 / 0", False),
        ("import os; os._exit(0)", False),
        ("print(f' {sum(map(float, open(0).read().split())):.2f} ', end='\\n\\n')", True),
        ("print(sum(map(int, input().split())) + 1e-9)", False),
        ("sys.stdout.buffer.write(b'%d' % sum(map(int, stdin.buffer.read().split())))", True),
        (f"if __name__ == '__main__':\n    {RIGHT}\n    exit()", True),
        (f"import threading\nthreading.Thread(target=lambda: {RIGHT}).start()", True),
        ("with open(1, 'w') as out: out.write(str(eval(input().replace(' ', '+'))))", True),
        ("out = open(1, 'w'); out.write(str(eval(input().replace(' ', '+'))))", True),
        (f"sys.stdin, sys.stdout = open(0), open(1, 'w'); {RIGHT}", True),
        (f"assert 'seen' not in globals(); seen = 1; {RIGHT}", True),
    ],
)
def test_programs_on_standard_input(publish, program, passes):
    assert score(publish, row("2025-03-01"), program) == {"pass@1": passes}


@pytest.mark.parametrize(
    ("body", "passes"),
    [
        ("return (*items, item)\nif __name__ == '__main__': 1 / 0", True),
        ("return [1, 2]", False),
        ("exit()", False),
    ],
)
def test_functions(publish, body, passes):
    assert score(publish, row("2025-03-01", PAIRS, "add"), METHOD + body) == {"pass@1": passes}


def test_each_test_has_the_time_limit_to_itself(publish):
    problem = row("2025-03-01", SUMS * 3)
    busy = "import time\nend = time.process_time() + {}\nwhile time.process_time() < end: pass\n"
    assert score(publish, problem, busy.format(0.1) + RIGHT, code_cpu_seconds=0.3) == {"pass@1": 1}
    slow = score(publish, problem, busy.format(0.5) + RIGHT, code_cpu_seconds=0.3)
    assert slow == {"pass@1": 0, "caveat": "program_limit_reached"}


def test_a_pickle_is_never_run(publish, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ValueError, match="too many values"):
        score(publish, {**row("2025-03-01"), "private_test_cases": packed(Maker())}, RIGHT)
    assert not (tmp_path / "made").exists()


def test_the_program_is_the_last_block():
    assert problems.last_block("```\nfirst\n```\nOr:\n```python\na\n\nb\n```\nDone") == "a\n\nb"
    assert problems.last_block("```python\ncut off") == ""


def test_a_window_reads_only_the_files_it_needs_and_keeps_tests_out_of_the_samples(publish):
    publish(6, row("2025-01-31"), row("2025-02-01"), row("2025-04-06"))
    replies = [f"```python\n{RIGHT}\n```", "I can't."]
    found = run(
        "livecodebench_v6", replies, repeats=2, confirm_run_unsafe_code=True, log_samples=True
    )
    samples = found["samples"]["livecodebench_v6"]
    assert [sample["doc"]["question_id"] for sample in samples] == ["2025-02-01", "2025-04-06"]
    assert found["results"]["livecodebench_v6"]["pass@1,none"] == 0.5
    assert "test_cases" not in str(samples)


def test_metadata_sets_the_window(publish):
    publish(5, row("2024-12-01"), row("2025-01-02"))
    publish(6, row("2025-01-31"), row("2025-02-01"))
    window = {"start_date": "2025-01-01", "end_date": "2025-01-31"}
    found = run("livecodebench_v6", ["No."], metadata=window, confirm_run_unsafe_code=True)
    assert found["n-samples"]["livecodebench_v6"]["effective"] == 2


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ({"start_date": "2408"}, "start_date must be a date"),
        ({"release": "v7"}, "no release 'v7'"),
        ({"start_date": "2026-01-01"}, "no problem from 2026-01-01"),
        ({"start_date": "2024-02-01", "end_date": "2024-01-01"}, "no problem from"),
    ],
)
def test_a_bad_window_is_refused_before_any_download(window, cause):
    with pytest.raises(UsageError, match=cause):
        problems.load(**window)
