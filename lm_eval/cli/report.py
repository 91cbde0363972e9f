"""`lm-eval report`."""

from collections.abc import Sequence
from pathlib import Path

from lm_eval.cli.main import Parser, print_text, save_text
from lm_eval.cli.study_flags import add_study_flags, study_options
from lm_eval.core.errors import ExitStatus, UsageError


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "report",
        "RUN... [--output FILE] [options]",
        "Write runs up as one HTML page that opens offline, or as a Markdown record for an audit.\n"
        "The runs may be ours or upstream's.",
        "results/ --max_p95_ms 2000 --output report.html",
    )
    parser.add_runs()
    parser.add_argument(
        "--output",
        "-o",
        default="report.html",
        metavar="FILE",
        help="FILE.html for the page, FILE.md for the record. Default: %(default)s.",
    )
    parser.add_argument(
        "--no_text", action="store_true", help="Leave out queries, references and replies."
    )
    add_study_flags(parser)
    flags = parser.parse(arguments)
    path = Path(flags["output"]).expanduser()
    if path.suffix.lower() not in (".html", ".htm", ".md"):
        raise UsageError(f"--output must end in .html or .md, and {path} does not.")

    from lm_eval.analysis.runs import load_runs
    from lm_eval.analysis.study import study_runs
    from lm_eval.report.render import as_page, as_record

    study = study_runs(load_runs(flags["runs"]), study_options(flags))
    render = as_record if path.suffix.lower() == ".md" else as_page
    save_text(path, render(study, no_text=flags["no_text"]))
    print_text("\n".join(study.selection.reasons))
    return ExitStatus.COMPLETE
