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
from typing import Annotated, Any, NamedTuple, cast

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
    EpisodeOptions,
    HolisticOptions,
    JudgeOptions,
    Names,
    Option,
    Pairs,
    StoppingOptions,
    UploadOptions,
    options_under,
)
from lm_eval.core.corrections import MATCH_UPSTREAM, Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.core.secrets import without_secrets

# In the order of --help.
_TOPICS = (
    *("model", "tasks", "your own data", "prompts", "judges", "agents", "beyond accuracy"),
    *("stopping early", "output", "uploads", "saved work", "accepted from upstream"),
)
# What an entry of `models` replaces. Tasks, shots and judges stay shared, so that runs compare.
_OWN = {
    "model",
    "device",
    "batch_size",
    "workers",
    "system_instruction",
    "apply_chat_template",
    "prompt",
}
_STEP = re.compile(r"(?:step|checkpoint|ckpt|iter)[-_=]?(\d+)|^\D*(\d+)$", re.IGNORECASE)

_model, _tasks, _prompts, _output, _saved, _uploads, _ignored = map(
    options_under,
    ("model", "tasks", "prompts", "output", "saved work", "uploads", "accepted from upstream"),
)

_Limit = Annotated[PositiveFloat, Field(allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1)]
_DocIds = dict[str, list[NonNegativeInt]]
_Revision = Annotated[str, Field(strict=True)]  # YAML reads 0012345 as another number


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


class RunConfig(
    UploadOptions, StoppingOptions, HolisticOptions, EpisodeOptions, JudgeOptions, DataOptions
):
    model: str = _model("hf", "The backend; see `ls models`.", "NAME", "-M")
    model_args: Pairs = _model({}, "Its arguments, as pairs or JSON.", "KEY=VALUE", "-a", many=True)
    device: str | None = _model(
        None, "cuda, cuda:1, mps or cpu. Default: the best present.", "NAME"
    )
    batch_size: _Count | Annotated[str, Field(pattern=r"^auto(:\d+)?$")] | None = _model(
        None, "A bound on memory, or the prompts in one completions request.", "N", "-b"
    )
    max_batch_size: int | None = _model(None, "The same bound, for `--batch_size auto`.", "N")
    trust_remote_code: bool = _model(False, "Run the code that comes with a checkpoint.")
    workers: _Count | None = _model(
        None, "Run N copies of a local model on Ray, which share the GPUs.", "N"
    )
    ray_address: str | None = _model(
        None, "Put the workers on this Ray cluster: auto, or HOST:PORT.", "ADDRESS"
    )

    tasks: Names = _tasks([], "Names, patterns, YAML files or a folder.", "TASK", "-t", many=True)
    include_path: Names = _tasks(
        [], "Folders of more tasks, which beat bundled ones.", "DIR", many=True
    )
    plugins: Names = _tasks([], "Modules or Python files to import first.", "MODULE", many=True)
    limit: _Limit | None = _tasks(
        None, "Each task's first N documents; below 1, that share of them.", "N", "-L"
    )
    samples: Annotated[_DocIds | None, BeforeValidator(_read_samples)] = _tasks(
        None, 'Only these documents: {"task": [0, 5]}, or a file holding that.', "JSON", "-E"
    )
    metadata: Pairs = _tasks({}, "Values for tasks' own functions.", "KEY=VALUE", many=True)
    match_upstream: bool = _tasks(
        False, "Turn off every correction of upstream's defects, to get its scores."
    )
    confirm_run_unsafe_code: bool = _tasks(False, "Allow tasks that run the model's code.")
    no_sandbox: bool = _tasks(
        False, "Run that code even unconfined, where a container is the sandbox."
    )

    num_fewshot: NonNegativeInt | None = _prompts(
        None, "Worked examples in each prompt.", "N", "-f"
    )
    apply_chat_template: Annotated[bool | str, BeforeValidator(_read_switch_or_name)] = _prompts(
        False,
        "Send prompts as chats, in the model's template of this name or its default.",
        "NAME",
        bare=True,
    )
    fewshot_as_multiturn: bool | None = _prompts(
        None, "In a chat, a turn for each example. Default: true.", "BOOL", bare=True
    )
    system_instruction: str | None = _prompts(None, "Text that opens every prompt.", "TEXT")
    choices_as_letters: bool = _prompts(
        False, "Ask multiple choice as a lettered question; needs no log-probabilities."
    )
    gen_kwargs: Pairs = _prompts(
        {}, "Generation settings, laid over each task's.", "KEY=VALUE", many=True
    )
    repeats: _Count | None = _prompts(
        None, "Sample K replies a question; adds their mean, pass@k and majority vote.", "K"
    )
    trials: _Count | None = _prompts(
        None, "Ask each document N times, with other shots; scores are means.", "N"
    )
    seed: Annotated[Seeds, BeforeValidator(_read_seeds)] = _prompts(
        Seeds(),
        "One seed, or four: Python, NumPy, sampling, few-shot. Default: 0,1234,1234,1234.",
        "SEEDS",
    )

    output_path: Path | None = _output(
        None, "A folder or .json name. Default: under LM_EVAL_HOME.", "PATH", "-o"
    )
    name: str | None = _output(None, "What other commands call this run.", "NAME")
    step: int | FiniteFloat | None = _output(
        None, "This checkpoint's training step, for the report's trend.", "N"
    )
    predict_only: bool = _output(False, "Keep the replies and score nothing.", short="-x")
    bootstrap_iters: NonNegativeInt = _output(
        100_000, "Draws for bootstrapped errors; 0 turns all errors off.", "N"
    )
    write_out: bool = _output(False, "Print each task's first prompt.", short="-w")
    show_config: bool = _output(False, "Print the whole results file.")
    verbosity: str | None = _output(
        None, "DEBUG (with tracebacks), INFO, WARNING or ERROR.", "LEVEL", "-v"
    )

    dry_run: bool = _saved(False, "Show prompts, the likely cost and its ceiling; call nothing.")
    budget_usd: Annotated[FiniteFloat, Field(ge=0)] | None = _saved(
        None, "The most to spend over all attempts, with judges and simulated users.", "USD"
    )
    fresh: bool = _saved(False, "Start over, whatever replies are saved or cached.")
    watch: bool = _saved(False, "Wait for more of a config file's `checkpoints`, until Ctrl-C.")
    resume: bool = _saved(
        False, "Reuse saved replies even if the server's model can't be confirmed as the same."
    )
    allow_mixed_models: bool = _saved(
        False, "Let a server answer with several models, as a router does."
    )
    use_cache: Path | None = _saved(
        None, "Keep replies here, and reuse them in later runs.", "PATH", "-c"
    )

    log_samples: bool = _uploads(
        False, "Upload the samples too. They are always saved.", short="-s"
    )
    cache_requests: Any = _ignored(None, "Ignored: prompts need no cache.", "MODE", bare=True)
    check_integrity: bool = _ignored(False, "Ignored: tasks are always checked first.")

    @model_validator(mode="after")
    def _check_combinations(self) -> "RunConfig":
        if self.watch and (self.race or self.use_holdout):
            raise ValueError("--watch has no last model, which --race and --use_holdout need.")
        if self.limit and self.samples:
            raise ValueError("Give --limit or --samples, not both.")
        for name in ("predict_only", "holistic", "perturb", "toxicity", "judge_labels"):
            if self.stops_early and getattr(self, name):
                raise ValueError(f"--{name} needs a run of fixed size, which can't stop early.")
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
    """All options, by topic. Within one, those of `RunConfig` come before inherited ones."""
    fields = RunConfig.model_fields
    declared = {
        name: Option(**cast(dict[str, Any], fields[name].json_schema_extra))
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
    price_cached: NonNegativeFloat | None = None
    gen_kwargs: Pairs = {}
    system_instruction: str | None = None
    prompt: str | None = None
    apply_chat_template: bool | str | None = None
    step: int | FiniteFloat | None = None
    checkpoints: str | None = None
    revisions: Annotated[list[_Revision], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_expansion(self) -> "ModelEntry":
        if sum(value is not None for value in (self.step, self.checkpoints, self.revisions)) > 1:
            raise ValueError("give only one of step, checkpoints and revisions.")
        return self


class Candidate(NamedTuple):
    run: RunConfig
    entry: str  # the name of its entry in `models`
    folder: Path | None  # of a checkpoint, whose files say which arguments will load it
    is_revision: bool


def candidates_of(listed: Settings, shared: RunConfig) -> list[Candidate]:
    """`listed` has the key `models`. Each entry is laid over the shared options."""
    if (shared.name and not shared.use_holdout) or shared.step is not None:
        raise listed.source.error("models", "each entry has its own name and step; drop the run's.")
    entries = parse_settings(_ModelList, listed).models
    if shared.watch and not any(entry.checkpoints for entry in entries):
        raise listed.source.error("models", "--watch needs an entry that has `checkpoints`.")
    runs, names = list[Candidate](), list[str]()
    for i, entry in enumerate(entries):
        with listed.source.blame(("models", i)):
            if not ((expanded := _expanded(entry)) or shared.watch):
                raise UsageError(f"no folder matches {entry.checkpoints!r}. --watch waits for one.")
            names += (each.name for each, _ in expanded)
            runs += [
                Candidate(_run_of(each, shared), entry.name, folder, bool(entry.revisions))
                for each, folder in expanded
                if shared.name in (None, each.name)
            ]
    if shared.use_holdout and len(runs) != 1:
        raise UsageError(
            "The hold-out confirms one model, and must not choose among them. Give --name, which "
            f"is one of {some_of(names)}, or let `lm-eval report RUNS --confirm CONFIG` choose."
        )
    for name, times in Counter(str(each.run.name).casefold() for each in runs).items():
        if times > 1:
            raise listed.source.error("models", f"{times} models are named {name!r}.")
    return runs


def held_out_name(name: str) -> str:
    """An entry's run on the held-out rows must not replace its run on the others."""
    return f"{name}-holdout"


def key_in(variable: str) -> str:
    # Not quoted, since a key pasted here by mistake looks like a name.
    if not (key := os.environ.get(variable, "").strip()):
        raise UsageError("api_key_env must name an environment variable that is set, and doesn't.")
    return key


class _ModelList(Section):
    models: Annotated[list[ModelEntry], Field(min_length=1)]


def _expanded(entry: ModelEntry) -> list[tuple[ModelEntry, Path | None]]:
    """An entry for each of its revisions, or for each of its checkpoints with the folder."""

    def one(label: str, **arguments: str) -> ModelEntry:
        own = {"name": f"{entry.name}-{label}", "step": _step_in(label)}
        return entry.model_copy(update={**own, "model_args": entry.model_args | arguments})

    if entry.revisions:
        return [(one(revision, revision=revision), None) for revision in entry.revisions]
    if entry.checkpoints is None:
        return [(entry, None)]
    found = ((one(label), folder) for label, folder in _checkpoints(entry.checkpoints))
    return sorted(found, key=lambda each: each[0].step or 0)


def _checkpoints(pattern: str) -> Iterator[tuple[str, Path]]:
    """Each matching folder, after a label that is made of the parts of its path that vary."""
    whole = Path(pattern).expanduser()
    matches = map(Path, sorted(glob.glob(str(whole))))  # noqa: PTH207 (it may be absolute)
    for folder in filter(Path.is_dir, matches):
        parts = zip(folder.parts, whole.parts, strict=True)
        yield "-".join(own for own, wanted in parts if own != wanted) or folder.name, folder


def _step_in(label: str) -> int | None:
    """The number after a word such as `step`, or the only one. A commit's hash has none."""
    if re.fullmatch(r"(?=.*[a-f])[0-9a-f]{7,40}", label) or not (match := _STEP.search(label)):
        return None
    return int(match[1] or match[2])


def _run_of(entry: ModelEntry, shared: RunConfig) -> RunConfig:
    own: dict[str, Any] = entry.model_dump(
        include={"price_in", "price_out", "price_cached"}, exclude_none=True
    )
    # In either place, it must prevail over a key that the entry inherits.
    if (variable := entry.model_args.get("api_key_env", entry.api_key_env)) is not None:
        own["api_key"] = key_in(str(variable))
    # One backend's arguments mean nothing to another, and may hold its key.
    inherited = shared.model_args if entry.model in (None, shared.model) else {}
    values = {
        **{key: getattr(shared, key) for key in shared.model_fields_set},
        **entry.model_dump(include=_OWN, exclude_unset=True),
        "model_args": {**inherited, **entry.model_args, **own},
        "gen_kwargs": {**shared.gen_kwargs, **entry.gen_kwargs},
        "name": held_out_name(entry.name) if shared.use_holdout else entry.name,
        "step": entry.step,
    }
    without_secrets([values["model_args"], values["gen_kwargs"]])  # so that no message shows one
    return parse_settings(RunConfig, Settings(values))
