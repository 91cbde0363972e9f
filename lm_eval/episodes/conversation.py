"""One episode: the model speaks, its calls are carried out, and the user answers, until an end."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.config.task import USER_OPENS
from lm_eval.core.errors import Flags, UsageError
from lm_eval.core.records import (
    CALLED_A_TOOL,
    Chat,
    Episode,
    Generation,
    Message,
    Reply,
    Request,
    Timing,
    Tool,
    ToolCall,
    request_seed,
)
from lm_eval.core.secrets import redact
from lm_eval.cost import PricedClient
from lm_eval.data.conversations import read_expected_calls
from lm_eval.episodes.environment import SolutionStep
from lm_eval.episodes.setup import Setup
from lm_eval.episodes.tools import EpisodeFailure, ToolRunner
from lm_eval.models.generation import cut_at_stops
from lm_eval.runner.client import Attempt
from lm_eval.runner.loop import Ask, JournalledModel, Steps

USER_BUDGET = 1024
# A chat template may refuse a conversation that opens with the assistant's turn.
_GREETING = "Hello. How can I help you?"


class ModelAgent:
    """The candidate. `first` is the task's own request, whose settings every step keeps."""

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
        stops: Sequence[str] = ()
        if tools and request.generation and (stops := request.generation.stops):
            # They are for the text, and would cut a call.
            request = replace(request, generation=_without_stops(request.generation))
        reply: Reply = (yield Ask(self._candidate, [request]))[0]
        if stops and reply.value and isinstance(reply.value, str):
            reply = replace(reply, value=cut_at_stops(reply.value, stops))
        return replace(reply, unscored=None) if reply.unscored == CALLED_A_TOOL else reply


class ScriptedAgent:
    """A stand-in for the candidate, which takes the given steps and then says nothing."""

    def __init__(self, steps: Iterable[SolutionStep]) -> None:
        self._remaining = list(steps)

    def reply(self, chat: Chat, tools: tuple[Tool, ...], step: int) -> Steps[Reply]:
        yield from ()
        own = self._remaining.pop(0) if self._remaining else ""
        if isinstance(own, str):
            return Reply(own)
        calls = (ToolCall(None, name, json.dumps(args)) for name, args in read_expected_calls(own))
        return Reply("", tool_calls=tuple(calls))

    def user_turns(self) -> Iterator[str]:
        """What is said in a simulated user's place, until all the steps are taken."""
        while self._remaining:
            yield "Go on."


class ScriptedUser:
    def __init__(self, turns: Iterable[str]) -> None:
        self._turns = iter(turns)

    def speak(self, chat: Chat) -> Steps[str | None]:
        """The next turn, or None if there is no more to say."""
        yield from ()
        return next(self._turns, None)

    def has_ended(self, turn: str) -> bool:
        return False


class UserClient(PricedClient):
    """The client for the model that --user names."""

    role = "simulated user"
    flags = Flags.of("--user")
    takes_turns = True

    def __init__(self, run: RunConfig) -> None:
        arguments = dict(run.user_args)
        self.temperature = arguments.pop("temperature", 0.0)
        if type(self.temperature) not in (int, float) or self.temperature < 0:
            raise UsageError("temperature in --user_args must be a number, 0 or more.")
        super().__init__(str(run.user), arguments, job=None, run=run)


class SimulatedUser:
    """A second model, which sees the candidate's replies, and none of its calls or reasoning."""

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


Agent = ModelAgent | ScriptedAgent
User = ScriptedUser | SimulatedUser


class Conversation:
    """An episode while it runs."""

    def __init__(self, setup: Setup, chat: Chat, runner: ToolRunner | None) -> None:
        """Without a runner, the first reply that has calls is the last."""
        self.first_tools = setup.tools
        self._setup, self._limits, self._runner = setup, setup.config.limits, runner
        self._messages, self._opening = list(chat), len(chat)
        self._replies: list[Reply] = []
        self._errors = self._steps_of_turn = 0

    def run(self, agent: Agent, user: User) -> Steps[Reply]:
        """The model's last reply, with the whole episode."""
        try:
            ending = yield from self._open(user)
            while ending is None:
                ending = self._limit_reached() or (yield from self._step(agent, user))
            outcome = (yield from self._runner.finish()) if self._runner else None
        except EpisodeFailure as failure:
            return self.failed(failure)
        return self._as_reply(ending, outcome)

    def failed(self, failure: EpisodeFailure) -> Reply:
        return replace(self._as_reply("failure", None), unscored=redact(str(failure)))

    def _open(self, user: User) -> Steps[str | None]:
        if self._messages[-1].content != USER_OPENS:
            return None
        own = self._setup.config.user
        self._messages[-1:] = [Message("assistant", own.greeting)] if own and own.greeting else []
        turn = yield from user.speak(tuple(self._messages))
        self._messages.append(Message("user", turn or USER_OPENS))
        self._opening = len(self._messages)
        if turn and user.has_ended(turn):  # the model had no chance, so it can't be marked down
            raise EpisodeFailure("the simulated user ended the episode in its first turn")
        return None

    def _step(self, agent: Agent, user: User) -> Steps[str | None]:
        """Gives the ending, if this step is the last."""
        tools = (yield from self._runner.tools()) if self._runner else self._setup.tools
        self.first_tools = self.first_tools if self._replies else tools
        reply = yield from agent.reply(tuple(self._messages), tools, len(self._replies))
        if reply.error is None:
            self._replies.append(reply)
        if reply.failure:
            raise EpisodeFailure(reply.failure)
        if reply.finish_reason == "window" or reply.truncated:
            return "window"
        self._steps_of_turn += 1
        text, calls = str(reply.value), self._with_ids(reply.tool_calls)
        runner, is_malformed = self._runner, any(call.parsed is None for call in calls)
        if is_malformed and runner and not (yield from runner.retries_malformed_calls()):
            written = (f"{call.name} {call.arguments}".strip() for call in calls)
            text, calls = "\n".join([text, *written]).strip(), ()
        thoughts = reply.reasoning, reply.reasoning_state
        if calls and text and not (tools or runner):
            # An application has carried out its own calls, and the text is its answer.
            self._messages.append(Message("assistant", "", calls))
            calls = ()
        self._messages.append(Message("assistant", text, calls, None, *thoughts))
        if calls:
            return (yield from self._carry_out(calls, tools))
        return (yield from self._pass_to(user))

    def _carry_out(self, calls: tuple[ToolCall, ...], tools: tuple[Tool, ...]) -> Steps[str | None]:
        if self._runner is None:
            return "reply"
        results = yield from self._runner.call(calls, tools)
        for call, result in zip(calls, results, strict=True):
            self._messages.append(Message("tool", result.text, call_id=call.id))
            self._errors += result.is_error
        return "environment" if self._runner.is_done else None

    def _pass_to(self, user: User) -> Steps[str | None]:
        if self._runner:
            yield from self._runner.end_turn()
        if (turn := (yield from user.speak(tuple(self._messages)))) is None:
            return "reply"
        self._messages.append(Message("user", turn))
        self._steps_of_turn = 0
        return "user" if user.has_ended(turn) else None

    def _limit_reached(self) -> str | None:
        used = {
            "errors": self._errors,
            "steps_per_turn": self._steps_of_turn,
            "steps": len(self._replies),
            "tokens": sum(reply.tokens_out or 0 for reply in self._replies),
        }
        limits = {name: getattr(self._limits, name) for name in used}
        return next((name for name, most in limits.items() if most and used[name] >= most), None)

    def _with_ids(self, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        """Some servers give none, or one for all. Mistral's templates want nine characters."""
        if len({call.id for call in calls if call.id}) == len(calls):
            return calls
        step = len(self._replies)
        return tuple(call._replace(id=f"call{step:03}{i:02}") for i, call in enumerate(calls))

    def _as_reply(self, ending: str, outcome: Any) -> Reply:
        replies = self._replies
        steps = tuple(
            Reply(finish_reason=r.finish_reason, timing=r.timing, **_tokens([r]), **_cost([r]))
            for r in replies
        )
        said = [m for m in self._messages[self._opening :] if m.role == "assistant"]
        reasons = [reply.finish_reason for reply in replies]
        return Reply(
            said[-1].content if said else "",
            reasoning_unfinished=any(reply.reasoning_unfinished for reply in replies),
            finish_reason=next((r for r in ("blocked", "length") if r in reasons), None),
            # The time of tools and of the user says nothing of the model.
            timing=Timing.total([reply.timing for reply in replies if reply.timing]),
            served_model=next((r.served_model for r in replies if r.served_model), None),
            caveats=tuple(dict.fromkeys(caveat for r in replies for caveat in r.caveats)),
            context=tuple(dict.fromkeys(passage for r in replies for passage in r.context)),
            **_cost(replies),
            episode=Episode(tuple(self._messages), self._opening, ending, outcome, steps),
            **_tokens([reply for reply in replies if reply.finish_reason != "window"]),
        )


@cache
def _without_stops(generation: Generation) -> Generation:
    """One object for all steps, so that the journal fingerprints the settings once."""
    return replace(generation, stops=())


def _from_the_users_side(chat: Chat) -> Chat:
    other = {"user": "assistant", "assistant": "user"}
    heard = [m for m in chat if m.role in other and not m.calls]
    turns = tuple(Message(other[m.role], m.content.strip() or "(no reply)") for m in heard)
    return turns if turns and turns[0].role == "user" else (Message("user", _GREETING), *turns)


def _problem_with(reply: Reply) -> str | None:
    if reply.failure or reply.truncated:
        return reply.failure or "the conversation does not fit its window"
    if reply.finish_reason == "length":
        return "it ran out of tokens; max_gen_toks in --user_args gives it more"
    return None if str(reply.value).strip() else "it said nothing"


def _tokens(replies: list[Reply]) -> dict[str, Any]:
    if not replies or any(reply.tokens_in is None for reply in replies):
        return {}
    return {
        "tokens_in": sum(reply.tokens_in or 0 for reply in replies),
        "tokens_out": sum(reply.tokens_out or 0 for reply in replies),
        "tokens_cached": sum(reply.tokens_cached for reply in replies),
        "tokens_cache_written": sum(reply.tokens_cache_written for reply in replies),
    }


def _cost(replies: list[Reply]) -> dict[str, Any]:
    costs = [reply.cost_usd for reply in replies if reply.cost_usd is not None]
    return {"cost_usd": sum(costs)} if costs and len(costs) == len(replies) else {}
