"""An upload that fails costs only itself."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lm_eval.core.secrets import redact

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    failed: bool = False


@contextmanager
def survive(service: str, *results_files: Path) -> Iterator[Attempt]:
    attempt = Attempt()
    try:
        yield attempt
    except Exception as error:  # each service's client has errors of its own
        attempt.failed = True
        log.error(
            "The upload to %s failed: %s\nNothing is lost. To try again, run "
            "`lm-eval upload %s` with the same upload options.",
            service,
            redact(str(error).strip() or type(error).__name__),
            shlex.join(map(str, results_files)),
            exc_info=log.isEnabledFor(logging.DEBUG),
        )
