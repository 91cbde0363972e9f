"""The client for any model other than the candidate, which also parses its replies."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple

from typing_extensions import Self

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, Channel, Priority, Wake, capabilities_of
from lm_eval.core.errors import OUT_OF_BUDGET, EvalError, Flags, OutOfBudgetError, UsageError
from lm_eval.core.notices import notify
from lm_eval.core.records import (
    Chat,
    Generation,
    Message,
    Prompt,
    Reply,
    Request,
    RequestId,
    prompt_key,
    request_seed,
)
from lm_eval.core.secrets import redact, without_secrets
from lm_eval.models import MODELS
from lm_eval.models.generation import split_answer
from lm_eval.models.loading import create_backend
from lm_eval.results.summary import Usage, model_name
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.loop import Ask, JournalledModel, Responder, Steps, is_concurrent, run_documents
from lm_eval.runner.resume import RunJournal, open_journal
from lm_eval.runner.same_model import SameModel, UnknownModelError, compare_model

ATTEMPTS = 3
_RETRY_TEMPERATURE = 0.7
_RUN_OPTIONS = ("fresh", "resume", "allow_mixed_models", "use_cache", "seed", "device", "dry_run")


class UnreadableError(ValueError):
    """A parser raises this to say why a reply can't be used."""


class Attempt(NamedTuple):
    """One try at a request. Equal attempts share one reply."""

    chat: Chat
    max_tokens: int
    temperature: float = 0.0
    stops: tuple[str, ...] = ()
    draw: int = 0


class ParseResult(NamedTuple):
    value: Any  # None with an error
    error: str | None
    replies: tuple[Reply, ...] = ()  # one for each attempt


@dataclass(frozen=True, slots=True)
class ParsedRequest:
    """A chat whose reply is parsed, and asked for again if that fails."""

    chat: Chat
    parse: Callable[[str], Any] = str  # None, or a ValueError, means that the text is unreadable
    reminder: str = "Reply in exactly the form that was asked for."  # what a retry adds
    max_tokens: int = 1024

    def ask(self, model: Responder) -> Steps[ParseResult]:
        """Ask a responder to `Attempt`s until its reply can be read."""
        replies: list[Reply] = []
        for _ in range(ATTEMPTS):
            replies += yield Ask(model, [self.attempt(replies)])
            result = self.result(replies)
            # A backend has retried a failed request already, and no retry makes a prompt shorter.
            if not result.error or replies[-1].error is not None or replies[0].truncated:
                break
        return result

    def attempt(self, earlier: Sequence[Reply] = ()) -> Attempt:
        """A greedy model would repeat itself, so no attempt is like the one before.

        The second lets the model finish what it began. The third starts again, and samples.
        """
        chat = self.chat
        begun = str(earlier[0].value or "").strip() if len(earlier) == 1 else ""
        if begun:
            chat = (*chat, Message("assistant", begun), Message("user", self.reminder))
        elif earlier:
            chat = (*chat[:-1], Message(chat[-1].role, f"{chat[-1].content}\n\n{self.reminder}"))
        temperature = _RETRY_TEMPERATURE if len(earlier) > 1 else 0.0
        return Attempt(chat, self.max_tokens, temperature, draw=len(earlier))

    def result(self, replies: Sequence[Reply]) -> ParseResult:
        """Parse the last of these attempts' replies."""
        try:
            return ParseResult(self._value(replies[-1]), None, tuple(replies))
        except UnreadableError as error:
            return ParseResult(None, str(error), tuple(replies))

    def _value(self, reply: Reply) -> Any:
        if reply.error is not None:
            raise UnreadableError(f"the request failed: {reply.error}")
        if reply.truncated or reply.unscored:
            too_long = "the prompt does not fit the model's window"
            raise UnreadableError(too_long if reply.truncated else reply.unscored)
        if reply.finish_reason == "length":
            raise UnreadableError("the reply was cut off by the token budget")
        try:
            value = self.parse(split_answer(str(reply.value or "")).text)
        except UnreadableError:
            raise
        except ValueError:
            value = None
        if value is None:
            is_blocked = reply.finish_reason == "blocked"
            raise UnreadableError(f"the reply was {'blocked' if is_blocked else 'unreadable'}")
        return value


class ModelClient(Responder):
    """A context manager. Its replies stay in the journal unless `finished` is set by the end.

    `job` is any JSON that tells this piece of work from others that could be unfinished too.
    Of `run`, only the options that models share count, such as `fresh`. A `max_gen_toks` among
    the arguments overrides each request's own budget.
    """

    role = "model"  # what messages call it; also a part of its requests' ids
    flags = Flags()  # those that its backend's messages advise
    is_model = True
    # It is asked between the candidate's steps, whose progress stands for its own.
    takes_turns = False

    def __init__(
        self,
        backend: str,
        arguments: Mapping[str, Any],
        *,
        job: Any,
        run: RunConfig | None = None,
    ) -> None:
        self.backend, self.arguments = backend, without_secrets(arguments)
        self.name = model_name(backend, arguments)
        self.finished = False
        self._job = self._former_job = [self.role, job]
        self._stack, given = ExitStack(), dict(arguments)
        self._budget: int | None = given.pop("max_gen_toks", None)
        kept = {name: getattr(run, name) for name in _RUN_OPTIONS} if run else {}
        self._run = RunConfig().model_copy(update={**kept, "model": backend, "model_args": given})
        with self._named_in_errors():
            if (budget := self._budget) is not None and (type(budget) is not int or budget < 1):
                raise UsageError(f"max_gen_toks must be a positive whole number, not {budget!r}.")
            self._class = _backend_class(backend)
            # Any other kind of model may load its weights in its constructor.
            self._is_weightless = issubclass(self._class, Backend)
            self._model = create_backend(self._class, self._run) if self._is_weightless else None
        self.holds_weights = not capabilities_of(self._class).is_api
        self.usage = Usage(self._model)  # None for a plugin, whose weights it must not keep alive
        self._counted = set[int]()

    @property
    def is_concurrent(self) -> bool:  # type: ignore[override]
        return self.takes_turns and self._is_weightless and is_concurrent(self._loaded())

    def with_job(self, job: Any) -> Self:
        """Rename its job, before it is entered. A journal under the first name is still resumed."""
        self._job = [self.role, job]
        return self

    def __enter__(self) -> Self:
        # Its journal must start over with the run's, even if the run ends before it is asked.
        if self._run.fresh and not self._run.dry_run and self.identity():
            _ = self._journal
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            if "_journal" in vars(self):
                self._journal.finished = self.finished
            self.release()

    def ask(self, request: ParsedRequest) -> Steps[ParseResult]:
        """A request that stays unreadable leaves the journal, so that a rerun asks it again."""
        result = yield from request.ask(self)
        replies, journal = result.replies, self._journal
        if result.error and len(replies) == ATTEMPTS and not replies[-1].error and journal.file:
            attempts = (request.attempt(replies[:n]) for n in range(ATTEMPTS))
            journal.file.forget([self._request(each, journal.started) for each in attempts])
        return result

    def ask_all(self, requests: Iterable[ParsedRequest]) -> list[ParseResult]:
        return run_documents(map(self.ask, requests))

    def respond(self, attempts: Sequence[Attempt]) -> list[Reply]:
        with self._named_in_errors():
            distinct = self._requests(dict.fromkeys(attempts))
            replies = self._journalled().respond(list(distinct))
        by_attempt = dict(zip(distinct.values(), replies, strict=True))
        self._count(by_attempt)
        return [by_attempt[attempt] for attempt in attempts]

    def connect(self, wake: Wake) -> Channel[Attempt]:
        with self._named_in_errors():
            return _AttemptChannel(self, self._journalled().connect(wake))

    def identity(self) -> Mapping[str, Any] | None:
        """What is known without loading weights; see `Backend.identity`."""
        return self._model.identity() if self._model and self._is_weightless else None

    def check(self, requests: Sequence[ParsedRequest]) -> None:
        """Raise `UsageError` for what is sure to fail. Nothing is loaded or sent."""
        if self._model and requests:
            with self._named_in_errors():
                if not self._run.dry_run:
                    self._model.check_credentials()
                now = datetime.now()
                self._model.check_requests([self._request(r.attempt(), now) for r in requests])

    def try_out(self, max_tokens: int) -> None:
        """Only a request shows that a server is there, has the model and takes its settings."""
        if not self.holds_weights:
            attempt = Attempt((Message("user", "Say OK."),), max_tokens)
            with self._named_in_errors():
                [(_, reply)] = self._loaded().stream([self._request(attempt, datetime.now())])
                if reply.error == OUT_OF_BUDGET:
                    raise OutOfBudgetError("The budget doesn't cover even one request.")
                if reply.error is not None:
                    raise EvalError(f"A trial request failed: {redact(reply.error)}")

    def is_same_model(self, earlier: Iterable[tuple[Attempt, Reply]]) -> bool:
        """Whether this is still the model that gave these replies in another run."""
        if self.holds_weights or self._run.allow_mixed_models:
            return True
        with self._named_in_errors():
            replies = {self._request(a, self._journal.started): reply for a, reply in earlier}
            sameness, evidence = compare_model(self._loaded(), replies)
            if sameness is SameModel.UNKNOWN and not self._run.resume:
                raise UnknownModelError.of(len(replies), evidence)
        if sameness is SameModel.OTHER:
            notify("second_model_changed", model=str(self), evidence=evidence)
        return sameness is not SameModel.OTHER

    def release(self) -> None:
        """Free the model's memory. A later `ask` loads it again."""
        if self._model:
            self._model.close()
        if self._model and not self._is_weightless:
            self._model = None
            gc.collect()

    def __str__(self) -> str:
        return f"the {self.role} {self.name}"

    def _loaded(self) -> Backend:
        self._model = self._model or create_backend(self._class, self._run)
        return self._model

    def _journalled(self) -> JournalledModel:
        return JournalledModel(self._loaded(), self._journal, is_quiet=self.takes_turns)

    def _requests(self, attempts: Iterable[Attempt]) -> dict[Request, Attempt]:
        requests = {self._request(each, self._journal.started): each for each in attempts}
        self._loaded().check_requests(list(requests))
        return requests

    def _count(self, replies: Mapping[Attempt, Reply]) -> None:
        """Equal attempts share a reply, which was paid for once, now or in an earlier call."""
        keyed = {hash((a, reply.value, reply.timing)): reply for a, reply in replies.items()}
        self.usage.add([r for key, r in keyed.items() if r.error or key not in self._counted])
        self._counted.update(keyed if self._journal.file else ())

    @cached_property
    def _journal(self) -> RunJournal:
        identity, former = self._loaded().identity(), self._former_job
        journal = open_journal(identity, self._job, self._run, str(self), former_job=former)
        return self._stack.enter_context(journal)

    def _request(self, attempt: Attempt, now: datetime) -> Request:
        chat, max_tokens, temperature, stops, draw = attempt
        # Named by its content, so that neither its seed nor its saved reply depends on order.
        name = RequestId(self.role, int(fingerprint(prompt_key(chat))[:12], 16), draw=draw)
        generation = generation_for(self._budget or max_tokens, temperature, stops)
        seed = request_seed(self._run.seed.torch or 0, name)
        return Request(name, "generate_until", self._prompt(chat, now), "", generation, seed)

    def _prompt(self, chat: Chat, now: datetime) -> Prompt:
        if self.takes_chats:
            return self._loaded().render_chat(chat, template=None, now=now)
        text = "\n\n".join(message.content for message in chat)
        return text if text.endswith(":") else f"{text}\n\n"

    @cached_property
    def takes_chats(self) -> bool:
        try:
            self._loaded().render_chat((Message("user", "?"),), template=None, now=datetime.now())
        except UsageError:
            notify("second_model_without_chat", role=self.role, name=self.name)
            return False
        return True

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        """A backend's messages would otherwise seem to be about the candidate."""
        try:
            with self.flags.applied():
                yield
        except EvalError as error:
            kinds = UsageError, OutOfBudgetError, EvalError
            kind = next(each for each in kinds if isinstance(error, each))
            raise kind(f"The {self.role} {self.name}: {error}") from error


class _AttemptChannel(Channel[Attempt]):
    def __init__(self, client: ModelClient, channel: Channel[Request]) -> None:
        self._client, self._channel = client, channel
        self._in_flight: dict[Request, Attempt] = {}

    def send(self, attempts: Mapping[Attempt, Priority]) -> None:
        with self._client._named_in_errors():
            requests = self._client._requests(attempts)
            self._in_flight |= requests
            self._channel.send({request: attempts[each] for request, each in requests.items()})

    def receive(self) -> Iterator[tuple[Attempt, Reply]]:
        with self._client._named_in_errors():
            replies = {self._in_flight.pop(r): reply for r, reply in self._channel.receive()}
        if replies:
            self._client._count(replies)
        return iter(replies.items())

    def close(self) -> None:
        self._channel.close()


def _backend_class(name: str) -> type[LM]:
    try:
        MODELS.check(name)
    except UsageError as error:
        raise UsageError(
            f"{error} Name a backend, such as openai-chat-completions or hf, and give it the "
            "model as an argument: model=NAME or pretrained=NAME."
        ) from error
    return MODELS.get(name)


@cache
def generation_for(max_tokens: int, temperature: float, stops: tuple[str, ...]) -> Generation:
    sampling = {"do_sample": temperature > 0, "temperature": temperature}
    return Generation.from_kwargs({"until": list(stops), "max_gen_toks": max_tokens, **sampling})
