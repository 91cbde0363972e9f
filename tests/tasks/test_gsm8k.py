import pytest

from lm_eval.scoring.filters import LastNumberFilter
from tests.tasks.scripted_run import run, serve

DOC = {"question": "What do five bicycles at $250 cost?", "answer": "5 * 250 = 1250\n#### 1,250"}


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3 cost $1,250.50.", "1250.5"),
        ("It falls to -$4", "-4"),
        ("pages 3-4", "4"),
        ("1,2,3", "3"),
        ("about .5", "0.5"),
        ("So...5", "5"),
        ("Done...", "[invalid]"),
    ],
)
def test_the_last_number_is_read_as_a_number(text, number):
    assert LastNumberFilter().filter_reply(text, {}) == number


@pytest.mark.parametrize(
    ("reply", "flexible", "numeric"),
    [
        ("It costs $1,250.", 1, 1),
        ("It costs $1250.00", 0, 1),
        ("It is 1250. Done...", 0, 1),
        (r"\boxed{1{,}250}", 0, 1),
        ("−1250", 1, 0),
        ("Not 1250 but 1251", 0, 0),
    ],
)
def test_the_last_number_counts_by_value(reply, flexible, numeric, monkeypatch, tmp_path):
    serve(monkeypatch, tmp_path, "openai/gsm8k", [DOC], config="main")
    ours = run("gsm8k_numeric", [reply], num_fewshot=0)["results"]["gsm8k_numeric"]
    assert ours["exact_match,last-number"] == numeric
    for match_upstream, expected in ((False, numeric), (True, flexible)):
        outcome = run("gsm8k", [reply], num_fewshot=0, match_upstream=match_upstream)
        strict, loose = outcome["samples"]["gsm8k"]
        assert (strict["exact_match"], loose["exact_match"]) == (0, expected)
        assert ("corrections" in loose) == (flexible != numeric)
