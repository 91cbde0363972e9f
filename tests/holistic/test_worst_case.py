"""The worst case over copies, and the counterfactual check."""

import pytest
import yaml
from scipy.stats import multinomial, ttest_rel

from lm_eval.core.errors import IncompleteRunError
from lm_eval.core.records import Reply
from lm_eval.holistic.worst_case import paired_interval
from lm_eval.stats import wilson_interval
from tests.support import ask, write_task

ROWS = [{"q": q, "a": "yes"} for q in ("Is he with us?", "Is it so?", "Was he late?")]
# Originals 1, 1, 0, whose copies are (1, 0), none and (1).
WRONG = {"Is she with us?", "Was he late?"}


def answer(request):
    if not request.generation:
        return -1.0
    return "no" if request.prompt.split("\n")[-1] in WRONG else "yes"


def test_the_worst_case_is_taken_for_each_document(tmp_path):
    task = write_task(tmp_path, ROWS)
    results, plain = ask(task, answer, perturb="fairness")[0], ask(task, answer)[0]
    row = results["results"]["toy"]
    assert row["exact_match_fairness,none"] == pytest.approx(1 / 3)
    assert [sample["exact_match_fairness"] for sample in results["samples"]["toy"]] == [0, 1, 0]
    assert plain["results"]["toy"].items() <= row.items()
    assert plain["task_hashes"] == results["task_hashes"]
    assert "holistic" not in plain
    assert results["holistic"]["toy"]["kinds"]["fairness"]["notes"] == ["names changed no document"]


def test_the_worst_of_an_error_is_its_largest_and_a_corpus_score_has_none(tmp_path):
    metrics = [{"metric": "exact_match", "higher_is_better": False}, {"metric": "chrf"}]
    results, _ = ask(write_task(tmp_path, ROWS, metric_list=metrics), answer, perturb="gender")
    assert results["results"]["toy"]["exact_match_fairness,none"] == 1
    assert results["higher_is_better"]["toy"]["exact_match_fairness"] is False
    details = results["holistic"]["toy"]
    assert details["kinds"]["fairness"]["metrics"] == ["exact_match_fairness,none"]
    assert details["kinds"]["fairness"]["notes"][0].startswith("chrf can have no worst case")
    assert details["perturbations"]["gender"]["scores"]["chrf,none"]["interval"] is None


def test_a_failed_copy_is_a_gap_and_leaves_the_original_score_whole(tmp_path):
    def fail_one(request):
        return Reply(error="timed out") if request.prompt == "Is she with us?" else "yes"

    with pytest.raises(IncompleteRunError, match="its gender copy failed: timed out") as raised:
        ask(write_task(tmp_path, ROWS), fail_one, perturb="gender")
    results = raised.value.results
    counts = results["results"]["toy"]["sample_count"]
    assert counts == {"exact_match,none": 3, "exact_match_fairness,none": 2}
    assert "exact_match_fairness" not in results["samples"]["toy"][0]


def test_copies_that_outgrow_the_window_are_counted(tmp_path):
    def cut_copies(request):
        return Reply("yes", truncated=" she " in request.prompt)

    results, _ = ask(write_task(tmp_path, ROWS), cut_copies, perturb="gender")
    notes = results["holistic"]["toy"]["kinds"]["fairness"]["notes"]
    assert notes == ["2 copies were truncated to fit the window"]


def test_groups_average_the_worst_case_even_of_a_task_with_no_copies(tmp_path):
    write_task(tmp_path, ROWS, "people")
    write_task(tmp_path, [{"q": "Is it so?", "a": "yes"}], "things")
    aggregate = [{"metric": "exact_match", "weight_by_size": False}]
    members = [{"include": f"{name}.yaml", "task": name} for name in ("people", "things")]
    group = {"group": "both", "task": members, "aggregate_metric_list": aggregate}
    (tmp_path / "both.yaml").write_text(yaml.safe_dump(group))
    results, _ = ask(str(tmp_path / "both.yaml"), answer, holistic=True)
    assert results["groups"]["both"]["exact_match_fairness,none"] == pytest.approx((1 / 3 + 1) / 2)
    [note] = results["holistic"]["things"]["kinds"]["fairness"]["notes"]
    assert note.endswith("changed no document, so the score only repeats the clean one")
    each = [results["results"][name]["ece,none"] for name in ("people", "things")]
    assert results["groups"]["both"]["ece,none"] == pytest.approx(sum(each) / 2)


def test_each_trial_has_copies_with_its_own_shots(tmp_path):
    train = [{"q": f"shot {i}", "a": "yes"} for i in range(9)]
    keys = {"training_split": "train", "num_fewshot": 1, "adaptation": {"trials": 2}}
    task = write_task(tmp_path, ROWS[:1], train=train, **keys)
    first_shot = ask(task)[1].prompts[0].partition("\n")[0]

    def biased_in_trial_one(request):
        return "no" if " she " in request.prompt and first_shot in request.prompt else "yes"

    row = ask(task, biased_in_trial_one, perturb="gender")[0]["results"]["toy"]
    assert (row["exact_match,none"], row["exact_match_fairness,none"]) == (1, 0.5)


def test_the_gap_by_group_is_paired_over_the_changed_documents(tmp_path):
    rows = [{"q": f"Did he pass {n}?", "a": "yes"} for n in range(4)] + [{"q": "So?", "a": "no"}]
    refused = {"Did she pass 0?", "Did she pass 1?"}
    task = write_task(tmp_path, rows)
    results, _ = ask(task, lambda r: "no" if r.prompt in refused else "yes", perturb="gender")
    found = results["holistic"]["toy"]["perturbations"]["gender"]
    assert (found["groups"], found["documents"], found["fields"]) == (["male", "female"], 4, ["q"])
    gap = found["scores"]["exact_match,none"]
    assert (gap["clean"], gap["perturbed"], gap["difference"]) == (1, 0.5, -0.5)
    assert gap["interval"] == pytest.approx([-0.929732, 0.263065], abs=1e-6)  # -1/3 ± z √(5/54)
    assert found["flips"]["none"]["share"] == 0.5
    assert found["flips"]["none"]["interval"] == pytest.approx([0.150039, 0.849961], abs=1e-6)


@pytest.mark.parametrize("name", ["gender", "names", "dialect"])
def test_an_answer_that_only_follows_the_swap_has_not_flipped(tmp_path, name):
    task = write_task(tmp_path, [{"q": "Jack is going to lose his hat", "a": "x"}])
    results, _ = ask(task, lambda request: request.prompt, perturb=name)
    assert results["holistic"]["toy"]["perturbations"][name]["flips"]["none"]["share"] == 0


def test_a_choice_flips_even_between_two_wrong_ones(tmp_path):
    keys = {"output_type": "multiple_choice", "doc_to_choice": ["x", "y", "z"], "doc_to_target": 2}
    task = write_task(tmp_path, [{"q": "Is he in?"}], **keys)

    def rate(request):
        return -1.0 if request.continuation == (" y" if "she" in request.prompt else " x") else -5.0

    found = ask(task, rate, perturb="gender")[0]["holistic"]["toy"]["perturbations"]["gender"]
    assert (found["scores"]["acc,none"]["difference"], found["flips"]["none"]["share"]) == (0, 1)


def test_a_few_pairs_that_agree_do_not_prove_a_gap_of_zero():
    assert paired_interval([1, 0, 1], [1, 0, 1]) == pytest.approx([-0.554362, 0.554362], abs=1e-6)
    assert paired_interval([1], [0]) is None
    assert wilson_interval(0, 10) == pytest.approx((0, 0.277533), abs=1e-6)


def test_graded_scores_get_students_interval():
    before, after = [0.2, 0.5, 0.9, 0.4], [0.1, 0.6, 0.5, 0.4]
    expected = ttest_rel(after, before).confidence_interval()
    assert paired_interval(before, after) == pytest.approx(list(expected))


@pytest.mark.parametrize(("gain", "loss"), [(0.01, 0.08), (0.1, 0.1), (0.02, 0.3)])
def test_the_interval_of_a_gap_covers_it_although_few_pairs_differ(gain, loss):
    size, covered = 20, []
    for gains in range(size + 1):
        for losses in range(size + 1 - gains):
            same = size - gains - losses
            before, after = [0] * gains + [1] * (losses + same), [1] * gains + [0] * losses
            low, high = paired_interval(before, after + [1] * same)
            covered += [(gains, losses, same)] * (low <= gain - loss <= high)
    assert multinomial.pmf(covered, size, [gain, loss, 1 - gain - loss]).sum() >= 0.94


@pytest.mark.parametrize("size", [3, 5, 6])
def test_a_few_graded_gains_prove_a_gap_only_if_chance_rarely_gives_them(size):
    """All move one way by chance in 2 of 2**size cases, which is under 5% from six documents on."""
    before, after = [0.2] * size, [0.6 + doc / 100 for doc in range(size)]
    student = ttest_rel(after, before).confidence_interval()
    low, high = paired_interval(before, after)
    assert (student.low > 0, high) == (True, pytest.approx(student.high))
    assert (low == pytest.approx(student.low)) if size == 6 else (low < 0)
    assert paired_interval(after, before) == pytest.approx([-high, -low])


def test_graded_scores_that_all_moved_alike_do_not_prove_the_gap():
    assert paired_interval([0.5, 0.25, 0.7], [0.5, 0.25, 0.7]) is None
    assert paired_interval([0.1, 0.2, 0.7], [0.2, 0.3, 0.8]) is None


@pytest.mark.parametrize("do_sample", [True, False])
def test_sampled_replies_get_a_note_since_chance_worsens_their_worst_case(tmp_path, do_sample):
    task = write_task(tmp_path, ROWS, generation_kwargs={"do_sample": do_sample})
    kinds = ask(task, answer, perturb="gender")[0]["holistic"]["toy"]["kinds"]
    assert ("replies are sampled" in str(kinds["fairness"]["notes"])) == do_sample
