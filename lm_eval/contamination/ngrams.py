"""Finds the n-grams of many texts in a stream, whatever its case, spacing and punctuation.

An automaton of all n-grams would be too large for the processor's caches. So every eighth
position of the stream is first looked up by a hash, and an Aho-Corasick automaton then searches
around those few places, for only the n-grams that could be there.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lm_eval.answers.text_metrics import spaced
from lm_eval.contamination.corpus import EXTRA
from lm_eval.core.errors import require

# Each task's documents, and each document's texts.
Tasks = Sequence[Sequence[Sequence[str]]]

# In letters and digits. A match this long always holds three whole words of eight bytes.
SHORTEST = 32
_LONGEST = 256
_HASHED = 24
_FILTER_BITS = 24
# An n-gram that so many of a task's documents share is its instruction, and not their content.
_FEWEST_SHARING, _SHARE_OF_DOCUMENTS = 10, 0.2
_ASCII_CODES = bytes(range(256)).lower()
_ASCII_OTHERS = bytes(code for code in range(128) if not chr(code).isalnum())
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def normalised(text: str) -> bytes:
    """Return a byte for each letter and digit."""
    if text.isascii():  # a short text would spend most of its time in calling NumPy
        return text.encode().translate(_ASCII_CODES, _ASCII_OTHERS)
    return _codes(text).tobytes().translate(None, b"\0")


class NgramIndex:
    """Documents are numbered in the order given, through all their tasks.

    Each is one or more texts. It is `unsearchable` if the first has no n-gram of its own.
    """

    def __init__(self, tasks: Tasks, words: int) -> None:
        documents = [document for task in tasks for document in task]
        texts = [text for document in documents for text in document]
        owners = np.repeat(np.arange(len(documents)), list(map(len, documents)))
        letters = list(map(normalised, texts))
        self._letters = b"".join(letters)
        padded = self._letters + bytes(_HASHED)
        at_every_byte = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        hashes = _hash(at_every_byte[:-16], at_every_byte[8:-8], at_every_byte[16:])
        spans = _spans(texts, np.cumsum([0, *map(len, letters)]), words)
        spans = spans[:, ~self._are_instructions(tasks, letters, spans, hashes)]
        self._starts, self._ends, self._owners = spans[0], spans[1], owners[spans[2]]
        firsts = np.searchsorted(owners, range(len(documents)))
        self.unsearchable = set(np.flatnonzero(~np.isin(firsts, spans[2])).tolist())
        self._positions = np.argsort(hashes)
        self._hashes = hashes[self._positions]
        # A Bloom filter in two stages, so that only what passes the first reads the second.
        self._filters = np.zeros((2, 2**_FILTER_BITS), bool)
        for stage, own in enumerate(self._filters):
            own[_slots(hashes, stage)] = True
        self._automaton = require("ahocorasick_rs", extra=EXTRA).BytesAhoCorasick

    def search(self, pieces: Iterable[str]) -> set[int]:
        """Return the documents that share an n-gram with the stream."""
        found, letters = set[int](), b""
        for piece in pieces:
            letters = letters[-_LONGEST:] + normalised(piece)
            found |= self._search(letters + bytes(_HASHED - len(letters) % 8), found)
        return found

    def _are_instructions(
        self, tasks: Tasks, letters: Sequence[bytes], spans: NDArray[Any], hashes: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """Return whether each n-gram is in so many of its task's texts that it is ignored."""
        task_of = [i for i, task in enumerate(tasks) for document in task for _ in document]
        most = [
            max(_FEWEST_SHARING, _SHARE_OF_DOCUMENTS * len(set(map(tuple, task)))) for task in tasks
        ]
        # Only those whose opening is common can be, and they are few.
        _, opening, times = np.unique(hashes[spans[0]], return_inverse=True, return_counts=True)
        common = np.flatnonzero(times[opening] > _FEWEST_SHARING)
        ngrams, holders = [], defaultdict(set)
        for start, end, text in spans[:, common].T.tolist():
            ngrams.append((task_of[text], self._letters[start:end]))
            holders[ngrams[-1]].add(letters[text])
        ignored = np.zeros(spans.shape[1], bool)
        ignored[common] = [len(holders[task, ngram]) > most[task] for task, ngram in ngrams]
        return ignored

    def _search(self, letters: bytes, known: set[int]) -> set[int]:
        words = np.frombuffer(letters, "<u8")
        hashes = _hash(words[:-2], words[1:-1], words[2:])
        places = np.flatnonzero(self._filters[0].take(_slots(hashes, 0)))
        places = places[self._filters[1].take(_slots(hashes[places], 1))]
        places = places[np.argsort(hashes[places])]  # a sorted search stays in the cache
        nearest = np.searchsorted(self._hashes, hashes[places]).clip(max=len(self._hashes) - 1)
        places = places[self._hashes[nearest] == hashes[places]]
        if not (ngrams := self._ngrams_holding(np.unique(hashes[places]), known)):
            return set()
        is_near, reach = np.zeros(len(words), bool), _LONGEST // 8
        for place in places.tolist():
            is_near[max(place - reach, 0) : place + reach] = True
        automaton, owners = self._automaton(list(ngrams)), list(ngrams.values())
        matches = automaton.find_matches_as_indexes(words[is_near].tobytes(), overlapping=True)
        return {owner for number in {match[0] for match in matches} for owner in owners[number]}

    def _ngrams_holding(self, hashes: NDArray[Any], known: set[int]) -> dict[bytes, set[int]]:
        """Return the n-grams that hold any of these hashes, each with its documents."""
        first, last = (np.searchsorted(self._hashes, hashes, side) for side in ("left", "right"))
        positions = self._positions[_ranges(first, last)]
        first = np.searchsorted(self._ends, positions + _HASHED)
        chosen = np.unique(_ranges(first, np.searchsorted(self._starts, positions, "right")))
        ngrams: dict[bytes, set[int]] = {}
        columns = (column[chosen].tolist() for column in (self._starts, self._ends, self._owners))
        for start, end, owner in zip(*columns, strict=True):
            if owner not in known:
                ngrams.setdefault(self._letters[start:end], set()).add(owner)
        return ngrams


def _spans(texts: Sequence[str], offsets: NDArray[Any], words: int) -> NDArray[Any]:
    """Return three rows: each n-gram's start and end among all letters, and its text's number.

    `offsets` says where each text starts, and the last ends. A text of fewer words is one n-gram.
    """
    in_words = "".join(" ".join(spaced(text).split()) + " " for text in texts)
    letters_so_far = np.cumsum(_codes(in_words) != 0, dtype=np.int32)
    bounds = np.append(0, letters_so_far[_points(in_words) == ord(" ")])
    bounds = bounds[np.diff(bounds, prepend=-1) > 0]  # a word may have no letter
    starts = bounds[:-1]
    numbers = np.searchsorted(offsets, starts, "right") - 1
    ends = np.append(bounds[words:], [bounds[-1] + 1] * min(words, len(bounds)))[:-1]
    is_whole, limits = starts == offsets[numbers], offsets[numbers + 1]
    has_words = is_whole | (ends <= limits)
    ends = np.minimum(ends, limits).clip(starts + SHORTEST, starts + _LONGEST)
    return np.array([starts, ends, numbers], np.int64)[:, has_words & (ends <= limits)]


def _points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _codes(text: str) -> NDArray[np.uint8]:
    return _code_table().take(_points(text), mode="clip")


@cache
def _code_table() -> NDArray[np.uint8]:
    """Map each character to a byte, without accent or case. Other scripts share 127 codes."""

    def code(character: str) -> int:
        base = unicodedata.normalize("NFKD", character.upper()[0])[0].casefold()[0]
        if not base.isalnum():
            return 0
        own = ord(character if "가" <= character <= "힣" else base)  # Hangul would lose its vowels
        return own if own < 128 else 128 + own % 127

    characters = map(chr, range(0x20000))
    return np.array([*(code(each) if each.isalnum() else 0 for each in characters), 0], np.uint8)


def _hash(*words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    total = np.zeros(len(words[0]), np.uint64)
    for own, multiplier in zip(words, _MULTIPLIERS, strict=True):
        total += own * multiplier
    return total


def _slots(hashes: NDArray[np.uint64], stage: int) -> NDArray[np.int64]:
    unused = hashes << np.uint64(stage * _FILTER_BITS)
    return (unused >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


def _ranges(starts: NDArray[Any], ends: NDArray[Any]) -> NDArray[Any]:
    """Return all the numbers of all these ranges."""
    sizes = (ends - starts).clip(min=0)
    numbers: NDArray[Any] = np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
    numbers += np.arange(len(numbers))
    return numbers
