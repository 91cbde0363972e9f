"""From logits to scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lm_eval.inference.jobs import Indices, Score
from lm_eval.inference.transfer import upload

_SLICE = {"cpu": 2**19}  # logits at a time: on a CPU, few enough to stay in its cache
_DEFAULT_SLICE = 2**26


def argmax(scores: Tensor) -> Tensor:
    """Each row's first maximum."""
    if scores.device.type == "cpu":
        # NumPy's is vectorised, and several times as fast as PyTorch's.
        return torch.from_numpy(scores.float().numpy().argmax(-1))
    return scores.argmax(-1)


class TokenScores:
    """Log-probabilities of a flat list of target tokens, filled in as their logits arrive."""

    def __init__(self, targets: Indices, softmax_dtype: torch.dtype | None) -> None:
        self._targets = targets
        self._dtype = softmax_dtype
        self._logprobs: NDArray[np.float64] = np.zeros(len(targets))
        self._greedy = np.zeros(len(targets), bool)

    def pick(self, logits: Tensor, rows: Indices, which: Indices) -> Tensor:
        """Row `rows[i]` of the logits predicts target `which[i]`. `rows` is ascending.

        The result stays on the device: each target's log-probability, and whether it is the best.
        """
        self._dtype = self._dtype or logits.dtype
        wide = torch.promote_types(self._dtype, torch.float32)
        picked = logits.new_empty(2, len(rows), dtype=wide)
        device_rows, targets = upload(np.stack([rows, self._targets[which]]), logits.device)
        step = max(_SLICE.get(logits.device.type, _DEFAULT_SLICE) // logits.shape[1], 1)
        done = 0
        while done < len(rows):
            first = int(rows[done])
            span = slice(done, done := int(np.searchsorted(rows, first + step)))
            logprobs = logits[first : rows[done - 1] + 1].log_softmax(-1, dtype=self._dtype)
            local = device_rows[span] - first
            picked[0, span] = logprobs[local, targets[span]]
            picked[1, span] = argmax(logprobs)[local] == targets[span]
        return picked

    def fill(self, which: Indices, picked: NDArray[Any]) -> None:
        self._logprobs[which], self._greedy[which] = picked

    def totals(self, bounds: Sequence[int] | Indices) -> list[Score]:
        """A score for each span between neighbouring bounds."""
        if len(bounds) < 2:
            return []
        span = slice(bounds[0], bounds[-1])
        starts = np.asarray(bounds[:-1]) - bounds[0]
        sums = torch.from_numpy(np.add.reduceat(self._logprobs[span], starts))
        # Rounded to the softmax's precision, as upstream's are: ties between choices depend on it.
        rounded = sums.to(self._dtype).tolist()
        greedy = np.logical_and.reduceat(self._greedy[span], starts).tolist()
        return [Score(total, is_greedy) for total, is_greedy in zip(rounded, greedy, strict=True)]


def score_rows(
    logits: Tensor,
    firsts: Sequence[int],
    targets: Sequence[Sequence[int]],
    softmax_dtype: torch.dtype | None,
) -> list[Score]:
    """Score each list of targets against consecutive rows of the logits, from its first."""
    rows = np.concatenate([f + np.arange(len(t)) for f, t in zip(firsts, targets, strict=True)])
    scores = TokenScores(np.concatenate(targets), softmax_dtype)
    order = rows.argsort(kind="stable")
    scores.fill(order, scores.pick(logits, rows[order], order).cpu().numpy())
    return scores.totals(np.cumsum([0, *map(len, targets)]))
