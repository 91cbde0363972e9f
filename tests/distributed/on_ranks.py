"""What each of two ranks does with the Python API, and then with the command line."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from torch import distributed

from lm_eval import simple_evaluate
from lm_eval.cli import main
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import EvalError
from lm_eval.distributed import open_backend, ranks_of_call
from lm_eval.runner import loop
from tests.distributed.plugins import Collective, Listwise, Thinker, stream_often

RANK = int(os.environ["RANK"])
TASKS = sys.argv[1]


def call(model, **options):
    try:
        # An odd number of documents, so that two shares can't be equal without padding.
        results = simple_evaluate(model, tasks=TASKS, limit=7, **options)
    except EvalError as error:
        return {"error": type(error).__name__, "message": str(error)}
    replies = results and {
        task: [row["resps"] for row in rows] for task, rows in results["samples"].items()
    }
    return {"replies": replies, "answered": getattr(model, "answered", None)}


def command(words, tasks=TASKS):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(["--tasks", tasks, *words.split()])
    return {"status": status, "out": out.getvalue(), "err": err.getvalue()}


def many_streams(**options):
    run = RunConfig(model="counting")
    with ranks_of_call(run, None) as ranks:
        if ranks.leads:
            return stream_often(open_backend(run, None, ranks), **options)
        return ranks.serve(run, None)


class Declared(Collective):
    ranks_in_step = True


def scenarios():
    yield "by_name", call("dummy")
    yield "by_name_alone", call("dummy", workers=1)
    yield "many_streams", many_streams()
    yield "stopped_early", many_streams(stop_early=True)
    yield "different_models", call("dummy", model_args={"checkpoint": RANK})
    yield "usage_error", command("-M troubled -a trouble=refuses")
    yield "crash", command("-M troubled -a trouble=rank_1_crashes --fresh")
    yield "resumed", command("-M troubled -o resumed")
    yield "episodes", command("-M shopper -o episodes", tasks="toy.yaml")
    yield "unknown_task", command("-M dummy --tasks no_such_task")
    yield "own_group", command("-M collective -o own_group")
    yield "group_is_left", distributed.is_initialized()

    distributed.init_process_group("gloo", f"file://{Path.cwd()}/group", rank=RANK, world_size=2)
    if RANK == 0:
        yield "rank_zero_only", call(Listwise())
    yield "undeclared", call(Collective())
    yield "declared", call(Declared())
    yield "data_parallel", call(Collective(RANK, 2))
    yield "one_reasons", call(Thinker(RANK, 2))
    yield "wrong_ranks", call(Collective(0, 2))
    if RANK == 0:
        with patch("lm_eval.distributed.ranks.CONNECT_SECONDS", 0.2):
            yield "stood_up", call(Collective(0, 2))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    loop._THREAD_SECONDS = 60  # so that a busy machine splits no batch of episodes
    Path(f"rank{RANK}.json").write_text(json.dumps(dict(scenarios())))
