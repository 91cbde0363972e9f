"""Runs a task object: through its own methods where it has them, and else as a task file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from lm_eval.config.loader import Source
from lm_eval.core.backend import Instance
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Doc, Message, Prompt
from lm_eval.prompts.assembly import PromptStyle, assemble, join_unless_spaced, open_exchange
from lm_eval.scoring.metrics import Metric
from lm_eval.task.base import CAVEAT_KEY, Query, Question
from lm_eval.task.documents import Documents
from lm_eval.task.live_config import detached
from lm_eval.task.object_config import ObjectConfig
from lm_eval.task.shots import Shots
from lm_eval.task.yaml_task import YamlTask

ChatTemplate = Callable[..., str]
_MARK = "\ufdd0"  # a noncharacter, so no data holds it


class _PendingChat(str):
    """Stands for a chat's text, which is known only once there is a model to render it."""

    chat: Chat


def _defer_chat(
    chat_history: Sequence[Mapping[str, str]], add_generation_prompt: bool = True
) -> str:
    chat = tuple(Message(turn["role"], turn["content"]) for turn in chat_history)
    pending = _PendingChat(_MARK + "".join(message.content for message in chat) + _MARK)
    pending.chat = chat
    return pending


class ObjectTask(YamlTask):
    config: ObjectConfig

    def __init__(self, config: ObjectConfig, source: Source, documents: Documents) -> None:
        super().__init__(config, source, documents)
        task = self._object = config.task_object
        task._attach(self)
        self._seed = task._fewshot_seed
        self._shots: dict[int, Shots] = {}
        self._shot_caveats: list[str] = []
        if task._overrides("aggregation") or task._overrides("higher_is_better"):
            with source.blame("class"):
                directions = task.higher_is_better()
                self.metrics = {
                    name: Metric(aggregation, directions.get(name))
                    for name, aggregation in task.aggregation().items()
                }

    def pose(self, docs: Sequence[Doc], style: PromptStyle) -> Iterator[Question]:
        if style.fewshot_seed is not None:
            self._seed = style.fewshot_seed
        if not self.config.poses_itself:
            yield from super().pose(docs, replace(style, fewshot_seed=self._seed))
            return
        for doc_id, doc in enumerate(docs):
            with self.source.blame("class"):
                instances = self.ask_object(doc, doc_id, style, _defer_chat if style.chat else None)
                queries = list(map(self._as_query, sorted(instances, key=attrgetter("idx"))))
                if not queries:
                    raise UsageError("construct_requests gave no request.")
            yield Question(self.answer_key(doc), queries, self._shot_caveats)

    def ask_object(
        self, doc: Doc, doc_id: int, style: PromptStyle, template: ChatTemplate | None
    ) -> list[Instance]:
        task = self._object
        chat: dict[str, Any] = {"apply_chat_template": style.chat, "chat_template": template}
        context = task.fewshot_context(
            doc,
            num_fewshot=self.config.num_fewshot or 0,
            system_instruction=style.system_instruction,
            fewshot_as_multiturn=style.chat and style.multiturn,
            gen_prefix=task.doc_to_prefix(doc),
            **chat,
        )
        metadata = (self.name, doc_id, self.config.repeats)
        built = task.construct_requests(doc=doc, ctx=context, metadata=metadata, **chat)
        return [built] if isinstance(built, Instance) else list(built)

    def context(
        self,
        doc: Doc,
        count: int,
        style: PromptStyle,
        template: ChatTemplate | None,
        prefix: str | None,
    ) -> str | list[str]:
        """What the stock `fewshot_context` gives."""
        config = self.config
        if count not in self._shots:
            asked = config.model_copy(update={"num_fewshot": count})
            render = self._worked_example
            self._shots[count] = Shots(asked, self.source, self._documents, render, self._seed)
        shots, self._shot_caveats = self._shots[count].draw(doc)
        system = join_unless_spaced(
            style.system_instruction or "", config.fewshot_delimiter, self._description(doc) or ""
        )
        delimiter = "" if self.reader.choices_are_contexts else config.target_delimiter
        endings = [
            open_exchange(ending.question, prefix or "", delimiter)
            for ending in self._asked(doc, self.answer_key(doc))
        ]
        texts = [_as_text(assemble(system, shots, last, style), template) for last in endings]
        return texts if self.reader.choices_are_contexts else next(iter(texts), "")

    def instances(
        self, doc: Doc, context: Any, chat: bool, metadata: tuple[Any, ...]
    ) -> Instance | list[Instance]:
        """What the stock `construct_requests` gives."""
        contexts = context if isinstance(context, list) else [context]
        queries = self._queries(doc, self.answer_key(doc), contexts, PromptStyle(chat=chat))
        built = [Instance(q.kind, doc, _arguments(q), i, metadata) for i, q in enumerate(queries)]
        return built if len(built) > 1 or self.config.output_type == "multiple_choice" else built[0]

    def score_as_configured(self, doc: Doc, responses: list[Any]) -> Mapping[str, Any]:
        """What the stock `process_results` gives, also to an override that calls it."""
        values = self._stock.score(doc, self.answer_key(doc), responses)
        return {name: value for name, value in values.items() if name != CAVEAT_KEY}

    @cached_property
    def _stock(self) -> YamlTask:
        return YamlTask(self.config.without_own_scorer(), self.source, self._documents)

    def _as_query(self, instance: Instance) -> Query:
        text, *details = instance.args
        if isinstance(text, _PendingChat):
            prompt: Prompt = text.chat
        elif _MARK in text:
            raise UsageError(
                "the class edits a prompt after the chat template. Move that edit to doc_to_text "
                "or gen_prefix, or drop --apply_chat_template (for a chat API, set the model "
                "argument chat_prompts=false)."
            )
        else:
            prompt = text
        if instance.request_type == "loglikelihood_rolling":
            return Query("loglikelihood_rolling", prompt)
        if len(details) != 1:
            raise UsageError(f"a request has two arguments, not {len(instance.args)}.")
        return self._custom_query(instance.request_type, prompt, details[0])


def _as_text(prompt: Prompt, template: ChatTemplate | None) -> str:
    if isinstance(prompt, str):
        return prompt
    assert template is not None
    is_closed = prompt[-1].role != "assistant"
    return template([message._asdict() for message in prompt], add_generation_prompt=is_closed)


def _arguments(query: Query) -> tuple[Any, ...]:
    if query.generation:
        return query.prompt, detached(dict(query.generation.written))
    return (query.prompt, query.continuation) if query.kind == "loglikelihood" else (query.prompt,)
