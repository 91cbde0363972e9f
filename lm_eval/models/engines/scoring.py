"""Log-likelihood requests to an engine's jobs. The rules are `hf`'s, in a narrower window."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from lm_eval.core.corrections import Corrections
from lm_eval.core.records import Reply, Request
from lm_eval.inference.jobs import Route, Score, ScoringJob, pack
from lm_eval.models.engines.engine import Engine
from lm_eval.models.hf.scoring import ScoringRules, answer_scoring
from lm_eval.models.template import TokenRequest
from lm_eval.models.tokenization import Encoder


def score_requests(
    requests: Sequence[Request],
    engine: Callable[[], Engine],
    encoder: Encoder,
    *,
    longest: int,
    corrections: Corrections,
) -> Iterator[tuple[Request, Reply]]:
    """`longest` is the most tokens, context and continuation together, to send at once."""
    encode, prefix = encoder.encode_many, encoder.prefix_token_id
    split = partial(
        encoder.split_pairs,
        exact_boundary=corrections.on("exact_boundary"),
        decode=encoder.tokenizer.decode,
    )
    rules = ScoringRules(encode, split, prefix, longest - 1, True)

    def score(pairs: Sequence[TokenRequest]) -> Iterator[tuple[int, Score, Route]]:
        jobs, askers = _distinct(list(rules.jobs(pairs)))
        for number, result in engine().score(jobs):
            yield from ((index, result, Route("plain")) for index in askers[number])

    certain = set() if corrections.on("no_empty_choice") else {*filter(_is_empty, requests)}
    for request in filter(certain.__contains__, requests):
        yield request, Reply((0.0, True), tokens_in=0, tokens_out=0, caveats=("no_empty_choice",))
    others = [request for request in requests if request not in certain]
    for request, reply, _ in answer_scoring(others, rules, score):
        yield request, replace(reply, caveats=("no_empty_choice",)) if _is_empty(request) else reply


def _is_empty(request: Request) -> bool:
    """White space at the context's end would count as a continuation."""
    is_blank = request.kind == "loglikelihood" and not request.continuation
    return is_blank and not str(request.prompt)[-1:].isspace()


def _distinct(jobs: Sequence[ScoringJob]) -> tuple[list[ScoringJob], list[list[int]]]:
    """Each different job once, and the indices of all that equal it."""
    equal: defaultdict[tuple[bytes, bytes], list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        equal[job.packed, pack(job.targets)].append(index)
    return [jobs[indices[0]] for indices in equal.values()], list(equal.values())
