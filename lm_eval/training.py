"""Evaluating a model while transformers' `Trainer` trains it. See docs/training.md."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from lm_eval.config import parse_settings
from lm_eval.config.functions import import_plugins
from lm_eval.config.loader import Settings
from lm_eval.config.options import UploadOptions
from lm_eval.config.run import RunConfig, Seeds
from lm_eval.core.backend import LM
from lm_eval.core.errors import EvalError, UsageError, did_you_mean
from lm_eval.core.format import some_of
from lm_eval.core.notices import notify
from lm_eval.distributed.ranks import Ranks, join_ranks
from lm_eval.extensions import extensions_for
from lm_eval.models.huggingface import HFLM
from lm_eval.models.loading import Place, create_model, random_state_kept
from lm_eval.own_data import with_data_task
from lm_eval.results.read import SavedRun
from lm_eval.results.remarks import explain_failures, score_warnings
from lm_eval.results.write import RunFiles, check_output_path, folder_name
from lm_eval.runner.run import run_evaluation
from lm_eval.task.index import TaskIndex
from lm_eval.task.plan import TaskPlan, plan_tasks
from lm_eval.task.sample import Samples, SampleStore
from lm_eval.task.selection import select

__all__ = ["EvalCallback"]

_FOR_COMMANDS = {
    *("model", "device", "workers", "ray_address", "step", "race", "tolerance", "watch"),
    *("use_cache", "dry_run", "predict_only"),
    *UploadOptions.model_fields,
}


class EvalCallback(TrainerCallback):  # type: ignore[misc]
    """Scores the trainer's model on tasks, and sends the scores to the trainer's loggers.

    It does so `every` so many steps, or else whenever the trainer evaluates or saves, and at the
    last step. `options` are those of `lm-eval run`, such as `limit`. Make it in every rank.
    """

    def __init__(
        self, trainer: Any, tasks: Any = None, *, every: int | None = None, **options: Any
    ) -> None:
        if not (every is None or (isinstance(every, int) and every > 0)):
            raise UsageError(f"every is a number of steps, not {every!r}.")
        if unfit := sorted(_FOR_COMMANDS & options.keys()):
            raise UsageError(f"{unfit[0]} doesn't apply to a model that is being trained.")
        self._trainer, self._every = trainer, every
        self._latest: tuple[int, dict[str, float]] | None = None  # of this training
        self._is_training = False
        self._shown: set[str] = set()
        _refuse_sharding(trainer)
        folder = Path(trainer.args.output_dir)
        given = {
            "model": getattr(trainer.model, "name_or_path", "") or type(trainer.model).__name__,
            "tasks": tasks,
            "name": folder.resolve().name,
            # `push_to_hub` leaves out names that begin with `_`, and samples hold benchmarks' text.
            "output_path": folder / "_lm_eval",
            **options,
        }
        run = parse_settings(RunConfig, Settings({k: v for k, v in given.items() if v is not None}))
        with _random_state_kept(trainer.args.device):
            import_plugins(run.plugins)
            self._run = with_data_task(run)
            lm = self._backend()
            if run.apply_chat_template and not lm.tokenizer.chat_template:
                raise UsageError("apply_chat_template needs a tokenizer with a chat template.")
            self._selection = select(self._run.tasks, TaskIndex(run.include_path))
            self._plans = self._prepared() if trainer.args.process_index == 0 else []

    def evaluate(self) -> dict[str, float]:
        """Score the model as it is now, and save the run. Every rank must call it."""
        trainer, args = self._trainer, self._trainer.args
        place = Place(args.process_index, args.world_size, args.local_process_index)
        outcome: dict[str, float] | EvalError = {}
        with _random_state_kept(args.device), _modules_kept(trainer.model):
            lm = self._backend()
            try:
                with join_ranks(place, self._run, lm) as ranks:
                    if ranks and not ranks.leads:
                        ranks.serve(self._run, lm)
                    else:
                        outcome = self._score(lm, ranks)
            except EvalError as error:
                outcome = (UsageError if isinstance(error, UsageError) else EvalError)(str(error))
        # Ranks that disagreed on the best model, or on going on, would wait for one another.
        [outcome] = broadcast_object_list([outcome])
        if isinstance(outcome, EvalError):
            raise outcome
        return outcome

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        _refuse_sharding(self._trainer)
        self._latest, self._is_training = None, True
        if self._best_metric:
            # Callbacks such as early stopping must find that metric. The first sets the schedule.
            handler = self._trainer.callback_handler
            first, *others = (each for each in handler.callbacks if each is not self)
            handler.callbacks = [first, self, *others]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._every:
            is_due = state.global_step % self._every == 0
        else:
            is_due = control.should_evaluate or control.should_save
        if is_due or control.should_training_stop:
            self._scores(control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_due = not self._every and (control.should_evaluate or control.should_save)
        if is_due or control.should_training_stop:
            self._scores(control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        name = self._best_metric
        if self._is_training and (name or not self._every or state.global_step == 0):
            scores = self._scores(control)
            if name and name not in scores:
                hint = did_you_mean(name, scores) or f" The scores are {some_of(list(scores))}."
                raise UsageError(f"metric_for_best_model: there is no {name!r}.{hint}")
            if name:
                kwargs["metrics"][name] = scores[name]

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_training = False

    @property
    def _best_metric(self) -> str | None:
        """`metric_for_best_model`, if it is a score of one of these tasks."""
        name = (self._trainer.args.metric_for_best_model or "").removeprefix("eval_")
        names = (*self._selection.tasks, *self._selection.groups)
        return f"eval_{name}" if any(name.startswith(f"{each}/") for each in names) else None

    def _prepared(self) -> list[TaskPlan]:
        check_output_path(self._run.output_path)
        # On disk they take none of the training's memory, and each reading gives new copies.
        store = SampleStore()
        store.room = -1
        return [
            replace(plan, samples=Samples(plan.samples.take(), store))
            for plan in plan_tasks(self._selection, self._run)
        ]

    def _backend(self) -> HFLM:
        trainer, arguments = self._trainer, dict(self._run.model_args)
        processor = arguments.get("tokenizer") or trainer.processing_class
        # A fast tokenizer remembers the padding and truncation of its last call.
        arguments["tokenizer"] = copy.deepcopy(getattr(processor, "tokenizer", processor))
        if trainer.accelerator.native_amp:
            dtype = (
                torch.float16 if trainer.accelerator.mixed_precision == "fp16" else torch.bfloat16
            )
            arguments.setdefault("mixed_precision_dtype", dtype)
        arguments["pretrained"] = trainer.model
        lm = create_model(HFLM, self._run.model_copy(update={"model_args": arguments}))
        assert isinstance(lm, HFLM)
        return lm

    def _score(self, lm: LM, ranks: Ranks | None) -> dict[str, float]:
        step = self._trainer.state.global_step
        name = f"{self._run.name}-step-{step}"
        folder = self._run.output_path and self._run.output_path / folder_name(name)
        run = self._run.model_copy(update={"name": name, "step": step, "output_path": folder})
        store, files = SampleStore(), RunFiles(folder, name, step)
        plans = [replace(plan, samples=Samples(plan.samples, store)) for plan in self._plans]
        results = run_evaluation(
            self._selection, run, extensions_for(run), files, model=lm, ranks=ranks, plans=plans
        )
        for each in score_warnings(results):
            if each.code not in self._shown:
                self._shown.add(each.code)
                each.show()
        if not results["complete"]:  # in a curve, a partial score would pass for a full one
            raise EvalError(explain_failures(results))
        saved, scores = SavedRun(results, {}, files.path), {}
        for task in results["results"]:
            for key, score in saved.scores(task).items():
                label = "/".join((f"eval_{task}", *(key[:1] if key.filter == "none" else key)))
                scores[label] = score.value
                if found := saved.estimates(task).get(",".join(key)):
                    scores[f"{label}/estimate_low"] = found["low"]
                    scores[f"{label}/estimate_high"] = found["high"]
        return scores

    def _scores(self, control: Any) -> dict[str, float]:
        """Those of this step, which are worked out and logged once."""
        state = self._trainer.state
        if self._latest and self._latest[0] == state.global_step:
            return self._latest[1]
        try:
            scores = self.evaluate()
        except EvalError as error:
            if isinstance(error, UsageError) or self._best_metric:
                raise
            scores = {}
            if state.is_world_process_zero:
                notify("step_not_scored", step=state.global_step, error=str(error).rstrip("."))
        else:
            self._log(scores, control)
        self._latest = state.global_step, scores
        return scores

    def _log(self, scores: dict[str, float], control: Any) -> None:
        """Not with `trainer.log`, whose overrides flush the trainer's own running means."""
        trainer, should_log = self._trainer, control.should_log
        logs = {**scores, "epoch": trainer.state.epoch or 0}
        trainer.state.log_history.append({**logs, "step": trainer.state.global_step})
        trainer.callback_handler.on_log(trainer.args, trainer.state, control, logs)
        control.should_log = should_log  # or this step's loss would go unlogged


def _refuse_sharding(trainer: Any) -> None:
    deepspeed = trainer.accelerator.state.deepspeed_plugin
    layout = trainer.accelerator.parallelism_config
    kinds = {type(parameter).__name__ for parameter in trainer.model.parameters()}
    for name, is_on in {
        "FSDP": trainer.is_fsdp_enabled or trainer.args.fsdp,
        "DeepSpeed ZeRO-3": deepspeed and deepspeed.zero_stage == 3,
        "tensor or expert parallelism": "DTensor" in kinds,
        "context or sequence parallelism": layout and layout.non_data_parallel_size > 1,
    }.items():
        if is_on:
            raise UsageError(
                f"EvalCallback needs a whole model in each rank, so it can't work under {name}. "
                "Evaluate the saved checkpoints instead, with `lm-eval run --watch`."
            )


@contextmanager
def _random_state_kept(device: torch.device) -> Iterator[None]:
    """All of them, even where a run seeds none."""
    is_other = device.type not in ("cpu", "cuda", "mps")
    with (
        random_state_kept(Seeds()),
        torch.random.fork_rng([device], device_type=device.type) if is_other else nullcontext(),
    ):
        yield


@contextmanager
def _modules_kept(model: torch.nn.Module) -> Iterator[None]:
    """Afterwards each module has the attributes and buffers that it had.

    A forward pass may replace some, as dynamic RoPE does for a long input.
    """
    before = [(each, dict(vars(each)), dict(each._buffers)) for each in model.modules()]
    try:
        for module, own, _ in before:
            # This undoes accelerate's autocast, which the backend applies itself.
            if "_original_forward" in own:
                vars(module)["forward"] = own["_original_forward"]
        yield
    finally:
        for module, own, buffers in before:
            vars(module).clear()
            vars(module).update(own)
            module._buffers.update(buffers)
