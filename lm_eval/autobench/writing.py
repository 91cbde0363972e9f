"""Writing questions on a topic: drafting, screening, translating and verifying them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lm_eval.autobench.models import ModelPool, text_of
from lm_eval.autobench.questions import (
    DropReason,
    DuplicateFilter,
    Passage,
    Proposal,
    QuizQuestion,
    Topic,
    drop_reason,
    one_line,
    read_problems,
    read_program,
    read_questions,
    tokens,
)
from lm_eval.autobench.scoring import Answer, grade
from lm_eval.autobench.sources import ProgramSource
from lm_eval.core.records import Reply
from lm_eval.judging import fenced

_NOT_STATED, _UNCLEAR = "NOT STATED", "UNCLEAR"
# The examples that show the writer a format. A weak writer gives these back.
_EXAMPLES = {"What is a young swan called?": "cygnet", "Who wrote Emma?": "Jane Austen"}
_EXAMPLE_PROBLEM = "the problem"

_ONE_LINE = "prints only the final answer, on one line, exactly where that is possible"

QUESTIONS_PER_CALL = 5
_PASSES = 3
_MOST_QUESTIONS_PER_CALL = 10
_WRITTEN_SHOWN = 30
_LIKELY_REPEATS = 2
_COPIED_EXAMPLES = {text.casefold() for text in (*_EXAMPLES, _EXAMPLE_PROBLEM)}
_TOKENS_PER_QUESTION, _TOKENS_PER_PROBLEM = 80, 400


class _WriterCall(NamedTuple):
    topic: Topic
    passage: Passage | None
    wanted: int


class QuestionWriter:
    """Has questions written, and keeps those that pass every check. None is returned twice."""

    def __init__(self, models: ModelPool, programs: ProgramSource | None) -> None:
        self._domain, self._models, self._programs = models.config.domain, models, programs
        self._libraries = programs.libraries if programs else ""
        self._seen = DuplicateFilter()
        self._uses: Counter[Passage] = Counter()
        self._written: dict[object, list[str]] = defaultdict(list)
        # Written but not yet needed. No panel model has seen them, so they are still fresh.
        self._waiting: dict[Topic, list[QuizQuestion]] = defaultdict(list)
        self._batches = 0
        self.drafts = self.unusable_replies = 0
        self.dropped: Counter[DropReason] = Counter()

    def write(self, topics: Sequence[Topic], wanted: int) -> dict[Topic, list[QuizQuestion]]:
        """Up to `wanted` questions on each topic. Each step asks for all the topics at once."""
        kept: dict[Topic, list[QuizQuestion]] = {topic: [] for topic in topics}
        waiting = self._waiting
        for _ in range(_PASSES):
            missing = {topic: wanted - len(kept[topic]) for topic in topics}
            calls = [c for t in topics for c in self._plan_calls(t, missing[t] - len(waiting[t]))]
            if calls:
                for draft in self._screened(self._draft(calls)):
                    waiting[draft.topic].append(draft)
            # No more are checked than could be kept, since checks cost calls.
            needed = []
            for topic in topics:
                needed += waiting[topic][: missing[topic]]
                del waiting[topic][: missing[topic]]
            for question in self._verified(self._translated(needed)):
                kept[question.topic].append(question)
        return kept

    def _plan_calls(self, topic: Topic, missing: int) -> list[_WriterCall]:
        needed = max(math.ceil(missing / QUESTIONS_PER_CALL), 0)
        if not topic.material.passages:
            return [_WriterCall(topic, None, min(missing, QUESTIONS_PER_CALL))] * needed
        chosen = sorted(topic.material.passages, key=lambda passage: self._uses[passage])[:needed]
        calls = []
        for passage in chosen:
            # A passage that is used again gives some repeats, so a few more are asked for.
            wanted = math.ceil(missing / len(chosen)) + _LIKELY_REPEATS * bool(self._uses[passage])
            calls.append(_WriterCall(topic, passage, min(wanted, _MOST_QUESTIONS_PER_CALL)))
        self._uses.update(chosen)
        return calls

    def _draft(self, calls: Sequence[_WriterCall]) -> list[QuizQuestion]:
        self._batches += 1
        each = _TOKENS_PER_PROBLEM if self._programs else _TOKENS_PER_QUESTION
        most = each * (max(call.wanted for call in calls) + 1)
        asked = [self._prompt(call) for call in calls]
        replies = self._models.writer.generate(asked, most, temperature=0.7, batch=self._batches)
        drafts = []
        for call, reply in zip(calls, replies, strict=True):
            read = [q for q in self._read(call, reply) if q.text.casefold() not in _COPIED_EXAMPLES]
            del read[_MOST_QUESTIONS_PER_CALL:]
            self.unusable_replies += not read
            drafts += read
        self.drafts += len(drafts)
        if self._programs:
            outputs = self._programs.outputs([draft.evidence for draft in drafts])
            drafts = [replace(d, answer=output) for d, output in zip(drafts, outputs, strict=True)]
        return drafts

    def _prompt(self, call: _WriterCall) -> str:
        topic, passage, wanted = call
        written = self._written[passage or topic, topic.name.language][-_WRITTEN_SHOWN:]
        if passage is None:
            return _problems_prompt(self._domain, topic.name, self._libraries, wanted, written)
        return _questions_prompt(self._domain, topic.name, passage, wanted, written)

    def _read(self, call: _WriterCall, reply: Reply) -> Iterator[QuizQuestion]:
        if call.passage is None:
            for text, program in read_problems(text_of(reply)):
                yield QuizQuestion(call.topic, text, "", program=program)
        else:
            for pair in read_questions(text_of(reply), cut_off=reply.finish_reason == "length"):
                yield QuizQuestion(call.topic, *pair, call.passage)

    def _screened(self, drafts: Sequence[QuizQuestion]) -> list[QuizQuestion]:
        passed = []
        for draft in drafts:
            reason = drop_reason(draft) if draft.answer else DropReason.NO_OUTPUT
            if reason or not self._seen.add(draft):
                self.dropped[reason or DropReason.DUPLICATE] += 1
            else:
                passed.append(draft)
                topic, shown = draft.topic, draft.answer if draft.passage else draft.text
                self._written[draft.passage or topic, topic.name.language].append(shown)
        return passed

    def _translated(self, questions: list[QuizQuestion]) -> list[QuizQuestion]:
        if not any(question.topic.name.language for question in questions):
            return questions
        translator = self._models.translator
        texts = dict.fromkeys(
            (text, question.topic.name.language)
            for question in questions
            for text in (question.text, question.answer)
            if text is question.text or _has_words(question)
        )
        asked = [
            _translation_prompt(*text, is_chat=translator.client.takes_chats) for text in texts
        ]
        replies = translator.generate(asked, 512)
        done = {
            text: "" if reply.finish_reason == "length" else one_line(text_of(reply))
            for text, reply in zip(texts, replies, strict=True)
        }
        passed = []
        for question in questions:
            language, original = question.topic.name.language, (question.text, question.answer)
            text, answer = (done.get((part, language), part) for part in original)
            translation = replace(question, text=text, answer=answer, original=original)
            is_unchanged = tokens(text) == tokens(question.text) and language.lower() != "english"
            reason = DropReason.UNTRANSLATED if is_unchanged or not (text and answer) else None
            if reason := reason or drop_reason(translation):
                self.dropped[reason] += 1
            else:
                passed.append(translation)
        return passed

    def _verified(self, questions: list[QuizQuestion]) -> list[QuizQuestion]:
        """The writer answers again, from the source alone. This checks a translation too."""
        asked = [_verification_prompt(question, self._libraries) for question in questions]
        replies = self._models.writer.generate(asked, 1024 if self._programs else 128)
        answers = list(map(text_of, replies))
        if self._programs:
            answers = self._programs.outputs([read_program(answer) or "" for answer in answers])
        reasons: dict[QuizQuestion, DropReason] = {}
        doubtful: list[Answer] = []
        for question, answer in zip(questions, answers, strict=True):
            if _UNCLEAR in answer:
                reasons[question] = DropReason.NEEDS_SOURCE
            elif _NOT_STATED in answer.upper() or not answer.strip():
                reasons[question] = DropReason.UNSUPPORTED
            elif tokens(answer) != tokens(question.answer):
                doubtful.append((question, answer))
        grades = grade(self._models.judge, doubtful)
        reasons |= {each[0]: DropReason.UNSUPPORTED for each in doubtful if grades.get(each) != 1}
        self.dropped.update(reasons.values())
        return [question for question in questions if question not in reasons]


def _has_words(question: QuizQuestion) -> bool:
    """Whether its answer needs translating."""
    return question.program is None and any(map(str.isalpha, question.answer))


def _questions_prompt(
    domain: str, topic: Proposal, passage: Passage, wanted: int, answers: Sequence[str]
) -> str:
    # Shown its earlier questions, a small writer copies them.
    used = "; ".join(answers)
    avoid = f"Questions with these answers are written already: {used}. Ask about other facts.\n"
    examples = "".join(f"Q: {text}\nA: {answer}\n" for text, answer in _EXAMPLES.items())
    return (
        f"We are writing a quiz. {_subject(domain, topic)}\n"
        "Whoever takes it never sees the source, so each question must name what it is about and "
        "must not mention the source. Each asks for one fact. Its answer is a few words, not yes "
        f"or no, and not in the question. Examples of the format:\n\n{examples}\n"
        f"{_quoted(passage)}\n\n"
        f"{avoid if answers else ''}"
        f"Write {wanted} quiz questions that this source answers, each as a Q: line and a very "
        "short A: line."
    )


def _problems_prompt(
    domain: str, topic: Proposal, libraries: str, wanted: int, written: Sequence[str]
) -> str:
    listed = "".join(f"- {text}\n" for text in written)
    avoid = f"These are written already, so ask other things:\n{listed}" if written else ""
    return (
        f"Write {wanted} problems. {_subject(domain, topic)}\n"
        "Each must be complete in itself, have one short right answer, and say in what form to "
        f"give it. After each, write a Python program that computes the answer and {_ONE_LINE}. "
        f"{_allowed(libraries)}\n{avoid}"
        f"Use exactly this format for each:\nQ: {_EXAMPLE_PROBLEM}\n```python\nthe program\n```"
    )


def _verification_prompt(question: QuizQuestion, libraries: str) -> str:
    """The question again, with neither the first answer nor the first program."""
    if question.passage is None:
        return (
            f"Write a Python program that solves this problem and {_ONE_LINE}. "
            f"{_allowed(libraries)} Put it in a ```python block.\n\nProblem: {question.text}"
        )
    return (
        f"{_quoted(question.passage)}\n\n"
        "Answer the question from the source. "
        f"If the source doesn't tell, reply {_NOT_STATED}. If a person without the source "
        f"couldn't tell what is being asked about, reply {_UNCLEAR}.\n\n"
        f"Question: {question.text}\n\nReply in as few words as you can, not in a sentence."
    )


def _translation_prompt(text: str, language: str, *, is_chat: bool) -> str:
    if not is_chat:
        return f"translate English to {language}: {text}"  # as T5 and its kin were trained
    return (
        f"Translate the text into {language}. Keep numbers and formulas as they are. If it is a "
        f"question, don't answer it. Reply with the translation alone.\n\nText: {text}"
    )


def _quoted(passage: Passage) -> str:
    return f"Source, on {passage.heading}:\n{fenced('source', passage.text)}"


def _subject(domain: str, topic: Proposal) -> str:
    focus = f" Ask about: {topic.focus}" if topic.focus else ""
    return f"Domain: {domain}. Topic: {topic.title}.{focus}"


def _allowed(libraries: str) -> str:
    return f"It may use the standard library, {libraries}, and has no input and no network."
