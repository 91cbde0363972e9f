"""A stand-in for the part of `megatron.training` 0.21 that the backend calls.

The real one needs CUDA and Python 3.12. This keeps its habits: flags come from `sys.argv`, only
some are restored from a checkpoint, and a checkpoint that doesn't fit is loaded in part.
"""

import argparse
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers

from tests.inference import tiny

SWITCHES = (
    "attention-softmax-in-fp32 auto-detect-ckpt-format bf16 exit-on-missing-checkpoint "
    "no-bias-dropout-fusion no-bias-gelu-fusion no-load-optim no-load-rng "
    "no-masked-softmax-fusion use-checkpoint-args"
)
NUMBERS = (
    "ckpt-step expert-model-parallel-size max-position-embeddings micro-batch-size num-layers "
    "seq-length tensor-model-parallel-size"
)
TEXTS = "load merge-file tokenizer-model tokenizer-type vocab-file"
MODULES = ("", ".arguments", ".argument_utils", ".checkpointing", ".global_vars", ".models.gpt")


def save_checkpoint(folder, model, step):
    config = model.config
    args = {
        "num_layers": config.num_hidden_layers,
        "max_position_embeddings": config.max_position_embeddings,
        "layernorm_epsilon": config.rms_norm_eps,
    }
    (folder / f"iter_{step:07}").mkdir(parents=True, exist_ok=True)
    torch.save({"args": args, "model": model.state_dict()}, folder / f"iter_{step:07}/model.pt")
    (folder / "latest_checkpointed_iteration.txt").write_text(str(step))


def install(monkeypatch):
    megatron = Megatron()
    for module in MODULES:
        monkeypatch.setitem(sys.modules, f"megatron.training{module}", megatron)
    # Set here so that they are unset again afterwards.
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    monkeypatch.delenv("MEGATRON_PATH", raising=False)
    return megatron


class GPTModel(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.shapes = []

    def forward(self, input_ids, position_ids, attention_mask):
        """True in the mask hides a key."""
        self.shapes.append(tuple(input_ids.shape))
        additive = torch.zeros(attention_mask.shape).masked_fill(attention_mask, -torch.inf)
        return self.inner(input_ids, position_ids=position_ids, attention_mask=additive).logits


class GPTModelBuilder:
    def __init__(self, config):
        self.config = config

    def build_model(self, pg_collection):
        assert not self.config.parallel_output
        args = self.config.args
        sizes = {"num_hidden_layers": args.num_layers, "rms_norm_eps": args.layernorm_epsilon}
        return GPTModel(tiny.build_model("llama", **sizes))


class Megatron:
    __spec__ = None
    GPTModelBuilder = GPTModelBuilder
    loads = 0

    def parse_args(self, extra_args_provider=None):
        parser = argparse.ArgumentParser(allow_abbrev=False)
        kinds = {SWITCHES: {"action": "store_true"}, NUMBERS: {"type": int}, TEXTS: {}}
        for names, kind in kinds.items():
            for name in names.split():
                parser.add_argument(f"--{name}", **kind)
        parser.add_argument("--norm-epsilon", dest="layernorm_epsilon", type=float, default=1e-5)
        parser.set_defaults(data_parallel_size=1, params_dtype=torch.float32)
        return (extra_args_provider(parser) if extra_args_provider else parser).parse_args()

    def load_args_from_checkpoint(self, args):
        saved = argparse.Namespace(**self._read(args)["args"])
        for name in ("num_layers", "max_position_embeddings"):
            setattr(args, name, getattr(args, name) or getattr(saved, name))
        return args, saved

    def parse_and_validate_args(self, extra_args_provider=None):
        self.args, _ = self.load_args_from_checkpoint(self.parse_args(extra_args_provider))
        print("arguments:", self.args)
        if self.args.max_position_embeddings < self.args.seq_length:
            raise AssertionError("max_position_embeddings must be greater than seq_length")
        return self.args

    def inference_cfg_container_from_args(self, args, *, build_model_config):
        return SimpleNamespace(model=None)

    def set_run_config(self, config):
        self.config = config

    def rebuild_tokenizer(self, config, args):
        inner = transformers.AutoTokenizer.from_pretrained(self.args.tokenizer_model)
        return SimpleNamespace(
            tokenize=inner.encode,
            detokenize=inner.decode,
            eod=inner.eos_token_id,
            vocab_size=len(inner),
        )

    def initialize_megatron(self, store=None, *, build_tokenizer=True):
        assert not build_tokenizer, "tokenizer is already initialized."
        assert self.config.model

    def gpt_config_from_args(self, args):
        return SimpleNamespace(args=args, parallel_output=True)

    def get_model(self, provider, wrap_with_ddp=True):
        return [provider(pre_process=True, post_process=True, config=None, pg_collection=None)]

    def load_checkpoint(self, models, optimizer, scheduler, strict=True):
        self.loads += 1
        models[0].inner.load_state_dict(self._read(self.args)["model"], strict=False)

    def _read(self, args):
        return torch.load(Path(args.load, f"iter_{args.ckpt_step:07}", "model.pt"))
