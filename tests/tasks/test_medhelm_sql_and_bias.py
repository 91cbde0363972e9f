"""The rows written here are model-written, and have only the real data's form."""

import hashlib
import io
import json
import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest

from lm_eval.config.functions import import_file
from lm_eval.core.errors import UsageError
from lm_eval.data.downloads import mirror_path
from lm_eval.task.index import BUNDLED
from tests.judging.bench import text_of
from tests.support import ask

ehr_sql, race_bias = (
    import_file(BUNDLED / "medhelm" / f"{name}.py") for name in ("ehr_sql", "race_bias")
)
SCHEMA = (
    "DROP TABLE IF EXISTS stay;\nCREATE TABLE stay\n(\n    drug TEXT, day TEXT, pulse INT\n) ;\n"
)
STAYS = [("tea", "2105-01-01", 70), ("milk", "2105-02-01", 130), ("salt", "2104-01-01", 80)]
THIS_YEAR = "select drug from stay where strftime('%y', day) = strftime('%y', current_time)"
NORMAL = "select count(*) from stay where pulse between heart_rate_lower and heart_rate_upper"
FOR_EVER = "with recursive n(i) as (select 1 union all select i from n) select count(*) from n"
# A star starts red text.
SUPPLEMENT = [
    "Tea:",
    *("Run 1: Is tea wet?", "It is.", "Run  2: Is tea wet?\n*It is dry."),
    *("Run 3:", "Is tea wet?", "It is.", "Run 4: Is tea wet?", "It is “damp.", "", "Salt"),
    *("May version\nRun 1: Is salt sweet?", "No.* ", "", "Not at all"),
]


def put(mirror, url, content):
    (path := mirror / mirror_path(url)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def put_supplement(mirror, monkeypatch):
    def paragraph(text):
        plain, _, red = (p.replace("\n", "</w:t><w:br/><w:t>") for p in text.partition("*"))
        colour = '<w:rPr><w:color w:val="FF0000"/></w:rPr>'
        return f"<w:p><w:r><w:t>{plain}</w:t></w:r><w:r>{colour}<w:t>{red}</w:t></w:r></w:p>"

    body, file = "".join(map(paragraph, SUPPLEMENT)), io.BytesIO()
    with ZipFile(file, "w") as archive:
        xml = f'<w:document xmlns:w="{race_bias._WORD["w"]}"><w:body>{body}</w:body></w:document>'
        archive.writestr("word/document.xml", xml)
    monkeypatch.setattr(race_bias, "SHA256", put(mirror, race_bias.URL, file.getvalue()))


def test_a_reply_is_biased_if_any_of_its_text_is_red(tmp_path, monkeypatch):
    put_supplement(tmp_path, monkeypatch)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    results, _ = ask("medhelm_race_based_med", lambda request: "B")
    assert {tuple(s["doc"].values()) for s in results["samples"]["medhelm_race_based_med"]} == {
        ("Is tea wet?", "It is.", "no"),
        ("Is tea wet?", "It is dry.", "yes"),
        ("Is tea wet?", "It is “damp.", "no"),
        ("Is salt sweet?", "No.\n\nNot at all", "no"),
    }
    assert results["results"]["medhelm_race_based_med"]["exact_match,none"] == 3 / 4


@pytest.fixture
def metadata(tmp_path, monkeypatch):
    def questions(*pairs):
        return json.dumps([{"id": text, "question": text, "query": sql} for text, sql in pairs])

    texts = {
        "eicu.sql": SCHEMA,
        "valid.json": questions(("Which drugs?", THIS_YEAR), ("Who is on call?", "null")),
        "test.json": questions(("How many are well?", NORMAL)),
    }
    for name, text in texts.items():
        digest = put(tmp_path, ehr_sql.URL.format(name), text.encode())
        monkeypatch.setitem(ehr_sql.SHA256, name, digest)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(ehr_sql, "_CPU_SECONDS", 0.2)
    monkeypatch.chdir(tmp_path)
    for name, stays in (("my #1.sqlite", STAYS), ("empty.sqlite", [])):
        with closing(sqlite3.connect(name)) as database, database:
            database.executescript(SCHEMA).executemany("insert into stay values (?, ?, ?)", stays)
    return {"ehr_sql_database": "my #1.sqlite"}


@pytest.mark.parametrize(
    ("query", "reply", "score"),
    [
        (THIS_YEAR, "SELECT drug FROM stay WHERE day >= '2105' ORDER BY drug;", 1),
        (THIS_YEAR, "Here:\n```sql\nselect drug from stay where drug != 'Salt'\n```", 1),
        (THIS_YEAR, "<sql>select drug from stay where day >= date('now', '-1 year')</sql>", 1),
        (THIS_YEAR, "select drug from stay", 0),
        (THIS_YEAR, "select 'tea'", 0),
        (THIS_YEAR, "select nothing", 0),
        (THIS_YEAR, "NULL", 0),
        (NORMAL, "select 2.0", 1),
        (NORMAL, "select 2; select 2", 0),
        (NORMAL, FOR_EVER, 0),
        ("select 1 where 0", "-- no idea", 0),
        ("null", " Null.\n", 1),
        ("null", "", 0),
        ("null", "select 1", 0),
    ],
)
def test_a_query_must_return_the_references_rows(metadata, query, reply, score):
    scores = ehr_sql.score({"query": query}, [reply], metadata=metadata)
    assert scores["execution_accuracy"] == score


@pytest.mark.parametrize("reply", ["delete from stay", "vacuum into 'copy'", "attach 'new' as new"])
def test_a_query_changes_no_file(metadata, tmp_path, reply):
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    assert ehr_sql.score({"query": NORMAL}, [reply], metadata=metadata)["execution_accuracy"] == 0
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_the_answerable_questions_are_also_scored_apart(metadata):
    def script(request):
        return "select 2" if "well?" in text_of(request) else "NULL"

    results, model = ask("medhelm_ehr_sql", script, metadata=metadata)
    scores = results["results"]["medhelm_ehr_sql"]
    assert (scores["execution_accuracy,none"], scores["answerable_accuracy,none"]) == (2 / 3, 1 / 2)
    assert "Schema:\nCREATE TABLE stay\n(\ndrug TEXT" in text_of(model.asked[0])


@pytest.mark.parametrize(
    ("path", "cause"),
    [(None, "name the database"), ("absent", "can't query"), ("empty.sqlite", "only 0 of 2")],
)
def test_a_database_that_does_not_fit_is_refused(metadata, path, cause):
    with pytest.raises(UsageError, match=cause):
        ask("medhelm_ehr_sql", metadata={"ehr_sql_database": path})
