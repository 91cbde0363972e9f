"""The exam's rows, and the question as it is put."""

import re
from pathlib import Path
from typing import Any

from lm_eval.task_helpers import IMAGE_MARKER, DataLoader, Doc, Split, mirrored

LOCAL_COPY = "unknown (a local copy)"
# The rest would only put solutions, authors' names and thumbnails in the samples.
_KEPT = (
    *("id", "question", "image", "answer", "answer_type"),
    *("raw_subject", "category", "partition", "canary"),
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_ANSWER = re.compile(r"^[*_# ]*(?:exact |final )?answer[*_ ]*:[*_\s]*(.+)", re.I | re.M)


def load(
    hle_data: str,
    hle_default_revision: str,
    hle_text_only: bool,
    hle_revision: str | None = None,
    **metadata: Any,
) -> dict[str, Split]:
    """Each row gains `data_revision`, the commit that it was read from."""
    is_local = Path(hle_data).exists() or mirrored(hle_data)
    wanted = str(hle_revision or hle_default_revision)
    commit = None if is_local else _commit(hle_data, wanted)
    rows = DataLoader().load(hle_data, None, {"revision": commit or wanted}, None)["test"]
    rows = rows.select_columns([name for name in _KEPT if name in rows.column_names])
    revision = LOCAL_COPY if is_local else commit or f"unknown (a cached copy of {wanted})"
    docs = [{**row, "data_revision": revision} for row in rows]
    return {"test": [doc for doc in docs if not (hle_text_only and doc["image"])]}


def _commit(data: str, revision: str) -> str | None:
    if _COMMIT.fullmatch(revision):
        return revision
    from huggingface_hub import dataset_info

    try:
        return dataset_info(data, revision=revision).sha
    except Exception:  # loading it then says what is wrong, or finds a cached copy
        return None


def question(doc: Doc) -> str:
    """The image follows the text."""
    # A question about markup may hold our marker, and must not be taken for a picture's place.
    text = str(doc["question"]).replace(IMAGE_MARKER, "<image >")
    return text + IMAGE_MARKER if doc["image"] else text


def stated_answer(reply: str) -> str | None:
    """What a reply votes for, among repeats."""
    answers = _ANSWER.findall(reply)
    return answers[-1].strip(" *_.\r").casefold() if answers else None
