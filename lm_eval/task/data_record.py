"""What a task's metadata records of the user's file and of the hold-out, for an audit."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.format import count, some_of
from lm_eval.data.splits import Split
from lm_eval.data.tables.roles import listed
from lm_eval.data.tables.splits import TableSplit

log = logging.getLogger(__name__)

DATA_FILE, HOLDOUT = "data_file", "holdout"
_PLAIN_ENCODINGS = (None, "ascii", "utf-8", "utf-8-sig")


def with_data_record(config: TaskConfig, splits: Mapping[str, Split], run: RunConfig) -> TaskConfig:
    """Also tells the user how the file was read."""
    records: dict[str, Any] = {}
    split = splits.get(config.evaluated_split or "") if isinstance(splits, dict) else None
    if isinstance(split, TableSplit):
        records[DATA_FILE] = split.record
        announce(split.record)
    if run.holdout:
        records[HOLDOUT] = {"share": run.holdout, "used": run.use_holdout}
    return _with_metadata(config, records)


def with_saved_record(config: TaskConfig, summary: Mapping[str, Any], name: str) -> TaskConfig:
    """A rescoring is of the documents that its run read."""
    saved = summary.get("configs", {}).get(name, {}).get("metadata") or {}
    return _with_metadata(config, {key: saved[key] for key in (DATA_FILE, HOLDOUT) if key in saved})


def _with_metadata(config: TaskConfig, more: Mapping[str, Any]) -> TaskConfig:
    return config.model_copy(update={"metadata": {**config.metadata, **more}}) if more else config


def announce(record: Mapping[str, Any]) -> None:
    name, reading = record["name"], "".join(f", {fact}" for fact in _unusual_facts(record))
    roles = "; ".join(f"{role} {header!r}" for role, header in record.get("columns", {}).items())
    columns = f" Columns: {roles}." if roles else ""
    if others := record.get("other_columns"):
        columns += f" Other columns: {listed(others)}."
    log.info("%s: %s%s.%s", name, count(record["rows"], "row"), reading, columns)
    by_reason: dict[str, list[int]] = {}
    for excluded in record["excluded"]:
        by_reason.setdefault(excluded["reason"], []).append(excluded["row"])
    for reason, rows in list(by_reason.items())[:10]:
        noun = "row" if len(rows) == 1 else "rows"
        log.warning("%s: leaving out %s %s: %s.", name, noun, some_of(rows), reason)


def _unusual_facts(record: Mapping[str, Any]) -> Iterator[str]:
    if "sheet" in record:
        yield f"on the sheet {record['sheet']!r}"
    if record.get("header_row", 1) > 1:
        yield f"under the header in row {record['header_row']}"
    if record.get("delimiter", ",") != ",":
        yield f"separated by {record['delimiter']!r}"
    if record.get("encoding") not in _PLAIN_ENCODINGS:
        yield f"read as {record['encoding']} (if that garbles it, give --encoding)"
    if "answers_are" in record:
        yield f"whose answers are {record['answers_are']}"
