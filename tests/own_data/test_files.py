import hashlib
import json
import zipfile
from datetime import datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval.core.errors import UsageError
from lm_eval.data import tables
from lm_eval.data.table_files import decode, read_table
from tests.own_data.saving import (
    HEADER,
    ROWS,
    as_csv,
    as_lines,
    as_parquet,
    as_records,
    as_workbook,
    ask_file,
    docs_of,
    save,
    task_of,
)
from tests.support import ask, notices, run_cli, write_task

TITLED = [["Questions, March 2024"], [], HEADER, *ROWS]
NUMBERS = {"4": 4.0, "2.5": 2.5}
COLUMNS = dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))


def by_id(items):
    return dict(enumerate(items))


FORMS = {
    "clean.csv": as_csv,
    "semicolons.csv": lambda: as_csv(delimiter=";"),
    "tabs.csv": lambda: as_csv(delimiter="\t"),
    "tabs.tsv": lambda: as_csv(delimiter="\t"),
    "quoted.CSV": lambda: as_csv(quoting=1),
    "sep_line.csv": lambda: "sep=;\r\n" + as_csv(delimiter=";"),
    "windows.csv": lambda: as_csv().replace("\n", "\r\n"),
    "bom.csv": lambda: as_csv().encode("utf-8-sig"),
    "utf16.txt": lambda: as_csv(delimiter="\t").encode("utf-16"),
    "cp1252.csv": lambda: as_csv(delimiter=";").encode("cp1252"),
    "blank_rows.csv": lambda: as_csv([[], HEADER, [], *ROWS[:2], ["", " ", ""], *ROWS[2:], []]),
    "title.csv": lambda: as_csv(TITLED),
    "padded_title.csv": lambda: as_csv([["Questions", "", ""], HEADER, *ROWS], delimiter=";"),
    "typed_title.csv": lambda: "Questions, March\n" + as_csv(),
    "comma_title.csv": lambda: "Questions, March\n" + as_csv(delimiter=";"),
    "headers.csv": lambda: as_csv([[" QUESTION", "Expected Answer ", "topic "], *ROWS]),
    "empty_columns.csv": lambda: as_csv([["", *row, ""] for row in (HEADER, *ROWS)]),
    "old_mac.jsonl": lambda: as_lines(as_records()).replace("\n", "\r"),
    "one_line.jsonl": lambda: as_lines(as_records()).replace("\n", ""),
    "asides.csv": lambda: as_csv(
        [["Question (a, b)", "Answer (c, d)", "topic"], *ROWS], delimiter=";"
    ),
    "tall_header.csv": lambda: as_csv([["question\n(EN)", *HEADER[1:]], *ROWS], delimiter=";"),
    "lines.jsonl": lambda: as_lines(as_records(NUMBERS)),
    "bom.jsonl": lambda: ("\n" + as_lines(as_records())).encode("utf-8-sig"),
    "lines.json": lambda: as_lines(as_records()),
    "list.json": lambda: json.dumps(as_records({"4": 4}), indent=2),
    "wrapped.json": lambda: json.dumps({"version": 1, "data": as_records()}).encode("utf-16"),
    "by_id.json": lambda: json.dumps(by_id(as_records())),
    "wrapped_by_id.json": lambda: json.dumps({"version": 1, "data": by_id(as_records())}),
    "columns.json": lambda: json.dumps(COLUMNS),
    "columns_by_id.json": lambda: json.dumps({name: by_id(c) for name, c in COLUMNS.items()}),
    "split.json": lambda: json.dumps({"columns": HEADER, "index": [*range(7)], "data": ROWS}),
    "table.parquet": lambda: as_parquet(COLUMNS),
    "book.xlsx": lambda: as_workbook(Quiz=[HEADER, *ROWS]),
    "later_sheet.xlsx": lambda: as_workbook(Notes=[["Read me", "first"]], Quiz=TITLED),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_same_prompts_and_scores(tmp_path, name):
    path = save(tmp_path, FORMS[name](), name)
    right = {question: answer for question, answer, _ in ROWS[1:]}
    results, model = ask_file(path, lambda request: " " + right.get(request.prompt, "7"))
    assert model.prompts == [question for question, _, _ in ROWS]
    assert [sample["doc"] for sample in results["samples"][path.stem]] == as_records()
    for metric in ("exact_match", "normalized_match", "token_f1"):
        assert results["results"][path.stem][f"{metric},none"] == 6 / 7


CELL = st.text("ab ,;|\t\"'\\\né", min_size=1, max_size=12).map(lambda text: f"x{text}".strip())


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_no_text_in_the_cells_misleads_the_reader(tmp_path_factory, rows, delimiter):
    content = as_csv([HEADER[:2], *rows], delimiter=delimiter)
    table = read_table(save(tmp_path_factory.getbasetemp(), content))
    assert [tuple(row.cells) for row in table.rows] == rows


def test_a_row_of_words_like_headers_is_not_the_header(tmp_path):
    content = "q,A,B,C,key\nA mouse is for?,Input,Output,Text,A\n"
    assert read_table(save(tmp_path, content)).facts["header_row"] == 1


def test_an_accent_far_into_a_file_decides_its_encoding(tmp_path):
    content = as_csv([HEADER[:2], *[["x" * 300, "y"]] * 1000, ["Where?", "Zürich café"]])
    for encoding in ("utf-8", "cp1252"):
        table = read_table(save(tmp_path, content.encode(encoding)))
        assert table.rows[-1].cells[1] == "Zürich café"


def test_a_line_separator_inside_a_string_ends_no_row(tmp_path, capsys):
    rows = [{"question": "one\u2028two", "answer": "lol"}, {"question": "three", "answer": "x"}]
    path = save(tmp_path, as_lines(rows), "quiz.jsonl")
    assert docs_of(path) == rows
    run_cli(capsys, "run", "--model", "dummy", "--data", path, "--name", "first")
    rescored = run_cli(capsys, "rescore", "first")
    assert rescored.status == 0
    assert "0.5" in rescored.out


def test_typed_cells_read_as_they_would_be_typed(tmp_path):
    import pyarrow

    values = [0.1 + 0.2, 1e-7, 123456789012, True, datetime(2024, 3, 1, 9, 30), time(9, 30)]
    book = as_workbook(Quiz=[HEADER[:2], *(["q", value] for value in values)])
    assert [doc["answer"] for doc in docs_of(save(tmp_path, book, "quiz.xlsx"))] == [
        *("0.3", "0.0000001", "123456789012", "TRUE", "2024-03-01 09:30:00", "09:30:00")
    ]
    answers = pyarrow.array([0.1, 4.0, float("nan"), None], "float32")
    path = save(tmp_path, as_parquet({"q": ["q"] * 4, "answer": answers}), "quiz.parquet")
    assert [doc["answer"] for doc in docs_of(path)] == ["0.1", "4"]


def test_a_workbook_keeps_percentages_and_leading_zeros(tmp_path):
    shown = [(0.07, "0%"), (0.125, "0.0%"), (1, "0.00%"), (7, "000"), ("n/a", "0%"), (2.5, "0.00")]

    def set_formats(book):
        for row, (_, code) in enumerate(shown, 2):
            book["Quiz"].cell(row, 2).number_format = code

    rows = [HEADER[:2], *(["q", value] for value, _ in shown)]
    path = save(tmp_path, as_workbook(set_formats, Notes=[["x"]], Quiz=rows), "quiz.xlsx")
    assert [doc["answer"] for doc in docs_of(path)] == ["7%", "12.5%", "100%", "007", "n/a", "2.5"]


def test_an_unusual_style_does_not_stop_a_workbook(tmp_path):
    def set_format(book):
        book["Quiz"]["B2"].number_format = "0%"

    book = save(tmp_path, as_workbook(set_format, Quiz=[HEADER[:2], ["q", 0.07]]), "plain.xlsx")
    with zipfile.ZipFile(book) as plain, zipfile.ZipFile(tmp_path / "quiz.xlsx", "w") as odd:
        for name in plain.namelist():
            odd.writestr(name, plain.read(name).replace(b'family val="2"', b'family val="34"'))
    assert docs_of(tmp_path / "quiz.xlsx") == [{"question": "q", "answer": "7%"}]


def test_a_header_of_two_rows_adds_no_question(tmp_path):
    rows = [HEADER[:2], [None, "(short)"], ["Why?", "So"]]
    book = as_workbook(lambda book: book["Quiz"].merge_cells("A1:A2"), Quiz=rows)
    assert docs_of(save(tmp_path, book, "quiz.xlsx")) == [{"question": "Why?", "answer": "So"}]


def test_notes_beside_the_table_do_not_hide_its_header(tmp_path):
    path = save(tmp_path, "question,answer,,,\nWhy?,So,x,y,z\nWho?,Me,,,\n")
    assert [doc["question"] for doc in docs_of(path)] == ["Why?", "Who?"]


def test_a_lone_line_of_json_is_a_row_whatever_lists_it_holds(tmp_path):
    row = {"question": "Why?", "answer": "So", "sources": [{"text": "x"}]}
    assert docs_of(save(tmp_path, as_lines([row]), "quiz.jsonl")) == [row]


def test_a_context_merged_over_rows_belongs_to_each(tmp_path):
    rows = [["context", *HEADER[:2]], ["story", "q1", "a"], [None, "q2", "b"], [None, "q3", "c"]]
    book = as_workbook(lambda book: book["Quiz"].merge_cells("A2:A3"), Quiz=rows)
    _, model = ask_file(save(tmp_path, book, "quiz.xlsx"))
    assert model.prompts == ["story\n\nq1", "story\n\nq2", "q3"]


def test_two_sheets_of_questions_need_a_choice(tmp_path):
    book = as_workbook(May=[HEADER, ROWS[0]], June=[HEADER, ROWS[1]])
    path = save(tmp_path, book, "quiz.xlsx")
    with pytest.raises(UsageError, match=r"'May' or 'June'. Choose with --sheet"):
        task_of(path)
    with pytest.raises(UsageError, match=r"no sheet 'Jun'.*Did you mean 'June'"):
        task_of(path, sheet="Jun")
    assert docs_of(path, sheet="june") == as_records()[1:2]


def test_unusable_rows_are_reported_and_recorded_but_not_scored(tmp_path, capsys):
    content = "Title\nQuestion,Answer\nq1,lol\nq2, \n\n,a\nQuestion,Answer\nq3\n"
    path = save(tmp_path, content)
    results, _ = ask_file(path, lambda request: "lol")
    assert results["results"]["quiz"]["exact_match,none"] == 1
    record = results["configs"]["quiz"]["metadata"]["data_file"]
    assert record["sha256"] == hashlib.sha256(content.encode()).hexdigest()
    assert record["columns"] == {"question": "Question", "answer": "Answer"}
    assert [tuple(row.values()) for row in record["excluded"]] == [
        (4, "the reference is blank"),
        (6, "the question is blank"),
        (7, "it repeats the header"),
        (8, "the reference is blank"),
    ]
    said = run_cli(capsys, "run", "--model", "dummy", "--data", path).err
    assert "leaving out rows 4, 8: the reference is blank" in said
    assert "The scores leave out 4 rows of quiz.csv" in said


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "", {}, "it is empty"),
        ("a.csv", "\n,\n", {}, "it is empty"),
        ("a.csv", "question,answer\n", {}, "a header and no rows"),
        ("a.csv", "question,answer\nq,\n", {}, "In row 2, the reference is blank"),
        ("a.csv", "question,answer\nq,a\nq,1,200\nq,a\n", {}, "row 3 has more cells"),
        ("a.csv", 'question,answer\nq,a\n"open,a\nq,a\n', {}, "row 3 can't be read"),
        ("a.csv", "Who?,Me\nWhy?,So\n", {}, "--columns question=HEADER"),
        ("a.csv", "question,answer\né,a\n", {"encoding": "ascii"}, "not ascii.*--encoding"),
        ("a.csv", "question,answer\nq,a\n", {"encoding": "klingon"}, "no text encoding"),
        ("a.csv", "question,answer\nq,a\n", {"delimiter": "comma"}, "one character"),
        ("a.csv", "question,answer\nq,a\n", {"sheet": "1"}, "only a workbook"),
        ("a.csv", bytes(range(256)) * 9, {}, "--encoding"),
        ("a.jsonl", '{"q": "a"}\n{"q": }\n', {}, "line 2, column 7"),
        ("a.jsonl", '{"q": "a"}\n"b"\n', {}, "row 2 is 'b', not an object"),
        ("a.json", "[" * 200_000, {}, "nested too deeply"),
        ("a.xlsx", "question,answer\n", {}, "not a readable workbook"),
        ("a.parquet", "question,answer\n", {}, "not a readable Parquet"),
        ("a.pdf", "x", {}, "expected a .csv"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, options, message):
    with pytest.raises(UsageError, match=f"{name}: .*{message}"):
        task_of(save(tmp_path, content, name), **options)


def test_a_misspelt_name_gets_a_hint(tmp_path):
    save(tmp_path, as_csv())
    with pytest.raises(UsageError, match=r"no such file. Did you mean 'quiz.csv'"):
        task_of(tmp_path / "quis.csv")


def test_a_long_cell_is_read_up_to_the_limit(tmp_path, monkeypatch):
    rows = [{"question": "x" * 200_000, "answer": "a"}]
    paths = [
        save(tmp_path, as_lines(rows), "a.jsonl"),
        save(tmp_path, as_csv([*rows, rows[0].values()])),
    ]
    assert [len(read_table(path).rows[0].cells[0]) for path in paths] == [200_000] * 2
    monkeypatch.setattr(tables, "MAX_CELL_CHARACTERS", 1000)
    for path in paths:
        with pytest.raises(UsageError, match=r"row \d has a cell of over 1,000 characters"):
            read_table(path)


def test_a_file_past_a_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="the limit is 250,000,000"):
        read_table(tmp_path / "big.csv")
    book = as_workbook(lambda book: book["Quiz"].cell(900_000, 16_000, "x"), Quiz=[HEADER])
    with pytest.raises(UsageError, match="spans 14,400,000,000 cells"):
        read_table(save(tmp_path, book, "far.xlsx"))
    monkeypatch.setattr(tables, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2000)
    with pytest.raises(UsageError, match="unpacks to 2,000 bytes"):
        read_table(tmp_path / "packed.xlsx")


@pytest.mark.parametrize("name", ["clean.csv", "lines.jsonl", "table.parquet", "book.xlsx"])
def test_too_many_rows_are_refused_before_any_is_built(tmp_path, monkeypatch, name):
    path = save(tmp_path, FORMS[name](), name)
    monkeypatch.setattr(tables, "MAX_ROWS", 5)
    monkeypatch.setattr(tables, "as_text", None)
    with pytest.raises(UsageError, match=f"{name}: it has more than 5 rows"):
        read_table(path)


def keep_two(split):
    return split.select([0, 1])


def test_csv_in_a_task_file_is_typed_only_for_the_tasks_code(tmp_path, caplog):
    path = save(tmp_path, "q,a,n\nBond?,007,1\nNamibia?,NA,2\n2+2?,4,3\n")

    def targets(reader, extra=""):
        options = {"data_files": {"test": path.name}}
        task = write_task(tmp_path, dataset_path=reader, dataset_kwargs=options, extra=extra)
        return [sample["target"] for sample in ask(task)[0]["samples"]["toy"]]

    assert targets("table") == ["007", "NA", "4"]
    assert targets("table", f"process_docs: !function {__name__}.keep_two") == ["007", "NA"]
    assert targets("csv") == ["007", "NA", "4"]
    assert "cells_retyped" not in notices(caplog)
    typed = targets("csv", f"process_docs: !function {__name__}.keep_two\nknown_bad_targets: [1]")
    assert typed == [7.0, None]
    [warning] = [record.message for record in caplog.records if "changed" in record.message]
    assert "3 cells of the column 'a', such as '007' to 7.0, and the task's code" in warning


def test_plain_ascii_is_not_announced_as_a_guessed_encoding():
    assert decode(b"question,answer\nq,a\n", None)[1] == "utf-8"
    assert decode("question,answer\nq,a\n".encode("utf-16-le"), None)[1] == "utf-16-le"
