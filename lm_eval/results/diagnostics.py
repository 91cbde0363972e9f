"""Counts of what can pass for a wrong answer: cut prompts, cut replies, failed extraction."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from lm_eval.core.corrections import CORRECTIONS
from lm_eval.core.format import count, some_of
from lm_eval.core.records import Reply
from lm_eval.task.plan import Example
from lm_eval.task.scores import TaskScores

# Each key's test of a reply, and how the summary words it.
_REPLY_COUNTS: Mapping[str, tuple[Callable[[Reply], bool], str]] = {
    "cut_off_replies": (lambda r: r.finish_reason == "length", "cut off by the token budget"),
    "unfinished_reasoning": (lambda r: r.reasoning_unfinished, "ended inside the reasoning"),
    "empty_replies": (lambda r: isinstance(r.value, str) and not r.value.strip(), "empty"),
    "blocked_replies": (lambda r: r.finish_reason == "blocked", "blocked by the provider"),
}


def diagnose(scores: TaskScores) -> dict[str, Any]:
    plan, counts = scores.plan, Counter[str]()
    caveats = Counter(chain.from_iterable(caveats_by_document(scores).values()))
    for example in plan.examples:
        replies = [scores.replies[request] for draws in example.requests for request in draws]
        counts["truncated_prompts"] += any(reply.truncated for reply in replies)
        for reply in replies:
            if isinstance(reply.value, str):
                counts.update(key for key, (test, _) in _REPLY_COUNTS.items() if test(reply))
    generation = plan.examples[0].requests[0][0].generation if plan.examples else None
    if generation and generation.max_tokens == 1:
        counts["cut_off_replies"] = 0  # such a task asks for one letter, and no more
    return {
        "failed_documents": len(scores.failures),
        **{key: counts[key] for key in ("truncated_prompts", *_REPLY_COUNTS)},
        "unextracted_replies": {
            name: sum(score.unextracted for score in by_id.values())
            for name, by_id in scores.documents.items()
        },
        "caveats": {caveat: n for caveat, n in caveats.items() if caveat not in CORRECTIONS},
    }


def caveats_by_document(scores: TaskScores) -> dict[int, list[str]]:
    found = {example.doc_id: _caveats(example, scores) for example in scores.plan.examples}
    for caveat, doc_ids in scores.plan.caveats.items():
        for doc_id in doc_ids:
            found.setdefault(doc_id, []).append(caveat)
    return {doc_id: list(dict.fromkeys(caveats)) for doc_id, caveats in found.items()}


def _caveats(example: Example, scores: TaskScores) -> list[str]:
    replies = [scores.replies[request] for draws in example.requests for request in draws]
    found: list[str | Sequence[str] | None] = [
        caveat for reply in replies for caveat in reply.caveats
    ]
    if example.doc_id not in scores.failures:
        found += [by_id[example.doc_id].caveat for by_id in scores.documents.values()]
        check = scores.plan.task.config.reply_to_caveat
        if check and isinstance(replies[0].value, str):
            with scores.plan.task.source.blame("reply_to_caveat"):
                found.append(check(example.doc, replies[0].value))
    listed = ([each] if isinstance(each, str) else each for each in found if each)
    return list(chain.from_iterable(listed))


def diagnostic_lines(by_task: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """A line for each kind of trouble that occurred, with the tasks that had it."""
    found: dict[tuple[str, str, str], dict[str, int]] = {}
    for task, diagnostics in by_task.items():
        for wording, number in _worded(diagnostics):
            if number:
                found.setdefault(wording, {})[task] = number
    for (noun, plural, what), numbers in found.items():
        tasks = [f"{task} {n}" for task, n in numbers.items()] if len(numbers) > 1 else [*numbers]
        yield f"{count(sum(numbers.values()), noun, plural)}{what} ({some_of(tasks)})"


def _worded(diagnostics: Mapping[str, Any]) -> Iterator[tuple[tuple[str, str, str], int]]:
    yield ("prompt", "prompts", " truncated to fit the window"), diagnostics["truncated_prompts"]
    for key, (_, what) in _REPLY_COUNTS.items():
        yield ("reply", "replies", f" {what}"), diagnostics[key]
    for name, number in diagnostics["unextracted_replies"].items():
        by = "" if name == "none" else f" by the filter {name}"
        yield ("reply", "replies", f" with no answer extracted{by}"), number
    for caveat, number in diagnostics["caveats"].items():
        yield ("document", "documents", f": {caveat}"), number
