"""How a judge is asked to state its verdict, and how that is parsed."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from lm_eval.config.functions import describe
from lm_eval.config.rubric import Scale
from lm_eval.judging import unguessable_mark
from lm_eval.runner.client import UnreadableError

_MISSING = "the reply holds no verdict"
_OFF_SCALE = "the verdict is not on the rubric's scale"
_UNSETTLED = "the reply's verdict can't be told from one that it only mentions"
_PLANTED = "the verdict can't be told from one in the text that was judged"

_COLON = r"""[*_`"' ]{0,4}:[*_`"'“\[<(\s]{0,8}"""
# A value ends its line or its clause, so `VERDICT: no doubt right` is not a no.
_VALUE = re.compile(
    r"""([^\n]{1,40}?)[*_`"'”\]>)]{0,4}[ \t\r]{0,8}(?:$|[;!(<}]|(?:[.,:—–]|- )(?! ?\d))""",
    re.MULTILINE,
)
_PADDED = re.compile(r"""[*_`"'“\[<(\s\u200b-\u200f\u2060\ufeff]*(.{0,40})""")
_ALTERNATIVE = re.compile(r"""(\bor|\bnor|/)[ *_`"'“]*$""", re.IGNORECASE)
_LISTED_WORDS = 3
_LINE_OPENING = re.compile(r"[\W\d_]*((my|final|overall)[\W_]+)*", re.IGNORECASE)
_LINE_CLOSING = re.compile(r"[^\w\n]*$", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?]\s|(?<!:)\n")
_HYPOTHETICAL = re.compile(r"^\W*(had|if|unless|otherwise)\b|(\bwould|['’]d) have\b", re.IGNORECASE)
_LONGEST_SENTENCE = 300


class Verdict(NamedTuple):
    score: float
    label: str
    parts: Mapping[str, float] = {}  # by criterion, where there are several
    extras: Mapping[str, float] = {}


class ExtraValue(NamedTuple):
    """A value that the judge reports beside its verdict."""

    question: str
    scale: Scale


class VerdictForm:
    """Closing lines such as `VERDICT: yes`, of which the last counts.

    A judge may quote what it was `shown`. If that holds a verdict, the judge is given a marker
    that the text's author could not know.
    """

    def __init__(
        self,
        scale: Scale,
        shown: Sequence[str] = (),
        criteria: Sequence[str] = (),
        extras: Mapping[str, ExtraValue] | None = None,
    ) -> None:
        self._scale, self._criteria, self._extras = scale, criteria or [""], extras or {}
        text = unicodedata.normalize("NFKC", "\n".join(shown))
        self._planted = {
            name: [_opening(text, found.end()) for found in _marked("VERDICT", name, text)]
            for name in self._criteria
        }
        is_planted = any(self._planted.values())
        self._marker = f"VERDICT-{unguessable_mark(text)}" if is_planted else "VERDICT"
        self._ending = self._wanted_ending()
        self.instruction = f"Give your reasons in a few sentences. Then end with {self._ending}"
        self.reminder = f"Now give your verdict. Write nothing but {self._ending}"

    def _wanted_ending(self) -> str:
        scale, choices = self._scale, self._scale.choices
        is_single = len(self._criteria) == 1 and not (self._criteria[0] or self._extras)
        if is_single and not scale.is_range and len(choices) <= _LISTED_WORDS:
            lines = [f'"{self._marker}: {choice}"' for choice in choices]
            return f"one line, which is {' or '.join(lines)}."
        lines = [f"{name.upper()}: ({x.scale}: {x.question})" for name, x in self._extras.items()]
        lines += [f"{self._marker} {name}".strip() + f": ({scale})" for name in self._criteria]
        form = "this line" if len(lines) == 1 else "these lines"
        return "\n".join([f"{form}, with a value in place of the brackets:", *lines])

    def read(self, text: str) -> Verdict:
        for line in self._ending.splitlines():  # a judge that repeats these has said nothing
            text = text.replace(line, "")
        labels = {name: self._label(name, text) for name in self._criteria}
        extras = {
            name: _on_scale(_last_value(name, "", text, extra.scale), extra.scale)
            for name, extra in self._extras.items()
        }
        return _combined(labels, self._scale, extras)

    def _label(self, criterion: str, text: str) -> str:
        if self._marker == "VERDICT" or any(_marked(self._marker, criterion, text)):
            return _last_value(self._marker, criterion, text, self._scale)
        label = _last_value("VERDICT", criterion, text, self._scale)
        if any(rest.casefold().startswith(label.casefold()) for rest in self._planted[criterion]):
            raise UnreadableError(_PLANTED)
        return label


class CustomForm:
    """A verdict in whatever form a template asks for, found by a pattern or a function."""

    instruction = ""
    reminder = "Now give your verdict, briefly, in exactly the form that was asked for."

    def __init__(
        self,
        parse: str | Callable[[str], Any],
        scale: Scale,
        response: str,
        extras: Mapping[str, ExtraValue],
    ) -> None:
        self._parse, self._scale, self._response, self._extras = parse, scale, response, extras

    def read(self, text: str) -> Verdict:
        verdict = self._verdict(text)
        if verdict.score in self._planted_scores():
            raise UnreadableError(_PLANTED)
        return verdict

    def _planted_scores(self) -> Iterator[float]:
        pieces = {self._response, *self._response.splitlines()}
        if isinstance(self._parse, str):
            pieces |= {found[0] for found in re.finditer(self._parse, self._response)}
        for piece in pieces:
            with suppress(UnreadableError):
                yield self._verdict(piece).score

    def _verdict(self, text: str) -> Verdict:
        found = self._found(text)
        labels = dict(found) if isinstance(found, Mapping) else {"": found}
        extras = {
            name: _on_scale(labels.pop(name, None), extra.scale)
            for name, extra in self._extras.items()
        }
        if len(labels) == 1:
            labels = {"": next(iter(labels.values()))}
        if not labels:
            raise UnreadableError(_MISSING)
        return _combined(labels, self._scale, extras)

    def _last_match(self, pattern: str, text: str) -> str | None:
        """The last match's value. Reasons may match too, so only a whole line disputes it."""
        matches = list(re.finditer(pattern, text))
        if not matches:
            return None
        start, score = matches[-1].start(), self._scale.score(matches[-1][1])
        lines = [
            m
            for m in matches
            if _opens_line(text, m.start()) and _LINE_CLOSING.match(text, m.end())
        ]
        stated = [m for m in matches if not _is_hypothetical(text, m.start())]
        rival = (stated if _is_hypothetical(text, start) else lines)[-1:]
        if rival and not _opens_line(text, start) and self._scale.score(rival[0][1]) != score:
            raise UnreadableError(_UNSETTLED)
        return matches[-1][1]

    def _found(self, text: str) -> Any:
        if isinstance(self._parse, str):
            found = self._last_match(self._parse, text)
        else:
            try:
                found = self._parse(text)
            except Exception as error:
                # Its message may quote the reply, which reports must be able to leave out.
                cause = describe(error).partition(":")[0]
                raise UnreadableError(f"the rubric's parser failed with {cause}") from error
        if found is None:
            raise UnreadableError(_MISSING)
        return found


def _combined(labels: Mapping[str, Any], scale: Scale, extras: Mapping[str, float]) -> Verdict:
    scores = {name: _on_scale(label, scale) for name, label in labels.items()}
    label = ", ".join(f"{name} {label}".strip() for name, label in labels.items())
    parts = {name: score for name, score in scores.items() if name}
    return Verdict(fmean(scores.values()), label, parts, extras)


def _on_scale(label: Any, scale: Scale) -> float:
    score = scale.score(label)
    if score is None:
        raise UnreadableError(_OFF_SCALE)
    return score


def _opens_line(text: str, start: int) -> bool:
    before = text[max(0, start - _LONGEST_SENTENCE) : start].rpartition("\n")[2]
    return bool(_LINE_OPENING.fullmatch(before)) and not _is_hypothetical(text, start)


def _is_hypothetical(text: str, start: int) -> bool:
    """Whether it is in a sentence like `Had it said oak, I would have written VERDICT: no.`"""
    sentence = _SENTENCE_END.split(text[max(0, start - _LONGEST_SENTENCE) : start])[-1]
    return bool(_HYPOTHETICAL.search(sentence))


def _opening(text: str, start: int) -> str:
    """The start of a planted value, without the padding that a quotation may drop."""
    found = _PADDED.match(text, start)
    return found[1] if found else ""


def _marked(marker: str, criterion: str, text: str) -> Iterator[re.Match[str]]:
    name = f"[ _(]{{1,2}}{re.escape(criterion)}\\)?" if criterion else ""
    return re.finditer(f"(?<![a-z0-9]){re.escape(marker)}{name}{_COLON}", text, re.IGNORECASE)


def _last_value(marker: str, criterion: str, text: str, scale: Scale) -> str:
    """The last verdict's value. None may disagree with it, back to the last that opens a line."""
    marks = list(_marked(marker, criterion, text))
    starts = [mark.start() for mark in marks]
    # `VERDICT: yes or VERDICT: no` only repeats the question.
    if not marks or _ALTERNATIVE.search(text[max(starts[-1] - 12, 0) : starts[-1]]):
        raise UnreadableError(_MISSING)
    values = [value[1] if (value := _VALUE.match(text, mark.end())) else "" for mark in marks]
    line = max((i for i, start in enumerate(starts) if _opens_line(text, start)), default=0)
    is_disputed = len({scale.score(value) for value in values[line:]} - {None}) > 1
    if is_disputed or all(_is_hypothetical(text, start) for start in starts):
        raise UnreadableError(_UNSETTLED)
    return values[-1]
