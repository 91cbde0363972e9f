"""What holds for any text: in argument strings, templates, filters and extraction."""

import re
from contextlib import suppress
from decimal import Decimal
from string import ascii_uppercase

from hypothesis import example, given
from hypothesis import strategies as st

from lm_eval.answers.extraction import chosen_letter
from lm_eval.answers.mathematics import boxed_answer, plain_number, stated_answer
from lm_eval.config.loader import Source
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import UsageError
from lm_eval.models.generation import cut_at_stops
from lm_eval.scoring.filters import (
    UNEXTRACTED,
    MajorityVoteFilter,
    MultiChoiceRegexFilter,
    RegexFilter,
)
from lm_eval.task.reader import DocField, list_of_choices

SYNTAX = [*"=,'\"[]{}()\\ \n$:.*#", "{{", "}}", "{%", "%}", "a", "k=", "1", "e9", "\\boxed", "\0"]
TRICKY = st.lists(st.sampled_from(SYNTAX) | st.characters(), max_size=25).map("".join)
WORDS = st.lists(st.text("bcdfg", min_size=1, max_size=6), max_size=8).map(" ".join)
BALANCED = st.recursive(
    st.text("x1+^ ", max_size=4), lambda inner: st.tuples(inner, inner).map("%s{%s}".__mod__)
)


@given(TRICKY)
@example("k=" + "[" * 100_000)
@example("k=" + "9" * 5000)
@example("k=[" + "-" * 100_000 + "1]")
def test_an_argument_string_gives_pairs_or_a_usage_error(text):
    with suppress(UsageError):
        assert isinstance(parse_pairs(text), dict)


@given(st.text("0123456789eE.+-", min_size=1))
def test_a_revision_stays_text_however_like_a_number(revision):
    assert parse_pairs(f"revision={revision},n=1") == {"revision": revision, "n": 1}


@given(TRICKY)
@example("{{ 7 * 7 }}")
def test_a_template_shows_data_and_never_runs_it(text):
    field = DocField("Q: {{q}}\n", ["q"], Source(), "doc_to_text")
    assert field({"q": text}) == f"Q: {text}\n"


@given(TRICKY)
def test_any_template_gives_text_or_a_usage_error(template):
    with suppress(UsageError):
        assert isinstance(DocField(template, ["a"], Source(), "doc_to_text")({"a": "x"}), str)


@given(st.lists(TRICKY, max_size=5))
def test_choices_survive_a_template(choices):
    field = DocField("{{options}}", ["options"], Source(), "doc_to_choice", list_of_choices)
    assert field({"options": choices}) == choices


@given(TRICKY, st.lists(TRICKY.filter(bool), max_size=3))
def test_a_cut_reply_is_its_start_and_holds_no_stop(reply, stops):
    cut = cut_at_stops(reply, stops)
    assert reply.startswith(cut) and not any(stop in cut for stop in stops)


@given(st.lists(st.integers(0), max_size=5), st.integers(-6, 6))
def test_a_regex_selects_that_match_or_says_that_there_is_none(numbers, position):
    found = RegexFilter(r"(\d+)", position).filter_reply(" and ".join(map(str, numbers)), {})
    in_range = -len(numbers) <= position < len(numbers)
    assert found == (str(numbers[position]) if in_range else UNEXTRACTED)


@given(TRICKY, st.lists(TRICKY, min_size=1, max_size=5))
def test_choices_are_matched_as_text_not_as_patterns(reply, choices):
    found = MultiChoiceRegexFilter("(?!)").filter_reply(reply, {"choices": choices})
    assert found == UNEXTRACTED or re.fullmatch(r"\([A-E]\)", found) or found in reply


@given(st.lists(st.sampled_from("abc"), min_size=1))
def test_a_vote_gives_the_first_of_the_commonest(replies):
    assert MajorityVoteFilter().apply([replies], [{}]) == [[max(replies, key=replies.count)]]


@given(TRICKY, st.lists(TRICKY, min_size=2, max_size=6))
def test_an_extracted_letter_is_an_option(reply, options):
    assert chosen_letter(reply, options) in (None, *ascii_uppercase[: len(options)])


@given(WORDS, st.sampled_from("ABCD"), st.sampled_from("ABCD"))
def test_the_last_stated_answer_counts(reasoning, first, last):
    reply = f"Hmm. The answer is {first}. {reasoning}\nAnswer: {last}"
    assert chosen_letter(reply, ["w", "x", "y", "z"]) == last


@given(WORDS, BALANCED, BALANCED)
def test_the_last_box_is_taken_whole(words, earlier, answer):
    assert boxed_answer(rf"\boxed{{{earlier}}} {words} \boxed{{{answer}}} }} {words}") == answer


@given(TRICKY)
def test_any_reply_has_a_stated_answer_or_none(reply):
    assert isinstance(stated_answer(reply), str | None)


@given(st.from_regex(r"[+-]?[0-9]{1,40}(\.[0-9]{0,40})?", fullmatch=True))
def test_a_numbers_one_spelling_keeps_its_value(text):
    plain = plain_number(text)
    assert Decimal(plain) == Decimal(text) and plain_number(plain) == plain
