"""From a task object, or a file's `class`, to the config that the engine runs."""

import inspect
from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from lm_eval.config.loader import Source, resolve_functions
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.task.live_config import detached
from lm_eval.task.selection import TaskSpec

if TYPE_CHECKING:
    from lm_eval.task.objects import Task

_RUN_OPTIONS = ("task", "num_fewshot", "generation_kwargs", "repeats", "metadata")
_METHODS_THAT_ARE_KEYS = ("doc_to_text", "doc_to_target", "doc_to_choice", "process_results")
_POSING_METHODS = ("fewshot_context", "construct_requests", "doc_to_prefix")
_DOCUMENT_METHODS = (
    *("has_training_docs", "has_validation_docs", "has_test_docs", "training_docs"),
    *("validation_docs", "test_docs", "fewshot_docs", "eval_docs"),
)
# A run never calls these, and to pass over them would change the score without a word.
_NEVER_CALLED = (
    *("apply_filters", "build_all_requests", "build_qa_turn", "doc_iterator", "doc_to_audio"),
    *("doc_to_image", "fewshot_examples", "multiple_input_context", "sampler", "_filters"),
)


class ObjectConfig(TaskConfig):
    """The keys of a task, with its object's own methods and data standing in for some."""

    _object: "Task" = PrivateAttr()
    _replaced: dict[str, Any] = PrivateAttr()

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Results record the keys as they were written."""
        return ((key, self._replaced.get(key, value)) for key, value in super().__iter__())

    @property
    def task_object(self) -> "Task":
        return self._object

    @property
    def poses_itself(self) -> bool:
        return any(map(self._object._overrides, _POSING_METHODS))

    def without_own_scorer(self) -> TaskConfig:
        written = self._replaced.get("process_results", self.process_results)
        return self.model_copy(update={"process_results": written})


def object_of(spec: TaskSpec, metadata: Mapping[str, Any]) -> "Task":
    """`class` holds a class to build, or an object that a caller built."""
    values, source = detached(dict(spec.settings.values)), spec.settings.source
    with source.blame("class"):
        found = resolve_functions(values["class"], metadata)
        if not hasattr(found, "_for_run"):
            raise UsageError(f"expected a subclass of lm_eval.api.task.Task, not {found!r:.80}.")
        task: Task = found
        if not isinstance(found, type):
            return task
        values["metadata"] = {**(values.get("metadata") or {}), **metadata}
        takes_config = "config" in inspect.signature(found).parameters
        build: Callable[..., Task] = found
        task = build(config=resolve_functions(values, metadata)) if takes_config else build()
        task.config["task"], task._config_source = spec.name, source
    return task


def with_object(config: TaskConfig, task: "Task", source: Source) -> ObjectConfig:
    if ignored := [name for name in _NEVER_CALLED if task._overrides(name)]:
        cause = f"{config.task} has its own {', '.join(ignored)}, which a run can't honour."
        raise source.error("class", f"{cause} docs/python-api.md lists what it can.")
    task = task._for_run({key: getattr(config, key) for key in _RUN_OPTIONS})
    changes = {
        name: getattr(task, name) for name in _METHODS_THAT_ARE_KEYS if task._overrides(name)
    }
    changes |= _data_keys(config, task)
    adapted = ObjectConfig.model_construct(config.model_fields_set, **{**dict(config), **changes})
    adapted._object, adapted._replaced = task, {key: getattr(config, key) for key in changes}
    adapted._switched = {
        name: (other.model_copy(update=changes), keys)
        for name, (other, keys) in config._switched.items()
    }
    return adapted


def _data_keys(config: TaskConfig, task: "Task") -> dict[str, Any]:
    if not any(map(task._overrides, _DOCUMENT_METHODS)):
        return {"custom_dataset": lambda **_: task.dataset}
    shots = {"split": None, "samples": task.fewshot_docs}
    return {
        "custom_dataset": lambda **_: {"evaluated": task.eval_docs},
        "test_split": "evaluated",
        "process_docs": None,
        "fewshot_split": None,
        "fewshot_config": config.fewshot_config.model_copy(update=shots),
        "exclude_own_shot": task._excludes_own_shot(),
    }
