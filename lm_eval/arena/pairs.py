"""Two runs' replies to the same question: what a person or a model votes on."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from lm_eval.analysis.documents import Document, Text, text_of
from lm_eval.analysis.runs import Run, align
from lm_eval.arena.questions import reference_of, turns_of
from lm_eval.arena.votes import Vote, Winner, words_in
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import count, some_of
from lm_eval.core.records import Chat
from lm_eval.results.encoding import sha256

log = logging.getLogger(__name__)

_WITHHELD = "withhold_text keeps them off a page that others can open"

Matchup = tuple[Run, Run]


@dataclass(frozen=True, slots=True)
class Question:
    task: str
    doc_id: int
    doc_hash: str
    turns: Chat
    reference: str
    replies: Mapping[Run, str]


@dataclass(frozen=True, slots=True)
class Pair:
    question: Question
    left: Run
    right: Run

    @property
    def replies(self) -> tuple[str, str]:
        return self.question.replies[self.left], self.question.replies[self.right]

    @property
    def key(self) -> str:
        sides = sorted(zip((self.left.label, self.right.label), self.replies, strict=True))
        return sha256(json.dumps([self.question.task, self.question.doc_hash, sides]))[:20]

    def swapped(self) -> "Pair":
        return Pair(self.question, self.right, self.left)

    def vote(self, winner: Winner, **voter: Any) -> Vote:
        left, right = map(words_in, self.replies)
        return Vote(
            left=self.left.label,
            right=self.right.label,
            winner=winner,
            task=self.question.task,
            doc_id=self.question.doc_id,
            doc_hash=self.question.doc_hash,
            pair=self.key,
            left_words=left,
            right_words=right,
            left_run=self.left.path.name,
            right_run=self.right.path.name,
            **voter,
        )


def gather(
    runs: Sequence[Run], tasks: Sequence[str] = (), *, shared: bool = False
) -> dict[Matchup, list[Question]]:
    """The questions that each two runs both replied to. `shared` leaves out withheld tasks."""
    if len(runs) < 2:
        raise UsageError("An arena needs at least two runs. `lm-eval ls runs` lists them.")
    if bare := [run.label for run in runs if not run.samples]:
        raise UsageError(f"No samples were kept of {some_of(bare)}. Upstream needs --log_samples.")
    left_out: dict[str, Counter[str]] = defaultdict(Counter)
    matchups: dict[Matchup, list[Question]] = defaultdict(list)
    for task in _chosen(runs, tasks):
        withheld = shared and any(run.withholds_text(task) for run in runs)
        for row in align(runs, task):
            copies = {run: doc for run, doc in zip(runs, row, strict=True) if doc}
            question = _WITHHELD if withheld else _question(task, copies)
            if isinstance(question, str):
                left_out[question][task] += 1
                continue
            for matchup in combinations(question.replies, 2):
                matchups[matchup].append(question)
    reasons = [
        f"Left out {count(tally.total(), 'document')} of {some_of(list(tally))}: {reason}."
        for reason, tally in left_out.items()
    ]
    if not matchups:
        raise UsageError(" ".join(["There are no two replies to compare.", *reasons]))
    for reason in reasons:
        log.warning("%s", reason)
    if absent := [run.label for run in runs if not any(run in matchup for matchup in matchups)]:
        log.warning("No other run replied to the same documents as %s.", some_of(absent))
    return dict(matchups)


def _chosen(runs: Sequence[Run], wanted: Sequence[str]) -> list[str]:
    known = list(dict.fromkeys(task for run in runs for task in run.samples))
    chosen = set()
    for name in wanted:
        if not (leaves := {leaf for run in runs for leaf in run.leaves(name) if leaf in known}):
            hint = did_you_mean(name, known) or f" They have {some_of(known)}."
            raise UsageError(f"The runs have no task {name!r}.{hint}")
        chosen |= leaves
    return [task for task in known if task in chosen or not wanted]


def _question(task: str, copies: Mapping[Run, Document]) -> Question | str:
    """Or why this document can't be voted on."""
    if len(copies) < 2:
        return "only one run has them"
    samples = {run: document.sample() for run, document in copies.items()}
    texts: dict[Run, Text] = {run: text_of(sample) for run, sample in samples.items()}
    replies = {run: text.reply.strip() for run, text in texts.items() if text.reply is not None}
    first = next(iter(copies))
    if len(replies) < 2:
        failed = any(document.error for document in copies.values())
        return "their requests failed" if failed else "they are scored by likelihood, with no reply"
    if any("arg_2" in request for request in samples[first]["arguments"].values()):
        return "they have images, which samples don't keep"
    turns, reference = turns_of(task, list(texts.items())), reference_of(task, first, texts[first])
    return Question(task, copies[first].doc_id, copies[first].identity, turns, reference, replies)


def pairs_of(matchups: Mapping[Matchup, Sequence[Question]]) -> Iterator[Pair]:
    return (Pair(q, *matchup) for matchup, questions in matchups.items() for q in questions)
