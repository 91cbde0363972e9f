"""Downloads ahead what a run's tasks need, by taking the steps of a run that need no model."""

from lm_eval.config.loader import ConfigError, Problem
from lm_eval.config.rubric import Download, rubric_of_entry
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError
from lm_eval.data.downloads import download, use_mirrored_nltk_data
from lm_eval.data.splits import DataLoader
from lm_eval.episodes.setup import check_episodes
from lm_eval.task.index import TaskIndex
from lm_eval.task.plan import TaskPlan, plan_task
from lm_eval.task.selection import select


def fetch_tasks(run: RunConfig, index: TaskIndex) -> int:
    """Returns the number of tasks. One that fails doesn't keep the others from being fetched."""
    # No reply is scored, so no code of a model's runs.
    run = run.model_copy(update={"confirm_run_unsafe_code": True, "no_sandbox": True})
    specs, loader, problems = select(run.tasks, index).tasks, DataLoader(), list[Problem]()
    use_mirrored_nltk_data()
    for spec in specs.values():
        try:
            plan = plan_task(spec, run, loader)
            check_episodes(plan)
            _fetch_rubrics(plan)
        except UsageError as error:
            problems += error.problems if isinstance(error, ConfigError) else [Problem(str(error))]
    if problems:
        raise ConfigError(problems)
    return len(specs)


def _fetch_rubrics(plan: TaskPlan) -> None:
    source = plan.task.source
    for position, entry in enumerate(plan.task.config.metric_list or ()):
        rubric = rubric_of_entry(entry, source, position) if entry.is_judged else None
        if rubric and isinstance(template := rubric.config.template, Download):
            download(template.url, template.sha256)
