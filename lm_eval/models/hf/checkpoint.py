"""A model on the hub or in a folder: what can be known of it without its weights, and loading."""

import copy
import inspect
import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors import SafetensorError

from lm_eval.core.errors import EvalError, UsageError, first_line, flags, require
from lm_eval.inference.memory import is_out_of_memory
from lm_eval.models.checkpoint_folder import file_stamps
from lm_eval.models.hf import collector_paused
from lm_eval.models.hf.options import (
    ACCESS_ARGUMENTS,
    LOADER_ARGUMENTS,
    HfOptions,
    placement_arguments,
    requested_quantization,
    saved_quantization,
)
from lm_eval.models.tokenization import load_tokenizer

_ADVICE = {
    "config.json": ", so it is not a whole model. Check `subfolder`. An adapter goes in peft=, "
    "and a GGUF file's name in gguf_file=.",
    "adapter_config.json": ", so it is not a PEFT adapter.",
}


class Checkpoint:
    """Pinned to one commit when it is made, so that config, tokenizer and weights all match."""

    def __init__(self, name: str, options: HfOptions, argument: str = "pretrained") -> None:
        self.name = name
        self.has_own_head = False  # known once it is loaded
        self._options = options
        # Everything else goes to the loader, which takes its own arguments and sets the config's.
        self.arguments = {k: v for k, v in options.others.items() if k not in ACCESS_ARGUMENTS}
        if options.gguf_file:
            require("gguf", extra="gguf")
            self.arguments["gguf_file"] = options.gguf_file
        pin = partial(ModelFiles, revision=options.revision, access=options.access)
        marker = options.gguf_file or "config.json"
        self._files = files = pin(argument, name, marker, subfolder=options.subfolder)
        self.source, self.commit, self.location = files.path, files.commit, files.location
        self.config = self._load_config()
        self._quantised_by = saved_quantization(self.config, options)
        self._quantise = requested_quantization(options)
        self.adapter = pin("peft", options.peft, "adapter_config.json") if options.peft else None
        self.delta = self._find_delta(options.delta) if options.delta else None
        if self.adapter:
            require("peft", extra="hf")

    def fingerprint(self) -> dict[str, Any]:
        """Differs whenever the weights may differ, or the arithmetic that they get."""
        options = self._options
        variants = {
            "peft": self.adapter and self.adapter.fingerprint(),
            "delta": self.delta and self.delta.fingerprint(),
            "quantization": self._quantise and self._quantise.to_dict(),
            "gptq": options.autogptq or options.gptqmodel,
            "device_map": options.device_map or (options.parallelize and "auto"),
        }
        return self._files.fingerprint() | {k: v for k, v in variants.items() if v}

    @cached_property
    def generation_config(self) -> Any:
        """The same one that the loaded model will have."""
        if self._options.gguf_file:
            return transformers.GenerationConfig.from_model_config(self.config)
        try:
            return transformers.GenerationConfig.from_pretrained(self.source, **self.location)
        except OSError:
            written = json.loads(self._files.marker.read_text(encoding="utf-8"))
            return transformers.GenerationConfig.from_model_config(written)

    def build_empty(self, auto_class: Any) -> Any:
        """The model's modules, with no weights."""
        trusted = self._options.trust_remote_code
        with torch.device("meta"):
            return auto_class.from_config(copy.deepcopy(self.config), trust_remote_code=trusted)

    def load(
        self,
        auto_class: Any,
        device: torch.device,
        vocabulary: int | None = None,
        *,
        keep_output_head: bool = True,
    ) -> Any:
        """`vocabulary` is the tokenizer's size, which an adapter may have been trained with."""
        placement = placement_arguments(self._options, device)
        with self._explaining_failure(device), collector_paused(), _bars_only_on_a_terminal():
            model = self._load_base(auto_class, device, placement)
        self.has_own_head = _has_own_head(model)
        if self.has_own_head and not keep_output_head:
            model.tie_weights()
        if self.delta:
            _add_delta(model, self.delta.load(auto_class, torch.device("cpu")))
        if self.adapter:
            strict = not self._options.allow_missing_weights
            return _add_adapter(model, self.adapter, vocabulary, placement, strict)
        return model

    def _load_base(self, auto_class: Any, device: torch.device, placement: dict[str, Any]) -> Any:
        options = self._options
        arguments = {
            "dtype": options.dtype or "auto",
            "trust_remote_code": options.trust_remote_code,
            **self.arguments,
        }
        if self._quantised_by == "gptq":
            spread = device.type != "cpu" and (options.parallelize or options.device_map)
            where = {"device_map": placement["device_map"]} if spread else {"device": str(device)}
            return _load_gptq(self._files, options, **where, **arguments)
        if self._quantise:
            arguments["quantization_config"] = self._quantise
        model, report = auto_class.from_pretrained(
            self.source, output_loading_info=True, **self.location, **placement, **arguments
        )
        missing = sorted(report["missing_keys"])
        if missing and not options.allow_missing_weights:
            raise UsageError(
                f"{self.name!r} lacks {len(missing)} of {type(model).__name__}'s parameters, such "
                f"as {missing[0]}. They would be random, and so would the scores. Check the "
                "checkpoint, or pass allow_missing_weights=True."
            )
        if self._quantised_by == "compressed-tensors":
            with torch.no_grad():  # it unpacks its weights in a hook on the first pass
                model(torch.zeros(1, 1, dtype=torch.long, device=device))
        return model

    @contextmanager
    def _explaining_failure(self, device: torch.device) -> Iterator[None]:
        try:
            yield
        except EvalError:
            raise
        except (ImportError, MemoryError, OSError, RuntimeError, SafetensorError, ValueError) as e:
            if is_out_of_memory(e):
                raise EvalError(
                    f"{self.name!r} doesn't fit in the memory of {device}. Try dtype=bfloat16, "
                    "parallelize=True or load_in_4bit=True."
                ) from e
            raise UsageError(f"Can't load the weights of {self.name!r}: {first_line(e)}") from e

    def _find_delta(self, name: str) -> "Checkpoint":
        if self._quantised_by or self._quantise or self._options.gguf_file:
            raise UsageError("delta can't be added to quantised weights. Save the sum instead.")
        options = self._options
        shared = {"dtype", "revision", "trust_remote_code"}
        own = HfOptions(**{key: getattr(options, key) for key in shared}, **options.access)
        return Checkpoint(name, own, "delta")

    def _load_config(self) -> Any:
        overrides = {k: v for k, v in self.arguments.items() if k not in LOADER_ARGUMENTS}
        try:
            config, unused = transformers.AutoConfig.from_pretrained(
                self.source,
                trust_remote_code=self._options.trust_remote_code,
                return_unused_kwargs=True,
                **self.location,
                **overrides,
            )
        except Exception as error:  # config classes validate with errors of their own
            advice = (
                f" Pass {flags().trust_remote_code}." if "trust_remote_code" in str(error) else ""
            )
            raise UsageError(
                f"Can't read the config of {self.name!r}: {first_line(error)}{advice}"
            ) from error
        unknown = {name for name in overrides if name in unused or not hasattr(config, name)}
        known = {*ACCESS_ARGUMENTS, *LOADER_ARGUMENTS, *config.to_dict()} - unknown
        HfOptions.refuse_unknown(sorted(unknown), known)
        return config


class ModelFiles:
    """A folder, or a repository on the hub pinned to one commit.

    `marker` is a file that it must hold, and `argument` the model argument that named it.
    """

    def __init__(
        self,
        argument: str,
        name: str,
        marker: str,
        *,
        revision: str,
        subfolder: str = "",
        access: Mapping[str, Any],
    ) -> None:
        self.name = name
        folder = Path(name).expanduser()
        self.path = str(folder) if folder.is_dir() else name
        self.commit: str | None = None
        self.location = {"revision": revision, "subfolder": subfolder, **access}
        if folder.is_dir():
            self.marker = folder / subfolder / marker
            if not self.marker.is_file():
                raise UsageError(_lacks(str(folder / subfolder), marker))
            return
        try:
            self.marker = Path(hf_hub_download(name, marker, **self.location))
        except (OSError, ValueError, hub_errors.EntryNotFoundError) as error:
            raise UsageError(_explain_missing(argument, name, marker, revision, error)) from error
        # The hub's cache keeps a file at `snapshots/<commit>/<subfolder>/<marker>`.
        self.commit = self.marker.parents[len(Path(subfolder, marker).parts) - 1].name
        self.location["revision"] = self.commit

    def download(self, patterns: list[str]) -> Path:
        """The marker's folder, with these files in it, for a loader that knows no revisions."""
        if self.commit:
            location = dict(self.location)
            subfolder = location.pop("subfolder")
            wanted = [Path(subfolder, pattern).as_posix() for pattern in patterns]
            snapshot_download(self.name, allow_patterns=wanted, **location)
        return self.marker.parent

    def fingerprint(self) -> dict[str, Any]:
        """Differs whenever the files may differ."""
        if self.commit:
            subfolder = self.location["subfolder"]
            return {"name": self.name, "commit": self.commit, "subfolder": subfolder}
        folder = self.marker.parent.resolve()
        return {"folder": str(folder), "files": file_stamps(folder)}


def open_tokenizer(model: Any, options: HfOptions) -> Any:
    """`model` is a `Checkpoint` or a loaded model."""
    name = options.tokenizer
    if name is not None and not isinstance(name, str | PathLike):
        return name
    location = {"revision": options.revision, "subfolder": options.subfolder, **options.access}
    if isinstance(model, Checkpoint) and name in (None, "", model.name):
        own = {"gguf_file": options.gguf_file} if options.gguf_file and not name else {}
        name, location = model.source, model.location | own
    name = name or getattr(model, "name_or_path", None)
    if not name:
        raise UsageError("This model doesn't say where it came from, so pass tokenizer=... too.")
    tokenizer = load_tokenizer(
        str(name),
        add_bos_token=options.add_bos_token,
        trust_remote_code=options.trust_remote_code,
        use_fast=options.use_fast_tokenizer,
        **location,
    )
    # Given a config and no tokenizer files, transformers makes an empty tokenizer.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise UsageError(f"{str(name)!r} has no tokenizer. Name one with tokenizer=...")
    return tokenizer


def _lacks(place: str, marker: str) -> str:
    return f"{place} has no {marker}{_ADVICE.get(marker, '.')}"


def _explain_missing(argument: str, name: str, marker: str, revision: str, error: Exception) -> str:
    if isinstance(error, hub_errors.HFValidationError):
        return f"{argument}={name!r} is neither a folder nor the name of a model on the hub."
    if isinstance(error, hub_errors.GatedRepoError):
        return f"{name!r} is gated. Accept its terms on its hub page, then run `hf auth login`."
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"{name!r} has no revision {revision!r}. Give a branch, a tag or a commit."
    if isinstance(error, hub_errors.RemoteEntryNotFoundError):
        return _lacks(repr(name), marker)
    return (
        f"Can't find the model {name!r} at revision {revision!r}, as a folder or on the hub "
        f"({first_line(error.__cause__ or error)}). Check the spelling and the connection; for a "
        "private model, run `hf auth login`."
    )


@contextmanager
def _bars_only_on_a_terminal() -> Iterator[None]:
    """In a log, each redrawing of a progress bar is more text."""
    settings = transformers.utils.logging
    silenced = settings.is_progress_bar_enabled() and not sys.stderr.isatty()
    if silenced:
        settings.disable_progress_bar()
    try:
        yield
    finally:
        if silenced:
            settings.enable_progress_bar()


def _has_own_head(model: Any) -> bool:
    """Whether the config ties two weights that the files keep apart, as Flan-T5's does.

    transformers loads such weights apart. Upstream then ties them, which loses one.
    """
    weights = dict(model.named_parameters(remove_duplicate=False))
    pairs = model.get_expanded_tied_weights_keys(all_submodels=True).items()
    return any(_differ(weights.get(target), weights.get(source)) for target, source in pairs)


def _differ(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    """A weight that is packed or offloaded can be neither compared nor replaced."""
    if a is None or b is None or a is b or a.is_meta or b.is_meta:
        return False
    return (a.shape, a.dtype) == (b.shape, b.dtype) and not torch.equal(a, b.to(a.device))


def _add_adapter(
    model: Any,
    adapter: ModelFiles,
    vocabulary: int | None,
    placement: Mapping[str, Any],
    strict: bool,
) -> Any:
    """`vocabulary` is the tokenizer's size. The adapter is not merged, which would round it."""
    peft = require("peft", extra="hf")
    location = {name: value for name, value in adapter.location.items() if value}
    # PEFT lays an offloaded model out afresh, under its own module names.
    limits = {name: placement[name] for name in placement.keys() & {"max_memory", "offload_folder"}}
    try:
        rows = model.get_input_embeddings().weight.shape[0]
        if vocabulary and vocabulary != rows:
            # An adapter with embeddings of the present size was trained without resizing.
            saved = peft.load_peft_weights(adapter.path, device="cpu", **location)
            if not any(rows in weight.shape for weight in saved.values()):
                model.resize_token_embeddings(vocabulary)
        adapted = peft.PeftModel.from_pretrained(
            model,
            adapter.path,
            # By default, weights that match no layer are dropped, and the base model is scored.
            strict_adapter_check="error" if strict else "warn",
            **location,
            **limits,
        )
        # PEFT 0.21, the last for Python 3.10, ignores that argument.
        can_check = "strict_adapter_check" in inspect.signature(adapted.load_adapter).parameters
        if strict and not can_check:
            _check_keys(peft, adapted, peft.load_peft_weights(adapter.path, "cpu", **location))
        return adapted
    except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UsageError(
            f"Can't put the adapter {adapter.name!r} on this model: {cause} Check that "
            "`pretrained` and `tokenizer` are the ones that it was trained with."
        ) from error


def _check_keys(peft: Any, adapted: Any, saved: Mapping[str, Any]) -> None:
    placed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    unexpected = saved.keys() - placed.keys() - adapted.state_dict().keys()
    for kind, keys in (("unexpected", unexpected), ("missing", placed.keys() - saved.keys())):
        if keys:
            raise ValueError(f"{kind} adapter keys: {sorted(keys)}.")


def _add_delta(model: Any, delta: Any) -> None:
    """Add each of `delta`'s weights in place, and a tied one only once."""
    differences = delta.state_dict()
    first_names: dict[int, str] = {}
    for name, weight in model.state_dict(keep_vars=True).items():
        if weight.is_meta:
            raise UsageError("delta can't be added to offloaded weights. Save the sum instead.")
        if name not in differences or differences[name].shape != weight.shape:
            raise UsageError(f"The delta has no {name} of shape {list(weight.shape)}.")
        first = first_names.setdefault(id(weight), name)
        if first == name:
            weight.data += differences[name].to(weight.device)
        elif not torch.equal(differences[first], differences[name]):
            raise UsageError(f"The model ties {name} to {first}, but their deltas differ.")
    if extra := differences.keys() - model.state_dict().keys():
        raise UsageError(f"The delta has weights that the model lacks, such as {min(extra)}.")


def _load_gptq(source: ModelFiles, options: HfOptions, **arguments: Any) -> Any:
    """The transformers model inside GPTQModel's wrapper. It reads AutoGPTQ's checkpoints too."""
    chosen = options.autogptq if isinstance(options.autogptq, str) else None
    folder = source.download(["*.json", "*.model", "*.py", "*.txt", chosen or "*.safetensors"])
    loader = require("gptqmodel", extra="gptqmodel").GPTQModel
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        if chosen:
            folder = _with_only(folder / chosen, Path(stack.enter_context(TemporaryDirectory())))
        return loader.from_quantized(str(folder), **arguments).model


def _with_only(weights: Path, empty_folder: Path) -> Path:
    """GPTQModel can't be told a file's name, so it gets a folder that leaves it no choice."""
    if weights.suffix != ".safetensors" or not weights.is_file():
        raise UsageError(f"autogptq must name a .safetensors file, and {weights} is not one.")
    for file in weights.parent.iterdir():
        if file.is_file() and ".safetensors" not in file.name:
            _link(file, empty_folder / file.name)
    _link(weights, empty_folder / "model.safetensors")
    return empty_folder


def _link(file: Path, link: Path) -> None:
    try:
        link.symlink_to(file.absolute())
    except OSError:  # on Windows, links take a privilege
        shutil.copyfile(file, link)
