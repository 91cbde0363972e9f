"""A server whose model is replaced. The old one always answers wrongly, and the new one rightly."""

import random
from dataclasses import replace

import pytest
import yaml

from lm_eval import simple_evaluate
from lm_eval.core.errors import EvalError
from lm_eval.core.records import Generation, Reply, Request, RequestId, Timing
from lm_eval.runner.claims import abandoned_journals
from lm_eval.runner.same_model import SameModel, compare_model, rival_name
from tests.models.remote.server import Say, error, serve
from tests.runner.test_resume import command, right
from tests.support import Scripted, read_results, run_cli, write_task

ROWS = [{"q": f"q{i}", "a": f"a{i}"} for i in range(20)]
PINNED = "gpt-4o-2024-08-06"
SIGNS = {
    "name": {"model": "new"},
    "fingerprint": {"fingerprint": "fp_new"},
    "replies alone": {},
}


def old(call):
    return Say("wrong", model="old", fingerprint="fp_old")


def new(sign):
    return lambda call: replace(old(call), text=right(call), **SIGNS[sign])


def but_one(respond):
    return lambda call: error(400, "no such luck") if call.prompt == "q7" else respond(call)


def unrepeatable(call):
    return Say(f"{call.number} is my answer", model=call.body["model"])


@pytest.fixture
def server():
    with serve(but_one(old)) as server:
        yield server


@pytest.fixture
def run(server, tmp_path, capsys):
    def run(*options, model="m"):
        task, args = write_task(tmp_path, ROWS), ",num_concurrent=1"
        server.calls.clear()
        arguments = command(server, task, "-o", tmp_path, *options, model=model, args=args)
        return run_cli(capsys, *arguments)

    return run


def score_and_reuse(folder):
    results = read_results(folder)
    return results["results"]["toy"]["exact_match,none"], results["usage"]["reused_requests"]


def test_the_same_model_resumes_after_eight_requests(server, run, tmp_path):
    run()
    server.respond = old
    assert (run().status, len(server.calls), score_and_reuse(tmp_path)) == (0, 8 + 1, (0, 19))


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("is_cached", [False, True])
def test_another_model_starts_afresh_and_the_old_replies_are_kept(
    server, run, tmp_path, sign, is_cached
):
    cache = ("-c", tmp_path / "cache") if is_cached else ()
    run(*cache)
    server.respond = new(sign)
    outcome = run(*cache)
    assert (outcome.status, score_and_reuse(tmp_path)) == (0, (1, 0))
    [kept] = abandoned_journals()
    assert (kept.replies, f"--use_cache {kept.path}" in outcome.err) == (19, True)
    server.respond = old
    assert (run("-c", kept.path).status, score_and_reuse(tmp_path)) == (0, (0, 19))


def test_a_document_that_always_fails_does_not_pin_the_old_score(server, run, tmp_path):
    run()
    server.respond = but_one(new("name"))
    assert (run("--resume").status, score_and_reuse(tmp_path)) == (3, (1, 0))


def test_a_model_that_changed_only_its_shorter_answers_is_not_taken_for_the_same(server, run):
    server.respond = but_one(lambda call: "yes" if int(call.prompt[1:]) % 2 else "no")
    run()
    server.respond = lambda call: "yes"
    assert "Resuming" not in run().err


def test_blocked_prompts_are_checked_with_their_attempt(server, run, tmp_path):
    def respond(call):
        return error(400, "no", "content_filter") if call.prompt < "q2" else old(call)

    server.respond = but_one(respond)
    run()
    server.respond = respond
    assert (run().status, len(server.calls), score_and_reuse(tmp_path)) == (0, 8 + 1, (0, 19))


def test_each_attempt_in_a_cache_is_checked_on_its_own(server, run, tmp_path):
    cache = ("-c", tmp_path / "cache")
    run(*cache, "--limit", 1)
    server.respond = new("replies alone")
    run(*cache, "--samples", f'{{"toy": {list(range(1, 20))}}}')
    assert (run(*cache).status, score_and_reuse(tmp_path)) == (0, (1, 19))
    assert (run(*cache).status, len(server.calls)) == (0, 8)


@pytest.mark.parametrize(("choice", "reused"), [("--resume", 19), ("--fresh", 0)])
def test_where_it_cannot_be_told_the_user_decides(server, run, tmp_path, choice, reused):
    server.respond = but_one(unrepeatable)
    run()
    server.respond = lambda call: replace(unrepeatable(call), text=f"or {call.number}")
    stopped = run()
    assert (stopped.status, "--resume if it has, or --fresh" in stopped.err) == (2, True)
    assert len(set(server.prompts)) == 8
    assert (run(choice).status, score_and_reuse(tmp_path)[1]) == (0, reused)


def test_a_pinned_name_resumes_whatever_its_replies_and_fingerprints(server, run, tmp_path):
    numbers = iter(range(999))

    def hosted(call):
        return Say(str(next(numbers)), model=PINNED, fingerprint=f"fp_{next(numbers)}")

    server.respond = but_one(hosted)
    assert run(model="gpt-4o").status == 3
    server.respond = hosted
    assert (run(model="gpt-4o").status, score_and_reuse(tmp_path)[1]) == (0, 19)


def test_a_full_cache_can_do_without_its_server(server, run, tmp_path):
    cache = ("-c", tmp_path / "cache")
    server.respond = old
    for model in ("m", PINNED):
        run(*cache, model=model)
    server.respond = lambda call: error(401, "no")
    statuses = [run(*cache), run(*cache, "--resume"), run(*cache, model=PINNED)]
    assert [outcome.status for outcome in statuses] == [2, 0, 0]


@pytest.mark.parametrize("sign", ["name", "fingerprint"])
def test_a_change_in_mid_run_ends_it_and_the_next_scores_one_model(server, run, tmp_path, sign):
    server.respond = lambda call: (old if call.number < 10 else new(sign))(call)
    ended = run()
    assert (ended.status, "changed its model in mid-run" in ended.err) == (1, True)
    assert not list(tmp_path.rglob("results_*"))
    server.respond = new(sign)
    assert (run().status, score_and_reuse(tmp_path)) == (0, (1, 0))


@pytest.mark.parametrize("then", ["before", "after"])
def test_a_server_that_was_away_is_checked_once(tmp_path, then):
    def respond(request):
        waited = 60 if 10 < len(model.asked) <= 22 else 0
        return Reply(then if len(model.asked) > 10 else "before", timing=Timing(1, 1 + waited))

    model, task = Scripted(respond), write_task(tmp_path, ROWS)
    if then == "after":
        with pytest.raises(EvalError, match="changed its model in mid-run"):
            simple_evaluate(model, tasks=task)
    else:
        simple_evaluate(model, tasks=task)
        assert len(model.asked) == 20 + 8


def test_several_fingerprints_of_one_deployment_end_no_run(server, run, tmp_path):
    server.respond = lambda call: Say(right(call), fingerprint=f"fp_{call.number // 4 % 3}")
    assert (run().status, score_and_reuse(tmp_path)) == (0, (1, 0))


def test_a_router_may_be_allowed_its_several_models(server, run, tmp_path):
    server.respond = lambda call: Say(right(call), model=f"model-{call.number % 2}")
    assert "--allow_mixed_models" in run().err
    assert run("--allow_mixed_models").status == 0
    assert read_results(tmp_path)["usage"]["served_models"] == ["model-0", "model-1"]


def test_a_list_of_models_does_not_replay_one_that_was_replaced(server, tmp_path, capsys):
    def run_list(*names):
        models = [
            {"name": name, "model": "api", "model_args": {"model": name, "base_url": server.url}}
            for name in names
        ]
        config = {"tasks": [write_task(tmp_path)], "output_path": str(tmp_path), "models": models}
        (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
        return run_cli(capsys, "--config", tmp_path / "run.yaml").status

    server.respond = lambda call: old(call) if call.body["model"] == "a" else error(404, "no")
    assert run_list("a", "b") != 0
    server.respond = new("name")
    assert (run_list("a"), score_and_reuse(tmp_path / "a")) == (0, (1, 0))


def test_a_replaced_judge_gives_all_its_verdicts_again(server, tmp_path, capsys):
    judge = ("--judge", "api", "--judge_args", f"model=j,base_url={server.url}")
    arguments = ("-M", "dummy", "-t", write_task(tmp_path), "-o", tmp_path, *judge)
    server.respond = lambda call: error(400, "no") if "q2" in call.prompt else "VERDICT: no"
    assert run_cli(capsys, *arguments).status == 3
    server.respond = lambda call: "VERDICT: yes"
    assert run_cli(capsys, *arguments).status == 0
    assert read_results(tmp_path)["results"]["toy"]["llm_judge,none"] == 1


@pytest.mark.parametrize(("then", "score"), [("no", 0), ("yes", 1)])
def test_rescoring_completes_saved_verdicts_only_with_their_own_judge(
    server, tmp_path, capsys, then, score
):
    judge = ("--judge", "api", "--judge_args", f"model=j,base_url={server.url}", "-o", tmp_path)
    server.respond = lambda call: error(400, "no") if "q2" in call.prompt else "VERDICT: no"
    run_cli(capsys, "-M", "dummy", "-t", write_task(tmp_path), *judge)
    server.respond = lambda call: f"VERDICT: {then}"
    outcome = run_cli(capsys, "rescore", tmp_path, *judge)
    assert (outcome.status, "Keeping 3 saved verdicts" in outcome.err) == (0, then == "no")
    assert read_results(tmp_path)["results"]["toy"]["llm_judge,none"] == score


@pytest.mark.parametrize(
    ("name", "other", "is_rival"),
    [
        ("gpt-4o", "openai/gpt-4o-2024-08-06", False),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-11-20", True),
        ("gpt-4o", "gpt-4o-mini", True),
        ("run-1/final", "run-2/final", True),
        ("step-100", "step-1000", True),
        ("m", None, False),
    ],
)
def test_names_are_rivals_unless_one_shortens_the_other(name, other, is_rival):
    assert bool(rival_name(name, [other])) == bool(rival_name(other, [name])) == is_rival


def verdict(saved, now, temperature=0.0, kind="generate_until"):
    generation = Generation.from_kwargs({"temperature": temperature})
    generation = generation if kind == "generate_until" else None
    requests = [Request(RequestId("t", i), kind, f"q{i}", "", generation) for i in range(8)]
    earlier = dict(Scripted(lambda request: saved(request.id.doc_id)).stream(requests))
    return compare_model(Scripted(lambda request: now(request.id.doc_id)), earlier)[0]


def test_texts_that_part_late_are_no_sign_of_another_model():
    opening, chance = "word " * 50, random.Random(0).random
    assert verdict(lambda i: opening, lambda i: opening + "or" * (i % 2)) is SameModel.SAME
    assert verdict(lambda i: opening, lambda i: f"{opening}{chance()}") is SameModel.UNKNOWN


def test_a_slip_that_the_server_does_not_repeat_is_forgiven():
    slips = {3}
    assert (
        verdict(lambda i: "A", lambda i: slips.pop() * "B" if i in slips else "A") is SameModel.SAME
    )


def test_slight_evidence_decides_nothing():
    def letter(fingerprint):
        return lambda i: Reply("A", system_fingerprint=fingerprint)

    assert verdict(lambda i: "A", lambda i: "B" if i == 3 else "A") is SameModel.UNKNOWN
    assert verdict(letter("old"), letter("new")) is SameModel.UNKNOWN
    assert verdict(lambda i: "A", lambda i: "B", temperature=1) is SameModel.UNKNOWN
    assert verdict(lambda i: "A", lambda i: Reply(error="no")) is SameModel.UNKNOWN


@pytest.mark.parametrize(
    ("now", "expected"),
    [(-2.03, SameModel.SAME), (-2.2, SameModel.UNKNOWN), (-3.0, SameModel.OTHER)],
)
def test_likelihoods_may_differ_by_rounding(now, expected):
    assert verdict(lambda i: -2.0, lambda i: now, kind="loglikelihood") is expected
