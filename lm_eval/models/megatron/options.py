"""The `megatron_lm` backend's arguments, and the Megatron flags that they stand for."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import DEFAULT_MAX_TOKENS

_TRACKER = "latest_checkpointed_iteration.txt"
_SAME_NAME_IN_MEGATRON = (
    *("tokenizer_type", "tokenizer_model", "vocab_file", "merge_file", "seq_length"),
    *("tensor_model_parallel_size", "expert_model_parallel_size"),
    *("num_layers", "hidden_size", "num_attention_heads", "ffn_hidden_size", "num_query_groups"),
)
_WEIGHTS_ONLY = "--use-checkpoint-args --exit-on-missing-checkpoint --no-load-optim --no-load-rng"
# Upstream's arithmetic, so that scores match its own.
_ARITHMETIC = (
    "--attention-softmax-in-fp32 --bf16 "
    "--no-bias-dropout-fusion --no-bias-gelu-fusion --no-masked-softmax-fusion"
)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    load: Path
    ckpt_step: NonNegativeInt | None = None
    use_dist_ckpt: bool | None = None  # Megatron tells the format from the files
    extra_args: str | None = None

    tokenizer_type: str = "HuggingFaceTokenizer"
    tokenizer_model: str | None = None
    vocab_file: str | None = None
    merge_file: str | None = None
    trust_remote_code: bool | None = False

    devices: PositiveInt = 1
    tensor_model_parallel_size: PositiveInt = 1
    pipeline_model_parallel_size: PositiveInt = 1
    expert_model_parallel_size: PositiveInt = 1
    device: Any = None  # each rank takes its own GPU

    seq_length: PositiveInt | None = None
    max_gen_toks: PositiveInt = DEFAULT_MAX_TOKENS
    micro_batch_size: PositiveInt | None = None
    batch_size: PositiveInt | str | None = None
    max_batch_size: Any = None

    num_layers: PositiveInt | None = None
    hidden_size: PositiveInt | None = None
    num_attention_heads: PositiveInt | None = None
    ffn_hidden_size: PositiveInt | None = None
    num_query_groups: PositiveInt | None = None

    @property
    def rows_per_replica(self) -> int:
        size = str(self.micro_batch_size or self.batch_size)
        return max(int(size), 1) if size.isdecimal() else 1

    def find_iteration(self) -> Path:
        """The folder that holds the weights."""
        tracker = self.load.expanduser() / _TRACKER
        if not tracker.is_file():
            raise UsageError(
                f"{self.load} has no {_TRACKER}. Give load= the folder that holds the iter_* "
                "folders, and choose among them with ckpt_step=."
            )
        latest = tracker.read_text(encoding="utf-8").strip()
        step = latest if self.ckpt_step is None else str(self.ckpt_step)
        if self.ckpt_step == 0 and latest != "0":
            raise UsageError(f"Megatron takes ckpt_step=0 for the latest. Write 0 in {tracker}.")
        folder = tracker.with_name("release" if step == "release" else f"iter_{step:0>7}")
        if not folder.is_dir():
            raise UsageError(f"There is no checkpoint at {folder}. Check ckpt_step.")
        return folder.parent.resolve() / folder.name

    def flags(self, iteration: Path) -> list[str]:
        """The step is always named, since a training job may save another at any moment."""
        flags = ["--load", str(iteration.parent), "--auto-detect-ckpt-format"]
        if iteration.name != "release":
            flags += ["--ckpt-step", str(int(iteration.name.removeprefix("iter_")))]
        for name in _SAME_NAME_IN_MEGATRON:
            if (value := getattr(self, name)) is not None:
                flags += ["--" + name.replace("_", "-"), str(value)]
        if self.trust_remote_code:
            flags.append("--trust-remote-code")
        try:
            extra = shlex.split(self.extra_args or "")
        except ValueError as error:
            raise UsageError(f"Can't split extra_args into flags: {error}.") from error
        # Megatron's own batch size only has to pass its checks.
        return [*flags, *f"{_WEIGHTS_ONLY} {_ARITHMETIC} --micro-batch-size 1".split(), *extra]


def read_options(arguments: Mapping[str, Any]) -> Options:
    try:
        options = Options(**arguments)
    except ValidationError as error:
        problems = error.errors()
        problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
        name = str(problem["loc"][0])
        hint = "" if name in Options.model_fields else did_you_mean(name, Options.model_fields)
        raise UsageError(f"Bad megatron_lm argument {name}: {problem['msg']}.{hint}") from error
    _check_parallelism(options)
    return options


def _check_parallelism(options: Options) -> None:
    devices = options.devices
    split = sorted([options.tensor_model_parallel_size, options.expert_model_parallel_size])
    if options.pipeline_model_parallel_size > 1:
        raise UsageError(
            "megatron_lm has no pipeline parallelism. Use tensor_model_parallel_size: a "
            "distributed checkpoint loads under any layout."
        )
    if split not in ([1, 1], [1, devices]):
        raise UsageError(
            "Set at most one of tensor_model_parallel_size and expert_model_parallel_size, and "
            f"set it equal to devices, which is {devices}."
        )
    if (processes := int(os.environ.get("WORLD_SIZE", "1"))) != devices:
        raise UsageError(
            f"devices={devices} must equal the number of processes, which is {processes}. "
            "Start N of them with `torchrun --nproc_per_node=N -m lm_eval`."
        )
