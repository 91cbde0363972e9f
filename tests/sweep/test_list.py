import gc
import json
import weakref
from collections import Counter

import pytest
import yaml

from lm_eval.config.loader import Settings
from lm_eval.config.run import RunConfig, candidates_of
from lm_eval.core.files import home
from lm_eval.models.dummy import DummyLM
from lm_eval.results.read import known_runs
from tests.models.remote.server import error, serve
from tests.support import ROWS, read_results, run_cli, write_task


def write_config(folder, models, **shared):
    config = {"tasks": [write_task(folder)], "output_path": str(folder / "out"), **shared}
    path = folder / "run.yaml"
    path.write_text(yaml.safe_dump({**config, "models": models}))
    return path


def api_entry(name, server, **keys):
    arguments = {"model": name, "base_url": server.url}
    return {"name": name, "model": "api", "model_args": arguments, **keys}


def test_each_candidate_has_its_own_key_prices_settings_and_prompt(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("KEY_A", "secret-of-a-1234")
    monkeypatch.setenv("KEY_B", "secret-of-b-5678")
    with serve(lambda call: "a0") as server:
        a = api_entry("a", server, api_key_env="KEY_A", price_in=1e6, price_out=0, step=5)
        b = api_entry("b", server, system_instruction="Be brief.", gen_kwargs={"max_gen_toks": 7})
        b["model_args"]["api_key_env"] = "KEY_B"
        shared = {"model": "api", "model_args": {"api_key": "secret-of-the-others"}}
        path = write_config(
            tmp_path, [a, b], apply_chat_template=True, gen_kwargs={"max_gen_toks": 3}, **shared
        )
        outcome = run_cli(capsys, "--config", path)
    assert outcome.status == 0, outcome.err
    seen = {
        (body["model"], c.headers["Authorization"], body["max_tokens"], body["messages"][0]["role"])
        for c in server.calls
        for body in [c.body]
    }
    assert seen == {
        ("a", "Bearer secret-of-a-1234", 3, "user"),
        ("b", "Bearer secret-of-b-5678", 7, "system"),
    }
    first, second = (read_results(tmp_path / "out" / name) for name in "ab")
    assert (first["run_name"], first["step"], first["usage"]["cost_usd"]) == ("a", 5, 40)
    assert "step" not in second
    assert "secret-of" not in json.dumps([first, second]) + outcome.out + outcome.err


def test_an_unfinished_list_resumes_and_a_finished_one_is_asked_anew(tmp_path, capsys):
    is_down = True

    def answer(call):
        return error(401, "no") if is_down and call.body["model"] == "b" else "a0"

    with serve(answer) as server:

        def run():
            server.calls.clear()
            status = run_cli(capsys, "--config", path).status
            return status, Counter(call.body["model"] for call in server.calls)

        models = [api_entry(name, server) for name in "abc"]
        path = write_config(tmp_path, models, apply_chat_template=True)
        status, asked = run()
        assert status != 0 and (asked["a"], asked["c"]) == (4, 4)
        is_down = False
        assert run()[0] == 0
        assert not list((home() / "journal").iterdir())
        assert len(list((tmp_path / "out" / "a").rglob("*.json*"))) == 2
        assert [record.name for record in known_runs()] == ["a", "c", "b"]
        assert run() == (0, {"a": 4, "b": 4, "c": 4})
        assert len(known_runs()) == 6


def test_a_crash_spares_the_others_and_a_resumed_list_sees_new_answers(
    tmp_path, capsys, monkeypatch
):
    with serve(lambda call: "a0") as server:
        models = [{"name": "broken", "model": "dummy"}, api_entry("a", server)]
        path = write_config(tmp_path, models, apply_chat_template=True)
        with monkeypatch.context() as patch:
            patch.setattr(DummyLM, "stream", lambda *_: 1 / 0)
            assert run_cli(capsys, "--config", path).status == 1
        write_task(tmp_path, [{**row, "a": "a0"} for row in ROWS])
        assert run_cli(capsys, "--config", path).status == 0
    assert read_results(tmp_path / "out" / "a")["usage"]["reused_requests"] == 4
    assert read_results(tmp_path / "out" / "a")["results"]["toy"]["exact_match,none"] == 1


def test_a_model_is_freed_before_the_next_one_runs(tmp_path, capsys, monkeypatch):
    used, alive, stream = [], [], DummyLM.stream

    def watched(self, requests):
        alive.append(sum(reference() is not None for reference in used))
        used.append(weakref.ref(self))
        self.cycle = self
        return stream(self, requests)

    monkeypatch.setattr(DummyLM, "stream", watched)
    path = write_config(tmp_path, [{"name": name} for name in "abc"], model="dummy")
    gc.disable()
    try:
        assert run_cli(capsys, "--config", path).status == 0
    finally:
        gc.enable()
    assert alive == [0, 0, 0]


def expand(entry, **shared):
    runs = candidates_of(Settings({"models": [entry]}), RunConfig(**shared))
    return [
        (run.name, run.step, str(folder) if folder else run.model_args)
        for run, _, folder, _ in runs
    ]


def test_checkpoints_expand_in_the_order_of_their_steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for step in (1000, 200):
        (tmp_path / "7b" / f"checkpoint-{step}" / "hf").mkdir(parents=True)
    assert expand({"name": "m", "checkpoints": "7b/checkpoint-*/hf"}) == [
        (f"m-checkpoint-{step}", step, f"7b/checkpoint-{step}/hf") for step in (200, 1000)
    ]


def test_a_revision_gives_its_step_only_where_it_has_one():
    revisions = ["stage1-step3000-tokens13B", "500k", "main", "abcdef1", "v1.2"]
    found = expand({"name": "m", "revisions": revisions})
    assert [step for _, step, _ in found] == [3000, None, None, None, None]
    assert [arguments["revision"] for _, _, arguments in found] == revisions


def test_another_backend_gets_none_of_the_shared_arguments():
    shared = {"model": "api", "model_args": "api_key=secret-9876543"}
    assert expand({"name": "m", "model": "textsynth"}, **shared) == [("m", None, {})]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"name": "A"}, "2 models are named 'a'"),
        ({"model": "dummy"}, "name: this key is required"),
        ({"name": "b", "model": "dumy"}, "Did you mean 'dummy'"),
        ({"name": "b", "model": "api", "model_args": "modle=x"}, "b: Unknown model argument"),
        ({"name": "b", "price_inn": 1}, "Did you mean 'price_in'"),
        ({"name": "b", "api_key_env": "NOT_SET_ANYWHERE"}, "api_key_env must name"),
        ({"name": "b", "checkpoints": "nowhere/*"}, "no folder matches 'nowhere/*'"),
        ({"name": "b", "step": 1, "revisions": ["main"]}, "only one of step"),
    ],
)
def test_a_mistake_in_the_last_entry_stops_the_first(tmp_path, capsys, last, message):
    path = write_config(tmp_path, [{"name": "a"}, last], model="dummy")
    outcome = run_cli(capsys, "--config", path)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
