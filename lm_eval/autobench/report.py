"""What a search leaves in its folder: the summary, the task, the report and the data card."""

import hashlib
import itertools
import json
import random
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from lm_eval.autobench import SearchConfig
from lm_eval.autobench.models import SearchCost, SearchState
from lm_eval.autobench.questions import DropReason, QuizQuestion, Topic
from lm_eval.autobench.scoring import PANEL_MAX_TOKENS, PANEL_STOPS, PANEL_TEMPLATE, PanelScores
from lm_eval.autobench.search import Search
from lm_eval.core import __version__
from lm_eval.core.errors import EvalError
from lm_eval.core.files import write_atomically
from lm_eval.core.format import count, decimal
from lm_eval.core.notices import Notice, notice, notify
from lm_eval.core.secrets import without_secrets
from lm_eval.results.table import Table, as_csv, as_markdown, markdown_text

Summary = Mapping[str, Any]
_TERMS = ("difficulty", "separability", "novelty", "objective")
_SELECTION_BIAS = (
    "These scores chose the winners, and so flatter them. Under each model is its accuracy."
)
_SOURCES = {
    "folder": "a folder of documents",
    "wikipedia": "Wikipedia, whose text is under CC BY-SA 4.0; each row links to its revision",
    "python": "the output of model-written Python programs",
}
_FORMAT_VERSION = 1
_NOTABLE_SHARE = 0.1
_AUDITED = ("id", "topic", "question", "answer", "source", "evidence")


def summarise(search: Search) -> dict[str, Any]:
    """The content of `search.json`, from which the report and the card are made."""
    writer, labels = search.writer, [member.label for member in search.config.panel]

    def scores(found: PanelScores | None) -> dict[str, Any]:
        if found is None:
            return {"scored": 0}
        return {
            "scored": found.questions,
            "accuracy": dict(zip(labels, found.accuracies, strict=True)),
            "stderr": dict(zip(labels, found.stderrs, strict=True)),
            **found.terms._asdict(),
        }

    benchmark = None
    if questions := search.questions:
        score = search.scorer.scores
        topics = [_topic(t) | scores(score(some)) for t, some in search.benchmark.items()]
        benchmark = {"questions": len(questions), **scores(score(questions)), "topics": topics}
    return {
        "format_version": _FORMAT_VERSION,
        "lm_eval_version": __version__,
        "config": without_secrets(search.config.model_dump(mode="json", exclude_none=True)),
        "rounds": search.rounds,
        "spent": search.models.allowance.spent._asdict(),
        "novel_against": list(search.earlier.benchmarks),
        "benchmark": benchmark,
        "topics": [_topic(topic) | scores(found) for topic, found in search.ranked.items()],
        "refused": [
            {**refusal.name._asdict(), "round": refusal.round, "reason": refusal.reason}
            for refusal in search.finder.refusals
        ],
        "questions_written": writer.drafts,
        "questions_dropped": {fault.name.lower(): n for fault, n in writer.dropped.most_common()},
        "unusable_replies": writer.unusable_replies,
        "warnings": [f"{warning}." for warning in search_warnings(search)],
    }


def _topic(topic: Topic) -> dict[str, Any]:
    return {**topic.name._asdict(), "round": topic.round, "views": topic.material.views}


def search_warnings(search: Search) -> Iterator[Notice]:
    config, scorer, roles = search.config, search.scorer, search.models
    if search.earlier.left_out and config.weights.novelty:
        yield notice("novelty_left_out", reason=search.earlier.left_out)
    if len(config.panel) == 1:
        yield notice("one_panel_model")
    if search.ended_early:
        rounds = f"{search.rounds} of {count(config.rounds, 'round')}"
        yield notice("search_ended_early", rounds=rounds, reason=search.ended_early)
    if spares := search.finder.spares_used:
        yield notice("spare_topics_used", sections=count(spares, "section"))
    if scorer.unscored:
        questions = count(scorer.asked, "question")
        yield notice("questions_unscored", unscored=scorer.unscored, questions=questions)
    for model in dict.fromkeys([roles.writer, roles.translator, roles.judge, *roles.panel]):
        if model.unfinished > _NOTABLE_SHARE * model.answered:
            code = "panel_replies_unfinished" if model in roles.panel else "role_replies_unfinished"
            yield notice(code, unfinished=model.unfinished, total=model.answered, model=str(model))
    for role, model in (("writer", roles.writer), ("judge", roles.judge)):
        for member in roles.panel:
            if member.client is model.client:
                yield notice("panel_model_has_a_role", model=member.label, role=role)
    wanted = config.final_topics * config.final_questions_per_topic
    if 0 < len(search.questions) < wanted:
        yield notice("benchmark_too_small", questions=len(search.questions), wanted=wanted)
    if (final := scorer.scores(search.questions)) and not any(final.accuracies):
        yield notice("no_question_answered")


def write_folder(folder: Path, search: Search, summary: Summary) -> None:
    """Write an ordinary task, a sample to audit, and the report."""
    config, files = search.config, {}
    if rows := _rows(search.questions, config):
        data = _json_lines({k: v for k, v in row.items() if k != "evidence"} for row in rows)
        evidence = ({key: row[key] for key in ("id", "source", "evidence")} for row in rows)
        files = {
            f"{config.task}.jsonl": data,
            # Apart, so that private documents stay out of samples files and uploads.
            "evidence.jsonl": _json_lines(evidence),
            "audit.csv": _audit(rows[: config.audit_questions]),
            "README.md": _card(summary, config),
            f"{config.task}.yaml": _task_file(config, _digest(data.encode())[:8]),
        }
    files["search.json"] = json.dumps(summary, indent=2, ensure_ascii=False) + "\n"
    files["report.md"] = _search_report(summary, config)
    try:
        for name, text in files.items():
            _write(folder / name, text.encode(errors="replace"), search.models.state)
    except OSError as error:
        raise EvalError(f"Can't write in {folder}: {error}. The same command resumes.") from error


def _rows(questions: list[QuizQuestion], config: SearchConfig) -> list[dict[str, Any]]:
    """The task's rows, shuffled so that --limit takes a fair sample of the topics."""
    rows = []
    for number, question in enumerate(random.Random(config.seed).sample(questions, len(questions))):
        row = {"id": number, "topic": question.topic.name.title}
        row |= {"question": question.text, "answer": question.answer, "source": question.source}
        if question.original:
            row["language"] = question.topic.name.language
            row["original_question"], row["original_answer"] = question.original
        rows.append({**row, "evidence": question.evidence})
    return rows


def _json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _task_file(config: SearchConfig, data_digest: str) -> str:
    settings = {
        "task": config.task,
        "about": {"benchmark": config.task, "purpose": f"Model-written: {config.domain}"},
        "dataset_path": "table",
        "dataset_kwargs": {"data_files": {"test": f"{config.task}.jsonl"}, "encoding": "utf-8"},
        "test_split": "test",
        "num_fewshot": 0,
        "doc_to_text": PANEL_TEMPLATE,
        "doc_to_target": "answer",
        "target_is_text": True,
        "generation_kwargs": {
            "until": list(PANEL_STOPS),
            "max_gen_toks": PANEL_MAX_TOKENS,
            "do_sample": False,
        },
        "metric_list": [{"metric": m} for m in ("llm_judge", "quasi_exact_match", "token_f1")],
        # Another search under the same name is another benchmark.
        "metadata": {"version": f"1-{data_digest}"},
    }
    return yaml.dump(settings, Dumper=_TaskDumper, sort_keys=False, allow_unicode=True, width=100)


class _TaskDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """A line break is written as \\n, where a reader can see it."""
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)


def _audit(rows: list[dict[str, Any]]) -> str:
    cells = [[*(str(row[column]) for column in _AUDITED), "", ""] for row in rows]
    # Without the mark, Excel misreads UTF-8.
    return "\ufeff" + as_csv(Table([*_AUDITED, "answer_is_right", "notes"], cells))


def _write(path: Path, content: bytes, state: SearchState) -> None:
    """The user's edits, such as a filled-in audit, are never lost."""
    key = ["written", path.name]
    last = state.get(key)
    if path.exists() and _digest(path.read_bytes()) not in (last, _digest(content)):
        if last == _digest(content):
            return
        names = (path.with_name(f"{path.name}.edited-{number}") for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        notify("edited_file_kept", path=str(path), copy=kept.name)
    with write_atomically(path) as file:
        file.write(content)
    state.put(key, _digest(content))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def panel_table(benchmark: Summary) -> Table:
    rows = [
        [label, *_numbers([accuracy, benchmark["stderr"][label]])]
        for label, accuracy in benchmark.get("accuracy", {}).items()
    ]
    return Table(["Model", "Accuracy", "Stderr"], rows, ["Accuracy", "Stderr"])


def winners_table(summary: Summary) -> Table:
    """The search's own score of each winner beside that on fresh questions."""
    rows = [
        [_name(fresh), str(fresh["scored"]), *_terms(fresh), *_numbers([searched["objective"]])]
        for fresh, searched in zip(summary["benchmark"]["topics"], summary["topics"], strict=False)
    ]
    rows.append(["All", str(summary["benchmark"]["scored"]), *_terms(summary["benchmark"]), ""])
    numbers = ["Scored", *map(str.capitalize, _TERMS), "In the search"]
    return Table(["Topic", *numbers], rows, numbers)


def _search_report(summary: Summary, config: SearchConfig) -> str:
    labels = [member.label for member in config.panel]
    numbers = ["Round", "Scored", *labels, *map(str.capitalize, _TERMS)]
    tried = [
        [_name(t), str(t["round"]), str(t["scored"]), *_numbers(t["accuracy"].values()), *_terms(t)]
        for t in summary["topics"]
    ]
    refused = [[_name(topic), str(topic["round"]), topic["reason"]] for topic in summary["refused"]]
    dropped = [
        [DropReason[f.upper()].value, str(n)] for f, n in summary["questions_dropped"].items()
    ]
    return _page(
        f"# The search for {markdown_text(config.task)}",
        f"Domain: {markdown_text(config.domain)}",
        f"{count(summary['rounds'], 'round')}. Spent: {SearchCost(**summary['spent'])}. "
        + _objective(summary, config),
        *_final_scores(summary),
        "## Topics tried" if tried else "",
        _SELECTION_BIAS if tried else "",
        _table(Table(["Topic", *numbers], tried, numbers)),
        "## Topics refused" if refused else "",
        _table(Table(["Topic", "Round", "Why"], refused, ["Round"])),
        "## Quality",
        f"The writer wrote {count(summary['questions_written'], 'question')}. "
        f"{summary['unusable_replies']:,} of its replies held none that could be read.",
        _table(Table(["Dropped because it", "Questions"], dropped, ["Questions"])),
    )


def _card(summary: Summary, config: SearchConfig) -> str:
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
    return _numbers(map(scores.get, _TERMS))


def _numbers(values: Iterable[float | None]) -> list[str]:
    return [decimal(value, 3) for value in values]


def _table(table: Table) -> str:
    return as_markdown(table) if table.rows else ""


def _page(*parts: str) -> str:
    return "\n\n".join(part.rstrip("\n") for part in parts if part) + "\n"
