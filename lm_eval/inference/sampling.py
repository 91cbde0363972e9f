"""What is read from logits: the scores of target tokens, or each sequence's next token."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lm_eval.inference.jobs import Decoding, GenerationJob, Indices, Score
from lm_eval.inference.memory import upload

ScoreKernel = Callable[[Tensor, Tensor, Tensor], Tensor]  # of logits, rows and targets

NO_TOKEN = -1  # for a row of logits that holds NaN
_FLOAT32_BITS = 24
_SAMPLED_AT_ONCE = 2**25  # logits; `top_p` sorts them, which takes many times their memory
_SLICE = {"cpu": 2**19}  # logits at a time: on a CPU, few enough to stay in its cache
_DEFAULT_SLICE = 2**26


class TokenScores:
    """Log-probabilities of a flat list of target tokens, filled in as their logits arrive."""

    def __init__(
        self, targets: Indices, softmax_dtype: torch.dtype | None, kernel: ScoreKernel | None = None
    ) -> None:
        self._targets, self._dtype, self._kernel = targets, softmax_dtype, kernel
        self._logprobs: NDArray[np.float64] = np.zeros(len(targets))
        self._greedy = np.zeros(len(targets), bool)

    def pick(self, logits: Tensor, rows: Indices, which: Indices) -> Tensor:
        """Row `rows[i]` of the logits predicts target `which[i]`. `rows` is ascending.

        The result stays on the device: each target's log-probability, and whether it is the best.
        """
        self._dtype = self._dtype or logits.dtype
        device_rows, targets = upload(np.stack([rows, self._targets[which]]), logits.device)
        if self._kernel and logits.dtype == self._dtype == torch.float32:
            return self._kernel(logits, device_rows, targets)
        wide = torch.promote_types(self._dtype, torch.float32)
        picked = logits.new_empty(2, len(rows), dtype=wide)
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


class Sampler:
    """Picks tokens on the device. A random draw depends on its seed and step alone."""

    def __init__(self, max_seqs: int) -> None:
        self._max_seqs = max_seqs
        self._seen: Tensor | None = None  # which tokens each sequence holds, by `seq_id`

    def pick(
        self,
        logits: Tensor,
        jobs: Sequence[GenerationJob],
        seq_ids: Indices,
        steps: Indices,
        newcomers: int,
    ) -> Tensor:
        """A token for each job's row. The last `newcomers` jobs have just been admitted."""
        groups: dict[Decoding, list[int]] = defaultdict(list)
        for row, job in enumerate(jobs):
            groups[job.decoding].append(row)
        penalised = any(decoding.repetition_penalty != 1 for decoding in groups)
        if penalised:
            logits = self._penalise(logits.float(), jobs, seq_ids, newcomers)
        picked = argmax(logits)
        broken = logits.gather(1, picked[:, None])[:, 0].isnan()  # NaN counts as the maximum
        size = max(_SAMPLED_AT_ONCE // logits.shape[1], 1)
        for decoding, group in groups.items():
            for start in range(0, len(group) if decoding.temperature else 0, size):
                rows = group[start : start + size]
                draws = uniform([jobs[row].seed for row in rows], steps[rows])
                index = upload(np.array(rows, np.int64), logits.device)
                sampled = sample(logits.index_select(0, index).float(), decoding, draws)
                picked.index_copy_(0, index, sampled)
        if penalised and self._seen is not None:
            places = upload(seq_ids, logits.device) * logits.shape[1] + picked
            self._seen.view(-1).scatter_(0, places, True)
        return picked.masked_fill_(broken, NO_TOKEN)

    def _penalise(
        self, logits: Tensor, jobs: Sequence[GenerationJob], seq_ids: Indices, newcomers: int
    ) -> Tensor:
        if self._seen is None:
            self._seen = logits.new_zeros(self._max_seqs, logits.shape[1], dtype=torch.bool)
        for row in range(len(jobs) - newcomers, len(jobs)):
            tokens = upload(jobs[row].tokens().astype(np.int64), logits.device)
            self._seen[int(seq_ids[row])].zero_().scatter_(0, tokens, True)
        penalties = np.array([[job.decoding.repetition_penalty] for job in jobs], np.float32)
        penalty = upload(penalties, logits.device)
        seen = self._seen.index_select(0, upload(seq_ids, logits.device))
        return torch.where(
            seen, torch.where(logits < 0, logits * penalty, logits / penalty), logits
        )


def pick_tokens(logits: Tensor, jobs: Sequence[GenerationJob]) -> list[int]:
    """One token for each job's row, for a caller that keeps nothing between steps."""
    steps = np.array([len(job.generated) for job in jobs])
    return Sampler(len(jobs)).pick(logits, jobs, np.arange(len(jobs)), steps, len(jobs)).tolist()


def sample(logits: Tensor, decoding: Decoding, draws: NDArray[np.float32]) -> Tensor:
    """Invert each row's distribution at its draw. The filters are `generate`'s, in its order."""
    logits = logits / decoding.temperature
    if decoding.top_k:
        logits = transformers.TopKLogitsWarper(decoding.top_k)(None, logits)
    if decoding.top_p < 1:
        logits = transformers.TopPLogitsWarper(decoding.top_p)(None, logits)
    if decoding.min_p:
        logits = transformers.MinPLogitsWarper(decoding.min_p)(None, logits)
    probabilities = logits.softmax(-1)
    cumulative = probabilities.cumsum(-1)
    thresholds = upload(draws, logits.device)[:, None] * cumulative[:, -1:]
    # A parallel sum may creep up across filtered tokens, and those must never be picked.
    return argmax(((cumulative > thresholds) & (probabilities > 0)).float())


def uniform(seeds: Sequence[int], steps: ArrayLike) -> NDArray[np.float32]:
    """For each seed, that step's number in [0, 1) of a SplitMix64 stream."""
    streams = _mix(np.array([seed % 2**64 for seed in seeds], np.uint64))
    counters = np.broadcast_to(steps, len(seeds)).astype(np.uint64) + 1
    bits = _mix(streams + counters * 0x9E3779B97F4A7C15) >> (64 - _FLOAT32_BITS)
    return np.asarray(bits / (1 << _FLOAT32_BITS), np.float32)


def argmax(scores: Tensor) -> Tensor:
    """Each row's first maximum."""
    if scores.device.type == "cpu":
        # NumPy's is vectorised, and several times as fast as PyTorch's.
        return torch.from_numpy(scores.float().numpy().argmax(-1))
    return scores.argmax(-1)


def _mix(values: NDArray[Any]) -> NDArray[Any]:
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return np.asarray(values ^ values >> 31)
