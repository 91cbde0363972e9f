import json
import sys

import pytest

from lm_eval.answers import Case
from lm_eval.answers.checks import build_grader
from lm_eval.answers.stated import AnswerMatch
from lm_eval.core.errors import IncompleteRunError, UsageError
from tests.support import ask, write_task

LABELS = ["billing", "shipping", "tech support", "spam", "not spam", "yes", "no"] * 2
STATED = AnswerMatch()
STATED.prepare([*LABELS, "Paris", "France", "4", "2", "A", "B"])
PERSON = {"name": "Ann", "age": 3, "home": {"city": "Oslo", "zip": "0150"}}


@pytest.mark.parametrize(
    ("reference", "reply", "grade"),
    [
        ("billing", "This ticket belongs in the **Billing** queue.", 1),
        ("billing", "It is not about shipping, but billing. No doubt!", 1),
        ("billing", "billing, shipping, tech support", 0),
        ("billing", "Either billing or sales.", 0),
        ("billing", "It doesn't belong in billing.", 0),
        ("billing", "rebilling", 0),
        ("billing", "I don't think this is billing.", 0),
        ("billing", "It shouldn't go to billing.", 0),
        ("billing", "This has nothing to do with billing.", 0),
        ("billing", "A non-billing matter.", 0),
        ("billing", "Sorry, I can't help with billing.", 0),
        ("billing", "Billing is not the right queue.", 0),
        ("billing", "Anything but billing", 0),
        ("billing", "Billing? No.", 0),
        ("billing", "Shipping? No, billing.", 1),
        ("no", "Is it due? No.", 1),
        ("billing", "No, it is billing.", 1),
        ("billing", "They cannot pay, so billing.", 1),
        ("billing", "Shipping would be wrong. Billing is not closed.", 1),
        ("billing", "It is not at all a question of billing.", 0),
        ("billing", "Not sure - billing", 1),
        ("1939–1945", "It ran 1939–1945, roughly.", 1),
        ("no", "I have no idea.", 0),
        ("no", "The answer is no because it is shut.", 1),
        ("yes", "The answer is yes, as there is no fee.", 1),
        ("4", "It is 5, not 4.", 0),
        ("5", "It is 5, not 4.", 1),
        ("4", "Either 3 or 4.", 0),
        ("4", "It is more than 4.", 0),
        ("0.5", "It is 1/2, or 0.5.", 1),
        ("spam", "This is not spam.", 0),
        ("not spam", "This is not spam.", 1),
        ("yes", "Yes, there is no fee.", 1),
        ("no", "Yes, there is no fee.", 0),
        ("yes", "Yes, no", 0),
        ("Paris", "France's capital is Paris.", 1),
        ("4", "2 + 2 = 4", 1),
        ("2", "2 + 2 = 4", 0),
        ("2", "1, 2, 3 or 4", 0),
        ("B", "The answer is B.", 1),
        ("A", "This is a hard one. The answer is B.", 0),
    ],
)
def test_a_sentence_counts_if_it_states_the_reference_alone(reference, reply, grade):
    assert STATED.score(Case(reply, [reference], "What of France, and of 2 + 2?")) == grade


def test_a_copy_of_the_question_states_nothing():
    question = "We flew to Paris. Where did we fly?"
    assert STATED.score(Case(question, ["Paris"], question)) == 0
    assert STATED.score(Case("We flew to Paris.", ["Paris"], question)) == 1


def test_a_label_that_is_only_quoted_from_the_question_is_not_stated():
    question = "Billing sent me here. Where is my parcel?"
    assert STATED.score(Case(f"You asked: {question}", ["billing"], question)) == 0
    assert STATED.score(Case(f"{question}\nShipping", ["shipping"], question)) == 1


def changed(**fields):
    return json.dumps(PERSON | fields)


@pytest.mark.parametrize(
    ("name", "arguments", "reference", "reply", "grade"),
    [
        ("contains", {}, "New York", "In new york, I think.", 1),
        ("contains", {}, "5", "It is 15.", 0),
        ("contains", {"text": "sorry"}, None, "Sorry, no.", 1),
        ("regex_match", {}, r"#\d{3}\b", "Order #123 is due.", 1),
        ("regex_match", {"pattern": r"^\d+$"}, None, "12 kg", 0),
        ("json_match", {}, PERSON, json.dumps(PERSON, sort_keys=True, indent=1), 1),
        ("json_match", {}, str(PERSON), f"Here:\n```json\n{changed(age=3.0, pet=None)}\n```", 1),
        ("json_match", {}, PERSON, changed(age="3"), 0),
        ("json_match", {}, {"ok": True}, '{"ok": 1}', 0),
        ("json_match", {}, PERSON, "Ann, 3", 0),
        ("json_match", {"fields": ["name", "home.city"]}, PERSON, changed(age=4), 1),
        ("json_fields", {}, PERSON, changed(age=4), 3 / 4),
        ("json_fields", {}, PERSON, changed(pet="cat"), 4 / 5),
        ("json_fields", {"fields": "name+age"}, PERSON, changed(age=4), 1 / 2),
        ("json_schema", {}, None, '{"a": NaN}', 0),
        ("json_schema", {"schema": {"required": ["name"]}}, None, changed(), 1),
        ("json_schema", {"schema": {"schema": {"required": ["pet"]}}}, None, changed(), 0),
        (
            "json_schema",
            {"schema": {"$ref": "#/$defs/n", "$defs": {"n": {"type": "integer"}}}},
            None,
            "3",
            1,
        ),
    ],
)
def test_a_check_grades_a_reply(tmp_path, name, arguments, reference, reply, grade):
    assert build_grader(name, arguments, tmp_path).score(Case(reply, reference)) == grade


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("json_schema", {"schema": {"items": {"$ref": "other.json"}}}, "Nothing is fetched"),
        ("json_schema", {"schema": {"type": "text"}}, "not valid"),
        ("json_schema", {"schema": {"name": "string"}}, "anything would fit"),
        ("json_schema", {"schema": "absent.json"}, "can't be read"),
        ("regex_match", {"pattern": "("}, "not a regular expression"),
        ("contains", {"txt": "a"}, "Did you mean 'text'"),
    ],
)
def test_a_bad_check_is_refused(tmp_path, name, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        build_grader(name, arguments, tmp_path)


def test_a_task_file_has_checks_that_need_no_reference(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "schema.json").write_text('{"type": "integer"}')
    (tmp_path / "own.py").write_text(
        "def echoes(reply, row): return reply in row['q']\n"
        "def sizes(reply, most): return {'length': len(reply), 'short': 1 / (most - int(reply))}"
    )
    metrics = (
        "metric_list:\n- {metric: json_schema, schema: schema.json}\n- {metric: own.py:echoes}\n"
        "- {metric: !function own.sizes, most: 3}"
    )
    task = write_task(tmp_path, doc_to_target=None, extra=metrics)
    with pytest.raises(IncompleteRunError) as raised:
        ask(task, lambda request: request.prompt[1:])
    scores = raised.value.results["results"]["toy"]
    assert [scores[f"{name},none"] for name in ("json_schema", "echoes", "length")] == [1, 1, 1]
    assert [failure["doc_id"] for failure in raised.value.results["failures"]] == [3]
