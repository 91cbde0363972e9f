"""DROP's accepted answers, and its exact match and F1, which are strict about numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from lm_eval.answers.extraction import short_answer
from lm_eval.answers.text_metrics import bag_f1, without_punctuation, words_without_articles
from lm_eval.task_helpers import Doc, EachReplyFilter

_LIST_MARKS = (";", r";|,(?!\d{3}\b)", r"(?:;|,(?!\d{3}\b))(?: and )?| and ")


def with_accepted_answers(docs: Iterable[Doc]) -> list[Doc]:
    return [{**doc, "id": doc["query_id"], "answers": _accepted_answers(doc)} for doc in docs]


def shown_answer(doc: Doc) -> str:
    return " " + ", ".join(doc["answers"][0]) + "."


def field_names(doc: Doc) -> str:
    """What upstream's examples show in place of the answer."""
    return ",".join(doc["answer"])


class FirstSentence(EachReplyFilter):
    def filter_reply(self, reply: str, doc: Doc) -> str:
        return short_answer(reply, ".", lambda answer: score(doc, [answer])["em"])


def score(doc: Doc, results: Sequence[str], several_spans: bool = True) -> dict[str, float]:
    """Where the gold has several spans, the reply may list them."""
    whole, ems, f1s = _words(results[0]), [0.0], [0.0]
    for spans in (spans for spans in doc["answers"] if spans[0].strip()):
        gold, readings = list(map(_words, spans)), [[whole]]
        if several_spans and len(gold) > 1:
            readings += [list(map(_words, re.split(mark, results[0]))) for mark in _LIST_MARKS]
            # A span may hold a comma itself.
            readings += [gold] if whole == [word for span in gold for word in span] else []
        ems += [float(sorted(reading) == sorted(gold)) for reading in readings]
        f1s += [_f1(reading, gold) for reading in readings]
    return {"em": max(ems), "f1": max(f1s)}


def _accepted_answers(doc: Doc) -> list[list[str]]:
    """Each annotator's answer as a list of spans, without repeats."""
    fields = ("number", "spans", "date")
    others = zip(*(doc["validated_answers"][field] for field in fields), strict=True)
    answers = [_spans(*(doc["answer"][field] for field in fields))]
    answers += [_spans(*other) for other in others]
    return [list(spans) for spans in dict.fromkeys(answers)]


def _spans(number: str, spans: Sequence[str], date: Mapping[str, str]) -> tuple[str, ...]:
    if number:
        return (number,)
    return tuple(spans) or ("{day} {month} {year}".format_map(date).strip(),)


def _f1(given: list[list[str]], gold: list[list[str]]) -> float:
    """The spans are paired in the best way, and one that is left over scores 0."""
    scores = np.array([[_span_f1(set(reply), set(span)) for span in gold] for reply in given])
    total = scores[linear_sum_assignment(scores, maximize=True)].sum()
    return float(np.round(total / max(scores.shape), 2))  # Python's own rounding differs at halves


def _span_f1(reply: set[str], span: set[str]) -> float:
    numbers = {word for word in span if _as_number(word)}
    if numbers and numbers.isdisjoint(reply):
        return 0.0
    return bag_f1(Counter(reply), Counter(span))


def _words(text: str) -> list[str]:
    words = []
    for piece in re.split("[ -]", text.lower()):
        bare = without_punctuation(piece)
        words += words_without_articles(_as_number(piece) or _as_number(bare) or bare)
    return words


def _as_number(text: str) -> str | None:
    """One spelling for each number: `5`, `5.00` and `05` all give `5.0`."""
    try:
        return str(float(text))
    except ValueError:
        return None
