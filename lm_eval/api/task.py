"""Upstream's `lm_eval.api.task`."""

from lm_eval.compat.adapter import LiveConfig as TaskConfig
from lm_eval.compat.objects import ConfigurableTask
from lm_eval.compat.objects import TaskObject as Task

__all__ = ["ConfigurableTask", "Task", "TaskConfig"]
