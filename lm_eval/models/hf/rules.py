"""An `HFLM`'s tokenising and generation rules, read from its attributes as they are now.

Callers replace `tokenizer` or `max_length` on a built object, and subclasses override them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from lm_eval.core.records import Generation, Reply
from lm_eval.models.generation import REASONING_MARKERS, GenerationRules
from lm_eval.models.hf.generation import JobBuilder, Plan
from lm_eval.models.hf.options import Options
from lm_eval.models.hf.scoring import ScoringRules, SplitPairs
from lm_eval.models.hf.settings import resolve_settings
from lm_eval.models.hf.stops import StopRule
from lm_eval.models.tokenization import EncodeMany, Encoder, TokenPair, split_pairs

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM

_DEFAULT_WINDOW = 2048
_NO_LIMIT = 10**20  # a tokenizer without a limit reports 1e30


def find_window(config: Any, tokenizer: Any) -> int:
    config = getattr(config, "text_config", None) or config
    names = ("n_positions", "max_position_embeddings", "n_ctx")
    limits = [getattr(config, name, None) for name in names]
    limits.append(getattr(tokenizer, "model_max_length", None))
    return next((int(n) for n in limits if n and n < _NO_LIMIT), _DEFAULT_WINDOW)


def encoder(lm: "HFLM") -> Encoder:
    return Encoder(lm.tokenizer, lm.add_bos_token, lm.prefix_token_id)


def scoring_rules(lm: "HFLM", options: Options, overrides: Sequence[str]) -> ScoringRules:
    split_with: Callable[..., list[TokenPair]]
    if "tok_encode" in overrides:
        encode: EncodeMany = lm._encode_each
        split_with = partial(split_pairs, encode=encode, prefix_token_id=lm.prefix_token_id)
    else:
        encode, split_with = encoder(lm).encode_many, encoder(lm).split_pairs
    causal = lm.backend == "causal"
    split: SplitPairs = partial(
        split_with,
        decode=lm.tok_decode,
        causal=causal,
        exact_boundary=lm.corrections.on("exact_boundary"),
    )
    if "_encode_pair" in overrides:
        split = partial(_split_through_hook, lm, split)
    return ScoringRules(encode, split, lm.prefix_token_id, lm.max_length, causal)


def _split_through_hook(
    lm: "HFLM", split: SplitPairs, pairs: Sequence[tuple[str, str]]
) -> list[TokenPair]:
    # Upstream never shows this hook an empty context.
    return [TokenPair(*lm._encode_pair(*pair)) if pair[0] else split([pair])[0] for pair in pairs]


def job_builder(lm: "HFLM", generation_config: Any) -> JobBuilder:
    causal = lm.backend == "causal"

    def encode(texts: Sequence[str]) -> list[list[int]]:
        return encoder(lm).encode_prompts(texts) if causal else encoder(lm).encode_many(texts, True)

    def decode(tokens: list[int], skip_special_tokens: bool) -> str:
        return lm.tok_decode(tokens, skip_special_tokens=skip_special_tokens)

    def count_tokens(text: str) -> int:
        return len(encoder(lm).encode_many([text], False)[0])

    def plan(generation: Generation) -> Plan:
        rules = generation_rules(lm)
        settings = resolve_settings(generation, generation_config, lm.corrections)
        # Of the settings that only `generate` knows, some replace tokens or add several at once.
        count = count_tokens if settings.decoding.other else None
        stop_rule = StopRule(decode, rules, rules.stops(generation), _markers(lm, rules), count)
        return Plan(rules.budget(generation), settings, stop_rule)

    keep_first = min(lm.tokenizer.model_max_length, 2**62) if lm.truncation else None
    exact = lm.corrections.on("seq2seq_budget")
    return JobBuilder(encode, plan, lm.max_length, causal, keep_first, exact)


def generation_rules(lm: "HFLM") -> GenerationRules:
    def text_of(token: int | str | None) -> str | None:
        if token is None or isinstance(token, str):
            return token
        return lm.tok_decode([token], skip_special_tokens=False)

    template = str(getattr(lm.tokenizer, "chat_template", ""))
    eos, think_end = text_of(lm.eot_token_id), text_of(lm.think_end_token)
    return GenerationRules(lm.corrections, lm.max_gen_toks, eos, think_end, template)


def would_generate_otherwise(lm: "HFLM", generation: Generation, reply: Reply) -> bool:
    """Whether a correction that is on might change a reply that was saved without any."""
    plan = lm._job_builder().plan(generation)
    is_exact = lm.backend == "seq2seq" and lm.corrections.on("seq2seq_budget")
    differs = bool(plan.settings.overruling)
    if lm.corrections.asked_for("task_generation_settings"):  # then the saved reply had it on too
        differs = (
            lm.corrections.on("no_hidden_top_k") and "no_hidden_top_k" in plan.settings.touched_by
        )
    if differs or (is_exact and plan.budget and (reply.tokens_out or 0) >= plan.budget):
        return True
    # Markers that are special tokens left no trace in the saved text.
    rules = generation_rules(lm)
    shown = [marker for marker in _markers(lm, rules) if marker in rules.chat_template]
    return any(lm.tok_decode(lm.tok_encode(marker, False)) != marker for marker in shown)


def _markers(lm: "HFLM", rules: GenerationRules) -> list[str]:
    """Upstream drops special tokens before it looks for a `think_end_token` that is text."""
    markers = [*REASONING_MARKERS, *REASONING_MARKERS.values()]
    if not rules.think_end:
        return markers if lm.corrections.on("find_reasoning") else []
    if lm.corrections.on("strict_reasoning"):
        return [*markers, rules.think_end]
    return [rules.think_end] if isinstance(lm.think_end_token, int) else []
