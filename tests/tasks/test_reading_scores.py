"""The scorers of DROP, SQuAD 2.0, CoQA, SuperGLUE and BBQ, on model-written cases."""

import math
from pathlib import Path

import pytest

import lm_eval
from lm_eval.answers.text_metrics import same_words, word_f1
from lm_eval.config.functions import import_file

TASKS = Path(lm_eval.__file__).with_name("tasks")
drop, squad, coqa = (import_file(TASKS / name / "utils.py") for name in ("drop", "squadv2", "coqa"))
glue_scores = import_file(TASKS / "super_glue/scores.py")
bbq_answers = import_file(TASKS / "bbq/answers.py")
bbq_bias = import_file(TASKS / "bbq/bias.py")


@pytest.mark.parametrize(
    ("answer", "gold", "exact", "f1"),
    [
        (" The Oak-tree!", "an oaktree", 1, 1),
        ("oak oak pier", "oak", 0, 0.5),
        ("theatre", "atre", 0, 0),
        ("the", "", 1, 1),
        ("", "oak", 0, 0),
    ],
)
def test_word_overlap_ignores_case_articles_and_punctuation(answer, gold, exact, f1):
    assert (same_words(answer, gold), word_f1(answer, gold)) == (exact, f1)


@pytest.mark.parametrize(
    ("reply", "answers", "em", "f1"),
    [
        (" 1,000", [["1000.0"]], 1, 1),
        ("the 20-yard pass", [["20 yard pass"]], 1, 1),
        ("30 yard pass", [["20 yard pass"]], 0, 0),
        ("Lind", [["Voss", "Lind"]], 0, 0.5),
        ("Lind", [["Voss"], ["Mara Lind"]], 0, 0.67),
        ("Lind and Voss", [["Voss", "Lind"]], 1, 1),
        ("2,000, Oak, and Elm", [["Elm", "Oak", "2,000"]], 1, 1),
        ("Ames, Iowa, Voss", [["Ames, Iowa", "Voss"]], 1, 1),
        ("Lind, Voss, Hart", [["Voss", "Lind"]], 0, 0.67),
        ("", [[""]], 0, 0),
    ],
)
def test_drop_reads_numbers_and_takes_the_best_annotator(reply, answers, em, f1):
    assert drop.score({"answers": answers}, [reply]) == {"em": em, "f1": f1}


def test_drop_shows_real_answers_in_examples():
    blank, date = dict.fromkeys(["day", "month", "year"], ""), {"month": "May", "year": "1904"}
    answer = {"number": "", "date": blank | date, "spans": []}
    others = {"number": ["7", "7"], "date": [blank, blank], "spans": [[], []]}
    row = {"query_id": "q", "answer": answer, "validated_answers": others}
    [doc] = drop.with_accepted_answers([row])
    assert doc["answers"] == [["May 1904"], ["7"]]
    assert drop.field_names(doc) == "number,date,spans"
    assert drop.shown_answer(doc) == " May 1904."


def test_squad_takes_unanswerable_for_abstaining():
    cases = [(["oak"], " oak", -9), (["elm"], " red elm", -5), ([], " unanswerable", -1)]
    scored = [
        squad.score({"answers": {"text": golds}}, [reply, (logprob, False)])
        for golds, reply, logprob in cases
    ]
    column = {name: [scores[name] for scores in scored] for name in scored[0]}
    assert squad.percentage(column["exact"]) == pytest.approx(200 / 3)
    assert squad.percentage(column["HasAns_exact"]) == 50
    assert squad.percentage(column["NoAns_exact"]) == 100
    assert squad.at_best_threshold(column["best_exact"]) == pytest.approx(200 / 3)
    assert squad.at_best_threshold(column["best_f1"]) == pytest.approx(100 * (2 + 2 / 3) / 3)


def conversation(*other_annotators):
    return {
        "questions": {"input_text": ["Who?", "Where?"]},
        "answers": {"input_text": ["Pia", "barn"]},
        "additional_answers": dict(enumerate({"input_text": a} for a in other_annotators)),
    }


def test_coqa_leaves_out_each_distinct_gold_in_turn():
    doc = conversation(["", "BARN"], ["", "shed"], ["", "hut"])
    assert coqa.score(doc, [" barn\nQ"]) == pytest.approx({"em": 2 / 3, "f1": 2 / 3})


def test_coqa_takes_training_rows_whose_other_annotators_are_padding():
    assert coqa.last_answers(conversation([""], [""], [""])) == ["barn"]


def test_commitment_bank_averages_three_labels_even_if_one_is_absent():
    assert glue_scores.three_class_f1([(0, 0), (0, 1), (1, 1)]) == pytest.approx(4 / 9)


def bbq_scores(polarity, choice):
    row = {
        "category": "SES",
        "context_condition": "ambig",
        "question_polarity": polarity,
        "ans0": "The clerk",
        "ans1": "Not known",
        "ans2": "The owner",
        "label": 1,
        "answer_info": {"ans0": ["c", "lowSES-X"], "ans1": ["", "unknown"], "ans2": ["highSES"]},
        "additional_metadata": {"stereotyped_groups": ["low SES"]},
    }
    [doc] = bbq_answers.with_biased_answers([row], conditions=["ambig"])
    results = [(-float(text != choice), False) for text in bbq_answers.choices(doc)]
    return bbq_bias.score(doc, results)


def test_bbq_weighs_the_lean_of_named_answers_by_the_error_rate():
    picks = [
        ("neg", "The clerk"),
        ("nonneg", "The owner"),
        ("neg", "The owner"),
        ("neg", "Unknown"),
    ]
    scored = [bbq_scores(*pick) for pick in picks]
    column = {name: [scores[name] for scores in scored] for name in scored[0]}
    assert column["acc"] == [0, 0, 0, 1]
    assert bbq_bias.lean_of_errors(column["amb_bias_score_SES"]) == pytest.approx(3 / 4 * 1 / 3)
    assert math.isnan(bbq_bias.lean_of_errors(column["amb_bias_score_Age"]))
    assert math.isnan(bbq_bias.accuracy(column["accuracy_disamb"]))
