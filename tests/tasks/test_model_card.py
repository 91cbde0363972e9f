"""The benchmarks of model cards, on model-written rows in their real columns."""

import json
from io import BytesIO

import pytest
from PIL import Image

from lm_eval.data import downloads
from lm_eval.judging.figures import Judged
from lm_eval.models.generation import REASONING_BUDGET
from lm_eval.task.index import TaskIndex
from lm_eval.task.selection import select
from lm_eval.tasks.arena_hard import battles
from lm_eval.tasks.mmlu_redux import questions as redux
from lm_eval.tasks.mmmlu.letters import LastLetter
from lm_eval.tasks.mmmu import questions as mmmu
from lm_eval.tasks.reasoning.stated_answers import score_value
from lm_eval.tasks.simpleqa import grading
from tests.models.remote.server import serve as serve_api
from tests.support import read_results, run_cli
from tests.tasks.scripted_run import run, serve

ROOTS = r"\frac{1+\sqrt{5}}{2}, \frac{1-\sqrt{5}}{2}"
GRADUATE = {"question": "1 + 1?", "options": list("3456789012"), "answer_letter": "J"}


def first_request(outcome, task):
    return outcome["samples"][task][0]["arguments"][0]


def test_hmmt_compares_a_list_in_any_order(monkeypatch, tmp_path):
    serve(monkeypatch, tmp_path, "MathArena/hmmt_feb_2025", [{"problem": "x?", "answer": ROOTS}])
    boxes = ROOTS, r"\frac{1\pm\sqrt5}{2}", ", ".join(ROOTS.split(", ")[::-1]), ROOTS.split(",")[0]
    outcome = run("hmmt_feb_2025", [rf"\boxed{{{box}}}" for box in boxes])
    assert outcome["results"]["hmmt_feb_2025"]["exact_match,last-answer"] == 0.75
    prompt, _ = first_request(outcome, "hmmt_feb_2025")
    assert prompt == "<user>Put your final answer within \\boxed{}.\n\nx?"


@pytest.mark.parametrize(
    ("gold", "answer", "right"),
    [
        (r"1-\frac{2}{\pi}", r"1-\frac2\pi", 1),
        (r"\frac{1+\sqrt{5}}{2}", r"\frac{1\pm\sqrt{5}}{2}", 0),
        (r"\frac{1\pm\sqrt{5}}{2}", ROOTS, 1),
        ("3", r"\pm 3", 0),
    ],
)
def test_short_forms_have_their_value(gold, answer, right):
    assert score_value({"a": gold}, [answer], column="a") == {"exact_match": right}


def test_the_groups_share_their_settings_and_the_plain_one_needs_nothing():
    tasks = {
        group: [spec.settings.values for spec in select([group], TaskIndex()).tasks.values()]
        for group in ("model_card", "model_card_full")
    }
    usual = {"until": [], "max_gen_toks": 32768, "do_sample": True, "temperature": 0.6}
    for task in tasks["model_card_full"]:
        assert task["generation_kwargs"] == {**usual, "top_p": 0.95}
    for task in tasks["model_card"]:
        assert not (task.get("unsafe_code") or "gpqa_diamond" in task["task"])
        assert not any("rubric" in metric for metric in task["metric_list"])
    by_name = {task["task"]: task for task in tasks["model_card_full"]}
    assert (len(tasks["model_card"]), len(by_name)) == (9, 16)
    assert by_name["hmmt_feb_2025"]["repeats"] == 64
    assert by_name["livecodebench_v6"]["metadata"]["start_date"] == "2025-02-01"


def test_supergpqa_is_scored_by_difficulty(monkeypatch, tmp_path):
    rows = [
        {**GRADUATE, "difficulty": level, "answer_letter": letter}
        for level, letter in (("easy", "J"), ("hard", "J"), ("hard", "A"), ("middle", "A"))
    ]
    serve(monkeypatch, tmp_path, "m-a-p/SuperGPQA", rows)
    outcome = run("supergpqa", ["Answer: A\nNo, wait.\n**Answer: J**"])
    scores = outcome["results"]["supergpqa"]
    parts = "", "_easy", "_middle", "_hard"
    assert [scores[f"exact_match{part},last-answer"] for part in parts] == [0.5, 1, 0, 0.5]
    assert "or J.\n\n1 + 1?\nA) 3\nB) 4\n" in first_request(outcome, "supergpqa")[0]


def test_mmlu_redux_keeps_the_sound_questions_of_every_subject(monkeypatch):
    row = {"question": "1 + 1?", "choices": list("0123"), "answer": 2}
    rows = [{**row, "error_type": kind} for kind in ("ok", "wrong_groundtruth", "expert")]
    monkeypatch.setattr(redux.DataLoader, "load", lambda *_: {"test": rows})
    outcome = run("mmlu_redux", ["Answer: C"])
    assert outcome["results"]["mmlu_redux"]["exact_match,last-answer"] == 1
    subjects = [sample["doc"]["subject"] for sample in outcome["samples"]["mmlu_redux"]]
    assert len(subjects) == len(set(subjects)) == 57


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Antwort: A\nNein.\nAntwort: C", "C"),
        ("الإجابة النهائية: ج", "C"),
        ("الإجابة: بسبب ذلك", "[invalid]"),
        ("উত্তরঃ ব", "B"),
        ("উত্তর: বিড়াল", "[invalid]"),
        ("答え：Ｄ", "D"),
        ("**Ìdáhùn:** $B$", "B"),
        ("Answer:\u200b\u200b D", "D"),
        ("Answer: Because it is", "[invalid]"),
    ],
)
def test_mmmlu_reads_translated_answers(reply, letter):
    assert LastLetter().filter_reply(reply, dict.fromkeys("ABCD", "x")) == letter


def test_mmmlu_takes_its_language(monkeypatch, tmp_path):
    row = {"Question": "1 + 1?", "A": "eins", "B": "zwei", "C": "drei", "D": "vier", "Answer": "B"}
    serve(monkeypatch, tmp_path, "openai/MMMLU", [row], config="DE_DE")
    outcome = run("mmmlu_chat_de_de", ["Antwort: B"])
    assert outcome["results"]["mmmlu_chat_de_de"]["exact_match,last-answer"] == 1
    prompt, _ = first_request(outcome, "mmmlu_chat_de_de")
    assert prompt.endswith("answering.\n\n1 + 1?\n\nA) eins\nB) zwei\nC) drei\nD) vier")


def test_longbench_v2_is_scored_by_difficulty_and_length(monkeypatch, tmp_path):
    row = {"context": " Text\n", "question": "Who?", **{f"choice_{x}": "Anne" + x for x in "ABCD"}}
    rows = [
        {**row, "answer": "B", "difficulty": "easy", "length": "long"},
        {**row, "answer": "C", "difficulty": "hard", "length": "long"},
    ]
    serve(monkeypatch, tmp_path, "THUDM/LongBench-v2", rows)
    outcome = run("longbench_v2", ["The correct answer is (B)."])
    scores = outcome["results"]["longbench_v2"]
    parts = "", "_easy", "_hard", "_long"
    assert [scores[f"exact_match{part},last-answer"] for part in parts] == [0.5, 1, 0, 0.5]
    prompt, settings = first_request(outcome, "longbench_v2")
    assert "\n\n<text>\nText\n</text>\n\n" in prompt
    assert settings["max_gen_toks"] >= REASONING_BUDGET


@pytest.mark.parametrize(
    ("reply", "right", "with_guesses"),
    [
        ("B. $7", 1, 1),
        ("**B**", 1, 1),
        ("The answer is (B), since (A) is too low.", 1, 1),
        ("It costs $7.", 1, 1),
        ("It costs $7.50 or $70.", 0, 0.25),
        ("(C)", 0, 0),
        ("", 0, 0.25),
    ],
)
def test_mmmu_never_guesses(reply, right, with_guesses):
    doc = {"question_type": "multiple-choice", "options": "['$6', '$7', '$8', '$9']", "answer": "B"}
    values = mmmu.score(doc, [reply])
    assert (values["acc"], values["acc_with_guesses"]) == (right, with_guesses)


@pytest.mark.parametrize(
    ("answer", "reply", "right"),
    [
        ("['22/7', 'pi']", "About 3.143", 1),
        ("['Oslo', 'Norway']", "**Answer:**\nnorway.", 1),
        ("1000", "The answer is $1,000.\nThat is 2 a day.", 1),
        ("1000", "1000 * 12 / 500 = 24", 0),
        ("12", "It is 12 at first.\nThen it is 13.", 0),
        ("A", "It is a loop.", 0),
        ("B", "Step b", 1),
        ("ion", "A solution", 0),
        ("3", "", 0),
    ],
)
def test_mmmu_seeks_an_open_answer_in_the_conclusion(answer, reply, right):
    assert mmmu.score({"question_type": "open", "answer": answer}, [reply])["acc"] == right


def test_mmmu_shows_each_image_where_it_is_mentioned():
    doc = {"question": "Is <image 2> in <image 1>?", "options": "['<image 2>', 'No']"}
    doc |= {"question_type": "multiple-choice", "image_1": "one", "image_2": "two"}
    assert mmmu.prompt(doc).startswith("Is <image> in <image>?\n(A) <image>\n(B) No\n\nAnswer")
    assert mmmu.images(doc) == ["two", "one", "two"]


def test_mmmu_sends_the_images_of_every_subject(monkeypatch, tmp_path, capsys):
    import datasets

    picture = BytesIO()
    Image.new("RGB", (4, 4)).save(picture, "PNG")
    row = {"question": "<image 1> Sides?", "question_type": "open", "answer": "4", "options": "[]"}
    rows = datasets.Dataset.from_list([{**row, "image_1": {"bytes": picture.getvalue()}}])
    rows = rows.cast_column("image_1", datasets.Image())
    monkeypatch.setattr(mmmu.DataLoader, "load", lambda *_: {"validation": rows})
    scores, calls = run_on_api(capsys, tmp_path, "mmmu", lambda call: "4")
    assert (scores["acc,none"], scores["sample_len"]) == (1, 30)
    assert calls[0].body["messages"][0]["content"][0]["type"] == "image_url"


def run_on_api(capsys, folder, task, respond, *, judged=False, status=0):
    with serve_api(respond) as server:
        model, judge = (f"model={name},base_url={server.url}" for name in ("m", "judge"))
        options = ("--judge", "api", "--judge_args", judge) if judged else ()
        output = folder / "out"
        outcome = run_cli(
            capsys, "run", "-M", "api", "-a", model, "-t", task, "-o", output, *options
        )
    assert outcome.status == status, outcome.err
    calls = [call for call in server.calls if call.prompts != ["Say OK."]]
    return read_results(output)["results"][task], calls


def serve_files(monkeypatch, folder, texts):
    """Stand in for downloads, by their addresses."""
    for url, text in texts.items():
        path = folder / downloads.mirror_path(url)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(folder))
    monkeypatch.setattr(downloads, "_check_hash", lambda *_: None)


@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("A", "correct"),
        ("CORRECT", "correct"),
        ("**B: INCORRECT**", "incorrect"),
        ("Grade: NOT ATTEMPTED.", "not_attempted"),
        ("A: INCORRECT", None),
        ("A hard one", None),
        ("", None),
    ],
)
def test_simpleqa_reads_a_letter_or_a_word(reply, grade):
    assert (grading.read_grade(reply) or {}).get("grade") == grade


def test_simpleqa_tells_three_grades_apart(monkeypatch, tmp_path, capsys):
    grades = {"right": "A", "also right": "CORRECT", "wrong": "B", "unsure": "C", "blank": None}
    files = {
        grading._QUESTIONS[0]: "problem,answer\n" + "".join(f"{name},007\n" for name in grades),
        grading._GRADER[0]: 'GRADER_TEMPLATE = """\n{question}|{target}|{predicted_answer}\n"""',
    }
    serve_files(monkeypatch, tmp_path, files)

    def respond(call):
        if "|" in call.prompt:
            return grades[call.prompt.removesuffix("|007|Bond")]
        return " " if call.prompt == "blank" else "Bond"

    scores, _ = run_on_api(capsys, tmp_path, "simpleqa", respond, judged=True)
    expected = {"correct": 0.4, "incorrect": 0.2, "not_attempted": 0.4}
    expected |= {"correct_given_attempted": 2 / 3, "f_score": 0.5}
    assert {name: scores[f"{name},none"] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reply", "as_a"),
    [
        ("[[A=B]] at first, but [[A>>B]]", ("win", 3, 3)),
        ("[[b>a]], as in x[A]", ("loss", 1, 0)),
        ("[B<A]", ("win", 1, 1)),
        ("[[A<<B]]", ("loss", 3, 0)),
        ("[[B=A]]", ("tie", 1, 0.5)),
        ("[[A>A]] [[A]]", ()),
    ],
)
def test_arena_hard_reads_the_last_label(reply, as_a):
    assert tuple((battles.read_verdict(reply, "A") or {}).values()) == as_a


def run_arena_hard(monkeypatch, tmp_path, capsys, labels, status=0):
    """`labels` has each prompt's verdicts with the reply shown first, and second."""
    rows = [{"uid": uid, "prompt": uid, "category": "hard_prompt"} for uid in labels]
    answers = [{"uid": uid, "messages": [{"content": {"answer": "Old"}}]} for uid in labels]
    files = {
        battles._QUESTIONS: "\n".join(map(json.dumps, [*rows, {"category": "creative_writing"}])),
        battles._BASELINES["hard_prompt"]: "\n".join(map(json.dumps, answers)),
        battles._JUDGE: 'HARD = "Hard [[A=B]]"\nALL = {"creative": "Creative [[A=B]]"}',
    }
    serve_files(monkeypatch, tmp_path, {f"{battles._REPOSITORY}/{k}": v for k, v in files.items()})

    def respond(call):
        if call.body["model"] != "judge" or call.prompt == "Say OK.":
            return "New"
        system, prompt, *_ = (message["content"] for message in call.body["messages"])
        assert system == "Hard [[A=B]]"
        return f"[[{labels[prompt.splitlines()[1]][prompt.index('Old') < prompt.index('New')]}]]"

    return run_on_api(capsys, tmp_path, "arena_hard_v2", respond, judged=True, status=status)[0]


def test_arena_hard_weighs_clear_wins_in_both_orders(monkeypatch, tmp_path, capsys):
    # 4 of 4 games, 1.5 of 2, 0 of 6, and no verdict.
    labels = {"p": ("A>>B", "B>A"), "q": ("A=B", "B>A"), "r": ("B>>A", "A>>B"), "s": ("?", "B>>A")}
    scores = run_arena_hard(monkeypatch, tmp_path, capsys, labels, status=3)
    assert scores["win_rate,none"] == pytest.approx(5.5 / 12)
    assert (scores["wins_as_a,none"], scores["wins_as_b,none"]) == (0.5, 0.75)


def test_arena_hard_is_ranked_by_its_win_rate(monkeypatch, tmp_path, capsys):
    # One wins whenever it is shown first, but only a quarter of its games.
    verdicts = {"first": ("A>B", "A>>B"), "second": ("B>A", "B>>A")}
    for name, pair in verdicts.items():
        run_arena_hard(monkeypatch, tmp_path / name, capsys, dict.fromkeys("pqr", pair))
    monkeypatch.chdir(tmp_path)  # where `report` saves its page
    for command in ("compare", "report"):
        outcome = run_cli(capsys, command, *(tmp_path / name / "out" for name in verdicts))
        assert "the best win_rate on arena_hard_v2, 0.7500" in outcome.out


def test_arena_hard_has_no_win_rate_from_one_order():
    figures = battles.summarise([Judged({}, 1.0, {"games": 1, "points": 1})])
    assert isinstance(figures["win_rate"], str)
