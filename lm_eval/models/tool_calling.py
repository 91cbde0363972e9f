"""Tools for a model whose chats we render: showing them, and reading the calls in its replies.

No list of models says what a chat template does with tools. Short chats are rendered to find out,
and the model's format is the one that reads a call back from what the template wrote.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import count, groupby, product
from typing import Any, Literal, cast

from lm_eval.core.errors import UsageError, flags
from lm_eval.core.notices import notify
from lm_eval.core.records import Chat, Message, Reply, Tool, ToolCall
from lm_eval.models.call_formats import FORMATS, HERMES, CallFormat
from lm_eval.models.generation import REASONING_MARKERS
from lm_eval.models.tokenization import ChatRenderer

ToolFormat = Literal["auto", "native", "prompted"]
_Turn = dict[str, Any]
_Render = Callable[[list[_Turn], Sequence[Tool]], str]

_INSTRUCTIONS = """\
You can call the tools below. Each has a name, a description and a JSON Schema of its parameters.
<tools>{tools}</tools>

To call tools, reply in exactly this form, with one entry for each call:
{example}
You will then be given the results. If no tool is needed, reply in plain text."""
_BLANK = " "  # Mistral's templates refuse an empty turn
_EXAMPLE = ToolCall("example", "tool_name", '{"parameter_name": "value"}')
_AROUND_REASONING = re.compile(
    rf"\A\s*(?:{'|'.join(map(re.escape, REASONING_MARKERS))})"
    r"|<\|end\|>(?:<\|start\|>assistant)?(?:<\|channel\|>\w+<\|message\|>)?"  # gpt-oss
)

_PROBE_TOOL: Tool = {
    "name": "probe_tool",
    "description": "probe_description",
    "parameters": {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "probe_parameter"},
            "size": {"type": "integer", "description": "A size."},
        },
        "required": ["text"],
    },
}
_PROBE_CALLS = (
    ToolCall("a", "probe_tool", '{"text": "7", "size": 7}'),
    ToolCall("b", "probe_tool", '{"text": "probe_second_call"}'),
)
_QUESTION, _RESULT = "probe_question", "probe_result"


@dataclass(frozen=True, slots=True)
class ToolSupport:
    """What a chat template does by itself. The defaults are for one that does nothing."""

    format: CallFormat = HERMES
    shows_tools: bool = False
    shows_calls: bool = False  # and their results
    arguments_as_text: bool = False
    parallel_calls: bool = True
    text_with_calls: bool = True
    example: str = ""  # of a call, for a template that doesn't show tools

    @property
    def name(self) -> str:
        if self.shows_tools:
            return self.format.name
        return f"prompted_{self.format.name}" if self.shows_calls else "prompted"


class ToolRenderer:
    """A `ChatRenderer` for episodes, whose chats may have tools, calls, results and reasoning."""

    def __init__(self, renderer: ChatRenderer, choice: ToolFormat = "auto") -> None:
        self._renderer, self._choice = renderer, choice
        self._found: dict[str | None, ToolSupport] = {}  # by the template's name
        self._used: str | None = None

    @property
    def info(self) -> Mapping[str, str]:
        """For the results' `config`."""
        return {"tool_format": self._used} if self._used else {}

    def render(self, chat: Chat, tools: Sequence[Tool], template: str | None, now: datetime) -> str:
        is_open = chat[-1].role == "assistant"
        if not (tools or any(message.calls or message.role == "tool" for message in chat)):
            turns = list(map(_plain_turn, chat))
            return self._renderer.render(turns, not is_open, template=template, now=now)
        support = self._support(template)
        if tools and support.format is not self._support(None).format:
            raise UsageError(
                f"The chat template {template!r} writes tool calls unlike the model's usual one. "
                f"Drop its name, or add tool_format=prompted to {flags().model_args}."
            )
        if self._used is None and not support.shows_tools and self._choice == "auto":
            notify("tools_prompted", format=support.name)
        self._used = support.name
        render = partial(self._render, template, now, is_open)
        try:
            return _with_tools(render, _turns(chat, support), tools, support)
        except UsageError:
            first = next((i for i, message in enumerate(chat) if message.role != "system"), 0)
            if chat[first].role != "assistant":
                raise
        # Some templates insist that the user speaks first.
        chat = (*chat[:first], Message("user", "Hello."), *chat[first:])
        return _with_tools(render, _turns(chat, support), tools, support)

    def read(self, reply: Reply, tools: Sequence[Tool]) -> Reply:
        """Move the calls out of a reply's text, which must have kept its special tokens."""
        if not (tools and isinstance(reply.value, str)) or reply.finish_reason == "window":
            return reply
        support, is_cut = self._support(None), reply.finish_reason == "length"
        self._used = self._used or support.name
        if reply.reasoning_unfinished:
            # gpt-oss always goes from its reasoning straight to a call, and others sometimes do.
            thought = reply.reasoning or ""
            if is_cut or not (opened := re.search(support.format.opening, thought)):
                return reply
            caveats = tuple(code for code in reply.caveats if code != "strict_reasoning")
            thought, text = thought[: opened.start()], thought[opened.start() :]
            reply = replace(
                reply, value=text, reasoning=thought, reasoning_unfinished=False, caveats=caveats
            )
        text, calls = support.format.read(cast(str, reply.value), tools, is_cut=is_cut)
        finish = "tool_calls" if calls and not is_cut else reply.finish_reason
        return replace(reply, value=text, tool_calls=tuple(calls), finish_reason=finish)

    def _support(self, template: str | None) -> ToolSupport:
        if template not in self._found:
            render = partial(self._render, template, datetime.now(), False)
            render([{"role": "user", "content": _QUESTION}], ())  # there may be no template at all
            found = ToolSupport() if self._choice == "prompted" else _probe(render)
            if self._choice == "native" and not found.shows_tools:
                raise UsageError(
                    "The model's chat template leaves out tools, calls or their results, or writes "
                    "calls in a form that can't be read. Drop tool_format=native."
                )
            self._found[template] = found
        return self._found[template]

    def _render(
        self,
        template: str | None,
        now: datetime,
        is_open: bool,
        turns: list[_Turn],
        tools: Sequence[Tool],
    ) -> str:
        has_tools = tools or any("tool_calls" in turn for turn in turns)
        name = template or (self._renderer.template_for_tools if has_tools else None)
        # A template for tools alone needs a list. Others take even an empty one as an offer.
        offered = _wrapped(tools) if tools or name == "tool_use" else None
        return self._renderer.render(turns, not is_open, template=name, now=now, tools=offered)


def _wrapped(tools: Sequence[Tool]) -> list[Tool]:
    """In OpenAI's form, which templates expect and models have seen most."""
    return [{"type": "function", "function": tool} for tool in tools]


def _with_tools(
    render: _Render, turns: list[_Turn], tools: Sequence[Tool], support: ToolSupport
) -> str:
    if support.shows_tools or not tools:
        return render(turns, tools)
    example = support.example or _as_text([_EXAMPLE], support)
    listed = json.dumps(_wrapped(tools), ensure_ascii=False)
    told = _INSTRUCTIONS.format(tools=listed, example=example)
    system = [turn["content"] for turn in turns[:1] if turn["role"] == "system"]
    opening, (first, *rest) = "\n\n".join([*system, told]), turns[len(system) :]
    text = render([{"role": "system", "content": opening}, first, *rest], ())
    if told in text:
        return text
    # With --match_upstream, a template that has no system turn loses it.
    return render([{**first, "content": f"{opening}\n\n{first['content']}"}, *rest], ())


def _plain_turn(message: Message) -> _Turn:
    turn = {"role": message.role, "content": message.content}
    if thought := _AROUND_REASONING.sub("\n", message.reasoning or "").strip():
        turn |= {"reasoning_content": thought, "thinking": thought}  # gpt-oss reads the second
    return turn


def _turns(chat: Chat, support: ToolSupport) -> list[_Turn]:
    turns: list[_Turn] = []
    numbers = count()
    for message, results in _with_results(chat):
        if support.shows_calls:
            turns += _native_turns(message, results, support, numbers)
            continue
        if message:
            written = [message.content, _as_text(message.calls, support)]
            text = "\n".join(filter(None, written)) or _BLANK
            turns.append(_plain_turn(message._replace(content=text)))
        if results:
            shown = (f"<tool_response>\n{r.content}\n</tool_response>" for r in results)
            turns.append({"role": "user", "content": "\n".join(shown)})
    return list(_joining_users(turns))


def _with_results(chat: Chat) -> list[tuple[Message | None, list[Message]]]:
    grouped: list[tuple[Message | None, list[Message]]] = [(None, [])]
    for message in chat:
        if message.role == "tool":
            grouped[-1][1].append(message)
        else:
            grouped.append((message, []))
    return grouped


def _joining_users(turns: list[_Turn]) -> Iterator[_Turn]:
    """Many templates insist that roles alternate."""
    for role, group in groupby(turns, lambda turn: turn["role"]):
        if role == "user":
            yield {"role": role, "content": "\n\n".join(turn["content"] for turn in group)}
        else:
            yield from group


def _as_text(calls: Sequence[ToolCall], support: ToolSupport) -> str:
    """A template that shows tools asks for a tag around each call, and our prompt for one list."""
    good = [{"name": c.name, "arguments": c.parsed} for c in calls if c.parsed is not None]
    listed = [json.dumps(call, ensure_ascii=False) for call in good]
    bodies = [f"\n{call}\n" for call in listed]
    if listed and not support.shows_tools:
        bodies = [f"[{', '.join(listed)}]"]
    broken = [call.name + call.arguments for call in calls if call.parsed is None]
    return "\n".join([*(f"<tool_call>{body}</tool_call>" for body in bodies), *broken])


def _native_turns(
    message: Message | None, results: list[Message], support: ToolSupport, numbers: Iterator[int]
) -> Iterator[_Turn]:
    """No template can show a malformed call, so it stays text, and so does the answer to it."""
    calls = message.calls if message else ()
    pairs, unmatched = _calls_with_results(calls, results, support, numbers)
    if message:
        broken = [call for call in calls if call.parsed is None]
        text = "\n".join(filter(None, [message.content, _as_text(broken, support)]))
        if pairs and text and not support.text_with_calls:
            thought = _plain_turn(message).get("thinking", "")
            message, text = message._replace(reasoning=f"{thought}\n{text}"), ""
        turn = _plain_turn(message._replace(content=text or ("" if pairs else _BLANK)))
        if not pairs:
            yield turn
        for group in [pairs] if pairs and support.parallel_calls else [[pair] for pair in pairs]:
            yield {**turn, "tool_calls": [call for call, _ in group]}
            yield from (answer for _, answers in group for answer in answers)
            turn = {"role": "assistant", "content": ""}
    if unmatched:
        yield {"role": "user", "content": "\n\n".join(unmatched)}


def _calls_with_results(
    calls: Sequence[ToolCall], results: list[Message], support: ToolSupport, numbers: Iterator[int]
) -> tuple[list[tuple[_Turn, list[_Turn]]], list[str]]:
    """Return each well-formed call with its result's turn, and the results that have no place."""
    results = list(results)
    pairs: list[tuple[_Turn, list[_Turn]]] = []
    for call in (call for call in calls if call.parsed is not None):
        own_id = support.format.call_id.format(name=call.name, number=next(numbers))
        arguments = call.arguments.strip() or "{}" if support.arguments_as_text else call.parsed
        function = {"name": call.name, "arguments": arguments}
        answer = {"role": "tool", "tool_call_id": own_id, "name": call.name}
        own = next((r for r in results if r.call_id in (call.id, None)), None)
        if own:
            results.remove(own)
        answers = [{**answer, "content": own.content}] if own else []
        pairs.append(({"id": own_id, "type": "function", "function": function}, answers))
    unmatched = [result.content for result in results]
    if unmatched and pairs and pairs[-1][1]:
        last = pairs[-1][1][0]
        last["content"], unmatched = "\n\n".join([last["content"], *unmatched]), []
    return pairs, unmatched


def _probe(render: _Render) -> ToolSupport:
    def show(support: ToolSupport, *chat: Message) -> str:
        opening = Message("system", "probe_system"), Message("user", _QUESTION)
        with suppress(UsageError):
            return render(_turns((*opening, *chat), support), [_PROBE_TOOL])
        return ""

    def exchange(*calls: ToolCall, text: str = "", thought: str | None = None) -> Chat:
        results = (Message("tool", _RESULT + str(c.id), call_id=c.id) for c in calls)
        return Message("assistant", text, calls, reasoning=thought), *results

    def written(support: ToolSupport, *chat: Message) -> str:
        return show(support, *chat).partition(_QUESTION)[2].partition(_RESULT)[0]

    def after_result(support: ToolSupport, text: str) -> str:
        chat = exchange(first, text=text, thought="probe_thought")
        return show(support, *chat).partition(_RESULT)[2]

    first, second = _PROBE_CALLS
    later = Message("assistant", "probe_answer"), Message("user", "probe_follow_up")
    offer = show(ToolSupport())
    shows_tools = all(f"probe_{part}" in offer for part in ("tool", "description", "parameter"))
    for as_text, own in product((False, True), FORMATS):
        support = ToolSupport(own, shows_tools, shows_calls=True, arguments_as_text=as_text)
        chat = *exchange(first), *later
        turn = written(support, *chat)
        if own.name == "llama" and '"parameters"' not in turn:  # it is JSON within unknown marks
            continue
        _, calls = own.read(turn, [_PROBE_TOOL])
        is_read = [(call.name, call.parsed) for call in calls] == [(first.name, first.parsed)]
        if not (is_read and _RESULT in show(support, *chat)):
            continue
        both = show(support, *exchange(first, second))
        # Gemma's template closes a turn that has both, and then opens no other.
        with_text, without = (after_result(support, text) for text in ("probe_text", ""))
        example = written(support, *exchange(_EXAMPLE))
        return replace(
            support,
            parallel_calls=all(s in both for s in ("probe_second_call", f"{_RESULT}b")),
            text_with_calls=with_text == without,
            example=_markup(example, own),
        )
    # SmolLM3's template asks for this format, and expects past calls as text.
    return ToolSupport(shows_tools=shows_tools and '<tool_call>\n{"name"' in offer)


def _markup(text: str, own: CallFormat) -> str:
    """The call in a rendered turn, without the turn's own marks."""
    ending = own.closing or r"\}[\]}]*"
    around = f"(?:{own.surrounding.removeprefix('(?s)')})?"
    found = re.search(rf"{around}(?:{own.opening})(?s:.*?)(?:{ending}){around}", text)
    return found[0] if found else ""
