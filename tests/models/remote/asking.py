"""Short ways to build a backend on the loopback server, and to ask it things."""

from lm_eval.core.records import Generation, Request, RequestId, request_seed
from lm_eval.models import MODELS
from tests.support import run_cli, write_task


def backend(server, name="api", **arguments):
    defaults = {"model": "some-model", "base_url": server.url}
    if "tokenizer" not in arguments:
        defaults["tokenizer_backend"] = "none"
    return MODELS.get(name)(**defaults | arguments)


def generating(*prompts, draws=1, **settings):
    generation = Generation.from_kwargs(settings)
    ids = [RequestId("quiz", doc, 0, draw) for doc in range(len(prompts)) for draw in range(draws)]
    return [
        Request(id, "generate_until", prompts[id.doc_id], "", generation, request_seed(0, id))
        for id in ids
    ]


def numbered(count, **settings):
    return generating(*(f"q{number}" for number in range(count)), **settings)


def scoring(*pairs):
    return [Request(RequestId("quiz", i), "loglikelihood", *pair) for i, pair in enumerate(pairs)]


def ask(model, requests):
    """The replies in the requests' order. Each request must be answered exactly once."""
    answered = list(model.stream(requests))
    assert len(answered) == len(requests)
    replies = dict(answered)
    return [replies[request] for request in requests]


def ask_one(model, prompt="q", **settings):
    return ask(model, generating(prompt, **settings))[0]


def run_quiz(capsys, folder, server, name="api", *flags, more="", answer="7"):
    """The command line on the questions q0 and q1, with its files in the folder."""
    task = write_task(folder, [{"q": f"q{i}", "a": answer} for i in range(2)])
    arguments = f"model=some-model,base_url={server.url},tokenizer_backend=none{more}"
    model = ["--model", name, "--model_args", arguments]
    return run_cli(capsys, "run", *model, "--tasks", task, "-o", folder, "--log_samples", *flags)
