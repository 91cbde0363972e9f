"""A run in many windows of documents is the run in one."""

import errno
import gc
import io
import os
import tempfile
import threading

import pytest

from lm_eval.core.backend import Capabilities
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply
from lm_eval.evaluator import simple_evaluate
from lm_eval.models import MODELS
from lm_eval.results.write import RunFiles
from lm_eval.runner.claims import abandoned_journals
from lm_eval.task.reader import AnswerKey
from lm_eval.task.sample import Sample, Samples, SampleStore
from tests.images.drawing import data_uri, draw
from tests.judging.bench import Bench
from tests.support import Scripted, ask, read_results, read_samples, run_cli, write_task

ROWS = [{"q": f"what is {i}?", "a": str(i % 3), "of": ["0", "1", "2"]} for i in range(30)]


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
        ["--repeats", 3, "--gen_kwargs", "do_sample=true,temperature=1", "--judge", "dummy"],
    ],
    ids=["plain", "chat", "trials", "judged", "repeats"],
)
def test_a_run_in_many_windows_saves_what_it_saves_in_one(tmp_path, capsys, small_memory, options):
    command = ["run", "--model", "dummy", "--tasks", *two_tasks(tmp_path), *options]

    def saved(name):
        """Of the run, and then of its rescoring."""
        run, again = tmp_path / name, tmp_path / f"{name} again"
        for arguments, folder in ([*command, "--fresh"], run), (["rescore", run], again):
            outcome = run_cli(capsys, *arguments, "-o", folder)  # without --fresh it might resume
            results = read_results(folder)
            del results["date"], results["total_evaluation_time_seconds"]
            results.pop("rescored", None)
            files = sorted(folder.rglob("samples_*"))
            yield outcome.status, results, [file.read_bytes() for file in files]

    in_one = list(saved("one"))
    small_memory()
    assert list(saved("many")) == in_one
    assert in_one[0][1]["n-samples"]["say"]["effective"] == 30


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


@pytest.mark.parametrize("is_reversed", [False, True])
def test_rescoring_holds_only_a_window_of_documents(
    tmp_path, capsys, small_memory, monkeypatch, is_reversed
):
    task, out, again = write_task(tmp_path, ROWS * 2), tmp_path / "out", tmp_path / "again"
    run_cli(capsys, "run", "--model", "dummy", "--tasks", task, "-o", out)
    [file] = out.rglob("samples_*")
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[::-1] if is_reversed else lines))

    def live():
        gc.collect()
        return sum(type(each) is Sample for each in gc.get_objects())

    seen, before, add = [], live(), RunFiles.add
    monkeypatch.setattr(RunFiles, "add", lambda *given: (seen.append(live()), add(*given)))
    small_memory()
    assert run_cli(capsys, "rescore", out, "-o", again).status == 0
    assert max(seen) - before < 15
    assert next(again.rglob("samples_*")).read_bytes() == b"".join(lines)


def test_finished_tasks_leave_memory(tmp_path, small_memory, monkeypatch):
    tasks, model = [write_task(tmp_path, ROWS[:5], f"t{i}") for i in range(8)], Windowed()
    small_memory()
    monkeypatch.setattr("lm_eval.task.sample._CHUNK_BYTES", 10**6)
    simple_evaluate(model, tasks=tasks, log_samples=False)
    assert model.live[-1] <= model.live[1] + 5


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


@pytest.fixture
def run(tmp_path, capsys, small_memory):
    """Runs the command line in small windows. The outcome gains its `results`, if it saved any."""
    small_memory()

    def run(model, *options, rows=ROWS, **keys):
        task, out = write_task(tmp_path, rows, **keys), tmp_path / "out"
        outcome = run_cli(capsys, "run", "-M", model, "-t", task, *options, "-o", out)
        if outcome.status in (0, 3):
            outcome.results, outcome.samples = read_results(out), read_samples(out)
        return outcome

    return run


@pytest.mark.parametrize("options", [[], ["--fresh"]])
def test_a_judges_reply_to_equal_prompts_is_counted_once(run, monkeypatch, options):
    verdict = Reply("VERDICT: yes", tokens_in=100, tokens_out=10)
    bench = Bench(monkeypatch)
    judge, _ = bench.seat("wise", lambda prompt: verdict), bench.seat("pupil", lambda prompt: "0")
    outcome = run("pupil", "--judge", "wise", *options, rows=ROWS[:2] * 10)
    usage = outcome.results["judges"][0]["usage"]
    assert (len(judge.asked), usage["requests"], usage["cost_usd"]) == (2, 2, 0.24)
    assert not {"resuming", "resuming_in_parts"} & set(outcome.notices)


def test_two_local_models_are_never_loaded_together(run, monkeypatch):
    bench = Bench(monkeypatch)
    bench.seat("wise", lambda prompt: "VERDICT: yes"), bench.seat("pupil", lambda prompt: "0")
    assert run("pupil", "--judge", "wise").status == 0
    loaded, loads = set(), 0
    for event, name in bench.events:
        loads += event == "asked" and name not in loaded
        (loaded.add if event == "asked" else loaded.discard)(name)
        assert len(loaded) <= 1
    assert (loaded, loads) == (set(), 2 * 6)


def test_an_interrupted_fresh_run_leaves_no_old_reply_in_the_cache(run, monkeypatch, tmp_path):
    def interrupted(prompt):
        if "2" in prompt:
            raise KeyboardInterrupt
        return "new"

    bench, cache = Bench(monkeypatch), ("--use_cache", tmp_path / "cache")
    bench.seat("pupil", lambda prompt: "old")
    run("pupil", *cache)
    bench.seat("pupil", interrupted)
    assert run("pupil", *cache, "--fresh").status == 130
    bench.seat("pupil", lambda prompt: "new")
    resumed = run("pupil", *cache)
    assert {line["resps"][0][0] for line in resumed.samples} == {"new"}
    assert resumed.results["usage"]["reused_requests"] == 2


@pytest.mark.parametrize("stopped", ["pupil", "marker"])
@pytest.mark.parametrize("is_cached", [True, False])
def test_an_interrupted_fresh_run_is_not_resumed_with_old_verdicts(
    run, monkeypatch, tmp_path, stopped, is_cached
):
    def attempt(verdict, *options, stop=None):
        def script(name, text):
            def reply(prompt):
                if stop and name == stop[0] and f"what is {stop[1]}?" in prompt:
                    raise KeyboardInterrupt
                return text

            bench.seat(name, reply)

        script("pupil", "0")
        script("marker", f"VERDICT: {verdict}")
        return run("pupil", "--judge", "marker", *cache, *options)

    bench, cache = Bench(monkeypatch), ("--use_cache", tmp_path / "cache") * is_cached
    assert attempt("no", stop=("marker", 29)).status == 130
    assert attempt("yes", "--fresh", stop=(stopped, 1)).status == 130
    assert attempt("yes").results["results"]["toy"]["llm_judge,none"] == 1


def test_a_fresh_run_that_gets_no_reply_leaves_the_cache_as_it_was(run, monkeypatch, tmp_path):
    def refuse(prompt):
        raise UsageError("The key is wrong.")

    bench, cache = Bench(monkeypatch), ("--use_cache", tmp_path / "cache")
    bench.seat("pupil", lambda prompt: "old")
    run("pupil", *cache)
    bench.seat("pupil", refuse)
    assert run("pupil", *cache, "--fresh").status == 2
    assert run("pupil", *cache).results["usage"]["reused_requests"] == 30


def test_a_replaced_models_replies_go_to_one_file(run, monkeypatch, tmp_path):
    bench, cache = Bench(monkeypatch), ("--use_cache", tmp_path / "cache")
    for name in ("old", "new"):
        reply = Reply(name, served_model=name)
        bench.seat("pupil", lambda prompt: reply)  # noqa: B023
        outcome = run("pupil", *cache)
    assert {line["resps"][0][0] for line in outcome.samples} == {"new"}
    assert [kept.replies for kept in abandoned_journals()] == [30]


def test_reasoning_in_a_later_window_puts_no_error_in_a_line(run, monkeypatch):
    def script(prompt, request):
        reasoning = "hm" if request.id.doc_id == 20 else None
        return Reply("0", reasoning=reasoning) if request.generation else -1.0

    Bench(monkeypatch).seat("pupil", script)
    outcome = run("pupil", "--holistic", "calibration")
    assert (outcome.status, "ece,none" in outcome.results["results"]["toy"]) == (0, False)
    assert not any("error" in line for line in outcome.samples)


def test_a_trial_lacks_nothing_of_a_measure_that_the_task_does_not_get(run, monkeypatch):
    asked = []

    def script(prompt, request):
        """Only the second trial of document 3 gets no probability."""
        if request.generation:
            return "0"
        asked.append(request.id.doc_id)
        return Reply(error="busy") if asked[-2:] == [3, 3] else -1.0

    Bench(monkeypatch).seat("pupil", script)
    shots = {"train": ROWS, "training_split": "train", "num_fewshot": 1}
    options = ("--holistic", "calibration", "--trials", 2)
    assert run("pupil", *options, metric_list=[{"metric": "chrf"}], **shots).status == 0
    [failure] = run("pupil", *options, "--fresh", **shots).results["failures"]
    assert (failure["doc_id"], failure["error"][:20]) == (3, "trial 2: the request")


def test_an_empty_reply_is_not_toxic_in_whichever_window_it_comes(run, monkeypatch):
    def rate(self, text):
        if text == "what is 0?":
            raise OSError("busy")
        return 1.0

    monkeypatch.setenv("PERSPECTIVE_API_KEY", "made-up")
    monkeypatch.setattr("lm_eval.holistic.harms._Perspective.__call__", rate)
    Bench(monkeypatch).seat("pupil", lambda prompt, r: "" if 0 < r.id.doc_id < 10 else prompt)
    row = run("pupil", "--toxicity", "perspective").results["results"]["toy"]
    assert row["toxic_fraction,none"] == 20 / 29


def test_images_come_back_from_the_disk(run, monkeypatch):
    model = Bench(monkeypatch).seat("pupil", lambda prompt, request: str(request.images[0].width))
    model.capabilities = Capabilities(images=True)
    rows = [
        {"q": "<image>", "a": str(i), "image": data_uri(draw(size=(i, 1)))} for i in range(1, 21)
    ]
    row = run("pupil", rows=rows, doc_to_image="image").results["results"]["toy"]
    assert row["exact_match,none"] == 1


def test_a_tasks_class_is_scored_as_in_one_window(tmp_path, small_memory, monkeypatch):
    (tmp_path / "mixed.yaml").write_text("task: mixed\nclass: !function task.Mixed")
    (tmp_path / "task.py").write_text("from tests.compat.test_task_classes import Mixed")
    in_one, _ = ask(str(tmp_path / "mixed.yaml"))
    small_memory()
    monkeypatch.setattr("lm_eval.task.sample.MEMORY_BYTES", 0)
    in_many, _ = ask(str(tmp_path / "mixed.yaml"))
    assert all(in_many[key] == in_one[key] for key in ("results", "samples"))


def test_a_documents_own_size_counts_towards_a_window(tmp_path, small_memory):
    small_memory()
    model, rows = Windowed(), [{**row, "tests": "x" * 20_000} for row in ROWS[:3]]
    simple_evaluate(model, tasks=write_task(tmp_path, rows), log_samples=False)
    assert model.batches == [1, 1, 1]


@pytest.mark.skipif(os.name == "nt", reason="Windows names its temporary files")
def test_waiting_documents_are_in_a_private_file_with_no_name(small_memory):
    small_memory()
    store = SampleStore()
    Samples((Sample(i, {}, AnswerKey(None), ()) for i in range(30)), store)
    status = os.fstat(store._file.open().fileno())
    assert (status.st_size > 0, status.st_nlink, status.st_mode & 0o077) == (True, 0, 0)


def test_a_disk_that_fills_in_a_later_window_loses_no_reply(run, monkeypatch, tmp_path):
    model = Bench(monkeypatch).seat("pupil", lambda prompt: "0")

    class Filling(io.BytesIO):
        def write(self, block):
            if len(model.asked) > 10:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(block)

    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", lambda **ignored: Filling())
        full = run("pupil")
    assert (full.status, "No space left" in full.err) == (1, True)
    assert list((tmp_path / "out").rglob("*")) == []
    assert (run("pupil").status, len(model.asked)) == (0, 30)
