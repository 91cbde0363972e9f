"""Upstream's `lm_eval.filters.extraction`."""

from lm_eval.scoring.filters import Filter, MultiChoiceRegexFilter, RegexFilter, WhitespaceFilter
from lm_eval.scoring.filters import PartOfSpeechFilter as POSFilter

__all__ = ["Filter", "MultiChoiceRegexFilter", "POSFilter", "RegexFilter", "WhitespaceFilter"]
