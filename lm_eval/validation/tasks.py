"""Checks one task. With its data, the verdict is that of the code that plans a run."""

import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lm_eval.config.loader import Key, Problem, Source
from lm_eval.config.rubric import rubric_of_entry
from lm_eval.config.run import RunConfig
from lm_eval.config.schema import UNKNOWN_KEY
from lm_eval.config.task import TaskConfig
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, some_of
from lm_eval.core.records import Doc
from lm_eval.data.downloads import use_mirrored_nltk_data
from lm_eval.data.splits import DataLoader, take_rows
from lm_eval.scoring.filters import Pipeline
from lm_eval.scoring.metrics import metric_entries, metric_name
from lm_eval.task.documents import Documents, load_splits
from lm_eval.task.index import BUNDLED, TaskIndex
from lm_eval.task.plan import TaskPlan, plan_task
from lm_eval.task.reader import BAD_TARGET, NULL_TARGET, DocField, DocReader, list_of_choices
from lm_eval.task.selection import TaskSpec
from lm_eval.task.settings import import_functions
from lm_eval.task.task import AnswerKey
from lm_eval.validation.static import (
    TEMPLATE_KEYS,
    Findings,
    Report,
    Salvaged,
    SourceReader,
    WrittenChecks,
    functions_in,
    salvage,
)


class Outline(NamedTuple):
    """As much of a task as the check of a group reads."""

    config: TaskConfig
    metrics: Collection[str]
    pipelines: Sequence[Pipeline]


class TaskChecker:
    def __init__(self, run: RunConfig, report: Report, *, with_data: bool) -> None:
        # No reply is scored, so no code of a model's runs.
        self._run = run.model_copy(update={"confirm_run_unsafe_code": True, "no_sandbox": True})
        self._report, self._with_data = report, with_data
        self._loader = DataLoader()
        self._readers: dict[tuple[Path, ...], SourceReader] = {}
        use_mirrored_nltk_data()

    def check(self, spec: TaskSpec, index: TaskIndex) -> Outline | None:
        findings = Findings()
        is_class = "class" in spec.settings.values  # its keys are its own affair
        task = None if is_class else salvage(spec.name, spec.settings, findings)
        registered = self._check_functions(spec, task, index, findings)
        if task:
            WrittenChecks(task, findings, registered).check()
        outline = _outline(task.config) if task and not task.broken else None
        if task and task.config.doc_to_audio:
            cause = "no backend takes audio, so this task can't be run."
            findings.warnings.append(spec.settings.source.problem("doc_to_audio", cause))
        elif self._with_data and (plan := self._check_data(spec, task, findings)):
            outline = Outline(plan.task.config, plan.task.metrics, plan.task.pipelines)
            self._report.example = self._report.example or plan
        if task:  # after the data, since planning a run doesn't read rubrics
            _check_rubrics(task, findings)
        self._report.add(findings, spec.name)
        is_valid = self._report.tasks.get(spec.name, True) and not findings.errors
        self._report.tasks[spec.name] = is_valid
        return outline

    def _check_functions(
        self, spec: TaskSpec, task: Salvaged | None, index: TaskIndex, findings: Findings
    ) -> frozenset[str]:
        """Gives the names that the task's modules register."""
        folders = (*reversed(index.include_paths), BUNDLED)
        if folders not in self._readers:
            self._readers[folders] = SourceReader(folders)
        reader, registered = self._readers[folders], frozenset[str]()
        settings = task.settings if task else spec.settings
        for key, function in functions_in(dict(settings.values)):
            with findings.collect(), settings.source.blame(key):
                registered |= reader.registered_by(function)
                reader.check(function)
        return registered

    def _check_data(
        self, spec: TaskSpec, task: Salvaged | None, findings: Findings
    ) -> TaskPlan | None:
        refusal, plan = Findings(), None
        with refusal.collect():
            plan = plan_task(spec, self._run, self._loader)
        if plan:
            # A run would go ahead, so what else we found lies in a part that it doesn't use.
            findings.warnings += findings.errors
            findings.errors = []
            check_plan(plan, findings)
            return plan
        if task:
            check_pieces(task, self._run, self._loader, refusal)
        for problem in refusal.errors:
            if not any(_covers(known, problem) for known in findings.errors):
                findings.errors.append(problem)
        return None


def _check_rubrics(task: Salvaged, findings: Findings) -> None:
    for position, entry in enumerate(task.config.metric_list or ()):
        if entry.is_judged:
            with findings.collect():
                rubric_of_entry(entry, task.settings.source, position, imports=False)


def _covers(known: Problem, other: Problem) -> bool:
    """Whether two wordings are of one mistake. The engine may name a key less exactly."""
    if not (known.key and other.key) or known.cause.startswith(UNKNOWN_KEY):
        return known == other
    return known.path == other.path and f"{known.key}.".startswith(f"{other.key}.")


def _outline(config: TaskConfig) -> Outline:
    pipelines = [Pipeline(pipeline.name) for pipeline in config.filter_list or ()]
    metrics = [metric_name(entry) for entry in metric_entries(config)]
    return Outline(config, metrics, pipelines or [Pipeline()])


_PRINTED_COLUMN = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_SPLIT_KEYS = ("test_split", "validation_split", "training_split", "fewshot_split")
_DATA_KEYS = frozenset(
    {"dataset_path", "dataset_name", "dataset_kwargs", "custom_dataset", "process_docs"}
)


def check_plan(plan: TaskPlan, findings: Findings) -> None:
    """What a run would only warn of, or not mention."""
    config, source = plan.task.config, plan.task.source
    for caveat, doc_ids in plan.samples.caveats.items():
        if caveat not in CORRECTIONS and not caveat.startswith((BAD_TARGET, NULL_TARGET)):
            cause = f"{caveat} ({_rows(doc_ids)})."
            findings.warnings.append(Problem(cause, source.path, key=config.task))
    if not (config.process_results or config.is_only_judged):
        keys = {example.doc_id: example.key for example in plan.samples}
        _check_targets(keys, config, source, findings)
    findings.warnings += _constant_words(config, source, plan.samples.first.doc)
    findings.warnings += _empty_cells(plan)


def check_pieces(task: Salvaged, run: RunConfig, loader: DataLoader, findings: Findings) -> None:
    """Try each split and template of a task that the engine refused at its first mistake."""
    source = task.settings.source
    config, unusable = _with_functions(task, run)
    if unusable & _DATA_KEYS or "dataset_path" in config.missing_keys:
        return
    with findings.collect():
        random.seed(run.seed.python)
        splits = load_splits(config, source, loader)
        present = _check_splits(config, source, list(map(str, splits)), findings)
        documents = Documents(present, source, splits, run.seed.python)
        docs = take_rows(documents.evaluated, range(len(documents.evaluated)))
        for key in TEMPLATE_KEYS:
            with findings.collect():
                _check_field(config, source, key, docs)
        # Its mistakes were reported just now, key by key.
        with suppress(UsageError):
            if not (
                config.process_results or config.is_only_judged or "process_results" in unusable
            ):
                reader = DocReader(config, source, docs[0], shots=False)
                if not reader.target.misspelling:
                    keys = dict(enumerate(map(reader.answer_key, docs)))
                    _check_targets(keys, config, source, findings)


def _with_functions(task: Salvaged, run: RunConfig) -> tuple[TaskConfig, set[str]]:
    """The config with its functions imported, and the keys for which that failed."""
    metadata = {**task.config.metadata, **run.metadata}
    values, unusable = {"task": task.config.task, "metadata": metadata}, set(task.broken)
    for key in task.config.model_fields_set - values.keys():
        try:
            for_functions = {**metadata, "random_seed": run.seed.python}
            values[key] = import_functions(task.settings.values[key], for_functions)
        except UsageError:
            unusable.add(key)
    return TaskConfig.model_validate(values), unusable


def _check_splits(
    config: TaskConfig, source: Source, known: list[str], findings: Findings
) -> TaskConfig:
    """Gives a config whose evaluated split exists, if the one that was meant can be guessed."""
    named: dict[Key, str | None] = {key: getattr(config, key) for key in _SPLIT_KEYS}
    named["fewshot_config", "split"] = config.fewshot_config.split
    for key, name in named.items():
        if name and name not in known:
            cause = f"there is no split {name!r}, only {', '.join(known)}."
            findings.errors.append(source.problem(key, cause + did_you_mean(name, known)))
    if config.evaluated_split in known or not known:
        return config
    return config.model_copy(update={"test_split": known[-1]})


def _check_field(config: TaskConfig, source: Source, key: str, docs: Sequence[Doc]) -> None:
    convert = list_of_choices if key == "doc_to_choice" else str
    field = DocField(getattr(config, key), docs[0], source, key, convert)
    is_read = key == "doc_to_text" or (key == "doc_to_target" and not config.process_results)
    if is_read and (hint := field.misspelling):
        raise field.error(f"there is no column {field.spec!r}. {hint}")
    for doc in docs:
        field(doc)


def _check_targets(
    keys: Mapping[int, AnswerKey], config: TaskConfig, source: Source, findings: Findings
) -> None:
    bad = {
        row: key
        for row, key in keys.items()
        if (key.target is None if key.choices is None else not key.golds)
    }
    if unknown := [row for row in bad if row not in config.known_bad_targets]:
        cause = _explain_bad_targets(unknown, bad[unknown[0]])
        fix = "If the data is at fault, list the rows under known_bad_targets."
        findings.errors.append(source.problem("doc_to_target", f"{cause} {fix}"))
    blank = [row for row, key in keys.items() if key.choices is None and key.target in ("", [])]
    # A task may have no targets at all, and a corpus may have empty lines.
    if 0 < len(blank) < len(keys) and config.output_type != "loglikelihood_rolling":
        cause = f"the target is empty in {_rows(blank)}."
        findings.warnings.append(source.problem("doc_to_target", cause))
    if fine := [row for row in config.known_bad_targets if row not in bad]:
        cause = f"nothing is wrong with the target of {_rows(fine)}. Remove it from this list."
        findings.warnings.append(source.problem("known_bad_targets", cause))


def _explain_bad_targets(rows: Sequence[int], first: AnswerKey) -> str:
    if first.choices is None:
        return f"the target is missing in {_rows(rows)}."
    return (
        f"the target names none of the choices in {count(len(rows), 'row')} ({some_of(rows)}). "
        f"Row {rows[0]} has the target {first.target!r:.60} and the choices "
        f"{list(first.choices)!r:.120}. A target is a choice's text, or its index from 0."
    )


def _constant_words(config: TaskConfig, source: Source, doc: Doc) -> Iterator[Problem]:
    """A bare word that names no column is the same text for every document."""
    for key in TEMPLATE_KEYS:
        field = DocField(getattr(config, key), doc, source, key)
        if not (field.is_template and field.spec.isidentifier()):
            continue
        cause = f"{field.spec!r} is not a column, so every document gets this very text."
        if hint := field.misspelling:
            yield source.problem(key, f"{cause} {hint}")
        elif key == "doc_to_text" or (key == "doc_to_target" and not config.process_results):
            yield source.problem(key, f"{cause} The columns are {', '.join(map(repr, doc))}.")


def _empty_cells(plan: TaskPlan) -> Iterator[Problem]:
    """Jinja prints a null as `None`, with no complaint."""
    for key in ("doc_to_text", "doc_to_target"):
        spec = getattr(plan.task.config, key)
        # A template with an `if` may see to that itself.
        is_plain = isinstance(spec, str) and "{%" not in spec
        for column in dict.fromkeys(_PRINTED_COLUMN.findall(spec)) if is_plain else ():
            if rows := [e.doc_id for e in plan.samples if e.doc.get(column, "") is None]:
                cause = f"{column!r} is missing in {_rows(rows)}, and is printed as 'None'."
                yield plan.task.source.problem(key, cause)


def _rows(rows: Sequence[int]) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {some_of(rows)}"
