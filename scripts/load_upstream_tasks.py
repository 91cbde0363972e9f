"""Loads every task, group and tag of upstream's release by name, and sorts the failures by cause.

A task loads if it can be selected, its settings are valid, its functions or its class import, its
templates compile, and its filters and metrics can be built. No data is loaded, and a metric of the
`evaluate` library is not fetched. A group or tag loads if it can be selected and all its tasks do.

    python scripts/load_upstream_tasks.py [PATTERN]
"""

import fnmatch
import re
import sys
from collections import defaultdict

from lm_eval.config.functions import describe
from lm_eval.config.loader import ConfigError
from lm_eval.config.run import RunConfig
from lm_eval.core.format import some_of
from lm_eval.scoring.filters import build_pipelines
from lm_eval.task import release
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import TaskSpec, select
from lm_eval.task.settings import effective_config, task_class
from lm_eval.validation.static import Findings, WrittenTask

RUN = RunConfig(confirm_run_unsafe_code=True)


def load(spec: TaskSpec) -> None:
    if "class" in spec.settings.values:  # making an object of it would load its data
        task_class(spec, {})
        return
    config, _ = effective_config(spec, RUN)
    build_pipelines(config, spec.settings.source)
    findings = Findings()
    WrittenTask(spec.name, spec.settings, findings).check(set())
    if findings.errors:
        raise ConfigError(findings.errors)


def cause_of(error: Exception) -> str:
    text = error.problems[0].cause if isinstance(error, ConfigError) else describe(error)
    text = re.sub(r"^!function \S+ ", "", text.replace(f"{release.folder()}/", ""))
    return " ".join(text.split())[:160]


def main(pattern: str = "*") -> int:
    ours, theirs = TaskIndex(), TaskIndex([release.fetch()], bundled=False)
    names = fnmatch.filter(theirs.names, pattern)
    tried: dict[str, str | None] = {}
    failures = defaultdict(list)

    def failure_of(spec: TaskSpec) -> str | None:
        if spec.name not in tried:
            try:
                load(spec)
                tried[spec.name] = None
            except Exception as error:
                tried[spec.name] = cause_of(error)
        return tried[spec.name]

    tasks = {
        name for name in names if name in theirs.entries and theirs.entries[name].kind == "task"
    }
    for name in sorted(names, key=lambda name: name not in tasks):
        try:
            cause = next(filter(None, map(failure_of, select([name], ours).tasks.values())), None)
        except ConfigError as error:
            cause = cause_of(error)
        if cause:
            failures[cause].append(name)

    for cause, failed in sorted(failures.items(), key=lambda item: -len(item[1])):
        print(f"{len(tasks & {*failed})} tasks, {len(failed)} names: {cause} [{some_of(failed)}]")
    loaded = {*names}.difference(*failures.values())
    print(f"Loaded {len(loaded & tasks):,} of {len(tasks):,} tasks,", end=" ")
    print(f"and {len(loaded):,} of {len(names):,} names with the groups and tags.")
    return int(len(loaded & tasks) < 0.99 * len(tasks))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
