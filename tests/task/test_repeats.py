import pytest

from lm_eval.core.errors import UsageError
from lm_eval.results.table import make_table
from tests.support import ask, write_task

SAMPLED = {"temperature": 0.8}
ONE_ROW = [{"q": "q", "a": "right"}]


def replies(*by_doc):
    return lambda request: by_doc[request.id.doc_id].split()[request.id.draw]


def test_the_tasks_own_metric_stays_the_first_replys(tmp_path, caplog):
    task = write_task(tmp_path, ONE_ROW, repeats=4, generation_kwargs=SAMPLED)
    scores = ask(task, replies("wrong right wrong wrong"))[0]["results"]["toy"]
    names = ("exact_match", "exact_match_mean", "exact_match_pass@2", "exact_match_pass@4")
    assert [scores[f"{name},none"] for name in names] == [0, 0.25, 0.5, 1]
    assert scores["exact_match_majority,none"] == 0
    assert "leave 3 unused" in caplog.text


def test_each_draw_has_its_own_seed_whatever_else_is_run(tmp_path):
    task = write_task(tmp_path, generation_kwargs=SAMPLED)
    seeds = [request.seed for request in ask(task, repeats=3)[1].asked]
    assert len(set(seeds)) == 12
    assert [r.seed for r in ask(task, repeats=3, samples={"toy": [2]})[1].asked] == seeds[6:9]


def test_errors_are_over_questions_not_over_replies(tmp_path):
    task = write_task(tmp_path, ONE_ROW * 2, generation_kwargs=SAMPLED)
    scores = ask(task, replies("right right", "right no"), repeats=2)[0]["results"]["toy"]
    assert scores["exact_match_mean,none"] == 0.75
    assert scores["exact_match_mean_stderr,none"] == pytest.approx(0.25)


def test_the_vote_is_on_extracted_answers_and_ignores_replies_without_one(tmp_path):
    steps = [{"function": "regex", "regex_pattern": r"=(\w+)"}, {"function": "take_first"}]
    task = write_task(tmp_path, ONE_ROW, filter_list=[{"name": "x", "filter": steps}])
    script = replies("=no ? ? ? a=right b=right")
    results, _ = ask(task, script, repeats=6, gen_kwargs="do_sample=true,temperature=1")
    assert results["results"]["toy"]["exact_match_majority,x"] == 1
    assert results["diagnostics"]["toy"]["unextracted_replies"] == {"x": 3}


def test_a_task_can_make_the_mean_its_own_metric(tmp_path):
    task = write_task(tmp_path, ONE_ROW, repeats=2, draws="mean", generation_kwargs=SAMPLED)
    assert ask(task, replies("no right"))[0]["results"]["toy"]["exact_match,none"] == 0.5


def test_repeats_are_refused_under_greedy_decoding(tmp_path):
    with pytest.raises(UsageError, match="--repeats needs sampling"):
        ask(write_task(tmp_path), repeats=2)


@pytest.mark.parametrize("reads_answers", [True, False])
def test_a_scorer_that_reads_whole_replies_votes_only_if_it_can_name_answers(
    tmp_path, reads_answers
):
    (tmp_path / "utils.py").write_text(
        "def score(doc, results): return {'acc': '{7}' in results[0]}"
    )
    extra = "process_results: !function utils.score\n"
    extra += "reply_to_answer: !function lm_eval.answers.mathematics.stated_answer" * reads_answers
    task = write_task(tmp_path, ONE_ROW, generation_kwargs=SAMPLED, extra=extra)
    script = replies(r"\boxed{5} So\boxed{7} Thus\boxed{7}.")
    scores = ask(task, script, repeats=3)[0]["results"]["toy"]
    assert scores.get("acc_majority,none") == (1 if reads_answers else None)


def test_a_pipeline_over_several_draws_is_left_as_it_is(tmp_path):
    names = ("take_first_k", "majority_vote", "take_first")
    steps = [{"function": name, **({"k": 3} if name == "take_first_k" else {})} for name in names]
    task = write_task(tmp_path, ONE_ROW, generation_kwargs=SAMPLED, filter_list=[{"filter": steps}])
    scores = ask(task, replies("no right right no"), repeats=4)[0]["results"]["toy"]
    assert [key for key in scores if "," in key] == ["exact_match,none", "exact_match_stderr,none"]
    assert scores["exact_match,none"] == 1
    with pytest.raises(UsageError, match="it takes 3 replies, but `repeats` is 2"):
        ask(task, lambda request: pytest.fail("the model was asked"), repeats=2)


@pytest.mark.parametrize(("draws", "label"), [("each", "first sample"), ("mean", "mean of 2")])
def test_the_table_says_which_draws_a_metric_is_of(tmp_path, draws, label):
    task = write_task(tmp_path, draws=draws, generation_kwargs={"temperature": 1})
    table = make_table(ask(task, repeats=2)[0])
    assert f"|exact_match ({label})" in table
    assert table.count("(") == 1
    assert "(mean" not in make_table(ask(task)[0])


def test_repeats_are_scored_where_the_first_request_asks_for_a_log_probability(tmp_path):
    (tmp_path / "utils.py").write_text(
        "def requests(doc, context):\n"
        "    return [('loglikelihood', ' x'), ('generate_until', {})]\n"
        "def score(doc, replies): return {'exact_match': replies[1] == '0'}\n"
    )
    extra = "doc_to_requests: !function utils.requests\nprocess_results: !function utils.score\n"
    task = write_task(tmp_path, extra=extra, repeats=2)
    results, _ = ask(task, lambda request: str(request.id.draw) if request.generation else -1.0)
    assert results["results"]["toy"]["exact_match_mean,none"] == 0.5
