"""Upstream's `lm_eval.api.group`."""

from lm_eval.compat import Group
from lm_eval.compat import Group as ConfigurableGroup

__all__ = ["ConfigurableGroup", "Group"]
