import pytest

from lm_eval.compat import TaskManager
from tests.support import ask, write_task


def csv_task(folder, text, **keys):
    (folder / "rows.csv").write_text(text)
    data = {"dataset_path": "csv", "dataset_kwargs": {"data_files": {"test": "rows.csv"}}}
    return write_task(folder, **data, **keys)


@pytest.mark.parametrize(("match_upstream", "scores"), [(False, [1, 1, 1]), (True, [0, 0, 1])])
def test_a_target_is_compared_as_it_is_written(tmp_path, match_upstream, scores):
    task = csv_task(tmp_path, "q,a\nx18,18\nx007,007\nx2.5,2.5\n")
    results, _ = ask(task, lambda request: request.prompt[1:], match_upstream=match_upstream)
    samples = results["samples"]["toy"]
    assert [sample["exact_match"] for sample in samples] == scores
    assert [s.get("corrections") for s in samples] == [["csv_as_written"]] * 2 + [None]


def test_options_keep_their_text_and_an_index_stays_one(tmp_path):
    keys = {"output_type": "multiple_choice", "doc_to_choice": "{{[x, y]}}"}
    task = csv_task(tmp_path, "q,x,y,a\nq0,None,1.50,1.0\nq1,all,2,0\n", **keys)
    results, model = ask(task, lambda r: -1.0 if r.continuation in (" 1.50", " all") else -2.0)
    assert [request.continuation for request in model.asked] == [" None", " 1.50", " all", " 2"]
    assert results["results"]["toy"]["acc,none"] == 1


def test_a_column_that_a_template_computes_with_keeps_its_type(tmp_path, caplog):
    text = "{{q}} {{n * 2}}{% if flag %}!{% endif %}"
    task = csv_task(tmp_path, "q,n,flag,a,unused\n007,1.50,FALSE,x,01\n", doc_to_text=text)
    assert ask(task)[1].prompts == ["007 3.0"]
    assert ["'n'" in caplog.text, "'unused'" in caplog.text] == [True, False]


def test_a_shots_cells_touch_every_document(tmp_path):
    task = csv_task(tmp_path, "q,a\nq0,2.5\nq1,18\n")
    results, model = ask(task, num_fewshot=1)
    assert model.prompts[0] == "q1 18\n\nq0"
    assert results["diagnostics"]["toy"]["corrected"]["csv_as_written"] == 2


@pytest.mark.parametrize(
    ("answers", "upstream_scores"), [(["2024-03-01", "2023-01-02"], [0, 0]), ([3, 2.5], [0, 1])]
)
@pytest.mark.parametrize("match_upstream", [False, True])
def test_a_json_target_is_compared_as_it_is_written(
    tmp_path, answers, upstream_scores, match_upstream
):
    notes = ["text", {"key": 1}]
    rows = [{"q": f"x{a}", "a": a, "note": note} for a, note in zip(answers, notes, strict=True)]
    task = write_task(tmp_path, rows)
    results, _ = ask(task, lambda request: request.prompt[1:], match_upstream=match_upstream)
    samples = results["samples"]["toy"]
    assert [s["exact_match"] for s in samples] == (upstream_scores if match_upstream else [1, 1])
    touched = [s.get("corrections") == ["json_as_written"] for s in samples]
    assert touched == [not score for score in upstream_scores]


def test_json_choices_that_are_dates_keep_their_text(tmp_path):
    rows = [{"q": "When?", "days": ["2024-03-01", "2023-01-02"], "a": "2023-01-02"}]
    task = write_task(tmp_path, rows, output_type="multiple_choice", doc_to_choice="days")
    results, model = ask(task, lambda r: -1.0 if "2023" in r.continuation else -2.0)
    assert [request.continuation for request in model.asked] == [" 2024-03-01", " 2023-01-02"]
    assert results["results"]["toy"]["acc,none"] == 1


def test_a_json_date_that_a_template_computes_with_is_reported(tmp_path, caplog):
    rows = [{"q": "2024-03-01", "n": 3, "a": "x"}, {"q": "2023-01-02", "n": 2.5, "a": "x"}]
    task = write_task(tmp_path, rows, doc_to_text="{{q.year}} {{n * 2}}")
    assert ask(task)[1].prompts == ["2024 6.0", "2023 5.0"]
    assert ["'q'" in caplog.text, "'n'" in caplog.text] == [True, False]


MIXED = [{"q": f"x{a}", "a": a} for a in (0, 2.5, 3, 4.5, 5, 6.5, 7, 8.5, 9, 10.5, 11, 12.5)]


def test_json_numbers_stay_numbers_for_a_filter(tmp_path):
    results, _ = ask(write_task(tmp_path, MIXED[:3]))
    assert repr([sample["doc"]["a"] for sample in results["samples"]["toy"]]) == "[0, 2.5, 3]"


def test_restoring_cells_leaves_the_hold_out_as_it_was(tmp_path):
    def held_out(**options):
        results, _ = ask(write_task(tmp_path, MIXED), holdout=0.5, use_holdout=True, **options)
        return [sample["doc_id"] for sample in results["samples"]["toy"]]

    assert held_out() == held_out(metadata={"json_as_written": False})


@pytest.mark.parametrize("choices", ["{{[x, y]}}", "both"])
@pytest.mark.parametrize(("target", "three"), [("{{a}}", " 3.0"), ("index", " 3")])
def test_a_target_finds_its_choice_among_json_numbers(tmp_path, choices, target, three):
    pairs = [(3, 1.5), (2.5, 7)]
    rows = [{"q": "q", "x": x, "y": y, "both": [x, y], "a": x, "index": 0} for x, y in pairs]
    keys = {"output_type": "multiple_choice", "doc_to_choice": choices, "doc_to_target": target}
    task = write_task(tmp_path, rows, **keys)
    results, _ = ask(task, lambda r: -1.0 if r.continuation in (three, " 2.5") else -2.0)
    assert results["results"]["toy"]["acc,none"] == 1


def test_a_task_object_scores_as_its_file_does_until_its_rows_are_replaced(tmp_path):
    task = TaskManager().load([write_task(tmp_path, MIXED)])["tasks"]["toy"]

    def scores():
        results, _ = ask(task, lambda request: request.prompt[1:])
        return [sample["exact_match"] for sample in results["samples"]["toy"]]

    assert (len(task.eval_docs), scores()) == (12, [1] * 12)
    task.dataset["test"] = task.dataset["test"].select([1, 3])
    assert scores() == [1, 1]
