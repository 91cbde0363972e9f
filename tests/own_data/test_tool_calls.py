"""Logged conversations with tool calls are unscored documents, and are never left out."""

import json

import pytest

from lm_eval.core.errors import IncompleteRunError
from tests.own_data.saving import as_lines, ask_file, save
from tests.support import read_results, read_samples, run_cli

ASKED, SAID = {"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Sun"}
CALL = {"name": "weather", "arguments": "{}"}
CALLING = {"role": "assistant", "content": None, "tool_calls": [{"function": CALL}]}
TURNS = {
    "ends in a call": [CALLING],
    "answers after a result": [CALLING, {"role": "tool", "content": "sun"}, SAID],
    "older form": [{"role": "assistant", "content": "", "function_call": CALL}],
    "Anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "name": "weather", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "sun"}]},
        SAID,
    ],
    "ShareGPT": [{"from": "function_call", "value": json.dumps(CALL)}],
}


def log(folder, *endings):
    rows = [{"messages": [ASKED, *turns], "answer": "Sun"} for turns in endings]
    return save(folder, as_lines(rows), "quiz.jsonl")


@pytest.mark.parametrize("turns", TURNS.values(), ids=TURNS)
def test_a_logged_tool_call_leaves_the_run_incomplete(tmp_path, capsys, turns):
    path = log(tmp_path, turns, [{**SAID, "tool_calls": []}])
    outcome = run_cli(capsys, "run", "--data", path, "-o", tmp_path)
    assert outcome.status == 3
    assert "document 0: the conversation holds a tool call" in outcome.err
    scores = read_results(tmp_path)["results"]["quiz"]
    assert (scores["exact_match,none"], scores["sample_len"]) == (1, 1)
    assert "weather" in str(read_samples(tmp_path, "quiz")[0]["doc"])


def test_a_log_of_nothing_but_tool_calls_has_no_score(tmp_path, capsys):
    outcome = run_cli(capsys, "run", "--data", log(tmp_path, [CALLING]), "-o", tmp_path)
    assert outcome.status == 3
    assert "exact_match,none" not in read_results(tmp_path)["results"]["quiz"]


def test_a_model_is_not_asked_about_a_conversation_with_tool_calls(tmp_path):
    asked = []
    with pytest.raises(IncompleteRunError, match="holds a tool call"):
        ask_file(log(tmp_path, [CALLING], []), lambda request: asked.append(request) or "Sun")
    assert [request.id.doc_id for request in asked] == [1]


RESPONSES = {
    "a turn": {"response": CALLING},
    "a turn as text": {"response": json.dumps(CALLING)},
    "a turn as pandas saves it": {"response": str(CALLING)},
    "its calls": {"response": [{"type": "function", "function": CALL}]},
    "Anthropic's parts": {"response": TURNS["Anthropic"][0]["content"]},
    "a column of calls": {"response": None, "tool_calls": [CALL]},
}


@pytest.mark.parametrize("called", RESPONSES.values(), ids=RESPONSES)
def test_a_tool_call_in_a_column_of_responses_is_unscored(tmp_path, capsys, called):
    others = [{"response": SAID}, {"response": "Sun", "tool_calls": [CALL]}]
    wrong = [{"response": json.dumps(CALL)}, {"response": "", "tool_calls": []}]
    rows = [{"question": "Weather?", "answer": "Sun", **row} for row in [called, *others, *wrong]]
    path = save(tmp_path, as_lines(rows), "quiz.jsonl")
    outcome = run_cli(capsys, "run", "--data", path, "-o", tmp_path)
    assert (outcome.status, "document 0: the model called a tool" in outcome.err) == (3, True)
    scores = read_results(tmp_path)["results"]["quiz"]
    assert (scores["exact_match,none"], scores["sample_len"]) == (0.5, 4)
    assert "weather" in str(read_samples(tmp_path, "quiz")[0]["doc"])
