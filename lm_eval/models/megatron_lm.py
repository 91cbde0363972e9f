"""The `megatron_lm` backend: a Megatron-LM checkpoint as it is. See docs/scaling.md."""

import atexit
import os
import shlex
import sys
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from lm_eval.core.backend import LM, Capabilities
from lm_eval.core.corrections import Corrections
from lm_eval.core.errors import UsageError, require
from lm_eval.core.format import count
from lm_eval.core.records import DEFAULT_MAX_TOKENS, Generation, Reply, Request
from lm_eval.inference.fallback import pad_right
from lm_eval.inference.jobs import NOT_A_NUMBER, GenerationJob, Score, ScoringJob, Tokens
from lm_eval.inference.memory import release_memory
from lm_eval.inference.sampling import NO_TOKEN, pick_tokens, score_rows
from lm_eval.models.checkpoint_folder import file_stamp, files_fingerprint
from lm_eval.models.generation import GenerationRules
from lm_eval.models.hf.generation import SETTING_NAMES, JobBuilder, check_settings
from lm_eval.models.loading import ModelOptions
from lm_eval.models.token_backend import RoutedReply, ScoringWindow, TokenBackend
from lm_eval.models.tokenization import TokenPair, split_pairs

Row = TypeVar("Row")
Result = TypeVar("Result")

_TRACKER = "latest_checkpointed_iteration.txt"
_SAME_NAME_IN_MEGATRON = (
    *("tokenizer_type", "tokenizer_model", "vocab_file", "merge_file", "seq_length"),
    *("tensor_model_parallel_size", "expert_model_parallel_size"),
    *("num_layers", "hidden_size", "num_attention_heads", "ffn_hidden_size", "num_query_groups"),
)
_WEIGHTS_ONLY = "--use-checkpoint-args --exit-on-missing-checkpoint --no-load-optim --no-load-rng"
# Upstream's arithmetic, so that scores match its own.
_ARITHMETIC = (
    "--attention-softmax-in-fp32 --bf16 "
    "--no-bias-dropout-fusion --no-bias-gelu-fusion --no-masked-softmax-fusion"
)
_DEFAULT_WINDOW = 4096
# These change what the model computes, yet `--use-checkpoint-args` leaves them at their defaults.
_ALSO_RESTORED = (
    *("layernorm_epsilon", "layernorm_zero_centered_gamma"),
    *("apply_residual_connection_post_layernorm", "qk_layernorm", "qk_l2_norm", "softmax_type"),
    *("openai_gelu", "quick_geglu", "activation_func_clamp_value", "glu_linear_offset"),
    *("use_rope_scaling", "rope_scaling_factor", "rotary_seq_len_interpolation_factor"),
    *("rope_type", "rotary_scaling_factor", "mscale", "mscale_all_dim", "no_rope_freq"),
    *("yarn_original_max_position_embeddings", "yarn_beta_fast", "yarn_beta_slow"),
    *("window_size", "window_attn_skip_freq"),
    *("moe_router_num_groups", "moe_router_group_topk", "moe_router_dtype"),
    "moe_shared_expert_gate",
)


class MegatronLMEval(TokenBackend):
    """Under `torchrun`, every rank must be given the same requests, and yields every reply."""

    capabilities = Capabilities(ranks_in_step=True)
    # Megatron's tokenizers have no chat templates for us to apply.
    apply_chat_template, chat_template = LM.apply_chat_template, LM.chat_template

    def __init__(self, **arguments: Any) -> None:
        self.corrections = Corrections.take_from(arguments)
        self._options = MegatronOptions.read(arguments)
        self._options.check_parallelism()
        self._iteration = self._options.find_iteration()
        self._flags = self._options.flags(self._iteration)
        self._session = _Session(self._flags)
        self.tokenizer = self._session.tokenizer
        self.max_length = self._session.args.seq_length
        self._bos = [t for t in self.tokenizer.tokenize("")[:1] if t != self.eot_token_id]

    @property
    def eot_token_id(self) -> int:
        return int(self.tokenizer.eod)

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id

    @cached_property
    def max_gen_toks(self) -> int:  # type: ignore[override]
        """Not set by the constructor, since a subclass may make it a read-only property."""
        return self._options.max_gen_toks

    def identity(self) -> Mapping[str, Any] | None:
        args = self._session.args
        names = filter(None, (args.tokenizer_model, args.vocab_file, args.merge_file))
        tokenizer = [files_fingerprint(name, "tokenizer_config.json") for name in names]
        if None in tokenizer:
            return None
        files = [path for path in sorted(self._iteration.rglob("*")) if path.is_file()]
        return {
            "class": type(self).__qualname__,
            "flags": self._flags,
            "files": [[str(path), *file_stamp(path)] for path in files],
            "tokenizer": tokenizer,
            "max_gen_toks": self.max_gen_toks,
        }

    def would_correct(self, request: Request, reply: Reply) -> bool:
        scored_bos = request.kind == "loglikelihood" and not request.prompt and self._bos
        if scored_bos and self.corrections.on("one_bos"):
            return True
        return super().would_correct(request, reply)

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        plan = self._job_builder().plan(generation)
        budget = {"max_gen_toks": plan.budget or "auto"}
        return {**super().effective_generation(generation), **plan.settings, **budget}

    def get_model_info(self) -> Mapping[str, Any]:
        dtype = str(self._session.args.params_dtype)
        return {"model_dtype": dtype, "model_revision": self._iteration.name, **self._tool_info()}

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        return {"eot_token_id": self.eot_token_id, "max_length": self.max_length}

    def close(self) -> None:
        if vars(self).pop("_replicas", None):
            release_memory()

    @cached_property
    def _replicas(self) -> "Replicas":
        return Replicas(
            self._session.load_model(),
            count=self._session.args.data_parallel_size,
            rows=self._options.rows_per_replica,
            vocabulary=self.tokenizer.vocab_size,
        )

    def _run_scoring(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score, None]]:
        return ((job, score, None) for job, score in self._replicas.score(jobs))

    def _answer_generation(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        return self._job_builder().answer(
            requests, lambda jobs: ((job, None) for job in self._replicas.generate(jobs))
        )

    def _scoring_window(self) -> ScoringWindow:
        # As in upstream, the last token counts towards the window, though it is never fed.
        return ScoringWindow(self.max_length - 1)

    def _encode_texts(self, texts: Sequence[str], special: bool | None = None) -> list[list[int]]:
        """Megatron's tokenizers have no switch for BOS, so it is cut off afterwards."""
        opening = len(self.tokenizer.tokenize("")[:1]) if special is False else 0
        return [self.tokenizer.tokenize(text)[opening:] for text in texts]

    def _decode_tokens(self, tokens: list[int], skip_special: bool = False) -> str:
        end = self.eot_token_id
        return str(self.tokenizer.detokenize([token for token in tokens if token != end]))

    def _split_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[TokenPair]:
        exact = self.corrections.on("exact_boundary")
        split = split_pairs(pairs, self._encode_texts, self.eot_token_id, exact_boundary=exact)
        return [
            self._after_bos(pair) if tail and not head and self._bos else pair
            for (head, tail), pair in zip(pairs, split, strict=True)
        ]

    def _after_bos(self, pair: TokenPair) -> TokenPair:
        """With no context, upstream scores the BOS as well."""
        if self.corrections.on("one_bos"):
            return TokenPair(pair.context + self._bos, pair.continuation, ("one_bos",))
        return TokenPair(pair.context, self._bos + pair.continuation, ("one_bos",))

    def _generation_rules(self) -> GenerationRules:
        return GenerationRules(self.corrections, self._users_budget(self._options))

    def _check_generation(self, generation: Generation) -> None:
        if not (refused := generation.extra.keys() - SETTING_NAMES):
            check_settings(generation)
            refused = set(self._job_builder().plan(generation).decoding.other)
        if refused:
            raise UsageError(
                f"megatron_lm has no generation setting {min(refused)!r}. It takes temperature, "
                "top_k, top_p, min_p and repetition_penalty."
            )

    def _job_builder(self) -> JobBuilder:
        def encode(texts: Sequence[str]) -> list[list[int]]:
            return [tokens or [self.eot_token_id] for tokens in self._encode_texts(texts)]

        rules, defaults = self._generation_rules(), {"top_k": 0, "eos_token_id": self.eot_token_id}
        return JobBuilder(rules, encode, self._decode_tokens, self.max_length, defaults=defaults)


class MegatronOptions(ModelOptions):
    """The backend's arguments, and the Megatron flags that they stand for."""

    load: Path
    ckpt_step: NonNegativeInt | None = None
    use_dist_ckpt: bool | None = None  # Megatron tells the format from the files
    extra_args: str | None = None

    tokenizer_type: str = "HuggingFaceTokenizer"
    tokenizer_model: str | None = None
    vocab_file: str | None = None
    merge_file: str | None = None
    trust_remote_code: bool = False

    devices: PositiveInt = 1
    tensor_model_parallel_size: PositiveInt = 1
    pipeline_model_parallel_size: PositiveInt = 1
    expert_model_parallel_size: PositiveInt = 1
    device: Any = None  # each rank takes its own GPU

    seq_length: PositiveInt | None = None
    max_gen_toks: PositiveInt = DEFAULT_MAX_TOKENS
    micro_batch_size: PositiveInt | None = None
    batch_size: PositiveInt | str | None = None
    max_batch_size: Any = None

    num_layers: PositiveInt | None = None
    hidden_size: PositiveInt | None = None
    num_attention_heads: PositiveInt | None = None
    ffn_hidden_size: PositiveInt | None = None
    num_query_groups: PositiveInt | None = None

    @property
    def rows_per_replica(self) -> int:
        size = str(self.micro_batch_size or self.batch_size)
        return max(int(size), 1) if size.isdecimal() else 1

    def find_iteration(self) -> Path:
        """The folder that holds the weights."""
        tracker = self.load.expanduser() / _TRACKER
        if not tracker.is_file():
            raise UsageError(
                f"{self.load} has no {_TRACKER}. Give load= the folder that holds the iter_* "
                "folders, and choose among them with ckpt_step=."
            )
        latest = tracker.read_text(encoding="utf-8").strip()
        step = latest if self.ckpt_step is None else str(self.ckpt_step)
        if self.ckpt_step == 0 and latest != "0":
            raise UsageError(f"Megatron takes ckpt_step=0 for the latest. Write 0 in {tracker}.")
        folder = tracker.with_name("release" if step == "release" else f"iter_{step:0>7}")
        if not folder.is_dir():
            raise UsageError(f"There is no checkpoint at {folder}. Check ckpt_step.")
        return folder.parent.resolve() / folder.name

    def flags(self, iteration: Path) -> list[str]:
        """The step is always named, since a training job may save another at any moment."""
        flags = ["--load", str(iteration.parent), "--auto-detect-ckpt-format"]
        if iteration.name != "release":
            flags += ["--ckpt-step", str(int(iteration.name.removeprefix("iter_")))]
        for name in _SAME_NAME_IN_MEGATRON:
            if (value := getattr(self, name)) is not None:
                flags += ["--" + name.replace("_", "-"), str(value)]
        if self.trust_remote_code:
            flags.append("--trust-remote-code")
        try:
            extra = shlex.split(self.extra_args or "")
        except ValueError as error:
            raise UsageError(f"Can't split extra_args into flags: {error}.") from error
        # Megatron's own batch size only has to pass its checks.
        return [*flags, *f"{_WEIGHTS_ONLY} {_ARITHMETIC} --micro-batch-size 1".split(), *extra]

    def check_parallelism(self) -> None:
        split = sorted([self.tensor_model_parallel_size, self.expert_model_parallel_size])
        if self.pipeline_model_parallel_size > 1:
            raise UsageError(
                "megatron_lm has no pipeline parallelism. Use tensor_model_parallel_size: a "
                "distributed checkpoint loads under any layout."
            )
        if split not in ([1, 1], [1, self.devices]):
            raise UsageError(
                "Set at most one of tensor_model_parallel_size and expert_model_parallel_size, and "
                f"set it equal to devices, which is {self.devices}."
            )
        if (processes := int(os.environ.get("WORLD_SIZE", "1"))) != self.devices:
            raise UsageError(
                f"devices={self.devices} must equal the number of processes, which is {processes}. "
                "Start N of them with `torchrun --nproc_per_node=N -m lm_eval`."
            )


class Replicas:
    """Runs jobs on `count` copies of a model, each of which takes `rows` rows of a padded batch.

    Every rank holds all the jobs and takes the same steps, with inputs of the same shape. Tensor
    and expert parallelism need that, since their ranks meet inside each forward pass.
    """

    def __init__(self, model: torch.nn.Module, *, count: int, rows: int, vocabulary: int) -> None:
        self._model = model
        self._count = count
        self._batch_size = count * rows
        self._vocabulary = vocabulary
        self._device = next(model.parameters()).device

    def score(self, jobs: Sequence[ScoringJob]) -> Iterator[tuple[ScoringJob, Score]]:
        by_input: dict[bytes, list[ScoringJob]] = defaultdict(list)
        for job in jobs:
            by_input[job.packed].append(job)
        rows = sorted(by_input.values(), key=lambda row: -row[0].length)
        for start in range(0, len(rows), self._batch_size):
            batch = rows[start : start + self._batch_size]
            scores = self._run(batch, [row[0].inputs for row in batch], _score_row)
            yield from zip(chain(*batch), chain(*scores), strict=True)

    def generate(self, jobs: Sequence[GenerationJob]) -> Iterator[GenerationJob]:
        """With no cache: each step runs the whole sequences again."""
        waiting = iter(sorted(jobs, key=lambda job: -job.length))
        live: list[GenerationJob] = []
        while live := [*live, *islice(waiting, self._batch_size - len(live))]:
            tokens = self._run(live, [job.tokens() for job in live], self._pick)
            for job, token in zip(live, tokens, strict=True):
                if token == NO_TOKEN:
                    job.error = NOT_A_NUMBER
                else:
                    job.add(token)
            yield from (job for job in live if job.error or job.finish_reason)
            live = [job for job in live if not (job.error or job.finish_reason)]

    def _pick(self, job: GenerationJob, logits: Tensor) -> int:
        # Megatron pads the vocabulary with rows that stand for no text.
        return pick_tokens(logits[job.length - 1, None, : self._vocabulary], [job])[0]

    def _run(
        self, rows: list[Row], inputs: list[Tokens], read: Callable[[Row, Tensor], Result]
    ) -> list[Result]:
        """What `read` makes of each row's logits. Only that travels between the ranks."""
        share = -(-len(rows) // self._count)
        first = share * (torch.distributed.get_rank() if self._count > 1 else 0)
        filled = inputs + inputs[:1] * (share * self._count - len(rows))
        logits = self._forward(pad_right(filled)[first : first + share])
        own = [read(row, logits[i]) for i, row in enumerate(rows[first : first + share])]
        if self._count == 1:
            return own
        gathered: list[Any] = [None] * self._count
        torch.distributed.all_gather_object(gathered, own)
        return list(chain(*gathered))

    def _forward(self, inputs: Tensor) -> Tensor:
        positions = torch.arange(inputs.shape[1], device=self._device)
        hidden = (positions[None, :] > positions[:, None])[None, None]
        with torch.no_grad():
            logits: Tensor = self._model(
                inputs.to(self._device), positions.expand(inputs.shape), hidden
            )
        return logits


def _score_row(jobs: list[ScoringJob], logits: Tensor) -> list[Score]:
    firsts = [job.first_scored for job in jobs]
    return score_rows(logits, firsts, [job.targets for job in jobs], torch.float32)


class _Session:
    """Megatron's arguments and tokenizer. It keeps them in globals, so a process has one session.

    Only `load_model` takes a GPU or meets other ranks.
    """

    def __init__(self, flags: list[str]) -> None:
        _use_checkout(os.environ.get("MEGATRON_PATH"))
        # Its fused functions fail to compile wherever the versions of torch and Triton disagree.
        os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
        # Megatron insists on this for tensor parallelism.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
        self._training, self._state = _megatron("training"), _megatron("training.global_vars")
        if not hasattr(self._state, "set_run_config"):
            raise UsageError("This backend needs Megatron Core 0.21 or later. Upgrade it.")
        with _explaining_failure("while reading its arguments"):
            with patch.object(sys, "argv", ["lm_eval", *flags]):
                self.args = _parse_arguments()
            self._config = _megatron("training.argument_utils").inference_cfg_container_from_args(
                self.args, build_model_config=False
            )
            self._state.set_run_config(self._config)
            self.tokenizer = self._state.rebuild_tokenizer(self._config, self.args)
        self._started = False

    def load_model(self) -> torch.nn.Module:
        with _explaining_failure("while loading the checkpoint"):
            self._start()
            (model,) = self._training.get_model(self._build, wrap_with_ddp=False)
            # Megatron loads what it can of a checkpoint that doesn't fit, even when `strict`.
            for parameter in model.parameters():
                parameter.data.fill_(torch.nan)
            _megatron("training.checkpointing").load_checkpoint([model], None, None, strict=True)
        if missing := [name for name, weight in model.named_parameters() if weight.isnan().any()]:
            raise UsageError(
                f"The checkpoint has no usable value for {count(len(missing), 'parameter')}, such "
                f"as {missing[0]}. Give extra_args the model flags that training had."
            )
        evaluating: torch.nn.Module = model.eval()
        return evaluating

    def _start(self) -> None:
        if self._started:
            return
        if not torch.distributed.is_initialized():
            atexit.register(_leave_group)
        # Without a launcher there is no address to meet at, and no one to meet.
        store = None if "MASTER_ADDR" in os.environ else torch.distributed.HashStore()  # type: ignore[attr-defined]
        self._config.model = _megatron("training.argument_utils").gpt_config_from_args(self.args)
        self._config.model.parallel_output = False  # every rank gets the whole vocabulary's logits
        self._training.initialize_megatron(store=store, build_tokenizer=False)
        self._started = True

    def _build(self, pg_collection: Any, **stage: Any) -> Any:
        builder = _megatron("training.models.gpt").GPTModelBuilder(self._config.model)
        return builder.build_model(pg_collection)


def _megatron(module: str) -> Any:
    return require(f"megatron.{module}", extra="megatron")


@contextmanager
def _explaining_failure(doing: str) -> Iterator[None]:
    """Megatron prints to stdout, checks flags by assertions, and gives up with exit status 0."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as error:
        raise UsageError(f"Megatron gave up {doing}. Its reason is printed above.") from error
    except (AssertionError, OSError, ValueError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"Megatron failed {doing}: {error}") from error


def _use_checkout(folder: str | None) -> None:
    if not folder:
        return
    if not Path(folder, "megatron").is_dir():
        raise UsageError(f"MEGATRON_PATH={folder} is not a checkout of Megatron-LM.")
    if folder not in sys.path:
        sys.path.insert(0, folder)


def _parse_arguments() -> Any:
    arguments = _megatron("training.arguments")
    given = arguments.parse_args()
    # With no arguments in the checkpoint, this returns its input alone.
    loaded = _megatron("training.checkpointing").load_args_from_checkpoint(given)
    saved = vars(loaded[1]) if isinstance(loaded, tuple) else {}
    if "norm_epsilon" in saved:  # its name in older checkpoints
        saved = {"layernorm_epsilon": saved["norm_epsilon"], **saved}
    defaults = {name: saved[name] for name in _ALSO_RESTORED if name in saved.keys() & vars(given)}
    defaults["seq_length"] = min(given.max_position_embeddings or sys.maxsize, _DEFAULT_WINDOW)

    def with_defaults(parser: ArgumentParser) -> ArgumentParser:
        parser.set_defaults(**defaults)
        return parser

    return arguments.parse_and_validate_args(extra_args_provider=with_defaults)


def _leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
