"""Scores a saved run's replies again, with today's task files."""

import json
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core import __version__
from lm_eval.core.corrections import CORRECTIONS, MATCH_UPSTREAM, Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import code_of
from lm_eval.core.records import (
    Doc,
    Generation,
    Reply,
    Request,
    RequestId,
    RequestKind,
    reply_from_json,
)
from lm_eval.core.secrets import without_secrets
from lm_eval.data.downloads import use_mirrored_nltk_data
from lm_eval.data.loading import DataLoader
from lm_eval.data.questions import with_data_record, with_saved_record
from lm_eval.data.splits import iter_rows
from lm_eval.models.generation import find_think_end, split_answer
from lm_eval.results.read import SHAPE_ERRORS, SavedRun, map_samples, sample_at
from lm_eval.results.remarks import corrections_on
from lm_eval.results.schema import (
    RequestRecord,
    Results,
    SampleRecord,
    Trait,
    has_trait,
    without_metrics,
)
from lm_eval.results.write import Output, to_json
from lm_eval.runner.extension import Extension, Job
from lm_eval.runner.run import Evaluation
from lm_eval.task.adaptation import choice_form
from lm_eval.task.documents import FEW_SHOTS, OWN_SHOT, Documents, load_splits
from lm_eval.task.index import BUNDLED
from lm_eval.task.letters import asks_as_letters
from lm_eval.task.plan import TaskPlan, check_scoring, missing_target
from lm_eval.task.reader import AnswerKey
from lm_eval.task.sample import Sample, Samples, SampleStore, Variant
from lm_eval.task.scoring import SCORING_KEYS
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

PROMPT_CHANGED = "prompt_changed"
_FIND_REASONING = "find_reasoning"
# Caveats about how the model was asked, which scoring can't find again.
_OF_ASKING = {SHOTS_DROPPED, ALL_SHOTS_DROPPED, MIDDLE_CUT, PER_CHARACTER, FEW_SHOTS, OWN_SHOT}
_OF_SCORING = frozenset(Corrections().names("task"))


def rescore(
    saved: SavedRun,
    selection: Selection,
    run: RunConfig,
    extensions: Sequence[Extension],
    output: Output,
    *,
    reload_data: bool,
) -> Results:
    with Evaluation(selection, run, extensions, output) as evaluation:
        plans = restore_plans(saved, selection, run, extensions, reload_data)
        evaluation.open(Job(plans, None, saved.path, saved.path, is_resumed=True))
        scores = evaluation.score(plans)
        return evaluation.save(scores, _provenance(saved, run, evaluation.options))


def restore_plans(
    saved: SavedRun,
    selection: Selection,
    run: RunConfig,
    extensions: Sequence[Extension],
    reload_data: bool,
) -> list[TaskPlan]:
    use_mirrored_nltk_data()
    loader, asked = DataLoader() if reload_data else None, _with_prompts_as_saved(run, saved)
    store = SampleStore()
    plans = [
        _saved_plan(spec, _saved_name(spec.name, saved, selection), saved, asked, loader, store)
        for spec in selection.tasks.values()
    ]
    # A run that lists its corrections had them off by choice, so its replies stay as they are.
    if "corrections" not in saved.summary:
        plans = _with_replies_corrected(plans, run.task_corrections)
    for extension in extensions:
        plans = extension.restore(plans, saved)
    return plans


def _with_prompts_as_saved(run: RunConfig, saved: SavedRun) -> RunConfig:
    was_on = corrections_on(saved.summary)
    switches = {
        name: name in was_on
        for name, row in CORRECTIONS.items()
        if row.scope == "prompt" and run.task_corrections.on(name) != (name in was_on)
    }
    return run.model_copy(update={"metadata": {**run.metadata, **switches}})


def _provenance(saved: SavedRun, run: RunConfig, names: set[str]) -> dict[str, Any]:
    """`names` are the options that are recorded anew."""
    earlier = saved.summary
    asked_with = set(corrections_on(earlier)) - _OF_SCORING
    applicable = _OF_SCORING | (set() if "corrections" in earlier else {_FIND_REASONING})
    applied = set(filter(run.task_corrections.on, applicable))
    provenance = {
        "model_name": "unknown",
        **{key: value for key, value in earlier.items() if not has_trait(key, Trait.RECOMPUTED)},
        "corrections": [name for name in CORRECTIONS if name in asked_with | applied],
        "rescored": {"from": str(saved.path), "date": time.time(), "lm_eval_version": __version__},
    }
    kept = {key: value for key, value in earlier.get("config", {}).items() if key not in names}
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
    name: str,
    saved: SavedRun,
    run: RunConfig,
    loader: DataLoader | None,
    store: SampleStore,
) -> TaskPlan:
    file = _SamplesFile(saved.samples[name])
    sizes = saved.summary.get("n-samples", {}).get(name)
    if sizes and len(file) < sizes["effective"]:
        raise UsageError(
            f"{saved.samples[name]} holds {len(file)} of the run's {sizes['effective']} "
            "documents, so it was cut short."
        )
    files = [spec.settings.source.file_of(key) for key in ("sandbox", *SCORING_KEYS)]
    if "sandbox" in spec.settings.values and all(f and f.is_relative_to(BUNDLED) for f in files):
        # Our own scorers of a shell's episodes only read the saved outcome.
        run = run.model_copy(update={"confirm_run_unsafe_code": True})
    config = _as_asked(effective_config(spec, run)[0], saved, name, next(file.samples(spec.name)))
    check_scoring(config, run)
    task = _task_of(config, spec, file, run, loader)
    reloaded = iter_rows(task.documents, file.doc_ids if loader else ())
    restored = (
        _for_task(task, sample, run, next(reloaded, None)) for sample in file.samples(spec.name)
    )
    samples = Samples(_with_lasting_caveats(task, restored, saved.diagnostics(name)), store)
    return TaskPlan(task, samples, sizes["original"] if sizes else len(file))


def _for_task(task: Task, sample: Sample, run: RunConfig, reloaded: Doc | None) -> Sample:
    """Gives it today's answer key, if today's task can score its replies."""
    if reloaded is not None:
        sample.doc = reloaded
    set_answer_key(task, sample)
    for part in sample.parts() if reloaded is None else ():
        for grader in task.scorer.graders:
            grader.restore(part.saved or {})
    lettered = asks_as_letters(task.config, run)
    if not (task.config.doc_to_requests or _has_same_requests(task, sample, lettered)):
        raise UsageError(
            f"{task.name} now needs other requests for document {sample.doc_id} than the saved "
            "ones (its output type, target or choices changed). Run it again."
        )
    if BOTH_ENDS not in sample.caveats and not _asks_the_same(task, sample):
        if reloaded is not None:
            raise UsageError(
                f"Document {sample.doc_id} of {task.name} is no longer the question that was "
                "asked. Leave out --reload_data, or run the task again."
            )
        sample.caveats += (PROMPT_CHANGED,)
    return sample


def with_variants_restored(
    plan: TaskPlan, restore: Callable[[TaskPlan, Sample], Sample]
) -> TaskPlan:
    """For an extension's `restore`. Samples on disk are written again only if any has a variant."""
    if not plan.samples.has_variants:
        return plan
    return plan.with_samples(restore(plan, sample) for sample in plan.samples.take())


def set_answer_key(task: Task, sample: Sample) -> None:
    """For a saved sample, from its document as it now stands."""
    sample.key = task.answer_key(sample.doc)
    sample.missing_target = missing_target(task, sample.doc_id, sample.doc, sample.key)


def _with_lasting_caveats(
    task: Task, samples: Iterable[Sample], saved: Mapping[str, Any]
) -> Iterator[Sample]:
    """Those of the asking, of which only counts are saved and shown, and those of the documents."""
    counts = saved.get("notices", saved.get("caveats", {})).items()
    of_asking = [(code, n) for caveat, n in counts if (code := code_of(caveat)) in _OF_ASKING]
    for position, sample in enumerate(samples):
        sample.caveats += tuple(code for code, number in of_asking if position < number)
        if check := task.config.doc_to_caveat:
            with task.source.blame("doc_to_caveat"):
                sample.caveats += tuple(filter(None, [check(sample.doc)]))
        yield sample


def _as_asked(config: TaskConfig, saved: SavedRun, name: str, first: Sample) -> TaskConfig:
    """How the model was asked is history, whatever the task file says now."""
    asked: dict[str, Any] = {
        "num_fewshot": saved.summary.get("n-shot", {}).get(name, config.num_fewshot),
        "repeats": max(map(len, first.requests)),
    }
    if generation := first.requests[0][0].generation:
        asked["generation_kwargs"] = dict(generation.written)
    return with_saved_record(config.model_copy(update=asked), saved.summary, name)


def _task_of(
    config: TaskConfig,
    spec: TaskSpec,
    file: "_SamplesFile",
    run: RunConfig,
    loader: DataLoader | None,
) -> Task:
    source = spec.settings.source
    if loader is None:
        return build_task(config, source, Documents.given(config, source, file), run)
    splits = load_splits(config, source, loader)
    config = with_data_record(config, splits, run)
    task = build_task(config, source, Documents(config, source, splits, run.seed.python), run)
    if file.doc_ids[-1] >= len(task.documents):
        raise UsageError(f"{spec.name} no longer has a document {file.doc_ids[-1]}.")
    return task


def _has_same_requests(task: Task, sample: Sample, lettered: bool) -> bool:
    requests, target = [repeats[0] for repeats in sample.requests], str(sample.key.target)
    first = requests[0]
    match "generate_until" if lettered else task.config.output_type:
        case "generate_until":
            return first.kind == "generate_until"
        case "loglikelihood":
            return (first.kind, first.continuation) == ("loglikelihood", target)
        case "loglikelihood_rolling":
            return (first.kind, first.prompt) == ("loglikelihood_rolling", target)
    choices, delimiter = sample.key.choices or (), task.config.target_delimiter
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


def _asks_the_same(task: Task, sample: Sample) -> bool:
    question, prompt = task.question_text(sample.doc).strip(), sample.requests[0][0].prompt
    # A chat for an API is saved as JSON.
    return question in prompt or to_json(question)[1:-1] in prompt


class _SamplesFile(Sequence[Doc]):
    """Our samples file or upstream's, as its documents: each once, in order, and read on demand."""

    def __init__(self, path: Path) -> None:
        offsets: dict[int, int] = {}
        for doc_id, offset in map_samples(path, lambda line, offset: (line["doc_id"], offset)):
            offsets.setdefault(doc_id, offset)
        if not offsets:
            raise UsageError(f"{path} holds no samples.")
        self._path, self.doc_ids = path, sorted(offsets)
        self._offsets = array("q", map(offsets.__getitem__, self.doc_ids))

    def __len__(self) -> int:
        return len(self.doc_ids)

    def __getitem__(self, position: Any) -> Any:
        return sample_at(self._path, self._offsets[position])["doc"]

    def samples(self, task: str) -> Iterator[Sample]:
        """They have no answer keys yet."""
        for doc_id, offset in zip(self.doc_ids, self._offsets, strict=True):
            try:
                yield _saved_sample(without_metrics(sample_at(self._path, offset)), task)
            except SHAPE_ERRORS as error:
                problem = f"the line of document {doc_id} is not a line of samples ({error!r})"
                raise UsageError(f"{self._path}: {problem}.") from error


def _saved_sample(line: SampleRecord, task: str) -> Sample:
    doc_id, doc = line["doc_id"], line["doc"]
    caveats = tuple(name for name in line.get("corrections", ()) if name not in _OF_SCORING)
    sample = Sample(doc_id, doc, AnswerKey(None), (), caveats, saved=line)
    for i, (asked, values) in enumerate(
        zip(line["arguments"].values(), line["resps"], strict=True)
    ):
        first = _saved_request(RequestId(task, doc_id, i), asked, doc)
        repeats = tuple(replace(first, id=first.id._replace(draw=n)) for n in range(len(values)))
        details = line["replies"][i] if "replies" in line else [{}] * len(values)
        for request, value, detail in zip(repeats, values, details, strict=True):
            sample.replies[request] = _saved_reply(request.kind, value, detail)
        sample.requests += (repeats,)
    for name, variant in line.get("variants", {}).items():
        # The file has only a variant's name. Its extension restores its kind and answer key.
        sample.variants[Variant("saved", name)] = _saved_sample(variant, task)
    return sample


def _saved_request(request_id: RequestId, arguments: RequestRecord, doc: Doc) -> Request:
    prompt, second = arguments["arg_0"], arguments.get("arg_1")
    if isinstance(prompt, list):  # how upstream writes a chat for an API
        [prompt] = prompt
    if isinstance(second, dict):
        generation = _generation(json.dumps(second))
        return Request(request_id, "generate_until", prompt, generation=generation, doc=doc)
    if second is None:
        return Request(request_id, "loglikelihood_rolling", prompt, doc=doc)
    tokens = (arguments.get("arg_2") or {}).get("tokens")
    counted = None if tokens is None else int(tokens)
    return Request(
        request_id, "loglikelihood", prompt, second, doc=doc, continuation_tokens=counted
    )


@lru_cache(maxsize=256)
def _generation(settings: str) -> Generation:
    """Shared, since it stays in memory while its requests are on disk."""
    return Generation.from_kwargs(json.loads(settings))


def _saved_reply(kind: RequestKind, value: Any, details: Mapping[str, Any]) -> Reply:
    if details.get("error"):
        return reply_from_json(details)
    if kind == "loglikelihood":
        value = (float(value[0]), str(value[1]) == "True")
    elif kind == "loglikelihood_rolling":
        value = float(value)
    return reply_from_json({**details, "value": value})


def _with_replies_corrected(plans: Sequence[TaskPlan], wanted: Corrections) -> list[TaskPlan]:
    """For those that upstream or 0.5.0 saved. Refuses a defect that only a new run corrects."""
    found = {OWN_SHOT for plan in plans if OWN_SHOT in plan.samples.caveats}

    def corrected(sample: Sample) -> Sample:
        for part in sample.parts():
            part.replies = {r: _with_reasoning_found(r, a, wanted) for r, a in part.replies.items()}
            found.update(caveat for reply in part.replies.values() for caveat in reply.caveats)
        return sample

    plans = [plan.with_samples(map(corrected, plan.samples.take())) for plan in plans]
    found.discard(_FIND_REASONING)
    if lasting := [name for name in wanted.names("model", "prompt") if name in found]:
        raise UsageError(
            "The saved replies have a defect that only a new run corrects. "
            f"{CORRECTIONS[lasting[0]].upstream} To score them as they are, add --metadata "
            f"{','.join(f'{name}=false' for name in lasting)}."
        )
    return plans


def _with_reasoning_found(request: Request, reply: Reply, wanted: Corrections) -> Reply:
    text, generation = reply.value, request.generation
    if not (generation and isinstance(text, str) and reply.reasoning is None):
        return reply
    if not (end := find_think_end(text, str(request.prompt))):
        return reply
    caveats = (*reply.caveats, _FIND_REASONING)
    if not wanted.on(_FIND_REASONING):
        return replace(reply, caveats=caveats)
    was_stopped = generation.stops and reply.finish_reason != "length"
    if was_stopped and not split_answer(text, (), end).text:
        caveats += ("strict_reasoning",)  # a stop may have come before the answer
    answer, reasoning, unfinished = split_answer(
        text, (), end, strict=wanted.on("strict_reasoning")
    )
    return replace(
        reply, value=answer, reasoning=reasoning, reasoning_unfinished=unfinished, caveats=caveats
    )
