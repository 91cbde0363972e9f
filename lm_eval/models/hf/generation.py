"""Generation for a model that we step token by token: its settings, its stops, and its jobs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple, cast

import transformers

from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import BUDGET_KEYS, FinishReason, Generation, Reply, Request
from lm_eval.inference.jobs import Decoding, GenerationJob, Route
from lm_eval.models.generation import REASONING_MARKERS, GenerationRules, find_think_end
from lm_eval.models.token_backend import FULL_WINDOW, RoutedReply
from lm_eval.models.tokenization import FittedPrompt, fit_prompt

# Tokens and `skip_special_tokens` to text.
Decode = Callable[[list[int], bool], str]
RunJobs = Callable[[Sequence[GenerationJob]], Iterator[tuple[GenerationJob, Route | None]]]

_BLANK = transformers.GenerationConfig()
_DEFAULTS = _BLANK._get_default_generation_params()
SETTING_NAMES = frozenset(name for name in vars(_BLANK) if not name.startswith("_"))
_NO_EFFECT_ON_TEXT = frozenset(
    {"bos_token_id", "cache_config", "cache_implementation", "compile_config"}
    | {"decoder_start_token_id", "disable_compile", "output_attentions", "output_hidden_states"}
    | {"output_logits", "output_scores", "pad_token_id", "return_dict_in_generate"}
    | {"transformers_version", "use_cache"}
)
_SAMPLING_ONLY = frozenset(
    {"epsilon_cutoff", "eta_cutoff", "min_p", "temperature", "top_h", "top_k", "top_p", "typical_p"}
)
# Which tokens may stand where belongs to a model, as its vocabulary does.
_TOKEN_RULES = frozenset(
    {"bad_words_ids", "begin_suppress_tokens", "eos_token_id", "forced_bos_token_id"}
    | {"suppress_tokens"}
)
_BEAMS_ONLY = frozenset({"early_stopping", "length_penalty"})
_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "min_p": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "num_beams": (lambda value: value == int(value) >= 1, "a whole number, 1 or more"),
    "repetition_penalty": (lambda value: value > 0, "above 0"),
    "top_k": (lambda value: value == int(value), "a whole number"),
    "top_p": (lambda value: 0 <= value <= 1, "from 0 to 1"),
}


class GenerationPlan(NamedTuple):
    """All that requests with the same generation settings have in common."""

    budget: int | None
    decoding: Decoding
    settings: dict[str, Any]  # all that has an effect, by transformers' names
    overruling: dict[str, Any]  # what `generate` must be told, or it would choose otherwise
    caveats: tuple[str, ...]  # the corrections that make a difference to the settings
    stop_rule: "StopRule"

    def job(self, request: Request, prompt: FittedPrompt) -> GenerationJob:
        is_hit = partial(self.stop_rule.is_hit, cast(str, request.prompt))
        job = GenerationJob(prompt.tokens, prompt.budget, self.decoding, request.seed, is_hit)
        job.continues_later = request.keeps_prompt
        return job


@dataclass(frozen=True, slots=True)
class JobBuilder:
    """Turns one model's generation requests into jobs, and finished jobs into replies."""

    rules: GenerationRules
    encode: Callable[[Sequence[str]], list[list[int]]]
    decode: Decode
    window: int
    causal: bool = True
    keep_first: int | None = None  # the tokenizer's own limit, under `truncation=True`
    generation_config: Any = None  # the checkpoint's
    defaults: Mapping[str, Any] = field(default_factory=dict)  # taken as if the task gave them
    markers: Collection[str] = ()  # see `StopRule` for these two
    count_tokens: Callable[[str], int] | None = None

    def answer(self, requests: Sequence[Request], run: RunJobs) -> Iterator[RoutedReply]:
        encoded = self.encode([cast(str, request.prompt) for request in requests])
        prompts = dict(zip(requests, encoded, strict=True))
        origins: dict[GenerationJob, tuple[Request, GenerationPlan, bool]] = {}
        for plan, group in self.group(requests):
            for request in group:
                prompt = self.fit(prompts[request], plan, request.keeps_prompt)
                if request.keeps_prompt and prompt.truncated:
                    yield request, FULL_WINDOW, None
                else:
                    origins[plan.job(request, prompt)] = request, plan, prompt.truncated
        for job, route in run(list(origins)) if origins else ():
            request, plan, truncated = origins[job]
            yield request, self.reply(request, job, plan, truncated), route

    def group(self, requests: Sequence[Request]) -> Iterator[tuple[GenerationPlan, list[Request]]]:
        groups: dict[str, list[Request]] = {}
        for request in requests:
            generation = cast(Generation, request.generation)
            # A step that offers tools has no stops, whatever its task wrote.
            groups.setdefault(repr((generation.written, generation.stops)), []).append(request)
        for group in groups.values():
            yield self.plan(cast(Generation, group[0].generation)), group

    def plan(self, generation: Generation) -> GenerationPlan:
        rules, written = self.rules, {**self.defaults, **generation.extra}
        settings, overruling, caveats = _resolve_settings(
            generation, written, self.generation_config, rules.corrections
        )
        decoding = _decoding(settings)
        # Of the settings that only `generate` knows, some replace tokens or add several at once.
        count = self.count_tokens if decoding.other else None
        stop_rule = StopRule(self.decode, rules, rules.stops(generation), self.markers, count)
        budget = rules.budget(generation)
        return GenerationPlan(budget, decoding, settings, overruling, caveats, stop_rule)

    def fit(self, tokens: list[int], plan: GenerationPlan, whole: bool = False) -> FittedPrompt:
        """The prompt that fits the window, and its budget, which shrinks for a `whole` one."""
        kept = tokens[: self.keep_first]
        if self.causal:
            kept, budget, _ = fit_prompt(kept, plan.budget, self.window, shrink_budget=whole)
            before_reply = len(kept)
        else:
            kept, before_reply = kept[-self.window :], 1  # the decoder's start token
            extra = 0 if self.rules.corrections.on("seq2seq_budget") else len(kept) - 1
            budget = plan.budget + extra if plan.budget else self.window
        values = plan.settings
        if "max_new_tokens" in values:
            budget = min(values["max_new_tokens"], self.window - before_reply)
        elif "max_length" in values:
            budget = min(values["max_length"], self.window) - before_reply
        return FittedPrompt(kept, max(budget, 1), len(kept) < len(tokens))

    def reply(
        self, request: Request, job: GenerationJob, plan: GenerationPlan, truncated: bool
    ) -> Reply:
        if job.error:
            return Reply(error=job.error)
        if request.keeps_prompt and truncated:
            return FULL_WINDOW
        prompt, finish = cast(str, request.prompt), job.finish_reason
        if request.tools:  # the marks around a call may be special tokens
            said = [token for token in job.generated if token not in plan.decoding.eos_ids]
            reply = self.rules.reply(self.decode(said, False), prompt, plan.stop_rule.stops, finish)
        else:
            reply = plan.stop_rule.reply(prompt, job.generated, finish)
        caveats = reply.caveats + plan.caveats
        if not self.causal and plan.budget and len(job.generated) >= plan.budget:
            caveats += ("seq2seq_budget",)
        tokens_in, tokens_out = len(job.prompt), len(job.generated)
        return replace(
            reply, truncated=truncated, tokens_in=tokens_in, tokens_out=tokens_out, caveats=caveats
        )

    def would_correct(self, generation: Generation, reply: Reply) -> bool:
        """Whether a correction of the settings or the budget might change a saved reply."""
        plan, corrections = self.plan(generation), self.rules.corrections
        differs = bool(plan.overruling)
        if corrections.asked_for("task_generation_settings"):  # then the saved reply had it on too
            differs = corrections.on("no_hidden_top_k") and "no_hidden_top_k" in plan.caveats
        is_exact = not self.causal and corrections.on("seq2seq_budget")
        return differs or bool(is_exact and plan.budget and (reply.tokens_out or 0) >= plan.budget)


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


def kept_markers(rules: GenerationRules, *, end_is_token_id: bool) -> list[str]:
    """Upstream drops special tokens before it looks for a `think_end_token` that is text."""
    markers = [*REASONING_MARKERS, *REASONING_MARKERS.values()]
    if not rules.think_end:
        return markers if rules.corrections.on("find_reasoning") else []
    if rules.corrections.on("strict_reasoning"):
        return [*markers, rules.think_end]
    return [rules.think_end] if end_is_token_id else []


def check_settings(generation: Generation) -> None:
    for name, value in generation.extra.items():
        if name not in SETTING_NAMES:
            known = {*SETTING_NAMES, *BUDGET_KEYS, "until"}
            raise UsageError(
                f"The hf backend has no generation setting {name!r}.{did_you_mean(name, known)}"
            )
        if name in _RANGES and value is not None:
            is_valid, expected = _RANGES[name]
            if not isinstance(value, int | float) or not is_valid(value):
                raise UsageError(f"{name} must be {expected}, not {value!r}.")


def _resolve_settings(
    generation: Generation, written: dict[str, Any], checkpoint: Any, corrections: Corrections
) -> tuple[dict[str, Any], dict[str, Any], tuple[str, ...]]:
    """The plan's settings, overruling and caveats. `checkpoint` is its generation config."""
    own = {} if checkpoint is None else checkpoint.to_diff_dict()
    if generation.temperature is not None:
        written["temperature"] = generation.temperature

    def taking(names: Set[str], top_k: int) -> dict[str, Any]:
        merged = {"top_k": top_k} | {name: own[name] for name in own if name in names} | written
        return _having_effect(merged, sampling=generation.do_sample)

    # Even in upstream, the task decides whether to sample, and overrules `max_length`.
    everything = SETTING_NAMES - {"do_sample", "max_length"}
    if generation.max_tokens is None:
        everything -= {"max_new_tokens"}
    left = _left_to_checkpoint(generation, corrections)
    top_k = 0 if corrections.on("no_hidden_top_k") else _DEFAULTS["top_k"]
    values = taking(left if corrections.on("task_generation_settings") else everything, top_k)
    upstream = taking(everything, _DEFAULTS["top_k"])
    overruling = {
        name: values.get(name, _DEFAULTS.get(name))
        for name in upstream
        if values.get(name) != upstream[name]
    }
    applies = {
        "task_generation_settings": taking(left, 0) != taking(everything, 0),
        "no_hidden_top_k": generation.do_sample and "top_k" not in written,
    }
    return values, overruling, tuple(name for name in applies if applies[name])


def _left_to_checkpoint(generation: Generation, corrections: Corrections) -> Set[str]:
    if corrections.asked_for("task_generation_settings"):  # as `use_generation_config=False`
        return {"eos_token_id"}
    if generation.temperature is None:  # the task samples, and doesn't say how
        return _TOKEN_RULES | _SAMPLING_ONLY | {"repetition_penalty"}
    return _TOKEN_RULES


def _having_effect(merged: dict[str, Any], *, sampling: bool) -> dict[str, Any]:
    idle = set(_NO_EFFECT_ON_TEXT if sampling else _NO_EFFECT_ON_TEXT | _SAMPLING_ONLY)
    if (merged.get("num_beams") or 1) == 1:
        idle |= _BEAMS_ONLY
    values = {
        name: value
        for name, value in merged.items()
        if name not in idle and value is not None
        if name == "max_length" or value != _DEFAULTS.get(name)
    }
    if sampling:
        values["top_k"] = max(int(merged["top_k"] or 0), 0)
        values.setdefault("temperature", 1.0)
    return values


def _decoding(values: dict[str, Any]) -> Decoding:
    other = {k: v for k, v in values.items() if k not in ("max_length", "max_new_tokens")}
    eos = other.pop("eos_token_id", [])
    return Decoding(
        eos_ids=frozenset([eos] if isinstance(eos, int) else eos),
        temperature=float(other.pop("temperature", 0)),
        top_k=other.pop("top_k", 0),
        top_p=float(other.pop("top_p", 1)),
        min_p=float(other.pop("min_p", 0)),
        repetition_penalty=float(other.pop("repetition_penalty", 1)),
        other=other,
    )
