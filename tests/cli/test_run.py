import subprocess
import sys

import pytest

from lm_eval.models.dummy import DummyLM
from tests.support import read_results, read_samples, run_cli, write_task

DUMMY = ("run", "--model", "dummy")


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(DummyLM, "__init__", lambda *a, **k: pytest.fail("the model was built"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*DUMMY, "--tasks", "helaswag"], "Did you mean 'hellaswag'"),
        (["run", "--model", "dumy", "--tasks", "demo"], "Did you mean 'dummy'"),
        ([*DUMMY, "--num_fewshots", "1"], "Did you mean '--num_fewshot'"),
        (["rnu"], "Did you mean 'run'"),
        (["ls", "modls"], "Did you mean 'models'"),
        ([*DUMMY], "Name at least one task"),
        ([*DUMMY, "-t", "demo", "--limit", "few"], "--limit: expected a valid number"),
        ([*DUMMY, "-t", "demo", "--limit", "1", "--samples", '{"demo": [0]}'], "not both"),
        ([*DUMMY, "-t", "demo", "--samples", '{"demo": [999]}'], "--samples asks for 999"),
        ([*DUMMY, "-t", "demo", "--samples", '{"deom": [0]}'], "Did you mean 'demo'"),
        ([*DUMMY, "-t", "demo", "--model_args", "gpt2"], "Expected key=value"),
        ([*DUMMY, "-t", "demo", "-o", "/dev/null/x"], "Can't write to /dev/null/x"),
        ([*DUMMY, "-t", "demo", "--samples", '{"demo": []}'], "lists no document of demo"),
        ([*DUMMY, "-t", "reasoning_aime24", "--gen_kwargs", "temprature=1"], "mean 'temperature'"),
        ([*DUMMY, "-t", ",".join(["helaswag"] * 40)], "Did you mean 'hellaswag'"),
        ([*DUMMY, "-t", "demo", "--seed", "-1"], "--seed: expected greater than or equal to 0"),
        ([*DUMMY, "-t", "missing.yaml"], "missing.yaml: can't be read"),
    ],
)
def test_a_mistake_in_the_command_gets_one_message(capsys, no_model, arguments, message):
    outcome = run_cli(capsys, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert "Traceback" not in outcome.err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"extra": "a: [1"}, "toy.yaml:10: not valid YAML"),
        ({"num_fewshots": 1}, "toy.yaml:9: num_fewshots: unknown key. Did you mean 'num_fewshot'"),
        ({"output_type": "choice"}, "toy.yaml:9: output_type: expected 'generate_until', "),
        ({"doc_to_text": "{{q"}, "toy.yaml:7: doc_to_text: '{{q' is not a valid template"),
        ({"doc_to_text": "{{qq}}"}, "toy.yaml:7: doc_to_text: 'qq' is undefined. Did you mean 'q'"),
        (
            {"doc_to_target": "A"},
            "toy.yaml:8: doc_to_target: there is no column 'A'. Did you mean 'a'",
        ),
        ({"doc_to_text": "question"}, "there is no column 'question'. The columns are 'q', 'a'"),
        ({"test_split": "tset"}, "toy.yaml:6: test_split: there is no split 'tset'"),
        ({"filter_list": [{"filter": [{"function": "regx"}]}]}, "Did you mean 'regex'"),
        (
            {"extra": "process_docs: !function utils.f"},
            "process_docs: !function utils.f: there is no utils.py",
        ),
        ({"unsafe_code": True}, "--confirm_run_unsafe_code"),
        ({"generation_kwargs": {"max_gen_toks": -1}}, "generation_kwargs: max_gen_toks must be"),
    ],
)
def test_a_mistake_in_a_task_file_gets_its_file_line_and_key(
    tmp_path, capsys, no_model, keys, message
):
    outcome = run_cli(capsys, *DUMMY, "--tasks", write_task(tmp_path, **keys))
    assert outcome.status == 2
    assert message in outcome.err
    assert "Traceback" not in outcome.err


def test_piped_output_is_a_markdown_table(tmp_path, capsys):
    outcome = run_cli(capsys, *DUMMY, "--tasks", write_task(tmp_path, [{"q": "q", "a": "lol"}] * 2))
    assert outcome.out.splitlines()[1:4] == [
        "|Tasks|Version|Filter|n-shot|   Metric  |   |Value |   |Stderr|",
        "|-----|------:|------|-----:|-----------|---|-----:|---|-----:|",
        "|toy  |   Yaml|none  |     0|exact_match|↑  |1.0000|±  |0.0000|",
    ]


def test_effective_settings_and_overruled_options_are_shown(tmp_path, capsys):
    given = ("--gen_kwargs", "temperature=0.5", "max_new_tokens=9")
    said = run_cli(capsys, *DUMMY, "--tasks", write_task(tmp_path), *given).err
    assert r'toy: 0-shot, greedy, max_gen_toks=256, stops ["\n\n"].' in said
    assert "your temperature is overruled by do_sample=false" in said
    assert "max_new_tokens=9 gives way to max_gen_toks=256" in said


def test_a_config_files_tasks_have_their_own_options_and_flags_beat_the_file(tmp_path, capsys):
    write_task(tmp_path, name="a")
    write_task(tmp_path, name="b")
    (tmp_path / "run.yaml").write_text(
        f"""
model: dummy
include_path: {tmp_path}
limit: 1
num_fewshot: 1
output_path:
tasks:
  - a
  - {{task: b, num_fewshot: 2, limit: 3, gen_kwargs: {{max_gen_toks: 7}}}}
"""
    )
    run_cli(capsys, "run", "--config", tmp_path / "run.yaml", "--limit", 2, "-o", tmp_path)
    results = read_results(tmp_path)
    assert results["n-shot"] == {"a": 1, "b": 2}
    assert [results["n-samples"][task]["effective"] for task in "ab"] == [2, 3]
    assert [results["configs"][task]["generation_kwargs"]["max_gen_toks"] for task in "ab"] == [
        256,
        7,
    ]


@pytest.mark.parametrize(
    ("option", "doc_ids"),
    [
        (("--limit", 0.3), [0, 1]),
        (("--limit", 1.0), [0]),
        (("--limit", 99), [0, 1, 2, 3]),
        (("--samples", '{"toy": [3, 1]}'), [1, 3]),
    ],
)
def test_documents_keep_their_ids(tmp_path, capsys, option, doc_ids):
    run_cli(capsys, *DUMMY, "-t", write_task(tmp_path), "-o", tmp_path, *option)
    assert [(s["doc_id"], s["doc"]["q"]) for s in read_samples(tmp_path)] == [
        (i, f"q{i}") for i in doc_ids
    ]


def test_upstreams_other_flags_are_accepted(tmp_path, capsys):
    flags = "-s -w --cache_requests --check_integrity --seed 0,None,8,52 -b auto:4 --predict_only"
    outcome = run_cli(capsys, *DUMMY, "-t", write_task(tmp_path), "-o", tmp_path, *flags.split())
    results = read_results(tmp_path)
    assert (outcome.status, results["results"]["toy"]["bypass,none"]) == (0, 999)
    assert (results["config"]["numpy_seed"], results["config"]["fewshot_seed"]) == (None, 52)
    assert "The first prompt of toy:\nq0" in outcome.err


def test_ls_takes_a_pattern(capsys):
    listed = run_cli(capsys, "ls", "groups", "leaderboard_m*").out.split("\n")[2:-2]
    assert [row.split("|")[1].strip() for row in listed] == [
        "leaderboard_math_hard",
        "leaderboard_musr",
    ]


def test_piped_names_and_paths_are_as_scripts_need_them(tmp_path, capsys):
    task, folder = write_task(tmp_path, task="my__task"), tmp_path / "_a*" / "org__model"
    assert "|my__task|" in run_cli(capsys, *DUMMY, "-t", task, "-o", folder).out
    [results] = folder.rglob("results_*.json")
    assert f"|{results}|" in run_cli(capsys, "ls", "runs").out


@pytest.mark.parametrize("flags", [(), ("--prompt", "{{question}}")])
def test_a_file_of_questions_can_be_previewed_without_a_model(tmp_path, capsys, flags):
    (file := tmp_path / "rows.csv").write_text("question,answer\nWhy?,So\nHow?,Thus\n")
    outcome = run_cli(capsys, "--data", file, "--dry_run", *flags)
    assert (outcome.status, "dry_run_without_model" in outcome.notices) == (0, True)
    assert "Why?" in outcome.out and "2 requests" in outcome.out
    assert run_cli(capsys, "--data", file, *flags).status == 2


def test_ls_on_a_terminal_describes_each_family_once(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = run_cli(capsys, "ls", "tasks", "arc_").out.splitlines()
    assert lines[0] == "arc_challenge, arc_easy"
    assert "    Metrics: acc, acc_norm" in lines


@pytest.mark.parametrize("arguments", ["--help", "run --help", "ls tasks", "ls models"])
def test_help_and_listings_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "lm_eval", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "lm_eval.cli" in imported
    assert not imported & {"torch", "transformers", "datasets", "numpy", "aiohttp"}
