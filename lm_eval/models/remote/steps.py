"""Sends one step of an episode, which a server may refuse for reasons that can be put right.

It also checks that the server showed the model its tools, and the whole of its prompt. A request
with room to reason goes the same way, since its budget may have to shrink to the server's window.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, ToolCall
from lm_eval.models.remote import HttpCall, PreparedRequest, as_chat
from lm_eval.models.remote.client import ApiClient
from lm_eval.models.remote.failures import TOOLS_HINT, CallFailure, FailureKind
from lm_eval.models.remote.queries import names_to_send, with_stand_ins
from lm_eval.models.remote.replies import combined, lost_part_of

NOT_HANDED_BACK = "reasoning_not_handed_back"
_FEWEST_TOKENS_TO_COMPARE = 11  # a smaller count may be a placeholder
_BYTES_THAT_FIT_OLLAMA = 4000  # its window is 4,096 tokens or more by default, and each has a byte
# How common models write a call: its name in a tag, or its JSON after one.
_NAMED_CALL = re.compile(r"<function=([^>]+)>.*?</function>|\[TOOL_CALLS]([\w-]+)", re.DOTALL)
_BEFORE_JSON = re.compile(r"(?:<tool_call>|\[TOOL_CALLS]|<\|python_tag\|>)[\s\[]*(?={)")


@dataclass(frozen=True, slots=True)
class StepSender:
    send: Callable[[Sequence[PreparedRequest], ApiClient], Awaitable[list[Reply]]]
    client: ApiClient

    async def reply(self, item: PreparedRequest) -> Reply:
        try:
            return await self._with_reasoning(item)
        except CallFailure as failure:
            if failure.kind is not FailureKind.BAD_CALL or not item.is_step:
                raise
            # The mistake is the model's, so it must count as it does on any other server.
            unreadable = ToolCall(None, "", str(failure))
            return Reply("", finish_reason="tool_calls", tool_calls=(unreadable,))

    async def check_tools(self, item: PreparedRequest, reply: Reply) -> None:
        """Until a chat server has returned a call, a reply without one may be its own fault."""
        state = self.client.state
        state.parses_calls |= bool(reply.tool_calls)
        if state.parses_calls:
            return
        if reply.finish_reason == "stop" and _writes_calls(str(reply.value), item):
            raise CallFailure(f"The server returned a tool call as text. {TOOLS_HINT}")
        async with self.client.probing:
            if state.drops_tools is None and (reply.tokens_in or 0) >= _FEWEST_TOKENS_TO_COMPARE:
                state.drops_tools = await self._drops_tools(item, reply.tokens_in or 0)
        if state.drops_tools:
            raise UsageError(
                "The server does not show the model its tools: it counts as many tokens without "
                f"them. Its chat template may have no place for tools. {TOOLS_HINT}"
            )

    async def _drops_tools(self, item: PreparedRequest, tokens_in: int) -> bool:
        bare = item._replace(tools=(), max_tokens=1)
        with suppress(CallFailure):
            if (await self.send([bare], self.client))[0].tokens_in == tokens_in:
                # Some servers report one number whatever they are sent.
                [longer] = await self.send([_lengthened(bare)], self.client)
                return (longer.tokens_in or 0) > tokens_in
        return False

    async def _with_reasoning(self, item: PreparedRequest) -> Reply:
        try:
            return await self._within_window(item)
        except CallFailure as failure:
            if not isinstance(chat := item.prompt, tuple):
                raise
            if failure.kind is FailureKind.WANTS_REASONING:
                filled = with_stand_ins(chat, str(failure))
                return await self._within_window(item._replace(prompt=filled))
            if failure.kind is not FailureKind.REFUSES_REASONING:
                raise
        # For this request alone: a signature may be void only because the tools have changed.
        bare = tuple(turn._replace(reasoning_state=None) for turn in chat)
        reply = await self._within_window(item._replace(prompt=bare))
        return replace(reply, caveats=(*reply.caveats, NOT_HANDED_BACK))

    async def _within_window(self, item: PreparedRequest) -> Reply:
        """A refusal is free, so the budget is halved until the server takes it."""
        budget, refused, numbers = item.max_tokens, 0, set[int]()
        while isinstance(reply := await self._try(item, budget), CallFailure):
            if budget is None or budget == 1:
                if not item.is_step:
                    raise reply
                return Reply("", finish_reason="window")
            numbers |= set(map(int, re.findall(r"\d{3,9}", str(reply).replace(",", ""))))
            budget, refused = budget // 2, budget
        if budget is None or reply.finish_reason != "length" or not reply.tokens_in:
            return reply
        # Halving took too much. One of the numbers in the refusal is the window.
        for room in sorted((number - reply.tokens_in for number in numbers), reverse=True):
            if budget < room < refused and isinstance(again := await self._try(item, room), Reply):
                return combined(reply, again)
        return reply

    async def _try(self, item: PreparedRequest, budget: int | None) -> Reply | CallFailure:
        try:
            return (await self.send([item._replace(max_tokens=budget)], self.client))[0]
        except CallFailure as failure:
            if failure.kind is not FailureKind.TOO_LONG:
                raise
            return failure


async def refuse_if_cut(
    item: PreparedRequest, reply: Reply, client: ApiClient, call_for: Callable[..., HttpCall]
) -> None:
    """Ollama drops turns or tokens of a prompt that is too long, and doesn't say so."""
    is_cut = lost_part_of(item.prompt, reply)
    if not is_cut and reply.tokens_in and _may_fill_ollama(item):
        probe, _ = await client.post(call_for([_lengthened(item)], []))
        is_cut = probe.tokens_in == reply.tokens_in
    if is_cut:
        remedy = "Start it with a larger OLLAMA_CONTEXT_LENGTH."
        raise CallFailure(f"Ollama cut the prompt to its window. {remedy}")


def _may_fill_ollama(item: PreparedRequest) -> bool:
    turns = as_chat(item.prompt)
    texts = [*(t.content for t in turns), *(c.arguments for t in turns for c in t.calls)]
    size = sum(len(str(each).encode(errors="replace")) for each in [*texts, *item.tools])
    return size > _BYTES_THAT_FIT_OLLAMA and not isinstance(item.prompt, list)


def _lengthened(item: PreparedRequest) -> PreparedRequest:
    """A probe with a few more tokens in its first turn, which is the first that Ollama drops."""
    if not isinstance(chat := item.prompt, tuple):
        return item._replace(prompt=f"{chat} 1 2", max_tokens=1)
    first = next((i for i, turn in enumerate(chat) if turn.role != "system"), 0)
    longer = chat[first]._replace(content=f"{chat[first].content} 1 2")
    return item._replace(prompt=(*chat[:first], longer, *chat[first + 1 :]), max_tokens=1)


def _writes_calls(text: str, item: PreparedRequest) -> bool:
    """Whether the text holds well-formed calls. Any server leaves malformed ones in the text."""
    called = [tagged or marked for tagged, marked in _NAMED_CALL.findall(text)]
    try:
        starts = (tag.end() for tag in _BEFORE_JSON.finditer(text))
        called += [json.JSONDecoder().raw_decode(text, at)[0].get("name") for at in starts]
    except (ValueError, RecursionError):
        return False
    return bool(called) and all(name in names_to_send(item.tools).values() for name in called)
