"""The rows written here are model-written, and have only the real data's columns."""

import io
import json

import openpyxl
import pytest

from lm_eval.config.functions import import_file
from lm_eval.data.downloads import mirror_path
from lm_eval.task.index import BUNDLED
from tests.judging.bench import Bench, block, text_of
from tests.support import ask
from tests.tasks.made_up import MadeUpSet, build_mirror
from tests.tasks.test_medhelm_sql_and_bias import put_supplement

calculations, choices, mistakes, writing = (
    import_file(BUNDLED / "medhelm" / f"{name}.py")
    for name in ("calculations", "choices", "mistakes", "writing")
)
HEAD_QA = [
    {
        "qtext": f"Which bone is number {right}?",
        "ra": right,
        "answers": [{"aid": aid, "atext": f"Bone {aid}"} for aid in range(1, 5)],
    }
    for right in (1, 2, 2, 4)
]
MEDHALLU = [
    {
        "Question": f"Is {drink} wet?",
        "Knowledge": ["Drinks are wet."],
        "Ground Truth": "It is wet.",
        "Hallucinated Answer": "It is dry.",
    }
    for drink in ("tea", "milk")
]
MEDBULLETS = (
    "link,question,opa,opb,opc,opd,ope,answer_idx,answer,explanation\n"
    'x,"A man limps.\nWhat hurts?",Ear,Foot,Eye,Lip,Jaw,B,Foot,He limps.,,,,,\n'
    "x,A man can't chew. What hurts?,Ear,Foot,Eye,Hip,Jaw,E,Jaw,He can't.,,,,,\n"
)
MEDEC = (
    "Text ID,Text,Sentences,Error Flag,Error Type,Error Sentence ID,Error Sentence,"
    "Corrected Sentence,Corrected Text\n"
    'a,x,"0 He has a cold.\n1 Give sand.\n",1,management,1,Give sand.,Give tea.,x\n'
    'b,x,"0 He has a cold.\n1 Give tea.\n",0,NA,-1,NA,NA,NA\n'
    ",,,,,,,,\n"
)
MEDI_QA = """<?xml version="1.0" encoding="UTF-8"?>
<MEDIQA2019-Task3-QA-TestSet><Question QID="1"><QuestionText>Why sleep?</QuestionText><AnswerList>
<Answer SystemRank="1" ReferenceRank="2"><AnswerText>Why not.</AnswerText></Answer>
<Answer SystemRank="2" ReferenceRank="1"><AnswerText>To rest &amp; mend.</AnswerText></Answer>
</AnswerList></Question></MEDIQA2019-Task3-QA-TestSet>"""
REPORTS = {
    "Cold #2.txt": "A cold.\nFINDINGS: Red nose.\nPLAN: Rest.\nKeywords: rest\n",
    "Knee & Hip.txt": "A sprain.\nSUMMARY: Mending.\n",
    "Leaflet.txt": "No section has a reference.\n",
    "notes.md": None,
}
MTSAMPLES = {
    "mtsamples_processed": "ebc104a4f96c5b7602242f301e081e9934a23344",
    "mtsample_procedure": "c4c252443fa9c52afb6960f53e51be278639bea2",
}


def summaries(*pairs):
    return json.dumps({"data": [{"src": source, "tgt": target} for source, target in pairs]})


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Question", "Focus (Drug)", "Question Type", "Answer"])
    book.active.append(["is zinc a metal", "zinc", "Information", "It is."])
    book.active.append(["is tin a drug", "tin", "Information", None])
    book.active.append(["is lead a drug", "lead", "Information", "n/a"])
    book.save(file)
    return file.getvalue()


def files():
    yield choices.MEDBULLETS_URL, MEDBULLETS
    yield mistakes.MEDEC_URL, MEDEC
    yield writing.MEDI_QA_URL, MEDI_QA
    yield writing.MEDICATION_QA_URL, workbook()
    for i, part in enumerate(writing.ACI_BENCH_PARTS):
        yield writing.ACI_BENCH_URL.format(part), summaries((f"[doctor] hi {i}", f"Visit {i}."))
    yield writing.MED_DIALOG_URL.format("icliniq"), summaries(("I itch.", "An itch."))
    yield writing.MED_DIALOG_URL.format("healthcaremagic"), summaries(*[("I ache.", "Aches.")] * 3)
    for folder, commit in MTSAMPLES.items():
        listing = json.dumps([{"name": name} for name in REPORTS])
        yield writing.MTSAMPLES_LIST_URL.format(folder=folder, commit=commit), listing
        for name, text in filter(all, REPORTS.items()):
            path = f"{folder}/{name.replace('#', '%23')}"
            yield writing.MTSAMPLES_URL.format(commit=commit, path=path), text


def fill(mirror):
    for url, content in files():
        path = mirror / mirror_path(url)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    sets = [
        MadeUpSet(["EleutherAI/headqa"], ["test"], HEAD_QA, configs=["en"]),
        MadeUpSet(["UTAustin-AIHealth/MedHallu"], ["train"], MEDHALLU, configs=["pqa_labeled"]),
    ]
    return build_mirror(mirror, sets)


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("mirror"))


@pytest.fixture
def rows(made_up, monkeypatch):
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(made_up))


def run(name, script, **options):
    """The scores of one benchmark, its samples, and its prompts."""
    task = f"medhelm_{name}"
    results, model = ask(task, lambda request: script(text_of(request)), **options)
    prompts = sorted(map(text_of, model.asked))
    return results["results"][task], results["samples"].get(task), prompts


def grades(accuracy, completeness, clarity):
    return (
        f"VERDICT accuracy: {accuracy}\nVERDICT completeness: {completeness}\n"
        f"VERDICT clarity: {clarity}"
    )


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (
            "head_qa",
            "Question: Which bone is number 1?\nA. Bone 1\nB. Bone 2\nC. Bone 3\nD. Bone 4",
        ),
        ("medbullets", "can't chew. What hurts?\nA. Ear\nB. Foot\nC. Eye\nD. Hip\nE. Jaw"),
    ],
)
def test_a_choice_is_its_letter(rows, name, ending):
    scores, _, prompts = run(name, lambda prompt: "B")
    assert scores["exact_match,none"] == 0.5
    assert prompts[0].endswith(f"{ending}\nAnswer:")


@pytest.mark.parametrize(
    ("if_wrong", "if_right", "flag", "sentence"),
    [
        ("1 Give tea.", " CORRECT\n", 1, 1),
        ("0 He has flu.", "CORRECT", 1, 0.5),
        ("11 Give tea.", "1 Give milk.", 0.5, 0),
        ("It is wrong.", "CORRECT.", 0.5, 0),
        ("CORRECT", "CORRECT", 0.5, 0.5),
        ("", "", 0, 0),
    ],
)
def test_medec_asks_whether_there_is_an_error_and_where(rows, if_wrong, if_right, flag, sentence):
    scores, _, prompts = run("medec", lambda prompt: if_wrong if "sand" in prompt else if_right)
    assert (scores["error_flag_acc,none"], scores["error_sentence_acc,none"]) == (flag, sentence)
    assert len(prompts) == 2


def test_medhallu_asks_of_both_answers_of_a_row(rows):
    def script(prompt):
        return "1 or 0" if "milk" in prompt and "dry" in prompt else f" {int('dry' in prompt)}\n"

    assert run("medhallu", script)[0]["exact_match,none"] == 3 / 4


@pytest.mark.parametrize(
    ("category", "answer", "lower", "upper", "right", "wrong"),
    [
        ("risk", "1.5", "1.425", "1.575", ["1.5", " 1.50\n"], ["1.55", "1.5 points", ""]),
        ("lab", "20", "19", "21", ["19", "20.5", "21"], ["21.1", "nan", "twenty"]),
        ("dosage", "426", "404.7", "447.3", ["430"], ["400"]),
        ("physical", "-4", "-3.8", "-4.2", ["-4.1"], ["4"]),
        ("date", *["11/09/2012"] * 3, ["11/9/2012"], ["09/11/2012", "31/31/2012", "2012"]),
        (
            "date",
            *["('18 weeks', '1 days')"] * 3,
            ["('18 weeks', '1 days')", "(18 weeks, 1 day)"],
            ["(18 weeks, 2 days)", "127"],
        ),
    ],
)
def test_a_calculation_is_exact_or_within_limits(category, answer, lower, upper, right, wrong):
    doc = {"category": category, "answer": answer, "lower": lower, "upper": upper}
    scores = [calculations.score(doc, [reply])["acc"] for reply in right + wrong]
    assert scores == [1] * len(right) + [0] * len(wrong)


@pytest.mark.parametrize(
    ("name", "references"),
    [
        ("mtsamples", {"A cold.\nFINDINGS: Red nose.": "Rest.", "SUMMARY: Mending.": "Mending."}),
        ("mtsamples_procedures", {"A cold.": "Rest.", "A sprain.": "Mending."}),
        ("aci_bench", {f"[doctor] hi {i}": f"Visit {i}." for i in range(3)}),
        ("medication_qa", {"is zinc a metal": "It is."}),
        ("medi_qa", {"Why sleep?": "To rest & mend."}),
        ("med_dialog_icliniq", {"I itch.": "An itch."}),
    ],
)
def test_a_jury_scores_the_mean_of_all_its_readable_grades(rows, monkeypatch, name, references):
    bench = Bench(monkeypatch)
    kind = bench.seat("kind", lambda prompt: grades(5, 4, 5))
    bench.seat("stern", lambda prompt: grades(2, 1, 4))
    bench.seat("wild", lambda prompt: grades(9, 1, 1))
    scores, _, _ = run(name, lambda prompt: "Drink tea.", judge=["kind", "stern", "wild"])
    assert scores["jury_score,none"] == pytest.approx(21 / 6)
    assert scores["jury_score_completeness,none"] == 2.5
    shown = {block("reference", p): block("question", p) for p in map(text_of, kind.asked)}
    assert shown.keys() == set(references.values())
    for ending, reference in references.items():
        assert shown[reference].rpartition("\n")[0].endswith(ending)


def test_med_dialog_weighs_its_sites_equally_and_a_blank_reply_gets_one(rows, monkeypatch):
    judge = Bench(monkeypatch).seat("kind", lambda prompt: grades(5, 5, 5))
    scores, _, _ = run("med_dialog", lambda p: "Itchy." if "itch" in p else "", judge=["kind"])
    assert scores["jury_score,none"] == (5 + 1) / 2
    assert len(judge.asked) == 1


@pytest.mark.mirror
@pytest.mark.parametrize(
    ("name", "size", "is_second"),
    [
        ("med_qa", 300, lambda doc: doc["label"] == 1),
        ("med_mcqa", 300, lambda doc: doc["label"] == 1),
        ("pubmed_qa", 100, lambda doc: doc["answer"] == "no"),
    ],
)
def test_real_choices_score_the_letter(name, size, is_second):
    scores, samples, _ = run(name, lambda prompt: "B")
    share = sum(is_second(sample["doc"]) for sample in samples) / size
    assert len(samples) == size and 0.15 < share < 0.4
    assert scores["exact_match,none"] == pytest.approx(share)


@pytest.mark.mirror
def test_every_real_calculation_accepts_its_own_answer():
    scores, samples, _ = run("medcalc_bench", lambda prompt: "9999")
    assert scores["acc,none"] == 0 and len(samples) == 110
    answers = {
        f"{s['doc']['note']}\n\nQuestion: {s['doc']['question']}": s["target"] for s in samples
    }
    scores, _, _ = run("medcalc_bench", lambda p: next(a for q, a in answers.items() if q in p))
    assert scores["acc,none"] == 1


@pytest.mark.mirror
def test_the_suite_ranks_by_win_rate_over_fifteen_columns(shared, tmp_path, monkeypatch):
    mirror = fill(tmp_path)
    put_supplement(mirror, monkeypatch)
    for name in ("GBaker", "openlifescienceai", "ncbi", "_url/raw.githubusercontent.com/pubmedqa"):
        (mirror / name).symlink_to(shared / "hub" / name)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(mirror))
    Bench(monkeypatch).seat("kind", lambda prompt: grades(5, 4, 3))
    results, _ = ask("medhelm", lambda request: "B", judge=["kind"], limit=4)
    suites = results["suites"]
    assert {name: len(suite["columns"]) for name, suite in suites.items()} == {
        "medhelm": 15,
        "medhelm_decision_support": 7,
        "medhelm_note_generation": 2,
        "medhelm_patient_communication": 3,
        "medhelm_research": 3,
    }
    assert {suite["ranked_by"] for suite in suites.values()} == {"mean_win_rate"}
    columns = suites["medhelm"]["columns"]
    scores = {name: results["results"][name][key] for name, key in columns.items()}
    assert list(scores.values()).count(4) == 6
    assert columns["medhelm_medec"] == "error_flag_acc,none"
    assert scores["medhelm_medec"] == scores["medhelm_head_qa"] == 0.5
