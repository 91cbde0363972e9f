"""`lm-eval autobench`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lm_eval.cli.main import Parser, print_table, print_text
from lm_eval.cli.run import read_run_config
from lm_eval.config import parse_settings
from lm_eval.config.autobench import SearchConfig
from lm_eval.config.loader import FileReader, Settings, Source
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import EvalError, ExitStatus, UsageError
from lm_eval.core.format import count
from lm_eval.core.secrets import without_secrets

log = logging.getLogger(__name__)

_OPTIONS = (
    *("plugins", "confirm_run_unsafe_code", "no_sandbox"),
    *("verbosity", "resume", "allow_mixed_models"),
)


def main(arguments: Sequence[str]) -> int:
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
    parser.add_run_options(_OPTIONS)
    flags = parser.parse(arguments)
    file, output, is_dry = (flags.pop(name) for name in ("config", "output_path", "dry_run"))
    run = read_run_config(flags, Settings({}))
    settings = FileReader().read(Path(file).resolve())
    config = parse_settings(SearchConfig, settings)
    without_secrets(config.model_dump())  # registers them, so that no message shows one
    if config.source.python and not (run.confirm_run_unsafe_code or is_dry):
        raise UsageError(
            "This search runs Python that the writer wrote. Allow it with "
            "--confirm_run_unsafe_code."
        )

    # Imported only now, so that --help and a mistyped key are quick.
    from lm_eval.task.index import import_plugins

    import_plugins(run.plugins)
    folder = Path(output or config.task).expanduser()
    return (_preview if is_dry else _search)(config, settings.source, folder, run)


def _preview(config: SearchConfig, written: Source, folder: Path, run: RunConfig) -> ExitStatus:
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


def _search(config: SearchConfig, written: Source, folder: Path, run: RunConfig) -> ExitStatus:
    from lm_eval.autobench.report import search_warnings, summarise, write_folder
    from lm_eval.autobench.search import open_search

    with open_search(config, written, folder, run) as search:
        search.run()
        summary = summarise(search)
        write_folder(folder, search, summary)
        spent = search.roles.pool.ledger.spent
    if summary["benchmark"] and summary["benchmark"]["scored"]:
        _print_scores(summary)
    for warning in search_warnings(search):
        warning.show()
    log.info("Spent: %s. The report is %s.", spent, folder / "report.md")
    if search.result.out_of_budget:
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
    _print_next_steps(summary, folder / f"{config.task}.yaml")
    return ExitStatus.COMPLETE


def _print_scores(summary: Mapping[str, Any]) -> None:
    from lm_eval.autobench.report import panel_table, winners_table

    print_table(winners_table(summary))
    print_table(panel_table(summary["benchmark"]))


def _print_next_steps(summary: Mapping[str, Any], task_file: Path) -> None:
    from lm_eval.autobench.report import run_command

    log.info(
        "Wrote %s, all model-written. Check the sample in %s, then:\n%s",
        count(summary["benchmark"]["questions"], "question"),
        task_file.with_name("audit.csv"),
        run_command(str(task_file)),
    )


def _budget(config: SearchConfig) -> str:
    calls, usd = config.budget.calls, config.budget.usd
    limits = [count(calls, "call") if calls else "", "" if usd is None else f"${usd:g}"]
    return " and ".join(filter(None, limits))
