"""AGIEval's fill-in answers. One rule finds the answer in the reply and in the reference alike."""

import re
from collections.abc import Sequence

from lm_eval.answers.extraction import braced
from lm_eval.answers.mathematics import clean
from lm_eval.task_helpers import Doc, as_number, last_number

_NUMBER = re.compile(r"\$?\d+(?:\.\d+)?(?!\w)")


def score(doc: Doc, results: Sequence[str]) -> dict[str, int]:
    reply, gold = results[0], _marked_answer(doc["answer"]) or doc["answer"].strip()
    answer, value = _marked_answer(reply), as_number(gold)
    if answer is None and r"\boxed" in reply:  # cut off inside its box
        return {"acc": 0}
    given = last_number(reply) if answer is None else as_number(answer)
    is_same_text = _same(answer or reply.strip().removesuffix("."), gold)
    return {"acc": int(is_same_text or (value is not None and given == value))}


def score_last_digits(doc: Doc, results: Sequence[str]) -> dict[str, int]:
    """Upstream's rule reads `-6` as `6`, `\\frac{1}{2}` as `2` and `\\pi` as nothing at all."""
    return {"acc": int(_same(_found_answer(results[0]), _found_answer(doc["answer"])))}


def _found_answer(text: str) -> str | None:
    marked = _marked_answer(text)
    is_unmarked = marked is None and r"\boxed" not in text
    return next(reversed(_NUMBER.findall(text)), None) if is_unmarked else marked


def _marked_answer(text: str) -> str | None:
    if r"\boxed" in text:
        boxed = braced(text.rpartition(r"\boxed")[2])
        return None if boxed is None else _right_side(boxed)
    formulas = re.findall(r"\$(.*)\$", text)
    if formulas and (formula := _right_side(formulas[-1])):
        return formula
    if "=" in text:
        return _right_side(text).rstrip(".").partition(r"\n")[0]
    return None


def _right_side(text: str) -> str:
    _, equals, right = text.rpartition("=")
    return right.lstrip(" ") if equals else text


def _same(answer: str | None, gold: str | None) -> bool:
    cleaned = _clean(answer), _clean(gold)
    return answer == gold if None in cleaned else cleaned[0] == cleaned[1]


def _clean(text: str | None) -> str | None:
    # MATH's cleaning gives up at a slash between non-integers. Here such a slash is plain text.
    return None if text is None else clean(text) or clean(text.replace("/", "\0"))
