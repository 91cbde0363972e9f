"""Gathered into messages.py."""

INFO: dict[str, str] = {}
WARNINGS: dict[str, str] = {
    # Finding tasks and groups.
    "task_file_skipped": "Skipped {reason}",
    "more_task_files_skipped": "Skipped {number} more files; `lm-eval validate` names them",
    "task_plugin_skipped": "Skipped the task plugin {name}: {module} is no package",
    "aggregate_unavailable": "{problem}",
    # Options that a task overrules.
    "limit_overruled": "--limit {given:g} gives way to its own {own:g}",
    "num_fewshot_overruled": "--num_fewshot {given} gives way to a fixed {own}",
    "repeats_overruled": "--repeats is for generation, and this task is scored by likelihood",
    "budget_overruled": "{key}={given} gives way to {used}={value}; set {used} instead",
}
