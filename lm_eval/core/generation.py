"""Generation settings, and the rules that turn generated text into an answer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lm_eval.core.errors import UsageError

DEFAULT_MAX_TOKENS = 256
BUDGET_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
# What opens a model's reasoning, and what ends it.
REASONING_MARKERS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
_QUOTES = ("'", '"', "`")


@dataclass(frozen=True, slots=True, eq=False)
class Generation:
    """A task's `generation_kwargs`, read once. A task's requests share one object."""

    stops: tuple[str, ...]
    max_tokens: int | None  # None is `auto`: what the prompt leaves of the window
    do_sample: bool
    temperature: float | None  # 0 when greedy; None leaves it to the model
    extra: Mapping[str, Any]  # top_p, num_beams and the like, for the backend to interpret
    written: Mapping[str, Any]  # as the task and the user gave them

    @property
    def may_sample(self) -> bool:
        """An API samples at any temperature above 0, whatever `do_sample` says."""
        return bool(self.do_sample or self.written.get("temperature"))

    @classmethod
    def from_kwargs(cls, written: Mapping[str, Any]) -> "Generation":
        extra = dict(written)
        budgets = [extra.pop(key) for key in BUDGET_KEYS if key in extra]
        budget = next((value for value in budgets if value is not None), DEFAULT_MAX_TOKENS)
        stops = _read_stops(extra.pop("until", None))
        temperature = _read_temperature(extra.pop("temperature", None))
        do_sample = extra.pop("do_sample", None)
        if do_sample is None:
            do_sample = bool(temperature)
        if not isinstance(do_sample, int):
            raise UsageError(f"do_sample must be true or false, not {do_sample!r}.")
        # Sampling at temperature 0 is greedy decoding by another name.
        do_sample = bool(do_sample) and temperature != 0
        temperature = temperature if do_sample else 0.0
        return cls(stops, _read_budget(budget), do_sample, temperature, extra, dict(written))


def _read_stops(until: Any) -> tuple[str, ...]:
    stops = [] if until is None else [until] if isinstance(until, str) else until
    if not isinstance(stops, list | tuple) or not all(isinstance(stop, str) for stop in stops):
        raise UsageError(f"until must be a string or a list of strings, not {until!r}.")
    return tuple(stop for stop in stops if stop)


def _read_temperature(value: Any) -> float | None:
    try:
        if value is None or float(value) >= 0:
            return None if value is None else float(value)
    except (TypeError, ValueError):
        pass
    raise UsageError(f"temperature must be a number, 0 or more, not {value!r}.")


def _read_budget(value: Any) -> int | None:
    if value == "auto":
        return None
    digits = str(value).removesuffix(".0")
    if not digits.isdecimal() or int(digits) < 1:
        raise UsageError(f"max_gen_toks must be a positive whole number or auto, not {value!r}.")
    return int(digits)


def cut_at_stops(text: str, stops: Iterable[str]) -> str:
    """Cut at each stop in list order, as upstream does: `xabc` with `[bc, ab]` gives `xa`."""
    for stop in stops:
        text = text.partition(stop)[0]
    return text


class Answer(NamedTuple):
    text: str
    reasoning: str | None = None
    reasoning_unfinished: bool = False


def find_think_end(text: str, prompt: str = "") -> str | None:
    """What ends the reasoning that a reply opens with, or None if nothing shows any."""
    head, tail = text.lstrip(), prompt.rstrip()
    for start, end in REASONING_MARKERS.items():
        if head.startswith(start) or tail.endswith(start):
            return end
    return unopened_end(text)


def unopened_end(text: str) -> str | None:
    """An end with no opening before it shows that the chat template opened the reasoning."""
    for start, end in REASONING_MARKERS.items():
        before, ended, _ = text.partition(end)
        if ended and start not in before and not before.endswith(_QUOTES):
            return end
    return None


def split_answer(
    text: str, stops: Sequence[str] = (), think_end: str | None = None, *, strict: bool = True
) -> Answer:
    """Separate the reasoning from the answer, and cut the answer at the stops.

    Without `think_end`, the text itself must show its reasoning. Reasoning that never ends has no
    answer, unless `strict` is off: upstream scores it as one.
    """
    think_end = think_end or find_think_end(text)
    if not think_end:
        return Answer(cut_at_stops(text, stops))
    parts = text.split(think_end)
    if len(parts) == 1:
        return Answer("" if strict else cut_at_stops(text.lstrip(), stops), text, True)
    # The last end counts, but nothing does after a stop in the answer.
    stopped = (i for i, part in enumerate(parts) if i and any(s in part.lstrip() for s in stops))
    last = next(stopped, -1) if strict else -1
    return Answer(cut_at_stops(parts[last].lstrip(), stops), think_end.join(parts[:last]))
