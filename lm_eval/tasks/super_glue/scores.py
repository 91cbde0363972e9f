"""The scores of CommitmentBank and ReCoRD."""

from collections.abc import Sequence
from statistics import fmean

from lm_eval.task_helpers import Doc, same_words, word_f1


def three_class_f1(pairs: Sequence[tuple[int, int]]) -> float:
    """The mean of each label's F1, from (gold, prediction). A label that never occurs scores 0."""

    def f1(label: int) -> float:
        counts = [pair.count(label) for pair in pairs]
        return 2 * counts.count(2) / max(1, sum(counts))

    return fmean(map(f1, range(3)))


def record_overlap(doc: Doc, results: Sequence[tuple[float, bool]]) -> dict[str, float]:
    logprobs = [logprob for logprob, _ in results]
    entity = doc["entities"][logprobs.index(max(logprobs))]
    return {
        "f1": max(word_f1(entity, answer) for answer in doc["answers"]),
        "em": max(same_words(entity, answer) for answer in doc["answers"]),
    }
