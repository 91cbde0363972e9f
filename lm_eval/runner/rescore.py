"""Scores a saved run's replies again, with today's task files."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lm_eval.config.options import HolisticOptions, JudgeOptions
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.corrections import CORRECTIONS, MATCH_UPSTREAM, Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc, Reply, Request, as_named_today
from lm_eval.core.secrets import without_secrets
from lm_eval.core.version import __version__
from lm_eval.data.downloads import use_mirrored_nltk_data
from lm_eval.data.questions import with_data_record, with_saved_record
from lm_eval.data.splits import DataLoader, take_rows
from lm_eval.holistic.harms import check_scorer
from lm_eval.holistic.perturbations import corrected_copy
from lm_eval.judging.panel import SavedVerdicts, open_panel, preview_judging
from lm_eval.models.generation import find_think_end, split_answer
from lm_eval.results.corrections import corrections_on
from lm_eval.results.encoding import to_json
from lm_eval.results.read import SavedRun
from lm_eval.results.summary import Results, summarise
from lm_eval.results.write import SavedDocument, read_samples
from lm_eval.runner.preflight import TaskPreview
from lm_eval.runner.run import assess
from lm_eval.task.documents import Documents, load_splits
from lm_eval.task.formats import asks_as_letters, choice_form
from lm_eval.task.plan import Example, TaskPlan, check_scoring
from lm_eval.task.prompts import FEW_SHOTS, OWN_SHOT
from lm_eval.task.selection import Selection, TaskSpec
from lm_eval.task.settings import effective_config
from lm_eval.task.task import Task, build_task
from lm_eval.task.truncation import (
    ALL_SHOTS_DROPPED,
    BOTH_ENDS,
    MIDDLE_CUT,
    PER_CHARACTER,
    SHOTS_DROPPED,
)

PROMPT_CHANGED = "the task now words its question otherwise; the reply answers the saved prompt"
_OF_ASKING = (SHOTS_DROPPED, ALL_SHOTS_DROPPED, MIDDLE_CUT, PER_CHARACTER, FEW_SHOTS, OWN_SHOT)
_OF_SCORING = frozenset(Corrections().names("task"))
_RECOMPUTED = (
    *("results", "groups", "group_subtasks", "configs", "versions", "n-shot", "higher_is_better"),
    *("n-samples", "task_hashes", "leaderboard_scores", "suites", "trials", "holistic"),
    *("judges", "judging"),
)


def rescore(
    saved: SavedRun,
    selection: Selection,
    run: RunConfig,
    *,
    reload_data: bool,
    save: Callable[[Results], None] | None = None,
) -> Results:
    """New verdicts stay in the journal until `save` has returned."""
    check_scorer(run)
    plans, replies, verdicts = _recover(saved, selection, run, reload_data)
    with open_panel(plans, run, verdicts) as jury:
        scores = assess(plans, replies, jury, run)
        results = summarise(scores, selection, {**_provenance(saved, run), **jury.summary()})
        if save:
            save(results)
        jury.finished = results.complete
    return results


def preview_rescoring(
    saved: SavedRun, selection: Selection, run: RunConfig, *, reload_data: bool
) -> list[TaskPreview]:
    plans, replies, _ = _recover(saved, selection, run, reload_data)
    return preview_judging(plans, run, replies)


def _recover(
    saved: SavedRun, selection: Selection, run: RunConfig, reload_data: bool
) -> tuple[list[TaskPlan], dict[Request, Reply], SavedVerdicts]:
    use_mirrored_nltk_data()
    loader = DataLoader() if reload_data else None
    replies: dict[Request, Reply] = {}
    plans, documents, asked = [], {}, _with_prompts_as_saved(run, saved)
    for spec in selection.tasks.values():
        name = _saved_name(spec.name, saved, selection)
        documents[spec.name] = read_samples(saved.samples[name], spec.name)
        plan = _saved_plan(spec, name, saved, documents[spec.name], asked, loader)
        plans.append(_with_variants(plan, documents[spec.name], replies))
    if predates_corrections(saved.summary):
        wanted = run.task_corrections
        replies = {r: with_reasoning_found(r, reply, wanted) for r, reply in replies.items()}
        found = {caveat for reply in replies.values() for caveat in reply.caveats}
        found.update(OWN_SHOT for plan in plans if OWN_SHOT in plan.caveats)
        refuse_defects(found, wanted)
    return plans, replies, SavedVerdicts(saved, documents)


def _with_prompts_as_saved(run: RunConfig, saved: SavedRun) -> RunConfig:
    was_on = corrections_on(saved.summary)
    switches = {
        name: name in was_on
        for name, row in CORRECTIONS.items()
        if row.scope == "prompt" and run.task_corrections.on(name) != (name in was_on)
    }
    return run.model_copy(update={"metadata": {**run.metadata, **switches}})


def _provenance(saved: SavedRun, run: RunConfig) -> dict[str, Any]:
    asked_with = set(corrections_on(saved.summary)) - _OF_SCORING
    applicable = _OF_SCORING | ({FIND_REASONING} if predates_corrections(saved.summary) else set())
    applied = set(filter(run.task_corrections.on, applicable))
    provenance = {
        "model_name": "unknown",
        **{key: value for key, value in saved.summary.items() if key not in _RECOMPUTED},
        "corrections": [name for name in CORRECTIONS if name in asked_with | applied],
        "rescored": {"from": str(saved.path), "date": time.time(), "lm_eval_version": __version__},
    }
    # Without --judge, the verdicts are still those of the saved run's judges.
    names = {*JudgeOptions.model_fields, *HolisticOptions.model_fields}
    names -= set() if run.judge else {"judge", "judge_args"}
    kept = {
        key: value for key, value in saved.summary.get("config", {}).items() if key not in names
    }
    own = without_secrets(run.model_dump(mode="json", include=names, exclude_defaults=True))
    # The new run is one of our own, so it must not carry what was left out as a stranger's.
    if run.metadata or "metadata" in kept:
        own["metadata"] = without_secrets(run.metadata)
    if run.matches_upstream or MATCH_UPSTREAM in kept:
        own[MATCH_UPSTREAM] = run.matches_upstream
    return {**provenance, "config": kept | own} if kept or own else provenance


def _saved_name(name: str, saved: SavedRun, selection: Selection) -> str:
    if name in saved.samples:
        return name
    if len(saved.samples) == len(selection.tasks) == 1:  # a changed copy under a new name
        return next(iter(saved.samples))
    raise UsageError(f"The run has no samples of {name}, only of {', '.join(saved.samples)}.")


def _saved_plan(
    spec: TaskSpec,
    saved_name: str,
    saved: SavedRun,
    documents: Sequence[SavedDocument],
    run: RunConfig,
    loader: DataLoader | None,
) -> TaskPlan:
    config = _as_asked(effective_config(spec, run)[0], saved, saved_name, documents[0])
    check_scoring(config, run)
    task, docs = _task_and_docs(config, spec, documents, run, loader)
    examples = [_example(task, old, doc) for old, doc in zip(documents, docs, strict=True)]
    for example in examples:
        _check_answerable(task, example, lettered=asks_as_letters(config, run))
    cut = {document.doc_id for document in documents if BOTH_ENDS in document.corrections}
    changed = [e.doc_id for e in examples if e.doc_id not in cut and not _asks_the_same(task, e)]
    if changed and loader:
        raise UsageError(
            f"Document {changed[0]} of {spec.name} is no longer the question that was asked. "
            "Leave out --reload_data, or run the task again."
        )
    sizes = saved.summary.get("n-samples", {}).get(saved_name, {})
    caveats = _lasting_caveats(task, examples, saved, saved_name)
    for document in documents:
        for name in document.corrections - _OF_SCORING:
            caveats.setdefault(name, []).append(document.doc_id)
    caveats |= {PROMPT_CHANGED: changed} if changed else {}
    if len(examples) < sizes.get("effective", 0):
        raise UsageError(
            f"{saved.samples[saved_name]} holds {len(examples)} of the run's "
            f"{sizes['effective']} documents, so it was cut short."
        )
    notes = saved.summary.get("holistic", {}).get(saved_name, {}).get("asking", {})
    return TaskPlan(task, examples, sizes.get("original", len(examples)), caveats, notes=notes)


def _lasting_caveats(
    task: Task, examples: Sequence[Example], saved: SavedRun, name: str
) -> dict[str, list[int]]:
    """Those of the asking, of which only counts are saved and shown, and those of the documents."""
    counts = saved.summary.get("diagnostics", {}).get(name, {}).get("caveats", {})
    counts = {as_named_today(caveat): number for caveat, number in counts.items()}
    caveats = {c: [e.doc_id for e in examples[: counts[c]]] for c in _OF_ASKING if c in counts}
    if check := task.config.doc_to_caveat:
        with task.source.blame("doc_to_caveat"):
            for example in examples:
                if caveat := check(example.doc):
                    caveats.setdefault(caveat, []).append(example.doc_id)
    return caveats


def _with_variants(
    plan: TaskPlan, documents: Sequence[SavedDocument], replies: dict[Request, Reply]
) -> TaskPlan:
    """Also adds the saved replies to `replies`."""
    by_name: dict[str, list[SavedDocument]] = {}
    for document in documents:
        for draws in document.replies:
            replies.update(draws)
        for name, variant in document.variants.items():
            by_name.setdefault(name, []).append(variant)
    was = {document.doc_id: document.doc for document in documents}
    now = {example.doc_id: example.doc for example in plan.examples}
    variants = {}
    for name, saved in by_name.items():
        docs = [corrected_copy(plan.task, name, v.doc, was[v.doc_id], now[v.doc_id]) for v in saved]
        examples = [_example(plan.task, old, doc) for old, doc in zip(saved, docs, strict=True)]
        varied = TaskPlan(plan.task, examples, plan.available, {})
        variants[name] = _with_variants(varied, saved, replies)
    return replace(plan, variants=variants)


def _example(task: Task, saved: SavedDocument, doc: Doc) -> Example:
    return Example(saved.doc_id, doc, task.answer_key(doc), tuple(map(tuple, saved.replies)))


def _as_asked(config: TaskConfig, saved: SavedRun, name: str, first: SavedDocument) -> TaskConfig:
    """How the model was asked is history, whatever the task file says now."""
    request = next(iter(first.replies[0]))
    asked: dict[str, Any] = {
        "num_fewshot": saved.summary.get("n-shot", {}).get(name, config.num_fewshot),
        "repeats": max(map(len, first.replies)),
    }
    if request.generation:
        asked["generation_kwargs"] = dict(request.generation.written)
    return with_saved_record(config.model_copy(update=asked), saved.summary, name)


def _task_and_docs(
    config: TaskConfig,
    spec: TaskSpec,
    saved: Sequence[SavedDocument],
    run: RunConfig,
    loader: DataLoader | None,
) -> tuple[Task, list[Doc]]:
    source = spec.settings.source
    if loader is None:
        docs = [document.doc for document in saved]
        return build_task(config, source, Documents.given(config, source, docs), run), docs
    splits = load_splits(config, source, loader)
    config = with_data_record(config, splits, run)
    documents = Documents(config, source, splits, run.seed.python)
    task = build_task(config, source, documents, run)
    if saved[-1].doc_id >= len(task.documents):
        raise UsageError(f"{spec.name} no longer has a document {saved[-1].doc_id}.")
    return task, take_rows(task.documents, [document.doc_id for document in saved])


def _check_answerable(task: Task, example: Example, *, lettered: bool) -> None:
    if not task.config.doc_to_requests and not _has_same_requests(task, example, lettered):
        raise UsageError(
            f"{task.name} now needs other requests for document {example.doc_id} than the saved "
            "ones (its output type, target or choices changed). Run it again."
        )


def _has_same_requests(task: Task, example: Example, lettered: bool) -> bool:
    requests, target = [draws[0] for draws in example.requests], str(example.key.target)
    first = requests[0]
    match "generate_until" if lettered else task.config.output_type:
        case "generate_until":
            return first.kind == "generate_until"
        case "loglikelihood":
            return (first.kind, first.continuation) == ("loglikelihood", target)
        case "loglikelihood_rolling":
            return (first.kind, first.prompt) == ("loglikelihood_rolling", target)
    choices, delimiter = example.key.choices or (), task.config.target_delimiter
    is_doubled = "acc_mutual_info" in task.metrics or choice_form(task.config) == "calibrated"
    if len(requests) != len(choices) * (2 if is_doubled else 1):
        return False
    pairs = list(zip(requests, choices, strict=False))
    if all(request.continuation in (choice, delimiter + choice) for request, choice in pairs):
        return True
    # The choices may be contexts, which differ, before one shared ending.
    return len({request.prompt for request, _ in pairs}) > 1 and all(
        request.continuation in (target, delimiter + target) and choice.strip() in request.prompt
        for request, choice in pairs
    )


def _asks_the_same(task: Task, example: Example) -> bool:
    question, prompt = task.question_text(example.doc).strip(), example.requests[0][0].prompt
    # A chat for an API is saved as JSON.
    return question in prompt or to_json(question)[1:-1] in prompt


FIND_REASONING = "find_reasoning"


def predates_corrections(summary: Mapping[str, Any]) -> bool:
    """A later run had its corrections off by choice, so its replies stay as they are."""
    return "corrections" not in summary


def with_reasoning_found(request: Request, reply: Reply, wanted: Corrections) -> Reply:
    text, generation = reply.value, request.generation
    if not (generation and isinstance(text, str) and reply.reasoning is None):
        return reply
    if not (end := find_think_end(text, str(request.prompt))):
        return reply
    caveats = (*reply.caveats, FIND_REASONING)
    if not wanted.on(FIND_REASONING):
        return replace(reply, caveats=caveats)
    if (
        generation.stops
        and reply.finish_reason != "length"
        and not split_answer(text, (), end).text
    ):
        caveats += ("strict_reasoning",)  # a stop may have come before the answer
    answer, reasoning, unfinished = split_answer(
        text, (), end, strict=wanted.on("strict_reasoning")
    )
    return replace(
        reply, value=answer, reasoning=reasoning, reasoning_unfinished=unfinished, caveats=caveats
    )


def refuse_defects(caveats: set[str], wanted: Corrections) -> None:
    lasting = (name for name in wanted.names("model", "prompt") if name != FIND_REASONING)
    if found := [name for name in lasting if name in caveats]:
        raise UsageError(
            "The saved replies have a defect that only a new run corrects. "
            f"{CORRECTIONS[found[0]].upstream} To score them as they are, add --metadata "
            f"{','.join(f'{name}=false' for name in found)}."
        )
