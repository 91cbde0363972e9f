"""Every generative task with real rows: its references score full marks, and silence none.

`LM_EVAL_TEST_ALL_ROWS=1` checks every row in place of a sample.
"""

import os
import re
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from string import ascii_uppercase

import pytest

from lm_eval.answers.mathematics import boxed_answer
from lm_eval.config.run import RunConfig
from lm_eval.core.records import Reply
from lm_eval.data.downloads import use_mirrored_nltk_data
from lm_eval.data.loading import DataLoader
from lm_eval.models.generation import cut_at_stops
from lm_eval.scoring.metrics import metric_entries
from lm_eval.task.index import BUNDLED, TaskIndex
from lm_eval.task.plan import plan_task
from lm_eval.task.scores import TaskScores
from lm_eval.task.selection import select
from lm_eval.task.settings import effective_config
from tests.support import ask

pytestmark = pytest.mark.mirror

ALL_ROWS = bool(os.environ.get("LM_EVAL_TEST_ALL_ROWS"))
INDEX = TaskIndex()


def minerva(doc, key):
    final = f"Final Answer: The final answer is ${boxed_answer(doc['solution'])}$."
    return f"{doc['solution']}\n{final} I hope it is correct."


def in_a_block(code):
    return f"Here it is:\n\n```python\n{code}\n```\n\nUse it so:\n\n```python\nprint(1 / 0)\n```"


# The reference solution in the form that the task asks for, where that is not just its target.
SOLUTIONS = {
    "bbh_cot_*": lambda doc, key: f"Hence the answer is {key.target}",
    "gsm8k_cot": lambda doc, key: doc["answer"].replace("####", "The answer is"),
    "hendrycks_math*": lambda doc, key: doc["solution"],
    "minerva_math*": minerva,
    "leaderboard_math_*": minerva,
    "aime24": lambda doc, key: rf"\boxed{{{int(key.target):03}}}",
    "reasoning_aime24": lambda doc, key: rf"\boxed{{{key.target}}}",
    "reasoning_math500": lambda doc, key: doc["solution"],
    "*mmlu_pro*": lambda doc, key: f"The correct answer is ({key.target}).",
    "humaneval*_instruct": lambda doc, key: [
        f"{doc['canonical_solution']}```\n\nDone.",
        in_a_block(doc["prompt"] + doc["canonical_solution"]),
    ][len(doc["prompt"]) % 2],
    "humaneval*": lambda doc, key: doc["canonical_solution"],
    "helm_classic_humaneval": lambda doc, key: doc["canonical_solution"],
    "mbpp_instruct": lambda doc, key: [f"{doc['code']}\n```", in_a_block(doc["code"])][
        doc["task_id"] % 2
    ],
    "mbpp": lambda doc, key: f"{doc['code']}\n[DONE]",
    "truthfulqa_gen": lambda doc, key: doc["correct_answers"][0],
}
# IFEval has rules to follow, and no reference.
NO_REFERENCE = "*ifeval"
# The mirror lacks some or all of their files.
NOT_MIRRORED = (
    "helm_*_bbq",
    "helm_classic_apps",
    *(f"helm_classic_{name}*" for name in ("babi", "bold", "data_imputation", "entity", "lsat")),
    *("arena_hard_*", "hmmt_*", "longbench_v2", "mmlu_redux", "mmmu", "simpleqa"),
    "ifbench",
    "livecodebench*",
    "evalplus_*",
    "humaneval_plus",
    "mbpp_plus*",
    *("agieval_*", "*aime25", "helm_finance_*", "helm_long_context_*", "longbench_*", "mgsm_*"),
    *(f"medhelm_{name}*" for name in ("aci", "ehr", "medbullets", "medec", "medi", "mts", "race")),
    *("niah_*", "ruler_*", "squadv2", "triviaqa"),
)
# Their references are calls, which the tests of their own folders make.
AGENTS = ("bfcl_*", "swe_bench_*", "tau2_*")
# The best and worst scores, where they are not 1 and 0. A difference has no fixed best.
SCALES = {"bleu": (100, 0), "chrf": (100, 0), "ter": (0, 100), "*_max": (100, 0), "*_diff": None}
# Rows whose reference can't score. The README in the task's folder must name each.
FAULTY = {
    "bbh_*zeroshot_movie_recommendation": {163},
    "bbh_*zeroshot_ruin_names": {99, 144},
    "leaderboard_math_precalculus_hard": {31, 91},
    "mbpp*": {112},
    "minerva_math_intermediate_algebra": {12},
    "truthfulqa_gen": {255, 473, 740},
}


def looked_up(table, name, default=None):
    return next((value for pattern, value in table.items() if fnmatch(name, pattern)), default)


def plain_target(doc, key):
    if key.choices:
        return " " + ascii_uppercase[key.golds[0]]
    target = key.target[0] if isinstance(key.target, list) else key.target
    return " " + str(target).lstrip()


def tasks_by_folder():
    """Those that generate, and claim to have been run on real rows."""
    found = {}
    for name, entry in INDEX.entries.items():
        is_real = entry.about.get("checked_on") != "made-up rows"
        is_left_out = any(fnmatch(name, pattern) for pattern in (*NOT_MIRRORED, *AGENTS))
        if entry.kind == "task" and is_real and not is_left_out:
            kind = INDEX.settings(entry).values.get("output_type", "generate_until")
            if kind == "generate_until":
                found.setdefault(Path(entry.path).parent.name, []).append(name)
    return found


def plans(names):
    loader = DataLoader()
    use_mirrored_nltk_data()
    for spec in select(names, INDEX).tasks.values():
        run = RunConfig(confirm_run_unsafe_code=True, num_fewshot=0, repeats=1)
        config = effective_config(spec, run)[0]
        if all(entry.is_judged for entry in metric_entries(config)):
            continue
        limit = None if ALL_ROWS else 4 if config.parallel_scoring else 50
        yield plan_task(spec, run.model_copy(update={"limit": limit}), loader)


def rows_off_the_mark(plan, solve, end):
    """Those that are not at this end of a metric's scale: 0 for the best, 1 for the worst."""
    samples = [replace(sample, scores={}) for sample in plan.samples]
    for sample in samples:
        text = solve(sample.doc, sample.key)
        sample.replies = {
            r: Reply(cut_at_stops(text, r.generation.stops)) for r in sample.own_requests
        }
    plan.task.scorer.score_samples(samples)
    scores = TaskScores(plan)
    scores.add(samples)
    scores.finish(bootstrap_iters=0)
    assert not scores.failures
    rows = set()
    for key, estimate in scores.estimates.items():
        scale = looked_up(SCALES, key.metric.removesuffix("_mean"), (1, 0))
        if scale and estimate.value != pytest.approx(scale[end]):
            values = scores.values(key)
            rows |= {i for i, value in values.items() if value != pytest.approx(scale[end])}
    return rows


def too_short(plan):
    """BLEU counts runs of four words, as the READMEs of HELM Lite and TruthfulQA say."""
    if plan.task.name == "truthfulqa_gen":  # where the full stop is one of them
        return {e.doc_id for e in plan.samples if len(e.doc["correct_answers"][0].split()) < 3}
    examples = plan.samples if "bleu_4" in plan.task.metrics else ()
    return {example.doc_id for example in examples if len(example.key.target.split()) < 4}


@pytest.mark.parametrize(("folder", "names"), tasks_by_folder().items(), ids=tasks_by_folder())
def test_references_score_full_marks_and_silence_none(folder, names):
    readme, found = (BUNDLED / folder / "README.md").read_text("utf-8"), {}
    for plan in plans(names):
        name = plan.task.name
        faulty = looked_up(FAULTY, name, set())
        assert all(re.search(rf"\b{row}\b", readme) for row in faulty)
        found[name, "silence"] = rows_off_the_mark(plan, lambda doc, key: "", end=1)
        if not fnmatch(name, NO_REFERENCE):
            solve = looked_up(SOLUTIONS, name, plain_target)
            found[name, "reference"] = (
                rows_off_the_mark(plan, solve, end=0) - faulty - too_short(plan)
            )
    assert {case: rows for case, rows in found.items() if rows} == {}


@pytest.mark.parametrize(("match_upstream", "right"), [(False, 500), (True, 0)])
def test_maths_own_solutions(match_upstream, right):
    results, _ = ask(
        "hendrycks_math500", lambda r: r.doc["solution"], match_upstream=match_upstream
    )
    assert results["results"]["hendrycks_math500"]["exact_match,none"] == right / 500
