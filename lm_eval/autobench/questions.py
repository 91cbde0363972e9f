"""Topics and questions: how they are parsed from the writer's replies, and checked.

The parsers skip whatever is malformed, and never raise. No check here needs a model.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from lm_eval.core.format import printable

_LONGEST_FIELD = 120
_BULLET = re.compile(r"^(?:[-*•#>]+ |\(?\d{1,3}[.)] )?(?:topic ?\d*: )?", re.IGNORECASE)
_LABEL = r"^[-*#> \t]{0,8}(?:\d{1,3}[.)] ?)?\*{0,2}(?:%s) ?\d{0,3}\*{0,2} ?:\*{0,2}"
_QUESTION = re.compile(_LABEL % "Q|Question", re.IGNORECASE | re.MULTILINE)
_ANSWER = re.compile(_LABEL % "A|Answer", re.IGNORECASE | re.MULTILINE)
# A question with a number in place of its label, and an answer on its question's line.
_NUMBERED = re.compile(
    r"^[ \t]*\d{1,3}[.)] (?=[^\n]*\?[*\s]*$)(?![* ]*Q(uestion)? ?\d*\W*:)", re.MULTILINE
)
_RUN_ON = re.compile(r"(?<=\?) (?=(A|Answer): )")
_PROGRAM = re.compile(r"^```(?:python3?|py)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE)

_LONGEST_ANSWER_WORDS = 20
_LONGEST_QUESTION_CHARACTERS = 1500
_SHARED_WORDS_OF_A_REWORDING = 0.6
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese: each character is a word
_TOKEN = re.compile(rf"[{_UNSPACED}]|\d+(?:[.,/:]\d+)*|[^\W\d{_UNSPACED}]+|[^\s.,;:?'\"“”‘’。？]")
_ARTICLES = frozenset({"a", "an", "the"})
_YES_OR_NO = frozenset({("yes",), ("no",), ("true",), ("false",)})
_SOURCE = r"(?:passage|text|excerpt|article|document|paragraph|section|source|context|table|page)"
_POINTS_AT_SOURCE = re.compile(
    rf"\b(?:this|the (?:above|given|provided|preceding)) {_SOURCE}\b"
    rf"|\b(?:according to|based on|in|from|of|does) the {_SOURCE}\b(?! of\b)"
    r"|\b(?:mentioned|described|listed|stated|discussed|shown) (?:above|here|earlier)\b"
    r"|\b(?:is|are|was|were) (?:mentioned|discussed)\b(?! in\b| by\b)"
    r"|\bthe (?:previous|above) (?:question|problem)\b|\bwhich of the following\b[^:]*$",
    re.IGNORECASE,
)
_PRONOUNS = frozenset({"he", "she", "it", "they", "his", "her", "its", "their", "this", "these"})
_WORDS_OF_A_BARE_QUESTION = 7


class Proposal(NamedTuple):
    title: str
    focus: str = ""  # a further requirement on the questions
    language: str = ""

    def __str__(self) -> str:
        return " | ".join(filter(None, self))


class Passage(NamedTuple):
    source: str  # a file's path in its folder, or a page's address
    heading: str
    text: str


class Material(NamedTuple):
    """What a source has on a topic, under the source's own name for it."""

    title: str
    passages: tuple[Passage, ...] = ()  # none where answers are computed
    views: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Topic:
    name: Proposal
    material: Material
    round: int


@dataclass(frozen=True, slots=True, eq=False)
class QuizQuestion:
    topic: Topic
    text: str
    answer: str
    passage: Passage | None = None
    program: str | None = None  # in place of a passage, the Python that printed the answer
    original: tuple[str, str] | None = None  # the text and answer before translation

    @property
    def source(self) -> str:
        return self.passage.source if self.passage else "python"

    @property
    def evidence(self) -> str:
        return self.passage.text if self.passage else self.program or ""


class DropReason(str, Enum):
    """Why a question was dropped, as the report says it."""

    DUPLICATE = "repeats an earlier question"
    GIVES_AWAY = "gives its answer away"
    GUESSABLE = "has a yes-or-no answer"
    NEEDS_SOURCE = "needs the source to make sense"
    TOO_LONG = "is too long, or its answer is"
    UNSUPPORTED = "has an answer that a second look doesn't support"
    NO_OUTPUT = "has a program that printed no answer"
    UNTRANSLATED = "was not translated"


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def read_proposals(reply: str, languages: Sequence[str], *, cut_off: bool) -> list[Proposal]:
    """Lines of `title | focus | language`, in which only the title is needed."""
    lines = [one_line(line) for line in _lines(reply) if line.strip()]
    lines = lines[:-1] if cut_off else lines
    # Around a list, the unmarked lines are chatter.
    listed = [line for line in lines if "|" in line or _BULLET.sub("", line) != line]
    known = {language.casefold(): language for language in languages}
    proposals = []
    for line in listed or lines:
        fields = [_bare(field) for field in _BULLET.sub("", line).strip("| ").split("|")]
        title, _, gloss = fields[0].replace("**", "").partition(": ")
        if len(fields) > 1 or len(fields[0]) < _LONGEST_FIELD // 2:
            title, gloss = fields[0].replace("**", ""), ""  # the colon belongs to the title
        named = [known[field.casefold()] for field in fields[1:] if field.casefold() in known]
        focus = next((field for field in fields[1:] if field.casefold() not in known), gloss)
        is_title = re.search(r"\w", title) and not title.startswith("```") and title[-1] != ":"
        if is_title and len(title) <= _LONGEST_FIELD:
            focus = focus if len(focus) <= _LONGEST_FIELD else ""
            proposals.append(Proposal(title, focus, named[0] if named else ""))
    return proposals


def _lines(reply: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        listed = json.loads(reply.strip().removeprefix("```json").strip("`"))
        if isinstance(listed, list):
            return [item for item in listed if isinstance(item, str)]
    return reply.splitlines()


def _bare(text: str) -> str:
    """The text without emphasis or quotes around all of it."""
    text = text.strip()
    for mark in ("**", '"', "`"):
        if text.count(mark) == 2 and text.startswith(mark) and text.endswith(mark):
            text = text[len(mark) : -len(mark)].strip()
    return text


def read_questions(reply: str, *, cut_off: bool) -> Iterator[tuple[str, str]]:
    """Each `Q:` with its `A:`. Half of an answer would be a wrong one."""
    blocks = _QUESTION.split(_NUMBERED.sub("Q: ", _RUN_ON.sub("\n", reply)))[1:]
    for position, block in enumerate(blocks, 1):
        question, *answers = _ANSWER.split(block)
        if len(answers) != 1:
            continue
        answer, ended, _ = answers[0].lstrip().replace("\r\n", "\n").partition("\n\n")
        if cut_off and position == len(blocks) and not ended:
            continue
        pair = _bare(one_line(question)), _bare(one_line(answer.rstrip().removesuffix("```")))
        if all(pair):
            yield pair


def read_problems(reply: str) -> Iterator[tuple[str, str]]:
    """Each `Q:` with the program that follows it."""
    for block in _QUESTION.split(reply)[1:]:
        if program := _PROGRAM.search(block):
            question = one_line(_ANSWER.split(block[: program.start()])[0])
            if question:
                yield _bare(question), program[1]


def read_program(reply: str) -> str | None:
    program = _PROGRAM.search(reply)
    return program[1] if program else None


def tokens(text: str) -> tuple[str, ...]:
    """The words without case, articles and sentence marks. Signs stay, since -3 is not 3."""
    found = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    return (*(token for token in found[:-1] if token not in _ARTICLES), *found[-1:])


def drop_reason(question: QuizQuestion) -> DropReason | None:
    answer = tokens(question.answer)
    too_long = len(question.answer.split()) > _LONGEST_ANSWER_WORDS
    if too_long or len(question.text + question.answer) > _LONGEST_QUESTION_CHARACTERS:
        return DropReason.TOO_LONG
    if not answer:
        return DropReason.UNSUPPORTED
    if answer in _YES_OR_NO or re.match(r"(?i)(yes|no),", question.answer):
        return DropReason.GUESSABLE
    # That 2 occurs in a problem whose answer is 2 is chance.
    is_chance = question.program is not None and len(question.answer) < 3
    if not is_chance and _contains(tokens(question.text), answer):
        return DropReason.GIVES_AWAY
    if _POINTS_AT_SOURCE.search(question.text) or _names_no_subject(question.text):
        return DropReason.NEEDS_SOURCE
    return None


def _contains(whole: tuple[str, ...], part: tuple[str, ...]) -> bool:
    return any(whole[start : start + len(part)] == part for start in range(len(whole)))


def _names_no_subject(text: str) -> bool:
    """Whether a question has only a pronoun for a subject, as in "When was it founded?"."""
    words = re.findall(r"\w+", text)
    return (
        len(words) <= _WORDS_OF_A_BARE_QUESTION
        and not _PRONOUNS.isdisjoint(words)
        and all(word.isalpha() and word.islower() for word in words[1:])
    )


class DuplicateFilter:
    """The questions so far, to tell a new one from one that is repeated or reworded."""

    def __init__(self) -> None:
        self._texts: set[tuple[str, tuple[str, ...]]] = set()
        self._by_answer: dict[object, list[set[str]]] = defaultdict(list)
        self._by_passage: dict[object, list[tuple[str, ...]]] = defaultdict(list)

    def add(self, question: QuizQuestion) -> bool:
        """Return whether it is new. The same question is new in another language."""
        language, text = question.topic.name.language, tokens(question.text)
        words, answer = set(text), tokens(question.answer)
        wordings = self._by_answer[language, answer]
        facts = self._by_passage[language, question.passage] if question.passage else []
        is_reworded = any(
            len(words & other) >= _SHARED_WORDS_OF_A_REWORDING * len(words | other)
            for other in wordings
        )
        # One passage with one answer is one fact, however it is asked: "1974" or "in 1974".
        is_known = any(_contains(answer, fact) or _contains(fact, answer) for fact in facts)
        if (language, text) in self._texts or is_reworded or is_known:
            return False
        self._texts.add((language, text))
        wordings.append(words)
        facts.append(answer)
        return True
