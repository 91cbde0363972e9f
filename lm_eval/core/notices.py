"""Notices: what a command tells the user beside its results."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lm_eval.core.format import some_of
from lm_eval.core.messages import INFO, WARNINGS

log = logging.getLogger(__name__)

# Files of 0.5.0 hold a caveat's sentence, which began so, in place of its code.
_CAVEATS_OF_0_5 = {
    "the checkpoint's own output layer was overwritten": "keep_output_head",
    "a token spans context and continuation": "exact_boundary",
    "the checkpoint's generation config applied": "task_generation_settings",
    "a stop string ended the reasoning": "strict_reasoning",
    "the reply stopped before think_end_token": "strict_reasoning",
    "an empty continuation has probability 1": "no_empty_choice",
    "the prompt opens with two BOS tokens": "one_bos",
    "the tokenizer can't cut the text where": "exact_boundary",
    "the prompt shows the document's own answer": "exclude_own_shot",
    "there are fewer shots than were asked for": "few_shots",
    "max_images left some": "images_left_out",
    "the model's reply opens with a stop string": "reply_all_cut",
    "a secret in the reply was masked": "secret_masked",
    "some shots were dropped to fit": "shots_dropped",
    "all shots were dropped to fit": "all_shots_dropped",
    "the model has no tokenizer to count with": "scored_per_character",
    "the prompt lost its middle": "middle_cut",
}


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
        # A user's caveat has no data, and may happen to be spelt like a code that needs some.
        is_ours = template and (self.data or "{" not in template)
        text = template.format_map(self.data) if template and is_ours else str(self.code)
        if self.doc_ids:
            noun = "document" if len(self.doc_ids) == 1 else "documents"
            text += f" ({noun} {some_of(self.doc_ids)})"
        return f"{some_of(self.tasks)}: {text}" if self.tasks else text

    def show(self) -> None:
        log.log(self.level, "%s.", self, extra={"notice": self})


def notice(code: str, /, **data: Any) -> Notice:
    return Notice(code, data)


def code_of(stored_caveat: str) -> str:
    codes = (code for start, code in _CAVEATS_OF_0_5.items() if stored_caveat.startswith(start))
    return next(codes, stored_caveat)


def notify(code: str, /, **data: Any) -> None:
    Notice(code, data).show()
