"""The rules of generation that every backend shares: budget, stops and reasoning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from lm_eval.core.corrections import Corrections
from lm_eval.core.records import BUDGET_KEYS, FinishReason, Generation, Prompt, Reply, Request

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
# Benchmarks that expect reasoning allow at least this, and count a reply that needs more as wrong.
REASONING_BUDGET = 8192
ROOM_TO_REASON = "room_to_reason"
NO_ROOM_TO_REASON = (
    f"reasoning left the answer no room; raise max_gen_toks to {REASONING_BUDGET} or more"
)
_QUOTES = ("'", '"', "`")
_OPENINGS = {end: start for start, end in REASONING_MARKERS.items()}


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


def continued_text(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return prompt[-1].content if prompt[-1].role == "assistant" else ""


def _names_budget(generation: Generation) -> bool:
    return any(generation.written.get(key) is not None for key in BUDGET_KEYS)


@dataclass(frozen=True, slots=True)
class GenerationRules:
    """One model's rules. A `prompt` is the known part of the text that the reply continues."""

    corrections: Corrections = field(default_factory=Corrections)
    max_gen_toks: int | Literal["auto"] | None = None  # the user's, for a task that has none
    eos_text: str | None = None
    think_end: str | None = None  # the user's `think_end_token`
    chat_template: str = ""
    # The model applies a template that we can't see, and which may open the reasoning.
    hides_prompt: bool = False
    seen_end: str | None = None  # with which an earlier reply closed such reasoning
    # Whether upstream's backend of this kind lets a stop end the reasoning.
    stops_in_reasoning: bool = True

    def budget(self, generation: Generation) -> int | None:
        """Return the most tokens to generate, or None for `auto`."""
        if self.max_gen_toks is None or _names_budget(generation):
            return generation.max_tokens
        return None if self.max_gen_toks == "auto" else self.max_gen_toks

    def answer_budget(self, generation: Generation | None) -> int | None:
        """Return a task's budget for the answer alone. None if the budget covers reasoning too."""
        if not (generation and generation.has_tasks_budget):
            return None
        is_users = self.max_gen_toks is not None and not _names_budget(generation)
        budget = None if is_users else generation.max_tokens
        return budget if budget and budget < REASONING_BUDGET else None

    def lacks_room(self, request: Request, reply: Reply) -> bool:
        """Whether reasoning used up some or all of a budget that was meant for the answer."""
        if (budget := self.answer_budget(request.generation)) is None:
            return False
        if reply.tokens_out is None:  # an upstream-style model gives only text
            return reply.reasoning_unfinished and len(reply.reasoning or "") >= budget
        if (reply.finish_reason, reply.tokens_out) != ("length", budget):
            return False
        if reply.reasoning is not None or "find_reasoning" in reply.caveats:
            return True
        head = str(reply.value).lstrip()  # a budget of a token or two may end inside the marker
        return any(m.startswith(head) and m in self.chat_template for m in REASONING_MARKERS)

    def without_room(self, reply: Reply, reason: str = NO_ROOM_TO_REASON) -> Reply:
        """Leave a reply unscored, since its reasoning lacked room that it can't be given."""
        unscored = reason if self.corrections.on(ROOM_TO_REASON) else reply.unscored
        return replace(reply, unscored=unscored, caveats=(*reply.caveats, ROOM_TO_REASON))

    def is_reusable(self, request: Request, reply: Reply) -> bool:
        """A task's budget and an equal one of the user's share a key, but not their rules."""
        if ROOM_TO_REASON in reply.caveats:
            return self.answer_budget(request.generation) is not None
        return not (self.corrections.on(ROOM_TO_REASON) and self.lacks_room(request, reply))

    def stops(self, generation: Generation) -> list[str]:
        return list(dict.fromkeys(filter(None, (*generation.stops, self.eos_text))))

    def withholds_stops(self, prompt: str) -> bool:
        """Whether the reply is expected to open with reasoning that no stop may end."""
        if self.stops_in_reasoning and not self._strict:
            return False
        if self.think_end:
            return not (self._strict and prompt.rstrip().endswith(self.think_end))
        return self._finds and find_think_end("", prompt) is not None

    def answer_so_far(self, text: str, prompt: str) -> str | None:
        """The part of a growing reply that a stop may end. None until the answer has begun."""
        if not self._strict:
            return text
        end = self._end_in(text, prompt, cut_off=True) if self.think_end or self._finds else None
        if end:
            _, ended, answer = text.rpartition(end)
            return (answer.lstrip() or None) if ended else None
        return None if self.withholds_stops(prompt) or self._may_yet_reason(text) else text

    def reply(
        self,
        text: str,
        prompt: str,
        stops: Sequence[str],
        finish: FinishReason | None,
        reasoning: str | None = None,
    ) -> Reply:
        """`reasoning` is what a server returned apart from the text: empty if it withheld that."""
        if reasoning is None:
            end = self._end_in(text, prompt, cut_off=finish == "length" or not self._strict)
            used = end if self.think_end or self._finds else None
            answer, whole = self._split(text, stops, used), self._split(text, (), used).text
            caveats = self._caveats(text, stops, end, answer)
        else:
            text = (text.rpartition(self.think_end)[2] if self.think_end else text).lstrip()
            answer, whole = Answer(cut_at_stops(text, stops), reasoning or None, not text), text
            caveats = ()
        # A model that went on past a stop had finished its answer by then.
        if finish == "length" and answer.text != whole and not answer.reasoning_unfinished:
            finish = "stop"
        return Reply(*answer, finish, caveats=caveats)

    def would_correct(self, request: Request, reply: Reply) -> bool:
        """Whether a correction that is on might change a reply that was saved without any."""
        if not set(reply.caveats).isdisjoint(self.corrections.names("model")):
            return True
        if not isinstance(text := reply.value, str):
            is_empty = request.kind == "loglikelihood" and not request.continuation
            return is_empty and self.corrections.on("no_empty_choice")
        if self.think_end:
            was_stopped = reply.finish_reason != "length" and reply.reasoning is not None
            is_scored = reply.reasoning_unfinished and bool(text)
            return self._strict and (is_scored or (was_stopped and not text))
        if reply.reasoning is not None or not self._finds:
            return False
        end = find_think_end(text, continued_text(request.prompt))
        return end is not None or self._may_yet_reason(text)

    @property
    def _strict(self) -> bool:
        return self.corrections.on("strict_reasoning")

    @property
    def _finds(self) -> bool:
        return self.corrections.on("find_reasoning")

    def _may_yet_reason(self, text: str) -> bool:
        """Some models write a line break before they open their reasoning."""
        is_blank = self._finds and not text.strip()
        return is_blank and any(start in self.chat_template for start in REASONING_MARKERS)

    def _end_in(self, text: str, prompt: str, *, cut_off: bool) -> str | None:
        """What ends this reply's reasoning, or None if the reply has none."""
        found, given = find_think_end(text, prompt), self.think_end
        if not given:
            return found or (self.seen_end if cut_off and self.hides_prompt else None)
        if found and given in found and self._strict:  # it may be the last token of several
            return found
        if given in text:
            return given
        if found:
            return found if self._strict else given
        # The end never came. But a model may answer without reasoning, and that answer counts.
        start = _OPENINGS.get(given)
        if start and not self.hides_prompt:
            return given if prompt.rfind(start) > prompt.rfind(given) and cut_off else None
        return given if cut_off and not prompt.rstrip().endswith(given) else None

    def _split(self, text: str, stops: Sequence[str], end: str | None) -> Answer:
        if end:
            return split_answer(text, stops, end, strict=self._strict)
        return Answer(cut_at_stops(text.lstrip() if self.think_end else text, stops))

    def _caveats(
        self, text: str, stops: Sequence[str], end: str | None, answer: Answer
    ) -> tuple[str, ...]:
        after = text.rpartition(end)[2] if end else text
        before = text.removesuffix(after.lstrip()) if end or self.think_end else ""
        stops_early = self.stops_in_reasoning and any(stop in before for stop in stops)
        applies = {
            "find_reasoning": end and not self.think_end,
            "strict_reasoning": stops_early or (end and (end not in text or not answer.text)),
        }
        return tuple(name for name in applies if applies[name])
