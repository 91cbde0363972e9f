"""Requests to a model, the images that they carry, its replies, and how replies are stored."""

import hashlib
import json
import secrets
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from io import BytesIO
from itertools import compress
from operator import attrgetter, is_not
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeGuard

from lm_eval.core.errors import UsageError, require
from lm_eval.core.notices import code_of

if TYPE_CHECKING:
    from PIL.Image import Image

DEFAULT_MAX_TOKENS = 256
BUDGET_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")


@dataclass(frozen=True, slots=True, eq=False)
class Generation:
    """A task's `generation_kwargs`, read once. A task's requests share one object."""

    stops: tuple[str, ...]
    max_tokens: int | None  # None is `auto`: what the prompt leaves of the window
    do_sample: bool
    temperature: float | None  # 0 when greedy; None leaves it to the model
    extra: Mapping[str, Any]  # top_p, num_beams and the like, for the backend to interpret
    written: Mapping[str, Any]  # as the task and the user gave them
    has_tasks_budget: bool = False  # and not the user's, so reasoning may get room beside it

    @property
    def may_sample(self) -> bool:
        """An API samples at any temperature above 0, whatever `do_sample` says."""
        return bool(self.do_sample or self.written.get("temperature"))

    @classmethod
    def from_kwargs(
        cls, written: Mapping[str, Any], has_tasks_budget: bool = False
    ) -> "Generation":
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
        budget = _read_budget(budget)
        return cls(stops, budget, do_sample, temperature, extra, dict(written), has_tasks_budget)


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


Doc = dict[str, Any]
RequestKind = Literal["loglikelihood", "loglikelihood_rolling", "generate_until"]
# "window" is for a request that `keeps_prompt`, and whose prompt leaves no room for a reply.
FinishReason = Literal["stop", "length", "blocked", "tool_calls", "window"]
CALLED_A_TOOL = "the model called a tool, and the task has no doc_to_tools"
Tool = dict[str, Any]  # its name, its description, and its parameters as a JSON Schema


class ToolCall(NamedTuple):
    id: str | None
    name: str  # empty if the call could not be read
    arguments: str  # as the model wrote them, usually JSON

    @property
    def parsed(self) -> dict[str, Any] | None:
        """The arguments, or None if the call is malformed."""
        with suppress(ValueError, RecursionError):
            arguments = json.loads(self.arguments.strip() or "{}")
            if self.name and isinstance(arguments, dict):
                return arguments
        return None


class Message(NamedTuple):
    role: str  # system, user, assistant or tool
    content: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # of the call that a tool's turn answers
    reasoning: str | None = None
    reasoning_state: str | None = None  # see `Reply`

    def as_dict(self) -> dict[str, Any]:
        """In OpenAI's form, which logs, chat templates and our own files all use."""
        turn: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.calls:
            turn["tool_calls"] = [
                {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id_, name, arguments in self.calls
            ]
        if self.call_id:
            turn["tool_call_id"] = self.call_id
        if self.reasoning:
            turn["reasoning_content"] = self.reasoning
        if self.reasoning_state:
            turn["reasoning_state"] = self.reasoning_state
        return turn

    @classmethod
    def from_dict(cls, turn: Mapping[str, Any]) -> "Message":
        calls = (ToolCall(call["id"], **call["function"]) for call in turn.get("tool_calls", ()))
        return cls(turn["role"], turn["content"], tuple(calls), *map(turn.get, _TEXTS))


_TEXTS = ("tool_call_id", "reasoning_content", "reasoning_state")


# A chat that ends in an assistant turn is open: the model continues that turn.
Chat = tuple[Message, ...]
Prompt = str | Chat


def prompt_key(prompt: Prompt) -> Any:
    """The JSON that saved replies are keyed by. A plain turn is only its role and its text."""
    return prompt if isinstance(prompt, str) else [m if any(m[2:]) else m[:2] for m in prompt]


class EncodedImage(NamedTuple):
    """An image file's content."""

    data: bytes
    media_type: str
    width: int
    height: int

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


class RequestId(NamedTuple):
    task: str
    doc_id: int
    position: int = 0  # among the document's requests, such as its choices
    draw: int = 0  # among the repeats of one request


# Requests and replies are never changed. They aren't frozen, since that makes them slow to build.
@dataclass(slots=True, eq=False)
class Request:
    """One question to a model. Compared and hashed by identity, which is cheap."""

    id: RequestId
    kind: RequestKind
    prompt: Prompt  # for loglikelihood_rolling, the text to score
    continuation: str = ""  # loglikelihood only
    generation: Generation | None = None  # generate_until only
    seed: int = 0  # differs between documents and draws, and never depends on neighbours
    doc: Doc | None = None  # upstream-style models may look at it
    images: tuple[EncodedImage, ...] = ()  # one for each `<image>` in the task's prompt, in order
    continuation_tokens: int | None = None  # counted only for a task that scores per token
    tools: tuple[Tool, ...] = ()  # a prompt that is text shows them already
    keeps_prompt: bool = False  # the reply's budget shrinks to fit the window, and never the prompt

    @property
    def prompt_length(self) -> int:
        """The prompt's length in characters."""
        prompt = self.prompt
        return len(prompt) if isinstance(prompt, str) else sum(len(m.content) for m in prompt)

    def __reduce__(self) -> tuple[Any, ...]:
        """Several times as quick as a dataclass's own pickling."""
        return Request, _fields_of_request(self)


_fields_of_request = attrgetter(*(each.name for each in fields(Request)))


class Timing(NamedTuple):
    """Seconds on the wire. Time spent in our own queue is in none of them."""

    latency: float  # of the successful attempt
    with_retries: float  # with the failed attempts and the waits after them
    first_token: float | None = None  # known only for a streamed reply
    attempts: int = 1

    @classmethod
    def total(cls, timings: "list[Timing]") -> "Timing | None":
        """The timing of calls that followed one another, each of them needed."""
        if not timings:
            return None
        latencies, with_retries, first_tokens, attempts = zip(*timings, strict=True)
        retries = sum(attempts) - len(attempts)
        return cls(sum(latencies), sum(with_retries), first_tokens[0], 1 + retries)


@dataclass(slots=True, unsafe_hash=True)
class Reply:
    """A model's answer to one request. With an `error`, there is no value."""

    # By kind: (log-probability, is greedy), a log-probability, or the answer's text.
    value: tuple[float, bool] | float | str | None = None
    reasoning: str | None = None
    reasoning_unfinished: bool = False
    finish_reason: FinishReason | None = None
    truncated: bool = False  # the start of the prompt was dropped to fit the window
    tokens_in: int | None = None
    tokens_out: int | None = None  # as billed, so reasoning included
    timing: Timing | None = None
    logprob: float | None = None  # of a generated text, where calibration asked for it
    served_model: str | None = None
    system_fingerprint: str | None = None  # the server's name for its weights and set-up
    caveats: tuple[str, ...] = ()  # codes of notices; the summary counts the documents of each
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning_state: str | None = None  # what a provider needs back with the turn, as its JSON
    episode: "Episode | None" = None  # where this is the last reply of one, with all its usage
    unscored: str | None = None  # why it counts in no score, though it is paid for and saved
    error: str | None = None
    context: tuple[str, ...] = ()  # the passages that an application retrieved for it
    cost_usd: float | None = None  # where an application or a log states it
    tokens_cached: int = 0  # of those in: read from the provider's cache
    tokens_cache_written: int = 0  # of those in: written to it

    @property
    def failure(self) -> str | None:
        """Why there is no answer to score, if there is none."""
        return self.error or self.unscored

    def __reduce__(self) -> tuple[Any, ...]:
        return Reply, _fields_of_reply(self)


def billed_tokens(counted: Any) -> tuple[int, ...]:
    """The arguments of `Backend.cost` for a reply, or for a response with the same counts."""
    tokens_in, tokens_out = int(counted.tokens_in or 0), int(counted.tokens_out or 0)
    if not (counted.tokens_cached or counted.tokens_cache_written):
        return tokens_in, tokens_out
    written = min(int(counted.tokens_cache_written), tokens_in)
    return tokens_in, tokens_out, min(int(counted.tokens_cached), tokens_in - written), written


@dataclass(frozen=True, slots=True)
class Episode:
    """A conversation with a model, from its task's prompt to its end."""

    messages: Chat
    opening: int  # how many of the messages came before the model's first
    ending: str  # why it ended; see docs/agents.md
    outcome: Any = field(default=None, hash=False)  # the JSON that the environment finished with
    steps: tuple[Reply, ...] = ()  # the usage and timing of each of the model's replies
    reply: Any = None  # for a scorer: the last reply, as the task's filters left it

    @property
    def calls(self) -> list[ToolCall]:
        """All that the model made."""
        return [call for message in self.messages[self.opening :] for call in message.calls]

    @property
    def turns(self) -> list[Chat]:
        """For each of the user's turns, what the model and its tools said after it."""
        turns: list[Chat] = [()]
        for message in self.messages[self.opening :]:
            if message.role == "user":
                turns.append(())
            else:
                turns[-1] += (message,)
        return turns


_DEFAULTS = {each.name: each.default for each in fields(Reply)}
_fields_of_reply = attrgetter(*_DEFAULTS)


def reply_to_json(reply: Reply) -> dict[str, Any]:
    """Only the fields that are set, so that a field added later changes no stored reply."""
    is_set = map(is_not, _fields_of_reply(reply), _DEFAULTS.values())
    stored = {name: getattr(reply, name) for name in compress(_DEFAULTS, is_set)}
    if reply.timing:
        stored["timing"] = reply.timing._asdict()
    if reply.tool_calls:
        stored["tool_calls"] = [call._asdict() for call in reply.tool_calls]
    if episode := reply.episode:
        stored["episode"] = {
            "messages": [message.as_dict() for message in episode.messages],
            "opening": episode.opening,
            "ending": episode.ending,
            "outcome": episode.outcome,
            "steps": list(map(reply_to_json, episode.steps)),
        }
    return stored


def reply_from_json(stored: Mapping[str, Any]) -> Reply:
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
    timing = Timing(**stored["timing"]) if "timing" in stored else None
    known: dict[str, Any] = {name: values[name] for name in values.keys() & _DEFAULTS.keys()}
    if "caveats" in known:
        known["caveats"] = tuple(map(code_of, known["caveats"]))
    if "tool_calls" in known:
        known["tool_calls"] = tuple(ToolCall(**call) for call in known["tool_calls"])
    if episode := known.get("episode"):
        messages = tuple(map(Message.from_dict, episode["messages"]))
        steps = tuple(map(reply_from_json, episode["steps"]))
        known["episode"] = Episode(**{**episode, "messages": messages, "steps": steps})
    return Reply(**{**known, "timing": timing})


def drawn_seed() -> int:
    """For a call that names no seed. It follows `torch.manual_seed`, and differs each time."""
    torch = sys.modules.get("torch")
    return int(torch.randint(2**31, (), device="cpu")) if torch else secrets.randbits(31)


def request_seed(run_seed: int, request_id: RequestId) -> int:
    """A seed of 31 bits, which every API accepts."""
    digest = hashlib.sha256(repr((run_seed, *request_id)).encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1


# Between encoded images and Pillow's, which users' code expects

IMAGE_MARKER = "<image>"
# Not all that Pillow reads: for EPS it would run Ghostscript on a data set's bytes.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP", "TIFF", "PPM", "JPEG2000")
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
_ORIENTATION_TAG = 0x0112
# An attribute, because `info` is handed on to an image's crops and resized copies.
_SOURCE = "_lm_eval_source"


def is_pillow_image(value: Any) -> TypeGuard["Image"]:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def open_image(data: bytes) -> "Image":
    """Upright, as `datasets` gives it. Its pixels are decoded only when something reads them."""
    image = _open(data)
    if "exif" in image.info and image.getexif().get(_ORIENTATION_TAG, 1) != 1:
        image = require("PIL.ImageOps", extra="images").exif_transpose(image)
    setattr(image, _SOURCE, data)
    return image


def read_image(data: bytes) -> EncodedImage:
    """Decodes it once, so that a file which was cut short is found before any model loads."""
    image = _open(data)
    try:
        image.load()
    except Exception as error:  # each decoder has its own
        raise UsageError(f"it is damaged ({error})") from error
    # A camera's MPO file is a JPEG with more pictures after it.
    media_type = f"image/{str(image.format).lower().replace('mpo', 'jpeg')}"
    return EncodedImage(data, media_type, *image.size)


def bytes_of(image: "Image") -> bytes:
    """The file that it came from, if it still shows the same. Otherwise a PNG."""
    with suppress(OSError, UsageError):
        if (data := getattr(image, _SOURCE, None)) and _is_unread(image):
            return bytes(data)
        data = data or Path(getattr(image, "filename", "")).read_bytes()
        if _pixels(open_image(data)) == _pixels(image):
            return data
    return as_png(image)


def as_png(image: "Image") -> bytes:
    file = BytesIO()
    (image if image.mode in _PNG_MODES else image.convert("RGB")).save(file, "PNG")
    return file.getvalue()


def _open(data: bytes) -> "Image":
    pillow = require("PIL.Image", extra="images")
    try:
        image: Image = pillow.open(BytesIO(data), formats=_FORMATS)
    except pillow.UnidentifiedImageError as error:
        raise UsageError(f"its format is none of {', '.join(_FORMATS)}") from error
    except Exception as error:
        raise UsageError(f"it can't be opened ({error})") from error
    return image


def _is_unread(image: "Image") -> bool:
    return bool(getattr(image, "tile", None)) and image.tell() == 0


def _pixels(image: "Image") -> tuple[Any, ...]:
    return image.mode, image.size, image.getpalette(), image.tobytes()
