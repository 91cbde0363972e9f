"""`lm-eval arena rate`."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli.flags import Parser
from lm_eval.cli.output import print_table, print_text, save_text
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import count
from lm_eval.results.table import Table, as_csv, as_markdown, markdown_text

if TYPE_CHECKING:
    from lm_eval.arena.ratings import Rating

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_TABLE_FLAGS = {
    "sheet": ("NAME", "The workbook's sheet."),
    "encoding": ("NAME", "Such as cp1252."),
    "delimiter": ("CHAR", "Between cells: a character, or tab."),
}


def _parser() -> Parser:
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
    parser.add_argument(
        "--output",
        "-o",
        action="append",
        metavar="FILE",
        help="Also write a .json, .csv or .md file; may be repeated.",
    )
    tables = parser.add_argument_group("reading a table")
    for name, (value, text) in _TABLE_FLAGS.items():
        tables.add_argument(f"--{name}", metavar=value, help=f"{text} Default: detected.")
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse(arguments)
    inputs, outputs = ([Path(p).expanduser() for p in flags[k] or ()] for k in ("votes", "output"))
    for path in outputs:
        if path.suffix.lower() not in _FORMATS:
            raise UsageError(f"--output {path}: the name must end in {', '.join(_FORMATS)}.")
        if path.resolve() in (votes.resolve() for votes in inputs):
            raise UsageError(f"--output {path} holds the votes. Choose another name.")

    from lm_eval.arena.ratings import rate
    from lm_eval.arena.vote_tables import read_votes
    from lm_eval.arena.voters import judge_remarks, mixture_warnings, voter_of, votes_by

    everyone = read_votes(inputs, **{name: flags[name] for name in _TABLE_FLAGS})
    votes = votes_by(everyone, flags["votes_by"]) if flags["votes_by"] else everyone
    rated = rate(votes, length_control=flags["length_control"])
    voters = Counter(voter_of(vote) for vote in votes if vote.left != vote.right)
    record = {
        "format_version": _FORMAT_VERSION,
        "votes": dict(voters),
        "length_control": flags["length_control"],
        "length_effects": rated.length_effects,
        "ratings": list(map(asdict, rated.ratings)),
        "notes": list(judge_remarks(everyone)),
        "warnings": [*rated.warnings, *mixture_warnings(votes)],
    }
    print_text(f"{_headline(record)}\n")
    print_table(_table(record))
    for line in (*_reading(rated.ratings), *record["notes"]):
        print_text(line)
    for warning in record["warnings"]:
        log.warning("%s", warning)
    for path in outputs:
        save_text(path, _FORMATS[path.suffix.lower()](record))
    return ExitStatus.COMPLETE


def _headline(record: Mapping[str, Any]) -> str:
    sources = (f"{count(number, 'vote')} by {voter}" for voter, number in record["votes"].items())
    text = f"Ratings from {' and '.join(sources)}".replace(" by unstated voters", "")
    effects = ", ".join(f"{effect:+.3f}" for effect in record["length_effects"])
    return f"{text}, controlled for length (effect {effects})." if effects else f"{text}."


def _reading(ratings: Sequence["Rating"]) -> list[str]:
    if any(row.group > 1 for row in ratings):
        return []
    first, second = ratings[:2]
    chance = 1 / (1 + 10 ** ((second.rating - first.rating) / 400))
    if second.rank == 1 and round(chance, 2) == 0.5:
        return [f"{first.model} and {second.model} are level."]
    doubt = "" if second.rank > 1 else ", but their intervals overlap"
    return [f"{first.model} leads, and would score {chance:.0%} against {second.model}{doubt}."]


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


def _markdown(record: Mapping[str, Any]) -> str:
    closing = "".join(f"\n{markdown_text(line)}\n" for line in record["notes"] + record["warnings"])
    return f"{markdown_text(_headline(record))}\n\n{as_markdown(_table(record))}{closing}"


def _csv(record: Mapping[str, Any]) -> str:
    """With the voters in every row, so that a model's ratings can't pass for people's."""
    header, rows, _ = _table(record)
    return as_csv(Table([*header, "Votes by"], [[*r, "; ".join(record["votes"])] for r in rows]))


def _json(record: Mapping[str, Any]) -> str:
    return json.dumps(record, indent=2, ensure_ascii=False) + "\n"


_FORMATS = {".json": _json, ".csv": _csv, ".md": _markdown}
