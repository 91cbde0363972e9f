"""Where right answers come from. The models under test see none of it."""

import json
import random
import re
import sqlite3
import textwrap
import time
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from http.client import HTTPException
from importlib.util import find_spec
from itertools import islice
from os import cpu_count
from pathlib import Path
from typing import Any, Protocol
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request

from lm_eval.autobench import PythonSettings, WikipediaSettings
from lm_eval.autobench.models import STATE_FOLDER, SearchState
from lm_eval.autobench.questions import Material, Passage, one_line
from lm_eval.core import __version__
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import notify
from lm_eval.data.downloads import ServerBusyError, fetch
from lm_eval.data.table_files import decode
from lm_eval.sandbox import Ending, ProgramLimits, run_python

PASSAGE_CHARACTERS = 2000

# A folder of documents
_SUFFIXES = (".md", ".markdown", ".rst", ".txt")
_MOST_BYTES = 100_000_000
_HEADINGS_SHOWN = 60
_MOST_PASSAGES = 40
_SHORTEST_SECTION = 40
_SHARE_OF_BEST_MATCH = 0.6
_LONGEST_HEADING = 100
_HEADING = re.compile(r"^```.*?^```|^(#{1,6}) +([^\n]+)", re.MULTILINE | re.DOTALL)
_FILLERS = frozenset("a an and at by for from how in is its of on or the to what with".split())  # noqa: SIM905

# Programs
_LIBRARIES = {"sympy": "SymPy", "numpy": "NumPy", "scipy": "SciPy"}
_MOST_AT_ONCE = 4  # each may take 2 GB

# Wikipedia
_SEARCH_RESULTS = 5
_YEARS_OF_VIEWS = 3
_SHORTEST_EXTRACT = 200
_BACK_MATTER = frozenset({"See also", "Notes", "References", "Further reading", "External links"})


class NoMaterialError(Exception):
    """A topic can't be used. The message tells the writer and the report why."""


class AnswerSource(Protocol):
    """Finds the material on a topic. A source may inherit the default for `spare_titles`."""

    def advice(self, round_number: int) -> str:
        """What the writer must know to propose topics that this source covers."""

    def spare_titles(self, round_number: int) -> Sequence[str]:
        """Topics to try where the writer proposes too few."""
        return ()

    def find(self, title: str) -> Material:
        """The same every time for one search, which a resumed one relies on."""


def in_passages(text: str) -> Iterator[str]:
    """A text's passages, of whole lines where they fit, so that rows and items stay apart."""
    passage = ""
    for line in text.splitlines():
        is_long = len(line) > PASSAGE_CHARACTERS
        for piece in textwrap.wrap(line, PASSAGE_CHARACTERS) if is_long else [line.rstrip()]:
            if len(passage) + len(piece) > PASSAGE_CHARACTERS:
                # At the last paragraph's end, unless that leaves too little.
                done, _, rest = passage.rpartition("\n\n")
                is_enough = len(done) > PASSAGE_CHARACTERS // 2
                yield (done if is_enough else passage).strip()
                passage = rest if is_enough else ""
            passage += f"{piece}\n" if piece or passage.strip() else ""
    if passage.strip():
        yield passage.strip()


class FolderSource(AnswerSource):
    """A folder of the user's own documents, searched by keyword."""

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
        notify("documents_skipped", files=count(len(others), "file"), names=some_of(others))
    if sum(file.stat().st_size for file in documents) > _MOST_BYTES:
        raise UsageError(f"{folder} has over {_MOST_BYTES // 10**6} MB of text. Name a part of it.")
    return [file for file in documents if file.stat().st_size]


def _read_passages(file: Path, folder: Path) -> Iterator[Passage]:
    source = one_line(file.relative_to(folder).as_posix())
    for heading, body in _sections(_text_of(file), re.sub(r"[-_]", " ", file.stem)):
        for text in in_passages(body):
            if len(text) >= _SHORTEST_SECTION:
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
    """Each section with all the headings above it, since "Prices" doesn't say of what."""
    start, titles = 0, {1: name}
    for match in _HEADING.finditer(text):
        if match[1]:  # otherwise a block of code, whose comments look like headings
            yield _trail(titles.values()), text[start : match.start()]
            depth, start = len(match[1]), match.end()
            titles = {d: title for d, title in titles.items() if d < depth} | {depth: match[2]}
    yield _trail(titles.values()), text[start:]


def _trail(titles: Iterable[str]) -> str:
    """Headings as one topic, without the `|` that parts a proposal's fields."""
    return one_line(" / ".join(titles).replace("|", "/"))[-_LONGEST_HEADING:].strip()


class ProgramSource(AnswerSource):
    """Answers that a model's Python computes, in the code sandbox."""

    def __init__(self, settings: PythonSettings, state: SearchState) -> None:
        self._limits, self._state = ProgramLimits(settings.cpu_seconds, output_mb=1), state
        self.libraries = ", ".join(name for module, name in _LIBRARIES.items() if find_spec(module))

    def advice(self, round_number: int) -> str:
        return "Each topic must be a kind of problem whose answer a short Python program computes."

    def find(self, title: str) -> Material:
        return Material(title)

    def outputs(self, programs: Sequence[str]) -> list[str]:
        """The one line that each printed, or nothing."""
        keys = {program: ("output", program, self._limits.cpu_seconds) for program in programs}
        new = [program for program, key in keys.items() if self._state.get(key) is None]
        with ThreadPoolExecutor(min(cpu_count() or 1, _MOST_AT_ONCE)) as threads:
            for program, output in zip(new, threads.map(self._run, new), strict=True):
                self._state.put(keys[program], output)
        return [self._state.get(keys[program]) for program in programs]

    def _run(self, program: str) -> str:
        execution = run_python(program, self._limits)
        lines = execution.stdout.strip().splitlines()
        if execution.ending is not Ending.COMPLETED or len(lines) != 1:
            return ""
        return "" if lines[0] in ("None", "nan", "[]") else one_line(lines[0])


class WikipediaSource(AnswerSource):
    """Wikipedia's articles, through the MediaWiki and page-view APIs."""

    def __init__(self, settings: WikipediaSettings, state: SearchState) -> None:
        self._settings, self._state = settings, state
        self._agent = f"lm_eval-autobench-bot/{__version__} ({settings.contact}) Python-urllib"
        self._next_request_at = 0.0

    def advice(self, round_number: int) -> str:
        return "Each topic must be the title of a widely read Wikipedia article."

    def find(self, title: str) -> Material:
        """The article of this title, or else the first well-read one that a search finds."""
        least, most = self._settings.min_views, None
        named = self._article(title)
        for page in [named] if named else filter(None, map(self._article, self._search(title))):
            views = self._views(page["title"]) if least else None
            if views is None or views >= least:
                return Material(page["title"], self._passages(page), views)
            most = max(most or 0, views)
        if most is None:
            raise NoMaterialError("no such article")
        raise NoMaterialError(f"too obscure, with {most:,} views of the {least:,} needed")

    def _article(self, title: str) -> Mapping[str, Any] | None:
        found = self._query(
            titles=title, redirects=1, prop="info|pageprops", inprop="url", ppprop="disambiguation"
        )
        # A title with another wiki's prefix gives no pages at all.
        page: Mapping[str, Any] = next(iter(found.get("query", {}).get("pages", ())), {})
        is_article = page.get("ns") == 0 and "pageid" in page  # unless missing or invalid
        return page if is_article and "disambiguation" not in page.get("pageprops", {}) else None

    def _search(self, words: str) -> Iterator[str]:
        def titles() -> Iterator[str]:
            search = {"list": "search", "srsearch": words, "srlimit": _SEARCH_RESULTS, "srprop": ""}
            position: Mapping[str, Any] = {}
            for _ in range(_SEARCH_RESULTS):
                found = self._query(**search, **position)
                yield from (hit["title"] for hit in found.get("query", {}).get("search", ()))
                if not (position := found.get("continue", {})):
                    return

        return islice(titles(), _SEARCH_RESULTS)

    def _views(self, title: str) -> int:
        today = date.fromisoformat(self._state.remember("today", lambda: str(date.today())))
        start = date(today.year - _YEARS_OF_VIEWS, today.month, 1)
        end = today.replace(day=1) - timedelta(days=1)
        article = quote(title.replace(" ", "_"), safe="")
        found = self._get(
            f"{str(self._settings.pageviews_url).rstrip('/')}/per-article/"
            f"{self._settings.api_url.host}/all-access/user/{article}/monthly/"
            f"{start:%Y%m%d}/{end:%Y%m%d}",
            if_absent={"items": []},  # its answer for an article that nobody read
        )
        return sum(month["views"] for month in found["items"])

    def _passages(self, page: Mapping[str, Any]) -> tuple[Passage, ...]:
        found = self._query(pageids=page["pageid"], prop="extracts", explaintext=1)
        lines = found["query"]["pages"][0].get("extract", "").splitlines()
        end = next((i for i, line in enumerate(lines) if line[3:-3] in _BACK_MATTER), None)
        address = page["fullurl"]
        revision = f"{address}{'&' if '?' in address else '?'}oldid={page['lastrevid']}"
        passages = tuple(
            Passage(revision, page["title"], text)
            for text in in_passages("\n".join(lines[:end]))
            if len(text) >= _SHORTEST_EXTRACT
        )
        if not passages:
            raise NoMaterialError("its article has too little text")
        return passages

    def _query(self, **parameters: Any) -> Any:
        always = {"action": "query", "format": "json", "formatversion": 2, "maxlag": 5}
        return self._get(f"{self._settings.api_url}?{urlencode(always | parameters)}")

    def _get(self, url: str, if_absent: object = None) -> Any:
        return self._state.remember(url, lambda: self._fetch(url, if_absent))

    def _fetch(self, url: str, if_absent: object) -> object:
        time.sleep(max(0.0, self._next_request_at - time.monotonic()))
        request = Request(url, headers={"User-Agent": self._agent})
        try:
            return fetch(request, _read_api_reply, retries=5, first_wait=5, retry_unreachable=True)
        except HTTPError as error:
            error.close()
            if error.code == 404 and if_absent is not None:
                return if_absent
            failure = str(error.code)
        except (OSError, HTTPException, ValueError) as error:
            failure = str(error)
        finally:
            self._next_request_at = time.monotonic() + 60 / self._settings.requests_per_minute
        raise EvalError(
            f"Can't read {url.partition('?')[0]}: it answered {failure}. Check the address and "
            "your connection, or wait; the same command resumes."
        )


def _read_api_reply(response: Any) -> object:
    """The MediaWiki API reports its own errors with the status 200."""
    try:
        body = json.load(response)
        code = body.get("error", {}).get("code")
    except (ValueError, AttributeError):
        raise ValueError("something other than the API's JSON") from None
    if code is not None:
        raise ServerBusyError(code) if code in ("maxlag", "ratelimited") else ValueError(code)
    return body
