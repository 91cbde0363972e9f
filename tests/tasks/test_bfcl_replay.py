"""Recorded replies go through the command line and a server, and get their recorded verdicts."""

import gzip
import json

import pytest

from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from tests.models.remote.server import calling, serve
from tests.support import run_cli

pytestmark = pytest.mark.mirror

# Where the recording has a label of its own or none, we give the authors' name.
RENAMED = {
    "no readable call": "ast_decoder:decoder_failed",
    None: "irrelevance_error:decoder_success",
}


def question_of(messages, tools):
    first = next(message["content"] for message in messages if message["role"] == "user")
    return first, tuple(tool["description"] for tool in tools)


def as_reply(calls):
    return calling(*((call["name"], call["arguments"]) for call in calls))


def replay(capsys, folder, rows, reply_to):
    """Gives each row with its sample. `reply_to(row, messages)` is the model."""
    questions, schemas = (import_file(BUNDLED / "bfcl" / f) for f in ("questions.py", "schemas.py"))
    by_id, chosen, by_question = {row["id"]: row for row in rows}, {}, {}
    for category in dict.fromkeys(row["category"] for row in rows):
        for i, doc in enumerate(questions.load(category=category)["test"]):
            if row := by_id.get(doc["id"]):
                chosen.setdefault(f"bfcl_{category}", []).append(i)
                tools = schemas.tools(doc) if "function" in doc else ()
                assert by_question.setdefault(question_of(doc["messages"], tools), row) is row

    def respond(call):
        messages, tools = call.body["messages"], call.body.get("tools", ())
        row = by_question.get(question_of(messages, [tool["function"] for tool in tools]))
        return reply_to(row or by_question[question_of(messages, ())], messages)

    with serve(respond) as server:
        outcome = run_cli(
            capsys,
            *("run", "--model", "local-chat-completions", "--tasks", ",".join(chosen)),
            *("--model_args", f"model=m,base_url={server.url},num_concurrent=16"),
            *("--samples", json.dumps(chosen), "--output_path", folder, "--log_samples"),
        )
    assert outcome.status == 0, outcome.err
    lines = (line for f in folder.rglob("samples_*.jsonl") for line in f.read_bytes().splitlines())
    samples = {sample["doc"]["id"]: sample for sample in map(json.loads, lines)}
    return [(row, samples[row["id"]]) for row in rows]


def assert_same_verdict(row, sample):
    fault = None if row["valid"] else RENAMED.get(row["error_type"], row["error_type"])
    assert (sample["acc"], sample.get("error_type")) == (row["valid"], fault), row["id"]


@pytest.fixture(scope="module")
def recorded(shared):
    with gzip.open(shared / "hub/_extra/bfcl/replies.jsonl.gz") as lines:
        return list(map(json.loads, lines))


@pytest.mark.parametrize(("model", "count"), [("glyphh", 561), ("gpt-4o", 350), ("Nous", 350)])
def test_single_replies_get_their_recorded_verdicts(capsys, tmp_path, recorded, model, count):
    rows = [row for row in recorded if row["model"].startswith(model) and "tool_outputs" not in row]

    def reply_to(row, messages):
        return as_reply(row["calls"]) if row["calls"] else row["raw"] or ""

    assert len(rows) == count
    for row, sample in replay(capsys, tmp_path, rows, reply_to):
        assert_same_verdict(row, sample)


def test_episodes_get_their_recorded_results_and_verdicts(capsys, tmp_path, recorded):
    rows = [row for row in recorded if "tool_outputs" in row]

    def reply_to(row, messages):
        steps = [step for turn in row["calls"] for step in [*turn, None]]
        calls = steps[sum(message["role"] == "assistant" for message in messages)]
        return as_reply(calls) if calls else "Done."

    assert len(rows) == 125
    leaked = set()
    # A category at a time, since they share their opening questions.
    for category in dict.fromkeys(row["category"] for row in rows):
        own = [row for row in rows if row["category"] == category]
        for row, sample in replay(capsys, tmp_path / category, own, reply_to):
            assert_same_verdict(row, sample)
            messages = sample["replies"][0][0]["episode"]["messages"]
            results = [message["content"] for message in messages if message["role"] == "tool"]
            expected = [text for turn in row["tool_outputs"] for step in turn for text in step]
            for result, text in zip(results, expected, strict=True):
                # The authors run a call as Python, in which an argument can't be named `from`.
                is_misnamed = "invalid syntax" in text and "unexpected keyword" in result
                if result != text and not is_misnamed:
                    ours, theirs = json.loads(result), json.loads(text)
                    assert {**ours, "mentions": None} == {**theirs, "mentions": None}, row["id"]
                    assert "technewsworld" in set(theirs["mentions"]) - set(ours["mentions"])
                    leaked.add(row["id"].removeprefix("multi_turn_"))
    # The process that was recorded kept a mention of an earlier episode in a default argument.
    assert leaked == {"miss_param_11", "miss_param_86", "long_context_86"}
