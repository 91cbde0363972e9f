"""`lm-eval arena serve`."""

import logging
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from lm_eval.cli.arena import add_voting_flags
from lm_eval.cli.flags import Parser
from lm_eval.core.errors import ExitStatus
from lm_eval.core.format import count

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "arena serve",
        "RUN... [options]",
        "Serve a page on which people choose between two runs' replies, without knowing whose\n"
        "they are. Each vote is saved at once. The same command carries on where it stopped.",
        "old-model new-model --output votes.jsonl",
    )
    add_voting_flags(parser)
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

    from lm_eval.analysis.runs import load_runs
    from lm_eval.arena.booth import Booth
    from lm_eval.arena.pairs import gather
    from lm_eval.arena.server import VotingServer, token_for
    from lm_eval.arena.votes import VotesFile

    token = token_for(flags["host"], flags["token"])
    matchups = gather(load_runs(flags["runs"]), flags["tasks"], shared=token is not None)
    file = VotesFile(flags["output"])
    booth = Booth(matchups, file)
    with VotingServer(booth, flags["host"], flags["port"], token) as server:
        pairs = count(sum(map(len, matchups.values())), "pair")
        log.info("%s of replies; %s so far in %s.", pairs, count(booth.votes, "vote"), file.path)
        # Not through the log, which would mask a token that it took for a secret.
        print(f"Vote at {server.url}  (Ctrl+C stops)")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    votes, path = count(booth.votes, "vote"), shlex.quote(str(file.path))
    log.info("Stopped with %s. For the ratings: lm-eval arena rate %s", votes, path)
    return ExitStatus.COMPLETE
