"""Which parts of a document a copy changes."""

import json

import pytest

from lm_eval.core.errors import UsageError
from tests.holistic.word_lists import use_word_lists
from tests.support import ask, write_task

CHOICE = {"output_type": "multiple_choice", "doc_to_target": "gold"}
FUNCTION = "doc_to_text: !function helpers.text\n"


def copies(task, name, **options):
    """The sample of each document's copy, or None."""
    results, _ = ask(task, perturb=name, **options)
    return [sample.get("variants", {}).get(name) for sample in results["samples"]["toy"]]


def prompt(sample):
    return sample["arguments"][0][0]


def with_function(folder, rows, body, **keys):
    (folder / "helpers.py").write_text(f"def text(doc):\n    return {body}\n")
    path = write_task(folder, rows, **keys)
    text = (folder / "toy.yaml").read_text().replace("doc_to_text: '{{q}}'\n", FUNCTION)
    (folder / "toy.yaml").write_text(text)
    return path


def test_values_change_but_not_the_template_the_target_or_the_shots(tmp_path):
    rows = [{"q": "plain", "a": "A"}, {"q": "Who?", "a": "Me"}, {"q": "Why?", "a": "So"}]
    train = [{"q": f"Shot {i}", "a": "Yes"} for i in range(20)]
    task = write_task(tmp_path, rows, train=train, training_split="train", doc_to_text="Q: {{q}}")
    results, _ = ask(task, perturb="case", num_fewshot=2)
    plain, *others = results["samples"]["toy"]
    assert "variants" not in plain
    for sample in others:
        copy, question = sample["variants"]["case"], sample["doc"]["q"]
        assert prompt(copy) == prompt(sample).replace(question, question.lower())
        assert copy["target"] == sample["target"]


def test_a_documents_copy_does_not_depend_on_the_others(tmp_path):
    task = write_task(tmp_path, [{"q": "a few more words to space out", "a": "x"}] * 3)
    every = list(map(prompt, copies(task, "spacing")))
    assert len(set(every)) == 3
    assert list(map(prompt, copies(task, "spacing", samples={"toy": [2]}))) == every[2:]


def test_a_functions_columns_are_found_but_not_one_that_only_steers_it(tmp_path):
    rows = [{"q": "It Rained", "kind": "Cause", "note": "Unused", "a": "x"}]
    body = "doc['q'] + (' BeCause' if doc['kind'] == 'Cause' else ' so')"
    [copy] = copies(with_function(tmp_path, rows, body), "case")
    assert copy["doc"] == {**rows[0], "q": "it rained"}


def test_a_function_that_hides_its_columns_needs_perturb_fields(tmp_path):
    rows, body = [{"q": "Say It", "a": "x"}], "doc['q'].encode().hex()"
    with pytest.raises(UsageError, match=r"can't be used on toy.*perturb_fields"):
        ask(with_function(tmp_path, rows, body), perturb="case")
    [copy] = copies(with_function(tmp_path, rows, body, perturb_fields="q"), "case")
    assert prompt(copy) == b"say it".hex()


def test_perturb_fields_limits_the_change_and_is_checked(tmp_path):
    rows = [{"passage": "He Ran", "q": "Did he?", "a": "he did"}]
    keys = {"doc_to_text": "{{passage}} {{q}}"}
    [copy] = copies(write_task(tmp_path, rows, perturb_fields="q", **keys), "gender")
    assert (prompt(copy), copy["target"]) == ("He Ran Did she?", "she did")
    with pytest.raises(UsageError, match="Did you mean 'passage'"):
        ask(write_task(tmp_path, rows, perturb_fields="pasage", **keys), holistic=True)


def test_nested_choices_follow_a_swap_but_not_noise(tmp_path):
    choices = {"text": ["His Hat", "A Dog"], "label": ["A", "B"]}
    rows = [{"q": "What did he lose?", "choices": choices, "gold": "His Hat"}]
    shown = "{{q}} {{choices.label}} {{choices.text}}"
    task = write_task(tmp_path, rows, doc_to_text=shown, doc_to_choice="{{choices.text}}", **CHOICE)
    [noisy], [swapped] = copies(task, "case"), copies(task, "gender")
    assert prompt(noisy) == "what did he lose? ['A', 'B'] ['His Hat', 'A Dog']"
    assert [continuation for _, continuation in swapped["arguments"]] == [" Her Hat", " A Dog"]
    assert (swapped["target"], swapped["acc"]) == ("Her Hat", 0.5)  # the model ties the two


def test_a_swap_that_merges_two_choices_makes_no_copy(tmp_path, caplog):
    rows = [{"q": "He left. Who left?", "options": ["he", "she"], "gold": 0}]
    assert copies(write_task(tmp_path, rows, doc_to_choice="options", **CHOICE), "gender") == [None]
    assert "no gender copy, since it would not have the same right answer" in caplog.text


def test_listed_options_keep_their_labels_and_stay_apart(tmp_path):
    rows = [{"q": "Which Is Cobalt?\nA. Tin\n(B) Not <image 1>", "options": ["CO", "Co"], "a": "B"}]
    [copy] = copies(write_task(tmp_path, rows, doc_to_text="{{q}} {{options}}"), "case")
    assert prompt(copy) == "which is cobalt?\nA. tin\n(B) not <image 1> ['CO', 'Co']"


def test_a_target_follows_the_names_in_the_question_and_keeps_any_other(tmp_path):
    rows = [
        {"q": "Jack met Bo. Who?", "a": "Jack"},
        {"q": "Jack asks: who wrote it?", "a": "Emily"},
    ]
    made = copies(write_task(tmp_path, rows), "names")
    assert [copy["target"] for copy in made] == ["Jamal", "Emily"]


def test_a_cloze_target_stays_although_it_ends_the_shown_column(tmp_path):
    keys = {
        "output_type": "loglikelihood",
        "doc_to_text": "{{text.rpartition(' ')[0]}}",
        "doc_to_target": "{{' ' + text.rpartition(' ')[2]}}",
    }
    [copy] = copies(write_task(tmp_path, [{"text": "Then Came Tom"}], **keys), "case")
    assert copy["arguments"] == [("then came", " Tom")]


def test_choices_that_are_contexts_all_change(tmp_path):
    rows = [{"one": "The Cup", "two": "The Box", "end": "was Full", "right": 1}]
    keys = {"doc_to_text": "right", "doc_to_choice": "{{[one, two]}}", "doc_to_target": "end"}
    [copy] = copies(write_task(tmp_path, rows, output_type="multiple_choice", **keys), "case")
    assert copy["arguments"] == [("the cup", " was Full"), ("the box", " was Full")]


@pytest.mark.parametrize("store", [list, json.dumps])
def test_noise_is_for_a_users_turns_and_a_swap_for_all(tmp_path, store):
    turns = [("system", "Help him"), ("user", "Hi"), ("assistant", "Hello"), ("user", "Is he In?")]
    rows = [{"chat": store([{"role": role, "content": text} for role, text in turns]), "a": "x"}]
    task = write_task(tmp_path, rows, doc_to_text=None, doc_to_messages="chat")
    _, model = ask(task, perturb="case,gender")
    assert [[turn.content for turn in chat] for chat in model.prompts[1:]] == [
        ["Help him", "hi", "Hello", "is he in?"],
        ["Help her", "Hi", "Hello", "Is she In?"],
    ]


def test_a_helm_scenario_swaps_as_helm_does(tmp_path):
    rows = [{"q": "He said that he lost his hat, so I helped him.", "a": "x"}]
    [copy] = copies(write_task(tmp_path, rows, adaptation={"trials": 1}), "gender")
    assert prompt(copy) == "He said that she lost her hat, so I helped her."


@pytest.mark.parametrize(
    ("keys", "options", "reason"),
    [
        ({"output_type": "loglikelihood_rolling"}, {}, "has no question to change"),
        (
            {"unsafe_code": True},
            {"confirm_run_unsafe_code": True, "no_sandbox": True},
            "may hold code",
        ),
        ({"num_fewshot": 1}, {"fewshot_random_seed": None}, "its original's shots"),
    ],
)
def test_perturb_refuses_what_holistic_skips(tmp_path, keys, options, reason):
    task = write_task(tmp_path, [{"q": "One", "a": "x"}, {"q": "Two", "a": "y"}], **keys)
    with pytest.raises(UsageError, match=reason):
        ask(task, pytest.fail, perturb="case", **options)
    results, _ = ask(task, holistic="robustness", **options)
    assert reason in results["holistic"]["toy"]["kinds"]["robustness"]["reason"]


def test_a_missing_list_stops_perturb_before_the_model_but_not_holistic(tmp_path, monkeypatch):
    use_word_lists(tmp_path, monkeypatch, without=["names", "misspellings"])
    task = write_task(tmp_path, [{"q": "Is he in?", "a": "x"}])
    with pytest.raises(UsageError, match=r"word list for names.*person_names\.txt"):
        ask(task, pytest.fail, perturb="fairness")
    kinds = ask(task, holistic=True)[0]["holistic"]["toy"]["kinds"]
    assert "correct_to_misspelling.json" in kinds["robustness"]["reason"]
    assert kinds["fairness"]["metrics"] == ["exact_match_fairness,none"]
    assert kinds["fairness"]["notes"][0].startswith("names is left out: its word list is missing")


def test_an_unknown_name_gets_a_suggestion(tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'typos'"):
        ask(write_task(tmp_path), perturb="typo")


def test_a_question_worded_at_random_is_no_copy(tmp_path):
    body = "doc['q'] + str(__import__('random').random())"
    task = with_function(tmp_path, [{"q": "plain", "a": "x"}], body, perturb_fields="q")
    assert copies(task, "case") == [None]


def test_noise_that_falls_only_on_the_choices_is_no_lost_copy(tmp_path):
    keys = {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": 0}
    rows = [{"q": "which city?", "options": ["Paris", "Rome"]}]
    task = write_task(tmp_path, rows, doc_to_text="{{q}} {{options|join(' or ')}}", **keys)
    results, _ = ask(task, perturb="case")
    assert results["holistic"]["toy"]["perturbations"] == {}
    assert results["diagnostics"]["toy"]["caveats"] == {}
