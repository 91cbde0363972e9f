import subprocess
import sys
from importlib import import_module

import pytest

from lm_eval.core.imports import deferred, hidden


@pytest.fixture
def slow_module(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("other = 1\ndef double(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    yield "slow_module"
    sys.modules.pop("slow_module", None)


def test_a_deferred_function_imports_its_module_when_called(slow_module):
    with deferred(slow_module, "double"):
        from slow_module import double
    assert slow_module not in sys.modules
    assert double(x=2) == 4


def test_any_other_import_of_that_module_is_real(slow_module):
    with deferred(slow_module, "double"):
        from slow_module import double, other
    assert (double, other) == (sys.modules[slow_module].double, 1)


def test_a_module_is_hidden_only_meanwhile_and_only_if_not_yet_imported(slow_module):
    with hidden(slow_module), pytest.raises(ModuleNotFoundError):
        import_module(slow_module)
    module = import_module(slow_module)
    with hidden(slow_module):
        assert import_module(slow_module) is module
    assert sys.modules[slow_module] is module


@pytest.mark.parametrize("backend", ["huggingface", "hf_vlms", "hf_steered"])
def test_a_local_backend_leaves_importing_its_libraries_to_the_quick_way(backend):
    code = f"import sys; sys.modules['torch'] = None; import lm_eval.models.{backend}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Install the 'hf' extra" in done.stderr
