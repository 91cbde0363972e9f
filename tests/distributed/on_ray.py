"""Runs commands in one process, on two Ray nodes if asked, and records how each ended."""

import io
import json
import os
import sys
from contextlib import ExitStack, closing, redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory

from ray.cluster_utils import Cluster

from lm_eval.cli import main
from lm_eval.config.run import RunConfig
from lm_eval.core.records import Message
from lm_eval.distributed import open_backend
from lm_eval.distributed.ray_cluster import kept_private
from lm_eval.runner import loop


def start_two_nodes(stack):
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    stack.enter_context(kept_private(Path(stack.enter_context(TemporaryDirectory()))))
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.add_node(**node)
    return cluster.address


def many_streams(address):
    # Not at the top, since another run imports that file by its path.
    from tests.distributed.plugins import stream_often

    plugins = ["tests.distributed.plugins"]
    run = RunConfig(model="counting", workers=2, ray_address=address, plugins=plugins)
    with closing(open_backend(run, None, None)) as backend:
        infos = stream_often(backend)
    run = run.model_copy(update={"model": "listwise", "workers": 1})
    with closing(open_backend(run, None, None)) as backend:
        backend.close()
        chat = Message("system", "a"), Message("user", "b")
        return {"infos": infos, "chat": backend.render_chat(chat, template=None, now=None)}


if __name__ == "__main__":
    loop._THREAD_SECONDS = 60  # so that a busy machine splits no batch of episodes
    outcomes = {}
    with ExitStack() as stack:
        address = start_two_nodes(stack) if sys.argv[1] == "cluster" else None
        for name, command in json.loads(sys.argv[2]).items():
            with redirect_stderr(io.StringIO()) as err:
                status = main([address if word == "ADDRESS" else word for word in command])
            outcomes[name] = {"status": status, "err": err.getvalue(), "pid": os.getpid()}
        if address:
            outcomes["many_streams"] = many_streams(address)
    Path("outcomes.json").write_text(json.dumps(outcomes))
