import json
import runpy
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from lm_eval.cli.ls import benchmarks
from lm_eval.config.run import options
from lm_eval.task.index import BUNDLED, TaskIndex

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads((ROOT / "lm_eval" / "task.schema.json").read_bytes())


class EditorLoader(yaml.CSafeLoader):
    """Sees a `!function` as an editor does: as the value after the tag."""


EditorLoader.add_constructor(
    "!function",
    lambda loader, node: node.value if node.id == "scalar" else loader.construct_mapping(node),
)


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "scripts" / "generate_docs.py"))


def test_generated_files_are_current(script):
    files = script["generated_files"]()
    stale = [path.name for path, text in files.items() if path.read_text("utf-8") != text]
    assert stale == [], "Run scripts/generate_docs.py."


def test_the_table_of_options_replaces_only_what_lies_between_its_markers(script):
    page = script["with_options"]("before <!-- options -->stale<!-- /options --> after")
    assert page.startswith("before ") and page.endswith(" after") and "stale" not in page
    assert all(f"`--{name}" in page for name in options())


def test_at_least_sixty_benchmarks_are_bundled_and_each_task_says_what_it_was_run_on():
    index = TaskIndex([BUNDLED], bundled=False)
    assert len([b for b in benchmarks(index) if b.name != "Demo"]) >= 60
    assert [name for name, entry in index.entries.items() if "checked_on" not in entry.about] == []


def test_the_schema_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    sections = [SCHEMA, *SCHEMA["definitions"].values()]
    fields = [item for section in sections for item in section["properties"].items()]
    assert [key for key, field in fields if not field.get("description")] == []


def test_the_schema_accepts_the_bundled_files():
    validator = Draft7Validator(SCHEMA)
    errors = [
        (path.name, error.message)
        for path in BUNDLED.rglob("*.yaml")
        for error in validator.iter_errors(yaml.load(path.read_bytes(), EditorLoader))
    ]
    assert errors == []


@pytest.mark.parametrize(
    "values",
    [
        {"doc_to_txt": "q"},
        {"output_type": "choice"},
        {"num_fewshot": "five"},
        {"fewshot_config": {"samplr": "first_n"}},
        {"aggregate_metric_list": [{"weight_by_size": True}]},
    ],
)
def test_the_schema_refuses_mistakes(values):
    assert not Draft7Validator(SCHEMA).is_valid(values)
