"""The model object: loaded when first needed, and ours to tune only while no one else has it."""

import gc
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch

from lm_eval.inference.engine import Engine
from lm_eval.inference.memory import choose_limits
from lm_eval.inference.model_runner import ModelRunner
from lm_eval.inference.tuning import Choices
from lm_eval.models.hf.options import Options


class Weights:
    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._engine: Engine | None = None
        self.module: Any = None
        self.shared = False  # someone else can change it, so it has no identity
        self.parameter_count: int | None = None
        self.dtype: torch.dtype | None = None  # as loaded; known after a release too

    @classmethod
    def lent(cls, module: Any) -> "Weights":
        weights = cls(lambda: module)
        weights.hand_out()
        return weights

    def hand_out(self) -> Any:
        """The model as transformers made it."""
        if self._engine:
            self._engine.disown()
        self._engine, self.shared = None, True
        return self._loaded()

    def engine(
        self,
        options: Options,
        device: torch.device,
        *,
        batch: int,
        window: int | None,
        seq2seq: bool,
    ) -> Engine:
        """A shared model gets a new one each time, since it may have been moved or changed."""
        if self._engine and not self.shared:
            return self._engine
        model = self._loaded()
        own = torch.device(getattr(model, "device", device))
        device = torch.device(device or "cpu") if own.type == "meta" else own  # it is offloaded
        runner = ModelRunner(model, device, options.mixed_precision_dtype, options.softmax_dtype)
        limits = choose_limits(
            device,
            weight_bytes=(self.parameter_count or 0) * runner.dtype.itemsize,
            hidden_size=getattr(runner.config, "hidden_size", None) or 4096,
            vocabulary=getattr(runner.config, "vocab_size", None) or 2**17,
            batch=batch,
            window=window,
        )
        self._engine = Engine(
            runner,
            limits,
            seq2seq=seq2seq,
            plain_because=None if options.fast else "fast=False",
            owned=not self.shared,
            choices=Choices(options.engine == "reference", options.compile_layers),
        )
        return self._engine

    def release(self) -> None:
        """Free a model that is ours alone. It is loaded again when next needed."""
        if self.module is not None and not self.shared:
            layers = WeakSet(self.module.modules())
            self.module = self._engine = None
            if layers:  # a cycle holds them; otherwise this would scan all of PyTorch for nothing
                gc.collect()
            torch.cuda.empty_cache()

    def _loaded(self) -> Any:
        if self.module is None:
            self.module = self._load()
            self.dtype = getattr(self.module, "dtype", None)
            if hasattr(self.module, "num_parameters"):
                self.parameter_count = self.module.num_parameters()
            elif isinstance(self.module, torch.nn.Module):
                self.parameter_count = sum(p.numel() for p in self.module.parameters())
        return self.module
