"""The loop: documents are batched by model, for as many rounds as they ask."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, Capabilities
from lm_eval.core.records import Generation, Reply, Request, RequestId
from lm_eval.evaluator import simple_evaluate
from lm_eval.models import MODELS
from lm_eval.results.write import ReturnedSamples, to_json
from lm_eval.runner.extension import Extension, follow_up
from lm_eval.runner.loop import Ask, Responder, run_documents, together
from lm_eval.runner.progress import Progress
from lm_eval.runner.run import run_evaluation
from lm_eval.task.index import TaskIndex
from lm_eval.task.scores import ExtraScores
from lm_eval.task.selection import select
from tests.runner.test_windows import Windowed
from tests.support import read_results, run_cli, write_task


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


class Revise(Extension):
    """The model criticises its answer and then revises it, and the revision is scored."""

    def before_scoring(self, plan, sample, candidate):
        [request] = sample.own_requests
        said = [(sample.replies[request].value, "Flaws?")]
        [critique] = yield Ask(candidate, [follow_up(candidate, sample, *said)])
        said.append((critique.value, "Again:"))
        [sample.replies[request]] = yield Ask(candidate, [follow_up(candidate, sample, *said)])


REVISING = "<user>q3<assistant>Sodraft<user>Flaws?<assistant>many<user>Again:"


@pytest.mark.parametrize(
    ("options", "chat_only", "expected"),
    [
        ([], False, "q3 Sodraft\n\nFlaws?many\n\nAgain:"),
        (["--apply_chat_template"], False, REVISING),
        ([], True, REVISING),
    ],
    ids=["plain", "template", "messages"],
)
def test_a_revised_answer_is_scored_resumed_and_rescored(
    tmp_path, capsys, monkeypatch, small_memory, options, chat_only, expected
):
    asked = []

    def as_text(prompt):
        return (
            prompt if isinstance(prompt, str) else "".join(f"<{m.role}>{m.content}" for m in prompt)
        )

    class Reviser(Backend):
        capabilities = Capabilities(chat_only=chat_only)

        def identity(self):
            return {"model": "reviser"}

        def render_chat(self, chat, *, template, now):
            return chat if chat_only else as_text(chat)

        def stream(self, requests):
            for request in requests:
                asked.append(request)
                if len(asked) == 10:
                    raise KeyboardInterrupt
                yield request, Reply(["draft", "many", request.doc["a"]][request.id.position])

    small_memory()
    monkeypatch.setattr(MODELS, "_registered", {"reviser": Reviser})
    monkeypatch.setattr("lm_eval.extensions._Leaderboard", Revise)
    task, out = write_task(tmp_path, gen_prefix="So"), tmp_path / "out"
    command = ["run", "--model", "reviser", "--tasks", task, *options, "-o", out]
    assert run_cli(capsys, *command).status == 130
    resumed = run_cli(capsys, *command)
    assert (resumed.notices.count("resuming"), len(asked)) == (1, 4 * 3 + 1)
    assert as_text(asked[-1].prompt) == expected
    assert len({request.seed for request in asked}) == 4 * 3
    assert run_cli(capsys, "rescore", out, "-o", tmp_path / "again").status == 0
    for folder in (out, tmp_path / "again"):
        assert read_results(folder)["results"]["toy"]["exact_match,none"] == 1


def test_the_time_left_counts_tokens_and_times_each_kind_apart(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("lm_eval.runner.progress.time.monotonic", lambda: now[0])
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


def test_a_scoring_hook_that_asks_no_model_need_not_be_a_generator(tmp_path, monkeypatch):
    class Marks(Extension):
        def before_scoring(self, plan, sample, candidate):
            sample.records["marks"] = ["before"]

        def after_scoring(self, plan, sample):
            sample.records["marks"].append("after")

    monkeypatch.setattr("lm_eval.evaluator.extensions_for", lambda run: [Marks()])
    results = simple_evaluate("dummy", tasks=write_task(tmp_path, [{"q": "1?", "a": "1"}]))
    assert results["samples"]["toy"][0]["marks"] == ["before", "after"]
