"""The `vllm-vlm` backend. See docs/models.md."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

from lm_eval.core.errors import require
from lm_eval.core.images import IMAGE_MARKER
from lm_eval.core.records import Generation, Reply, Request
from lm_eval.models.engines.engine import Call, Completion, Engine, Refusal
from lm_eval.models.engines.generation import Result
from lm_eval.models.engines.vllm_engine import VllmEngine
from lm_eval.models.images import ImageRules, PartsTemplate, check_only_generates, load_processor
from lm_eval.models.tokenization import FittedPrompt
from lm_eval.models.vllm_causallms import VLLM

_UPSTREAM_NO_LIMIT = 999
# A waiting request holds its images as tensors, so fewer may wait than with text.
_MOST_RUNNING = 256


class _ImageCall(Call):
    """vLLM makes the tokens itself, from a prompt that is built when its turn comes."""

    prompt: Callable[[], Mapping[str, Any]]


class _SeeingEngine(VllmEngine):
    def generate_with_images(
        self, calls: Sequence[_ImageCall]
    ) -> Iterator[tuple[int, Completion | Refusal, list[int]]]:
        """Each result comes with its prompt's tokens."""
        for index, output in self._run(calls, wait_for_prefixes=False):
            if isinstance(output, Refusal):
                yield index, output, []
            else:
                self._usage["prompt_tokens"] += len(output.prompt_token_ids)
                yield index, self._completion(output), output.prompt_token_ids

    def _submit(self, index: int, call: Call) -> None:
        if not isinstance(call, _ImageCall):
            super()._submit(index, call)
            return
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import RequestOutputKind

        engine = self._llm.llm_engine
        try:
            (prompt,) = engine.renderer.render_cmpl([call.prompt()])
            parameters = self._vllm.SamplingParams(
                **call.parameters, output_kind=RequestOutputKind.FINAL_ONLY
            )
            engine.add_request(str(index), prompt, parameters, lora_request=self._lora)
        # The first two are how it says that the prompt has no place for an image.
        except (AssertionError, RuntimeError, ValueError, VLLMValidationError) as error:
            self._refused.append((index, Refusal(f"vLLM refused the request: {error}")))


class VLLM_VLM(VLLM):
    """Takes `VLLM`'s arguments too, and requests without images go its way."""

    MULTIMODAL = True

    def __init__(self, pretrained: Any = None, **arguments: Any) -> None:
        require("PIL", extra="images")
        self._images = ImageRules.take_from(arguments)
        if (most := self._images.max_images) not in (None, _UPSTREAM_NO_LIMIT):
            limits = arguments.get("limit_mm_per_prompt") or {}
            arguments["limit_mm_per_prompt"] = {**limits, "image": most}
        # A refused prompt would leave its images in that cache as sent, and fail later ones.
        arguments.setdefault("mm_processor_cache_gb", 0)
        super().__init__(pretrained, **arguments)
        given = self._options.model_dump(include={"revision", "trust_remote_code"})
        self.processor = load_processor(self._options.pretrained, **given)

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Reply]]:
        yield from super().stream([request for request in requests if not request.images])
        try:
            if with_images := [request for request in requests if request.images]:
                yield from self._generate_with_images(with_images)
        except BaseException:
            self.close()
            raise

    def check_requests(self, requests: Sequence[Request]) -> None:
        check_only_generates(requests)
        super().check_requests(requests)

    def identity(self) -> Mapping[str, Any] | None:
        identity = super().identity()
        return identity and self._images.added_to(identity)

    def would_correct(self, request: Request, reply: Reply) -> bool:
        if request.images and self._has_two_bos(request) and self.corrections.on("one_bos"):
            return True
        return super().would_correct(request, reply)

    @cached_property
    def _chat_tokenizer(self) -> Any:
        return PartsTemplate(self.processor, self._images)

    def _start_engine(self) -> Engine:
        return self._open(_SeeingEngine, self._options.batch_size or _MOST_RUNNING)

    def _generate_with_images(self, requests: list[Request]) -> Iterator[tuple[Request, Reply]]:
        for request, reply in self._calls.replies(requests, self._run_with_images):
            rows = ("one_bos",) if self._has_two_bos(request) else ()
            caveats = reply.caveats + self._images.caveats(request.images) + rows
            yield request, replace(reply, caveats=caveats)

    def _run_with_images(
        self, requests: Sequence[Request], stopping: Container[Request]
    ) -> Iterator[Result]:
        engine = cast(_SeeingEngine, self._running_engine())
        calls = [self._call(request, request in stopping) for request in requests]
        for index, result, tokens in engine.generate_with_images(calls):
            yield requests[index], result, FittedPrompt(tokens, 0, truncated=False)

    def _call(self, request: Request, with_stops: bool) -> _ImageCall:
        generation = cast(Generation, request.generation)
        # vLLM stops at the window's end.
        budget = self._calls.rules.budget(generation) or self.max_length - 1
        parameters = self._calls.parameters(generation, budget, request.seed, with_stops=with_stops)
        call = _ImageCall(b"", parameters)
        call.prompt = partial(self._prompt, request)
        return call

    def _has_two_bos(self, request: Request) -> bool:
        """vLLM lets the tokenizer add its BOS, even where the chat template wrote one."""
        adds_bos = self.tokenizer("")["input_ids"][:1] == [self.tokenizer.bos_token_id]
        return bool(adds_bos) and cast(str, request.prompt).startswith(self.tokenizer.bos_token)

    def _prompt(self, request: Request) -> dict[str, Any]:
        token = str(getattr(self.processor, "image_token", None) or IMAGE_MARKER)
        text = self._images.fill(cast(str, request.prompt), token)
        prompt: dict[str, Any] = {"prompt": text}
        if self._has_two_bos(request) and self.corrections.on("one_bos"):
            prompt = {"prompt_token_ids": self._encoder.encode_prompts([text])[0]}
        return {**prompt, "multi_modal_data": {"image": self._images.pictures(request.images)}}
