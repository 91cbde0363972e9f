"""When a reply that grows token by token is over, and what it then says."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import groupby

from lm_eval.core.records import FinishReason, Reply
from lm_eval.models.generation import GenerationRules, find_think_end

# Tokens and `skip_special_tokens` to text.
Decode = Callable[[list[int], bool], str]


class StopRule:
    """Stops match decoded text, even inside a token.

    Special tokens are dropped from a reply, but for those that spell one of `markers`.

    Give `count_tokens` if a step may change more than the newest token, as beam search does. Each
    stop is then sought as far back as upstream seeks it, which decides when the search ends.
    """

    def __init__(
        self,
        decode: Decode,
        rules: GenerationRules,
        stops: Sequence[str],
        markers: Collection[str] = (),
        count_tokens: Callable[[str], int] | None = None,
    ) -> None:
        self.stops = list(stops)
        self._decode = decode
        self._rules = rules
        self._markers = markers
        # A token has at least one byte. Two more cover tokens that straddle the stop's ends.
        self._lookback = (
            max((len(stop.encode(errors="replace")) for stop in self.stops), default=0) + 2
        )
        self._spans = {stop: count_tokens(stop) + 2 for stop in self.stops} if count_tokens else {}
        self._endings = {stop[-1] for stop in self.stops}
        self._may_end_a_stop = cache(self._has_an_ending)
        self._is_kept = cache(self._is_special_marker)

    def is_hit(self, prompt: str, generated: list[int]) -> bool:
        """Whether the newest tokens complete a stop."""
        found = self._recent_stops(generated)
        if not found or self._rules.eos_text in found:
            return bool(found)
        text = self._decode(generated, False)
        answer = self._rules.answer_so_far(text, prompt)
        return answer is not None and (answer == text or any(stop in answer for stop in self.stops))

    def reply(self, prompt: str, generated: list[int], finish: FinishReason | None) -> Reply:
        return self._rules.reply(self._text(prompt, generated), prompt, self.stops, finish)

    def _text(self, prompt: str, generated: list[int]) -> str:
        may_reason = self._rules.think_end or find_think_end(self._decode(generated, False), prompt)
        if not (may_reason and self._markers):
            return self._decode(generated, True)
        runs = groupby(generated, self._is_kept)
        return "".join(self._decode(list(run), not is_kept) for is_kept, run in runs)

    def _is_special_marker(self, token: int) -> bool:
        text = self._decode([token], False)
        is_part = bool(text.strip()) and any(text in marker for marker in self._markers)
        return is_part and not self._decode([token], True)

    def _recent_stops(self, generated: list[int]) -> list[str]:
        if self._spans:
            spans = self._spans.items()
            return [stop for stop, n in spans if stop in self._decode(generated[-n:], False)]
        if not self._may_end_a_stop(generated[-1]):
            return []
        text = self._decode(generated[-self._lookback :], False)
        return [stop for stop in self.stops if stop in text]

    def _has_an_ending(self, token: int) -> bool:
        # Alone, a token may lose its leading space, or be a mere part of a character.
        text = self._decode([token], False)
        return "\ufffd" in text or not self._endings.isdisjoint(text + " ")
