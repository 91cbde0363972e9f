"""Every notice has one message, and every message is used."""

import ast
from pathlib import Path
from string import Formatter

import lm_eval
from lm_eval.core.messages import INFO, WARNINGS
from lm_eval.core.notices import Notice, code_of

PACKAGE = Path(lm_eval.__file__).parent
MESSAGES = INFO | WARNINGS
NODES = [
    node
    for file in PACKAGE.rglob("*.py")
    if file.name != "messages.py"
    for node in ast.walk(ast.parse(file.read_bytes()))
]


def test_no_code_is_listed_twice():
    table = ast.parse((PACKAGE / "core/messages.py").read_bytes())
    keys = (key for node in ast.walk(table) if isinstance(node, ast.Dict) for key in node.keys)
    codes = [key.value for key in keys if key]
    assert len(codes) == len(set(codes))


def test_each_call_names_a_code_and_gives_the_fields_of_its_message():
    calls = [
        node
        for node in NODES
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in ("notice", "notify")
        and isinstance(node.args[0], ast.Constant)
    ]
    assert len(calls) > 100
    for call in calls:
        code, given = call.args[0].value, {keyword.arg for keyword in call.keywords}
        fields = {field for _, field, _, _ in Formatter().parse(MESSAGES[code]) if field}
        assert None in given or fields <= given, code


def test_every_warning_is_a_notice():
    assert not [node.lineno for node in NODES if getattr(node, "attr", None) == "warning"]


def test_a_users_caveat_is_shown_as_written():
    assert [str(Notice(text)) for text in ("usage", "odd {x}")] == ["usage", "odd {x}"]


def test_a_sentence_that_the_first_release_stored_is_read_as_its_code():
    assert code_of("some shots were dropped to fit the window") == "shots_dropped"
    assert code_of("a task's own words") == "a task's own words"


def test_a_users_caveat_need_not_be_text():
    assert str(Notice(True, tasks=["toy"], doc_ids=[3])) == "toy: True (document 3)"
