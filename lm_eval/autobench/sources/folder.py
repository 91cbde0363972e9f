"""A folder of the user's own documents, searched by keyword."""

import logging
import random
import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from lm_eval.autobench.notebook import STATE_FOLDER
from lm_eval.autobench.parsing import one_line
from lm_eval.autobench.records import Material, Passage
from lm_eval.autobench.sources.base import NoMaterialError, in_passages
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count, some_of
from lm_eval.data.table_files import decode

log = logging.getLogger(__name__)

_SUFFIXES = (".md", ".markdown", ".rst", ".txt")
_MOST_BYTES = 100_000_000
_HEADINGS_SHOWN = 60
_MOST_PASSAGES = 40
_SHORTEST_PASSAGE = 40
_SHARE_OF_BEST_MATCH = 0.6
_LONGEST_HEADING = 100
_HEADING = re.compile(r"^```.*?^```|^(#{1,6}) +([^\n]+)", re.MULTILINE | re.DOTALL)
_FILLERS = frozenset("a an and at by for from how in is its of on or the to what with".split())  # noqa: SIM905


class Folder:
    def __init__(self, path: Path, seed: int) -> None:
        self._seed = seed
        self._passages = [p for file in _documents(path) for p in _read_passages(file, path)]
        if not self._passages:
            raise UsageError(f"{path} has no text in files that end in {', '.join(_SUFFIXES)}.")
        self._headings = list(dict.fromkeys(passage.heading for passage in self._passages))
        self._index = sqlite3.connect(":memory:")
        self._index.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(heading, text, tokenize='porter unicode61')"
        )
        self._index.executemany(
            "INSERT INTO passages(rowid, heading, text) VALUES (?, ?, ?)",
            ((row, passage.heading, passage.text) for row, passage in enumerate(self._passages)),
        )

    def advice(self, round_number: int) -> str:
        listed = "".join(f"\n- {heading}" for heading in self.spare_titles(round_number))
        return f"Each topic must be the name of a section of our documents, such as these:{listed}"

    def spare_titles(self, round_number: int) -> list[str]:
        draw = random.Random(f"{self._seed} {round_number}")
        return draw.sample(self._headings, min(len(self._headings), _HEADINGS_SHOWN))

    def find(self, title: str) -> Material:
        trail = f"{title.casefold()} / "  # a section includes those under it
        named = [p for p in self._passages if f"{p.heading.casefold()} / ".startswith(trail)]
        passages = named or [self._passages[row] for row in self._search(title)]
        if not passages:
            raise NoMaterialError("the documents don't cover it")
        return Material(title, tuple(passages[:_MOST_PASSAGES]))

    def _search(self, title: str) -> list[int]:
        """The best matches among the passages that have over half of the title's words."""
        words = dict.fromkeys(re.findall(r"[^\W_]+", title.lower()))
        terms = [f'"{word}"' for word in words if word not in _FILLERS]
        scores: dict[int, float] = {}
        matched: Counter[int] = Counter()
        query = "SELECT rowid, -bm25(passages, 3.0, 1.0) FROM passages WHERE passages MATCH ?"
        for term in terms:
            for row, score in self._index.execute(query, (term,)):
                scores[row] = scores.get(row, 0.0) + score
                matched[row] += 1
        rows = sorted(
            (row for row in scores if 2 * matched[row] > len(terms)),
            key=lambda row: (-scores[row], row),
        )
        return [row for row in rows if scores[row] >= _SHARE_OF_BEST_MATCH * scores[rows[0]]]


def _documents(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}.")
    searches = {state.parent for state in folder.rglob(STATE_FOLDER)}
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and searches.isdisjoint(file.parents)
    ]
    documents = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if others := [file.name for file in files if file.suffix.lower() not in _SUFFIXES]:
        log.warning(
            "Skipped %s: %s. Save them as text or Markdown to have them read.",
            count(len(others), "file"),
            some_of(others),
        )
    if sum(file.stat().st_size for file in documents) > _MOST_BYTES:
        raise UsageError(f"{folder} has over {_MOST_BYTES // 10**6} MB of text. Name a part of it.")
    return [file for file in documents if file.stat().st_size]


def _read_passages(file: Path, folder: Path) -> Iterator[Passage]:
    source = one_line(file.relative_to(folder).as_posix())
    for heading, body in _sections(_text_of(file), re.sub(r"[-_]", " ", file.stem)):
        for text in in_passages(body):
            if len(text) >= _SHORTEST_PASSAGE:
                yield Passage(source, heading, text)


def _text_of(file: Path) -> str:
    try:
        text, _ = decode(file.read_bytes(), None)
    except OSError as error:
        raise UsageError(f"{file} can't be read: {error.strerror}.") from error
    except UsageError as error:
        raise UsageError(f"{file} is not text that we can read. Save it as UTF-8.") from error
    return "\n".join(unicodedata.normalize("NFC", text).splitlines())


def _sections(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Each under the headings that lead to it, since "Prices" alone doesn't say of what."""
    start, titles = 0, {1: name}
    for match in _HEADING.finditer(text):
        if match[1]:  # otherwise a block of code, whose comments look like headings
            yield _trail(titles.values()), text[start : match.start()]
            depth, start = len(match[1]), match.end()
            titles = {d: title for d, title in titles.items() if d < depth} | {depth: match[2]}
    yield _trail(titles.values()), text[start:]


def _trail(titles: Iterable[str]) -> str:
    """A writer repeats it as a topic, in a line where `|` parts the fields."""
    return one_line(" / ".join(titles).replace("|", "/"))[-_LONGEST_HEADING:].strip()
