"""A run's options, declared once. Flags, `--config` files and the docs derive from these.

A `--config` file may also list `models`, each of which becomes a run of its own.
"""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from lm_eval.config import Section, parse_settings
from lm_eval.config.loader import Settings
from lm_eval.config.options import (
    DataOptions,
    HolisticOptions,
    JudgeOptions,
    Names,
    Option,
    Pairs,
    UploadOptions,
)
from lm_eval.core.corrections import MATCH_UPSTREAM, Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.secrets import without_secrets

# In the order of --help.
_TOPICS = (
    *("model", "tasks", "your own data", "prompts", "judges", "beyond accuracy"),
    *("output", "uploads", "saved work", "accepted from upstream"),
)
# Run options that an entry replaces. Tasks, shots and judges stay shared, so that runs compare.
_REPLACED = {
    *("model", "device", "batch_size", "workers", "system_instruction", "apply_chat_template")
}
_STEP = re.compile(r"(?:step|checkpoint|ckpt|iter)[-_=]?(\d+)|^\D*(\d+)$", re.IGNORECASE)

_Limit = Annotated[PositiveFloat, Field(allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1)]


class Seeds(NamedTuple):
    python: int | None = 0
    numpy: Annotated[int, Field(ge=0, lt=2**32)] | None = 1234
    torch: int | None = 1234
    fewshot: int | None = 1234


def _read_seeds(value: Any) -> Any:
    parts = list(value) if isinstance(value, list | tuple) else str(value).split(",")
    seeds = [None if str(part).strip().lower() == "none" else part for part in parts]
    # Upstream fills a short list from the defaults.
    return seeds * 4 if len(seeds) == 1 else [*seeds, *Seeds()[len(seeds) :]]


def _read_samples(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value if value.lstrip().startswith("{") else Path(value).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f'expected JSON like {{"task": [0, 5]}} or its file: {error}') from error


def _read_switch_or_name(value: Any) -> Any:
    return {"true": True, "false": False, "none": False}.get(str(value).lower(), value)


class TaskOptions(Section):
    """The run options that one entry of `tasks` may set for itself."""

    num_fewshot: NonNegativeInt | None = None
    limit: _Limit | None = None
    gen_kwargs: Pairs = {}


class RunConfig(UploadOptions, HolisticOptions, JudgeOptions, DataOptions):
    model: Annotated[str, Option("model", "The backend; see `ls models`.", "NAME", "-M")] = "hf"
    model_args: Annotated[
        Pairs, Option("model", "Its arguments, as pairs or JSON.", "KEY=VALUE", "-a", many=True)
    ] = {}
    device: Annotated[
        str | None, Option("model", "cuda, cuda:1, mps or cpu. Default: the best present.", "NAME")
    ] = None
    batch_size: Annotated[
        _Count | Annotated[str, Field(pattern=r"^auto(:\d+)?$")] | None,
        Option("model", "A bound on memory; for a completions API, prompts a request.", "N", "-b"),
    ] = None
    max_batch_size: Annotated[
        int | None, Option("model", "The same bound, for `--batch_size auto`.", "N")
    ] = None
    trust_remote_code: Annotated[
        bool, Option("model", "Run the code that comes with a checkpoint.")
    ] = False
    workers: Annotated[
        _Count | None,
        Option("model", "Run N copies of a local model on Ray, which share the GPUs.", "N"),
    ] = None
    ray_address: Annotated[
        str | None,
        Option("model", "Put the workers on this Ray cluster: auto, or HOST:PORT.", "ADDRESS"),
    ] = None

    tasks: Annotated[
        Names,
        Option("tasks", "Names, patterns, YAML files or a folder.", "TASK", "-t", many=True),
    ] = []
    include_path: Annotated[
        Names, Option("tasks", "Folders of more tasks, which beat bundled ones.", "DIR", many=True)
    ] = []
    plugins: Annotated[
        Names, Option("tasks", "Modules or Python files to import first.", "MODULE", many=True)
    ] = []
    limit: Annotated[
        _Limit | None,
        Option("tasks", "Each task's first N documents; below 1, that share of them.", "N", "-L"),
    ] = None
    samples: Annotated[
        dict[str, list[NonNegativeInt]] | None,
        BeforeValidator(_read_samples),
        Option(
            "tasks", 'Only these documents: {"task": [0, 5]}, or a file holding that.', "JSON", "-E"
        ),
    ] = None
    metadata: Annotated[
        Pairs, Option("tasks", "Values for tasks' own functions.", "KEY=VALUE", many=True)
    ] = {}
    match_upstream: Annotated[
        bool, Option("tasks", "Turn off every correction of upstream's defects, to get its scores.")
    ] = False
    confirm_run_unsafe_code: Annotated[
        bool, Option("tasks", "Allow tasks that run the model's code.")
    ] = False
    no_sandbox: Annotated[
        bool, Option("tasks", "Run that code even unconfined, where a container is the sandbox.")
    ] = False

    num_fewshot: Annotated[
        NonNegativeInt | None, Option("prompts", "Worked examples in each prompt.", "N", "-f")
    ] = None
    apply_chat_template: Annotated[
        bool | str,
        BeforeValidator(_read_switch_or_name),
        Option(
            "prompts",
            "Send prompts as chats, in the model's template of this name or its default.",
            "NAME",
            bare=True,
        ),
    ] = False
    fewshot_as_multiturn: Annotated[
        bool | None,
        Option("prompts", "In a chat, a turn for each example. Default: true.", "BOOL", bare=True),
    ] = None
    system_instruction: Annotated[
        str | None, Option("prompts", "Text that opens every prompt.", "TEXT")
    ] = None
    choices_as_letters: Annotated[
        bool,
        Option(
            "prompts", "Ask multiple choice as a lettered question; needs no log-probabilities."
        ),
    ] = False
    gen_kwargs: Annotated[
        Pairs,
        Option("prompts", "Generation settings, laid over each task's.", "KEY=VALUE", many=True),
    ] = {}
    repeats: Annotated[
        _Count | None,
        Option(
            "prompts",
            "Sample K replies a question; adds their mean, pass@k and majority vote.",
            "K",
        ),
    ] = None
    trials: Annotated[
        _Count | None,
        Option("prompts", "Ask each document N times, with other shots; scores are means.", "N"),
    ] = None
    seed: Annotated[
        Seeds,
        BeforeValidator(_read_seeds),
        Option(
            "prompts",
            "One seed, or four: Python, NumPy, sampling, few-shot. Default: 0,1234,1234,1234.",
            "SEEDS",
        ),
    ] = Seeds()

    output_path: Annotated[
        Path | None,
        Option("output", "A folder or .json name. Default: under LM_EVAL_HOME.", "PATH", "-o"),
    ] = None
    name: Annotated[str | None, Option("output", "What other commands call this run.", "NAME")] = (
        None
    )
    step: Annotated[
        int | FiniteFloat | None,
        Option("output", "This checkpoint's training step, for the report's trend.", "N"),
    ] = None
    predict_only: Annotated[
        bool, Option("output", "Keep the replies and score nothing.", short="-x")
    ] = False
    bootstrap_iters: Annotated[
        NonNegativeInt,
        Option("output", "Draws for bootstrapped errors; 0 turns all errors off.", "N"),
    ] = 100_000
    write_out: Annotated[bool, Option("output", "Print each task's first prompt.", short="-w")] = (
        False
    )
    show_config: Annotated[bool, Option("output", "Print the whole results file.")] = False
    verbosity: Annotated[
        str | None,
        Option("output", "DEBUG (with tracebacks), INFO, WARNING or ERROR.", "LEVEL", "-v"),
    ] = None

    dry_run: Annotated[
        bool, Option("saved work", "Show prompts, counts and the most it could cost; call nothing.")
    ] = False
    fresh: Annotated[
        bool, Option("saved work", "Start over, whatever replies are saved or cached.")
    ] = False
    resume: Annotated[
        bool,
        Option(
            "saved work", "Use saved replies though it can't be told that the model is the same."
        ),
    ] = False
    allow_mixed_models: Annotated[
        bool, Option("saved work", "Let a server answer with several models, as a router does.")
    ] = False
    use_cache: Annotated[
        Path | None,
        Option("saved work", "Keep replies here, and reuse them in later runs.", "PATH", "-c"),
    ] = None

    log_samples: Annotated[
        bool, Option("uploads", "Upload the samples too. They are always saved.", short="-s")
    ] = False
    cache_requests: Annotated[
        Any, Option("accepted from upstream", "Prompts need no cache.", "MODE", bare=True)
    ] = None
    check_integrity: Annotated[
        bool, Option("accepted from upstream", "Tasks are always checked before the model loads.")
    ] = False

    @model_validator(mode="after")
    def _check_combinations(self) -> "RunConfig":
        if self.limit and self.samples:
            raise ValueError("Give --limit or --samples, not both.")
        return self

    @property
    def matches_upstream(self) -> bool:
        """As an option of the run, or beside the switches of single rows."""
        given = (Corrections.read(switches) for switches in (self.model_args, self.metadata))
        return self.match_upstream or any(each.match_upstream for each in given)

    @property
    def model_corrections(self) -> Corrections:
        return Corrections.read({**self.model_args, MATCH_UPSTREAM: self.matches_upstream})

    @property
    def task_corrections(self) -> Corrections:
        switches = {**self.model_args, **self.metadata, MATCH_UPSTREAM: self.matches_upstream}
        return Corrections.read(switches)


def options() -> dict[str, Option]:
    """By topic. Within one, those of `RunConfig` itself come before those that it inherits."""
    fields = RunConfig.model_fields
    declared = {
        name: next(item for item in fields[name].metadata if isinstance(item, Option))
        for name in sorted(fields, key=lambda name: name not in RunConfig.__annotations__)
    }
    return dict(sorted(declared.items(), key=lambda item: _TOPICS.index(item[1].topic)))


class ModelEntry(Section):
    """One entry of `models`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: Annotated[str, Field(min_length=1)]
    model: str | None = None
    model_args: Pairs = {}
    device: str | None = None
    batch_size: int | str | None = None
    workers: int | None = None
    api_key_env: str | None = None
    price_in: NonNegativeFloat | None = None
    price_out: NonNegativeFloat | None = None
    gen_kwargs: Pairs = {}
    system_instruction: str | None = None
    apply_chat_template: bool | str | None = None
    step: int | FiniteFloat | None = None
    checkpoints: str | None = None
    # Strict, since YAML reads 0012345 as another number.
    revisions: Annotated[list[Annotated[str, Field(strict=True)]], Field(min_length=1)] | None = (
        None
    )

    @model_validator(mode="after")
    def _check_expansion(self) -> "ModelEntry":
        if sum(value is not None for value in (self.step, self.checkpoints, self.revisions)) > 1:
            raise ValueError("give only one of step, checkpoints and revisions.")
        return self


def candidate_runs(listed: Settings, shared: RunConfig) -> list[RunConfig]:
    """`listed` has the key `models`. Each entry is laid over the shared options."""
    if shared.name or shared.step is not None:
        raise listed.source.error("models", "each entry has its own name and step; drop the run's.")
    runs = []
    for i, entry in enumerate(parse_settings(_ModelList, listed).models):
        with listed.source.blame(("models", i)):
            runs += [_run_of(entry, member, shared) for member in _members(entry)]
    for name, times in Counter(str(run.name).casefold() for run in runs).items():
        if times > 1:
            raise listed.source.error("models", f"{times} models are named {name!r}.")
    return runs


def key_in(variable: str) -> str:
    # Not quoted, since a key pasted here by mistake looks like a name.
    if not (key := os.environ.get(variable, "").strip()):
        raise UsageError("api_key_env must name an environment variable that is set, and doesn't.")
    return key


class _ModelList(Section):
    models: Annotated[list[ModelEntry], Field(min_length=1)]


class _Member(NamedTuple):
    name: str
    arguments: dict[str, str]
    step: float | None


def _members(entry: ModelEntry) -> Iterator[_Member]:
    if entry.revisions:
        for revision in entry.revisions:
            yield _Member(f"{entry.name}-{revision}", {"revision": revision}, _step_in(revision))
    elif entry.checkpoints is not None:
        yield from sorted(_checkpoints(entry.name, entry.checkpoints), key=lambda m: m.step or 0)
    else:
        yield _Member(entry.name, {}, entry.step)


def _checkpoints(name: str, pattern: str) -> Iterator[_Member]:
    whole = Path(pattern).expanduser()
    matches = map(Path, sorted(glob.glob(str(whole))))  # noqa: PTH207 (it may be absolute)
    if not (folders := [path for path in matches if path.is_dir()]):
        raise UsageError(f"no folder matches {pattern!r}.")
    for folder in folders:
        varying = (
            part for part, wanted in zip(folder.parts, whole.parts, strict=True) if part != wanted
        )
        label = "-".join(varying) or folder.name
        yield _Member(f"{name}-{label}", {"pretrained": str(folder)}, _step_in(label))


def _step_in(label: str) -> int | None:
    """The number after a word such as `step`, or the only one. A commit's hash has none."""
    if re.fullmatch(r"(?=.*[a-f])[0-9a-f]{7,40}", label) or not (match := _STEP.search(label)):
        return None
    return int(match[1] or match[2])


def _run_of(entry: ModelEntry, member: _Member, shared: RunConfig) -> RunConfig:
    own: dict[str, Any] = entry.model_dump(include={"price_in", "price_out"}, exclude_none=True)
    if entry.api_key_env is not None:
        own["api_key"] = key_in(entry.api_key_env)
    # One backend's arguments mean nothing to another, and may hold its key.
    inherited = shared.model_args if entry.model in (None, shared.model) else {}
    values = {
        **{key: getattr(shared, key) for key in shared.model_fields_set},
        **entry.model_dump(include=_REPLACED, exclude_unset=True),
        "model_args": {**inherited, **entry.model_args, **own, **member.arguments},
        "gen_kwargs": {**shared.gen_kwargs, **entry.gen_kwargs},
        "name": member.name,
        "step": member.step,
    }
    without_secrets([values["model_args"], values["gen_kwargs"]])  # so that no message shows one
    return parse_settings(RunConfig, Settings(values))
