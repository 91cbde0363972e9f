"""Tables go to standard output or to a file, and everything else to standard error."""

import io
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.core.errors import UsageError
from lm_eval.core.files import write_atomically
from lm_eval.core.format import printable
from lm_eval.core.secrets import redact

if TYPE_CHECKING:
    from lm_eval.results.table import Table

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        # Looked up each time, since a progress bar replaces it to print above itself.
        print(label + printable(redact(self.format(record))), file=sys.stderr)


def set_up_output() -> None:
    log = logging.getLogger("lm_eval")
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has `↑`
    if not sys.stderr.isatty() or os.environ.get("LM_EVAL_DATA_DIR"):
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")


def set_verbosity(level: str | None) -> None:
    level = (level or os.environ.get("LMEVAL_LOG_LEVEL") or "INFO").upper()
    if level not in _LEVELS:
        raise UsageError(f"The verbosity is one of {', '.join(_LEVELS)}, not {level!r}.")
    logging.getLogger("lm_eval").setLevel(level)


def save_text(path: Path, text: str) -> None:
    try:
        with write_atomically(path) as file:
            file.write(text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error
    logging.getLogger("lm_eval").info("Saved %s", path)


def print_text(text: str) -> None:
    print(printable(redact(text)))


def print_table(table: "Table") -> None:
    """Drawn for a terminal, and plain Markdown for a pipe."""
    if not sys.stdout.isatty():
        from lm_eval.results.table import as_markdown

        print(as_markdown(table))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in table.header:
        numeric: dict[str, Any] = {"justify": "right", "no_wrap": True}
        drawn.add_column(
            Text(printable(name)), **(numeric if name in table.numeric else {"overflow": "fold"})
        )
    for row in table.rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if table.numeric:  # a narrow terminal must not break a task's or metric's name in two
        console.width = console.measure(drawn, options=console.options.update_width(1000)).maximum
    console.print(drawn)
