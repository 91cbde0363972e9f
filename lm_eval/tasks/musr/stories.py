"""MuSR's prompt."""

from ast import literal_eval

from lm_eval.task_helpers import Doc


def with_numbered_choices(doc: Doc) -> str:
    choices = literal_eval(doc["choices"])
    lines = "".join(f"{number} - {choice}\n" for number, choice in enumerate(choices, start=1))
    return f"{doc['narrative']}\n\n{doc['question']}\n\n{lines}\nAnswer:"
