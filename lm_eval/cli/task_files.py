"""The commands about task files: `lm-eval validate`, `fetch`, `init` and `autobench`."""

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from lm_eval.cli import Parser, print_table, print_text
from lm_eval.cli.run import read_run_config
from lm_eval.config import parse_settings
from lm_eval.config.loader import FileReader, Problem, Source
from lm_eval.config.options import FILE_OPTIONS
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import EvalError, ExitStatus, UsageError
from lm_eval.core.files import home
from lm_eval.core.format import count, some_of
from lm_eval.core.secrets import without_secrets

if TYPE_CHECKING:
    from lm_eval.autobench import SearchConfig
    from lm_eval.validation import Report

log = logging.getLogger(__name__)

_VALIDATE_OPTIONS = ("tasks", "include_path", "plugins", "metadata", "num_fewshot", "verbosity")
_AUTOBENCH_OPTIONS = (
    *("plugins", "confirm_run_unsafe_code", "no_sandbox"),
    *("verbosity", "resume", "allow_mixed_models"),
)


def validate_main(arguments: Sequence[str]) -> int:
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
    parser.add_run_options(_VALIDATE_OPTIONS)
    flags = parser.parse(arguments)
    with_data = not flags.pop("no_data")
    run = read_run_config(flags)
    if not (run.tasks or run.include_path):
        raise UsageError("Name tasks, files or a folder with --tasks.")

    # Imported only now, so that --help and a mistyped flag are quick.
    from lm_eval.config.functions import import_plugins
    from lm_eval.runner.preflight import first_prompt
    from lm_eval.validation import validate

    import_plugins(run.plugins)
    report = validate(run, with_data=with_data)
    lines = [*_lines("Warning", report.warnings, report), *_lines("Error", report.errors, report)]
    if plan := report.example:
        lines.append(f"\nThe first prompt of {plan.task.name}:\n{first_prompt(plan)}")
    print_text("\n".join([*lines, "", _summary(report, with_data)]).lstrip("\n"))
    return ExitStatus.BAD_USAGE if report.errors else ExitStatus.COMPLETE


def fetch_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "fetch",
        "[--tasks TASK,...] [options]",
        "Download upstream's tasks, and the data and files of --tasks, for a machine with no\n"
        "internet. Give the options that the run will have. Models are not downloaded.",
        "--tasks mmlu_generative,gsm8k",
    )
    parser.add_run_options((*_VALIDATE_OPTIONS, "holistic", "perturb"))
    run = read_run_config(parser.parse(arguments))

    from huggingface_hub.constants import HF_HOME

    from lm_eval.config.functions import import_plugins
    from lm_eval.data.downloads import download
    from lm_eval.holistic.words import URLS
    from lm_eval.task import release
    from lm_eval.task.index import TaskIndex
    from lm_eval.validation import fetch_tasks

    import_plugins(run.plugins)
    index, fetched = TaskIndex(run.include_path), []
    if release.is_enabled():
        release.fetch()
        fetched.append(f"the {len(index.wider.names):,} names that --tasks takes")
    if run.tasks:
        fetched.append(f"the data of {count(fetch_tasks(run, index), 'task')}")
    if run.measures:
        fetched.append(count(len([download(url) for url in URLS.values()]), "word list"))
    if not fetched:
        raise UsageError("LM_EVAL_UPSTREAM_TASKS is off, so name what to fetch with --tasks.")
    print_text(
        f"Ready: {', '.join(fetched)}.\n"
        "Copy or share these folders, and on the other machine set:\n"
        f"  LM_EVAL_HOME={shlex.quote(str(home()))} HF_HOME={shlex.quote(HF_HOME)} HF_HUB_OFFLINE=1"
    )
    return ExitStatus.COMPLETE


def init_main(arguments: Sequence[str]) -> int:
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
    run = read_run_config(flags)

    from lm_eval.data.questions import announce
    from lm_eval.own_data import as_yaml
    from lm_eval.own_data.task import data_task

    task = data_task(file, run, logged=None)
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
    return found + verdict + ("" if with_data else " No data was loaded and no code was run.")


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


def autobench_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "autobench",
        "--config FILE [options]",
        "Have a model write a benchmark, on the topics that a panel of models finds hardest.\n"
        "After an interruption, or with a larger budget, the same command resumes.",
        "--config examples/autobench/search.yaml",
    )
    parser.add_argument(
        "--config", "-C", metavar="FILE", required=True, help="The domain, models and budget."
    )
    parser.add_argument(
        "--output_path", "-o", metavar="DIR", help="The task's folder. Default: the task's name."
    )
    parser.add_argument(
        "--dry_run", action="store_true", help="Check the file and count the calls; make none."
    )
    parser.add_run_options(_AUTOBENCH_OPTIONS)
    flags = parser.parse(arguments)
    file, output, is_dry = (flags.pop(name) for name in ("config", "output_path", "dry_run"))
    run = read_run_config(flags)

    from lm_eval.autobench import SearchConfig

    settings = FileReader().read(Path(file).resolve())
    config = parse_settings(SearchConfig, settings)
    without_secrets(config.model_dump())  # registers them, so that no message shows one
    if config.source.python and not (run.confirm_run_unsafe_code or is_dry):
        raise UsageError(
            "This search runs Python that the writer wrote. Allow it with "
            "--confirm_run_unsafe_code."
        )

    # Imported only now, so that --help and a mistyped key are quick.
    from lm_eval.config.functions import import_plugins

    import_plugins(run.plugins)
    folder = Path(output or config.task).expanduser()
    return (_preview if is_dry else _search)(config, settings.source, folder, run)


def _preview(config: "SearchConfig", written: Source, folder: Path, run: RunConfig) -> ExitStatus:
    from lm_eval.autobench.models import check_output_folder
    from lm_eval.autobench.search import open_search, usual_calls

    check_output_folder(folder)
    run = run.model_copy(update={"no_sandbox": True})  # no program is written
    with TemporaryDirectory() as scratch, open_search(config, written, Path(scratch), run):
        print_text(
            f"The search takes about {usual_calls(config)}, and more where questions are dropped "
            f"or verdicts unreadable. Its budget is {_budget(config)}."
        )
    return ExitStatus.COMPLETE


def _search(config: "SearchConfig", written: Source, folder: Path, run: RunConfig) -> ExitStatus:
    from lm_eval.autobench.report import (
        panel_table,
        run_command,
        search_warnings,
        summarise,
        winners_table,
        write_folder,
    )
    from lm_eval.autobench.search import open_search

    with open_search(config, written, folder, run) as search:
        search.run()
        summary = summarise(search)
        write_folder(folder, search, summary)
        spent = search.models.allowance.spent
    if summary["benchmark"] and summary["benchmark"]["scored"]:
        print_table(winners_table(summary))
        print_table(panel_table(summary["benchmark"]))
    for warning in search_warnings(search):
        warning.show()
    log.info("Spent: %s. The report is %s.", spent, folder / "report.md")
    if search.is_out_of_budget:
        log.error(
            "The next call could exceed the budget of %s, so there is no new benchmark. Raise "
            "`budget`, and the same command goes on from here.",
            _budget(config),
        )
        return ExitStatus.INCOMPLETE
    if not summary["benchmark"]:
        raise EvalError(
            "No topic gave enough good questions to make a benchmark; the report says why. "
            "A stronger writer or judge, or more documents, would help."
        )
    log.info(
        "Wrote %s, all model-written. Check the sample in %s, then:\n%s",
        count(summary["benchmark"]["questions"], "question"),
        folder / "audit.csv",
        run_command(str(folder / f"{config.task}.yaml")),
    )
    return ExitStatus.COMPLETE


def _budget(config: "SearchConfig") -> str:
    calls, usd = config.budget.calls, config.budget.usd
    limits = [count(calls, "call") if calls else "", "" if usd is None else f"${usd:g}"]
    return " and ".join(filter(None, limits))
