import json

import pytest

from lm_eval.report.answers import LONGEST_TEXT
from tests.report.candidates import (
    embedded,
    evaluate,
    record,
    report,
    write_choices,
    write_sums,
)
from tests.support import write_task


def states(page):
    return [[a and a["state"] for a in doc["answers"]] for doc in embedded(page)["documents"]]


def write_private(folder, **keys):
    rows = [{"n": n, "q": f"PRIVATE question {n}", "a": f"PRIVATE key {n}"} for n in range(3)]
    shots = {"sampler": "first_n", "samples": [{"q": "PRIVATE shot", "a": "PRIVATE"}]}
    return write_task(folder, rows, "exam", fewshot_config=shots, **keys)


def sit(folder, tasks):
    """Text gets into the replies, an error, a verdict and the first differing prompt."""
    judge = ("--judge", "adder", "--judge_args", "model=umpire")
    evaluate(folder, tasks, "one", *judge, "--perturb", "spacing", say="{prompt}", fails=1)
    evaluate(folder, tasks, "two", *judge, "--system_instruction", "Be brief.", say="{prompt}")


def test_no_text_leaves_out_every_query_and_reply(tmp_path):
    sit(tmp_path, [write_private(tmp_path)])
    assert "PRIVATE" in report(tmp_path).read_text("utf-8")
    assert "PRIVATE" in record(tmp_path)
    page = report(tmp_path, "--no_text")
    for text in (page.read_text("utf-8"), record(tmp_path, "--no_text")):
        assert "PRIVATE" not in text
        assert "are left out (--no_text)" in text
    assert embedded(page)["texts"] == []
    assert states(page)[1] == ["unscored", "right"]


def test_a_withheld_task_gives_its_outcomes_and_no_text(tmp_path):
    sit(tmp_path, [write_private(tmp_path, withhold_text=True)])
    evaluate(tmp_path, [write_sums(tmp_path, 2)], "three")
    page = report(tmp_path)
    for text in (page.read_text("utf-8"), record(tmp_path)):
        assert "PRIVATE" not in text
        assert "The text of exam may not be republished" in text
    assert "What is 1 plus 1?" in embedded(page)["texts"]
    assert len(states(page)) == 5


def test_embedded_json_has_no_less_than_sign(tmp_path):
    reply = "</script><!-- \ud83d"
    evaluate(tmp_path, [write_sums(tmp_path, 1)], "<model>", say=reply)
    assert reply in embedded(report(tmp_path))["texts"]


def test_a_long_text_keeps_its_ends_and_says_so(tmp_path):
    evaluate(tmp_path, [write_sums(tmp_path, 1)], "only", say=f"start{'.' * LONGEST_TEXT}end")
    page = report(tmp_path)
    [reply] = (text for text in embedded(page)["texts"] if text.startswith("start"))
    assert "[… 8 characters left out …]" in reply
    assert reply.endswith("end")
    assert "1 text of over 4,000 characters lost the middle." in page.read_text("utf-8")


def test_a_choice_has_its_log_probabilities_and_the_references_text(tmp_path):
    evaluate(tmp_path, [write_choices(tmp_path, 4)], "only")
    data = embedded(report(tmp_path))
    document = data["documents"][3]
    assert data["texts"][document["reference"]] == "6"
    assert [data["texts"][i] for i in document["answers"][0]["options"]] == ["1. 6", "2. 7"]
    assert document["answers"][0]["logprobs"][0] == -0.1


def test_choices_that_are_in_the_prompt_are_shown_with_their_ending(tmp_path):
    rows = [{"n": 1, "gold": 0, "starts": ["It was Ann", "It was Bo"], "end": "who won."}]
    keys = {"doc_to_text": "gold", "doc_to_choice": "starts", "doc_to_target": "end"}
    evaluate(tmp_path, [write_task(tmp_path, rows, output_type="multiple_choice", **keys)], "only")
    data = embedded(report(tmp_path))
    assert data["texts"] == ["It was", "1. Ann who won.", "2. Bo who won."]


def test_a_metric_of_the_whole_task_leaves_no_document_unscored(holistic):
    page = report(holistic, "--tasks", "choices", "--metric", "ece", name="ece.html")
    assert {state for row in states(page) for state in row} == {"unmarked", None}


def test_a_document_that_a_run_lacks_is_not_counted_against_it(tmp_path):
    tasks = [write_sums(tmp_path, 3)]
    evaluate(tmp_path, tasks, "all")
    evaluate(tmp_path, tasks, "some", "--limit", 2)
    page = report(tmp_path)
    assert states(page)[2] == ["right", None]
    assert not any("disagree" in document for document in embedded(page)["documents"])


def test_a_full_page_keeps_the_rare_outcomes_and_says_what_it_left_out(hosted, monkeypatch):
    monkeypatch.setattr("lm_eval.report.samples.MOST_BYTES", 4000)
    page = report(hosted, name="cut.html")
    kept, text = states(page), page.read_text("utf-8")
    assert ["right", "unscored", "right"] in kept
    assert ["wrong", "wrong", "wrong"] in kept
    assert (
        f"the samples leave out {100 - len(kept)} of 100 documents (kept: 1 of 1 unscored" in text
    )
    assert "79.8%" in text


@pytest.mark.slow
def test_50_000_samples_make_a_page_that_can_be_mailed(tmp_path):
    evaluate(tmp_path, [write_sums(tmp_path, 1)], "only", say="word " * 60)
    [samples] = tmp_path.glob("runs/*/samples_*.jsonl")
    line = json.loads(samples.read_bytes())
    with samples.open("w") as file:
        for n in range(50_000):
            own = {"doc_id": n, "doc_hash": str(n), "resps": [[f"{n} {line['resps'][0][0]}"]]}
            print(json.dumps(line | own), file=file)
    page = report(tmp_path)
    assert page.stat().st_size < 16_000_000
    assert "of 50,000 documents" in page.read_text("utf-8")
