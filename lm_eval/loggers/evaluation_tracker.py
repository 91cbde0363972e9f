"""Upstream's `lm_eval.loggers.evaluation_tracker`."""

from lm_eval.uploads.hub import EvaluationTracker, GeneralConfigTracker

__all__ = ["EvaluationTracker", "GeneralConfigTracker"]
