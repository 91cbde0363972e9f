import pytest

from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.core.notices import Notice
from lm_eval.task.reader import AMBIGUOUS_TARGET, BAD_TARGET, LOOKS_LIKE_ALTERNATIVES, NULL_TARGET
from tests.support import ask, write_task


def choice_task(folder, answer, choices, **keys):
    rows = [{"q": "q", "a": answer}]
    return write_task(folder, rows, output_type="multiple_choice", doc_to_choice=choices, **keys)


def prefers(choice):
    return lambda request: -0.1 if request.continuation == f" {choice}" else -9.0


@pytest.mark.parametrize(("target", "right"), [("a", "2"), ("{{a}}", "40")])
def test_a_column_is_a_choices_text_and_a_template_its_index(tmp_path, target, right):
    task = choice_task(tmp_path, "2", ["2", "11", "40"], doc_to_target=target)
    results, _ = ask(task, prefers(right))
    assert results["results"]["toy"]["acc,none"] == 1
    assert results["diagnostics"]["toy"]["caveats"] == {str(Notice(AMBIGUOUS_TARGET)): 1}


def test_a_task_with_no_usable_target_is_refused_unless_nothing_is_scored(tmp_path):
    task = choice_task(tmp_path, "1", ["two", "ten"])
    with pytest.raises(UsageError, match=f"No document of toy can be scored: {Notice(BAD_TARGET)}"):
        ask(task, pytest.fail)
    assert ask(task, predict_only=True)[0]["complete"]


@pytest.mark.parametrize("template", ["{{a}}", "{{ a | trim }}", "{{ nested.a }}"])
@pytest.mark.parametrize(
    ("keys", "match_upstream", "scores"),
    [({}, False, [1, 0]), ({}, True, [0, 1]), ({"target_is_text": False}, False, [0, 1])],
)
def test_text_that_looks_like_a_list_stays_text(tmp_path, template, keys, match_upstream, scores):
    rows = [{"q": reply, "a": "[4, 7]", "nested": {"a": "[4, 7]"}} for reply in ("[4, 7]", "4")]
    task = write_task(tmp_path, rows, doc_to_target=template, **keys)
    results, _ = ask(task, lambda request: request.prompt, match_upstream=match_upstream)
    assert [sample["exact_match"] for sample in results["samples"]["toy"]] == scores
    assert [s["corrections"] for s in results["samples"]["toy"]] == [["target_is_text"]] * 2


@pytest.mark.parametrize("template", ["{{a}}", "['{{a[0]}}', '{{a[1]}}']"])
def test_a_rendered_list_is_still_alternatives(tmp_path, template):
    task = write_task(tmp_path, [{"q": "q", "a": ["x", "y"]}], doc_to_target=template)
    [sample] = ask(task, lambda request: "y")[0]["samples"]["toy"]
    assert (sample["exact_match"], "corrections" in sample) == (1, False)


def test_quoted_items_in_a_text_are_pointed_out(tmp_path):
    task = write_task(tmp_path, [{"q": "q", "a": "['x', 'y']"}], doc_to_target="{{a}}")
    assert ask(task)[0]["diagnostics"]["toy"]["caveats"] == {
        str(Notice(LOOKS_LIKE_ALTERNATIVES)): 1
    }


@pytest.mark.parametrize(
    ("keys", "metric", "reason"),
    [
        ({}, "exact_match,none", str(Notice(NULL_TARGET))),
        (
            {"output_type": "multiple_choice", "doc_to_choice": ["x", "y"]},
            "acc,none",
            str(Notice(BAD_TARGET)),
        ),
    ],
)
def test_a_document_without_a_target_is_unscored(tmp_path, caplog, keys, metric, reason):
    def script(request):
        assert f"toy: {reason} (document 1)" in caplog.text
        return "x" if request.generation else prefers("x")(request)

    rows = [{"q": "q0", "a": "x"}, {"q": "q1", "a": None}]
    with pytest.raises(IncompleteRunError) as incomplete:
        ask(write_task(tmp_path, rows, **keys), script)
    results = incomplete.value.results
    assert results["results"]["toy"][metric] == 1
    assert results["failures"] == [{"task": "toy", "doc_id": 1, "error": reason}]
    assert results["diagnostics"]["toy"]["corrected"] == {"needs_target": 1}

    as_upstream, _ = ask(write_task(tmp_path, rows, **keys), script, match_upstream=True)
    known, _ = ask(write_task(tmp_path, rows, **keys, known_bad_targets=[1]), script)
    assert as_upstream["results"]["toy"][metric] == known["results"]["toy"][metric] == 0.5


def test_any_of_several_targets_counts(tmp_path):
    rows = [{"q": "q0", "a": ["x", "y"]}, {"q": "q1", "a": ["z"]}]
    results, _ = ask(write_task(tmp_path, rows), lambda request: "y")
    assert [sample["exact_match"] for sample in results["samples"]["toy"]] == [1, 0]


@pytest.mark.parametrize(("match_upstream", "scores"), [(False, [0, 0, 1, 1]), (True, [1] * 4)])
def test_a_reference_of_punctuation_alone_is_not_matched_by_nothing(
    tmp_path, match_upstream, scores
):
    rows = [{"q": reply, "a": ["---", "x"]} for reply in ("", "?", "---", "x!")]
    metrics = [{"metric": "exact_match", "ignore_punctuation": True}]
    task = write_task(tmp_path, rows, metric_list=metrics)
    samples = ask(task, lambda r: r.prompt, match_upstream=match_upstream)[0]["samples"]["toy"]
    assert [sample["exact_match"] for sample in samples] == scores
    assert [s.get("corrections") for s in samples] == [["no_empty_match"]] * 2 + [None] * 2


def test_choices_are_contexts_when_the_text_is_an_index(tmp_path):
    keys = {"doc_to_text": "a", "doc_to_target": "{{q}}"}
    task = choice_task(tmp_path, 1, ["the cat", "the dog"], **keys)
    results, model = ask(task, lambda request: -1.0 if request.prompt == "the dog" else -2.0)
    assert [(r.prompt, r.continuation) for r in model.asked] == [
        ("the cat", " q"),
        ("the dog", " q"),
    ]
    assert results["results"]["toy"]["acc,none"] == 1


def test_length_is_in_characters_or_bytes_without_the_delimiter(tmp_path):
    metrics = [{"metric": name} for name in ("acc", "acc_bytes", "acc_norm")]
    task = choice_task(tmp_path, 0, ["né", "oui"], metric_list=metrics)
    results, _ = ask(task, lambda request: {" né": -4.4, " oui": -6.0}[request.continuation])
    scores = results["results"]["toy"]
    assert (scores["acc,none"], scores["acc_bytes,none"], scores["acc_norm,none"]) == (1, 1, 0)


@pytest.mark.parametrize(("gold", "upstreams"), [(0, 1), (1, 0)])
def test_tied_choices_share_the_credit(tmp_path, gold, upstreams):
    metrics = [{"metric": name} for name in ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")]
    task = choice_task(tmp_path, gold, ["w", "x", "y", "z"], metric_list=metrics)
    for match_upstream, expected in ((False, 0.25), (True, upstreams)):
        [sample] = ask(task, match_upstream=match_upstream)[0]["samples"]["toy"]
        assert [sample[name] for name in sample["metrics"]] == [expected] * 4
        assert sample["corrections"] == ["fair_ties"]


def test_a_copy_of_the_right_choice_is_right(tmp_path):
    results, _ = ask(choice_task(tmp_path, 2, ["x", "y", "x"]), prefers("x"))
    assert results["results"]["toy"]["acc,none"] == 1


@pytest.mark.parametrize("own_scorer", [False, True])
def test_where_one_choice_is_needed_a_tie_is_drawn_whatever_the_order(tmp_path, own_scorer):
    (tmp_path / "utils.py").write_text(
        "def score(doc, results):\n    return {'f1': (0, results.index(max(results)))}\n"
    )
    rows = [{"q": f"q{i}", "a": 0} for i in range(40)]
    keys = {"output_type": "multiple_choice", "metric_list": [{"metric": "f1"}]}
    extra = "process_results: !function utils.score" * own_scorer

    def picks(choices):
        task = write_task(tmp_path, rows, doc_to_choice=choices, extra=extra, **keys)
        return [choices[sample["f1"][1]] for sample in ask(task)[0]["samples"]["toy"]]

    drawn = picks(["x", "y"])
    assert drawn == picks(["y", "x"])
    assert 12 <= drawn.count("x") <= 28


@pytest.mark.parametrize(("match_upstream", "bleu", "ter"), [(False, 100, 20), (True, 0, 100)])
def test_corpus_scores_count_characters_of_chinese(tmp_path, match_upstream, bleu, ter):
    metrics = [{"metric": "bleu"}, {"metric": "ter"}]
    task = write_task(tmp_path, [{"q": "q", "a": "长江流入海"}], metric_list=metrics)
    same, near = (
        ask(task, lambda _, r=reply: r, match_upstream=match_upstream)[0]["results"]["toy"]
        for reply in ("长江流入海", "长江流入湖")
    )
    assert (same["bleu,none"], near["ter,none"]) == pytest.approx((bleu, ter))


def test_mutual_information_subtracts_each_choice_asked_alone(tmp_path):
    logprobs = {("q", " x"): -1.0, ("q", " y"): -2.0, ("", " x"): -1.0, ("", " y"): -5.0}
    metrics = [{"metric": "acc"}, {"metric": "acc_mutual_info"}]
    task = choice_task(tmp_path, 1, ["x", "y"], metric_list=metrics)
    scores = ask(task, lambda r: logprobs[r.prompt, r.continuation])[0]["results"]["toy"]
    assert (scores["acc,none"], scores["acc_mutual_info,none"]) == (0, 1)


def test_a_shuffle_in_process_docs_does_not_depend_on_other_tasks(tmp_path):
    (tmp_path / "utils.py").write_text(
        "import random\ndef mark(docs): return docs.map(lambda doc: {'q': str(random.random())})\n"
    )
    first, second = (
        write_task(tmp_path, name=name, extra="process_docs: !function utils.mark") for name in "ab"
    )
    alone = ask(second)[1].prompts
    assert alone[0] == "0.8444218515250481"  # the first draw from seed 0
    assert ask([first, second])[1].prompts[4:] == alone


def test_a_label_saved_as_a_decimal_is_an_index_in_shots_too(tmp_path):
    task = choice_task(
        tmp_path, 1.0, ["x", "y"], train=[{"q": "t", "a": 1.0}], fewshot_split="train"
    )
    results, model = ask(task, prefers("y"), num_fewshot=1)
    assert (model.prompts[0], results["results"]["toy"]["acc,none"]) == ("t y\n\nq", 1)
