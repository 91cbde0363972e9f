import math

import numpy as np
import pytest

from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.core.records import Reply
from lm_eval.evaluator import simple_evaluate
from lm_eval.holistic.calibration import (
    calibration_error,
    coverage_accuracy_area,
    equal_mass_bins,
    platt_scaled,
    selective_accuracy,
)
from tests.support import Scripted, ask, write_task

CONFIDENCE = np.linspace(0.95, 0.40, 12)
CORRECT = np.array([1, 0, 1, 1, 1, 0, 1, 0, 0, 1, 0, 0], dtype=float)
ROWS = [{"q": f"q{i}", "a": "yes" if right else "no"} for i, right in enumerate(CORRECT)]
HELMS = {"ece,none": 0.341667, "selective_acc,none": 0.5, "coverage_acc_area,none": 0.660302}
CHOICES = {"output_type": "multiple_choice", "doc_to_choice": ["yes", "no", "maybe"]}


def says_yes(request):
    return "yes" if request.generation else math.log(CONFIDENCE[request.id.doc_id])


def calibration_of(results):
    return {key: results["results"]["toy"][key] for key in HELMS}


def reason(results):
    return results["holistic"]["toy"]["kinds"]["calibration"]["reason"]


def test_helms_values():
    assert calibration_error(CONFIDENCE, CORRECT) == pytest.approx(0.341667, abs=1e-6)
    assert calibration_error(CONFIDENCE, CORRECT, 1) == pytest.approx(0.175)
    assert coverage_accuracy_area(CONFIDENCE, CORRECT) == pytest.approx(0.660302, abs=1e-6)
    assert selective_accuracy(CONFIDENCE, CORRECT) == 0.5


def test_equal_confidences_share_a_bin():
    confidence, correct = np.array([0.9] * 4 + [0.6] * 2), np.array([1, 1, 1, 0, 1, 0.0])
    assert calibration_error(confidence, correct, 3) == pytest.approx(0.133333, abs=1e-6)
    assert [each.size for each in equal_mass_bins(confidence, correct, 3)] == [2, 4]


def test_the_order_of_equal_confidences_changes_nothing():
    for correct in ([1.0, 0, 0, 0], [0, 0, 0, 1.0]):
        assert selective_accuracy(np.ones(4), np.array(correct)) == 0.25


def test_platt_scaling_is_a_plain_logistic_fit():
    from sklearn.linear_model import LogisticRegression

    logits = np.log(CONFIDENCE / (1 - CONFIDENCE))[:, None]
    expected = LogisticRegression(C=1e10, tol=1e-10).fit(logits, CORRECT).predict_proba(logits)
    assert platt_scaled(CONFIDENCE, CORRECT) == pytest.approx(expected[:, 1], abs=1e-4)
    assert platt_scaled(CONFIDENCE, np.ones(12)) is None


def test_a_choices_confidence_is_its_share_of_the_likelihood(tmp_path):
    def rate(request):
        share = CONFIDENCE[request.id.doc_id]
        return math.log(share if request.continuation == " yes" else (1 - share) / 2) - 7

    results, model = ask(write_task(tmp_path, ROWS, **CHOICES), rate, holistic="calibration")
    assert calibration_of(results) == pytest.approx(HELMS, abs=1e-6)
    assert results["higher_is_better"]["toy"]["ece"] is False
    details = results["holistic"]["toy"]["calibration"]
    assert (details["metric"], details["ece_1_bin"]) == ("acc,none", pytest.approx(0.175))
    assert [each["count"] for each in details["bins"]] == [2, 2, *[1] * 8]
    assert len(model.asked) == 36


def test_confidence_goes_with_the_likelihood_that_the_metric_uses(tmp_path):
    task = write_task(tmp_path, ROWS[:1], metric_list=[{"metric": "acc_norm"}], **CHOICES)
    results, _ = ask(task, lambda r: -1.0 * len(r.continuation.strip()), holistic="calibration")
    [only] = results["holistic"]["toy"]["calibration"]["bins"]
    assert only["confidence"] == pytest.approx(1 / 3)


def test_a_generated_replys_confidence_is_its_probability(tmp_path):
    results, model = ask(write_task(tmp_path, ROWS), says_yes, holistic="calibration")
    assert calibration_of(results) == pytest.approx(HELMS, abs=1e-6)
    assert {request.continuation for request in model.asked[12:]} == {"yes"}
    assert results["usage"]["requests"] == 24


def test_replies_too_improbable_for_a_confidence_have_no_ece(tmp_path):
    task = write_task(tmp_path, ROWS)
    results, _ = ask(task, lambda r: "yes" if r.generation else -40.0, holistic="calibration")
    metrics = results["holistic"]["toy"]["kinds"]["calibration"]["metrics"]
    assert metrics == ["selective_acc,none", "coverage_acc_area,none"]


def test_the_newline_that_ends_a_prompt_is_no_part_of_the_reply(tmp_path):
    def script(request):
        return (
            "yes" if request.generation else math.log(0.1 if request.continuation == "yes" else 0.5)
        )

    task = write_task(tmp_path, ROWS[:1], doc_to_text="{{q}}\n")
    results, _ = ask(task, script, holistic="calibration")
    assert results["holistic"]["toy"]["calibration"]["bins"][0]["confidence"] == pytest.approx(0.2)


def test_a_model_without_probabilities_is_not_asked_for_them(tmp_path):
    class Chat(Scripted):
        def check_requests(self, requests):
            if not all(request.generation for request in requests):
                raise UsageError("no log-probabilities")

    model = Chat(says_yes)
    results = simple_evaluate(model, tasks=write_task(tmp_path, ROWS), holistic="calibration")
    assert (reason(results), len(model.asked)) == ("the model gives no log-probabilities", 12)


def test_a_model_that_crashes_on_probabilities_keeps_its_scores(tmp_path):
    task = write_task(tmp_path, ROWS)
    results, _ = ask(task, lambda r: "yes" if r.generation else 1 / 0, holistic="calibration")
    assert "ZeroDivisionError" in reason(results)
    assert results["results"]["toy"]["exact_match,none"] == 0.5


def test_one_failed_probability_is_a_gap(tmp_path):
    def script(request):
        return (
            Reply(error="busy")
            if (request.prompt, request.continuation) == ("q3", "yes")
            else says_yes(request)
        )

    with pytest.raises(IncompleteRunError, match="document 3: the request for its reply's prob"):
        ask(write_task(tmp_path, ROWS), script, holistic="calibration")


@pytest.mark.parametrize(
    ("keys", "script", "expected"),
    [
        ({"output_type": "loglikelihood"}, None, "the model's own answer is not known"),
        ({"metric_list": [{"metric": "chrf"}]}, says_yes, "no metric says whether"),
        ({}, lambda request: Reply("yes", reasoning="hm"), "the replies follow reasoning"),
        ({}, None, "every reply is empty"),
    ],
)
def test_says_why_there_is_none(tmp_path, keys, script, expected):
    results, _ = ask(write_task(tmp_path, ROWS, **keys), script, holistic="calibration")
    assert expected in reason(results)
    assert "ece,none" not in results["results"]["toy"]


def test_exact_match_says_what_is_right_even_where_the_headline_is_f1(tmp_path):
    metrics = [{"metric": "word_set_f1"}, {"metric": "exact_match"}]
    task = write_task(tmp_path, [{"q": "q", "a": "Yes"}], metric_list=metrics)
    results, _ = ask(task, says_yes, holistic="calibration")
    row = results["results"]["toy"]
    assert (row["word_set_f1,none"], row["ece,none"]) == (1, pytest.approx(0.95))


@pytest.mark.parametrize(
    ("form", "confidence"), [("separate", 1 / (1 + math.exp(-1))), ("calibrated", 0.5)]
)
def test_helms_forms_of_choice_are_as_sure_as_their_own_scores(tmp_path, form, confidence):
    keys = {**CHOICES, "doc_to_choice": ["yes", "not"], "adaptation": {"multiple_choice": form}}
    task = write_task(tmp_path, ROWS[:1], **keys)
    results, _ = ask(task, lambda r: -4.0 if r.continuation == " yes" else -8.0, holistic=True)
    [only] = results["holistic"]["toy"]["calibration"]["bins"]
    assert only["confidence"] == pytest.approx(confidence)


def test_an_episodes_last_reply_gets_no_confidence_from_its_first_prompt(tmp_path):
    task = write_task(tmp_path, user={"turns": "{{['Really?']}}"})
    results, model = ask(task, lambda r: "a0" if r.generation else -1.0, holistic="calibration")
    assert all(request.generation for request in model.asked)
    assert results["holistic"]["toy"]["kinds"]["calibration"]["metrics"] == []
