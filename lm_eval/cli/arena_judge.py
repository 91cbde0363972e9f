"""`lm-eval arena judge`."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from lm_eval.cli.arena import add_voting_flags
from lm_eval.cli.flags import Parser
from lm_eval.cli.output import print_text
from lm_eval.cli.run import read_run_config
from lm_eval.config.yaml_files import Settings
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import count

if TYPE_CHECKING:
    from lm_eval.arena.pairs import Pair
    from lm_eval.arena.votes import VotesFile
    from lm_eval.runner.client import ModelClient

log = logging.getLogger(__name__)

_OPTIONS = (
    *("judge", "judge_args", "device", "plugins", "verbosity"),
    *("dry_run", "fresh", "resume", "allow_mixed_models"),
)


def _parser() -> Parser:
    parser = Parser(
        "arena judge",
        "RUN... --judge NAME --judge_args KEY=VALUE,... [options]",
        "Have a model vote on runs' replies. It sees each pair in both orders, and a win needs\n"
        "both. Its votes are labelled as a model's. A rerun asks only for what is missing.",
        "old-model new-model --judge openai-chat-completions --judge_args model=gpt-4o",
    )
    add_voting_flags(parser)
    parser.add_argument(
        "--limit", "-L", metavar="N", type=int, help="At most N pairs, spread over the models."
    )
    parser.add_argument(
        "--criterion",
        metavar="TEXT",
        help="What the judge is to decide. Default: which reply is more correct and useful.",
    )
    parser.add_run_options(_OPTIONS)
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse(arguments)
    run = read_run_config({key: flags[key] for key in flags.keys() & _OPTIONS}, Settings({}))
    if not run.judges:
        raise UsageError("Say which model votes: --judge BACKEND --judge_args KEY=VALUE,...")
    if flags["limit"] is not None and flags["limit"] < 1:
        raise UsageError("--limit is a number of pairs, 1 or more.")

    from lm_eval.analysis.runs import load_runs
    from lm_eval.arena.model_votes import chosen_pairs, vote_id
    from lm_eval.arena.pairs import gather
    from lm_eval.arena.votes import VotesFile
    from lm_eval.runner.client import ModelClient
    from lm_eval.task.plugins import import_plugins

    import_plugins(run.plugins)
    runs, criterion = load_runs(flags["runs"]), flags["criterion"]
    pairs = chosen_pairs(gather(runs, flags["tasks"]), flags["limit"])
    file, complete = VotesFile(flags["output"], create=not run.dry_run), True
    voted = set() if run.fresh else {vote.id for vote in file.earlier}
    with ExitStack() as stack:
        job = ["arena", str(file.path.resolve())]
        judges = [stack.enter_context(ModelClient(*j, job=job, run=run)) for j in run.judges]
        if len({judge.name for judge in judges}) < len(judges):
            raise UsageError("Two judges have one name, so their votes could not be told apart.")
        for judge in judges:
            if any(judge.name == candidate.model for candidate in runs):
                log.warning("%s is also a candidate, and may favour its own replies.", judge.name)
            left = [pair for pair in pairs if vote_id(pair, judge.name, criterion) not in voted]
            if len(left) < len(pairs):
                log.info(
                    "%s has voted on %s already.", judge.name, count(len(pairs) - len(left), "pair")
                )
            if run.dry_run:
                _preview(judge, left, criterion)
            else:
                complete &= _collect(judge, left, criterion, file)
    if not run.dry_run:
        log.info("For the ratings: lm-eval arena rate %s", shlex.quote(str(file.path)))
    return ExitStatus.COMPLETE if complete else ExitStatus.INCOMPLETE


def _preview(judge: "ModelClient", pairs: Sequence["Pair"], criterion: str | None) -> None:
    from lm_eval.arena.model_votes import enquiries_of
    from lm_eval.core.format import dollars

    enquiries = enquiries_of(pairs, criterion)
    judge.check(enquiries)
    for first in enquiries[:1]:
        print_text(f"--- The first prompt for {judge} ---\n{first.chat[0].content}\n")
    cost = judge.bound(enquiries).cost
    bill = "no price is known" if cost is None else f"at most {dollars(cost)} with retries"
    work = f"{count(len(pairs), 'pair')}, {count(len(enquiries), 'request')}"
    print_text(f"Dry run: {work}, {bill}. Nothing was sent.")


def _collect(
    judge: "ModelClient", pairs: Sequence["Pair"], criterion: str | None, file: "VotesFile"
) -> bool:
    """Whether every pair got a vote."""
    from lm_eval.arena.model_votes import poll
    from lm_eval.arena.voters import judge_remarks
    from lm_eval.core.format import dollars

    result = poll(judge, pairs, criterion)
    file.add(*result.votes)
    judge.finished, cost = not result.failures, judge.usage()["cost_usd"]
    judge.release()
    bill = f", for {dollars(cost)}" if cost else ""
    print_text(f"Added {count(len(result.votes), 'vote')} by {judge.name} to {file.path}{bill}.")
    for remark in judge_remarks(result.votes):
        log.info("%s", remark)
    for cause, number in result.failures.most_common(3):
        log.error("No vote on %s: %s.", count(number, "pair"), cause.rstrip("."))
    if result.failures:
        log.error(
            "The same command asks again for the %s left.", count(result.failures.total(), "pair")
        )
    return judge.finished
