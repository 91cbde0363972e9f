"""Runs of scripted models, and a voting server on them."""

import json
import threading
from contextlib import contextmanager

from lm_eval.analysis import load_runs
from lm_eval.arena import VotesFile
from lm_eval.arena.pairs import gather
from lm_eval.arena.voting import BallotBox, VotingServer
from lm_eval.config.run import RunConfig
from lm_eval.extensions import extensions_for
from lm_eval.results.write import RunFiles
from lm_eval.runner.run import run_evaluation
from lm_eval.saved_options import list_run
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import select
from tests.support import Scripted

SPEAKERS = {
    "wordy-model": lambda request: f"A good long reply to {request.doc['q']}.",
    "terse-model": lambda request: f"Bad: {request.doc['q']}",
}


def save_run(folder, tasks, name, script, **options):
    """The results file of a run under `folder`/runs."""
    run = RunConfig(model=name, tasks=tasks, name=name, output_path=folder / "runs", **options)
    selection, files = select(run.tasks, TaskIndex([])), RunFiles(run.output_path, name, None)
    results = run_evaluation(selection, run, extensions_for(run), files, model=Scripted(script))
    list_run(results, run, files.path)
    return files.path


def save_runs(folder, tasks, speakers=SPEAKERS, **options):
    return [str(save_run(folder, tasks, *speaker, **options)) for speaker in speakers.items()]


def ballot_box_of(runs, votes):
    return BallotBox(gather(load_runs(runs)), VotesFile(votes))


@contextmanager
def serving(runs, votes, token=None):
    with VotingServer(ballot_box_of(runs, votes), "127.0.0.1", 0, token) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
