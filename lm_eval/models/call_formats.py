"""The ways in which models write tool calls, and a reader for each.

Values keep the types that the model gave them. A tool's schema is consulted only where a format
writes every value as bare text.
"""

import ast
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from lm_eval.core.records import Tool, ToolCall

# From the text after a call's opening, to its calls and the text that is left.
_Read = tuple[list[ToolCall], str]
_Reader = Callable[[str, Sequence[Tool]], _Read]

_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
_JSON = json.JSONDecoder()
_NAME = r"(?P<name>[^\s<>\[\]{}\"]+?)"
_CONSTANTS = {"true": True, "false": False, "null": None}


class CallFormat(NamedTuple):
    name: str
    opening: str  # this and the next two are regular expressions
    closing: str | None  # None if a call ends where its arguments do
    reader: _Reader
    surrounding: str = "(?!)"  # further markup, which is no part of the reply's text
    call_id: str = "call{number:05}"  # Mistral's templates want nine letters or digits

    def read(
        self, text: str, tools: Sequence[Tool], *, is_cut: bool = False
    ) -> tuple[str, list[ToolCall]]:
        """The text without its calls, and the calls. `is_cut` says that the budget ended it."""
        said, calls = "", []
        while opened := re.search(self.opening, text):
            said, body = said + text[: opened.start()], text[opened.end() :]
            closed = re.search(self.closing, body) if self.closing else None
            body, after = (body[: closed.start()], body[closed.end() :]) if closed else (body, "")
            try:
                found, left = self.reader(body, tools)
                if self.closing and (left.strip() or (is_cut and not closed)):
                    raise ValueError("the call is incomplete")
            except _UNREADABLE:
                as_written = text[opened.start() : len(text) - len(after)]
                found, left = [ToolCall(None, "", as_written)], ""
            calls += found
            text = left + after
        rest = re.sub(self.surrounding, "", said + text)
        return rest.strip() if calls else rest, calls


def call_of(name: Any, arguments: Any) -> ToolCall:
    if not (name and isinstance(name, str)):
        raise ValueError("the call has no name")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    (name + text).encode()  # JSON can spell half of a character, which no file or tokenizer takes
    return ToolCall(None, name, text)


def _start(pattern: str, text: str) -> tuple[re.Match[str], str]:
    if not (found := re.compile(rf"\s*{pattern}\s*", re.DOTALL).match(text)):
        raise ValueError(f"expected {pattern}")
    return found, text[found.end() :]


def _json_objects(text: str, tools: Sequence[Tool]) -> _Read:
    """Objects that each hold a name and arguments, in a list or one after another."""
    values: list[Any] = []
    while True:
        value, end = _JSON.raw_decode(text := text.lstrip())
        values += value if isinstance(value, list) else [value]
        text = text[end:]
        if not (joint := re.match(r"\s*[,;]?\s*(?=\{)", text)):
            break
        text = text[joint.end() :]
    known = {"arguments", "id", "name", "parameters", "type"}
    if not all(isinstance(value, dict) and value.keys() <= known for value in values):
        raise ValueError("these are not calls")
    calls = [call_of(v.get("name"), v.get("arguments", v.get("parameters", {}))) for v in values]
    return calls, text


def _name_then_json(head: str, tail: str, text: str, tools: Sequence[Tool]) -> _Read:
    found, text = _start(head, text)
    arguments, end = _JSON.raw_decode(text)
    return [call_of(found["name"], arguments)], _start(tail, text[end:])[1]


def _mistral(text: str, tools: Sequence[Tool]) -> _Read:
    if text.lstrip().startswith("["):
        return _json_objects(text, tools)
    return _name_then_json(rf"{_NAME}(?:\[CALL_ID\]\w*)?\[ARGS\]", "", text, tools)


def _tagged(head: str, argument: str, tail: str, text: str, tools: Sequence[Tool]) -> _Read:
    """Calls whose values are bare text between tags."""
    calls: list[ToolCall] = []
    while not calls or (tail and re.match(head, text)):
        found, text = _start(head, text)
        name, arguments = found["name"], {}
        schema: Any = next((tool["parameters"] for tool in tools if tool["name"] == name), {})
        while pair := re.match(rf"{argument}\s*", text, re.DOTALL):
            key, text = pair["key"].strip(), text[pair.end() :]
            own = schema.get("properties", {}).get(key)
            if stated := pair.groupdict().get("is_string"):
                own = {"type": "string"} if stated == "true" else None
            arguments[key] = _typed(pair["value"], own)
        calls.append(call_of(name, arguments))
        text = _start(tail, text)[1]
    return calls, text


def _typed(text: str, schema: Any) -> Any:
    types = _types_of(schema)
    if types == {"string"} or (types == {"string", "null"} and text not in ("null", "None")):
        return text
    with suppress(*_UNREADABLE):
        return json.loads(text)
    with suppress(*_UNREADABLE):  # some templates show past values as Python prints them
        return _literal(ast.parse(text.strip(), mode="eval").body)
    return text


def _types_of(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    if named := schema.get("type"):
        return set(map(str, named if isinstance(named, list) else [named]))
    if values := schema.get("enum"):
        return {"string" if isinstance(value, str) else "other" for value in values}
    return {t for each in schema.get("anyOf") or schema.get("oneOf") or () for t in _types_of(each)}


def _literal(node: ast.expr) -> Any:
    """Python's literals, with JSON's names for the constants too. Nothing is executed."""
    match node:
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_literal, items))
        case ast.Dict(keys=keys, values=values):
            return _mapping((key and _literal(key) for key in keys), values)
    return json.loads(json.dumps(ast.literal_eval(node)))


def _mapping(keys: Iterable[Any], values: Iterable[ast.expr]) -> dict[Any, Any]:
    mapping = dict(zip(keys, map(_literal, values), strict=True))
    if None in mapping:
        raise ValueError("it unpacks another mapping")
    return mapping


def _python(text: str, tools: Sequence[Tool]) -> _Read:
    """Calls in a list, or one on each line."""
    calls = []
    for line in ast.parse(text.strip()).body:
        value = getattr(line, "value", None)
        for node in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(node, ast.Call) or node.args:
                raise ValueError("expected a call with named arguments")
            arguments = _mapping((k.arg for k in node.keywords), (k.value for k in node.keywords))
            calls.append(call_of(ast.unparse(node.func).replace(" - ", "-"), arguments))
    return calls, ""


def _gemma(text: str, tools: Sequence[Tool]) -> _Read:
    """JSON, but with bare keys, and with strings between two marks and unescaped."""
    found, text = _start(rf"call:{_NAME}(?=\{{)", text)
    parts = text.split('<|"|>')
    for i, part in enumerate(parts):
        bare = re.sub(r":\s*None\b|(?<=[\[,])None\b", lambda m: m[0].replace("None", "null"), part)
        quoted = re.sub(r'(?<=[{,])\s*([^\s{}\[\],:"][^{}\[\],:"]*):', r'"\1":', bare)
        parts[i] = json.dumps(part) if i % 2 else quoted
    return [call_of(found["name"], json.loads("".join(parts)))], ""


_INVOKE = "(?:｜DSML｜ ?)?"
_DEEPSEEK = "<｜tool▁{}｜>".format
_HEADER = r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)?"

HERMES = CallFormat(
    "hermes", "<(?:tool_calls?|TOOLCALL)>", "</(?:tool_calls?|TOOLCALL)>", _json_objects
)
# Llama's comes last, since other formats hold its JSON between their own marks.
FORMATS = (
    HERMES,
    CallFormat(
        "qwen_xml",
        "<(?:seed:)?tool_call>|(?=<function=)",  # Qwen3-Coder often leaves the outer tag out
        "</(?:seed:)?tool_call>",
        partial(
            _tagged,
            f"<function={_NAME}>",
            r"<parameter=(?P<key>[^>]+)>(?P<on_lines>\n)?(?P<value>.*?)(?(on_lines)\n?)</parameter>",
            "</function>",
        ),
    ),
    CallFormat(
        "glm",
        "<tool_call>",
        "</tool_call>",
        partial(
            _tagged,
            rf"{_NAME}(?=\s*(?:<arg_key>|\Z))",
            r"<arg_key>(?P<key>.*?)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
            "",
        ),
    ),
    CallFormat(
        "invoke_xml",
        r"<(?:｜DSML｜ ?\w*calls|minimax:tool_call)>",
        r"</(?:｜DSML｜ ?\w*calls|minimax:tool_call)>",
        partial(
            _tagged,
            f'<{_INVOKE}invoke name="{_NAME}">',
            rf'<{_INVOKE}parameter name="(?P<key>[^"]+)"(?: string="(?P<is_string>\w+)")?>'
            f"(?P<value>.*?)</{_INVOKE}parameter>",
            f"</{_INVOKE}invoke>",
        ),
    ),
    CallFormat("mistral", r"\[TOOL_CALLS\]", None, _mistral),
    CallFormat("gemma", r"<\|tool_call>", r"<tool_call\|>", _gemma, r"(?s)<\|tool_response>.*"),
    CallFormat(
        "harmony",
        rf"{_HEADER} to=(?!assistant\b)(?=[^\s<]+(?: ?<\|\w+\|>| json<))",
        r"<\|call\|>",
        partial(_name_then_json, rf"(?:functions\.)?{_NAME}(?=[\s<]).*?<\|message\|>", ""),
        rf"{_HEADER}<\|message\|>|<\|end\|>",
    ),
    CallFormat(
        "deepseek",
        _DEEPSEEK("call▁begin"),
        _DEEPSEEK("call▁end"),
        partial(
            _name_then_json,
            rf"(?:function{_DEEPSEEK('sep')}(?!\{{))?{_NAME}(?:{_DEEPSEEK('sep')}|\s*```json)",
            "(?:```)?",
        ),
        _DEEPSEEK("calls▁(?:begin|end)"),
    ),
    CallFormat(
        "kimi",
        r"<\|tool_call_begin\|>",
        r"<\|tool_call_end\|>",
        partial(
            _name_then_json, rf"(?:functions\.)?{_NAME}:\d+\s*<\|tool_call_argument_begin\|>", ""
        ),
        r"<\|tool_calls_section_(?:begin|end)\|>",
        "functions.{name}:{number}",
    ),
    CallFormat(
        "python",
        r"<\|tool_call_start\|>|<function_calls>",
        r"<\|tool_call_end\|>|</function_calls>",
        _python,
    ),
    CallFormat(
        "llama",
        r'<\|python_tag\|>|(?=\{\s*(?:"type":\s*"function",\s*)?"name":\s*"[^"]*",\s*'
        r'"(?:parameters|arguments)")',
        None,
        _json_objects,
    ),
)
