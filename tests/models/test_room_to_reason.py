"""A task's budget is for the answer. The models here write a given text, a token at a time."""

import pytest

from lm_eval.compat import TaskManager
from lm_eval.core.backend import LM
from lm_eval.core.errors import IncompleteRunError
from lm_eval.core.records import Generation, Reply, Request, RequestId
from lm_eval.evaluator import simple_evaluate
from lm_eval.inference.jobs import Route
from lm_eval.models import MODELS, generation, token_backend
from lm_eval.models.huggingface import HFLM
from tests.models.engines import fake_sglang, fake_vllm
from tests.models.engines.stand_in import Model, Written, save_checkpoint
from tests.models.hf_support import build_tokenizer
from tests.support import write_task

ROOM = 100  # in place of 8,192, which the tiny model's window couldn't hold
TOKENIZER = build_tokenizer()


def thinking(tokens, answer="elm"):
    return f"<think>{'x' * tokens}</think>\n{answer}</s>"


class Bench:
    """Runs one document, whose answer is `elm`, with a budget of 8 tokens."""

    def __init__(self, name, checkpoint, folder):
        self.name, self.checkpoint, self.folder = name, checkpoint, folder
        self.script, self.prompts = "", []

    def tokens(self, prompt, budget):
        self.prompts.append(prompt)
        return TOKENIZER.encode(self.script)[:budget]

    def task(self, budget=8):
        own = {"generation_kwargs": {"until": [], "max_gen_toks": budget}}
        return write_task(self.folder, [{"q": "abc", "a": "elm"}], **own)

    def run(self, script, model_args=(), task=None, model=None, **options):
        self.script, self.prompts = script, []
        arguments = None if model else {"pretrained": self.checkpoint, **dict(model_args)}
        tasks = [task or self.task()]
        results = simple_evaluate(model or self.name, arguments, tasks, **options)
        self.diagnostics = results["diagnostics"]["toy"]
        return results["samples"]["toy"][0]["resps"][0][0]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(params=["hf", "vllm", "sglang"])
def bench(request, checkpoint, tmp_path, monkeypatch):
    bench = Bench(request.param, checkpoint, tmp_path)

    def generate(self, jobs):
        for job in jobs:
            for token in bench.tokens(job.prompt, job.budget):
                job.add(token)
            yield job, Route("decoder")

    def write(self, prompt, budget, *_, **__):
        tokens = bench.tokens(prompt, budget)
        end = tokens[-1] if tokens[-1] == TOKENIZER.eos_token_id else None
        return Written(tokens, TOKENIZER.decode(tokens, skip_special_tokens=True), end)

    monkeypatch.setattr(HFLM, "_run_generation", generate)
    monkeypatch.setattr(Model, "write", write)
    for fake in (fake_vllm, fake_sglang):
        fake.install(monkeypatch)
    for module in (generation, token_backend):
        monkeypatch.setattr(module, "REASONING_BUDGET", ROOM)
    return bench


only_hf = pytest.mark.parametrize("bench", ["hf"], indirect=True)


@pytest.mark.parametrize("tokens", [4, 50], ids=["cut in the answer", "cut in the reasoning"])
def test_reasoning_gets_room_beside_a_tasks_budget(bench, tokens):
    assert bench.run(thinking(tokens)) == "elm"
    assert bench.diagnostics["corrected"]["room_to_reason"] == 1
    assert bench.diagnostics["cut_off_replies"] == 0


def test_the_answer_keeps_the_tasks_budget(bench):
    assert bench.run(thinking(50, "abcdefghijkl")) == "abcdefgh"
    assert bench.diagnostics["cut_off_replies"] == 1


@only_hf
def test_a_model_that_does_not_reason_is_asked_once(bench):
    assert (bench.run("abcdefghijkl"), len(bench.prompts)) == ("abcdefgh", 1)


@only_hf
def test_reasoning_that_outlasts_its_room_is_wrong(bench):
    assert bench.run(thinking(ROOM + 8)) == ""
    assert bench.diagnostics["unfinished_reasoning"] == 1


@only_hf
def test_a_budget_that_expects_reasoning_gets_no_more(bench):
    assert (bench.run(thinking(ROOM), task=bench.task(ROOM)), len(bench.prompts)) == ("", 1)


def test_the_room_never_costs_the_prompt_a_token(bench):
    window = {"max_length" if bench.name == "hf" else "max_model_len": 64}
    assert bench.run(thinking(40), window) == "elm"
    assert bench.prompts[0] == bench.prompts[1]
    with pytest.raises(IncompleteRunError, match="window left its reasoning no room"):
        bench.run(thinking(70), window)


@only_hf
def test_an_answer_that_the_window_cuts_short_of_its_budget_is_unscored(bench):
    assert bench.run(thinking(40, "abcdefgh")) == "abcdefgh"
    window = len(bench.prompts[0]) + len(TOKENIZER.encode(thinking(40, "abc")))
    with pytest.raises(IncompleteRunError, match="window left its reasoning no room"):
        bench.run(thinking(40, "abcdefgh"), {"max_length": window})


@only_hf
def test_copies_that_wait_for_one_another_are_asked_once(bench):
    class Sharded(HFLM):
        ranks_in_step, world_size = True, 2

    with pytest.raises(IncompleteRunError, match="raise max_gen_toks"):
        bench.run(thinking(50), model=Sharded(bench.checkpoint))
    assert len(bench.prompts) == 1


@only_hf
@pytest.mark.parametrize("key", ["max_gen_toks", "max_new_tokens"])
def test_the_users_budget_covers_the_reasoning(bench, key):
    assert (bench.run(thinking(50), gen_kwargs={key: 8}), len(bench.prompts)) == ("", 1)


@pytest.mark.parametrize("bench", ["vllm"], indirect=True)
def test_so_does_the_budget_in_the_models_arguments(bench, monkeypatch):
    for module in (generation, token_backend):
        monkeypatch.setattr(module, "REASONING_BUDGET", 300)
    assert bench.run(thinking(260), task=bench.task(None)) == "elm"
    assert bench.run(thinking(260), {"max_gen_toks": 256}, bench.task(None)) == ""


def test_upstream_cuts_the_reasoning_off(bench):
    assert bench.run(thinking(50), match_upstream=True) == "<think>xxxxxxx"
    assert bench.diagnostics["uncorrected"]["room_to_reason"] == 1


@only_hf
@pytest.mark.parametrize(
    "cut", [{"gen_kwargs": "max_gen_toks=8"}, {"model_args": {"room_to_reason": False}}]
)
def test_a_saved_reply_serves_only_runs_with_its_own_rule(bench, cut):
    def run(**options):
        answer = bench.run(thinking(50), use_cache=bench.folder / "cache.sqlite", **options)
        return answer, len(bench.prompts)

    assert [run(**cut), run(**cut), run(), run()] == [("", 1), ("", 0), ("elm", 2), ("elm", 0)]
    assert run(**cut) == ("", 1)


@only_hf
def test_task_objects_and_subclasses_get_the_room_too(bench):
    class Wrapper(MODELS.get("hf")):
        def generate_until(self, requests):
            self._answer_generation = HFLM(bench.checkpoint)._answer_generation
            return super().generate_until(requests)

    task = TaskManager().load([bench.task()])["tasks"]["toy"]
    assert bench.run(thinking(50), task=task) == "elm"
    assert bench.run(thinking(50), model=Wrapper(bench.checkpoint)) == "elm"


@only_hf
def test_a_plugin_whose_reasoning_is_cut_off_is_unscored(bench):
    class Plugin(LM):
        loglikelihood = loglikelihood_rolling = None

        def generate_until(self, requests):
            return [thinking(50)[:20]]

    with pytest.raises(IncompleteRunError, match="raise max_gen_toks"):
        bench.run("", model=Plugin())
    assert bench.run("", model=Plugin(), gen_kwargs="max_gen_toks=8") == ""


def test_a_budget_of_one_token_may_end_inside_the_marker():
    settings = Generation.from_kwargs({"max_gen_toks": 1}, has_tasks_budget=True)
    request = Request(RequestId("toy", 0), "generate_until", "a", generation=settings)
    rules = generation.GenerationRules(chat_template="<|channel|>analysis<|message|>")
    replies = [Reply(text, finish_reason="length", tokens_out=1) for text in ("<|channel|>", "B")]
    assert [rules.lacks_room(request, reply) for reply in replies] == [True, False]
