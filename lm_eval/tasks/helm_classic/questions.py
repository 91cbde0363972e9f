"""The questions of bAbI, AR-LSAT, LegalSupport and WikiFact."""

import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any
from zipfile import BadZipFile, ZipFile

from lm_eval.task.adaptation import seeded_sample
from lm_eval.task_helpers import Doc, UsageError, download, same_words

# The authors' own address is gone. This copy, and its hash, are those of ParlAI.
BABI_URL = "https://parl.ai/downloads/babi/babi.tar.gz"
_BABI_HASH = "f7f0bee187efca0d81c3daac1b162cda4eb7f9505dee5ad6846eabbed3dbf92e"
_BABI_FILE = re.compile(r"(?:^|/)en-valid/qa(\d+)_(train|valid|test)\.txt$")
_BABI_TASKS, _PATH_FINDING = range(1, 21), 19
_DIRECTIONS = {word[0]: word for word in ("north", "east", "south", "west")}

LSAT_URL = (
    "https://raw.githubusercontent.com/zhongwanjun/AR-LSAT/"
    "41f78ca7be3e24602b694b9d6b78105fc0c8bfc6/data/AR_{}Data.json"
)
_LSAT_FILES = {
    "train": ("Training", "6745d2e4c29012f4652433c5ceceb0af24ef248c382c39c215c76c43db654cad"),
    "test": ("Test", "6ff12b54b65a7d06102cf86170264ff6369742477694ca1b192d4feddc103bbe"),
}
WIKIFACT_URL = (
    "https://worksheets.codalab.org/rest/bundles/0x8c3b60eb7c6b462e822a150f194d3b35/"
    "contents/blob/{}.jsonl"
)
_LEGAL_SUPPORT_URL = (
    "https://docs.google.com/uc?export=download&id=1PVoyddrCHChMxYrLhsI-zu7Xzs5S8N77"
)
_SPLITS = ("train", "dev", "test")


def babi(*, number: int | str, babi_file: str | None = None, **_: Any) -> dict[str, list[Doc]]:
    """Each task's validation and test questions follow the last task's in HELM's sample."""
    files = _babi_files(
        Path(babi_file).expanduser() if babi_file else download(BABI_URL, _BABI_HASH)
    )
    tasks = _BABI_TASKS if number == "all" else [int(number)]
    pool = [
        (split, doc)
        for task in tasks
        for split in ("valid", "test")
        for doc in _babi_questions(files[task, split], task)
    ]
    sample = (pool[position] for position in seeded_sample(len(pool), 1000))
    return {
        "train": [doc for task in tasks for doc in _babi_questions(files[task, "train"], task)],
        "test": [doc for split, doc in sample if split == "test"],
    }


@lru_cache(maxsize=1)
def _babi_files(path: Path) -> dict[tuple[int, str], str]:
    files = {}
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            for member in archive:
                if (name := _BABI_FILE.search(member.name)) and (
                    file := archive.extractfile(member)
                ):
                    files[int(name[1]), name[2]] = file.read().decode()
    if len(files) != 3 * len(_BABI_TASKS):
        raise UsageError(f"{path} must be bAbI's tasks_1-20_v1-2.tar.gz, with its folder en-valid.")
    return files


def _babi_questions(text: str, task: int) -> Iterator[Doc]:
    story = ""
    for line in text.splitlines():
        number, _, content = line.partition(" ")
        story = "" if number == "1" else story
        if "\t" not in content:
            story += f"{content}\n"
            continue
        question, answer = map(str.strip, content.split("\t")[:2])
        if task == _PATH_FINDING:
            answer = " ".join(_DIRECTIONS[step] for step in answer.split(","))
        yield {"story": story, "question": question, "answer": answer}


def lsat(**_: Any) -> dict[str, list[Doc]]:
    return {
        split: [
            {
                "passage": game["passage"],
                "question": row["question"],
                "options": row["options"],
                "label": "ABCDE".index(row["answer"]),
            }
            for game in json.loads(download(LSAT_URL.format(name), sha256).read_bytes())
            for row in game["questions"]
        ]
        for split, (name, sha256) in _LSAT_FILES.items()
    }


def legal_support(legal_support_file: str | None = None, **_: Any) -> dict[str, list[Doc]]:
    if not legal_support_file:
        raise UsageError(
            f"save {_LEGAL_SUPPORT_URL} with a browser, and name it with "
            """--metadata '{"legal_support_file": "FILE.zip"}'."""
        )
    try:
        with ZipFile(Path(legal_support_file).expanduser()) as archive:
            # The folder may lie inside another.
            names = {"/".join(name.split("/")[-2:]): name for name in archive.namelist()}
            files = {s: archive.read(names[f"legal_support/{s}.jsonl"]) for s in _SPLITS}
    except (BadZipFile, KeyError) as error:
        raise UsageError(
            f"{legal_support_file} must be the zip file at {_LEGAL_SUPPORT_URL}, which holds "
            "train.jsonl, dev.jsonl and test.jsonl in the folder legal_support."
        ) from error
    return {
        split: [
            {
                "passage": row["context"],
                "options": [row[f"citation_{side}"]["parenthetical"] for side in "ab"],
                "label": ["a", "b"].index(row["label"]),
            }
            for row in map(json.loads, content.splitlines())
        ]
        for split, content in files.items()
    }


def wikifact(*, relation: str, **_: Any) -> dict[str, list[Doc]]:
    """A fact may have several objects, and an object several names. Any of them is right."""
    return {
        split: [
            {
                "opening": row["template"],
                "answers": [name.strip() for names in row["result_names"] for name in names],
            }
            for row in map(
                json.loads, download(WIKIFACT_URL.format(split)).read_bytes().splitlines()
            )
            if row["property"] == relation
        ]
        for split in _SPLITS
    }


def score_facts(doc: Doc, results: Sequence[Sequence[str]]) -> dict[str, float]:
    right = [
        bool(reply.strip()) and any(same_words(reply, name) for name in doc["answers"])
        for reply in results[0]
    ]
    return {"quasi_exact_match@5": float(any(right)), "quasi_exact_match": fmean(right)}
