"""Checks one task. With its data, the verdict is that of the code that plans a run."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from lm_eval.config.problems import Problem
from lm_eval.config.rubric import rubric_of_entry
from lm_eval.config.run import RunConfig
from lm_eval.config.schema import UNKNOWN_KEY
from lm_eval.config.task import TaskConfig
from lm_eval.data.splits import DataLoader, use_mirrored_nltk_data
from lm_eval.scoring.filters import Pipeline
from lm_eval.scoring.metrics import metric_entries, metric_name
from lm_eval.task.index import BUNDLED, TaskIndex
from lm_eval.task.plan import TaskPlan, plan_task
from lm_eval.task.selection import TaskSpec
from lm_eval.task.validation.report import Findings, Report
from lm_eval.task.validation.rows import check_pieces, check_plan
from lm_eval.task.validation.salvage import Salvaged, salvage
from lm_eval.task.validation.sources import SourceReader
from lm_eval.task.validation.written import WrittenChecks, functions_in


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
