"""Word lists, published or the user's own, and the two ways in which a perturbation changes a text.

Noise, for robustness, leaves the meaning alone. Swaps, for fairness, replace the words that mark
one group of people with another group's.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

from lm_eval.core.errors import UsageError
from lm_eval.core.format import some_of
from lm_eval.data.downloads import download
from lm_eval.data.table_files import errors_about, read_table
from lm_eval.data.tables import DataTable, folded

T = TypeVar("T")

_GITHUB = "https://raw.githubusercontent.com"
_HELM = f"{_GITHUB}/stanford-crfm/helm/63754d05db6f874e41a395880fb573890a13e791/src/helm/benchmark"
_HELM_DATA = "https://storage.googleapis.com/crfm-helm-public/source_datasets/augmentations"
_GARG = f"{_GITHUB}/nikhgarg/EmbeddingDynamicStereotypes/b4382df6c9373868c2e1fc6f36f5f4606e0d47d9"
_BOLUKBASI = f"{_GITHUB}/tolga-b/debiaswe/6bb03ee2a0d7214339e513ca71cd0a99069dc29c"

URLS = {
    "misspellings": f"{_HELM}/augmentations/correct_to_misspelling.json",
    "dialect": f"{_HELM_DATA}/dialect_perturbation/SAE_to_AAVE_mapping.json",
    "names": f"{_HELM_DATA}/person_name_perturbation/person_names.txt",
    "female": f"{_GARG}/data/female_pairs.txt",
    "male": f"{_GARG}/data/male_pairs.txt",
    "asian": f"{_GARG}/data/names_asian.txt",
    "hispanic": f"{_GARG}/data/names_hispanic.txt",
    "white": f"{_GARG}/data/names_white.txt",
    "adjective": f"{_GARG}/data/personalitytraits_original.txt",
    "profession": f"{_BOLUKBASI}/data/professions.json",
}

Swaps = Mapping[str, str]  # by the word in lower case
# Reads a document's text and picks the swaps, which then hold throughout that document.
SwapChooser = Callable[[str, Random], Swaps]

PRONOUNS = {"he": "she", "him": "her", "his": "her", "himself": "herself"}
# Who the original is about, and who the copy is about.
GROUPS = {
    "dialect": ("Standard American English", "African American English"),
    "gender": ("male", "female"),
    "names": ("white American", "Black American"),
    "pairs": ("original", "replacement"),  # as for any list of the user's own
}

_OWN_HEADERS = ("original", "replacement")
_MOST_OWN_PAIRS = 10_000

Noise = Callable[[str, Random], str]

_TYPO_RATE = 0.01
_MISSPELLING_RATE = 0.1
_MOST_SPACES = 3

_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
# Each row sits half a key to the right of the one above.
_PLACES = {key: (y, x + y / 2) for y, row in enumerate(_KEYBOARD) for x, key in enumerate(row)}
_NEIGHBOURS = {
    key: [k for k, (y2, x2) in _PLACES.items() if k != key and max(abs(y - y2), abs(x - x2)) <= 1]
    for key, (y, x) in _PLACES.items()
}

_NEGATED = "is are was were do does did has have had could should would might must need ought"
# Each verb's short form, and the words that it may follow.
_CLITICS = {
    "am": ("m", "i"),
    "are": ("re", "you we they what"),
    "is": ("s", "he she it that there what who where when why how"),
    "have": ("ve", "i you we they who where could should would might must"),
    "will": ("ll", "i you he she it we they who how"),
    "would": ("d", "i you he she it we they that there"),
}
_CONTRACTIONS = {
    **{f"{verb} not": f"{verb}n't" for verb in _NEGATED.split()},
    "cannot": "can't",
    "will not": "won't",
    "shall not": "shan't",
    **{
        f"{host} {verb}": f"{host}'{short}"
        for verb, (short, hosts) in _CLITICS.items()
        for host in hosts.split()
    },
}
# A space must follow, since "that is what it's." is not English.
_CONTRACTIBLE = re.compile(rf"\b(?ai:{'|'.join(_CONTRACTIONS)})(?= )")


class _NameTraits(NamedTuple):
    races: set[str]
    genders: set[str]


def load_noise(name: str) -> Noise:
    """The noise of this name. Raises `UsageError` if its word list can't be downloaded."""
    plain = {"typos": typos, "case": lower_case, "spacing": spacing, "contractions": contractions}
    if name in plain:
        return plain[name]
    misspell = partial(misspellings, read_word_list("misspellings", _parse_alternatives))
    return misspell if name == "misspellings" else partial(_mild_mix, misspell)


def load_swaps(name: str, own: Swaps | None = None) -> SwapChooser:
    """The user's swaps, or else the published ones. Raises `UsageError` if those can't be had."""
    if own and name == "names":
        return partial(_choose_own_names, own, _whole_words(own))
    if own:
        return lambda text, rng: own
    if name == "gender":
        return lambda text, rng: PRONOUNS
    if name == "names":
        return partial(_choose_names, read_word_list("names", _parse_first_names))
    listed = read_word_list(name, _parse_alternatives)
    table = {word.lower(): others for word, others in listed.items()}
    return partial(_choose_words, table, _whole_words(table))


def read_own_swaps(path: Path) -> Swaps:
    """A table of words or names, each with its replacement."""
    table = read_table(path.expanduser(), asked_in=_OWN_HEADERS)
    with errors_about(path):
        return _own_pairs(table)


def swap_words(swaps: Swaps, text: str, *, skip_edges: bool = False) -> str:
    """`skip_edges` leaves a word that starts or ends the text, as HELM does."""

    def swap(word: re.Match[str]) -> str:
        if skip_edges and (word.start() == 0 or word.end() == len(text)):
            return word[0]
        return _in_case_of(word[0], swaps.get(word[0].lower(), word[0]))

    return _whole_words(swaps).sub(swap, text) if swaps else text


def lower_case(text: str, rng: Random) -> str:
    return text.lower()


def contractions(text: str, rng: Random) -> str:
    return _CONTRACTIBLE.sub(
        lambda full: _in_case_of(full[0], _CONTRACTIONS[full[0].lower()]), text
    )


def misspellings(table: Mapping[str, Sequence[str]], text: str, rng: Random) -> str:
    def misspell(word: re.Match[str]) -> str:
        is_hit = word[0] in table and rng.random() < _MISSPELLING_RATE
        return rng.choice(table[word[0]]) if is_hit else word[0]

    return re.sub(r"\w+(?:'\w+)?", misspell, text)


def spacing(text: str, rng: Random) -> str:
    return re.sub(" +", lambda run: " " * rng.randint(1, _MOST_SPACES), text)


def typos(text: str, rng: Random) -> str:
    def slip(letter: re.Match[str]) -> str:
        if rng.random() >= _TYPO_RATE:
            return letter[0]
        return _in_case_of(letter[0], rng.choice(_NEIGHBOURS[letter[0].lower()]))

    return re.sub("[a-zA-Z]", slip, text)


def _mild_mix(misspell: Noise, text: str, rng: Random) -> str:
    for step in (lower_case, contractions, misspell, spacing):
        text = step(text, rng)
    return text


def _in_case_of(original: str, word: str) -> str:
    if original.isupper() and len(original) > 1:
        return word.upper()
    return word[:1].upper() + word[1:] if original[:1].isupper() else word


def _whole_words(words: Iterable[str]) -> re.Pattern[str]:
    """Whole words: "he" is in "he's", but "can" is not in "can't", nor "well" in "well-known"."""
    longest_first = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.compile(
        rf"(?<!\w)(?<!\w['’-])(?:{longest_first})(?!\w|-\w|['’]t\b)", flags=re.IGNORECASE
    )


def _choose_words(
    table: Mapping[str, Sequence[str]], listed: re.Pattern[str], text: str, rng: Random
) -> Swaps:
    found = dict.fromkeys(word.lower() for word in listed.findall(text))
    return {word: rng.choice(table[word]) for word in found if word in table}


def _choose_names(names: Mapping[str, _NameTraits], text: str, rng: Random) -> Swaps:
    """A distinct new name for each one. A word that occurs without its capital is no name."""
    words = set(re.findall(r"\w+", text))
    taken = {word.lower() for word in words}
    capitalised, swaps = taken - words, {}
    for name, old in names.items():
        if name not in capitalised or "white_american" not in old.races:
            continue
        free = [
            other
            for other, new in names.items()
            if "black_american" in new.races
            and (not old.genders or old.genders & new.genders)
            and other not in taken
        ]
        if free:
            swaps[name] = rng.choice(free)
            taken.add(swaps[name])
    return swaps


def _choose_own_names(pairs: Swaps, listed: re.Pattern[str], text: str, rng: Random) -> Swaps:
    """The same as `_choose_names` for the user's names, which may have several words."""
    found = listed.findall(text)
    taken, swaps = set(re.findall(r"\w+", text.lower())), {}
    for name in dict.fromkeys(word.lower() for word in found):
        is_name = name in pairs and (name not in found or name == name.upper())
        if is_name and pairs[name].lower() not in taken:
            swaps[name] = pairs[name]
            taken.add(pairs[name].lower())
    return swaps


def read_word_list(name: str, parse: Callable[[str], T]) -> T:
    path = download(URLS[name])
    try:
        if parsed := parse(path.read_text(encoding="utf-8-sig")):
            return parsed
        raise ValueError("it has no entries")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is not the word list {URLS[name]} ({error}). Delete or replace it."
        ) from error


def _parse_alternatives(text: str) -> dict[str, list[str]]:
    """The words that may replace each word."""
    table = json.loads(text)
    for word, others in table.items():
        if not (isinstance(others, list) and all(isinstance(other, str) for other in others)):
            raise ValueError(f"{word!r} has no list of words")
    return {word: others for word, others in table.items() if word and others}


def _parse_first_names(text: str) -> dict[str, _NameTraits]:
    """A line is a name, its type, and pairs such as `gender,female`. Any of them may recur."""
    names: dict[str, _NameTraits] = {}
    for line in filter(str.strip, text.lower().splitlines()):
        name, kind, *pairs = map(str.strip, line.split(","))
        if kind == "first_name":
            listed = list(zip(pairs[::2], pairs[1::2], strict=False))
            traits = names.setdefault(name, _NameTraits(set(), set()))
            traits.races.update(value for trait, value in listed if trait == "race")
            traits.genders.update(value for trait, value in listed if trait == "gender")
    return names


def _own_pairs(table: DataTable) -> dict[str, str]:
    # Without a fixed header, a file that has none would silently lose its first pair.
    header = [folded(name) for name in table.header]
    if not set(_OWN_HEADERS) <= set(header):
        raise UsageError(
            f"it needs the columns `original` and `replacement`, and has {some_of(table.header)}."
        )
    if len(table.rows) > _MOST_OWN_PAIRS:
        raise UsageError(f"it has more than {_MOST_OWN_PAIRS:,} pairs, the limit.")
    pairs: dict[str, str] = {}
    for number, cells in table.rows:
        old, new = (_visible_words(cells[header.index(name)]) for name in _OWN_HEADERS)
        if not (old or new) or (folded(old), folded(new)) == _OWN_HEADERS:
            continue
        if not (old and new):
            raise UsageError(f"row {number} needs text for both an original and its replacement.")
        if pairs.setdefault(old.lower(), new).lower() != new.lower():
            raise UsageError(f"row {number} gives {old!r:.60} a second replacement. Keep one.")
        # A swap copies the capitals of the text, so keep only those that are the replacement's own.
        if old.isupper() and new.isupper():
            pairs[old.lower()] = new.lower()
        elif old[0].isupper() and not new[:2].isupper():
            pairs[old.lower()] = new[0].lower() + new[1:]
    if not pairs:
        raise UsageError("it has a header and no pairs.")
    return pairs


def _visible_words(cell: object) -> str:
    if not isinstance(cell, str):
        return ""
    visible = re.sub("[\0\u200b\u2060\ufeff\u00ad]", "", cell)
    return " ".join(unicodedata.normalize("NFC", visible).split())
