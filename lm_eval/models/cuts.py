"""Where a text can be cut without changing its tokens, so that shared lines are encoded once."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_VISIBLE = "".join(map(chr, range(ord("!"), ord("~") + 1)))
_METASPACE = "▁"
_BEFORE_SPACE = re.compile(rf"[!-~](?=[\s{_METASPACE}])")
_LONGEST_ENDING = 200  # characters that are searched for a text's last cut
_PIECES_AT_ONCE = 8192  # enough to fill the tokenizer's threads, without holding every encoding

# A class that overrides one of these does something of its own to texts.
_ENCODING_METHODS = ("__call__", "_encode_plus", "_convert_encoding", "_switch_to_input_mode")
# These never change visible ASCII before a space, nor carry anything across that space.
_LOCAL_NORMALISERS = {"NFC", "NFD", "NFKC", "NFKD", "Prepend", "Strip"}
_SPACE_PATTERNS = [{"String": " "}, {"Regex": " {2,}"}, {"Regex": r"\s+"}]
# The alternatives in the split patterns of GPT-2, GPT-4, Llama 3, Qwen, Mistral and gpt-oss. None
# looks behind, and none goes on from a visible character to a space.
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")
_ALTERNATIVES = (
    *(_CONTRACTION, _CONTRACTION[4:-1]),
    *(r" ?\p{L}+", _LEAD + r"\p{L}+", _LEAD + r"[\p{L}\p{M}]+"),
    *(word + ending for word in _CASED_WORDS for ending in ("", f"{_CONTRACTION}?")),
    *(r"\p{N}", r"\p{N}{1,3}", r" ?\p{N}+"),
    *(rf" ?[^\s\p{{L}}\p{{N}}]+{ending}" for ending in ("", r"[\r\n]*", r"[\r\n/]*")),
    *(r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)"),
)
_SPLITS_BEFORE_SPACES = re.compile(rf"(?:(?:{'|'.join(map(re.escape, _ALTERNATIVES))})\|)+\\s\+")


class Cuts:
    """Encodes texts in pieces, for one tokenizer.

    A cut lies before a space that follows two visible ASCII characters. It is safe if no stage of
    the tokenizer reaches across it: no added token, no normaliser, and either no word of the
    pre-tokenizer or no merge of the vocabulary. The tokens after it then don't depend on the text
    before it, so that text can be replaced by one letter, the anchor, which takes what is done to
    a text's start.

    It holds for the tokenizer as it is now. `before` and `after` may stand around the space.
    """

    def __init__(self, backend: Any, before: str, after: str, anchor: str) -> None:
        self._backend, self._anchor = backend, anchor
        cut = rf"(?<=[!-~][{re.escape(before)}])(?= {after})"
        self._pieces = re.compile(rf"[^\n]*\n.*?{cut}|.+", re.DOTALL).findall
        self._last_cut = re.compile(f".*{cut}", re.DOTALL).match
        marked = backend.encode(self._anchor, add_special_tokens=True)
        own = [i for i, special in enumerate(marked.special_tokens_mask) if not special]
        self._opening, self._closing = marked.ids[: own[0]], marked.ids[own[-1] + 1 :]
        self._anchor_length = len(own)

    def encode(self, texts: Sequence[str], add_special: bool) -> list[list[int]]:
        """What the tokenizer gives for each whole text. Each is cut at most once a line."""
        split = [self._pieces(text) or [""] for text in texts]
        firsts = list(dict.fromkeys(pieces[0] for pieces in split))
        others = list(dict.fromkeys([piece for pieces in split for piece in pieces[1:]]))
        first = dict(zip(firsts, self._encode_each(firsts), strict=True))
        anchored = self._encode_each([self._anchor + piece for piece in others])
        other = {p: ids[self._anchor_length :] for p, ids in zip(others, anchored, strict=True)}
        opening, closing = (self._opening, self._closing) if add_special else ([], [])
        encoded = []
        for pieces in split:
            tokens = opening + first[pieces[0]]
            for piece in pieces[1:]:
                tokens += other[piece]
            tokens += closing
            encoded.append(tokens)
        return encoded

    def shorten(self, head: str, tail: str) -> str:
        """A short stand-in for `head`: adding `tail` changes the tokens of both in the same way."""
        ending = head[-_LONGEST_ENDING:]
        # A closing token follows only some texts, by a rule about how they start.
        found = None if self._closing else self._last_cut(ending + tail[:2])
        return self._anchor + ending[found.end() :] if found else head

    def _encode_each(self, texts: list[str]) -> Iterator[list[int]]:
        for start in range(0, len(texts), _PIECES_AT_ONCE):
            batch = texts[start : start + _PIECES_AT_ONCE]
            for encoding in self._backend.encode_batch_fast(batch, add_special_tokens=False):
                yield encoding.ids


def find_cuts(tokenizer: Any) -> Cuts | None:
    """None unless every stage of the tokenizer is known to be safe to cut."""
    from transformers import PreTrainedTokenizerFast as Usual

    if not isinstance(tokenizer, Usual) or any(
        name in vars(tokenizer) or getattr(type(tokenizer), name, 0) != getattr(Usual, name, 0)
        for name in _ENCODING_METHODS
    ):
        return None
    tokenizer("a")  # sets the backend up as for our other calls: no padding and no truncation
    backend = tokenizer.backend_tokenizer
    if not all(map(_only_surrounds, _stages(backend.post_processor))):
        return None
    if any(getattr(backend.model, name, None) for name in ("dropout", "alpha")):  # they sample
        return None
    normalisers = _stages(backend.normalizer)
    spaces = _spaces_after(normalisers)
    if not any(f"{_VISIBLE}{space}a" in _normalised(backend, f"{_VISIBLE} a") for space in spaces):
        return None
    before = _never_joined(backend, spaces) - _held_by_added_tokens(backend)
    # This normaliser reads a space and a combining mark as one character.
    after = "[ -~]" if any(stage["type"] == "Precompiled" for stage in normalisers) else "."
    letters = (letter for letter in sorted(before) if letter.isalpha())
    anchor = next((letter for letter in letters if backend.model.tokenize(letter)), None)
    return Cuts(backend, "".join(before), after, anchor) if anchor else None


def _stages(component: Any) -> list[dict[str, Any]]:
    def flatten(stage: dict[str, Any]) -> list[dict[str, Any]]:
        if stage["type"] != "Sequence":
            return [stage]
        (inner,) = (value for key, value in stage.items() if key != "type")
        return [part for each in inner for part in flatten(each)]

    try:
        return [] if component is None else flatten(json.loads(component.__getstate__()))
    except Exception:  # the library's own class, for a stage that is written in Python
        return [{"type": "custom"}]


def _only_surrounds(processor: dict[str, Any]) -> bool:
    if processor["type"] == "TemplateProcessing":
        return sum("Sequence" in part for part in processor["single"]) == 1
    return processor["type"] in ("BertProcessing", "ByteLevel", "RobertaProcessing")


def _normalised(backend: Any, text: str) -> str:
    return text if backend.normalizer is None else str(backend.normalizer.normalize_str(text))


def _spaces_after(normalisers: Iterable[dict[str, Any]]) -> set[str]:
    """What the space at a cut may have become. Nothing, if a normaliser isn't understood."""
    spaces = {" "}
    for number, stage in enumerate(normalisers):
        if stage["type"] == "Replace":
            if stage["pattern"] not in _SPACE_PATTERNS or stage["content"] not in (" ", _METASPACE):
                return set()
            if stage["pattern"] == {"String": " "} and " " in spaces:
                spaces.remove(" ")
            spaces.add(stage["content"])
        elif stage["type"] not in _LOCAL_NORMALISERS and (number or stage["type"] != "Precompiled"):
            return set()
    return spaces


def _never_joined(backend: Any, spaces: set[str]) -> set[str]:
    """The characters that never share a token of the vocabulary with a space after them."""
    for stage in _stages(backend.pre_tokenizer):
        if _starts_a_word(stage, spaces):
            return set(_VISIBLE)  # later stages, and the model, see one word at a time
        if stage["type"] == "Metaspace" and stage["replacement"] == _METASPACE:
            spaces = {_METASPACE}
        elif stage["type"] != "Digits" and (
            stage.get("pattern") != {"String": " "} or " " in spaces
        ):
            return set()
    # The whole text is one word. Unigram's sums would be rounded differently in a part of it.
    model = backend.model
    affixes = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    if type(model).__name__ != "BPE" or any(getattr(model, name) for name in affixes):
        return set()
    vocabulary: dict[str, int] = backend.get_vocab(with_added_tokens=False)
    if not spaces <= vocabulary.keys():
        return set()
    return (set(_VISIBLE) & vocabulary.keys()) - set(_BEFORE_SPACE.findall("\0".join(vocabulary)))


def _starts_a_word(stage: dict[str, Any], spaces: set[str]) -> bool:
    """Whether this pre-tokenizer always splits at a cut, and treats the two sides apart."""
    match stage:
        case {"type": "Metaspace", "split": True}:
            return bool(stage["replacement"] == _METASPACE)
        case {"type": "WhitespaceSplit"} | {"type": "ByteLevel", "use_regex": True}:
            return spaces == {" "}
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": how, "invert": invert}:
            keeps_matches = (how, invert) in (("Isolated", False), ("Removed", True))
            return (
                keeps_matches and spaces == {" "} and bool(_SPLITS_BEFORE_SPACES.fullmatch(pattern))
            )
    return False


def _held_by_added_tokens(backend: Any) -> set[str]:
    """The characters after which an added token may go on over a space, or end and start a text."""
    tokens = backend.get_added_tokens_decoder().values()
    if any(token.single_word for token in tokens):
        return set(_VISIBLE)
    texts = [token.content for token in tokens]
    texts += [_normalised(backend, token.content) for token in tokens if token.normalized]
    return set(_BEFORE_SPACE.findall(" ".join([*texts, ""])))
