"""A task's `corrected` values: upstream's in their place, where a correction is off."""

from collections.abc import Collection, Sequence
from typing import Any

from lm_eval.config.loader import Settings
from lm_eval.config.task import CorrectedValue

# Keys that don't change a prompt. Of these, the first two don't change the scorer either.
EXTRACTION_KEYS = frozenset({"generation_kwargs", "filter_list"})
SCORING_KEYS = EXTRACTION_KEYS | {"process_results", "metric_list"}


def without_corrections(
    settings: Settings, corrected: Sequence[CorrectedValue], off: Collection[str]
) -> Settings:
    """A value that the user has replaced matches no entry, and so stays."""
    undone = [entry for entry in corrected if entry.by in off]

    def restore(value: Any) -> Any:
        for entry in undone:
            if value == entry.value:
                return entry.upstream
        if isinstance(value, dict):
            return {key: restore(item) for key, item in value.items()}
        return list(map(restore, value)) if isinstance(value, list) else value

    values = settings.without("corrected").values
    return Settings(restore(values) if undone else values, settings.source)


def changed_keys(one: Settings, other: Settings) -> frozenset[str]:
    return frozenset(key for key, value in one.values.items() if value != other.values[key])
