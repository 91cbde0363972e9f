"""HELM Lite. The rows written here are model-written, with the real data's columns."""

import re

import pytest

from lm_eval.compat import TaskManager
from lm_eval.config.functions import import_file
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError
from lm_eval.task.index import BUNDLED
from lm_eval.task.settings import effective_config
from tests.support import ask, write_task
from tests.tasks.made_up import MadeUpSet, build_mirror

worked_answers = import_file(BUNDLED / "helm_lite" / "worked_answers.py")


def mirror_over(hub, folder):
    """Makes a folder a mirror that has the hub's files wherever it has none of its own."""
    for path in hub.iterdir():
        if (folder / path.name).is_dir():
            mirror_over(path, folder / path.name)
        elif not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)


def first_prompts(model):
    return {request.id.task: request.prompt for request in reversed(model.asked)}


def protocols(results, model, suite):
    """Each scenario's shots, token limit, stops and temperature, on which its runs must agree."""
    found = {}
    for name in results["suites"][suite]["columns"]:
        runs = results["group_subtasks"].get(name) or [name]
        [found[name.removeprefix(f"{suite}_")]] = {
            (results["n-shot"][r.id.task], *((g.max_tokens, g.stops, g.temperature) if g else ()))
            for r in model.asked
            if r.id.task in runs
            for g in [r.generation]
        }
    return found


def right_answer(request):
    """Read from the row, by other means than the task's."""
    doc = request.doc
    if "answers" in doc:
        return " " + doc["answers"][-1]
    if "translation" in doc:
        return " " + doc["translation"]["en"]
    if "solution" in doc:
        return " " + doc["solution"]
    if "answerKey" in doc:
        return " " + doc["answerKey"]
    answer = doc.get("answer", doc.get("label"))
    return " " + ("ABCDEFGHIJKLMNOP"[answer] if isinstance(answer, int) else answer)


def write_sentences(mirror, code):
    rows = [{"translation": {code: f"věta {i}", "en": f"This is sentence {i}."}} for i in range(4)]
    build_mirror(
        mirror, [MadeUpSet(["wmt/wmt14"], ["validation", "test"], rows, [], [f"{code}-en"])]
    )


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("So 1,800 eggs. The answer is 1800.", 1),
        ("It is $1,800 in all", 1),
        ("1800.00", 1),
        ("1800 eggs, I think", 1),
        ("-1800", 0),
        ("", 0),
    ],
)
def test_gsm_compares_the_last_numbers_by_value(reply, score):
    doc = {"answer": "6 * 300 = <<6*300=1800>>1800\n#### 1,800"}
    assert worked_answers.score_last_numbers(doc, [reply])["exact_match"] == score
    assert worked_answers.on_one_line(doc) == "6 * 300 = <<6*300=1800>>1800 The answer is 1,800."


@pytest.mark.parametrize("suite", ["helm_lite", "helm_classic"])
@pytest.mark.parametrize(
    ("scenario", "plain", "in_chat"),
    [("gsm", "\n\n", "\nQ:"), ("math_algebra", "###", "\nProblem:")],
)
def test_a_chats_paragraphs_and_headings_do_not_end_it(suite, scenario, plain, in_chat):
    def stops(**options):
        [spec] = TaskManager()._select([f"{suite}_{scenario}"]).tasks.values()
        return effective_config(spec, RunConfig(**options))[0].generation_kwargs["until"]

    assert (stops(), stops(apply_chat_template=True)) == ([plain], [in_chat])
    assert stops(apply_chat_template=True, gen_kwargs={"until": ["."]}) == ["."]


@pytest.mark.parametrize(
    ("solution", "reply", "score"),
    [
        (r"$\boxed{\frac{1}{2}}$", r"Not \boxed{2} but \boxed{1/2}.", 1),
        (r"$\boxed{\frac{1}{2}}$", r"\boxed{1/2}, or rather \boxed{2}", 0),
        (r"$\boxed{\frac{1}{2}}$", r"\frac{1}{2}", 0),
        ("It has no box.", "Nor has this.", 0),
    ],
)
def test_math_compares_the_last_boxes(solution, reply, score):
    assert worked_answers.score_boxes({"solution": solution}, [reply])["exact_match"] == score


def test_a_run_that_cannot_split_sentences_fails_before_the_model_is_asked(tmp_path, monkeypatch):
    def missing(**_):
        raise UsageError("no punkt_tab")

    monkeypatch.setattr("lm_eval.answers.text_metrics.ready_nltk", missing)
    with pytest.raises(UsageError, match="no punkt_tab"):
        ask(write_task(tmp_path, metric_list=[{"metric": "bleu_4"}]), pytest.fail)


@pytest.mark.mirror
def test_right_answers_score_one_in_all_ten_columns(tmp_path, shared, monkeypatch):
    wmt = tmp_path / "wmt" / "wmt14"
    for code in ("cs", "hi", "ru"):
        write_sentences(tmp_path, code)
    configs = [
        {"config_name": f"{code}-en", "data_files": f"{code}-en/*"}
        for code in ("cs", "de", "fr", "hi", "ru")
    ]
    (wmt / "README.md").write_text(f"---\nconfigs: {configs}\n---\n")
    mirror_over(shared / "hub", tmp_path)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))
    results, model = ask("helm_lite", right_answer, limit=2)

    suite = results["suites"]["helm_lite"]
    assert suite["ranked_by"] == "mean_win_rate"
    columns = {name.removeprefix("helm_lite_"): key for name, key in suite["columns"].items()}
    assert columns == {
        **dict.fromkeys(
            ["narrative_qa", "natural_qa_openbook", "natural_qa_closedbook"], "word_set_f1,none"
        ),
        **dict.fromkeys(["openbookqa", "mmlu", "math", "gsm", "med_qa"], "exact_match,none"),
        "legalbench": "quasi_exact_match,none",
        "wmt_14": "bleu_4,none",
    }
    assert {results["results"][name][key] for name, key in suite["columns"].items()} == {1}

    assert protocols(results, model, "helm_lite") == {
        **dict.fromkeys(["openbookqa", "mmlu", "med_qa"], (5, 1, ("\n",), 0)),
        **dict.fromkeys(["natural_qa_openbook", "natural_qa_closedbook"], (5, 300, ("\n",), 0)),
        "narrative_qa": (5, 100, ("\n",), 0),
        "math": (8, 400, ("###",), 0),
        "gsm": (5, 400, ("\n\n",), 0),
        "legalbench": (5, 30, ("\n",), 0),
        "wmt_14": (1, 100, ("\n\n",), 0),
    }

    prompts = first_prompts(model)
    assert len(prompts) == 28
    assert re.sub(r"\d", "N", prompts["helm_lite_wmt_14_cs_en"]) == (
        "Translate the following sentences from Czech to English.\n"
        "Czech: věta N\nEnglish: This is sentence N.\n\nCzech: věta N\nEnglish:"
    )
    assert prompts["helm_lite_mmlu_us_foreign_policy"].startswith(
        "The following are multiple choice questions (with answers) about us foreign policy.\n\n"
    )
    assert prompts["helm_lite_mmlu_econometrics"].count("\nAnswer:") == 6
    assert prompts["helm_lite_gsm"].count(" The answer is ") == 5
    assert prompts["helm_lite_legalbench_abercrombie"].endswith("\nType:")
    sizes = {name: counts["original"] for name, counts in results["n-samples"].items()}
    assert sizes["helm_lite_gsm"] == 1000
    assert sum(size for name, size in sizes.items() if "_math_" in name) == 437


@pytest.mark.mirror
def test_a_scenario_weighs_its_runs_equally():
    def script(request):
        return right_answer(request) if "econometrics" in request.id.task else "?"

    results, _ = ask("helm_lite_mmlu", script)
    assert results["n-samples"]["helm_lite_mmlu_econometrics"]["effective"] == 114
    assert results["groups"]["helm_lite_mmlu"]["exact_match,none"] == pytest.approx(1 / 5)
