"""Reads conversations, tools and calls in the forms of OpenAI, Anthropic, ShareGPT and MCP."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Message, Tool, ToolCall
from lm_eval.data.tables import ARGUMENT_KEYS, SCHEMA_KEYS, as_text

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
CALL_KEYS = ("tool_calls", "function_call")
_CALLS, _RESULTS = ("tool_use", "function_call"), ("tool_result", "function_call_output")
_REASONING = ("reasoning", "thinking", "redacted_thinking")  # of no use to another model
ITEM_TYPES = (*_CALLS, *_RESULTS, *_REASONING)  # these need no role
_CHAT_FORM = '[{"role": "user", "content": "..."}]'
# A quoted text or an object's end, and the space after it if another item follows.
_ITEM_END = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|})(\s+(?=['"{]))?""")


def read_list(value: Any) -> list[Any] | None:
    """Return a list, or parse one from text in JSON or, as pandas saves it, in Python."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        for parse in (json.loads, _python_list):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return read_list(parse(value.strip()))
    return list(value) if isinstance(value, list | tuple) else None


def _python_list(text: str) -> Any:
    """NumPy prints no comma between items, and Python would join two such texts into one."""
    return ast.literal_eval(_ITEM_END.sub(lambda end: end[1] + ("," if end[2] else ""), text))


def read_objects(value: Any) -> list[Mapping[str, Any]] | None:
    """Return a list of JSON objects. A single object stands for a list of one."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = f"[{value}]"
    listed = [value] if isinstance(value, Mapping) else read_list(value)
    return listed if all(isinstance(each, Mapping) for each in listed or ()) else None


def _unwrapped(item: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a tool or a call without the `function` that OpenAI wraps it in."""
    return item["function"] if isinstance(item.get("function"), Mapping) else item


def read_chat(value: Any) -> Chat:
    turns = read_list(value)
    if turns is None or not all(isinstance(turn, Mapping) for turn in turns):
        raise UsageError(f"a conversation looks like {_CHAT_FORM}, not {value!r:.60}")
    chat = _with_ids(_joined(turns))
    roles = [turn.role for turn in chat]
    asked = roles[:-1] if roles[-1:] == ["assistant"] else roles
    if "user" not in roles or asked[-1] not in ("user", "tool"):
        raise UsageError(
            "a conversation ends with a user's turn or a tool's result, or with the reply to one"
        )
    return chat


def read_calling_reply(value: Any) -> Message | None:
    """Return a logged reply if it calls a tool, given as a turn, its parts, or its calls."""
    items = read_objects(value) or []
    if items and all("function" in item and _unwrapped(item).get("name") for item in items):
        return Message("assistant", "", read_calls(items))
    parts = [
        {"role": "assistant", "content": [item]} if item.get("type") == "text" else item
        for item in items
    ]
    with suppress(UsageError):
        turns = _joined([{"role": "assistant", **part} for part in parts])
        if calls := tuple(call for turn in turns for call in turn.calls):
            return Message("assistant", turns[-1].content, calls)
    return None


def read_calls(value: Any) -> tuple[ToolCall, ...]:
    """Read the calls that a model made, and keep a malformed one as it is."""
    if not value or value == "null":
        return ()
    items = read_objects(value)
    return (ToolCall(None, "", _as_string(value)),) if items is None else tuple(map(_call, items))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _call(item: Mapping[str, Any]) -> ToolCall:
    own = _unwrapped(item)
    arguments: Any = next((own[key] for key in ARGUMENT_KEYS if own.get(key)), {})
    call_id = str(item.get("call_id") or item.get("id") or "") or None
    return ToolCall(call_id, str(own.get("name") or ""), _as_string(arguments))


def _joined(turns: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Read the turns, joining the items into which some forms split a reply and its calls."""
    chat: list[Message] = []
    for message in (message for turn in turns for message in _messages(turn)):
        last = chat[-1] if chat else None
        if last and last.role == message.role == "assistant" and (last.calls or message.calls):
            text = "\n".join(filter(None, (last.content, message.content)))
            chat[-1] = Message("assistant", text, last.calls + message.calls)
        else:
            chat.append(message)
    return chat


def _messages(turn: Mapping[str, Any]) -> Iterator[Message]:
    role, kind = str(turn.get("role") or turn.get("from")).strip().lower(), turn.get("type")
    content = turn.get("content")
    content = turn.get("value", content) if content in (None, "") else content
    if kind in _CALLS or role == "function_call":
        yield Message("assistant", "", read_calls(turn if kind in _CALLS else content))
    elif kind in _RESULTS or _ROLES.get(role) == "tool":
        ids = (turn.get(key) for key in ("tool_call_id", "tool_use_id", "call_id"))
        call_id = next(map(str, filter(None, ids)), None)
        yield Message("tool", _result(turn.get("output") or content), call_id=call_id)
    elif kind not in _REASONING:
        if role not in _ROLES:
            raise UsageError(f"a turn's role is system, user, assistant or tool, not {role!r:.30}")
        content = "" if content is None and _ROLES[role] == "assistant" else content
        parts = content if isinstance(content, list) else [content]
        items = [p for p in parts if isinstance(p, Mapping) and p.get("type") in ITEM_TYPES]
        inner = [message for item in items for message in _messages(item)]
        results = [message for message in inner if message.role == "tool"]
        calls = [call for message in inner for call in message.calls]
        calls += [call for key in CALL_KEYS for call in read_calls(turn.get(key))]
        text = _text([part for part in parts if part not in items])
        yield from results
        if text or not results:
            yield Message(_ROLES[role], text, tuple(calls))


def _text(parts: Sequence[Any]) -> str:
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError("a turn holds something other than text, such as an image")
    return "\n".join(map(str, texts))


def _result(content: Any) -> str:
    """Return a tool's result as text. It may be text, parts of text, or data."""
    parts = read_objects(content) if isinstance(content, list) else None
    if parts and all(part.get("type") in ("text", "input_text", "image") for part in parts):
        return _text(parts)
    return _as_string(content) if isinstance(content, list | Mapping | str) else as_text(content)


def _as_string(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def _with_ids(chat: Sequence[Message]) -> Chat:
    """Give each call an id. Older forms have none, and list results in the order of the calls."""
    named: list[Message] = []
    waiting: list[str | None] = []
    for place, turn in enumerate(chat):
        if turn.role != "tool":
            calls = [
                c._replace(id=c.id or f"log{place:04}{i:02}") for i, c in enumerate(turn.calls)
            ]
            turn, waiting = turn._replace(calls=tuple(calls)), [call.id for call in calls]
        elif waiting:
            turn = turn._replace(call_id=turn.call_id if turn.call_id in waiting else waiting[0])
            waiting.remove(turn.call_id)
        named.append(turn)
    return tuple(named)


# Tools, and the calls that are expected of a model

_TOOL_FORM = '[{"name": "...", "description": "...", "parameters": {...}}]'
_CALL_FORM = '[{"name": "...", "arguments": {...}}]'


class ExpectedCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


def read_tools(value: Any) -> tuple[Tool, ...]:
    """Read a list of tools, or its JSON."""
    listed = read_objects(value)
    if listed is None:
        raise UsageError(f"tools look like {_TOOL_FORM}, not {value!r:.60}")
    tools = tuple(_tool(_unwrapped(each)) for each in listed)
    for name, times in Counter(tool["name"] for tool in tools).items():
        if times > 1:
            raise UsageError(f"{times} tools are named {name!r}")
    return tools


def read_expected_calls(value: Any) -> list[ExpectedCall]:
    """Read expected calls. An empty list, or a turn without calls, expects that none is made."""
    listed = read_objects(value)
    if listed is None:
        raise UsageError(f"expected calls look like {_CALL_FORM}, not {value!r:.60}")
    if reply := read_calling_reply(listed):
        listed = [call._asdict() for call in reply.calls]
    return [_expected_call(_unwrapped(each)) for each in listed if each.get("role") != "assistant"]


def are_tools(value: Any) -> bool:
    """Whether a value lists tools that the caller carries out, and not a server's own."""
    listed = read_objects(value) or [{}]
    kinds = (None, "", "function", "custom")
    return all(_unwrapped(each).get("name") and each.get("type") in kinds for each in listed)


def are_calls(value: Any) -> bool:
    listed = map(_unwrapped, read_objects(value) or [{}])
    is_plain = all(each.get("name") and each.keys() & ARGUMENT_KEYS for each in listed)
    return is_plain or read_calling_reply(value) is not None


def _tool(given: Mapping[str, Any]) -> Tool:
    name = _name_of(given, "a tool")
    schema = _first_object(given, SCHEMA_KEYS, f"the parameters of {name}")
    parameters = {"type": "object", "properties": {}} | _without_nulls(schema)
    tool = {"name": name, "description": given.get("description") or "", "parameters": parameters}
    return tool | {"strict": True} if given.get("strict") is True else tool


def _expected_call(given: Mapping[str, Any]) -> ExpectedCall:
    name = _name_of(given, "an expected call")
    return ExpectedCall(name, _first_object(given, ARGUMENT_KEYS, f"the arguments of {name}"))


def _name_of(given: Mapping[str, Any], noun: str) -> str:
    if not (isinstance(name := given.get("name"), str) and name):
        raise UsageError(f"{noun} has no name: {dict(given)!r:.60}")
    return name


def _first_object(given: Mapping[str, Any], keys: tuple[str, ...], what: str) -> dict[str, Any]:
    value: Any = next((given[key] for key in keys if given.get(key)), {})
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise UsageError(f"{what} are not valid JSON ({error})") from error
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} must be an object, not {value!r:.60}")
    return dict(value)


def _without_nulls(schema: Any) -> Any:
    """Drop the null keys that an Arrow table adds to each row's objects from the other rows."""
    if isinstance(schema, Mapping):
        return {key: _without_nulls(item) for key, item in schema.items() if item is not None}
    return list(map(_without_nulls, schema)) if isinstance(schema, list) else schema
