"""Text to tokens by upstream's rules, for any backend with a Hugging Face tokenizer.

Nothing here needs weights, and every limit is a parameter, because backends differ in them.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from jinja2 import TemplateError

from lm_eval.core.corrections import Corrections, TouchedChat
from lm_eval.core.errors import UsageError, did_you_mean, first_line, flags, require
from lm_eval.core.records import Chat
from lm_eval.models.cuts import Cuts, find_cuts

# Texts and `add_special_tokens` (None: the model's own rule) to one list of tokens for each.
EncodeMany = Callable[[Sequence[str], bool | None], list[list[int]]]
# Upstream's form: the two texts (None for a rolling window), and the tokens of each.
TokenRequest = tuple[tuple[str, str] | None, list[int], list[int]]

ALTERED_AT_JOIN = "altered_at_join"
_DATE_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])(?P<format>[^"'\\]*)\1\s*\)""")
_TEXTS_AT_ONCE = 512  # enough to fill the tokenizer's threads, without holding every encoding
_WORTH_CUTTING = 100_000  # characters; with fewer, reading the tokenizer's rules takes longer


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
        raise UsageError(
            f"Can't load the tokenizer of {name!r}: {first_line(error)} "
            "Name another with tokenizer=..."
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
        self,
        texts: Sequence[str],
        add_special_tokens: bool | None = None,
        cuts: Cuts | None = None,
    ) -> list[list[int]]:
        """Encode for scoring. Equal texts are encoded once, and share their list."""
        if add_special_tokens is not None:
            return self._encode(texts, add_special_tokens, (), cuts)
        return self._encode(texts, self._add_special, self._openings(), cuts)

    def encode_prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode for generation by a causal model. An empty prompt becomes the prefix token."""
        encoded = self._encode(texts, self._add_special, (self.tokenizer.bos_token,), None)
        return [tokens or [self.prefix_token_id] for tokens in encoded]

    def split_pairs(self, pairs: Sequence[tuple[str, str]], **options: Any) -> list[TokenPair]:
        """`split_pairs`, without encoding a context again for each of its continuations."""
        cuts = self._cuts_for(context for context, _ in pairs)
        # Whether a text starts with one of these must be settled before its first cut.
        settled = all(" " not in (opening or "") for opening in self._openings())
        shorten = cuts.shorten if cuts and settled else None
        encode = partial(self.encode_many, cuts=cuts)
        return split_pairs(pairs, encode, self.prefix_token_id, shorten=shorten, **options)

    def _openings(self) -> tuple[str | None, ...]:
        return self.tokenizer.decode(self.prefix_token_id), self.tokenizer.bos_token

    def _cuts_for(self, texts: Iterable[str]) -> Cuts | None:
        """Found anew each time, since a caller may have changed the tokenizer."""
        return find_cuts(self.tokenizer) if sum(map(len, texts)) >= _WORTH_CUTTING else None

    def _encode(
        self,
        texts: Sequence[str],
        add_special: bool,
        unless_opening: Sequence[str | None],
        cuts: Cuts | None,
    ) -> list[list[int]]:
        openings = tuple(opening for opening in unless_opening if opening)
        groups: dict[bool, list[str]] = {True: [], False: []}
        for text in dict.fromkeys(texts):
            groups[add_special and not text.startswith(openings)].append(text)
        cuts = cuts or self._cuts_for(texts)
        encode = cuts.encode if cuts else self._encode_whole
        encoded: dict[str, list[int]] = {}
        for special, group in groups.items():
            encoded.update(zip(group, encode(group, special), strict=True))
        return [encoded[text] for text in texts]

    def _encode_whole(self, texts: Sequence[str], add_special: bool) -> list[list[int]]:
        options = {"add_special_tokens": add_special, "return_attention_mask": False}
        encoded = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            encoded += self.tokenizer(batch, verbose=False, **options)["input_ids"]
        return encoded


class _Join(NamedTuple):
    """All that a causal continuation's tokens depend on."""

    head: str  # the context without its trailing whitespace, or a stand-in for that
    preceding: str  # the context's last visible character
    tail: str


def split_pairs(
    pairs: Sequence[tuple[str, str]],
    encode: EncodeMany,
    prefix_token_id: int,
    *,
    decode: Callable[[list[int]], str] | None = None,
    causal: bool = True,
    exact_boundary: bool = False,
    shorten: Callable[[str, str], str] | None = None,
) -> list[TokenPair]:
    """Tokenise each `(context, continuation)`. Only an empty continuation gives no tokens.

    A causal continuation is the joined text's tokens less as many as the context has alone. That
    loses text when a token spans the join; `exact_boundary` then encodes the two sides apart.
    With `decode`, a pair gets a caveat if its sides, encoded apart, don't spell the joined text.
    """
    heads = {context: context.rstrip() for context in {context: None for context, _ in pairs}}
    joins = []
    for context, continuation in pairs:
        head = heads[context]
        # Trailing whitespace belongs to the continuation, as it would to the next word's token.
        tail = context[len(head) :] + continuation
        joins.append(_Join(shorten(head, tail) if shorten else head, head[-1:], tail))
    asked = list(zip(pairs, joins, strict=True))
    joined = list({join: None for (context, _), join in asked if context and causal})
    apart = list({join.tail: None for (context, _), join in asked if not (context and causal)})
    texts = [head for context, head in heads.items() if context] + [join.head for join in joined]
    distinct = list(dict.fromkeys(texts))
    encoded = dict(zip(distinct, encode(distinct, None), strict=True))
    tails = dict(_cut_joins(joined, encoded, encode, decode, exact_boundary))
    alone = dict(zip(apart, encode(apart, False), strict=True))
    split = []
    for (context, _), join in asked:
        if context:
            tokens, caveats = tails[join] if causal else (alone[join.tail], ())
            split.append(TokenPair(encoded[heads[context]] or [prefix_token_id], tokens, caveats))
        else:
            tokens = alone[join.tail]
            tokens = tokens[1:] if tokens[:1] == [prefix_token_id] else tokens
            split.append(TokenPair([prefix_token_id], tokens))
    return split


def _cut_joins(
    joins: Sequence[_Join],
    heads: Mapping[str, list[int]],
    encode: EncodeMany,
    decode: Callable[[list[int]], str] | None,
    exact_boundary: bool,
) -> Iterator[tuple[_Join, tuple[list[int], tuple[str, ...]]]]:
    """Each continuation's tokens and caveats."""
    for start in range(0, len(joins), _TEXTS_AT_ONCE):
        batch = joins[start : start + _TEXTS_AT_ONCE]
        joined = encode([join.head + join.tail for join in batch], None)
        for join, whole in zip(batch, joined, strict=True):
            context = heads[join.head]
            tail = whole[len(context) :]
            merged = bool(tail) and whole[: len(context)] != context
            caveats: tuple[str, ...] = ("exact_boundary",) if merged else ()
            if not tail or (merged and exact_boundary):
                tail = _encode_mid_text(join.tail, join.preceding, encode)
                altered = decode and decode(context + tail) != decode(whole)
                caveats += (ALTERED_AT_JOIN,) if altered else ()
            yield join, (tail, caveats)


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
            f"Lower it with {flags().gen_kwargs} max_gen_toks=..., or raise the model's max_length."
        )


def fit_prompt(
    tokens: list[int],
    budget: int | None,
    window: int,
    longest: int | None = None,
    cut: str = "left",
    *,
    shrink_budget: bool = False,
) -> FittedPrompt:
    """Cut the prompt to leave room for the budget. A budget of None takes the room that is left.

    `longest` is a limit of the model's on the prompt alone. `cut` is left, middle or right.
    With `shrink_budget`, the prompt is cut only if it leaves no room at all.
    """
    if shrink_budget and budget:
        budget = max(min(budget, window - len(tokens)), 1)
    check_budget(budget, window)
    room, kept = max(min(window - (budget or 1), longest or window), 1), tokens
    if len(tokens) > room:
        head = {"left": 0, "middle": room // 2, "right": room}[cut]
        kept = tokens[:head] + tokens[len(tokens) - (room - head) :]
    return FittedPrompt(kept, budget or max(window - len(kept), 1), len(kept) < len(tokens))


def select_chat_template(tokenizer: Any, name: bool | str | None) -> str | None:
    """A template's source, or None if there is none. A lone template answers to any name."""
    templates = getattr(tokenizer, "chat_template", None)
    if not isinstance(templates, Mapping):
        return str(templates) if templates else None
    name = name if name and isinstance(name, str) else "default"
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

    @property
    def template_for_tools(self) -> str | None:
        templates = getattr(self._tokenizer, "chat_template", None)
        return "tool_use" if isinstance(templates, Mapping) and "tool_use" in templates else None

    def render_chat(self, chat: Chat, template: str | None, now: datetime) -> str:
        messages = [message.as_dict() for message in chat]
        return self.render(messages, chat[-1].role != "assistant", template=template, now=now)

    def render(
        self,
        messages: Sequence[Mapping[str, str]],
        add_generation_prompt: bool = True,
        *,
        template: str | None = None,
        now: datetime | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> str:
        """Without a generation prompt, the last turn stays open. `now` pins the date shown."""
        options: dict[str, Any] = {
            "chat_template": select_chat_template(self._tokenizer, template),
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": not add_generation_prompt,
            **self._arguments,
            **({} if tools is None else {"tools": tools}),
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
        except (TemplateError, TypeError, ValueError) as error:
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
        return TouchedChat.by("keep_system_turn", apply(others))
