"""Fits prompts to the model's window as their benchmark does, with the model's tokenizer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from lm_eval.core.backend import Backend
from lm_eval.core.records import Chat, Doc, Prompt, Request
from lm_eval.task.plan import Example, TaskPlan
from lm_eval.task.prompts import with_first_shots
from lm_eval.task.task import Task

SHOTS_DROPPED = "some shots were dropped to fit the window"
ALL_SHOTS_DROPPED = "all shots were dropped to fit the window"
PER_CHARACTER = "the model has no tokenizer to count with, so choices are scored per character"
MIDDLE_CUT = "the prompt lost its middle to fit the window"
BOTH_ENDS = "longbench_both_ends"
# No tokenizer joins this to the text that follows it.
_ANCHOR = "a\n"
_MOST_SPECIAL_TOKENS = 8
_LEAST_KEPT = 1e-4
_MARGIN = 0.998  # characters only estimate tokens, and each further try counts them again


def fit_prompts(plan: TaskPlan, backend: Backend, render: Callable[[Chat], Prompt]) -> TaskPlan:
    """Shortens the prompts that are too long, and measures the choices that need it."""
    if not (plan.task.config.adaptation or plan.task.config.cut_middle):
        return plan
    originals = {example.doc_id: example.doc for example in plan.examples}
    return _fit(plan, originals, backend, cache(render))


def _fit(
    plan: TaskPlan, originals: Mapping[int, Doc], backend: Backend, render: Callable[[Chat], Prompt]
) -> TaskPlan:
    task, window = plan.task, _Window(backend, render)
    if not task.config.doc_to_image:
        if task.config.adaptation and task.config.num_fewshot:
            plan = _drop_shots(plan, task, originals, window)
        if task.config.cut_middle:
            plan = _cut_middles(plan, window)
    if task.scores_per_token:
        plan = _measure_choices(plan, backend)
    variants = {name: _fit(v, originals, backend, render) for name, v in plan.variants.items()}
    # Only a task's own caveats are shown.
    for variant in variants.values():
        for caveat in variant.caveats.keys() & {SHOTS_DROPPED, ALL_SHOTS_DROPPED}:
            plan = _noting(plan, caveat, variant.caveats[caveat])
    return replace(plan, variants=variants)


class _Window:
    def __init__(self, backend: Backend, render: Callable[[Chat], Prompt]) -> None:
        self._backend, self._render = backend, render
        self._size = backend.get_tokenizer_info().get("max_length")
        self._settings = cache(backend.effective_generation)

    def overflowing(self, examples: Sequence[Example]) -> dict[int, float]:
        """With the share of each one's tokens that fits. A window of unknown size holds all."""
        requests = [r for e in examples for r, *_ in e.requests] if self._size else []
        doubtful = [(r, text) for r in requests if self._may_overflow(r, text := self._as_text(r))]
        counts = self._backend.count_tokens([text for _, text in doubtful]) if doubtful else None
        pairs = zip(doubtful, counts or (), strict=False)
        return {r.id.doc_id: room / n for (r, _), n in pairs if n > (room := self._room(r))}

    def _as_text(self, request: Request) -> Request:
        """A text to score is counted whole, where a backend might count a prompt once cut."""
        prompt = request.prompt if isinstance(request.prompt, str) else self._render(request.prompt)
        whole = prompt + request.continuation if isinstance(prompt, str) else prompt
        return Request(request.id, "loglikelihood_rolling", whole)

    def _may_overflow(self, request: Request, text: Request) -> bool:
        if not isinstance(text.prompt, str):
            return True
        most_tokens = len(text.prompt.encode("utf-8", "surrogatepass")) + _MOST_SPECIAL_TOKENS
        return most_tokens > self._room(request)

    def _room(self, request: Request) -> int:
        budget = self._settings(request.generation).get("max_gen_toks") if request.generation else 0
        return int(self._size or 0) - (budget if isinstance(budget, int) else 1)


def _drop_shots(
    plan: TaskPlan, task: Task, originals: Mapping[int, Doc], window: _Window
) -> TaskPlan:
    whole = {example.doc_id: example for example in plan.examples}
    too_long, source = set(window.overflowing(plan.examples)), task.shots(None)
    shots = {doc_id: source.draw(originals[doc_id])[0] for doc_id in too_long}
    kept = {doc_id: len(drawn) for doc_id, drawn in shots.items() if drawn}
    fitted = dict(whole)
    while too_long := {doc_id for doc_id in too_long if kept.get(doc_id)}:
        for doc_id in too_long:
            kept[doc_id] -= 1
            shorten = partial(with_first_shots, shots=shots[doc_id], count=kept[doc_id])
            fitted[doc_id] = _with_prompts(whole[doc_id], shorten)
        too_long = set(window.overflowing([fitted[doc_id] for doc_id in too_long]))
    plan = replace(plan, examples=list(fitted.values()))
    plan = _noting(plan, SHOTS_DROPPED, [doc_id for doc_id, count in kept.items() if count])
    return _noting(plan, ALL_SHOTS_DROPPED, [doc_id for doc_id, count in kept.items() if not count])


def _cut_middles(plan: TaskPlan, window: _Window) -> TaskPlan:
    whole = {example.doc_id: example for example in plan.examples}
    fitting = window.overflowing(plan.examples)
    plan = _noting(plan, BOTH_ENDS, list(fitting))
    if not plan.task.config.corrections.on(BOTH_ENDS):
        return plan
    fitted, kept = dict(whole), dict.fromkeys(fitting, 1.0)
    # Where next to nothing fits, the backend says why.
    while fitting := {i: share for i, share in fitting.items() if kept[i] * share > _LEAST_KEPT}:
        for doc_id, share in fitting.items():
            kept[doc_id] *= share * _MARGIN
            fitted[doc_id] = _with_prompts(whole[doc_id], partial(_ends, share=kept[doc_id]))
        fitting = window.overflowing([fitted[doc_id] for doc_id in fitting])
    plan = replace(plan, examples=list(fitted.values()))
    return _noting(plan, MIDDLE_CUT, [doc_id for doc_id, share in kept.items() if share < 1])


def _ends(prompt: Prompt, share: float) -> Prompt:
    """A chat loses the middle of its longest turn."""
    if isinstance(prompt, str):
        half = int(len(prompt) * share) // 2
        return prompt[:half] + prompt[len(prompt) - half :]
    longest = max(prompt, key=lambda turn: len(turn.content))
    cut = longest._replace(content=str(_ends(longest.content, share)))
    return tuple(cut if turn is longest else turn for turn in prompt)


def _with_prompts(example: Example, change: Callable[[Prompt], Prompt]) -> Example:
    return _with_requests(example, lambda request: replace(request, prompt=change(request.prompt)))


def _with_requests(example: Example, change: Callable[[Request], Request]) -> Example:
    return example._replace(requests=tuple(tuple(map(change, d)) for d in example.requests))


def _measure_choices(plan: TaskPlan, backend: Backend) -> TaskPlan:
    choices = list(dict.fromkeys(request.continuation for request in plan.own_requests))
    counts = backend.count_tokens(list(_after_anchor(plan, ["", *choices])))
    if counts is None:
        return _noting(plan, PER_CHARACTER, [example.doc_id for example in plan.examples])
    tokens = {choice: max(n - counts[0], 1) for choice, n in zip(choices, counts[1:], strict=True)}

    def measured(request: Request) -> Request:
        return replace(request, continuation_tokens=tokens[request.continuation])

    return replace(plan, examples=[_with_requests(e, measured) for e in plan.examples])


def _after_anchor(plan: TaskPlan, texts: Sequence[str]) -> Iterator[Request]:
    """Alone, a text would be counted with the tokens that open a prompt."""
    request_id = next(plan.own_requests).id
    return (Request(request_id, "loglikelihood_rolling", _ANCHOR + text) for text in texts)


def _noting(plan: TaskPlan, caveat: str, doc_ids: Sequence[int]) -> TaskPlan:
    if not doc_ids:
        return plan
    merged = sorted({*plan.caveats.get(caveat, ()), *doc_ids})
    return replace(plan, caveats={**plan.caveats, caveat: merged})
