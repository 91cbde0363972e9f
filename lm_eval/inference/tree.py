"""Scoring through one prefix tree: each distinct position is computed once."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from lm_eval.inference.batch import Batch, PrefixTree
from lm_eval.inference.jobs import Score, ScoringJob, unpack
from lm_eval.inference.logprobs import TokenScores
from lm_eval.inference.memory import Limits
from lm_eval.inference.network import Network
from lm_eval.inference.pages import PageTable, pages_for
from lm_eval.inference.runner import ModelRunner, Setup
from lm_eval.inference.transfer import Downloads

_SLOTS_A_POSITION = 4  # of a chunk, since each branch starts a page however short it is


class ScoringTree:
    """The jobs' nodes, numbered depth first, and the node that predicts each target token."""

    def __init__(self, jobs: Sequence[ScoringJob]) -> None:
        by_input: dict[bytes, list[ScoringJob]] = {}
        for job in jobs:
            by_input.setdefault(job.packed, []).append(job)
        ordered = sorted(by_input)
        self.inputs = [unpack(packed) for packed in ordered]
        self.prefixes = PrefixTree(self.inputs)
        self.jobs = [job for packed in ordered for job in by_input[packed]]
        path = np.zeros(max(map(len, self.inputs)), np.int64)  # node numbers, by depth
        predictors, needed, self.size = [], [], 0
        for packed, inputs, shared in zip(ordered, self.inputs, self.prefixes.shared, strict=False):
            start, self.size = self.size, self.size + len(inputs) - shared
            path[shared : len(inputs)] = np.arange(start, self.size)
            for job in by_input[packed]:
                predictors.append(path[job.first_scored : len(inputs)].copy())
                needed.append(self.size)
        self.nodes_needed = np.array(needed)  # by each job, before it has its score
        self.targets = np.concatenate([job.targets for job in self.jobs])
        self.target_bounds = np.cumsum([0, *map(len, predictors)])
        by_target = np.concatenate(predictors)
        self.targets_by_node = by_target.argsort(kind="stable")
        self.predictors = by_target[self.targets_by_node]
        self._scored_nodes = np.unique(self.predictors)

    def page_table(self, limits: Limits, bytes_per_page: int) -> PageTable:
        chunk = pages_for(limits.chunk * _SLOTS_A_POSITION)
        path = self.prefixes.pages_for(max(map(len, self.inputs)))
        return PageTable(path + min(chunk, limits.cache_bytes // bytes_per_page))

    def chunks(self, table: PageTable, limits: Limits) -> Iterator[tuple[int, Batch]]:
        """Each with its first node's number. It must be run before the next one is made."""
        start = rank = position = 0
        while start < self.size:
            table.retain(np.array([rank]))
            batch, room = Batch(table), self._chunk_end(start, limits) - start
            while batch.size < room:
                inputs = self.inputs[rank]
                stop = min(len(inputs), position + room - batch.size)
                position += batch.prefill(self.prefixes.segments(rank, position, stop), inputs)
                if position < len(inputs):
                    break
                rank += 1
                position = self.prefixes.shared[rank]
            yield start, batch
            start += batch.size

    def _chunk_end(self, start: int, limits: Limits) -> int:
        """Where the chunk from `start` has all the positions, or all the logits, that it may."""
        end = min(start + limits.chunk, self.size)
        one_too_many = np.searchsorted(self._scored_nodes, start) + limits.logit_rows
        if one_too_many < len(self._scored_nodes):
            return min(end, int(self._scored_nodes[one_too_many]))
        return end


def score_tree(
    network: Network, setup: Setup, jobs: Sequence[ScoringJob], limits: Limits
) -> Iterator[tuple[ScoringJob, Score]]:
    """Yield scores as they finish."""
    tree = ScoringTree(jobs)
    table = tree.page_table(limits, setup.bytes_per_page(network.dtype))
    return walk_tree(tree, ModelRunner(network, setup, table), limits, network.softmax_dtype)


def walk_tree(
    tree: ScoringTree,
    runner: ModelRunner,
    limits: Limits,
    softmax_dtype: torch.dtype | None,
) -> Iterator[tuple[ScoringJob, Score]]:
    scores = TokenScores(tree.targets, softmax_dtype)
    downloads: Downloads[tuple[slice, int]] = Downloads()
    finished = 0
    for start, batch in tree.chunks(runner.table, limits):
        end = start + batch.size
        span = slice(*np.searchsorted(tree.predictors, [start, end]))
        nodes, rows = np.unique(tree.predictors[span] - start, return_inverse=True)
        # In one expression, so that these logits are freed before the next chunk's exist.
        picked = scores.pick(runner.logits(batch, nodes), rows, tree.targets_by_node[span])
        downloads.start((span, end), picked)
        ahead = limits.passes_ahead if end < tree.size else 0
        for (span, done), values in downloads.collect(leave=ahead):
            scores.fill(tree.targets_by_node[span], values)
            ready = int(np.searchsorted(tree.nodes_needed, done, side="right"))
            totals = scores.totals(tree.target_bounds[finished : ready + 1])
            yield from zip(tree.jobs[finished:ready], totals, strict=True)
            finished = ready
