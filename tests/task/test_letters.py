import re

import pytest

from tests.support import ask, write_task

OPTIONS = ["red", "green", "blue", "a cat"]


def lettered(folder, rows, script, **keys):
    task = write_task(folder, rows, output_type="multiple_choice", **keys)
    return ask(task, script, choices_as_letters=True)


def test_choices_are_listed_and_scored_under_their_own_name(tmp_path):
    rows = [{"q": "Grass?\nAnswer:", "a": 1}, {"q": "Sky?", "a": 2}, {"q": "Sea?", "a": 2}]
    script = lambda request: ["B", "B", "who knows"][request.id.doc_id]  # noqa: E731
    results, model = lettered(tmp_path, rows, script, doc_to_choice=OPTIONS[:3])
    assert model.prompts[0] == (
        "Grass?\nA. red\nB. green\nC. blue\nReply with the letter of the right option.\nAnswer:"
    )
    assert [key for key in results["results"]["toy"] if key.endswith("acc,none")] == [
        "letter_acc,none"
    ]
    assert results["results"]["toy"]["letter_acc,none"] == 1 / 3
    assert results["diagnostics"]["toy"]["unextracted_replies"] == {"none": 1}


def test_choices_that_are_letters_are_not_listed_again(tmp_path):
    rows = [{"q": "Pick.\n(A) x\n(B) y", "a": "(B)"}]
    results, model = lettered(tmp_path, rows, lambda r: "B", doc_to_choice=["(A)", "(B)"])
    assert model.prompts[0].startswith("Pick.\n(A) x\n(B) y\nReply")
    assert results["results"]["toy"]["letter_acc,none"] == 1


def test_a_right_choice_that_always_comes_first_is_moved_about(tmp_path):
    rows = [{"q": "q", "c": [f"right{i}", "x", "y", "z"]} for i in range(20)]
    keys = {"doc_to_choice": "c", "doc_to_target": 0}
    knows = lambda request: re.search(r"(\w)\. right", request.prompt)[1]  # noqa: E731
    assert lettered(tmp_path, rows, knows, **keys)[0]["results"]["toy"]["letter_acc,none"] == 1
    assert (
        lettered(tmp_path, rows, lambda r: "A", **keys)[0]["results"]["toy"]["letter_acc,none"]
        < 0.5
    )


def test_a_tasks_own_scorer_decides_which_choices_are_right(tmp_path):
    (tmp_path / "utils.py").write_text(
        "def score(doc, results):\n"
        "    return {'acc': max(range(3), key=lambda i: results[i][0]) in (1, 2)}\n"
    )
    rows = [{"q": "q", "a": 0}] * 3
    extra = "process_results: !function utils.score"
    results, _ = lettered(
        tmp_path, rows, lambda r: "ABC"[r.id.doc_id], doc_to_choice=OPTIONS[:3], extra=extra
    )
    assert [sample["letter_acc"] for sample in results["samples"]["toy"]] == [0, 1, 1]


@pytest.mark.parametrize("reply", [" B", " B. green"])
def test_the_questions_that_a_base_model_makes_up_are_not_read(tmp_path, reply):
    reply += "\n\nQuestion: next\nA. x\nB. y\nAnswer: C"
    results, _ = lettered(tmp_path, [{"q": "q", "a": 1}], lambda r: reply, doc_to_choice=OPTIONS)
    assert results["results"]["toy"]["letter_acc,none"] == 1
