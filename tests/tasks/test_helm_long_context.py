"""The rows written here are model-written, and have only the real data's columns."""

import json

import datasets
import pytest

from lm_eval.config.functions import import_file
from lm_eval.core.errors import UsageError
from lm_eval.data.downloads import mirror_path
from lm_eval.task.adaptation import seeded_sample
from lm_eval.task.index import BUNDLED
from tests.support import ask

scenarios = import_file(BUNDLED / "helm_long_context" / "scenarios.py")
sources = import_file(BUNDLED / "ruler" / "sources.py")
LENGTHS = (10, 20, 1000)


def files():
    paragraphs = [
        {
            "context": f"Box {i} holds Tea{i}.",
            "qas": [
                {"question": f"Box {i}?", "is_impossible": False, "answers": [{"text": f"Tea{i}."}]}
            ],
        }
        for i in range(120)
    ]
    yield sources.SQUAD_URL, json.dumps({"data": [{"paragraphs": paragraphs}]})
    hops = [
        {"question": f"Box {i}?", "answer": f"Tea{i}.", "context": [["Box", [each["context"]]]]}
        for i, each in enumerate(paragraphs)
    ]
    yield sources.HOTPOT_URL, json.dumps(hops)
    for part, options in (("choice", ["Ann", "Bo", "Cy", "Di"]), ("sum", [])):
        books = (
            {"context": "word " * n, "input": "Who?", "options": options}
            | {"answer": [options[i] if options else "Ann went home"]}
            for i, n in enumerate(LENGTHS)
        )
        url = scenarios.INFINITE_BENCH_URL.format(f"longbook_{part}_eng")
        yield url, "\n".join(map(json.dumps, books))


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    mirror = tmp_path_factory.mktemp("mirror")
    for url, text in files():
        (path := mirror / mirror_path(url)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (folder := mirror / "openai/mrcr/8needle").mkdir(parents=True)
    for part in (0, 1):
        chats = (
            zip(("user", "assistant", "user"), ("Sing.", "la " * n, f"Again, {part}."), strict=True)
            for n in LENGTHS
        )
        rows = [
            {"prompt": json.dumps([{"role": role, "content": text} for role, text in chat])}
            | {"answer": f"k{part}abcd", "random_string_to_prepend": f"k{part}"}
            for chat in chats
        ]
        datasets.Dataset.from_list(rows).to_parquet(folder / f"8needle_{part}.parquet")
    return mirror


@pytest.fixture(autouse=True)
def rows(made_up, monkeypatch):
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(made_up))


def run(name, reply, words=200):
    task = f"helm_long_context{name}"
    results, model = ask(task, lambda request: reply, metadata={"max_num_words": words})
    return results["results"][task], results["samples"].get(task), model.prompts


@pytest.mark.parametrize("name", ["_ruler_squad", "_ruler_hotpotqa"])
def test_ruler_fills_the_words_for_helms_sample_of_questions(name):
    scores, samples, prompts = run(name, "It is TEA48. Or tea94.")
    assert [sample["doc"]["id"] for sample in samples] == seeded_sample(120, 100)
    assert scores["string_match,none"] == 2 / 100
    for (turn,) in prompts:
        box = turn.content.removesuffix("? Answer:").rpartition(" ")[2]
        assert f"holds Tea{box}." in turn.content
        assert 100 < len(turn.content.split()) <= 200 - 32


@pytest.mark.parametrize(("reply", "score"), [(" B\n", 0.5), ("B. Bo", 0), ("C", 0)])
def test_a_book_that_fits_is_asked_for_a_bare_letter(reply, score):
    scores, _, prompts = run("_infinite_bench_en_mc", reply)
    assert (scores["exact_match,none"], len(prompts)) == (score, 2)
    assert "word \n\nWho?\nA. Ann\nB. Bo\nC. Cy\nD. Di\n\n" in prompts[0][0].content


@pytest.mark.parametrize(("reply", "score"), [("k0abcd", 0.5), ("k0abce", 0.375), ("abcd", 0)])
def test_mrcr_needs_the_prefix_and_then_credits_likeness(reply, score):
    scores, _, prompts = run("_openai_mrcr", reply)
    assert scores["similarity,none"] == score
    assert [[turn.role for turn in chat] for chat in prompts] == [["user", "assistant", "user"]] * 4


def test_the_suite_is_the_mean_of_five_scores():
    assert run("", "Ann went away")[0]["mean_score,none"] == pytest.approx(2 / 3 / 5)


@pytest.mark.parametrize("name", ["_ruler_squad", "_infinite_bench_en_sum", "_openai_mrcr"])
@pytest.mark.parametrize(("words", "cause"), [(3, "no document fits in 3"), ("8k", "whole number")])
def test_a_useless_length_is_refused(name, words, cause):
    with pytest.raises(UsageError, match=cause):
        run(name, "", words)
