"""`lm-eval validate`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from lm_eval.cli.flags import Parser
from lm_eval.cli.output import print_text
from lm_eval.cli.run import read_run_config
from lm_eval.config.problems import Problem
from lm_eval.config.yaml_files import Settings
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import count, some_of

if TYPE_CHECKING:
    from lm_eval.task.validation.report import Report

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
    from lm_eval.task.plugins import import_plugins
    from lm_eval.task.validation.checker import validate

    import_plugins(run.plugins)
    report = validate(run, with_data=with_data)
    lines = [*_lines("Warning", report.warnings, report), *_lines("Error", report.errors, report)]
    if plan := report.example:
        lines.append(f"\nThe first prompt of {plan.task.name}:\n{first_prompt(plan)}")
    print_text("\n".join([*lines, "", _summary(report, with_data)]).lstrip("\n"))
    return ExitStatus.BAD_USAGE if report.errors else ExitStatus.COMPLETE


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
