"""Finds the command, and turns whatever ends it into a message and an exit status."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from lm_eval.core.errors import EvalError, ExitStatus, UsageError, did_you_mean
from lm_eval.core.version import __version__

log = logging.getLogger("lm_eval")

# Each is a module of this package with a `main`, imported only when it is run.
COMMANDS = {
    "run": "Evaluate a model on tasks",
    "ls": "List tasks, groups, tags, models or past runs",
    "clean": "Delete the journals of runs that were abandoned",
    "rescore": "Score a run's saved replies again, without the model",
    "compare": "Test the gaps between runs, rank them, or gate a change in CI",
    "report": "Write runs up as one HTML page, or as a record for an audit",
    "arena": "Collect blind votes between runs, and rate the models",
    "upload": "Send saved runs to Weights & Biases, Trackio, the Hub or Zeno",
    "init": "Write the task file for a spreadsheet of questions",
    "validate": "Check task files, without a model",
    "autobench": "Search for a new benchmark, written by a model",
}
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
        print(_HELP.format(commands="\n".join(f"  {n:<11}{text}" for n, text in COMMANDS.items())))
        return ExitStatus.COMPLETE
    if arguments[0] == "--version":
        print(f"lm_eval {__version__}")
        return ExitStatus.COMPLETE
    from lm_eval.cli.output import set_up_output

    set_up_output()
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


def _dispatch(arguments: list[str]) -> int:
    name = "run" if arguments[0].startswith("-") else arguments.pop(0)
    if name not in COMMANDS:
        raise UsageError(f"Unknown command {name!r}.{did_you_mean(name, COMMANDS)}")
    status: int = import_module(f"lm_eval.cli.{name}").main(arguments)
    return status
