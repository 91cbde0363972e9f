"""Notices: what a command tells the user beside its results."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lm_eval.core.format import some_of
from lm_eval.core.messages import INFO, WARNINGS

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Notice:
    code: str  # a key in messages.py, or the caveat of a user's own task or model, as written
    data: Mapping[str, Any] = field(default_factory=dict)  # for the fields of its message
    tasks: Sequence[str] = ()
    doc_ids: Sequence[int] = ()

    @property
    def level(self) -> int:
        return logging.INFO if self.code in INFO else logging.WARNING

    def __str__(self) -> str:
        template = INFO.get(self.code) or WARNINGS.get(self.code)
        text = template.format_map(self.data) if template else self.code
        if self.doc_ids:
            noun = "document" if len(self.doc_ids) == 1 else "documents"
            text += f" ({noun} {some_of(self.doc_ids)})"
        return f"{some_of(self.tasks)}: {text}" if self.tasks else text

    def show(self) -> None:
        log.log(self.level, "%s.", self, extra={"notice": self})


def notice(code: str, /, **data: Any) -> Notice:
    return Notice(code, data)


def notify(code: str, /, **data: Any) -> None:
    Notice(code, data).show()
