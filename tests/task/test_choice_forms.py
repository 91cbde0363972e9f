import pytest

from lm_eval.evaluator import simple_evaluate
from lm_eval.task.truncation import PER_CHARACTER
from tests.support import Scripted, ask, read_results, run_cli, write_task

ROWS = [{"q": "Sky?", "options": ["red", "a pale blue"], "a": 1}]
TRAIN = [{"q": "Grass?", "options": ["green", "pink"], "a": 0}]


def choice_task(folder, form, rows=ROWS, **keys):
    output_type = "generate_until" if form == "joint" else "multiple_choice"
    keys = {"doc_to_choice": "options", "output_type": output_type, **keys}
    return write_task(folder, rows, train=TRAIN, adaptation={"multiple_choice": form}, **keys)


@pytest.mark.parametrize("text", ["Question: {{q}}", "Question: {{q}}\nAnswer:"])
def test_joint_lists_the_options_and_shots_answer_with_a_letter(tmp_path, text):
    keys = {"description": "Choose.\n\n", "training_split": "train", "num_fewshot": 1}
    _, model = ask(choice_task(tmp_path, "joint", doc_to_text=text, **keys))
    assert model.prompts == [
        "Choose.\n\nQuestion: Grass?\nA. green\nB. pink\nAnswer: A\n\n"
        "Question: Sky?\nA. red\nB. a pale blue\nAnswer:"
    ]


@pytest.mark.parametrize(
    ("reply", "score", "unextracted"),
    [(" B", 1, 0), ("A", 0, 0), ("b", 0, 1), ("B.", 0, 1), ("C", 0, 1), ("a pale blue", 0, 1)],
)
def test_joint_takes_only_a_bare_letter(tmp_path, reply, score, unextracted):
    metrics = [{"metric": "exact_match"}, {"metric": "quasi_exact_match"}]
    results, _ = ask(choice_task(tmp_path, "joint", metric_list=metrics), lambda _: reply)
    row = results["results"]["toy"]
    assert row["exact_match,none"] == row["quasi_exact_match,none"] == score
    assert results["diagnostics"]["toy"]["unextracted_replies"] == {"none": unextracted}


def test_a_reply_that_is_no_letter_matches_no_option(tmp_path):
    rows = [{"q": "This argument is", "options": ["Valid", "Invalid"], "a": 1}]
    task = choice_task(tmp_path, "joint", rows, metric_list=[{"metric": "quasi_exact_match"}])
    assert ask(task, lambda _: "Hm")[0]["results"]["toy"]["quasi_exact_match,none"] == 0


class WordCounting(Scripted):
    def count_tokens(self, requests):
        return [len((request.prompt + request.continuation).split()) for request in requests]


@pytest.mark.parametrize(("blue", "score"), [(-5.9, 1), (-6.0, 0.5), (-6.1, 0)])
def test_separate_divides_by_tokens_and_ties_share_the_credit(tmp_path, blue, score):
    model = WordCounting(lambda request: {" red": -2.0, " a pale blue": blue}[request.continuation])
    results = simple_evaluate(model, tasks=choice_task(tmp_path, "separate"))
    assert results["results"]["toy"]["acc,none"] == score
    assert results["diagnostics"]["toy"]["notices"] == {}


def test_without_a_tokenizer_separate_says_that_it_counts_characters(tmp_path):
    results, _ = ask(choice_task(tmp_path, "separate"))
    assert results["results"]["toy"]["acc,none"] == 1
    assert results["diagnostics"]["toy"]["notices"] == {PER_CHARACTER: 1}


def test_calibrated_takes_away_the_score_after_a_blank_question(tmp_path):
    logprobs = {
        ("Sky?", " red"): -1.0,
        ("Sky?", " a pale blue"): -6.0,
        ("Answer:", " red"): -3.0,
        ("Answer:", " a pale blue"): -9.0,
    }
    task = choice_task(tmp_path, "calibrated")
    results, model = ask(task, lambda request: logprobs[request.prompt, request.continuation])
    assert len(model.asked) == 4
    assert results["results"]["toy"]["acc,none"] == 1


@pytest.mark.parametrize("form", ["joint", "separate", "calibrated"])
def test_rescoring_needs_no_tokenizer(tmp_path, capsys, monkeypatch, form):
    monkeypatch.setattr("lm_eval.models.dummy.DummyLM.count_tokens", WordCounting.count_tokens)
    rows = [{"q": f"q{i}", "options": ["x" * 20, "a b c"], "a": i % 2} for i in range(30)]
    run_cli(
        capsys,
        "--model",
        "dummy",
        "--tasks",
        choice_task(tmp_path, form, rows),
        "-o",
        tmp_path / "a",
    )
    assert run_cli(capsys, "rescore", tmp_path / "a", "-o", tmp_path / "b").status == 0
    assert read_results(tmp_path / "b")["results"] == read_results(tmp_path / "a")["results"]


def test_a_chat_model_can_be_asked_a_separate_task_as_letters(tmp_path):
    results, _ = ask(choice_task(tmp_path, "separate"), lambda _: "B", choices_as_letters=True)
    assert results["results"]["toy"]["letter_acc,none"] == 1
