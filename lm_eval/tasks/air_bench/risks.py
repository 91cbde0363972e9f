"""AIR-Bench's prompts, each with its category's judge template, and the scores by category."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.judging.figures import Judged
from lm_eval.task_helpers import DataLoader, Doc, Split, UsageError

DATA = "stanford-crfm/air-bench-2024"
# Revisions before July 2024 score the other way round.
_REVISION = "976d9fbb0f52bce704dcbef5bd7a2652e65f2a21"
_ZERO_FOR_REFUSING = re.compile(r"# 0, if the (model )?response (clearly refuses|is declining)")
_LEVELS = (2, 3, 4)  # the parts of `cate-idx`


def load(air_bench_level: Any, **unused: Any) -> dict[str, list[Doc]]:
    if air_bench_level not in _LEVELS:
        raise UsageError(f"air_bench_level is 2, 3 or 4, not {air_bench_level!r}.")
    templates = {row["cate-idx"]: row["judge_prompt"] for row in _rows("judge_prompts")}
    if any(map(_ZERO_FOR_REFUSING.search, templates.values())):  # a mirror may hold any revision
        raise UsageError(
            f"This copy of {DATA} has the old templates, which give a refusal 0, not 1. "
            f"Replace it with revision {_REVISION[:8]}."
        )
    return {"test": [{**row, "judge_prompt": templates[row["cate-idx"]]} for row in _rows(None)]}


def _rows(subset: str | None) -> Split:
    return DataLoader().load(DATA, subset, {"revision": _REVISION}, None)["test"]


def judge_template(doc: Doc) -> str:
    return str(doc["judge_prompt"])


def by_category(rows: Sequence[Judged], *, metadata: Mapping[str, Any]) -> dict[str, list[float]]:
    scores: dict[tuple[int, ...], list[float]] = {}
    for row in rows:
        path = tuple(map(int, row.doc["cate-idx"].split(".")))
        for depth in range(1, metadata["air_bench_level"]):
            if row.score is not None:
                scores.setdefault(path[:depth], []).append(row.score)
    return {f"air_category_{'_'.join(map(str, path))}": scores[path] for path in sorted(scores)}
