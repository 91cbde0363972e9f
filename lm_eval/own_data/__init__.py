"""The task that `--data FILE` stands for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lm_eval.answers.text_metrics import essential_words
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, capabilities_of
from lm_eval.core.errors import UsageError
from lm_eval.core.notices import notify
from lm_eval.core.records import Doc, Tool
from lm_eval.data.columns import (
    ASKING_ROLES,
    Roles,
    answers_are_last_replies,
    asked_in,
    guess_roles,
    headers_of,
    log_columns,
    with_named_fields,
)
from lm_eval.data.conversations import read_calling_reply, read_list
from lm_eval.data.logs import LOG_ROLES, LOGGED_KEY, guess_log_roles, latency_without_unit
from lm_eval.data.nested import with_fields, with_usual_fields
from lm_eval.data.questions import READING_KEYS, TABLE, TableSplit, by_roles
from lm_eval.data.table_files import errors_about, read_table
from lm_eval.data.tables import DataTable, folded
from lm_eval.data.tools import are_tools, read_tools
from lm_eval.models.dummy import LOGGED
from lm_eval.own_data.metrics import are_json, are_prose, metric_list
from lm_eval.own_data.prompt import prompt_template
from lm_eval.task.rows import names_a_reference

_CONTINUE_TEXT = ("hf", "hf-auto", "huggingface", "vllm", "sglang", "local-completions")
_LATENCIES = {"latency_ms", "latency_s"}
_APPLICATIONS = ("function", "http")  # by name, since to import some backends takes seconds
_CONTEXT = "{% if context %}{{context}}\n\n{% endif %}"
_LETTERS = "'ABCDEFGHIJKLMNOPQRSTUVWXYZ'"
_OPTIONS = "{% for choice in choices %}{{" + _LETTERS + "[loop.index0]}}. {{choice}}\n{% endfor %}"


class DataTask(NamedTuple):
    keys: dict[str, Any]  # those of a task file
    split: TableSplit

    @property
    def roles(self) -> Roles:
        roles: Roles = self.split.record["columns"]
        return roles

    @property
    def wants_a_judge(self) -> bool:
        """Whether the references are prose, with which a right reply may share few words."""
        if "answer" not in self.roles or self.roles.keys() & {"choices", "calls"}:
            return False
        return are_prose(self.split)


def with_data_task(run: RunConfig, model: LM | None = None) -> RunConfig:
    """Add the task of `--data` to the run. With no model, its logged answers are scored."""
    if run.data is None:
        return run
    has_model = "model" in run.model_fields_set or bool(run.model_args)
    is_log = not has_model or run.model == LOGGED
    if is_log and run.prompt is not None:
        raise UsageError("--prompt needs a --model to send it to.")
    is_application = capabilities_of(model).is_application if model else run.model in _APPLICATIONS
    task = data_task(run.data, run, logged=is_log, is_application=is_application)
    with errors_about(run.data):
        _check_can_run(task, run, is_log)
    _advise(task, run, is_log)
    update: dict[str, Any] = {"tasks": [*run.tasks, task.keys]}
    if isinstance(task.keys.get("doc_to_tools"), list) and _tools_in_settings(run):
        if run.tasks:
            raise UsageError("Tools in --gen_kwargs are for --data alone, so leave out --tasks.")
        update["gen_kwargs"] = {k: value for k, value in run.gen_kwargs.items() if k != "tools"}
    if is_log:
        update |= {"model": LOGGED, "choices_as_letters": "choices" in task.roles}
    elif is_application and "choices" in task.roles:
        update["choices_as_letters"] = True
    return run.model_copy(update=update)


def data_task(
    file: Path, run: RunConfig, *, logged: bool | None, is_application: bool = False
) -> DataTask:
    """`logged` is None for a task file, which may be run with a model or without."""
    path = file.expanduser()
    reading = {key: getattr(run, key) for key in READING_KEYS if getattr(run, key) is not None}
    table = read_table(path, asked_in=asked_in(run.columns), **reading)
    labels = [run.judge_labels] if run.judge_labels else []
    with errors_about(path):
        given = _tools_in_settings(run)
        opened = with_usual_fields(with_named_fields(table, run.columns))
        has_tools = bool(given) or is_application  # which has its own
        roles = guess_roles(
            opened, run.columns, logged=bool(logged), reserved=labels, has_tools=has_tools
        )
        if run.prompt is not None and not roles.keys() & ASKING_ROLES:
            roles = _stand_in_question(opened, roles, labels) | roles
        if logged is not False and roles.keys() & {"response", "logged_calls"}:
            roles |= _log_roles(opened, run.columns)
        # A call can be graded by the expected ones or by a judge, and is wrong if text came next.
        grades_calls = (
            "calls" in roles or "answer" not in roles or bool(run.judge or run.predict_only)
        )
        grades_calls |= answers_are_last_replies(roles) and not logged
        if "tools" in roles and not (grades_calls or "tools" in run.columns):
            column = roles.pop("tools")
            if not logged:
                notify("tools_not_offered", column=column)
        split = by_roles(table, roles)
        if "answer" not in run.columns:
            _check_not_verdicts(split, roles)
        tools = {}
        if grades_calls or "tools" in roles:
            tools = _tools_key(split, roles, given, bool(logged), is_application)
        # An application finds its own context, and a log's is what its application found.
        is_retrieved = bool(logged) and roles.get("context") == roles.get("retrieved")
        question = _question(split, roles, run, is_application or is_retrieved)
        if is_application and "context" in roles and run.prompt is None:
            notify("context_not_in_question", column=roles["context"])
        asking = (
            _choice_keys(question, roles, run)
            if "choices" in roles
            else tools | _generation_keys(question, split, roles, run)
        )
    keys = {
        "task": re.sub(r"\W+", "_", path.stem).strip("_") or "data",
        "dataset_path": TABLE,
        "dataset_kwargs": {
            "data_files": {"test": str(path.absolute())},
            **reading,
            "columns": roles,
        },
        "test_split": "test",
        **({"description": "system", "requires_chat": True} if "system" in roles else {}),
        **asking,
        "exclude_own_shot": True,
        "metadata": {"version": 1},
    }
    return DataTask(keys, split)


def _stand_in_question(table: DataTable, roles: Roles, labels: Sequence[str]) -> Roles:
    """The column that best tells rows apart. It is the same whatever the prompt, so runs pair."""
    spare = [name for name in table.header if name not in (*headers_of(roles), *labels)]
    spare = [name for name in spare if not names_a_reference(name)]
    texts = [name for name in spare if all(c and isinstance(c, str) for c in table.column(name))]
    best = max(texts, key=lambda name: len(set(table.column(name))), default=None)
    return {} if best is None else {"question": best}


def _log_roles(table: DataTable, given: Mapping[str, Any]) -> Roles:
    # Not a field of the answer itself, which may well be a date or a cost.
    usages = [name for name in ("usage", "response.usage") if name in table.header]
    header = with_fields(table, [f"{name}.cost" for name in usages]).header
    named = {role: name for role, name in given.items() if role in LOG_ROLES}
    guessed = {role: name for role, name in guess_log_roles(header).items() if role not in named}
    if named.keys() & _LATENCIES:
        guessed = {role: name for role, name in guessed.items() if role not in _LATENCIES}
    elif not guessed.keys() & _LATENCIES and (column := latency_without_unit(header)):
        notify("latency_has_no_unit", column=column)
    return guessed | log_columns(table, named)[1]


def _tools_in_settings(run: RunConfig) -> list[Tool]:
    given = run.gen_kwargs.get("tools")
    return list(read_tools(given)) if are_tools(given) else []


def _tools_key(
    docs: Sequence[Doc], roles: Roles, given: list[Tool], logged: bool, is_application: bool
) -> dict[str, Any]:
    if "tools" in roles and given:
        raise UsageError(
            "it has tools, so give none in --gen_kwargs, or give --columns tools=none."
        )
    if "tools" in roles or given:
        return {"doc_to_tools": given or "tools"}
    if "calls" in roles and is_application:
        return {"doc_to_tools": []}
    if "calls" in roles and not logged:
        raise UsageError(
            "it expects tool calls, but has no tools to offer. Name their column with --columns "
            """tools=HEADER, or give them with --gen_kwargs '{"tools": [...]}'."""
        )
    calling = (read_calling_reply(doc.get("response")) for doc in docs)
    has_calls = roles.keys() & {"calls", "logged_calls"} or any(calling)
    return {"doc_to_tools": []} if logged and has_calls else {}


def _check_not_verdicts(docs: Sequence[Doc], roles: Roles) -> None:
    """Beside responses, `label` is a reference only if they are labels too."""
    header = str(roles.get("answer", ""))
    if folded(header) not in ("label", "correct") or "response" not in roles or "choices" in roles:
        return
    labels = {tuple(essential_words(str(doc["answer"]))) for doc in docs}
    if 2 * sum(tuple(essential_words(doc["response"])) in labels for doc in docs) <= len(docs):
        raise UsageError(
            f"{header!r} could hold the references, or your verdicts on {roles['response']!r}. "
            "If references, name it with --columns answer=HEADER. If verdicts, give --columns "
            "answer=none, or check a judge against them with --judge_labels."
        )


def _question(docs: Sequence[Doc], roles: Roles, run: RunConfig, is_apart: bool) -> str:
    if run.prompt is not None:
        if "messages" in roles:
            raise UsageError("messages are sent as they are, so leave out --prompt.")
        return prompt_template(run.prompt, docs[0], roles, [run.judge_labels or ""])
    return _CONTEXT * ("context" in roles and not is_apart) + "{{question}}"


def _generation_keys(
    question: str, docs: Sequence[Doc], roles: Roles, run: RunConfig
) -> dict[str, Any]:
    asked = {"doc_to_text": question}
    target = next((role for role in ("calls", "answer") if role in roles), None)
    metrics: list[dict[str, Any]]
    if target == "calls":
        if run.metrics:
            raise UsageError("--metrics is for text, and not for calls. Add --columns calls=none.")
        metrics = [{"metric": "call_match"}]
    else:
        metrics = metric_list(docs, run.metrics)
    return {
        "output_type": "generate_until",
        **({"doc_to_messages": "messages"} if "messages" in roles else asked),
        **({"doc_to_target": target} if target else {}),
        "generation_kwargs": {"until": [], "max_gen_toks": 1024, "do_sample": False},
        "metric_list": metrics,
    }


def _choice_keys(question: str, roles: Roles, run: RunConfig) -> dict[str, Any]:
    if run.metrics:
        raise UsageError(
            "--metrics is for free-text answers. Add --columns choices=none for those."
        )
    return {
        "output_type": "multiple_choice",
        "doc_to_text": question + "\n" + _OPTIONS + "Answer:",
        "doc_to_choice": "{{" + _LETTERS + "[:choices | length] | list}}",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }


def _check_can_run(task: DataTask, run: RunConfig, is_log: bool) -> None:
    if is_log and not task.roles.keys() & {"response", "logged_calls"}:
        raise UsageError(
            "give a model to answer its questions, with --model and --model_args. To score "
            "answers that it already holds, name their column with --columns response=HEADER."
        )
    if "doc_to_target" not in task.keys and not (
        run.metrics or run.judge or run.predict_only or run.dry_run
    ):
        others = ", ".join(map(repr, _spare_headers(task)))
        raise UsageError(
            "it has no column of references, so only a judge can score the replies. Add --judge, "
            f"or name the references with --columns answer=HEADER{others and f' ({others})'}."
            + " With no --model, the answers that it holds are the replies."
            * is_log
        )


def _spare_headers(task: DataTask) -> Sequence[str]:
    return [
        task.roles.get(key, key)
        for key in task.split[0]
        if key not in ("question", "messages", LOGGED_KEY)
    ]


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
