"""All that calls Megatron. It keeps its state in globals, so a process gets one session."""

import atexit
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from lm_eval.core.errors import UsageError, require
from lm_eval.core.format import count

_DEFAULT_WINDOW = 4096
# These change what the model computes, yet `--use-checkpoint-args` leaves them at their defaults.
_ALSO_RESTORED = (
    *("layernorm_epsilon", "layernorm_zero_centered_gamma"),
    *("apply_residual_connection_post_layernorm", "qk_layernorm", "qk_l2_norm", "softmax_type"),
    *("openai_gelu", "quick_geglu", "activation_func_clamp_value", "glu_linear_offset"),
    *("use_rope_scaling", "rope_scaling_factor", "rotary_seq_len_interpolation_factor"),
    *("rope_type", "rotary_scaling_factor", "mscale", "mscale_all_dim", "no_rope_freq"),
    *("yarn_original_max_position_embeddings", "yarn_beta_fast", "yarn_beta_slow"),
    *("window_size", "window_attn_skip_freq"),
    *("moe_router_num_groups", "moe_router_group_topk", "moe_router_dtype"),
    "moe_shared_expert_gate",
)


def _megatron(module: str) -> Any:
    return require(f"megatron.{module}", extra="megatron")


@contextmanager
def _speaking_plainly(doing: str) -> Iterator[None]:
    """Megatron prints to stdout, checks flags by assertions, and gives up with exit status 0."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as error:
        raise UsageError(f"Megatron gave up {doing}. Its reason is printed above.") from error
    except (AssertionError, OSError, ValueError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"Megatron failed {doing}: {error}") from error


class Session:
    """Megatron's arguments and tokenizer. Only `load_model` takes a GPU or meets other ranks."""

    def __init__(self, flags: list[str]) -> None:
        _use_checkout(os.environ.get("MEGATRON_PATH"))
        # Its fused functions fail to compile wherever the versions of torch and Triton disagree.
        os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
        # Megatron insists on this for tensor parallelism.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
        with _speaking_plainly("while reading its arguments"):
            self._training = _megatron("training")
            self._builder = _megatron("training.models.gpt").GPTModelBuilder
            with patch.object(sys, "argv", ["lm_eval", *flags]):
                self.args = _parse_arguments()
        self.tokenizer = self._training.get_tokenizer()
        self._started = False

    def load_model(self) -> torch.nn.Module:
        with _speaking_plainly("while loading the checkpoint"):
            self._start()
            (model,) = self._training.get_model(self._build, wrap_with_ddp=False)
            # Megatron loads what it can of a checkpoint that doesn't fit, even when `strict`.
            for parameter in model.parameters():
                parameter.data.fill_(torch.nan)
            _megatron("training.checkpointing").load_checkpoint([model], None, None, strict=True)
        if missing := [name for name, weight in model.named_parameters() if weight.isnan().any()]:
            raise UsageError(
                f"The checkpoint has no usable value for {count(len(missing), 'parameter')}, such "
                f"as {missing[0]}. Give extra_args the model flags that training had."
            )
        evaluating: torch.nn.Module = model.eval()
        return evaluating

    def _start(self) -> None:
        if self._started:
            return
        if not torch.distributed.is_initialized():
            atexit.register(_leave_group)
        # Without a launcher there is no address to meet at, and no one to meet.
        store = None if "MASTER_ADDR" in os.environ else torch.distributed.HashStore()  # type: ignore[attr-defined]
        # That step builds a helper for training data, from a Makefile that the wheel lacks.
        with patch.object(_megatron("training.initialize"), "_compile_dependencies", create=True):
            self._training.initialize_megatron(store=store)
        self._started = True

    def _build(self, pg_collection: Any, **stage: Any) -> Any:
        config = _megatron("training.argument_utils").gpt_config_from_args(self.args)
        config.parallel_output = False  # every rank gets the whole vocabulary's logits
        config.rope_scaling_factor = self.args.rope_scaling_factor
        return self._builder(config).build_model(pg_collection)


def _use_checkout(folder: str | None) -> None:
    if not folder:
        return
    if not Path(folder, "megatron").is_dir():
        raise UsageError(f"MEGATRON_PATH={folder} is not a checkout of Megatron-LM.")
    if folder not in sys.path:
        sys.path.insert(0, folder)


def _parse_arguments() -> Any:
    arguments = _megatron("training.arguments")
    given = arguments.parse_args()
    # With no arguments in the checkpoint, this returns its input alone.
    loaded = _megatron("training.checkpointing").load_args_from_checkpoint(given)
    saved = vars(loaded[1]) if isinstance(loaded, tuple) else {}
    if "norm_epsilon" in saved:  # its name in older checkpoints
        saved = {"layernorm_epsilon": saved["norm_epsilon"], **saved}
    defaults = {name: saved[name] for name in _ALSO_RESTORED if name in saved.keys() & vars(given)}
    defaults["seq_length"] = min(given.max_position_embeddings or sys.maxsize, _DEFAULT_WINDOW)

    def with_defaults(parser: ArgumentParser) -> ArgumentParser:
        parser.set_defaults(**defaults)
        return parser

    return arguments.parse_and_validate_args(extra_args_provider=with_defaults)


def _leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
