"""Metrics that grade a reply from 0 to 1 against each reference, and keep the best grade."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import regex

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.data.nltk_data import ready_nltk
from lm_eval.scoring.numbers import last_number, numbers_in
from lm_eval.scoring.token_overlap import answer_words, bag_f1, same_words
from lm_eval.scoring.written_forms import essential_words, is_unspaced, spaced

_OTHER_SCRIPT = regex.compile(r"((?:[^\P{L}\p{Latin}\p{Common}]\p{M}*)+)")


@dataclass(frozen=True, slots=True)
class ReferenceMetric:
    grade: Callable[..., float]  # of a reference and a reply, then the metric's arguments
    # Why the grade against this reference says little, as a phrase to count documents under.
    doubt: Callable[[str], str | None] = lambda reference: None
    prepare: Callable[[], Any] = lambda: None

    def __call__(
        self, references: Sequence[Any], predictions: Sequence[Any], **arguments: Any
    ) -> float:
        """The mean grade of pairs. Each reference may be a list of alternatives."""
        grades = [
            self._best(reference, reply, arguments)
            for reference, prediction in zip(references, predictions, strict=True)
            # A pipeline that doesn't end in take_first leaves a list of replies.
            for reply in (prediction if isinstance(prediction, list) else [prediction])
        ]
        return sum(grades) / len(grades)

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Fail before the model loads, rather than on every reply."""
        known = list(inspect.signature(self.grade).parameters)[2:]
        for name, value in arguments.items():
            if name not in known:
                hint = did_you_mean(name, known)
                raise UsageError(f"the metric takes no argument {name!r}.{hint}")
            if type(value) not in (int, float) or not value >= 0:
                raise UsageError(f"{name} is a number such as 0.01, not {value!r}.")

    def _best(self, reference: Any, reply: Any, arguments: Mapping[str, Any]) -> float:
        if reply is None or not str(reply).strip():
            return 0.0
        alternatives = reference if isinstance(reference, list | tuple) else [reference]
        grades = (self.grade(str(each), str(reply), **arguments) for each in alternatives)
        return float(max(grades, default=0))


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


def _numeric_match(reference: str, reply: str, tolerance: float = 0) -> float:
    wanted, given = last_number(reference), last_number(reply)
    if wanted is None or given is None:
        return 0
    return wanted == given or (bool(wanted) and abs(given / wanted - 1) <= tolerance * (1 + 1e-12))


def _doubt_number(reference: str) -> str | None:
    if len(numbers_in(reference)) < 2:
        return None
    return "the reference holds several numbers, and numeric_match reads only the last"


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


def _nltk() -> Any:
    return ready_nltk(extra="ifeval")


def _bleu_4(reference: str, reply: str) -> float:
    """NLTK's sentence BLEU with the weights (0, 0, 0, 1), without its warning at every zero."""
    split = spaced if is_unspaced(reference) else str
    wanted, given = (_nltk().word_tokenize(split(text)) for text in (reference, reply))
    bleu = _nltk().translate.bleu_score
    precision = bleu.modified_precision([wanted], given, 4)
    return float(bleu.brevity_penalty(len(wanted), len(given)) * float(precision))


REFERENCE_METRICS: Mapping[str, ReferenceMetric] = {
    "normalized_match": ReferenceMetric(_normalized_match),
    "quasi_exact_match": ReferenceMetric(same_words),
    "prefix_exact_match": ReferenceMetric(_prefix_exact_match),
    "quasi_prefix_exact_match": ReferenceMetric(_quasi_prefix_exact_match),
    "numeric_match": ReferenceMetric(_numeric_match, _doubt_number),
    "token_f1": ReferenceMetric(_token_f1),
    "word_set_f1": ReferenceMetric(_word_set_f1),
    "bleu_4": ReferenceMetric(_bleu_4, prepare=_nltk),
    **{kind: ReferenceMetric(partial(_rouge, kind)) for kind in ("rouge1", "rouge2", "rougeL")},
}
