from itertools import count, islice

import pytest

from lm_eval.api.task import ConfigurableTask
from lm_eval.config.loader import Settings
from lm_eval.config.run import RunConfig
from lm_eval.task.documents import Documents
from lm_eval.task.selection import TaskSpec, chosen_ids
from lm_eval.task.settings import effective_config
from lm_eval.task.task import build_task

ROWS = [{"q": f"q{i}", "a": f"a{i}", "options": ["it's", "\\n", 3]} for i in range(10)]
KEYS = {
    "task": "toy",
    "custom_dataset": lambda **_: {"test": ROWS},
    "test_split": "test",
    "doc_to_text": "q",
    "doc_to_target": "a",
    "num_fewshot": 2,
}


class OwnContext(ConfigurableTask):
    def fewshot_context(self, doc, num_fewshot, **options):
        return super().fewshot_context(doc, num_fewshot, **options) + "!"


def build(run=RunConfig(), **keys):  # noqa: B008
    spec = TaskSpec("toy", Settings({**KEYS, **keys}))
    config, source = effective_config(spec, run)[0], spec.settings.source
    return build_task(config, source, Documents(config, source, {"test": ROWS}, 0), run), spec


def prompts(questions):
    return [question.queries[0].prompt for question in questions]


def test_documents_are_read_only_as_their_prompts_are_wanted():
    task, _ = build(num_fewshot=0)
    numbers = count()
    endless = ({"q": f"q{i}", "a": "a"} for i in numbers)
    questions = map(task.prompt_builder(task.prompt_style(RunConfig())), endless)
    assert prompts(islice(questions, 2)) == ["q0", "q1"]
    assert next(numbers) == 2


@pytest.mark.parametrize("keys", [{}, {"class": OwnContext}])
def test_a_second_pass_gives_the_same_prompts(keys):
    task, _ = build(**keys)
    style = task.prompt_style(RunConfig())
    assert task.builds_own_requests == bool(keys)
    first, second = (prompts(map(task.prompt_builder(style), ROWS)) for _ in range(2))
    assert first == second


def test_a_copy_gets_the_shots_of_its_original():
    task, _ = build()
    style = task.prompt_style(RunConfig())
    copies = [{**row, "q": row["q"] + "?"} for row in ROWS]
    originals = prompts(map(task.prompt_builder(style), ROWS))
    assert prompts(map(task.prompt_builder(style), copies, ROWS)) == [p + "?" for p in originals]


@pytest.mark.parametrize(
    ("options", "ids"), [({}, range(10)), ({"shuffle": True}, range(10)), ({"limit": 3}, range(3))]
)
def test_ids_are_a_range_unless_some_are_picked(options, ids):
    assert chosen_ids(*build(), RunConfig(**options)) == ids


@pytest.mark.parametrize("spec", ["options", "{{options}}", "{{options[:]}}"])
def test_a_column_of_choices_reads_the_same_through_a_template(spec):
    task, _ = build(doc_to_choice=spec)
    assert task.answer_key(ROWS[0]).choices == ["it's", "\\n", "3"]
