"""LongBench's scorers. Each compares a reply with one reference, on a scale of 0 to 1."""

import logging
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import partial

from lm_eval.answers.text_metrics import answer_words, bag_f1
from lm_eval.task_helpers import Doc, require

_PACKAGES = {
    "qa_f1_zh_score": ["jieba"],
    "rouge_score": ["rouge"],
    "rouge_zh_score": ["jieba", "rouge"],
}
# The authors' set: the full-width forms of ASCII's marks but the full stop, and some CJK marks.
_WIDE_MARKS = "".join(chr(ord(mark) + 0xFEE0) for mark in string.punctuation if mark != ".")
_CJK_MARKS = "｟-､、。〃》-】〔-〟〰〾〿–—‘’‛-‟…‧﹏"
_MARK_OR_SPACE = re.compile(rf"[{re.escape(string.punctuation)}{_WIDE_MARKS}{_CJK_MARKS}\s]")


def check_packages(metric: str) -> None:
    for package in _PACKAGES.get(metric, []):
        require(package, extra="longbench")


def score(doc: Doc, results: Sequence[str], metric: str) -> dict[str, float]:
    """The best reference counts. Groups aggregate `score`, which every task reports."""
    # Indentation is part of a line of code.
    reply = results[0] if metric == "code_sim_score" else results[0].strip()
    scorers: dict[str, Callable[[str, str], float]] = {
        "classification_score": partial(_named_class, classes=doc.get("all_classes") or []),
        "code_sim_score": _code_similarity,
        "count_score": _share_of_numbers,
        "qa_f1_score": partial(_f1, split=answer_words),
        "qa_f1_zh_score": partial(_f1, split=_chinese_answer_words),
        "retrieval_score": _share_of_numbers,
        "retrieval_zh_score": _share_of_numbers,
        "rouge_score": _rouge_l,
        "rouge_zh_score": _chinese_rouge_l,
    }
    best = max((scorers[metric](reply, gold) for gold in doc["answers"]), default=0.0)
    return {"score": best, metric: best}


def _f1(reply: str, gold: str, split: Callable[[str], list[str]]) -> float:
    words = Counter(split(reply))
    return bag_f1(words, Counter(split(gold))) if words else 0.0


def _segments(text: str) -> list[str]:
    jieba = require("jieba", extra="longbench")
    jieba.setLogLevel(logging.WARNING)  # it would report on loading its dictionary
    return list(jieba.cut(text))


def _chinese_answer_words(text: str) -> list[str]:
    return [word for part in _segments(text) if (word := _MARK_OR_SPACE.sub("", part.lower()))]


def _rouge_l(reply: str, gold: str) -> float:
    """From the `rouge` package, whose values differ from those of `rouge-score`."""
    rouge = require("rouge", extra="longbench").Rouge(metrics=["rouge-l"])
    try:
        return float(rouge.get_scores(reply, gold)[0]["rouge-l"]["f"])
    except (ValueError, RecursionError):  # an empty text, or a sentence of about 1,000 words
        return 0.0


def _chinese_rouge_l(reply: str, gold: str) -> float:
    return _rouge_l(" ".join(_segments(reply)), " ".join(_segments(gold)))


def _share_of_numbers(reply: str, gold: str) -> float:
    """How many of the reply's numbers are the one in a reference such as `7` or `Paragraph 7`."""
    wanted = re.findall(r"\d+", gold)[0]
    numbers = re.findall(r"\d+", reply)
    return numbers.count(wanted) / len(numbers) if numbers else 0.0


def _code_similarity(reply: str, gold: str) -> float:
    """Compare the first line that has no comment and no fence, to two decimal places."""
    lines = (line for line in reply.split("\n") if line.strip() and not re.search("[`#]|//", line))
    return round(100 * SequenceMatcher(None, next(lines, ""), gold).ratio()) / 100


def _named_class(reply: str, gold: str, classes: Sequence[str]) -> float:
    """The classes that a reply names share one point, except those that are part of the gold."""
    rivals, follows_dropped = [], False
    for name in (name for name in classes if name in reply):
        # The authors' scorer never drops two neighbours, and published scores rest on that.
        follows_dropped = not follows_dropped and name != gold and name in gold
        if not follows_dropped:
            rivals.append(name)
    return 1 / len(rivals) if gold in rivals else 0.0
