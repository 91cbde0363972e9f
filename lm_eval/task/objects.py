"""Upstream's task classes, which callers hold and subclass. Their methods ask the engine."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

from lm_eval.config.loader import Settings
from lm_eval.config.run import RunConfig, Seeds, TaskOptions
from lm_eval.core.backend import Instance
from lm_eval.core.records import Doc
from lm_eval.data.splits import DataLoader, serve_helpers_from_mirror
from lm_eval.data.templates import prompt_fields
from lm_eval.prompts.assembly import PromptStyle
from lm_eval.prompts.fields import (
    DocField,
    index_list_or_text,
    index_or_text,
    list_of_choices,
    list_or_text,
)
from lm_eval.scoring.metrics import build_metrics
from lm_eval.task.documents import Documents, load_splits
from lm_eval.task.effective import effective_config, own_generation_kwargs
from lm_eval.task.live_config import LiveConfig, detached
from lm_eval.task.object_config import ObjectConfig
from lm_eval.task.object_data import TaskData
from lm_eval.task.object_task import ChatTemplate, ObjectTask
from lm_eval.task.selection import TaskSpec

_OUTSIDE_A_RUN = RunConfig(confirm_run_unsafe_code=True, seed=Seeds(None, None, None, None))


class Task(TaskData):
    """In this older style, a target brings its own leading space."""

    VERSION: Any = None
    OUTPUT_TYPE: str | None = None
    CONFIG: Mapping[str, Any] | None = None

    _target_delimiter: str | None = ""
    _own_run_options = TaskOptions()
    _fewshot_seed: int | None = None
    _built: tuple[Any, ObjectTask] | None = None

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
        own = self._config = LiveConfig(
            **{k: v for k, v in given if v is not None and k != "class"}
        )
        self.DATASET_PATH, self.DATASET_NAME = own.dataset_path, own.dataset_name
        self.OUTPUT_TYPE, self.VERSION = own.output_type, own.metadata.get("version", self.VERSION)
        if own.output_type == "generate_until":
            own["generation_kwargs"] = own_generation_kwargs(
                own.generation_kwargs, own.fewshot_delimiter
            )
        self._processed = {}
        self.instances: list[Instance] = []
        # Ours waits until the data is wanted. A subclass's may set up more than `dataset`.
        if self._overrides("download") and isinstance(self, ConfigurableTask):
            self.download(own.dataset_kwargs)
        elif self._overrides("download"):
            self.download(data_dir, cache_dir, download_mode)

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        self._fewshot_seed, self._built = seed, None

    def doc_to_text(self, doc: Doc, doc_to_text: Any = None) -> Any:
        convert = str if self.config.doc_to_choice is None else index_or_text
        return self._read_field("doc_to_text", doc, convert, doc_to_text)

    def doc_to_target(self, doc: Doc, doc_to_target: Any = None) -> Any:
        convert = list_or_text if self.config.doc_to_choice is None else index_list_or_text
        is_text = self.config.target_is_text
        return self._read_field("doc_to_target", doc, str if is_text else convert, doc_to_target)

    def doc_to_choice(self, doc: Doc, doc_to_choice: Any = None) -> Any:
        return self._read_field("doc_to_choice", doc, list_of_choices, doc_to_choice)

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
        return self._engine().context(doc, num_fewshot, style, chat_template, gen_prefix)

    def construct_requests(self, doc: Doc, ctx: Any, **kwargs: Any) -> Instance | list[Instance]:
        metadata = kwargs.get("metadata", (None, None, None))
        return self._engine().instances(doc, ctx, bool(kwargs.get("apply_chat_template")), metadata)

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
        engine = self._engine()
        self.instances = [
            instance
            for doc_id, doc in self.doc_iterator(rank=rank, limit=limit, world_size=world_size)
            for instance in engine.ask_object(doc, doc_id, style, chat_template)
        ]

    def process_results(self, doc: Doc, results: Sequence[Any]) -> dict[str, Any]:
        return dict(self._engine().score_as_configured(doc, list(results)))

    def aggregation(self) -> dict[str, Callable[[list[Any]], Any]]:
        metrics = build_metrics(self._effective(), self._config_source)
        return {name: metric.aggregation for name, metric in metrics.items()}

    def higher_is_better(self) -> dict[str, bool | None]:
        metrics = build_metrics(self._effective(), self._config_source)
        return {name: metric.higher_is_better for name, metric in metrics.items()}

    def _overrides(self, name: str) -> bool:
        """By a subclass, or by a function that a caller has put on this object."""
        inherited = getattr(type(self), name, None) is getattr(Task, name, None)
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

    def _for_run(self, changes: Mapping[str, Any]) -> "Task":
        """A copy that sees a run's options, so that none of them outlives the run."""
        running = copy(self)
        running._config, running._built = LiveConfig(**{**self.config, **changes}), None
        return running

    def _effective(self) -> ObjectConfig:
        spec = TaskSpec(self.task_name, Settings({"class": self}, self._config_source))
        config = effective_config(spec, _OUTSIDE_A_RUN)[0]
        assert isinstance(config, ObjectConfig)
        return config

    def _engine(self) -> ObjectTask:
        if self._built is None or self._built[0] != vars(self.config):
            config = self._effective()
            splits = load_splits(config, self._config_source, DataLoader())
            self._attach(
                ObjectTask(
                    config,
                    self._config_source,
                    Documents(config, self._config_source, splits, None),
                )
            )
        assert self._built is not None
        return self._built[1]

    def _attach(self, engine: ObjectTask) -> None:
        self._built = (detached(self.config), engine)

    def _read_field(
        self, key: str, doc: Doc, convert: Callable[[str], Any], spec: Any = None
    ) -> Any:
        if spec is None:
            spec = prompt_fields(self.config, self._config_source).get(key, self.config[key])
        return DocField(self._resolved(spec), doc, self._config_source, key, convert)(doc)


class ConfigurableTask(Task):
    """A task made of a task file's keys, any part of which a method may replace."""

    VERSION: Any = "Yaml"
    _target_delimiter = None

    def _excludes_own_shot(self) -> bool:
        named = (self.config.fewshot_config or {}).get("split") or self.config.fewshot_split
        return bool(self.config.exclude_own_shot or named == self.config.test_split)
