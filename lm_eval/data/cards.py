"""Reads a data set's card once, however many of its configurations are loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any


class Cards:
    """`datasets` fetches and parses the card for each configuration, and MMLU has 57."""

    def __init__(self) -> None:
        self._read: dict[str, Any] = {}

    @contextmanager
    def reused(self) -> Iterator[None]:
        """Loading a configuration changes its own entry, so each may be loaded in one way only."""
        from unittest.mock import patch

        from datasets import load

        read = load.dataset_module_factory

        def read_once(path: str, **options: Any) -> Any:
            if options.get("data_files"):
                return read(path, **options)
            if (key := repr((path, options))) not in self._read:
                self._read[key] = read(path, **options)
            card = self._read[key]
            return replace(card, builder_kwargs=dict(card.builder_kwargs))  # which it empties

        with patch.object(load, "dataset_module_factory", read_once):
            yield
