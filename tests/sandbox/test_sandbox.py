import os
import select
import shutil
import socket
import subprocess
import tempfile
import venv
from pathlib import Path

import numpy as np
import pytest

from lm_eval import sandbox
from lm_eval.core.errors import UsageError
from lm_eval.sandbox import (
    Ending,
    ProgramLimits,
    SandboxError,
    check_sandbox,
    run_python,
    unconfined_allowed,
)

BRIEF = ProgramLimits(cpu_seconds=0.3, memory_mb=256, output_mb=1)


@pytest.fixture
def isolated():
    if sandbox._find_bwrap(os.environ["PATH"])[0] is None:
        pytest.skip("bubblewrap doesn't work on this machine")


@pytest.fixture
def bare(monkeypatch, tmp_path_factory):
    """A machine without bubblewrap, under --no_sandbox. Returns the one folder on its PATH."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", str(folder))
    with unconfined_allowed(True):
        yield folder


@pytest.fixture(params=["isolated", "bare"])
def either(request):
    request.getfixturevalue(request.param)


@pytest.fixture
def leftovers(monkeypatch, tmp_path):
    """A function that lists the files and processes that outlive the sandbox."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # Every process of the sandbox inherits this pipe, so it closes when the last one ends.
    reader, writer = os.pipe()
    popen = subprocess.Popen

    def start(*args, pass_fds, **options):
        return popen(*args, pass_fds=[*pass_fds, writer], **options)

    def find():
        os.close(writer)
        closed = select.select([reader], [], [], 20)[0]
        return [*tmp_path.iterdir(), *([] if closed else ["a process"])]

    monkeypatch.setattr(subprocess, "Popen", start)
    yield find
    os.close(reader)


def install_bwrap(folder, script):
    (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bwrap").chmod(0o755)


def test_a_program_that_finishes_hands_back_its_output(either):
    source = "import sys\nif __name__ == '__main__':\n print('né'); print('!', file=sys.stderr)"
    result = run_python(source, ProgramLimits())
    assert (result.ending, result.stdout, result.stderr) == (Ending.COMPLETED, "né\n", "!\n")


def test_a_traceback_is_kept(either):
    result = run_python("assert 1 == 2, 'wrong sum'", ProgramLimits())
    assert result.ending is Ending.RAISED
    assert "AssertionError: wrong sum" in result.stderr


@pytest.mark.parametrize("source", ["def f(:", "x = '\0'", "x = '\ud83d'", "input()"])
def test_text_that_cannot_run_is_the_programs_failure(source):
    assert run_python(source, ProgramLimits()).ending is Ending.RAISED


@pytest.mark.parametrize("leave", ["exit()", "import sys; sys.exit(0)", "import os; os._exit(0)"])
def test_leaving_early_with_status_0_is_not_completion(either, leave):
    assert run_python(f"print('completed')\n{leave}\n", ProgramLimits()).ending is Ending.EXITED


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("open('junk', 'w').write('x')\nwhile True: pass", Ending.OUT_OF_TIME),
        ("while True:\n try:\n  while True: pass\n except BaseException: pass", Ending.OUT_OF_TIME),
        ("hoard = [bytes(2**24) for _ in range(64)]", Ending.OUT_OF_MEMORY),
        ("for _ in range(64): print('x' * 2**16)", Ending.TOO_MUCH_OUTPUT),
        ("open('big', 'wb').write(bytes(2**22))", Ending.TOO_MUCH_OUTPUT),
    ],
)
def test_a_runaway_is_stopped_and_leaves_nothing_behind(either, leftovers, source, ending):
    result = run_python(source, BRIEF)
    assert result.ending is ending
    assert len(result.stdout) <= 2**20
    assert leftovers() == []


def test_waiting_costs_no_processor_time_but_is_bounded():
    limits = ProgramLimits(cpu_seconds=0.1)
    assert run_python("import time; time.sleep(0.2)", limits).ending is Ending.COMPLETED
    assert run_python("import time; time.sleep(60)", limits).ending is Ending.OUT_OF_TIME


def test_a_program_that_ignores_its_timers_is_killed(either, leftovers, monkeypatch):
    check_sandbox()  # probed before the patience is cut
    monkeypatch.setattr("lm_eval.sandbox._START_UP_SECONDS", 1)
    source = "import signal, time\nsignal.signal(signal.SIGALRM, signal.SIG_IGN)\ntime.sleep(60)"
    assert run_python(source, ProgramLimits(cpu_seconds=0.1)).ending is Ending.OUT_OF_TIME
    assert leftovers() == []


@pytest.mark.parametrize(
    "source",
    [
        "import os\nif os.fork() == 0: os._exit(0)",
        "import subprocess, sys; subprocess.run([sys.executable, '-V'])",
        "import os, sys; os.posix_spawn(sys.executable, ['python', '-V'], {})",
    ],
)
def test_a_program_cannot_start_a_process(either, source):
    result = run_python(source, ProgramLimits())
    if "processes" in result.unenforced:
        pytest.skip("this system can't limit processes")
    assert (result.ending, result.stdout) == (Ending.RAISED, "")


def test_a_program_may_take_over_its_output_stream():
    source = "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.detach())"
    assert run_python(source, ProgramLimits()).ending is Ending.COMPLETED


def test_threads_work_and_are_not_waited_for(either):
    source = "import threading, time\nthreading.Thread(target=time.sleep, args=[600]).start()"
    assert run_python(source, ProgramLimits()).ending is Ending.COMPLETED


def test_installed_packages_can_be_imported(either):
    assert run_python("import numpy; print(numpy.arange(4).sum())", ProgramLimits()).stdout == "6\n"


def test_numpy_is_found_outside_the_environment_and_nothing_beside_it(isolated, tmp_path):
    for name in ("numpy", "numpy.libs"):
        (tmp_path / name).symlink_to(Path(np.__file__).parents[1] / name)
    (tmp_path / "private").touch()
    venv.create(tmp_path / "empty", symlinks=True)
    source = f"import numpy, os; print(numpy.arange(4).sum(), os.path.exists('{tmp_path}/private'))"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "__file__", str(tmp_path / "numpy" / "__init__.py"))
        patch.setattr("sys.prefix", str(tmp_path / "empty"))
        patch.setattr("sys.executable", str(tmp_path / "empty" / "bin" / "python"))
        assert run_python(source, ProgramLimits()).stdout == "6 False\n"


def test_chance_and_set_order_repeat():
    source = "import random; print(random.random(), set('abcdefghij'))"
    assert (
        run_python(source, ProgramLimits()).stdout
        == run_python(source, ProgramLimits()).stdout
        != ""
    )


def test_the_environment_is_withheld(either, monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "private")
    assert (
        run_python("import os; print(os.getenv('SOME_SETTING'))", ProgramLimits()).stdout
        == "None\n"
    )


@pytest.mark.parametrize(
    "harm", ["shutil.rmtree(folder)", "os.remove(kept)", "os.rename(kept, 'x')", "os.rmdir('.')"]
)
def test_a_careless_deletion_is_refused(either, tmp_path, harm):
    (tmp_path / "kept").touch()
    names = f"import os, shutil; folder = {str(tmp_path)!r}; kept = folder + '/kept'"
    assert "PermissionError" in run_python(f"{names}\n{harm}", ProgramLimits()).stderr
    assert (tmp_path / "kept").exists()


def test_a_program_may_make_and_delete_temporary_files(either):
    source = """
import os, pathlib, tempfile
with tempfile.TemporaryFile() as one, tempfile.NamedTemporaryFile() as other:
    one.write(b"x"), other.write(b"x")
with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "in").mkdir()
    pathlib.Path(folder, "a").touch()
    pathlib.Path(folder, "a").rename(f"{folder}/in/b")
print(os.listdir())
"""
    result = run_python(source, ProgramLimits())
    assert (result.ending, result.stdout) == (Ending.COMPLETED, "[]\n")


def test_isolation_hides_the_home_folder(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    notes = tmp_path / "notes"
    notes.write_text("private")
    for mode in "rw":
        assert (
            "FileNotFoundError"
            in run_python(f"open({str(notes)!r}, {mode!r})", ProgramLimits()).stderr
        )
    assert notes.read_text() == "private"


def reach_own_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"import socket; socket.create_connection({server.getsockname()}, 5)"
        return run_python(source, ProgramLimits()).ending is Ending.COMPLETED


def test_isolation_cuts_off_the_network(isolated):
    assert not reach_own_server()


def test_a_working_bubblewrap_is_used_even_where_it_is_not_required(isolated):
    with unconfined_allowed(True):
        assert not reach_own_server()


def test_without_bubblewrap_code_runs_only_where_that_is_allowed(bare):
    assert reach_own_server()
    with unconfined_allowed(False), pytest.raises(UsageError, match=r"not installed.*--no_sandbox"):
        run_python("pass", ProgramLimits())


def test_a_bubblewrap_that_cannot_start_is_named(bare):
    install_bwrap(bare, "echo 'no namespaces here' >&2; exit 1")
    assert run_python("pass", ProgramLimits()).ending is Ending.COMPLETED
    with unconfined_allowed(False), pytest.raises(UsageError, match="no namespaces here"):
        check_sandbox()


def test_a_bubblewrap_that_breaks_in_mid_run_is_an_error(isolated, tmp_path, monkeypatch):
    install_bwrap(tmp_path, f'exec {shutil.which("bwrap")} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run_python("pass", ProgramLimits()).ending is Ending.COMPLETED
    install_bwrap(tmp_path, "echo 'out of namespaces' >&2; exit 1")
    with pytest.raises(SandboxError, match="out of namespaces"):
        run_python("pass", ProgramLimits())


def test_an_interpreter_that_cannot_start_is_an_error(bare, monkeypatch):
    monkeypatch.setattr("sys.executable", str(bare / "gone"))
    with pytest.raises(SandboxError, match="gone"):
        run_python("pass", ProgramLimits())


def test_a_kill_such_as_the_systems_own_is_an_error(either):
    with pytest.raises(SandboxError, match="out of memory"):
        run_python("import signal; signal.raise_signal(signal.SIGKILL)", ProgramLimits())
