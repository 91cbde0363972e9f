"""How often the held-out rows were looked at. Each look makes them a weaker check."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lm_eval.analysis.runs import Run
from lm_eval.core.format import count, some_of
from lm_eval.results.read import known_runs


def holdout_uses(runs: Sequence[Run], tasks: Sequence[str]) -> dict[str, str]:
    """A few sentences for each task that any of the runs gave a hold-out."""
    split = [task for task in tasks if any(_holdout(run, task) for run in runs)]
    if not split:
        return {}
    # A copy of a run's files is the same run.
    everyone = {_identity(run): run for run in (*_other_runs(), *runs)}
    return {task: " ".join(_uses(runs, list(everyone.values()), task)) for task in split}


def scored_holdout(run: Run, task: str) -> bool:
    return bool(run.lookup("configs", task, "metadata", "holdout", "used"))


def _holdout(run: Run, task: str) -> bool:
    return bool(run.section("configs", task, "metadata", "holdout"))


def _identity(run: Run) -> str:
    # Without the tasks' names, which change when runs on several files are loaded as one.
    scores = list(run.section("results").values())
    return repr([run.lookup("date"), run.model, run.lookup("run_name"), scores])


def _data_hash(run: Run, task: str) -> str:
    return str(run.lookup("configs", task, "metadata", "data_file", "sha256") or "")


def _other_runs() -> Iterator[Run]:
    for record in known_runs():
        path = Path(record.results_file)
        with suppress(OSError, ValueError):
            run = Run(json.loads(path.read_bytes()), {}, path)
            yield replace(run, label=str(run.lookup("run_name") or run.model))


def _uses(given: Sequence[Run], everyone: Sequence[Run], task: str) -> Iterator[str]:
    # Rows stay held out when their file grows, which keeps its name, or is renamed.
    hashes = {_data_hash(run, task) for run in given} - {""}
    same = [(r, t) for r in everyone for t in r.tasks if t == task or _data_hash(r, t) in hashes]
    users = [run.label for run, name in same if scored_holdout(run, name)]
    unsplit = [run.label for run, name in same if not _holdout(run, name)]
    shares = {run.number("configs", task, "metadata", "holdout", "share") for run in given}
    share = " or ".join(f"{100 * share:g}%" for share in sorted(filter(None, shares)))
    yield f"{share} of the rows are held out."
    here = [run.label for run in given if scored_holdout(run, task)]
    if len(here) == len(given):
        yield "These scores are of the held-out rows alone."
    else:
        yield f"Of these runs, {some_of(here) or 'none'} scored them."
    used = f"by {count(len(users), 'run')} ({some_of(users)})" if users else "by no run"
    yield f"Among these runs and those that this machine knows, they were scored {used}."
    if unsplit:
        yield (
            f"{count(len(unsplit), 'run')} without --holdout may have seen them too "
            f"({some_of(unsplit)})."
        )
