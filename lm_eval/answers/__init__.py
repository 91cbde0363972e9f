"""Ways to find the answer in a reply and to grade it, and the base class of such graders."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lm_eval.core.records import Doc, ToolCall


class Case(NamedTuple):
    """A reply with all that a grader may compare it with."""

    reply: Any
    reference: Any
    question: str = ""
    row: Doc | None = None
    calls: Sequence[ToolCall] = ()


class Grader:
    """A metric of generated text. The constructor takes the arguments of its entry."""

    def prepare(self, references: Iterable[str]) -> None:
        """Called before a model loads, with a lazy iterator over all the task's references."""

    def check_reference(self, reference: Any) -> None:
        """Raises `ValueError` for a reference that no reply can be compared with."""

    def caveat(self, reference: Any) -> str | None:
        """The reason why a grade against this reference means little, if there is one."""
        return None

    def score(self, case: Case) -> float | Mapping[str, float]:
        """A pipeline that doesn't end in take_first leaves a list of replies, and each counts."""
        texts = ["" if reply is None else str(reply) for reply in alternatives(case.reply)]
        return sum(float(self.grade(text, case)) for text in texts if text.strip()) / len(texts)

    def grade(self, reply: str, case: Case) -> float:
        """The grade, from 0 to 1, of one reply that is not blank."""
        raise NotImplementedError

    def record(self, replies: Iterable[Any]) -> Mapping[str, Any]:
        """Keys for the samples file, with what rescoring these replies needs of other documents."""
        return {}

    def restore(self, line: Mapping[str, Any]) -> None:
        """Reads those keys back, since a saved run may lack the other documents."""


def alternatives(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def texts_of(reference: Any) -> list[str]:
    return list(map(str, alternatives(reference)))
