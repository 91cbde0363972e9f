"""What 0.5.0 itself journalled is resumed, but for the replies that a correction would change.

A local model's identity names its files and the installed libraries, so these journals can't be
stored. The release is taken from the repository's history, and writes them here.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lm_eval.evaluator import simple_evaluate
from tests.models.hf_support import save_checkpoint
from tests.models.remote.server import error, serve
from tests.support import write_task

pytestmark = pytest.mark.slow

RELEASE = "653f43b"
ROWS = [{"q": f"it is {word}", "a": "no", "of": ["no", "so"]} for word in ("hot", "wet", "dim")]
REPLIES = {"hot": "no", "wet": "<think>hm</think>no", "dim": "<think>well. so</think>no"}
# Each run ends between the model's last reply and the scoring.
INTERRUPTED = """
import json, sys, torch, lm_eval, lm_eval.pipeline
torch.backends.mkldnn.enabled = False
assert lm_eval.__file__.startswith(sys.argv[2])
lm_eval.pipeline.assess = lambda *_: sys.exit()
for options in json.loads(sys.argv[1]):
    try:
        lm_eval.simple_evaluate(**options)
    except SystemExit:
        pass
"""
SAMPLED = {"gen_kwargs": "do_sample=true,temperature=5.0"}
# The model, more of its arguments, the task, other options, and the replies that still hold.
CASES = {
    "float32 scores": ("plain", {}, "pick", {}, 6),
    "float32 scores in a cache": ("plain", {}, "pick", {"use_cache": "home/cache.sqlite"}, 6),
    "half-precision scores": ("plain", {"dtype": "bfloat16"}, "pick", {}, 0),
    "with softmax_dtype": (
        "plain",
        {"dtype": "bfloat16", "softmax_dtype": "float32"},
        "pick",
        {},
        6,
    ),
    "greedy replies": ("plain", {}, "say", {}, 3),
    "samples of the top 50": ("plain", {}, "say", SAMPLED, 0),
    "an inherited penalty": ("penalised", {}, "say", {}, 0),
    "with use_generation_config": ("penalised", {"use_generation_config": False}, "say", {}, 3),
    "an overwritten output layer": ("tied", {}, "pick", {}, 0),
    "with keep_output_head": ("tied", {"keep_output_head": True}, "pick", {}, 6),
    "reasoning that nobody looked for": ("api", {}, "say", {}, 1),
    "a stop inside reasoning": ("api", {"think_end_token": "</think>"}, "say", {}, 1),
}


def options_of(case, url):
    model, arguments, task, options, _ = CASES[case]
    named = {"model": "m", "base_url": url} if model == "api" else {"pretrained": model}
    return {
        "model": "api" if model == "api" else "hf",
        "model_args": named | arguments,
        "tasks": f"{task}.yaml",
        "device": "cpu",
        **options,
    }


@pytest.fixture(scope="module")
def server():
    with serve(lambda call: REPLIES[call.prompt[-3:]]) as running:
        yield running


@pytest.fixture(scope="module")
def written(tmp_path_factory, server):
    folder = tmp_path_factory.mktemp("released")
    archive = folder / "release.tar"
    command = ["git", "archive", "--output", archive, RELEASE, "lm_eval"]
    if subprocess.run(command, cwd=Path(__file__).parents[2]).returncode:
        pytest.skip("This checkout lacks the history.")
    subprocess.run(["tar", "xf", archive], cwd=folder, check=True)

    write_task(folder, ROWS, "say", generation_kwargs={"until": ["."], "max_gen_toks": 6})
    choices = {"output_type": "multiple_choice", "doc_to_choice": "of"}
    write_task(folder, ROWS, "pick", **choices)
    save_checkpoint(folder / "plain")
    save_checkpoint(folder / "penalised", generation={"repetition_penalty": 3.0})
    config = Path(save_checkpoint(folder / "tied", tie_word_embeddings=False)) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": True}))

    runs = json.dumps([options_of(case, server.url) for case in CASES])
    environment = {**os.environ, "LM_EVAL_HOME": str(folder / "home")}
    command = [sys.executable, "-c", INTERRUPTED, runs, str(folder.resolve())]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    (folder / "home").rename(folder / "as_released")
    return folder


@pytest.mark.parametrize("match_upstream", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_only_replies_that_are_still_right_are_reused(
    written, server, monkeypatch, case, match_upstream
):
    # Where a processor has bfloat16, oneDNN's rounding depends on the shape of the batch.
    monkeypatch.setattr("torch.backends.mkldnn.enabled", False)
    monkeypatch.chdir(written)
    monkeypatch.setenv("LM_EVAL_HOME", str(written / "home"))
    shutil.rmtree("home", ignore_errors=True)
    shutil.copytree("as_released", "home")
    options = options_of(case, server.url) | {"match_upstream": match_upstream}
    resumed, fresh = simple_evaluate(**options), simple_evaluate(**options, fresh=True)

    usage, task = resumed["usage"], CASES[case][2]
    assert usage["reused_requests"] == (usage["requests"] if match_upstream else CASES[case][4])
    if match_upstream and CASES[case][3] is SAMPLED:  # the release drew otherwise from a seed
        saved = b"".join(file.read_bytes() for file in Path("as_released/journal").iterdir())
        for sample in resumed["samples"][task]:
            assert f'{{"value": {json.dumps(sample["resps"][0][0])}'.encode() in saved
        return
    for was, now in zip(resumed["samples"][task], fresh["samples"][task], strict=True):
        for [old], [new] in zip(was["resps"], now["resps"], strict=True):
            assert old == (new if task == "say" else pytest.approx(new, abs=1e-4))


def test_the_verdicts_of_an_unfinished_run_are_reused(written, tmp_path, monkeypatch):
    def answer(call):
        if call.body["model"] == "m":
            return "no"
        is_refused = not is_resumed and "ticket 29?" in call.prompt
        return error(422, "Not today.") if is_refused else "VERDICT: yes"

    task = write_task(tmp_path, [{"q": f"ticket {n}?", "a": "no"} for n in range(30)])
    monkeypatch.setenv("LM_EVAL_HOME", str(tmp_path / "home"))
    with serve(answer) as running:
        command = ["run", "--tasks", str(task), "--model", "api", "--judge", "api"]
        command += ["--model_args", f"model=m,base_url={running.url},num_concurrent=2"]
        command += ["--judge_args", f"model=j,base_url={running.url}"]
        is_resumed = False
        released = subprocess.run([sys.executable, "-m", "lm_eval", *command], cwd=written)
        [results] = (tmp_path / "home").rglob("results_*.json")
        assert released.returncode == 3
        assert json.loads(results.read_text())["lm_eval_version"] == "0.5.0"
        is_resumed, before = True, len(running.calls)
        subprocess.run([sys.executable, "-m", "lm_eval", *command], check=True)
    # The missing verdict, the trial request, and the check that the judge is the same.
    assert sum(call.body["model"] == "j" for call in running.calls[before:]) <= 1 + 1 + 8
