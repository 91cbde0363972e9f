"""Each BBH task's description and three worked examples, from the authors' prompt files."""

from functools import cache

from lm_eval.task_helpers import Doc, download

_URL = (
    "https://raw.githubusercontent.com/suzgunmirac/BIG-Bench-Hard/"
    "9ee07bd481feebf959a6b59d61ea57bdcf30964d/cot-prompts/{name}.txt"
)


@cache
def _sections(name: str) -> list[str]:
    text = download(_URL.format(name=name)).read_text(encoding="utf-8")
    return text.partition("\n-----\n")[2].split("\n\nQ: ")


def description(doc: Doc, name: str, ending: str = "") -> str:
    return _sections(name)[0] + ending


def shots(name: str, with_reasoning: bool = False) -> list[Doc]:
    examples = []
    for section in _sections(name)[1:]:
        question, _, reasoning = section.partition("\nA: Let's think step by step.")
        answer = reasoning.rpartition("So the answer is ")[2].strip().removesuffix(".")
        # The prompt supplies the line break that opens the reasoning.
        examples.append({"input": question, "target": reasoning[1:] if with_reasoning else answer})
    return examples
