"""Whether a reply in sentences states a short reference, and no rival answer beside it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from lm_eval.answers import Case, Grader, texts_of
from lm_eval.answers.extraction import chosen_letter, joined_digits, last_number, numbers_in
from lm_eval.answers.text_metrics import essential_words

ANSWER_MATCH = "answer_match"
_RECORD = "references_in_reply"

Words = tuple[str, ...]

_YES_OR_NO = {("yes",), ("no",), ("true",), ("false",)}
_OPENING = re.compile(r"\W*(yes|no|true|false)[*_]*\s*[,.!:;—–-](?!\W*(?:yes|no|true|false)\b\W*$)")
_NEGATION = re.compile(
    r"no[nrt]?|never|neither|nothing|cannot|than|unrelated|unlikely|unable|hardly|except"
    r"|(?:is|are|was|were|does|do|did|ca|wo|should|would|could)nt"
)
# What may stand between a negation and the answer that it denies.
_FILLER = re.compile(
    r"an?|the|in|to|of|for|with|about|under|like|as|if|whether|it|this|that|is|be|do|really|very"
    r"|sure|think|believe|say|help|seem|look|belongs?|go|goes|related|sent|routed|case|matter"
    r"|question|at|all"
)
_DENIED_AFTER = re.compile(
    r"(?:(?:is|was|would be) (?:not|never)|isnt|wasnt) (?:it|(?:the )?(?:right|correct|answer))\b"
    r"|(?:is|was|would be) (?:wrong|incorrect)\b"
)
_ANYTHING_BUT = re.compile(r"\b(?:any|every)thing\s+but\b", re.I)
_ASKED_AND_DENIED = re.compile(r"\?\s*(?:no|nope)\s*(?:[.,;!]|$)", re.I)
# After "no", any other word makes it a part of a phrase, as in "no idea".
_AFTER_A_NO = re.compile("|it|i|we|you|they|there|this|that|because|since|as")
_PAUSE, _PAUSES = "\u241e", re.compile(r"[,.;:!?][*_]*(?=\s)|[\n—]|\s[-–]\s")
_NUMBER = r"[-−$€£]?\d+(?:[.,/]\d+)*"
_DENIED_NUMBER = re.compile(rf"(?:\b(?:not|cannot|than)|n['’]t)\s+(?:be\s+)?\**{_NUMBER}", re.I)
_TWO_NUMBERS = re.compile(rf"(?<![\d.,/])({_NUMBER}),?\s+or\s+({_NUMBER})", re.I)
_LONGEST_RIVAL, _LONGEST_QUOTATION = 6, 30  # in words


class AnswerMatch(Grader):
    """The rivals of a reference are the references of the task's other documents."""

    _references: Iterable[str] = ()

    def prepare(self, references: Iterable[str]) -> None:
        self._references = references

    @cached_property
    def _rows(self) -> Counter[Words]:
        """The number of documents that have each reference."""
        return Counter(map(_words, self._references))

    @cached_property
    def _sizes(self) -> list[int]:
        return sorted({*range(1, _LONGEST_RIVAL + 1), *map(len, self._rows)} - {0})

    def record(self, replies: Iterable[Any]) -> Mapping[str, Any]:
        said = _words("\n".join(map(str, replies)))
        parts = (said[start : start + n] for start in range(len(said)) for n in self._sizes)
        return {_RECORD: {" ".join(part): self._rows[part] for part in parts if part in self._rows}}

    def restore(self, line: Mapping[str, Any]) -> None:
        for text, rows in (line.get(_RECORD) or {}).items():
            words = tuple(text.split())
            self._rows[words] = max(self._rows[words], rows)

    def grade(self, reply: str, case: Case) -> float:
        own, said = set(map(_words, texts_of(case.reference))), _words(reply)
        if said in own:
            return bool(said)
        asked = _words(case.question)
        return any(self._states(each, own, reply, said, asked) for each in own if each)

    def _states(
        self, wanted: Words, own: set[Words], reply: str, said: Words, asked: Words
    ) -> bool:
        if _is_number(wanted):
            return _states_number(wanted[0], joined_digits(reply), " ".join(asked))
        if _is_letter(wanted):
            return chosen_letter(reply, ascii_uppercase) == wanted[0].upper()
        if wanted in _YES_OR_NO and (opening := _OPENING.match(reply.casefold())):
            return (opening[1],) == wanted
        is_given = contains_words(asked, wanted)
        # To copy out the passage that holds the answer is not to find it.
        is_copy = len(said) > len(wanted) + _LONGEST_QUOTATION or contains_words(said, asked)
        if is_given and is_copy and self._rows[wanted] < 2:
            return False
        named = set(self._named(reply, asked, own, wanted in _YES_OR_NO))
        # A sentence may repeat what the question is about, unless that is one of the labels.
        rivals = (
            r for r in named - own if is_given or self._rows[r] > 1 or not contains_words(asked, r)
        )
        return wanted in named and not any(rivals)

    def _named(
        self, reply: str, asked: Words, own: set[Words], is_yes_or_no: bool
    ) -> Iterator[Words]:
        """The longest answer at each place, but for those that are denied, left open or quoted."""
        plain = _ANYTHING_BUT.sub("not", reply)
        plain = plain if is_yes_or_no else _ASKED_AND_DENIED.sub(" is wrong. ", plain)
        marked = _words(_PAUSES.sub(f" {_PAUSE} ", plain))
        places = [i for i, word in enumerate(marked) if word != _PAUSE]
        said = tuple(marked[i] for i in places)

        def is_answer(words: Words) -> bool:
            is_everyday = _is_number(words) or _is_letter(words)
            is_everyday |= words in _YES_OR_NO and not is_yes_or_no
            return words in own or (words in self._rows and not is_everyday)

        sizes, start = sorted({*range(1, _LONGEST_RIVAL + 1), *map(len, own)}, reverse=True), 0
        while start < len(said):
            found = next(filter(is_answer, (said[start : start + n] for n in sizes)), ())
            if len(asked) > max(len(found), 1) and said[start : start + len(asked)] == asked:
                start += len(asked)
                continue
            first, start = places[start], start + (len(found) or 1)
            if not found:
                continue
            earlier = (marked[i] for i in reversed(range(first)))
            before = next((word for word in earlier if not _FILLER.fullmatch(word)), "")
            end = places[start - 1] + 1
            after = " ".join(marked[end : end + _LONGEST_RIVAL]).partition(_PAUSE)[0]
            is_open = found in own and "or" in (before, *said[start : start + 1])
            is_phrase = found == ("no",) and not _AFTER_A_NO.fullmatch(after.partition(" ")[0])
            is_denied = _NEGATION.fullmatch(before) or _DENIED_AFTER.match(after)
            if not (is_open or is_phrase or is_denied):
                yield found


def _states_number(wanted: str, reply: str, question: str) -> bool:
    number, meant = last_number(wanted), numbers_in(_DENIED_NUMBER.sub(" ", reply))
    # "3 or 4" leaves it open, but "1/2 or 0.5" is one number.
    offers = ([*map(last_number, pair)] for pair in _TWO_NUMBERS.findall(reply))
    if any(offer == meant[-2:] and offer[0] != offer[1] for offer in offers):
        return False
    return meant[-1:] == [number] or set(meant) - set(numbers_in(question)) == {number}


def contains_words(words: Sequence[str], part: Sequence[str]) -> bool:
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(words)} "


def _words(text: str) -> Words:
    return tuple(essential_words(re.sub(r"(?<=\w)['’]s\b", "", text)))


def _is_number(words: Words) -> bool:
    return len(words) == 1 and bool(re.fullmatch(r"[-−]?[\d.]*\d", words[0]))


def _is_letter(words: Words) -> bool:
    return len(words) == 1 and len(words[0]) == 1 and words[0].upper() in ascii_uppercase
