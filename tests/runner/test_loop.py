"""The loop: documents are batched by model, and a run in many windows is the run in one."""

import gc
import json
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Generation, Request, RequestId
from lm_eval.evaluator import simple_evaluate
from lm_eval.models import MODELS
from lm_eval.results.write import ReturnedSamples, to_json
from lm_eval.runner.extension import Extension
from lm_eval.runner.loop import Ask, Progress, Responder, run_documents, together
from lm_eval.runner.run import run_evaluation
from lm_eval.task.index import TaskIndex
from lm_eval.task.sample import Sample
from lm_eval.task.scores import ExtraScores
from lm_eval.task.selection import select
from tests.support import Scripted, ask, read_results, run_cli, write_task

ROWS = [{"q": f"what is {i}?", "a": str(i % 3), "of": ["0", "1", "2"]} for i in range(30)]


class Doubler(Responder):
    def __init__(self, name, events, holds_weights=False):
        self.name, self.events, self.holds_weights = name, events, holds_weights

    def respond(self, requests):
        self.events.append((self.name, list(requests)))
        return [2 * request for request in requests]

    def release(self):
        self.events.append((self.name, "released"))


def test_each_model_gets_one_batch_a_round_and_each_document_its_own_replies():
    events = []
    writer, judge = Doubler("writer", events), Doubler("judge", events)

    def document(number):
        for _ in range(number):  # a conversation of as many turns
            [number] = yield Ask(writer, [number])
        return (yield Ask(judge, [number, 0]))

    assert run_documents(map(document, [2, 1, 3])) == [[16, 0], [4, 0], [48, 0]]
    assert events == [
        ("writer", [2, 1, 3]),
        ("writer", [4, 6]),
        ("writer", [12]),
        ("judge", [8, 0, 2, 0, 24, 0]),
    ]


def test_a_local_model_is_released_before_another_loads_but_not_for_an_api():
    events = []
    models = [
        Doubler("local", events, True),
        Doubler("api", events),
        Doubler("other", events, True),
    ]

    def document():
        for model in (*models[:2], models[0], models[2]):
            yield Ask(model, [1])

    run_documents([document()])
    assert [(name, what == "released") for name, what in events] == [
        ("local", False),
        ("api", False),
        ("local", False),
        ("local", True),
        ("other", False),
    ]


def test_the_parts_of_a_document_share_batches_too():
    events = []
    model = Doubler("model", events)

    def part(number):
        return (yield Ask(model, [number]))[0]

    documents = [together([part(1), part(2)]), together([]), together([part(3)])]
    assert run_documents(documents) == [[2, 4], [], [6]]
    assert events == [("model", [1, 2, 3])]


@pytest.fixture
def small_memory(monkeypatch):
    """Room for about four documents."""

    def shrink():
        monkeypatch.setattr("lm_eval.task.sample.MEMORY_BYTES", 15_000)
        monkeypatch.setattr("lm_eval.task.sample._CHUNK_BYTES", 5_000)

    return shrink


def two_tasks(folder):
    choices = {"output_type": "multiple_choice", "doc_to_choice": "of"}
    filters = [
        {"name": "first", "filter": [{"function": "take_first"}]},
        {"name": "digit", "filter": [{"function": "regex"}, {"function": "take_first"}]},
    ]
    return [
        write_task(folder, ROWS, "pick", train=ROWS, training_split="train", **choices),
        write_task(folder, ROWS, "say", train=ROWS, training_split="train", filter_list=filters),
    ]


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--num_fewshot", 2, "--apply_chat_template"],
        ["--num_fewshot", 1, "--trials", 2, "--holistic", "calibration,efficiency"],
        ["--perturb", "case", "--judge", "dummy"],
    ],
    ids=["plain", "chat", "trials", "judged"],
)
def test_a_run_in_many_windows_saves_what_it_saves_in_one(tmp_path, capsys, small_memory, options):
    command = ["run", "--model", "dummy", "--tasks", *two_tasks(tmp_path), *options, "-o"]

    def saved(name):
        outcome = run_cli(capsys, *command, tmp_path / name, "--fresh")  # or it might resume
        results = read_results(tmp_path / name)
        del results["date"], results["total_evaluation_time_seconds"]
        files = sorted((tmp_path / name).rglob("samples_*"))
        return outcome.status, results, [file.read_bytes() for file in files]

    in_one = saved("one")
    small_memory()
    assert saved("many") == in_one
    assert in_one[1]["n-samples"]["say"]["effective"] == 30


class Windowed(Scripted):
    """Notes the size of each batch, and how many samples are in memory meanwhile."""

    def __init__(self, script=None):
        super().__init__(script)
        self.batches, self.live = [], []

    def stream(self, requests):
        self.batches.append(len(requests))
        gc.collect()
        self.live.append(sum(type(each) is Sample for each in gc.get_objects()))
        return super().stream(requests)


def test_only_a_window_of_documents_is_in_memory(tmp_path, small_memory):
    task, model = write_task(tmp_path, ROWS * 2), Windowed()
    small_memory()
    gc.collect()
    before = sum(type(each) is Sample for each in gc.get_objects())
    simple_evaluate(model, tasks=task, log_samples=False)
    assert sum(model.batches) == 60
    assert max(model.batches) == 5
    assert max(model.live) - before < 10


def test_a_bad_last_document_is_found_before_anything_is_asked(tmp_path, small_memory):
    small_memory()
    rows = [{"q": "q", "a": "a", "n": 1}] * 29 + [{"q": "q", "a": "a", "n": 0}]
    model = Scripted()
    with pytest.raises(UsageError, match="document 29"):
        simple_evaluate(model, tasks=write_task(tmp_path, rows, doc_to_text="{{1 / n}}"))
    assert model.asked == []


def test_a_filter_of_the_users_sees_all_documents_at_once(tmp_path, small_memory):
    small_memory()
    (tmp_path / "own.py").write_text("def size(resps, docs): return [len(docs)] * len(docs)")
    step = "{function: custom, filter_fn: !function own.size}"
    extra = f"filter_list: [{{name: size, filter: [{step}]}}]\nmetric_list: [{{metric: bypass}}]\n"
    results, _ = ask(write_task(tmp_path, ROWS, extra=extra), predict_only=True)
    assert {sample["filtered_resps"][0] for sample in results["samples"]["toy"]} == {30}


def test_objects_in_documents_come_back_from_the_disk_as_themselves(small_memory):
    small_memory()
    lock, function = threading.Lock(), lambda: None
    docs = [{"q": "q", "a": "a", "lock": lock, "f": function, "kind": int} for _ in range(20)]
    task = {"task": "own", "custom_dataset": lambda **_: {"test": docs}, "test_split": "test"}
    _, model = ask([{**task, "doc_to_text": "q", "doc_to_target": "a"}], log_samples=False)
    assert [request.doc for request in model.asked] == docs
    assert len({request.generation for request in model.asked}) == 1


def test_a_run_that_ends_in_a_later_window_resumes_there(
    tmp_path, capsys, small_memory, monkeypatch
):
    asked = []

    class Fragile(Scripted):
        def __init__(self, **ignored):
            super().__init__(self.answer)

        def identity(self):
            return {"model": "fragile"}

        def answer(self, request):
            asked.append(request.id.doc_id)
            if len(asked) == 18:
                raise KeyboardInterrupt
            return request.doc["a"]

    small_memory()
    monkeypatch.setattr(MODELS, "_registered", {"fragile": Fragile})
    out = tmp_path / "out"
    command = ["run", "--model", "fragile", "--tasks", write_task(tmp_path, ROWS), "-o", out]
    assert run_cli(capsys, *command).status == 130
    assert list(out.rglob("*")) == []
    assert run_cli(capsys, *command).notices.count("resuming_in_parts") == 1
    assert asked == [*range(18), *range(17, 30)]
    results = read_results(out)
    assert results["results"]["toy"]["exact_match,none"] == 1
    assert results["usage"]["reused_requests"] == 17


class AskAgain(Extension):
    """A second round, with a metric of its own."""

    def before_scoring(self, plan, sample, candidate):
        [first] = sample.own_requests
        [second] = yield Ask(candidate, [replace(first, prompt=f"{first.prompt} Are you sure?")])
        sample.records["second_answer"] = second.value

    def after_scoring(self, plan, sample):
        score = sample.scores["none"]
        score.added["stands_firm"] = float(score.filtered[0] == sample.records["second_answer"])
        yield from ()

    def finish(self, scores):
        scores.extend(ExtraScores(scores.added), bootstrap_iters=1)


def test_an_extension_can_ask_a_second_round(tmp_path):
    run = RunConfig(model="scripted", tasks=[write_task(tmp_path)])
    model = Windowed(lambda r: "no" if r.prompt == "q0 Are you sure?" else r.doc["a"])
    selection = select(run.tasks, TaskIndex([]))
    results = run_evaluation(selection, run, [AskAgain()], ReturnedSamples(), model=model)
    row, first = results["results"]["toy"], results["samples"]["toy"][0]
    assert (row["exact_match,none"], row["stands_firm,none"]) == (1, 0.75)
    assert (first["second_answer"], first["stands_firm"]) == ("no", 0)
    assert model.batches == [4, 4]


def test_the_time_left_counts_tokens_and_times_each_kind_apart(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("lm_eval.runner.loop.time.monotonic", lambda: now[0])
    short, long = (Request(RequestId("t", 0), "loglikelihood", "x" * n) for n in (36, 396))
    budget = Generation.from_kwargs({"max_gen_toks": 200})
    written = Request(RequestId("t", 0), "generate_until", "", generation=budget)
    requests, progress, left = [short, short, long, written, written], Progress(), []
    with progress.showing(requests) as advance:
        for request, seconds in zip(requests, [1, 1, 10, 30, 30], strict=True):
            now[0] += seconds
            advance(request)
            left.append(progress.seconds_left())
    # A reply is guessed to cost 1,000 tokens of reading until one has been timed.
    assert left == pytest.approx([211, 210, 200, 30, 0])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=12,
)


@given(JSON)
def test_a_document_is_hashed_from_the_text_that_upstream_hashes(value):
    assert to_json(value, indent=True) == json.dumps(value, indent=2, ensure_ascii=False)
