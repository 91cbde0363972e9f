"""The JSON Schema of task and group files, for editors. It ships as task.schema.json."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from lm_eval.config.task import GroupConfig, TaskConfig

Schema = dict[str, Any]

_NAMES = {"type": ["string", "array"], "items": {"type": "string"}}
# Read before the models see a file.
_FILE_KEYS: dict[str, Schema] = {
    "include": {**_NAMES, "description": "Files whose keys this one starts from."},
    "for_each": {
        "type": "array",
        "items": {"type": "object"},
        "description": "Makes a task of each row. ${name} in any string is the row's value.",
    },
    "class": {"type": "string", "description": "A task written in Python: !function module.Class"},
    "task_list": {"description": "Accepted and unused."},
}
_PLACEHOLDER = {"type": "string", "pattern": r"^\$\{[^{}]+\}$"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def task_file_schema() -> Schema:
    """One set of keys serves both kinds of file, since a group may override its tasks' keys.

    None is required, as it may come from an include. `lm-eval validate` checks that.
    """
    _, schemas = models_json_schema(
        [(TaskConfig, "validation"), (GroupConfig, "validation")],
        ref_template="#/definitions/{model}",
        schema_generator=_Generator,
    )
    sections = schemas["$defs"]
    task, group = (sections.pop(name)["properties"] for name in ("TaskConfig", "GroupConfig"))
    name_or_members = {
        "anyOf": [*_forms(task["task"]), *_forms(group["task"])],
        "description": "A task's name, or a group's tasks, groups and tags.",
    }
    keys = {**group, **task, **_FILE_KEYS, "task": name_or_members}
    for section in sections.values():
        section["properties"] = {k: _or(v, _PLACEHOLDER) for k, v in section["properties"].items()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An lm_eval task or group",
        "type": "object",
        # `null` undoes an included value.
        "properties": {key: _or(v, {"type": "null"}, _PLACEHOLDER) for key, v in keys.items()},
        # A Python task takes keys of its own.
        "if": {"not": {"required": ["class"]}},
        "then": {"properties": dict.fromkeys(keys, True), "additionalProperties": False},
        "definitions": sections,
    }


def _or(field: Schema, *others: Schema) -> Schema:
    forms = _forms(field)
    notes = {key: field[key] for key in ("description", "default") if field.get(key) is not None}
    return {**notes, "anyOf": [*forms, *(form for form in others if form not in forms)]}


def _forms(field: Schema) -> list[Schema]:
    own = {key: value for key, value in field.items() if key not in ("description", "default")}
    return list(field.get("anyOf") or [own])
