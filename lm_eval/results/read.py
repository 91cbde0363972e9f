"""Finds saved runs and reads their files, whether we or upstream wrote them."""

import json
import math
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import unquote

from pydantic import TypeAdapter, ValidationError

from lm_eval.config.functions import FunctionRef
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.files import home, write_atomically
from lm_eval.core.notices import notify
from lm_eval.results.schema import (
    RESULTS_VERSION,
    SAMPLES_VERSION,
    Diagnostics,
    EstimateRecord,
    HolisticRecord,
    JudgingRecord,
    Results,
    SampleRecord,
    TaskRecord,
    Trait,
    as_arguments,
    has_trait,
    without_metrics,
)

if TYPE_CHECKING:  # these need numpy, and `ls` imports this module
    from lm_eval.scoring.aggregations import Estimate
    from lm_eval.task.scores import ScoreKey

T = TypeVar("T")
# What code raises on stored data of the wrong shape.
SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError)

_STAMP = r"\d{4}-\d\d-\d\dT[\d.-]+"
_RESULTS_FILE = re.compile(rf".+_({_STAMP})\.json")
_SAMPLES_FILE = re.compile(rf"samples_(.+)_({_STAMP})\.jsonl")
_adapter = cache(TypeAdapter)


@dataclass(frozen=True)
class RunRecord:
    """An entry in the list of the runs made on this machine."""

    name: str
    date: float
    model: str
    complete: bool
    results_file: str
    # Where its task files were. A results file may be anyone's, so this is never read from one.
    tasks: list[Any]
    include_path: list[str]
    estimated: bool = False


@dataclass(frozen=True, eq=False)
class SavedRun:
    """A run's results, with the paths of its samples. What it lacks for a task is empty."""

    summary: Results  # empty for a samples file that has lost its results
    samples: Mapping[str, Path]  # by task; upstream keeps none without --log_samples
    path: Path
    record: RunRecord | None = None  # None if the run was made elsewhere
    label: str = ""  # `load_runs` gives each run a distinct one
    _scores: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def model(self) -> str:
        return self.summary.get("model_name") or "unknown"

    @property
    def step(self) -> float | None:
        return finite(self.summary.get("step"))

    @cached_property
    def groups(self) -> Mapping[str, list[str]]:
        """Each group's direct members."""
        return {g: names for g, names in self.summary.get("group_subtasks", {}).items() if names}

    @cached_property
    def tasks(self) -> list[str]:
        """Without groups. A RUN that is a samples file has only that file's task."""
        names = self.samples if self.path.suffix == ".jsonl" else self.summary["results"]
        return [name for name in names if name not in self.groups]

    def leaves(self, name: str) -> list[str]:
        """The tasks under a group, each once, or the task itself."""
        found = [name]
        for member in found:
            found += [child for child in self.groups.get(member, ()) if child not in found]
        return [member for member in found if member not in self.groups]

    def config(self, task: str) -> TaskRecord:
        return self.summary.get("configs", {}).get(task, {})

    def diagnostics(self, task: str) -> Diagnostics:
        return self.summary.get("diagnostics", {}).get(task, {})

    def estimates(self, name: str) -> Mapping[str, EstimateRecord]:
        """By METRIC,FILTER. Empty unless the run stopped early on this task or group."""
        return self.summary.get("estimates", {}).get(name, {})

    def holistic(self, task: str) -> HolisticRecord:
        return self.summary.get("holistic", {}).get(task, {})

    def judging(self, task: str) -> Mapping[str, JudgingRecord]:
        return self.summary.get("judging", {}).get(task, {})

    def higher_is_better(self, name: str, metric: str) -> bool | None:
        return self.summary.get("higher_is_better", {}).get(name, {}).get(metric)

    def withholds_text(self, task: str) -> bool:
        return bool(self.config(task).get("withhold_text"))

    def question_pool(self, task: str) -> str | None:
        """Tasks of one pool ask the same questions, though their rows may differ."""
        config = self.config(task)
        return config.get("question_pool") or _OLDER_POOLS.get(str(config.get("dataset_path")))

    def evaluated(self, task: str) -> int:
        """The number of documents that the run took, or 0 if it doesn't say."""
        return self.summary.get("n-samples", {}).get(task, {}).get("effective", 0)

    def unscored(self, name: str) -> int:
        return int(finite(self.summary.get("results", {}).get(name, {}).get("unscored")) or 0)

    def scores(self, name: str) -> Mapping["ScoreKey", "Estimate"]:
        """A task's or group's finite scores as they were reported, in the task's own order."""
        if name not in self._scores:
            is_whole = set(self.leaves(name)) <= set(self.tasks)
            self._scores[name] = dict(self._read_scores(name)) if is_whole else {}
        return cast(Mapping["ScoreKey", "Estimate"], self._scores[name])

    def _read_scores(self, name: str) -> Iterator[tuple["ScoreKey", "Estimate"]]:
        from lm_eval.scoring.aggregations import Estimate
        from lm_eval.task.scores import ScoreKey

        row = self.summary.get("results", {}).get(name, {})
        sizes = _mapping(row.get("sample_count"))
        for cell in row:
            (metric, comma, filter_name), value = cell.partition(","), finite(row[cell])
            if comma and value is not None and metric != "bypass" and "_stderr," not in cell:
                stderr = finite(row.get(f"{metric}_stderr,{filter_name}"))
                size = finite(sizes.get(cell)) or finite(row.get("sample_len"))
                estimate = Estimate(value, stderr, int(size or self.evaluated(name)))
                yield ScoreKey(metric, filter_name), estimate


def finite(value: object) -> float | None:
    """The value if it is a finite number, and otherwise None."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def find_run(run: str) -> SavedRun:
    """RUN is a run's name, a results or samples file, or a folder above one."""
    records = known_runs()
    return _open(_newest(*_files_of(run, records)), records)


def find_runs(run: str) -> list[SavedRun]:
    """As `find_run`, but a folder gives the newest run of each model, by step and then by age."""
    records = known_runs()
    files, where = _files_of(run, records)
    if len(files) == 1 or any(record.name == run for record in records):
        return [_open(_newest(files, where), records)]
    by_model: dict[tuple[float, str, str, Path], list[Path]] = {}
    for file in sorted(files, key=_stamp):
        found = SavedRun(read_results(file), {}, file)
        name = found.summary.get("run_name")
        revision = None if name else found.summary.get("config", {}).get("model_revision")
        step = -1 if found.step is None else found.step
        # One model saved to two folders is two candidates, such as two precisions of it.
        model = step, name or found.model, str(revision or "main"), file.parent
        by_model.setdefault(model, []).append(file)
    return [
        _open(_newest(by_model[model], f"of {model[1]} {where}"), records)
        for model in sorted(by_model, key=lambda model: model[0])
    ]


def _files_of(run: str, records: Sequence[RunRecord]) -> tuple[list[Path], str]:
    """The files that RUN may mean, and the words for where they were found."""
    path = Path(run).expanduser()
    if named := [Path(record.results_file) for record in records if record.name == run]:
        return named, f"named {run!r}"
    if path.is_dir():
        if found := list(filter(_stamp, path.rglob("*.json"))):
            return found, f"under {path}"
        raise UsageError(f"There is no results file under {path}.")
    if not path.is_file():
        hint = did_you_mean(run, (r.name for r in records)) or " `lm-eval ls runs` lists them."
        raise UsageError(f"{run!r} is neither a run's name nor a file or folder.{hint}")
    return [path], ""


def _newest(files: Sequence[Path], where: str) -> Path:
    newest = max(files, key=_stamp)
    if len(files) > 1:
        notify("newest_run_used", runs=len(files), where=where, path=newest)
    return newest


def _stamp(results_file: Path) -> str:
    match = _RESULTS_FILE.fullmatch(results_file.name)
    return match[1] if match else ""


def _open(path: Path, records: Sequence[RunRecord]) -> SavedRun:
    path = path.resolve()
    if named := _SAMPLES_FILE.fullmatch(path.name):
        results = next(path.parent.glob(f"*_{named[2]}.json"), None)
        return SavedRun(read_results(results) if results else {}, {unquote(named[1]): path}, path)
    beside = {file: _SAMPLES_FILE.fullmatch(file.name) for file in sorted(path.parent.iterdir())}
    samples = {unquote(m[1]): file for file, m in beside.items() if m and m[2] == _stamp(path)}
    record = next((r for r in records if r.results_file == str(path)), None)
    return SavedRun(read_results(path), samples, path, record)


def read_results(path: Path) -> Results:
    """A part of the wrong shape is left out, or refused if only our own code writes it."""
    found = read_unchecked(path)
    is_ours = "format_version" in found
    while problems := _problems(Results, found):
        # In another program's file, a key of ours may well mean something else.
        for place, message in problems if is_ours else ():
            if not has_trait(place[0], Trait.LOOSE):
                raise UsageError(f"{path} is not as a run writes it ({message}). Copy it again.")
        for parent, key in [_entry_at(found, place) for place, _ in problems]:
            parent.pop(key, None)
    return cast(Results, found)


def read_unchecked(path: Path) -> dict[str, Any]:
    """With every part, whatever its shape. For passing a file on, not for reading its keys."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is not a results file: {error}") from error
    if not isinstance(found, dict) or not isinstance(found.get("results"), dict):
        raise UsageError(f"{path} is not a results file: it has no `results`.")
    if found.get("format_version", 0) not in range(RESULTS_VERSION + 1):
        raise UsageError(f"{path} was written by a later release. Upgrade to read it.")
    return found if "format_version" in found else _with_older_keys_filled(found)


def _problems(schema: type, found: Any) -> list[tuple[Sequence[Any], str]]:
    """The validated copy is not used, so unknown keys, their order and integers stay as stored."""
    try:
        _adapter(schema).validate_python(found, strict=True)
    except ValidationError as error:
        return [(e["loc"], ": ".join(map(str, (*e["loc"], e["msg"])))) for e in error.errors()]
    return []


def _entry_at(value: Any, place: Sequence[Any]) -> tuple[dict[str, Any], str]:
    """The innermost dict on the way to a place, with the key that leads on from it."""
    key, *rest = place
    leads_on = rest and isinstance(value[key], dict) and rest[0] in value[key]
    return _entry_at(value[key], rest) if leads_on else (value, key)


def stream_samples(path: Path) -> Iterator[SampleRecord]:
    """The lines of a samples file, read one at a time."""
    return map_samples(path, lambda sample, offset: sample)


def map_samples(path: Path, convert: Callable[[SampleRecord, int], T]) -> Iterator[T]:
    """`convert` also gets the line's offset in bytes. If it fails, the error names the line."""
    offset = number = 0
    try:
        # As bytes, so that only a newline ends a line, and never U+2028.
        with path.open("rb") as lines:
            for line in lines:
                number += 1
                if line.strip():
                    yield convert(_parse_sample(line), offset)
                offset += len(line)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from error
    except SHAPE_ERRORS as error:
        reason = f"{type(error).__name__}: {error}"  # a repr may hold the whole line
        raise UsageError(f"{path}:{number}: not a line of samples ({reason}).") from error


def sample_at(path: Path, offset: int) -> SampleRecord:
    """A line that `map_samples` has already checked."""
    with path.open("rb") as lines:
        lines.seek(offset)
        return cast(SampleRecord, json.loads(lines.readline()))


def _parse_sample(line: bytes) -> SampleRecord:
    sample: SampleRecord = json.loads(line)
    if sample.get("format_version", 0) > SAMPLES_VERSION:
        raise ValueError("a later release wrote it; upgrade to read it")
    if problems := _problems(SampleRecord, without_metrics(sample)):
        raise ValueError(problems[0][1])
    return sample


def known_runs() -> list[RunRecord]:
    """Oldest first. A run whose files were deleted or moved is left out."""
    records = []
    for path in (home() / "run-index").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            records.append(RunRecord(**json.loads(path.read_bytes(), object_hook=_read_function)))
    return sorted((r for r in records if Path(r.results_file).exists()), key=lambda r: r.date)


def remember_run(record: RunRecord) -> None:
    try:
        with write_atomically(home() / "run-index" / f"{uuid.uuid4().hex}.json") as file:
            file.write(json.dumps(vars(record), default=_write_function).encode())
    except OSError as error:
        notify("run_not_listed", error=error)


def discard_run(saved: SavedRun) -> None:
    """The results file goes first, since it marks the others as whole."""
    for file in (saved.path, *saved.samples.values()):
        file.unlink(missing_ok=True)


def _write_function(value: Any) -> Any:
    if not isinstance(value, FunctionRef):
        return str(value)
    return {"!function": value.name, "folder": str(value.folder), "arguments": value.arguments}


def _read_function(stored: dict[str, Any]) -> Any:
    if "!function" not in stored:
        return stored
    return FunctionRef(stored["!function"], Path(stored["folder"]), stored["arguments"])


_RIGHT_OR_WRONG = ("acc", "acc_norm", "em", "exact_match")
# For files that can't record a task's `question_pool`: upstream's, and those of 0.5.0.
_OLDER_POOLS = {"Idavidrein/gpqa": "gpqa"}
_OLDER_DIRECTIONS = {
    **dict.fromkeys((*_RIGHT_OR_WRONG, "f1", "mcc", "mc1", "mc2", "bleu", "chrf"), True),
    **dict.fromkeys(("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte"), False),
    "ter": False,
}


def _with_older_keys_filled(found: dict[str, Any]) -> dict[str, Any]:
    """Upstream's older files lack the model's name, the shots and the metrics' directions."""
    from lm_eval.results.summary import model_name

    config = _mapping(found.get("config")) or _mapping(found.get("config_general"))
    rows = {name: _with_filter_names(_mapping(row)) for name, row in found["results"].items()}
    configs, arguments = _mapping(found.get("configs")), as_arguments(config.get("model_args"))
    missing = {
        "model_name": config.get("model_name")
        or model_name(str(config.get("model") or ""), _mapping(arguments)),
        "n-shot": dict.fromkeys(rows, config.get("num_fewshot")),
        "higher_is_better": {name: _directions(_mapping(configs.get(name))) for name in rows},
    }
    return {**missing, **found, "results": rows}


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _with_filter_names(row: dict[str, Any]) -> dict[str, Any]:
    """Before upstream's 0.4, a score had no filter's name, and a row no count of documents."""
    if any("," in cell for cell in row) or row.keys() & {"alias", "sample_len"}:
        return row
    scores = {re.sub("^ppl(?=_stderr|$)", "perplexity", k) + ",none": v for k, v in row.items()}
    # A share and its standard error give away the number of documents.
    for metric in _RIGHT_OR_WRONG:
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):
            size = float(row[metric] * (1 - row[metric]) / row[f"{metric}_stderr"] ** 2 + 1)
            if math.isclose(size, round(size), abs_tol=1e-3):
                return {**scores, "sample_len": round(size)}
    return {**scores, "sample_len": None}


def _directions(task: Mapping[str, Any]) -> dict[str, Any]:
    listed = task.get("metric_list")
    entries = list(map(_mapping, listed)) if isinstance(listed, list) else []
    own = {str(e.get("metric")): e["higher_is_better"] for e in entries if "higher_is_better" in e}
    return _OLDER_DIRECTIONS | own
