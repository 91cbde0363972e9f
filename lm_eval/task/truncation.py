"""Fits prompts to the model's window as their benchmark does, with the model's tokenizer."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import islice

from lm_eval.core.backend import Backend
from lm_eval.core.records import Chat, Doc, Prompt, Request
from lm_eval.task.plan import TaskPlan, with_prompts, with_requests
from lm_eval.task.prompts import with_first_shots
from lm_eval.task.sample import Queries, Sample, by_variant
from lm_eval.task.task import Task

SHOTS_DROPPED = "shots_dropped"
ALL_SHOTS_DROPPED = "all_shots_dropped"
PER_CHARACTER = "scored_per_character"
MIDDLE_CUT = "middle_cut"
BOTH_ENDS = "longbench_both_ends"
# No tokenizer joins this to the text that follows it.
_ANCHOR = "a\n"
_MOST_SPECIAL_TOKENS = 8
_LEAST_KEPT = 1e-4
_MARGIN = 0.998  # characters only estimate tokens, and each further try counts them again
_COUNTED_TOGETHER = 256


def fit_prompts(plan: TaskPlan, backend: Backend, render: Callable[[Chat], Prompt]) -> TaskPlan:
    """Shortens the prompts that are too long, and measures the choices that need it."""
    if not (plan.task.config.adaptation or plan.task.config.cut_middle):
        return plan
    fitter = _Fitter(plan, backend, lru_cache(_COUNTED_TOGETHER)(render))
    return plan.with_samples(fitter.fitted_samples())


class _Fitter:
    """Changes batches of samples in place. A batch maps doc_ids to samples."""

    def __init__(self, plan: TaskPlan, backend: Backend, render: Callable[[Chat], Prompt]) -> None:
        self._plan, self._backend, self._render = plan, backend, render
        self._window = backend.get_tokenizer_info().get("max_length")
        self._settings = cache(backend.effective_generation)
        self._originals: dict[int, Doc] = {}

    def fitted_samples(self) -> Iterator[Sample]:
        samples = self._plan.samples.take()
        while batch := {s.doc_id: s for s in islice(samples, _COUNTED_TOGETHER)}:
            self._originals = {doc_id: sample.doc for doc_id, sample in batch.items()}
            self._fit(self._plan.task, batch)
            yield from batch.values()

    def _fit(self, task: Task, batch: dict[int, Sample]) -> None:
        config = task.config
        if config.adaptation and config.num_fewshot and not config.doc_to_image:
            self._drop_shots(task, batch)
        if config.cut_middle and not config.doc_to_image:
            self._cut_middles(task, batch)
        if task.scorer.per_token:
            self._measure_choices(batch)
        for variant, samples in by_variant(batch.values()).items():
            self._fit(self._plan.variant_tasks.get(variant, task), {s.doc_id: s for s in samples})
            for sample in samples:  # only a document's own caveats are shown
                original = batch[sample.doc_id]
                dropped = {SHOTS_DROPPED, ALL_SHOTS_DROPPED}.intersection(sample.caveats)
                original.caveats += tuple(dropped.difference(original.caveats))

    def _drop_shots(self, task: Task, batch: dict[int, Sample]) -> None:
        too_long, source = (
            self._overflowing(sample.requests for sample in batch.values()),
            task.shots(None),
        )
        shots = {doc_id: source.draw(self._originals[doc_id])[0] for doc_id in too_long}
        kept = {doc_id: len(drawn) for doc_id, drawn in shots.items() if drawn}
        fitted = {}
        while doc_ids := [doc_id for doc_id in too_long if kept.get(doc_id)]:
            for doc_id in doc_ids:
                kept[doc_id] -= 1
                shorten = partial(with_first_shots, shots=shots[doc_id], count=kept[doc_id])
                fitted[doc_id] = with_prompts(batch[doc_id].requests, shorten)
            too_long = self._overflowing([fitted[doc_id] for doc_id in doc_ids])
        for doc_id, count in kept.items():
            batch[doc_id].requests = fitted[doc_id]
            batch[doc_id].caveats += (SHOTS_DROPPED if count else ALL_SHOTS_DROPPED,)

    def _cut_middles(self, task: Task, batch: dict[int, Sample]) -> None:
        shares = self._overflowing(sample.requests for sample in batch.values())
        for doc_id in shares:
            batch[doc_id].caveats += (BOTH_ENDS,)
        if not task.config.corrections.on(BOTH_ENDS):
            return
        fitted, kept = {}, dict.fromkeys(shares, 1.0)
        # Where next to nothing fits, the backend says why.
        while shares := {i: share for i, share in shares.items() if kept[i] * share > _LEAST_KEPT}:
            for doc_id, share in shares.items():
                kept[doc_id] *= share * _MARGIN
                fitted[doc_id] = with_prompts(
                    batch[doc_id].requests, partial(_ends, share=kept[doc_id])
                )
            shares = self._overflowing([fitted[doc_id] for doc_id in shares])
        for doc_id, requests in fitted.items():
            batch[doc_id].requests = requests
            batch[doc_id].caveats += (MIDDLE_CUT,)

    def _measure_choices(self, batch: dict[int, Sample]) -> None:
        requests = [request for sample in batch.values() for request in sample.own_requests]
        choices = ["", *{request.continuation for request in requests}]
        # Alone, a text would be counted with the tokens that open a prompt.
        texts = [Request(requests[0].id, "loglikelihood_rolling", _ANCHOR + c) for c in choices]
        if (counts := self._backend.count_tokens(texts)) is None:
            for sample in batch.values():
                sample.caveats += (PER_CHARACTER,)
            return
        tokens = {choice: max(n - counts[0], 1) for choice, n in zip(choices, counts, strict=True)}

        def measured(request: Request) -> Request:
            return replace(request, continuation_tokens=tokens[request.continuation])

        for sample in batch.values():
            sample.requests = with_requests(sample.requests, measured)

    def _overflowing(self, documents: Iterable[Queries]) -> dict[int, float]:
        """With the share of each one's tokens that fits. A window of unknown size holds all."""
        requests = [r for queries in documents for r, *_ in queries] if self._window else []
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
        return int(self._window or 0) - (budget if isinstance(budget, int) else 1)


def _ends(prompt: Prompt, share: float) -> Prompt:
    """A chat loses the middle of its longest turn."""
    if isinstance(prompt, str):
        half = int(len(prompt) * share) // 2
        return prompt[:half] + prompt[len(prompt) - half :]
    longest = max(prompt, key=lambda turn: len(turn.content))
    cut = longest._replace(content=str(_ends(longest.content, share)))
    return tuple(cut if turn is longest else turn for turn in prompt)
