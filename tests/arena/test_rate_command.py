import csv
import json

import pytest

from lm_eval.arena import Vote, VotesFile, read_votes, read_votes_file, words_in
from lm_eval.core.errors import UsageError
from tests.support import run_cli

OUTCOMES = [0] * 6 + [1] * 2 + [2] * 2  # 6-2-2, which gives 1073.6 and 926.4


def table(header, winners, left="new", right="old", mark=","):
    rows = [header, *([left, right, winners[outcome]] for outcome in OUTCOMES)]
    return "".join(mark.join(row) + "\n" for row in rows)


PLAIN = table(["left", "right", "winner"], ["left", "right", "tie"])
ARENA = table(["model_a", "model_b", "winner"], ["model_a", "model_b", "tie (bothbad)"])


def rated(capsys, tmp_path, *arguments):
    output = tmp_path / "ratings.json"
    outcome = run_cli(capsys, "arena", "rate", *arguments, "--output", output)
    assert outcome.status == 0, outcome.err
    return json.loads(output.read_bytes()), outcome


def written(tmp_path, text, name="votes.csv", encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding=encoding)
    return tmp_path / name


@pytest.mark.parametrize(
    ("text", "name", "encoding"),
    [
        (PLAIN, "v.csv", "utf-8"),
        (ARENA, "v.csv", "utf-8-sig"),
        (table(["Model A", "Model B", "Winner"], ["A", "b", "Draw"], mark=";"), "v.csv", "utf-8"),
        (table(["left", "right", "winner"], ["new", "old", "TIE"], mark="\t"), "v.txt", "utf-16"),
        (PLAIN.replace("new,old,left", "NEW,old,New", 1), "v.csv", "utf-8"),
        (f"Votes of May,,\n,,\n{PLAIN},,\n", "v.csv", "utf-8"),
        ("\n".join(map(json.dumps, csv.DictReader(ARENA.splitlines()))), "v.jsonl", "utf-8"),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_ratings(text, name, encoding, tmp_path, capsys):
    record, _ = rated(capsys, tmp_path, written(tmp_path, text, name, encoding))
    ratings = [(row["model"], round(row["rating"], 1)) for row in record["ratings"]]
    assert ratings == [("new", 1073.6), ("old", 926.4)]


def test_names_that_differ_in_case_are_two_models_if_they_meet(tmp_path):
    [vote] = read_votes([written(tmp_path, "left,right,winner\nbig,BIG,BIG\n")])
    assert (vote.left, vote.preferred) == ("big", "BIG")


@pytest.mark.parametrize("names", [("B", "A"), ("Model B", "Model A")])
def test_a_winner_that_is_a_models_name_is_never_read_as_a_side(names, tmp_path):
    text = table(["model_a", "model_b", "winner"], [*names, "tie"], *names)
    assert read_votes([written(tmp_path, text)])[0].preferred == names[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,winner\nx,y,left\n", "expected the columns left, right and winner"),
        ("left,right,winner\nx,y,left\nx,y,z\n", "row 3: the winner is 'z'"),
        ("left,right,winner\nx,y,left\nx,y,\n", "row 3: the winner is ''"),
        ("left,right,winner\nx,y,1\n", "row 2: the winner is '1'"),
        ("left,right,winner\nx,,left\n", "row 2 does not name two models"),
        ("left,right,winner\nA,B,A\nB,C,A\n", "row 3: the winner is 'A'"),
        ("model_a,model_b,winner\nmodel_b,model_a,model_a\n", "could be a side or a model"),
        ("left,right,winner,winner\nx,y,left,right\n", "two columns are named winner"),
        ("left,right,winner,left_words\nx,y,left,1.200\n", "not a plain count"),
        ("format_version,left,right,winner,by\n1,x,y,left,model\n", "Give the original .jsonl"),
        ("left,right,winner\n", "no votes"),
        ("", "it is empty"),
    ],
)
def test_a_table_that_cannot_be_read_for_sure_is_refused(text, message, tmp_path, capsys):
    outcome = run_cli(capsys, "arena", "rate", written(tmp_path, text))
    assert outcome.status == 2
    assert message in outcome.err


def test_an_encoding_and_a_delimiter_may_be_given(tmp_path, capsys):
    path = written(tmp_path, "left:right:winner\nю:я:left\n", encoding="koi8-r")
    record, _ = rated(capsys, tmp_path, path, "--encoding", "koi8-r", "--delimiter", ":")
    assert record["ratings"][0]["model"] == "ю"


def test_even_votes_name_no_leader(tmp_path, capsys):
    _, outcome = rated(capsys, tmp_path, written(tmp_path, "left,right,winner\nx,y,tie\n"))
    assert "x and y are level." in outcome.out


def test_a_table_may_give_questions_and_lengths(tmp_path):
    text = "question_id,model_a,model_b,winner,response_a,right_words\n7,x,y,tie,one two,5\n"
    [vote] = read_votes([written(tmp_path, text)])
    assert (vote.doc_hash, vote.left_words, vote.right_words) == ("7", 2, 5)


def test_each_chinese_character_is_a_word():
    assert words_in("你好 big world") == 4


def test_names_stay_text_in_every_output(tmp_path, capsys):
    text = json.dumps([{"left": "=SUM(1)", "right": "<b>|\x1b[2J", "winner": "left"}])
    outputs = ("--output", tmp_path / "r.csv", "--output", tmp_path / "r.md")
    _, outcome = rated(capsys, tmp_path, written(tmp_path, text, "v.json"), *outputs)
    assert "\x1b" not in outcome.out + outcome.err
    assert ",'=SUM(1)," in (tmp_path / "r.csv").read_text()
    assert r"\<b>\|" in (tmp_path / "r.md").read_text()


def test_the_output_may_not_replace_the_votes(tmp_path, capsys):
    path = written(tmp_path, PLAIN)
    assert run_cli(capsys, "arena", "rate", path, "--output", path).status == 2
    assert path.read_text() == PLAIN


def vote(winner="left", **facts):
    return Vote(left="new", right="old", winner=winner, **facts)


def test_peoples_and_a_models_votes_are_told_apart(votes, tmp_path, capsys):
    by_model = {"by": "model", "judge": "big", "orders": ("left", "right")}
    VotesFile(votes).add(
        *(vote(by="person", pair=str(i)) for i in range(3)), vote("tie", pair="0", **by_model)
    )
    record, outcome = rated(capsys, tmp_path, votes)
    assert record["votes"] == {"people": 3, "the model big": 1}
    assert "are pooled" in outcome.err
    assert "The model big agrees with 0 of 1 vote by people." in outcome.out
    record, outcome = rated(capsys, tmp_path, votes, "--votes_by", "people")
    assert record["votes"] == {"people": 3}
    assert "are pooled" not in outcome.err


def test_a_copy_of_a_votes_file_adds_nothing(votes, tmp_path):
    VotesFile(votes).add(vote(id="1"), vote(id="2"))
    assert len(read_votes([votes, written(tmp_path, votes.read_text(), "copy.jsonl")])) == 2


def test_a_line_that_a_crash_cut_short_costs_no_other_vote(votes):
    VotesFile(votes).add(vote(id="1"), vote(id="2"))
    votes.write_bytes(votes.read_bytes()[:-30])
    VotesFile(votes).add(vote(id="3"))
    assert [saved.id for saved in read_votes_file(votes)] == ["1", "3"]


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"format_version": 2}', "a later release"), ('{"question": "?"}', "is not a vote")],
)
def test_another_kind_of_file_is_not_added_to(line, message, votes):
    votes.write_text(line)
    with pytest.raises(UsageError, match=message):
        VotesFile(votes)


def test_both_spellings_of_an_accent_name_one_model(tmp_path):
    path = written(tmp_path, "left,right,winner\ncaf\u00e9,x,left\ncafe\u0301,x,left\n")
    assert {vote.left for vote in read_votes([path])} == {"caf\u00e9"}
