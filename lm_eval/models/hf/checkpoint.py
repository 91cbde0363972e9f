"""A model on the hub or in a folder: what can be known of it without its weights, and loading."""

import copy
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from lm_eval.core.corrections import MODEL_SWITCHES
from lm_eval.core.errors import EvalError, UsageError, did_you_mean, require
from lm_eval.inference.memory import is_out_of_memory
from lm_eval.models.hf import collector_paused, quantization
from lm_eval.models.hf.adapters import add_adapter, add_delta
from lm_eval.models.hf.options import Options
from lm_eval.models.hf.placement import placement_arguments
from lm_eval.models.hf.source import Source, first_line
from lm_eval.models.hf.tying import has_own_head

ACCESS_ARGUMENTS = frozenset({"cache_dir", "force_download", "local_files_only", "token"})
LOADER_ARGUMENTS = frozenset(
    {"attn_implementation", "code_revision", "experts_implementation", "low_cpu_mem_usage"}
    | {"use_kernels", "use_safetensors", "variant", "weights_only"}
)
KNOWN_ARGUMENTS = ACCESS_ARGUMENTS | LOADER_ARGUMENTS | {*Options.model_fields, *MODEL_SWITCHES}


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


class Checkpoint:
    """Pinned to one commit when it is made, so that config, tokenizer and weights all match."""

    def __init__(self, name: str, options: Options, argument: str = "pretrained") -> None:
        self.name = name
        self.has_own_head = False  # known once it is loaded
        self._options = options
        extra = options.model_extra or {}
        self.access = {key: extra[key] for key in extra.keys() & ACCESS_ARGUMENTS}
        # Everything else goes to the loader, which takes its own arguments and sets the config's.
        self.arguments = {key: extra[key] for key in extra if key not in self.access}
        if options.gguf_file:
            require("gguf", extra="gguf")
            self.arguments["gguf_file"] = options.gguf_file
        pin = partial(Source, revision=options.revision, access=self.access)
        marker = options.gguf_file or "config.json"
        self._files = files = pin(argument, name, marker, subfolder=options.subfolder or "")
        self.source, self.commit, self.location = files.path, files.commit, files.location
        self.config = self._load_config()
        self._quantised_by = quantization.saved_method(self.config, options)
        self._quantise = quantization.requested_config(options)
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
        trusted = bool(self._options.trust_remote_code)
        with torch.device("meta"):
            return auto_class.from_config(copy.deepcopy(self.config), trust_remote_code=trusted)

    def count_parameters(self, auto_class: Any) -> int:
        return int(self.build_empty(auto_class).num_parameters())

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
        self.has_own_head = has_own_head(model)
        if self.has_own_head and not keep_output_head:
            model.tie_weights()
        if self.delta:
            add_delta(model, self.delta.load(auto_class, torch.device("cpu")))
        if self.adapter:
            strict = not self._options.allow_missing_weights
            return add_adapter(
                model, self.adapter, vocabulary=vocabulary, placement=placement, strict=strict
            )
        return model

    def _load_base(self, auto_class: Any, device: torch.device, placement: dict[str, Any]) -> Any:
        options = self._options
        arguments = {
            "dtype": options.dtype or "auto",
            "trust_remote_code": bool(options.trust_remote_code),
            **self.arguments,
        }
        if self._quantised_by == "gptq":
            spread = device.type != "cpu" and (options.parallelize or options.device_map)
            where = {"device_map": placement["device_map"]} if spread else {"device": str(device)}
            return quantization.load_gptq(self._files, options, **where, **arguments)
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
            quantization.unpack(model, device)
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
        own = Options(**{key: getattr(options, key) for key in shared}, **self.access)
        return Checkpoint(name, own, "delta")

    def _load_config(self) -> Any:
        overrides = {k: v for k, v in self.arguments.items() if k not in LOADER_ARGUMENTS}
        try:
            config, unused = transformers.AutoConfig.from_pretrained(
                self.source,
                trust_remote_code=bool(self._options.trust_remote_code),
                return_unused_kwargs=True,
                **self.location,
                **overrides,
            )
        except Exception as error:  # config classes validate with errors of their own
            advice = " Pass --trust_remote_code." if "trust_remote_code" in str(error) else ""
            raise UsageError(
                f"Can't read the config of {self.name!r}: {first_line(error)}{advice}"
            ) from error
        known = {*KNOWN_ARGUMENTS, *config.to_dict()}
        for name in overrides.keys() - {"gguf_file"}:
            if name in unused or not hasattr(config, name):
                raise UsageError(f"Unknown model argument {name!r}.{did_you_mean(name, known)}")
        return config
