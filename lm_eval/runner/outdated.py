"""Tells which saved replies a run's corrections would have made otherwise.

Corrections are no part of a reply's key, so that the replies that they leave alone serve every run.
"""

from collections.abc import Mapping

from lm_eval.core.backend import Backend
from lm_eval.core.corrections import Corrections, corrections_of
from lm_eval.core.records import Request
from lm_eval.runner.journal import Saved


def rows_off(backend: Backend) -> list[str]:
    own = corrections_of(backend) or Corrections()
    return [name for name in Corrections().names("model") if not own.on(name)]


def outdated(backend: Backend, saved: Mapping[Request, Saved]) -> list[Request]:
    off = frozenset(rows_off(backend))

    def is_outdated(request: Request, row: Saved) -> bool:
        if row.off is not None and not (row.off ^ off).isdisjoint(row.reply.caveats):
            return True
        has_more_on = row.off is None or not row.off <= off
        return has_more_on and backend.would_correct(request, row.reply)

    return [request for request, row in saved.items() if is_outdated(request, row)]
