"""Asking for an answer in a set form, and finding the last one that a reply states."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase

from lm_eval.answers.extraction import joined_digits, without_styling
from lm_eval.answers.mathematics import last_stated, plain_number, verified
from lm_eval.task_helpers import UNEXTRACTED, Doc, EachReplyFilter, chosen_letter

_BOX_IT = r"Please reason step by step, and put your final answer within \boxed{}."
_BASE = re.compile(r"\d_\{?(\d+)\}?$")


def ask_for_box(doc: Doc, column: str) -> str:
    return f"{doc[column]}\n\n{_BOX_IT}"


def ask_for_letter(doc: Doc) -> str:
    question = doc["question"] if "question" in doc else doc["Question"]
    options = _options(doc)
    lines = "".join(f"{letter}. {option.strip()}\n" for letter, option in options.items())
    return (
        f"{question.strip()}\n\n{lines}\nPlease reason step by step, and end with a line of the "
        f"form 'Answer: X', where X is one of {', '.join(options)}."
    )


def _options(doc: Doc) -> dict[str, str]:
    """By letter. MMLU-Pro and GPQA name their columns differently."""
    texts = doc["options"] if "options" in doc else doc["choices"]
    return dict(zip(ascii_uppercase, texts, strict=False))


class LastExpression(EachReplyFilter):
    def filter_reply(self, reply: str, doc: Doc) -> str:
        return last_expression(reply)


class LastLetter(EachReplyFilter):
    def filter_reply(self, reply: str, doc: Doc) -> str:
        return chosen_letter(reply, list(_options(doc).values())) or UNEXTRACTED


def last_expression(reply: str) -> str:
    answer = last_stated(reply)
    return _one_spelling(answer) if answer else UNEXTRACTED


def _one_spelling(answer: str) -> str:
    """Let a vote count `042` with `42`, and `\\dfrac{1}{2}` with `\\frac{1}{2}`."""
    answer = re.sub(r"\\[dt]frac", r"\\frac", " ".join(answer.split()))
    bare = without_styling(joined_digits(answer), space="").strip().removesuffix(".")
    if re.fullmatch(r"-?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?", bare):
        return plain_number(bare.replace(",", ""))
    return answer


def score_value(doc: Doc, results: Sequence[str], column: str) -> dict[str, int]:
    return {"exact_match": int(_same_value(results[0], _one_spelling(str(doc[column]))))}


@lru_cache(maxsize=1024)
def _same_value(answer: str, gold: str) -> bool:
    if answer == UNEXTRACTED:
        return False
    if len({found[1] for text in (answer, gold) if (found := _BASE.search(text))}) > 1:
        return False  # math-verify drops the base
    forms = dict.fromkeys([(gold, answer), (_written_out(gold), _written_out(answer))])
    return answer == gold or any(
        verified(rf"$\boxed{{{right}}}$", rf"$\boxed{{{given}}}$") for right, given in forms
    )


def _written_out(answer: str) -> str:
    """math-verify can't read `\\frac2\\pi`, or a `\\pm` inside a fraction."""
    answer = re.sub(r"\\frac ?(\d) ?\\pi", r"\\frac{\1}{\\pi}", answer)
    parts = re.split(r"\\pm(?![a-z])|±", answer)
    return f"{'+'.join(parts)}, {'-'.join(parts)}" if len(parts) == 2 else answer
