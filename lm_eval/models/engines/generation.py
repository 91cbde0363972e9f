"""Generation requests to an engine's calls, and its completions to replies."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Generation, Reply, Request
from lm_eval.inference.jobs import pack
from lm_eval.models.engines.engine import Call, Completion, Engine, Refusal
from lm_eval.models.engines.options import Options
from lm_eval.models.generation import GenerationRules
from lm_eval.models.tokenization import Encoder, FittedPrompt, check_budget

# Special tokens stay in the text, as in upstream, so that stops and `think_end_token` can be some.
_DECODING = {"skip_special_tokens": False, "spaces_between_special_tokens": False}

Result = tuple[Request, Completion | Refusal, FittedPrompt]
# Takes the requests, and those of them whose stops the engine is to apply.
Run = Callable[[Sequence[Request], Container[Request]], Iterator[Result]]


class Dialect(NamedTuple):
    """Where the engines' generation differs."""

    budget_name: str
    seed_name: str
    most_stops: int | None  # the rest are applied on our side alone
    stops_in_reasoning: bool  # whether upstream's backend lets a stop end the reasoning


@dataclass(frozen=True, slots=True)
class CallBuilder:
    rules: GenerationRules
    options: Options
    dialect: Dialect
    encoder: Encoder
    window: int
    longest_prompt: int

    def check(self, generation: Generation) -> None:
        check_budget(self.rules.budget(generation), self.window)
        extra = generation.extra
        if "stop" in extra:
            raise UsageError("Give stop strings as `until`, not as `stop`.")
        if extra.get("n") not in (None, 1):
            raise UsageError("For several replies to a prompt, use the task's `repeats`, not `n`.")
        if extra.get("num_beams") not in (None, 1):
            raise UsageError("This backend has no beam search. Drop num_beams, or use --model hf.")
        if not isinstance(seed := self._chosen_seed(generation), int):
            raise UsageError(f"seed must be a whole number, not {seed!r}.")

    def settings(self, generation: Generation) -> dict[str, Any]:
        """The engine's sampling parameters, but for stops, budget and seed."""
        ours = ("num_beams", "seed", self.dialect.seed_name)
        extra = {k: v for k, v in generation.extra.items() if k not in ours and v is not None}
        temperature = 1.0 if generation.temperature is None else generation.temperature
        return {**_DECODING, "temperature": temperature, **extra}

    def parameters(
        self, generation: Generation, budget: int, seed: int, *, with_stops: bool = True
    ) -> dict[str, Any]:
        stops = self.rules.stops(generation if with_stops else replace(generation, stops=()))
        parameters = self.settings(generation)
        parameters |= {"stop": stops[: self.dialect.most_stops], self.dialect.budget_name: budget}
        if generation.do_sample:
            # One fixed seed would make every repeat the same draw.
            parameters[self.dialect.seed_name] = (seed + self._chosen_seed(generation)) % 2**31
        return parameters

    def fit(self, tokens: list[int], generation: Generation) -> FittedPrompt:
        budget = self.rules.budget(generation)
        room = min(self.window - (budget or 1), self.longest_prompt)
        kept = tokens
        if len(tokens) > room:
            head = {"left": 0, "middle": room // 2, "right": room}[self.options.truncation_side]
            kept = tokens[:head] + tokens[len(tokens) - (room - head) :]
        return FittedPrompt(kept, budget or self.window - len(kept), len(kept) < len(tokens))

    def answer(
        self, requests: Sequence[Request], engine: Callable[[], Engine]
    ) -> Iterator[tuple[Request, Reply]]:
        encoded = self.encoder.encode_prompts([cast(str, request.prompt) for request in requests])
        generations = [cast(Generation, request.generation) for request in requests]
        prompts = dict(zip(requests, map(self.fit, encoded, generations), strict=True))

        def run(asked: Sequence[Request], stopping: Container[Request]) -> Iterator[Result]:
            calls = [self._call(r, prompts[r], r in stopping) for r in asked]
            for index, result in engine().generate(calls):
                yield asked[index], result, prompts[asked[index]]

        return self.replies(requests, run)

    def replies(self, requests: Sequence[Request], run: Run) -> Iterator[tuple[Request, Reply]]:
        """An engine applies stops to reasoning too, so a reply that it cut there is asked again."""
        stopping = {r for r in requests if not self.rules.withholds_stops(cast(str, r.prompt))}
        again = []
        for request, result, prompt in run(requests, stopping):
            if request in stopping and self._stopped_too_soon(request, result):
                again.append(request)
            else:
                yield request, self._reply(request, result, prompt)
        for request, result, prompt in run(again, ()) if again else ():
            yield request, self._reply(request, result, prompt)

    def _call(self, request: Request, prompt: FittedPrompt, with_stops: bool) -> Call:
        generation = cast(Generation, request.generation)
        parameters = self.parameters(generation, prompt.budget, request.seed, with_stops=with_stops)
        return Call(pack(prompt.tokens), parameters)

    def _stopped_too_soon(self, request: Request, result: Completion | Refusal) -> bool:
        if isinstance(result, Refusal) or not result.by_stop_string:
            return False
        return self.rules.answer_so_far(result.text, cast(str, request.prompt)) is None

    def _chosen_seed(self, generation: Generation) -> Any:
        given = (generation.extra.get(name) for name in ("seed", self.dialect.seed_name))
        return next((seed for seed in given if seed is not None), self.options.seed)

    def _reply(self, request: Request, result: Completion | Refusal, prompt: FittedPrompt) -> Reply:
        if isinstance(result, Refusal):
            return Reply(error=result.reason)
        stops = self.rules.stops(cast(Generation, request.generation))
        reply = self.rules.reply(
            result.text, cast(str, request.prompt), stops, result.finish_reason
        )
        tokens_in, tokens_out = len(prompt.tokens), result.tokens_out
        return replace(
            reply, truncated=prompt.truncated, tokens_in=tokens_in, tokens_out=tokens_out
        )

    def described(self, generation: Generation) -> Mapping[str, Any]:
        return {
            "until": self.rules.stops(generation),
            "max_gen_toks": self.rules.budget(generation) or "auto",
            "do_sample": generation.do_sample,
            **self.settings(generation),
        }
