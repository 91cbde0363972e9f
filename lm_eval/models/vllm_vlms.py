"""The `vllm-vlm` backend: vLLM's models that take images. See docs/models.md."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, cast

from lm_eval.core.errors import require
from lm_eval.core.records import IMAGE_MARKER, Generation, Reply, Request
from lm_eval.models.generation import GenerationRules
from lm_eval.models.images import (
    ImageRules,
    PartsTemplate,
    check_only_generates,
    has_second_bos,
    load_processor,
)
from lm_eval.models.serving import EngineCall
from lm_eval.models.tokenization import FittedPrompt
from lm_eval.models.vllm_causallms import VLLM

_UPSTREAM_NO_LIMIT = 999


class VLLM_VLM(VLLM):
    """Takes `VLLM`'s arguments too, and answers requests without images as that does."""

    MULTIMODAL = True
    # A waiting request holds its images as tensors, so fewer may wait than with text.
    _most_running = 256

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

    def check_requests(self, requests: Sequence[Request]) -> None:
        check_only_generates(requests)
        super().check_requests(requests)

    def identity(self) -> Mapping[str, Any] | None:
        identity = super().identity()
        return identity and self._images.added_to(identity)

    def would_correct(self, request: Request, reply: Reply) -> bool:
        if self._has_two_bos(request) and self.corrections.on("one_bos"):
            return True
        return super().would_correct(request, reply)

    @cached_property
    def _chat_tokenizer(self) -> Any:
        return PartsTemplate(self.processor, self._images)

    def _caveats_for(self, request: Request) -> tuple[str, ...]:
        bos = ("one_bos",) if self._has_two_bos(request) else ()
        return super()._caveats_for(request) + self._images.caveats(request.images) + bos

    def _fit_prompts(
        self, requests: Sequence[Request], rules: GenerationRules
    ) -> dict[Request, FittedPrompt]:
        """vLLM makes the tokens of a prompt with images itself, and stops at the window's end."""
        prompts = super()._fit_prompts(
            [request for request in requests if not request.images], rules
        )
        for request in (request for request in requests if request.images):
            budget = rules.budget(cast(Generation, request.generation))
            prompts[request] = FittedPrompt([], budget or self.max_length - 1, truncated=False)
        return prompts

    def _engine_call(self, request: Request, prompt: FittedPrompt, stops: list[str]) -> EngineCall:
        build = partial(self._prompt_with_images, request) if request.images else None
        return super()._engine_call(request, prompt, stops)._replace(build_prompt=build)

    def _has_two_bos(self, request: Request) -> bool:
        """With images, vLLM lets the tokenizer add its BOS even to a text that has one."""
        return bool(request.images) and has_second_bos(self.tokenizer, cast(str, request.prompt))

    def _prompt_with_images(self, request: Request) -> dict[str, Any]:
        token = str(getattr(self.processor, "image_token", None) or IMAGE_MARKER)
        text = self._images.fill(cast(str, request.prompt), token)
        prompt: dict[str, Any] = {"prompt": text}
        if self._has_two_bos(request) and self.corrections.on("one_bos"):
            prompt = {"prompt_token_ids": self._text_encoder().encode_prompts([text])[0]}
        return {**prompt, "multi_modal_data": {"image": self._images.pictures(request.images)}}
