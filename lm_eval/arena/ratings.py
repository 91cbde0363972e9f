"""Bradley-Terry ratings on the Elo scale, with intervals and warnings."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.cluster.hierarchy import DisjointSet
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from lm_eval.arena import Vote
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice, notice

MOST_MODELS = 2000  # the fit inverts a matrix of this size
_FEW_QUESTIONS = 30

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_CENTRE = 1000.0
_POINTS_PER_LOGIT = 400 / math.log(10)
_RIDGE = 0.5  # Chatbot Arena's, under style control: on ratings in units of 400 points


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
    warnings: list[Notice]


@dataclass(frozen=True, slots=True)
class Games:
    """Votes as arrays, with an entry for each vote. Models are numbered from 0."""

    left: Indices
    right: Indices
    score: Floats  # the left model's: 1, ½ or 0
    question: Indices  # votes on one question are not independent
    length_gap: Floats | None = None

    @property
    def models(self) -> int:
        return int(max(self.left.max(), self.right.max())) + 1


class Fit(NamedTuple):
    ratings: Floats
    margins: Floats  # half of each 95% interval
    length_effect: float | None  # in log odds, for a typical gap in length


def rate(votes: Sequence[Vote], *, length_control: bool = False) -> Ratings:
    counted = [vote for vote in votes if vote.left != vote.right]
    if not counted:
        raise UsageError("There are no votes between two models.")
    if length_control:
        _require_lengths(counted)
    groups, result, thin = _linked_groups(counted), Ratings([], [], []), list[str]()
    if own := len(votes) - len(counted):
        result.warnings.append(notice("votes_against_itself", votes=count(own, "vote")))
    for number, group in enumerate(groups, 1):
        models = sorted({model for vote in group for model in (vote.left, vote.right)})
        games = _games(group, models, length_control)
        fitted = fit(games)
        result.ratings.extend(_ranked(games, models, fitted, number))
        result.warnings.extend(_one_sided_warnings(games, models))
        thin += _thinly_covered(games, models)
        if fitted.length_effect is not None:
            result.length_effects.append(fitted.length_effect)
    if len(groups) > 1:
        result.warnings.append(_unconnected(result.ratings, len(groups)))
    spellings = Counter(row.model.casefold() for row in result.ratings)
    if alike := sorted(row.model for row in result.ratings if spellings[row.model.casefold()] > 1):
        result.warnings.append(notice("models_differ_in_case", models=some_of(alike)))
    if thin:
        result.warnings.append(notice("few_questions", few=_FEW_QUESTIONS, models=some_of(thin)))
    return result


def fit(games: Games) -> Fit:
    """The maximum-likelihood ratings of models that are all linked by votes."""
    design, models = _design(games), games.models
    one_sided, score, weight = _with_assumed_ties(games)
    ridge = np.zeros(design.shape[1])
    if games.length_gap is not None:
        ridge = _RIDGE * np.r_[np.full(models, math.log(10) ** -2), 1.0]

    def loss(values: Floats) -> tuple[float, Floats]:
        logits = design @ values
        total = weight @ (np.logaddexp(0, logits) - score * logits) + ridge @ values**2 / 2
        return total, design.T @ (weight * (expit(logits) - score)) + ridge * values

    precision = {"ftol": 0, "gtol": 1e-8}
    values = minimize(loss, np.zeros_like(ridge), jac=True, method="L-BFGS-B", options=precision).x
    variances = _variances(games, design, expit(design @ values), weight, one_sided, ridge)
    freedom = max(len(np.unique(games.question)) - 1, 1)
    return Fit(
        _CENTRE + _POINTS_PER_LOGIT * (values[:models] - values[:models].mean()),
        _POINTS_PER_LOGIT * stats.t.ppf(0.975, freedom) * np.sqrt(variances),
        None if games.length_gap is None else float(values[-1]),
    )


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


def _ranked(games: Games, models: Sequence[str], fitted: Fit, group: int) -> list[Rating]:
    sides, scores = np.r_[games.left, games.right], np.r_[games.score, 1 - games.score]
    outcomes = Counter(zip(sides.tolist(), scores.tolist(), strict=True))
    ratings, margins, _ = fitted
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


def _one_sided_warnings(games: Games, models: Sequence[str]) -> Iterator[Notice]:
    tier = _tiers(games)
    winners = tier[np.where(games.score == 1, games.left, games.right)]
    losers = tier[np.where(games.score == 1, games.right, games.left)]
    won, lost = set(winners[winners != losers]), set(losers[winners != losers])
    largest = int(np.argmax(np.bincount(tier)))
    # What holds of the main body of models is only the mirror of what is said of the others.
    main_body = {largest} if np.sum(tier == largest) > len(models) / 2 else set()
    for ends, code in ((won - lost, "model_unbeaten"), (lost - won, "model_winless")):
        for end in sorted(ends - main_body):
            names = [model for model, own in zip(models, tier, strict=True) if own == end]
            subject = f"{names[0]} is" if len(names) == 1 else f"{some_of(names)} are"
            yield notice(code, subject=subject)


def _thinly_covered(games: Games, models: Sequence[str]) -> list[str]:
    sides, questions = np.r_[games.left, games.right], np.tile(games.question, 2)
    met = Counter(model for model, _ in set(zip(sides.tolist(), questions.tolist(), strict=True)))
    return [model for i, model in enumerate(models) if met[i] < _FEW_QUESTIONS]


def _unconnected(ratings: Sequence[Rating], groups: int) -> Notice:
    members = ([r.model for r in ratings if r.group == group + 1] for group in range(groups))
    return notice("models_unconnected", groups=some_of([f"({some_of(m)})" for m in members]))


def _tiers(games: Games) -> Indices:
    """Models share a tier if each has beaten or tied the other, if only by way of others.

    Between two tiers every vote went one way, so the likelihood has no maximum.
    """
    source = np.r_[games.left[games.score > 0], games.right[games.score < 1]]
    target = np.r_[games.right[games.score > 0], games.left[games.score < 1]]
    graph = sparse.csr_matrix((np.ones(len(source)), (source, target)), (games.models,) * 2)
    return np.asarray(connected_components(graph, connection="strong")[1], dtype=np.intp)


def _design(games: Games) -> sparse.csr_matrix:
    identity = sparse.identity(games.models, format="csr")
    sides = identity[games.left] - identity[games.right]
    if games.length_gap is None:
        return sides
    # Scaled but not centred: a model that is always on the left and always longer must not be
    # credited with its average lead in length.
    spread = math.sqrt(np.mean(games.length_gap**2)) or 1.0
    return sparse.hstack([sides, (games.length_gap / spread)[:, None]], format="csr")


def _with_assumed_ties(games: Games) -> tuple[NDArray[np.bool_], Floats, Floats]:
    """Which votes are between tiers, and the scores and weights with one tie shared among them."""
    tier = _tiers(games)
    low, high = np.sort([tier[games.left], tier[games.right]], axis=0)
    _, meeting, votes = np.unique(low * len(tier) + high, return_inverse=True, return_counts=True)
    share = (low != high) / votes[meeting]
    return low != high, (games.score + share / 2) / (1 + share), 1 + share


def _contrasts(games: Games) -> int:
    """The number of independent contrasts: k - 1 for a question with replies from k models."""
    replies = np.tile(games.question, 2) * games.models + np.r_[games.left, games.right]
    return len(np.unique(replies)) - len(np.unique(games.question))


def _variances(
    games: Games,
    design: sparse.csr_matrix,
    chance: Floats,
    weight: Floats,
    one_sided: NDArray[np.bool_],
    ridge: Floats,
) -> Floats:
    """The variance of each centred rating: the sandwich estimate, clustered by question."""

    def information(weights: Floats) -> Floats:
        scaled = sparse.diags(weights * chance * (1 - chance)) @ design
        return np.asarray((design.T @ scaled).toarray())

    models, votes = games.models, np.arange(len(chance))
    expected = information(weight)
    # Votes that all went one way show no scatter, so they get the scatter that the model expects.
    residuals = np.where(one_sided, 0.0, games.score - chance)
    by_question = sparse.csr_matrix((residuals, (games.question, votes))) @ design
    observed = (by_question.T @ by_question).toarray() + information(weight * one_sided)
    # The fit absorbs some of the scatter among few questions (among ties there is none), so that
    # share is added back.
    unknowns, contrasts = design.shape[1] - 1, _contrasts(games)
    excess = max(np.trace(observed) / np.trace(expected), 1.0)
    scatter = observed + excess * expected * unknowns / max(contrasts - unknowns, unknowns)
    # Where one model is always the longer, only the ridge parts length from merit. That is a guess,
    # which no vote scatters around, so its own doubt is added.
    scatter += np.diag(ridge)
    centring = np.eye(models, design.shape[1])
    centring[:, :models] -= 1 / models
    bread = centring @ np.linalg.pinv(expected + np.diag(ridge), rcond=1e-12, hermitian=True)
    return np.asarray(np.einsum("ij,ij->i", bread @ scatter, bread))
