"""The rows of a split: reading them, processing them, and the hold-out among them."""

import hashlib
import json
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.core.records import Doc, bytes_of, is_pillow_image, open_image
from lm_eval.data.questions import TABLE, TableSplit

# A `datasets.Dataset`, an `ArrowSplit`, a `RestoredSplit` or a list of documents.
Split = Any
_ROWS_AT_ONCE = 1000

# Only these keys of a table's row decide its hold-out: answers get corrected, and columns added.
_ASKED_KEYS = ("question", "context", "messages", "choices")


class JsonRows(list[Doc]):
    """A split that Arrow has not seen."""


def process_split(split: Split, process: Callable[[Split], Split] | None) -> Split:
    """Apply a task's `process_docs`, which may call the methods of a `Dataset`."""
    if process is not None:
        import datasets

        # A cached `map` would replay the shuffle of whichever run came first.
        was_caching = datasets.is_caching_enabled()
        datasets.disable_caching()
        try:
            is_table = isinstance(split, TableSplit | JsonRows)
            split = process(datasets.Dataset.from_list(split) if is_table else split)
        finally:
            if was_caching:
                datasets.enable_caching()
    # A streamed split has no length.
    return _keep_images_encoded(split if hasattr(split, "__len__") else list(split))


def iter_rows(split: Split, positions: Sequence[int]) -> Iterator[Doc]:
    """Yield the rows at these positions, holding only one batch of them at a time."""
    if isinstance(split, Sequence):
        yield from map(split.__getitem__, positions)
        return
    # A Dataset is slow to index one row at a time, and copies all that it is asked for at once.
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        columns = split[positions[start : start + _ROWS_AT_ONCE]]
        for row in zip(*columns.values(), strict=True):
            yield dict(zip(columns, row, strict=True))


def take_rows(split: Split, positions: Sequence[int]) -> list[Doc]:
    return list(iter_rows(split, positions))


# The hold-out


def on_chosen_side(
    config: TaskConfig, split: Split, doc_ids: Sequence[int], run: RunConfig
) -> Sequence[int]:
    """Keep the documents that `--holdout` sets aside if `--use_holdout`, and otherwise the rest."""
    if not run.holdout:
        return doc_ids
    if config.num_fewshot and _draws_shots_from_evaluated(config):
        raise UsageError(
            f"{config.task} draws its shots from the rows that it evaluates, so its prompts would "
            "show held-out answers. Give it fewshot_config.samples or a split of shots."
        )
    has_roles = config.dataset_path == TABLE and "columns" in (config.dataset_kwargs or {})
    # A correction must move no document to the other side.
    docs = iter_rows(split.typed if isinstance(split, RestoredSplit) else split, doc_ids)
    places = (place_of(_asked_part(doc) if has_roles else doc) for doc in docs)
    sides = zip(doc_ids, places, strict=True)
    return [doc_id for doc_id, place in sides if (place < run.holdout) == run.use_holdout]


def place_of(doc: Doc) -> float:
    """Hash a document to a number from 0 to 1. A change here would alter every user's hold-out."""
    text = json.dumps(doc, sort_keys=True, ensure_ascii=False, default=_hashable_text)
    text = unicodedata.normalize("NFC", text).casefold()
    digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:6], "big") / 2**48


def _asked_part(doc: Doc) -> Doc:
    return {key: doc[key] for key in _ASKED_KEYS if doc.get(key)} or doc


def _hashable_text(value: Any) -> str:
    content = bytes_of(value) if is_pillow_image(value) else value
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else str(content)


def _draws_shots_from_evaluated(config: TaskConfig) -> bool:
    named = config.fewshot_config.split or config.fewshot_split
    if not named and config.fewshot_config.samples is not None:
        return False
    pool = named or config.training_split or config.validation_split or config.test_split
    return pool == config.evaluated_split


# Image columns


def _keep_images_encoded(split: Any) -> Any:
    """Let images keep their bytes, and be decoded only when they are used.

    `datasets` would hold every image's pixels, forget its file, and fetch any URL.
    """
    datasets = sys.modules.get("datasets")
    if not (datasets and isinstance(split, datasets.Dataset)) or split.format["type"]:
        return split
    columns = [name for name, feature in split.features.items() if _image_feature(feature)]
    for name in columns:
        feature = deepcopy(split.features[name])
        _image_feature(feature).decode = False
        split = split.cast_column(name, feature)
    return split.with_transform(partial(_open_columns, columns)) if columns else split


def _image_feature(feature: Any) -> Any:
    """Return the image feature of a column of images or of lists of them, or else None."""
    item = getattr(feature, "feature", feature)
    is_image = isinstance(item, sys.modules["datasets"].Image)
    return item if is_image and item.decode and not item.mode else None


def _open_columns(columns: list[str], batch: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _open_images(cells) if name in columns else cells for name, cells in batch.items()
    }


def _open_images(cell: Any) -> Any:
    if isinstance(cell, list):
        return list(map(_open_images, cell))
    # What won't open stays as it is stored. A task that uses it says so, with its document.
    with suppress(OSError, UsageError):
        if cell:
            return open_image(cell["bytes"] or Path(cell["path"] or "").read_bytes())
    return cell


# `dataset_path: csv` guesses each column's type, and so makes 7 of `007` and null of `NA`. `json`
# makes a datetime of "2024-03-01", and 3.0 of a 3 beside a 2.5. A column that the task only shows
# or compares gets its cells back.

# With any of these, the types are the task's own choice.
_TYPING_OPTIONS = {"features", "converters", "na_values", "streaming", "split"}
_READ_DOCUMENTS = (
    *("process_docs", "process_results", "description", "gen_prefix", "doc_to_text"),
    *("doc_to_target", "doc_to_choice", "doc_to_messages", "doc_to_requests", "doc_to_image"),
)


class RestoredSplit:
    """A `Dataset` with some columns as written. Arrow can't hold both 3 and 2.5 in one."""

    def __init__(self, typed: Split, columns: Mapping[str, Sequence[Any]]) -> None:
        self.typed, self._columns = typed, columns

    def __len__(self) -> int:
        return len(self.typed)

    def __getitem__(self, positions: Sequence[int]) -> dict[str, list[Any]]:
        written = {name: [cells[p] for p in positions] for name, cells in self._columns.items()}
        return {**self.typed[positions], **written}

    def __iter__(self) -> Iterator[Doc]:
        return iter_rows(self, range(len(self)))


class RetypedSplits(dict[str, Split]):
    """Splits with cells that their reader changes, unless a correction is on."""

    def __init__(self, splits: Mapping[str, Split], correction: str) -> None:
        super().__init__(splits)
        self.typed, self.correction = splits, correction
        self.retyped: dict[str, set[str]] = {}  # by column, the repr of each such cell

    def is_retyped(self, doc: Doc) -> bool:
        return any(repr(doc.get(column)) in cells for column, cells in self.retyped.items())


def with_csv_as_written(
    config: TaskConfig, load: Callable[[Mapping[str, Any]], Mapping[str, Split]]
) -> Mapping[str, Split]:
    import datasets

    options = config.dataset_kwargs or {}
    typed = load(options)
    if _TYPING_OPTIONS & options.keys():
        return typed
    types, text = next(iter(typed.values())).features, datasets.Value("string")
    as_text = datasets.Features(dict.fromkeys(types, text))
    written = load({**options, "features": as_text, "na_filter": False})
    shown, computed = _uses(config, {name: kind == text for name, kind in types.items()})
    columns = {
        column: {name: [cell or None for cell in _cells(written[name], column)] for name in typed}
        for column in types
        if column in shown | computed
    }
    return _restored(config, RetypedSplits(typed, "csv_as_written"), columns, computed)


def with_json_as_written(
    config: TaskConfig, typed: Mapping[str, Split], read: Callable[[], Mapping[str, JsonRows]]
) -> Mapping[str, Split]:
    types = {field.name: str(field.type) for field in next(iter(typed.values())).data.schema}
    dates, floats = (
        {name for name in types if kind in types[name] and "struct" not in types[name]}
        for kind in ("timestamp[", "double")
    )
    shown, computed = _uses(config, {n: n in dates or types[n] == "string" for n in types})
    # Code computes with 3.0 as it does with 3. But a target of 3.0 must still find its choice.
    may_name_choice = config.doc_to_choice is not None and floats & computed
    numbers = set() if may_name_choice else floats & (shown - computed)
    if not (doubtful := numbers | dates & (shown | computed)):
        return typed
    written = read()
    if any(len(written[name]) != len(typed[name]) for name in typed):  # it is not a list of rows
        return typed
    columns = {
        column: {name: [row.get(column) for row in written[name]] for name in typed}
        for column in sorted(doubtful)
    }
    return _restored(config, RetypedSplits(typed, "json_as_written"), columns, computed)


def _restored(
    config: TaskConfig,
    splits: RetypedSplits,
    columns: Mapping[str, Mapping[str, list[Any]]],
    computed: Collection[str],
) -> Mapping[str, Split]:
    """Put back the written cells, which are given by column and split, or say that they differ."""
    is_on = config.corrections.on(splits.correction)
    for column, written in columns.items():
        changes = [
            (cell, value)
            for name, cells in written.items()
            for cell, value in zip(cells, _cells(splits[name], column), strict=True)
            if cell is not None and _printed(cell) != _printed(value)
        ]
        if changes and column in computed:
            changed, example = count(len(changes), "cell"), "{!r:.40} to {!r:.40}"
            about = {"cells": changed, "column": column, "example": example.format(*changes[0])}
            notify("cells_retyped", task=config.task, reader=config.dataset_path, **about)
        elif changes:
            splits.retyped[column] = {repr(cell if is_on else value) for cell, value in changes}
    if not splits.retyped:
        return splits.typed
    for name, typed in splits.typed.items() if is_on else ():
        splits[name] = RestoredSplit(typed, {each: columns[each][name] for each in splits.retyped})
    return splits


def _printed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_printed, value))
    return None if value is None else str(value).strip()


def _uses(config: TaskConfig, is_text: Mapping[str, bool]) -> tuple[set[str], set[str]]:
    """Return the columns that the task prints, and those whose type may matter to it."""
    parts = (config, config.fewshot_config)
    specs = [(key, getattr(part, key, None)) for part in parts for key in _READ_DOCUMENTS]
    if any(callable(spec) for _, spec in specs):
        return set(), set(is_text)
    shown, computed = set[str](), set[str]()
    for key, spec in specs:
        if isinstance(spec, str):
            may_be_index = key == "doc_to_target" and config.doc_to_choice is not None
            for name, is_printed in [(spec, True)] if spec in is_text else _variables(spec):
                is_shown = is_printed and (is_text.get(name) or not may_be_index)
                (shown if is_shown else computed).add(name)
    return shown, computed


def _variables(template: str) -> Iterator[tuple[str, bool]]:
    """Yield each use of a variable, and whether it is just printed, alone or in a list."""
    try:
        tree = Environment().parse(template)
    except TemplateSyntaxError:  # reported when the task is built
        return
    printed = [node for output in tree.find_all(nodes.Output) for node in output.nodes]
    printed += [item for node in printed if isinstance(node, nodes.List) for item in node.items]
    for variable in tree.find_all(nodes.Name):
        yield variable.name, any(variable is node for node in printed)


def _cells(split: Split, column: str) -> list[Any]:
    return list(split.data.column(column).to_pylist())
