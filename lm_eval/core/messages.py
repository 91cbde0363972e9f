"""The wording of every notice, by its code. Files store codes, so a message may be reworded."""

from importlib import import_module
from pathlib import Path

# Something that happened, and needs no action.
INFO: dict[str, str] = {}

# Something that bears on the scores, or that the user may want to change.
WARNINGS: dict[str, str] = {}

for _part in Path(__file__).parent.glob("messages_*.py"):
    _module = import_module(f"lm_eval.core.{_part.stem}")
    INFO |= _module.INFO
    WARNINGS |= _module.WARNINGS
