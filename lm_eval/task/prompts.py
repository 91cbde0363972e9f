"""The parts of a prompt, how a task's keys fill them, and how they join into text or a chat."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from lm_eval.config.run import RunConfig
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count
from lm_eval.core.records import (
    IMAGE_MARKER,
    Chat,
    Doc,
    EncodedImage,
    Generation,
    Message,
    Prompt,
    RequestKind,
)
from lm_eval.scoring.metrics import metric_name
from lm_eval.task.reader import AnswerKey, DocReader, last_user_turn

_SINGLE_SPACE = "single_space"
_TWO_SPACES = "two_spaces"


@dataclass(frozen=True, slots=True)
class PromptStyle:
    system_instruction: str | None = None
    chat: bool = False
    multiturn: bool = True  # in a chat, each shot is a pair of turns
    fewshot_seed: int | None = 1234


class Query(NamedTuple):
    """A request, before it has an id and repeats."""

    kind: RequestKind
    prompt: Prompt
    continuation: str = ""
    generation: Generation | None = None


class Question(NamedTuple):
    """Everything that a model is asked about one document."""

    key: AnswerKey
    queries: Sequence[Query]
    caveats: Sequence[str] = ()
    images: tuple[EncodedImage, ...] = ()


class Exchange(NamedTuple):
    """A question, and as much of its answer as the prompt shows."""

    question: str
    gap: str = ""
    answer: str = ""
    ending: str = ""
    images: tuple[EncodedImage, ...] = ()


def is_chat(config: TaskConfig, run: RunConfig) -> bool:
    asks_for_one = run.apply_chat_template or config.requires_chat or config.doc_to_messages
    return bool(asks_for_one or config.has_episodes)


class PromptFormat:
    """The format that a task file's `output_type` and `doc_to_*` keys describe."""

    def __init__(self, reader: DocReader) -> None:
        config, shots = reader.config, reader.config.fewshot_config
        self.reader, self.config = reader, config
        self.shot_delimiters = [
            getattr(config if getattr(shots, key) is None else shots, key)
            for key in ("target_delimiter", "fewshot_delimiter")
        ]
        self._asks_unconditional = "acc_mutual_info" in map(metric_name, config.metric_list or ())
        self._drops_second_space = config.corrections.on(_SINGLE_SPACE)
        self._generations: dict[str, Generation] = {}

    @cached_property
    def generation(self) -> Generation:
        with self.reader.source.blame("generation_kwargs"):
            return Generation.from_kwargs(
                self.config.generation_kwargs or {}, self.config._has_own_budget
            )

    def opening(self, doc: Doc, style: PromptStyle) -> str:
        """The text before the shots, which in a chat is the system turn."""
        config, own = self.config, self.reader.description(doc) or ""
        if style.chat and config.adaptation:
            own = join_unless_spaced(config.adaptation.chat_instruction, "\n\n", own)
        return join_unless_spaced(style.system_instruction or "", config.fewshot_delimiter, own)

    def example(self, doc: Doc) -> Exchange:
        """The document as a shot."""
        reader = self.reader.for_shots
        parts = reader.question(doc), reader.prefix(doc), reader.answer(doc)
        return worked_exchange(*parts, *self.shot_delimiters)

    def endings(self, doc: Doc, key: AnswerKey) -> list[Exchange]:
        """How the prompt ends: in one way, or in one for each choice."""
        if self.config.output_type == "loglikelihood_rolling":
            return []
        prefix = self.reader.prefix(doc)
        if self.reader.choices_are_contexts:
            return [open_exchange(choice, prefix, "") for choice in key.choices or ()]
        return [open_exchange(self.reader.question(doc), prefix, self.config.target_delimiter)]

    def queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        """The document's requests, given the assembled prompt for each of its endings."""
        config = self.config
        if config.doc_to_requests:
            with self.reader.source.blame("doc_to_requests"):
                wanted = config.doc_to_requests(doc, contexts[0])
                return [self.custom_query(kind, contexts[0], *rest) for kind, *rest in wanted]
        match config.output_type:
            case "generate_until":
                return [Query("generate_until", contexts[0], "", self.generation)]
            case "loglikelihood":
                return [Query("loglikelihood", contexts[0], str(key.target))]
            case "loglikelihood_rolling":
                return [Query("loglikelihood_rolling", str(key.target))]
        # In a chat the answer opens its turn, unless opening words come before it.
        follows_text = not style.chat or (config.gen_prefix or " ")[-1].strip()
        delimiter = config.target_delimiter if follows_text else ""
        choices = [delimiter + choice for choice in key.choices or ()]
        if self.reader.choices_are_contexts:
            queries = [Query("loglikelihood", c, f"{delimiter}{key.target}") for c in contexts]
        else:
            queries = [Query("loglikelihood", contexts[0], choice) for choice in choices]
        if self._asks_unconditional:
            queries += [Query("loglikelihood", "", choice) for choice in choices]
        return queries

    def custom_query(self, kind: str, context: Prompt, detail: Any, more: str = "") -> Query:
        """A request that the task's own code made. `detail` is a continuation, or settings."""
        context = continued(context, more)
        if kind == "loglikelihood":
            return Query("loglikelihood", context, detail)
        if kind != "generate_until":
            raise ValueError(f"a request is generate_until or loglikelihood, not {kind!r}")
        if repr(detail) not in self._generations:
            self._generations[repr(detail)] = Generation.from_kwargs(
                detail, self.config._has_own_budget
            )
        return Query("generate_until", context, "", self._generations[repr(detail)])

    def with_single_spaces(
        self, queries: list[Query], shots: Sequence[Exchange]
    ) -> tuple[list[Query], list[str]]:
        """The queries without a doubled space that the shots don't show, and caveats about it."""
        if not any(map(_has_two_spaces, queries)) or any(map(_shows_two_spaces, shots)):
            return queries, []
        config = self.config
        is_delimited = config.output_type == "multiple_choice" and not config.doc_to_requests
        # Only the delimiter's space is ours to drop. A target's own may be its indentation.
        if not (is_delimited and config.target_delimiter == " "):
            return queries, [_TWO_SPACES]
        if self._drops_second_space:
            queries = [
                q._replace(continuation=q.continuation[1:]) if _has_two_spaces(q) else q
                for q in queries
            ]
        return queries, [_SINGLE_SPACE]


def open_exchange(question: str, prefix: str, delimiter: str) -> Exchange:
    """A question whose answer is to come, after its opening words if there are any."""
    return Exchange(question, _gap(question, delimiter, prefix) if prefix else "", prefix)


def worked_exchange(
    question: str, prefix: str, answer: str, delimiter: str, ending: str
) -> Exchange:
    if not answer:
        return open_exchange(question, prefix, delimiter)
    gap = _gap(question, delimiter, prefix) if prefix else delimiter
    return Exchange(question, gap, join_unless_spaced(prefix, " ", answer), ending)


def join_unless_spaced(left: str, delimiter: str, right: str) -> str:
    return left + _gap(left, delimiter, right) + right if left and right else left or right


def assemble(system: str, shots: Sequence[Exchange], last: Exchange, style: PromptStyle) -> Prompt:
    if not style.chat:
        return system + _as_text([*shots, last])
    if not style.multiturn:
        shots, last = [], last._replace(question=_as_text(shots) + last.question)
    return _as_chat(system, [*shots, last])


def with_first_shots(prompt: Prompt, shots: Sequence[Exchange], count: int) -> Prompt:
    """A prompt that was assembled with `shots`, as it would be with only the first `count`."""
    whole, kept = _as_text(shots), _as_text(shots[:count])
    if isinstance(prompt, str):
        return prompt.replace(whole, kept, 1)
    start, turns = int(prompt[0].role == "system"), _as_chat("", shots)
    end = start + len(turns)
    if prompt[start:end] == turns:
        return (*prompt[:start], *_as_chat("", shots[:count]), *prompt[end:])
    asked = prompt[start]._replace(content=prompt[start].content.replace(whole, kept, 1))
    return (*prompt[:start], asked, *prompt[start + 1 :])


def continued(prompt: Prompt, text: str) -> Prompt:
    if isinstance(prompt, str):
        return prompt + text
    return (*prompt[:-1], prompt[-1]._replace(content=prompt[-1].content + text))


def in_conversation(chat: Chat, asked: Prompt, delimiter: str) -> Chat:
    """Puts an assembled question in the place of the last user turn of a document's `chat`."""
    assert not isinstance(asked, str)
    ours, theirs = last_user_turn(asked), last_user_turn(chat)
    system, history = asked[:ours], chat[:theirs]
    # Many chat templates take only one system turn.
    if system and history and history[0].role == "system":
        both = join_unless_spaced(system[0].content, delimiter, history[0].content)
        system, history = (Message("system", both),), history[1:]
    prefix = () if chat[-1].role == "assistant" else asked[ours + 1 :]
    return (*system, *history, asked[ours], *chat[theirs + 1 :], *prefix)


def with_images(
    exchange: Exchange, images: tuple[EncodedImage, ...], system: str, holder: str
) -> Exchange:
    """If the text has no markers for its images, they open the question."""
    markers = system.count(IMAGE_MARKER) + _as_text([exchange]).count(IMAGE_MARKER)
    if markers not in (0, len(images)):
        raise UsageError(
            f"{holder} has {count(markers, f'{IMAGE_MARKER} marker')} and "
            f"{count(len(images), 'image')}. Write one marker for each image, or none at all."
        )
    missing = IMAGE_MARKER * (len(images) - markers)
    return exchange._replace(question=missing + exchange.question, images=images)


def images_in_order(
    system: str, shots: Sequence[Exchange], last: Exchange
) -> tuple[EncodedImage, ...]:
    """The images in the order of their markers: the system text's, the shots', and the rest."""
    early = system.count(IMAGE_MARKER)
    shown = (image for shot in shots for image in shot.images)
    return (*last.images[:early], *shown, *last.images[early:])


def _gap(left: str, delimiter: str, right: str) -> str:
    return "" if left[-1:].isspace() or right[:1].isspace() else delimiter


def _as_text(exchanges: Sequence[Exchange]) -> str:
    return "".join([each.question + each.gap + each.answer + each.ending for each in exchanges])


def _as_chat(system: str, exchanges: Sequence[Exchange]) -> Chat:
    messages = [Message("system", system)] if system else []
    for exchange in exchanges:
        messages.append(Message("user", exchange.question))
        if exchange.answer:
            messages.append(Message("assistant", exchange.answer))
    return tuple(messages)


def _has_two_spaces(query: Query) -> bool:
    return query.prompt[-1:] == " " == query.continuation[:1]


def _shows_two_spaces(shot: Exchange) -> bool:
    return shot.question[-1:] == " " == shot.gap[:1]
