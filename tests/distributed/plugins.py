"""Models that die, fail or wait for one another. Files in the working folder say when."""

import logging
import os
import signal
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

from lm_eval.api.registry import register_model
from lm_eval.core.backend import LM
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, Request, RequestId, ToolCall
from lm_eval.models.dummy import DummyLM


def is_first_to(name):
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def note(name, line):
    with Path(name).open("a") as file:
        file.write(f"{line}\n")


@register_model("troubled")
class Troubled(DummyLM):
    """The dummy's replies and identity, until its `trouble` begins."""

    def __init__(self, trouble=None, **ignored):
        self._trouble = trouble

    def stream(self, requests):
        logging.getLogger("lm_eval.plugin").warning("A word from the model.")
        for request, reply in super().stream(requests):
            self._before(request)
            yield request, reply

    def _before(self, request):
        is_marked = request.id[:2] == ("choose", 5)
        if self._trouble == "always_dies" or (self._trouble == "dies" and is_marked):
            os.kill(os.getpid(), signal.SIGKILL)
        if self._trouble == "refuses" and is_marked:
            raise UsageError("The model refuses this.")
        if self._trouble == "rank_1_crashes":
            if os.environ["RANK"] == "1":
                raise ZeroDivisionError("in the model")
            time.sleep(0.05)


def lengths(requests):
    return [-float(len("".join(map(str, request.args)))) for request in requests]


@register_model("listwise")
class Listwise(LM):
    """Written for upstream. Its replies depend on the request alone."""

    def __init__(self, **ignored):
        note("built", os.getpid())

    def loglikelihood(self, requests):
        return [(value, False) for value in lengths(requests)]

    def loglikelihood_rolling(self, requests):
        return lengths(requests)

    def generate_until(self, requests):
        return [request.doc["a"] + request.args[0][:4] for request in requests]

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return "|".join(turn["content"] for turn in chat_history)

    def chat_template(self, chat_template=False):
        return "bars"


@register_model("observer")
class Observer(Listwise):
    """Notes what a worker finds around it."""

    def generate_until(self, requests):
        for table in ("tcp", "tcp6"):
            for row in Path(f"/proc/net/{table}").read_text().splitlines()[1:]:
                _, local, _, state, *_ = row.split()
                if state == "0A":
                    note("listening", local.partition(":")[0])
        note("surroundings", f"{Path.home()} {os.environ['OMP_NUM_THREADS']}")
        return super().generate_until(requests)


class Collective(Listwise):
    """Goes wrong unless the ranks of its process group make matching calls."""

    def __init__(self, rank=0, world_size=1):
        self._rank, self._world_size = rank, world_size
        self.answered = 0

    def loglikelihood(self, requests):
        return super().loglikelihood(self._in_step(requests))

    def loglikelihood_rolling(self, requests):
        return super().loglikelihood_rolling(self._in_step(requests))

    def generate_until(self, requests):
        return super().generate_until(self._in_step(requests))

    def _in_step(self, requests):
        from torch import distributed

        asked = [request.args[0] for request in requests]
        everyones = [None] * distributed.get_world_size()
        distributed.all_gather_object(everyones, asked if self.world_size == 1 else len(asked))
        assert everyones[0] == everyones[1]
        self.answered += len(requests)
        return requests


class Thinker(Collective):
    """It reasons about one document, and so meets a stop in one rank alone."""

    def generate_until(self, requests):
        texts = super().generate_until(requests)
        for i, request in enumerate(requests):
            thought = "<think>\n\n</think>" if request.doc_id == 1 else ""
            texts[i] = (thought + texts[i]).split(request.args[1]["until"][0])[0]
        return texts


@register_model("collective")
class OwnGroup(Collective):
    def __init__(self):
        from torch import distributed

        super().__init__()
        distributed.init_process_group("gloo")


@register_model("counting")
class Counting(DummyLM):
    """Counts its requests, and how often it would have loaded its weights."""

    def __init__(self, **ignored):
        self._is_loaded, self._counts = False, Counter()

    def stream(self, requests):
        self._counts.update(loads=int(not self._is_loaded), requests=len(requests))
        self._is_loaded = True
        for answered in super().stream(requests):
            time.sleep(0.02)  # so that every copy gets a share
            yield answered

    def get_execution_info(self):
        return dict(self._counts)

    def close(self):
        self._is_loaded = False


@register_model("shopper")
class Shopper(DummyLM):
    """Buys a pear at each of three steps, and notes the process in which it did."""

    def render_with_tools(self, chat, tools, *, template, now):
        return chat

    def stream(self, requests):
        note("shoppers", os.getpid())
        while len(set(Path("shoppers").read_text().split())) < 2:  # so that each gets a share
            time.sleep(0.02)
        for request in requests:
            assert request.keeps_prompt
            call = ToolCall(
                None, request.tools[0]["name"], f'{{"count": 1, "note": "{os.getpid()}"}}'
            )
            yield request, Reply("Done.", tool_calls=(call,) if request.id.position < 3 else ())


def stream_often(backend, stop_early=False):
    """The execution info once two copies have worked, after two more calls, and after a close."""
    calls = count()

    def stream():
        task = f"call {next(calls)}"
        requests = [Request(RequestId(task, i), "loglikelihood", task, str(i)) for i in range(20)]
        if stop_early:
            with closing(backend.stream(requests[::-1])) as unfinished:
                next(unfinished)
        assert dict(backend.stream(requests)) == dict(DummyLM().stream(requests))
        return backend.get_execution_info()

    while len((first := stream())["replicas"]) < 2:
        pass
    stream()
    later = stream()
    backend.close()
    return [first, later, stream()]
