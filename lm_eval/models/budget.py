"""A limit on spending. A call's ceiling is reserved before it is sent, and settled afterwards."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, partial
from itertools import takewhile

from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import OUT_OF_BUDGET, UsageError
from lm_eval.core.format import dollars
from lm_eval.core.notices import notify
from lm_eval.core.records import BUDGET_KEYS, Generation, Reply, Request, billed_tokens
from lm_eval.models.adapter import DelegatingBackend, ListModel

Cost = Callable[..., float | None]  # a backend's `cost`

_RESERVED_TOGETHER = 100  # which is the most that a kill can count twice
# Generous room for what a server's chat template adds, its own system prompt included.
_TOKENS_PER_MESSAGE = 8
_TOKENS_PER_REQUEST = 64


class Budget:
    """Any thread may use it. All amounts are US dollars."""

    def __init__(
        self, limit: float, spent: float = 0.0, save: Callable[[float], None] = lambda usd: None
    ) -> None:
        """`save` gets what is spent or reserved, before it is sent. So a kill can't hide a call."""
        self.limit, self._save = limit, save
        self.has_refused = False
        self.is_closed = False  # it refuses every call that isn't free
        self.largest_ceiling = 0.0
        self._spent, self._reserved = _exact(spent), Fraction()
        self._overrun = Fraction()  # the most by which a call was billed above its ceiling
        self._in_flight = 0
        self._waiting = deque[tuple[Fraction, Future[bool]]]()
        self._lock = threading.RLock()

    @property
    def spent(self) -> float:
        return float(self._spent)

    @property
    def committed(self) -> float:
        return float(self._spent + self._reserved)

    @property
    def left(self) -> float:
        return max(self.limit - self.spent, 0.0)

    def reserve(self, ceiling: float, *, wait: bool = True) -> "Future[bool]":
        """Whether the call may be sent. If it may, `settle` must follow.

        A call that doesn't fit waits its turn while those in flight may still free room for it.
        """
        granted = Future[bool]()
        with self._lock:
            self.largest_ceiling = max(self.largest_ceiling, ceiling)
            if wait and ceiling:
                self._waiting.append((_exact(ceiling), granted))
            elif self._fits(_exact(ceiling)):
                self._waiting.appendleft((_exact(ceiling), granted))
            else:
                granted.set_result(False)
            self._admit()
        return granted

    def settle(self, ceiling: float, cost: float) -> None:
        with self._lock:
            self._in_flight -= 1
            self._reserved -= _exact(ceiling)
            self._spent = max(self._spent + _exact(cost), Fraction())  # a batch job may give back
            overrun = _exact(cost) - _exact(ceiling)
            if overrun > self._overrun and not math.isclose(cost, ceiling):
                if not self._overrun:
                    notify("billed_above_ceiling", cost=dollars(cost), ceiling=dollars(ceiling))
                self._overrun = overrun
            self._save(self.committed)
            self._admit()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """To every call of this thread, and of the event loops that it hands work to."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def _fits(self, ceiling: Fraction) -> bool:
        room_for_overruns = 2 * self._overrun * (self._in_flight + 1)
        total = self._spent + self._reserved + ceiling + room_for_overruns
        return not ceiling or (total <= _exact(self.limit) and not self.is_closed)

    def _admit(self) -> None:
        while self._waiting:
            ceiling, granted = self._waiting[0]
            fits = self._fits(ceiling)
            may_fit = self._in_flight and self._spent + ceiling <= _exact(self.limit)
            if not fits and may_fit and not (self.is_closed or granted.cancelled()):
                return
            self._waiting.popleft()
            if not granted.set_running_or_notify_cancel():
                continue
            try:
                if fits:
                    self._save(float(self._spent + self._reserved + ceiling))
            except Exception as error:  # its caller may be on another thread
                granted.set_exception(error)
                continue
            self._reserved += ceiling * fits
            self._in_flight += fits
            self.has_refused |= not fits
            granted.set_result(fits)


_active = ContextVar[Budget | None]("budget", default=None)
active_budget = _active.get


def _exact(usd: float) -> Fraction:
    """The amount as it is written, so that 0.1 and 0.2 make 0.3, in any order."""
    return Fraction(str(usd))


def check_price(backend: Backend, name: str) -> None:
    """Raise `UsageError` unless a budget can know what its calls cost."""
    price, capabilities = most_cost(backend.cost, 1, 1), capabilities_of(backend)
    if capabilities.is_application and price != 0:
        raise UsageError(
            "A budget can't know what an application will spend. To limit only the judges and "
            "the simulated user, give it price_in=0,price_out=0."
        )
    if price is None and capabilities.is_api:
        raise UsageError(
            f"A budget needs {name}'s price. Add price_in and price_out, in US dollars per million "
            "tokens, to its arguments; 0 for a server of your own."
        )
    if price is None and isinstance(backend, ListModel):  # it may call anything
        notify("budget_counts_as_free", model=name)


def within_budget(backend: Backend) -> Backend:
    """The backend itself, unless it costs money and reserves none of it in the active budget."""
    budget = active_budget()
    needs_metering = budget and not backend.keeps_budget() and backend.cost(1, 1)
    return _Metered(backend, budget) if budget and needs_metering else backend


class _Metered(DelegatingBackend):
    def __init__(self, backend: Backend, budget: Budget) -> None:
        super().__init__(backend)
        self.capabilities = capabilities_of(backend)  # type: ignore[misc]
        self._budget = budget

    def keeps_budget(self) -> bool:
        return True

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        budget, pending = self._budget, list(zip(requests, self._ceilings(requests), strict=True))
        while pending:
            if not budget.reserve(pending[0][1]).result():
                yield pending.pop(0)[0], Reply(error=OUT_OF_BUDGET)
                continue
            others = pending[1:_RESERVED_TOGETHER]
            fitting = takewhile(lambda each: budget.reserve(each[1], wait=False).result(), others)
            reserved = dict([pending[0], *fitting])
            del pending[: len(reserved)]
            yield from self._send(reserved)

    def _ceilings(self, requests: Sequence[Request]) -> Iterator[float]:
        for tokens_in, out in most_sizes(requests, self)[0]:
            if out is None or (ceiling := most_cost(self.cost, tokens_in, out)) is None:
                raise UsageError("A budget needs a price, and a number for max_gen_toks.")
            yield ceiling

    def _send(self, reserved: dict[Request, float]) -> Iterator[tuple[Request, Reply]]:
        are_billed = True
        try:
            for request, reply in self._inner.stream(list(reserved)):
                ceiling, cost = reserved.pop(request), reply.cost_usd
                if cost is None and None not in (reply.tokens_in, reply.tokens_out):
                    cost = self.cost(*billed_tokens(reply))
                self._budget.settle(ceiling, ceiling if cost is None else cost)
                yield request, reply
        except UsageError:  # such as a wrong key
            are_billed = False
            raise
        finally:
            for ceiling in reserved.values():
                self._budget.settle(ceiling, ceiling * are_billed)


def most_cost(cost: Cost, tokens_in: int, tokens_out: int) -> float | None:
    """Input may cost more when it is written to a cache."""
    plain = cost(tokens_in, tokens_out)
    return plain and max(plain, cost(tokens_in, tokens_out, 0, tokens_in) or 0)


def most_sizes(
    requests: Sequence[Request], backend: Backend
) -> tuple[list[tuple[int, int | None]], bool]:
    """Each one's tokens in and most tokens out, and whether the former are exact."""
    counted, most_out = backend.count_tokens(requests), cache(partial(most_tokens_out, backend))
    sizes = [
        (tokens + sum(map(backend.most_image_tokens, request.images)), most_out(request.generation))
        for tokens, request in zip(counted or map(most_tokens, requests), requests, strict=True)
    ]
    return sizes, counted is not None and not any(request.images for request in requests)


def most_tokens(request: Request) -> int:
    prompt = request.prompt
    texts = [prompt] if isinstance(prompt, str) else [message.content for message in prompt]
    size = len("".join([*texts, request.continuation]).encode("utf-8", "surrogatepass"))
    return size + _TOKENS_PER_MESSAGE * len(texts) + _TOKENS_PER_REQUEST


def most_text_tokens(text: str) -> int:
    """Of one more exchange of a chat."""
    return len(text.encode("utf-8", "surrogatepass")) + 2 * _TOKENS_PER_MESSAGE


def most_tokens_out(backend: Backend, generation: Generation | None) -> int | None:
    if generation is None:
        return 1  # scoring by echo makes a server generate one token
    used = backend.effective_generation(generation)
    budgets = [used[key] for key in BUDGET_KEYS if used.get(key) is not None]
    if not budgets or "auto" in budgets:
        return None
    most = max(map(int, budgets)) + backend.room_to_reason(generation)
    return int(used.get("best_of") or 1) * most
