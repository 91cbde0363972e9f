"""Texts that are encoded in pieces get the tokens that the tokenizer gives them whole."""

import random
from functools import cache

import pytest
import tokenizers
import transformers
from tokenizers import AddedToken, Regex, models, processors, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from lm_eval.models import tokenization
from lm_eval.models.cuts import find_cuts
from lm_eval.models.tokenization import Encoder, split_pairs

WORDS = ["the", "cat", "Answer:", "A.", "it's", "'ll", "12", "3456", "(b)", "a/", "x", "He", "no"]
ODD = [
    *("  ", "   ", "\t", "\r\n", "\n\n", " \n", "\xa0", "\u2028", "\u3000", "\x85", "\x1c", "\0"),
    *("▁", "▁▁", "é", "e\u0301", "\u0301", "\u200d", "\u0600", "ﬁ", "¨", "中文", "🙂", "ſ", "٣"),
    *("<s>", "</s>", "<l>", "[r]", "no way", "<n}"),
]
ADDED = [
    AddedToken("<l>", lstrip=True, normalized=False),
    AddedToken("[r]", rstrip=True, normalized=False),
    AddedToken("no way", normalized=False),
    AddedToken("<n}", normalized=True),
    AddedToken("   ", normalized=True),
]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def split_bytes(pattern, behaviour="isolated", invert=False):
    words = p.Split(Regex(pattern), behaviour, invert)
    return p.Sequence([words, p.ByteLevel(add_prefix_space=False, use_regex=False)])


# The model, the normaliser and the pre-tokenizer.
SHAPES = {
    "gpt2": ("bpe", None, p.ByteLevel(add_prefix_space=False)),
    "prefix space": ("bpe", None, p.ByteLevel(add_prefix_space=True)),
    "smollm": ("bpe", None, p.Sequence([p.Digits(True), p.ByteLevel(add_prefix_space=False)])),
    "llama 3": ("bpe", None, split_bytes(LLAMA_3)),
    "qwen": ("bpe", n.NFC(), split_bytes(LLAMA_3.replace("{1,3}", ""))),
    "phi 4": ("bpe", None, split_bytes(LLAMA_3, "removed", True)),
    "tekken": ("bpe", None, split_bytes(TEKKEN)),
    "llama 2": ("pieces", n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]), None),
    "mistral": ("pieces", None, p.Metaspace(prepend_scheme="first", split=False)),
    "legacy": ("pieces", None, p.Metaspace(prepend_scheme="always", split=False)),
    "gemma": ("pieces", n.Replace(" ", "▁"), p.Split(" ", "merged_with_previous")),
    "t5": ("unigram", n.NFKC(), p.Sequence([p.WhitespaceSplit(), p.Metaspace()])),
    "albert": (
        "unigram",
        n.Sequence([n.NFKD(), n.Strip(), n.Replace(Regex(" {2,}"), "▁")]),
        p.Metaspace(prepend_scheme="first"),
    ),
}
NOT_UNDERSTOOD = {
    "unknown pattern": ("bpe", None, split_bytes(r"\w+ \w+|\s+")),
    "no words": ("bpe", None, p.ByteLevel(use_regex=False)),
    "unknown normaliser": ("bpe", n.Replace("e c", "k"), p.ByteLevel()),
    "spaces are gone": ("bpe", n.Replace(" ", "▁"), p.ByteLevel()),
    "unigram without words": ("unigram", None, p.Metaspace(split=False)),
}


def write(draw, longest=30):
    kinds = draw.choices([WORDS, [" "], ["\n"], ODD], [8, 6, 2, 3], k=draw.randrange(longest))
    return "".join(map(draw.choice, kinds))


@cache
def trained(shape):
    kind, normaliser, pre_tokenizer = (SHAPES | NOT_UNDERSTOOD)[shape]
    draw, special = random.Random(0), ["<unk>", "<s>", "</s>"]
    corpus = [write(draw).replace("🙂", "") for _ in range(300)]
    if kind == "unigram":
        model = models.Unigram()
        trainer = trainers.UnigramTrainer(vocab_size=120, special_tokens=special, unk_token="<unk>")
    else:
        model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=kind == "pieces")
        # Trained on whole texts, a few pieces go on over a space.
        special += [f"<0x{byte:02X}>" for byte in "🙂".encode()[:3]]
        trainer = trainers.BpeTrainer(
            vocab_size=400 if kind == "bpe" else 130, special_tokens=special
        )
    backend = tokenizers.Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normaliser, pre_tokenizer
    trainer.show_progress = False
    backend.train_from_iterator(corpus, trainer)
    backend.add_tokens(ADDED[:-1] if shape == "albert" else ADDED)  # it strips the last to nothing
    return backend.to_str()


def build(shape, template="<s> $A", kind=transformers.PreTrainedTokenizerFast):
    backend = tokenizers.Tokenizer.from_str(trained(shape))
    backend.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    return kind(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


@pytest.mark.parametrize("shape", SHAPES)
def test_pieces_give_the_tokens_of_the_whole_text(shape):
    tokenizer, draw = build(shape, "<s> $A </s>"), random.Random(1)
    texts = [write(draw, 60) for _ in range(600)]
    for special in (False, True):
        whole = tokenizer(texts, add_special_tokens=special).input_ids
        assert find_cuts(tokenizer).encode(texts, special) == whole


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("template", "exact"), [("<s> $A", True), ("$A", False), ("$A </s>", True)]
)
def test_pairs_are_split_as_if_each_were_encoded_whole(shape, template, exact, monkeypatch):
    tokenizer, draw = build(shape, template), random.Random(2)
    pairs = [(write(draw), write(draw, 4)) for _ in range(150)]
    options = {"decode": tokenizer.decode, "exact_boundary": exact}
    whole = split_pairs(pairs, Encoder(tokenizer).encode_many, tokenizer.bos_token_id, **options)
    monkeypatch.setattr(tokenization, "_WORTH_CUTTING", 0)
    assert Encoder(tokenizer).split_pairs(pairs, **options) == whole


def test_text_that_prompts_share_reaches_the_tokenizer_once():
    class Counting:
        def __init__(self, backend):
            self.backend, self.texts = backend, []

        def encode_batch_fast(self, texts, **options):
            self.texts += texts
            return self.backend.encode_batch_fast(texts, **options)

    cuts = find_cuts(build("llama 3"))
    cuts._backend = counting = Counting(cuts._backend)
    cuts.encode([f"the cat\nAnswer: A.\n\nHe {word}\nAnswer:" for word in ("x", "12")], True)
    assert counting.texts == ["the cat\nAnswer:", "A A.\n\nHe", "A x\nAnswer:", "A 12\nAnswer:"]
    assert cuts.shorten("the cat\nAnswer:", " B") == "A"
    assert cuts.shorten("the cat\nAnswer:", "B") == "A cat\nAnswer:"


@pytest.mark.parametrize("shape", NOT_UNDERSTOOD)
def test_a_tokenizer_that_is_not_understood_has_no_cuts(shape):
    assert find_cuts(build(shape)) is None


def test_nor_has_one_that_samples_repeats_its_text_or_runs_code_of_its_own():
    class Own(transformers.PreTrainedTokenizerFast):
        def _encode_plus(self, text, **options):
            return super()._encode_plus(text.upper(), **options)

    class Unsplit:
        def pre_tokenize(self, text):
            text.split(lambda number, part: [part])

    sampling, by_word, in_python = build("gpt2"), build("gpt2"), build("gpt2")
    sampling.backend_tokenizer.model.dropout = 0.1
    by_word.add_tokens([AddedToken(" cat", single_word=True)])
    in_python.backend_tokenizer.pre_tokenizer = p.PreTokenizer.custom(Unsplit())
    odd = [sampling, by_word, in_python, build("gpt2", "$A <s> $A"), build("gpt2", kind=Own)]
    assert [find_cuts(tokenizer) for tokenizer in odd] == [None] * len(odd)
