"""HELM's sampling, shots, trials and fitting. Check values are from HELM's own functions."""

import random
from statistics import stdev

import pytest

from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.core.records import Reply
from lm_eval.evaluator import simple_evaluate
from lm_eval.task.adaptation import balanced_draw, seeded_sample
from lm_eval.task.documents import FEW_SHOTS
from lm_eval.task.prompts import Exchange, PromptStyle, assemble, with_first_shots
from lm_eval.task.truncation import ALL_SHOTS_DROPPED, BOTH_ENDS, MIDDLE_CUT, SHOTS_DROPPED
from tests.models.remote.server import serve
from tests.support import Scripted, ask, read_results, read_samples, run_cli, write_task

TRAIN = [{"q": f"t{i}", "a": label} for i, label in enumerate("yynynymyny")]
TEST = [{"q": f"q{i}", "a": "y"} for i in range(4)]


def rows(count):
    return [{"q": f"q{i}", "a": "y"} for i in range(count)]


def adapted(folder, test=TEST, shots=5, train=TRAIN, keys=None, **adaptation):
    keys = {"training_split": "train", "num_fewshot": shots, **(keys or {})}
    return write_task(folder, test, train=train, adaptation=adaptation, **keys)


def shots_in(prompt):
    return [int(line.split()[0][1:]) for line in prompt.split("\n\n")[:-1]]


def test_the_sample_is_helms():
    assert seeded_sample(20, 5) == [18, 1, 19, 8, 10]


def test_a_limit_takes_the_start_of_the_sample(tmp_path):
    task = adapted(tmp_path, rows(20), shots=0, max_documents=5)
    results, model = ask(task, limit=3)
    assert set(model.prompts) == {"q18", "q1", "q19"}
    assert results["n-samples"]["toy"] == {"original": 5, "effective": 3}


@pytest.mark.parametrize(
    ("pooled", "expected"),
    [(["train", "test"], {"q8", "q9", "q0"}), (["test", "train"], {"q1", "q8"})],
)
def test_only_the_evaluated_part_of_a_pooled_sample_is_asked(tmp_path, pooled, expected):
    task = adapted(tmp_path, rows(10), shots=0, max_documents=5, pooled_splits=pooled)
    assert set(ask(task)[1].prompts) == expected


@pytest.mark.parametrize(
    ("adaptation", "message"),
    [
        ({"pooled_splits": ["train", "test"]}, "set max_documents"),
        ({"pooled_splits": ["train"], "max_documents": 5}, "list the evaluated split"),
        ({"pooled_splits": ["trian", "test"], "max_documents": 5}, "Did you mean 'train'"),
        ({"pooled_splits": ["test", "train"], "max_documents": 1}, "holds no document"),
        ({"trails": 3}, "Did you mean 'trials'"),
        ({"multiple_choice": "joint"}, "needs `output_type: generate_until` and doc_to_choice"),
    ],
)
def test_mistakes_are_explained(tmp_path, adaptation, message):
    with pytest.raises(UsageError, match=message):
        ask(adapted(tmp_path, rows(10), **adaptation))


def test_every_document_of_a_trial_gets_helms_shots(tmp_path):
    _, model = ask(adapted(tmp_path, trials=3))
    expected = [[5, 4, 6, 3, 8], [1, 8, 6, 5, 2], [0, 2, 6, 5, 4]]
    assert list(map(shots_in, model.prompts)) == expected * len(TEST)


def test_balanced_shots_never_repeat_and_differ_by_at_most_one_a_label():
    generator = random.Random(0)
    for seed in range(200):
        labels = generator.choices("abcd", k=generator.randrange(12))
        count = generator.randrange(14)
        drawn = balanced_draw(labels, count, seed)
        assert len(set(drawn)) == len(drawn) == min(count, len(labels))
        assert drawn == balanced_draw(labels, count + 1, seed)[:count]
        taken = {label: [labels[i] for i in drawn].count(label) for label in labels}
        unfinished = [n for label, n in taken.items() if n < labels.count(label)]
        assert all(n >= max(taken.values()) - 1 for n in unfinished)


def test_a_document_is_never_its_own_shot(tmp_path):
    _, model = ask(adapted(tmp_path, TRAIN))
    assert shots_in(model.prompts[0]) == [5, 4, 6, 3, 8]
    assert shots_in(model.prompts[5])[:4] == [4, 6, 3, 8]
    assert all(i not in shots_in(p) and len(shots_in(p)) == 5 for i, p in enumerate(model.prompts))


def test_a_small_pool_gives_all_its_shots_and_says_so(tmp_path):
    results, model = ask(adapted(tmp_path, train=TRAIN[:2]))
    assert sorted(shots_in(model.prompts[0])) == [0, 1]
    assert results["diagnostics"]["toy"]["notices"] == {FEW_SHOTS: 4}


def test_only_a_chat_gets_the_line_on_the_answers_form(tmp_path):
    task = adapted(
        tmp_path, shots=0, keys={"description": "A quiz.\n"}, chat_instruction="Be brief."
    )
    assert ask(task)[1].prompts[0] == "A quiz.\nq0"
    chat = ask(task, apply_chat_template=True, system_instruction="Hello.")[1].prompts[0]
    assert [turn.content for turn in chat] == ["Hello.\n\nBe brief.\n\nA quiz.\n", "q0"]


@pytest.mark.parametrize(
    ("model", "flags", "is_told"),
    [
        ("local-chat-completions", [], True),
        ("local-chat-completions", ["--apply_chat_template"], True),
        ("local-chat-completions", ["--match_upstream"], False),
        ("local-completions", [], False),
    ],
)
def test_a_chat_api_always_gets_that_line(tmp_path, capsys, model, flags, is_told):
    task = adapted(tmp_path, shots=0, chat_instruction="Be brief.")
    with serve(lambda _: "y") as server:
        arguments = f"model=m,base_url={server.url},tokenizer_backend=none"
        run = run_cli(capsys, "--model", model, "--model_args", arguments, "--tasks", task, *flags)
    assert run.status == 0
    assert ("Be brief." in str(server.calls[0].body)) == is_told


def test_joint_shots_are_balanced_by_the_right_options_text_not_its_letter(tmp_path):
    def lettered(docs):
        return [{**doc, "options": [doc["a"], "other"], "a": 0} for doc in docs]

    keys = {"doc_to_choice": "options"}
    task = adapted(tmp_path, lettered(TEST), 5, lettered(TRAIN), keys, multiple_choice="joint")
    assert shots_in(ask(task)[1].prompts[0]) == [5, 4, 6, 3, 8]


def right_in(by_first_shot):
    """A model that is right about the documents listed for its trial."""
    return lambda r: "y" if r.id.doc_id in by_first_shot[shots_in(r.prompt)[0]] else "n"


def test_scores_are_means_over_trials_with_errors_over_documents(tmp_path):
    script = right_in({5: {0, 1, 2}, 1: {0, 1}, 0: {0}})
    results, _ = ask(adapted(tmp_path, trials=3), script)
    row, by_document = results["results"]["toy"], [1, 2 / 3, 1 / 3, 0]
    assert row["exact_match,none"] == pytest.approx(0.5)
    assert row["exact_match_stderr,none"] == pytest.approx(stdev(by_document) / 2)
    assert row["sample_len"] == 4
    spread = {"values": [0.75, 0.5, 0.25], "stdev": 0.25}
    assert results["trials"]["toy"] == {"exact_match,none": spread}
    samples = results["samples"]["toy"]
    assert [sample["exact_match"] for sample in samples] == pytest.approx(by_document)
    assert samples[1]["trials"] == {"exact_match,none": [1, 1, 0]}


def test_a_corpus_score_is_the_mean_of_each_trials(tmp_path):
    task = adapted(tmp_path, trials=3, keys={"metric_list": [{"metric": "chrf"}]})
    results, _ = ask(task, right_in({5: {0, 1, 2, 3}, 1: (), 0: ()}))
    assert results["results"]["toy"]["chrf,none"] == pytest.approx(100 / 3)


def test_a_failure_in_a_later_trial_leaves_the_run_incomplete(tmp_path):
    def script(request):
        fails = request.id.doc_id == 2 and shots_in(request.prompt)[0] == 1
        return Reply(error="refused") if fails else "y"

    with pytest.raises(IncompleteRunError) as raised:
        ask(adapted(tmp_path, trials=2), script)
    results = raised.value.results
    assert results["failures"] == [{"task": "toy", "doc_id": 2, "error": "trial 2: refused"}]
    assert results["results"]["toy"]["exact_match,none"] == 1


@pytest.mark.parametrize("keys", [{"num_fewshot": 0}, {"fewshot_config": {"sampler": "first_n"}}])
def test_trials_that_would_be_the_same_are_not_asked(tmp_path, keys):
    results, model = ask(adapted(tmp_path, trials=3, keys=keys))
    assert len(model.asked) == 4
    assert "trials" not in results


def test_the_trials_option_varies_the_shots_of_any_task(tmp_path):
    task = write_task(tmp_path, TEST, train=TRAIN, training_split="train", num_fewshot=2)
    once, twice = ask(task)[1].prompts, ask(task, trials=2)[1].prompts
    assert twice[::2] == once
    assert twice[1::2] == ask(task, fewshot_random_seed=1235)[1].prompts != once


def test_rescoring_gives_the_same_means(tmp_path, capsys):
    metrics = [{"metric": "exact_match"}, {"metric": "chrf"}]
    task, first, second = adapted(tmp_path, trials=3, keys={"metric_list": metrics}), "a", "b"
    run = run_cli(capsys, "--model", "dummy", "--tasks", task, "-o", tmp_path / first)
    assert "means over trials, whose range was 0.0000 to 0.0000 for exact_match on toy" in run.err
    assert run_cli(capsys, "rescore", tmp_path / first, "-o", tmp_path / second).status == 0
    before, after = read_results(tmp_path / first), read_results(tmp_path / second)
    assert (after["results"], after["trials"]) == (before["results"], before["trials"])
    assert list(read_samples(tmp_path / second)[0]["variants"]) == ["trial 2", "trial 3"]


def test_rescoring_keeps_the_warnings_about_shots_and_documents(tmp_path, capsys):
    (tmp_path / "doubts.py").write_text("def of(doc):\n    return doc['q'] == 'q1' and 'odd'\n")
    keys = {"extra": "doc_to_caveat: !function doubts.of\n"}
    task = adapted(tmp_path, train=TRAIN[:2], keys=keys)
    run_cli(capsys, "--model", "dummy", "--tasks", task, "-o", tmp_path / "a")
    assert run_cli(capsys, "rescore", tmp_path / "a", "-o", tmp_path / "b").status == 0
    assert read_results(tmp_path / "b")["diagnostics"]["toy"]["notices"] == {FEW_SHOTS: 4, "odd": 1}


class Windowed(Scripted):
    """A word is a token."""

    def __init__(self, window):
        super().__init__()
        self.window = window

    def get_tokenizer_info(self):
        return {"max_length": self.window}

    def count_tokens(self, requests):
        prompts = (request.prompt for request in requests)
        texts = (p if isinstance(p, str) else " ".join(m.content for m in p) for p in prompts)
        return [len(text.split()) for text in texts]


def test_shots_are_dropped_from_the_end_until_prompt_and_reply_fit(tmp_path):
    test = [{"q": " ".join(["w"] * words), "a": "y"} for words in (1, 2, 6, 11, 30)]
    task = adapted(tmp_path, test, trials=2, keys={"generation_kwargs": {"max_gen_toks": 3}})
    model = Windowed(14)
    results = simple_evaluate(model, tasks=task)
    shots = list(map(shots_in, model.prompts))
    assert shots[::2] == [[5, 4, 6, 3, 8], [5, 4, 6, 3], [5, 4], [], []]
    assert shots[1::2] == [[1, 8, 6, 5, 2], [1, 8, 6, 5], [1, 8], [], []]
    assert results["diagnostics"]["toy"]["notices"] == {SHOTS_DROPPED: 2, ALL_SHOTS_DROPPED: 2}


def test_shots_are_dropped_from_chats_too(tmp_path):
    task = adapted(tmp_path, keys={"generation_kwargs": {"max_gen_toks": 3}})
    model = Windowed(6)
    simple_evaluate(model, tasks=task, apply_chat_template=True)
    assert [turn.content for turn in model.prompts[0]] == ["t5", "y", "q0"]


@pytest.mark.parametrize("chat", [False, True])
def test_a_prompt_can_lose_its_middle_to_fit(tmp_path, chat):
    rows = [{"q": "a b c d e f g h i j k l", "a": "y"}, {"q": "a b", "a": "y"}]
    task = write_task(tmp_path, rows, cut_middle=True, generation_kwargs={"max_gen_toks": 3})

    def asked(**options):
        model = Windowed(9)
        results = simple_evaluate(model, tasks=task, apply_chat_template=chat, **options)
        prompts = [prompt[0].content if chat else prompt for prompt in model.prompts]
        return prompts, results["diagnostics"]["toy"]

    prompts, diagnostics = asked()
    assert prompts == ["a b cj k l", "a b"]
    assert (diagnostics["corrected"], diagnostics["notices"]) == ({BOTH_ENDS: 1}, {MIDDLE_CUT: 1})
    prompts, diagnostics = asked(match_upstream=True)
    assert (prompts[0], diagnostics["uncorrected"]) == (rows[0]["q"], {BOTH_ENDS: 1})


def test_a_task_without_adaptation_keeps_its_shots(tmp_path):
    model = Windowed(4)
    keys = {"training_split": "train", "num_fewshot": 5}
    simple_evaluate(model, tasks=write_task(tmp_path, TEST, train=TRAIN, **keys))
    assert len(shots_in(model.prompts[0])) == 5


@pytest.mark.parametrize("system", ["", "Do it.\n"])
@pytest.mark.parametrize("style", [{}, {"chat": True}, {"chat": True, "multiturn": False}])
def test_dropping_shots_gives_the_prompt_that_fewer_shots_would(system, style):
    shots, style = [Exchange(f"q{i % 2}", " ", "a", "\n\n") for i in range(4)], PromptStyle(**style)
    last = Exchange("q0", " ", "So")
    for count in range(5):
        shortened = with_first_shots(assemble(system, shots, last, style), shots, count)
        assert shortened == assemble(system, shots[:count], last, style)
