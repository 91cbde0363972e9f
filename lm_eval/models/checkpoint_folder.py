"""A checkpoint's files: their fingerprint, whether they are whole, and how to load them.

A trainer may still be writing them. transformers writes the config, the weights, their index and
the tokenizer, in that order and in place. Its `Trainer` then adds `training_args.bin`, and
what only training needs.
"""

import hashlib
import json
import re
import time
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lm_eval.core.errors import UsageError

_TRAINING_ONLY = re.compile(
    r"(.*[_-])?(optimizer|scheduler|scaler|rng_state|random_states)([_.-].*)?\.(pt|pth|bin|pkl)"
    r"|trainer_state\.json|training_args\.bin|README\.md|\..*"
)
_WEIGHTS = re.compile(r".*\.(safetensors|gguf)|(pytorch|adapter)_model.*\.bin")
_SHARD = re.compile(r".*-\d+-of-\d+\.(safetensors|bin)")
_TOKENIZER = re.compile(
    r"(tokenizer|vocab|merges|tekken|(special|added)_tokens|chat_template).*|.*\.(model|tiktoken)"
)
_VOCABULARY = re.compile(r"(tokenizer|tekken)\.json|.*vocab.*|.*\.(model|tiktoken)")
_CONFIGS = {"config.json", "adapter_config.json", "params.json"}
_LONGEST_HEADER = 100_000_000  # as in the safetensors format
_SECONDS_BETWEEN_SAVES = 2
_OLD_SECONDS = 600

Signature = dict[str, tuple[int, int, int]]
# What a run, a trainer or a scheduler writes into a checkpoint's folder.
_BY_PRODUCTS = re.compile(
    r".*\.(log|out|err|(sqlite|db)(-wal|-shm|-journal)?)"
    r"|results_.*\.json|samples_.*\.jsonl|events\.out\..*"
)
_CLOSING_SECONDS = 0.1  # from a file's last write to its renaming or its change of mode
_SAMPLES, _SAMPLE_BYTES = 256, 8192


def model_files(folder: Path, *, nested: bool = False) -> list[Path]:
    """Without the optimizer's state, which people delete to save room.

    `nested` takes subfolders too, unless the format is known to need none.
    """
    files = sorted(folder.iterdir())
    if nested and not any(file.name in _CONFIGS for file in files):
        files = sorted(folder.rglob("*"))
    return [
        file
        for file in files
        if file.is_file() and not (is_by_product(file) or _TRAINING_ONLY.fullmatch(file.name))
    ]


def tokenizer_files(folder: Path) -> list[Path]:
    return [file for file in model_files(folder) if _TOKENIZER.fullmatch(file.name)]


def signature(folder: Path) -> Signature:
    """Each file's size and two times. It is empty once the folder is gone."""
    found = {}
    with suppress(OSError):
        for file in model_files(folder, nested=True):
            with suppress(OSError):
                stat = file.stat()
                found[str(file)] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return found


def is_old(files: Signature) -> bool:
    """So old that nobody is still writing, even if a file server's clock is somewhat off."""
    changed = max((ctime for *_, ctime in files.values()), default=0)
    return time.time() - changed / 1e9 > _OLD_SECONDS


def files_fingerprint(name: str, marker: str, revision: str | None = None) -> dict[str, Any] | None:
    """Return a value that changes with the files, or None if none can be had, as in a bucket.

    `marker` is a small file that a repository of this kind holds.
    """
    path = Path(name)
    if path.exists():
        return {"path": str(path.resolve()), "files": file_stamps(path)}
    cached = hub_file(name, marker, revision)
    # The hub's cache keeps a file at `snapshots/<commit>/<name>`.
    return {"name": name, "commit": cached.parent.name} if cached else None


def hub_file(name: str, file: str, revision: str | None = None) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except (OSError, ValueError, errors.EntryNotFoundError):
        return None


def reads_transformers(backend: str) -> bool:
    return bool(re.fullmatch(r"(hf|vllm)(-.*)?|huggingface|sglang|steered", backend))


def loading_arguments(folder: Path, backend: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """An adapter goes on the `pretrained` that is given, or else on the one that it names."""
    config = folder / "adapter_config.json"
    if (folder / "config.json").exists() or not (config.exists() and reads_transformers(backend)):
        return {**given, "pretrained": str(folder)}
    try:
        adapter = json.loads(config.read_bytes())
    except ValueError:  # `why_unfinished` says so
        return {**given, "pretrained": str(folder)}
    if not (base := given.get("pretrained") or adapter.get("base_model_name_or_path")):
        raise UsageError(f"The adapter {folder} names no base model. Add pretrained to model_args.")
    revision = None if "pretrained" in given else adapter.get("revision")
    return {
        **({"revision": revision} if revision else {}),
        **({_tokenizer_argument(backend): str(folder)} if tokenizer_files(folder) else {}),
        **given,
        "pretrained": base,
        "lora_local_path" if backend.startswith(("vllm", "sglang")) else "peft": str(folder),
    }


def why_unfinished(folder: Path, backend: str, arguments: Mapping[str, Any]) -> str | None:
    """None if nothing is missing or cut short. Files may still be about to change."""
    files = {file.name: file for file in model_files(folder)}
    if not reads_transformers(backend):  # a plugin's files may mean anything
        files = {name: file for name, file in files.items() if file.suffix == ".safetensors"}
    for name, file in files.items():
        if not _is_whole(file):
            return f"{name} is cut short"
    if not reads_transformers(backend):
        return None
    if gguf := arguments.get("gguf_file"):
        return None if (folder / gguf).exists() else f"it has no {gguf}"
    if not files.keys() & _CONFIGS:
        return "it has no config.json"
    if not any(map(_WEIGHTS.fullmatch, files)):
        return "it has no weights"
    if reason := _why_shards_are_unfinished(files):
        return reason
    # A finished folder with no tokenizer is a mistake, which the backend explains.
    is_finished = (folder / "training_args.bin").exists() or is_old(signature(folder))
    argument = _tokenizer_argument(backend)
    has_tokenizer = arguments.get(argument) or any(map(_VOCABULARY.fullmatch, files))
    if "config.json" in files and not (has_tokenizer or is_finished):
        return f"it has no tokenizer; if none is to come, add {argument} to model_args"
    return None


def _tokenizer_argument(backend: str) -> str:
    return "tokenizer_path" if backend == "sglang" else "tokenizer"


def _why_shards_are_unfinished(files: Mapping[str, Path]) -> str | None:
    indexes = [file for name, file in files.items() if re.search(r"\.index\.(.*\.)?json$", name)]
    if not indexes:
        return "its shards have no index" if any(map(_SHARD.fullmatch, files)) else None
    # One format is enough, and a download may have left out the other's shards.
    index = max(indexes, key=lambda file: "safetensors" in file.name)
    shards = sorted(set(json.loads(index.read_bytes()).get("weight_map", {}).values()))
    if missing := [name for name in shards if not (index.parent / name).exists()]:
        # A model that now fits in one file was saved over one that didn't.
        return None if "model.safetensors" in files else f"it lacks {missing[0]}"
    if shards and "config.json" in files:
        order = (index.parent / name for name in (shards[-1], index.name, "config.json", shards[0]))
        if _is_half_overwritten(order):
            return f"{shards[-1]} is of an earlier save than {shards[0]}; if not, touch the index"
    return None


def _is_half_overwritten(files: Iterable[Path]) -> bool:
    """Every file is then whole, and only their times show that two models are mixed."""
    last, index, config, first = (file.stat().st_mtime for file in files)
    return last <= index < config - _SECONDS_BETWEEN_SAVES and config <= first


def _is_whole(file: Path) -> bool:
    try:
        with file.open("rb") as content:
            if file.suffix == ".safetensors":
                length = int.from_bytes(content.read(8), "little")
                header = json.loads(content.read(min(length, _LONGEST_HEADER)))
                header.pop("__metadata__", None)
                end = max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
                return bool(file.stat().st_size >= 8 + length + end)
            if file.suffix == ".bin" and _WEIGHTS.fullmatch(file.name):
                # `torch.save` writes a zip file, whose directory comes last.
                return content.read(2) not in (b"", b"PK") or zipfile.is_zipfile(content)
            is_read = _TOKENIZER.fullmatch(file.name) or re.search(r"config|\.index", file.name)
            if file.suffix == ".json" and is_read:
                json.load(content)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    return True


def is_by_product(file: Path) -> bool:
    return bool(_BY_PRODUCTS.fullmatch(file.name))


def file_stamps(path: Path) -> list[list[str | int]]:
    """The name and stamp of a model's file, or of each one in its folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    own = (file for file in files if file.is_file() and not is_by_product(file))
    return [[file.name, *file_stamp(file)] for file in own]


def file_stamp(file: Path) -> list[str | int]:
    """A file's size and time. If a tool set that time, a hash of part of its content too."""
    stat = file.stat()
    # `cp -p`, rsync and archives set the modification time, but nothing can set the other.
    if abs(stat.st_ctime - stat.st_mtime) < _CLOSING_SECONDS:
        return [stat.st_size, stat.st_mtime_ns]
    digest = hashlib.sha256()
    with suppress(PermissionError), file.open("rb") as content:  # then no model loads it either
        for offset in range(0, stat.st_size, max(stat.st_size // _SAMPLES, _SAMPLE_BYTES)):
            content.seek(offset)
            digest.update(content.read(_SAMPLE_BYTES))
    return [stat.st_size, stat.st_mtime_ns, digest.hexdigest()]
