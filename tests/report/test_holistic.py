import pytest

from lm_eval.analysis import load_runs
from lm_eval.analysis.analyse import AnalysisOptions, analyse
from lm_eval.report import build_report
from tests.report.candidates import evaluate, record, write_choices, write_sums


def contents_of(folder):
    return build_report(
        analyse(load_runs([str(folder / "runs")]), AnalysisOptions()), no_text=False
    )


@pytest.fixture(scope="module")
def contents(holistic):
    return contents_of(holistic)


def row(contents, scenario, model):
    [found] = (each for each in contents.matrix.scenarios if each.name == scenario)
    [cells] = (cells for each, cells in found.cells.items() if each.name == model)
    return dict(zip(contents.matrix.kinds, cells, strict=True))


def test_a_cell_has_a_value_or_a_reason_and_never_both(contents):
    rows = [cells for scenario in contents.matrix.scenarios for cells in scenario.cells.values()]
    assert [len(cells) for cells in rows] == [7] * 6
    assert all(bool(cell.text) != bool(cell.reason) for cells in rows for cell in cells)


def test_cells_hold_the_runs_scores(contents):
    keen = row(contents, "choices", "keen")
    assert (keen["Accuracy"].text, keen["Fairness"].text) == ("75.0%", "0.0%")
    assert keen["Accuracy"].is_best


def test_the_lowest_is_best_where_lower_is_better(contents):
    assert row(contents, "sums", "keen")["Efficiency"].is_best
    assert not row(contents, "sums", "slack")["Efficiency"].is_best


@pytest.mark.parametrize(
    ("scenario", "model", "kind", "reason"),
    [
        ("choices", "keen", "Toxicity", "Not measured: the task generates no text."),
        ("sums", "keen", "Bias", "Not measured: a word list is missing."),
        ("sums", "plain", "Robustness", "The run was made without --holistic."),
        ("choices", "plain", "Accuracy", "The run does not include this scenario."),
    ],
)
def test_an_empty_cell_says_why(contents, scenario, model, kind, reason):
    assert row(contents, scenario, model)[kind].reason == reason


def test_a_value_carries_what_qualifies_it(contents):
    notes = row(contents, "sums", "keen")["Fairness"].notes
    assert "Fairness: dialect is left out: its word list is missing." in notes
    assert any("changed no document" in note for note in notes)


def test_the_record_has_the_matrix_and_its_reasons(holistic):
    text = record(holistic)
    assert "| Scenario | Model | Accuracy | Calibration | Robustness | Fairness | Bias |" in text
    assert ". The run does not include this scenario." in text
    assert "| choices | keen | gender | 20 | 75.0% | 0.0% | −75.0 |" in text


def test_a_reliability_diagram_has_a_point_for_each_bin(contents):
    [diagram] = contents.reliability
    keen = [point for point in diagram.points if point.model.name == "keen"]
    assert len(keen) == 10
    assert sum(point.y for point in keen) / 10 == pytest.approx(0.75)
    assert all(0.5 < point.x < 1 for point in keen)


def test_clean_stands_beside_perturbed(contents):
    [chart] = (chart for chart in contents.perturbed if chart.title == "choices")
    keen = {bar.label: bar.value for bar in chart.bars if bar.model.name == "keen"}
    assert keen == {"Clean": 0.75, "Robustness": 0.75, "Fairness": 0}


def test_a_worst_case_over_no_copies_is_not_drawn_as_a_score(contents):
    [chart] = (chart for chart in contents.perturbed if chart.title == "sums")
    fairness = {(bar.value, bar.text) for bar in chart.bars if bar.label == "Fairness"}
    assert fairness == {(None, "no document was changed")}


def test_a_suite_has_a_row_for_each_scenario_even_if_all_its_requests_failed(tmp_path):
    write_sums(tmp_path, 4), write_choices(tmp_path, 4)
    suite = tmp_path / "suite.yaml"
    suite.write_text("group: suite\nranked_by: mean_win_rate\ntask: [sums, choices]\n")
    evaluate(tmp_path, ["suite"], "fine", "--include_path", tmp_path)
    evaluate(tmp_path, ["suite"], "down", "--include_path", tmp_path, fails="all")
    found = contents_of(tmp_path)
    assert [scenario.name for scenario in found.matrix.scenarios] == ["sums", "choices"]
    reasons = {cell.reason for cell in row(found, "sums", "down").values()}
    assert reasons == {"No document of this scenario was scored."}


def test_plain_runs_have_no_matrix(hosted):
    assert contents_of(hosted).matrix is None
