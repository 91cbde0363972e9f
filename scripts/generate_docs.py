#!/usr/bin/env python3
"""Rewrites the files made from the code. Run it after changing a benchmark, key or option."""

import json
import re
import runpy
from collections.abc import Sequence
from pathlib import Path

from lm_eval.cli.ls import Benchmark, benchmarks
from lm_eval.config.options import Option
from lm_eval.config.run import options
from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.format import some_of
from lm_eval.task.index import BUNDLED, TaskIndex

ROOT = Path(__file__).resolve().parent.parent
REAL, SAMPLE = "real data", "a sample of real data"
SCOPES = {"model": "The model's replies", "prompt": "What is asked", "task": "Scoring"}

CATALOGUE = """\
# Catalogue

<!-- Made by scripts/generate_docs.py from each task's `about`. Edit that, not this page. -->

```sh
lm-eval ls tasks
```

This lists the names that `--tasks` takes. {count} benchmarks are bundled, and each folder of
[lm_eval/tasks](../lm_eval/tasks) has a README with its protocol and its authors.
"""
SECTIONS = {
    REAL: (
        "Run on their real data",
        "We have run these on every row that they score. If we used another copy of the data "
        "than the one that a task downloads, its README says so.",
    ),
    SAMPLE: (
        "Run on a sample of their real data",
        "We have run these on some of their rows or subsets, never on all.",
    ),
    None: (
        "Never run on their real data",
        "These were tried only on model-written rows with the data set's columns. If the real "
        "data differs from those, a task may fail or score wrongly: run "
        "`lm-eval validate --tasks NAME` and read the prompt before you publish a score.",
    ),
}


def generated_files() -> dict[Path, str]:
    files = {
        ROOT / "docs" / "catalogue.md": catalogue(),
        ROOT / "lm_eval" / "task.schema.json": json.dumps(
            runpy.run_path(str(ROOT / "scripts" / "task_schema.py"))["task_file_schema"](), indent=1
        )
        + "\n",
    }
    fillers = {"options.md": with_options, "upstream-differences.md": with_corrections}
    for name, fill in fillers.items():
        page = ROOT / "docs" / name
        files[page] = fill(page.read_text(encoding="utf-8"))
    return files


def catalogue() -> str:
    # Without the tasks of whatever plugins are installed here.
    found = benchmarks(TaskIndex([BUNDLED], bundled=False))
    parts = [CATALOGUE.format(count=len(found))]
    for data, (title, meaning) in SECTIONS.items():
        if rows := [_benchmark_row(b, data) for b in found if _best_data(b) == data]:
            table = _table(["Benchmark", "Names", "Purpose", "Metrics"], rows)
            parts.append(f"## {title} ({len(rows)})\n\n{meaning}\n\n{table}\n")
    return "\n".join(parts)


def _best_data(benchmark: Benchmark) -> str | None:
    return next((data for data in (REAL, SAMPLE) if data in benchmark.checked_on), None)


def _benchmark_row(benchmark: Benchmark, best: str | None) -> list[str]:
    is_link = benchmark.source.startswith("http")
    name = f"[{benchmark.name}]({benchmark.source})" if is_link else benchmark.name
    exceptions = [
        f"<br>**{'Only on a sample' if data == SAMPLE else 'Never run on real data'}:** "
        + (_code(names) if data == SAMPLE else _every_family(names))
        for data, names in benchmark.checked_on.items()
        if best and data != best
    ]
    names = _code(benchmark.names) + "".join(exceptions)
    return [name, names, benchmark.purpose, _code(benchmark.metrics)]


def with_options(page: str) -> str:
    rows, topic = [], None
    for name, option in options().items():
        if option.topic != topic:
            topic = option.topic
            rows.append([f"**{topic.capitalize()}**", ""])
        rows.append([_flags(name, option), option.help])
    return _filled(page, "options", _table(["Option", "Meaning"], rows))


def with_corrections(page: str) -> str:
    rows = []
    for scope, title in SCOPES.items():
        rows.append([f"**{title}**", "", ""])
        within = ((name, row) for name, row in CORRECTIONS.items() if row.scope == scope)
        rows += [[f"`{name}`", row.upstream, row.here] for name, row in within]
    return _filled(page, "corrections", _table(["Correction", "Upstream", "Here"], rows))


def _filled(page: str, name: str, text: str) -> str:
    between = re.compile(rf"(?<=<!-- {name} -->).*(?=<!-- /{name} -->)", re.DOTALL)
    if not between.search(page):
        raise ValueError(f"The page lacks <!-- {name} --> and <!-- /{name} -->.")
    return between.sub(lambda _: f"\n{text}\n", page)


def _flags(name: str, option: Option) -> str:
    value = f"{option.value} ..." if option.many else option.value
    words = (f"--{name}", f"[{value}]" if option.bare is not None else value)
    return f"`{' '.join(filter(None, words))}`" + (f", `{option.short}`" if option.short else "")


def _code(names: Sequence[str]) -> str:
    return some_of([f"`{name}`" for name in names])


def _every_family(names: Sequence[str]) -> str:
    """A name stands for the longer ones that start with it."""
    heads = [name for name in names if not any(name.startswith(f"{head}_") for head in names)]
    return ", ".join(f"`{name}`" for name in sorted(heads))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
