"""A backend stays open from its first stream until `close`."""

import asyncio
import gc
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from lm_eval.core.errors import EvalError
from lm_eval.models.remote.client import RateLimiter
from tests.models.remote.asking import ask, ask_one, backend, generating, numbered
from tests.models.remote.server import Say, error, serve
from tests.support import notices


def api_threads():
    return {thread for thread in threading.enumerate() if thread.name == "lm_eval-api"}


def client_port(call):
    return str(call.request.transport.get_extra_info("peername")[1])


def test_rounds_share_one_thread_and_connection_until_close():
    others = api_threads()
    with serve(client_port) as server:
        model = backend(server)
        assert not api_threads() - others
        ports = {ask_one(model).value for _ in range(3)}
        (thread,) = api_threads() - others
        assert len(ports) == 1
        model.close()
        model.close()
        assert not thread.is_alive()
        assert ask_one(model).value not in ports


def test_a_lowered_concurrency_lasts_until_close():
    def respond(call):
        is_limited = call.prompt == "first" and call.attempt < 2
        return error(429, "Slow down") if is_limited else Say("7", delay=0.3)

    def most_at_once():
        ask(model, numbered(6))
        return max(call.in_flight for call in server.calls[-6:])

    with serve(respond) as server:
        model = backend(server, num_concurrent=16)
        ask_one(model, "first")
        assert most_at_once() <= 3
        model.close()
        assert most_at_once() > 3


def test_requests_per_minute_holds_across_rounds():
    with serve() as server:
        model, started = backend(server, requests_per_minute=600), time.perf_counter()
        for _ in range(4):
            ask_one(model)
    assert server.calls[-1].at - started >= 0.3


def test_a_round_works_after_one_that_failed_or_was_dropped():
    said = {"spent": error(429, "No.", "insufficient_quota"), "slow": Say("7", delay=600)}
    with serve(lambda call: said.get(call.prompt, "7")) as server:
        model = backend(server, num_concurrent=3)
        with pytest.raises(EvalError, match="quota"):
            ask_one(model, "spent")
        for _ in range(3):
            stream = model.stream(generating("q", "slow", "slow"))
            next(stream)
            stream.close()
        assert [reply.value for reply in ask(model, numbered(5))] == ["7"] * 5


def test_a_request_cancelled_as_its_turn_comes_gives_its_slot_back():
    async def run():
        limiter = RateLimiter(1, None)
        async with limiter:
            waiting = asyncio.create_task(limiter.__aenter__())
            await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
        return limiter.in_flight

    assert asyncio.run(run()) == 0


def test_two_streams_may_be_open_at_once():
    with serve(lambda call: call.prompt) as server:
        model = backend(server, num_concurrent=2)
        for request, reply in model.stream(numbered(5)):
            assert (reply.value, ask_one(model, "inner").value) == (request.prompt, "inner")


def test_a_stream_whose_backend_was_closed_says_so():
    with serve() as server:
        model = backend(server, num_concurrent=2)
        stream = model.stream(numbered(9))
        next(stream)
        model.close()
        with pytest.raises(EvalError, match="was closed"):
            list(stream)


def test_a_warning_is_given_once_in_all_rounds(caplog):
    with serve(lambda call: "7" if call.number % 2 else error(500, "oops")) as server:
        model = backend(server, "anthropic-chat", num_concurrent=1)
        for _ in range(2):
            ask(model, generating("q", draws=2, do_sample=True, temperature=1))
    expected = ["api_model_samples_its_own_way", "api_call_retried", "api_repeats_all_equal"]
    assert notices(caplog) == expected


def test_a_larger_budget_works_after_reasoning_ran_out_of_tokens():
    def respond(call):
        text, finish = ("7", "stop") if call.body["max_tokens"] > 100 else ("", "length")
        return Say(text, reasoning="Hm.", finish=finish)

    with serve(respond) as server:
        model = backend(server, num_concurrent=4)
        with pytest.raises(EvalError, match="ran out of tokens"):
            ask(model, numbered(60, max_gen_toks=20))
        assert {reply.value for reply in ask(model, numbered(60, max_gen_toks=8192))} == {"7"}


def test_an_open_backend_can_be_pickled():
    with serve() as server:
        model = backend(server)
        ask_one(model)
        assert ask_one(pickle.loads(pickle.dumps(model))).value == "7"


def test_a_forgotten_backend_leaves_no_thread():
    others = api_threads()
    with serve() as server:
        ask_one(backend(server))
        gc.collect()
    for thread in api_threads() - others:
        thread.join(30)
        assert not thread.is_alive()


def test_an_unclosed_backend_neither_hangs_nor_warns_at_exit():
    script = """
import gc, os, sys, warnings
from lm_eval.models import MODELS
from tests.models.remote.asking import ask_one, numbered
idle, busy = (MODELS.get("api")(base_url=sys.argv[1]) for _ in range(2))
print(ask_one(idle).value, flush=True)
stream = busy.stream(numbered(9))
next(stream)
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
if not (child := os.fork()):
    print(ask_one(idle).value, flush=True)
    gc.collect()  # it must leave the parent's connections alone
    os._exit(0)
os.waitpid(child, 0)
print(ask_one(idle).value)
"""
    with serve(lambda call: Say("7", delay=0 if call.prompt in ("q", "q0") else 600)) as server:
        command = [sys.executable, "-W", "default::ResourceWarning", "-c", script, server.url]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=120
        )
    assert (done.stdout.split(), done.stderr, done.returncode) == (["7"] * 3, "", 0)
