"""Checks one task. With its data, the verdict is that of the code that plans a run."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from lm_eval.config import UNKNOWN_KEY
from lm_eval.config.loader import Key, Problem, Source
from lm_eval.config.rubric import rubric_of_entry
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import Notice
from lm_eval.core.records import Doc
from lm_eval.data.downloads import use_mirrored_nltk_data
from lm_eval.data.loading import DataLoader
from lm_eval.data.questions import name_rows
from lm_eval.data.splits import take_rows
from lm_eval.episodes.setup import check_episodes
from lm_eval.scoring.metrics import metric_entries, metric_name
from lm_eval.task.documents import Documents, check_split_name, load_splits
from lm_eval.task.plan import TaskPlan, plan_task
from lm_eval.task.reader import (
    BAD_TARGET,
    KNOWN_BAD_TARGET,
    NULL_TARGET,
    AnswerKey,
    DocField,
    DocReader,
    list_of_choices,
)
from lm_eval.task.scores import Reported
from lm_eval.task.selection import TaskSpec
from lm_eval.task.settings import import_functions
from lm_eval.validation.static import TEMPLATE_KEYS, Findings, FunctionChecker, WrittenTask

_PRINTED_COLUMN = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_SPLIT_KEYS = ("test_split", "validation_split", "training_split", "fewshot_split")
_DATA_KEYS = {"dataset_path", "dataset_name", "dataset_kwargs", "custom_dataset", "process_docs"}


class TaskChecker:
    def __init__(self, run: RunConfig, *, with_data: bool) -> None:
        # No reply is scored, so no code of a model's runs.
        self._run = run.model_copy(update={"confirm_run_unsafe_code": True, "no_sandbox": True})
        self._with_data, self._loader, self._functions = with_data, DataLoader(), FunctionChecker()
        use_mirrored_nltk_data()

    def check(self, spec: TaskSpec, findings: Findings) -> tuple[Reported | None, TaskPlan | None]:
        """Returns what the task would report, and its plan, as far as they could be made."""
        if "class" in spec.settings.values:  # it may have any keys
            self._functions.check(spec.settings, findings)
            plan = self._check_data(spec, None, findings)
            return Reported.by(plan.task) if plan else None, plan
        task, plan = WrittenTask(spec.name, spec.settings, findings), None
        config, source = task.config, task.source
        task.check(self._functions.check(task.settings, findings))
        if config.doc_to_audio:
            cause = "no backend takes audio, so this task can't be run."
            findings.errors.append(source.problem("doc_to_audio", cause))
        else:
            plan = self._check_data(spec, task, findings)
        # After the data, since planning a run doesn't read rubrics.
        for position, entry in enumerate(config.metric_list or ()):
            if entry.is_judged:
                with findings.collect():
                    rubric_of_entry(entry, source, position, imports=False)
        if plan:
            return Reported.by(plan.task), plan
        metrics = list(map(metric_name, metric_entries(config)))
        filters = [pipeline.name for pipeline in config.filter_list or ()] or ["none"]
        return None if task.broken else Reported(metrics, filters, config.draws), None

    def plan(self, spec: TaskSpec) -> TaskPlan:
        """Take the steps of a run that need no model."""
        plan = plan_task(spec, self._run, self._loader)
        check_episodes(plan)
        return plan

    def _check_data(
        self, spec: TaskSpec, task: WrittenTask | None, findings: Findings
    ) -> TaskPlan | None:
        if not self._with_data:
            return None
        refusal, plan = Findings(), None
        with refusal.collect():
            plan = self.plan(spec)
        if plan:
            # A run would go ahead, so what else we found lies in a part that it doesn't use.
            findings.warnings, findings.errors = findings.warnings + findings.errors, []
            _check_plan(plan, findings)
            return plan
        if task:
            with refusal.collect():
                self._check_refused(task, refusal)
        for problem in refusal.errors:
            if not any(_is_same_mistake(known, problem) for known in findings.errors):
                findings.errors.append(problem)
        return None

    def _check_refused(self, task: WrittenTask, findings: Findings) -> None:
        """Tries each split and template of a task that a run refuses at its first mistake."""
        source, seed = task.source, self._run.seed.python
        metadata = {**task.config.metadata, **self._run.metadata}
        values = {"task": task.config.task, "metadata": metadata}
        for key in task.config.model_fields_set - values.keys():
            with suppress(UsageError):
                written = task.settings.values[key]
                values[key] = import_functions(written, {**metadata, "random_seed": seed})
        config = TaskConfig.model_validate(values)
        unusable = task.broken | (task.config.model_fields_set - values.keys())
        if unusable & _DATA_KEYS or "dataset_path" in config.missing_keys:
            return
        random.seed(seed)
        splits = load_splits(config, source, self._loader)
        named: dict[Key, str | None] = {key: getattr(config, key) for key in _SPLIT_KEYS}
        named["fewshot_config", "split"] = config.fewshot_config.split
        for place, name in named.items():
            if name:
                with findings.collect():
                    check_split_name(name, splits, source, place)
        if splits and config.evaluated_split not in list(map(str, splits)):  # guess which was meant
            config = config.model_copy(update={"test_split": str(list(splits)[-1])})
        split = Documents(config, source, splits, seed).evaluated
        docs = take_rows(split, range(len(split)))
        for key in TEMPLATE_KEYS:
            with findings.collect():
                _check_field(config, source, key, docs)
        with suppress(UsageError):  # its mistakes were reported just now, key by key
            reader = DocReader(config, source, docs[0])
            if "process_results" not in unusable and not reader.target.misspelling:
                _check_targets(dict(enumerate(map(reader.answer_key, docs))), reader, findings)


def _check_plan(plan: TaskPlan, findings: Findings) -> None:
    """Finds what a run would only warn of, or not mention."""
    config, source = plan.task.config, plan.task.source
    for caveat, doc_ids in plan.samples.caveats.items():
        if caveat not in (*CORRECTIONS, BAD_TARGET, KNOWN_BAD_TARGET, NULL_TARGET):
            cause = f"{Notice(caveat)} ({name_rows(doc_ids)})."
            findings.warnings.append(Problem(cause, source.path, key=config.task))
    _check_targets({e.doc_id: e.key for e in plan.samples}, plan.task.reader, findings)
    docs = {example.doc_id: example.doc for example in plan.samples}
    findings.warnings += _constant_words(config, source, plan.samples.first.doc)
    findings.warnings += _empty_cells(config, source, docs)


def _check_field(config: TaskConfig, source: Source, key: str, docs: Sequence[Doc]) -> None:
    convert = list_of_choices if key == "doc_to_choice" else str
    field = DocField(getattr(config, key), docs[0], source, key, convert)
    if _varies_by_document(config, key) and field.misspelling:
        raise field.error(f"there is no column {field.spec!r}. {field.misspelling}")
    for doc in docs:
        field(doc)


def _check_targets(keys: Mapping[int, AnswerKey], reader: DocReader, findings: Findings) -> None:
    config, source = reader.config, reader.source
    if config.process_results or config.needs_no_target:
        return
    bad = [row for row, key in keys.items() if reader.target_problem(key)]
    if rows := [row for row in bad if row not in config.known_bad_targets]:
        cause = f"the target is missing in {name_rows(rows)}."
        if (first := keys[rows[0]]).choices is not None:
            cause = (
                f"the target names none of the choices in {count(len(rows), 'row')} "
                f"({some_of(rows)}). Row {rows[0]} has the target {first.target!r:.60} and the "
                f"choices {list(first.choices)!r:.120}. A target is a choice's text, or its index "
                "from 0."
            )
        fix = "If the data is at fault, list the rows under known_bad_targets."
        findings.errors.append(source.problem("doc_to_target", f"{cause} {fix}"))
    blank = [row for row, key in keys.items() if key.choices is None and key.target in ("", [])]
    # A task may have no targets at all, and a corpus may have empty lines.
    if 0 < len(blank) < len(keys) and config.output_type != "loglikelihood_rolling":
        cause = f"the target is empty in {name_rows(blank)}."
        findings.warnings.append(source.problem("doc_to_target", cause))
    if fine := [row for row in config.known_bad_targets if row not in bad]:
        cause = f"nothing is wrong with the target of {name_rows(fine)}. Remove it from this list."
        findings.warnings.append(source.problem("known_bad_targets", cause))


def _constant_words(config: TaskConfig, source: Source, doc: Doc) -> Iterator[Problem]:
    """A bare word that names no column is the same text for every document."""
    for key in TEMPLATE_KEYS:
        field = DocField(getattr(config, key), doc, source, key)
        is_word = field.is_template and field.spec.isidentifier()
        if field.misspelling or (is_word and _varies_by_document(config, key)):
            cause = f"{field.spec!r} is not a column, so every document gets this very text."
            hint = field.misspelling or f"The columns are {', '.join(map(repr, doc))}."
            yield source.problem(key, f"{cause} {hint}")


def _empty_cells(config: TaskConfig, source: Source, docs: Mapping[int, Doc]) -> Iterator[Problem]:
    """Jinja prints a null as `None`, with no complaint."""
    for key, spec in (("doc_to_text", config.doc_to_text), ("doc_to_target", config.doc_to_target)):
        if isinstance(spec, str) and "{%" not in spec:  # an `if` may see to that itself
            for column in dict.fromkeys(_PRINTED_COLUMN.findall(spec)):
                if rows := [row for row, doc in docs.items() if doc.get(column, "") is None]:
                    cause = f"{column!r} is missing in {name_rows(rows)}, and is printed as 'None'."
                    yield source.problem(key, cause)


def _varies_by_document(config: TaskConfig, key: str) -> bool:
    return key == "doc_to_text" or (key == "doc_to_target" and not config.process_results)


def _is_same_mistake(known: Problem, other: Problem) -> bool:
    """A run may name the key of a mistake less exactly than the checks without data do."""
    if not (known.key and other.key) or known.cause.startswith(UNKNOWN_KEY):
        return known == other
    return known.path == other.path and f"{known.key}.".startswith(f"{other.key}.")
