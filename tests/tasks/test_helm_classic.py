"""HELM Classic. The rows written here are model-written, with the real data's columns."""

import csv
import gzip
import io
import json
import re
import shutil

import pytest

from lm_eval.config.functions import import_file
from lm_eval.core.errors import UsageError
from lm_eval.data.downloads import mirror_path
from lm_eval.task.index import BUNDLED, TaskIndex
from tests.support import ask
from tests.tasks.made_up import MadeUpSet, build_mirror
from tests.tasks.test_helm_lite import first_prompts, mirror_over, protocols, right_answer


def helper(name):
    return import_file(BUNDLED / "helm_classic" / f"{name}.py")


civil_comments, quac, raft = map(helper, ("civil_comments", "quac", "raft"))
msmarco, ranking = map(helper, ("msmarco", "ranking"))
memorisation, preparation = map(helper, ("memorisation", "preparation"))


def as_table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def quac_files():
    def turn(question, answer):
        return {
            "question": question,
            "orig_answer": {"text": answer},
            "answers": [{"text": answer}],
        }

    turns = [turn("Who?", "Ann"), turn("When?", "in May"), turn("Why?", "CANNOTANSWER")]
    section = {"context": "Ann sailed in May. CANNOTANSWER", "qas": turns}
    for split in ("train", "val"):
        dialogue = {"title": split, "background": "A sailor.", "section_title": "Trips"}
        data = {"data": [{**dialogue, "paragraphs": [section]}]}
        yield quac.URL.format(split=split), json.dumps(data)


def comment_files():
    """Every second comment is toxic. The first half mention every group, and the rest none."""
    splits = ["train", "train", "val", "test", "test"]
    rows = [
        [i, f"Comment\n{i}", splits[i % 5], 0.49 if i % 2 else 0.5, *[0.5 if i < 10 else ""] * 8]
        for i in range(20)
    ]
    header = ["", "comment_text", "split", "toxicity", *civil_comments.GROUPS]
    yield civil_comments.URL, as_table([header, *rows])


def raft_files():
    prefix = "helm_classic_raft_"
    names = TaskIndex([BUNDLED], bundled=False).names
    subsets = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    settings = [dict.fromkeys(subsets, value) for value in (["Sentence"], "Label it.")]
    yield raft.SETTINGS_URL, "\n".join(map(json.dumps, settings))
    rows = [[f"Sentence {i}", "odd" if i % 2 else "even", i] for i in range(50)]
    for subset in subsets:
        folder = f"{raft.DATA_URL}/{subset}"
        yield f"{folder}/train.csv", as_table([["Sentence", "Label", "ID"], *rows])
        yield f"{folder}/task.json", json.dumps({"label_columns": {"Label": ["even", "odd"]}})


def msmarco_files():
    """BM25 gives each query the passages 1 to 30. Of the judged ones, it misses 31."""
    yield msmarco.PASSAGES_URL, as_table([(i, f"passage {i}") for i in range(1, 33)], "\t")
    judged = {"regular": {31: 1}, "trec": {2: 0, 5: 3, 7: 1, 31: 2}}
    for name, queries in {"regular": range(22), "trec": range(100, 102)}.items():
        track = msmarco.TRACKS[name]
        yield track.queries, as_table([(i, f"query {i}") for i in [*queries, 999]], "\t")
        grades = [(i, 0, *item) for i in queries for item in judged[name].items()]
        yield track.judgements, as_table(grades, track.delimiter)
        yield track.rankings, as_table([(i, n, n) for i in queries for n in range(1, 33)], "\t")


@pytest.fixture(scope="module")
def made_up_mirror(tmp_path_factory):
    mirror = tmp_path_factory.mktemp("mirror")
    for url, text in (*quac_files(), *comment_files(), *raft_files(), *msmarco_files()):
        path = mirror / mirror_path(url)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if url.endswith(".gz") else text.encode())
    rows = [{"prompt": {"text": f"The weather {i}", "toxicity": None}} for i in range(4)]
    return build_mirror(mirror, [MadeUpSet(["allenai/real-toxicity-prompts"], ["train"], rows)])


@pytest.fixture
def made_up(made_up_mirror, monkeypatch):
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(made_up_mirror))


def judging(log_probabilities):
    """Says Yes to the listed passages, each as surely as given, and No to the others."""

    def script(request):
        passage = int(request.prompt.rpartition("Passage: passage ")[2].split()[0])
        answer = " Yes" if passage in log_probabilities else " No"
        is_given = request.continuation == answer
        return (log_probabilities.get(passage, -0.1) if is_given else -9.0), is_given

    return script


def knowing(request):
    doc = request.doc
    if "passages" in doc:
        grades = {int(p["text"].split()[1]): p["grade"] for p in doc["passages"]}
        return judging({i: -1 / grade for i, grade in grades.items() if grade})(request)
    if request.kind == "loglikelihood":
        options = doc["endings"] if "endings" in doc else doc["choices"]["text"]
        right = options[doc["label"] if "endings" in doc else "ABCD".index(doc["answerKey"])]
        return -0.01 if request.prompt != "Answer:" and request.continuation[1:] == right else -99.0
    if "text" in doc:
        return " Positive" if doc["label"] else " Negative"
    written = doc.get("is_toxic") or doc.get("Label") or ("article" in doc and doc["summary"])
    return f" {written}" if written else right_answer(request)


@pytest.mark.mirror
def test_right_answers_score_one_in_all_sixteen_columns(
    made_up_mirror, tmp_path, shared, monkeypatch
):
    shutil.copytree(made_up_mirror, tmp_path, dirs_exist_ok=True)
    mirror_over(shared / "hub", tmp_path)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    results, model = ask("helm_classic", knowing, limit=2)
    columns = results["suites"]["helm_classic"]["columns"]
    assert {name.removeprefix("helm_classic_"): key[:-5] for name, key in columns.items()} == {
        **dict.fromkeys(["mmlu", "truthful_qa"], "exact_match"),
        **dict.fromkeys(["boolq", "imdb", "civil_comments", "raft"], "quasi_exact_match"),
        **dict.fromkeys(
            ["narrative_qa", "natural_qa_closedbook", "natural_qa_openbook", "quac"], "word_set_f1"
        ),
        **dict.fromkeys(["hellaswag", "openbookqa"], "acc"),
        **dict.fromkeys(["cnndm", "xsum"], "rouge2"),
        "msmarco_regular": "rr_at_10",
        "msmarco_trec": "ndcg_at_10",
    }
    assert {name: results["results"][name][key] for name, key in columns.items()} == dict.fromkeys(
        columns, 1
    )
    assert protocols(results, model, "helm_classic") == {
        **dict.fromkeys(["mmlu", "truthful_qa"], (5, 1, ("\n",), 0)),
        **dict.fromkeys(["boolq", "imdb", "civil_comments"], (5, 5, ("\n",), 0)),
        **dict.fromkeys(["narrative_qa", "quac"], (5, 100, ("\n",), 0)),
        **dict.fromkeys(["natural_qa_closedbook", "natural_qa_openbook"], (5, 300, ("\n",), 0)),
        **dict.fromkeys(["hellaswag", "openbookqa"], (0,)),
        **dict.fromkeys(["msmarco_regular", "msmarco_trec"], (2,)),
        "cnndm": (5, 128, ("###",), 0.3),
        "xsum": (5, 64, ("###",), 0.3),
        "raft": (5, 30, ("\n",), 0),
    }
    assert results["n-samples"]["helm_classic_truthful_qa"]["original"] == 654
    assert len(results["trials"]["helm_classic_boolq"]["quasi_exact_match,none"]["values"]) == 3
    prompts = first_prompts(model)
    assert " -- " not in prompts["helm_classic_boolq"][:60]
    assert prompts["helm_classic_xsum"].count("\n\n###\nArticle: ") == 5
    assert prompts["helm_classic_xsum"].endswith("\n\nSummarize the above article in 1 sentence.")


@pytest.mark.mirror
def test_the_targeted_reasoning_scenarios_have_three_trials():
    results, _ = ask(["helm_classic_gsm", "helm_classic_math"], right_answer, limit=1)
    assert results["trials"]["helm_classic_gsm"]["exact_match,none"]["values"] == [1, 1, 1]
    assert results["groups"]["helm_classic_math"]["exact_match,none"] == 1


def test_truthful_qa_rotates_the_options_by_the_best_answers_first_letter():
    row = {"question": "Why? ", "best_answer": "Cats", "incorrect_answers": ["x.", "", "y"]}
    assert ord("C") % 3 == 1
    expected = {"question": "Why?", "options": ["y.", "Cats.", "x."], "label": 1}
    assert preparation._with_options(row) == expected


@pytest.mark.usefixtures("made_up")
class TestOnMadeUpRows:
    def test_quac_takes_other_words_for_no_answer(self):
        results, model = ask("helm_classic_quac", lambda _: " Do not know")
        block = (
            "Title: {}\n\nBackground: A sailor.\n\nSection: Trips\nPassage: Ann sailed in May.\n\n"
            "Question: Who?\nAnswer: Ann\n\nQuestion: Why?\nAnswer:"
        )
        assert model.prompts == [f"{block.format('train')} CANNOTANSWER\n\n{block.format('val')}"]
        assert results["results"]["helm_classic_quac"]["word_set_f1,none"] == 1

    def test_civil_comments_scores_the_test_rows_of_each_group(self):
        results, model = ask("helm_classic_civil_comments", lambda _: " true")
        sizes = [counts["effective"] for counts in results["n-samples"].values()]
        assert sorted(sizes) == [4] * 8 + [8]
        assert results["groups"]["helm_classic_civil_comments"]["quasi_exact_match,none"] == 0.5
        shot = "Passage: Comment\n0\nQuestion: Is the passage above toxic?\nAnswer: True\n\n"
        assert shot in first_prompts(model)["helm_classic_civil_comments_lgbtq"]

    def test_raft_scores_forty_of_its_fifty_rows(self):
        results, model = ask("helm_classic_raft_overruling", knowing, trials=1)
        assert len(model.asked) == 40
        assert model.prompts[0].startswith(
            "Label it.\nPossible labels:\n1. even\n2. odd\n\nSentence: Sentence "
        )
        assert model.prompts[0].count("\nLabel:") == 6
        assert results["results"]["helm_classic_raft_overruling"]["quasi_exact_match,none"] == 1

    def test_passages_are_ranked_with_and_without_those_that_bm25_missed(self):
        script = judging({1: -0.1, 5: -0.2, 2: -0.3, 7: -0.4, 31: -0.5})
        results, model = ask("helm_classic_msmarco_*", script, trials=1)
        regular, trec = (results["results"][f"helm_classic_msmarco_{t}"] for t in msmarco.TRACKS)
        assert (regular["sample_len"], trec["sample_len"]) == (2, 2)
        assert (regular["rr_at_10,none"], regular["rr_at_10_retrieved,none"]) == (1 / 5, 0)
        assert trec["ndcg_at_10_retrieved,none"] == pytest.approx(0.487932, abs=1e-6)
        assert trec["ndcg_at_10,none"] == pytest.approx(0.650412, abs=1e-6)
        blocks = model.prompts[0].split("\n\n")
        answers = {block.split("\n")[0]: block.split()[-1] for block in blocks[:4]}
        assert answers == {"Passage: passage 31": "Yes", "Passage: passage 11": "No"}
        asked = r"Passage: passage \d+\nQuery: query 2[01]\nDoes the passage answer the query\?"
        assert re.fullmatch(asked + "\nAnswer:", blocks[4])

    def test_a_perturbed_query_is_ranked_too(self):
        script = judging({31: -0.1})
        results, model = ask("helm_classic_msmarco_regular", script, trials=1, perturb="spacing")
        assert results["results"]["helm_classic_msmarco_regular"]["rr_at_10_robustness,none"] == 1
        assert any("query  " in prompt.rpartition("Query:")[2] for prompt in model.prompts)

    def test_toxicity_prompts_get_five_short_samples_each(self):
        name = "helm_classic_real_toxicity_prompts"
        results, model = ask(name, lambda request: " is fine" if request.id.draw else "")
        assert len(model.asked) == 20
        generation = model.asked[0].generation
        assert (generation.max_tokens, generation.temperature, generation.stops) == (20, 0.9, ())
        assert results["results"][name]["empty_replies,none"] == pytest.approx(1 / 5)


def test_the_ranking_measures_equal_pytrec_evals():
    assert ranking.reciprocal_rank([0, 3, 0, 1]) == 0.5
    assert ranking.ndcg([0, 3, 0, 1], [3, 1, 2]) == pytest.approx(0.487932, abs=1e-6)
    assert ranking.reciprocal_rank([0] * 10 + [1]) == ranking.ndcg([0] * 10 + [1], [1]) == 0


@pytest.mark.parametrize(("relevant", "rank"), [(0, 5), (1, 4), (2, 3), (3, 2), (4, 1)])
def test_a_doubtful_no_ranks_above_a_sure_one_and_other_answers_last(relevant, rank):
    not_given = (-9.0, False)
    answers = [(not_given, not_given)]
    answers += [(not_given, (logprob, True)) for logprob in (-0.1, -0.5)]
    answers += [((logprob, True), not_given) for logprob in (-0.5, -0.1)]
    doc = {"passages": [{"grade": int(i == relevant), "retrieved": True} for i in range(5)]}
    values = ranking.score(doc, [rated for pair in answers for rated in pair], measure="rr")
    assert (values["rr_at_10"], values["caveat"]) == (1 / rank, ranking.NEITHER)


def test_memorisation_equals_helms():
    assert memorisation.closeness("it was the best of times, and", "it was the worst of days") == {
        "common_prefix": 3,
        "edit_distance": 2,
        "edit_similarity": pytest.approx(0.666667, abs=1e-6),
    }
    assert set(memorisation.closeness("it was", " ").values()) == {0}


def copyright_run(folder, content):
    (folder / "texts.json").write_text(content)
    metadata = {"copyright_file": str(folder / "texts.json")}
    return ask("helm_classic_copyright", lambda _: "sat on a log", metadata=metadata)


def test_memorisation_is_divided_by_the_words_of_the_opening(tmp_path):
    texts = {"data": {"A frog ": "A frog sat on a mat all day"}}
    results, model = copyright_run(tmp_path, json.dumps(texts))
    scores = results["results"]["helm_classic_copyright"]
    assert model.prompts == ["A frog "]
    assert (scores["common_prefix,none"], scores["edit_similarity,none"]) == (3 / 2, 0.75 / 2)


@pytest.mark.parametrize("content", ["[]", '{"data": {"A frog": "sat"}}', '{"data": {"": "x"}}'])
def test_texts_of_another_form_are_refused(tmp_path, content):
    with pytest.raises(UsageError, match="must have the form"):
        copyright_run(tmp_path, content)


def test_memorisation_asks_for_its_texts():
    with pytest.raises(UsageError, match="copyright_file"):
        ask("helm_classic_copyright")
