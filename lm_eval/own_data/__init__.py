"""Adds the task of `--data FILE` to a run, or writes it as a task file for `init`."""

import os
from pathlib import Path
from typing import Any

import yaml

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, capabilities_of
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import notify
from lm_eval.data.conversations import read_list
from lm_eval.data.logs import LOGGED_KEY
from lm_eval.data.table_files import errors_about
from lm_eval.models.dummy import LOGGED
from lm_eval.own_data.metrics import are_json
from lm_eval.own_data.task import DataTask, data_task, tools_in_settings

_LOGGED = {"response", "logged_calls"}
_CONTINUE_TEXT = ("hf", "hf-auto", "huggingface", "vllm", "sglang", "local-completions")
_APPLICATIONS = ("function", "http")  # by name, since to import some backends takes seconds


def with_data_task(run: RunConfig, model: LM | None = None) -> RunConfig:
    """Add the task of `--data` to the run. With no model, its logged answers are scored."""
    if run.data is None:
        return run
    has_model = "model" in run.model_fields_set or bool(run.model_args)
    is_unpriced = run.dry_run and not has_model
    is_log = not has_model or run.model == LOGGED
    if is_log and run.prompt is not None and not is_unpriced:
        raise UsageError("--prompt needs a --model to send it to.")
    is_application = capabilities_of(model).is_application if model else run.model in _APPLICATIONS
    task = data_task(run.data, run, logged=is_log, is_application=is_application)
    if is_unpriced and (run.prompt is not None or not task.roles.keys() & _LOGGED):
        notify("dry_run_without_model")
        return with_data_task(run.model_copy(update={"model": "dummy"}))
    with errors_about(run.data):
        _check_can_run(task, run, is_log)
    _advise(task, run, is_log)
    update: dict[str, Any] = {"tasks": [*run.tasks, task.keys]}
    if isinstance(task.keys.get("doc_to_tools"), list) and tools_in_settings(run):
        if run.tasks:
            raise UsageError("Tools in --gen_kwargs are for --data alone, so leave out --tasks.")
        update["gen_kwargs"] = {k: value for k, value in run.gen_kwargs.items() if k != "tools"}
    if is_log:
        update |= {"model": LOGGED, "choices_as_letters": "choices" in task.roles}
    elif is_application and "choices" in task.roles:
        update["choices_as_letters"] = True
    return run.model_copy(update=update)


def _check_can_run(task: DataTask, run: RunConfig, is_log: bool) -> None:
    if is_log and not task.roles.keys() & _LOGGED:
        raise UsageError(
            "give a model to answer its questions, with --model and --model_args. To score "
            "answers that it already holds, name their column with --columns response=HEADER."
        )
    if "doc_to_target" not in task.keys and not (
        run.metrics or run.judge or run.predict_only or run.dry_run
    ):
        spare = [key for key in task.split[0] if key not in ("question", "messages", LOGGED_KEY)]
        others = ", ".join(repr(task.roles.get(key, key)) for key in spare)
        raise UsageError(
            "it has no column of references, so only a judge can score the replies. Add --judge, "
            f"or name the references with --columns answer=HEADER{others and f' ({others})'}."
            + " With no --model, the answers that it holds are the replies."
            * is_log
        )


def _advise(task: DataTask, run: RunConfig, is_log: bool) -> None:
    is_chat = task.roles.keys() & {"messages", "system"} or "doc_to_tools" in task.keys
    if is_log:
        notify(
            "scoring_logged_answers",
            column=task.roles.get("response") or task.roles["logged_calls"],
        )
    elif run.model in _CONTINUE_TEXT and not (run.apply_chat_template or is_chat):
        notify("questions_sent_as_text")
    are_lists = all(isinstance(a := doc.get("answer"), str) and read_list(a) for doc in task.split)
    if are_lists and not are_json(task.split):
        notify("references_are_list_text")
    if "calls" in task.roles and not run.judge and any(doc.get("answer") for doc in task.split):
        notify("text_references_not_compared")
    if task.wants_a_judge and not (run.judge or run.predict_only):
        notify("references_are_prose")


# The task file that `init` writes

_KEY_COMMENTS = {
    "task": "The name in tables and results.",
    "dataset_path": (
        "`table` keeps every cell as text. `columns` gives each role's header, and templates\n"
        "use the role's name. Other columns keep their own."
    ),
    "description": "Each row's system prompt.",
    "output_type": "What the model is asked for.",
    "doc_to_text": "The prompt, a Jinja2 template. `description` is the system prompt.",
    "doc_to_messages": "The conversation to send. `description` is the system prompt.",
    "doc_to_tools": "The tools to offer. No call is carried out.",
    "doc_to_choice": "The model chooses among the letters.",
    "doc_to_target": "The right answer.",
    "generation_kwargs": "`until` lists stop strings. To sample, set do_sample and temperature.",
    "metric_list": "How a reply is scored.",
    "exclude_own_shot": "With --num_fewshot, other rows are the worked examples.",
    "metadata": "Raise the version when a change makes scores incomparable.",
}
_MORE_METRICS = """\
# - {metric: llm_judge, rubric: correctness}  # needs --judge
# - {metric: numeric_match, tolerance: 0.01}
# - {metric: rougeL}
# - {metric: chrf}
"""


def as_yaml(task: DataTask, folder: Path) -> str:
    """Write the task with comments, for a file that will be saved in `folder`."""
    options = task.keys["dataset_kwargs"]
    file = _seen_from(folder, Path(options["data_files"]["test"]))
    keys = {**task.keys, "dataset_kwargs": {**options, "data_files": {"test": file}}}
    blocks = []
    for key, value in keys.items():
        if key in _KEY_COMMENTS:
            blocks.append("".join(f"\n# {line}" for line in _KEY_COMMENTS[key].splitlines()) + "\n")
        blocks.append(_dump(key, value))
        if (
            key == "metric_list"
            and keys.get("doc_to_target") == "answer"
            and "choices" not in task.roles
        ):
            blocks.append(_MORE_METRICS)
    return "".join(blocks).lstrip()


def _seen_from(folder: Path, file: Path) -> str:
    """Return a relative path if the file is inside the folder, and so moves with it."""
    folder, file = folder.resolve(), file.parent.resolve() / file.name
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else os.fspath(file)


def _dump(key: str, value: Any) -> str:
    flow = None if isinstance(value, dict | list) else False
    return yaml.dump(
        {key: value},
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=10_000,
    )


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        is_plain = value.isprintable() and "{" not in value
        return super().represent_scalar(tag, value, style if is_plain else '"')
