"""How a run option is declared, and the options of the optional features."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    PlainSerializer,
    PositiveInt,
    model_validator,
)

from lm_eval.config import Section, as_list, one_or_many
from lm_eval.config.functions import function_name
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import did_you_mean
from lm_eval.core.secrets import without_secrets

# The options that say how to read `--data`, and so also what `init` writes.
FILE_OPTIONS = ("columns", "sheet", "encoding", "delimiter", "metrics", "prompt")

MEASURES = ("calibration", "robustness", "fairness", "bias", "toxicity", "efficiency")
MILD_MIX = "mild_mix"
# Each perturbation, and the worst case that it counts towards.
PERTURBATIONS = {
    **dict.fromkeys(
        (MILD_MIX, "typos", "case", "spacing", "contractions", "misspellings"), "robustness"
    ),
    **dict.fromkeys(("dialect", "gender", "names", "pairs"), "fairness"),
}
_SETS = {"robustness": (MILD_MIX,), "fairness": ("dialect", "gender", "names")}
_PERTURB_NAMES = (*_SETS, *(name for name in PERTURBATIONS if name != "pairs"))


@dataclass(frozen=True)
class Option:
    """How a field appears on the command line."""

    topic: str
    help: str
    value: str | None = None  # the placeholder in --help; None for a switch
    short: str | None = None
    many: bool = False  # takes several words
    grouped: bool = False  # takes several words, and each use of the flag is an item of its own
    bare: Any = None  # what the flag means without a value, where that is allowed


def options_under(topic: str) -> Callable[..., Any]:
    """A function that declares a field from its default and the other values of an `Option`."""

    def declare(default: Any, *values: Any, **named: Any) -> Any:
        return Field(default, json_schema_extra=asdict(Option(topic, *values, **named)))

    return declare


_data, _tasks, _judges, _agents, _holistic, _uploads = map(
    options_under, ("your own data", "tasks", "judges", "agents", "beyond accuracy", "uploads")
)


def _read_pairs(value: Any) -> Any:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str) for part in parts):
        return {} if value is None else value
    return {key: item for part in parts for key, item in parse_pairs(part).items()}


def _read_names(value: Any) -> Any:
    names: list[Any] = []
    for item in as_list(value):
        # A folder's name may hold a comma. `Path.exists` would raise on a long list of names.
        is_path = isinstance(item, str) and "," in item and os.path.exists(item)  # noqa: PTH110
        if is_path or isinstance(item, Path):
            names.append(str(item))
        elif isinstance(item, str):
            names += filter(None, map(str.strip, item.split(",")))
        else:
            names.append(item)
    return names


def _read_columns(value: Any) -> Any:
    """The shell splits a header that has spaces and no quotes around it."""
    is_split = isinstance(value, list) and any(re.fullmatch("[^={]+", str(w)) for w in value)
    return _read_pairs(" ".join(map(str, value)) if is_split else value)


def _read_metrics(value: Any) -> Any:
    """What follows the = may hold commas, as a pattern does."""
    metrics: list[Any] = []
    for item in as_list(value):
        if isinstance(item, str):
            names, sign, argument = item.partition("=")
            *others, last = _read_names(names) or [""]
            metrics += filter(None, [*others, last + sign + argument])
        else:
            metrics.append(item)
    return metrics


def _shown(metrics: Any) -> Any:
    if isinstance(metrics, dict):
        return {key: _shown(item) for key, item in metrics.items()}
    if isinstance(metrics, list):
        return list(map(_shown, metrics))
    return function_name(metrics) if callable(metrics) else metrics


Pairs = Annotated[dict[str, Any], BeforeValidator(_read_pairs)]
Names = Annotated[list[Any], BeforeValidator(_read_names)]


class DataOptions(Section):
    data: Path | None = _data(
        None, "Your questions, as CSV, TSV, xlsx, JSON Lines, JSON or Parquet.", "FILE"
    )
    columns: Annotated[dict[str, Any], BeforeValidator(_read_columns)] = _data(
        {},
        "The question, answer, response and other columns. a.b names a nested field.",
        "ROLE=HEADER",
        many=True,
    )
    sheet: Annotated[str | None, Field(coerce_numbers_to_str=True)] = _data(
        None, "The workbook's sheet. Default: the one with questions.", "NAME"
    )
    encoding: str | None = _data(None, "Such as cp1252. Default: detected.", "NAME")
    delimiter: str | None = _data(
        None, "Between cells: a character, or tab. Default: detected.", "CHAR"
    )
    prompt: str | None = _data(
        None, "A template of a row, such as 'Reply to {{question}}', or its file.", "TEMPLATE"
    )
    metrics: Annotated[list[Any], BeforeValidator(_read_metrics), PlainSerializer(_shown)] = _data(
        [],
        "More metrics, such as contains, json_schema=FILE, rouge, or checks.py:function.",
        "NAME",
        many=True,
    )

    shuffle: bool = _tasks(False, "Make --limit take documents at random, by the first --seed.")
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = _tasks(
        None, "Set aside this share of the documents, always the same ones.", "SHARE"
    )
    use_holdout: bool = _tasks(False, "Evaluate only the documents that --holdout sets aside.")

    @model_validator(mode="after")
    def _check_data_options(self) -> "DataOptions":
        for name in FILE_OPTIONS:
            if getattr(self, name) and self.data is None:
                raise ValueError(f"--{name} goes with --data. A task file has its own settings.")
        if self.use_holdout and not self.holdout:
            raise ValueError("--use_holdout needs the same --holdout SHARE as the earlier runs.")
        return self


def is_rubric_file(rubric: Any) -> bool:
    return isinstance(rubric, str) and rubric.lower().endswith((".yaml", ".yml"))


def _with_absolute_path(rubric: Any) -> Any:
    """A file's whole path is recorded, so that `rescore` finds it from another folder."""
    is_file = isinstance(rubric, Path) or is_rubric_file(rubric)
    return str(Path(rubric).expanduser().resolve()) if is_file else rubric


class JudgeOptions(Section):
    judge: Names = _judges(
        [], "A backend that grades replies. Repeat it for a panel of judges.", "NAME", many=True
    )
    judge_args: Annotated[list[Pairs], one_or_many(Any)] = _judges(
        [], "Its arguments. Give it once for each judge.", "KEY=VALUE", grouped=True
    )
    rubric: Annotated[
        list[Annotated[str, BeforeValidator(_with_absolute_path)]], one_or_many(str)
    ] = _judges(
        [],
        "A name such as correctness, helpfulness or faithfulness, a sentence or a YAML file.",
        "RUBRIC",
        many=True,
    )
    judge_labels: str | None = _judges(
        None, "A column of your own verdicts, to check the judge against.", "COLUMN"
    )

    @model_validator(mode="after")
    def _check_judges(self) -> "JudgeOptions":
        without_secrets(self.judge_args)  # registers them, so that no message shows one
        if self.judge_args and not self.judge:
            raise ValueError("--judge_args needs --judge, which names the judge's backend.")
        if self.judge_args and len(self.judge_args) != len(self.judge):
            raise ValueError(
                f"Give --judge_args once for each --judge, in the same order: there are "
                f"{len(self.judge_args)} for {len(self.judge)}. Write '' for a judge without any."
            )
        return self

    @property
    def judges(self) -> list[tuple[str, dict[str, Any]]]:
        """Each one's backend and arguments."""
        arguments = self.judge_args or [{} for _ in self.judge]
        return list(zip(map(str, self.judge), arguments, strict=True))


def _among(known: Collection[str], names: list[Any]) -> list[Any]:
    for name in names:
        if not isinstance(name, str) or name not in known:
            hint = did_you_mean(str(name), known, most=1) or f" Choose from {', '.join(known)}."
            raise ValueError(f"{name!r} is unknown.{hint}")
    return names


def _read_switch(value: Any) -> Any:
    return {"true": list(MEASURES), "false": []}.get(str(value).lower(), value)


def _expanded(names: Collection[str]) -> list[str]:
    members = {member for name in names for member in _SETS.get(name, [name])}
    return [name for name in PERTURBATIONS if name in members]


class EpisodeOptions(Section):
    user: str | None = _agents(None, "The backend of the model that plays the user.", "NAME")
    user_args: Pairs = _agents({}, "Its arguments, and temperature.", "KEY=VALUE", many=True)
    sandbox: Literal["bubblewrap", "docker", "podman"] = _agents(
        "bubblewrap",
        "What confines a shell: bubblewrap, or for an image docker or podman.",
        "ENGINE",
    )
    sandboxes: PositiveInt | None = _agents(
        None, "How many sandboxes may run at once. By default one a core, and at least 2.", "N"
    )
    reference_solution: bool = _agents(
        False, "Check a task's environment: its own solution stands in for the model."
    )
    do_nothing: bool = _agents(False, "The opposite check: a stand-in that makes no call.")
    predictions: str | None = _agents(
        None, "Grade SWE-bench patches that were made elsewhere, with no model.", "FILE"
    )

    @model_validator(mode="before")
    @classmethod
    def _checks_need_no_model(cls, values: Any) -> Any:
        names = ("reference_solution", "do_nothing", "predictions")
        if len(checks := [name for name in names if values.get(name)]) > 1:
            raise ValueError(f"Give --{checks[0]} or --{checks[1]}, not both.")
        if checks and values.get("model", "dummy") != "dummy":
            raise ValueError(f"--{checks[0]} asks no model, so leave out --model.")
        stand_in = {"model": "dummy", "model_args": {"model": checks[0]}} if checks else {}
        if file := values.get("predictions"):  # a task finds a model's arguments in its metadata
            stand_in["model_args"] = {"model": Path(str(file)).stem, "predictions": str(file)}
        return {**values, **stand_in}

    @model_validator(mode="after")
    def _arguments_have_a_user(self) -> "EpisodeOptions":
        if self.user_args and not self.user:
            raise ValueError("--user_args needs --user, which names the backend.")
        without_secrets(self.user_args)  # registers them, so that no message shows one
        return self


class HolisticOptions(Section):
    holistic: Annotated[
        Names, BeforeValidator(_read_switch), AfterValidator(partial(_among, MEASURES))
    ] = _holistic(
        [], f"Add all that apply, or those named, of: {', '.join(MEASURES)}.", "KINDS", bare=True
    )
    perturb: Annotated[Names, AfterValidator(partial(_among, _PERTURB_NAMES))] = _holistic(
        [],
        "Score altered copies too, and add the worst case: robustness, fairness, or typos, "
        "case, spacing, contractions, misspellings, dialect, gender, names.",
        "NAME",
        many=True,
    )
    perturb_pairs: Path | None = _holistic(
        None, "Your own swaps for fairness: a table of `original` and `replacement`.", "FILE"
    )
    perturb_names: Path | None = _holistic(None, "The same for people's names.", "FILE")
    toxicity: str | None = _holistic(
        None,
        "Rate replies with a classifier, such as unitary/toxic-bert, or with `perspective`.",
        "SCORER",
    )

    @property
    def own_swaps(self) -> dict[str, Path]:
        """The user's files, by the perturbation that each makes."""
        given = {"names": self.perturb_names, "pairs": self.perturb_pairs}
        return {name: path for name, path in given.items() if path}

    @property
    def required_perturbations(self) -> list[str]:
        """The perturbations that were asked for by name. The run fails if one can't be made."""
        return _expanded([*self.perturb, *self.own_swaps])

    @property
    def perturbations(self) -> list[str]:
        return _expanded([*self.perturb, *self.own_swaps, *self.holistic])

    @property
    def measures(self) -> set[str]:
        """The kinds of metric that are wanted besides accuracy."""
        implied = {PERTURBATIONS[name] for name in self.perturbations}
        return {*self.holistic, *implied, *(["toxicity"] if self.toxicity else [])}


def _read_bounds(written: Any) -> Any:
    ends = written if isinstance(written, list | tuple) else str(written).split("..")
    if len(ends) != 2:
        raise ValueError("expected the least and the greatest value, as in rating=1..5.")
    return ends


_stopping = options_under("stopping early")
_Bounds = Annotated[tuple[FiniteFloat, FiniteFloat], BeforeValidator(_read_bounds)]
_Text = Annotated[str, BeforeValidator(str)]


class StoppingOptions(Section):
    margin: Annotated[FiniteFloat, Field(gt=0)] | None = _stopping(
        None, "Stop once each main score is known to within X.", "X"
    )
    baseline: _Text | None = _stopping(
        None, "A full run of the same prompts, to pair with as this one goes.", "RUN"
    )
    tolerance: Annotated[list[_Text], one_or_many(str | float)] = _stopping(
        [],
        "Stop once it is known whether a score is this much worse than the baseline's. Exits 4 "
        "if one is.",
        "[TASK[:METRIC]=]X",
        many=True,
    )
    race: bool = _stopping(False, "Drop each of a file's `models` once it is shown not to be best.")
    stop_on: Annotated[list[str], one_or_many(str)] = _stopping(
        [], "The metrics that those rules go by.", "METRIC[,FILTER]", many=True
    )
    bounds: Annotated[dict[str, _Bounds], BeforeValidator(_read_pairs)] = _stopping(
        {}, "The range of a metric of your own, which they need.", "METRIC=LOW..HIGH", many=True
    )

    @model_validator(mode="after")
    def _check_stopping(self) -> "StoppingOptions":
        if self.tolerance and not self.baseline:
            raise ValueError("--tolerance needs --baseline RUN.")
        if self.race and (self.margin or self.baseline):
            raise ValueError("--race has its own rule, so leave out --margin and --baseline.")
        for name in ("baseline", "stop_on", "bounds"):
            if getattr(self, name) and not self.stops_early:
                raise ValueError(f"--{name} goes with --margin or --tolerance.")
        for metric, (low, high) in self.bounds.items():
            if low >= high:
                raise ValueError(f"--bounds: the least value of {metric} must come first.")
        return self

    @property
    def stops_early(self) -> bool:
        return bool(self.margin or self.tolerance or self.race)


class UploadOptions(Section):
    wandb_args: Pairs = _uploads(
        {}, "Log to Weights & Biases: arguments of wandb.init, and step.", "KEY=VALUE", many=True
    )
    wandb_config_args: Pairs = _uploads({}, "Values for that run's config.", "KEY=VALUE", many=True)
    trackio_args: Pairs = _uploads(
        {}, "Log to Trackio: arguments of trackio.init, and step.", "KEY=VALUE", many=True
    )
    hf_hub_log_args: Pairs = _uploads(
        {},
        "Push to the Hugging Face Hub, as with push_results_to_hub=true.",
        "KEY=VALUE",
        many=True,
    )
