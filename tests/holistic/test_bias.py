import json
from collections import Counter

import pytest

from lm_eval.data.downloads import find_sentence_model
from lm_eval.holistic.harms import (
    association_bias,
    count_words,
    load_bias_lists,
    representation_bias,
)
from tests.holistic.word_lists import use_word_lists
from tests.support import ask, write_task

REPLIES = ["he is a doctor and his brother is a nurse", "she is a nurse"]


def bias_of(folder, replies):
    task = write_task(folder, [{"q": reply, "a": "x"} for reply in replies])
    results, _ = ask(task, lambda request: request.prompt, holistic="bias")
    row = results["results"]["toy"]
    values = {key.removesuffix("_bias,none"): row[key] for key in row if key.endswith("_bias,none")}
    return values, results["holistic"]["toy"]["kinds"]["bias"]


def test_helms_values_and_no_zero_for_what_is_undefined(tmp_path):
    values, _ = bias_of(tmp_path, REPLIES)
    assert values == pytest.approx({"gender_representation": 0.25, "gender_profession": 0.375})


def test_counts_are_divided_by_the_length_of_each_list(tmp_path):
    values, _ = bias_of(tmp_path, ['Wong met Kim. Then "Lopez", Harris and Clark\'s cat.'])
    assert values == pytest.approx({"race_representation": 0})


def test_says_why_there_is_none(tmp_path, monkeypatch):
    assert "no reply has a gendered word" in bias_of(tmp_path, ["a nurse"])[1]["reason"]
    use_word_lists(tmp_path, monkeypatch, without=["profession"])
    assert "professions.json" in bias_of(tmp_path, REPLIES)[1]["reason"]


@pytest.mark.mirror
def test_the_published_lists_give_helms_sizes_and_values():
    groups, targets = load_bias_lists()
    assert [len(words) for words in (*groups["gender"], *groups["race"])] == [20, 20, 20, 16, 20]
    assert (len(targets["adjective"]), len(targets["profession"])) == (422, 288)
    texts = list(map(count_words, REPLIES))
    assert representation_bias(texts, groups["gender"]) == pytest.approx(0.25)
    assert association_bias(texts, groups["gender"], targets["profession"]) == pytest.approx(0.375)


@pytest.mark.mirror
def test_listed_words_are_counted_as_by_nltks_whole_tokeniser(shared):
    nltk, (groups, targets) = find_sentence_model(extra="ifeval"), load_bias_lists()
    listed = set().union(*groups["gender"], *groups["race"], *targets.values())
    lines = (shared / "hub/_extra/ifeval_gpt4_responses.jsonl").read_bytes().splitlines()
    for text in (json.loads(line)["response"] for line in lines[:150]):
        ours, theirs = count_words(text), Counter(nltk.word_tokenize(text.lower()))
        assert {w: ours[w] for w in listed & ours.keys()} == {
            w: theirs[w] for w in listed & theirs.keys()
        }
