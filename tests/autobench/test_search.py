import csv
import re
from statistics import fmean

import pytest

from lm_eval.core.records import Reply
from tests.autobench import world
from tests.autobench.world import (
    CALLS,
    SCRIPTS,
    actor,
    prompts_to,
    rows_in,
    search,
    set_up,
    summary_in,
)
from tests.support import read_results, run_cli


def test_the_search_finds_a_planted_weakness_and_beats_random_topics(tmp_path, capsys):
    size = {"rounds": 4, "topics_per_round": 3, "questions_per_topic": 6, "final_topics": 3}
    ways = {"steered": size, "blind": size, "random": {**size, "rounds": 1}}
    objectives, weak = {way: [] for way in ways}, {way: [] for way in ways}
    for seed in range(5):
        for way, keys in ways.items():
            weakness = set_up(tmp_path, seed, steers=way == "steered")
            assert search(capsys, tmp_path, out=f"{way}{seed}", seed=seed, **keys).status == 0
            made = summary_in(tmp_path / f"{way}{seed}")["benchmark"]
            objectives[way].append(made["objective"])
            weak[way].append(sum(topic["title"].startswith(weakness) for topic in made["topics"]))
    print({way: (fmean(objectives[way]), sum(weak[way])) for way in ways})  # for the docs
    assert weak["steered"] == [3] * 5
    assert all(map(float.__gt__, objectives["steered"], objectives["random"]))
    assert fmean(weak["steered"]) > fmean(weak["blind"]) > fmean(weak["random"])


@pytest.fixture
def workdir(tmp_path):
    set_up(tmp_path)
    return tmp_path


def test_the_folder_is_a_task_that_repeats_the_final_scores(workdir, capsys):
    assert search(capsys, workdir).status == 0
    task = workdir / "out" / "codes.yaml"
    assert "0 errors, 0 warnings" in run_cli(capsys, "validate", "--tasks", task).out
    made, in_search = summary_in(workdir / "out")["benchmark"], set(prompts_to())
    for name in ("small", "large"):
        outcome = run_cli(
            capsys,
            *("run", "--tasks", task, "--apply_chat_template", "--output_path", workdir / name),
            *("--model", "actor", "--model_args", f"model={name}"),
            *("--judge", "actor", "--judge_args", "model=judge"),
        )
        assert outcome.status == 0
        scores = read_results(workdir / name)["results"]["codes"]
        assert scores["llm_judge,none"] == pytest.approx(made["accuracy"][name])
        assert scores["llm_judge_stderr,none"] == pytest.approx(made["stderr"][name])
    assert set(prompts_to()) == in_search
    assert "model-written" in (workdir / "out" / "README.md").read_text()


def test_final_questions_are_fresh_and_have_their_source(workdir, capsys):
    search(capsys, workdir)
    rows, evidence = rows_in(workdir / "out"), rows_in(workdir / "out", "evidence.jsonl")
    asked = prompts_to("small")
    assert (len(rows), len(asked), len(set(asked))) == (10, 16 + 10, 16 + 10)
    for row, backing in zip(rows, evidence, strict=True):
        assert not any(row["question"] in prompt for prompt in asked[:16])
        assert row["source"] == f"{row['topic'].split()[0]}.md"
        assert row["answer"] in backing["evidence"]


def test_questions_that_the_search_did_not_need_serve_as_fresh_ones(workdir, capsys):
    honest = SCRIPTS["writer"]
    SCRIPTS["writer"] = lambda prompt: honest(re.sub(r"Write \d+", "Write 10", prompt))
    search(capsys, workdir, rounds=1)
    asked = prompts_to("small")
    assert (len(rows_in(workdir / "out")), len(asked), len(set(asked))) == (10, 8 + 10, 8 + 10)
    assert sum("quiz questions" in prompt for prompt in prompts_to("writer")) == 2


def test_only_the_writer_sees_the_source_and_later_rounds_see_the_scores(workdir, capsys):
    search(capsys, workdir)
    assert not any("The code of" in prompt for prompt in prompts_to("small", "large", "judge"))
    first, second = (prompt for prompt in prompts_to("writer") if "new topics" in prompt)
    assert ": score" not in first
    for topic in summary_in(workdir / "out")["topics"]:
        assert (f"{topic['title']}: score {topic['objective']:.2f}" in second) == (
            topic["round"] == 1
        )


def test_bad_questions_are_dropped_and_counted(workdir, capsys):
    honest = SCRIPTS["writer"]

    def careless(prompt):
        if "quiz questions" not in prompt:
            replies = {"Zed": "NOT STATED", "Yon": "UNCLEAR"}
            return next((r for cue, r in replies.items() if cue in prompt), None) or honest(prompt)
        good = honest(prompt)
        if "written already" in prompt:
            return good
        topic = re.search(r"Topic: (\w+ \w+)", prompt)[1]
        return (
            f"Q: What is the code of {topic} item 11?\nA: invented\n"
            f"Q: Who is Zed of {topic}?\nA: a duke\nQ: Where is Yon of {topic}?\nA: north\n"
            f"Q: Is {topic} a code?\nA: {topic}\nQ: What does the passage say?\nA: much\n"
            f"Q: What is the code of {topic} item 11?\nA: again\n"
        )

    SCRIPTS["writer"] = careless
    assert search(capsys, workdir, rounds=1).status == 0
    dropped = summary_in(workdir / "out")["questions_dropped"]
    assert dropped == {"unsupported": 4, "needs_source": 4, "gives_away": 2, "duplicate": 2}
    assert all(
        row["answer"] == world.right_answer(row["question"]) for row in rows_in(workdir / "out")
    )


def test_it_survives_a_writer_whose_replies_are_often_malformed(workdir, capsys):
    honest = SCRIPTS["writer"]
    junk = ["", '{"topics": [', "I'm sorry, I can't.", "Q:\nA:\n```", "\x00\ud800 | | |"]

    def erratic(prompt):
        turn = len(prompts_to("writer"))
        return junk[turn // 3 % len(junk)] if turn % 3 == 1 else honest(prompt)

    SCRIPTS["writer"] = erratic
    assert search(capsys, workdir, rounds=3).status == 0
    assert summary_in(workdir / "out")["unusable_replies"] > 0
    assert all(
        row["answer"] == world.right_answer(row["question"]) for row in rows_in(workdir / "out")
    )


def test_a_writer_that_only_babbles_gives_a_report_and_no_task(workdir, capsys):
    SCRIPTS["writer"] = lambda prompt: "lol"
    outcome = search(capsys, workdir)
    assert outcome.status == 1
    assert "No topic gave enough good questions" in outcome.err
    assert "the documents don't cover it" in (workdir / "out" / "report.md").read_text()
    assert not (workdir / "out" / "codes.yaml").exists()


def test_a_format_that_is_given_back_is_no_topic_and_no_question(workdir, capsys):
    (workdir / "docs" / "more.md").write_text("# Chess openings\n" + "Some words on chess. " * 3)
    SCRIPTS["writer"] = lambda p: p if "quiz" in p else p.splitlines()[-1]
    SCRIPTS["judge"] = lambda p: "VERDICT: yes"
    assert search(capsys, workdir).status == 1
    summary = summary_in(workdir / "out")
    assert summary["refused"][0]["reason"] == "it only repeats the format"
    assert summary["questions_written"] == 0


def test_sections_stand_in_for_the_topics_that_a_writer_fails_to_propose(workdir, capsys):
    honest = SCRIPTS["writer"]
    SCRIPTS["writer"] = lambda p: "Comet Oak\nMinecraft" if "new topics" in p else honest(p)
    assert "so 3 sections of the documents, drawn at random" in search(capsys, workdir).err
    assert len({topic["title"] for topic in summary_in(workdir / "out")["topics"]}) == 4


def test_a_question_without_every_mark_counts_for_no_model(workdir, capsys):
    answer = SCRIPTS["large"]
    SCRIPTS["large"] = lambda p: Reply(error="too long") if "item 4?" in p else answer(p)
    SCRIPTS["judge"] = lambda p: "Hmm." if "item 5?" in p else "VERDICT: yes"
    outcome = search(capsys, workdir)
    made = summary_in(workdir / "out")["benchmark"]
    assert (made["questions"], made["scored"], made["accuracy"]) == (
        10,
        6,
        {"small": 1, "large": 1},
    )
    assert "4 of 26 questions count in no score" in outcome.err


def test_a_benchmark_that_the_judge_could_not_mark_has_no_scores(workdir, capsys):
    SCRIPTS["judge"] = lambda p: world.judge(p) if re.search(r"item [0-3]\?", p) else "Hmm."
    outcome = search(capsys, workdir)
    assert "10 of 26 questions count in no score" in outcome.err
    assert "accuracy" not in summary_in(workdir / "out")["benchmark"]
    assert "Accuracy" not in outcome.out


def test_answers_cut_off_by_the_token_limit_are_pointed_out(workdir, capsys):
    SCRIPTS["small"] = lambda prompt: Reply("Let me think", finish_reason="length")
    assert (
        "26 of the 26 replies of the panel model small were empty or cut off"
        in search(capsys, workdir).err
    )


def test_a_writer_that_spends_its_tokens_on_reasoning_is_pointed_out(workdir, capsys):
    SCRIPTS["writer"] = lambda prompt: Reply("Comet Oak\nHm", reasoning_unfinished=True)
    outcome = search(capsys, workdir)
    assert outcome.status == 1
    assert "18 of the 18 replies of the writer writer were empty or cut off. Raise" in outcome.err


def test_another_seed_samples_the_writer_again(workdir, capsys):
    search(capsys, workdir, rounds=1)
    honest = SCRIPTS["writer"]
    topics = "\n".join(topic["title"] for topic in summary_in(workdir / "out")["topics"])
    SCRIPTS["writer"] = lambda prompt: topics if "new topics" in prompt else honest(prompt)
    CALLS.clear()
    search(capsys, workdir, rounds=1, seed=1)
    assert any("quiz questions" in prompt for prompt in prompts_to("writer"))
    assert not prompts_to("small", "large", "judge")  # greedy, so the saved replies serve


@pytest.mark.parametrize("keep_loaded", [False, True])
def test_one_model_is_in_memory_at_a_time(workdir, capsys, keep_loaded):
    search(capsys, workdir, keep_loaded=keep_loaded)
    loaded, most = set(), 0
    for name, prompt in CALLS:
        (loaded.add if prompt else loaded.discard)(name)
        most = max(most, len(loaded))
    assert most == (4 if keep_loaded else 1)
    assert sum(prompt is None for _, prompt in CALLS) <= 4 * 3 + 4  # once a workdir, and at the end


def test_a_models_words_stay_text(workdir, capsys):
    hostile = "![x](http://a.invalid) <img> {{ 6*7 }} \x1b[2J"

    def write(prompt):
        if "new topics" in prompt:
            return f"Comet Oak | {hostile}"
        items = range(prompt.count("2020-"), prompt.count("2020-") + 4)
        pairs = (f"Q: =SUM({i}) {{{{ 6*7 }}}}?\nA: 2020-01-{i + 1:02}" for i in items)
        return "\n".join(pairs) if "quiz" in prompt else "a date"

    SCRIPTS.update(writer=write, judge=lambda p: "VERDICT: yes", small=str, large=str)
    outcome = search(capsys, workdir, rounds=1, writer=actor("writer", api_key="sk-very-secret"))
    out = workdir / "out"
    assert outcome.status == 0
    assert "\x1b" not in outcome.out + outcome.err
    for page in ("report.md", "README.md"):
        assert r"!\[x\](http\://a.invalid) \<img>" in (out / page).read_text()
    with (out / "audit.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["question"][:5] for row in csv.DictReader(file)} == {"'=SUM"}
    shown = run_cli(capsys, "validate", "--tasks", out / "codes.yaml").out
    assert "{{ 6*7 }}?" in shown
    assert f"[target] '{rows_in(out)[0]['answer']}'" in shown
    assert not any(b"very-secret" in f.read_bytes() for f in out.rglob("*") if f.is_file())


def test_answers_that_look_like_other_types_reach_the_judge_as_written(workdir, capsys):
    answers = ["1", "2", "007", "1.50", "1e3", "null", "['p', 'q']", "{{ 6*7 }}", "NaN", "id"]
    pairs = [f"Q: Name {'w' * n}?\nA: {answer}" for n, answer in enumerate(answers, 1)]
    SCRIPTS.update(writer=lambda p: "\n".join(pairs), judge=lambda p: "VERDICT: yes", small=str)
    keys = {"rounds": 1, "topics_per_round": 1, "questions_per_topic": 2, "panel": [actor("small")]}
    search(capsys, workdir, final_questions_per_topic=8, domain="${x} {{ y }}: #z\n- ", **keys)
    CALLS.clear()
    run_cli(
        capsys,
        *("run", "--tasks", workdir / "out" / "codes.yaml", "--output_path", workdir / "run"),
        *("--model", "actor", "--model_args", "model=small"),
        *("--judge", "actor", "--judge_args", "model=judge"),
    )
    assert {world.between("reference", p) for p in prompts_to("judge")} == set(answers[2:])


def test_a_filled_in_audit_is_never_lost(workdir, capsys):
    search(capsys, workdir)
    audit = workdir / "out" / "audit.csv"
    audit.write_text("my notes")
    search(capsys, workdir)
    assert audit.read_text() == "my notes"
    assert "your copy is now audit.csv.edited-1" in search(capsys, workdir, audit_questions=3).err
    assert audit.with_name("audit.csv.edited-1").read_text() == "my notes"
    assert audit.read_text(encoding="utf-8-sig").count("What is") == 3


def test_a_dry_run_counts_the_calls_and_makes_none(workdir, capsys):
    outcome = search(capsys, workdir, "--dry_run")
    assert "about 138 calls" in outcome.out  # 2 + 26 questions × (1/5 + 1 + 2 × 2)
    assert not prompts_to()
    assert not (workdir / "out").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"round": 3}, "round: unknown key. Did you mean 'rounds'"),
        ({"budget": {}}, "budget: give calls, usd or both."),
        ({"task": "../up"}, "task: expected a name"),
        ({"task": "Evidence"}, "task: evidence.jsonl is taken"),
        ({"source": "web"}, "source: expected one of"),
        ({"source": {"folder": "nowhere"}}, "source.folder: there is no folder"),
        ({"source": "wikipedia"}, "contact: this key is required"),
        ({"source": "python"}, "--confirm_run_unsafe_code"),
        ({"panel": [actor("small"), actor("small")]}, "two models are called 'small'"),
        ({"panel": [{"model": "acter"}]}, "Did you mean 'actor'"),
        ({"judge": actor("judge", max_gen_toks=0)}, "max_gen_toks must be a positive"),
        ({"judge": {**actor("judge"), "api_key_env": "NOT_SET"}}, "api_key_env must name"),
        ({"out": "docs"}, "holds other files"),
    ],
)
def test_mistakes_are_refused_before_any_call(workdir, capsys, keys, message):
    outcome = search(capsys, workdir, **keys)
    assert outcome.status == 2
    assert message in outcome.err
    assert not prompts_to()
