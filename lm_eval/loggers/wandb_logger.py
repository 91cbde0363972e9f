"""Upstream's `lm_eval.loggers.wandb_logger`."""

from lm_eval.uploads.trackers import WandbLogger

__all__ = ["WandbLogger"]
