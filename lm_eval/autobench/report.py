"""The report of a search and the benchmark's card, in Markdown, and their tables."""

import shlex
from collections.abc import Mapping
from typing import Any

from lm_eval.autobench.budget import Spending
from lm_eval.autobench.quality import Fault
from lm_eval.config.autobench import SearchConfig
from lm_eval.core.format import count
from lm_eval.results.table import Table, as_markdown, markdown_text

Summary = Mapping[str, Any]
_TERMS = ("difficulty", "separability", "novelty", "objective")
_FLATTERY = "These scores chose the winners, and so flatter them. Under each model is its accuracy."
_SOURCES = {
    "folder": "a folder of documents",
    "wikipedia": "Wikipedia, whose text is under CC BY-SA 4.0; each row links to its revision",
    "python": "the output of model-written Python programs",
}


def panel_table(benchmark: Summary) -> Table:
    rows = [
        [label, _number(accuracy), _number(benchmark["stderr"][label])]
        for label, accuracy in benchmark.get("accuracy", {}).items()
    ]
    return Table(["Model", "Accuracy", "Stderr"], rows, ["Accuracy", "Stderr"])


def winners_table(summary: Summary) -> Table:
    """The search's own score of each winner beside that on fresh questions."""
    rows = [
        [_name(fresh), str(fresh["scored"]), *_terms(fresh), _number(searched["objective"])]
        for fresh, searched in zip(summary["benchmark"]["topics"], summary["topics"], strict=False)
    ]
    rows.append(["All", str(summary["benchmark"]["scored"]), *_terms(summary["benchmark"]), ""])
    numbers = ["Scored", *map(str.capitalize, _TERMS), "In the search"]
    return Table(["Topic", *numbers], rows, numbers)


def search_report(summary: Summary, config: SearchConfig) -> str:
    labels = [member.label for member in config.panel]
    numbers = ["Round", "Scored", *labels, *map(str.capitalize, _TERMS)]
    tried = [
        [
            _name(t),
            str(t["round"]),
            str(t["scored"]),
            *map(_number, t["accuracy"].values()),
            *_terms(t),
        ]
        for t in summary["topics"]
    ]
    refused = [[_name(topic), str(topic["round"]), topic["reason"]] for topic in summary["refused"]]
    dropped = [[Fault[f.upper()].value, str(n)] for f, n in summary["questions_dropped"].items()]
    return _page(
        f"# The search for {markdown_text(config.task)}",
        f"Domain: {markdown_text(config.domain)}",
        f"{count(summary['rounds'], 'round')}. Spent: {Spending(**summary['spent'])}. "
        + _objective(summary, config),
        *_final_scores(summary),
        "## Topics tried" if tried else "",
        _FLATTERY if tried else "",
        _table(Table(["Topic", *numbers], tried, numbers)),
        "## Topics refused" if refused else "",
        _table(Table(["Topic", "Round", "Why"], refused, ["Round"])),
        "## Quality",
        f"The writer wrote {count(summary['questions_written'], 'question')}. "
        f"{summary['unusable_replies']:,} of its replies held none that could be read.",
        _table(Table(["Dropped because it", "Questions"], dropped, ["Questions"])),
    )


def card(summary: Summary, config: SearchConfig) -> str:
    [source] = summary["config"]["source"]
    translator = (config.translator or config.writer).label
    return _page(
        f"# {markdown_text(config.task)}",
        "**This benchmark is model-written, and no person has checked it.** Some of its answers "
        "will be wrong: check the sample in `audit.csv` before you rely on a score.",
        f"{count(summary['benchmark']['questions'], 'question')}, written by "
        f"{markdown_text(config.writer.label)} with `lm-eval autobench`. "
        f"Domain: {markdown_text(config.domain)}",
        f"The answers come from {_SOURCES[source]}. `evidence.jsonl` has each one's passage or "
        "program, which a run never reads."
        + (f" {markdown_text(translator)} translated the questions." if config.languages else ""),
        "The topics were chosen for being hard for the models below, so other models may score "
        f"higher for that reason alone. {markdown_text(config.judge.label)} judged these scores. "
        "`report.md` describes the search.",
        f"```sh\n{run_command(f'{config.task}.yaml')}\n```",
        *_final_scores(summary),
    )


def run_command(task_file: str) -> str:
    return (
        f"lm-eval run --tasks {shlex.quote(task_file)} --apply_chat_template \\\n"
        "  --model BACKEND --model_args ... --judge BACKEND --judge_args ..."
    )


def _final_scores(summary: Summary) -> list[str]:
    warnings = "\n".join(f"- {markdown_text(warning)}" for warning in summary["warnings"])
    parts = ["## Warnings", warnings] if warnings else []
    if summary["benchmark"] is None:
        return ["**The search has made no benchmark.**", *parts]
    tables = panel_table(summary["benchmark"]), winners_table(summary)
    return ["## Scores on the benchmark's own, fresh questions", *map(_table, tables), *parts]


def _objective(summary: Summary, config: SearchConfig) -> str:
    against = ", ".join(summary["novel_against"])
    terms = [f"{w:g} × {term}" for term, w in config.weights if against or term != "novelty"]
    return f"The objective is {' + '.join(terms)}" + (
        f", with novelty against {markdown_text(against)}." if against else "."
    )


def _name(topic: Summary) -> str:
    details = "; ".join(filter(None, (topic["focus"], topic["language"])))
    return f"{topic['title']} ({details})" if details else str(topic["title"])


def _terms(scores: Summary) -> list[str]:
    return [_number(scores.get(term)) for term in _TERMS]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _table(table: Table) -> str:
    return as_markdown(table) if table.rows else ""


def _page(*parts: str) -> str:
    return "\n\n".join(part.rstrip("\n") for part in parts if part) + "\n"
