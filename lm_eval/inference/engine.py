"""Sends each job down the fastest path that is right for it, and the rest down the plain one."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from lm_eval.inference.architectures import Support, find_support
from lm_eval.inference.backoff import Job, R, run_with_backoff
from lm_eval.inference.copying import CopyingScorer
from lm_eval.inference.decoder import decode
from lm_eval.inference.generate import BatchGenerator
from lm_eval.inference.jobs import GenerationJob, Route, Score, ScoringJob, Tokens
from lm_eval.inference.memory import Limits, is_out_of_memory, release_memory
from lm_eval.inference.network import Network
from lm_eval.inference.plain import CausalScorer, Seq2SeqScorer
from lm_eval.inference.runner import ModelRunner, Setup
from lm_eval.inference.tree import ScoringTree, score_tree, walk_tree
from lm_eval.inference.tuning import Choices, Tuner

logger = logging.getLogger(__name__)

_GAVE_UP = "the fast path ran out of memory or met NaN"
_PROBE_LENGTH = 12


class Engine:
    def __init__(
        self,
        network: Network,
        limits: Limits,
        *,
        seq2seq: bool = False,
        plain_because: str | None = None,
        owned: bool = False,
        choices: Choices = Choices(),  # noqa: B008
    ) -> None:
        """Only an `owned` model has its layers replaced by faster ones."""
        self.network = network
        self.limits = limits._replace(passes_ahead=1) if choices.reference else limits
        self.setup = Setup()
        self.tuner = Tuner(network, self.setup, choices)
        self._seq2seq = seq2seq
        self._owned = owned
        plain_because = plain_because or ("the model is an encoder-decoder" if seq2seq else None)
        self._support = (
            Support(None, plain_because) if plain_because else find_support(network.model)
        )
        self._probed = False

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score, Route]]:
        if not jobs:
            return
        sample = max(jobs, key=lambda job: job.length).inputs
        support = self._prepare(sample)
        eligible = [job for job in jobs if support.method and job.length <= support.limit]
        remaining = dict.fromkeys(jobs, support.reason)
        if support.method == "tree":
            remaining.update(dict.fromkeys(eligible, _GAVE_UP))
            self.tuner.prepare_scoring(eligible, sample)
            route, scored = Route("tree"), self._run_fast(score_tree, eligible)
        else:
            route, scored = Route("cache_copy", support.reason), self._score_by_copying(eligible)
        for job, score in scored:
            # One sequence's NaN can reach its neighbours, so the plain path has the last word.
            if not math.isnan(score.logprob):
                del remaining[job]
                yield job, score, route
        for job, score in self._plain.score(list(remaining)):
            yield job, score, Route("plain", remaining[job])

    def generate(self, jobs: Sequence[GenerationJob]) -> Iterator[tuple[GenerationJob, Route]]:
        if not jobs:
            return
        sample = max(jobs, key=lambda job: job.length).tokens()
        support = self._prepare(sample)
        remaining = {job: _why_not_decoder(job, support) for job in jobs}
        if eligible := [job for job, reason in remaining.items() if reason is None]:
            self.tuner.prepare_decoding(eligible, sample, self.limits.sequences)
        for job, _ in self._run_fast(decode, eligible):
            del remaining[job]
            yield job, Route("decoder")
        for job in self._generator.generate(list(remaining)):
            yield job, Route("generate", remaining[job] or _GAVE_UP)

    def disown(self) -> None:
        """Put the model's own layers back for good, because someone else gets to see it."""
        self._owned = False
        self.tuner.restore_layers()

    def describe(self) -> dict[str, Any]:
        return self.tuner.describe() if self._support.method == "tree" else {}

    @cached_property
    def _plain(self) -> CausalScorer | Seq2SeqScorer:
        network = self.network
        if self._seq2seq:
            return Seq2SeqScorer(network.seq2seq_logits, self.limits.padded, network.softmax_dtype)
        return CausalScorer(
            network.model, network.padded_logits, self.limits.padded, network.softmax_dtype
        )

    @cached_property
    def _generator(self) -> BatchGenerator:
        return BatchGenerator(self.network, self.limits.padded, seq2seq=self._seq2seq)

    def _run_fast(
        self,
        path: Callable[[Network, Setup, list[Job], Limits], Iterator[tuple[Job, R]]],
        jobs: list[Job],
    ) -> Iterator[tuple[Job, R]]:
        """Jobs that never fit in memory are left out. A failed pass means a new start."""
        run = partial(path, self.network, self.setup)
        return run_with_backoff(jobs, self.limits, run, self.tuner.recover)

    def _score_by_copying(self, jobs: list[ScoringJob]) -> Iterator[tuple[ScoringJob, Score]]:
        if not jobs:
            return
        stepwise = self._support.method == "stepwise"
        try:
            yield from CopyingScorer(self.network, stepwise=stepwise).score(jobs)
            return
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        release_memory()

    def _prepare(self, sample: Tokens) -> Support:
        if self._support.method and not self._probed:
            self._probed = True
            is_tree = self._support.method == "tree"
            if is_tree and self._owned:
                self.tuner.replace_layers()
            with self.network.uncounted():
                if fault := self._probe(sample):
                    logger.warning("The fast path is off: %s.", fault)
                    self.disown()
                    self._support = Support(None, fault)
                elif is_tree:
                    self.tuner.choose_kernel(sample)
        return self._support

    def _probe(self, sample: Tokens) -> str | None:
        """A tripwire for a model whose code has changed: compare with the plain path on a fork.

        It uses a real request's tokens, since a model may be recording its inputs to calibrate.
        """
        tokens = np.resize(sample, _PROBE_LENGTH + 1).tolist()[: self._support.limit]
        fork = len(tokens) * 2 // 3
        tails = (tokens[fork:], tokens[: len(tokens) - fork][::-1])
        jobs = [ScoringJob.causal(tokens[:fork], tail) for tail in tails]
        try:
            scores = dict(self._probe_fast_path(jobs))
        except Exception as error:  # whatever it is, the plain path may not share it
            return f"the start-up probe failed ({type(error).__name__}: {error})"
        # In half precision, rounding alone can move a sum of a few tokens by tenths.
        tolerance = 0.01 if self.network.dtype.itemsize >= 4 else 1.0
        agree = all(
            math.isclose(
                scores[job].logprob, score.logprob, abs_tol=tolerance, rel_tol=tolerance / 10
            )
            for job, score in self._plain.score(list(scores))
        )
        return None if agree else "the start-up probe disagreed with the plain path"

    def _probe_fast_path(self, jobs: list[ScoringJob]) -> Iterator[tuple[ScoringJob, Score]]:
        if self._support.method == "tree":
            tree, limits = ScoringTree(jobs), self.limits._replace(chunk=2 * _PROBE_LENGTH)
            runner = ModelRunner(self.network, self.setup, tree.page_table(limits, 1))
            yield from walk_tree(tree, runner, limits, self.network.softmax_dtype)
            self.setup.layers = runner.cache.layers
            self.setup.bytes_per_seat = runner.states.bytes_per_seat if runner.states else 0
        else:
            stepwise = self._support.method == "stepwise"
            yield from CopyingScorer(self.network, stepwise=stepwise, pass_cost=1).score(jobs)


def _why_not_decoder(job: GenerationJob, support: Support) -> str | None:
    if support.method != "tree" or len(job.prompt) + job.budget > support.limit:
        return support.reason
    if job.decoding.other:
        return f"the decoder doesn't implement {', '.join(sorted(job.decoding.other))}"
    return None
