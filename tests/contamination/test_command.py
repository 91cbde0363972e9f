import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
from xopen import xopen

from tests.contamination.test_ngrams import sentence
from tests.support import read_results, run_cli, write_task

# `dummy` says lol, so it gets the first three right.
ROWS = [
    {"q": sentence(i, 8), "note": sentence(-i - 1), "a": "lol" if i < 3 else "x"} for i in range(6)
]
PLANTED = [sentence("filler"), ROWS[0]["q"].upper(), ROWS[1]["q"].replace(" ", "\n\t")]


@pytest.fixture
def check(tmp_path, capsys):
    def run(*arguments, **keys):
        task = write_task(tmp_path, ROWS, **{"doc_to_text": "Question: {{q}}\nAnswer:", **keys})
        marks = tmp_path / "marks.json"
        named = () if "--run" in arguments else ("--tasks", task)
        outcome = run_cli(capsys, "contamination", *arguments, *named, "-o", marks)
        outcome.marks = json.loads(marks.read_bytes()) if marks.exists() else None
        return outcome

    return run


def write_corpus(path):
    rows = [{"id": 10**30, "messages": [{"content": text}]} for text in PLANTED]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([r | {"id": 1} for r in rows]), path)
        return path
    lines = "".join(json.dumps(row) + "\r\n" for row in rows)
    text = {"txt": " ".join(PLANTED), "json": json.dumps(rows, indent=1), "jsonl": lines}
    with xopen(path, "wb", threads=0) as file:
        file.write(text[path.name.split(".")[1].lower()].encode("utf-8-sig"))
    return path


@pytest.mark.parametrize(
    "name", ["c.txt", "c.TXT.gz", "c.jsonl", "c.jsonl.zst", "c.json.xz", "c.jsonl.bz2", "c.parquet"]
)
def test_planted_rows_are_found_without_the_tasks_template(tmp_path, check, name):
    corpus = write_corpus(tmp_path / name)

    assert check(corpus).marks["tasks"]["toy"] == {
        "overlapping": {"0": str(corpus), "1": str(corpus)},
        "clean": [2, 3, 4, 5],
        "too_short": [],
    }


def test_a_run_is_scored_on_its_clean_documents_which_can_be_run_alone(tmp_path, check, capsys):
    task, clean = write_task(tmp_path, ROWS), tmp_path / "clean.json"
    run_cli(capsys, "run", "--model", "dummy", "--tasks", task, "--name", "first")
    outcome = check(write_corpus(tmp_path / "c.txt"), "--run", "first", "--clean_samples", clean)
    again = ("--samples", clean, "-o", tmp_path / "out")
    run_cli(capsys, "run", "--model", "dummy", "--tasks", task, *again)

    [score] = outcome.marks["scores"]
    assert (score["whole"], score["clean"]["score"], score["overlapping"]["score"]) == (
        0.5,
        0.25,
        1,
    )
    assert "0.2500 (0.0456 to 0.6994)" in outcome.out
    assert read_results(tmp_path / "out")["results"]["toy"]["exact_match,none"] == 0.25


@pytest.mark.parametrize("query", ["note", "{{note}}"])
def test_a_tasks_own_query_is_looked_for(tmp_path, check, query):
    (corpus := tmp_path / "c.txt").write_text(ROWS[0]["q"] + ROWS[4]["note"])
    outcome = check(corpus, should_decontaminate=True, doc_to_decontamination_query=query)

    assert list(outcome.marks["tasks"]["toy"]["overlapping"]) == ["4"]


def test_a_question_is_looked_for_though_a_choice_is_longer(tmp_path, capsys):
    rows = [{"q": sentence(0, 8), "options": [sentence(1), sentence(2)], "a": "A"}]
    task = write_task(tmp_path, rows, doc_to_text="{{q}} {{options | join(' or ')}}?")
    (corpus := tmp_path / "c.txt").write_text(rows[0]["q"])

    assert "100.0%" in run_cli(capsys, "contamination", corpus, "--tasks", task).out


@pytest.mark.parametrize(
    "form", ["{q},{0},{1},b", '"{q}", "physics", ["{0}", "{1}"]', "Question: {q}\nA. {0}\nB. {1}"]
)
def test_a_short_question_is_found_with_its_choices(tmp_path, capsys, form):
    options = ["the air that vibrates", "light from the sun"]
    rows = [{"q": "What is sound?", "topic": "physics", "options": options, "a": "A"}]
    text = "Question: {{q}}\nA. {{options[0]}}\nB. {{options[1]}}"
    task = write_task(tmp_path, rows, doc_to_text=text)
    (corpus := tmp_path / "c.txt").write_text(form.format(*options, **rows[0]))

    assert "100.0%" in run_cli(capsys, "contamination", corpus, "--tasks", task).out


def test_a_template_does_not_make_a_short_question_pass_for_checked(tmp_path, capsys):
    task = write_task(
        tmp_path, [{"q": "Why?", "a": "x"}], doc_to_text="Answer this question about science: {{q}}"
    )
    (corpus := tmp_path / "c.txt").write_text("Why?")
    run_cli(capsys, "contamination", corpus, "--tasks", task, "-o", tmp_path / "o.json")

    assert json.loads((tmp_path / "o.json").read_text())["tasks"]["toy"]["too_short"] == [0]


def test_a_sentence_whose_blank_is_filled_in_is_found_as_the_data_has_it(tmp_path, capsys):
    rows = [{"q": f"{sentence(0, 7)} _ {sentence(1, 3)}", "a": "lol"}]
    task = write_task(tmp_path, rows, doc_to_text="{{q.split('_')[0]}}Maria")
    (corpus := tmp_path / "c.txt").write_text(rows[0]["q"])

    assert "100.0%" in run_cli(capsys, "contamination", corpus, "--tasks", task).out


def test_an_estimate_is_not_given_as_the_whole_score(tmp_path, check, capsys):
    task = write_task(tmp_path, ROWS * 20, "many")
    run_cli(capsys, "run", "--model", "dummy", "--tasks", task, "--margin", 0.4, "--name", "part")
    outcome = check(write_corpus(tmp_path / "c.txt"), "--run", "part")

    assert (outcome.status, outcome.marks) == (2, None)
    assert "stopped early" in outcome.err


def test_linked_folders_are_searched(tmp_path, check):
    for name in ("corpus", "elsewhere"):
        (tmp_path / name).mkdir()
    write_corpus(tmp_path / "elsewhere" / "c.txt")
    (tmp_path / "corpus" / "other.txt").write_text("other")
    (tmp_path / "corpus" / "part").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "corpus")
    marks = check(tmp_path / "corpus").marks

    assert (len(marks["corpus"]), marks["tasks"]["toy"]["clean"]) == (2, [2, 3, 4, 5])


def test_a_folder_whose_data_cannot_be_read_is_not_cleared_by_its_notes(tmp_path, check):
    (folder := tmp_path / "corpus").mkdir()
    (folder / "data.arrow").write_text(" ".join(PLANTED))
    (folder / "state.json").write_text('{"split": "train"}')
    outcome = check(folder)

    assert (outcome.status, outcome.marks) == (2, None)
    assert "data.arrow" in outcome.err


def test_a_task_may_refuse_the_check(tmp_path, check):
    outcome = check(write_corpus(tmp_path / "c.txt"), should_decontaminate=False)

    assert (outcome.status, outcome.notices) == (2, ["not_decontaminated"])


def test_a_folders_other_files_are_named(tmp_path, check):
    (folder := tmp_path / "corpus").mkdir()
    write_corpus(folder / "c.txt")
    for name in ("tokens.bin", "empty.jsonl", ".hidden"):
        (folder / name).touch()
    outcome = check(folder)

    assert (outcome.status, outcome.notices) == (0, ["corpus_files_skipped"])
    assert "1 file" in outcome.err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.bin", b"", "is no corpus that can be read"),
        ("c.txt", b"", "is empty"),
        ("c.jsonl", b'{"text": "cut sho', "is not valid jsonl"),
        ("c.txt.gz", gzip.compress(b"text" * 99)[:-9], "Can't read"),
        ("c.parquet", b"text", "is not valid parquet"),
        *(
            ("c.txt", "Какое кафе открыто?".encode(encoding), "is not UTF-8")
            for encoding in ("utf-16", "utf-16-le", "utf-32-be", "cp1251")
        ),
        ("c.jsonl", json.dumps({"id": "a", "input_ids": [7] * 200}).encode(), "tokenised"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_never_passes_for_clean(tmp_path, check, name, content, message):
    (tmp_path / name).write_bytes(content)
    outcome = check(tmp_path / name)

    assert (outcome.status, outcome.marks) == (2, None)
    assert message in outcome.err


def test_a_file_of_questions_is_checked_as_it_is_or_through_its_run(tmp_path, capsys):
    (data := tmp_path / "quiz.json").write_text(json.dumps(ROWS))
    corpus, clean = write_corpus(tmp_path / "c.txt"), tmp_path / "clean.json"
    run_cli(capsys, "run", "--model", "dummy", "--data", data, "--name", "first")
    for named in (("--data", data), ("--run", "first")):
        run_cli(capsys, "contamination", corpus, *named, "--clean_samples", clean)
        assert json.loads(clean.read_text()) == {"quiz": [2, 3, 4, 5]}
        clean.unlink()
