"""Generation through transformers' `generate`, for models and settings the decoder can't take."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

from lm_eval.inference.architectures import generates_in_batches, rope_switch
from lm_eval.inference.jobs import NOT_A_NUMBER, OUT_OF_MEMORY, Decoding, GenerationJob
from lm_eval.inference.memory import BatchLimits, run_in_batches
from lm_eval.inference.network import Network, arithmetic
from lm_eval.inference.padding import PROBE_TOKENS, may_pad
from lm_eval.inference.plain import pad_right
from lm_eval.inference.sampling import sample, uniform

# With these, a row's text would depend on its padding or its neighbours.
_UNBATCHABLE = frozenset(
    {"encoder_no_repeat_ngram_size", "encoder_repetition_penalty", "forced_eos_token_id"}
    | {"min_length", "no_repeat_ngram_size", "num_beams", "num_return_sequences", "penalty_alpha"}
    | {"prompt_lookup_num_tokens"}
)
_TOKEN_IDS = frozenset({"bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id"})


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


class BatchGenerator:
    def __init__(self, network: Network, limits: BatchLimits, *, seq2seq: bool) -> None:
        self._network = network
        self._limits = limits
        self._seq2seq = seq2seq
        self._rope = rope_switch(network.model)
        self._may_batch = generates_in_batches(network.model)
        self._pads: bool | None = seq2seq or None  # else found out when a batch first needs it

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
        if _samples_by_itself(decoding) or decoding.other.keys() & _UNBATCHABLE:
            return 1
        if not self._may_batch:
            return 1
        jobs = jobs[: 2 * self._limits.tokens // width]
        for count, job in enumerate(jobs):
            # Every row runs on from the longest prompt until the largest budget is spent.
            if not self._seq2seq and width + job.budget > min(reach, self._rope.length):
                return count
            if len(job.prompt) < width and not self._may_pad(jobs[0].prompt):
                return count
        return len(jobs)

    def _may_pad(self, sample: list[int]) -> bool:
        if self._pads is None:
            self._pads = may_pad(self._network.model, partial(self._probe, sample))
        return self._pads

    def _probe(self, sample: list[int], padding: int) -> Tensor:
        """The logits of two steps, from an input no wider than the sample."""
        tokens = sample[: min(PROBE_TOKENS, len(sample) - 1)]
        inputs, mask = self._pad([tokens, sample[: len(tokens) + padding]])
        steps: list[Tensor] = []

        def record(input_ids: Tensor, scores: Tensor) -> Tensor:
            steps.append(scores)
            # The same token for both inputs, whatever rounding does.
            return torch.zeros_like(scores).index_fill_(1, input_ids[0, -1:], 1)

        arguments = generate_arguments(self._network.model, Decoding(), sampling=False)
        self._call(inputs[:1], mask[:1], record, **(arguments | {"max_new_tokens": 2}))
        return torch.cat(steps)

    def _call(self, inputs: Tensor, mask: Tensor, processor: Any, **arguments: Any) -> Tensor:
        network = self._network
        with arithmetic(network.device, network.mixed_precision):
            output: Tensor = network.model.generate(
                input_ids=inputs.to(network.device),
                attention_mask=mask.to(network.device),
                logits_processor=transformers.LogitsProcessorList([processor]),
                **(arguments | {"max_length": None}),
            )
        return output

    def _run(self, jobs: Sequence[GenerationJob]) -> list[GenerationJob]:
        network, decoding = self._network, jobs[0].decoding
        inputs, mask = self._pad([job.prompt for job in jobs])
        if self._rope.dynamic:
            network.padded_logits(inputs[:1, :1], 1)  # makes it forget the longest earlier input
        start = 1 if self._seq2seq else inputs.shape[1]
        by_itself = _samples_by_itself(decoding)
        picker = _Picker(jobs, sampling=bool(decoding.temperature) and not by_itself)
        arguments = generate_arguments(network.model, decoding, sampling=by_itself) | {
            "max_new_tokens": max(job.budget for job in jobs),
            "stopping_criteria": [StopWhen(start, [_finish_test(job) for job in jobs])],
        }
        with seeded(jobs[0].seed, network.device):
            output = self._call(inputs, mask, picker, **arguments)
        network.positions += inputs.numel() + len(jobs) * (output.shape[1] - start - 1)
        network.logit_rows += len(jobs) * (output.shape[1] - start)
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


def _samples_by_itself(decoding: Decoding) -> bool:
    """Whether `generate` must do the drawing, from the global generator."""
    return bool(decoding.temperature and decoding.other)


def _finish_test(job: GenerationJob) -> Callable[[list[int]], bool]:
    return lambda generated: len(generated) >= job.budget or job.hit_stop(generated)


def replay(job: GenerationJob, tokens: list[int]) -> None:
    """Take a row's tokens up to its own end. The rest is padding."""
    job.generated, job.finish_reason = [], None
    for token in tokens:
        job.add(token)
        if job.finish_reason:
            return
    job.finish_reason = "stop"
