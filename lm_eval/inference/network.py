"""The one place where the model is called."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from lm_eval.inference.architectures import text_config, without_adapter


@contextmanager
def arithmetic(device: torch.device, mixed_precision: torch.dtype | None) -> Iterator[None]:
    """How every pass runs: under autocast if that was asked for, and without cuDNN's attention.

    cuDNN builds a graph for each new shape, and our keys have a new length in almost every pass.
    """
    # Unlike `sdpa_kernel`, this leaves the caller's choice among the other kernels as it is.
    cudnn = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        with torch.autocast(device.type, mixed_precision) if mixed_precision else nullcontext():
            yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(cudnn)


@contextmanager
def evaluation_mode(model: Any) -> Iterator[None]:
    """Turn dropout off, and afterwards leave each module as it was."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


class Network:
    """A model and the precision to run it in. Logits always come from the model's own `forward`.

    Its output layer alone would lose the cap or scale that some families apply after it.
    """

    def __init__(
        self,
        model: Any,
        device: torch.device,
        mixed_precision: torch.dtype | None = None,
        softmax_dtype: torch.dtype | None = None,
    ) -> None:
        self.model = model
        self.device = device
        self.mixed_precision = mixed_precision
        self.softmax_dtype = softmax_dtype
        self.dtype: torch.dtype = mixed_precision or getattr(model, "dtype", torch.float32)
        self.config = text_config(model)
        self.positions = self.logit_rows = 0
        inner = without_adapter(getattr(model, "_orig_mod", model))
        self.parameters = frozenset(inspect.signature(getattr(inner, "forward", inner)).parameters)

    def forward(self, inputs: Tensor, **arguments: Any) -> Any:
        with torch.no_grad(), arithmetic(self.device, self.mixed_precision):
            return self.model(inputs.to(self.device), **arguments)

    def call(self, inputs: Tensor, **arguments: Any) -> Any:
        """The same, with its work counted."""
        self.positions += inputs.numel()
        output = self.forward(inputs, **arguments)
        self.logit_rows += output.logits.shape[:-1].numel()
        return output

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        before = self.positions, self.logit_rows
        try:
            yield
        finally:
            self.positions, self.logit_rows = before

    def on_device(self) -> AbstractContextManager[Any]:
        """Triton kernels and graphs run on the current device, whatever their tensors' is."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def if_accepted(self, **arguments: Any) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name in self.parameters}

    def padded_logits(self, inputs: Tensor, keep: int) -> Tensor:
        """Logits of a right-padded batch, for its last `keep` columns at least."""
        optional = self.if_accepted(logits_to_keep=keep, use_cache=False)
        logits: Tensor = self.call(inputs, **optional).logits
        return logits

    def seq2seq_logits(self, inputs: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        self.positions += labels.numel()
        mask, labels = mask.to(self.device), labels.to(self.device)
        logits: Tensor = self.call(inputs, attention_mask=mask, labels=labels).logits
        return logits
