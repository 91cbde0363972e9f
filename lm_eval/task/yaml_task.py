"""A task defined by a YAML file: what it asks of each document."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.images import IMAGE_MARKER
from lm_eval.core.records import Doc, Generation, Prompt
from lm_eval.data.csv_cells import CSV_AS_WRITTEN
from lm_eval.data.splits import Split, take_rows
from lm_eval.data.templates import NOT_APPLICABLE
from lm_eval.prompts.assembly import (
    Exchange,
    PromptStyle,
    assemble,
    continued,
    join_unless_spaced,
    open_exchange,
    worked_exchange,
)
from lm_eval.prompts.fields import DocField
from lm_eval.scoring.filters import build_pipelines
from lm_eval.scoring.metrics import Metric, build_metrics
from lm_eval.task.base import AnswerKey, Query, Question, Task, with_caveat
from lm_eval.task.builtin_scoring import FAIR_TIES, BuiltInScorer
from lm_eval.task.documents import Documents
from lm_eval.task.images import ImageReader
from lm_eval.task.reader import TARGET_IS_TEXT, DocReader
from lm_eval.task.shots import SharedShots, Shots, TrialShots

_SINGLE_SPACE = "single_space"
_TWO_SPACES = "the task ends its prompt with a space, and starts what is scored with another"
_USUAL_COLUMNS = {
    *("question", "prompt", "input", "query", "text", "problem", "sentence", "instruction"),
    *("answer", "target", "label", "output", "gold", "response", "reference", "solution"),
}


class YamlTask(Task):
    trial = 0  # counted from 0; each has other shots

    def __init__(self, config: TaskConfig, source: Source, documents: Documents) -> None:
        self.config, self.source, self._documents = config, source, documents
        self.metrics = build_metrics(config, source)
        self.pipelines = build_pipelines(config, source)
        [self._first] = take_rows(documents.evaluated, [0])
        self.reader = DocReader(config, source, self._first, shots=False)
        self._description = DocField(config.description, self._first, source, "description")
        self._check_bare_words()
        self._scorer = BuiltInScorer(config, self.metrics, self.reader.answer_key(self._first))
        self._generations: dict[str, Generation] = {}
        self._shared = SharedShots(config, documents, lambda doc: self._shot_reader.answer(doc))

    @property
    def documents(self) -> Split:
        return self._documents.evaluated

    @property
    def splits(self) -> Documents:
        return self._documents

    def in_trial(self, trial: int) -> "YamlTask":
        task = copy(self)
        task.trial = trial
        return task

    def shots(
        self, seed: int | None, render: Callable[[Doc], Exchange] | None = None
    ) -> Shots | TrialShots:
        """For one pass over the documents. Shared shots follow the trial alone, not the seed."""
        config, render = self.config, render or self._worked_example
        if config.adaptation:
            shared = partial(self._shared.rows, trial=self.trial)
            return TrialShots(shared, config.num_fewshot or 0, render)
        seed = None if seed is None else seed + self.trial
        return Shots(config, self.source, self._documents, render, seed)

    def answer_key(self, doc: Doc) -> AnswerKey:
        return self.reader.answer_key(doc)

    def missing_target(self, doc: Doc, key: AnswerKey) -> str | None:
        check = self.config.doc_to_caveat if self.config.use_prompt else None
        if check and check(doc) == NOT_APPLICABLE:
            return NOT_APPLICABLE
        return self.reader.missing_target(key) or self._scorer.unusable_reference(key)

    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        values = self._values(doc, key, responses)
        return (
            with_caveat(values, TARGET_IS_TEXT) if self.reader.is_list_as_text(doc, key) else values
        )

    def _values(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        if not self.config.process_results:
            return self._scorer.score(doc, key, responses)
        untied = self._scorer.untie(doc, key, responses)
        values: Mapping[str, Any] = self.config.process_results(doc, untied or responses)
        return with_caveat(values, FAIR_TIES) if untied else values

    def choice_scores(self, key: AnswerKey, responses: list[Any]) -> list[float]:
        """What a multiple_choice task ranks its choices by, on the scale of log-probabilities."""
        return [float(response[0]) for response in responses[: len(key.choices or ())]]

    def question_text(self, doc: Doc) -> str:
        text = "".join(last.question for last in self._asked(doc, self.answer_key(doc))[:1])
        return max(text.split(IMAGE_MARKER), key=len)  # a chat template replaces the markers

    def metric(self, name: str) -> Metric:
        return self.metrics.get(name) or self._scorer.parts.get(name) or Metric()

    def pose(self, docs: Sequence[Doc], style: PromptStyle) -> Iterator[Question]:
        return self.pose_copies(docs, docs, style)

    def pose_copies(
        self, copies: Sequence[Doc], originals: Sequence[Doc], style: PromptStyle
    ) -> Iterator[Question]:
        """Each copy's question, after the shots that its original gets."""
        config = self.config
        images = ImageReader(config, self.source, self._first) if config.doc_to_image else None
        render = images.with_images(self._worked_example) if images else self._worked_example
        shots = self.shots(style.fewshot_seed, render)
        for doc, original in zip(copies, originals, strict=True):
            key = self.answer_key(doc)
            examples, caveats = shots.draw(original)
            system = self._opening(doc, style)
            asked = self._asked(doc, key)
            asked, shown = (
                images.illustrate(doc, system, examples, asked) if images else (asked, ())
            )
            contexts = [assemble(system, examples, last, style) for last in asked]
            queries = self._queries(doc, key, contexts, style)
            if any(map(_has_two_spaces, queries)) and not any(map(_shows_two_spaces, examples)):
                queries, caveat = self._with_one_space(queries)
                caveats = [*caveats, caveat]
            yield Question(key, queries, [*caveats, *self._caveats(doc, key)], shown)

    def _with_one_space(self, queries: list[Query]) -> tuple[list[Query], str]:
        """Only the delimiter's space is ours to drop. A target's own may be its indentation."""
        config = self.config
        is_delimited = config.output_type == "multiple_choice" and not config.doc_to_requests
        if not (is_delimited and config.target_delimiter == " "):
            return queries, _TWO_SPACES
        if config.corrections.on(_SINGLE_SPACE):
            queries = [
                q._replace(continuation=q.continuation[1:]) if _has_two_spaces(q) else q
                for q in queries
            ]
        return queries, _SINGLE_SPACE

    def _opening(self, doc: Doc, style: PromptStyle) -> str:
        config, own = self.config, self._description(doc) or ""
        if style.chat and config.adaptation:
            own = join_unless_spaced(config.adaptation.chat_instruction, "\n\n", own)
        return join_unless_spaced(style.system_instruction or "", config.fewshot_delimiter, own)

    @cached_property
    def _shot_reader(self) -> DocReader:
        return DocReader(self.config, self.source, self._first, shots=True)

    @property
    def _shot_delimiters(self) -> tuple[str, str]:
        config, own = self.config, self.config.fewshot_config
        return (
            config.target_delimiter if own.target_delimiter is None else own.target_delimiter,
            config.fewshot_delimiter if own.fewshot_delimiter is None else own.fewshot_delimiter,
        )

    def _worked_example(self, doc: Doc) -> Exchange:
        reader = self._shot_reader
        parts = reader.question(doc), reader.prefix(doc), reader.answer(doc)
        return worked_exchange(*parts, *self._shot_delimiters)

    def _asked(self, doc: Doc, key: AnswerKey) -> list[Exchange]:
        """How the prompt ends: in one way, or in one for each choice."""
        if self.config.output_type == "loglikelihood_rolling":
            return []
        prefix = self.reader.prefix(doc)
        if self.reader.choices_are_contexts:
            return [open_exchange(choice, prefix, "") for choice in key.choices or ()]
        return [open_exchange(self.reader.question(doc), prefix, self.config.target_delimiter)]

    def _queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        if self.config.doc_to_requests:
            with self.source.blame("doc_to_requests"):
                wanted = self.config.doc_to_requests(doc, contexts[0])
                return [self._custom_query(kind, contexts[0], *rest) for kind, *rest in wanted]
        match self.config.output_type:
            case "generate_until":
                return [Query("generate_until", contexts[0], "", self._generation)]
            case "loglikelihood":
                return [Query("loglikelihood", contexts[0], str(key.target))]
            case "loglikelihood_rolling":
                return [Query("loglikelihood_rolling", str(key.target))]
        return self._choice_queries(key, contexts, style)

    def _choice_queries(
        self, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        # In a chat the answer opens its turn, unless opening words come before it.
        after_words = (self.config.gen_prefix or " ")[-1].strip()
        delimiter = self.config.target_delimiter if after_words or not style.chat else ""
        choices = [delimiter + choice for choice in key.choices or ()]
        if self.reader.choices_are_contexts:
            queries = [Query("loglikelihood", c, f"{delimiter}{key.target}") for c in contexts]
        else:
            queries = [Query("loglikelihood", contexts[0], choice) for choice in choices]
        if "acc_mutual_info" in self.metrics:
            queries += [Query("loglikelihood", "", choice) for choice in choices]
        return queries

    def _custom_query(self, kind: str, context: Prompt, detail: Any, more: str = "") -> Query:
        context = continued(context, more)
        if kind == "loglikelihood":
            return Query("loglikelihood", context, detail)
        if kind != "generate_until":
            raise ValueError(f"a request is generate_until or loglikelihood, not {kind!r}")
        if repr(detail) not in self._generations:
            self._generations[repr(detail)] = Generation.from_kwargs(detail)
        return Query("generate_until", context, "", self._generations[repr(detail)])

    @cached_property
    def _generation(self) -> Generation:
        with self.source.blame("generation_kwargs"):
            return Generation.from_kwargs(self.config.generation_kwargs or {})

    def _caveats(self, doc: Doc, key: AnswerKey) -> Iterator[str]:
        yield from self.reader.caveats(doc, key)
        if self._documents.has_retyped_cells(doc):
            yield CSV_AS_WRITTEN
        if self.config.doc_to_caveat:
            with self.source.blame("doc_to_caveat"):
                caveat = self.config.doc_to_caveat(doc)
            yield from filter(None, [caveat])

    def _check_bare_words(self) -> None:
        """A misspelt column would be constant text, and give a score that means nothing."""
        scored = [] if self.config.process_results else [self.reader.target]
        asked = [] if self.config.output_type == "loglikelihood_rolling" else [self.reader.text]
        for field in (*asked, *scored):
            if column := field.misspelt_column:
                hint = f"Did you mean {column!r}?"
            elif field.is_template and field.spec.lower() in _USUAL_COLUMNS:
                hint = f"The columns are {', '.join(map(repr, self._first))}."
            else:
                continue
            raise field.error(
                f"there is no column {field.spec!r}. {hint} "
                f"For constant text, write \"{{{{ '{field.spec}' }}}}\"."
            )


def _has_two_spaces(query: Query) -> bool:
    return query.prompt[-1:] == " " == query.continuation[:1]


def _shows_two_spaces(shot: Exchange) -> bool:
    return shot.question[-1:] == " " == shot.gap[:1]
