"""RULER's documents, generated to each length with the model's own tokenizer, and their score."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from random import Random
from typing import Any

import datasets
from numpy.random import RandomState

from lm_eval.core.notices import notify
from lm_eval.task_helpers import Doc, UsageError, require

from . import sources
from .counting import common_words, frequent_words
from .needles import Needles
from .questions import padded_questions
from .variables import variable_tracking
from .window import Prompt, Window

_SHORTEST = 512
_NUMPY_SEED = 1234  # upstream's default
# Each yields None for a prompt that doesn't fit the window.
_GENERATORS: dict[str, Callable[[Window], Iterator[Prompt | None]]] = {
    "niah_single_1": Needles("filler"),
    "niah_single_2": Needles("essays"),
    "niah_single_3": Needles("essays", value_kind="uuid"),
    "niah_multikey_1": Needles("essays", keys=4),
    "niah_multikey_2": Needles("needles"),
    "niah_multikey_3": Needles("needles", key_kind="uuid", value_kind="uuid"),
    "niah_multiquery": Needles("essays", keys=4, keys_asked=4),
    "niah_multivalue": Needles("essays", values_per_key=4),
    "ruler_vt": variable_tracking,
    "ruler_cwe": common_words,
    "ruler_fwe": frequent_words,
    "ruler_qa_squad": partial(padded_questions, sources.squad),
    "ruler_qa_hotpot": partial(padded_questions, sources.hotpot),
}


def load(
    task: str, budget: int, *, metadata: Mapping[str, Any], **arguments: Any
) -> dict[str, Any]:
    """`arguments` are the model's, with the run's `--metadata` laid over them."""
    lengths = _lengths(metadata.get("max_seq_lengths", [4096]))
    count_tokens = _token_counter(arguments)
    generators = Random(metadata["random_seed"]), RandomState(_NUMPY_SEED)
    windows = [Window(length, budget, count_tokens, *generators) for length in lengths]
    docs = [doc for window in windows for doc in _documents(task, window)]
    return {"test": datasets.Dataset.from_list(docs)}


def score(doc: Doc, results: Sequence[str]) -> dict[str, float]:
    """The share of the answers that the reply holds, under the name of the prompt's length."""
    reply = results[0].strip().lower()
    found = [answer.lower() in reply for answer in doc["outputs"]]
    return {str(doc["max_length"]): sum(found) / len(found)}


def _lengths(lengths: Any) -> list[int]:
    listed = lengths if isinstance(lengths, list) else []
    if not listed or not all(isinstance(n, int) and n >= _SHORTEST for n in listed):
        raise UsageError(
            f"max_seq_lengths must list token counts of {_SHORTEST} or more, such as "
            f"[4096, 8192], not {lengths!r}."
        )
    return listed


def _token_counter(arguments: Mapping[str, Any]) -> Callable[[str], int]:
    hint = "Name one with --metadata tokenizer=NAME."
    names = (arguments.get(key) for key in ("tokenizer", "pretrained", "model"))
    name = next((name for name in names if name and isinstance(name, str)), None)
    if name is None:
        raise UsageError(f"RULER needs a tokenizer to fit its prompts to a length. {hint}")
    load = require("transformers", extra="ruler").AutoTokenizer.from_pretrained
    try:
        tokenizer = load(name, trust_remote_code=bool(arguments.get("trust_remote_code")))
    except (OSError, ValueError) as error:
        raise UsageError(f"RULER can't load a tokenizer from {name!r}: {error} {hint}") from error
    if not tokenizer.tokenize("Some words."):
        # A repository without tokenizer files can load as one that finds no tokens in any text.
        raise UsageError(f"{name!r} has no working tokenizer. {hint}")
    return lambda text: len(tokenizer(text, verbose=False).input_ids)


def _documents(task: str, window: Window) -> list[Doc]:
    prompts = list(_GENERATORS[task](window))
    docs = [
        {
            "index": index,
            "input": prompt.text,
            "outputs": prompt.answers,
            "max_length": window.length,
            "gen_prefix": prompt.lead_in,
        }
        for index, prompt in enumerate(prompts)
        if prompt
    ]
    if not docs:
        raise UsageError(f"No prompt of {task} fits {window.length} tokens. Raise max_seq_lengths.")
    if left_out := len(prompts) - len(docs):
        notify("long_prompts_left_out", task=task, number=left_out, tokens=window.length)
    return docs
