"""Every backend against `hf`'s plain path in float32. See engines/subjects.py for real engines."""

import os
import random
from dataclasses import replace
from datetime import datetime
from functools import cache

import pytest

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Message
from lm_eval.models.huggingface import HFLM
from tests.models.engines.stand_in import load_model, save_checkpoint
from tests.models.engines.subjects import CHAT_APIS, ENGINES, NAMES, WINDOW, open_subject
from tests.models.hf_support import ask, generating, rolling, scoring

WORDS = ["the", "cat", "sat", "on", "a", "mat", "and", "dog", "ran", "to", "town", "in", "rain"]
STORY = (Message("system", "Be helpful."), Message("user", "Narrate a long story about a fox."))
BUDGET = 32


def every(names):
    return pytest.mark.parametrize("subject", names, indirect=True)


all_backends = every(NAMES)
text_backends = every([name for name in NAMES if name not in CHAT_APIS])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return os.environ.get("LM_EVAL_TEST_MODEL") or save_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def subject(request, model):
    with open_subject(request.param, model) as opened:
        yield opened


@pytest.fixture(scope="module")
def reference(model):
    """Gives `hf` with a window."""
    loaded = load_model(model)

    @cache
    def build(window=WINDOW):
        return HFLM(loaded.module, tokenizer=loaded.tokenizer, max_length=window, fast=False)

    return build


@pytest.fixture(scope="module")
def text_of(model):
    """Gives a text of about so many tokens."""
    tokenizer = load_model(model).tokenizer

    def build(tokens, seed=0):
        text = " ".join(random.Random(seed).choices(WORDS, k=tokens))
        return tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)[:tokens]).strip()

    return build


@pytest.fixture(scope="module")
def story(reference):
    """What the model says to `STORY`, greedily and with no stop."""
    reply = tell(reference())
    assert reply.finish_reason == "length"
    return reply.value


def chatting(lm, **settings):
    prompt = lm.render_chat(STORY, template=None, now=datetime(2026, 1, 1))
    return generating(prompt, **{"max_gen_toks": BUDGET, **settings})


def tell(lm, **settings):
    return ask(lm, chatting(lm, **settings))[0]


def piece(text, fraction):
    """A short part of the text, from about that far in, that occurs nowhere else."""
    start = next(i for i in range(int(len(text) * fraction), len(text)) if text[i].isalpha())
    parts = (text[start:end] for end in range(start + 3, len(text)))
    return next(part for part in parts if text.find(part) == text.rfind(part))


def assert_same_scores(lm, hf, requests):
    replies, expected = ask(lm, *requests), ask(hf, *requests)
    assert [reply.error for reply in replies] == [None] * len(requests)
    for reply, wanted in zip(replies, expected, strict=True):
        assert reply.value == pytest.approx(wanted.value, abs=1e-3)
        assert reply.truncated == wanted.truncated
    return replies


def assert_same_texts(lm, hf, requests):
    def outcome(reply):
        return reply.value, reply.finish_reason, reply.truncated, reply.tokens_in, reply.tokens_out

    replies = ask(lm, *requests)
    assert list(map(outcome, replies)) == list(map(outcome, ask(hf, *requests)))
    return replies


@text_backends
def test_log_likelihoods_follow_the_same_rules_at_the_join(subject, reference):
    pairs = [
        *[("the sky is", " blue"), ("the sky is ", "blue"), ("the sky is ", " blue")],
        *[("I like foot", "ball"), ("she is a te", "acher now"), ("a te", "ac")],
        *[("Answer:\n", "no"), ("Answer:", "A"), ("Answer:", "B"), ("Answer:", "B")],
    ]
    replies = assert_same_scores(subject.build(), reference(), [scoring(*pair) for pair in pairs])
    assert replies[0].value == pytest.approx(replies[1].value, abs=1e-4)


@text_backends
def test_an_empty_or_blank_context_is_the_prefix_token(subject, reference):
    assert_same_scores(subject.build(), reference(), [scoring("", "a cat"), scoring("\n", "a")])


@text_backends
def test_only_the_models_own_continuation_is_greedy(subject, reference):
    context = "the cat sat on the"
    own = [ask(reference(), generating(context, max_gen_toks=n))[0].value for n in (1, 3)]
    requests = [scoring(context, text) for text in (*own, own[0] + "?zq", "?")]
    replies = assert_same_scores(subject.build(), reference(), requests)
    assert [reply.value[1] for reply in replies] == [True, True, False, False]


@text_backends
def test_choices_after_a_long_context_score_the_same_when_asked_again(subject, reference, text_of):
    """The second time, an engine's cache holds the scored positions too."""
    context = text_of(WINDOW - 60, seed=1)
    choices = [".", "?", ".,", "?:", " " + text_of(40, seed=2)]
    requests, lm = [scoring(context, choice) for choice in choices], subject.build()
    first = assert_same_scores(lm, reference(), requests)
    for before, again in zip(first, ask(lm, *requests), strict=True):
        assert again.value == pytest.approx(before.value, abs=1e-3)


@every(ENGINES)
def test_an_engine_computes_a_shared_context_once(subject, text_of):
    context, lm = text_of(WINDOW - 30, seed=3), subject.build()
    ask(lm, *(scoring(context, choice) for choice in (".,", "?:", ",.", ":?", ".", "?")))
    usage = lm.get_execution_info()
    assert WINDOW / 2 < usage["prompt_tokens"] - usage["cached_tokens"] < 1.5 * WINDOW


@text_backends
def test_a_long_context_loses_its_start(subject, reference, text_of):
    requests = [scoring(text_of(WINDOW + 20), choice) for choice in (".", " and a dog")]
    replies = assert_same_scores(subject.build(), reference(subject.scoring_window), requests)
    assert all(reply.truncated for reply in replies)


@text_backends
def test_an_over_long_continuation_fails_alone(subject, text_of):
    bad, good = ask(subject.build(), scoring("a", text_of(WINDOW + 20)), scoring("a", " cat"))
    assert (bad.value, good.error) == (None, None)
    assert "continuation" in bad.error


@text_backends
def test_an_empty_continuation_is_an_error_unless_upstream_takes_it_for_certain(subject):
    (reply,) = ask(subject.build(match_upstream=True), scoring("a", ""))
    assert reply.value == (None if subject.name == "hf" else (0, True))
    assert "empty" in ask(subject.build(), scoring("a", ""))[0].error


@text_backends
def test_whole_texts_are_scored_in_windows(subject, reference, text_of):
    requests = [rolling(""), rolling("a"), rolling(text_of(20)), rolling(text_of(WINDOW + 20))]
    replies = assert_same_scores(subject.build(), reference(subject.scoring_window), requests)
    assert replies[0].value == 0


@text_backends
def test_greedy_text_is_the_same_among_other_requests(subject, reference, text_of):
    prompts = ["the cat sat on", "", text_of(40), "the cat sat on"]
    requests = [generating(prompt, max_gen_toks=5 + i) for i, prompt in enumerate(prompts)]
    replies = assert_same_texts(subject.build(), reference(), requests)
    mixed = ask(subject.build(), scoring("a", " cat"), requests[0], rolling("a cat"))
    assert mixed[1].value == replies[0].value


@text_backends
def test_a_long_prompt_loses_its_start_to_make_room(subject, reference, text_of):
    requests = [generating(text_of(WINDOW + 20), max_gen_toks=8)]
    (reply,) = assert_same_texts(subject.build(), reference(subject.generation_window), requests)
    assert (reply.truncated, reply.tokens_in) == (True, subject.generation_window - 8)


@text_backends
def test_an_automatic_budget_is_the_rest_of_the_window(subject, reference, text_of):
    requests = [generating(text_of(WINDOW - 10), max_gen_toks="auto")]
    (reply,) = assert_same_texts(subject.build(), reference(subject.generation_window), requests)
    assert reply.tokens_in + reply.tokens_out == subject.generation_window


@text_backends
def test_a_budget_that_fills_the_window_is_refused_beforehand(subject):
    with pytest.raises(UsageError, match="leaves no room"):
        subject.build().check_requests([generating("a", max_gen_toks=WINDOW)])


@every([name for name in NAMES if name in CHAT_APIS])
@pytest.mark.parametrize("request_", [scoring("a", " cat"), rolling("a cat")], ids=["pair", "text"])
def test_a_chat_api_refuses_log_likelihoods_beforehand(subject, request_):
    with pytest.raises(UsageError, match="local-completions"):
        subject.build().check_requests([request_])


@all_backends
def test_a_chat_gets_the_same_greedy_text(subject, story):
    reply = tell(subject.build())
    assert (reply.value, reply.finish_reason, reply.tokens_out) == (story, "length", BUDGET)


@all_backends
@pytest.mark.parametrize("others", [0, 40])
def test_the_text_ends_before_the_first_stop_however_many_there_are(subject, story, others):
    stops = [*(f"never {n}" for n in range(others)), piece(story, 0.7), piece(story, 0.3)]
    reply = tell(subject.build(), until=stops)
    assert (reply.value, reply.finish_reason) == (story.partition(stops[-1])[0], "stop")


@all_backends
@pytest.mark.parametrize("strict", [False, True])
def test_the_answer_follows_the_reasoning(subject, story, strict):
    early, end, late = (piece(story, fraction) for fraction in (0.15, 0.45, 0.8))
    reply = tell(subject.build(think_end_token=end, strict_reasoning=strict), until=[early, late])
    if subject.stops_in_reasoning and not strict:
        assert (reply.value, reply.reasoning_unfinished) == (story.split(early)[0].lstrip(), True)
        assert reply.caveats == ("strict_reasoning",)
    else:
        reasoning, _, answer = story.partition(end)
        assert (reply.reasoning, reply.value) == (reasoning, answer.split(late)[0].lstrip())
        assert (reply.finish_reason, reply.reasoning_unfinished) == ("stop", False)


@all_backends
@pytest.mark.parametrize("strict", [False, True])
def test_unfinished_reasoning_is_marked(subject, story, strict):
    reply = tell(subject.build(think_end_token="never said", strict_reasoning=strict))
    assert (reply.value, reply.reasoning) == ("" if strict else story.lstrip(), story)
    assert (reply.reasoning_unfinished, reply.finish_reason) == (True, "length")


@every([name for name in NAMES if name != "anthropic-chat"])  # its API takes no seed
def test_a_draw_depends_on_its_seed_and_not_on_its_neighbours(subject):
    lm = subject.build()
    request = chatting(lm, temperature=1.5, max_gen_toks=10)
    draws = ask(lm, *(replace(request, seed=seed) for seed in (1, 2, 3)))
    assert len({draw.value for draw in draws}) == 3
    assert ask(lm, replace(request, seed=2))[0].value == draws[1].value
