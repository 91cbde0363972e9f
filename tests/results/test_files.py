import hashlib
import json

import pytest

from lm_eval.core.errors import IncompleteRunError
from lm_eval.core.records import Reply, Timing
from lm_eval.results.remarks import execution_notices
from lm_eval.results.table import make_table
from tests.support import ask, read_results, read_samples, run_cli, write_task


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_a_samples_line_is_in_upstreams_form(tmp_path, capsys):
    doc = {"q": "né", "a": 1}
    task = write_task(tmp_path, [doc], output_type="multiple_choice", doc_to_choice=["x", "y"])
    run_cli(capsys, "--model", "dummy", "--tasks", task, "-o", tmp_path)
    [line] = read_samples(tmp_path)
    assert (line["doc"], line["target"], line["filter"]) == (doc, "1", "none")
    assert line["arguments"]["gen_args_1"] == {"arg_0": "né", "arg_1": " y"}
    [[logprob, is_greedy]] = line["resps"][0]
    assert (repr(float(logprob)), is_greedy) == (logprob, "False")
    hashes = [sha256(json.dumps(doc, indent=2, ensure_ascii=False)), sha256("né"), sha256("1")]
    assert [line["doc_hash"], line["prompt_hash"], line["target_hash"]] == hashes
    results = read_results(tmp_path)
    assert results["task_hashes"] == {"toy": sha256("".join(hashes))}
    assert (results["format_version"], results["complete"]) == (1, True)


def test_a_json_output_path_gives_the_files_stem(tmp_path, capsys):
    run_cli(capsys, "-M", "dummy", "-t", write_task(tmp_path), "-o", tmp_path / "out" / "mine.json")
    names = sorted(path.name.split("_2")[0] for path in (tmp_path / "out").iterdir())
    assert names == ["mine", "samples_toy"]


def test_the_table_keeps_text_as_text(tmp_path):
    results, _ = ask(write_task(tmp_path, task_alias="a|b <i>\x1b[2J"), lambda request: "a0")
    assert make_table(results).splitlines()[2].split("|", 1)[1] == (
        r"a\|b \<i>\x1b[2J|   Yaml|none  |     0|exact_match|↑  |0.2500|±  |0.2500|"
    )


def test_trouble_with_replies_is_counted_apart_from_wrong_answers(tmp_path, caplog):
    replies = [
        Reply("a0", truncated=True),
        Reply("", finish_reason="length", reasoning="hm", reasoning_unfinished=True),
        Reply("", finish_reason="blocked"),
        Reply("a3", caveats=("odd",)),
    ]
    results, _ = ask(write_task(tmp_path), lambda request: replies[request.id.doc_id])
    assert results["results"]["toy"]["exact_match,none"] == 0.5
    assert results["diagnostics"]["toy"] == {
        "failed_documents": 0,
        "truncated_prompts": 1,
        "cut_off_replies": 1,
        "unfinished_reasoning": 1,
        "empty_replies": 2,
        "blocked_replies": 1,
        "unextracted_replies": {"none": 0},
        "caveats": {"odd": 1},
        "notices": {"odd": 1},
        "corrected": {},
        "uncorrected": {},
    }
    assert results["samples"]["toy"][1]["replies"][0][0]["reasoning"] == "hm"
    assert "1 prompt truncated to fit the window (toy)" in caplog.text


def test_a_reply_that_was_to_be_one_token_is_not_cut_off(tmp_path):
    task = write_task(tmp_path, generation_kwargs={"max_gen_toks": 1})
    results, _ = ask(task, lambda request: Reply("A", finish_reason="length"))
    assert results["diagnostics"]["toy"]["cut_off_replies"] == 0


def test_the_path_taken_is_said_with_its_reason():
    execution = {"paths": {"tree": 3, "plain": 1}, "why_not_fast": {"too long": 1}}
    assert list(map(str, execution_notices(execution))) == [
        "Requests by path: tree 3, plain 1",
        "1 request off the fast path: too long",
    ]


def test_latency_is_given_as_percentiles(tmp_path):
    def script(request):
        seconds = request.id.doc_id / 100
        return Reply("", tokens_in=10, tokens_out=2, timing=Timing(seconds, seconds + 1, None, 2))

    usage = ask(write_task(tmp_path, [{"q": "q", "a": "a"}] * 101), script)[0]["usage"]
    assert usage["latency_ms"] == {"p50": 500, "p95": 950, "p99": 990}
    assert usage["latency_with_retries_ms"]["p50"] == 1500
    assert (usage["tokens_in"], usage["tokens_out"], usage["retries"]) == (1010, 202, 101)


@pytest.mark.parametrize("bad", [Reply(error="refused"), Reply((float("nan"), False))])
def test_a_python_caller_cannot_take_partial_scores_for_full_ones(tmp_path, bad):
    task = write_task(tmp_path, output_type="loglikelihood")
    with pytest.raises(IncompleteRunError, match="toy, document 2") as error:
        ask(task, lambda request: bad if request.id.doc_id == 2 else -1.0)
    row = error.value.results["results"]["toy"]
    assert (row["sample_len"], row["incomplete"], row["unscored"]) == (3, True, 1)


def test_samples_have_a_version_and_a_later_one_is_refused(tmp_path, capsys):
    run_cli(capsys, "-M", "dummy", "-t", write_task(tmp_path), "-o", tmp_path / "out")
    assert {sample["format_version"] for sample in read_samples(tmp_path)} == {1}
    [file] = tmp_path.rglob("samples_*")
    file.write_text(file.read_text().replace('"format_version": 1', '"format_version": 2'))
    for command in (["rescore"], ["report", "--output", tmp_path / "report.html"]):
        outcome = run_cli(capsys, *command, tmp_path / "out")
        assert (outcome.status, "a later release" in outcome.err) == (2, True)
