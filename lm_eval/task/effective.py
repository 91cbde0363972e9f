"""A task's settings once the run's options are laid over them."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from lm_eval.config.loader import Settings, resolve_functions, with_own_filters
from lm_eval.config.run import RunConfig
from lm_eval.config.schema import parse_settings
from lm_eval.config.task import TaskConfig
from lm_eval.core.corrections import MATCH_UPSTREAM, Corrections
from lm_eval.core.errors import UsageError
from lm_eval.core.records import BUDGET_KEYS, DEFAULT_MAX_TOKENS
from lm_eval.core.secrets import without_secrets
from lm_eval.data.splits import serve_helpers_from_mirror
from lm_eval.data.templates import prompt_fields
from lm_eval.task.corrected import changed_keys, without_corrections
from lm_eval.task.letters import LETTER_GENERATION
from lm_eval.task.object_config import object_of, with_object
from lm_eval.task.selection import TaskSpec
from lm_eval.task.unsafe_code import importing_helpers, uses_code_eval

_GREEDY = {"temperature": 0.0, "do_sample": False, "max_gen_toks": DEFAULT_MAX_TOKENS}


def effective_config(spec: TaskSpec, run: RunConfig) -> tuple[TaskConfig, list[str]]:
    """The config, with its functions imported, and each option of the user's that it overrules."""
    source = spec.settings.source
    serve_helpers_from_mirror()
    if "class" in spec.settings.values:
        return _config_of_object(spec, run)
    written = parse_settings(TaskConfig, spec.settings)
    is_unsafe = written.unsafe_code or uses_code_eval(spec.settings.values)
    _check_allowed(spec, run, unsafe=is_unsafe)
    if written.doc_to_audio:
        raise source.error("doc_to_audio", "no backend takes audio.")
    if not written.corrected:
        return _with_options(written, spec, run)

    corrections = Corrections.read({**written.metadata, **_metadata_of(run)})
    names = {entry.by for entry in written.corrected}
    off = {name for name in names if not corrections.on(name)}

    def configured(settings: Settings) -> tuple[TaskConfig, list[str]]:
        own = parse_settings(TaskConfig, settings)
        return _with_options(own, replace(spec, settings=settings), run)

    chosen = without_corrections(spec.settings, written.corrected, off)
    config, overruled = configured(chosen)
    for name in sorted(names):
        switched = without_corrections(spec.settings, written.corrected, off ^ {name})
        if keys := changed_keys(chosen, switched):
            config._switched[name] = configured(switched)[0], keys
    return config, overruled


def _with_options(
    written: TaskConfig, spec: TaskSpec, run: RunConfig
) -> tuple[TaskConfig, list[str]]:
    source = spec.settings.source
    overruled: list[str] = []
    if run.limit and spec.options.limit not in (None, run.limit):
        overruled.append(f"--limit {run.limit:g} gives way to its own {spec.options.limit:g}")
    metadata = {**written.metadata, **_metadata_of(run)}
    values = {"metadata": metadata, "num_fewshot": _shots(written, spec, run, overruled)}
    if written.output_type == "generate_until" or asks_as_letters(written, run):
        given = {**run.gen_kwargs, **spec.options.gen_kwargs}
        _refuse_misspelt(given)
        is_chat = run.apply_chat_template or written.requires_chat
        if is_chat and written.adaptation and written.adaptation.chat_until is not None:
            given.setdefault("until", written.adaptation.chat_until)
        values["generation_kwargs"] = _generation_kwargs(written, given, overruled)
        if run.repeats:
            values.update(repeats=run.repeats, draws=written.draws or "each")
    elif run.repeats:
        overruled.append("--repeats is for generation, and this task is scored by likelihood")

    for_functions = {**metadata, "random_seed": run.seed.python}
    for key, value in spec.settings.without(*values).values.items():
        with source.blame(key), importing_helpers(value):
            values[key] = resolve_functions(value, for_functions)
    if uses_code_eval(spec.settings.values):
        values["unsafe_code"] = True
    if written.filter_list:
        values["filter_list"] = with_own_filters(values["filter_list"], spec.settings)
    values |= prompt_fields(values, source)
    return parse_settings(TaskConfig, Settings(values, source)), overruled


def _config_of_object(spec: TaskSpec, run: RunConfig) -> tuple[TaskConfig, list[str]]:
    _check_allowed(spec, run, unsafe=bool(spec.settings.values.get("unsafe_code")))
    task = object_of(spec, _metadata_of(run))
    config, overruled = effective_config(replace(spec, settings=task._settings(spec.name)), run)
    return with_object(config, task, spec.settings.source), overruled


def _metadata_of(run: RunConfig) -> dict[str, Any]:
    switch = {MATCH_UPSTREAM: True} if run.matches_upstream else {}
    return {**without_secrets(run.model_args), **run.metadata, **switch}


def _check_allowed(spec: TaskSpec, run: RunConfig, *, unsafe: bool) -> None:
    """Before anything of the task's is imported."""
    if unsafe and not (run.confirm_run_unsafe_code or run.dry_run):
        raise UsageError(
            f"{spec.name} runs code that the model wrote. Allow it with --confirm_run_unsafe_code."
        )


def _refuse_misspelt(given: Mapping[str, Any]) -> None:
    """Other keys go to the backend, which may well ignore one that it doesn't know."""
    known = ("until", "do_sample", "temperature", *BUDGET_KEYS)
    for key in given.keys() - known:
        if close := get_close_matches(key, known, n=1, cutoff=0.88):
            raise UsageError(f"Unknown generation setting {key!r}. Did you mean {close[0]!r}?")


def own_generation_kwargs(written: Mapping[str, Any] | None, delimiter: str) -> dict[str, Any]:
    return {"until": [delimiter], **(_GREEDY if written is None else written)}


def asks_as_letters(config: TaskConfig, run: RunConfig) -> bool:
    return run.choices_as_letters and config.output_type == "multiple_choice"


def _shots(written: TaskConfig, spec: TaskSpec, run: RunConfig, overruled: list[str]) -> int:
    if run.num_fewshot is None:
        return written.num_fewshot or 0
    fixed = spec.options.num_fewshot
    if fixed is None and written.num_fewshot != 0:
        return run.num_fewshot
    if (fixed or 0) != run.num_fewshot:
        overruled.append(f"--num_fewshot {run.num_fewshot} gives way to a fixed {fixed or 0}")
    return fixed or 0


def _generation_kwargs(
    written: TaskConfig, given: Mapping[str, Any], overruled: list[str]
) -> dict[str, Any]:
    if written.output_type == "multiple_choice":
        # This budget is ours, so it yields to the user's under any name.
        named_budget = any(key in given for key in BUDGET_KEYS)
        return {"until": [], **given} if named_budget else {**LETTER_GENERATION, **given}
    merged = {
        **own_generation_kwargs(written.generation_kwargs, written.fewshot_delimiter),
        **given,
    }
    budgets = [key for key in BUDGET_KEYS if merged.get(key) is not None]
    for key in budgets[1:]:
        if key in given and given[key] != merged[budgets[0]]:
            overruled.append(
                f"{key}={given[key]} gives way to {budgets[0]}={merged[budgets[0]]}; "
                f"set {budgets[0]} instead"
            )
    return merged
