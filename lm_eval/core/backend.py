"""The contracts of a model: upstream's `LM`, which plugins implement, and our `Backend`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from lm_eval.core.arguments import parse_pairs
from lm_eval.core.corrections import corrections_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import (
    Chat,
    Doc,
    EncodedImage,
    Generation,
    Prompt,
    Reply,
    Request,
    RequestId,
    RequestKind,
    Tool,
    bytes_of,
    drawn_seed,
    read_image,
    request_seed,
)

SomeLM = TypeVar("SomeLM", bound="LM")
Asked = TypeVar("Asked")
Priority = tuple[int, ...]  # the lowest goes first
Wake = Callable[[], None]  # called on any thread, whenever `receive` has something new

# Qwen2-VL's limit and patch, which give more tokens than most models' do.
_MOST_IMAGE_TOKENS, _SMALLEST_PATCH = 16_384, 28


@dataclass
class Instance:
    """A request as upstream-style models and tasks see it."""

    request_type: str
    doc: Doc
    arguments: Any
    idx: int
    metadata: tuple[Any, ...] = (None, None, None)
    resps: list[Any] = field(default_factory=list)
    filtered_resps: dict[str, Any] = field(default_factory=dict)
    task_name: str | None = None
    doc_id: int | None = None
    repeats: int | None = None
    has_tasks_budget: bool = field(default=False, init=False)  # see `Generation`

    def __post_init__(self) -> None:
        self.task_name, self.doc_id, self.repeats = self.metadata

    @property
    def args(self) -> tuple[Any, ...]:
        return self.arguments if isinstance(self.arguments, tuple) else (self.arguments,)


class CacheHook:
    """Where upstream-style models report each result. The journal does that job here."""

    def __init__(self, cachinglm: object = None) -> None:
        pass

    def add_partial(self, attr: str, req: Any, res: Any) -> None:
        pass


class LM(ABC):
    """Upstream's contract: a list of requests in, and a list of results out."""

    # On the class, because subclasses in the wild skip `super().__init__()`.
    _rank = 0
    _world_size = 1
    _device: Any = None
    cache_hook = CacheHook()

    @abstractmethod
    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        """For each `(context, continuation)`: its log-probability, and whether it is greedy."""

    @abstractmethod
    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        """For each `(text,)`: the log-probability of the whole text."""

    @abstractmethod
    def generate_until(self, requests: list[Instance]) -> list[str]:
        """For each `(context, generation_kwargs)`: the text that follows."""

    @classmethod
    def create_from_arg_string(
        cls: type[SomeLM], arg_string: str, additional_config: Mapping[str, Any] | None = None
    ) -> SomeLM:
        return cls.create_from_arg_obj(parse_pairs(arg_string), additional_config)

    @classmethod
    def create_from_arg_obj(
        cls: type[SomeLM],
        arg_dict: Mapping[str, Any],
        additional_config: Mapping[str, Any] | None = None,
    ) -> SomeLM:
        given = {k: value for k, value in (additional_config or {}).items() if value is not None}
        build: Callable[..., SomeLM] = cls
        return build(**{**given, **arg_dict})

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        raise NotImplementedError(f"{type(self).__name__} has no apply_chat_template method")

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        """The template's source, for the record."""
        return ""

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        self.cache_hook = cache_hook

    @property
    def tokenizer_name(self) -> str:
        return ""

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def world_size(self) -> int:
        return self._world_size

    @property
    def device(self) -> Any:
        return self._device


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a run must know of a kind of model before it builds one. See `capabilities_of`."""

    is_api: bool = False  # it holds no weights, and its name may come to mean other ones
    is_engine: bool = False  # it starts its own processes and takes whole GPUs, as vLLM does
    chat_only: bool = False  # it takes messages, and can't continue plain text
    images: bool = False
    ranks_in_step: bool | None = None  # its processes wait for one another; None if it doesn't say
    workers_argument: str | None = None  # a model argument that means the same as `--workers`
    gives_context: bool = False  # its replies may have a `context`
    is_application: bool = False  # it decodes in its own way, and must not see the references
    is_log: bool = False  # its replies were written earlier, with settings that we don't know


def capabilities_of(model: LM | type[LM]) -> Capabilities:
    """Takes a class too, since a plugin's constructor may load its weights.

    The attributes `MULTIMODAL` and `ranks_in_step`, which plugins set, overrule the record.
    """
    declared = getattr(model, "capabilities", None)
    own = declared if isinstance(declared, Capabilities) else Capabilities()
    return replace(
        own,
        images=bool(getattr(model, "MULTIMODAL", own.images)),
        ranks_in_step=getattr(model, "ranks_in_step", own.ranks_in_step),
    )


class PendingWork(Protocol):
    """A place in a command's journal, for notes of work that goes on when the process has ended."""

    def key(self, request: Request) -> str:
        """Equal for requests that would share a saved reply."""

    def holds(self, keys: Collection[str]) -> bool:
        """Whether each of these has a saved reply."""

    def load(self) -> Any: ...

    def save(self, notes: Any) -> None:
        """Takes JSON, or None. On return it is on disk, as are all the replies so far."""


class Backend(LM):
    """A model that answers requests as they finish.

    Only `stream` may load weights or call a service. The constructor and every other method
    work without, so that a run can be checked, priced or resumed first. A run calls `stream`
    many times, so what it loads stays loaded until `close`.
    """

    capabilities: ClassVar[Capabilities] = Capabilities()

    @abstractmethod
    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        """Yield each request once, with its reply, in any order. Kinds and tasks come mixed.

        One request's failure is a reply with an `error`. Raise `EvalError` for what would fail
        them all. When the iterator is closed early, stop the work.
        """

    def stream_resumably(
        self, requests: Sequence[Request], pending: PendingWork
    ) -> Iterator[tuple[Request, Reply]]:
        """As `stream`, for a run's own requests. A check of the model calls `stream` itself."""
        return self.stream(requests)

    def identity(self) -> Mapping[str, Any] | None:
        """All that decides this model's replies (weights, precision, address), as JSON.

        Saved replies are reused only under an equal identity, and never under None. Leave out
        secrets, and settings that change only the pace.
        """
        return None

    def would_correct(self, request: Request, reply: Reply) -> bool:
        """Whether a correction that is on might change a reply that was saved without it."""
        own = corrections_of(self)
        return own is not None and not set(reply.caveats).isdisjoint(own.names("model"))

    def is_reusable(self, request: Request, reply: Reply) -> bool:
        """False if a saved reply has this request's key, but was given under other limits."""
        return True

    def room_to_reason(self, generation: Generation) -> int:
        """The tokens that a reply may be billed for beyond its budget, if the model reasons."""
        return 0

    def is_pinned(self) -> bool:
        """Whether the model's name is one that its provider never gives to other weights."""
        return False

    def render_chat(self, chat: Chat, *, template: str | None, now: datetime) -> Prompt:
        """The prompt to send for a chat: its text, or itself if the model takes messages.

        `template` names one of several chat templates, and `now` is the date that it may show.
        """
        messages = [message.as_dict() for message in chat]
        try:
            return self.apply_chat_template(messages, chat[-1].role != "assistant")
        except NotImplementedError as error:
            raise UsageError(
                f"The model can't take a chat: {error}. Prompts are chats under "
                "--apply_chat_template, and where the data has conversations or system prompts."
            ) from error

    def render_with_tools(
        self, chat: Chat, tools: Sequence[Tool], *, template: str | None, now: datetime
    ) -> Prompt:
        """As `render_chat`, for a request that offers tools. Its reply then has the calls."""
        raise UsageError(
            f"{type(self).__name__} can't offer a model tools. Use a chat API, hf, vllm or sglang."
        )

    def check_requests(self, requests: Sequence[Request]) -> None:
        """Raise `UsageError` if any of these can never be answered."""

    def check_credentials(self) -> None:
        """Raise `UsageError` if a key that every request needs is missing."""

    def effective_generation(self, generation: Generation) -> Mapping[str, Any]:
        """The settings that would really be used, with any that the model adds or drops."""
        return {
            "until": list(generation.stops),
            "max_gen_toks": generation.max_tokens or "auto",
            "do_sample": generation.do_sample,
            "temperature": generation.temperature,
            **generation.extra,
        }

    def count_tokens(self, requests: Sequence[Request]) -> list[int] | None:
        """Each request's input tokens without its images, or None without a tokenizer."""
        return None

    def most_image_tokens(self, image: EncodedImage) -> int:
        """An upper bound. Some models enlarge a small image, and some never shrink a large one."""
        patches = (image.width // _SMALLEST_PATCH + 1) * (image.height // _SMALLEST_PATCH + 1)
        return max(_MOST_IMAGE_TOKENS, patches)

    def cost(
        self, tokens_in: int, tokens_out: int, cached: int = 0, written: int = 0
    ) -> float | None:
        """One request's price in US dollars, or None where it is unknown.

        Of the tokens in, so many were read from the provider's cache, and so many written to it.
        """
        return None

    @property
    def price_share(self) -> float:
        """The share of `cost` that is billed for the replies of `stream_resumably`."""
        return 1.0

    def keeps_budget(self) -> bool:
        """Whether it reserves each of its calls in `active_budget()`. If not, the run does."""
        return False

    def get_model_info(self) -> Mapping[str, Any]:
        """Additions to `config` in the results, such as upstream's `model_dtype`."""
        return {}

    def get_tokenizer_info(self) -> Mapping[str, Any]:
        """Additions to the top level of the results, such as upstream's `max_length`."""
        return {}

    def get_execution_info(self) -> Mapping[str, Any]:
        """How the requests so far were run: the path taken, positions computed, concurrency."""
        return {}

    def close(self) -> None:
        """Free devices and processes. A later `stream` takes them again."""

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        return self._answer_in_order("loglikelihood", requests)

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        return self._answer_in_order("loglikelihood_rolling", requests)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return self._answer_in_order("generate_until", requests)

    def _answer_in_order(self, kind: RequestKind, instances: list[Instance]) -> list[Any]:
        requests = [_as_request(kind, instance, i) for i, instance in enumerate(instances)]
        refuse_unseen_images(self, {request.id.task for request in requests if request.images})
        self.check_requests(requests)
        values = {}
        for request, reply in self.stream(requests):
            if reply.failure is not None:
                raise EvalError(reply.failure)
            values[request] = reply.value
        return [values[request] for request in requests]


class Channel(ABC, Generic[Asked]):
    """A way to send requests while others are in flight. One thread uses it, and never waits."""

    @abstractmethod
    def send(self, requests: Mapping[Asked, Priority]) -> None: ...

    @abstractmethod
    def receive(self) -> Iterator[tuple[Asked, Reply]]:
        """The replies that have arrived. Then it raises any error that has stopped the work."""

    @abstractmethod
    def close(self) -> None:
        """Send no more, and wait briefly for the replies in flight, which are paid for."""


class ConcurrentBackend(Backend):
    """A model that takes new requests while others are in flight."""

    @abstractmethod
    def connect(self, wake: Wake) -> Channel[Request]:
        """After the channel's `close`, its `receive` gives the last replies."""

    @property
    def is_concurrent(self) -> bool:
        """False for a subclass with its own `stream`, which a channel would go around."""
        owner = next(each for each in type(self).__mro__ if "connect" in vars(each))
        return getattr(self.stream, "__func__", None) is vars(owner).get("stream")


def refuse_unseen_images(model: LM | type[LM], tasks: Collection[str]) -> None:
    """`tasks` are those that have images."""
    if tasks and not capabilities_of(model).images:
        name = (model if isinstance(model, type) else type(model)).__name__
        raise UsageError(
            f"{name} takes no images, and {', '.join(tasks) or 'a request'} has some. Use "
            "hf-multimodal, vllm-vlm, a chat API, or a model whose class sets MULTIMODAL = True."
        )


def _as_request(kind: RequestKind, instance: Instance, position: int) -> Request:
    request_id = RequestId(instance.task_name or "", instance.doc_id or 0, position)
    extras = instance.args[2] if len(instance.args) > 2 else {}
    if unknown := extras.keys() - {"visual"}:
        raise UsageError(f"A request's third argument holds `visual`, not {min(unknown)!r}.")
    images = tuple(read_image(bytes_of(image)) for image in extras.get("visual") or ())
    request = partial(Request, request_id, kind, instance.args[0], images=images)
    if kind != "generate_until":
        return request(instance.args[1] if kind == "loglikelihood" else "")
    generation = Generation.from_kwargs(
        instance.args[1], getattr(instance, "has_tasks_budget", False)
    )
    seed = request_seed(drawn_seed(), request_id) if generation.may_sample else 0
    return request(generation=generation, seed=seed)
