"""Reads a conversation as logs and data sets store it."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Message

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt"), "assistant"),
}
TOOL = "tool"  # the role that a tool call and its result both get, with the turn as JSON text
_TOOL_ROLES = {TOOL, "function", "function_call", "observation"}
_TOOL_PARTS = ("tool_use", "tool_result", "function_call", "function_call_output")
_CALL_KEYS = ("tool_calls", "function_call")
_FORM = '[{"role": "user", "content": "..."}]'


def read_list(value: Any) -> list[Any] | None:
    """Return a list, or parse one from text in JSON or, as pandas saves it, in Python."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return read_list(parse(value.strip()))
    return list(value) if isinstance(value, list | tuple) else None


def read_chat(value: Any) -> Chat:
    turns = read_list(value)
    if turns is None or not all(isinstance(turn, Mapping) for turn in turns):
        raise UsageError(f"a conversation looks like {_FORM}, not {value!r:.60}")
    chat = tuple(map(_message, turns))
    roles = [turn.role for turn in chat]
    uses_tools = TOOL in roles and "user" in roles
    if roles[-1:] != ["user"] and roles[-2:] != ["user", "assistant"] and not uses_tools:
        raise UsageError("a conversation ends with a user's turn, or with the reply to one")
    return chat


def calls_a_tool(reply: Any) -> bool:
    """Whether a logged reply calls a tool. It may be a turn, its parts, its calls, or JSON."""
    if isinstance(reply, str) and reply.lstrip().startswith("{"):
        reply = f"[{reply}]"
    turns = [turn for turn in read_list(reply) or [reply] if isinstance(turn, Mapping)]
    parts = [part for turn in turns for part in read_list(turn.get("content")) or ()]
    is_call = any(turn.get("type") == "function" and "function" in turn for turn in turns)
    return is_call or any(map(_is_tool_use, [*turns, *parts]))


def has_calls(row: Mapping[str, Any]) -> bool:
    """Whether a column beside a logged reply holds the calls that came with it."""
    return any(row.get(key) not in (None, "", [], "[]", "null") for key in _CALL_KEYS)


def _message(turn: Mapping[str, Any]) -> Message:
    role = str(turn.get("role") or turn.get("from")).strip().lower()
    content = turn.get("content", turn.get("value"))
    parts = content if isinstance(content, list) else [content]
    if role in _TOOL_ROLES or any(map(_is_tool_use, [turn, *parts])):
        is_plain = role == TOOL and isinstance(content, str)
        return Message(TOOL, str(content) if is_plain else as_json(turn))
    if role not in _ROLES:
        raise UsageError(f"a turn's role is system, user or assistant, not {role!r:.30}")
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError("a turn holds something other than text, such as an image")
    return Message(_ROLES[role], "\n".join(map(str, texts)))


def _is_tool_use(part: Any) -> bool:
    if not isinstance(part, Mapping):
        return False
    return part.get("type") in _TOOL_PARTS or any(map(part.get, _CALL_KEYS))


def as_json(turn: Any) -> str:
    return json.dumps(turn, ensure_ascii=False, default=str)
