"""Whose votes a file holds, and how far a model's can stand in for people's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from lm_eval.arena.votes import Vote
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of


def voter_of(vote: Vote) -> str:
    if vote.by == "model":
        return f"the model {vote.judge}" + (f" on {vote.criterion!r}" if vote.criterion else "")
    return "people" if vote.by == "person" else "unstated voters"


def votes_by(votes: Sequence[Vote], voter: str) -> list[Vote]:
    """`voter` is `people`, `models` or one judge's name."""
    kind = {"people": "person", "models": "model"}.get(voter)
    chosen = [vote for vote in votes if (vote.by == kind if kind else vote.judge == voter)]
    if not chosen and votes:
        present = some_of(list(dict.fromkeys(map(voter_of, votes))))
        raise UsageError(f"No vote is by {voter!r}. They are by {present}.")
    return chosen


def mixture_warnings(votes: Sequence[Vote]) -> Iterator[str]:
    if len(set(map(voter_of, votes))) > 1:
        yield (
            "Votes from different kinds of voter are pooled. To keep them apart, give "
            "--votes_by people, or a judge's name."
        )
    runs = defaultdict(set)
    for vote in votes:
        runs[vote.left, vote.task].add(vote.left_run)
        runs[vote.right, vote.task].add(vote.right_run)
    if reused := sorted({name for (name, _), files in runs.items() if len(files - {None}) > 1}):
        yield (
            f"Different runs went by one name, and are rated as one model: {some_of(reused)}. "
            "If they differ, give each run its own --name and start a new votes file."
        )


def judge_remarks(votes: Sequence[Vote]) -> Iterator[str]:
    people = defaultdict(list)
    for vote in votes:
        if vote.by == "person" and vote.pair:
            people[vote.pair].append(vote.preferred)
    for judge in Counter(voter_of(vote) for vote in votes if vote.by == "model"):
        own, subject = [vote for vote in votes if voter_of(vote) == judge], f"T{judge[1:]}"
        if orders := [vote.orders for vote in own if vote.orders]:
            changed = sum(first != second for first, second in orders)
            yield (
                f"{subject} changed its verdict with the order on {changed:,} of "
                f"{count(len(orders), 'pair')}; such a pair counts as a tie."
            )
        if same := [vote.preferred == choice for vote in own for choice in people[vote.pair or ""]]:
            yield f"{subject} agrees with {sum(same):,} of {count(len(same), 'vote')} by people."
