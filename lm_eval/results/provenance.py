"""What a results file says of the model, the options and the machine."""

import platform
import re
import subprocess
import time
from collections.abc import Mapping, Set
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from lm_eval.config.options import DataOptions
from lm_eval.config.run import RunConfig
from lm_eval.core import __version__
from lm_eval.core.backend import Backend
from lm_eval.core.corrections import corrections_of
from lm_eval.core.secrets import redact, without_secrets
from lm_eval.results.encoding import sha256

_NAMING_ARGUMENTS = ("peft", "delta", "pretrained", "model", "path", "engine")
_LIBRARIES = ("torch", "transformers", "datasets", "numpy")


def provenance_of(
    run: RunConfig, backend: Backend, options: Set[str], *, uses_chat: bool, started: float
) -> dict[str, Any]:
    """`options` are recorded if they are set, besides the usual ones."""
    name = model_name(run.model, run.model_args)
    template = backend.chat_template(run.apply_chat_template or True) if uses_chat else None
    versions = _library_versions()
    return {
        "config": {**_options(run, options), **without_secrets(backend.get_model_info())},
        "corrections": [
            *(corrections_of(backend) or run.model_corrections).names("model"),
            *run.task_corrections.names("prompt", "task"),
        ],
        "git_hash": _git_hash(),
        "upper_git_hash": None,
        "date": started,
        "pretty_env_info": _environment(versions),
        "transformers_version": versions.get("transformers", "N/A"),
        "lm_eval_version": __version__,
        **backend.get_tokenizer_info(),
        "model_source": run.model,
        "model_name": name,
        "model_name_sanitized": sanitise(name),
        "system_instruction": run.system_instruction,
        "system_instruction_sha": run.system_instruction and sha256(run.system_instruction),
        "fewshot_as_multiturn": run.fewshot_as_multiturn is not False if uses_chat else None,
        "chat_template": template,
        "chat_template_sha": sha256(template) if template else None,
        "total_evaluation_time_seconds": str(time.time() - started),
        "execution": without_secrets(backend.get_execution_info()),
    }


def model_name(backend: str, arguments: Mapping[str, Any]) -> str:
    named = (arguments.get(key) for key in _NAMING_ARGUMENTS)
    return redact(next((name for name in named if isinstance(name, str)), backend))


def sanitise(model_name: str) -> str:
    return re.sub(r"[\"<>:/|\\?*\[\]]+", "__", model_name)


def _options(run: RunConfig, others: Set[str]) -> dict[str, Any]:
    if_set = {*DataOptions.model_fields, *others}
    return {
        "model": run.model,
        "model_args": without_secrets(run.model_args),
        "batch_size": run.batch_size,
        "batch_sizes": [],
        "device": run.device,
        "use_cache": run.use_cache and str(run.use_cache),
        "limit": run.limit,
        "bootstrap_iters": run.bootstrap_iters,
        "gen_kwargs": without_secrets(run.gen_kwargs),
        "random_seed": run.seed.python,
        "numpy_seed": run.seed.numpy,
        "torch_seed": run.seed.torch,
        "fewshot_seed": run.seed.fewshot,
        "choices_as_letters": run.choices_as_letters,
        "repeats": run.repeats,
        "match_upstream": run.matches_upstream,
        "metadata": without_secrets(run.metadata),
        **without_secrets(run.model_dump(mode="json", include=if_set, exclude_defaults=True)),
    }


def _library_versions() -> dict[str, str]:
    versions = {}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def _environment(versions: Mapping[str, str]) -> str:
    machine = f"{platform.system()} {platform.release()} {platform.machine()}"
    facts = {"Python": platform.python_version(), "Platform": machine, **versions}
    return "\n".join(f"{name}: {value}" for name, value in facts.items())


def _git_hash() -> str | None:
    """Of the working folder, as upstream records it."""
    with suppress(OSError):
        done = subprocess.run(["git", "describe", "--always"], capture_output=True, text=True)
        return done.stdout.strip() or None
    return None
