"""Upstream's `lm_eval.config.evaluate_config`. Nothing of ours imports it."""

from pathlib import Path
from typing import Any

from lm_eval.compat import TaskManager
from lm_eval.config import parse_settings
from lm_eval.config.functions import import_plugins
from lm_eval.config.loader import Settings, Source, read_yaml
from lm_eval.config.run import RunConfig
from lm_eval.core.corrections import MATCH_UPSTREAM
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.secrets import without_secrets


class EvaluatorConfig:
    """The options of `lm-eval run`, checked, as attributes to pass on to `simple_evaluate`."""

    tasks: Any

    def __init__(self, **options: Any) -> None:
        unseeded = {"seed": [None] * 4} if options.get("seed", 0) is None else {}
        self._read(options | unseeded, Source())

    @classmethod
    def from_config(cls, config_path: str | Path) -> "EvaluatorConfig":
        settings, config = read_yaml(Path(config_path).resolve()), cls()
        if "models" in settings.values:
            raise settings.source.error("models", "a list of models is for `lm-eval run --config`.")
        config._read(dict(settings.values), settings.source)
        return config

    def process_tasks(self, metadata: dict[str, Any] | None = None) -> TaskManager:
        """Imports the plugins, checks that the tasks exist, and returns their manager."""
        run = self._read({name: getattr(self, name) for name in RunConfig.model_fields}, Source())
        import_plugins(run.plugins)
        # A script that was written for upstream passes on the manager, but not this option.
        matching = {MATCH_UPSTREAM: True} if run.match_upstream else {}
        given = {**(metadata or {}), **run.metadata, **matching}
        manager = TaskManager(include_path=run.include_path, metadata=given)
        manager._select(run.tasks)
        return manager

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in (known := RunConfig.model_fields):
            raise UsageError(f"A run has no option {name!r}.{did_you_mean(name, known)}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"EvaluatorConfig({without_secrets(vars(self))})"

    def _read(self, options: dict[str, Any], source: Source) -> RunConfig:
        given = {name: value for name, value in options.items() if value is not None}
        run = parse_settings(RunConfig, Settings(given, source))
        vars(self).update({n: str(value) if isinstance(value, Path) else value for n, value in run})
        vars(self)["seed"] = list(run.seed)
        # `simple_evaluate` has no such argument, and reads None in the other as false.
        if run.trust_remote_code:
            vars(self)["model_args"] = {**run.model_args, "trust_remote_code": True}
        vars(self)["fewshot_as_multiturn"] = run.fewshot_as_multiturn is not False
        return run
