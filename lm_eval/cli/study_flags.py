"""The flags that `compare` and `report` share."""

import argparse
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lm_eval.cli.main import Parser

if TYPE_CHECKING:
    from lm_eval.analysis.study import Options


def add_study_flags(parser: Parser) -> None:
    scope = parser.add_argument_group("what to compare")
    scope.add_argument(
        "--tasks",
        "-t",
        action="append",
        metavar="TASK,...",
        help="Only these tasks or groups: names or patterns.",
    )
    scope.add_argument(
        "--metric",
        action="append",
        metavar="METRIC[,FILTER]",
        help="Only this metric; may be repeated. Default: all, ranking by each task's first.",
    )
    scope.add_argument("--by", metavar="COLUMN", help="Also compare each slice of this column.")
    scope.add_argument(
        "--cluster",
        metavar="COLUMN",
        help="Documents with the same value here, such as a passage, are not independent.",
    )
    limits = parser.add_argument_group("choosing a model")
    for name, value, text in (
        ("max_p95_ms", "MS", "The most that 95%% of requests may take, with their retries."),
        ("max_p99_ms", "MS", "The same for 99%% of them."),
        ("max_cost", "USD", "The most that a request may cost, on average."),
    ):
        limits.add_argument(f"--{name}", type=_amount, metavar=value, help=text)


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a plain number from 0 up, not {text!r}")


def study_options(flags: Mapping[str, Any]) -> "Options":
    from lm_eval.analysis.service import Limits
    from lm_eval.analysis.study import Options

    names = (name.strip() for given in flags["tasks"] or () for name in given.split(","))
    return Options(
        tasks=list(filter(None, names)),
        metrics=flags["metric"] or (),
        by=flags["by"],
        cluster=flags["cluster"],
        limits=Limits(*(flags[name] for name in Limits._fields)),
    )
