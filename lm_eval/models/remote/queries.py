"""Decides what a call sends: its settings, and its chat in a form that every provider accepts.

Only the request is changed. An episode keeps what the model and its tools really said.
"""

import json
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.core.records import (
    BUDGET_KEYS,
    IMAGE_MARKER,
    Chat,
    EncodedImage,
    Generation,
    Message,
    Prompt,
    Request,
    Tool,
    ToolCall,
)
from lm_eval.core.secrets import without_secrets
from lm_eval.models.images import ImageRules
from lm_eval.models.remote import (
    GenerationQuery,
    Json,
    PartialChoice,
    PreparedRequest,
    as_chat,
    as_messages,
)

DEFAULT_SEED = 1234
LIMIT_FIELDS = (*BUDGET_KEYS, "max_output_tokens")
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p")
OPEN_TURN = "gen_prefix"  # stands for a closing assistant turn, which is no field of its own
# How vLLM and SGLang are told to continue that turn.
CONTINUE_FIELDS = {"continue_final_message": True, "add_generation_prompt": False}
_GO_TOGETHER = {
    "stream": ("stream_options",),
    "temperature": _SAMPLING_FIELDS,
    OPEN_TURN: tuple(CONTINUE_FIELDS),
}
_OWN_SAMPLING = {"do_sample": True, "temperature": None}

NO_REPLY, _NO_RESULT = "(no reply)", "(no result)"
_LONGEST_NAME = 64
_UNNAMED = "unreadable_call"
_IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")

TEXT_FIELDS = ("reasoning_content", "reasoning")
VERBATIM_FIELDS = ("reasoning_details", "extra_content")
# What Google says to send for a call that its model didn't make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def build_query(
    batch: Sequence[PreparedRequest], stops: list[str], can_be_greedy: bool, rules: ImageRules
) -> GenerationQuery:
    """The requests of a batch share their settings, and a chat is alone in its batch."""
    item, prompts = batch[0], [each.prompt for each in batch]
    names, images = names_to_send(item.tools), item.request.images
    if isinstance(chat := item.prompt, tuple) and (
        item.is_step or any(turn.calls or turn.role == "tool" for turn in chat)
    ):
        prompts = [tuple(_turns_to_send(chat, names))]
    return GenerationQuery(
        prompts,
        item.max_tokens,
        stops,
        temperature_of(item.generation) if can_be_greedy else None,
        item.seed,
        without(item.generation.extra, {"seed"} if can_be_greedy else {"seed", "temperature"}),
        _messages_with_images(prompts[0], images, rules) if images else None,
        [{**tool, "name": names[tool["name"]]} for tool in item.tools],
        item.request.keeps_prompt,
    )


# Settings


def temperature_of(generation: Generation) -> float | None:
    """An API has no `do_sample`, so upstream sends the temperature whatever that says."""
    return float(generation.written.get("temperature") or 0) or generation.temperature


def seed_of(request: Request, generation: Generation, default: int | None) -> int:
    chosen = generation.extra.get("seed", default)
    if not isinstance(chosen, int | None):
        raise UsageError(f"seed must be a whole number, not {chosen!r}.")
    if temperature_of(generation) != 0:
        # One fixed seed would make every repeat the same draw.
        return (request.seed + (chosen or 0)) % 2**31
    return DEFAULT_SEED if chosen is None else chosen


def settings_in_effect(
    settings: Json, generation: Generation, extra_body: Json, can_be_greedy: bool, refused: Set[str]
) -> Json:
    temperature = temperature_of(generation)
    settings = settings | {"do_sample": temperature != 0, "temperature": temperature}
    if not can_be_greedy:
        settings = without(settings, {"temperature"}) | _OWN_SAMPLING
    settings |= without_secrets(extra_body)
    if extra_body.get("temperature") == 0:
        settings["do_sample"] = False
    refused = refused & set(_SAMPLING_FIELDS)
    return without(settings, refused) | (_OWN_SAMPLING if "temperature" in refused else {})


def check_settings(requests: Sequence[Request], extra_body: Json) -> None:
    for generation, has_tools in {(r.generation, bool(r.tools)) for r in requests if r.generation}:
        fields = {**generation.extra, **extra_body}
        if has_tools and "tools" in fields:
            raise UsageError("The task has its own tools: give none in --gen_kwargs or extra_body.")
        if fields.get("n") not in (None, 1):
            raise UsageError("With n above 1 only one reply would be scored. Use --repeats.")
        try:
            json.dumps(fields)
        except (TypeError, ValueError) as error:
            raise UsageError(f"A generation setting can't be sent as JSON: {error}.") from error


def ends_in_open_turn(body: Mapping[str, Any]) -> bool:
    turns = body.get("messages") or []
    return len(turns) > 1 and isinstance(turns[-1], dict) and turns[-1].get("role") == "assistant"


def without(body: Mapping[str, Any], names: Set[str]) -> Json:
    """Return a request body without these fields, and without those that depend on them."""
    gone = {*names, *(other for name in names for other in _GO_TOGETHER.get(name, ()))}
    kept = {name: value for name, value in body.items() if name not in gone}
    if "max_tokens" in names and "max_tokens" in body:
        kept.setdefault("max_completion_tokens", body["max_tokens"])
    if OPEN_TURN in names and ends_in_open_turn(body):
        kept["messages"] = body["messages"][:-1]
    return kept


# Tools, calls and images


def names_to_send(tools: Sequence[Tool]) -> dict[str, str]:
    """From each tool's name to one that providers allow, and that no other tool has."""
    names = [tool["name"] for tool in tools]
    sent = {name: name for name in names if _allowed(name) == name}
    for name in (name for name in names if name not in sent):
        endings = (f"_{n}" if n > 1 else "" for n in count(1))
        options = (_allowed(name)[: _LONGEST_NAME - len(end)] + end for end in endings)
        sent[name] = next(option for option in options if option not in sent.values())
    return sent


def well_formed(text: str) -> str:
    """Join a surrogate pair that a stream split, and replace a lone half, which UTF-8 lacks."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _turns_to_send(chat: Chat, names: Mapping[str, str]) -> Iterator[Message]:
    """Every call gets a name, an object of arguments, an id of its own and a result."""
    used = set[str]()
    waiting: dict[str, str | None] = {}  # the ids of calls: from that sent to that written
    for place, turn in enumerate(chat):
        role, text = turn.role, well_formed(turn.content)
        if role == "tool" and waiting:
            ids, written = list(waiting), list(waiting.values())
            sent = ids[written.index(turn.call_id) if turn.call_id in written else 0]
            del waiting[sent]
            yield Message(role, text, (), sent)
            continue
        for sent in waiting:
            yield Message("tool", _NO_RESULT, (), sent)
        waiting, calls = {}, []
        for call in turn.calls:
            sent = call.id if call.id and call.id not in used else f"sent{len(used):05}"
            used.add(sent)
            waiting[sent], name = call.id, names.get(call.name) or _allowed(call.name)
            calls.append(ToolCall(sent, name, _arguments(call)))
        is_open = role == "assistant" and place == len(chat) - 1
        if not (calls or text.strip() or is_open or role == "system"):
            text = NO_REPLY
        role = "user" if role == "tool" else role  # a log may hold a result without its call
        yield Message(role, text, tuple(calls), None, turn.reasoning, turn.reasoning_state)


@lru_cache(maxsize=2**10)
def _allowed(name: str) -> str:
    """Gemini also wants a letter or an underscore first."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)[:_LONGEST_NAME] or _UNNAMED


@lru_cache(maxsize=2**13)  # each step sends all the earlier calls again
def _arguments(call: ToolCall) -> str:
    if (parsed := call.parsed) is not None:
        # Python reads NaN and half a surrogate pair, which no server does.
        with suppress(ValueError):
            json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
            return call.arguments.strip() or "{}"
    return json.dumps({"unreadable": well_formed(call.arguments)}, ensure_ascii=False)


def _messages_with_images(
    prompt: Prompt | list[int], images: Sequence[EncodedImage], rules: ImageRules
) -> list[Json]:
    """Return a chat in OpenAI's format, where a turn that has images is a list of parts."""

    def as_json(part: str | int) -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        media_type, data = rules.file_to_send(images[part], _IMAGE_TYPES)
        url = f"data:{media_type};base64,{b64encode(data).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}

    messages = as_messages(prompt)
    for turn, parts in zip(messages, rules.place([m["content"] for m in messages]), strict=True):
        texts = [part for part in parts if isinstance(part, str)]
        turn["content"] = "".join(texts) if texts == parts else list(map(as_json, parts))
    return messages


def check_image_markers(request: Request) -> None:
    turns = as_chat(request.prompt)
    markers = [turn.role for turn in turns for _ in range(turn.content.count(IMAGE_MARKER))]
    if markers != ["user"] * len(request.images):
        raise UsageError(
            f"Document {request.id.doc_id} of {request.id.task or 'the requests'} needs one "
            f"{IMAGE_MARKER} for each image, and all in the user's turns: an API takes no image "
            "in a description or an answer."
        )


# Reasoning, for a server of OpenAI's format. The format has no field for it, and a server may
# refuse any but its own, so it goes back as it came. A turn's `reasoning_state` has:
# - `field`: where the reasoning's text goes, which DeepSeek and Kimi require;
# - `reasoning_details`: OpenRouter's blocks, some of them signed;
# - `extra_content`, and the same for each of its `calls`: Gemini's thought signatures.


def keep_reasoning(message: Json, choice: PartialChoice) -> None:
    """`message` is a whole one, or a piece of a stream."""
    state = choice.reasoning_state
    if field := next((name for name in TEXT_FIELDS if message.get(name)), None):
        state["field"] = field
    if message.get("extra_content"):
        state["extra_content"] = message["extra_content"]
    for piece in message.get("reasoning_details") or ():
        _add_detail(state.setdefault("reasoning_details", []), piece)


def hand_back(turn: Message, sent: Json) -> None:
    if not turn.reasoning_state:
        return
    state = json.loads(turn.reasoning_state)
    sent |= {name: state[name] for name in VERBATIM_FIELDS if name in state}
    if "field" in state and "reasoning_details" not in state:
        sent[state["field"]] = turn.reasoning or " "  # Kimi takes an empty one for missing
    for place, call in enumerate(sent.get("tool_calls", ())):
        if extra := state.get("calls", {}).get(str(place)):
            call["extra_content"] = extra


def with_stand_ins(chat: Chat, demand: str) -> Chat:
    """Fill in what the server demands of turns that have no reasoning, such as those of a log."""
    wants_text = "reasoning_content" in demand
    stand_in: Json = {"field": TEXT_FIELDS[0]} if wants_text else {"calls": {"0": _NO_SIGNATURE}}

    def filled(turn: Message) -> Message:
        state = stand_in | json.loads(turn.reasoning_state or "{}")
        return turn._replace(reasoning_state=json.dumps(state))

    return tuple(filled(turn) if turn.role == "assistant" else turn for turn in chat)


def _add_detail(blocks: list[Json], piece: Json) -> None:
    """A stream splits a block's text, and its signature holds only for the whole."""
    last = blocks[-1] if blocks else {}
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if key and is_same and not (last.get("signature") and piece.get(key)):
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        blocks.append(dict(piece))
