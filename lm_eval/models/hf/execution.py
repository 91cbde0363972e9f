"""One call of `stream`: requests go to the engine, or through a subclass's overrides."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lm_eval.core.records import Reply, Request
from lm_eval.inference.engine import Engine
from lm_eval.inference.jobs import GenerationJob, Route, Score, count_distinct, pack
from lm_eval.inference.model_runner import evaluation_mode
from lm_eval.models.hf.generation import answer_generation
from lm_eval.models.hf.hooks import HookRunner
from lm_eval.models.hf.rules import scoring_rules
from lm_eval.models.hf.scoring import Answered, ScoringRules, answer_scoring
from lm_eval.models.template import TokenRequest

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM


class Execution:
    def __init__(self, lm: "HFLM", overrides: Sequence[str]) -> None:
        self._lm = lm
        self._overrides = overrides
        self._reason = f"{type(lm).__name__} overrides {', '.join(overrides)}"
        self._tally = lm._tally

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        for request, reply, route in self._answer(requests):
            if route:
                self._tally.routes[route] += 1
            if request.generation:
                self._tally.generated_tokens += reply.tokens_out or 0
            yield request, reply

    def score_tokens(self, requests: Sequence[TokenRequest]) -> Iterator[tuple[int, Score, Route]]:
        indices = {job: i for i, job in enumerate(self._scoring.jobs(requests))}
        self._tally.distinct_positions += count_distinct(job.packed for job in indices)
        if not self._scoring.causal:
            self._tally.distinct_positions += sum(len(job.targets) for job in indices)
        runner = self._hooks if self._overrides else self._engine
        for job, score, route in self._watched(runner.score(list(indices))):
            yield indices[job], score, route

    def _answer(self, requests: Sequence[Request]) -> Iterator[Answered]:
        if scored := [request for request in requests if request.kind != "generate_until"]:
            replaced = "_loglikelihood_tokens" in self._overrides
            score = self._score_through_override if replaced else self.score_tokens
            yield from answer_scoring(scored, self._scoring, score)
        if generated := [request for request in requests if request.kind == "generate_until"]:
            builder = self._lm._job_builder()
            if self._overrides:
                yield from self._watched(self._hooks.generate(generated, builder))
            else:
                yield from answer_generation(generated, builder, self._generate)

    def _score_through_override(
        self, requests: Sequence[TokenRequest]
    ) -> Iterator[tuple[int, Score, Route]]:
        # Requests share their lists, and an override may change them.
        own = [(texts, list(context), list(tail)) for texts, context, tail in requests]
        results = self._lm._loglikelihood_tokens(own, disable_tqdm=True)
        for index, (logprob, is_greedy) in zip(range(len(requests)), results, strict=True):
            yield index, Score(float(logprob), bool(is_greedy)), Route("plain", self._reason)

    def _generate(self, jobs: Sequence[GenerationJob]) -> Iterator[tuple[GenerationJob, Route]]:
        self._tally.distinct_positions += count_distinct(pack(job.prompt) for job in jobs)
        for job, route in self._watched(self._engine.generate(jobs)):
            self._tally.distinct_positions += len(job.generated[:-1])
            yield job, route

    def _watched(self, results: Iterator[Any]) -> Iterator[Any]:
        """Run the model with dropout off, and keep the tally up to date with each result."""
        runner = None if self._overrides else self._engine.runner
        with evaluation_mode(runner.model if runner else self._hooks.model):
            for result in self._tally.timed(results):
                if runner and (runner.positions or runner.logit_rows):  # a pass gives hundreds
                    self._tally.collect(self._engine)
                yield result

    @cached_property
    def _scoring(self) -> ScoringRules:
        return scoring_rules(self._lm, self._lm._options, self._overrides)

    @cached_property
    def _hooks(self) -> HookRunner:
        return HookRunner(self._lm, self._reason, self._tally)

    @cached_property
    def _engine(self) -> Engine:
        lm = self._lm
        is_fixed = str(lm.batch_size).isdecimal()
        return lm._weights.engine(
            lm._options,
            lm.device,
            batch=int(lm.batch_size) if is_fixed else lm.max_batch_size,
            # Unless the user sets a size, only memory bounds the pool.
            window=lm.max_length if is_fixed or lm._options.max_batch_size else None,
            seq2seq=lm.backend == "seq2seq",
        )
