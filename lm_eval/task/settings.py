"""A task's config for one run: its file's keys, the run's options, and its imported functions."""

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from lm_eval.config import parse_settings
from lm_eval.config.functions import FunctionRef, resolve_functions, with_own_filters
from lm_eval.config.loader import Settings
from lm_eval.config.run import RunConfig
from lm_eval.config.task import USER_OPENS, CorrectedValue, TaskConfig
from lm_eval.core.corrections import MATCH_UPSTREAM, Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import Notice, notice
from lm_eval.core.records import BUDGET_KEYS, DEFAULT_MAX_TOKENS
from lm_eval.core.secrets import without_secrets
from lm_eval.data.loading import serve_helpers_from_mirror
from lm_eval.data.templates import prompt_fields
from lm_eval.sandbox import (
    CODE_EVAL_NAMES,
    CodeEval,
    check_sandbox,
    run_contest,
    run_python,
    run_tests,
    sandboxed_code_eval,
    unconfined_allowed,
)
from lm_eval.task.letters import asks_as_letters
from lm_eval.task.prompts import is_chat
from lm_eval.task.selection import TaskSpec

_GREEDY = {"temperature": 0.0, "do_sample": False, "max_gen_toks": DEFAULT_MAX_TOKENS}
_STEP_BUDGET = {"max_gen_toks": 4096}
_LETTER_BUDGET = {"max_gen_toks": 1024}
_QUOTED_CODE_EVAL = re.compile(rb"""["'/]code_eval["']""")


def effective_config(spec: TaskSpec, run: RunConfig) -> tuple[TaskConfig, list[Notice]]:
    """The config, and a notice for each option of the user's that it overrules."""
    settings = spec.settings
    serve_helpers_from_mirror(settings)
    if "class" in settings.values:
        _check_allowed(spec, run, unsafe=bool(settings.values.get("unsafe_code")))
        config, overruled = task_class(spec, run_metadata(run))._config_for_run(spec, run)
        return config, overruled
    written = parse_settings(TaskConfig, settings)
    _check_allowed(spec, run, unsafe=written.unsafe_code or _uses_code_eval(settings.values))
    if written.doc_to_audio:
        raise settings.source.error("doc_to_audio", "no backend takes audio.")
    if not written.corrected:
        return _with_options(spec, run)

    corrections = Corrections.read({**written.metadata, **run_metadata(run)})
    names = {entry.by for entry in written.corrected}
    off = {name for name in names if not corrections.on(name)}
    chosen = _without_corrections(settings, written.corrected, off)
    config, overruled = _with_options(replace(spec, settings=chosen), run)
    for name in sorted(names):
        other = _without_corrections(settings, written.corrected, off ^ {name})
        if keys := frozenset(k for k, value in chosen.values.items() if value != other.values[k]):
            config._switched[name] = _with_options(replace(spec, settings=other), run)[0], keys
    return config, overruled


def task_class(spec: TaskSpec, metadata: Mapping[str, Any]) -> Any:
    """What `class` holds: a task that is written in Python, or an object of one."""
    with spec.settings.source.blame("class"):
        found = resolve_functions(spec.settings.values["class"], metadata)
        if not hasattr(found, "_config_for_run"):
            raise UsageError(f"expected a subclass of lm_eval.api.task.Task, not {found!r:.80}.")
    return found


def run_metadata(run: RunConfig) -> dict[str, Any]:
    """What a run adds to each task's `metadata`."""
    switch = {MATCH_UPSTREAM: True} if run.matches_upstream else {}
    return {**without_secrets(run.model_args), **run.metadata, **switch}


def own_generation_kwargs(written: Mapping[str, Any] | None, delimiter: str) -> dict[str, Any]:
    return {"until": [delimiter], **(_GREEDY if written is None else written)}


def import_functions(value: Any, metadata: Mapping[str, Any]) -> Any:
    """Like `resolve_functions`, but a helper that loads `code_eval` gets our sandboxed one."""
    if not _uses_code_eval(value):
        return resolve_functions(value, metadata)
    # Helpers try the metric on a line of their own as they load. No model has written any yet.
    with sandboxed_code_eval(), unconfined_allowed(True):
        return resolve_functions(value, metadata)


def check_confinement(config: TaskConfig, run: RunConfig) -> None:
    """A model's code runs in our sandbox, unless the user allows it to run without one."""
    if not config.unsafe_code:
        return
    scorers = [config.process_results, *(entry.metric for entry in config.metric_list or ())]
    if any(map(_uses_our_sandbox, scorers)):
        with unconfined_allowed(run.no_sandbox):
            check_sandbox()
    elif not (run.no_sandbox or config.sandbox):  # a shell's is checked with its episodes
        raise UsageError(
            f"{config.task} runs the model's code with a scorer of its own, which our sandbox "
            "can't confine. Run it in a container or virtual machine that holds nothing of value, "
            "and add --no_sandbox."
        )


def _with_options(spec: TaskSpec, run: RunConfig) -> tuple[TaskConfig, list[Notice]]:
    written, source = parse_settings(TaskConfig, spec.settings), spec.settings.source
    overruled: list[Notice] = []
    if run.limit and spec.options.limit not in (None, run.limit):
        overruled.append(notice("limit_overruled", given=run.limit, own=spec.options.limit))
    metadata = {**written.metadata, **run_metadata(run)}
    values = {"metadata": metadata, "num_fewshot": _num_fewshot(written, spec, run, overruled)}
    if written.output_type == "generate_until" or asks_as_letters(written, run):
        values["generation_kwargs"] = _generation_kwargs(written, spec, run, overruled)
        if run.repeats:
            values.update(repeats=run.repeats, draws=written.draws or "each")
    elif run.repeats:
        overruled.append(notice("repeats_overruled"))

    for_functions = {**metadata, "random_seed": run.seed.python}
    for key, value in spec.settings.without(*values).values.items():
        with source.blame(key):
            values[key] = import_functions(value, for_functions)
    if _uses_code_eval(spec.settings.values):
        values["unsafe_code"] = True
    if written.doc_to_messages or written.has_episodes:
        values["requires_chat"] = True
    if written.simulates_user and written.doc_to_text is None and not written.doc_to_messages:
        values["doc_to_text"] = USER_OPENS
    if written.filter_list:
        with source.blame("filter_list"):
            values["filter_list"] = with_own_filters(values["filter_list"], spec.settings.values)
    values |= prompt_fields(values, source)
    config = parse_settings(TaskConfig, Settings(values, source))
    config._has_own_budget = {*run.gen_kwargs, *spec.options.gen_kwargs}.isdisjoint(BUDGET_KEYS)
    return config, overruled


def _num_fewshot(
    written: TaskConfig, spec: TaskSpec, run: RunConfig, overruled: list[Notice]
) -> int:
    if run.num_fewshot is None:
        return written.num_fewshot or 0
    if spec.options.num_fewshot is None and written.num_fewshot != 0:
        return run.num_fewshot
    fixed = spec.options.num_fewshot or 0
    if fixed != run.num_fewshot:
        overruled.append(notice("num_fewshot_overruled", given=run.num_fewshot, own=fixed))
    return fixed


def _generation_kwargs(
    written: TaskConfig, spec: TaskSpec, run: RunConfig, overruled: list[Notice]
) -> dict[str, Any]:
    given = {**run.gen_kwargs, **spec.options.gen_kwargs}
    # Other keys go to the backend, which may well ignore a misspelt one.
    known = ("until", "do_sample", "temperature", *BUDGET_KEYS)
    for key in given.keys() - known:
        if close := get_close_matches(key, known, n=1, cutoff=0.88):
            raise UsageError(f"Unknown generation setting {key!r}. Did you mean {close[0]!r}?")
    if is_chat(written, run) and written.adaptation and written.adaptation.chat_until is not None:
        given.setdefault("until", written.adaptation.chat_until)
    if written.output_type == "multiple_choice":
        # The budget for a letter is ours, so it yields to the user's under any name.
        budget = {} if any(key in given for key in BUDGET_KEYS) else _LETTER_BUDGET
        return {"until": [], **budget, **given}
    own = written.generation_kwargs
    if written.has_episodes:  # a turn ends where the model ends it
        has_budget = any(key in (own or {}) | given for key in BUDGET_KEYS)
        own = {"until": [], **({} if has_budget else _STEP_BUDGET), **(own or {})}
    merged = own_generation_kwargs(own, written.fewshot_delimiter) | given
    budgets = {key: merged[key] for key in BUDGET_KEYS if merged.get(key) is not None}
    for key in list(budgets)[1:]:
        used, value = next(iter(budgets.items()))
        if key in given and given[key] != value:
            data = {"key": key, "given": given[key], "used": used, "value": value}
            overruled.append(Notice("budget_overruled", data))
    return merged


def _without_corrections(
    settings: Settings, corrected: Sequence[CorrectedValue], off: Collection[str]
) -> Settings:
    """Puts upstream's values back. One that the user has replaced matches no entry, and stays."""
    undone = [entry for entry in corrected if entry.by in off]

    def restore(value: Any) -> Any:
        for entry in undone:
            if value == entry.value:
                return entry.upstream
        if isinstance(value, dict):
            return {key: restore(item) for key, item in value.items()}
        return list(map(restore, value)) if isinstance(value, list) else value

    return Settings(restore(settings.without("corrected").values), settings.source)


def _check_allowed(spec: TaskSpec, run: RunConfig, *, unsafe: bool) -> None:
    """Call this before any of the task's code is imported."""
    if unsafe and not (run.confirm_run_unsafe_code or run.dry_run):
        raise UsageError(
            f"{spec.name} runs code that the model wrote. Allow it with --confirm_run_unsafe_code."
        )


def _uses_code_eval(value: Any) -> bool:
    """Whether settings name that metric, or a helper that does. Nothing is imported."""
    if isinstance(value, Mapping):
        return value.get("metric") in CODE_EVAL_NAMES or _uses_code_eval(list(value.values()))
    if isinstance(value, list):
        return any(map(_uses_code_eval, value))
    text = value.file.read_bytes() if isinstance(value, FunctionRef) and value.file else b""
    return bool(_QUOTED_CODE_EVAL.search(text))


def _uses_our_sandbox(scorer: Any) -> bool:
    names = getattr(inspect.unwrap(scorer), "__globals__", {})
    return any(
        any(value is ours for ours in (run_tests, run_python, run_contest))
        or isinstance(value, CodeEval)
        for value in names.values()
    )
