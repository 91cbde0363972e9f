"""The checks that need no data: each builds one piece of a task with the engine's own code."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from lm_eval.config.functions import FunctionRef
from lm_eval.config.problems import Key
from lm_eval.config.task import FilterStep, MetricConfig, TaskConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.records import Generation
from lm_eval.prompts.fields import DocField
from lm_eval.scoring.aggregations import AGGREGATIONS
from lm_eval.scoring.filters import FILTERS
from lm_eval.scoring.metrics import METRICS, build_metric, metric_name
from lm_eval.task.reader import DocReader
from lm_eval.task.validation.report import Findings
from lm_eval.task.validation.salvage import Salvaged

Model = TypeVar("Model", bound=BaseModel)

TEMPLATE_KEYS = ("doc_to_text", "doc_to_target", "doc_to_choice", "gen_prefix", "description")
# The metrics that the evaluate library fetches by a bare name. Asking it would need the network.
_EVALUATE_METRICS = (
    *("accuracy", "bertscore", "bleurt", "cer", "character", "charcut_mt", "code_eval", "comet"),
    *("competition_math", "confusion_matrix", "coval", "cuad", "frugalscore", "glue"),
    *("google_bleu", "indic_glue", "mae", "mahalanobis", "mape", "mase", "matthews_correlation"),
    *("mauve", "mean_iou", "meteor", "mse", "nist_mt", "pearsonr", "poseval", "precision"),
    *("r_squared", "recall", "rl_reliability", "roc_auc", "rouge", "sacrebleu", "sari", "seqeval"),
    *("smape", "spearmanr", "squad", "squad_v2", "super_glue", "trec_eval", "wer", "wiki_split"),
    *("xnli", "xtreme_s"),
)


class WrittenChecks:
    def __init__(self, task: Salvaged, findings: Findings, registered: frozenset[str]) -> None:
        """`registered` names what the task's modules would register if they were imported."""
        self._config, self._values, self._broken = task.config, task.settings.values, task.broken
        self._source, self._findings, self._registered = task.settings.source, findings, registered

    def check(self) -> None:
        self._check_required_keys()
        for key, spec in templates_of(self._config):
            with self._findings.collect():
                DocField(spec, (), self._source, key)
        if self._config.output_type == "generate_until" and "output_type" not in self._broken:
            with self._findings.collect(), self._source.blame("generation_kwargs"):
                Generation.from_kwargs(self._config.generation_kwargs or {})
        self._check_fixed_choices()
        self._check_line_breaks()
        self._check_metrics()
        for i, pipeline in enumerate(_listed(self._values.get("filter_list"))):
            steps = pipeline.get("filter") if isinstance(pipeline, dict) else None
            for j, step in _well_formed(FilterStep, steps):
                with self._findings.collect(), self._source.blame(("filter_list", i, "filter", j)):
                    self._check_filter(step)

    def _check_required_keys(self) -> None:
        for key, cause in self._config.missing_keys.items():
            if key not in self._broken:
                self._findings.errors.append(self._source.problem(key, cause))

    def _check_fixed_choices(self) -> None:
        if isinstance(self._config.doc_to_choice, list | dict):
            fixed = {"doc_to_text": "", "doc_to_target": 0, "gen_prefix": None}
            config = self._config.model_copy(update=fixed)
            with self._findings.collect():
                DocReader(config, self._source, {}, shots=False).answer_key({})

    def _check_line_breaks(self) -> None:
        config = self._config
        stops = (config.generation_kwargs or {}).get("until")
        texts: dict[Key, list[Any]] = {
            "target_delimiter": [config.target_delimiter],
            "fewshot_delimiter": [config.fewshot_delimiter],
            ("generation_kwargs", "until"): _listed(stops) or [stops],
        }
        for key, values in texts.items():
            if any(re.fullmatch(r"(\\n)+", str(value)) for value in values):
                cause = r"\n is a backslash and an n here. For a line break, use double quotes."
                self._findings.warnings.append(self._source.problem(key, cause))

    def _check_metrics(self) -> None:
        entries = dict(_well_formed(MetricConfig, self._values.get("metric_list")))
        unused = {}
        for i, entry in entries.items():
            key = ("metric_list", i)
            with self._findings.collect(), self._source.blame(key):
                if not self._applies(entry):
                    cause = f"a {self._config.output_type} task has no {metric_name(entry)}"
                    unused[i] = self._source.problem(key, f"{cause}, so it is left out.")
            if isinstance(name := entry.aggregation, str) and name not in self._registered:
                with self._findings.collect(), self._source.blame((*key, "aggregation")):
                    AGGREGATIONS.get(name)
        if unused and unused.keys() == entries.keys() and "metric_list" not in self._broken:
            cause = f"none of these applies to {self._config.output_type} tasks."
            self._findings.errors.append(self._source.problem("metric_list", cause))
        else:
            self._findings.warnings += unused.values()

    def _applies(self, entry: MetricConfig) -> bool:
        name, config = metric_name(entry), self._config
        is_unknowable = self._broken & {"output_type", "process_results"}
        if entry.is_judged or name in self._registered or is_unknowable:
            return True
        if config.output_type == "generate_until" and not config.process_results:
            if isinstance(entry.metric, FunctionRef) or (
                entry.hf_evaluate and name != "exact_match"
            ):
                return True
            if isinstance(entry.metric, str) and name not in METRICS:
                if name in _EVALUATE_METRICS or "/" in name:
                    return True
                hint = did_you_mean(name, [*METRICS.names(), *_EVALUATE_METRICS])
                raise UsageError(f"unknown metric {name!r}.{hint}")
        # The aggregation is checked apart, so that it is not hidden by a bad name.
        if isinstance(entry.aggregation, str):
            entry = entry.model_copy(update={"aggregation": "mean"})
        return build_metric(entry, config) is not None

    def _check_filter(self, step: FilterStep) -> None:
        if not isinstance(step.function, str) or step.function in self._registered:
            return
        build, arguments = FILTERS.get(step.function), step.model_extra or {}
        try:
            build(**arguments)
        except TypeError as error:
            known = inspect.signature(build).parameters
            for name in arguments:
                if name not in known and repr(name) in str(error):
                    cause = f"the filter {step.function} takes no argument {name!r}."
                    raise UsageError(cause + did_you_mean(name, known)) from error
            raise


def templates_of(config: TaskConfig) -> Iterator[tuple[Key, str]]:
    """Each value that is a column's name or a template, with its key."""
    for key in TEMPLATE_KEYS:
        if isinstance(spec := getattr(config, key), str):
            yield key, spec
        if isinstance(spec := getattr(config.fewshot_config, key, None), str):
            yield ("fewshot_config", key), spec


def functions_in(value: Any, key: tuple[str | int, ...] = ()) -> Iterator[tuple[Key, FunctionRef]]:
    if isinstance(value, FunctionRef):
        yield key, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from functions_in(item, (*key, step))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _well_formed(model: type[Model], items: Any) -> Iterator[tuple[int, Model]]:
    """The schema has reported the other items."""
    for i, item in enumerate(_listed(items)):
        with suppress(ValidationError):
            yield i, model.model_validate(item)
