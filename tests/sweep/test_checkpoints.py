import csv
import json
import os
import shutil
import time

import pytest
import yaml

from lm_eval.core.files import home
from lm_eval.models.checkpoint_folder import why_unfinished
from lm_eval.models.huggingface import HFLM
from lm_eval.sweep import checkpoints
from tests.inference import tiny
from tests.models.hf_support import build_tokenizer
from tests.support import read_results, run_cli, write_task

ROWS = [{"q": f"a {word} is", "a": word} for word in ("cat", "dog", "hen")]
CHOICES = {"output_type": "multiple_choice", "doc_to_choice": ["cat", "dog", "hen"]}
TEXT = {"output_type": "loglikelihood"}


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoints, "QUIET_SECONDS", 0)
    monkeypatch.setattr("gc.collect", lambda: 0)
    write_task(tmp_path, ROWS, **TEXT)
    configure()


def configure(entry=None, **shared):
    models = [{"name": "m", "checkpoints": "training/checkpoint-*", **(entry or {})}]
    config = {"tasks": ["toy.yaml"], "output_path": "out", "bootstrap_iters": 10, **shared}
    with open("sweep.yaml", "w") as file:  # noqa: PTH123
        yaml.safe_dump({**config, "models": models}, file)


def save(tmp_path, step, scale=1.0, tokenizer=True, **options):
    model, folder = tiny.build_model("llama"), tmp_path / "training" / f"checkpoint-{step}"
    model.lm_head.weight.data *= scale
    model.save_pretrained(folder, **options)
    if tokenizer:
        build_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def evaluate(tmp_path, capsys):
    """Runs the sweep. The outcome has the steps that got new results."""

    def run(*flags, status=0):
        before = set(tmp_path.rglob("results_*.json"))
        outcome = run_cli(capsys, "--config", "sweep.yaml", *flags)
        assert outcome.status == status, outcome.err
        new = set(tmp_path.rglob("results_*.json")) - before
        outcome.steps = sorted(json.loads(path.read_bytes())["step"] for path in new)
        return outcome

    return run


def perplexity(tmp_path, step):
    results = read_results(tmp_path / "out" / f"m-checkpoint-{step}")["results"]
    return results["toy"]["perplexity,none"]


def test_only_new_and_overwritten_checkpoints_are_evaluated(tmp_path, evaluate):
    first, _ = save(tmp_path, 10), save(tmp_path, 20, 2)
    (first / "optimizer.pt").write_text("state")
    assert evaluate().steps == [10, 20]
    save(tmp_path, 30)
    (first / "optimizer.pt").unlink()
    assert evaluate("--batch_size", 2).steps == [30]
    shutil.rmtree(first)
    shutil.rmtree(home())
    assert (evaluate().steps, evaluate().notices) == ([], ["checkpoints_saved"])
    assert perplexity(tmp_path, 20) != perplexity(tmp_path, 30)
    save(tmp_path, 30, 2)
    assert evaluate().steps == [30]
    assert perplexity(tmp_path, 20) == perplexity(tmp_path, 30)
    assert evaluate("--fresh").steps == [20, 30]


@pytest.mark.slow
def test_other_tasks_or_options_are_never_served_from_saved_results(tmp_path, evaluate):
    save(tmp_path, 10)
    configure(output_path=None)
    helper = "def scores(doc, results):\n    return {'acc': value()}\ndef value():\n    return %d\n"
    scored = {"extra": "process_results: !function helper.scores\n", **CHOICES}
    for change in (
        lambda: None,
        lambda: configure(output_path=None, limit=2),
        lambda: configure({"model_args": {"dtype": "bfloat16"}}, output_path=None, limit=2),
        lambda: write_task(tmp_path, [{**row, "a": "cat"} for row in ROWS], **TEXT),
        lambda: write_task(tmp_path, ROWS, **TEXT, description="so "),
        lambda: (
            (tmp_path / "helper.py").write_text(helper % 0),
            write_task(tmp_path, ROWS, **scored),
        ),
        lambda: (tmp_path / "helper.py").write_text(helper % 1),
    ):
        change()
        assert ["Saved" in evaluate().err for _ in range(2)] == [True, False]


def test_a_revision_is_evaluated_again_only_if_it_moves(tmp_path, evaluate):
    cached = tmp_path / "cache" / "models--lab--tiny"

    def publish(step, commit):
        shutil.copytree(save(tmp_path, step), cached / "snapshots" / (commit * 40))
        (cached / "refs").mkdir(exist_ok=True)
        (cached / "refs" / f"step{step}").write_text(commit * 40)
        hub = {"pretrained": "lab/tiny", "cache_dir": "cache", "local_files_only": True}
        revisions = sorted(file.name for file in (cached / "refs").iterdir())
        configure({"checkpoints": None, "revisions": revisions, "model_args": hub})
        return evaluate().steps

    assert [publish(1, "a"), publish(2, "b"), publish(1, "c")] == [[1], [2], [1]]


def test_another_format_is_followed_into_its_subfolders_on_the_users_own_data(tmp_path, evaluate):
    configure({"model": "dummy"}, tasks=[], data="rows.csv")
    (tmp_path / "rows.csv").write_text("question,answer\nq,a\nr,b\n")
    shard = tmp_path / "training" / "checkpoint-10" / "state" / "0"
    shard.parent.mkdir(parents=True)
    for content in ("first", "second"):
        shard.write_text(content)
        assert (evaluate().steps, evaluate().steps) == ([10], [])


def cut(file):
    file.write_bytes(file.read_bytes()[:-3])


def overwrite_half(folder):
    for file in (folder / "model.safetensors.index.json", max(folder.glob("model-*"))):
        os.utime(file, (time.time() - 99, 1000))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: [file.unlink() for file in f.glob("model*")], "no weights"),
        (lambda f: (f / "model.safetensors.index.json").unlink(), "no index"),
        (lambda f: max(f.glob("model-*")).unlink(), "lacks model-"),
        (lambda f: cut(max(f.glob("model-*"))), "safetensors is cut short"),
        (lambda f: max(f.glob("model-*")).write_bytes(b""), "safetensors is cut short"),
        (lambda f: (f / "pytorch_model.bin").write_bytes(b"PK\3\4"), "bin is cut short"),
        (lambda f: cut(f / "tokenizer.json"), "tokenizer.json is cut short"),
        (lambda f: [file.unlink() for file in (*f.glob("tok*"), *f.glob("chat*"))], "no tokenizer"),
        (lambda f: (f / "tokenizer.json").unlink(), "no tokenizer"),
        (overwrite_half, "of an earlier save"),
    ],
)
def test_a_half_written_checkpoint_is_recognised(tmp_path, damage, reason):
    folder = save(tmp_path, 10, max_shard_size="20KB")
    assert why_unfinished(folder, "hf", {}) is None
    damage(folder)
    assert reason in why_unfinished(folder, "hf", {})


def test_half_written_and_changing_checkpoints_wait_for_the_next_command(
    tmp_path, evaluate, monkeypatch
):
    cut(save(tmp_path, 20) / "model.safetensors")
    late = save(tmp_path, 30) / "chat_template.jinja"
    save(tmp_path, 10)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.time, "sleep", lambda _: late.write_text("late"))
        outcome = evaluate(status=3)
    assert (outcome.steps, outcome.notices.count("checkpoint_unfinished")) == ([10], 2)
    save(tmp_path, 20)
    assert evaluate().steps == [20, 30]


def test_a_checkpoint_that_is_overwritten_as_it_is_evaluated_gets_no_results(
    tmp_path, evaluate, monkeypatch
):
    folder, stream = save(tmp_path, 10), HFLM.close
    monkeypatch.setattr(
        HFLM, "close", lambda lm: (lm._weights.module and save(tmp_path, 10, 2), stream(lm))
    )
    assert evaluate(status=3).steps == []
    assert folder.exists()


def test_a_finished_checkpoint_without_a_tokenizer_needs_one_named(tmp_path, evaluate):
    (save(tmp_path, 10, tokenizer=False) / "training_args.bin").write_text("")
    assert "tokenizer" in evaluate(status=2).err
    build_tokenizer().save_pretrained("training")
    configure({"model_args": {"tokenizer": "training"}})
    assert evaluate().steps == [10]
    tiny.build_model("llama").save_pretrained("training")  # as a trainer does at its end
    assert evaluate().steps == []


@pytest.mark.slow
def test_an_adapter_goes_on_its_base_model(tmp_path, evaluate):
    import peft
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(save(tmp_path, 0))
    settings = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, settings)
    adapted.save_pretrained("training/checkpoint-10")
    adapted.merge_and_unload().save_pretrained(save(tmp_path, 20))
    assert evaluate().steps == [0, 10, 20]
    plain, own, merged = (perplexity(tmp_path, step) for step in (0, 10, 20))
    assert own == pytest.approx(merged, rel=1e-4) != plain
    save(tmp_path, 0, 2)
    assert evaluate().steps == [0, 10]


def test_watching_takes_checkpoints_as_they_come_and_go(tmp_path, evaluate, monkeypatch):
    def interrupt():
        assert not list(home().glob("journal/*/*.sqlite"))
        raise KeyboardInterrupt

    def rotate(lm):
        if lm._weights.module and str(lm.pretrained).endswith("30"):
            for step in (30, 40):
                shutil.rmtree(tmp_path / "training" / f"checkpoint-{step}", ignore_errors=True)

    events = [
        lambda: cut(save(tmp_path, 10) / "model.safetensors"),
        lambda: None,
        lambda: save(tmp_path, 10),
        lambda: [save(tmp_path, step) for step in (30, 40, 50)],
        lambda: save(tmp_path, 10, 2),
        lambda: None,
        interrupt,
    ]
    monkeypatch.setattr("lm_eval.models.checkpoint_folder._OLD_SECONDS", -99)
    monkeypatch.setattr(checkpoints, "QUIET_SECONDS", 0.123)
    monkeypatch.setattr(checkpoints.time, "sleep", lambda wait: wait == 0.123 and events.pop(0)())
    monkeypatch.setattr(HFLM, "close", rotate)
    outcome = evaluate("--watch")
    assert (outcome.steps, events) == ([10, 10, 30, 50], [])
    assert [outcome.notices.count(f"checkpoint_{c}") for c in ("unfinished", "deleted")] == [1, 1]
    assert not list((home() / "journal").iterdir())


def test_watching_needs_checkpoints_and_checks_the_tasks_at_once(evaluate, capsys):
    assert "nonsense" in evaluate("--watch", "--tasks", "nonsense", status=2).err
    assert "no last model" in evaluate("--watch", "--race", status=2).err
    configure({"checkpoints": None})
    assert "needs an entry" in evaluate("--watch", status=2).err
    assert "needs a --config" in run_cli(capsys, "--watch", "--tasks", "toy.yaml").err


def test_every_metric_has_a_curve_and_a_column(tmp_path, evaluate, capsys):
    configure(tasks=["toy.yaml", write_task(tmp_path, ROWS, "pick", **CHOICES)])
    save(tmp_path, 100, 2), save(tmp_path, 20)
    evaluate()
    assert run_cli(capsys, "report", "out").status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    section = page.partition('<section id="trend">')[2].partition("</section>")[0]
    assert section.count("<figure") == 5
    assert "perplexity, lower is better" in section and "acc_norm" in section

    def table(*flags):
        outcome = run_cli(capsys, "report", "out", "-o", "steps.csv", *flags)
        assert outcome.status == 0, outcome.err
        return list(csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())), outcome

    rows, outcome = table()
    assert [(r["step"], float(r["toy/perplexity"]), r["pick/documents"]) for r in rows] == [
        (str(step), perplexity(tmp_path, step), "3") for step in (20, 100)
    ]
    assert "steps_differ" not in outcome.notices
    shutil.rmtree("training/checkpoint-20")
    evaluate("--limit", 2)
    rows, outcome = table("--tasks", "pick", "--metric", "acc")
    assert list(rows[0]) == ["step", "run", "pick/acc", "pick/acc/stderr", "pick/documents"]
    assert "steps_differ" in outcome.notices
