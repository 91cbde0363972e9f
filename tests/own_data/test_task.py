import json
from pathlib import Path

import pytest

from lm_eval.core.errors import UsageError
from lm_eval.core.records import Message
from lm_eval.data.columns import guess_roles
from lm_eval.data.tables import DataTable
from tests.own_data.saving import as_csv, as_lines, ask_file, docs_of, save, task_of
from tests.support import ask, read_results, read_samples, run_cli

EXAMPLES = Path(__file__).parents[2] / "examples"
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "2 + 2?"},
]
QUIZ = "question,A,B,C,answer\nSky?,red,blue,green,{}\nSnow?,white,black,,{}\n"


@pytest.mark.parametrize(
    ("header", "logged", "roles"),
    [
        ("q,a", False, "question=q,answer=a"),
        ("Query,Ground truth (EN),label", False, "question=Query,answer=Ground truth (EN)"),
        ("instruction,input,output", False, "question=instruction,context=input,answer=output"),
        ("input,output", True, "question=input,response=output"),
        ("input,output,expected", True, "question=input,answer=expected,response=output"),
        ("prompt,response", False, "question=prompt,response=response"),
        ("messages,prompt,ideal", False, "messages=messages,answer=ideal"),
        ("q,option 1,option 2,a", False, "question=q,choices=['option 1', 'option 2'],answer=a"),
        ("q,answer,answer 1,answer 2", False, "question=q,answer=answer"),
    ],
)
def test_columns_are_found_by_their_usual_names(header, logged, roles):
    found = guess_roles(DataTable(header.split(","), [], {}), {}, logged=logged)
    assert ",".join(f"{role}={name}" for role, name in found.items()) == roles


def test_the_column_of_labels_is_never_taken_for_the_reference():
    roles = guess_roles(
        DataTable(["q", "response", "Label"], [], {}), {}, logged=True, reserved=["label"]
    )
    assert "answer" not in roles


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("q,answer,ground_truth\nq,a,b", {}, "'answer' or 'ground_truth'.*--columns answer="),
        ("q,answer,answer\nq,a,b", {}, r"'answer' or 'answer \(2\)'"),
        ("q,answer\nq,a", {"columns": "answer=anser"}, "Did you mean 'answer'"),
        ("q,answer\nq,a", {"columns": "anser=answer"}, "role is one of"),
        ("q,truth\nq,a", {}, r"Add --judge, or .* answer=HEADER \('truth'\)"),
        ("q,a\nx,y", {"metrics": "blue"}, "Did you mean 'bleu'"),
        ("q,a\nx,y", {"metrics": "acc"}, "--metrics takes"),
        ("q,a\nx,y", {"model": "logged"}, "--columns response=HEADER"),
        (
            "q,response,Label\nq,Paris,good",
            {},
            "'Label' could hold the references, or your verdicts",
        ),
        ("q,response,correct\nq,Yes.,yes\nr,Paris,no", {}, "--judge_labels"),
        (QUIZ.format(1, 1), {}, "positions from 0 or positions from 1"),
        ("q,options,a\nq,x|y,0\nq,x|y,1\nq,x|y,2\nq,x|y,2", {}, "positions from"),
        ("q,options,a\nq,B|A,A", {}, "the choices' text or letters"),
        ("q,end0,end1,label\nq,x,y,0\nr,x,y,1", {}, r"'choices=end0\+end1'.*choices=none"),
        ("q,name 1,name 2,answer\nq,x,y,y", {}, "could hold the options"),
        ("q,endings,answer\nq,\"['x', 'y']\",B", {}, "'choices=endings'"),
        ("q,system,a\nq,Online shop,x", {}, "system prompts, or the names of systems"),
        (as_csv([["input", "context", "a"], [CHAT, "c", "x"]]), {}, "context=none"),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path, content, options, message):
    with pytest.raises(UsageError, match=message):
        task_of(save(tmp_path, content), **options)


def test_labels_are_references_if_responses_are_labels_or_the_user_says_so(tmp_path):
    path = save(tmp_path, "text,label,prediction\nq,spam,Spam.\nr,ham,spam\n")
    assert [doc["answer"] for doc in docs_of(path)] == ["spam", "ham"]
    path = save(tmp_path, "text,label,prediction\nq,spam,It is spam\n")
    assert docs_of(path, columns="answer=label")[0]["answer"] == "spam"


def test_lists_of_references_that_were_saved_as_text_are_pointed_out(tmp_path, capsys):
    path = save(tmp_path, as_csv([["q", "answers"], ["q", ["x", "y"]]]))
    assert "the text of a list" in run_cli(capsys, "run", "--model", "dummy", "--data", path).err


def test_named_columns_find_their_header_and_spare_ones_are_kept(tmp_path):
    path = save(tmp_path, "Titel;2024\nFrage;Lösung;answer;Thema\nWer?;Ich;x;A\n")
    assert docs_of(path, columns="question=frage,answer=LÖSUNG") == [
        {"question": "Wer?", "answer": "Ich", "answer (2)": "x", "Thema": "A"}
    ]


def test_replies_have_no_stop_and_1024_tokens(tmp_path):
    _, model = ask_file(save(tmp_path, as_csv()))
    generation = model.asked[0].generation
    assert (generation.stops, generation.max_tokens, generation.do_sample) == ((), 1024, False)


def test_more_metrics_are_added_to_the_defaults(tmp_path):
    path = save(tmp_path, "q,a\nq,it costs just 18 dollars")
    results, _ = ask_file(path, lambda r: "it costs just 18 dollars", metrics="BLEU,chrf,numeric")
    scores = {k: v for k, v in results["results"]["quiz"].items() if "," in k and "stderr" not in k}
    ones = ("exact_match", "normalized_match", "token_f1", "numeric_match")
    expected = {**{f"{name},none": 1 for name in ones}, "bleu,none": 100, "chrf,none": 100}
    assert scores == pytest.approx({"answer_match,none": 1, **expected})


def test_any_of_a_rows_references_counts(tmp_path):
    rows = [{"q": "1", "a": "x"}, {"Q": "2", "A ": ["y", "x"]}, {"q": "3", "a": []}]
    results, _ = ask_file(save(tmp_path, as_lines(rows), "quiz.jsonl"), lambda request: "x")
    assert results["results"]["quiz"]["sample_len"] == 2
    assert results["results"]["quiz"]["exact_match,none"] == 1


def test_a_judge_is_recommended_only_for_prose(tmp_path, capsys):
    def said(path):
        return run_cli(capsys, "run", "--model", "dummy", "--data", path).err

    assert "Add --judge" in said(EXAMPLES / "support.csv")
    short = said(save(tmp_path, as_csv()))
    assert "--judge" not in short
    assert "quiz.csv: 7 rows. Columns: question 'question'; answer 'answer'." in short


@pytest.mark.parametrize("answers", [("B", "a"), ("blue", "White"), (1, 0), ("(B)", "A.")])
def test_the_right_choice_may_be_named_in_any_way(tmp_path, answers):
    path = save(tmp_path, QUIZ.format(*answers))
    results, model = ask_file(path, lambda request: -1.0 - (request.continuation != " B"))
    assert [(request.prompt, request.continuation) for request in model.asked[3:]] == [
        ("Snow?\nA. white\nB. black\nAnswer:", letter) for letter in (" A", " B")
    ]
    assert [sample["acc"] for sample in results["samples"]["quiz"]] == [1, 0]


@pytest.mark.parametrize(
    "form", ["op{}", "Antwort {}", "选项{}", "{}_text", "Option ({})", "sol{n}", "option {} (EN)"]
)
def test_options_are_found_under_any_name(tmp_path, form):
    header = ",".join(form.format(letter, n=n) for n, letter in enumerate("abc", 1))
    path = save(tmp_path, QUIZ.replace("A,B,C", header).format("B", "A"))
    _, model = ask_file(path)
    assert model.prompts[0] == "Sky?\nA. red\nB. blue\nC. green\nAnswer:"


def test_a_series_that_the_answers_dont_name_is_listed_and_not_sent(tmp_path, capsys):
    path = save(tmp_path, "q,note 1,note 2,answer\nSky?,easy,old,blue\n")
    assert ask_file(path)[1].prompts == ["Sky?"]
    said = run_cli(capsys, "run", "--model", "dummy", "--data", path).err
    assert "Other columns: 'note 1', 'note 2'." in said


@pytest.mark.parametrize("header", ["system", "System prompt"])
def test_a_rows_system_prompt_is_sent(tmp_path, header):
    rows = [
        {header: "Say {{little}}.", "query": "Hi", "answer": "x"},
        {"query": "Yo", "answer": "x"},
    ]
    _, model = ask_file(save(tmp_path, as_lines(rows), "quiz.jsonl"))
    assert model.prompts == [
        (Message("system", "Say {{little}}."), Message("user", "Hi")),
        (Message("user", "Yo"),),
    ]


def test_the_name_of_a_system_is_no_prompt(tmp_path):
    path = save(tmp_path, "q,system,a\nq,billing-v2,x\n")
    assert docs_of(path) == [{"question": "q", "answer": "x", "system": "billing-v2"}]


@pytest.mark.parametrize(
    "rows",
    [
        [{"input": CHAT, "target": "4"}, {"input": [CHAT[1]], "target": "5"}],
        [{"input": json.dumps(CHAT), "target": "4"}, {"input": "Hi", "target": "5"}],
        [{"messages": CHAT, "answer": "4"}, {"query": "Hi", "answer": "5"}],
        [{"messages": CHAT, "prompt": "2 + 2?", "ideal": "4"}, {"prompt": "Hi", "gold": "5"}],
        [{"messages": [*CHAT, {"role": "assistant", "content": "4"}]}, {"q": "Hi", "answer": "5"}],
    ],
)
def test_each_row_is_asked_in_its_own_form(tmp_path, rows):
    results, model = ask_file(save(tmp_path, as_lines(rows), "quiz.jsonl"))
    assert model.prompts == [tuple(Message(**turn) for turn in CHAT), (Message("user", "Hi"),)]
    assert [sample["target"] for sample in results["samples"]["quiz"]] == ["4", "5"]


@pytest.mark.parametrize("columns", ["", "question=query+input,answer=answer+expected"])
def test_rows_may_have_different_names_for_one_thing(tmp_path, columns):
    rows = [{"query": "q", "answer": "x"}, {"input": "r", "expected": "y"}]
    docs = docs_of(save(tmp_path, as_lines(rows), "quiz.jsonl"), columns=columns)
    assert docs == [{"question": "q", "answer": "x"}, {"question": "r", "answer": "y"}]


def test_choices_may_share_a_cell(tmp_path):
    rows = [["q", "choices", "a"], ["1", '["x", "y"]', 2], ["2", "x | y", 1], ["3", "x", 1]]
    docs = docs_of(save(tmp_path, as_csv(rows)))
    assert [(doc["choices"], doc["answer"]) for doc in docs] == [(["x", "y"], a) for a in "BA"]


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_messages_are_sent_as_a_conversation(tmp_path, spell):
    path = save(
        tmp_path, as_csv([["messages", "answer"], [spell(CHAT), "4"], [spell(CHAT)[:40], "4"]])
    )
    results, model = ask_file(path, lambda request: "4")
    assert model.prompts == [tuple(Message(**turn) for turn in CHAT)]
    assert results["results"]["quiz"]["exact_match,none"] == 1


def test_a_conversations_last_reply_is_the_reference_and_is_never_sent(tmp_path):
    rows = [{"messages": [*CHAT, {"role": "assistant", "content": "4"}]}]
    results, model = ask_file(save(tmp_path, as_lines(rows), "quiz.jsonl"), lambda request: "4")
    assert model.prompts == [tuple(Message(**turn) for turn in CHAT)]
    assert results["results"]["quiz"]["exact_match,none"] == 1


def test_logged_answers_are_scored_without_a_model(tmp_path, capsys):
    path = save(tmp_path, 'q,a,response\nq,x,x\nq,x,y\nr,"x\n\ny","x\n\ny"\ns,x,\n')
    outcome = run_cli(capsys, "run", "--data", path, "-o", tmp_path)
    assert outcome.status == 0
    assert "1 reply empty" in outcome.err
    assert "greedy" not in outcome.err  # nobody knows how they were decoded
    assert [sample["exact_match"] for sample in read_samples(tmp_path, "quiz")] == [1, 0, 1, 0]
    run_cli(capsys, "run", "--data", path, "--model", "dummy", "-o", tmp_path)
    assert read_samples(tmp_path, "quiz")[0]["resps"] == [["lol"]]


def test_logged_letters_are_scored_as_choices(tmp_path, capsys):
    path = save(tmp_path, "q,options,a,response\nq,x|y,y,The answer is B\nr,x|y,y,A\n")
    run_cli(capsys, "run", "--data", path, "-o", tmp_path)
    assert read_results(tmp_path)["results"]["quiz"]["letter_acc,none"] == 0.5


@pytest.mark.parametrize("more", [["--repeats", "2"], ["--perturb", "typos"]])
def test_a_log_cannot_answer_twice(capsys, more):
    outcome = run_cli(capsys, "run", "--data", EXAMPLES / "support_log.csv", *more)
    assert outcome.status == 2


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("my quiz.csv", as_csv(delimiter=";"), {"metrics": "chrf"}),
        ("2024.csv", 'No,"On: {x}",context\nq,a,c\nr,b,\n', {"columns": "question=No,answer=on x"}),
        ("quiz.csv", QUIZ.format("B", "A"), {}),
        ("quiz.jsonl", as_lines([{"messages": CHAT, "answer": 4}]), {}),
        (
            "quiz.jsonl",
            as_lines([{"input": CHAT, "a": 4}, {"q": "?", "system": "Hi!", "a": 4}]),
            {},
        ),
    ],
)
def test_init_writes_the_task_of_data(tmp_path, capsys, name, content, options):
    path = save(tmp_path, content, name)
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    assert run_cli(capsys, "init", path, *flags).status == 0
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    task = (moved / name).with_suffix(".yaml")

    def script(request):
        return "4" if request.generation else -float(ord(request.continuation[-1]))

    written, direct = ask(str(task), script), ask_file(moved / name, script, **options)
    assert written[1].prompts == direct[1].prompts
    for key in ("results", "task_hashes"):
        assert written[0][key] == direct[0][key]
    assert run_cli(capsys, "validate", "--tasks", task).status == 0
    assert "\n# " in task.read_text()


def test_init_never_overwrites(tmp_path, capsys):
    task = save(tmp_path, "mine", "quiz.yaml")
    outcome = run_cli(capsys, "init", save(tmp_path, as_csv()))
    assert (outcome.status, task.read_text()) == (2, "mine")
    assert "--output_path" in outcome.err


def test_a_rescoring_keeps_the_record_of_the_file_that_was_read(tmp_path, capsys):
    path = save(tmp_path, "q,a\nq,wrong\nr,lol\n")

    def outcome(*command):
        assert run_cli(capsys, *command, "-o", tmp_path).status == 0
        results = read_results(tmp_path)
        record = results["configs"]["quiz"]["metadata"]["data_file"]
        return results["results"]["quiz"]["exact_match,none"], record["sha256"]

    first = outcome("run", "--model", "dummy", "--data", path, "--name", "first")
    save(tmp_path, "q,a\nq,lol\nr,lol\n")
    assert outcome("rescore", "first") == first
    score, digest = outcome("rescore", "first", "--reload_data")
    assert (first[0], score) == (0.5, 1)
    assert digest != first[1]


def test_lists_that_numpy_printed_are_read_item_by_item(tmp_path):
    import datasets

    choices = [["it's", 'a "b" c', "x' 'y", "long " * 20 + "end"], ["p", "q"]]
    rows = {"question": ["1", "2"], "choices": choices, "answer": ["C", "B"]}
    datasets.Dataset.from_dict(rows).to_csv(tmp_path / "quiz.csv")
    assert [doc["choices"] for doc in docs_of(tmp_path / "quiz.csv")] == choices
    datasets.Dataset.from_list([{"messages": CHAT, "answer": "4"}]).to_csv(tmp_path / "chat.csv")
    assert docs_of(tmp_path / "chat.csv")[0]["messages"] == CHAT
