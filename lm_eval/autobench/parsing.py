"""Reads what a writer wrote. Whatever is malformed is passed over, and never raises."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from lm_eval.autobench.records import Proposal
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
    """Without the emphasis or quotes around all of it."""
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
