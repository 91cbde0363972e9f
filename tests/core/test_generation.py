import pytest

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Generation
from lm_eval.models.generation import cut_at_stops, split_answer


def test_stops_cut_in_list_order():
    assert cut_at_stops("xabc", ["bc", "ab"]) == "xa"


def test_the_first_budget_key_present_wins():
    assert Generation.from_kwargs({"max_tokens": 5, "max_gen_toks": 9}).max_tokens == 9
    assert Generation.from_kwargs({}).max_tokens == 256
    assert Generation.from_kwargs({"max_gen_toks": "auto"}).max_tokens is None


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({}, (False, 0)),
        ({"temperature": 0.8}, (True, 0.8)),
        ({"temperature": 0.8, "do_sample": False}, (False, 0)),
        ({"temperature": 0, "do_sample": True}, (False, 0)),
        ({"do_sample": True}, (True, None)),
    ],
)
def test_sampling_follows_the_temperature_unless_it_is_stated(written, expected):
    generation = Generation.from_kwargs(written)
    assert (generation.do_sample, generation.temperature) == expected


@pytest.mark.parametrize(
    "written", [{"max_gen_toks": 0}, {"until": [1]}, {"temperature": "hot"}, {"do_sample": "no"}]
)
def test_a_bad_setting_is_named(written):
    with pytest.raises(UsageError, match=next(iter(written))):
        Generation.from_kwargs(written)


def test_stops_apply_after_the_last_end_of_reasoning():
    answer = split_answer("<think>Maybe 5.\n\nNo, 6.</think>\n\n6\n\nmore", ["\n\n"], "</think>")
    assert answer == ("6", "<think>Maybe 5.\n\nNo, 6.", False)


def test_unfinished_reasoning_is_no_answer_if_strict():
    text = "<think>It could be 6 or"
    assert split_answer(text) == ("", text, True)
    assert split_answer(text, [], "</think>", strict=False) == (text, text, True)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("\n<think>oak?</think>\nelm", "elm"),
        ("oak?\n</think>\n\nelm", "elm"),  # the chat template opened it
        ("[THINK]oak?[/THINK]elm", "elm"),
        ("<|channel|>analysis<|message|>oak?<|end|><|channel|>final<|message|>elm", "elm"),
        ("<think>a</think>\n\n<think>b</think>elm", "elm"),
        ("<think>a</think>elm\n\nQ: b <think>c</think>oak", "elm"),
        ("text.split('</think>')", "text.split('</think>')"),
        ("Write <think>, then </think>.", "Write <think>, then </think>."),
        (" elm", " elm"),
    ],
)
def test_a_reply_shows_its_own_reasoning(text, answer):
    assert split_answer(text, ["\n\n"]).text == answer
