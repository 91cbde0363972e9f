"""A task is its documents, a prompt format and a scorer."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import cache, partial

from lm_eval.config.loader import Source
from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.records import IMAGE_MARKER, Chat, Doc
from lm_eval.data.splits import take_rows
from lm_eval.scoring.metrics import Metric
from lm_eval.task import formats, prompts, scorers
from lm_eval.task.documents import Documents
from lm_eval.task.prompts import Exchange, PromptStyle, Question, SampledShots, SharedShots
from lm_eval.task.reader import AnswerKey, DocReader, ImageReader, last_user_turn

# Takes a document, or a perturbed copy and the original whose shots it gets.
PromptBuilder = Callable[..., Question]

# By the way in which choices are asked. None is the way that `output_type` implies.
_FORMS: Mapping[str | None, tuple[type[formats.PromptFormat], type[scorers.Scorer]]] = {
    None: (formats.PromptFormat, scorers.Scorer),
    "letters": (formats.LetterFormat, scorers.LetterScorer),
    "joint": (formats.JointFormat, scorers.JointScorer),
    "separate": (formats.SeparateFormat, scorers.SeparateScorer),
    "calibrated": (formats.CalibratedFormat, scorers.CalibratedScorer),
}


class Task:
    """A task keeps nothing of a run: documents go in, and prompts or scores come out."""

    def __init__(
        self, config: TaskConfig, source: Source, documents: Documents, *, as_letters: bool = False
    ) -> None:
        self.config, self.source, self.splits = config, source, documents
        self.name, self.documents = config.task, documents.evaluated
        [first] = take_rows(self.documents, [0])
        format_class, scorer_class = _FORMS[
            "letters" if as_letters else formats.choice_form(config)
        ]
        self.reader = DocReader(config, source, first)
        self.format = format_class(self.reader)
        scorer = self.scorer = scorer_class(self.reader, self.documents)
        self.reader.refuse_misspelt_columns()
        # A run reaches the reader and the scorer through these.
        self.answer_key, self.missing_target = self.reader.answer_key, scorer.missing_target
        self.metrics, self.pipelines = scorer.metrics, scorer.pipelines
        self.response, self.scores_per_token = scorer.response, scorer.per_token
        self.score, self.choice_scores = scorer.score, scorer.choice_scores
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

    def in_trial(self, trial: int) -> "Task":
        task = copy(self)
        task.trial = trial
        return task

    def prompt_style(self, run: RunConfig) -> PromptStyle:
        multiturn = run.fewshot_as_multiturn is not False
        chat = formats.is_chat(self.config, run)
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

    def metric(self, name: str) -> Metric:
        """How to aggregate a value that `score` gave. One that isn't listed is averaged."""
        return self.metrics.get(name) or self.scorer.parts.get(name) or Metric()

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
        yield from self.splits.retyping_corrections(doc)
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
        return make(config, source, documents, as_letters=formats.asks_as_letters(config, run))

    task = build(config)
    task.switched = {name: (build(other), keys) for name, (other, keys) in config._switched.items()}
    return task
