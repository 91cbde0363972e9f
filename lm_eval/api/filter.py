"""Upstream's `lm_eval.api.filter`."""

from lm_eval.scoring.filters import Filter

__all__ = ["Filter"]
