"""Models as judges. This file has what a judge is shown of a document, and of a reply or episode.

`rubrics` makes a prompt of that, `panel` asks the judges, `verdicts` parses their replies, and
`figures` and `labels` turn the verdicts into scores.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, NamedTuple

from lm_eval.config.task import USER_OPENS
from lm_eval.core.records import IMAGE_MARKER, Chat, Episode, Message, Reply
from lm_eval.data.conversations import read_list
from lm_eval.data.logs import LOGGED_KEY
from lm_eval.task.adaptation import JointFormat
from lm_eval.task.reader import AnswerKey, DocField, last_user_turn
from lm_eval.task.sample import Sample
from lm_eval.task.task import Task

PLACEHOLDER = "[the candidate's reply]"
_UNSEEN_IMAGE = "\n[an image, not shown here]\n"


class JudgeInput(NamedTuple):
    """The document as a judge sees it, without the run's shots, chat template or options."""

    question: str
    reference: str = ""
    history: str = ""  # the turns before the question, each followed by a blank line
    instructions: str = ""
    doc: Mapping[str, Any] = {}  # for an episode, with `episode` and perhaps `turn`
    retrieved: str = ""  # the context that came with the reply
    is_transcript: bool = False  # the response is more than one plain turn

    def with_context(self) -> "JudgeInput":
        """The input with a retrieved context: the reply's, or else the column's, moved there."""
        if self.retrieved or not (column := context_of(self.doc.get("context"))):
            return self
        question = self.question.removeprefix(f"{column}\n").lstrip("\n") or self.question
        return self._replace(question=question, retrieved=column)


class ResponseToGrade(NamedTuple):
    given: JudgeInput
    response: str
    turn: int | None = None  # counted from 1, where turns are graded apart


def to_grade(
    task: Task, sample: Sample, reply: Reply, text: str, per_turn: bool
) -> list[ResponseToGrade]:
    """The whole of a reply, or each of its turns. `text` is what the filters left of it."""
    episode, doc = _as_episode(task, sample, reply, text), sample.doc
    instructions = str(task.description(doc) or "").strip()
    reference, retrieved = reference_of(task, sample.key), context_of(reply.context)

    def between(start: int, end: int, turn: int | None = None) -> ResponseToGrade:
        *history, question = episode.messages[:start]
        said, columns = episode.messages[start:end], dict[str, Any]({"turn": turn} if turn else {})
        if task.config.has_episodes:
            columns["episode"] = replace(episode, messages=episode.messages[:end])
        is_blank = not any(m.calls or m.content.strip() for m in said if m.role == "assistant")
        is_transcript = not is_blank and (len(said) > 1 or bool(said[0].calls))
        response = transcript(said) if is_transcript else said[0].content if said else ""
        shown = question.content, reference, _history(tuple(history)), instructions
        given = JudgeInput(*shown, doc | columns, retrieved, is_transcript)
        return ResponseToGrade(given, response, turn)

    messages, opening = episode.messages, episode.opening
    if not per_turn:
        return [between(opening, len(messages))]
    # The turn with which a simulated user ends the episode asks for no reply.
    end = len(messages) - (episode.ending == "user")
    starts = [i + 1 for i in range(opening - 1, end) if messages[i].role == "user"]
    ends = [*(start - 1 for start in starts[1:]), end]
    return [between(*span, turn) for turn, span in enumerate(zip(starts, ends, strict=True), 1)]


def placeholder_reply(task: Task, sample: Sample) -> Reply:
    """A stand-in for a reply that is yet to come, with every turn of a scripted user."""
    if not (task.config.user and task.config.user.turns):
        return Reply(PLACEHOLDER, context=logged_context(sample.doc))
    messages = [Message("assistant", PLACEHOLDER)]
    script = DocField(task.config.user.turns, task.reader.first, task.source, ("user", "turns"))
    for turn in read_list(script(sample.doc)) or ():
        messages += [Message("user", turn), Message("assistant", PLACEHOLDER)]
    return Reply(PLACEHOLDER, episode=Episode(tuple(messages), 0, "reply"))


def reference_of(task: Task, key: AnswerKey) -> str:
    # A task without references, such as IFEval, has a number here as a placeholder.
    if isinstance(task.config.doc_to_target, int) and not key.choices:
        return ""
    choices = key.choices or ()
    if isinstance(task.format, JointFormat):  # the reply is a letter
        choices = list(map("{}. {}".format, ascii_uppercase, choices))
    target = [choices[gold] for gold in key.golds] if choices and key.golds else key.target
    targets = target if isinstance(target, list) else [target]
    texts = [str(item) for item in targets if item is not None and str(item).strip()]
    return "\n- ".join(["Any one of these:", *texts]) if len(texts) > 1 else "".join(texts)


def logged_context(doc: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple((doc.get(LOGGED_KEY) or {}).get("context", ()))


def context_of(passages: Any) -> str:
    items = passages if isinstance(passages, list | tuple) else [passages]
    return "\n\n".join(str(item) for item in items if item is not None and str(item).strip())


def _as_episode(task: Task, sample: Sample, reply: Reply, text: str) -> Episode:
    """The document's own opening and the reply, without reasoning or anything the run added."""
    doc, user = sample.doc, task.config.user
    history, question = task.history(doc), task.reader.question(doc)
    if isinstance(task.format, JointFormat):  # with the options that it lists
        question = task.format.endings(doc, sample.key)[0].question
    if task.config.doc_to_image:
        question = question.replace(IMAGE_MARKER, _UNSEEN_IMAGE)
    held = reply.episode or Episode((Message("assistant", text, reply.tool_calls),), 0, "reply")
    if question == USER_OPENS and user and held.opening:
        history += (Message("assistant", user.greeting),) if user.greeting else ()
        question = held.messages[held.opening - 1].content
    # In a log, the calls that led to the reply stand between it and the question.
    chat = task.reader.conversation(doc)
    logged = chat[last_user_turn(chat) + 1 :] if chat else ()
    logged = logged if any(m.calls or m.role == "tool" for m in logged) else ()
    said = list(held.messages[held.opening :])
    if own := [i for i, message in enumerate(said) if message.role == "assistant"]:
        said[own[-1]] = said[own[-1]]._replace(content=text)
    messages = tuple(Message(*m[:4]) for m in (*history, Message("user", question), *logged, *said))
    return Episode(messages, len(history) + 1, held.ending, held.outcome, reply=text)


def _history(chat: Chat) -> str:
    if any(message.calls for message in chat):
        return f"{transcript(chat)}\n\n"
    return "".join(f"{turn.role.upper()}: {turn.content}\n\n" for turn in chat)


def transcript(chat: Chat) -> str:
    """A chat with each part fenced, so that a model can't forge a tool's or a user's turn."""
    parts = []
    for role, content, calls, *_ in chat:
        if content.strip() or not calls:
            parts.append(fenced("tool_result" if role == "tool" else role, content))
        parts += (fenced("tool_call", f"{call.name} {call.arguments}".strip()) for call in calls)
    return "\n".join(parts)


def fenced(name: str, text: str) -> str:
    """Put text between tags that it can't close, so that it can't pass for instructions."""
    tag = f"{name}-{unguessable_mark(text)}"
    return f"<{tag}>\n{text}\n</{tag}>"


def unguessable_mark(text: str) -> str:
    """A short mark that depends on the text alone, and is nowhere in it."""
    mark, folded = text, text.casefold()
    while mark == text or mark in folded:
        mark = hashlib.sha256(mark.encode("utf-8", "surrogatepass")).hexdigest()[:6]
    return mark
