import pytest

from lm_eval.core.backend import LM
from lm_eval.core.errors import EvalError, UsageError, flags
from lm_eval.core.files import home
from lm_eval.core.records import Message
from lm_eval.judging.panel import JudgeClient
from lm_eval.models import MODELS
from lm_eval.runner.client import Attempt, ModelClient, ParsedRequest
from tests.judging.bench import Bench, text_of
from tests.models.remote.server import error, serve


def numbers(*texts):
    return [ParsedRequest((Message("user", text),), int, "A number!") for text in texts]


def ask(requests, *, finished=False):
    with ModelClient("echo", {}, job="test") as model:
        results = model.ask_all(requests)
        model.finished = finished
    return [result.value for result in results]


def send(*texts_and_draws):
    attempts = [Attempt((Message("user", t),), 9, 1.0, draw=draw) for t, draw in texts_and_draws]
    with ModelClient("echo", {}, job="test") as model:
        return [reply.value for reply in model.respond(attempts)]


@pytest.fixture
def echo(monkeypatch):
    return Bench(monkeypatch).seat("echo", lambda text: text)


def test_no_retry_is_like_the_attempt_before(echo):
    assert ask(numbers("x")) == [None]
    assert [([turn.content for turn in r.prompt], r.generation.do_sample) for r in echo.asked] == [
        (["x"], False),
        (["x", "x", "A number!"], False),
        (["x\n\nA number!"], True),
    ]


def test_equal_attempts_share_a_reply_unless_their_draws_differ(echo):
    assert send(("1", 0), ("1", 0), ("1", 1), ("0", 0)) == ["1", "1", "1", "0"]
    assert len({request.seed for request in echo.asked}) == len(echo.asked) == 3


def test_a_rerun_in_any_order_asks_only_for_what_was_unreadable(echo):
    ask(numbers("1", "x", "2"))
    echo.asked.clear()
    assert ask(numbers("2", "1", "x"), finished=True) == [2, 1, None]
    assert {text_of(request)[0] for request in echo.asked} == {"x"}
    assert list((home() / "journal").iterdir()) == []


def test_sampled_replies_that_are_not_parsed_are_replayed_in_any_order(echo):
    assert send(("x", 0), ("y", 0)) == send(("y", 0), ("x", 0))[::-1] == ["x", "y"]
    assert len(echo.asked) == 2


def test_a_plugin_is_built_only_when_asked_and_gets_plain_text(monkeypatch):
    seen = []

    class Plugin(LM):
        loglikelihood = loglikelihood_rolling = None

        def __init__(self):
            seen.append("built")

        def generate_until(self, requests):
            seen.extend(request.args[0] for request in requests)
            return ["7"] * len(requests)

    monkeypatch.setitem(MODELS._registered, "plugin", Plugin)
    with ModelClient("plugin", {}, job="test") as model:
        model.check(numbers("Q"))
        assert seen == []
        assert model.ask_all(numbers("Q"))[0].value == 7
    assert seen == ["built", "Q\n\n"]


def test_a_backends_advice_names_the_judges_own_flag(echo, monkeypatch):
    def refuse(self, requests):
        raise UsageError(f"Lower it with {flags().gen_kwargs} max_gen_toks=N.")

    monkeypatch.setattr(echo, "check_requests", refuse)
    expected = "The judge echo: Lower it with --judge_args max_gen_toks=N."
    with JudgeClient("echo", {}, job="test") as model, pytest.raises(UsageError, match=expected):
        model.check(numbers("1"))


def test_a_judges_server_is_quoted_as_it_wrote_and_our_advice_is_for_the_judge():
    refusal = error(400, "Start me with --model_args. This model is only supported in v1/responses")
    with serve(lambda call: refusal) as server:
        arguments = {"model": "m", "base_url": server.url}
        judge = JudgeClient("api", arguments, job="test")
        with judge, pytest.raises(EvalError) as raised:
            judge.ask_all(numbers("1"))
    assert "use --judge openai-responses" in str(raised.value)
    assert "Start me with --model_args" in str(raised.value)
