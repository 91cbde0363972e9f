"""Upstream's `lm_eval.api.registry`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from lm_eval.config.functions import claim_filter, import_plugins
from lm_eval.core.backend import LM
from lm_eval.core.errors import UsageError
from lm_eval.models import MODELS
from lm_eval.scoring.aggregations import AGGREGATIONS, Aggregation
from lm_eval.scoring.filters import FILTERS, Filter
from lm_eval.scoring.metrics import METRICS, KnownMetric, keep_pair, known_metric

__all__ = [
    "MODEL_REGISTRY",
    "get_aggregation",
    "get_filter",
    "get_metric",
    "get_metric_aggregation",
    "get_model",
    "import_plugins",
    "is_higher_better",
    "register_aggregation",
    "register_filter",
    "register_metric",
    "register_model",
]

SomeModel = TypeVar("SomeModel", bound=type[LM])
SomeFunction = TypeVar("SomeFunction", bound=Callable[..., Any])


class _Models(Mapping[str, type[LM]]):
    """The backends by name. Unlike `register_model`, an assignment may replace a built-in one."""

    def __getitem__(self, name: str) -> type[LM]:
        if name not in MODELS:
            raise KeyError(name)
        return MODELS.get(name)

    def __setitem__(self, name: str, model_class: type[LM]) -> None:
        MODELS.replace(name, model_class)

    def __contains__(self, name: object) -> bool:
        return name in MODELS.names()  # without importing the backend

    def __iter__(self) -> Iterator[str]:
        return iter(MODELS.names())

    def __len__(self) -> int:
        return len(MODELS.names())


MODEL_REGISTRY = _Models()


def register_model(*names: str) -> Callable[[SomeModel], SomeModel]:
    def decorate(model_class: SomeModel) -> SomeModel:
        if not (isinstance(model_class, type) and issubclass(model_class, LM)):
            raise UsageError(f"register_model is for subclasses of LM, not {model_class!r}.")
        for name in names:
            MODELS.register(name, model_class)
        return model_class

    return decorate


def register_filter(name: str) -> Callable[[SomeFunction], SomeFunction]:
    def register(filter_class: Any) -> None:
        if claim_filter(name, filter_class):
            FILTERS.register(name, filter_class)

    return _decorator(register)


def register_aggregation(name: str) -> Callable[[SomeFunction], SomeFunction]:
    return _decorator(lambda function: AGGREGATIONS.register(name, function))


def register_metric(
    *,
    metric: str,
    higher_is_better: bool | None = None,
    output_type: str | list[str] | None = None,
    aggregation: str | None = None,
) -> Callable[[SomeFunction], SomeFunction]:
    """`output_type` is a note for the reader: only generation calls a metric's function."""

    def register(function: Callable[..., Any]) -> None:
        METRICS.register(metric, KnownMetric(aggregation or "mean", higher_is_better, function))

    return _decorator(register)


def _decorator(register: Callable[[Any], None]) -> Callable[[SomeFunction], SomeFunction]:
    def decorate(value: SomeFunction) -> SomeFunction:
        register(value)
        return value

    return decorate


def get_model(model_name: str) -> type[LM]:
    return MODELS.get(model_name)


def get_filter(filter_name: str | Callable[..., Filter]) -> Callable[..., Filter]:
    return FILTERS.get(filter_name) if isinstance(filter_name, str) else filter_name


def get_aggregation(name: str) -> Aggregation:
    return AGGREGATIONS.get(name)


def get_metric(name: str, hf_evaluate_metric: bool = False) -> Callable[..., Any]:
    """Ours, else the `evaluate` library's. One that is computed by name passes its input on."""
    if not hf_evaluate_metric and (known := known_metric(name)):
        return known.function or keep_pair
    import evaluate

    compute: Callable[..., Any] = evaluate.load(name).compute
    return compute


def get_metric_aggregation(name: str) -> Aggregation:
    return AGGREGATIONS.get(_known(name).aggregation)


def is_higher_better(metric_name: str) -> bool | None:
    return _known(metric_name).higher_is_better


def _known(name: str) -> KnownMetric:
    METRICS.check(name)
    return known_metric(name) or KnownMetric()
