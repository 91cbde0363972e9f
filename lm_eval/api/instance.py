"""Upstream's `lm_eval.api.instance`."""

from lm_eval.core.backend import Instance

__all__ = ["Instance"]
