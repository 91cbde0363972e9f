"""Runs jobs on a Megatron model, in right-padded batches.

Every rank holds all the jobs and takes the same steps, with inputs of the same shape. Tensor and
expert parallelism need that, since their ranks meet inside each forward pass.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from lm_eval.inference.fallback import pad_right
from lm_eval.inference.jobs import NOT_A_NUMBER, GenerationJob, Score, ScoringJob, Tokens
from lm_eval.inference.sampling import NO_TOKEN, pick_tokens, score_rows

Row = TypeVar("Row")
Result = TypeVar("Result")


class Replicas:
    """`count` copies of a model, each of which takes `rows` rows of a batch."""

    def __init__(self, model: torch.nn.Module, *, count: int, rows: int, vocabulary: int) -> None:
        self._model = model
        self._count = count
        self._batch_size = count * rows
        self._vocabulary = vocabulary
        self._device = next(model.parameters()).device

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score]]:
        by_input: dict[bytes, list[ScoringJob]] = defaultdict(list)
        for job in jobs:
            by_input[job.packed].append(job)
        rows = sorted(by_input.values(), key=lambda row: -row[0].length)
        for start in range(0, len(rows), self._batch_size):
            batch = rows[start : start + self._batch_size]
            scores = self._run(batch, [row[0].inputs for row in batch], _score_row)
            yield from zip(chain(*batch), chain(*scores), strict=True)

    def generate(self, jobs: Sequence[GenerationJob]) -> Iterator[GenerationJob]:
        """With no cache: each step runs the whole sequences again."""
        waiting = iter(sorted(jobs, key=lambda job: -job.length))
        live: list[GenerationJob] = []
        while live := [*live, *islice(waiting, self._batch_size - len(live))]:
            tokens = self._run(live, [job.tokens() for job in live], self._pick)
            for job, token in zip(live, tokens, strict=True):
                if token == NO_TOKEN:
                    job.error = NOT_A_NUMBER
                else:
                    job.add(token)
            yield from (job for job in live if job.error or job.finish_reason)
            live = [job for job in live if not (job.error or job.finish_reason)]

    def _pick(self, job: GenerationJob, logits: Tensor) -> int:
        # Megatron pads the vocabulary with rows that stand for no text.
        return pick_tokens(logits[job.length - 1, None, : self._vocabulary], [job])[0]

    def _run(
        self, rows: list[Row], inputs: list[Tokens], read: Callable[[Row, Tensor], Result]
    ) -> list[Result]:
        """What `read` makes of each row's logits. Only that travels between the ranks."""
        share = -(-len(rows) // self._count)
        first = share * (torch.distributed.get_rank() if self._count > 1 else 0)
        filled = inputs + inputs[:1] * (share * self._count - len(rows))
        logits = self._forward(pad_right(filled)[first : first + share])
        own = [read(row, logits[i]) for i, row in enumerate(rows[first : first + share])]
        if self._count == 1:
            return own
        gathered: list[Any] = [None] * self._count
        torch.distributed.all_gather_object(gathered, own)
        return list(chain(*gathered))

    def _forward(self, inputs: Tensor) -> Tensor:
        positions = torch.arange(inputs.shape[1], device=self._device)
        hidden = (positions[None, :] > positions[:, None])[None, None]
        with torch.no_grad():
            logits: Tensor = self._model(
                inputs.to(self._device), positions.expand(inputs.shape), hidden
            )
        return logits


def _score_row(jobs: list[ScoringJob], logits: Tensor) -> list[Score]:
    firsts = [job.first_scored for job in jobs]
    return score_rows(logits, firsts, [job.targets for job in jobs], torch.float32)
