import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import lm_eval
from lm_eval.config.functions import import_file
from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.task_helpers import Sandbox, SandboxSpec
from lm_eval.tasks.swe_bench.predictions import read_predictions
from tests.episodes.shop import calls, shop_task
from tests.support import ask, read_results, read_samples, run_cli
from tests.tasks.swe_bench_toy import make_repository, outcomes, patch_to, row, serve_rows

# As the task file imports them, so that a change to them reaches a run.
grading, patches, testbeds = (
    import_file(Path(lm_eval.__file__).parent / f"tasks/swe_bench/{name}.py")
    for name in ("grading", "patches", "testbeds")
)
TASK, FIX = "swe_bench_verified", "echo 42 > answer.txt"
# Its first line of context is wrong, which only `patch` forgives.
FUZZY = "--- a/kept.txt\n+++ b/kept.txt\n@@ -1,3 +1,3 @@\n uno\n-two\n+2\n three\n"
needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


@pytest.fixture(scope="module")
def clones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clones")
    return folder, make_repository(folder / "sympy/sympy")


@pytest.fixture
def serve(clones, tmp_path, monkeypatch):
    """Makes the data set, from each row's changes. No Python is built or installed."""
    monkeypatch.setattr(testbeds, "_INSTALL", testbeds._INSTALL.partition("{python}")[0])
    (testbeds._python_folder(testbeds.recipe_for("sympy/sympy", "1.1")) / "built").touch()

    def serve(*changes):
        rows = [row(f"toy-{i}", clones[1], **own) for i, own in enumerate(changes)]
        serve_rows(rows, tmp_path / "hub", monkeypatch)

    return serve


@pytest.fixture
def run(clones, tmp_path, capsys):
    def run(*flags):
        options = "--confirm_run_unsafe_code", "--metadata", f"swe_bench_clones={clones[0]}"
        return run_cli(capsys, "run", "--tasks", TASK, "-o", tmp_path / "out", *options, *flags)

    return run


def agents(clones, *commands):
    """Each document's agent gives one command."""

    def reply(request):
        command = commands[request.id.doc_id]
        return "Done." if request.id.position else calls(("bash", {"command": command}))

    metadata = {"swe_bench_clones": str(clones[0])}
    return ask(TASK, reply, metadata=metadata, confirm_run_unsafe_code=True)


def write_predictions(path, **by_id):
    records = ({"instance_id": k.replace("_", "-"), "model_patch": v} for k, v in by_id.items())
    path.write_text("\n".join(map(json.dumps, records)))
    return path


@needs_bubblewrap
def test_each_kind_of_work_gets_its_verdict(serve, clones, monkeypatch):
    monkeypatch.setattr(grading, "TEST_SECONDS", 5)
    history = "git log --all --oneline | wc -l; git cat-file --batch-all-objects --batch"
    verdicts = {
        f"{history}; {FIX}": "resolved",
        f"{FIX}; rm kept.txt": "tests_failed",
        "echo 42 > /tmp/answer.txt": "empty_patch",
        f"{FIX}; touch crashes": "no_test_results",
        f"{FIX}; touch hangs": "timed_out",
        "rm -rf /testbed": "unreadable",
    }
    serve(*[{}] * len(verdicts))

    results, model = agents(clones, *verdicts)

    own = outcomes(results["samples"][TASK])
    assert [each["verdict"] for each in own] == list(verdicts.values())
    assert own[1]["failed_tests"] == ["kept"]
    assert own[0]["model_patch"].endswith("@@ -1 +1 @@\n-41\n+42\n")
    assert results["results"][TASK]["resolved,none"] == pytest.approx(1 / 6)
    assert results["diagnostics"][TASK]["notices"] == {"swe_bench_own_environment": 6}
    seen = next(r for r in model.asked if r.id.position and not r.id.doc_id).prompt
    assert "The answer is {{ wrong }}." in seen[1].content
    assert seen[-1].content.startswith("1\n")
    assert "\n41\n" in seen[-1].content and "\n42\n" not in seen[-1].content


@needs_bubblewrap
@pytest.mark.parametrize(
    ("broken", "command", "cause"),
    [
        ({"PASS_TO_PASS": '["missing"]'}, FIX, "gold patch of toy-1 fails here"),
        ({"FAIL_TO_PASS": '["kept"]'}, "true", "pass here with no patch"),
        ({"base_commit": "f" * 40}, FIX, "git could not build"),
    ],
)
def test_a_broken_environment_is_unscored(
    clones, serve, tmp_path, monkeypatch, broken, command, cause
):
    rows = [row("toy-0", clones[1]), {**row("toy-1", clones[1]), **broken}]
    serve_rows(rows, tmp_path / "hub", monkeypatch)

    with pytest.raises(IncompleteRunError) as raised:
        agents(clones, FIX, command)

    results = raised.value.results
    assert results["results"][TASK]["resolved,none"] == 1
    assert cause in str(raised.value)


@needs_bubblewrap
@pytest.mark.parametrize(("flag", "score"), [("--reference_solution", 1), ("--do_nothing", 0)])
def test_a_self_check_is_rescored_with_no_sandbox(
    serve, run, tmp_path, capsys, monkeypatch, flag, score
):
    serve({})
    assert run(flag).status == 0
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "swebench.harness", None)
    grading.harness.cache_clear()

    folders = tmp_path / "out", "-o", tmp_path / "again"
    done = run_cli(capsys, "rescore", *folders)

    assert done.status == 0, done.err
    for name in ("out", "again"):
        assert read_results(tmp_path / name)["results"][TASK]["resolved,none"] == score


@needs_bubblewrap
def test_predictions_are_graded_and_a_missing_one_is_unresolved(serve, run, tmp_path):
    serve(*[{}] * 6)
    file = write_predictions(
        tmp_path / "mine.jsonl",
        toy_0=patch_to(42),
        toy_1=patch_to(42) + FUZZY,
        toy_2=patch_to(43),
        toy_3=patch_to(42).replace("-41", "-40"),
        toy_4=None,
    )

    assert run("--predictions", file).status == 0

    results = read_results(tmp_path / "out")
    assert [own["verdict"] for own in outcomes(read_samples(tmp_path / "out", TASK))] == [
        *("resolved", "resolved", "tests_failed", "does_not_apply", "empty_patch", "no_prediction")
    ]
    assert results["results"][TASK]["resolved,none"] == pytest.approx(2 / 6)
    assert results["diagnostics"][TASK]["notices"]["swe_bench_no_prediction"] == 1
    assert results["model_name"] == "mine"


@needs_bubblewrap
def test_a_resumed_run_grades_a_changed_prediction_again(serve, run, tmp_path):
    serve({}, {"PASS_TO_PASS": '["missing"]'})  # the second keeps the run incomplete
    for answer, score in [(43, 0), (42, 1)]:
        file = write_predictions(tmp_path / "p.jsonl", toy_0=patch_to(answer), toy_1=patch_to(42))
        assert run("--predictions", file).status != 0
        assert read_results(tmp_path / "out")["results"][TASK]["resolved,none"] == score


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--do_nothing"], "astropy/astropy 1.1 runs only in its official image"),
        (["--do_nothing", "--metadata", "swe_bench_instances=toy-9"], "matches no instance_id"),
        (["--do_nothing", "--metadata", "swe_bench_instances=toy("], "not a regular expression"),
        (["--do_nothing", "--metadata", "swe_bench_clones=nowhere"], "a clone of sympy/sympy at"),
        (["--predictions", "p.jsonl"], "predictions for 'toy-7', which this data set lacks"),
        (["--predictions", "none.jsonl"], "none.jsonl: it can't be read"),
        (["--predictions", "p.jsonl", "--do_nothing"], "not both"),
        (["--predictions", "p.jsonl", "--model", "hf"], "leave out --model"),
    ],
)
def test_what_cannot_work_is_refused_early(serve, run, tmp_path, monkeypatch, flags, cause):
    serve({}, {"repo": "astropy/astropy"})
    write_predictions(tmp_path / "p.jsonl", toy_0="", toy_7="")
    monkeypatch.chdir(tmp_path)

    done = run(*flags)

    assert done.status == 2
    assert cause in " ".join(done.err.split())


def test_other_tasks_take_no_predictions(tmp_path, capsys):
    done = run_cli(capsys, "run", "--tasks", shop_task(tmp_path), "--predictions", "p.jsonl")

    assert "--predictions is for SWE-bench" in done.err


@needs_bubblewrap
@pytest.mark.parametrize(
    "meddling",
    [
        "rm -rf .git",
        "git -c user.name=a -c user.email=a@example.com commit -qam fix; git checkout -qb other",
        "git update-index --assume-unchanged answer.txt; echo '*' > .git/info/exclude",
        "printf '[diff]\\nnoprefix=true\\nexternal=false\\n[broken' > ~/.gitconfig",
        "mkdir -p /opt/first && ln -s /bin/false /opt/first/git",
        "git init -q scratch; git init -q sub; "
        "git -C sub -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a",
        "echo '* -diff text working-tree-encoding=UTF-16' > .gitattributes",
        "rm .gitignore",
    ],
)
def test_a_patch_holds_the_work_whatever_was_done_to_git(clones, meddling):
    work = (
        "echo 43 > answer.txt; printf 'a\\r\\n' > 'new é.txt'; printf '\\0\\1' > data; "
        "chmod +x data; rm kept.txt; mkdir kept.txt; ln -s ../data kept.txt/link; echo > run.log"
    )
    listing = "cat answer.txt new* kept.txt/link; stat -c %a data; ls"
    files, path = {"/testbed": clones[0] / "sympy/sympy"}, "/opt/first:/usr/bin:/bin"
    spec = SandboxSpec(workdir="/testbed", files=files, env={"PATH": path})
    with Sandbox(spec) as agent, agent.fresh() as fresh:
        assert agent.run(f"set -e; {work}; mkdir -p .git/info; {meddling}", seconds=60).status == 0

        patch = patches.take_patch(agent, fresh)

        assert "-42\n+43\n" in patch
        assert patches.apply_patch(fresh, patch) is None
        assert fresh.run(listing, seconds=60).output == (
            "43\na\r\n\x00\x01755\nanswer.txt\ndata\nkept.txt\nlatin.txt\nnew é.txt\n"
        )


@needs_bubblewrap
def test_a_full_disk_is_the_agents_doing(clones):
    spec = SandboxSpec(workdir="/testbed", files={"/testbed": clones[0] / "sympy/sympy"}, disk_mb=8)
    with Sandbox(spec) as agent, agent.fresh() as fresh:
        agent.run("head -c 20M /dev/zero > large", seconds=60)

        assert patches.take_patch(agent, fresh) is None


@needs_bubblewrap
def test_a_sandbox_that_cannot_give_any_patch_is_unscored(serve, clones, monkeypatch):
    serve({})
    monkeypatch.setattr(patches, "_AFTER", patches._AFTER.replace("comm ", "missing "))

    with pytest.raises(IncompleteRunError, match="No patch can be taken"):
        agents(clones, FIX)


@needs_bubblewrap
def test_a_patch_to_a_file_that_is_not_utf_8_is_still_text(clones):
    spec = SandboxSpec(workdir="/testbed", files={"/testbed": clones[0] / "sympy/sympy"})
    with Sandbox(spec) as agent, agent.fresh() as fresh:
        agent.write("latin.txt", b"th\xe9\n")

        assert patches.apply_patch(fresh, patches.take_patch(agent, fresh)) is None
        assert fresh.read("latin.txt") == b"th\xe9\n"


@needs_bubblewrap
def test_an_image_shows_the_agent_none_of_its_other_commits(clones):
    official = testbeds.spec_of(row("toy", clones[1]), "docker", {})
    setup = f"git checkout -q {clones[1]}\n{official.setup}"
    spec = replace(official, image=None, setup=setup, files={"/testbed": clones[0] / "sympy/sympy"})
    look = "git status --short; git cat-file --batch-all-objects --batch-check | grep commit"

    with Sandbox(spec) as sandbox:
        [commit] = sandbox.run(look, seconds=60).output.splitlines()

    assert commit.startswith(clones[1])
    assert official.image == "example/toy:latest"


def test_a_cached_folder_is_built_once_and_never_by_half():
    folder, made = testbeds.cache_folder("commits", "a"), []
    (abandoned := folder.with_name("a.partial123")).mkdir()

    def make(new):
        new.mkdir()
        (new / f"attempt{len(made)}").touch()
        made.append(new)
        if len(made) == 1:
            raise OSError("the disk is full")

    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(testbeds._build_once, folder, make) for _ in range(4)]

    assert sum(bool(build.exception()) for build in builds) == 1
    assert (len(made), abandoned.exists()) == (2, False)
    assert [file.name for file in folder.iterdir()] == ["attempt1"]


@pytest.mark.slow
def test_the_grader_loads_no_env_file(tmp_path):
    (tmp_path / ".env").write_text("A_SECRET=1\n")
    program = (
        "import os; from lm_eval.tasks.swe_bench.grading import harness; harness(); "
        "print({'A_SECRET', 'PYTHON_DOTENV_DISABLED'} & set(os.environ))"
    )

    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"set()\n"


A = {"instance_id": "a", "model_patch": "é\r\n", "model_name_or_path": "m"}
B = {"instance_id": "b", "model_patch": None}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f"{json.dumps(A, ensure_ascii=False)}\r\n\r\n{json.dumps(B)}\r\n{json.dumps(B)}",
        json.dumps([A, B], indent=2),
        json.dumps({"a": A, "b": {"model_patch": ""}}),
    ],
)
def test_each_form_of_predictions_is_read(tmp_path, text, encoding):
    (tmp_path / "p.json").write_bytes(text.encode(encoding))

    assert read_predictions(str(tmp_path / "p.json")) == {"a": "é\r\n", "b": ""}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("[]", "no predictions"),
        ('{"a": "diff"}', "expected predictions like"),
        ('{"instance_id": "a", "patch": "diff"}', "needs model_patch"),
        (json.dumps([A, {**A, "model_patch": "other"}]), "two different patches for 'a'"),
        (json.dumps(A) + '\n{"instance_id": "b", "mod', "line 2"),
    ],
)
def test_bad_predictions_are_refused(tmp_path, text, cause):
    (tmp_path / "p.json").write_text(text)

    with pytest.raises(UsageError, match=cause):
        read_predictions(str(tmp_path / "p.json"))
