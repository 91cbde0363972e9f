import pytest

from lm_eval import simple_evaluate
from lm_eval.core.errors import IncompleteRunError, UsageError
from tests.compat.support import write

TEMPLATES = """
    templates:
      1: !Template
        name: "asked: plainly"
        answer_choices: no ||| yes
        jinja: |
          {{ q }}{{ missing }}, {{ answer_choices | join(' or ') }}?
          ||| {{ answer_choices[gold] }}
        metadata: !TemplateMetadata {original_task: true}
      2: !Template
        name: random
        answer_choices: null
        jinja: "{% set n = range(1000) | choice %}{{ n }}|||{{ n }}"
      3: !Template
        name: only gold
        answer_choices: null
        jinja: "{% if gold %}{{ q }} ||| yes{% endif %}"
"""


@pytest.fixture
def run(tmp_path, monkeypatch, lm):
    files = {"__init__.py": "raise ImportError", "templates/set/templates.yaml": TEMPLATES}
    write(tmp_path / "site/promptsource", files)
    monkeypatch.syspath_prepend(tmp_path / "site")

    def run(use_prompt, rows=({"q": "Well", "question": "Why?", "gold": 1},), **keys):
        keys |= {"task": "t", "dataset_path": "owner/set", "test_split": "test"}
        keys |= {"custom_dataset": lambda **_: {"test": list(rows)}, "use_prompt": use_prompt}
        return simple_evaluate(lm, tasks=[keys])

    return run


def test_a_template_gives_text_choices_and_target(run, lm):
    found = run("promptsource:asked: plainly", output_type="multiple_choice")
    assert lm.asked == [("Well, no or yes?", " no"), ("Well, no or yes?", " yes")]
    assert found["results"]["t"]["acc,none"] == 1


def test_data_may_hold_the_separator_and_long_values_are_cut(run, lm):
    run("promptsource:only gold", [{"q": "a ||| b", "gold": 1}, {"q": "word " * 900, "gold": 1}])
    assert lm.asked[0][0] == "a ||| b"
    assert lm.asked[1][0] == "word " * 408 + "word..."


def test_text_and_target_make_the_same_random_choice(run):
    samples = run("promptsource:random", [{"id": i} for i in range(5)])["samples"]["t"]
    assert [s["arguments"][0][0] for s in samples] == [s["target"] for s in samples]
    assert len({s["target"] for s in samples}) > 1


def test_documents_that_a_template_skips_are_unscored(run):
    with pytest.raises(IncompleteRunError, match="document 0: the PromptSource template gives no"):
        run("promptsource:only gold", [{"q": "a", "gold": 0}, {"q": "a", "gold": 1}])


def test_prompts_may_come_from_a_file_or_be_built_in(run, lm, tmp_path):
    prompts = "prompts: {short: {doc_to_text: '{{q}}:', doc_to_target: '{{gold}}'}}"
    write(tmp_path, {"prompts.yaml": prompts})
    assert run(f"{tmp_path}/prompts.yaml:short")["samples"]["t"][0]["target"] == "1"
    run("qa-basic:q-newline-a", doc_to_target="gold")
    assert [prompt for prompt, _ in lm.asked] == ["Well:", "Q: Why?\nA:"]


def test_a_misspelt_template_gets_a_suggestion(run):
    with pytest.raises(UsageError, match="Did you mean 'random'"):
        run("promptsource:randon")
