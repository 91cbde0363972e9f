"""The client for a model other than the candidate: a judge, a voter or a writer."""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import LM, Backend, capabilities_of
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import (
    Chat,
    Generation,
    Message,
    Prompt,
    Reply,
    Request,
    RequestId,
    request_seed,
)
from lm_eval.core.secrets import redact, without_secrets
from lm_eval.models import MODELS
from lm_eval.models.generation import split_answer
from lm_eval.models.loading import create_backend
from lm_eval.runner.collect import collect_replies
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.preflight import most_tokens, total_cost
from lm_eval.runner.resume import RunJournal, model_name, open_journal
from lm_eval.runner.same_model import UnknownModelError, Verdict, compare_model

ATTEMPTS = 3
_RETRY_TEMPERATURE = 0.7
TOO_LONG = "the prompt does not fit the model's window"
CUT_OFF = "the reply was cut off by the token budget"


class UnreadableError(ValueError):
    """What a reader raises to say why a reply is of no use."""


@dataclass(frozen=True, slots=True)
class ParsedRequest:
    chat: Chat
    # From the reply's text to a value. None, or a ValueError, means that it is unreadable.
    read: Callable[[str], Any] = str
    reminder: str = "Reply in exactly the form that was asked for."  # what a retry adds
    max_tokens: int = 1024
    temperature: float = 0.0
    stops: tuple[str, ...] = ()
    draw: int = 0  # enquiries that are equal, draw included, share one reply
    whole: bool = True  # a reply that was cut off is unreadable


class ParseResult(NamedTuple):
    value: Any  # None with an error
    error: str | None
    replies: tuple[Reply, ...]  # of each attempt


class Attempt(NamedTuple):
    """All that decides one attempt's reply."""

    chat: Chat
    max_tokens: int
    temperature: float
    stops: tuple[str, ...]
    draw: int


def worded(enquiry: ParsedRequest, earlier: Sequence[Reply]) -> Attempt:
    """A greedy model would repeat itself, so no attempt is like the one before.

    The second lets the model finish what it began. The third starts again, and samples.
    """
    chat, temperature = enquiry.chat, enquiry.temperature
    begun = str(earlier[0].value or "").strip() if len(earlier) == 1 else ""
    if begun:
        chat = (*chat, Message("assistant", begun), Message("user", enquiry.reminder))
    elif earlier:
        chat = (*chat[:-1], Message(chat[-1].role, f"{chat[-1].content}\n\n{enquiry.reminder}"))
    if len(earlier) > 1:
        temperature = temperature or _RETRY_TEMPERATURE
    draw = enquiry.draw * ATTEMPTS + len(earlier)
    return Attempt(chat, enquiry.max_tokens, temperature, enquiry.stops, draw)


def parse_replies(enquiry: ParsedRequest, replies: Sequence[Reply]) -> ParseResult:
    """What the last of these attempts came to."""
    try:
        return ParseResult(_value(enquiry, replies[-1]), None, tuple(replies))
    except UnreadableError as error:
        return ParseResult(None, str(error), tuple(replies))


def _value(enquiry: ParsedRequest, reply: Reply) -> Any:
    if reply.error is not None:
        raise UnreadableError(f"the request failed: {reply.error}")
    if reply.truncated:
        raise UnreadableError(TOO_LONG)
    if reply.unscored:
        raise UnreadableError(reply.unscored)
    if enquiry.whole and reply.finish_reason == "length":
        raise UnreadableError(CUT_OFF)
    try:
        value = enquiry.read(split_answer(str(reply.value or "")).text)
    except UnreadableError:
        raise
    except ValueError:
        value = None
    if value is None:
        is_blocked = reply.finish_reason == "blocked"
        raise UnreadableError(f"the reply was {'blocked' if is_blocked else 'unreadable'}")
    return value


def is_worth_retrying(outcome: ParseResult) -> bool:
    """A backend has retried a failed request already, and no retry makes a prompt shorter."""
    first, last = outcome.replies[0], outcome.replies[-1]
    return outcome.error is not None and last.error is None and not first.truncated


log = logging.getLogger(__name__)

_SHARED_OPTIONS = (
    "fresh",
    "resume",
    "allow_mixed_models",
    "use_cache",
    "seed",
    "device",
    "dry_run",
)
_ADVICE_FOR_A_JUDGE = {
    "--model_args": "--judge_args",
    "--model ": "--judge ",
    "--gen_kwargs or extra_body": "extra_body",
    "--gen_kwargs": "--judge_args",
    "--trust_remote_code": "trust_remote_code=true in --judge_args",
}
_ADVICE = {"judge": _ADVICE_FOR_A_JUDGE, "model": {"--fresh": "a new --output_path"}}


class Bound(NamedTuple):
    requests: int
    tokens_in: int
    tokens_out: int
    cost: float | None


class ModelClient:
    """Use it in a `with`. Its replies stay journalled unless `finished` is set by the end.

    `job` is any JSON that tells this piece of work from others that could be unfinished too.
    Of `run`, only the options that models share count, such as `fresh`. A `max_gen_toks` among
    the arguments beats every enquiry's own budget.
    """

    def __init__(
        self,
        backend: str,
        arguments: Mapping[str, Any],
        *,
        job: Any,
        role: str = "judge",
        run: RunConfig | None = None,
    ) -> None:
        self.backend, self.arguments = backend, without_secrets(arguments)
        self.name, self.role = model_name(backend, arguments), role
        self.finished = False
        self._job, self._stack = [role, job], ExitStack()
        self._replies: list[Reply] = []
        self._reused = 0
        given = dict(arguments)
        budget = given.pop("max_gen_toks", None)
        run = run or RunConfig()
        kept = {name: getattr(run, name) for name in _SHARED_OPTIONS}
        self._run = RunConfig().model_copy(update={**kept, "model": backend, "model_args": given})
        with self._blamed():
            self._budget = budget if budget is None else _read_budget(budget)
            self._class = _backend_class(backend)
            # Any other kind of model may load its weights in its constructor.
            self._is_weightless = issubclass(self._class, Backend)
            self._model = create_backend(self._class, self._run) if self._is_weightless else None

    def __enter__(self) -> "ModelClient":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            if "_attempt" in vars(self):
                self._attempt.finished = self.finished
            self.release()

    def identity(self) -> Mapping[str, Any] | None:
        """What is known without loading weights; see `Backend.identity`."""
        return self._model.identity() if self._model and self._is_weightless else None

    def check(self, enquiries: Sequence[ParsedRequest]) -> None:
        """Raises `UsageError` for what is sure to fail. Nothing is loaded or sent."""
        if self._model and enquiries:
            with self._blamed():
                if not self._run.dry_run:
                    self._model.check_credentials()
                wordings = [self._worded(enquiry, ()) for enquiry in enquiries]
                self._model.check_requests([self._request(w, datetime.now()) for w in wordings])

    def try_out(self, max_tokens: int) -> None:
        """Only a request shows that a server is there, has the model and takes its settings."""
        if not capabilities_of(self._class).is_api:
            return
        wording = self._worded(
            ParsedRequest((Message("user", "Say OK."),), max_tokens=max_tokens), ()
        )
        with self._blamed():
            [(_, reply)] = self._loaded().stream([self._request(wording, datetime.now())])
            if reply.error is not None:
                raise EvalError(f"A trial request failed: {redact(reply.error)}")

    def bound(
        self, enquiries: Sequence[ParsedRequest], attempts: int = ATTEMPTS, unseen_tokens: int = 0
    ) -> Bound:
        """The most that `ask` could use. Each prompt is yet to gain `unseen_tokens`."""
        tokens = []
        for enquiry in enquiries:
            chat, budget, *_ = self._worded(enquiry, ())
            again = (*chat, Message("assistant", ""), Message("user", enquiry.reminder))
            first, later = (
                most_tokens(Request(RequestId("", 0), "generate_until", prompt)) + unseen_tokens
                for prompt in (chat, again)
            )
            tokens += [(first, budget), (later + budget, budget), (later, budget)][:attempts]
        cost = total_cost(self._model, tokens) if self._model else None
        return Bound(len(tokens), sum(t[0] for t in tokens), sum(t[1] for t in tokens), cost)

    def ask(
        self,
        enquiries: Sequence[ParsedRequest],
        *,
        attempts: int = ATTEMPTS,
        keep_unreadable: bool = False,
    ) -> list[ParseResult]:
        """An outcome for each, in order. One that fails has an error; `EvalError` is for all.

        A rerun asks again for what stayed unreadable. With `keep_unreadable` it gets the same
        outcome instead, which work that builds on earlier outcomes needs in order to resume.
        """
        outcomes = [ParseResult(None, None, ())] * len(enquiries)
        asked: list[list[Request]] = [[] for _ in enquiries]
        pending = list(range(len(enquiries)))
        for attempt in range(min(attempts, ATTEMPTS)):
            if not pending:
                break
            if attempt:
                log.info("Asking %s again: %s unreadable.", self, f"{len(pending):,}")
            wordings = {i: self._worded(enquiries[i], outcomes[i].replies) for i in pending}
            answers = self._collect(list(dict.fromkeys(wordings.values())))
            for i, wording in wordings.items():
                request, reply = answers[wording]
                asked[i].append(request)
                outcomes[i] = parse_replies(enquiries[i], [*outcomes[i].replies, reply])
            pending = [i for i in pending if is_worth_retrying(outcomes[i])]
        if pending and not keep_unreadable and self._attempt.journal:
            self._attempt.journal.forget([request for i in pending for request in asked[i]])
        return outcomes

    def is_still(self, earlier: Iterable[tuple[ParsedRequest, Reply]]) -> bool:
        """Whether it is still the model that gave these first replies in another run."""
        if not capabilities_of(self._class).is_api or self._run.allow_mixed_models:
            return True
        with self._blamed():
            now = self._attempt.started
            replies = {self._request(self._worded(e, ()), now): reply for e, reply in earlier}
            verdict, evidence = compare_model(self._loaded(), replies)
            if verdict is Verdict.UNKNOWN and not self._run.resume:
                raise UnknownModelError.of(len(replies), evidence)
        if verdict is Verdict.OTHER:
            log.warning("The server of %s has another model than before: %s.", self, evidence)
        return verdict is not Verdict.OTHER

    def release(self) -> None:
        """Free the model's memory. A later `ask` loads it again."""
        if self._model:
            self._model.close()
        if self._model and not self._is_weightless:
            self._model = None
            gc.collect()

    def usage(self) -> dict[str, Any]:
        """Of every reply so far, with those that an earlier attempt at the job paid for."""
        return {**self.usage_of(self._replies), "reused_requests": self._reused}

    def usage_of(self, replies: Sequence[Reply]) -> dict[str, Any]:
        answered = [reply for reply in replies if reply.error is None]
        tokens = [(r.tokens_in, r.tokens_out or 0) for r in answered if r.tokens_in is not None]
        # A blocked request has no bill. Any other gap would make a total too low.
        is_counted = all(r.tokens_in is not None or r.finish_reason == "blocked" for r in answered)
        return {
            "requests": len(replies),
            "failed_requests": len(replies) - len(answered),
            "tokens_in": sum(pair[0] for pair in tokens) if is_counted else None,
            "tokens_out": sum(pair[1] for pair in tokens) if is_counted else None,
            "cost_usd": total_cost(self._model, tokens) if is_counted and self._model else None,
            "served_models": sorted({r.served_model for r in answered if r.served_model}),
        }

    def __str__(self) -> str:
        return f"the {self.role} {self.name}"

    def _collect(self, wordings: Sequence[Attempt]) -> dict[Attempt, tuple[Request, Reply]]:
        with self._blamed():
            attempt, model = self._attempt, self._loaded()
            requests = [self._request(wording, attempt.started) for wording in wordings]
            model.check_requests(requests)
            collected = collect_replies(model, requests, attempt)
        self._replies += collected.replies.values()
        self._reused += len(collected.reused)
        return {w: (r, collected.replies[r]) for w, r in zip(wordings, requests, strict=True)}

    def _loaded(self) -> Backend:
        self._model = self._model or create_backend(self._class, self._run)
        return self._model

    @cached_property
    def _attempt(self) -> RunJournal:
        journal = open_journal(self._loaded().identity(), self._job, self._run, whose=str(self))
        return self._stack.enter_context(journal)

    def _worded(self, enquiry: ParsedRequest, earlier: Sequence[Reply]) -> Attempt:
        return worded(replace(enquiry, max_tokens=self._budget or enquiry.max_tokens), earlier)

    def _request(self, wording: Attempt, now: datetime) -> Request:
        # Named by its content, so that neither its seed nor its saved reply depends on order.
        name = RequestId(self.role, int(fingerprint(wording.chat)[:12], 16), draw=wording.draw)
        generation = _generation(wording.max_tokens, wording.temperature, wording.stops)
        seed = request_seed(self._run.seed.torch or 0, name)
        return Request(
            name, "generate_until", self._prompt(wording.chat, now), "", generation, seed
        )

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
            log.warning(
                "The %s %s has no chat template, so it gets plain text.", self.role, self.name
            )
            return False
        return True

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """A backend's messages would otherwise seem to be about the candidate."""
        try:
            yield
        except EvalError as error:
            cause = str(error)
            for advice, own in _ADVICE.get(self.role, {}).items():
                cause = cause.replace(advice, own)
            kind = UsageError if isinstance(error, UsageError) else EvalError
            raise kind(f"The {self.role} {self.name}: {cause}") from error


def _backend_class(name: str) -> type[LM]:
    try:
        MODELS.check(name)
    except UsageError as error:
        raise UsageError(
            f"{error} Name a backend, such as openai-chat-completions or hf, and give it the "
            "model as an argument: model=NAME or pretrained=NAME."
        ) from error
    return MODELS.get(name)


def _read_budget(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise UsageError(f"max_gen_toks must be a positive whole number, not {value!r}.")
    return value


@cache
def _generation(max_tokens: int, temperature: float, stops: tuple[str, ...]) -> Generation:
    sampling = {"do_sample": temperature > 0, "temperature": temperature}
    return Generation.from_kwargs({"until": list(stops), "max_gen_toks": max_tokens, **sampling})
