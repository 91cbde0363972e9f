"""What a run will ask and may cost, for `--dry_run` and for a budget's checks."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import notify
from lm_eval.core.records import Message, Request, RequestId
from lm_eval.cost.estimate import Likely, image_tokens, likely_answer, prompt_tokens
from lm_eval.distributed import open_backend
from lm_eval.distributed.ranks import Ranks
from lm_eval.models.budget import (
    check_price,
    most_cost,
    most_sizes,
    most_tokens,
    most_tokens_out,
    within_budget,
)
from lm_eval.models.dummy import LoggedAnswers
from lm_eval.results.read import SavedRun
from lm_eval.results.summary import model_name, total_cost
from lm_eval.runner.client import ModelClient, ParsedRequest, generation_for
from lm_eval.runner.extension import Extension, closing_all
from lm_eval.runner.preflight import (
    finish_prompts,
    first_prompt,
    generation_of,
    plan_run,
    with_implied_chats,
)
from lm_eval.runner.rescore import restore_plans
from lm_eval.runner.resume import RunJournal
from lm_eval.task.plan import TaskPlan
from lm_eval.task.selection import Selection

_COUNTED_TOGETHER = 10_000


class Size(NamedTuple):
    """The tokens of one request. One that is unlikely to be needed has no likely ones."""

    most_in: int
    most_out: int | None  # None if it has no limit that we know
    likely_in: int
    likely_out: int


class TaskPreview(NamedTuple):
    task: str  # the row's label
    part_of: str  # the task's name
    requests: int
    tokens_in: int | None
    max_tokens_out: int | None
    max_cost: float | None
    likely_cost: float | None  # None only if the price is unknown
    basis: str = ""  # of the likely cost
    why_unbounded: str = ""
    documents: int = 0  # they are counted in the task's own row
    tokens_are_counted: bool = False  # otherwise a bound: a token is never shorter than a byte
    first_prompt: str = ""
    room_to_reason: int = 0  # of each reply's most tokens

    def without_ceiling(self, why: str) -> "TaskPreview":
        most = 0.0 if self.max_cost == 0 else None
        return self._replace(tokens_in=None, max_cost=most, why_unbounded=why)


class PricedExtension(Extension, ABC):
    """An extension whose requests add to the bill."""

    @abstractmethod
    def preview(self, plans: Sequence[TaskPlan], candidate: Backend | None) -> list[TaskPreview]:
        """Its rows of the bill. Rescoring has no candidate."""


def preview_evaluation(
    selection: Selection,
    given: RunConfig,
    extensions: Sequence[Extension],
    ranks: Ranks | None = None,
) -> list[TaskPreview]:
    """The bill of `run_evaluation`."""
    run = with_implied_chats(given, None)
    with closing_all(extensions):
        plans = plan_run(selection, run, extensions)
        backend = open_backend(run, None, ranks)
        plans, _ = finish_prompts(plans, backend, run, RunJournal(None, datetime.now(), given))
        return previews(plans, backend, run, extensions)


def preview_rescoring(
    saved: SavedRun,
    selection: Selection,
    run: RunConfig,
    extensions: Sequence[Extension],
    *,
    reload_data: bool,
) -> list[TaskPreview]:
    """The bill of `rescore`."""
    with closing_all(extensions):
        plans = restore_plans(saved, selection, run, extensions, reload_data)
        return previews(plans, None, run, extensions)


def previews(
    plans: Sequence[TaskPlan],
    candidate: Backend | None,
    run: RunConfig,
    extensions: Sequence[Extension],
) -> list[TaskPreview]:
    """The candidate's rows, and then the extensions'. Refuses what a budget could not hold."""
    priced_ones = (each for each in extensions if isinstance(each, PricedExtension))
    added = [row for extension in priced_ones for row in extension.preview(plans, candidate)]
    if candidate is None:
        return added
    own = [_own_preview(plan, candidate, run) for plan in plans]
    if run.budget_usd is not None:
        check_price(candidate, model_name(run.model, run.model_args))
        if unbounded := [row.task for row in own if row.max_cost is None]:
            raise UsageError(
                f"A budget needs a limit on each reply, and {unbounded[0]} has max_gen_toks=auto. "
                "Give it a number with --gen_kwargs max_gen_toks=N."
            )
    return own + added


def _own_preview(plan: TaskPlan, backend: Backend, run: RunConfig) -> TaskPreview:
    name, sizes, are_counted = plan.task.name, list[Size](), True
    reply = likely_answer(plan, run)
    requests = (request for sample in plan.samples for request in sample.all_requests)
    while not isinstance(backend, LoggedAnswers) and (
        batch := list(islice(requests, _COUNTED_TOGETHER))
    ):
        own, are_counted_too = sizes_of(batch, backend, reply)
        sizes += own
        are_counted &= are_counted_too
    generation = generation_of(plan)
    return priced(name, name, sizes, backend, reply.basis)._replace(
        documents=len(plan.samples),
        tokens_are_counted=are_counted,
        first_prompt=first_prompt(plan),
        room_to_reason=backend.room_to_reason(generation) if generation else 0,
    )


def priced(
    label: str, task: str, sizes: Sequence[Size], backend: Backend | None, basis: str = ""
) -> TaskPreview:
    """A local model is free, unless it has a price."""
    most = Counter((size.most_in, size.most_out or 0) for size in sizes)
    is_bounded = all(size.most_out is not None for size in sizes)
    price = backend.cost(1, 1) if backend and sizes else 0
    ceiling = likely = (
        None if price is None and backend and capabilities_of(backend).is_api else 0.0
    )
    if backend and price:
        likely = total_cost(backend, (size[2:] for size in sizes if any(size[2:])))
        prices = (n * (most_cost(backend.cost, *pair) or 0) for pair, n in most.items())
        ceiling = sum(prices) * backend.price_share if is_bounded else None
        likely = likely and likely * backend.price_share
    is_application = backend and capabilities_of(backend).is_application
    why = "an application's calls are its own" if is_application else "max_gen_toks is auto"
    tokens_in, tokens_out = (sum(pair[side] * n for pair, n in most.items()) for side in (0, 1))
    figures = len(sizes), tokens_in, tokens_out if is_bounded else None, ceiling, likely
    return TaskPreview(label, task, *figures, basis, "" if is_bounded else why)


def sizes_of(
    requests: Sequence[Request], backend: Backend, reply: Likely
) -> tuple[list[Size], bool]:
    """Also whether the tokens in are exact."""
    most, are_exact = most_sizes(requests, backend)
    return [
        Size(
            most_in,
            most_out,
            most_in if are_exact else min(prompt_tokens(request) + image_tokens(request), most_in),
            min(reply.billed, most_out or reply.billed),
        )
        for request, (most_in, most_out) in zip(requests, most, strict=True)
    ], are_exact


class PricedClient(ModelClient):
    """A client that can price its requests, and that keeps to the budget."""

    def __init__(
        self, backend: str, arguments: Mapping[str, Any], *, job: Any, run: RunConfig | None = None
    ) -> None:
        super().__init__(backend, arguments, job=job, run=run)
        if run and run.budget_usd is not None:
            self.check_price()

    @property
    def extra_body(self) -> Mapping[str, Any]:
        given = self.arguments.get("extra_body")
        return given if isinstance(given, dict) else {}

    def check_price(self) -> None:
        if self._model:
            with self._named_in_errors():
                check_price(self._model, self.name)
        else:
            notify("budget_counts_as_free", model=self.name)

    def sizes(
        self, requests: Iterable[ParsedRequest], reply: Likely, unseen: tuple[int, int] = (0, 0)
    ) -> Iterator[Size]:
        """Of every attempt. Each prompt is yet to gain `unseen` tokens: most, and likely."""
        for request in requests:
            budget = self.most_tokens_out(request.max_tokens)
            again = (*request.chat, Message("assistant", ""), Message("user", request.reminder))
            first, later = (
                Request(RequestId("", 0), "generate_until", c) for c in (request.chat, again)
            )
            likely = prompt_tokens(first) + unseen[1], min(reply.billed, budget)
            yield Size(most_tokens(first) + unseen[0], budget, *likely)
            yield Size(most_tokens(later) + unseen[0] + budget, budget, 0, 0)
            yield Size(most_tokens(later) + unseen[0], budget, 0, 0)

    def most_tokens_out(self, max_tokens: int) -> int:
        own = self._budget or max_tokens
        return (self._model and most_tokens_out(self._model, generation_for(own, 0.0, ()))) or own

    def preview(self, label: str, task: str, sizes: Iterable[Size], basis: str) -> TaskPreview:
        return priced(label, task, list(sizes), self._model, basis)

    def cost(self, tokens: Iterable[tuple[int, ...]]) -> float | None:
        return total_cost(self._model, tokens) if self._model else None

    def _loaded(self) -> Backend:
        return within_budget(super()._loaded())
