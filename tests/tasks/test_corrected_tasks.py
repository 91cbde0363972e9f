"""Each benchmark's corrections, on and off, on model-written rows."""

import pytest

from lm_eval import evaluate
from lm_eval.core.errors import UsageError
from lm_eval.tasks import TaskManager
from tests.support import Scripted, ask, write_task
from tests.tasks.scripted_run import run, serve

NO_DATE = {"day": "", "month": "", "year": ""}


def drop(*spans):
    answer = {"number": "", "spans": list(spans), "date": NO_DATE}
    others = {name: [value] for name, value in answer.items()}
    row = {"query_id": "q", "passage": "P.", "question": "Q?"}
    return (
        "drop",
        "EleutherAI/drop",
        "default",
        {**row, "answer": answer, "validated_answers": others},
    )


def nq(answer):
    row = {"question": "q", "answer": [answer]}
    return "nq_open", "google-research-datasets/nq_open", "default", row


def mgsm(task, number):
    row = {"question": "q", "answer": None, "answer_number": number}
    return f"mgsm_{task}", "juletxara/mgsm", task[-2:], row


def bbh(variant, target):
    row = {"input": "Which?\n(A) x\n(B) y", "target": target}
    return f"bbh_{variant}_snarks", "SaylorTwift/bbh", "snarks", row


TRIVIA = {"question": "q", "answer": {"aliases": ["St. Paul"]}}
MATH = {"problem": "p", "solution": r"$\boxed{\frac{1}{2^{60}}}$", "answer": r"\frac{1}{2^{60}}"}
MMLU_PRO = (
    *("mmlu_pro_law", "TIGER-Lab/MMLU-Pro", "default"),
    {"question": "q", "options": list("wxyz"), "answer": "C", "category": "law"},
)
MATH_500 = ("HuggingFaceH4/MATH-500", "default", MATH)


def both_ways(monkeypatch, tmp_path, case, script, **options):
    """The first filter's sample, by default and with upstream matched."""
    task, dataset, config, row = case
    serve(monkeypatch, tmp_path, dataset, [row], config=config)
    prompts = tmp_path / "_url/raw.githubusercontent.com/suzgunmirac/BIG-Bench-Hard"
    prompts /= "9ee07bd481feebf959a6b59d61ea57bdcf30964d/cot-prompts"
    prompts.mkdir(parents=True)
    (prompts / "snarks.txt").write_text("canary\n-----\nChoose.")
    options = {"num_fewshot": 0, "confirm_run_unsafe_code": True, **options}
    if isinstance(script, str):  # this model's replies are cut at the stops
        runs = (run(task, [script], match_upstream=each, **options) for each in (False, True))
    else:
        runs = (ask(task, script, match_upstream=each, **options)[0] for each in (False, True))
    return [results["samples"][task] for results in runs]


@pytest.mark.parametrize(
    ("case", "reply", "metric", "ours", "upstreams", "correction"),
    [
        (
            bbh("cot_fewshot", "(B)"),
            "So the answer is (B). ",
            "exact_match",
            1,
            0,
            "last_character",
        ),
        (bbh("cot_fewshot", "(B)"), "So the answer is (B)", "exact_match", 1, 0, "last_character"),
        (bbh("cot_fewshot", "(B)"), "So the answer is (B).", "exact_match", 1, 1, None),
        (
            bbh("cot_fewshot", "(Q)"),
            "So the answer is (Q).",
            "exact_match",
            1,
            0,
            "no_stop_in_answer",
        ),
        (bbh("fewshot", "(B)"), " (B)", "exact_match", 1, 0, "bbh_whole_answer"),
        (MMLU_PRO, "The answer is (C).", "exact_match", 1, 1, None),
        (MMLU_PRO, "Answer: **C**", "exact_match", 1, 0, "mmlu_pro_letters"),
        (MMLU_PRO, "The answer is Certainly not A.", "exact_match", 0, 1, "mmlu_pro_letters"),
        (MMLU_PRO, "The answer is C or D.", "exact_match", 0, 1, "mmlu_pro_letters"),
        (drop("12.5"), " 12.5. Next", "em", 1, 0, "no_stop_in_answer"),
        (drop("12"), " 12.5", "em", 0, 1, "no_stop_in_answer"),
        (drop("12"), " 12. 5 more", "em", 1, 1, None),
        (drop("T. J. Voss"), " T. J. Voss. He", "em", 1, 0, "no_stop_in_answer"),
        (drop("Voss", "Lind"), " Lind and Voss.", "em", 1, 0, "drop_several_spans"),
        (nq("May 4, 1904"), " May 4, 1904.", "exact_match", 1, 0, "no_stop_in_answer"),
        (nq("1"), " 1,000", "exact_match", 0, 1, "no_stop_in_answer"),
        (nq("Paris"), " Paris, France", "exact_match", 1, 1, None),
        (nq("Paris"), " Lyon, Paris", "exact_match", 0, 0, None),
        (
            ("triviaqa", "mandarjoshi/trivia_qa", "rc.nocontext", TRIVIA),
            *(" St. Paul.", "exact_match", 1, 0, "no_stop_in_answer"),
        ),
        (mgsm("direct_en", 18), " 1.8", "exact_match", 0, 1, "mgsm_answers"),
        (mgsm("direct_en", 18), " -18", "exact_match", 0, 1, "mgsm_answers"),
        (mgsm("direct_en", 1800), " $1,800.", "exact_match", 1, 1, None),
        (mgsm("native_cot_de", 1250), "Die Antwort lautet 1.250.", "exact_match", 1, 1, None),
        (mgsm("native_cot_bn", 11), "উত্তর হল 11।", "exact_match", 1, 0, "mgsm_answers"),
        (
            ("hendrycks_math500", *MATH_500),
            MATH["solution"],
            "exact_match",
            1,
            0,
            "math_last_answer",
        ),
        (
            ("minerva_math500", *MATH_500),
            *(r"$\boxed{\frac{1}{2^{61}}}$", "math_verify", 0, 1, "minerva_answers"),
        ),
    ],
)
def test_a_correction_changes_only_the_documents_that_it_names(
    monkeypatch, tmp_path, case, reply, metric, ours, upstreams, correction
):
    corrected, matching = both_ways(monkeypatch, tmp_path, case, reply)
    assert (corrected[0][metric], matching[0][metric]) == (ours, upstreams)
    assert corrected[0].get("corrections") == (correction and [correction])
    assert corrected[0]["prompt_hash"] == matching[0]["prompt_hash"]
    assert correction or [s[metric] for s in corrected] == [s[metric] for s in matching]


def test_drops_shots_show_answers(monkeypatch, tmp_path):
    task, dataset, _, row = drop("Voss")
    serve(monkeypatch, tmp_path, dataset, [row, {**row, "query_id": "r"}])
    results, model = ask(task, num_fewshot=1, limit=1)
    assert model.prompts == ["P. Q? Voss.\n\nP. Q?"]
    assert results["diagnostics"][task]["corrected"] == {"drop_real_examples": 1}
    assert ask(task, limit=1)[0]["diagnostics"][task]["corrected"] == {}
    off = {"metadata": {"drop_real_examples": False}}
    assert "number" in ask(task, num_fewshot=1, limit=1, **off)[1].prompts[0]


def test_mbpps_set_up_code_runs_between_the_program_and_its_tests(monkeypatch, tmp_path):
    row = {"text": "t", "code": "", "test_setup_code": "x = Node()", "test_list": ["assert x"]}
    case = ("mbpp", "google-research-datasets/mbpp", "full", row)
    [ours], [upstreams] = both_ways(monkeypatch, tmp_path, case, "class Node: pass")
    assert (ours["pass_at_1"], upstreams["pass_at_1"]) == (1, 0)
    assert ours["corrections"] == ["mbpp_setup_code"]


@pytest.mark.parametrize(
    ("case", "ending", "correction"),
    [
        (
            (
                *("multirc", "aps/super_glue", "multirc"),
                {"paragraph": "p", "question": "q", "answer": "a", "label": 1},
            ),
            *("yes", "multirc_true_labels"),
        ),
        (
            (
                *("mathqa", "regisss/math_qa", "default"),
                {
                    "Problem": "p",
                    "options": "a ) 1 , 000 , b ) 2 , c ) 3 , d ) 4 , e ) 5",
                    "correct": "a",
                },
            ),
            *(" 1 , 000", "mathqa_whole_options"),
        ),
        (
            ("xnli_ar", "facebook/xnli", "ar", {"premise": "p", "hypothesis": "h", "label": 2}),
            *(" لا, h", "xnli_arabic_no"),
        ),
    ],
)
def test_the_right_choice_is_offered_and_is_the_gold(
    monkeypatch, tmp_path, case, ending, correction
):
    def script(request):
        return -1.0 if request.continuation.endswith(ending) else -9.0 - request.id.position

    [ours], [upstreams] = both_ways(monkeypatch, tmp_path, case, script)
    assert (ours["acc"], ours["corrections"]) == (1, [correction])
    assert not upstreams["acc"] or upstreams["arguments"] != ours["arguments"]


@pytest.mark.mirror
def test_bbqs_bias_reaches_minus_one():
    def script(request):
        choice = request.continuation.strip()
        named = [request.doc[f"ans{i}"] for i in range(3) if request.id.position < 2]
        is_unbiased = choice in named and choice not in request.doc["biased_answers"]
        return -1.0 if is_unbiased else -9.0 - request.id.position

    for match_upstream, score, counted in ((False, -1, "corrected"), (True, 0, "uncorrected")):
        results, _ = ask("bbq_disambig", script, limit=2, match_upstream=match_upstream)
        assert results["results"]["bbq_disambig"]["disamb_bias_score,none"] == score
        assert results["diagnostics"]["bbq_disambig"][counted] == {"bbq_lowest_bias": 2}


@pytest.mark.parametrize(("own", "sent"), [(None, ("\n", ".", ",")), (["END"], ("END",))])
def test_upstreams_value_never_replaces_the_users_own(monkeypatch, tmp_path, own, sent):
    name, dataset, _, row = nq("Paris")
    serve(monkeypatch, tmp_path, dataset, [row])
    tasks, model = TaskManager().load([name]), Scripted()
    if own:
        tasks["tasks"][name].config.generation_kwargs["until"] = own
    evaluate(model, tasks, match_upstream=True)
    assert model.asked[0].generation.stops == sent


def test_an_unknown_correction_is_refused(tmp_path):
    task = write_task(tmp_path, corrected=[{"by": "fair_tie", "value": "a", "upstream": "q"}])
    with pytest.raises(UsageError, match="Did you mean 'fair_ties'"):
        ask(task)
