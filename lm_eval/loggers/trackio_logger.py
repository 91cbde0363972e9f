"""Upstream's `lm_eval.loggers.trackio_logger`."""

from lm_eval.uploads.trackers import TrackioLogger

__all__ = ["TrackioLogger"]
