"""Metrics that grade a reply from 0 to 1 against each reference, and the words they compare."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import regex

from lm_eval.answers import Case, Grader, texts_of
from lm_eval.answers.extraction import MINUS, last_number, numbers_in, plain_digits
from lm_eval.core.errors import UsageError
from lm_eval.data.downloads import ready_nltk

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")
# Not the label A of "A, C", "A C" or "A and C".
_LEADING_ARTICLE = re.compile(
    r"^[\W_]*(?:the|an|a(?!\s+(?:and\b|or\b|[&+/-]|[a-z](?![\w.-]))))\s+(?=.*\w)"
)
# Unicode files these under punctuation, but they change what an answer means.
_MEANINGFUL = "#%&@"
_WHOLE_NUMBER = re.compile(rf"({MINUS}?(?:(?<![\w.])\.)?\d+(?:[.,:/-]\d+)*)")
_THOUSANDS = re.compile(rf"{MINUS}?[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d+)?")
# A character, with its accents, of a script that puts no spaces between words.
_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]\p{M}*"
)
_OTHER_SCRIPT = regex.compile(r"((?:[^\P{L}\p{Latin}\p{Common}]\p{M}*)+)")


class TextMetric(Grader):
    """Keeps the best grade over a document's references."""

    def __init__(self, compare: Callable[[str, str], float]) -> None:
        self._compare = compare  # takes a reference and a reply

    def grade(self, reply: str, case: Case) -> float:
        return max((self._compare(each, reply) for each in texts_of(case.reference)), default=0)


def without_punctuation(text: str) -> str:
    return text.translate(_NO_PUNCTUATION)


def words_without_articles(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text).split()


def answer_words(text: str) -> list[str]:
    return words_without_articles(without_punctuation(text.lower()))


def same_words(answer: str, gold: str) -> float:
    """Exact match for short answers, as SQuAD defines it. `word_f1` is its F1."""
    return float(answer_words(answer) == answer_words(gold))


def word_f1(answer: str, gold: str) -> float:
    return bag_f1(Counter(answer_words(answer)), Counter(answer_words(gold)))


def bag_f1(answer: Counter[str], gold: Counter[str]) -> float:
    """Two empty bags agree in full."""
    shared = (answer & gold).total()
    if not shared:
        return float(not answer and not gold)
    # Not 2 * shared / size, whose last bit differs: DROP rounds the result.
    precision, recall = shared / answer.total(), shared / gold.total()
    return 2 * precision * recall / (precision + recall)


def essential_words(text: str) -> list[str]:
    """Without case, punctuation or a leading article. -5, 3.5, C++ and A stay what they are."""
    words = []
    plain = _LEADING_ARTICLE.sub("", spaced(plain_digits(text)).casefold())
    for i, piece in enumerate(_WHOLE_NUMBER.split(plain)):
        if i % 2:
            words.append(piece.replace(",", "") if _THOUSANDS.fullmatch(piece) else piece)
        else:
            words += "".join(map(_plain_character, piece)).split()
    return words or text.split()


def _plain_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Pd" or character in "/,":
        return " "
    is_dropped = (category[0] == "P" and character not in _MEANINGFUL) or character == "`"
    return "" if is_dropped else character


def spaced(text: str) -> str:
    """Makes a word of each character of Chinese, Japanese, Thai and the like."""
    return str(_UNSPACED.sub(r" \g<0> ", text))


def is_unspaced(text: str) -> bool:
    """Whether most of its words are in such a script, rather than a name or two."""
    others, characters = _UNSPACED.subn(" ", text)
    return bool(characters > len(re.findall(r"[^\W\d]+", others)))


def _prefix_exact_match(reference: str, reply: str) -> float:
    return reply.strip().startswith(reference.strip())


def _quasi_prefix_exact_match(reference: str, reply: str) -> float:
    return " ".join(answer_words(reply)).startswith(" ".join(answer_words(reference)))


def _normalized_match(reference: str, reply: str) -> float:
    return essential_words(reference) == essential_words(reply)


def _token_f1(reference: str, reply: str) -> float:
    wanted, given = _words(reference, reply)
    return bag_f1(Counter(given), Counter(wanted))


def _words(reference: str, reply: str) -> list[list[str]]:
    """SQuAD's words, unless its rules would lose the label A, a sign, or a script's words."""
    texts, kept = (reference, reply), essential_words(reference)
    is_label = "a" in kept and all(len(word) == 1 or word in ("and", "or") for word in kept)
    is_number = len(answer_words(reference)) == len(numbers_in(reference)) == 1
    is_lost = is_label or is_number or is_unspaced(reference) or not answer_words(reference)
    return list(map(essential_words if is_lost else answer_words, texts))


def _word_set_f1(reference: str, reply: str) -> float:
    split = essential_words if is_unspaced(reference) else answer_words
    wanted, given = (Counter(set(split(text))) for text in (reference, reply))
    return bag_f1(given, wanted) if wanted else 0


class NumericMatch(TextMetric):
    def __init__(self, tolerance: float = 0) -> None:
        if type(tolerance) not in (int, float) or not tolerance >= 0:
            raise UsageError(f"tolerance is a number such as 0.01, not {tolerance!r}.")
        super().__init__(partial(_same_last_number, tolerance=tolerance))

    def check_reference(self, reference: Any) -> None:
        if not any(map(numbers_in, texts_of(reference))):
            raise ValueError("the reference holds no number for numeric_match")

    def caveat(self, reference: Any) -> str | None:
        has_several = any(len(numbers_in(text)) > 1 for text in texts_of(reference))
        return "several_numbers_in_reference" if has_several else None


def _same_last_number(reference: str, reply: str, tolerance: float) -> float:
    wanted, given = last_number(reference), last_number(reply)
    if wanted is None or given is None:
        return 0
    return wanted == given or (bool(wanted) and abs(given / wanted - 1) <= tolerance * (1 + 1e-12))


@cache
def _rouge_scorer(kind: str) -> Any:
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    latin = DefaultTokenizer(use_stemmer=True).tokenize  # it drops all but a-z and 0-9

    def tokenize(text: str) -> list[str]:
        pieces = enumerate(_OTHER_SCRIPT.split(spaced(text)))
        return [
            word for i, piece in pieces for word in ([piece.lower()] if i % 2 else latin(piece))
        ]

    return RougeScorer([kind], tokenizer=SimpleNamespace(tokenize=tokenize))


def _rouge(kind: str, reference: str, reply: str) -> float:
    return float(_rouge_scorer(kind).score(reference, reply)[kind].fmeasure)


class Bleu4(TextMetric):
    def __init__(self) -> None:
        super().__init__(_bleu_4)

    def prepare(self, references: Iterable[str]) -> None:
        ready_nltk(extra="ifeval")


def _bleu_4(reference: str, reply: str) -> float:
    """NLTK's sentence BLEU with the weights (0, 0, 0, 1), without its warning at every zero."""
    nltk, split = ready_nltk(extra="ifeval"), spaced if is_unspaced(reference) else str
    wanted, given = (nltk.word_tokenize(split(text)) for text in (reference, reply))
    bleu = nltk.translate.bleu_score
    precision = bleu.modified_precision([wanted], given, 4)
    return float(bleu.brevity_penalty(len(wanted), len(given)) * float(precision))


TEXT_METRICS: Mapping[str, Callable[..., Grader]] = {
    "normalized_match": partial(TextMetric, _normalized_match),
    "quasi_exact_match": partial(TextMetric, same_words),
    "prefix_exact_match": partial(TextMetric, _prefix_exact_match),
    "quasi_prefix_exact_match": partial(TextMetric, _quasi_prefix_exact_match),
    "numeric_match": NumericMatch,
    "token_f1": partial(TextMetric, _token_f1),
    "word_set_f1": partial(TextMetric, _word_set_f1),
    "bleu_4": Bleu4,
    **{kind: partial(TextMetric, partial(_rouge, kind)) for kind in ("rouge1", "rouge2", "rougeL")},
}
