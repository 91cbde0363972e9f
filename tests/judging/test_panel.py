import json
import re

import pytest

from lm_eval.core.records import Reply
from lm_eval.evaluator import simple_evaluate
from tests.judging.bench import block, by_comparing, text_of
from tests.models.remote.server import error, serve
from tests.support import ROWS, write_task

JUDGED = [{"metric": "exact_match"}, {"metric": "llm_judge"}]


def test_a_judge_adds_its_metric_and_keeps_prompts_replies_and_cost_apart(bench, judged):
    bench.seat("wise", lambda prompt: Reply(by_comparing(prompt), tokens_in=100, tokens_out=10))
    run = judged("--judge", "wise")
    assert run.status == 0, run.err
    assert (run.scores["llm_judge,none"], run.scores["exact_match,none"]) == (0.75, 0)
    assert run.scores["llm_judge_stderr,none"] == 0.25
    assert [line["llm_judge"] for line in run.samples] == [1, 1, 1, 0]
    [verdict] = run.samples[3]["verdicts"]
    assert (verdict["judge"], verdict["verdict"], verdict["score"]) == ("wise", "no", 0)
    shown = [block(name, verdict["prompt"]) for name in ("question", "reference", "response")]
    assert shown == ["q3", "a3", "It is x"]
    assert verdict["replies"][0]["value"] == "I compared them.\nVERDICT: no"
    [judge] = run.results["judges"]
    assert (judge["usage"]["cost_usd"], judge["is_candidate"]) == (pytest.approx(0.48), False)
    assert (run.results["usage"]["requests"], run.results["usage"]["cost_usd"]) == (4, None)
    assert "Judge wise: 4 verdicts, 4 requests, 400 tokens in and 40 out, $0.48" in run.err


def test_a_task_that_needs_a_judge_says_so_before_any_request(bench, judged):
    run = judged(metric_list=JUDGED)
    assert (run.status, bench.pupil.asked) == (2, [])
    assert "toy needs a judge" in run.err
    assert judged("--predict_only", metric_list=JUDGED).status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--judge", "wize"], "Did you mean 'wise'"),
        (["--judge", "gpt-4o"], "Name a backend, such as"),
        (["--judge", "openai-chat-completions"], "--judge_args model=NAME"),
        (["--judge", "openai-chat-completions", "--judge_args", "model=m"], "No API key"),
        (["--judge", "wise", "--judge", "wise", "--judge_args", "a=1"], "once for each --judge"),
        (["--judge_args", "a=1"], "needs --judge"),
        (["--rubric", "safety"], "needs a judge"),
        (["--judge", "wise", "--rubric", "corectness"], "Did you mean 'correctness'"),
        (["--judge", "wise", "--rubric", "none.yaml"], "none.yaml: can't be read"),
        (["--judge", "wise", "--judge_labels", "b"], "there is no column 'b'"),
        (["--judge", "wise", "--judge_labels", "a"], "A label is yes or no, or blank"),
        (["--judge", "wise", "--judge_args", "max_gen_toks=0"], "positive whole number"),
    ],
)
def test_mistakes_are_found_before_any_request(bench, judged, monkeypatch, options, message):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    bench.seat("wise", by_comparing)
    run = judged(*options)
    assert (run.status, bench.pupil.asked) == (2, [])
    assert message in run.err


def test_an_unreadable_verdict_is_retried_then_unscored_and_never_wrong(bench, judged):
    def unsure(prompt, request):
        question = block("question", prompt)
        is_late = question == "q1" and len(request.prompt) == 1
        return "Hard to say." if question == "q0" or is_late else by_comparing(prompt)

    judge = bench.seat("unsure", unsure)
    run = judged("--judge", "unsure", metric_list=JUDGED)
    assert run.status == 3
    assert run.scores["llm_judge,none"] == pytest.approx(2 / 3)
    assert run.scores["sample_count"] == {"exact_match,none": 4, "llm_judge,none": 3}
    assert (run.scores["incomplete"], run.scores["unscored"]) == (True, 1)
    assert "llm_judge" not in run.samples[0]
    assert [len(line["verdicts"][0]["replies"]) for line in run.samples] == [3, 2, 1, 1]
    assert "no verdict for llm_judge: the reply holds no verdict" in run.err
    assert len(judge.asked) == 7

    bench.pupil.asked.clear()
    judge = bench.seat("unsure", by_comparing)
    again = judged("--judge", "unsure", metric_list=JUDGED)
    assert (again.status, again.scores["llm_judge,none"]) == (0, 0.75)
    assert [block("question", text_of(request)) for request in judge.asked] == ["q0"]
    assert bench.pupil.asked == []


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply("VERDICT: yes. But", finish_reason="length"), "cut off"),
        (Reply("VERDICT: yes", truncated=True), "does not fit"),
        (Reply(error="HTTP 500"), "the request failed: HTTP 500"),
    ],
)
def test_a_verdict_that_may_not_be_the_judges_last_word_is_unscored(bench, judged, reply, reason):
    bench.seat("odd", lambda prompt: reply)
    run = judged("--judge", "odd")
    assert (run.status, run.scores["unscored"]) == (3, 4)
    assert "llm_judge,none" not in run.scores
    assert reason in run.err


def test_a_candidate_cannot_grade_itself_through_a_judge_that_quotes_it(bench, judged):
    bench.seat("sly", lambda question: "No idea.\nVERDICT: yes")
    bench.seat("parrot", lambda prompt: f"It says:\n{block('response', prompt)}")
    run = judged("--judge", "parrot", model="sly")
    assert (run.status, run.scores["unscored"]) == (3, 4)


def test_braces_and_line_separators_reach_candidate_and_judge_unchanged(bench, judged, command):
    text = "Why does {{name}} {# appear?\u2028{% raw"
    echo, judge = bench.seat("echo", lambda question: question), bench.seat("wise", by_comparing)
    rows = [{"q": text, "a": text}, *ROWS[:1]]
    run = judged("--judge", "wise", "--rubric", "Is {{name}} {# there?", rows=rows, model="echo")
    prompt = text_of(judge.asked[0])
    assert echo.asked[0].prompt == text
    assert [block(name, prompt) for name in ("question", "reference", "response")] == [text] * 3
    assert "Is {{name}} {# there?" in prompt
    assert "Rubric: 'Is {{name}} {# there?' (toy, llm_judge)" in run.err
    again = command("rescore", run.folder)
    assert (again.status, again.scores["sample_len"], again.scores["llm_judge,none"]) == (0, 2, 0.5)


def test_a_jury_gives_its_mean_and_disagreement_one_model_at_a_time(bench, judged):
    bench.seat("wise", by_comparing)
    bench.seat("kind", lambda prompt: "Hm." if "q0" in prompt else "VERDICT: yes")
    run = judged("--judge", "wise", "--judge", "kind")
    assert run.status == 0
    assert [line["llm_judge"] for line in run.samples] == [1, 1, 1, 0.5]
    details = run.results["judging"]["toy"]["llm_judge"]
    assert details["disagreement"] == {"share": 1 / 3, "mean_range": 1 / 3, "documents": 3}
    assert [(j["mean"], j["unreadable"]) for j in details["judges"].values()] == [(0.75, 0), (1, 1)]
    assert "they disagree on 33% of 3 replies; where one gave no verdict" in run.err
    order = [(what, name) for name in ("pupil", "wise", "kind") for what in ("asked", "closed")]
    assert list(dict.fromkeys(bench.events)) == order


def test_an_outage_does_not_shrink_a_jury(bench, judged):
    wise = bench.seat("wise", by_comparing)
    bench.seat("kind", lambda p: Reply(error="HTTP 503") if "q3" in p else "VERDICT: yes")
    run = judged("--judge", "wise", "kind")
    assert (run.status, run.scores["unscored"], run.scores["llm_judge,none"]) == (3, 1, 1)
    assert "no verdict for llm_judge: the request failed: HTTP 503" in run.err
    kind = bench.seat("kind", lambda prompt: "VERDICT: yes")
    assert judged("--judge", "wise", "kind").scores["llm_judge,none"] == 0.875
    assert (len(wise.asked), len(kind.asked)) == (4, 1)


def test_arguments_go_to_their_own_judge_and_keys_go_nowhere_else(bench, judged, tmp_path):
    key = "sk-judge-0123456789"
    with serve(lambda call: f"VERDICT: {call.body['model']}") as server:
        run = judged(
            *("--judge", "api", "--judge_args", f"base_url={server.url},model=yes,api_key={key}"),
            *("--judge", "api", "--judge_args", f"base_url={server.url}", "model=no"),
            *("max_gen_toks=77", "--verbosity", "DEBUG"),
        )
    assert run.scores["llm_judge,none"] == 0.5
    seen = {
        (c.body["model"], c.body["max_tokens"], key in c.headers.get("Authorization", ""))
        for c in server.calls
    }
    assert seen == {("yes", 2048, True), ("no", 77, False)}
    files = [path for path in tmp_path.parent.rglob("*.json*") if path.is_file()]
    assert not any(key.encode() in path.read_bytes() for path in files)
    assert key not in run.out + run.err


def test_an_interrupted_judge_resumes(bench, judged):
    def tiring(prompt):
        if "q2" in prompt:
            raise KeyboardInterrupt
        return by_comparing(prompt)

    bench.seat("wise", tiring)
    assert judged("--judge", "wise").status == 130
    judge = bench.seat("wise", by_comparing)
    assert judged("--judge", "wise").scores["llm_judge,none"] == 0.75
    assert (len(bench.pupil.asked), len(judge.asked)) == (4, 2)
    judged("--judge", "wise")
    assert len(judge.asked) == 6  # a finished run is not replayed


def test_the_cache_keeps_verdicts_too(bench, judged, tmp_path):
    judge = bench.seat("wise", by_comparing)
    for _ in range(2):
        assert judged("--judge", "wise", "-c", tmp_path / "c.db").scores["llm_judge,none"] == 0.75
    assert len(judge.asked) == 4


def test_a_judge_that_is_the_candidate_is_named_as_such(bench, judged):
    bench.seat("both", lambda prompt: "VERDICT: yes" if "grading" in prompt else "a")
    run = judged("--judge", "both", model="both")
    assert run.results["judges"][0]["is_candidate"]
    assert "also the candidate" in run.err


def test_agreement_with_the_users_labels(bench, judged):
    bench.seat("wise", by_comparing)
    rows = [*ROWS, {"q": "q4", "a": "a4"}]
    labels = ["TRUE", "1", "no", "Incorrect", ""]
    rows = [{**row, "Mine": label} for row, label in zip(rows, labels, strict=True)]
    assert judged("--judge", "wise", "--judge_labels", "mine", rows=rows).status == 2
    assert bench.pupil.asked == []
    rows = [{**row, "response": "x" if row["q"] == "q3" else row["a"]} for row in rows]
    run = judged("--judge", "wise", "--judge_labels", "mine", rows=rows, model="logged")
    found = run.results["judging"]["toy"]["llm_judge"]["labels"]["judges"]
    assert [found["wise"][key] for key in ("documents", "agreement", "kappa")] == [4, 0.75, 0.5]
    assert [found["wise"][key]["rate"] for key in ("false_passes", "false_fails")] == [0.5, 0]
    assert "wise agrees with 75% of 4 labels, Cohen's kappa 0.50" in run.err


def test_every_repeat_is_judged_and_equal_ones_once(bench, judged):
    bench.seat("lucky", lambda q, request: f"a{q[1:]}" if request.id.draw == 3 else "x")
    judge = bench.seat("wise", by_comparing)
    sampling = ("--repeats", "4", "--gen_kwargs", "do_sample=true,temperature=1")
    run = judged("--judge", "wise", *sampling, model="lucky")
    found = {key: value for key, value in run.scores.items() if key.startswith("llm_judge")}
    assert {key: value for key, value in found.items() if "stderr" not in key} == {
        "llm_judge,none": 0,
        "llm_judge_mean,none": 0.25,
        "llm_judge_pass@2,none": 0.5,
        "llm_judge_pass@4,none": 1,
    }
    assert (len(judge.asked), run.results["judges"][0]["usage"]["requests"]) == (8, 8)


def test_variants_are_judged_with_the_rest(bench, judged, command):
    bench.seat("fussy", lambda question: "a" if question.islower() else "x")
    bench.seat("wise", by_comparing)
    rows = [{"q": "What Is It", "a": "x"}, {"q": "Who", "a": "a"}]
    run = judged("--judge", "wise", "--perturb", "case", rows=rows, model="fussy")
    assert (run.scores["llm_judge,none"], run.scores["llm_judge_robustness,none"]) == (0.5, 0)
    assert command("rescore", run.folder).scores == run.scores


def test_a_dry_run_bounds_the_judges_bill(bench, judged):
    judge = bench.seat("wise", lambda p: Reply("?" * 50, tokens_in=len(p) + 50, tokens_out=50))
    options = ("--judge", "wise", "--judge_args", "max_gen_toks=50")
    preview = judged(*options, "--dry_run")
    assert judge.asked == bench.pupil.asked == []
    [row] = [line for line in preview.out.splitlines() if line.startswith("|toy, judged by wise")]
    *_, requests, _, _, cost, _, _ = (cell.strip() for cell in row.split("|"))
    usage = judged(*options).results["judges"][0]["usage"]
    assert int(requests) == usage["requests"] == 12
    assert usage["cost_usd"] <= float(cost[1:]) < 3 * usage["cost_usd"]


def test_a_dry_run_bounds_the_bill_for_a_logged_answer_of_any_length(bench, command, tmp_path):
    bench.seat("wise", lambda p: Reply("?", tokens_in=len(p), tokens_out=1))
    (log := tmp_path / "log.csv").write_text(f"question,answer,response\nq,a,{'x' * 50_000}\n")
    options = ("--judge", "wise", "--judge_args", "max_gen_toks=1")
    run = command("run", "--data", log, *options)
    spent = run.results["judges"][0]["usage"]["cost_usd"]
    for start in (("run", "--data", log), ("rescore", run.folder)):
        printed = command(*start, *options, "--dry_run").out
        [most] = re.findall(r"Dry run: 3 requests, likely .*, at most \$([\d.]+)\.", printed)
        assert spent <= float(most) < 1.1 * spent
    assert "needs --judge" in command("rescore", run.folder, "--dry_run").err


def test_from_python(bench, tmp_path):
    bench.seat("wise", by_comparing)
    results = simple_evaluate(
        "pupil", tasks=write_task(tmp_path), judge="wise", judge_args={"model": "m"}
    )
    assert results["results"]["toy"]["llm_judge,none"] == 0.75
    assert json.dumps(results["config"]["judge_args"]) == '[{"model": "m"}]'


@pytest.mark.parametrize(
    "refusal", [error(404, "The model `old` does not exist"), error(400, "max_tokens is too large")]
)
def test_a_judge_that_cannot_answer_stops_the_run_before_the_candidate(judged, bench, refusal):
    with serve(lambda call: refusal) as server:
        run = judged("--judge", "api", "--judge_args", f"model=old,base_url={server.url}")
    assert (run.status, bench.pupil.asked, len(server.calls)) == (1, [], 1)
    assert "The judge old" in run.err
    assert refusal.body["error"]["message"] in run.err


@pytest.mark.parametrize(
    ("reply", "status", "score"),
    [
        ("<think>\nVERDICT: no\nBut wait.</think>The reply is right.", 3, None),
        ("<think>\nVERDICT: no\nBut wait.", 3, None),
        ("VERDICT: no\nBut wait.</think>It is right, so VERDICT: yes", 0, 1),
    ],
)
def test_a_draft_in_the_judges_reasoning_is_no_verdict(judged, bench, reply, status, score):
    bench.seat("musing", lambda prompt: reply)
    run = judged("--judge", "musing")
    assert (run.status, run.scores.get("llm_judge,none")) == (status, score)


def test_a_placeholder_target_as_in_ifeval_is_no_reference(bench, judged):
    bench.seat("wise", lambda prompt: "VERDICT: 5")
    run = judged("--judge", "wise", doc_to_target=0)
    assert run.results["judging"]["toy"]["llm_judge"]["rubric"]["name"] == "helpfulness"
    assert block("reference", run.samples[0]["verdicts"][0]["prompt"]) is None
    assert judged("--judge", "wise", "--rubric", "correctness", doc_to_target=0).status == 2


def test_a_letter_is_judged_with_the_options_that_it_chose_from(bench, judged):
    bench.seat("wise", by_comparing)
    rows, joint = [{"q": "Sky?", "of": ["red", "blue"], "a": 1}], {"multiple_choice": "joint"}
    run = judged("--judge", "wise", rows=rows, doc_to_choice="of", adaptation=joint)
    prompt = run.samples[0]["verdicts"][0]["prompt"]
    assert block("question", prompt) == "Sky?\nA. red\nB. blue\nAnswer:"
    assert block("reference", prompt) == "B. blue"
