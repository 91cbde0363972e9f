"""CoQA's conversation, and the score of its last turn."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from lm_eval.task_helpers import Doc, same_words, word_f1


def conversation(doc: Doc) -> str:
    turns = zip(doc["questions"]["input_text"], doc["answers"]["input_text"], strict=True)
    lines = [line for question, answer in turns for line in (f"Q: {question}", f"A: {answer}")]
    return "\n\n".join([doc["story"], *lines[:-1], "A:"])


def last_answers(doc: Doc) -> list[str]:
    """Each annotator's answer, without those that repeat one in another case."""
    turn = len(doc["questions"]["input_text"]) - 1
    annotators = [doc["answers"], *(doc.get("additional_answers") or {}).values()]
    spellings: dict[str, str] = {}
    for annotator in annotators:
        # Training rows have one annotator, and pad the others with a single blank turn.
        for answer in annotator["input_text"][turn : turn + 1]:
            spellings.setdefault(answer.lower(), answer)
    return list(spellings.values())


def score(doc: Doc, results: Sequence[str]) -> dict[str, float]:
    """Leave out each gold in turn, as when one annotator is scored against the rest."""
    reply = results[0].strip().partition("\n")[0]
    golds = last_answers(doc)
    panels = list(combinations(golds, max(1, len(golds) - 1)))
    return {
        name: fmean(max(compare(reply, gold) for gold in panel) for panel in panels)
        for name, compare in (("em", same_words), ("f1", word_f1))
    }
