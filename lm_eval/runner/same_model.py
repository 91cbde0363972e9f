"""Tells whether a server still has the model that gave earlier replies.

No one sign will do. Checkpoints are served under one name and fingerprint, a hosted model has
several fingerprints, and its greedy replies are not exactly repeatable. So earlier requests are
asked again, and a difference counts only if the server then repeats its new reply.
"""

import logging
import math
import random
import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto

from lm_eval.core.backend import Backend
from lm_eval.core.errors import OUT_OF_BUDGET, EvalError, OutOfBudgetError, UsageError, flags
from lm_eval.core.format import count
from lm_eval.core.records import Reply, Request
from lm_eval.models.remote.endpoint import is_snapshot
from lm_eval.runner.journal import is_sampled

log = logging.getLogger(__name__)

MOST_ASKED_AGAIN = 8
_LEAST_TO_BE_SURE = 3  # replies, where the finding ends a run or overrules a pinned name
_MOST_CHECKS_IN_MID_RUN = 8
_MOST_WATCHED = 1000  # replies that are kept to choose from
_RESTART_SECONDS = 5
# Characters. Rounding makes one model's greedy texts part sooner or later, but seldom this soon.
_OPENING = 200
_DATE = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8})$")


class SameModel(Enum):
    SAME = auto()
    OTHER = auto()
    UNKNOWN = auto()


class _Match(Enum):
    EQUAL = auto()
    NEAR = auto()  # it differs by no more than rounding could explain
    CHANGED = auto()  # it differs, and the server gives the new reply twice
    UNREPEATABLE = auto()


class UnknownModelError(UsageError):
    """Saved replies may be another model's, and only the user can say."""

    @classmethod
    def of(cls, replies: int, evidence: str) -> "UnknownModelError":
        return cls(
            "Can't tell whether the server still has the model that gave "
            f"{count(replies, 'saved reply', 'saved replies')}: {evidence}. Add --resume if it "
            f"has, or {flags().fresh} to start over."
        )


class ModelChangedError(EvalError):
    """The server changed its model in mid-run."""


def rival_name(name: str | None, others: Iterable[str | None]) -> str | None:
    """One of the others that can't be the same model's. A gateway may drop a maker or a date."""

    def shortens(short: str, long: str) -> bool:
        return any(f"/{form}".endswith(f"/{short}") for form in (long, _DATE.sub("", long)))

    rivals = (o for o in others if name and o and not (shortens(name, o) or shortens(o, name)))
    return min(rivals, default=None)


def compare_model(
    backend: Backend, earlier: Mapping[Request, Reply], *, must_be_sure: bool = False
) -> tuple[SameModel, str]:
    """Whether the server's model gave these replies, and the evidence in words."""
    names = {reply.served_model for reply in earlier.values()}
    first = _ask(backend, _by_evidence(earlier)[:MOST_ASKED_AGAIN])
    for reply in first.values():
        if rival := rival_name(reply.served_model, names):
            return SameModel.OTHER, f"it now answers as {reply.served_model!r}, not {rival!r}"
    differing = [r for r in first if _match(earlier[r], first[r]) is not _Match.EQUAL]
    second = _ask(backend, differing)
    matches = Counter(_weigh(r, earlier[r], first[r], second.get(r)) for r in first)
    asked, equal, changed = len(first), matches[_Match.EQUAL], matches[_Match.CHANGED]
    served = [name for reply in first.values() if (name := reply.served_model) in names and name]
    is_pinned = backend.is_pinned() or any(map(is_snapshot, served))
    is_new = _has_new_fingerprint(first.values(), earlier.values())
    evidence = f"{asked - equal} of {count(asked, 'request')} asked again got another reply"
    evidence = evidence if asked else "every request that was asked again failed"
    evidence += ", under another fingerprint" if is_new else ""

    if must_be_sure or is_pinned:
        share = 1 if is_pinned else 0 if is_new else 3 / 4
        is_other = changed >= max(_LEAST_TO_BE_SURE, share * asked)
    else:
        is_other = changed > asked / 2 or (is_new and changed >= 2)
    if is_other and not matches[_Match.UNREPEATABLE]:
        return SameModel.OTHER, evidence
    # Two checkpoints often agree on a few letters or numbers.
    is_slight = is_new and sum(map(_length, first.values())) < _OPENING
    is_same = asked and not changed and equal + matches[_Match.NEAR] / 2 >= 3 / 4 * asked
    if is_pinned or (is_same and not is_slight):
        return SameModel.SAME, evidence
    return SameModel.UNKNOWN, evidence


def says_little(replies: Iterable[Reply]) -> bool:
    """Whether two models could well have given them all, as with the first steps of episodes."""
    lengths = {_content(reply): _length(reply) for reply in replies}
    return sum(sorted(lengths.values())[-MOST_ASKED_AGAIN:]) < 2 * _OPENING


class ModelWatch:
    """Sees each reply that an attempt uses, and ends the run if another model gave one."""

    def __init__(self) -> None:
        self._names: set[str | None] = set()
        self._fingerprints: set[str | None] = {None}
        self._replies: dict[Request, Reply] = {}
        self._checks, self._checked_at = Counter[str](), -math.inf

    def accept(self, request: Request, reply: Reply) -> None:
        self._names.add(reply.served_model)
        self._fingerprints.add(reply.system_fingerprint)
        if reply.timing or reply.system_fingerprint:
            self._replies[request] = reply
        if len(self._replies) > 2 * _MOST_WATCHED:
            self._replies = {
                r: self._replies[r] for r in _by_evidence(self._replies)[:_MOST_WATCHED]
            }

    def check(self, backend: Backend, reply: Reply) -> None:
        name = reply.served_model
        if name not in self._names and (rival := rival_name(name, self._names)):
            raise _changed(f"it answered as {rival!r}, and now answers as {name!r}")
        doubt = len(self._replies) >= _LEAST_TO_BE_SURE and self._doubt(backend, reply)
        if doubt and self._checks[doubt] < _MOST_CHECKS_IN_MID_RUN:
            self._checks[doubt] += 1
            log.info("The server %s, so some requests are asked again.", doubt)
            sameness, evidence = compare_model(backend, self._replies, must_be_sure=True)
            if sameness is SameModel.OTHER:
                raise _changed(evidence)
            self._checked_at = time.monotonic()

    def _doubt(self, backend: Backend, reply: Reply) -> str | None:
        if reply.system_fingerprint not in self._fingerprints:
            return "has a new fingerprint"
        if (timing := reply.timing) and timing.with_retries - timing.latency > _RESTART_SECONDS:
            # Every request that was in flight met the same outage.
            is_new = time.monotonic() - timing.with_retries > self._checked_at
            return "may have restarted" if is_new and not backend.is_pinned() else None
        return None


def _changed(evidence: str) -> ModelChangedError:
    return ModelChangedError(
        f"The server changed its model in mid-run: {evidence}. Run the same command again to "
        "score the model that it has then. For a router, which is meant to use several, add "
        "--allow_mixed_models."
    )


def _by_evidence(earlier: Mapping[Request, Reply]) -> list[Request]:
    """Greedy and long ones first, from all over the run.

    Length counts only roughly, or a model that has turned each `no` into `yes` would be asked only
    where it said `yes` before.
    """
    shuffled = random.Random(0).sample(list(earlier), len(earlier))
    shuffled.sort(key=lambda r: (is_sampled(r), -(_length(earlier[r]) // (_OPENING // 2))))
    return shuffled


def _ask(backend: Backend, requests: list[Request]) -> dict[Request, Reply]:
    answers = list(backend.stream(requests)) if requests else []
    if any(reply.error == OUT_OF_BUDGET for _, reply in answers):
        raise OutOfBudgetError("The budget doesn't cover a check that the model is still the same.")
    return {request: reply for request, reply in answers if reply.error is None}


def _weigh(request: Request, earlier: Reply, first: Reply, second: Reply | None) -> _Match:
    matches = {_match(earlier, reply) for reply in (first, second) if reply}
    if _Match.EQUAL in matches:
        return _Match.EQUAL
    if second and _match(first, second) is _Match.EQUAL and not is_sampled(request):
        return _match(earlier, first)
    return _Match.NEAR if _Match.NEAR in matches else _Match.UNREPEATABLE


def _match(one: Reply, other: Reply) -> _Match:
    a, b = _content(one), _content(other)
    if a == b:
        return _Match.EQUAL
    if isinstance(a, str) or isinstance(b, str):
        return _Match.NEAR if str(a)[:_OPENING] == str(b)[:_OPENING] else _Match.CHANGED
    # In half precision, a log-probability depends on the rest of its batch.
    gap = abs(a - b) / (1 + min(abs(a), abs(b)) / 5)
    return _Match.EQUAL if gap < 0.05 else _Match.NEAR if gap < 0.3 else _Match.CHANGED


def _content(reply: Reply) -> str | float:
    value = reply.value[0] if isinstance(reply.value, tuple) else reply.value
    if isinstance(value, int | float):
        return value
    # Not a call's id, which the server makes up each time.
    calls = "".join(f"{call.name}({call.arguments})" for call in reply.tool_calls)
    return f"{reply.reasoning or ''}{value or ''}{calls}"


def _length(reply: Reply) -> int:
    """How much it says about its model. A log-probability says as much as a long text."""
    content = _content(reply)
    return min(len(content), _OPENING) if isinstance(content, str) else _OPENING


def _has_new_fingerprint(now: Collection[Reply], earlier: Collection[Reply]) -> bool:
    new, old = ({r.system_fingerprint for r in replies} - {None} for replies in (now, earlier))
    return bool(new and old) and new.isdisjoint(old)
