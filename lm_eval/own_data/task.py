"""The keys of the task that a file of questions stands for."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import TemplateSyntaxError

from lm_eval.answers.text_metrics import essential_words
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError, did_you_mean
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
    names_of,
    with_named_fields,
)
from lm_eval.data.conversations import are_tools, as_json, read_calling_reply, read_tools
from lm_eval.data.logs import LOG_ROLES, LOGGED_KEY, guess_log_roles, latency_without_unit
from lm_eval.data.paths import with_fields, with_usual_fields
from lm_eval.data.questions import READING_KEYS, TABLE, TableSplit, by_roles
from lm_eval.data.table_files import decode, errors_about, read_table
from lm_eval.data.tables import DataTable, folded
from lm_eval.data.templates import compile_template, variables_of
from lm_eval.own_data.metrics import are_prose, metric_list
from lm_eval.task.task import names_a_reference

_LATENCIES = {"latency_ms", "latency_s"}
_CONTEXT = "{% if context %}{{context}}\n\n{% endif %}"
_LETTERS = "'ABCDEFGHIJKLMNOPQRSTUVWXYZ'"
_OPTIONS = "{% for choice in choices %}{{" + _LETTERS + "[loop.index0]}}. {{choice}}\n{% endfor %}"
_REFERENCES = ("answer", "calls")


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


def data_task(
    file: Path, run: RunConfig, *, logged: bool | None, is_application: bool = False
) -> DataTask:
    """Read a file and make its task.

    `logged` says whether the file's own answers are scored. It is None for `init`, whose task may
    be run with a model or without.
    """
    path = file.expanduser()
    reading = {key: getattr(run, key) for key in READING_KEYS if getattr(run, key) is not None}
    table = read_table(path, asked_in=asked_in(run.columns), **reading)
    with errors_about(path):
        roles = _roles_of(table, run, logged, is_application)
        split = by_roles(table, roles)
        if "answer" not in run.columns:
            _check_not_verdicts(split, roles)
        tools = _tools_key(split, roles, run, bool(logged), is_application)
        question = _question(split, roles, run, bool(logged), is_application)
        if "choices" in roles:
            asking = _choice_keys(question, run)
        else:
            asking = tools | _generation_keys(question, split, roles, run)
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


def _roles_of(table: DataTable, run: RunConfig, logged: bool | None, is_application: bool) -> Roles:
    table = with_usual_fields(with_named_fields(table, run.columns))
    labels = [run.judge_labels] if run.judge_labels else []
    has_tools = bool(tools_in_settings(run)) or is_application  # which has its own
    roles = guess_roles(
        table, run.columns, logged=bool(logged), reserved=labels, has_tools=has_tools
    )
    if run.prompt is not None and not roles.keys() & ASKING_ROLES:
        roles = _stand_in_question(table, roles, labels) | roles
    if logged is not False and roles.keys() & {"response", "logged_calls"}:
        roles |= _log_roles(table, run.columns)
    if "tools" in roles and not ("tools" in run.columns or _grades_calls(roles, run, bool(logged))):
        column = roles.pop("tools")
        if not logged:
            notify("tools_not_offered", column=column)
    return roles


def _grades_calls(roles: Roles, run: RunConfig, logged: bool) -> bool:
    """A call can be graded by the expected ones or by a judge, and is wrong if text came next."""
    if "calls" in roles or "answer" not in roles or run.judge or run.predict_only:
        return True
    return answers_are_last_replies(roles) and not logged


def _stand_in_question(table: DataTable, roles: Roles, labels: Sequence[str]) -> Roles:
    """Pick the column that best tells rows apart. No prompt changes it, so that runs pair."""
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


def tools_in_settings(run: RunConfig) -> list[Tool]:
    given = run.gen_kwargs.get("tools")
    return list(read_tools(given)) if are_tools(given) else []


def _tools_key(
    docs: Sequence[Doc], roles: Roles, run: RunConfig, logged: bool, is_application: bool
) -> dict[str, Any]:
    if not ("tools" in roles or _grades_calls(roles, run, logged)):
        return {}
    given = tools_in_settings(run)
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
    """Refuse a `label` column beside responses that are not labels, since it may grade them."""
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


def _question(
    docs: Sequence[Doc], roles: Roles, run: RunConfig, logged: bool, is_application: bool
) -> str:
    if run.prompt is not None:
        if "messages" in roles:
            raise UsageError("messages are sent as they are, so leave out --prompt.")
        return _prompt_template(run.prompt, docs[0], roles, run.judge_labels or "")
    # An application finds its own context, and a log's is what its application found.
    if is_application and "context" in roles:
        notify("context_not_in_question", column=roles["context"])
    is_retrieved = is_application or (logged and roles.get("context") == roles.get("retrieved"))
    return _CONTEXT * ("context" in roles and not is_retrieved) + "{{question}}"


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


def _choice_keys(question: str, run: RunConfig) -> dict[str, Any]:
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


# `--prompt`


def _prompt_template(given: str, doc: Doc, roles: Roles, labels: str) -> str:
    """Check the template, in which a column goes by its role, or by its header with `_`."""
    text = _text_of(given)
    try:
        compile_template(text)
    except TemplateSyntaxError as error:
        raise UsageError(f"--prompt is not a valid template: {error}.") from error
    if not (variables := variables_of(text)):
        raise UsageError(
            "--prompt is neither a file nor a template that names a column, so every row would "
            "get the same text. Write a column in double braces, as in {{question}}."
        )
    keys, aliases = _keys_by_name(doc, roles), ""
    for name in sorted(variables):
        if (key := name if name in doc else keys.get(folded(name))) is None:
            known = [key for key in doc if key not in (*_REFERENCES, LOGGED_KEY)]
            raise UsageError(
                f"--prompt names {name!r}, and the columns are {', '.join(map(repr, known))}."
                + did_you_mean(name, known, most=1)
            )
        if key in _REFERENCES or folded(key) == folded(labels):
            raise UsageError(
                f"--prompt would show the model {name!r}, which it is graded by. If that column "
                "holds no references, say which does with --columns answer=HEADER."
            )
        if key != name:
            aliases += f"{{% set {name} = column_named({as_json(key)}) %}}"
    return aliases + text


def _text_of(given: str) -> str:
    # `Path.is_file` would raise on a template that is too long to be a name.
    if not os.path.isfile(path := os.path.expanduser(given)):  # noqa: PTH111, PTH113
        return given
    with errors_about(Path(path)):
        if not (content := Path(path).read_bytes()):
            raise UsageError("it is empty.")
        return decode(content, None)[0].replace("\r\n", "\n").rstrip()


def _keys_by_name(doc: Doc, roles: Mapping[str, Any]) -> dict[str, str]:
    headers = {key: key for key in doc}
    headers |= {names_of(named)[0]: role for role, named in roles.items() if role in doc}
    fields = {folded(header.rpartition(".")[2]): key for header, key in headers.items()}
    return fields | {folded(header): key for header, key in headers.items()}
