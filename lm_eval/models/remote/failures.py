"""Classifies a server's errors by what should happen next."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from lm_eval.core.errors import flags
from lm_eval.models.remote import Json
from lm_eval.models.remote.queries import (
    LIMIT_FIELDS,
    OPEN_TURN,
    TEXT_FIELDS,
    VERBATIM_FIELDS,
    ends_in_open_turn,
)

KEY_HINT = "The server refused the API key."
RESUME_HINT = "The same command resumes the run."
UNFINISHED_STREAM = "The stream ended before the reply did."
TOOLS_HINT = (
    "Start vLLM with --enable-auto-tool-choice and --tool-call-parser, SGLang with "
    "--tool-call-parser, or llama-server with --jinja."
)

# A request means the same without these, since stops are also applied on our side.
_OPTIONAL_FIELDS = ("stream_options", "stream", "stop", "stop_sequences", "seed")


class FailureKind(Enum):
    THROTTLED = auto()  # all requests wait, and then fewer go at once
    SILENT = auto()  # try again, with fewer at once: the server may be queueing them
    TRANSIENT = auto()  # try again
    UNREACHABLE = auto()  # a wrong address, unless the server has answered before
    GARBLED = auto()  # not in this provider's format; fatal unless it has answered before
    DENIED = auto()  # a bad key, or, once the server has answered, a firewall refusing one prompt
    REJECTED = auto()  # this request can never succeed, but others may
    BLOCKED = auto()  # by a content filter, which counts as an empty answer
    CUT_OFF = auto()  # hidden reasoning used up the budget, which also counts as an empty answer
    FATAL = auto()  # every request would fail
    # For a call that `is_step` alone.
    TOO_LONG = auto()  # the prompt and the budget don't fit the window
    BAD_CALL = auto()  # the model wrote a call that the server couldn't parse
    WANTS_REASONING = auto()  # of an earlier turn
    REFUSES_REASONING = auto()


RETRIED = (
    FailureKind.THROTTLED,
    FailureKind.SILENT,
    FailureKind.TRANSIENT,
    FailureKind.UNREACHABLE,
)
_NEVER_RAN = (FailureKind.UNREACHABLE, FailureKind.THROTTLED, FailureKind.FATAL)
_MAY_HAVE_RUN = (FailureKind.BLOCKED, FailureKind.CUT_OFF, FailureKind.BAD_CALL)
_REFUSALS = {*range(300, 499), 503, 529} - {408}


@dataclass(eq=False)
class CallFailure(Exception):
    """One call's failure. By default no other attempt could succeed, but other calls may."""

    message: str
    kind: FailureKind = FailureKind.REJECTED
    wait: float | None = None  # the server's Retry-After
    field: str | None = None  # an optional one that the server objects to
    status: int | None = None  # of the HTTP response

    def __str__(self) -> str:
        return self.message

    @property
    def is_free(self) -> bool:
        """Whether the server certainly did no work that it could bill."""
        is_refusal = self.status in _REFUSALS and self.kind not in _MAY_HAVE_RUN
        return is_refusal or self.kind in _NEVER_RAN


# How servers word each kind of error.
_BLOCKED = re.compile(
    r"\b(content_filter|invalid_prompt|(bio|cyber)_policy|data_inspection_failed)\b"
    r"|content_?policy_?violation|prohibited_content|moderation_blocked|safety_check_type_"
    r"|content (management|filtering) policy|requires moderation|content exists risk"
    r"|(input|prompt|content) (was|is|has been) flagged|flagged.{0,60}(polic|safety|violat)"
    r"|(blocked|filtered|flagged|rejected|refused) (by|due to).{0,30}(moderation|content|safety)"
    r"|trigger.{0,30}content.(filter|policy)|content.filter.{0,12}triggered"
    r"|violat.{0,30}(content|usage|safety|moderation) (polic|guideline)|content policy violation",
    re.I,
)
_FILTER_IS_DOWN = re.compile(
    r"content_filter_error|(moderation|content.filter)[^.]{0,30}(timed out|timeout|unavailable)",
    re.I,
)
_TOO_LONG = re.compile(r"too long|context[_ ](length|window|size)|maximum model length", re.I)
# Stricter, since the episode is then scored. A tool's description can be too long as well.
_FILLS_WINDOW = re.compile(
    r"(prompt|input|conversation) (is |was )?too long|context[_ ](length|window|size|limit)"
    r"|maximum (model|prompt) length|input token count.{0,30}exceeds|model token limit"
    r"|reduce the length of the messages|range of input length|`inputs` (tokens \+|must have less)"
    r"|greater than max_model_len|supports at most \d+ completion tokens",
    re.I,
)
_BAD_CALL = re.compile(r"tool_use_failed|(failed to parse|error parsing) tool call", re.I)
_TOOL_USE = r"(tools|(tool|function)[ _](use|calling))\b(?!\.\w|\[)"
_NO_TOOLS = re.compile(
    rf"tool-call-parser|--jinja|support {_TOOL_USE}"
    rf"|\b{_TOOL_USE}[^.]{{0,40}}(not (\w+ )?(support|enabled|permitted)|unsupported)"
    rf"|(unsupported|unrecognized|unknown|unexpected)[\w ]{{0,30}}\W{{1,3}}{_TOOL_USE}",
    re.I,
)
_NO_REASONING = re.compile(
    r"(reasoning_content|thought.?signature).{0,60}(missing|must be passed)"
    r"|missing.{0,20}(reasoning_content|thought.?signature)",
    re.I,
)
_ABOUT_REASONING = re.compile(
    r"reasoning(?![_.]effort)|(extra|encrypted).content|signature|thinking\W+bl", re.I
)
_BUDGET_SPENT = re.compile(r"could not finish the message|output limit was reached", re.I)
_NO_FUNDS = re.compile(
    r"insufficient[_ ](quota|credit|balance|funds)|credit balance|billing_(hard|not|error)"
    r"|(spend|spending|usage) limit",
    re.I,
)
_NO_QUOTA = re.compile(
    r"quota.{0,40}(exceeded|exhausted|spent|used up|reached)"
    r"|(exceeded|exhausted|out of).{0,40}quota",
    re.I,
)
# Some services call a limit per minute a quota.
_PASSES_SOON = re.compile(r"per.?(min|sec)|(retry|try again) (in|after) \d|retryDelay", re.I)
# Google says this of a spent quota and of overload alike. Only waiting tells them apart.
_MAY_PASS = re.compile(r"resource.{1,10}exhausted", re.I)
_BAD_KEY = re.compile(r"(invalid|incorrect)[_ ](x-)?api[_ -]key|api[_ ]key.{0,12}valid", re.I)
_ABOUT_THE_KEY = re.compile(r"api.?key|credential|authenticat|unauthori[sz]ed|\btoken\b", re.I)
_BAD_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|no such)[_ ]model|not a valid model|is pinned to"
    r"|\bmodel\b.{0,120}(not found|does not exist)",
    re.I,
)
_UNSUPPORTED = re.compile(
    r"unsupported|unrecognized|unknown|unexpected (field|keyword)|not support|not permitted"
    r"|deprecated",
    re.I,
)
_FIXED_SAMPLING = re.compile(r"cannot both|when thinking|only \S+ is allowed", re.I)
_NO_OPEN_TURN = re.compile(
    r"continue_final_message|add_generation_prompt|prefill|(last|final) (message|role|turn)"
    r"|end(s|ing)? with an? (user|model|assistant)",
    re.I,
)
_RESPONSES_ONLY = re.compile(r"only (supported|available).{0,20}responses", re.I)
_WANTS_TEXT = re.compile(r"prompt.{0,60}string|string.{0,60}prompt", re.I)
_ADDRESS_HINT = "Check base_url and the model's name."
_QUOTED_WORDS = 4  # so many in a row that a prompt has too are taken for a quotation of it


def classify(
    status: int, headers: Mapping[str, str], body: Any, sent: Json, is_step: bool = False
) -> CallFailure:
    """Classify an error response. `body` is its JSON or its text, and `sent` the request's body."""
    whole, wait = _describe(body), retry_after(headers)
    code = _inner_status(body) if status == 200 else status
    message = f"HTTP {code}: {whole}" if code != 200 else f"The server reported: {whole}"
    failure = CallFailure(message, wait=wait, status=status)
    said = _without_quotations(whole, sent)
    # The hints may be in details that `said` leaves out.
    passes_soon = any(hint.search(str(body)) for hint in (_PASSES_SOON, _MAY_PASS))
    if is_step and code in (200, 400, 404, 413, 422, 500):
        if kind := _step_outcome(said, sent):
            return replace(failure, kind=kind)
        is_about_streams = sent.get("stream") and "stream" in said
        if "tools" in sent and _NO_TOOLS.search(said) and not is_about_streams:
            return _fatal(f"The server takes no tools. {TOOLS_HINT}", failure)
    if cause := _fatal_cause(code, said, headers, passes_soon or wait is not None):
        return _fatal(cause, failure)
    is_providers = not isinstance(body, str)  # a proxy has a content filter too, but sends no JSON
    if code in (200, 400, 403, 422, 451) and is_providers and (kind := _content_outcome(said)):
        return replace(failure, kind=kind)
    is_page = whole.startswith("<")  # a firewall's, whose scripts may well name a token
    if code == 403 and _ABOUT_THE_KEY.search(said) and not is_page:
        return replace(failure, kind=FailureKind.DENIED)
    if code in (400, 422) and (refusal := _field_failure(said, failure, sent, is_step)):
        return refusal
    return replace(failure, kind=_retry_policy(code, said, headers))


def _fatal(cause: str, failure: CallFailure) -> CallFailure:
    return replace(failure, message=f"{cause} {failure}", kind=FailureKind.FATAL)


def _step_outcome(said: str, sent: Json) -> FailureKind | None:
    if "tools" in sent and _BAD_CALL.search(said):
        return FailureKind.BAD_CALL
    if _FILLS_WINDOW.search(said):
        return FailureKind.TOO_LONG
    if _NO_REASONING.search(said):
        return FailureKind.WANTS_REASONING
    if _ABOUT_REASONING.search(said) and _has_reasoning(sent.get("messages", sent.get("input"))):
        return FailureKind.REFUSES_REASONING
    return None


def _has_reasoning(parts: Any) -> bool:
    """`parts` are a request's turns, or a turn's blocks or calls."""
    return isinstance(parts, list) and any(
        part.keys() & {*TEXT_FIELDS, *VERBATIM_FIELDS}
        or part.get("type") in ("thinking", "redacted_thinking", "reasoning")
        or any(map(_has_reasoning, (part.get("content"), part.get("tool_calls"))))
        for part in parts
    )


def _content_outcome(said: str) -> FailureKind | None:
    if _FILTER_IS_DOWN.search(said):
        return FailureKind.TRANSIENT
    if _BLOCKED.search(said) and not _TOO_LONG.search(said):
        return FailureKind.BLOCKED
    return FailureKind.CUT_OFF if _BUDGET_SPENT.search(said) else None


def _fatal_cause(
    status: int, said: str, headers: Mapping[str, str], passes_soon: bool
) -> str | None:
    no_funds = _NO_FUNDS.search(said) and not _PASSES_SOON.search(said)
    no_quota = status in (200, 403, 429) and _NO_QUOTA.search(said) and not passes_soon
    if status == 402 or no_funds or no_quota:
        return f"The account's quota is spent. {RESUME_HINT}"
    if status == 401 or _BAD_KEY.search(said):
        return KEY_HINT
    if _RESPONSES_ONLY.search(said):
        return f"Only the Responses API serves this model, so use {flags().model} openai-responses."
    if status == 407:
        return "The proxy refused the login in HTTPS_PROXY or HTTP_PROXY."
    if 300 <= status < 400:
        # Following it could hand the key to another host.
        return f"The server redirects to {headers.get('Location')} . Give that as base_url."
    if status in (404, 405, 410, 501) or (
        status < 500 and status != 429 and _BAD_MODEL.search(said)
    ):
        return _ADDRESS_HINT
    return None


def _field_failure(
    said: str, failure: CallFailure, sent: Json, is_step: bool
) -> CallFailure | None:
    """Return the failure for an error that is about one of the request's fields."""
    prompts = sent.get("prompt")
    sent_ids = isinstance(prompts, list) and isinstance(prompts[0], list)
    if sent_ids and _WANTS_TEXT.search(said):
        remedy = f"Add tokenized_requests=False to {flags().model_args}."
        return _fatal(f"The server takes no token ids. {remedy}", failure)
    if sent_ids and _TOO_LONG.search(said):
        remedy = f"To fit prompts to the window, give it as max_length=N in {flags().model_args}."
        return replace(failure, message=f"{remedy} {failure}")
    named = [name for name in sent if re.search(rf"\b{re.escape(name)}\b", said)]
    if field := _field_to_leave_out(named, said, sent):
        return replace(failure, field=field)
    asked = ("model", "messages", "input", "prompt", "system", *(["tools"] if is_step else []))
    settings = [name for name in named if name not in asked]
    if settings and _UNSUPPORTED.search(said):
        leave_out = json.dumps({settings[0]: None}, separators=(",", ":"))
        remedy = f"Change it, or leave it out with extra_body={leave_out}."
        if settings[0] in LIMIT_FIELDS:
            remedy = "Change max_gen_toks: without a budget, nothing would limit the cost."
        return _fatal(f"The server refuses {settings[0]}. {remedy}", failure)
    return None


def _field_to_leave_out(named: list[str], said: str, sent: Json) -> str | None:
    """Return the field that the server objects to, if the request can be made without it."""
    if ends_in_open_turn(sent) and _NO_OPEN_TURN.search(said):
        return OPEN_TURN
    candidates = list(_OPTIONAL_FIELDS)
    if _UNSUPPORTED.search(said) or _FIXED_SAMPLING.search(said):
        candidates += ["top_p", "temperature"]
    if _UNSUPPORTED.search(said) and "max_completion_tokens" in said:
        candidates.append("max_tokens")
    return next((name for name in candidates if name in named), None)


def _retry_policy(status: int, said: str, headers: Mapping[str, str]) -> FailureKind:
    advice = headers.get("x-should-retry")
    if advice == "false" or "request too large" in said.lower():
        return FailureKind.REJECTED
    if status in (429, 529) or (status == 200 and re.search("rate_limit|overloaded", said)):
        return FailureKind.THROTTLED
    if advice == "true" or status in (200, 408, 409) or status >= 500:
        return FailureKind.TRANSIENT
    return FailureKind.REJECTED


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that the server asks us to wait, given as a number or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _inner_status(body: Any) -> int:
    """Once a stream has begun with 200, a server can give the real status only in the body."""
    error = body.get("error") or body
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if re.fullmatch(r"[45]\d\d", code) else 200


def _describe(body: Any) -> str:
    """Keep an error's message and codes. The rest may quote the prompt, and mislead a pattern."""
    if isinstance(body, list):
        return "; ".join(map(_describe, body))
    if not isinstance(body, dict):
        return str(body).strip()
    if inner := body.get("error") or body.get("detail"):
        return _describe(inner)
    text = body.get("message") or body.get("msg")
    labels = [body[key] for key in ("code", "type", "param", "loc") if body.get(key)]
    if not text and not labels:
        return json.dumps(body, ensure_ascii=False)
    own = f"{_describe(text or '')} ({', '.join(map(str, labels))})".removesuffix(" ()").strip()
    # OpenRouter's own message is generic. The provider's is beside it, often as JSON text.
    metadata = body.get("metadata")
    if not (isinstance(metadata, dict) and (raw := metadata.get("raw"))):
        return own
    with suppress(TypeError, ValueError):
        raw = json.loads(raw)
    return f"{own}: {_describe(raw)}"


def _without_quotations(said: str, sent: Json) -> str:
    """An error may quote a prompt that is itself about moderation, quotas or keys."""
    asked = " ".join(_words([sent.get(name) for name in ("system", "prompt", "messages", "input")]))
    pieces = re.split(r"(\w+)", said[:10_000])
    words = pieces[1::2]
    for start in range(len(words) - _QUOTED_WORDS + 1):
        if " ".join(words[start : start + _QUOTED_WORDS]) in asked:
            pieces[2 * start + 1 : 2 * (start + _QUOTED_WORDS) : 2] = [""] * _QUOTED_WORDS
    return "".join(pieces)


def _words(content: Any) -> list[str]:
    if isinstance(content, list):
        return [word for part in content for word in _words(part)]
    if isinstance(content, dict):
        return _words(content.get("content") or content.get("text") or content.get("output"))
    return re.findall(r"\w+", content) if isinstance(content, str) else []
