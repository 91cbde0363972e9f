import asyncio
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest

from lm_eval import simple_evaluate
from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.models.function import FunctionBackend
from tests.support import ROWS, Scripted, read_results, run_cli, write_task


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("lm_eval.models.remote.client._FIRST_DELAY", 0.001)


def run(task, function, options=None, **arguments):
    model = FunctionBackend(function=function, **arguments)
    try:
        return simple_evaluate(model, tasks=task, **options or {})
    except IncompleteRunError as error:
        return error.results
    finally:
        model.close()


def right(question):
    return question.replace("q", "a")


def replies(results):
    return [sample["replies"][0][0] for sample in results["samples"]["toy"]]


def test_a_reply_is_not_cut_at_the_tasks_stops(tmp_path):
    results = run(write_task(tmp_path), lambda text: f"{text}\n\nmore")
    assert results["samples"]["toy"][0]["resps"] == [["q0\n\nmore"]]
    assert results["usage"]["latency_ms"]["p50"] >= 0


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(1), asyncio.CancelledError()])
@pytest.mark.parametrize("is_async", [False, True])
def test_one_exception_costs_one_document(tmp_path, error, is_async):
    def plain(question):
        if question == "q0":
            raise error
        return right(question)

    async def awaited(question):
        return plain(question)

    results = run(write_task(tmp_path), awaited if is_async else plain)
    [failure] = results["failures"]
    assert failure["doc_id"] == 0
    assert type(error).__name__ in failure["error"]
    assert results["results"]["toy"]["exact_match,none"] == 1


def test_a_long_row_of_failures_loses_no_earlier_answer(tmp_path):
    rows = [{"q": f"q{i}", "a": f"a{i}"} for i in range(40)]
    results = run(write_task(tmp_path, rows), lambda q: {"q0": "a0"}[q], max_retries=1)
    assert len(results["failures"]) == 39


def test_a_failed_call_is_tried_again(tmp_path):
    failing = ["q1"]

    def flaky(question):
        if question in failing:
            raise OSError(failing.pop())
        return right(question)

    results = run(write_task(tmp_path), flaky)
    assert (results["complete"], results["usage"]["retries"]) == (True, 1)


def test_a_call_that_hangs_costs_one_document(tmp_path):
    done = threading.Event()
    results = run(write_task(tmp_path), lambda q: q == "q3" and done.wait(), timeout=1)
    done.set()
    assert [failure["doc_id"] for failure in results["failures"]] == [3]


def test_a_plain_function_runs_alone_unless_told_otherwise(tmp_path):
    assert run(write_task(tmp_path), right)["execution"]["concurrency"] == 1
    together = threading.Barrier(3, timeout=20)

    def meet(question):
        return right(question) if question == "q0" else str(together.wait())

    assert run(write_task(tmp_path), meet, num_concurrent=3)["complete"]


def test_context_calls_and_usage_are_kept(tmp_path):
    @dataclass
    class Passage:
        page_content: str

    def answer(question):
        return {
            "text": right(question),
            "context": [Passage("one"), "two"],
            "calls": [{"name": "search", "arguments": {"n": 1}}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 2, "cost_usd": 0.25},
        }

    results = run(write_task(tmp_path), answer)
    first = replies(results)[0]
    assert list(first["context"]) == ["one", "two"]
    assert first["tool_calls"][0]["arguments"] == '{"n": 1}'
    assert (results["usage"]["tokens_in"], results["usage"]["cost_usd"]) == (40, 1.0)
    assert results["results"]["toy"]["exact_match,none"] == 1


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 200, "cache_read_input_tokens": 800, "cache_creation_input_tokens": None},
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}},
        {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800}},
    ],
)
def test_cached_input_is_counted_once_and_priced_as_such(tmp_path, usage):
    def answer(question):
        return {"text": "a", "usage": {**usage, "output_tokens": 10}}

    found = run(write_task(tmp_path), answer, price_in=10, price_out=100, price_cached=1)["usage"]
    assert (found["tokens_in"], found["tokens_cached"]) == (4000, 3200)
    assert found["cost_usd"] == pytest.approx(4 * (2000 + 800 + 1000) / 1e6)


@pytest.mark.parametrize("returned", [None, {"answer": "a"}, object(), {"text": "a", "usage": 3}])
def test_what_is_no_answer_is_unscored(tmp_path, returned):
    results = run(write_task(tmp_path), lambda q: returned if q == "q1" else right(q))
    assert [failure["doc_id"] for failure in results["failures"]] == [1]


def test_the_row_holds_no_reference(tmp_path):
    extra = {"tier": "gold", "key": "k", "Expected (EN)": "x", "meta": {"id": 1, "answer": "x"}}
    rows, seen = [{**row, **extra} for row in ROWS], []

    def answer(row):
        seen.append(row)
        return ""

    run(write_task(tmp_path, rows, doc_to_target="{{key}}"), answer)
    assert seen[0] == {"q": "q0", "tier": "gold", "meta": {"id": 1}}
    (tmp_path / "own.py").write_text("def score(doc, replies): return {'exact_match': 1}")
    own = "process_results: !function own.score"
    run(write_task(tmp_path, rows, extra=own), answer)
    assert seen[-1] == {"q": "q3"}
    run(write_task(tmp_path, rows, extra=own, metadata={"row": ["tier"]}), answer)
    assert seen[-1] == {"tier": "gold"}
    with pytest.raises(UsageError, match="asks for 'a'"):
        run(write_task(tmp_path, rows), lambda question, a: a)


def test_the_row_holds_no_nested_reference_and_no_later_turn(tmp_path):
    rows = [{"item": {"q": "q", "key": "k"}, "more": ["and?"], "id": 1}]
    keys = {"doc_to_text": "{{item.q}}", "doc_to_target": "{{item.key}}", "user": {"turns": "more"}}
    results = run(write_task(tmp_path, rows, **keys), lambda messages, row: str(row))
    assert results["samples"]["toy"][0]["resps"] == [["{'id': 1}"]]


def test_replies_are_reused_only_under_a_version_and_for_the_same_row(tmp_path):
    asked = []

    def answer(question, tier):
        asked.append(tier)
        return tier

    rows = [{"q": "same", "a": tier, "tier": tier} for tier in ("gold", "basic")]
    task, cached = write_task(tmp_path, rows), {"use_cache": str(tmp_path / "cache")}
    for _ in range(2):
        assert run(task, answer, cached)["usage"]["reused_requests"] == 0
    for version, reused in (("v1", 0), ("v1", 2), ("v2", 0)):
        results = run(task, answer, cached, version=version)
        assert results["usage"]["reused_requests"] == reused
        assert results["results"]["toy"]["exact_match,none"] == 1


def test_a_prompt_that_would_be_lost_is_refused(tmp_path):
    brief = {"system_instruction": "Be brief."}
    with pytest.raises(UsageError, match="parameter named system"):
        run(write_task(tmp_path), right, brief)
    results = run(write_task(tmp_path), lambda question, system: system, brief)
    assert results["samples"]["toy"][0]["resps"] == [["Be brief."]]


def conversation(tmp_path, **user):
    return write_task(tmp_path, [{**ROWS[0], "more": ["and?"]}], user=user or {"turns": "more"})


def test_a_conversation_goes_on_after_the_applications_own_calls(tmp_path):
    def answer(messages):
        said = "|".join(turn["content"] for turn in messages)
        calls = [{"name": "search", "arguments": {}}]
        return {"text": said, "calls": calls, "context": said, "usage": {"cost": 1}}

    results = run(conversation(tmp_path), answer)
    assert results["samples"]["toy"][0]["resps"] == [["q0|q0|and?"]]
    assert list(replies(results)[0]["context"]) == ["q0", "q0|q0|and?"]
    assert results["usage"]["cost_usd"] == 2
    with pytest.raises(UsageError, match="parameter named messages"):
        run(conversation(tmp_path), right)


def test_a_session_names_one_conversation(tmp_path):
    memory = {}

    def answer(question, session):
        memory.setdefault(session, []).append(question)
        return "ok"

    run(conversation(tmp_path), answer, {"repeats": 2})
    assert list(memory.values()) == [["q0", "and?"]] * 2


def test_a_simulated_user_talks_to_a_function(tmp_path, monkeypatch):
    class Customer(Scripted):
        def __init__(self, **ignored):
            super().__init__(lambda r: "###STOP###" if len(r.prompt) > 4 else "and?")

    monkeypatch.setattr("lm_eval.models.MODELS._registered", {"customer": Customer})
    task = conversation(tmp_path, prompt="Ask twice.", stop=["###STOP###"])
    results = run(task, lambda messages: f"turn {len(messages)}", {"user": "customer"})
    assert results["samples"]["toy"][0]["resps"] == [["turn 3"]]


def test_a_file_is_imported_with_the_modules_beside_it(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "letters_of_app.py").write_text("FIRST = 'a'")
    app = tmp_path / "app.py"
    app.write_text("from letters_of_app import FIRST\nasync def answer(q): return FIRST + q[1:]")
    flags = ("run", "--model", "function", "--tasks", write_task(tmp_path), "-o", tmp_path)
    assert run_cli(capsys, *flags, "--model_args", f"function={app}:answer").status == 0
    assert read_results(tmp_path)["results"]["toy"]["exact_match,none"] == 1
    assert "Did you mean 'answer'" in run_cli(capsys, *flags, "-a", f"function={app}:anser").err


def test_a_function_needs_no_http_library():
    script = "import sys, lm_eval.models.function; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
