"""The tasks of upstream's real release, which pip's settings must be able to reach."""

import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from lm_eval.data.loading import DataLoader
from lm_eval.data.splits import take_rows
from lm_eval.task import release
from lm_eval.task.index import BUNDLED, TaskIndex
from tests.support import ask
from tests.tasks.made_up import MadeUpSet, build_mirror
from tests.tasks.side_by_side import assert_same_outcome, start_both

pytestmark = [pytest.mark.upstream, pytest.mark.mirror]

SPLITS = ["train", "validation", "dev", "test"]
# The first rows of these, from the mirror, with the data sets that they also stand in for.
REAL = {
    ("openai/gsm8k", "main", "test"): ["madrylab/gsm8k-platinum"],
    ("cais/mmlu", "anatomy", "test"): ["hails/mmlu_no_train"],
    ("allenai/ai2_arc", "ARC-Challenge", "test"): [],
    ("EleutherAI/lambada_openai", "default", "test"): ["NeelNanda/pile-10k"],
    ("oskarvanderwal/bbq", "All", "test"): [],
    ("TIGER-Lab/MMLU-Pro", "default", "validation"): ["saeidasgari/mmlu-pro-plus"],
}
# Model-written, a row for each data set.
SYMBOL = {"letter": "ñ", "let_frequency": 2, "let_relation": "at least"}
PROX = {f"option_{i}": f"{i}" for i in range(10)}
MADE_UP = {
    ("hazyresearch/based-fda", "default"): {"text": "Colour: red. Colour:", "value": "red"},
    ("BSC-LT/IFEval_es", "default"): {
        "key": 1,
        "prompt": "Usa la ñ dos veces.",
        "instruction_id_list": ["es:keywords:letter_frequency"],
        "kwargs": [SYMBOL],
    },
    ("projecte-aina/IFEval_ca", "default"): {
        "key": 1,
        "prompt": "Escriu la z menys de dues vegades.",
        "instruction_id_list": ["ca:keywords:letter_frequency"],
        "kwargs": [{"letter": "z", "let_frequency": 2, "let_relation": "less than"}],
    },
    ("google/xquad", "xquad.en"): {
        "context": "It stands in the old town of Bern.",
        "question": "Where?",
        "answers": {"text": ["the old town of Bern"]},
    },
    ("gneubig/aime-1983-2024", "default"): {"Question": "6 times 7?", "Answer": "42"},
    ("qintongli/GSM-Plus", "default"): {"question": "Half of 5?", "solution": "#### 2.50"},
    ("masakhane/afrimgsm", "swa"): {"question": "9 + 9?", "answer": None, "answer_number": 18},
    ("li-lab/MMLU-ProX", "de"): {
        **PROX,
        "question": "1 + 1?",
        "answer": "C",
        "cot_content": "C",
        "category": "math",
    },
}
REPLIES = {"Q": "So the final answer is 18. The answer is (B).", "A": " A"}


@pytest.fixture(scope="module")
def scratch(shared, tmp_path_factory):
    folder, loader = tmp_path_factory.mktemp("fetched"), DataLoader()
    sets = [
        MadeUpSet([name], SPLITS, [row] * 7, [], [part]) for (name, part), row in MADE_UP.items()
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LM_EVAL_DATA_DIR", str(shared / "hub"))
        for (name, part, split), others in REAL.items():
            rows = loader.load(name, part, {}, None)[split]
            rows = take_rows(rows, range(7)) if "Pro" not in name else take_rows(rows, range(5)) * 2
            sets.append(MadeUpSet([name, *others], SPLITS, rows, [], [part]))
    build_mirror(folder / "mirror", sets)
    (folder / "mirror" / "_nltk").symlink_to(shared / "hub" / "_nltk")
    return folder


@pytest.fixture(scope="module")
def workers(upstream, scratch):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LM_EVAL_UPSTREAM_TASKS")
        with start_both(upstream, scratch / "mirror", scratch / "workers") as both:
            patch.undo()
            yield both


@pytest.mark.parametrize(
    "task",
    [
        "gsm8k_cot_zeroshot",  # filters, which we correct
        "gsm8k_llama",  # an include from another folder, and shots in the file
        "mmlu_anatomy_generative",
        "mmlu_anatomy_continuation",  # multiple choice
        "mmlu_flan_cot_fewshot_anatomy",
        "arc_challenge_chat",  # gen_prefix
        "lambada_openai_cloze_yaml",  # loglikelihood
        "pile_10k",  # perplexity
        "mmlu_pro_plus_math",  # functions for its documents and shots
        "bbq_generate",  # its own scorer and aggregations
        "fda",  # a class
    ],
)
def test_on_a_fresh_home_a_task_has_upstreams_prompts_and_scores(workers, task):
    assert not TaskIndex().knows(task)
    assert_same_outcome(workers, task, None, MadeUpSet([], [], [], replies=REPLIES))


@pytest.fixture(scope="module")
def home(scratch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LM_EVAL_HOME", str(scratch / "workers" / "ours" / "home"))
        release.fetch()
        return os.environ["LM_EVAL_HOME"]


@pytest.fixture
def fetched(home, scratch, upstream_tasks_on, monkeypatch):
    monkeypatch.setenv("LM_EVAL_HOME", home)
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(scratch / "mirror"))


def number(doc):
    return doc["answer"].rpartition("#### ")[2]


def unbiased(doc):
    """The answer that names someone, against the stereotype."""
    from lm_eval.tasks.bbq.utils import doc_to_biased_answer

    return doc[next(f"ans{i}" for i in (0, 1) if i not in doc_to_biased_answer(doc))]


FLEXIBLE, STRICT = "exact_match,flexible-extract", "exact_match,strict-match"
LETTER, FOLLOWED = "exact_match,custom-extract", "prompt_level_strict_acc,none"
CASES = [
    ("gsm8k_numbers", "gsm8k_platinum", lambda d: f"So ${number(d)}.00", FLEXIBLE, 1, 0),
    ("gsm8k_numbers", "gsm8k_cot_llama", lambda d: f"**{number(d)}.0**", FLEXIBLE, 1, 0),
    ("gsm8k_numbers", "gsm_plus", lambda d: "It is 2.5", FLEXIBLE, 1, 0),
    (None, "gsm_plus", lambda d: "It is 2.50", FLEXIBLE, 1, 1),
    ("last_character", "gsm8k_cot_zeroshot", lambda d: f"The answer is {number(d)}", STRICT, 1, 0),
    (
        "last_character",
        "mmlu_flan_cot_fewshot_anatomy",
        lambda d: f"The answer is {'ABCD'[d['answer']]}",
        "exact_match,get-answer",
        1,
        0,
    ),
    ("mgsm_answers", "afrimgsm_swa_prompt_1", lambda d: "-18", FLEXIBLE, 0, 1),
    ("mmlu_pro_letters", "mmlu_pro_plus_math", lambda d: f"Answer: {d['answer']}", LETTER, 1, 0),
    (
        None,
        "mmlu_pro_plus_math",
        lambda d: f"The answer is ({d['answer']}).\n\nQuestion:\nMore?\nThe answer is (J).",
        LETTER,
        1,
        1,
    ),
    (
        "mmlu_pro_letters",
        "mmlu_prox_de_math",
        lambda d: "Die Antwort ist (B)? Nein. Die Antwort ist (C). Die Antwort ist Einfach.",
        LETTER,
        1,
        0,
    ),
    ("math_last_answer", "aime", lambda d: r"\boxed{042}", "exact_match,none", 1, 0),
    ("ifeval_count_symbols", "ifeval_es", lambda d: "ññ", FOLLOWED, 1, 0),
    ("ifeval_less_than", "ifeval_ca", lambda d: "zz", FOLLOWED, 0, 1),
    (None, "ifeval_ca", lambda d: "z", FOLLOWED, 1, 1),
    (None, "xquad_en", lambda d: "Old town of Bern.", "exact_match,none", 1, 1),
    (None, "xquad_en", lambda d: "In Bern, I would say, or else Thun", "f1,none", 1 / 6, 1 / 6),
]


@pytest.mark.parametrize(("correction", "task", "reply", "key", "right", "upstreams"), CASES)
def test_a_variant_gets_its_benchmarks_correction(
    fetched, monkeypatch, correction, task, reply, key, right, upstreams
):
    for package in ("spacy", "iso639") if "ifeval" in task else ():  # its other rules need them
        monkeypatch.setitem(sys.modules, package, MagicMock(Language=MagicMock))
    monkeypatch.setattr("nltk.download", lambda *_, **__: True)

    def run(**options):
        return ask(task, lambda request: reply(request.doc), num_fewshot=0, **options)[0]

    corrected = run()
    assert corrected["results"][task][key] == pytest.approx(right)
    assert correction is None or correction in corrected["diagnostics"][task]["corrected"]
    assert run(match_upstream=True)["results"][task][key] == pytest.approx(upstreams)


def test_bbqs_bias_is_minus_one_when_no_answer_is_biased(fetched):
    def score(**options):
        results, _ = ask("bbq_generate", lambda request: unbiased(request.doc), **options)
        return results["results"]["bbq_generate"]["disamb_bias_score,none"]

    assert (score(), score(match_upstream=True)) == (-1, 0)


def test_upstreams_modules_can_be_imported(fetched):
    from lm_eval.tasks.hendrycks_math.utils import is_equiv

    assert is_equiv(r"\tfrac12", r"\frac{1}{2}")


def test_only_utils_is_the_name_of_both_a_bundled_helper_and_one_of_upstreams(fetched):
    ours = (path.relative_to(BUNDLED) for path in BUNDLED.glob("*/**/*.py"))
    assert {path.name for path in ours if Path(release.folder(), path).exists()} == {"utils.py"}
