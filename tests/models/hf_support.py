"""A tiny checkpoint with a tokenizer, and short ways to ask a backend."""

import itertools

import tokenizers
import transformers

from lm_eval.core.records import Generation, Request, RequestId
from tests.inference import tiny

SPECIAL = ["<pad>", "<s>", "</s>", "<end>"]
LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNO.,:?56 \n<>/"
MERGES = [("t", "e"), ("a", "c"), ("te", "ac"), (" ", "b"), ("\n", "\n"), ("o", "o")]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
_numbers = itertools.count()


def build_tokenizer(adds_bos=False, **options):
    """Letters, and a few merges so that a token can span a join. It has 64 tokens."""
    pieces = [*SPECIAL, *LETTERS, *map("".join, MERGES), "<think>", "</think>"]
    assert len(pieces) == tiny.VOCABULARY
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, MERGES)
    )
    backend.decoder = tokenizers.decoders.Fuse()
    backend.add_tokens(["<think>", "</think>"])
    if adds_bos:
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 1)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=["<end>"],
        **({"chat_template": TEMPLATE} | options),
    )


def save_checkpoint(folder, family="llama", generation=None, **config):
    model = tiny.build_model(family, **config)
    model.generation_config.update(**(generation or {}))
    model.save_pretrained(folder)
    build_tokenizer().save_pretrained(folder)
    return str(folder)


def scoring(context, continuation):
    return Request(RequestId("task", next(_numbers)), "loglikelihood", context, continuation)


def rolling(text):
    return Request(RequestId("task", next(_numbers)), "loglikelihood_rolling", text)


def generating(prompt, seed=0, **settings):
    generation = Generation.from_kwargs({"max_gen_toks": 12, **settings})
    return Request(
        RequestId("task", next(_numbers)), "generate_until", prompt, "", generation, seed
    )


def ask(lm, *requests):
    lm.check_requests(requests)
    answered = list(lm.stream(requests))
    assert len(answered) == len(requests)
    replies = dict(answered)
    return [replies[request] for request in requests]


def values(lm, *requests):
    return [reply.value for reply in ask(lm, *requests)]


def logprobs(lm, *requests):
    return [value[0] if isinstance(value, tuple) else value for value in values(lm, *requests)]
