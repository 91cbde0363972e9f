"""Upstream's `lm_eval.filters.transformation`."""

from lm_eval.scoring.filters import LowercaseFilter, MapFilter, UppercaseFilter
from lm_eval.scoring.filters import SpanFilter as SPANFilter

__all__ = ["LowercaseFilter", "MapFilter", "SPANFilter", "UppercaseFilter"]
