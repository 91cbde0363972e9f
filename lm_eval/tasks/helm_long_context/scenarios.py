"""The documents and scores of HELM Long Context. Lengths are in words, the same for any model."""

import json
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from random import Random
from typing import Any

from numpy.random import RandomState

from lm_eval.config.functions import import_file
from lm_eval.task.adaptation import seeded_sample
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import UNEXTRACTED_KEY, Doc, UsageError, download

INFINITE_BENCH_URL = (
    "https://huggingface.co/datasets/xinrongzhang2022/InfiniteBench/resolve/"
    "90f0394333616266d9fe85824ceaf505093cbaa5/{}.jsonl"
)
_SAMPLE = 100
_RULER_SEED = 42
_RULER_RESERVE = 33  # words: 32 for the reply, and the closing `Answer:`

_questions, _sources, _window = (
    import_file(BUNDLED / "ruler" / f"{name}.py") for name in ("questions", "sources", "window")
)


def _words(*texts: str) -> int:
    return sum(len(text.split()) for text in texts)


def _limit(metadata: Mapping[str, Any]) -> int:
    limit = metadata["max_num_words"]
    if type(limit) is not int or limit < 1:
        raise UsageError(f"max_num_words is a whole number such as 32768, not {limit!r:.40}.")
    return limit


def _some(docs: list[Doc], limit: int) -> list[Doc]:
    if not docs:
        raise UsageError(f"no document fits in {limit:,} words. Raise max_num_words.")
    return docs


def ruler(source: str, **metadata: Any) -> dict[str, list[Doc]]:
    """Each prompt's draws follow the last one's, so all are made. Only the sample is held."""
    limit, load = _limit(metadata), getattr(_sources, source)
    questions = load()
    count = min(len(questions.questions), _window.PROMPTS_PER_LENGTH)
    sample = seeded_sample(count, _SAMPLE)
    window = _window.Window(limit, _RULER_RESERVE, _words, Random(_RULER_SEED), RandomState(0))
    prompts = enumerate(_questions.padded_questions(lambda: questions, window))
    kept = {i: prompt for i, prompt in prompts if prompt and i in sample}
    docs: list[Doc] = [
        {"id": i, "text": kept[i].text, "answers": kept[i].answers} for i in sample if i in kept
    ]
    return {"test": _some(docs, limit)}


def score_ruler(doc: Doc, results: Sequence[str]) -> dict[str, float]:
    reply = results[0].lower()
    return {"string_match": float(any(answer.lower() in reply for answer in doc["answers"]))}


def infinite_bench(part: str, **metadata: Any) -> dict[str, list[Doc]]:
    limit = _limit(metadata)
    with download(INFINITE_BENCH_URL.format(part)).open("rb") as file:
        rows = map(json.loads, file)
        docs = [r for r in rows if _words(r["context"], r["input"], *r["options"]) <= limit]
    return {"test": _some(docs, limit)}


def conversations(rows: Iterable[Doc], *, metadata: Mapping[str, Any]) -> list[Doc]:
    limit, docs = _limit(metadata), list[Doc]()
    for row in rows:
        messages = json.loads(row["prompt"])
        if _words(*(message["content"] for message in messages)) <= limit:
            prefix = row["random_string_to_prepend"]
            docs.append({"messages": messages, "answer": row["answer"], "prefix": prefix})
    return _some(docs, limit)


def score_mrcr(doc: Doc, results: Sequence[str]) -> dict[str, Any]:
    if not results[0].startswith(doc["prefix"]):
        return {"similarity": 0.0, UNEXTRACTED_KEY: True}
    reply, answer = (text.removeprefix(doc["prefix"]) for text in (results[0], doc["answer"]))
    return {"similarity": SequenceMatcher(None, reply, answer).ratio()}
