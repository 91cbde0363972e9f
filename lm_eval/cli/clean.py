"""`lm-eval clean`."""

from collections.abc import Sequence

from lm_eval.cli.flags import Parser
from lm_eval.cli.output import print_text
from lm_eval.core.errors import EvalError, ExitStatus, UsageError
from lm_eval.core.format import count


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "clean",
        "[JOURNAL...]",
        "Delete the abandoned journals that `ls runs` lists, with the replies that they hold.\n"
        "Results, caches and the journals of live runs stay.",
        "",
    )
    parser.add_argument("names", nargs="*", metavar="JOURNAL", help="Only these. Default: all.")
    names = set(parser.parse(arguments)["names"])

    from lm_eval.runner.journal_folder import abandoned_journals, delete

    if names and (unknown := names - {journal.path.stem for journal in abandoned_journals()}):
        raise UsageError(f"{min(unknown)!r} is no abandoned journal. `lm-eval ls runs` lists them.")
    sizes = []
    for journal in abandoned_journals():
        if journal.path.stem in names or not names:
            try:
                delete(journal.path)
            except OSError as error:
                raise EvalError(f"Can't delete {journal.path}: {error.strerror}.") from error
            sizes.append(journal.size)
    print_text(f"Deleted {count(len(sizes), 'journal')}, {sum(sizes) / 1e6:,.1f} MB.")
    return ExitStatus.COMPLETE
