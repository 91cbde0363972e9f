"""IFEval's rules, with Multi-IF's counts and quotation marks for other scripts."""

import re
from collections.abc import Callable

from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import require

_ifeval, _language = (
    import_file(BUNDLED / "ifeval" / name) for name in ("rules.py", "language.py")
)
_UNSPACED = ("zh-cn", "zh-tw", "ja")
_MARKS = str.maketrans(
    "", "", "\\.!?/_,{}<>:;$%^&*()+\"'`~@#[]-．—！，。？、￥…（）：；《》“”»〔〕「」"
)
_HAN_KANA_HANGUL = "\u3400-\u4dbf\u4e00-\u9fff\u3040-\u30ff\uac00-\ud7af"
_UNSPACED_WORD = re.compile(rf"[{_HAN_KANA_HANGUL}]|[^\s{_HAN_KANA_HANGUL}]+")


def check_tools() -> None:
    require("emoji", extra="ifeval")
    _language.check_tools()


def count_words(text: str) -> int:
    """In Chinese and Japanese, each character and each emoji is a word."""
    if _language.language_of(text) not in _UNSPACED:
        return int(_language.count_words(text))
    emoji, bare = require("emoji", extra="ifeval"), text.translate(_MARKS)
    return len(emoji.emoji_list(bare) + _UNSPACED_WORD.findall(emoji.replace_emoji(bare)))


def count_sentences(text: str) -> int:
    language = _language.language_of(text)
    if language == "hi":
        return len(re.findall(r"[।!?]|[^\s।!?]\s*\Z", text))
    if language in _UNSPACED:
        return sum(len(re.findall("[^.!?。．！？]+", line.strip())) for line in text.splitlines())
    return int(_language.count_sentences(text))


def word_count(text: str, relation: str, num_words: int) -> bool:
    return bool(_ifeval.RELATIONS[relation](count_words(text), num_words))


def sentence_count(text: str, relation: str, num_sentences: int) -> bool:
    return bool(_ifeval.RELATIONS[relation](count_sentences(text), num_sentences))


def is_quoted(text: str) -> bool:
    return bool(re.fullmatch('(?s)".*"|“.*”|「.*」', text.strip()))


RULES: dict[str, Callable[..., bool]] = {
    **_ifeval.RULES,
    "length_constraints:number_words": word_count,
    "length_constraints:number_sentences": sentence_count,
    "startend:quotation": is_quoted,
}
