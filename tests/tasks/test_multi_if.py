"""Multi-IF on model-written conversations, in the layout of the authors' file."""

import csv
import json
from types import SimpleNamespace

import pytest

from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from tests.models.remote.server import serve
from tests.support import read_results, run_cli

conversations = import_file(BUNDLED / "multi_if/conversations.py")
rules = import_file(BUNDLED / "multi_if/rules.py")

NO_COMMA, QUOTED = ("punctuation:no_comma", {}), ("startend:quotation", {})
CAT = ("keywords:existence", {"keywords": ["cat"]})
CHINESE = "今天天气很好，我们一起去公园散步吧！你觉得怎么样？"


def row(language, *instructions):
    cells = {"key": language, "language": language}
    for n in (1, 2, 3):
        so_far = instructions[:n]
        values = {
            "prompt": {"role": "user", "content": f"{language} {n}"},
            "instruction_id_list": [rule for rule, _ in so_far],
            "kwargs": [json.dumps(arguments) for _, arguments in so_far],
        }
        for name, value in values.items():
            cells[f"turn_{n}_{name}"] = json.dumps(value) if n <= len(instructions) else ""
    return cells


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    rows = [row("English", NO_COMMA, CAT, QUOTED), row("French", CAT, NO_COMMA)]
    path = tmp_path / "_url" / conversations._FILE
    path.parent.mkdir(parents=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    (tmp_path / "_nltk/tokenizers/punkt_tab/english").mkdir(parents=True)
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))

    def ask(task, replies):
        with serve(lambda call: replies.get(call.body["messages"][-1]["content"], "OK")) as server:
            model = f"model=m,base_url={server.url}"
            outcome = run_cli(
                capsys, "run", "-M", "api", "-a", model, "-t", task, "-o", tmp_path / "out"
            )
        assert outcome.status == 0, outcome.err
        return read_results(tmp_path / "out")["results"][task], server.calls

    return ask


def test_each_turn_averages_four_accuracies_over_the_conversations_that_have_it(ask):
    replies = {"English 1": "Hi", "English 2": "a cat", "English 3": 'Well, here:\n"a cat"'}
    results, calls = ask("multi_if", replies | {"French 1": "un chien", "French 2": "cat, cat"})
    # Prompts and instructions, strictly and then loosely.
    turns = [1 / 2, (1 / 2 + 3 / 4) / 2, (0 + 1 / 3 + 1 + 1) / 4]
    assert [results[f"score_turn_{n},none"] for n in (1, 2, 3)] == pytest.approx(turns)
    assert results["score,none"] == pytest.approx(sum(turns) / 3)
    assert results["score_stderr,none"] > 0
    longest = max((call.body for call in calls), key=lambda body: len(body["messages"]))
    said = [message["content"] for message in longest["messages"]]
    assert said == ["English 1", "Hi", "English 2", "a cat", "English 3"]
    assert (longest["temperature"], longest["top_p"]) == (0.6, 0.9)


def test_a_languages_task_has_only_its_conversations(ask):
    results, _ = ask("multi_if_french", {"French 1": "cat", "French 2": "cat"})
    assert results["score,none"] == 1
    assert "score_turn_3,none" not in results


def test_turns_that_a_conversation_did_not_reach_are_failed():
    doc = conversations._conversation(row("English", NO_COMMA, NO_COMMA))
    episode = SimpleNamespace(turns=[[SimpleNamespace(content="Hi")]])
    assert conversations.average([conversations.score(doc, [episode])["score"]]) == 0.5


def test_words_and_sentences_are_counted_by_the_replys_script():
    assert (rules.count_words(f"{CHINESE} OK 😀"), rules.count_sentences(CHINESE)) == (24, 2)
    assert rules.count_sentences("आज मौसम बहुत अच्छा है। क्या हम बाहर चलें? ठीक है") == 3
    assert [rules.is_quoted(text) for text in ("“好”", "「好」", "“好」")] == [True, True, False]
