from lm_eval.task_helpers import Doc


def after_blank(doc: Doc) -> str:
    """A function, since a template would read an ending of digits alone as a choice's index."""
    sentence: str = doc["sentence"]
    return sentence.partition("_")[2].strip()
