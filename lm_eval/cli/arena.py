"""`lm-eval arena`, with its commands serve, judge and rate."""

import json
import logging
import shlex
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli import Parser, print_table, print_text, save_text
from lm_eval.cli.run import read_run_config
from lm_eval.core.errors import ExitStatus, UsageError, did_you_mean
from lm_eval.core.format import count, dollars
from lm_eval.core.notices import notify
from lm_eval.results.table import Table, as_csv, as_markdown, markdown_text

if TYPE_CHECKING:
    from lm_eval.arena import VotesFile
    from lm_eval.arena.pairs import Pair
    from lm_eval.judging.panel import JudgeClient

_HELP = """\
usage: lm-eval arena COMMAND [options]

Collect blind votes between runs' replies, and rate the models.

commands:
  serve RUN...   Open a page on which people vote
  judge RUN...   Have a model vote, in both orders
  rate VOTES...  Turn votes into ratings on the Elo scale

`lm-eval arena COMMAND --help` gives a command's options.

example:
  lm-eval arena serve old-model new-model"""

log = logging.getLogger(__name__)

_JUDGE_OPTIONS = (
    *("judge", "judge_args", "device", "plugins", "verbosity"),
    *("dry_run", "fresh", "resume", "allow_mixed_models"),
)

_FORMAT_VERSION = 1
_TABLE_FLAGS = {
    "sheet": ("NAME", "The workbook's sheet."),
    "encoding": ("NAME", "Such as cp1252."),
    "delimiter": ("CHAR", "Between cells: a character, or tab."),
}


def arena_main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_HELP)
        return ExitStatus.COMPLETE
    commands = {"serve": _serve, "judge": _judge, "rate": _rate}
    if (name := arguments[0]) not in commands:
        hint = did_you_mean(name, commands, most=1) or " It has serve, judge and rate."
        raise UsageError(f"`lm-eval arena` has no command {name!r}.{hint}")
    return commands[name](arguments[1:])


def _serve(arguments: Sequence[str]) -> int:
    parser = Parser(
        "arena serve",
        "RUN... [options]",
        "Serve a page on which people choose between two runs' replies, without knowing whose\n"
        "they are. Each vote is saved at once. The same command carries on where it stopped.",
        "old-model new-model --output votes.jsonl",
    )
    _add_voting_flags(parser)
    parser.add_argument(
        "--host",
        metavar="ADDRESS",
        default="127.0.0.1",
        help="Default: 127.0.0.1, this machine only. On any other, voters need the token.",
    )
    parser.add_argument(
        "--port", metavar="N", type=int, default=8642, help="Default: 8642. 0 takes a free one."
    )
    parser.add_argument(
        "--token", metavar="TEXT", help="The link's secret. Default: a new one, if one is needed."
    )
    flags = parser.parse(arguments)

    from lm_eval.analysis import load_runs
    from lm_eval.arena import VotesFile
    from lm_eval.arena.pairs import gather
    from lm_eval.arena.voting import BallotBox, VotingServer, token_for

    token = token_for(flags["host"], flags["token"])
    matchups = gather(load_runs(flags["runs"]), flags["tasks"], shared=token is not None)
    file = VotesFile(flags["output"])
    box = BallotBox(matchups, file)
    with VotingServer(box, flags["host"], flags["port"], token) as server:
        pairs = count(sum(map(len, matchups.values())), "pair")
        log.info("%s of replies; %s so far in %s.", pairs, count(box.votes, "vote"), file.path)
        # Not through the log, which would mask a token that it took for a secret.
        print(f"Vote at {server.url}  (Ctrl+C stops)")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    votes, path = count(box.votes, "vote"), shlex.quote(str(file.path))
    log.info("Stopped with %s. For the ratings: lm-eval arena rate %s", votes, path)
    return ExitStatus.COMPLETE


def _judge(arguments: Sequence[str]) -> int:
    flags = _judge_parser().parse(arguments)
    run = read_run_config({key: flags[key] for key in flags.keys() & _JUDGE_OPTIONS})
    if not run.judges:
        raise UsageError("Say which model votes: --judge BACKEND --judge_args KEY=VALUE,...")
    if flags["limit"] is not None and flags["limit"] < 1:
        raise UsageError("--limit is a number of pairs, 1 or more.")

    from lm_eval.analysis import load_runs
    from lm_eval.arena import VotesFile
    from lm_eval.arena.pairs import chosen_pairs, gather, vote_id
    from lm_eval.config.functions import import_plugins
    from lm_eval.judging.panel import JudgeClient

    import_plugins(run.plugins)
    runs, criterion = load_runs(flags["runs"]), flags["criterion"]
    pairs = chosen_pairs(gather(runs, flags["tasks"]), flags["limit"])
    file, complete = VotesFile(flags["output"], create=not run.dry_run), True
    voted = set() if run.fresh else {vote.id for vote in file.earlier}
    with ExitStack() as stack:
        job = ["arena", str(file.path.resolve())]
        judges = [stack.enter_context(JudgeClient(*j, job=job, run=run)) for j in run.judges]
        if len({judge.name for judge in judges}) < len(judges):
            raise UsageError("Two judges have one name, so their votes could not be told apart.")
        for judge in judges:
            if any(judge.name == candidate.model for candidate in runs):
                notify("arena_judge_is_candidate", judge=judge.name)
            left = [pair for pair in pairs if vote_id(pair, judge.name, criterion) not in voted]
            if done := len(pairs) - len(left):
                notify("pairs_already_voted", judge=judge.name, pairs=count(done, "pair"))
            if run.dry_run:
                _preview(judge, left, criterion)
            else:
                complete &= _collect(judge, left, criterion, file)
    if not run.dry_run:
        log.info("For the ratings: lm-eval arena rate %s", shlex.quote(str(file.path)))
    return ExitStatus.COMPLETE if complete else ExitStatus.INCOMPLETE


def _rate(arguments: Sequence[str]) -> int:
    flags = _rate_parser().parse(arguments)
    inputs, outputs = [Path(p).expanduser() for p in flags["votes"]], flags["output"]
    for path in outputs:
        if path.resolve() in (votes.resolve() for votes in inputs):
            raise UsageError(f"--output {path} holds the votes. Choose another name.")

    from lm_eval.arena import judge_notices, mixture_warnings, read_votes, voter_of, votes_by
    from lm_eval.arena.ratings import rate

    everyone = read_votes(inputs, **{name: flags[name] for name in _TABLE_FLAGS})
    votes = votes_by(everyone, flags["votes_by"]) if flags["votes_by"] else everyone
    rated = rate(votes, length_control=flags["length_control"])
    voters = Counter(voter_of(vote) for vote in votes if vote.left != vote.right)
    warnings = [*rated.warnings, *mixture_warnings(votes)]
    record = {
        "format_version": _FORMAT_VERSION,
        "votes": dict(voters),
        "length_control": flags["length_control"],
        "length_effects": rated.length_effects,
        "ratings": list(map(asdict, rated.ratings)),
        "notes": [f"{each}." for each in judge_notices(everyone)],
        "warnings": [f"{each}." for each in warnings],
    }
    print_text(f"{_headline(record)}\n")
    print_table(_table(record))
    for line in (*_verdict_lines(record["ratings"]), *record["notes"]):
        print_text(line)
    for warning in warnings:
        warning.show()
    for path in outputs:
        save_text(path, _as_file(record, path.suffix.lower()))
    return ExitStatus.COMPLETE


def _add_voting_flags(parser: Parser) -> None:
    parser.add_runs()
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        type=Path,
        default="votes.jsonl",
        help="The votes file, which is added to. Default: votes.jsonl.",
    )
    parser.add_argument(
        "--tasks",
        "-t",
        metavar="TASK,...",
        type=lambda names: [name.strip() for name in names.split(",") if name.strip()],
        default=[],
        help="Only these tasks or groups.",
    )


def _judge_parser() -> Parser:
    parser = Parser(
        "arena judge",
        "RUN... --judge NAME --judge_args KEY=VALUE,... [options]",
        "Have a model vote on runs' replies. It sees each pair in both orders, and a win needs\n"
        "both. Its votes are labelled as a model's. A rerun asks only for what is missing.",
        "old-model new-model --judge openai-chat-completions --judge_args model=gpt-4o",
    )
    _add_voting_flags(parser)
    parser.add_argument(
        "--limit", "-L", metavar="N", type=int, help="At most N pairs, spread over the models."
    )
    parser.add_argument(
        "--criterion",
        metavar="TEXT",
        help="What the judge is to decide. Default: which reply is more correct and useful.",
    )
    parser.add_run_options(_JUDGE_OPTIONS)
    return parser


def _preview(judge: "JudgeClient", pairs: Sequence["Pair"], criterion: str | None) -> None:
    from lm_eval.arena.pairs import judge_requests
    from lm_eval.cost.estimate import likely_verdict

    requests = judge_requests(pairs, criterion)
    judge.check(requests)
    for first in requests[:1]:
        print_text(f"--- The first prompt for {judge} ---\n{first.chat[0].content}\n")
    verdict = likely_verdict(judge.name, judge.extra_body, "", 1)
    row = judge.preview("", "", judge.sizes(requests, verdict), verdict.basis)
    bill = f"likely {dollars(row.likely_cost)}, at most {dollars(row.max_cost)} with retries"
    bill = "no price is known" if row.max_cost is None else bill
    work = f"{count(len(pairs), 'pair')}, {count(len(requests), 'request')}"
    print_text(f"Dry run: {work}, {bill}. Nothing was sent.")


def _collect(
    judge: "JudgeClient", pairs: Sequence["Pair"], criterion: str | None, file: "VotesFile"
) -> bool:
    """Whether every pair got a vote."""
    from lm_eval.arena import judge_notices
    from lm_eval.arena.pairs import poll

    votes, failures = poll(judge, pairs, criterion)
    file.add(*votes)
    judge.finished, cost = not failures, judge.usage.summary()["cost_usd"]
    judge.release()
    bill = f", for {dollars(cost)}" if cost else ""
    print_text(f"Added {count(len(votes), 'vote')} by {judge.name} to {file.path}{bill}.")
    for each in judge_notices(votes):
        each.show()
    for cause, number in failures.most_common(3):
        log.error("No vote on %s: %s.", count(number, "pair"), cause.rstrip("."))
    if failures:
        log.error("The same command asks again for the %s left.", count(failures.total(), "pair"))
    return judge.finished


def _rate_parser() -> Parser:
    parser = Parser(
        "arena rate",
        "VOTES... [options]",
        "Give Bradley-Terry ratings on the Elo scale, with 95% intervals.",
        "votes.jsonl --length_control --output ratings.json",
    )
    parser.add_argument(
        "votes",
        metavar="VOTES",
        nargs="+",
        help="A votes file, or a table with left,right,winner or model_a,model_b,winner.",
    )
    parser.add_argument(
        "--length_control",
        action="store_true",
        help="Take out what voters give a reply for its length alone.",
    )
    parser.add_argument(
        "--votes_by", metavar="VOTER", help="Only the votes of: people, models, or a named judge."
    )
    parser.add_outputs()
    tables = parser.add_argument_group("reading a table")
    for name, (value, text) in _TABLE_FLAGS.items():
        tables.add_argument(f"--{name}", metavar=value, help=f"{text} Default: detected.")
    return parser


def _headline(record: Mapping[str, Any]) -> str:
    sources = (f"{count(number, 'vote')} by {voter}" for voter, number in record["votes"].items())
    text = f"Ratings from {' and '.join(sources)}".replace(" by unstated voters", "")
    effects = ", ".join(f"{effect:+.3f}" for effect in record["length_effects"])
    return f"{text}, controlled for length (effect {effects})." if effects else f"{text}."


def _verdict_lines(ratings: Sequence[Mapping[str, Any]]) -> list[str]:
    if any(row["group"] > 1 for row in ratings):
        return []
    best, runner_up = ratings[:2]
    first, second = best["model"], runner_up["model"]
    chance = 1 / (1 + 10 ** ((runner_up["rating"] - best["rating"]) / 400))
    if runner_up["rank"] == 1 and round(chance, 2) == 0.5:
        return [f"{first} and {second} are level."]
    doubt = "" if runner_up["rank"] > 1 else ", but their intervals overlap"
    return [f"{first} leads, and would score {chance:.0%} against {second}{doubt}."]


def _table(record: Mapping[str, Any]) -> Table:
    keys = ["rank", "model", "rating", "lower", "upper", "wins", "losses", "ties"]
    if any(row["group"] > 1 for row in record["ratings"]):
        keys.insert(0, "group")
    rows = [
        [f"{row[key]:.1f}" if isinstance(row[key], float) else str(row[key]) for key in keys]
        for row in record["ratings"]
    ]
    header = [key.capitalize() for key in keys]
    return Table(header, rows, [name for name in header if name != "Model"])


def _as_file(record: Mapping[str, Any], suffix: str) -> str:
    table = _table(record)
    if suffix == ".json":
        return json.dumps(record, indent=2, ensure_ascii=False) + "\n"
    if suffix == ".csv":  # with the voters in every row, so that a model's can't pass for people's
        rows = [[*row, "; ".join(record["votes"])] for row in table.rows]
        return as_csv(Table([*table.header, "Votes by"], rows))
    closing = "".join(f"\n{markdown_text(line)}\n" for line in record["notes"] + record["warnings"])
    return f"{markdown_text(_headline(record))}\n\n{as_markdown(table)}{closing}"
