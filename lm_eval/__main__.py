"""The `lm-eval` command."""

import atexit
import gc
import os
import sys

from lm_eval.cli import main


def cli_evaluate() -> None:
    # A run holds millions of records and no cycles, so frequent collections would only cost time.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(_hide_leak_report)  # first, so that it runs after the libraries' handlers
    status = main(sys.argv[1:])
    gc.freeze()  # spares the collection at exit, over all that torch has imported
    if status:
        sys.exit(status)


def _hide_leak_report() -> None:
    """After Python has gone, Triton's bindings list the frozen objects as leaks, in 40 lines."""
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


if __name__ == "__main__":
    cli_evaluate()
