"""The paths for what the prefix tree and the decoder can't take.

Scoring in right-padded batches is right for any model, and is the reference for the fast paths.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from lm_eval.inference.architectures import generates_in_batches, is_causal, is_listed, rope_switch
from lm_eval.inference.jobs import (
    NOT_A_NUMBER,
    OUT_OF_MEMORY,
    Decoding,
    GenerationJob,
    Score,
    ScoringJob,
    Tokens,
    shared_length,
)
from lm_eval.inference.memory import BatchLimits, run_in_batches
from lm_eval.inference.model_runner import ModelRunner, arithmetic
from lm_eval.inference.sampling import sample, score_rows, uniform

# Jobs with the same input, such as one-token choices. They take one row of a batch.
_Row = list[ScoringJob]
# A forward pass reads all the weights, which costs about as much as this many positions.
_PASS_COST = 32
_STATE_NAMES = ("cache", "cache_params", "state", "past_key_values")
# With these, a row's text would depend on its padding or its neighbours.
_UNBATCHABLE = frozenset(
    {"encoder_no_repeat_ngram_size", "encoder_repetition_penalty", "forced_eos_token_id"}
    | {"min_length", "no_repeat_ngram_size", "num_beams", "num_return_sequences", "penalty_alpha"}
    | {"prompt_lookup_num_tokens"}
)
_TOKEN_IDS = frozenset({"bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id"})
_PROBE_TOKENS = 4
_PROBE_PADDING = 12


class CausalScorer:
    """`logits(inputs, keep)` must cover the batch's last `keep` columns, and may cover more."""

    def __init__(
        self,
        model: Any,
        logits: Callable[[Tensor, int], Tensor],
        limits: BatchLimits,
        softmax_dtype: torch.dtype | None,
    ) -> None:
        self.logits = logits
        self.limits = limits
        self.softmax_dtype = softmax_dtype
        self.rope = rope_switch(model)
        self._padding = _PaddingCheck(model)

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score]]:
        by_input: dict[bytes, _Row] = defaultdict(list)
        for job in jobs:
            by_input[job.packed].append(job)
        rows = sorted(by_input.values(), key=lambda row: -row[0].length)
        for row, scores in run_in_batches(rows, self._count_fitting, self._run, self.limits.rows):
            failed = [Score(0.0, False, OUT_OF_MEMORY)] * len(row)
            yield from zip(row, scores or failed, strict=True)

    def _count_fitting(self, rows: Sequence[_Row]) -> int:
        width = first_scored = rows[0][0].length
        is_long = width > self.rope.length
        if is_long and self.rope.dynamic:
            return 1
        for count, row in enumerate(rows, 1):
            first_scored = min(first_scored, *(job.first_scored for job in row))
            if (
                count * width > self.limits.tokens
                or count * (width - first_scored) > self.limits.logit_rows
                or (row[0].length > self.rope.length) != is_long
                or (
                    row[0].length < width
                    and not self._padding.allows(rows[0][0].inputs, self._probe)
                )
            ):
                return count - 1
        return len(rows)

    def _probe(self, sample: Tokens, padding: int) -> Tensor:
        tokens = sample[: min(_PROBE_TOKENS, len(sample) - 1)]
        # No wider than a real input, since the model's window may be that short.
        inputs = pad_right([tokens, sample[: len(tokens) + padding]])[:1]
        width = inputs.shape[1]
        return self.logits(inputs, width)[0, -width:][: len(tokens)]

    def _run(self, rows: Sequence[_Row]) -> list[list[Score]]:
        inputs = pad_right([row[0].inputs for row in rows])
        width = inputs.shape[1]
        if self.rope.dynamic and width > self.rope.length:
            self.logits(inputs[:, :1], 1)  # makes it forget the longest earlier input
        keep = width - min(job.first_scored for row in rows for job in row)
        logits = self.logits(inputs, keep)
        # Counted from the end, since prompt tuning puts columns of its own in front.
        shift = logits.shape[1] - width
        firsts = [
            i * logits.shape[1] + shift + job.first_scored
            for i, row in enumerate(rows)
            for job in row
        ]
        targets = [job.targets for row in rows for job in row]
        scores = iter(score_rows(logits.flatten(0, 1), firsts, targets, self.softmax_dtype))
        return [[next(scores) for _ in row] for row in rows]


@dataclass(frozen=True, slots=True)
class Seq2SeqScorer:
    """`logits(inputs, attention_mask, labels)` gives the decoder's logits."""

    logits: Callable[[Tensor, Tensor, Tensor], Tensor]
    limits: BatchLimits
    softmax_dtype: torch.dtype | None

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score]]:
        ordered = sorted(jobs, key=lambda job: (-job.length, -len(job.targets)))
        batches = run_in_batches(ordered, self._count_fitting, self._run, self.limits.rows)
        for job, score in batches:
            yield job, score or Score(0.0, False, OUT_OF_MEMORY)

    def _count_fitting(self, jobs: Sequence[ScoringJob]) -> int:
        labels = max(len(job.targets) for job in jobs)
        by_tokens = self.limits.tokens // (jobs[0].length + labels)
        return min(by_tokens, self.limits.logit_rows // labels)

    def _run(self, jobs: Sequence[ScoringJob]) -> list[Score]:
        targets = [job.targets for job in jobs]
        mask = pad_right([[1] * job.length for job in jobs])
        logits = self.logits(pad_right([job.inputs for job in jobs]), mask, pad_right(targets))
        firsts = [i * logits.shape[1] for i in range(len(jobs))]
        return score_rows(logits.flatten(0, 1), firsts, targets, self.softmax_dtype)


class CopyingScorer:
    """Runs a shared prefix once, and copies its state for each job.

    It scores only the jobs that share enough with another to repay an unbatched pass.
    """

    def __init__(self, runner: ModelRunner, *, stepwise: bool, pass_cost: int = _PASS_COST) -> None:
        self._runner = runner
        self._stepwise = stepwise
        self._pass_cost = pass_cost
        self._state_name = next(name for name in _STATE_NAMES if name in runner.parameters)

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score]]:
        return self._branch(sorted(jobs, key=lambda job: job.packed), None, 0)

    def _branch(
        self, jobs: list[ScoringJob], state: Any, done: int
    ) -> Iterator[tuple[ScoringJob, Score]]:
        """Score jobs whose first `done` tokens are in `state`."""
        for family, shared in self._families(jobs, done):
            if family[0].packed != family[-1].packed:
                _, longer = self._feed(family[0].inputs[done:shared], state, keep=1)
                yield from self._branch(family, longer, shared)
            elif done:
                yield from zip(family, self._finish(family, state, done), strict=True)

    def _families(
        self, jobs: list[ScoringJob], done: int
    ) -> Iterator[tuple[list[ScoringJob], int]]:
        """Runs of jobs that are worth a further shared pass, and where that pass would end."""
        family, shared = [jobs[0]], jobs[0].first_scored
        for job in jobs[1:]:
            last = family[-1]
            common = min(shared, job.first_scored, shared_length(last.inputs, job.inputs))
            identical = family[0].packed == job.packed
            if identical or self._repays(
                common - done, max(last.length, job.length) - common, done
            ):
                family.append(job)
                shared = common
            else:
                yield family, shared
                family, shared = [job], job.first_scored
        yield family, shared

    def _repays(self, saved: int, remaining: int, done: int) -> bool:
        if self._stepwise:
            return not done and saved >= self._pass_cost * remaining
        return saved >= self._pass_cost

    def _finish(self, jobs: list[ScoringJob], state: Any, done: int) -> list[Score]:
        """Score jobs that have one and the same input."""
        keep = max(len(job.targets) for job in jobs)
        logits, _ = self._feed(jobs[0].inputs[done:], state, keep)
        firsts = [len(logits) - len(job.targets) for job in jobs]
        targets = [job.targets for job in jobs]
        return score_rows(logits, firsts, targets, self._runner.softmax_dtype)

    def _feed(self, tokens: Tokens, state: Any, keep: int) -> tuple[Tensor, Any]:
        """The last `keep` rows of logits, and a new state. The given one is left as it is."""
        inputs = torch.tensor(tokens, dtype=torch.long)[None]
        pieces = (
            torch.split(inputs, 1, dim=1) if self._stepwise and state is not None else (inputs,)
        )
        state, logits = copy.deepcopy(state), []
        for piece in pieces:
            arguments = self._runner.if_accepted(logits_to_keep=keep) | {self._state_name: state}
            output = self._runner.call(piece, use_cache=True, **arguments)
            state = getattr(output, self._state_name)
            logits.append(output.logits[0, -keep:])
        return torch.cat(logits[-keep:]), state


class BatchGenerator:
    """Generation through transformers' `generate`."""

    def __init__(self, runner: ModelRunner, limits: BatchLimits, *, seq2seq: bool) -> None:
        self._runner = runner
        self._limits = limits
        self._seq2seq = seq2seq
        self._rope = rope_switch(runner.model)
        self._may_batch = generates_in_batches(runner.model)
        self._padding = _PaddingCheck(runner.model)

    def generate(self, jobs: Sequence[GenerationJob]) -> Iterator[GenerationJob]:
        groups: dict[Decoding, list[GenerationJob]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: -len(job.prompt)):
            groups[job.decoding].append(job)
        reach = max((len(job.prompt) + job.budget for job in jobs), default=0)
        for group in groups.values():
            count_fitting = partial(self._count_fitting, reach=reach)
            batches = run_in_batches(group, count_fitting, self._run, self._limits.rows)
            for job, finished in batches:
                if finished is None:
                    job.error = OUT_OF_MEMORY
                yield job

    def _count_fitting(self, jobs: Sequence[GenerationJob], reach: int) -> int:
        """`reach` is a length that the model is known to take."""
        decoding, width = jobs[0].decoding, len(jobs[0].prompt)
        is_unbatchable = _samples_by_itself(decoding) or decoding.other.keys() & _UNBATCHABLE
        if is_unbatchable or not self._may_batch:
            return 1
        jobs = jobs[: 2 * self._limits.tokens // width]
        for count, job in enumerate(() if self._seq2seq else jobs):
            # Every row runs on from the longest prompt until the largest budget is spent.
            if width + job.budget > min(reach, self._rope.length):
                return count
            if len(job.prompt) < width and not self._padding.allows(jobs[0].prompt, self._probe):
                return count
        return len(jobs)

    def _probe(self, sample: list[int], padding: int) -> Tensor:
        """The logits of two steps, from an input no wider than the sample."""
        tokens = sample[: min(_PROBE_TOKENS, len(sample) - 1)]
        inputs, mask = self._pad([tokens, sample[: len(tokens) + padding]])
        steps: list[Tensor] = []

        def record(input_ids: Tensor, scores: Tensor) -> Tensor:
            steps.append(scores)
            # The same token for both inputs, whatever rounding does.
            return torch.zeros_like(scores).index_fill_(1, input_ids[0, -1:], 1)

        arguments = generate_arguments(self._runner.model, Decoding(), sampling=False)
        self._call(inputs[:1], mask[:1], record, **(arguments | {"max_new_tokens": 2}))
        return torch.cat(steps)

    def _call(self, inputs: Tensor, mask: Tensor, processor: Any, **arguments: Any) -> Tensor:
        runner = self._runner
        with arithmetic(runner.device, runner.mixed_precision):
            output: Tensor = runner.model.generate(
                input_ids=inputs.to(runner.device),
                attention_mask=mask.to(runner.device),
                logits_processor=transformers.LogitsProcessorList([processor]),
                **(arguments | {"max_length": None}),
            )
        return output

    def _run(self, jobs: Sequence[GenerationJob]) -> list[GenerationJob]:
        runner, decoding = self._runner, jobs[0].decoding
        inputs, mask = self._pad([job.prompt for job in jobs])
        if self._rope.dynamic:
            runner.padded_logits(inputs[:1, :1], 1)  # makes it forget the longest earlier input
        start = 1 if self._seq2seq else inputs.shape[1]
        by_itself = _samples_by_itself(decoding)
        picker = _Picker(jobs, sampling=bool(decoding.temperature) and not by_itself)
        arguments = generate_arguments(runner.model, decoding, sampling=by_itself) | {
            "max_new_tokens": max(job.budget for job in jobs),
            "stopping_criteria": [StopWhen(start, [_finish_test(job) for job in jobs])],
        }
        with seeded(jobs[0].seed, runner.device):
            output = self._call(inputs, mask, picker, **arguments)
        runner.positions += inputs.numel() + len(jobs) * (output.shape[1] - start - 1)
        runner.logit_rows += len(jobs) * (output.shape[1] - start)
        rows = output[:: len(output) // len(jobs), start:].tolist()
        for job, tokens, met_nan in zip(jobs, rows, picker.met_nan.tolist(), strict=True):
            replay(job, tokens)
            job.error = NOT_A_NUMBER if met_nan else None
        return list(jobs)

    def _pad(self, prompts: list[list[int]]) -> tuple[Tensor, Tensor]:
        mask = pad_right([[1] * len(prompt) for prompt in prompts])
        if self._seq2seq:
            return pad_right(prompts), mask
        # Padding repeats the prompt's own first token, so a repetition penalty sees nothing new.
        width = mask.shape[1]
        return torch.tensor([p[:1] * (width - len(p)) + p for p in prompts]), mask.flip(1)


def generate_arguments(model: Any, decoding: Decoding, *, sampling: bool) -> dict[str, Any]:
    """Arguments under which `generate` uses these settings, and none of the checkpoint's own."""
    blank = transformers.GenerationConfig()
    defaults = blank._get_default_generation_params()
    checkpoint = getattr(model, "generation_config", blank).to_diff_dict()
    arguments = {
        name: defaults.get(name)
        for name in checkpoint.keys() & vars(blank).keys() - _TOKEN_IDS
        if not name.startswith(("_", "transformers_"))
    }
    arguments |= {"do_sample": sampling, "repetition_penalty": decoding.repetition_penalty}
    if sampling:
        arguments |= {
            "temperature": decoding.temperature,
            "top_k": decoding.top_k,
            "top_p": decoding.top_p,
            "min_p": decoding.min_p or None,
        }
    arguments |= {"use_cache": True, "return_dict_in_generate": False}
    arguments["eos_token_id"] = sorted(decoding.eos_ids) or None
    arguments["pad_token_id"] = min(decoding.eos_ids, default=0)
    return {**arguments, **decoding.other}


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's global generator for a while, and then give the caller's state back."""
    devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices, device_type="cuda"):
        # `torch.manual_seed` would reseed every other device too.
        torch.default_generator.manual_seed(seed)
        if devices:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def replay(job: GenerationJob, tokens: list[int]) -> None:
    """Take a row's tokens up to its own end. The rest is padding."""
    job.generated, job.finish_reason = [], None
    for token in tokens:
        job.add(token)
        if job.finish_reason:
            return
    job.finish_reason = "stop"


def pad_right(sequences: Sequence[Sequence[int] | Tokens]) -> Tensor:
    padded = np.zeros((len(sequences), max(map(len, sequences))), np.int64)
    for row, tokens in zip(padded, sequences, strict=True):
        row[: len(tokens)] = tokens
    return torch.from_numpy(padded)


class StopWhen:
    """A stopping criterion: each row has a test, on its tokens from column `start` on."""

    def __init__(self, start: int, tests: Sequence[Callable[[list[int]], bool]]) -> None:
        self._start = start
        self._tests = tests
        self._done = [False] * len(tests)

    def __call__(self, input_ids: Tensor, scores: Any, **ignored: Any) -> Tensor:
        # Under beam search a prompt has several rows, and as in upstream its best one decides.
        beams = len(input_ids) // len(self._tests)
        for row, generated in enumerate(input_ids[::beams, self._start :].tolist()):
            self._done[row] = self._done[row] or self._tests[row](generated)
        return torch.tensor(self._done, device=input_ids.device).repeat_interleave(beams)


class _PaddingCheck:
    """Whether rows of unequal length may share a batch. Padding must change nothing for any row."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._allowed: bool | None = None  # found out when a batch first needs it

    def allows(self, sample: Any, probe: Callable[[Any, int], Tensor]) -> bool:
        """`probe(sample, n)` gives a short input's logits when it has `n` tokens of padding.

        It is not kept, since a cycle with its owner would keep the weights in memory.
        """
        if self._allowed is None:
            self._allowed = is_causal(self._model) and (
                is_listed(self._model)
                or self._are_equal(probe(sample, 0), probe(sample, _PROBE_PADDING))
            )
        return self._allowed

    def _are_equal(self, alone: Tensor, padded: Tensor) -> bool:
        if alone.shape != padded.shape:
            return False
        # A false alarm costs only time, so this is not far above what rounding does.
        dtypes = {alone.dtype, getattr(self._model, "dtype", None)}
        allowed = 0.1 if dtypes & {torch.bfloat16, torch.half} else 1e-4
        # A banned token is at -inf in both.
        gaps = torch.where(alone == padded, 0, alone.float() - padded.float()).abs()
        return bool(gaps.mean() < allowed)


class _Picker:
    """A logits processor that notes NaN and, if asked, samples exactly as the decoder does."""

    def __init__(self, jobs: Sequence[GenerationJob], sampling: bool) -> None:
        self.met_nan = torch.tensor(False)
        self._jobs = jobs
        self._sampling = sampling
        self._step = 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        broken = scores.isnan()
        self.met_nan = self.met_nan | broken.view(len(self._jobs), -1).any(1)
        scores = scores.masked_fill(broken, 0)
        if not self._sampling:
            return scores
        draws = uniform([job.seed for job in self._jobs], self._step)
        self._step += 1
        picked = sample(scores, self._jobs[0].decoding, draws)
        return torch.full_like(scores, -torch.inf).scatter_(1, picked[:, None], 0)


def _samples_by_itself(decoding: Decoding) -> bool:
    """Whether `generate` must do the drawing, from the global generator."""
    return bool(decoding.temperature and decoding.other)


def _finish_test(job: GenerationJob) -> Callable[[list[int]], bool]:
    return lambda generated: len(generated) >= job.budget or job.hit_stop(generated)
