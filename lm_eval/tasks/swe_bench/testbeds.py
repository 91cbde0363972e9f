"""An instance's sandbox: its official image, or a Python and a commit that are cached on the host.

Only wheels are installed on the host. The repository's own code runs nowhere but in the sandbox.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from filelock import FileLock

from lm_eval.core.files import home
from lm_eval.sandbox.engine import run_on_host
from lm_eval.task_helpers import Doc, SandboxSpec, UsageError

from .recipes import REPOSITORIES, Recipe, recipe_for

_TESTBED, _VENV = "/testbed", "/opt/miniconda3/envs/testbed"  # as in the official images
_PYTHON, _COMMIT = "/opt/python", "/opt/commit"
_VARIABLES = {
    "PATH": f"{_VENV}/bin:/opt/miniconda3/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:"
    "/sbin:/bin",
    "PIP_NO_INDEX": "1",  # or pip would spend a command's whole time on retries
}
_BUILD_SECONDS = 1800
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "MAMBA_REGISTER_ENVS": "false",
}
# Images have held the commits that came after, and with them the solution.
_FORGET_HISTORY = """
git init -q --bare --template= /tmp/one-commit
git -C /tmp/one-commit fetch -q --depth 1 --no-tags "file://$PWD" HEAD
git rev-parse HEAD > /tmp/one-commit/HEAD
rm -rf .git /tmp/one-commit/FETCH_HEAD
mv /tmp/one-commit .git
git config core.bare false
git reset -q
"""
_INSTALL = """
type git patch
cp -r {commit} .git
git config core.bare false
git reset -q --hard
{python}/bin/python -m venv --system-site-packages --without-pip {venv}
for name in pip pytest; do
    echo "#!{venv}/bin/python
import runpy; runpy.run_module('$name', run_name='__main__')" > {venv}/bin/$name
    chmod +x {venv}/bin/$name
done
{before_install}
SETUPTOOLS_SCM_PRETEND_VERSION={version}.0 pip install -q --no-deps --no-build-isolation -e .
git checkout -q .
"""


def spec_of(doc: Doc, engine: str, metadata: Mapping[str, Any]) -> SandboxSpec:
    """Under bubblewrap, its mounts are empty folders until `build` is called."""
    if engine != "bubblewrap":
        return SandboxSpec(doc["image"], _TESTBED, _FORGET_HISTORY, env=_VARIABLES, memory_mb=8192)
    recipe = _recipe_of(doc)
    python, commit = _python_folder(recipe), _commit_folder(doc)
    programs = ["git", "patch", *([] if _is_built(python) else ["micromamba"])]
    if missing := [name for name in programs if not shutil.which(name)]:
        raise UsageError(
            f"to build SWE-bench's environments, install {' and '.join(missing)}. Or use the "
            "official images, with --sandbox docker or --sandbox podman."
        )
    if not _is_built(commit) and (clone := _clone_of(doc, metadata)) and not clone.is_dir():
        raise UsageError(f"swe_bench_clones needs a clone of {doc['repo']} at {clone}.")
    setup = _INSTALL.format(
        commit=_COMMIT,
        python=_PYTHON,
        venv=_VENV,
        before_install=recipe.before_install,
        version=doc["version"],
    )
    mounts = {_PYTHON: python, _COMMIT: commit}
    return SandboxSpec(workdir=_TESTBED, setup=setup, mounts=mounts, env=_VARIABLES)


def build(doc: Doc, metadata: Mapping[str, Any]) -> None:
    recipe, source = (
        _recipe_of(doc),
        _clone_of(doc, metadata) or f"https://github.com/{doc['repo']}",
    )
    _build_once(_commit_folder(doc), partial(_fetch, source, doc["base_commit"]))
    _build_once(_python_folder(recipe), partial(_install_python, recipe))


def cache_folder(*names: str) -> Path:
    folder = home().absolute().joinpath("swe_bench", *names)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


def _recipe_of(doc: Doc) -> Recipe:
    if recipe := recipe_for(doc["repo"], doc["version"]):
        return recipe
    names = "|".join(repository.split("/")[1] for repository in REPOSITORIES)
    raise UsageError(
        f"{doc['repo']} {doc['version']} runs only in its official image, so give --sandbox docker "
        "or --sandbox podman. Without them, choose the repositories that can be built here: "
        f"--metadata 'swe_bench_instances={names}'."
    )


def _commit_folder(doc: Doc) -> Path:
    if not re.fullmatch(r"[0-9a-f]{40}", commit := doc["base_commit"]):
        raise UsageError(f"the base_commit of {doc['instance_id']} is no commit: {commit!r:.60}.")
    return cache_folder("commits", commit)


def _python_folder(recipe: Recipe) -> Path:
    return cache_folder("pythons", f"{recipe.python}-{digest(recipe.packages)}")


def _clone_of(doc: Doc, metadata: Mapping[str, Any]) -> Path | None:
    clones = metadata.get("swe_bench_clones")
    return Path(str(clones), doc["repo"]).expanduser().absolute() if clones else None


def _is_built(folder: Path) -> bool:
    return any(folder.iterdir())


def _build_once(folder: Path, make: Callable[[Path], None]) -> None:
    """The folder stays empty until it is whole, whoever else builds it and whatever is killed."""
    with FileLock(f"{folder}.lock"):
        if _is_built(folder):
            return
        # A killed run's program may still be writing to its folder, so none is used twice.
        for abandoned in folder.parent.glob(f"{folder.name}.partial*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        scratch = Path(mkdtemp(prefix=f"{folder.name}.partial", dir=folder.parent))
        try:
            make(scratch / "new")
            (scratch / "new").replace(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _fetch(source: str | Path, commit: str, folder: Path) -> None:
    _run("git", "init", "--quiet", "--bare", "--template=", folder)
    _run("git", "--git-dir", folder, "fetch", "--quiet", "--depth=1", "--no-tags", source, commit)
    (folder / "FETCH_HEAD").unlink()  # it names the source
    (folder / "HEAD").write_text(f"{commit}\n")


def _install_python(recipe: Recipe, folder: Path) -> None:
    packages = cache_folder("micromamba")
    with FileLock(f"{packages}.lock"):
        _run(
            *("micromamba", "create", "--yes", "--quiet", "--root-prefix", packages),
            *("--prefix", folder, "--relocate-prefix", _PYTHON),
            *("--override-channels", "--channel", "conda-forge", f"python={recipe.python}", "pip"),
        )
    pip = (folder / "bin" / "python", "-I", "-m", "pip", "install", "--quiet", "--no-user")
    _run(*pip, "--only-binary", ":all:", *recipe.packages)


def _run(*command: str | Path) -> None:
    failed = f"{Path(command[0]).name} could not build the environment"
    run_on_host(*command, seconds=_BUILD_SECONDS, env={**os.environ, **_UNATTENDED}, failed=failed)
