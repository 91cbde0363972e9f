"""The `lm-eval` command: dispatch, exit statuses, and the flags and output that commands share."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from lm_eval.core import __version__
from lm_eval.core.errors import EvalError, ExitStatus, UsageError, did_you_mean
from lm_eval.core.files import write_atomically
from lm_eval.core.format import printable
from lm_eval.core.secrets import redact

if TYPE_CHECKING:
    from lm_eval.results.table import Table

log = logging.getLogger("lm_eval")

COMMANDS = {
    "run": "Evaluate a model on tasks",
    "ls": "List tasks, groups, tags, models or past runs",
    "clean": "Delete the journals of runs that were abandoned",
    "rescore": "Score a run's saved replies again, without the model",
    "show": "Print a run's samples, such as the wrong ones",
    "compare": "Test the gaps between runs, rank them, or gate a change in CI",
    "report": "Write runs up as one HTML page, or as a record for an audit",
    "arena": "Collect blind votes between runs, and rate the models",
    "upload": "Send saved runs to Weights & Biases, Trackio, the Hub or Zeno",
    "init": "Write the task file for a spreadsheet of questions",
    "validate": "Check task files, without a model",
    "fetch": "Download tasks and their data ahead, for a machine with no internet",
    "contamination": "Find the documents that a training corpus holds",
    "autobench": "Search for a new benchmark, written by a model",
}
# Each has the function `COMMAND_main` of its commands.
_MODULES = {
    "run": ("run",),
    "saved_runs": ("rescore", "show", "upload"),
    "ls": ("ls", "clean"),
    "compare": ("compare", "report"),
    "arena": ("arena",),
    "contamination": ("contamination",),
    "task_files": ("init", "validate", "fetch", "autobench"),
}
GATE_STATUS = {
    "passed": ExitStatus.COMPLETE,
    "failed": ExitStatus.GATE_FAILED,
    "inconclusive": ExitStatus.GATE_INCONCLUSIVE,
}
_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_HELP = """\
usage: lm-eval COMMAND [options]

Evaluate language models.

commands:
{commands}

`lm-eval COMMAND --help` gives a command's options. Without a command, `run` is meant.

example:
  lm-eval run --model hf --model_args pretrained=openai-community/gpt2 --tasks hellaswag"""


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_HELP.format(commands="\n".join(f"  {n:<15}{text}" for n, text in COMMANDS.items())))
        return ExitStatus.COMPLETE
    if arguments[0] == "--version":
        print(f"lm_eval {__version__}")
        return ExitStatus.COMPLETE
    _set_up_output()
    try:
        return _dispatch(list(arguments))
    except EvalError as error:
        log.error("%s", error, exc_info=log.isEnabledFor(logging.DEBUG))
        return error.exit_status
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:  # `| head`. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.FAILED
    except Exception:
        # Through the log, which keeps secrets out of the traceback.
        log.exception("Unexpected failure.")
        return ExitStatus.FAILED


def load_command(name: str) -> Callable[[Sequence[str]], int]:
    """A command's function. Its module is imported only now, so that --help is quick."""
    [module] = (import_module(f"lm_eval.cli.{m}") for m, names in _MODULES.items() if name in names)
    found: Callable[[Sequence[str]], int] = getattr(module, f"{name}_main")
    return found


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, usage: str, description: str, example: str) -> None:
        super().__init__(
            f"lm-eval {command}",
            f"%(prog)s {usage}",
            description,
            f"example:\n  lm-eval {command} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        parsed, unknown = self.parse_known_args(arguments)
        if unknown:
            # Only as far as `=`, since a value may be a secret.
            name = unknown[0].partition("=")[0]
            hint = did_you_mean(name, self._option_string_actions, most=1)
            raise UsageError(f"Unknown option {name!r}.{hint or f' See `{self.prog} --help`.'}")
        return vars(parsed)

    def add_runs(self) -> None:
        self.add_argument(
            "runs",
            metavar="RUN",
            nargs="+",
            help="A name, a results file, or a folder: its newest run of each model.",
        )

    def add_outputs(self, *more_suffixes: str) -> None:
        suffixes = (".json", ".csv", ".md", *more_suffixes)
        self.add_argument(
            "--output",
            "-o",
            action="append",
            default=[],
            type=partial(_output_file, suffixes),
            metavar="FILE",
            help=f"Also write a file: {', '.join(suffixes)}; may be repeated.",
        )

    def add_run_options(self, only: Collection[str] | None = None) -> None:
        """A flag that is not given is left out of the result, so a config file can supply it."""
        from lm_eval.config.run import options

        topics: dict[str, argparse._ArgumentGroup] = {}
        for name, option in options().items():
            if only is not None and name not in only:
                continue
            if option.topic not in topics:
                topics[option.topic] = self.add_argument_group(option.topic)
            shape: dict[str, Any] = {"metavar": option.value}
            if option.value is None:
                shape = {"action": "store_true"}
            elif option.many:
                shape |= {"nargs": "+", "action": "extend"}
            elif option.grouped:
                shape |= {"nargs": "+", "action": "append"}
            elif option.bare is not None:
                shape |= {"nargs": "?", "const": option.bare}
            flags = filter(None, (f"--{name}", option.short))
            topics[option.topic].add_argument(
                *flags, default=argparse.SUPPRESS, help=option.help, **shape
            )


def _output_file(suffixes: Sequence[str], text: str) -> Path:
    if (path := Path(text).expanduser()).suffix.lower() not in suffixes:
        raise argparse.ArgumentTypeError(f"the name {path} must end in {', '.join(suffixes)}")
    return path


def _set_up_output() -> None:
    log.handlers, log.propagate = [_LogHandler()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has `↑`
    if not sys.stderr.isatty() or os.environ.get("LM_EVAL_DATA_DIR"):
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")


def set_verbosity(level: str | None) -> None:
    level = (level or os.environ.get("LMEVAL_LOG_LEVEL") or "INFO").upper()
    if level not in _LEVELS:
        raise UsageError(f"The verbosity is one of {', '.join(_LEVELS)}, not {level!r}.")
    log.setLevel(level)


def print_text(text: str) -> None:
    print(printable(redact(text)))


def print_table(table: "Table", *, verbatim: bool = False) -> None:
    """Drawn for a terminal, and plain Markdown for a pipe."""
    if not sys.stdout.isatty():
        from lm_eval.results.table import as_markdown

        print(as_markdown(table, verbatim=verbatim))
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


def save_text(path: Path, text: str) -> None:
    try:
        with write_atomically(path) as file:
            file.write(text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error
    log.info("Saved %s", path)


def _dispatch(arguments: list[str]) -> int:
    name = "run" if arguments[0].startswith("-") else arguments.pop(0)
    if name not in COMMANDS:
        raise UsageError(f"Unknown command {name!r}.{did_you_mean(name, COMMANDS)}")
    return load_command(name)(arguments)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        # Looked up each time, since a progress bar replaces it to print above itself.
        print(label + printable(redact(self.format(record))), file=sys.stderr)
