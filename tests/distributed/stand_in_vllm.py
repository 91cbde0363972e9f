"""As a plugin, puts the stand-in for vLLM into the driver and into each worker."""

import pytest

from tests.models.engines import fake_vllm

fake_vllm.install(pytest.MonkeyPatch())
