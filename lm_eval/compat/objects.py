"""Upstream's task classes, which callers hold and subclass."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from lm_eval.compat.adapter import ChatTemplate, LiveConfig, ObjectAdapter, detached, with_object
from lm_eval.config.functions import resolve_functions
from lm_eval.config.loader import Settings, Source
from lm_eval.config.run import RunConfig, Seeds, TaskOptions
from lm_eval.config.task import TaskConfig
from lm_eval.core.backend import Instance
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import Notice
from lm_eval.core.records import Doc
from lm_eval.data.loading import DataLoader, serve_helpers_from_mirror
from lm_eval.data.splits import Split, process_split
from lm_eval.data.templates import prompt_fields
from lm_eval.scoring.metrics import build_metrics
from lm_eval.task import reader
from lm_eval.task.documents import Documents, load_splits
from lm_eval.task.prompts import PromptStyle
from lm_eval.task.selection import TaskSpec
from lm_eval.task.settings import (
    effective_config,
    import_functions,
    own_generation_kwargs,
    run_metadata,
    task_class,
)

_OUTSIDE_A_RUN = RunConfig(confirm_run_unsafe_code=True, seed=Seeds(None, None, None, None))


class TaskObject:
    """`lm_eval.api.task.Task`. In this older style, a target brings its own leading space."""

    DATASET_PATH: str | None = None
    DATASET_NAME: str | None = None
    VERSION: Any = None
    OUTPUT_TYPE: str | None = None
    CONFIG: Mapping[str, Any] | None = None

    _config_source = Source()
    _target_delimiter: str | None = ""
    _own_run_options = TaskOptions()
    _fewshot_seed: int | None = None
    _built: tuple[Any, ObjectAdapter] | None = None

    def __init__(
        self,
        data_dir: str | None = None,
        cache_dir: str | None = None,
        download_mode: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        serve_helpers_from_mirror()
        declared = {
            "dataset_path": self.DATASET_PATH,
            "dataset_name": self.DATASET_NAME,
            "output_type": self.OUTPUT_TYPE,
            "target_delimiter": self._target_delimiter,
        }
        given = [*declared.items(), *(self.CONFIG or {}).items(), *(config or {}).items()]
        values = {key: value for key, value in given if value is not None and key != "class"}
        own = self._config = LiveConfig(**values)
        self.DATASET_PATH, self.DATASET_NAME = own.dataset_path, own.dataset_name
        self.OUTPUT_TYPE, self.VERSION = own.output_type, own.metadata.get("version", self.VERSION)
        if own.output_type == "generate_until":
            own["generation_kwargs"] = own_generation_kwargs(
                own.generation_kwargs, own.fewshot_delimiter
            )
        # By split: the raw rows, the function, and what it made of them.
        self._processed: dict[str, tuple[Split, Any, Split]] = {}
        self.instances: list[Instance] = []
        # Ours waits until the data is wanted. A subclass's may set up more than `dataset`.
        if self._overrides("download") and isinstance(self, ConfigurableTask):
            self.download(own.dataset_kwargs)
        elif self._overrides("download"):
            self.download(data_dir, cache_dir, download_mode)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.task_name!r})"

    @property
    def config(self) -> LiveConfig:
        return self._config

    @property
    def task_name(self) -> str:
        return str(self.config.task or type(self).__name__)

    def get_config(self, key: str) -> Any:
        return self.config.get(key)

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        self.config[key] = {**(self.config.get(key) or {}), **value} if update else value

    def dump_config(self) -> dict[str, Any]:
        return self.config.to_dict()

    @cached_property
    def dataset(self) -> Any:
        TaskObject.download(self)
        return vars(self)["dataset"]

    def download(self, dataset_kwargs: Any = None, *_: Any, **__: Any) -> None:
        keys = ("dataset_path", "dataset_name", "dataset_kwargs", "custom_dataset", "metadata")
        values = {key: self._resolved(self.config[key]) for key in keys}
        values["dataset_path"] = values["dataset_path"] or self.DATASET_PATH
        if isinstance(dataset_kwargs, Mapping):
            values["dataset_kwargs"] = dataset_kwargs
        config = TaskConfig.model_construct(**values)
        loader = DataLoader(needs_datasets=True)
        vars(self)["dataset"] = load_splits(config, self._config_source, loader)

    def has_training_docs(self) -> bool:
        return bool(self.config.training_split)

    def has_validation_docs(self) -> bool:
        return bool(self.config.validation_split)

    def has_test_docs(self) -> bool:
        return bool(self.config.test_split)

    def training_docs(self) -> Split:
        return self._processed_split(self.config.training_split)

    def validation_docs(self) -> Split:
        return self._processed_split(self.config.validation_split)

    def test_docs(self) -> Split:
        return self._processed_split(self.config.test_split)

    def fewshot_docs(self) -> Split:
        shots = self._resolved(self.config.fewshot_config or {})
        if named := shots.get("split") or self.config.fewshot_split:
            return self._processed_split(named, shots.get("process_docs"))
        if (samples := shots.get("samples")) is not None:
            return samples() if callable(samples) else samples
        if self.has_training_docs():
            return self.training_docs()
        return self.validation_docs() if self.has_validation_docs() else self.test_docs()

    @property
    def eval_docs(self) -> Split:
        if not (self.has_test_docs() or self.has_validation_docs()):
            raise UsageError(f"{self.task_name} has neither test nor validation documents.")
        return self.test_docs() if self.has_test_docs() else self.validation_docs()

    def doc_iterator(
        self, *, rank: int = 0, limit: int | None = None, world_size: int = 1
    ) -> Iterator[tuple[int, Doc]]:
        return islice(enumerate(self.eval_docs), rank, limit and int(limit), world_size)

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        self._fewshot_seed, self._built = seed, None

    def doc_to_text(self, doc: Doc, doc_to_text: Any = None) -> Any:
        convert = str if self.config.doc_to_choice is None else reader.index_or_text
        return self._read_field("doc_to_text", doc, convert, doc_to_text)

    def doc_to_target(self, doc: Doc, doc_to_target: Any = None) -> Any:
        has_choices = self.config.doc_to_choice is not None
        convert = reader.index_list_or_text if has_choices else reader.list_or_text
        is_text = self.config.target_is_text
        return self._read_field("doc_to_target", doc, str if is_text else convert, doc_to_target)

    def doc_to_choice(self, doc: Doc, doc_to_choice: Any = None) -> Any:
        return self._read_field("doc_to_choice", doc, reader.list_of_choices, doc_to_choice)

    def doc_to_prefix(self, doc: Doc) -> Any:
        return self._read_field("gen_prefix", doc, str)

    def fewshot_context(
        self,
        doc: Doc,
        num_fewshot: int,
        system_instruction: str | None = None,
        apply_chat_template: bool = False,
        fewshot_as_multiturn: bool = False,
        chat_template: ChatTemplate | None = None,
        gen_prefix: str | None = None,
    ) -> str | list[str]:
        chat = bool(apply_chat_template and chat_template)
        style = PromptStyle(system_instruction, chat, fewshot_as_multiturn)
        return self._adapter().fewshot_context(doc, num_fewshot, style, chat_template, gen_prefix)

    def construct_requests(self, doc: Doc, ctx: Any, **kwargs: Any) -> Instance | list[Instance]:
        metadata = kwargs.get("metadata", (None, None, None))
        chat = bool(kwargs.get("apply_chat_template"))
        return self._adapter().construct_requests(doc, ctx, chat, metadata)

    def build_all_requests(
        self,
        *,
        limit: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        system_instruction: str | None = None,
        apply_chat_template: bool = False,
        fewshot_as_multiturn: bool = False,
        chat_template: ChatTemplate | None = None,
        cache_requests: bool = False,
        rewrite_requests_cache: bool = False,
        tokenizer_name: str = "",
    ) -> None:
        """Fill `instances`, for callers that send the requests themselves."""
        style = PromptStyle(system_instruction, apply_chat_template, fewshot_as_multiturn)
        adapter = self._adapter()
        self.instances = [
            instance
            for doc_id, doc in self.doc_iterator(rank=rank, limit=limit, world_size=world_size)
            for instance in adapter.own_instances(doc, doc_id, style, chat_template)
        ]

    def process_results(self, doc: Doc, results: Sequence[Any]) -> dict[str, Any]:
        return self._adapter().process_results(doc, list(results))

    def aggregation(self) -> dict[str, Callable[[list[Any]], Any]]:
        metrics = build_metrics(self._effective(), self._config_source)
        return {name: metric.aggregation for name, metric in metrics.items()}

    def higher_is_better(self) -> dict[str, bool | None]:
        metrics = build_metrics(self._effective(), self._config_source)
        return {name: metric.higher_is_better for name, metric in metrics.items()}

    def _resolved(self, value: Any) -> Any:
        return import_functions(value, {"random_seed": None, **self.config.metadata})

    def _processed_split(self, name: str | None, process: Any = None) -> Split:
        if name is None:
            return None
        raw, written = self.dataset[name], process or self.config.process_docs
        known = self._processed.get(name)
        if known is None or known[0] is not raw or known[1] != written:
            known = (raw, written, process_split(raw, self._resolved(written)))
            self._processed[name] = known
        return known[2]

    def _overrides(self, name: str) -> bool:
        """By a subclass, or by a function that a caller has put on this object."""
        inherited = getattr(type(self), name, None) is getattr(TaskObject, name, None)
        return name in vars(self) or not inherited

    def _excludes_own_shot(self) -> bool:
        return not self.has_training_docs()

    def _settings(self, name: str) -> Settings:
        values = detached(self.config)
        if getattr(self, "UNSAFE_CODE", False):
            values["unsafe_code"] = True
        if self.VERSION not in (None, ConfigurableTask.VERSION):
            values["metadata"] = {"version": self.VERSION, **(values.get("metadata") or {})}
        return Settings({**values, "task": name}, self._config_source)

    def _for_run(self, changes: Mapping[str, Any]) -> "TaskObject":
        """A copy that sees a run's options, so that none of them outlives the run."""
        running = copy(self)
        running._config, running._built = LiveConfig(**{**self.config, **changes}), None
        return running

    @classmethod
    def _config_for_run(cls, spec: TaskSpec, run: RunConfig) -> tuple[TaskConfig, list[Notice]]:
        """What `effective_config` gives for a task with the key `class`."""
        task = object_of(spec, run_metadata(run))
        config, overruled = effective_config(replace(spec, settings=task._settings(spec.name)), run)
        return with_object(config, task, spec.settings.source), overruled

    def _effective(self) -> TaskConfig:
        spec = TaskSpec(self.task_name, Settings({"class": self}, self._config_source))
        return self._config_for_run(spec, _OUTSIDE_A_RUN)[0]

    def _adapter(self) -> ObjectAdapter:
        """It is built again whenever the caller has changed the config."""
        if self._built is not None and self._built[0] == vars(self.config):
            return self._built[1]
        config, source = self._effective(), self._config_source
        documents = Documents(config, source, load_splits(config, source, DataLoader()), None)
        return self._attach(ObjectAdapter(config, source, documents))

    def _attach(self, adapter: ObjectAdapter) -> ObjectAdapter:
        self._built = (detached(self.config), adapter)
        return adapter

    def _read_field(
        self, key: str, doc: Doc, convert: Callable[[str], Any], spec: Any = None
    ) -> Any:
        if spec is None:
            spec = prompt_fields(self.config, self._config_source).get(key, self.config[key])
        return reader.DocField(self._resolved(spec), doc, self._config_source, key, convert)(doc)


class ConfigurableTask(TaskObject):
    """A task made of a task file's keys, any part of which a method may replace."""

    VERSION: Any = "Yaml"
    _target_delimiter = None

    def _excludes_own_shot(self) -> bool:
        named = (self.config.fewshot_config or {}).get("split") or self.config.fewshot_split
        return bool(self.config.exclude_own_shot or named == self.config.test_split)


def object_of(spec: TaskSpec, metadata: Mapping[str, Any]) -> TaskObject:
    """The object that the key `class` holds, or a new one of the class that it holds."""
    found, source = task_class(spec, metadata), spec.settings.source
    if isinstance(found, TaskObject):
        return found
    values = detached(dict(spec.settings.values))
    with source.blame("class"):
        values["metadata"] = {**(values.get("metadata") or {}), **metadata}
        takes_config = "config" in inspect.signature(found).parameters
        arguments = {"config": resolve_functions(values, metadata)} if takes_config else {}
        task: TaskObject = found(**arguments)
        task.config["task"], task._config_source = spec.name, source
    return task
