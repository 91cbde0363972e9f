"""Waits are checked from below only, so that a busy machine can't fail them."""

import asyncio
import random
import threading
import time

import pytest

from lm_eval.core.errors import EvalError
from tests.models.remote.asking import ask, ask_one, backend, numbered
from tests.models.remote.server import Say, error, serve


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def gathering(count):
    """Answers the first call at once, and the others only when `count` are waiting."""
    full = asyncio.Event()

    async def respond(call):
        if call.in_flight >= count:
            full.set()
        if call.number:
            await asyncio.wait_for(full.wait(), 30)
        return "7"

    return respond


@pytest.mark.parametrize(("arguments", "expected"), [({}, 64), ({"num_concurrent": 5}, 5)])
def test_requests_run_concurrently_up_to_the_limit(arguments, expected):
    with serve(gathering(expected)) as server:
        model = backend(server, **arguments)
        ask(model, numbered(150))
    assert max(call.in_flight for call in server.calls) == expected
    assert model.get_execution_info()["concurrency"] == expected


def test_retry_after_holds_back_every_request_and_is_not_latency():
    def respond(call):
        return error(429, "Slow down", retry_after=1.2) if call.number == 0 else "7"

    with serve(respond) as server:
        model = backend(server, max_retries=1)
        replies = ask(model, numbered(4))
    assert [reply.value for reply in replies] == ["7"] * 4
    assert all(call.at - server.calls[0].at >= 1.2 for call in server.calls[1:])
    assert replies[0].timing.with_retries - replies[0].timing.latency >= 1.2
    assert all(reply.timing.with_retries == reply.timing.latency for reply in replies[1:])
    assert model.get_execution_info()["rate_limited"] == 1


def test_concurrency_falls_under_a_rate_limit_and_rises_after_it():
    def respond(call):
        if call.number < 150 and call.in_flight > 3:
            return error(429, "Too many at once")
        return Say("7", delay=0.01 if call.number < 150 else 0.05)

    with serve(respond) as server:
        replies = ask(backend(server, num_concurrent=16), numbered(400))
    assert all(reply.value == "7" for reply in replies)
    assert len(server.calls) < 460
    assert max(call.in_flight for call in server.calls[60:150]) <= 5
    assert max(call.in_flight for call in server.calls[250:]) > 8


def test_a_rate_limit_that_never_lifts_stops_the_run():
    with serve(lambda call: error(429, "Slow down", retry_after=0.01)) as server:
        model = backend(server, num_concurrent=8, max_retries=2)
        with pytest.raises(EvalError, match=r"rate limit lets nothing through|stopped answering"):
            ask(model, numbered(1000))
    assert len(server.calls) < 200


def test_requests_per_minute_spaces_the_requests():
    with serve() as server:
        started = time.perf_counter()
        ask(backend(server, requests_per_minute=1200), numbered(6))
    assert all(call.at - started >= 0.05 * call.number for call in server.calls)


def test_a_busy_caller_neither_inflates_latency_nor_lets_unsaved_replies_pile_up():
    with serve() as server:
        stream = backend(server, num_concurrent=3).stream(numbered(20))
        next(stream)
        wait_until(lambda: len(server.calls) == 3)
        time.sleep(1)
        assert len(server.calls) == 3
        assert max(reply.timing.latency for _, reply in stream) < 1


def test_an_interrupt_hands_over_the_replies_already_received():
    with serve() as server:
        stream = backend(server, num_concurrent=3).stream(numbered(20))
        received = [next(stream)]
        wait_until(lambda: len(server.calls) == 3 and not server.in_flight)
        time.sleep(0.3)
        received.append(stream.throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            received.extend(stream)
    assert sorted(request.prompt for request, _ in received) == ["q0", "q1", "q2"]


def test_closing_the_stream_drops_the_requests_in_flight():
    threads = set(threading.enumerate())
    with serve(lambda call: Say("7", delay=600 if call.number else 0)) as server:
        model = backend(server, num_concurrent=4)
        stream = model.stream(numbered(20))
        next(stream)
        wait_until(lambda: server.in_flight == 3)
        stream.close()
        wait_until(lambda: server.in_flight == 0)
        model.close()
    assert len(server.calls) == 4
    assert set(threading.enumerate()) <= threads


def test_it_works_inside_a_running_event_loop():
    async def notebook_cell(server):
        return ask_one(backend(server)).value

    with serve() as server:
        assert asyncio.run(notebook_cell(server)) == "7"


def test_retries_leave_the_global_random_generator_alone():
    with serve(lambda call: "7" if call.attempt else error(500, "oops")) as server:
        state = random.getstate()
        ask_one(backend(server))
        assert random.getstate() == state
