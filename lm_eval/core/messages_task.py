"""Gathered into messages.py."""

INFO: dict[str, str] = {}
WARNINGS: dict[str, str] = {
    # Finding tasks and groups.
    "task_file_skipped": "Skipped {reason}",
    "more_task_files_skipped": "Skipped {number} more files; `lm-eval validate` names them",
    "task_plugin_skipped": "Skipped the task plugin {name}: {module} is no package",
    "aggregate_unavailable": "{problem}",
    # Caveats of a document's prompt or target.
    "few_shots": "there are fewer shots than were asked for, so the prompt has them all",
    "two_spaces": "the task ends its prompt with a space, and starts what is scored with another",
    "template_not_applicable": "the PromptSource template gives no prompt and target",
    "bad_target": "the target names none of the choices",
    "known_bad_target": "the target names none of the choices, a known flaw of the data",
    "null_target": "the target is null",
    "ambiguous_target": (
        "the target could be a choice's text or its index (a column is read as text, a template as "
        "an index)"
    ),
    "target_looks_like_alternatives": (
        "the target looks like a list, but the data holds it as text, so it is one answer "
        "(`target_is_text: false` reads it as alternatives)"
    ),
    # Options that a task overrules.
    "limit_overruled": "--limit {given:g} gives way to its own {own:g}",
    "num_fewshot_overruled": "--num_fewshot {given} gives way to a fixed {own}",
    "repeats_overruled": "--repeats is for generation, and this task is scored by likelihood",
    "budget_overruled": "{key}={given} gives way to {used}={value}; set {used} instead",
}
