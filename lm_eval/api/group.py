"""Upstream's `lm_eval.api.group`."""

from lm_eval.compat.manager import Group
from lm_eval.compat.manager import Group as ConfigurableGroup

__all__ = ["ConfigurableGroup", "Group"]
