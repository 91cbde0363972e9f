"""A real server and a real model: `transformers serve` on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from lm_eval.core.errors import EvalError
from lm_eval.core.records import Message
from lm_eval.models.remote.replies import WHOLE_ANSWER
from tests.models.remote.asking import ask, ask_one, backend, generating, scoring

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
}
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    from huggingface_hub import snapshot_download

    snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors", "merges.txt"])
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    log = tmp_path_factory.mktemp("server") / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=os.environ | QUIET, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while not is_listening(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}/v1")
    finally:
        process.kill()
        process.wait()


def test_an_evaluation_from_the_command_line(server, tmp_path):
    rows = [json.dumps({"country": country, "city": city}) for country, city in CAPITALS.items()]
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}},
        "test_split": "test",
        "doc_to_text": "What is the capital of {{country}}?",
        "doc_to_target": "city",
        "generation_kwargs": {"until": ["."], "max_gen_toks": 16},
        "filter_list": [
            {
                "name": "city",
                "filter": [
                    {"function": "regex", "regex_pattern": r"is (\w+)"},
                    {"function": "take_first"},
                ],
            }
        ],
        "metric_list": [{"metric": "exact_match"}],
    }
    (tmp_path / "capitals.yaml").write_text(json.dumps(task))
    command = [sys.executable, "-m", "lm_eval", "run", "--model", "api", "--apply_chat_template"]
    command += ["--model_args", f"model={MODEL},base_url={server.url}"]
    command += ["--tasks", str(tmp_path / "capitals.yaml"), "--output_path", str(tmp_path / "out")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (results,) = (tmp_path / "out").rglob("results_*.json")
    assert json.loads(results.read_text())["results"]["capitals"]["exact_match,city"] == 1


@pytest.mark.parametrize("name", ["api", "local-completions"])
def test_streamed_and_plain_replies_agree(server, name):
    streamed, plain = (
        ask_one(
            backend(server, name, model=MODEL, stream=stream),
            "The capital of France is",
            until=["."],
            max_gen_toks=12,
        )
        for stream in (True, False)
    )
    assert streamed.value == plain.value
    assert streamed.value.endswith("Paris")
    assert streamed.tokens_in == plain.tokens_in > 0
    assert streamed.tokens_out == plain.tokens_out > 0
    assert 0 < streamed.timing.first_token < streamed.timing.latency


def test_repeats_are_different_draws(server):
    requests = generating("Invent a name.", draws=3, temperature=1.5, max_gen_toks=8)
    # This server samples only if the checkpoint's settings, or this field, say so.
    model = backend(server, model=MODEL, extra_body={"generation_config": '{"do_sample": true}'})
    assert len({reply.value for reply in ask(model, requests)}) == 3


def test_it_cannot_continue_a_turn_and_gives_a_whole_answer(server):
    chat = (Message("user", "What is the capital of France?"), Message("assistant", "Answer:"))
    reply = ask_one(backend(server, model=MODEL), chat, until=["."], max_gen_toks=12)
    assert WHOLE_ANSWER in reply.caveats
    assert reply.value.endswith("Paris")


def test_a_wrong_model_name_stops_the_run(server):
    with pytest.raises(EvalError, match="model's name"):
        ask_one(backend(server, model="no-such-model"))


def test_its_lack_of_echo_stops_the_run(server):
    model = backend(
        server, "local-completions", model=MODEL, tokenizer=MODEL, tokenized_requests=False
    )
    with pytest.raises(EvalError, match="ignores `echo`"):
        ask(model, scoring(("The capital of France is", " Paris")))


def test_its_refusal_of_token_ids_names_the_remedy(server):
    with pytest.raises(EvalError, match="tokenized_requests=False"):
        ask_one(backend(server, "local-completions", model=MODEL, tokenizer=MODEL))
