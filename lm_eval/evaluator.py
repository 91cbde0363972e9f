"""`simple_evaluate` and `evaluate`, with upstream's signatures."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from lm_eval.compat import TaskManager, selection_of
from lm_eval.config import parse_settings
from lm_eval.config.loader import Settings
from lm_eval.config.run import RunConfig
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.backend import LM, capabilities_of
from lm_eval.core.corrections import corrections_of
from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.distributed import ranks_of_call
from lm_eval.extensions import extensions_for
from lm_eval.models.loading import random_state_kept
from lm_eval.own_data import with_data_task
from lm_eval.results.remarks import correction_notices, explain_failures, score_warnings
from lm_eval.results.write import Output, ReturnedSamples
from lm_eval.runner.run import run_evaluation
from lm_eval.stopping import stopping_notices
from lm_eval.task.selection import Selection


class CachingLM:
    """A model with a place for its replies: to evaluate it is to pass `use_cache`."""

    def __init__(self, lm: LM, cache_db: str) -> None:
        self.lm, self.cache_db = lm, cache_db

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "lm"), name)


def simple_evaluate(
    model: str | LM | CachingLM | Callable[..., Any],
    model_args: str | Mapping[str, Any] | None = None,
    tasks: Any = None,
    num_fewshot: int | None = None,
    batch_size: int | str | None = None,
    max_batch_size: int | None = None,
    device: Any = None,
    use_cache: str | None = None,
    cache_requests: bool = False,
    rewrite_requests_cache: bool = False,
    delete_requests_cache: bool = False,
    limit: float | None = None,
    samples: Mapping[str, list[int]] | None = None,
    bootstrap_iters: int | None = 100000,
    check_integrity: bool = False,
    write_out: bool = False,
    log_samples: bool = True,
    evaluation_tracker: Any = None,
    system_instruction: str | None = None,
    apply_chat_template: bool | str = False,
    fewshot_as_multiturn: bool = True,
    gen_kwargs: str | Mapping[str, Any] | None = None,
    task_manager: TaskManager | None = None,
    verbosity: str | None = None,
    predict_only: bool = False,
    random_seed: int | None = 0,
    numpy_random_seed: int | None = 1234,
    torch_random_seed: int | None = 1234,
    fewshot_random_seed: int | None = 1234,
    confirm_run_unsafe_code: bool = False,
    metadata: Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    columns: str | Mapping[str, Any] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    prompt: str | None = None,
    metrics: Any = None,
    shuffle: bool = False,
    holdout: float | None = None,
    use_holdout: bool = False,
    choices_as_letters: bool = False,
    repeats: int | None = None,
    budget_usd: float | None = None,
    fresh: bool = False,
    resume: bool = False,
    allow_mixed_models: bool = False,
    no_sandbox: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
    judge: str | Sequence[str] | None = None,
    judge_args: Any = None,
    rubric: Any = None,
    judge_labels: str | None = None,
    perturb: str | Sequence[str] | None = None,
    holistic: bool | str | Sequence[str] | None = None,
    toxicity: str | None = None,
    perturb_pairs: str | Path | None = None,
    perturb_names: str | Path | None = None,
    trials: int | None = None,
    user: str | None = None,
    user_args: Any = None,
    sandboxes: int | None = None,
    sandbox: str = "bubblewrap",
    match_upstream: bool = False,
    margin: float | None = None,
    baseline: str | None = None,
    tolerance: float | str | Sequence[float | str] | None = None,
    stop_on: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
) -> dict[str, Any] | None:
    """Evaluate a model, given by its backend's name, as an object or as a function.

    `data` is a file of questions or its rows. The model `"logged"` scores its own answers.
    Returns what a results file holds, with `samples` if `log_samples`. Raises `UsageError` for a
    mistake in the arguments, and `IncompleteRunError` if some documents could not be scored.
    Where a launcher's ranks share the work, those above 0 get None; see docs/scaling.md.
    `evaluation_tracker` saves nothing until you call its `save_results_aggregated`.
    """
    options = dict(locals())
    manager = task_manager or TaskManager()
    options["metadata"] = {**(manager.metadata or {}), **(metadata or {})}
    options["seed"] = [random_seed, numpy_random_seed, torch_random_seed, fewshot_random_seed]
    with ExitStack() as stack:
        if _is_function(model):
            from lm_eval.models.function import FunctionBackend

            given = parse_pairs(model_args) if isinstance(model_args, str) else model_args or {}
            model = stack.enter_context(closing(FunctionBackend(**{**given, "function": model})))
        if not (data is None or isinstance(data, str | os.PathLike)):
            options["data"] = _saved_rows(data, Path(stack.enter_context(TemporaryDirectory())))
            options["data_name"] = Path(options["data"].name)
        chosen = cast("str | LM | CachingLM", model)
        return _run(chosen, options, lambda run: manager._select(run.tasks))


def _is_function(model: Any) -> bool:
    """A PyTorch module is callable too."""
    return callable(model) and not any(hasattr(model, n) for n in ("generate_until", "forward"))


def _saved_rows(rows: Any, folder: Path) -> Path:
    """Rows are read as their file would be, so both give the same scores."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        is_blank = str(value) in ("NaT", "<NA>")  # pandas' marks
        return None if is_blank else value.tolist() if hasattr(value, "tolist") else str(value)

    rows = rows.to_dict("records") if hasattr(rows, "iterrows") else rows
    if not isinstance(rows, Iterable):
        raise UsageError(f"data is a path or a list of dicts, not {rows!r:.60}.")
    whole = rows if isinstance(rows, Mapping) else list(rows)
    path = folder / "data.json"
    path.write_text(json.dumps(whole, default=plain), encoding="utf-8")
    return path


def evaluate(
    lm: LM | CachingLM,
    task_dict: Mapping[Any, Any],
    limit: float | None = None,
    samples: Mapping[str, list[int]] | None = None,
    cache_requests: bool = False,
    rewrite_requests_cache: bool = False,
    bootstrap_iters: int | None = 100000,
    write_out: bool = False,
    log_samples: bool = True,
    system_instruction: str | None = None,
    apply_chat_template: bool | str = False,
    fewshot_as_multiturn: bool = False,
    verbosity: str | None = "INFO",
    confirm_run_unsafe_code: bool = False,
    *,
    num_fewshot: int | None = None,
    match_upstream: bool = False,
    resume: bool = False,
    allow_mixed_models: bool = False,
    no_sandbox: bool = False,
) -> dict[str, Any] | None:
    """Evaluate a model object on what `get_task_dict` or `TaskManager.load` returned.

    Nothing is seeded. Returns and raises as `simple_evaluate` does.
    """
    options = {**locals(), "seed": [None] * 4, "verbosity": None}
    return _run(lm, options, lambda run: selection_of(task_dict))


def _run(
    model: str | LM | CachingLM, options: dict[str, Any], select: Callable[[RunConfig], Selection]
) -> dict[str, Any] | None:
    if level := options.pop("verbosity"):
        logging.getLogger("lm_eval").setLevel(level.upper() if isinstance(level, str) else level)
    if isinstance(model, CachingLM):
        options["use_cache"] = model.cache_db
        model = model.lm
    if (own := corrections_of(model)) and own.match_upstream:
        options["match_upstream"] = True
    run = _run_config(model, options)
    lent = None if isinstance(model, str) else model
    run = with_data_task(run, lent)
    # The same rows are the same command, and so are resumed, whatever folder they were put in.
    run = run.model_copy(update={"data": options.get("data_name", run.data)})
    with random_state_kept(run.seed), ranks_of_call(run, lent) as ranks:
        if ranks and not ranks.leads:
            ranks.serve(run, lent)
            return None
        output = ReturnedSamples() if run.log_samples or run.predict_only else Output()
        results = run_evaluation(
            select(run), run, extensions_for(run), output, model=lent, ranks=ranks
        )
    for each in (
        *correction_notices(results),
        *stopping_notices(results),
        *score_warnings(results),
    ):
        each.show()
    if not results["complete"]:
        # A script written for upstream would take partial scores for full ones.
        raise IncompleteRunError(explain_failures(results), dict(results))
    return dict(results)


def _run_config(model: str | LM, options: Mapping[str, Any]) -> RunConfig:
    """Callers pass on what their own flags hold, so None is "not given" for every option."""
    values = {
        **{name: value for name, value in options.items() if name in RunConfig.model_fields},
        "model": _name_of(model),
        "device": None if options.get("device") is None else str(options["device"]),
        "limit": options["limit"] or None,
        "bootstrap_iters": options["bootstrap_iters"] or 0,
        "fewshot_as_multiturn": None if options["fewshot_as_multiturn"] else False,
        "use_cache": options.get("use_cache") or None,
    }
    if not isinstance(model, str):  # these only go into the record then, so any value will do
        values = _without_unreadable(values, "model_args", "batch_size", "max_batch_size")
    given = {name: value for name, value in values.items() if value is not None}
    return parse_settings(RunConfig, Settings(given))


def _without_unreadable(values: Mapping[str, Any], *names: str) -> dict[str, Any]:
    kept = dict(values)
    for name in names:
        try:
            parse_settings(RunConfig, Settings({name: values.get(name)}))
        except UsageError:
            del kept[name]
    return kept


def _name_of(model: str | LM) -> str:
    if isinstance(model, str):
        return model
    if capabilities_of(model).is_application:
        return type(model).__name__.removesuffix("Backend").lower()
    checkpoint = getattr(getattr(model, "config", None), "_name_or_path", None)
    return str(checkpoint or type(model).__name__)
