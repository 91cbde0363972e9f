import pytest

from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean
from lm_eval.api.task import ConfigurableTask, Task
from lm_eval.cli import main
from lm_eval.core.errors import UsageError
from lm_eval.tasks import TaskManager, get_task_dict
from tests.compat.support import ROWS, Recorder, write


class Methods:
    """A task with no keys at all, which asks for text and for a likelihood."""

    VERSION = 3

    def download(self, *args, **kwargs):
        self.dataset = {"train": ROWS[4:5], "validation": ROWS[:2]}

    def has_training_docs(self):
        return True

    def has_validation_docs(self):
        return True

    def training_docs(self):
        return self.dataset["train"]

    def validation_docs(self):
        return self.dataset["validation"]

    def doc_to_text(self, doc):
        return doc["q"]

    def doc_to_target(self, doc):
        return " " + doc["answer"]

    def construct_requests(self, doc, ctx, chat_template=None, apply_chat_template=False, **kwargs):
        return [
            Instance("loglikelihood", doc, (ctx, " yes"), 1, **kwargs),
            Instance("generate_until", doc, (ctx, {"until": ["\n"]}), 0, **kwargs),
        ]

    def process_results(self, doc, results):
        text, (logprob, _) = results
        return {"right": text == doc["answer"], "worst": logprob - doc["gold"]}

    def aggregation(self):
        return {"right": mean, "worst": min}

    def higher_is_better(self):
        return {"right": True, "worst": False}


class Mixed(Methods, ConfigurableTask):
    def __init__(self, config=None):
        super().__init__(config={"metadata": {"version": self.VERSION}})


@pytest.fixture
def mixed_folder(tmp_path):
    files = {
        "mixed/mixed.yaml": "group: label\ntask: mixed\nclass: !function task.Mixed\nrecipe: x",
        "mixed/task.py": "from tests.compat.test_task_classes import Mixed",
    }
    return write(tmp_path, files)


def test_a_class_may_mix_request_types_in_one_document(mixed_folder, lm):
    found = simple_evaluate(lm, tasks="mixed", task_manager=TaskManager(include_path=mixed_folder))
    scores = found["results"]["mixed"]
    assert (scores["right,none"], scores["right_stderr,none"]) == (1, 0)
    assert (scores["worst,none"], scores["worst_stderr,none"]) == (-2, "N/A")
    assert found["versions"] == {"mixed": 3}
    assert found["higher_is_better"]["mixed"] == {"right": True, "worst": False}
    assert found["samples"]["mixed"][0]["filtered_resps"] == ["a0", (-1.0, False)]


def test_a_class_runs_and_is_rescored_from_the_command_line(mixed_folder, capsys):
    where = ["--include_path", str(mixed_folder)]
    assert main(["run", "--model", "dummy", "--tasks", "mixed", "--name", "first", *where]) == 0
    assert main(["rescore", "first", *where]) == 0
    assert capsys.readouterr().out.count("worst") >= 2


def test_a_classs_requests_get_shots_and_the_chat_template(lm):
    style = {"num_fewshot": 1, "apply_chat_template": True, "system_instruction": "S"}
    simple_evaluate(lm, tasks=[Mixed()], limit=1, **style)
    assert lm.asked[0] == ("<system>S<user>q4<assistant> a4<user>q0<go>", " yes")


def test_the_older_base_class_puts_nothing_before_a_target(lm):
    class Older(Methods, Task):
        pass

    assert simple_evaluate(lm, tasks=[Older()], num_fewshot=1)["versions"] == {"Older": 3}
    assert lm.asked[0] == ("q4 a4\n\nq0", " yes")


def test_overrides_may_build_on_the_stock_methods(manager):
    class Wrapped(ConfigurableTask):
        def doc_to_text(self, doc):
            return super().doc_to_text(doc) + "!"

        def fewshot_context(self, doc, **kwargs):
            return "Hello. " + super().fewshot_context(doc, **kwargs)

        def process_results(self, doc, results):
            return {"wrong": 1 - super().process_results(doc, results)["acc"]}

    stock, wrapped = Recorder(), Recorder()
    quiz = get_task_dict("quiz", manager)["quiz"]
    simple_evaluate(stock, tasks=[quiz], num_fewshot=2, limit=3)
    found = simple_evaluate(wrapped, tasks=[Wrapped(config=quiz.config)], num_fewshot=2, limit=3)
    assert wrapped.asked == [("Hello. " + c.replace("?", "?!"), end) for c, end in stock.asked]
    assert found["results"]["quiz"]["wrong,none"] == pytest.approx(2 / 3)


def test_a_class_sees_the_runs_generation_settings(lm):
    class Configured(Mixed):
        def construct_requests(self, doc, ctx, **kwargs):
            return Instance("generate_until", doc, (ctx, self.config.generation_kwargs), 0)

    simple_evaluate(lm, tasks=[Configured()], gen_kwargs="max_gen_toks=7", predict_only=True)
    assert lm.asked[0][1]["max_gen_toks"] == 7


def test_an_edit_after_the_chat_template_is_refused_not_lost(lm):
    class Appends(Mixed):
        def construct_requests(self, doc, ctx, **kwargs):
            return super().construct_requests(doc, ctx + "Answer:", **kwargs)

    with pytest.raises(UsageError, match="after the chat template"):
        simple_evaluate(lm, tasks=[Appends()], apply_chat_template=True)


def test_an_override_that_no_run_calls_is_refused_not_ignored(lm):
    class Filters(Mixed):
        def apply_filters(self):
            pass

    with pytest.raises(UsageError, match="its own apply_filters"):
        simple_evaluate(lm, tasks=[Filters()])


def test_an_unsafe_class_is_not_imported_without_consent(tmp_path, lm):
    write(tmp_path, {"t.yaml": "task: t\nclass: !function missing.T\nunsafe_code: true"})
    with pytest.raises(UsageError, match="confirm_run_unsafe_code"):
        simple_evaluate(lm, tasks=[tmp_path / "t.yaml"])


def test_a_class_that_is_no_task_is_named(lm):
    with pytest.raises(UsageError, match=r"expected a subclass of lm_eval\.api\.task\.Task"):
        simple_evaluate(lm, tasks=[{"task": "t", "class": dict}])
