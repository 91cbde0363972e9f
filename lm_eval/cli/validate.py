"""The commands for task files: `lm-eval validate` and `lm-eval init`."""

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lm_eval.cli.main import Parser, print_text
from lm_eval.cli.run import read_run_config
from lm_eval.config.loader import Problem, Settings
from lm_eval.config.options import FILE_OPTIONS
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import count, some_of

if TYPE_CHECKING:
    from lm_eval.validation import Report

log = logging.getLogger(__name__)

_RUN_OPTIONS = ("tasks", "include_path", "plugins", "metadata", "num_fewshot", "verbosity")


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "validate",
        "--tasks TASK,... [options]",
        "Check tasks and groups with no model, report every problem, and show one prompt.\n"
        "Without --tasks, checks all of --include_path. Errors exit with 2, warnings with 0.",
        "--tasks my_task.yaml",
    )
    parser.add_argument(
        "--no_data", action="store_true", help="Load no data, and import none of the tasks' code."
    )
    parser.add_run_options(_RUN_OPTIONS)
    flags = parser.parse(arguments)
    with_data = not flags.pop("no_data")
    run = read_run_config(flags, Settings({}))
    if not (run.tasks or run.include_path):
        raise UsageError("Name tasks, files or a folder with --tasks.")

    # Imported only now, so that --help and a mistyped flag are quick.
    from lm_eval.runner.preflight import first_prompt
    from lm_eval.task.index import import_plugins
    from lm_eval.validation import validate

    import_plugins(run.plugins)
    report = validate(run, with_data=with_data)
    lines = [*_lines("Warning", report.warnings, report), *_lines("Error", report.errors, report)]
    if plan := report.example:
        lines.append(f"\nThe first prompt of {plan.task.name}:\n{first_prompt(plan)}")
    print_text("\n".join([*lines, "", _summary(report, with_data)]).lstrip("\n"))
    return ExitStatus.BAD_USAGE if report.errors else ExitStatus.COMPLETE


def init(arguments: Sequence[str]) -> int:
    parser = Parser(
        "init",
        "FILE [options]",
        "Write the task that `run --data FILE` stands for, as commented YAML to edit.",
        "questions.csv --metrics rouge",
    )
    parser.add_argument("data", metavar="FILE", help="CSV, TSV, xlsx, JSON Lines, JSON or Parquet.")
    parser.add_argument(
        "--output_path", "-o", metavar="PATH", help="A new .yaml file. Default: beside FILE."
    )
    parser.add_run_options(FILE_OPTIONS)
    flags = parser.parse(arguments)
    file = Path(flags["data"])
    output = flags.pop("output_path")
    run = read_run_config(flags, Settings({}))

    from lm_eval.cli.own_data import as_yaml, data_task
    from lm_eval.data.questions import announce

    task = data_task(file, run, logged=False)
    path = Path(output or file.with_suffix(".yaml")).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(f"A task file's name ends in .yaml, and {path} doesn't.")
    announce(task.split.record)
    _write_new(path, as_yaml(task, path.parent))
    model = "--model logged" if "response" in task.roles else "--model NAME --model_args ..."
    model += " --choices_as_letters" * ({"response", "choices"} <= task.roles.keys())
    judge = " --judge NAME --judge_args ..." * ("answer" not in task.roles or task.wants_a_judge)
    log.info(
        "Wrote %s. Next:\n  lm-eval run --tasks %s %s%s", path, shlex.quote(str(path)), model, judge
    )
    return ExitStatus.COMPLETE


def _lines(label: str, found: Mapping[Problem, list[str]], report: "Report") -> Iterator[str]:
    for problem in sorted(found, key=lambda problem: (str(problem.path), problem.line or 0)):
        names = found[problem] if len(report.tasks) > 1 else []
        yield f"{label}: {problem}" + (f" [{some_of(names)}]" if names else "")


def _summary(report: "Report", with_data: bool) -> str:
    checked = [
        f"{sum(valid.values()):,} of {count(len(valid), noun)}"
        for noun, valid in (("task", report.tasks), ("group", report.groups))
        if valid
    ]
    found = f"{count(len(report.errors), 'error')}, {count(len(report.warnings), 'warning')}."
    verdict = f" Valid: {' and '.join(checked)}." if checked else ""
    return found + verdict + ("" if with_data else " The data was not checked.")


def _write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise UsageError(
            f"{error.filename} exists, and may hold your edits. Delete it, or give --output_path."
        ) from error
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error
