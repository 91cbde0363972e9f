"""The hf backend, of which one copy is killed in the middle of a chunk."""

import os
import signal
import time

import ray

from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM
from tests.distributed.plugins import is_first_to, note


@register_model("mortal")
class Mortal(HFLM):
    def stream(self, requests):
        note("nodes", ray.get_runtime_context().get_node_id())
        for number, (request, reply) in enumerate(super().stream(requests)):
            if request.generation and number == 4 and is_first_to("died"):
                time.sleep(1)  # for what it has sent to arrive
                os.kill(os.getpid(), signal.SIGKILL)
            note("answered", tuple(request.id))
            yield request, reply
