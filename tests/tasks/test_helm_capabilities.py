"""The rows written here are model-written, and have only the real data's columns."""

import json
import random
import re

import pytest

from tests.judging.bench import Bench, text_of
from tests.support import ask
from tests.tasks.made_up import MadeUpSet, build_mirror

GPQA = [
    {
        "Question": f" Which is number {i}? ",
        "Correct Answer": f"right {i}\n",
        **{f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)},
    }
    for i in range(448)
]
WILDBENCH = [
    {
        "id": f"w{i}",
        "conversation_input": [
            {"role": role, "content": content, "country": "Utopia"} for role, content in turns
        ],
        "checklist": ["Is it green?", "Is it short?"],
        "intent": "A name.",
        "primary_tag": "Brainstorming",
        "secondary_tags": ["Others"],
        "references": {"gpt-4": "Moss."},
    }
    for i, turns in enumerate(
        [
            [("user", "Name a fruit."), ("assistant", "A pear."), ("user", "And a herb?")],
            [("user", "Name a tree.")],
            [("user", "Say nothing.")],
        ]
    )
]


@pytest.fixture(scope="module")
def made_up_gpqa(tmp_path_factory):
    rows = MadeUpSet(["Idavidrein/gpqa"], ["train"], GPQA, configs=["gpqa_main"])
    return build_mirror(tmp_path_factory.mktemp("mirror"), [rows])


@pytest.fixture
def gpqa(made_up_gpqa, monkeypatch):
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(made_up_gpqa))
    return lambda script, **options: ask("helm_capabilities_gpqa", script, **options)


@pytest.fixture
def with_wildbench(shared, tmp_path, monkeypatch):
    """The mirror has WildBench's judge template, and none of its rows."""
    build_mirror(tmp_path, [MadeUpSet(["allenai/WildBench"], ["test"], WILDBENCH, configs=["v2"])])
    for name in ("_url", "_nltk", "TIGER-Lab", "Idavidrein", "google", "KbsdJames"):
        (tmp_path / name).symlink_to(shared / "hub" / name)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))


def stating(letter):
    return f"Let me see.\nThe correct answer is ({letter})"


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("The answer is (B). No, the correct answer is (C)", "C"),
        ("The correct answer is **D**", "D"),
        ("The answer is Definitely not clear", "[invalid]"),
        ("Answer: C", "C"),
        ("The correct answer is J", "[invalid]"),
        ("The correct answer is Option B", "B"),
    ],
)
def test_the_last_stated_letter_counts(gpqa, reply, letter):
    results, _ = gpqa(lambda request: reply, limit=1)
    assert results["samples"]["helm_capabilities_gpqa"][0]["filtered_resps"] == [letter]


def test_gpqa_leaves_out_two_rows_and_shuffles_all_with_one_generator(gpqa):
    results, model = gpqa(lambda request: stating("A"))
    generator, places = random.Random(42), []
    for _ in GPQA:
        order = [0, 1, 2, 3]
        generator.shuffle(order)
        places.append(order.index(0))
    del places[339], places[105]
    samples = sorted(results["samples"]["helm_capabilities_gpqa"], key=lambda s: s["doc_id"])
    assert [sample["target"] for sample in samples] == ["ABCD"[place] for place in places]
    scores = results["results"]["helm_capabilities_gpqa"]
    assert scores["exact_match,none"] == pytest.approx(places.count(0) / 446)
    first = samples[0]
    listed = f"\n({first['target']}) right {re.search(r'[0-9]+', first['doc']['question'])[0]}\n"
    assert sum(listed in text_of(request) for request in model.asked) == 1


@pytest.mark.mirror
def test_mmlu_pro_is_sampled_at_temperature_one():
    results, model = ask("helm_capabilities_mmlu_pro", lambda request: stating("B"), limit=40)
    answers = [s["doc"]["answer"] for s in results["samples"]["helm_capabilities_mmlu_pro"]]
    scores = results["results"]["helm_capabilities_mmlu_pro"]
    assert scores["exact_match,none"] == answers.count("B") / 40 > 0
    assert {request.generation.temperature for request in model.asked} == {1.0}
    assert all("\nChoices:\nA. " in text_of(request) for request in model.asked)


@pytest.mark.mirror
def test_ifeval_is_the_mean_share_of_a_prompts_instructions(shared):
    lines = (shared / "hub" / "_extra" / "ifeval_gpt4_responses.jsonl").read_bytes().splitlines()
    replies = {row["prompt"].strip(): row["response"].strip() for row in map(json.loads, lines)}
    ours, _ = ask("helm_capabilities_ifeval", lambda r: replies[text_of(r)], limit=40)
    ids = [sample["doc_id"] for sample in ours["samples"]["helm_capabilities_ifeval"]]
    plain, _ = ask("ifeval", lambda r: replies[r.prompt.strip()], samples={"ifeval": ids})
    met = [sample["inst_level_strict_acc"] for sample in plain["samples"]["ifeval"]]
    score = ours["results"]["helm_capabilities_ifeval"]["strict_acc,none"]
    assert score == pytest.approx(sum(sum(each) / len(each) for each in met) / 40)
    for own_figure in ("prompt_level_strict_acc,none", "inst_level_strict_acc,none"):
        assert score != pytest.approx(plain["results"]["ifeval"][own_figure])


@pytest.mark.mirror
def test_wildbench_is_the_rescaled_mean_of_the_judges_that_answer(with_wildbench, monkeypatch):
    bench = Bench(monkeypatch)
    kind = bench.seat("kind", lambda prompt: '{"strengths": "Green.", "score": "10"}')
    # Where it only repeats the template's placeholder, it has given no score.
    bench.seat("stern", lambda p: '{"score": 4}' if "herb" in p else '{"score": "[1~10]"}')
    results, model = ask(
        "helm_capabilities_wildbench",
        lambda request: "" if "nothing" in text_of(request) else "Sage {$checklist}.",
        judge=["kind", "stern"],
    )
    scores = results["results"]["helm_capabilities_wildbench"]
    assert scores["wildbench_score,none"] == pytest.approx(((7 - 1) / 9 + 1 + 0) / 3)
    assert [turn.role for turn in max(model.prompts, key=len)] == ["user", "assistant", "user"]
    assert len(kind.asked) == 2
    [prompt] = [text for text in map(text_of, kind.asked) if "herb" in text]
    for part in ("USER: Name a fruit.\n\nASSISTANT: A pear.", "And a herb?", "Sage {$checklist}."):
        assert f"|>\n\n{part}\n\n<|" in prompt
    assert "|>\n\n- Is it green?\n- Is it short?\n\n<|" in prompt
    assert "Utopia" not in str(results["samples"])


@pytest.mark.mirror
def test_omni_math_is_the_share_of_judges_that_find_it_equivalent(monkeypatch):
    bench = Bench(monkeypatch)
    report = "## Justification\nIt is TRUE that I looked.\n\n## Equivalence Judgement\n{}"
    judges = [bench.seat(word, lambda p, _, w=word: report.format(w)) for word in ("TRUE", "FALSE")]
    replies = iter(["", *[r"\boxed{7}"] * 3])
    results, _ = ask(
        "helm_capabilities_omni_math", lambda r: next(replies), judge=["TRUE", "FALSE"], limit=4
    )
    assert results["results"]["helm_capabilities_omni_math"]["acc,none"] == 1.5 / 4
    docs = [sample["doc"] for sample in results["samples"]["helm_capabilities_omni_math"]]
    shown = [f"{doc['problem']}\n\n# REFERENCE ANSWER #\n{doc['answer']}\n" for doc in docs]
    assert [sum(s in text_of(request) for s in shown) for request in judges[0].asked] == [1] * 3


@pytest.mark.mirror
def test_the_suite_is_the_mean_of_its_five_scores(with_wildbench, monkeypatch):
    Bench(monkeypatch).seat("wise", lambda p: '{"score": 4}\n## Equivalence Judgement\nTRUE')
    results, _ = ask("helm_capabilities", lambda request: stating("A"), judge=["wise"], limit=8)
    scores = [
        results["results"][f"helm_capabilities_{name}"][f"{metric},none"]
        for name, metric in {
            "wildbench": "wildbench_score",
            "omni_math": "acc",
            "mmlu_pro": "exact_match",
            "gpqa": "exact_match",
            "ifeval": "strict_acc",
        }.items()
    ]
    assert scores[:2] == pytest.approx([1 / 3, 1])
    mean = results["results"]["helm_capabilities"]["mean_score,none"]
    assert mean == pytest.approx(sum(scores) / 5)
