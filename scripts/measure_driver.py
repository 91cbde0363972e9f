#!/usr/bin/env python3
"""The driver's CPU time for each request of a run on Ray: the figures of docs/status.md."""

import json
import os
import random
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from lm_eval.cli import main
from lm_eval.distributed.ray_cluster import open_cluster
from lm_eval.runner.loop import JournalledModel

WORDS = ["river", "stone", "seven", "under", "glass", "north", "paper", "light"]
KINDS: dict[str, tuple[int, dict[str, Any]]] = {
    "likelihood": (8000, {"output_type": "multiple_choice", "doc_to_choice": list("ABCD")}),
    "generation": (4000, {"doc_to_target": "{{a}}."}),
}


def write_task(folder: Path, kind: str) -> str:
    """5-shot prompts of about 2,500 characters."""
    documents, keys = KINDS[kind]
    draw = random.Random(0)
    rows = ({"q": " ".join(draw.choices(WORDS, k=70)), "a": 0} for _ in range(documents))
    data, task = folder / f"{kind}.jsonl", folder / f"{kind}.yaml"
    data.write_text("\n".join(map(json.dumps, rows)))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    prompts = {"doc_to_text": "{{q}}", "doc_to_target": "a", "num_fewshot": 5}
    splits = {"test_split": "test", "fewshot_split": "test"}
    task.write_text(json.dumps({"task": kind, **source, **splits, **prompts, **keys}))
    return str(task)


def measure(task: str, *options: str) -> str:
    marks, sizes = [time.process_time()], []

    respond = JournalledModel.respond

    def timed(model: JournalledModel, requests: Any) -> Any:
        sizes.append(len(requests))
        marks.append(time.process_time())
        replies = respond(model, requests)
        marks.append(time.process_time())
        return replies

    with patch.object(JournalledModel, "respond", timed):
        main(["--model", "dummy", "--tasks", task, "--verbosity", "ERROR", *options])
    marks.append(time.process_time())
    first, *spans = ((end - start) / sum(sizes) * 1e6 for start, end in pairwise(marks))
    before, during, after = first, sum(spans[::2]), sum(spans[1::2])  # over all windows
    return f"µs a request: {before:.0f} before, {during:.0f} during, {after:.0f} after"


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, open_cluster(None):
        os.environ["LM_EVAL_HOME"] = scratch
        for kind in KINDS:
            task = write_task(Path(scratch), kind)
            measure(task, "--limit", "8")  # imports, and the data set's cache
            for workers in "12":
                print(f"{kind}, --workers {workers}: {measure(task, '--workers', workers)}")
