"""Who speaks in an episode: the candidate or a stand-in, and a scripted or a simulated user."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import (
    CALLED_A_TOOL,
    Chat,
    Message,
    Reply,
    Request,
    Tool,
    ToolCall,
    request_seed,
)
from lm_eval.cost import PricedClient
from lm_eval.data.tools import read_expected_calls
from lm_eval.episodes.environment import SolutionStep
from lm_eval.episodes.tools import EpisodeFailure
from lm_eval.models.generation import cut_at_stops
from lm_eval.runner.client import Attempt
from lm_eval.runner.loop import Ask, JournalledModel, Steps

USER_BUDGET = 1024
# A chat template may refuse a conversation that opens with the assistant's turn.
_GREETING = "Hello. How can I help you?"


class Agent:
    def reply(self, chat: Chat, tools: tuple[Tool, ...], step: int) -> Steps[Reply]:
        raise NotImplementedError


class ModelAgent(Agent):
    """`first` is the request that the task built, whose settings every step keeps."""

    def __init__(self, candidate: JournalledModel, first: Request) -> None:
        self._candidate, self._first = candidate, first

    def request(self, chat: Chat, tools: tuple[Tool, ...], step: int) -> Request:
        first, candidate = self._first, self._candidate
        own_id = first.id._replace(position=step)
        return replace(
            first,
            id=own_id,
            prompt=candidate.journal.render(candidate.backend, chat, tools),
            seed=request_seed(first.seed, own_id) if step else first.seed,
            tools=tools,
            keeps_prompt=True,
        )

    def reply(self, chat: Chat, tools: tuple[Tool, ...], step: int) -> Steps[Reply]:
        try:
            request = self.request(chat, tools, step)
        except UsageError as error:  # a template may refuse one conversation and take the rest
            raise EpisodeFailure(str(error).rstrip(".")) from error
        stops = request.generation.stops if tools and request.generation else ()
        if stops and request.generation:  # they are for the text, and would cut a call
            request = replace(request, generation=replace(request.generation, stops=()))
        reply: Reply = (yield Ask(self._candidate, [request]))[0]
        if stops and isinstance(reply.value, str):
            reply = replace(reply, value=cut_at_stops(reply.value, stops))
        return replace(reply, unscored=None) if reply.unscored == CALLED_A_TOOL else reply


class ScriptedAgent(Agent):
    """Takes the given steps, and then says nothing."""

    def __init__(self, steps: Iterable[SolutionStep]) -> None:
        self.remaining = list(steps)

    def reply(self, chat: Chat, tools: tuple[Tool, ...], step: int) -> Steps[Reply]:
        yield from ()
        own = self.remaining.pop(0) if self.remaining else ""
        if isinstance(own, str):
            return Reply(own)
        calls = (ToolCall(None, name, json.dumps(args)) for name, args in read_expected_calls(own))
        return Reply("", tool_calls=tuple(calls))


class User:
    def speak(self, chat: Chat) -> Steps[str | None]:
        """The next turn, or None if there is no more to say."""
        yield from ()
        return None

    def has_ended(self, turn: str) -> bool:
        return False


class ScriptedUser(User):
    def __init__(self, turns: Iterable[str]) -> None:
        self._turns = iter(turns)

    def speak(self, chat: Chat) -> Steps[str | None]:
        yield from ()
        return next(self._turns, None)


class ListeningUser(User):
    """Takes a simulated user's place until a stand-in for the model has taken all its steps."""

    def __init__(self, agent: ScriptedAgent) -> None:
        self._agent = agent

    def speak(self, chat: Chat) -> Steps[str | None]:
        yield from ()
        return "Go on." if self._agent.remaining else None


class UserClient(PricedClient):
    """The client for the model that --user names."""

    role = "simulated user"
    advice = PricedClient.advice_for("user")
    takes_turns = True

    def __init__(self, run: RunConfig, job: Any) -> None:
        arguments = dict(run.user_args)
        self.temperature = arguments.pop("temperature", 0.0)
        if type(self.temperature) not in (int, float) or self.temperature < 0:
            raise UsageError("temperature in --user_args must be a number, 0 or more.")
        super().__init__(str(run.user), arguments, job=job, run=run)


class SimulatedUser(User):
    """It sees what the model said to it, and none of the model's calls or reasoning."""

    def __init__(self, client: UserClient, prompt: str, stops: Sequence[str], draw: int) -> None:
        self._client, self._prompt, self._stops, self._draw = client, prompt, stops, draw

    def speak(self, chat: Chat) -> Steps[str | None]:
        seen = (Message("system", self._prompt), *_from_the_users_side(chat))
        attempt = Attempt(seen, USER_BUDGET, self._client.temperature, draw=self._draw)
        reply: Reply = (yield Ask(self._client, [attempt]))[0]
        if problem := _problem_with(reply):
            raise EpisodeFailure(f"the simulated user failed: {problem}")
        return str(reply.value).strip()

    def has_ended(self, turn: str) -> bool:
        return any(stop in turn for stop in self._stops)


def _from_the_users_side(chat: Chat) -> Chat:
    other: Mapping[str, str] = {"user": "assistant", "assistant": "user"}
    heard = [m for m in chat if m.role in other and not m.calls]
    turns = tuple(Message(other[m.role], m.content.strip() or "(no reply)") for m in heard)
    return turns if turns and turns[0].role == "user" else (Message("user", _GREETING), *turns)


def _problem_with(reply: Reply) -> str | None:
    if reply.failure or reply.truncated:
        return reply.failure or "the conversation does not fit its window"
    if reply.finish_reason == "length":
        return "it ran out of tokens; max_gen_toks in --user_args gives it more"
    return None if str(reply.value).strip() else "it said nothing"
