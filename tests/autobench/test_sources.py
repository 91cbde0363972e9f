import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval.autobench.sources import PASSAGE_CHARACTERS, FolderSource, NoMaterialError, in_passages
from lm_eval.core.errors import UsageError
from tests.autobench import world
from tests.autobench.world import (
    SCRIPTS,
    actor,
    prompts_to,
    rows_in,
    search,
    set_up,
    summary_in,
)

HANDBOOK = """\
# Refunds
A refund at the café takes five days, and needs the señor’s “receipt” – always.
```
# a comment
```
# Lifeboats
Each lifeboat holds forty people, and is inspected on Mondays by the bosun.
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_documents_are_read_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "Book.MD").write_bytes(HANDBOOK.replace("\n", newline).encode(encoding))
    [passage] = FolderSource(tmp_path, 0).find("refunds").passages
    assert passage == ("Book.MD", "Refunds", "\n".join(HANDBOOK.splitlines()[1:5]))


def test_a_topic_gets_the_passages_that_cover_it(tmp_path):
    (tmp_path / "book.md").write_text(HANDBOOK, encoding="utf-8")
    folder = FolderSource(tmp_path, 0)
    assert [p.heading for p in folder.find('Inspection of "lifeboats*').passages] == ["Lifeboats"]
    for title in ("Lifeboat insurance law", "NEAR(", "the"):
        with pytest.raises(NoMaterialError):
            folder.find(title)


def test_a_section_is_known_by_the_headings_above_it(tmp_path):
    body = "A sentence that is long enough to be a passage of its own.\n"
    (tmp_path / "night_bus.md").write_text(f"## Prices\n{body}")
    (tmp_path / "b.md").write_text(f"# Ferry\n## Prices\n{body}### Dogs\n{body}## Times\n{body}")
    folder = FolderSource(tmp_path, 0)

    def headings(title):
        return [passage.heading for passage in folder.find(title).passages]

    assert headings("ferry") == ["Ferry / Prices", "Ferry / Prices / Dogs", "Ferry / Times"]
    assert headings("night bus / Prices") == ["night bus / Prices"]


def test_other_files_are_named_and_hidden_ones_and_searches_are_not_read(tmp_path, caplog):
    for name in ("book.pdf", ".git/notes.txt", "out/report.md", "out/.search/lock"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(HANDBOOK, encoding="utf-8")
    (tmp_path / "empty.txt").touch()
    with pytest.raises(UsageError, match="has no text"):
        FolderSource(tmp_path, 0)
    assert "Skipped 1 file: book.pdf." in caplog.text


@given(
    st.lists(st.sampled_from(["\n", "\n\n", "word ", "x" * 700, "long line " * 300])).map("".join)
)
def test_passages_are_short_and_lose_nothing(text):
    passages = list(in_passages(text))
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(0 < len(passage) <= 1.5 * PASSAGE_CHARACTERS for passage in passages)


def test_programs_give_the_answers_and_a_second_one_must_agree(tmp_path, capsys):
    set_up(tmp_path)
    first = {
        11: "print(11 * 11)",
        12: "print(12 * 12)",
        13: "print(13 + 13)",
        14: "print(1); 1 / 0",
    }
    later = {15: "print(15 * 15)"}

    def write(prompt):
        if "new topics" in prompt:
            return "Squares"
        if asked := re.search(r"Problem: What is (\d+)", prompt):
            return f"```python\nprint({asked[1]} ** 2)\n```"
        programs = later if "written already" in prompt else first
        return "".join(
            f"Q: What is {n} squared?\n```python\n{p}\n```\n" for n, p in programs.items()
        )

    SCRIPTS.update(writer=write, small=lambda prompt: "0", large=lambda prompt: "225")
    keys = {"rounds": 1, "questions_per_topic": 2, "final_questions_per_topic": 1}
    outcome = search(capsys, tmp_path, "--confirm_run_unsafe_code", source="python", **keys)
    assert outcome.status == 0
    assert [(r["question"], r["answer"], r["source"]) for r in rows_in(tmp_path / "out")] == [
        ("What is 15 squared?", "225", "python")
    ]
    assert rows_in(tmp_path / "out", "evidence.jsonl")[0]["evidence"] == "print(15 * 15)\n"
    assert summary_in(tmp_path / "out")["questions_dropped"] == {"no_output": 1, "unsupported": 1}
    assert not any("print" in prompt for prompt in prompts_to("small", "large"))

    keys["questions_per_topic"] = 3
    search(capsys, tmp_path, "--confirm_run_unsafe_code", source="python", **keys)
    assert summary_in(tmp_path / "out")["questions_dropped"]["unsupported"] == 1  # 13 + 13


def test_the_search_is_over_pairs_of_topic_and_language(tmp_path, capsys):
    set_up(tmp_path)
    honest = SCRIPTS["writer"]

    def translate(prompt):
        language, text = re.search(r"into (\w+)\..*Text: (.*)", prompt, re.DOTALL).groups()
        if "item 1?" in text or "?" not in text:
            return text
        return f"[{language}] {text.replace('item 2?', 'item 9?')}"  # which changes its meaning

    SCRIPTS.update(
        writer=lambda p: "Fossil Oak | German\nFossil Oak | Welsh" if "topics" in p else honest(p),
        translator=translate,
        small=lambda p: world.right_answer(p) if "[German]" in p else "no idea",
        large=world.right_answer,
    )
    keys = {"languages": ["German", "Welsh"], "translator": actor("translator")}
    assert search(capsys, tmp_path, rounds=1, final_topics=1, **keys).status == 0
    summary = summary_in(tmp_path / "out")
    assert [topic["language"] for topic in summary["topics"]] == ["Welsh", "German"]
    assert summary["questions_dropped"] == {"untranslated": 2, "unsupported": 2}
    for row in rows_in(tmp_path / "out"):
        assert (row["language"], row["question"]) == (
            "Welsh",
            f"[Welsh] {row['original_question']}",
        )


def test_programs_are_refused_before_any_call_where_they_cannot_be_confined(
    tmp_path, capsys, monkeypatch
):
    set_up(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = search(capsys, tmp_path, "--confirm_run_unsafe_code", source="python")
    assert (outcome.status, "--no_sandbox" in outcome.err, prompts_to()) == (2, True, [])
    search(capsys, tmp_path, "--confirm_run_unsafe_code", "--no_sandbox", source="python")
    assert prompts_to()
