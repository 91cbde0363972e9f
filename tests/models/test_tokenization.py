import subprocess
import sys
from datetime import datetime

import pytest
import transformers

from lm_eval.core.backend import Instance
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError
from lm_eval.models.adapter import TemplateLM
from lm_eval.models.tokenization import (
    ALTERED_AT_JOIN,
    ChatRenderer,
    Encoder,
    TokenPair,
    fit_pair,
    fit_prompt,
    rolling_windows,
    split_pairs,
)
from tests.models.hf_support import TEMPLATE, build_tokenizer

CHAT = [{"role": "system", "content": "S"}, {"role": "user", "content": "q"}]


def split(context, continuation, adds_bos=False, **options):
    """Each side as its tokens' texts, joined by bars, and then the caveats."""
    encoder = Encoder(build_tokenizer(adds_bos))
    (pair,) = split_pairs([(context, continuation)], encoder.encode_many, 1, **options)
    sides = ("|".join(encoder.tokenizer.convert_ids_to_tokens(side)) for side in pair[:2])
    return *sides, *pair.caveats


def test_trailing_whitespace_moves_to_the_continuation():
    assert split("is ", "b") == split("is", " b") == ("i|s", " b")
    assert split("is\n ", " b") == ("i|s", "\n| | b")


def test_sides_are_encoded_apart_when_joining_leaves_nothing_to_score():
    assert split("fo", "o") == ("f|o", "o")


def test_a_token_across_the_join_loses_text_unless_asked_otherwise():
    assert split("te", "ach") == ("te", "h", "exact_boundary")
    assert split("te", "ach", exact_boundary=True) == ("te", "ac|h", "exact_boundary")


def sentencepiece():
    merges = [("▁", "a"), ("▁", "b"), ("▁a", "b")]
    pieces = ["<unk>", "<s>", "</s>", "▁", "a", "b", "\n", *map("".join, merges)]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    return transformers.LlamaTokenizer(vocab=vocab, merges=merges)


@pytest.mark.parametrize(
    ("tail", "exact"), [("b", False), ("b", True), ("b a", True), ("b\n b", True)]
)
def test_a_continuation_inside_a_word_gains_no_space(tail, exact):
    tokenizer = sentencepiece()
    encode, decode = Encoder(tokenizer, add_bos_token=False).encode_many, tokenizer.decode
    (pair,) = split_pairs([("b a", tail)], encode, 1, decode=decode, exact_boundary=exact)
    assert decode(pair.context + pair.continuation) == "b a" + tail
    assert ALTERED_AT_JOIN not in pair.caveats


def test_only_a_continuation_that_starts_a_text_keeps_the_leading_space():
    tokenizer = sentencepiece()
    encode = Encoder(tokenizer).encode_many
    pairs = split_pairs([("", "b")], encode, 1) + split_pairs([("a", "b")], encode, 1, causal=False)
    assert [tokenizer.convert_ids_to_tokens(pair.continuation) for pair in pairs] == [["▁b"]] * 2


def test_a_word_that_the_tokenizer_cannot_cut_gets_a_caveat():
    words = ["foot", "ball", "football", "tball", ".ball", "t", "."]
    (pair,) = split_pairs(
        [("foot", "ball")],
        lambda texts, special: [[words.index(word) for word in text.split()] for text in texts],
        1,
        decode=lambda tokens: " ".join(words[token] for token in tokens),
    )
    assert pair == TokenPair([0], [1], (ALTERED_AT_JOIN,))


@pytest.mark.parametrize("adds_bos", [False, True])
def test_an_empty_or_blank_context_becomes_one_prefix_token(adds_bos):
    assert split("", "hi", adds_bos) == split("", "<s>hi", adds_bos) == ("<s>", "h|i")
    assert split("\n", "hi", adds_bos) == ("<s>", "\n|h|i")


def test_a_seq2seq_pair_is_always_encoded_apart():
    assert split("te", "ach", adds_bos=True, causal=False) == ("<s>|te", "ac|h")


def test_bos_follows_the_tokenizer_unless_the_option_is_off():
    tokenizer = build_tokenizer(adds_bos=True)
    assert Encoder(tokenizer).encode_prompts(["a", "<s>a"]) == [[1, 4], [1, 4]]
    assert Encoder(tokenizer, add_bos_token=False).encode_prompts(["a", ""]) == [[4], [1]]


def test_rolling_windows_score_each_token_once():
    windows = [pair[:2] for pair in rolling_windows(list(range(1, 11)), 0, 4)]
    assert windows == [([0], [1, 2, 3, 4]), ([4], [5, 6, 7, 8]), ([6, 7, 8], [9, 10])]


def test_truncation_drops_the_start_and_never_the_continuation():
    assert fit_pair(TokenPair([1, 2, 3], [4, 5]), 4) == TokenPair([2, 3], [4, 5], truncated=True)
    assert fit_pair(TokenPair([1], [4, 5]), 2) is None
    assert fit_prompt([1, 2, 3], 2, window=4) == ([2, 3], 2, True)
    assert fit_prompt([1, 2, 3], None, window=10) == ([1, 2, 3], 7, False)


def test_a_chat_template_is_chosen_by_name_and_shown_the_runs_date():
    templates = {"default": TEMPLATE, "dated": "{{ strftime_now('%d %b %Y') }}"}
    renderer = ChatRenderer(build_tokenizer(chat_template=templates))
    assert renderer.render(CHAT) == "<s>system: S\nuser: q\nassistant:"
    assert renderer.render(CHAT, template="dated", now=datetime(2020, 3, 4)) == "04 Mar 2020"
    with pytest.raises(UsageError, match="Did you mean 'dated'"):
        renderer.render(CHAT, template="date")


def test_an_assistant_turn_can_stay_open():
    messages = [CHAT[1], {"role": "assistant", "content": "A:"}]
    assert ChatRenderer(build_tokenizer()).render(messages, False) == "<s>user: q\nassistant: A:"


@pytest.mark.parametrize(
    "way", ["{{ raise_exception('no') }}", "{% set messages = messages[1:] %}"]
)
def test_a_system_turn_that_the_template_lacks_opens_the_users_turn(way):
    picky = "{% if messages[0].role == 'system' %}" + way + "{% endif %}" + TEMPLATE
    tokenizer = build_tokenizer(chat_template=picky)
    kept = ChatRenderer(tokenizer).render(CHAT)
    dropped = ChatRenderer(tokenizer, corrections=Corrections(match_upstream=True)).render(CHAT)
    assert kept == f"<s>user: {CHAT[0]['content']}\n\nq\nassistant:"
    assert dropped == "<s>user: q\nassistant:"


def test_a_missing_chat_template_is_explained():
    with pytest.raises(UsageError, match="Drop --apply_chat_template"):
        ChatRenderer(build_tokenizer(chat_template=None)).render(CHAT)


def test_template_lm_scores_through_its_subclasss_tokens():
    class Digits(TemplateLM):
        eot_token_id = 0
        loglikelihood_rolling = generate_until = None

        def tok_encode(self, string, add_special_tokens=None):
            return [int(digit) for digit in string]

        def _loglikelihood_tokens(self, requests, disable_tqdm=False):
            return requests

    requests = [Instance("loglikelihood", {}, pair, 0) for pair in [("12", "3"), ("", "4")]]
    assert Digits().loglikelihood(requests) == [(("12", "3"), [1, 2], [3]), (("", "4"), [0], [4])]


def test_importing_the_rules_does_not_import_torch():
    code = "import sys, lm_eval.models.adapter; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
