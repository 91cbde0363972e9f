"""The backends that the conformance suite runs against, all around one model.

By default the model is a tiny one, and the engines are stand-ins. To test a real engine instead,
set LM_EVAL_TEST_ENGINE to vllm or sglang, LM_EVAL_TEST_MODEL to a model with a chat template, and
LM_EVAL_TEST_ENGINE_ARGS to any further model arguments.
"""

import os
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pytest

from lm_eval.core.arguments import parse_pairs
from lm_eval.models import MODELS
from tests.models.engines import fake_sglang, fake_vllm
from tests.models.engines.stand_in import load_model
from tests.models.remote.server import Raw, Say, serve

WINDOW = 256
REAL_ENGINE = os.environ.get("LM_EVAL_TEST_ENGINE")
VLLM_VERSIONS = ("0.32.0", "0.33.0", "0.35.0")
CHAT_APIS = ("local-chat-completions", "openai-chat-completions", "anthropic-chat")
ENGINES = [REAL_ENGINE] if REAL_ENGINE else [*(f"vllm=={v}" for v in VLLM_VERSIONS), "sglang"]
APIS = ("local-completions", "sglang-generate", *CHAT_APIS)
NAMES = ENGINES if REAL_ENGINE else ["hf", *ENGINES, *APIS]


class Subject(NamedTuple):
    """The last three are where upstream's backends differ from one another."""

    name: str
    build: Callable  # takes further model arguments
    # The `max_length` with which `hf` cuts long input in the same way.
    scoring_window: int
    generation_window: int
    stops_in_reasoning: bool


@contextmanager
def open_subject(name, model):
    backend, _, version = name.partition("==")
    with pytest.MonkeyPatch.context() as patch:
        make = partial(MODELS.get(backend), model)
        if backend == "hf":
            yield Subject(name, partial(make, max_length=WINDOW), WINDOW, WINDOW, True)
        elif name in ENGINES:
            arguments = parse_pairs(os.environ.get("LM_EVAL_TEST_ENGINE_ARGS", ""))
            build = partial(make, max_model_len=WINDOW, dtype="float32", **arguments)
            is_vllm = backend == "vllm"
            if not REAL_ENGINE:
                fake_vllm.install(patch, version) if is_vllm else fake_sglang.install(patch)
            with _one_engine(build, patch):
                yield Subject(name, build, WINDOW - (2 if is_vllm else 1), WINDOW, not is_vllm)
        else:
            patch.setenv("NO_PROXY", "127.0.0.1")
            respond = _respond_as_sglang if backend == "sglang-generate" else _respond
            with serve(partial(respond, load_model(model))) as server:
                build = partial(make, base_url=server.url, api_key="EMPTY", max_length=WINDOW)
                yield Subject(name, build, WINDOW - 2, WINDOW - 1, name in CHAT_APIS)


@contextmanager
def _one_engine(build, patch):
    """A real engine takes minutes to start, so all the backends that tests build share one."""
    owner = build()
    engine = owner._running_engine()

    def borrow(lm):
        engine._usage = lm._usage
        return engine

    patch.setattr(type(owner), "_running_engine", borrow)
    try:
        yield
    finally:
        owner.close()


def _respond_as_sglang(model, call):
    fields = dict(call.body)
    params = fake_sglang.SamplingParams(**fields.pop("sampling_params"))
    params.verify(None)
    return Raw(fake_sglang.generate(model, fields.pop("input_ids"), params, **fields))


def _respond(model, call):
    body, tokens = call.body, call.prompt
    if "messages" in body:
        system = [{"role": "system", "content": body["system"]}] if "system" in body else []
        text = model.tokenizer.apply_chat_template(
            system + body["messages"], add_generation_prompt=True, tokenize=False
        )
        tokens = model.tokenizer.encode(text, add_special_tokens=False)
    budget = body.get("max_tokens") or body["max_completion_tokens"]
    assert len(tokens) + budget <= WINDOW
    stops = body.get("stop") or body.get("stop_sequences") or ()
    written = model.write(tokens, budget, stops, body.get("temperature"), body.get("seed"))
    sizes = len(tokens), len(written.tokens)
    names = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
    say = Say(written.text, usage=dict(zip(names, sizes * 2, strict=True)))
    say.finish = "length" if written.stopped_by is None else "stop"
    if body.get("echo"):
        rows, scored = model.logprobs(tokens), tokens[1:] + written.tokens
        say.logprobs = {
            "token_logprobs": [None, *(float(row[t]) for row, t in zip(rows, scored, strict=True))],
            "top_logprobs": [None, *({str(int(row.argmax())): float(row.max())} for row in rows)],
        }
    return say
