"""Has questions written on topics, and keeps those that pass every check."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lm_eval.autobench import prompts
from lm_eval.autobench.cast import Cast, text_of
from lm_eval.autobench.grading import Attempt, grade
from lm_eval.autobench.parsing import one_line, read_problems, read_program, read_questions
from lm_eval.autobench.quality import Fault, Seen, fault_of, tokens
from lm_eval.autobench.records import Passage, Question, Topic
from lm_eval.autobench.sources.programs import Programs
from lm_eval.core.records import Reply

PASSES = 3
QUESTIONS_PER_CALL = 5
_MOST_QUESTIONS_PER_CALL = 10
_WRITTEN_SHOWN = 30
_LIKELY_REPEATS = 2
_ECHOES = {text.casefold() for text in (*prompts.ANY_QUESTIONS, prompts.ANY_PROBLEM)}
_TOKENS_PER_QUESTION, _TOKENS_PER_PROBLEM = 80, 400


class _Order(NamedTuple):
    topic: Topic
    passage: Passage | None
    wanted: int


class QuestionWriter:
    """It never gives a question twice, so those of a later call are fresh."""

    def __init__(self, domain: str, cast: Cast, programs: Programs | None) -> None:
        self._domain, self._cast, self._programs = domain, cast, programs
        self._libraries = programs.libraries if programs else ""
        self._seen = Seen()
        self._uses: Counter[Passage] = Counter()
        self._written: dict[object, list[str]] = defaultdict(list)
        # Written but not yet needed. No panel model has seen them, so they are still fresh.
        self._waiting: dict[Topic, list[Question]] = defaultdict(list)
        self._batches = 0
        self.drafts = self.unusable_replies = 0
        self.dropped: Counter[Fault] = Counter()

    def write(self, topics: Sequence[Topic], wanted: int) -> dict[Topic, list[Question]]:
        """Up to `wanted` for each topic. Each step asks one model for all the topics at once."""
        kept: dict[Topic, list[Question]] = {topic: [] for topic in topics}
        waiting = self._waiting
        for _ in range(PASSES):
            missing = {topic: wanted - len(kept[topic]) for topic in topics}
            if orders := [o for t in topics for o in self._orders(t, missing[t] - len(waiting[t]))]:
                for draft in self._screened(self._draft(orders)):
                    waiting[draft.topic].append(draft)
            # No more are checked than could be kept, since checks cost calls.
            needed = []
            for topic in topics:
                needed += waiting[topic][: missing[topic]]
                del waiting[topic][: missing[topic]]
            for question in self._supported(self._translated(needed)):
                kept[question.topic].append(question)
        return kept

    def _orders(self, topic: Topic, missing: int) -> list[_Order]:
        calls = max(math.ceil(missing / QUESTIONS_PER_CALL), 0)
        if not topic.material.passages:
            return [_Order(topic, None, min(missing, QUESTIONS_PER_CALL))] * calls
        chosen = sorted(topic.material.passages, key=lambda passage: self._uses[passage])[:calls]
        orders = []
        for passage in chosen:
            # A passage that is used again gives some repeats, so a few more are asked for.
            wanted = math.ceil(missing / len(chosen)) + _LIKELY_REPEATS * bool(self._uses[passage])
            orders.append(_Order(topic, passage, min(wanted, _MOST_QUESTIONS_PER_CALL)))
        self._uses.update(chosen)
        return orders

    def _draft(self, orders: Sequence[_Order]) -> list[Question]:
        self._batches += 1
        each = _TOKENS_PER_PROBLEM if self._programs else _TOKENS_PER_QUESTION
        most = each * (max(order.wanted for order in orders) + 1)
        asked = [self._prompt(order) for order in orders]
        replies = self._cast.writer.say(asked, most, temperature=0.7, batch=self._batches)
        drafts = []
        for order, reply in zip(orders, replies, strict=True):
            read = [q for q in self._read(order, reply) if q.text.casefold() not in _ECHOES]
            del read[_MOST_QUESTIONS_PER_CALL:]
            self.unusable_replies += not read
            drafts += read
        self.drafts += len(drafts)
        if self._programs:
            outputs = self._programs.outputs([draft.evidence for draft in drafts])
            drafts = [replace(d, answer=output) for d, output in zip(drafts, outputs, strict=True)]
        return drafts

    def _prompt(self, order: _Order) -> str:
        topic, passage, wanted = order
        written = self._written[passage or topic, topic.name.language][-_WRITTEN_SHOWN:]
        if passage is None:
            return prompts.for_problems(self._domain, topic.name, self._libraries, wanted, written)
        return prompts.for_questions(self._domain, topic.name, passage, wanted, written)

    def _read(self, order: _Order, reply: Reply) -> Iterator[Question]:
        if order.passage is None:
            for text, program in read_problems(text_of(reply)):
                yield Question(order.topic, text, "", program=program)
        else:
            for pair in read_questions(text_of(reply), cut_off=reply.finish_reason == "length"):
                yield Question(order.topic, *pair, order.passage)

    def _screened(self, drafts: Sequence[Question]) -> list[Question]:
        passed = []
        for draft in drafts:
            fault = fault_of(draft) if draft.answer else Fault.NO_OUTPUT
            if fault or not self._seen.add(draft):
                self.dropped[fault or Fault.DUPLICATE] += 1
            else:
                passed.append(draft)
                topic, shown = draft.topic, draft.answer if draft.passage else draft.text
                self._written[draft.passage or topic, topic.name.language].append(shown)
        return passed

    def _translated(self, questions: list[Question]) -> list[Question]:
        if not any(question.topic.name.language for question in questions):
            return questions
        translator = self._cast.translator
        texts = dict.fromkeys(
            (text, question.topic.name.language)
            for question in questions
            for text in (question.text, question.answer)
            if text is question.text or _has_words(question)
        )
        asked = [
            prompts.for_translation(*text, is_chat=translator.consultant.takes_chats)
            for text in texts
        ]
        replies = translator.say(asked, 512)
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
            fault = Fault.UNTRANSLATED if is_unchanged or not (text and answer) else None
            if fault := fault or fault_of(translation):
                self.dropped[fault] += 1
            else:
                passed.append(translation)
        return passed

    def _supported(self, questions: list[Question]) -> list[Question]:
        """The writer answers again, from the source alone. This checks a translation too."""
        asked = [prompts.for_second_look(question, self._libraries) for question in questions]
        looks = list(map(text_of, self._cast.writer.say(asked, 1024 if self._programs else 128)))
        if self._programs:
            looks = self._programs.outputs([read_program(look) or "" for look in looks])
        faults: dict[Question, Fault] = {}
        doubtful: dict[Question, Attempt] = {}
        for question, look in zip(questions, looks, strict=True):
            if prompts.UNCLEAR in look:
                faults[question] = Fault.NEEDS_SOURCE
            elif prompts.NOT_STATED in look.upper() or not look.strip():
                faults[question] = Fault.UNSUPPORTED
            elif tokens(look) != tokens(question.answer):
                doubtful[question] = question, look
        marks = grade(self._cast.judge, list(doubtful.values()))
        faults |= {q: Fault.UNSUPPORTED for q, m in zip(doubtful, marks, strict=True) if m != 1}
        self.dropped.update(faults.values())
        return [question for question in questions if question not in faults]


def _has_words(question: Question) -> bool:
    """Whether its answer needs translating."""
    return question.program is None and any(map(str.isalpha, question.answer))
