"""From votes to a ranked list, with what a reader must know before trusting it."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from lm_eval.arena.bradley_terry import Games, fit, tiers
from lm_eval.arena.votes import Vote
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of

MOST_MODELS = 2000  # the fit inverts a matrix of this size
_FEW_QUESTIONS = 30


@dataclass(frozen=True, slots=True)
class Rating:
    model: str
    rating: float
    lower: float
    upper: float
    rank: int  # 1 + the models whose interval lies wholly above this one's
    wins: int
    losses: int
    ties: int
    group: int  # ratings can be compared only within a group


@dataclass(frozen=True, slots=True)
class Ratings:
    ratings: list[Rating]  # by group, best first
    length_effects: list[float]  # by group, under length control
    warnings: list[str]


def rate(votes: Sequence[Vote], *, length_control: bool = False) -> Ratings:
    counted = [vote for vote in votes if vote.left != vote.right]
    if not counted:
        raise UsageError("There are no votes between two models.")
    if length_control:
        _require_lengths(counted)
    groups, result, thin = _linked_groups(counted), Ratings([], [], []), list[str]()
    if own := len(votes) - len(counted):
        result.warnings.append(f"Left out {count(own, 'vote')} between a model and itself.")
    for number, group in enumerate(groups, 1):
        models = sorted({model for vote in group for model in (vote.left, vote.right)})
        games = _games(group, models, length_control)
        fitted = fit(games)
        result.ratings.extend(_ranked(games, models, fitted.ratings, fitted.margins, number))
        result.warnings.extend(_one_sided(games, models))
        thin += _thinly_covered(games, models)
        if fitted.length_effect is not None:
            result.length_effects.append(fitted.length_effect)
    result.warnings.extend(_cautions(result.ratings, len(groups)))
    if thin:
        result.warnings.append(
            f"Votes on fewer than {_FEW_QUESTIONS} questions, so even the interval is rough: "
            f"{some_of(thin)}."
        )
    return result


def _require_lengths(votes: Sequence[Vote]) -> None:
    if missing := sum(vote.left_words is None or vote.right_words is None for vote in votes):
        raise UsageError(
            f"--length_control needs the replies' lengths, which are missing from "
            f"{count(missing, 'vote')}. In a table, add the columns left_words and right_words, "
            "or the replies themselves as response_a and response_b."
        )


def _linked_groups(votes: Sequence[Vote]) -> list[list[Vote]]:
    meetings = dict.fromkeys((vote.left, vote.right) for vote in votes)
    linked = DisjointSet(model for meeting in meetings for model in meeting)
    if len(linked) > MOST_MODELS:
        raise UsageError(f"The votes name {len(linked):,} models; the most is {MOST_MODELS:,}.")
    for left, right in meetings:
        linked.merge(left, right)
    groups: dict[str, list[Vote]] = {}
    for vote in votes:
        groups.setdefault(linked[vote.left], []).append(vote)
    return sorted(groups.values(), key=len, reverse=True)


def _games(votes: Sequence[Vote], models: Sequence[str], with_lengths: bool) -> Games:
    number = {model: i for i, model in enumerate(models)}
    keys = [(v.task, v.doc_hash) if v.doc_hash else i for i, v in enumerate(votes)]
    questions: dict[Hashable, int] = {key: i for i, key in enumerate(dict.fromkeys(keys))}
    left, right = np.array([(v.left_words or 0, v.right_words or 0) for v in votes], float).T
    return Games(
        np.array([number[vote.left] for vote in votes]),
        np.array([number[vote.right] for vote in votes]),
        np.array([vote.score for vote in votes]),
        np.array([questions[key] for key in keys]),
        (left - right) / (left + right + 1) if with_lengths else None,
    )


def _ranked(
    games: Games, models: Sequence[str], ratings: np.ndarray, margins: np.ndarray, group: int
) -> list[Rating]:
    sides, scores = np.r_[games.left, games.right], np.r_[games.score, 1 - games.score]
    outcomes = Counter(zip(sides.tolist(), scores.tolist(), strict=True))
    lower, upper = ratings - margins, ratings + margins
    rows = [
        Rating(
            model,
            *(float(ratings[i]), float(lower[i]), float(upper[i])),
            rank=1 + int(np.sum(lower > upper[i])),
            wins=outcomes[i, 1.0],
            losses=outcomes[i, 0.0],
            ties=outcomes[i, 0.5],
            group=group,
        )
        for i, model in enumerate(models)
    ]
    return sorted(rows, key=lambda row: -round(row.rating, 4))


def _one_sided(games: Games, models: Sequence[str]) -> Iterator[str]:
    tier = tiers(games)
    winners = tier[np.where(games.score == 1, games.left, games.right)]
    losers = tier[np.where(games.score == 1, games.right, games.left)]
    won, lost = set(winners[winners != losers]), set(losers[winners != losers])
    largest = int(np.argmax(np.bincount(tier)))
    # What holds of the main body of models is only the mirror of what is said of the others.
    main_body = {largest} if np.sum(tier == largest) > len(models) / 2 else set()
    for ends, record, limit in ((won - lost, "unbeaten", "high"), (lost - won, "winless", "low")):
        for end in sorted(ends - main_body):
            names = [model for model, own in zip(models, tier, strict=True) if own == end]
            subject = f"{names[0]} is" if len(names) == 1 else f"{some_of(names)} are"
            yield (
                f"{subject} {record} against the rest, so the votes don't say how {limit} to go. "
                "One tie was assumed, to keep the ratings finite; collect more votes."
            )


def _thinly_covered(games: Games, models: Sequence[str]) -> list[str]:
    sides, questions = np.r_[games.left, games.right], np.tile(games.question, 2)
    met = Counter(model for model, _ in set(zip(sides.tolist(), questions.tolist(), strict=True)))
    return [model for i, model in enumerate(models) if met[i] < _FEW_QUESTIONS]


def _cautions(ratings: Sequence[Rating], groups: int) -> Iterator[str]:
    if groups > 1:
        members = (
            some_of([row.model for row in ratings if row.group == group])
            for group in range(1, groups + 1)
        )
        yield (
            f"The models are unconnected: no vote links {some_of([f'({m})' for m in members])}. "
            "Each group averages 1000, and ratings from different groups can't be compared."
        )
    spellings = Counter(row.model.casefold() for row in ratings)
    if alike := sorted(row.model for row in ratings if spellings[row.model.casefold()] > 1):
        yield f"These differ only in case, and are rated as different models: {some_of(alike)}."
