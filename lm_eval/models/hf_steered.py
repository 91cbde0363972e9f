"""The `steered` backend: `hf`, with vectors added to its activations. See docs/models.md."""

import copy
import hashlib
import pickle
from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import lm_eval.models.hf  # noqa: F401 (it imports the libraries below, more quickly)

# isort: split
import torch
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from lm_eval.core.errors import UsageError, did_you_mean, first_line, flags, require
from lm_eval.core.notices import notify
from lm_eval.data.table_files import read_table
from lm_eval.inference.architectures import without_adapter
from lm_eval.models.hf.checkpoint import ModelFiles
from lm_eval.models.huggingface import HFLM

_CSV_COLUMNS = ("sparse_model", "feature_index", "steering_coefficient")


class SteeredModel(HFLM):
    """`steer_path` is a file of tensors, or a CSV file of sparse autoencoders' features."""

    def __init__(self, pretrained: Any, steer_path: str | PathLike[str], **arguments: Any) -> None:
        self._steering = _read_steering(Path(steer_path).expanduser())
        if isinstance(pretrained, nn.Module):
            pretrained = self._steer(_with_own_modules(pretrained))
        super().__init__(pretrained, **arguments)
        # A misspelt hook point should not wait for the weights.
        if self._checkpoint and not self._checkpoint.adapter:
            self._steer(self._checkpoint.build_empty(self._auto_class()))

    def identity(self) -> Mapping[str, Any] | None:
        unsteered = super().identity()
        return unsteered and {**unsteered, "steering": [each.digest() for each in self._steering]}

    def _model_from_checkpoint(self) -> Any:
        return self._steer(super()._model_from_checkpoint())

    def _steer(self, model: Any) -> Any:
        for steering in self._steering:
            _find_module(model, steering.hookpoint).register_forward_hook(steering)
        return model


class Steering(BaseModel):
    """One change to one module's output, as a forward hook."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    hookpoint: str
    action: Literal["add", "clamp"]
    steering_vector: Tensor
    steering_coefficient: FiniteFloat = 1.0
    bias: Tensor | None = None
    head_index: int | None = None

    @property
    def positionwise(self) -> bool:
        """Whether every position is treated alike, wherever it sits. The fast path needs that.

        In some families the axis that `head_index` picks from is the positions'.
        """
        tensors = [t for t in (self.steering_vector, self.bias) if t is not None]
        return self.head_index is None and all(t.numel() in t.shape[-1:] for t in tensors)

    def digest(self) -> str:
        described = [v.tolist() if isinstance(v, Tensor) else v for _, v in self]
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def __call__(self, module: nn.Module, inputs: Any, output: Any) -> Any:
        if isinstance(output, tuple):
            return self(module, inputs, output[0]), *output[1:]
        self._check_fits(output)
        bias = 0 if self.bias is None else self.bias.to(output)
        steered = output - bias  # a copy, since the module may have kept its output
        part = steered if self.head_index is None else steered[:, :, self.head_index]
        vector = self.steering_vector.to(output)
        if self.action == "add":
            part += vector * self.steering_coefficient
        else:
            direction = vector / vector.norm()
            present = (part * direction).sum(-1, keepdim=True)
            part += direction * (self.steering_coefficient - present)
        return steered + bias

    def _check_fits(self, output: Any) -> None:
        shape = list(getattr(output, "shape", ()))
        if shape[-1:] != list(self.steering_vector.shape[-1:]):
            raise UsageError(
                f"{self.hookpoint} outputs shape {shape}, which a steering vector of shape "
                f"{list(self.steering_vector.shape)} doesn't fit."
            )
        head = self.head_index
        if head is not None and not (len(shape) == 4 and -shape[2] <= head < shape[2]):
            raise UsageError(
                f"head_index={head} needs an output of [batch, position, head, width] with such a "
                f"head, but that of {self.hookpoint} is {shape}."
            )


def _with_own_modules(model: nn.Module) -> nn.Module:
    """A copy that shares the weights, so that the caller's model gets no hooks."""
    tensors = chain(model.parameters(), model.buffers())
    return copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})


def _find_module(model: Any, hookpoint: str) -> nn.Module:
    """Under an adapter, a name may start from PEFT's wrapper, as in upstream, or from the model."""
    roots = (without_adapter(model).base_model, model.base_model)
    modules = {
        name: module
        for root in roots
        for name, module in root.named_modules()
        # A container is never called, so its hook would never run.
        if name and not isinstance(module, nn.ModuleList | nn.ModuleDict)
    }
    if hookpoint not in modules:
        raise UsageError(
            f"{type(without_adapter(model)).__name__} has no hook point {hookpoint!r}. Name a "
            f"module under its base_model.{did_you_mean(hookpoint, modules)}"
        )
    module: nn.Module = modules[hookpoint]
    return module


def _read_steering(path: Path) -> list[Steering]:
    readers = {".csv": _read_csv, ".pt": _read_tensors, ".pth": _read_tensors}
    if path.suffix.lower() not in readers:
        raise UsageError(f"steer_path must be a .pt, .pth or .csv file, not {path.name!r}.")
    if not path.is_file():
        raise UsageError(f"There is no steering file at {path}.")
    if not (entries := readers[path.suffix.lower()](path)):
        raise UsageError(f"{path} steers nothing. For the plain model, use {flags().model} hf.")
    return entries


def _validated(place: str, entry: Mapping[str, Any]) -> Steering:
    known = {*Steering.model_fields, "loader", "sparse_model", "feature_index", "sae_id"}
    for key in entry.keys() - known:
        # Not an error, since a file may well have a column of descriptions.
        hint = did_you_mean(str(key), known)
        notify("steering_key_ignored", place=place, key=key, hint=hint)
    try:
        steering = Steering(**entry)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{place}: {problem['loc'][0]}: {problem['msg']}.") from error
    if steering.action == "add" and steering.bias is not None:
        raise UsageError(f"{place}: a bias goes only with action=clamp.")
    if steering.action == "clamp" and not steering.steering_vector.any():
        raise UsageError(f"{place}: a vector of zeros has no direction to clamp.")
    return steering


def _read_tensors(path: Path) -> list[Steering]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, LookupError, pickle.UnpicklingError, RuntimeError) as error:
        raise UsageError(
            f"Can't read {path} as plain data. Save it with torch.save, holding only dicts, "
            "tensors, strings and Python's own numbers."
        ) from error
    if not isinstance(saved, dict) or not all(isinstance(v, dict) for v in saved.values()):
        raise UsageError(f"{path} must map each hook point to a dict with its steering_vector.")
    return [_validated(f"{path}, {key}", {**saved[key], "hookpoint": key}) for key in saved]


def _read_csv(path: Path) -> list[Steering]:
    table = read_table(path, asked_in=["sparse_model"])
    load_sae_lens = cache(_load_sae_lens)
    entries = []
    for number, cells in table.rows:
        place = f"{path}, row {number}"
        row = {key: cell for key, cell in zip(table.header, cells, strict=True) if cell}
        try:
            entries.append(_validated(place, _look_up_feature(row, load_sae_lens)))
        except (IndexError, SafetensorError, ValueError) as error:
            problem = first_line(error).removeprefix(f"{place}: ")
            raise UsageError(f"{place}: {problem}") from error
    return entries


def _look_up_feature(
    row: dict[str, str], load_sae_lens: Callable[[str, str], Any]
) -> dict[str, Any]:
    loader = row.get("loader", "sparsify")
    if loader not in ("sparsify", "sae_lens"):
        raise UsageError(f"loader must be sparsify or sae_lens, not {loader!r}.")
    needed = (*_CSV_COLUMNS, "hookpoint" if loader == "sparsify" else "sae_id")
    if missing := [name for name in needed if name not in row]:
        raise UsageError(f"it has no {missing[0]}.")
    entry: dict[str, Any] = {"action": "add", **row}
    feature = int(row["feature_index"].removesuffix(".0"))
    if loader == "sparsify":
        vector, bias = _read_sparsify(row["sparse_model"], row["hookpoint"], feature)
    else:
        autoencoder = load_sae_lens(row["sparse_model"], row["sae_id"])
        vector, bias = autoencoder.W_dec[feature], autoencoder.b_dec
        entry.setdefault("hookpoint", autoencoder.cfg.metadata.hook_name)
    # Adding commutes with the autoencoder's bias, so only clamping needs it.
    entry["bias"] = bias.detach() if entry["action"] == "clamp" else None
    return {**entry, "steering_vector": vector.detach().clone()}


def _read_sparsify(name: str, hookpoint: str, feature: int) -> tuple[Tensor, Tensor]:
    """One row of a file that sparsify saved, which takes neither the library nor the memory."""
    marker = f"{hookpoint}/sae.safetensors"
    source = ModelFiles("sparse_model", name, marker, revision="main", access={})
    with safe_open(source.marker, framework="pt") as file:
        return file.get_slice("W_dec")[feature], file.get_tensor("b_dec")


def _load_sae_lens(release: str, sae_id: str) -> Any:
    return require("sae_lens", extra="sae-lens").SAE.from_pretrained(release, sae_id)
