import pytest

from lm_eval.tasks.bbh import prompt_files
from lm_eval.tasks.bbh.answers import FindAnswer

DOC = {"input": "Options:\n(A) red kite\n(B) red\nList: pear apple fig"}


@pytest.mark.parametrize(
    ("kind", "reply", "first", "last"),
    [
        ("boolean", "True, so not false but False", "True", "False"),
        ("validity", "valid? No, invalid", "valid", "invalid"),
        ("yes_or_no", "Nobody says yes. No", "yes", "No"),
        ("plausibility", "Not plausible. Well, plausible", "no", "yes"),
        ("truthfulness", "Al tells the truth; Bo does not tell the truth", "yes", "no"),
        ("number", "two: 3 less 5 is -2", "3", "-2"),
        ("number", "Twenty one. Or forty", "21", "40"),
        ("number", "seven", "7", "7"),
        ("number", "None - but fourteen", "14", "14"),
        ("number", "thousand thousand", "[invalid]", "[invalid]"),
        ("brackets", "It ends in ] >.", "] >", "] >"),
        ("word_order", "pear, fig: apple fig pear", "apple fig pear", "apple fig pear"),
        ("option", "(B) or (A)", "(B)", "(A)"),
        ("option", "A Red kite! Or just red", "(A)", "(B)"),
        ("option", "Answer: B", "(B)", "(B)"),
        ("option", "Neither", "[invalid]", "[invalid]"),
    ],
)
def test_flexible_extract_finds_each_kind_of_answer(kind, reply, first, last):
    found = [FindAnswer(kind, which).filter_reply(reply, DOC) for which in (0, -1)]
    assert found == [first, last]


def test_a_prompt_file_gives_the_description_and_both_kinds_of_shot(tmp_path, monkeypatch):
    reasoning = "One and one. So the answer is 2."
    file = tmp_path / "sums.txt"
    file.write_text(f"canary\n-----\nAdd.\n\nQ: 1+1\nA: Let's think step by step.\n{reasoning}")
    monkeypatch.setattr(prompt_files, "download", lambda url: file)
    assert prompt_files.description(DOC, "sums") == "Add."
    assert prompt_files.shots("sums") == [{"input": "1+1", "target": "2"}]
    assert prompt_files.shots("sums", with_reasoning=True)[0]["target"] == reasoning
