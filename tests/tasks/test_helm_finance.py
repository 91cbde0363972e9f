"""The rows written here are model-written, and have only the real data's columns."""

import hashlib
import json

import pytest

from lm_eval.config.functions import import_file
from lm_eval.data.downloads import mirror_path
from lm_eval.task.index import BUNDLED
from tests.judging.bench import Bench, text_of
from tests.support import ask

programs, sources = (
    import_file(BUNDLED / "helm_finance" / f"{name}.py") for name in ("programs", "sources")
)
TABLE = [["", "2020", "2021"], ["sales", "$ 1,200", "-200 ( 200 )"], ["rate", "5%", "7%"]]
GROWTH = "subtract(250, 200), divide(#0, 200)"


@pytest.mark.parametrize(
    ("program", "result", "reply", "scores"),
    [
        (GROWTH, 0.25, f" {GROWTH}\n", (1, 1)),
        (GROWTH, 0.25, "subtract(200, 250), divide(#0, 200)", (0, 0)),
        (GROWTH, 0.25, "divide(250, 200), subtract(#0, const_1)", (0, 1)),
        (GROWTH, 0.25, "divide(250, 200), divide(200, 200), subtract(#0, #1)", (1, 1)),
        (GROWTH, 0.25, "divide(subtract(250, 200), 200)", (0, 0)),
        (GROWTH, 0.25, f"It is {GROWTH}", (0, 0)),
        (GROWTH, 0.25, "subtract(250, 200), divide(#1, 200)", (0, 0)),
        (GROWTH, 0.25, "subtract(200, 200), divide(250, #0)", (0, 0)),
        (GROWTH, 0.25, "exp(250, 250), exp(#0, #0)", (0, 0)),
        (GROWTH, 0.25, "exp(-1, 0.5)", (0, 0)),
        (GROWTH, 0.25, "", (0, 0)),
        ("add(2, 3)", 5, "add(3, 2)", (1, 1)),
        ("add(2, 2)", 4, "multiply(2, 2)", (0, 1)),
        ("divide(1, 3)", 0.33333, "divide(1, 3)", (1, 1)),
        ("multiply(1000, 5%)", 50, "multiply(1,000, 0.05)", (0, 1)),
        ("multiply(4, const_m1)", -4, "multiply(const_m1, 4)", (1, 1)),
        ("greater(3, 2)", "yes", "greater(3, 2)", (1, 1)),
        ("greater(3, 2)", "yes", "greater(2, 3)", (0, 0)),
        ("greater(3, 2)", "yes", "subtract(3, 2)", (0, 0)),
        ("table_sum(sales, none)", 1000, "table_sum(sales, none)", (1, 1)),
        ("table_average(rate, none)", 0.06, "table_max(rate, none)", (0, 0)),
        ("table_average(rate, none)", 0.06, "add(5%, 7%), divide(#0, const_2)", (0, 1)),
    ],
)
def test_a_program_is_scored_by_its_formula_and_by_its_result(program, result, reply, scores):
    found = programs.score({"table": TABLE, "program": program, "result": str(result)}, [reply])
    assert (found["program_accuracy"], found["execution_accuracy"]) == scores


@pytest.fixture
def rows(tmp_path, monkeypatch):
    def put(url, text, name=None):
        path = tmp_path / mirror_path(url)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        if name:
            monkeypatch.setitem(sources.SHA256, name, hashlib.sha256(text.encode()).hexdigest())

    report = {"id": "x", "pre_text": ["Up.", "Far."], "post_text": ["End."], "table": [["a", "1"]]}
    for split, count in (("train", 6), ("test", 2)):
        asked = ({"question": f"{split} {i}?", "exe_ans": i + 1} for i in range(count))
        reports = [
            {**report, "qa": {**qa, "program": f"add({i}, 1)"}} for i, qa in enumerate(asked)
        ]
        put(sources.FIN_QA_URL.format(split), json.dumps(reports))
        lines = (f'"Lost, {i}",{"Lost_card" if i else "age_limit"}\n' for i in range(2 * count))
        text = "text,category\n" + "".join(lines)
        put(sources.BANKING77_URL.format(split), text, f"banking77_{split}")
    questions = (
        {"financebench_id": i, "question": f"Sales {i}?", "answer": f"${i}.00"}
        | {"evidence": [{"evidence_text_full_page": "A page."}]}
        for i in range(14)
    )
    put(sources.FINANCEBENCH_URL, "\n".join(map(json.dumps, questions)), "financebench")
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    sources._numbered_labels.cache_clear()


def test_the_suite_is_the_mean_of_its_three_scenarios(rows, monkeypatch):
    verdicts = iter(["correct", "incorrect", "refusal", "incorrect"])
    judge = Bench(monkeypatch).seat("judge", lambda prompt: f"VERDICT: {next(verdicts)}")
    replies = {"Program:": " add(1, 0)", "Label:": " lost_card.", "Answer:": " Plenty."}
    results, model = ask("helm_finance", lambda r: replies[r.prompt.split()[-1]], judge=["judge"])
    columns = results["suites"]["helm_finance"]["columns"]
    assert [results["results"][task][key] for task, key in columns.items()] == [0.5, 0.25, 0.75]
    assert results["results"]["helm_finance"]["mean_score,none"] == 0.5

    prompts = {prompt.split()[-1]: prompt for prompt in model.prompts}
    assert [prompt.count(f"\n{cue}") for cue, prompt in prompts.items()] == [6, 6, 6]
    page = 'Pre-table text: Up.\nFar.\nTable: [["a", "1"]]\nPost-table text: End.\nQuestion: test'
    assert f")\n\n{page}" in prompts["Program:"]
    assert "Possible labels:\n1. Lost_card\n2. age_limit\n\nLost, " in prompts["Label:"]
    assert ".00\n\n###\n\nEvidence: A page.\nQuestion: Sales" in prompts["Answer:"]
    shown = text_of(judge.asked[0])
    assert "Plenty." in shown and "Expert's answer: $" in shown and "A page." not in shown
