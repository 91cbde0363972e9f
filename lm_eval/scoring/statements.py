"""Where a reply states its answer: in a box, or after words such as "the answer is"."""

import re
import unicodedata
from collections.abc import Iterator

# A model stuck in a loop opens thousands of boxes or formulas; don't follow each to the end.
_LONGEST_ANSWER = 500
_LONGEST_LEAD_IN = 80

# Each language's word for "answer", and the verb that may stand in for a colon after it.
_CUES = {
    r"answer|(?:correct|right|best|my|final) (?:option|choice|letter)": "is|(?:would|must) be",
    "antwort": "ist|lautet",
    "antwoord": "is",
    "r[ée]ponse(?: correcte| finale)?": "est",
    "respuesta(?: correcta| final)?": "es",
    "resposta(?: correta| final)?": "é",
    "risposta(?: corretta| finale)?": "è",
    "jawaban(?:nya| yang benar)?": "adalah",
    "jibu(?: sahihi)?": "ni",
    "đáp án(?: đúng)?": "là",
    "cevap|odpowiedź|ответ|उत्तर|উত্তর": "[-—]",
    "(?:ال)?(?:إجابة|جواب)(?: الصحيحة?)?": "هي|هو",
    "答案|正确选项|正確選項": "(?:应该|應該|应|應)?[是为為选選]",
    "答え|正解|解答": "は",
    "정답|답": "은",
    "คำตอบ|" + unicodedata.normalize("NFKC", "คำตอบ"): "คือ",
}
_ANY_CUE = "|".join(
    rf"(?:{noun})(?:[*_\" ]*:|[*_ ]*(?:{verb})(?!(?<=[a-z])[a-z])[*_ ]*:?)"
    for noun, verb in _CUES.items()
)
# A cue or a heading, unless what it opens is a list of steps or options.
ANSWER_IS = (
    rf"(?i:(?<![a-z])(?:{_ANY_CUE})|[故应應][选選]:?|<answer>"
    r"|(?m:^[#* ]{0,8}(?:final )?answer[* ]*\r?$))"
    r"(?![*_ \r]*\n[\s*(]*[1A][.)].*\n[\s*(]*[2B][.)])"
)
# The words before a cue that make it a supposition, a check or someone else's mistake.
_NOT_STATING = re.compile(
    r"(?:\b(?:(?:if|whether|unless|suppos(?:e|ing)|assum(?:e|ing)|check(?:ing)?|verify(?:ing)?"
    r"|explanation|(?:might|may|could) (?:think|say)|n[o']t (?:think|mean)|wenn|falls|si|se|если)"
    r"(?: that| of| for)?(?: the| this| our| my| die| la| a)?(?: final| correct)?"
    r"|wrong|incorrect|other|tempting|closest|(?:second|next)(?:[ -]best)?)[ *-]+"
    r"|(?:如果|假设|假設|假如|若|错误|錯誤|もし)(?:的|正确|正確)?)\Z",
    re.IGNORECASE,
)
_CONDITIONAL = re.compile(r"(?:^|[.!?\n(])[\s*]*(?:If|Had|Otherwise|Unless)\b[^.!?\n]*\Z")
_LONG_RUN = re.compile(r"[*_\s]{40,}")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*")
_FONT = re.compile(
    r"\\(?:(?:text|math)(?:bf|rm|it|sf|tt|normal)?|mbox|boldsymbol|bm|emph|underline)"
    r"\s*\{([^{}]*)\}|\{\\(?:bf|rm|it|sf|tt) ([^{}]*)\}"
)
_SPACING = re.compile(r"\\[!,;: ]|\\(?:q?quad|displaystyle|left|right|[Ll]arge|bf|rm)(?![a-z])|~")
_TYPOGRAPHY = str.maketrans(
    {"\u00a0": " ", "\u202f": " ", "\u2212": "-", "\uff1a": ":", "\u3002": "\n"}
)
_NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?"
# Only where it ends the sentence: "the answer is 3 more than" states nothing.
_STATED_EXPRESSION = re.compile(
    rf"{ANSWER_IS}[*_\s]*(?:({_NUMBER})|\$\$?((?:(?<=\\)\$|[^$]){{1,{_LONGEST_ANSWER}}})\$\$?"
    rf"|\\[(\[]((?s:(?!\\[)\]]).){{1,{_LONGEST_ANSWER}}})\\[)\]])"
    r"[* ]*(?:[.!](?![^\s*])|\r?$)",
    re.MULTILINE,
)


def last_stated(reply: str) -> str | None:
    """The last number or formula that is boxed or called the answer."""
    text = without_long_runs(reply.translate(_TYPOGRAPHY))
    stated = [
        (not is_conditional(found), found.start(), "".join(found.groups("")))
        for found in statements(_STATED_EXPRESSION, text)
    ]
    answers = [*stated, *((True, *box) for box in boxes(text))]
    return max(answers)[-1] if answers else None


def without_long_runs(text: str) -> str:
    """A cue's pattern would take minutes over the stars or spaces of a model stuck in a loop."""
    return _LONG_RUN.sub(lambda run: run[0][:8] + "\n" * ("\n" in run[0]) + run[0][-8:], text)


def statements(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches of a pattern that opens with `ANSWER_IS`, less those that only suppose."""
    return (found for found in pattern.finditer(text) if not _NOT_STATING.search(_lead_in(found)))


def is_conditional(statement: re.Match[str]) -> bool:
    """As in "If there were no friction, the answer would be C"."""
    return "would be" in statement[0] or bool(_CONDITIONAL.search(_lead_in(statement)))


def _lead_in(found: re.Match[str]) -> str:
    return found.string[max(found.start() - _LONGEST_LEAD_IN, 0) : found.start()]


def braced(text: str) -> str | None:
    """What the opening brace encloses, or None if there is none or it never closes."""
    if not text.startswith("{"):
        return None
    depth = 0
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[1 : brace.start()]
    return None


def boxes(reply: str) -> Iterator[tuple[int, str]]:
    """Where each box starts, and what it holds. An empty one only echoes the instruction."""
    for box in _BOX.finditer(reply):
        if content := (braced(reply[box.end() : box.end() + _LONGEST_ANSWER]) or "").strip():
            yield box.start(), content


def without_styling(text: str, space: str = " ") -> str:
    """Less LaTeX's fonts, and with `space` for each of its spaces."""
    for _ in range(2):  # for \text{\textbf{C}}
        text = _FONT.sub(r"\1\2", text)
    return _SPACING.sub(space, text)
