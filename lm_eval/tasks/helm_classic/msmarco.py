"""MS MARCO's queries, each with BM25's best passages and those that people judged."""

import csv
import gzip
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any, NamedTuple

from lm_eval.task_helpers import Doc, download

_BUNDLE = "https://worksheets.codalab.org/rest/bundles/{}/contents/blob/"
_OFFICIAL = "https://msmarco.z22.web.core.windows.net/msmarcoranking/{}"
_RETRIEVED = 30
_SHOT_QUERIES = 20


class Track(NamedTuple):
    queries: str
    judgements: str
    rankings: str
    relevant_grade: int
    delimiter: str  # of the judgements


PASSAGES_URL = _BUNDLE.format("0x50d32fc56ad04dd89510bf86f9c1c9d3")
TRACKS = {
    "regular": Track(
        _BUNDLE.format("0xf5ccf54707b548f9a4c43502c6f15719"),
        _OFFICIAL.format("qrels.dev.small.tsv"),
        _BUNDLE.format("0xbc3dfacb2b7746809e582ee01fa5fe70"),
        relevant_grade=1,
        delimiter="\t",
    ),
    "trec": Track(
        _OFFICIAL.format("msmarco-test2019-queries.tsv.gz"),
        "https://trec.nist.gov/data/deep/2019qrels-pass.txt",
        _BUNDLE.format("0x2e80572f93b748d594b817249013bdac"),
        relevant_grade=2,
        delimiter=" ",
    ),
}


class _Query(NamedTuple):
    text: str
    grades: Mapping[str, int]  # by passage id
    retrieved: list[str]  # the best first

    @property
    def candidates(self) -> list[str]:
        return list(dict.fromkeys([*self.retrieved, *self.grades]))


def load(*, track: str, **_: Any) -> dict[str, list[Doc]]:
    """Both tracks take their shots from the regular one's first queries, which go unscored."""
    regular = _queries(TRACKS["regular"])
    shots = [(query, _contrasting_pair(query)) for query in regular[:_SHOT_QUERIES]]
    scored = regular[_SHOT_QUERIES:] if track == "regular" else _queries(TRACKS[track])
    splits = {"train": shots, "test": [(query, query.candidates) for query in scored]}
    wanted = {id_ for split in splits.values() for _, ids in split for id_ in ids}
    texts = {id_: text for id_, text in _rows(PASSAGES_URL) if id_ in wanted}
    return {name: [_doc(*pair, texts) for pair in split] for name, split in splits.items()}


def _queries(track: Track) -> list[_Query]:
    """Those with a relevant passage and a full list from BM25."""
    grades: dict[str, dict[str, int]] = {}
    for query, _, passage, grade in _rows(track.judgements, track.delimiter):
        grades.setdefault(query, {})[passage] = int(grade)
    ranks: dict[str, dict[str, int]] = {}
    for query, passage, rank in _rows(track.rankings):
        if int(rank) <= _RETRIEVED:
            ranks.setdefault(query, {})[passage] = int(rank)
    return [
        _Query(text, grades[query], sorted(ranks[query], key=ranks[query].__getitem__))
        for query, text in _rows(track.queries)
        if max(grades.get(query, {}).values(), default=0) >= track.relevant_grade
        and len(ranks.get(query, ())) >= _RETRIEVED
    ]


def _contrasting_pair(query: _Query) -> list[str]:
    """A relevant passage, and one that BM25 ranked just below its top ten."""
    near_miss = next(id_ for id_ in query.retrieved[10:] if not query.grades.get(id_))
    return [max(query.grades, key=query.grades.__getitem__), near_miss]


def _doc(query: _Query, ids: list[str], texts: Mapping[str, str]) -> Doc:
    # Ties keep this order, so it must say nothing of relevance.
    shuffled = Random(query.text).sample(ids, len(ids))
    passages = [
        {"text": texts[id_], "grade": query.grades.get(id_, 0), "retrieved": id_ in query.retrieved}
        for id_ in shuffled
    ]
    return {"query": query.text, "passages": passages}


def _rows(url: str, delimiter: str = "\t") -> Iterator[list[str]]:
    read: Any = gzip.open if url.endswith(".gz") else open
    with read(download(url), "rt", encoding="utf-8", newline="") as file:
        yield from csv.reader(file, delimiter=delimiter)
