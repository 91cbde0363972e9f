"""Text to tokens by upstream's rules, for any backend with a Hugging Face tokenizer.

Nothing here needs weights, and every limit is a parameter, because backends differ in them.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from jinja2 import TemplateError

from lm_eval.core.corrections import Corrections, SystemlessChat
from lm_eval.core.errors import UsageError, did_you_mean, require
from lm_eval.core.records import Chat

# Texts and `add_special_tokens` (None: the model's own rule) to one list of tokens for each.
EncodeMany = Callable[[Sequence[str], bool | None], list[list[int]]]

ALTERED_AT_JOIN = "the tokenizer can't cut the text where the continuation starts, and altered it"
_DATE_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])(?P<format>[^"'\\]*)\1\s*\)""")
_TEXTS_AT_ONCE = 512  # enough to fill the tokenizer's threads, without holding every encoding


class TokenPair(NamedTuple):
    """What to condition on, and what to score. Pairs may share one context list."""

    context: list[int]
    continuation: list[int]
    caveats: tuple[str, ...] = ()
    truncated: bool = False


def load_tokenizer(name: str, *, add_bos_token: bool | None = None, **options: Any) -> Any:
    """Load from the hub or a folder. `options` go to `AutoTokenizer.from_pretrained`."""
    transformers = require("transformers", extra="hf")
    if add_bos_token is not None:
        options["add_bos_token"] = add_bos_token
    try:
        return transformers.AutoTokenizer.from_pretrained(name, **options)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"Can't load the tokenizer of {name!r}: {cause} Name another with tokenizer=..."
        ) from error


def padding_token_id(tokenizer: Any) -> int | None:
    candidates = (tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.eos_token_id)
    return next((int(token) for token in candidates if token is not None), None)


def special_token_info(tokenizer: Any) -> dict[str, list[str | None]]:
    """Upstream's `tokenizer_*_token` keys of the results."""
    pad = padding_token_id(tokenizer)
    pad_text = None if pad is None else tokenizer.convert_ids_to_tokens(pad)
    return {
        "tokenizer_pad_token": [pad_text, str(pad)],
        "tokenizer_eos_token": [tokenizer.eos_token, str(tokenizer.eos_token_id)],
        "tokenizer_bos_token": [tokenizer.bos_token, str(tokenizer.bos_token_id)],
    }


class Encoder:
    """A tokenizer with the rules for special tokens, so that a text never gets a second BOS."""

    def __init__(
        self, tokenizer: Any, add_bos_token: bool | None = None, prefix_token_id: int | None = None
    ) -> None:
        self.tokenizer = tokenizer
        self._add_special = add_bos_token is None or bool(add_bos_token)
        candidates = (prefix_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id)
        self._prefix_token_id = next((token for token in candidates if token is not None), None)

    @property
    def prefix_token_id(self) -> int:
        """The token that stands in for an empty context."""
        if self._prefix_token_id is None:
            raise UsageError("The tokenizer has neither BOS nor EOS; pass prefix_token_id=...")
        return int(self._prefix_token_id)

    def encode_many(
        self, texts: Sequence[str], add_special_tokens: bool | None = None
    ) -> list[list[int]]:
        """Encode for scoring. Equal texts are encoded once, and share their list."""
        if add_special_tokens is not None:
            return self._encode(texts, add_special_tokens, ())
        prefix = self.tokenizer.decode(self.prefix_token_id)
        return self._encode(texts, self._add_special, (prefix, self.tokenizer.bos_token))

    def encode_prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode for generation by a causal model. An empty prompt becomes the prefix token."""
        encoded = self._encode(texts, self._add_special, (self.tokenizer.bos_token,))
        return [tokens or [self.prefix_token_id] for tokens in encoded]

    def _encode(
        self, texts: Sequence[str], add_special: bool, unless_opening: Sequence[str | None]
    ) -> list[list[int]]:
        openings = tuple(opening for opening in unless_opening if opening)
        groups: dict[bool, list[str]] = {True: [], False: []}
        for text in dict.fromkeys(texts):
            groups[add_special and not text.startswith(openings)].append(text)
        encoded: dict[str, list[int]] = {}
        for special, group in groups.items():
            for start in range(0, len(group), _TEXTS_AT_ONCE):
                batch = group[start : start + _TEXTS_AT_ONCE]
                output = self.tokenizer(
                    batch, add_special_tokens=special, return_attention_mask=False, verbose=False
                )
                encoded.update(zip(batch, output["input_ids"], strict=True))
        return [encoded[text] for text in texts]


def split_pairs(
    pairs: Sequence[tuple[str, str]],
    encode: EncodeMany,
    prefix_token_id: int,
    *,
    decode: Callable[[list[int]], str] | None = None,
    causal: bool = True,
    exact_boundary: bool = False,
) -> list[TokenPair]:
    """Tokenise each `(context, continuation)`. Only an empty continuation gives no tokens.

    A causal continuation is the joined text's tokens less as many as the context has alone. That
    loses text when a token spans the join; `exact_boundary` then encodes the two sides apart.
    With `decode`, a pair gets a caveat if its sides, encoded apart, don't spell the joined text.
    """
    distinct = list(dict.fromkeys(pairs))
    heads = list(dict.fromkeys(context.rstrip() for context, _ in distinct if context))
    contexts = dict(zip(heads, encode(heads, None), strict=True))
    split: dict[tuple[str, str], TokenPair] = {}
    for start in range(0, len(distinct), _TEXTS_AT_ONCE):
        batch = distinct[start : start + _TEXTS_AT_ONCE]
        joinable = [pair for pair in batch if pair[0] and causal]
        joined = encode(["".join(pair) for pair in joinable], None)
        for pair, whole in zip(joinable, joined, strict=True):
            context = contexts[pair[0].rstrip()]
            tail = whole[len(context) :]
            merged = bool(tail) and whole[: len(context)] != context
            caveats: tuple[str, ...] = ("exact_boundary",) if merged else ()
            if not tail or (merged and exact_boundary):
                tail = _encode_mid_text(_tail(*pair), pair[0].rstrip()[-1:], encode)
                altered = decode and decode(context + tail) != decode(whole)
                caveats += (ALTERED_AT_JOIN,) if altered else ()
            split[pair] = TokenPair(context or [prefix_token_id], tail, caveats)
    apart = [pair for pair in distinct if pair not in split]
    tails = encode([_tail(*pair) for pair in apart], False)
    for pair, tail in zip(apart, tails, strict=True):
        if pair[0]:
            split[pair] = TokenPair(contexts[pair[0].rstrip()] or [prefix_token_id], tail)
        else:
            split[pair] = TokenPair(
                [prefix_token_id], tail[1:] if tail[:1] == [prefix_token_id] else tail
            )
    return [split[pair] for pair in pairs]


def _tail(context: str, continuation: str) -> str:
    """Trailing whitespace belongs to the continuation, as it would to the next word's token."""
    return context[len(context.rstrip()) :] + continuation


def _encode_mid_text(text: str, preceding: str, encode: EncodeMany) -> list[int]:
    """Encode after an anchor, and drop that: sentencepiece puts a space before a text's start."""
    if not text:
        return []
    for anchor in ("\n", ".", preceding):
        head, whole = encode([anchor, anchor + text], False)
        if head and len(whole) > len(head) and whole[: len(head)] == head:
            return whole[len(head) :]
    return encode([text], False)[0]


def fit_pair(pair: TokenPair, max_tokens: int) -> TokenPair | None:
    """Drop the context's start until both sides total `max_tokens`. None if no context is left."""
    room = max_tokens - len(pair.continuation)
    if room < 1:
        return None
    if len(pair.context) <= room:
        return pair
    return pair._replace(context=pair.context[-room:], truncated=True)


def rolling_windows(tokens: list[int], prefix_token_id: int, window: int) -> Iterator[TokenPair]:
    """Score each token once, `window` at a time. A short last block gets the most context."""
    sequence = [prefix_token_id, *tokens]
    for start in range(1, len(sequence), window):
        end = min(start + window, len(sequence))
        yield TokenPair(sequence[max(end - window - 1, 0) : start], sequence[start:end])


class FittedPrompt(NamedTuple):
    tokens: list[int]
    budget: int  # the most tokens to generate
    truncated: bool


def check_budget(budget: int | None, window: int) -> None:
    if budget is not None and budget >= window:
        raise UsageError(
            f"max_gen_toks={budget} leaves no room for a prompt in a window of {window} tokens. "
            "Lower it with --gen_kwargs max_gen_toks=..., or raise the model's max_length."
        )


def fit_prompt(tokens: list[int], budget: int | None, window: int) -> FittedPrompt:
    """Keep the prompt's end, to leave room for the budget. None takes the room that is left."""
    check_budget(budget, window)
    room = max(window - (budget or 1), 1)
    kept = tokens[-room:] if len(tokens) > room else tokens
    return FittedPrompt(kept, budget or max(window - len(kept), 1), len(kept) < len(tokens))


def select_chat_template(tokenizer: Any, name: str | None = None) -> str | None:
    """A template's source, or None if there is none. A lone template answers to any name."""
    templates = getattr(tokenizer, "chat_template", None)
    if not isinstance(templates, Mapping):
        return str(templates) if templates else None
    name = name or "default"
    if name not in templates:
        raise UsageError(
            f"The tokenizer has no chat template named {name!r}.{did_you_mean(name, templates)} "
            f"Give --apply_chat_template one of: {', '.join(sorted(templates))}."
        )
    return str(templates[name])


def _pin_date(template: str, now: datetime) -> str:
    """Write the date into the source, since a template may be given plain data only."""
    return _DATE_CALL.sub(lambda call: json.dumps(now.strftime(call["format"])), template)


class ChatRenderer:
    """Turns messages into text. `arguments` are the template's own, such as `enable_thinking`."""

    def __init__(
        self,
        tokenizer: Any,
        arguments: Mapping[str, Any] | None = None,
        corrections: Corrections | None = None,
    ) -> None:
        self._tokenizer = tokenizer
        self._arguments = dict(arguments or {})
        self._keeps_system = (corrections or Corrections()).on("keep_system_turn")

    def render_chat(self, chat: Chat, template: str | None, now: datetime) -> str:
        messages = [message._asdict() for message in chat]
        return self.render(messages, chat[-1].role != "assistant", template=template, now=now)

    def render(
        self,
        messages: Sequence[Mapping[str, str]],
        add_generation_prompt: bool = True,
        *,
        template: str | None = None,
        now: datetime | None = None,
    ) -> str:
        """Without a generation prompt, the last turn stays open. `now` pins the date shown."""
        options: dict[str, Any] = {
            "chat_template": select_chat_template(self._tokenizer, template),
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": not add_generation_prompt,
            **self._arguments,
        }
        if options["chat_template"] is None:
            raise UsageError(
                f"The tokenizer of {self._tokenizer.name_or_path!r} has no chat template. "
                "Drop --apply_chat_template, or name a tokenizer that has one with tokenizer=..."
            )
        if now:
            options["chat_template"] = _pin_date(options["chat_template"], now)
        try:
            return self._render(messages, options)
        except (TemplateError, ValueError) as error:
            raise UsageError(f"The model's chat template refused a prompt: {error}") from error

    def _render(self, messages: Sequence[Mapping[str, str]], options: Mapping[str, Any]) -> str:
        def apply(turns: Sequence[Mapping[str, str]]) -> str:
            return str(self._tokenizer.apply_chat_template(list(turns), tokenize=False, **options))

        system = [message["content"] for message in messages if message["role"] == "system"]
        others = [message for message in messages if message["role"] != "system"]
        if not (system and others):
            return apply(messages)
        with suppress(TemplateError):
            text = apply(messages)
            # Some templates skip the turn without a word.
            if system[0].strip() in text or text != apply(others):
                return text
        if self._keeps_system:
            others[0] = {**others[0], "content": "\n\n".join([*system, others[0]["content"]])}
        return SystemlessChat(apply(others))
