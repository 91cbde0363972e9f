"""`dataset_path: csv` guesses each column's type, and so makes 7 of `007` and null of `NA`.

A column that the task only shows or compares gets its text back.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from lm_eval.config.task import TaskConfig
from lm_eval.core.format import count
from lm_eval.core.notices import notify
from lm_eval.core.records import Doc
from lm_eval.data.splits import Split

CSV_AS_WRITTEN = "csv_as_written"
# With any of these, the types are the task's own choice.
_TYPING_OPTIONS = {"features", "converters", "na_values", "streaming", "split"}
_READ_DOCUMENTS = (
    *("process_docs", "process_results", "description", "gen_prefix", "doc_to_text"),
    *("doc_to_target", "doc_to_choice", "doc_to_messages", "doc_to_requests", "doc_to_image"),
)


class CsvSplits(dict[str, Split]):
    disputed: dict[str, set[Any]]  # by column, the values that the two readings differ on

    def is_disputed(self, doc: Doc) -> bool:
        return any(doc.get(column) in values for column, values in self.disputed.items())


def with_cells_as_written(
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
    is_on = config.corrections.on(CSV_AS_WRITTEN)
    splits = CsvSplits(typed)
    splits.disputed = {}
    for column in (name for name in types if name in shown | computed):
        if not (changes := list(_changes(typed, written, column))):
            continue
        if column in computed:
            cell, value = changes[0]
            changed, example = count(len(changes), "cell"), f"{cell!r:.40} to {value!r:.40}"
            notify(
                "csv_cells_retyped", task=config.task, cells=changed, column=column, example=example
            )
            continue
        splits.disputed[column] = {cell if is_on else value for cell, value in changes}
        for name in splits if is_on else ():
            cells = [cell or None for cell in _cells(written[name], column)]
            splits[name] = datasets.Dataset.from_dict({**splits[name].to_dict(), column: cells})
    return splits if splits.disputed else typed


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


def _changes(
    typed: Mapping[str, Split], written: Mapping[str, Split], column: str
) -> Iterator[tuple[str, Any]]:
    for name in typed:
        before, after = _cells(written[name], column), _cells(typed[name], column)
        for cell, value in zip(before, after, strict=True):
            if cell and (value is None or cell.strip() != str(value).strip()):
                yield cell, value


def _cells(split: Split, column: str) -> list[Any]:
    return list(split.data.column(column).to_pylist())
