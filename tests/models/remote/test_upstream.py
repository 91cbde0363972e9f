import json
import subprocess

import pytest

from lm_eval.core.backend import Instance
from tests.models.remote.asking import backend
from tests.models.remote.server import echo, serve

TEXT = " ".join(f"w{token}" for token in range(3, 45))
REQUESTS = {
    "generate_until": [[TEXT, {"until": ["w9"], "max_gen_toks": 5, "top_p": 0.5}]],
    "loglikelihood": [["w20 w30", " w3 w4"], ["w20 ", "w10"], ["", "w5 w6"], [TEXT, " w3 w7"]],
    "loglikelihood_rolling": [[TEXT]],
}
SCRIPT = """
import json, sys
from lm_eval.api.instance import Instance
from lm_eval.models.openai_completions import LocalCompletionsAPI
arguments, requests = json.load(sys.stdin)
model = LocalCompletionsAPI(**arguments)
print(json.dumps([
    getattr(model, kind)([Instance(kind, {}, tuple(args), 0) for args in all_args])
    for kind, all_args in requests.items()
]))
"""


def canonical(calls):
    streaming = ("stream", "stream_options")
    bodies = [{k: v for k, v in call.body.items() if k not in streaming} for call in calls]
    return sorted(bodies, key=lambda body: body["prompt"])


@pytest.mark.upstream
def test_completions_send_upstreams_requests_and_get_its_scores(upstream, tokenizer, tmp_path):
    with serve(lambda call: echo(call.prompt) if call.body.get("echo") else "w8 w9") as server:
        arguments = {
            "model": "some-model",
            "base_url": f"{server.url}/completions",
            "tokenizer": tokenizer,
            "tokenizer_backend": "huggingface",
            "max_length": 16,
        }
        theirs = subprocess.run(
            [upstream / "bin" / "python", "-c", SCRIPT],
            input=json.dumps([arguments, REQUESTS]),
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )
        assert theirs.returncode == 0, theirs.stderr
        their_calls, server.calls = server.calls, []
        model = backend(server, "local-completions", **arguments)
        ours = [
            getattr(model, kind)([Instance(kind, {}, tuple(args), 0) for args in all_args])
            for kind, all_args in REQUESTS.items()
        ]
    assert canonical(server.calls) == canonical(their_calls)
    assert json.loads(json.dumps(ours)) == json.loads(theirs.stdout)
