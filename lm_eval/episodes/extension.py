"""The extension that runs a task's episodes, and counts how they ended."""

import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from typing import TypeVar, cast
from weakref import WeakSet

from lm_eval.config.options import EpisodeOptions
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.errors import OUT_OF_BUDGET, UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice, notice, notify
from lm_eval.core.records import Chat, Reply, Request
from lm_eval.cost import PricedExtension, TaskPreview
from lm_eval.episodes.conversation import (
    USER_BUDGET,
    Agent,
    Conversation,
    ModelAgent,
    ScriptedAgent,
    ScriptedUser,
    SimulatedUser,
    User,
    UserClient,
)
from lm_eval.episodes.preview import preview_episodes
from lm_eval.episodes.setup import Setup, SetupReader
from lm_eval.episodes.tools import EpisodeFailure, Replay, ToolRunner
from lm_eval.models.budget import active_budget
from lm_eval.results.read import SavedRun
from lm_eval.results.remarks import spending_in_words
from lm_eval.results.schema import EpisodesRecord, JudgeRecord, Results, RunOptions, UsageRecord
from lm_eval.runner.extension import Job
from lm_eval.runner.loop import JournalledModel, Steps, result_of, together
from lm_eval.runner.resume import RunJournal
from lm_eval.sandbox.shell import check_engine
from lm_eval.task.plan import TaskPlan
from lm_eval.task.sample import Sample
from lm_eval.task.scores import TaskScores

T = TypeVar("T")

_KEPT = "episodes"
_SELF_CHECKS = "reference_solution", "do_nothing", "predictions"
_ENVIRONMENTS_PER_WORKER = 256  # each has a thread; an engine's batch is as large
_SECONDS_TO_CLOSE = 2
_BYTES_PER_STEP = 1000  # of those that a task allows, which most episodes don't use up


class _Semaphore:
    """Bounds the episodes that are live at once. They start in the order in which they asked."""

    def __init__(self, count: int) -> None:
        self._free, self._waiting = count, deque[Future[None]]()

    def run(self, steps: Steps[T]) -> Steps[T]:
        if self._free:
            self._free -= 1
        else:
            self._waiting.append(turn := Future[None]())
            yield from result_of(turn)
        result = yield from steps  # an error ends the run, so it need not free the slot
        if self._waiting:
            self._waiting.popleft().set_result(None)
        else:
            self._free += 1
        return result


class Episodes(PricedExtension):
    def __init__(self, run: RunConfig) -> None:
        self.options = set(EpisodeOptions.model_fields)
        self._run, self._stack = run, ExitStack()
        self._is_self_check = any(getattr(run, name) for name in _SELF_CHECKS)
        self._readers: dict[str, SetupReader] = {}  # by task
        self._user: UserClient | None = None
        self._runners = WeakSet[ToolRunner]()  # its thread keeps each alive
        self._sandboxes = _Semaphore(run.sandboxes or max(os.cpu_count() or 1, 2))
        self._environments = _Semaphore(_ENVIRONMENTS_PER_WORKER * (run.workers or 1))

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        run, own = self._run, [plan for plan in plans if plan.task.config.has_episodes]
        without = [plan.task.name for plan in plans if not plan.task.config.has_environment]
        others = [p.task.name for p in plans if "grades_predictions" not in p.task.config.metadata]
        if run.predictions and others:
            raise UsageError(f"--predictions is for SWE-bench, and not for {some_of(others)}.")
        if self._is_self_check and without:
            raise UsageError(f"There is no environment to check in {some_of(without)}.")
        self._readers = {plan.task.name: SetupReader(plan, run.sandbox) for plan in own}
        if any(plan.task.config.sandbox for plan in own) and not run.dry_run:
            check_engine(run.sandbox)
        simulating = [plan.task.name for plan in own if plan.task.config.simulates_user]
        if run.user and not simulating:
            raise UsageError("--user names a simulated user, but none of these tasks has one.")
        if run.user and not self._is_self_check:
            self._user = UserClient(run)
        elif simulating and run.dry_run and not self._is_self_check:
            notify("user_not_priced", tasks=some_of(simulating))
        elif simulating and not self._is_self_check:
            raise UsageError(
                f"A second model plays the user in {some_of(simulating)}. Name it with --user "
                "BACKEND --user_args model=NAME."
            )
        return plans

    def restore(self, plans: list[TaskPlan], saved: SavedRun) -> list[TaskPlan]:
        self.options = set()  # they are history
        self._is_self_check = any(map(saved.summary.get("config", {}).get, _SELF_CHECKS))
        for plan in plans:
            replies = (reply for sample in plan.samples for reply in sample.replies.values())
            if plan.task.config.has_episodes and not all(reply.episode for reply in replies):
                raise UsageError(f"{plan.task.name} now has tools or a user. Run it again.")
        return plans

    def preview(self, plans: Sequence[TaskPlan], candidate: Backend | None) -> list[TaskPreview]:
        if candidate is None or self._is_self_check:
            return []
        self._check_tools(plans, candidate)
        rows: list[TaskPreview] = []
        for plan in plans:
            if read := self._readers.get(plan.task.name):
                rows += preview_episodes(plan, read, candidate, self._user, self._run)
        return rows

    def open(self, job: Job) -> None:
        if self._user:
            self._stack.enter_context(self._user.with_job(job.source))

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        self._check_tools(plans, candidate)
        if self._user:
            self._user.try_out(USER_BUDGET)
        return candidate

    def extra_bytes(self, plan: TaskPlan) -> int:
        config = plan.task.config
        return config.limits.steps * _BYTES_PER_STEP if config.has_many_steps else 0

    def ask(self, plan: TaskPlan, sample: Sample, candidate: JournalledModel) -> Steps[None] | None:
        read = self._readers.get(plan.task.name)
        return self._episodes(read, sample, candidate) if read else None

    def after_scoring(self, plan: TaskPlan, sample: Sample) -> None:
        if plan.task.config.has_episodes:
            episodes = [reply.episode for reply in sample.replies.values() if reply.episode]
            sample.kept[_KEPT] = [(e.ending, len(e.steps), len(e.calls)) for e in episodes]

    def finish(self, scores: TaskScores) -> None:
        if episodes := [each for own in scores.kept.get(_KEPT, {}).values() for each in own]:
            if self._is_self_check:  # a stand-in has nothing to say
                scores.counts["empty_replies"] = 0
            endings, steps, calls = zip(*episodes, strict=True)
            scores.details["episodes"] = EpisodesRecord(
                endings=dict(Counter(endings).most_common()), steps=sum(steps), calls=sum(calls)
            )

    def summary(self, results: Results) -> Results:
        own = Results()
        if any(reader.config.sandbox for reader in self._readers.values()):  # even the default
            own["config"] = cast(RunOptions, {**results["config"], "sandbox": self._run.sandbox})
        if (user := self._user) is None:
            return own
        arguments = {**user.arguments, "temperature": user.temperature}
        usage = cast(UsageRecord, user.usage.summary())
        record = JudgeRecord(name=user.name, backend=user.backend, arguments=arguments, usage=usage)
        return {**own, "simulated_user": record}

    def close(self, *, is_saved: bool) -> None:
        if self._user:
            self._user.finished = is_saved
        with self._stack:
            self._wait_for_environments()
            for runner in list(self._runners):
                runner.close_under_its_tool()
            self._wait_for_environments()

    def _wait_for_environments(self) -> None:
        until = time.monotonic() + _SECONDS_TO_CLOSE
        for runner in list(self._runners):
            runner.wait(until)

    def _check_tools(self, plans: Sequence[TaskPlan], candidate: Backend) -> None:
        journal = RunJournal(None, datetime.now(), self._run)
        for plan in plans:
            read, chat = self._readers.get(plan.task.name), plan.samples.first.chat
            if read and read.first_tools and chat:
                journal.render(candidate, chat, read.first_tools)

    def _episodes(
        self, read: SetupReader, sample: Sample, candidate: JournalledModel
    ) -> Steps[None]:
        """An episode for each repeat of the sample and of its variants."""
        parts = sample.parts()
        episodes = (
            self._queued_episode(read(part.doc), part.chat or (), request, candidate)
            for part in parts
            for request in part.own_requests
        )
        ended = iter((yield from together(episodes)))
        for part in parts:
            part.replies = dict(next(ended) for _ in part.own_requests)
            part.requests = (tuple(part.replies),)

    def _queued_episode(
        self, setup: Setup, chat: Chat, first: Request, candidate: JournalledModel
    ) -> Steps[tuple[Request, Reply]]:
        steps = self._episode(setup, chat, first, candidate)
        if setup.sandbox:
            steps = self._sandboxes.run(steps)
        elif setup.config.has_environment:
            steps = self._environments.run(steps)
        with candidate.progress.showing():
            request, reply = yield from steps
            candidate.progress.end_episode(len(reply.episode.steps) if reply.episode else 0)
        return request, reply

    def _episode(
        self, setup: Setup, chat: Chat, first: Request, candidate: JournalledModel
    ) -> Steps[tuple[Request, Reply]]:
        """Gives the first request with its tools, which is the one for the samples file."""
        journal, budget = candidate.journal, active_budget()
        if budget and budget.is_closed and (self._user or candidate.backend.cost(1, 1)):
            # No environment or sandbox is started for it.
            return first, Conversation(setup, chat, None).failed(EpisodeFailure(OUT_OF_BUDGET))
        name = first.id, chat  # a document's trials differ only in their shots
        replay = Replay(journal, setup, name) if journal.file and setup.sandbox else None
        runner = ToolRunner(setup, replay) if setup.config.has_environment else None
        conversation, model = Conversation(setup, chat, runner), ModelAgent(candidate, first)
        try:
            agent: Agent = model
            if runner:
                self._runners.add(runner)
                yield from runner.open()
            if runner and self._is_self_check:
                solves = not self._run.do_nothing
                agent = ScriptedAgent((yield from runner.solution()) if solves else ())
            reply = yield from conversation.run(agent, self._user_of(setup, agent, first))
            if runner:
                reply = replace(reply, caveats=(*reply.caveats, *runner.caveats))
                yield from runner.close()
        except EpisodeFailure as failure:
            reply = conversation.failed(failure)
            with suppress(EpisodeFailure):  # before its slot is another's, or a scorer forks
                yield from runner.close() if runner else ()
        finally:
            if runner:
                runner.abandon()
        if reply.failure:  # perhaps because the template refuses it
            return first, reply
        return replace(model.request(chat, conversation.first_tools, 0), id=first.id), reply

    def _user_of(self, setup: Setup, agent: Agent, first: Request) -> User:
        if setup.user_prompt is None or setup.config.user is None:
            return ScriptedUser(setup.turns)
        if isinstance(agent, ScriptedAgent):
            return ScriptedUser(agent.user_turns())
        assert self._user is not None
        return SimulatedUser(self._user, setup.user_prompt, setup.config.user.stop, first.id.draw)


def episode_notices(results: Results) -> Iterator[Notice]:
    for task, record in results.get("episodes", {}).items():
        endings = record["endings"]
        yield notice(
            "episode_endings",
            task=task,
            episodes=count(sum(endings.values()), "episode"),
            steps=count(record["steps"], "step"),
            calls=count(record["calls"], "call"),
            endings=", ".join(f"{name} {number:,}" for name, number in endings.items()),
        )
    if "rescored" not in results and (user := results.get("simulated_user")):
        usage = [count(user["usage"]["requests"], "request"), *spending_in_words(user["usage"])]
        yield notice("simulated_user_usage", name=user["name"], usage=", ".join(usage))
