import pytest

from lm_eval.data.splits import place_of
from tests.own_data.saving import as_csv, save
from tests.support import read_results, read_samples, run_cli, write_task

ROWS = [[f"q{i}", f"a{i}"] for i in range(100)]


@pytest.fixture
def asked(tmp_path, capsys):
    def questions(*options, rows=ROWS, header=("question", "answer")):
        path = save(tmp_path, as_csv([header, *rows]))
        outcome = run_cli(capsys, "run", "-M", "dummy", "--data", path, "-o", tmp_path, *options)
        questions.said = outcome.err
        if outcome.status:
            return None
        return {sample["doc"]["question"] for sample in read_samples(tmp_path, "quiz")}

    return questions


def test_the_held_out_rows_are_scored_only_when_asked_for(asked, tmp_path):
    rest = asked("--holdout", 0.2)
    assert f"Not full scores: {len(rest)} of 100" in asked.said
    assert "--use_holdout scores those" in asked.said
    held = asked("--holdout", 0.2, "--use_holdout")
    assert 10 < len(held) < 30
    assert (len(held | rest), held & rest) == (100, set())
    metadata = read_results(tmp_path)["configs"]["quiz"]["metadata"]
    assert metadata["holdout"] == {"share": 0.2, "used": True}


def test_no_edit_to_the_rest_of_the_file_moves_a_row_across(asked):
    options = ("--holdout", 0.2, "--use_holdout")
    held = asked(*options)
    edited = [["new", f"q{i}", "corrected"] for i in reversed(range(150))]
    after = asked(*options, "--seed", 5, rows=edited, header=("note", "Prompt", "Reference"))
    assert after & {question for question, _ in ROWS} == held


def test_a_rows_place_is_the_same_in_every_release():
    assert place_of({"question": "q0"}) == 0x2E6C7EAB9686 / 2**48


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--use_holdout"], "needs the same --holdout"),
        (["--holdout", "20"], "less than 1"),
        (["--holdout", "0.00001", "--use_holdout"], "sets aside none"),
        (["--holdout", "0.2", "--num_fewshot", "2"], "would show held-out answers"),
        (["--holdout", "0.99999", "--samples", '{"quiz": [3]}'], "which --holdout sets aside"),
    ],
)
def test_nothing_gets_round_the_holdout(asked, options, message):
    assert asked(*options) is None
    assert message in asked.said


def test_a_shuffled_limit_is_a_seeded_share(asked):
    share = asked("--limit", 0.05, "--shuffle")
    assert len(share) == 5
    assert share == asked("--limit", 0.05, "--shuffle")
    assert share < asked("--limit", 20, "--shuffle")
    assert share not in (asked("--limit", 0.05), asked("--limit", 0.05, "--shuffle", "--seed", 1))


def test_both_apply_to_any_task(tmp_path, capsys):
    task = write_task(tmp_path, [{"q": q, "a": a} for q, a in ROWS])

    def ids(*options):
        run_cli(capsys, "run", "-M", "dummy", "-t", task, "-o", tmp_path, *options)
        return [sample["doc_id"] for sample in read_samples(tmp_path)]

    held = ids("--holdout", 0.5, "--use_holdout")
    drawn = ids("--holdout", 0.5, "--limit", 10, "--shuffle")
    assert (len(drawn), drawn, set(drawn) & set(held)) == (10, sorted(drawn), set())
    assert max(drawn) > 50
