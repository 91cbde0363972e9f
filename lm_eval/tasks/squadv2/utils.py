"""SQuAD 2.0's two requests and its eight scores, which run from 0 to 100."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np

from lm_eval.answers.text_metrics import answer_words
from lm_eval.task_helpers import Doc, Prompt, same_words, word_f1

_NO_ANSWER = " unanswerable"

# A document's `score`, or nothing for a metric that it is no part of.
Outcome = dict[str, float]


def shown_answer(doc: Doc) -> str:
    texts = doc["answers"]["text"]
    return f" {texts[0]}" if texts else _NO_ANSWER


def answer_and_abstention(doc: Doc, context: Prompt) -> list[tuple[str, Any]]:
    return [("generate_until", {"until": ["\n"]}), ("loglikelihood", _NO_ANSWER)]


def score(doc: Doc, results: Sequence[Any], abstains_in_words: bool = True) -> dict[str, Outcome]:
    reply, (no_answer_logprob, _) = results
    if abstains_in_words and same_words(reply, _NO_ANSWER):
        reply = ""
    answerable = bool(doc["answers"]["text"])
    golds = [text for text in doc["answers"]["text"] if answer_words(text)] or [""]
    scores: dict[str, Outcome] = {}
    for name, compare in (("exact", same_words), ("f1", word_f1)):
        value = max(compare(reply, gold) for gold in golds)
        scores[name] = {"score": value}
        scores[f"HasAns_{name}"] = {"score": value} if answerable else {}
        scores[f"NoAns_{name}"] = {} if answerable else {"score": value}
        scores[f"best_{name}"] = {
            "if_answering": value if answerable else float(not reply),
            "if_abstaining": float(not answerable),
            # Upstream ranks in single precision, where close and tiny probabilities tie.
            "no_answer_probability": float(np.float32(math.exp(no_answer_logprob))),
        }
    return scores


def percentage(outcomes: Sequence[Outcome]) -> float:
    scores = [outcome["score"] for outcome in outcomes if outcome]
    return 100 * fmean(scores) if scores else 0.0


def at_best_threshold(outcomes: Sequence[Outcome]) -> float:
    """Start by abstaining on all, answer the surest question next, and keep the best total."""
    ranked = sorted(outcomes, key=lambda outcome: outcome["no_answer_probability"])
    gains = (outcome["if_answering"] - outcome["if_abstaining"] for outcome in ranked)
    totals = accumulate(gains, initial=sum(outcome["if_abstaining"] for outcome in ranked))
    return 100 * max(totals) / len(ranked)
