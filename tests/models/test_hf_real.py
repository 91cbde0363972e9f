"""Small published models, against values that upstream gives for them."""

import pytest

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Generation
from lm_eval.models.huggingface import HFLM
from tests.models.hf_support import ask, generating, logprobs, scoring, values

pytestmark = pytest.mark.slow

NAME = "distilbert/distilgpt2"
FRANCE = "The capital of France is"


@pytest.fixture(scope="module")
def lm():
    return HFLM(NAME, dtype="float32", device="cpu")


def test_trailing_whitespace_moves_to_the_continuation(lm):
    moved, given, doubled = ask(
        lm,
        scoring("The sky is ", "blue"),
        scoring("The sky is", " blue"),
        scoring("The sky is ", " blue"),
    )
    assert moved.value[0] == given.value[0] == pytest.approx(-3.7113, abs=1e-3)
    assert doubled.value[0] == pytest.approx(-23.0537, abs=1e-3)


def test_sides_are_encoded_apart_when_joining_leaves_nothing_to_score(lm):
    football, after_newline, after_prefix = logprobs(
        lm, scoring("I like foot", "ball"), scoring("\n", "Hello"), scoring("", "\nHello")
    )
    assert football == pytest.approx(-7.1356, abs=1e-3)
    assert after_newline == after_prefix


def test_upstream_loses_text_where_a_token_spans_the_join(lm):
    upstream = HFLM(NAME, dtype="float32", device="cpu", match_upstream=True)
    (reply,) = ask(upstream, scoring("She is a te", "acher now"))
    assert reply.value[0] == pytest.approx(-12.8591, abs=1e-3)

    (reply,) = ask(lm, scoring("She is a te", "acher now"))
    pieces = [(None, lm.tok_encode("She is a te"), lm.tok_encode("acher now"))]
    assert reply.value[0] == pytest.approx(lm._loglikelihood_tokens(pieces)[0][0], abs=1e-4)
    assert reply.caveats == ("exact_boundary",)


def test_a_stop_matches_inside_a_token_whatever_the_neighbours(lm):
    (alone,) = ask(lm, generating(FRANCE, until=["pita"]))
    crowd = [generating("Once upon a time, " * n) for n in range(1, 4)]
    assert (alone.value, alone.finish_reason, alone.tokens_out) == (" the ca", "stop", 2)
    assert values(lm, *crowd, generating(FRANCE, until=["pita"]))[-1] == " the ca"
    assert set(lm.get_execution_info()["paths"]) <= {"tree", "decoder"}


def test_the_checkpoints_repetition_penalty_applies_only_if_asked_for():
    lm = HFLM(NAME, dtype="float32", device="cpu", use_generation_config=True)
    lm.model.generation_config.repetition_penalty = 1.5
    assert values(lm, generating(FRANCE))[0].startswith(" the largest city in Europe")
    assert lm.effective_generation(Generation.from_kwargs({}))["repetition_penalty"] == 1.5

    ignoring = HFLM(lm.model)
    assert values(ignoring, generating(FRANCE))[0].startswith(" the capital of the French")


def test_a_hub_model_is_known_by_its_commit_without_its_weights():
    lm = HFLM(NAME)
    info = lm.get_model_info()
    assert len(info["model_sha"]) == 40
    assert lm.identity()["checkpoint"]["commit"] == info["model_sha"]
    assert info["model_num_parameters"] == 81_912_576
    assert lm.get_tokenizer_info()["tokenizer_pad_token"] == ["<|endoftext|>", "50256"]
    assert lm._weights.module is None


def test_an_unknown_revision_is_named():
    with pytest.raises(UsageError, match="revision 'no-such-branch'"):
        HFLM(NAME, revision="no-such-branch")
