"""The half of a task object that holds its config and its documents."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from lm_eval.config.loader import Source, resolve_functions
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Doc
from lm_eval.data.splits import DataLoader, Split, process_split
from lm_eval.task.documents import load_splits
from lm_eval.task.live_config import LiveConfig
from lm_eval.task.unsafe_code import importing_helpers


class TaskData:
    DATASET_PATH: str | None = None
    DATASET_NAME: str | None = None

    _config: LiveConfig
    _config_source = Source()
    # By split: the raw rows, the function, and what it made of them.
    _processed: dict[str, tuple[Split, Any, Split]]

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
        TaskData.download(self)
        return vars(self)["dataset"]

    def download(self, dataset_kwargs: Any = None, *_: Any, **__: Any) -> None:
        keys = ("dataset_path", "dataset_name", "dataset_kwargs", "custom_dataset", "metadata")
        values = {key: self._resolved(self.config[key]) for key in keys}
        values["dataset_path"] = values["dataset_path"] or self.DATASET_PATH
        if isinstance(dataset_kwargs, Mapping):
            values["dataset_kwargs"] = dataset_kwargs
        splits = load_splits(
            TaskConfig.model_construct(**values), self._config_source, DataLoader()
        )
        vars(self)["dataset"] = splits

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

    def _resolved(self, value: Any) -> Any:
        with importing_helpers(value):
            return resolve_functions(value, {"random_seed": None, **self.config.metadata})

    def _processed_split(self, name: str | None, process: Any = None) -> Split:
        if name is None:
            return None
        raw, written = self.dataset[name], process or self.config.process_docs
        known = self._processed.get(name)
        if known is None or known[0] is not raw or known[1] != written:
            known = (raw, written, process_split(raw, self._resolved(written)))
            self._processed[name] = known
        return known[2]
