import json
import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers

from lm_eval import simple_evaluate
from lm_eval.core.errors import UsageError
from lm_eval.models.checkpoint_folder import why_unfinished
from lm_eval.training import EvalCallback
from tests.distributed.support import isolated
from tests.inference import tiny
from tests.support import notices, read_results, run_cli, write_task
from tests.training.support import (
    ROWS,
    build_trainer,
    have_same_weights,
    logged,
    train,
    write_tasks,
)

PERPLEXITY = "eval_text/perplexity"


@pytest.fixture
def tasks(tmp_path):
    from accelerate.state import AcceleratorState

    yield write_tasks(tmp_path)
    AcceleratorState._reset_state(reset_partial_state=True)


def perplexity_of(checkpoint, task):
    results = simple_evaluate("hf", {"pretrained": str(checkpoint)}, [task], bootstrap_iters=0)
    return results["results"]["text"]["perplexity,none"]


def with_lora():
    import peft

    model = tiny.build_model("llama")
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["v_proj"], lora_dropout=0.3))


def with_dynamic_rope():
    """Training is past its window, where the frequencies depend on the longest input so far."""
    rope = tiny.rope("dynamic", factor=2.0)
    return tiny.build_model("llama", **rope, max_position_embeddings=4)


@pytest.mark.parametrize(
    ("build", "arguments"),
    [
        (lambda: None, {}),
        (with_dynamic_rope, {"max_steps": 12}),
        (lambda: None, {"max_steps": 12, "bf16": True, "neftune_noise_alpha": 5}),
        (with_lora, {"max_steps": 12, "gradient_checkpointing": True}),
    ],
    ids=["plain", "dynamic_rope", "mixed_precision", "lora"],
)
def test_training_gives_the_same_weights_and_losses(tmp_path, tasks, build, arguments):
    options = {"every": 10, "model_args": {"max_length": 40}}
    plain, scored = (
        train(tmp_path, own, options, model=(torch.manual_seed(0), build())[1], **arguments)
        for own in (None, tasks)
    )
    assert have_same_weights(plain, scored)
    assert logged(plain, "loss") == logged(scored, "loss")
    assert list(logged(scored, PERPLEXITY)) == ([10, 12] if arguments else [10, 20, 30])
    assert len(set(logged(scored, PERPLEXITY).values())) > 1
    trained = scored.model.merge_and_unload() if build is with_lora else scored.model
    trained.save_pretrained(tmp_path / "last")
    scored.processing_class.save_pretrained(tmp_path / "last")
    if build is not with_dynamic_rope:
        saved = perplexity_of(tmp_path / "last", tasks[0])
        last = logged(scored, PERPLEXITY)[scored.state.global_step]
        assert last == pytest.approx(saved, rel=0.1 if "bf16" in arguments else 1e-3)


def test_the_model_and_the_tokenizer_are_left_as_they_were(tmp_path, tasks):
    trainer = build_trainer(tmp_path)
    model, tokenizer = trainer.model, trainer.processing_class
    model.train().gradient_checkpointing_enable()
    model.model.layers[0].eval()
    model(tokens := torch.tensor([[5, 6, 7]]), labels=tokens).loss.backward()
    tokenizer("a cat", truncation=True, max_length=2)

    def state():
        modules = [(m.training, getattr(m, "gradient_checkpointing", 0)) for m in model.modules()]
        weights = [(p.dtype, p.requires_grad, p.grad.tolist()) for p in model.parameters()]
        configs = model.config.to_dict(), model.generation_config.to_dict()
        others = model.config._attn_implementation, tokenizer.backend_tokenizer.to_str()
        return modules, weights, configs, others, torch.get_rng_state().tolist()

    before = state()
    EvalCallback(trainer, tasks, seed=[None] * 4).evaluate()
    assert state() == before


@pytest.mark.slow
def test_scores_are_those_of_the_checkpoints_and_tasks_are_prepared_once(tmp_path, tasks, capsys):
    class Flushing(transformers.Trainer):
        def log(self, logs, *rest):
            own.append(logs)
            super().log(logs, *rest)

    class Logger(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            seen.update({state.global_step: logs[PERPLEXITY]} if PERPLEXITY in logs else {})

    own, seen, out = [], {}, tmp_path / "run"
    saving = {"max_steps": 10, "save_strategy": "steps", "save_steps": 5}
    trainer = build_trainer(out, trainer_class=Flushing, **saving)
    trainer.add_callback(EvalCallback(trainer, tasks))
    trainer.add_callback(Logger())
    data = (tmp_path / "text_test.jsonl").rename(tmp_path / "away")
    trainer.train()
    data.rename(tmp_path / "text_test.jsonl")
    assert seen == {
        step: pytest.approx(perplexity_of(out / f"checkpoint-{step}", tasks[0]), rel=1e-4)
        for step in (5, 10)
    }
    assert not any(PERPLEXITY in logs for logs in own)
    assert why_unfinished(out / "checkpoint-5", "hf", {}) is None
    assert run_cli(capsys, "report", out / "_lm_eval", "-o", tmp_path / "a.csv").status == 0
    assert f"\n5,run-step-5,{seen[5]}," in (tmp_path / "a.csv").read_text()


@pytest.mark.parametrize("metric", ["loss", "text/perplexity"])
@pytest.mark.slow
def test_the_best_model_goes_by_the_trainers_metric_or_by_a_score(tmp_path, tasks, metric):
    steps = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 4, "save_steps": 4}
    best = {"metric_for_best_model": metric, "greater_is_better": False}
    trainer = build_trainer(tmp_path, max_steps=12, load_best_model_at_end=True, **steps, **best)
    trainer.add_callback(stopping := transformers.EarlyStoppingCallback(9))
    trainer.add_callback(EvalCallback(trainer, tasks[:1], every=5, bootstrap_iters=0))
    stopping.check_metric_value = lambda args, state, control, value: checked.append(value)
    checked = []
    trainer.train()
    values = {step: logged(trainer, f"eval_{metric}")[step] for step in (4, 8, 12)}
    assert checked == list(values.values())
    assert trainer.state.best_model_checkpoint.endswith(f"-{min(values, key=values.get)}")


def test_a_step_that_fails_logs_nothing_and_training_goes_on(tmp_path, tasks, caplog):
    model = tiny.build_model("llama")
    model.lm_head.register_forward_hook(lambda m, _, out: out if m.training else out * torch.nan)
    trainer = train(tmp_path, tasks[:1], {"every": 1}, model=model, max_steps=2)
    assert (trainer.state.global_step, logged(trainer, PERPLEXITY)) == (2, {})
    assert notices(caplog).count("step_not_scored") == 2


def test_mistakes_and_sharded_models_are_refused_before_training(tmp_path, tasks, monkeypatch):
    trainer = build_trainer(tmp_path)
    trainer.processing_class.chat_template = None
    for options, message in (
        ({"tasks": "arc_esay"}, "Did you mean 'arc_easy'"),
        ({"limt": 2}, "Did you mean 'limit'"),
        ({"every": 0.5}, "number of steps"),
        ({"workers": 2}, "workers doesn't apply"),
        ({"apply_chat_template": True}, "with a chat template"),
    ):
        with pytest.raises(UsageError, match=message):
            EvalCallback(trainer, **{"tasks": tasks, **options})
    plugin = SimpleNamespace(zero_stage=3)
    monkeypatch.setattr(
        trainer,
        "accelerator",
        SimpleNamespace(state=SimpleNamespace(deepspeed_plugin=plugin), parallelism_config=None),
    )
    with pytest.raises(UsageError, match="ZeRO-3"):
        EvalCallback(trainer, tasks)
    trainer.is_fsdp_enabled = True
    with pytest.raises(UsageError, match="FSDP"):
        EvalCallback(trainer, tasks)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_two_ranks_share_the_work_and_train_as_before(tmp_path, tasks):
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    script = ["-m", "tests.training.support", tmp_path, *tasks]
    done = isolated(*launcher, "--master_port=29500", *script, home=tmp_path, timeout=300)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert (first["wrapper"], first["same"]) == ("DistributedDataParallel", True)
    assert list(first["perplexity"]) == ["15", "30"]
    alone = perplexity_of(tmp_path / "scored" / "checkpoint-30", tasks[0])
    assert first["perplexity"]["30"] == pytest.approx(alone, rel=1e-4)
    assert read_results(tmp_path / "scored" / "_lm_eval")["execution"]["workers"] == 2


def test_an_estimate_is_logged_with_its_interval(tmp_path, tasks):
    many = write_task(tmp_path, ROWS * 10, "many", output_type="loglikelihood")
    scores = EvalCallback(build_trainer(tmp_path), [many], margin=0.4).evaluate()
    low, high = (scores[f"eval_many/acc/estimate_{end}"] for end in ("low", "high"))
    assert low <= scores["eval_many/acc"] < high
