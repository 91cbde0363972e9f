"""Runs a task object as a `Task`: by its own methods where it has them, else as a task file."""

from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from itertools import count
from operator import attrgetter
from typing import Any

from pydantic import PrivateAttr

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.backend import Instance
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Doc, Message, Prompt
from lm_eval.data.loading import DataLoader
from lm_eval.data.splits import RetypedSplits, Split
from lm_eval.scoring.metrics import Metric
from lm_eval.task.documents import Documents, SampledShots, load_splits
from lm_eval.task.prompts import PromptStyle, Query, Question, assemble, open_exchange
from lm_eval.task.scoring import CAVEAT_KEY
from lm_eval.task.task import PromptBuilder, Task

ChatTemplate = Callable[..., str]
UserTask = Any  # a `TaskObject`, any of whose methods a subclass or a caller may have replaced

_RUN_OPTIONS = ("task", "num_fewshot", "generation_kwargs", "repeats", "metadata")
_METHODS_THAT_ARE_KEYS = ("doc_to_text", "doc_to_target", "doc_to_choice", "process_results")
_REQUEST_METHODS = ("fewshot_context", "construct_requests", "doc_to_prefix")
_DOCUMENT_METHODS = (
    *("has_training_docs", "has_validation_docs", "has_test_docs", "training_docs"),
    *("validation_docs", "test_docs", "fewshot_docs", "eval_docs"),
)
# A run never calls these, and to ignore them would silently change the score.
_NEVER_CALLED = (
    *("apply_filters", "build_all_requests", "build_qa_turn", "doc_iterator", "doc_to_audio"),
    *("doc_to_image", "fewshot_examples", "multiple_input_context", "_filters"),
)
_MARK = "\ufdd0"  # a noncharacter, so no data holds it


class LiveConfig(MutableMapping[str, Any]):
    """A task object's `config`: a task file's keys, which a caller may read and change.

    Keys are attributes too, and an unset one reads as its default. A run checks them.
    """

    def __init__(self, **values: Any) -> None:
        vars(self).update(detached(values))

    def __getattr__(self, key: str) -> Any:
        if key not in TaskConfig.model_fields:
            raise AttributeError(f"A task's config has no key {key!r}.")
        field = TaskConfig.model_fields[key]
        if field.is_required() or key == "fewshot_config":
            return None
        if isinstance(field.default, dict | list):  # kept, as the caller may change it in place
            return vars(self).setdefault(key, detached(field.default))
        return field.default

    def __getitem__(self, key: str) -> Any:
        if key not in self and key not in TaskConfig.model_fields:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        vars(self)[key] = value

    def __delitem__(self, key: str) -> None:
        del vars(self)[key]

    def __contains__(self, key: object) -> bool:
        return key in vars(self)

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"TaskConfig({vars(self)!r})"

    def to_dict(self) -> dict[str, Any]:
        return {key: detached(value) for key, value in self.items() if value is not None}


def detached(value: Any) -> Any:
    """Copy the mappings and lists, which tasks that include one file would otherwise share."""
    if type(value) is dict or isinstance(value, LiveConfig):
        return {key: detached(item) for key, item in value.items()}
    return list(map(detached, value)) if isinstance(value, list) else value


class _ObjectConfig(TaskConfig):
    """The keys of a task, with its object's own methods and data standing in for some."""

    _object: UserTask = PrivateAttr()
    _replaced: dict[str, Any] = PrivateAttr()

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Results record the keys as they were written."""
        return ((key, self._replaced.get(key, value)) for key, value in super().__iter__())


def with_object(config: TaskConfig, own: UserTask, source: Source) -> TaskConfig:
    """The config for which `build_task` gives a task that calls this object."""
    if ignored := [name for name in _NEVER_CALLED if own._overrides(name)]:
        cause = f"{config.task} has its own {', '.join(ignored)}, which a run can't honour."
        raise source.error("class", f"{cause} docs/python-api.md lists what it can.")
    own = own._for_run({key: getattr(config, key) for key in _RUN_OPTIONS})
    changes = {name: getattr(own, name) for name in _METHODS_THAT_ARE_KEYS if own._overrides(name)}
    changes |= _data_keys(config.model_copy(update=changes), own, source)
    if own._overrides("sampler"):
        shots = changes.get("fewshot_config", config.fewshot_config)
        fresh = partial(_copy_of_sampler, own.sampler)
        changes["fewshot_config"] = shots.model_copy(update={"sampler": fresh})
    adapted = _ObjectConfig.model_construct(config.model_fields_set, **{**dict(config), **changes})
    adapted._object, adapted._replaced = own, {key: getattr(config, key) for key in changes}
    adapted._build_task, adapted._has_own_budget = _build_task, config._has_own_budget
    adapted._switched = {
        name: (other.model_copy(update=changes), keys)
        for name, (other, keys) in config._switched.items()
    }
    return adapted


def _copy_of_sampler(sampler: Any, *_: Any, **__: Any) -> Any:
    """Each pass over the documents starts from the caller's state, and leaves it as it is."""
    fresh = copy(sampler)
    fresh.rnd = copy(getattr(sampler, "rnd", None))
    return fresh


def _splits_of(config: TaskConfig, own: UserTask, source: Source) -> Mapping[str, Split]:
    """Return the object's data. While that is the file's own, its cells are read as by name."""

    def fingerprints(splits: Mapping[str, Split]) -> dict[str, str | None]:
        return {name: getattr(split, "_fingerprint", None) for name, split in splits.items()}

    splits: Mapping[str, Split] = own.dataset
    if config.dataset_path in ("csv", "json") and not config.custom_dataset:
        with suppress(UsageError):  # the object has found its data in another way
            read = load_splits(config, source, DataLoader())
            if isinstance(read, RetypedSplits) and fingerprints(read.typed) == fingerprints(splits):
                return read
    return splits


def _data_keys(config: TaskConfig, own: UserTask, source: Source) -> dict[str, Any]:
    if not any(map(own._overrides, _DOCUMENT_METHODS)):
        return {"custom_dataset": lambda **_: _splits_of(config, own, source)}
    shots = {"split": None, "samples": own.fewshot_docs}
    return {
        "custom_dataset": lambda **_: {"evaluated": own.eval_docs},
        "test_split": "evaluated",
        "process_docs": None,
        "fewshot_split": None,
        "fewshot_config": config.fewshot_config.model_copy(update=shots),
        "exclude_own_shot": own._excludes_own_shot(),
    }


def _build_task(
    config: _ObjectConfig, source: Source, documents: Documents, *, as_letters: bool
) -> Task:
    builds_requests = any(map(config._object._overrides, _REQUEST_METHODS))
    if config.adaptation:
        raise source.error("adaptation", "it is for YAML tasks, not for one with a class.")
    if builds_requests and config.doc_to_image:
        raise source.error("class", "it builds its own requests, so they can't have images.")
    if builds_requests and as_letters:
        raise source.error("class", "it builds its own requests, so drop --choices_as_letters.")
    if as_letters:
        return Task(config, source, documents, as_letters=True)
    adapter = ObjectAdapter(config, source, documents)
    if builds_requests:
        adapter.task.own_prompt_builder = adapter.prompt_builder
    return adapter.task


class ObjectAdapter:
    """Joins an object to its `Task`. The object's stock methods call it, and it calls the rest."""

    def __init__(self, config: TaskConfig, source: Source, documents: Documents) -> None:
        assert isinstance(config, _ObjectConfig)
        self._config, self._source, self._object = config, source, config._object
        self.task = Task(config, source, documents)
        self._seed = self.task.default_fewshot_seed = self._object._fewshot_seed
        self._shots: dict[int, SampledShots] = {}  # by their number in a prompt
        self._shot_caveats: list[str] = []
        self._object._attach(self)
        if self._object._overrides("aggregation") or self._object._overrides("higher_is_better"):
            with source.blame("class"):
                directions = self._object.higher_is_better()
                self.task.metrics = self.task.scorer.metrics = {
                    name: Metric(aggregation, directions.get(name))
                    for name, aggregation in self._object.aggregation().items()
                }

    def prompt_builder(self, style: PromptStyle) -> PromptBuilder:
        """Starts a pass over the documents, in which the object makes the requests."""
        seed, positions = style.fewshot_seed, count()
        self._seed, self._shots = self._seed if seed is None else seed, {}

        def build(doc: Doc, original: None = None) -> Question:  # it can have no copies
            template = _defer_chat if style.chat else None
            with self._source.blame("class"):
                instances = self.own_instances(doc, next(positions), style, template)
                queries = list(map(self._as_query, sorted(instances, key=attrgetter("idx"))))
                if not queries:
                    raise UsageError("construct_requests gave no request.")
            return Question(self.task.answer_key(doc), queries, self._shot_caveats)

        return build

    def own_instances(
        self, doc: Doc, doc_id: int, style: PromptStyle, template: ChatTemplate | None
    ) -> list[Instance]:
        """The document's requests, by the object's own methods."""
        chat: dict[str, Any] = {"apply_chat_template": style.chat, "chat_template": template}
        context = self._object.fewshot_context(
            doc,
            num_fewshot=self._config.num_fewshot or 0,
            system_instruction=style.system_instruction,
            fewshot_as_multiturn=style.chat and style.multiturn,
            gen_prefix=self._object.doc_to_prefix(doc),
            **chat,
        )
        metadata = (self.task.name, doc_id, self._config.repeats)
        built = self._object.construct_requests(doc=doc, ctx=context, metadata=metadata, **chat)
        return [built] if isinstance(built, Instance) else list(built)

    def fewshot_context(
        self,
        doc: Doc,
        num_fewshot: int,
        style: PromptStyle,
        template: ChatTemplate | None,
        prefix: str | None,
    ) -> str | list[str]:
        task, config, source = self.task, self._config, self._source
        if config.doc_to_messages:
            raise source.error("doc_to_messages", "fewshot_context can't give a conversation.")
        if num_fewshot not in self._shots:
            asked = config.model_copy(update={"num_fewshot": num_fewshot})
            shots = SampledShots(asked, source, task.splits, task.format.example, self._seed)
            self._shots[num_fewshot] = shots
        examples, self._shot_caveats = self._shots[num_fewshot].draw(doc)
        system = task.format.opening(doc, style)
        delimiter = "" if task.reader.choices_are_contexts else config.target_delimiter
        endings = [
            open_exchange(ending.question, prefix or "", delimiter)
            for ending in task.format.endings(doc, task.answer_key(doc))
        ]
        texts = [_as_text(assemble(system, examples, last, style), template) for last in endings]
        return texts if task.reader.choices_are_contexts else next(iter(texts), "")

    def construct_requests(
        self, doc: Doc, context: Any, chat: bool, metadata: tuple[Any, ...]
    ) -> Instance | list[Instance]:
        key = self.task.answer_key(doc)
        contexts = context if isinstance(context, list) else [context]
        queries = self.task.format.queries(doc, key, contexts, PromptStyle(chat=chat))
        built = [Instance(q.kind, doc, _arguments(q), i, metadata) for i, q in enumerate(queries)]
        is_list = len(built) > 1 or self._config.output_type == "multiple_choice"
        return built if is_list else built[0]

    def process_results(self, doc: Doc, responses: list[Any]) -> dict[str, Any]:
        values = self._as_written.scorer.score(doc, self.task.answer_key(doc), responses)
        return {name: value for name, value in values.items() if name != CAVEAT_KEY}

    @cached_property
    def _as_written(self) -> Task:
        """The task without the object's own `process_results`, which may call the stock one."""
        written = self._config._replaced.get("process_results", self._config.process_results)
        config = self._config.model_copy(update={"process_results": written})
        return Task(config, self._source, self.task.splits)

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
        return self.task.format.custom_query(instance.request_type, prompt, details[0])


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


def _as_text(prompt: Prompt, template: ChatTemplate | None) -> str:
    if isinstance(prompt, str):
        return prompt
    assert template is not None
    is_closed = prompt[-1].role != "assistant"
    return template([message.as_dict() for message in prompt], add_generation_prompt=is_closed)


def _arguments(query: Query) -> tuple[Any, ...]:
    if query.generation:
        return query.prompt, detached(dict(query.generation.written))
    return (query.prompt, query.continuation) if query.kind == "loglikelihood" else (query.prompt,)
