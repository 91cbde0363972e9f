import pytest

from lm_eval.core.errors import UsageError
from lm_eval.evaluator import simple_evaluate
from tests.support import Scripted, ask, notices, write_task

CHOICES = {"output_type": "multiple_choice", "doc_to_choice": ["x", "y"], "doc_to_target": 0}
OWN = "metric_list: [{metric: exact_match}, {metric: !function utils.sizes}]\n"


@pytest.fixture(autouse=True)
def helpers(tmp_path):
    (tmp_path / "utils.py").write_text(
        "def sizes(reply): return {'size': len(reply)}\n"
        "def score(doc, replies): return {'exact_match': 1}\n"
    )


@pytest.mark.parametrize(
    ("main", "keys", "meant"),
    [
        ("exact_mach", {}, "exact_match"),
        ("exact_match_maen", {}, "exact_match"),
        ("acc_nrom", CHOICES, "acc_norm"),
        ("exactmatch", {"extra": "process_results: !function utils.score\n"}, "exact_match"),
        ("exact_mach", {"extra": OWN}, "exact_match"),
        ("llm_judg", {"metric_list": [{"metric": "llm_judge"}]}, "llm_judge"),
    ],
)
def test_a_misspelt_main_metric_is_refused_before_any_request(tmp_path, main, keys, meant):
    model = Scripted()
    with pytest.raises(UsageError, match=f"main_metric.*Did you mean '{meant}'"):
        simple_evaluate(model, tasks=write_task(tmp_path, main_metric=main, **keys))
    assert not model.asked


@pytest.mark.parametrize(
    ("main", "keys"),
    [("acc_norm", CHOICES), ("exact_match_pass@2", {"repeats": 2}), ("size", {"extra": OWN})],
)
def test_any_score_of_the_task_may_be_its_main_metric(tmp_path, caplog, main, keys):
    scores = ask(write_task(tmp_path, main_metric=main, **keys))[0]["results"]["toy"]
    assert f"{main},none" in scores
    assert "main_metric_missing" not in notices(caplog)


def test_a_name_that_only_the_run_can_check_gets_a_warning(tmp_path, caplog):
    ask(write_task(tmp_path, main_metric="length", extra=OWN))
    assert "main_metric_missing" in notices(caplog)


def test_letters_stand_in_for_a_main_metric_in_a_suite(tmp_path):
    write_task(tmp_path, main_metric="acc_norm", **CHOICES)
    (tmp_path / "suite.yaml").write_text("group: suite\ntask: [toy]\nranked_by: mean_score\n")
    results, _ = ask(str(tmp_path / "suite.yaml"), lambda request: "", choices_as_letters=True)
    assert results["results"]["suite"]["mean_score,none"] == 0
