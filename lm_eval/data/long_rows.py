"""JSON whose rows are too long for Arrow's parser, which stops at about 1 MB."""

from collections.abc import Iterator, Mapping
from typing import Any

from lm_eval.data.tables.text_files import json_values


def is_too_long(error: Exception) -> bool:
    return "CAPACITY" in str(error.__cause__ or error)


def load_long_rows(path: str, name: str | None, options: Mapping[str, Any]) -> Any:
    """`datasets` still finds, fetches and unpacks the files, as text."""
    import datasets

    config = datasets.load_dataset_builder(path, name, **options).config
    texts = datasets.load_dataset(
        "text", data_files=config.data_files, sample_by="document", encoding=config.encoding
    )
    splits = {}
    for split, files in texts.items():
        rows = [row for file in files for row in _rows_of(file["text"])]
        names = config.features or dict.fromkeys(key for row in rows for key in row)
        columns = {key: [row.get(key) for row in rows] for key in names}
        splits[split] = datasets.Dataset.from_dict(columns, config.features)
    return datasets.DatasetDict(splits)


def _rows_of(text: str) -> Iterator[dict[str, Any]]:
    for _, value in json_values(text.removeprefix("\ufeff")):
        yield from value if isinstance(value, list) else [value]
