"""A task is its documents, a prompt format and a scorer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from difflib import get_close_matches
from functools import cache, cached_property, partial
from typing import Any

from lm_eval.config.loader import Source
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import did_you_mean
from lm_eval.core.records import IMAGE_MARKER, Chat, Doc
from lm_eval.data.logs import LOGGED_KEY
from lm_eval.data.splits import take_rows
from lm_eval.data.tables import USUAL_NAMES, folded
from lm_eval.data.templates import variables_of
from lm_eval.scoring.filters import (
    EachReplyFilter,
    MajorityVoteFilter,
    TakeFirstFilter,
    TakeKFilter,
)
from lm_eval.scoring.metrics import metric_entries, metric_name
from lm_eval.task import adaptation, letters, prompts
from lm_eval.task.adaptation import SharedShots
from lm_eval.task.documents import Documents, SampledShots
from lm_eval.task.prompts import Exchange, PromptFormat, PromptStyle, Question
from lm_eval.task.reader import AnswerKey, DocReader, ImageReader, last_user_turn
from lm_eval.task.repeats import OVER_REPEATS
from lm_eval.task.scoring import Scorer

# Takes a document, or a perturbed copy and the original whose shots it gets.
PromptBuilder = Callable[..., Question]

# By the way in which choices are asked. None is the way that `output_type` implies.
_FORMS: Mapping[str | None, tuple[type[PromptFormat], type[Scorer]]] = {
    None: (PromptFormat, Scorer),
    "letters": (letters.LetterFormat, letters.LetterScorer),
    "joint": (adaptation.JointFormat, adaptation.JointScorer),
    "separate": (adaptation.SeparateFormat, adaptation.SeparateScorer),
    "calibrated": (adaptation.CalibratedFormat, adaptation.CalibratedScorer),
}


class Task:
    """A task keeps nothing of a run: documents go in, and prompts or scores come out."""

    def __init__(
        self, config: TaskConfig, source: Source, documents: Documents, *, as_letters: bool = False
    ) -> None:
        self.config, self.source, self.splits = config, source, documents
        self.name, self.documents = config.task, documents.evaluated
        [first] = take_rows(self.documents, [0])
        form = "letters" if as_letters else adaptation.choice_form(config)
        format_class, scorer_class = _FORMS[form]
        self.reader = DocReader(config, source, first)
        self.format = format_class(self.reader)
        scorer = self.scorer = scorer_class(self.reader, self.documents)
        self.reader.refuse_misspelt_columns()
        # The parts of these that most callers need.
        self.answer_key, self.choice_scores = self.reader.answer_key, scorer.choice_scores
        self.metrics, self.metric, self.pipelines = scorer.metrics, scorer.metric, scorer.pipelines
        # For each correction: this task with it switched, and the keys that this changes. The
        # correction touches the documents on which the two tasks differ.
        self.switched: Mapping[str, tuple[Task, frozenset[str]]] = {}
        self.allows_trials = config._build_task is None
        self.trial = 0  # counted from 0; each trial has other shots
        # A task that is written in Python may set these two.
        self.own_prompt_builder: Callable[[PromptStyle], PromptBuilder] | None = None
        self.default_fewshot_seed: int | None = None
        self._shot_labels = cache(self._read_shot_labels)

    @property
    def builds_own_requests(self) -> bool:
        return self.own_prompt_builder is not None

    @cached_property
    def eligible_ids(self) -> Sequence[int]:
        return adaptation.eligible_ids(self.config, self.source, self.splits)

    def in_trial(self, trial: int) -> "Task":
        task = copy(self)
        task.trial = trial
        return task

    def prompt_style(self, run: RunConfig) -> PromptStyle:
        multiturn = run.fewshot_as_multiturn is not False
        chat = prompts.is_chat(self.config, run)
        return PromptStyle(run.system_instruction, chat, multiturn, run.seed.fewshot)

    def prompt_builder(self, style: PromptStyle) -> PromptBuilder:
        """A function to call on each document in order, since shots depend on that order."""
        if self.own_prompt_builder:
            return self.own_prompt_builder(style)
        images = ImageReader(self.reader) if self.config.doc_to_image else None
        return partial(self._question, style, self.shots(style.fewshot_seed, images), images)

    def shots(
        self, seed: int | None, images: ImageReader | None = None
    ) -> SampledShots | SharedShots:
        """The shots for one pass over the documents. HELM's depend on the trial, not the seed."""
        render = partial(self._example_with_images, images) if images else self.format.example
        if self.config.adaptation:
            return SharedShots(self.config, self.splits, render, self._shot_labels, self.trial)
        seed = self.default_fewshot_seed if seed is None else seed
        seed = None if seed is None else seed + self.trial
        return SampledShots(self.config, self.source, self.splits, render, seed)

    def description(self, doc: Doc) -> str:
        return str(self.reader.description(doc) or "")

    def history(self, doc: Doc) -> Chat:
        """The turns before the question, if the document holds a conversation."""
        chat = self.reader.conversation(doc)
        return chat[: last_user_turn(chat)] if chat else ()

    def question_text(self, doc: Doc) -> str:
        """A part of this document's prompt that no shot or chat template changes."""
        endings = self.format.endings(doc, self.answer_key(doc))
        # A chat template replaces the markers.
        return max(endings[0].question.split(IMAGE_MARKER), key=len) if endings else ""

    def _question(
        self,
        style: PromptStyle,
        shots: SampledShots | SharedShots,
        images: ImageReader | None,
        doc: Doc,
        original: Doc | None = None,
    ) -> Question:
        key = self.reader.answer_key(doc)
        examples, caveats = shots.draw(doc if original is None else original)
        system = self.format.opening(doc, style)
        endings = self.format.endings(doc, key)
        if images:
            own = images.read(doc, "image")
            with self.source.blame("doc_to_image"):
                endings = [
                    prompts.with_images(ending, own, system, "the prompt") for ending in endings
                ]
        contexts = [prompts.assemble(system, examples, ending, style) for ending in endings]
        if chat := self.reader.conversation(doc):
            delimiter = self.config.fewshot_delimiter
            contexts = [prompts.in_conversation(chat, each, delimiter) for each in contexts]
        queries = self.format.queries(doc, key, contexts, style)
        queries, of_spaces = self.format.with_single_spaces(queries, examples)
        caveats = [*caveats, *of_spaces, *self._caveats(doc, key)]
        shown = prompts.images_in_order(system, examples, endings[0]) if images else ()
        return Question(key, queries, caveats, shown)

    def _caveats(self, doc: Doc, key: AnswerKey) -> Iterator[str]:
        yield from self.reader.caveats(doc, key)
        yield from self.splits.touching_corrections(doc)
        if self.config.doc_to_caveat:
            with self.source.blame("doc_to_caveat"):
                caveat = self.config.doc_to_caveat(doc)
            yield from filter(None, [caveat])

    def _example_with_images(self, images: ImageReader, doc: Doc) -> Exchange:
        own, example = images.read(doc, "a worked example's image"), self.format.example(doc)
        with self.source.blame("doc_to_image"):
            return prompts.with_images(example, own, "", "a worked example")

    def _read_shot_labels(self) -> list[str]:
        pool = self.splits.shot_pool
        return list(map(self.reader.for_shots.answer, take_rows(pool, range(len(pool)))))


def build_task(config: TaskConfig, source: Source, documents: Documents, run: RunConfig) -> Task:
    """The task of a config that `effective_config` gave."""

    def build(config: TaskConfig) -> Task:
        make: Callable[..., Task] = config._build_task or Task
        return make(config, source, documents, as_letters=letters.asks_as_letters(config, run))

    task = build(config)
    _check_main_metric(task)
    task.switched = {name: (build(other), keys) for name, (other, keys) in config._switched.items()}
    task.scorer.switched = {name: (t.scorer, keys) for name, (t, keys) in task.switched.items()}
    return task


def _check_main_metric(task: Task) -> None:
    """A misspelt one would leave runs to be ranked by another score."""
    if (main := task.config.main_metric) is None:
        return
    entries = metric_entries(task.config)
    known = dict.fromkeys([*task.metrics, *map(metric_name, entries)])
    if main in known or OVER_REPEATS.sub("", main) in known:
        return
    if any(metric.may_add_scores for metric in task.metrics.values()):
        # Then only a near miss is sure to be one. A function's name is often not its score's.
        named = [e.metric for e in entries if isinstance(e.metric, str) and e.metric not in main]
        if not get_close_matches(main, named, cutoff=0.85):
            return
    cause = f"{main!r} is not in the metric_list, which has {', '.join(known)}."
    raise task.source.error("main_metric", cause + did_you_mean(main, known))


def filters_across_documents(task: Task) -> bool:
    """Whether it has a filter of its own, which upstream would give all documents at once."""
    steps = (step for pipeline in task.pipelines for step in pipeline.steps)
    known = (EachReplyFilter, TakeFirstFilter, TakeKFilter, MajorityVoteFilter)
    return not {type(step).apply for step in steps} <= {each.apply for each in known}


# What an application may see of a document

_TELLING_NAMES = frozenset(
    " ".join(" ".join(USUAL_NAMES[role]) for role in ("answer", "response", "calls")).split()
) | {"loggedcalls", "explanation", "rationale", "rubric"}
_TELLING_STARTS = ("answer", "expected", "reference", "gold", "groundtruth", "correct", "ideal")
_ASKED = ("question", "messages", "context", "choices", "system", "tools")


def row_reader(task: Task) -> Callable[[Doc], Doc]:
    """Leaves out the columns that give the answer, and the same ones in every document."""
    config, columns = task.config, set(task.reader.first)
    asking = config.doc_to_text, config.doc_to_messages, config.description
    shown = {name for spec in asking for name in _named_by(spec, columns)}
    if isinstance(listed := config.metadata.get("row"), list):
        return lambda doc: {name: doc[name] for name in listed if name in doc}
    # A user's script or instructions are for the model to draw out.
    graded = [config.doc_to_target, config.user and [config.user.turns, config.user.prompt]]
    if config.process_results or callable(config.doc_to_target) or config.environment:
        names = shown  # the task's own code may find its reference in any other column
    else:
        rubrics = [entry.model_extra for entry in config.metric_list or () if entry.is_judged]
        telling = _named_by([config.doc_to_choice, rubrics], columns)
        telling |= {name for name in columns if names_a_reference(name)}
        names = columns - (telling - shown)
    names -= {*_named_by(graded, columns), LOGGED_KEY}
    return lambda doc: {
        name: value if name in _ASKED else _without_references(value)
        for name, value in doc.items()
        if name in names
    }


def names_a_reference(name: str) -> bool:
    parts = [folded(part) for part in str(name).split(".")]
    return any(part in _TELLING_NAMES or part.startswith(_TELLING_STARTS) for part in parts)


def _without_references(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_references, value))
    if isinstance(value, dict):
        return {k: _without_references(v) for k, v in value.items() if not names_a_reference(k)}
    return value


def _named_by(spec: Any, columns: set[str]) -> set[str]:
    if isinstance(spec, dict | list):
        items = spec.values() if isinstance(spec, dict) else spec
        return {name for item in items for name in _named_by(item, columns)}
    if not isinstance(spec, str):
        return set()
    return {spec} if spec in columns else variables_of(spec) & columns
