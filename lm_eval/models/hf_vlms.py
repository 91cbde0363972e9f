"""The `hf-multimodal` backend: transformers' models that take images. See docs/models.md."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import lm_eval.models.hf  # noqa: F401 (it imports the libraries below, more quickly)

# isort: split
import transformers
from pydantic import NonNegativeInt, PositiveInt

from lm_eval.core.errors import UsageError, first_line, require
from lm_eval.core.records import Reply, Request
from lm_eval.inference.fallback import BatchGenerator
from lm_eval.inference.jobs import GenerationJob, Route
from lm_eval.inference.memory import BatchLimits
from lm_eval.inference.model_runner import ModelRunner
from lm_eval.models.hf.execution import overridden
from lm_eval.models.hf.generation import GenerationPlan, JobBuilder
from lm_eval.models.huggingface import HFLM
from lm_eval.models.images import (
    ImageRules,
    PartsTemplate,
    check_only_generates,
    has_second_bos,
    load_processor,
)
from lm_eval.models.loading import refuse_uncalled_hooks
from lm_eval.models.token_backend import FULL_WINDOW, RoutedReply

_ROUTE = Route("generate", "the request has images")
_ONE_AT_A_TIME = BatchLimits(1, 2**62, 2**62)
_UNCALLED_HOOKS = (
    *("_encode_multimodal_pair", "_model_multimodal_call", "_model_multimodal_generate"),
    *("tok_batch_multimodal_encode", "tok_multimodal_encode"),
)


class _HfImageRules(ImageRules):
    image_token_id: NonNegativeInt | None = None
    image_string: str | None = None
    convert_img_format: bool = False
    min_pixels: PositiveInt | None = None
    max_pixels: PositiveInt | None = None


class HFMultimodalLM(HFLM):
    """Takes `HFLM`'s arguments too, and answers requests without images as that does."""

    AUTO_MODEL_CLASS: Any = transformers.AutoModelForImageTextToText
    MULTIMODAL = True

    def __init_subclass__(cls) -> None:
        refuse_uncalled_hooks(cls, _UNCALLED_HOOKS, "Override generate_until instead.")

    def __init__(self, pretrained: Any = None, backend: str = "causal", **arguments: Any) -> None:
        require("PIL", extra="images")
        self._images = _HfImageRules.take_from(arguments)
        processor = arguments.get("tokenizer")
        if is_given := isinstance(processor, transformers.ProcessorMixin):
            arguments["tokenizer"] = cast(Any, processor).tokenizer
        super().__init__(pretrained, "causal" if backend == "default" else backend, **arguments)
        self.processor: Any = processor if is_given else self._load_processor()
        self.image_token = self._find_image_token()

    def check_requests(self, requests: Sequence[Request]) -> None:
        check_only_generates(requests)
        super().check_requests(requests)
        for request in (request for request in requests if request.images):
            shown = len(request.images[: self._images.max_images])
            if (found := self._text_of(request).count(self.image_token)) != shown:
                raise UsageError(
                    f"Document {request.id.doc_id} of {request.id.task or 'the requests'} needs "
                    f"{shown} of the image token {self.image_token!r} in its prompt, and has "
                    f"{found}. Check its <image> markers and the chat template, or name the "
                    "token with image_string=..."
                )

    def identity(self) -> Mapping[str, Any] | None:
        if (identity := super().identity()) is None:
            return None
        return self._images.added_to({**identity, "processor": self.processor.to_json_string()})

    @property
    def _chat_tokenizer(self) -> Any:
        return PartsTemplate(self.processor, self._images)

    def _load_processor(self) -> Any:
        checkpoint, name = self._checkpoint, self.tokenizer.name_or_path
        options = self._images.model_dump(include={"min_pixels", "max_pixels"}, exclude_none=True)
        options["trust_remote_code"] = self._options.trust_remote_code
        if checkpoint and name == checkpoint.source:
            options |= checkpoint.location
        return load_processor(name, **options)

    def _find_image_token(self) -> str:
        token, token_id = self._images.image_string, self._images.image_token_id
        if not token and token_id is None:
            token = getattr(self.processor, "image_token", None)
            token_id = getattr(self.config, "image_token_id", None)
        if not token and token_id is None:
            raise UsageError("This model doesn't name its image token. Pass image_string=...")
        return str(token or self.tokenizer.decode([token_id], skip_special_tokens=False))

    def _text_of(self, request: Request) -> str:
        return self._images.fill(cast(str, request.prompt), self.image_token)

    def _answer_generation(self, requests: Sequence[Request]) -> Iterator[RoutedReply]:
        # Text goes first, since images need the model's own layers back.
        if without_images := [request for request in requests if not request.images]:
            yield from super()._answer_generation(without_images)
        builder = self._job_builder()
        for plan, group in builder.group([request for request in requests if request.images]):
            for request in group:
                reply = self._reply_with_images(request, plan, builder)
                yield request, reply, None if reply.error else _ROUTE

    def _reply_with_images(
        self, request: Request, plan: GenerationPlan, builder: JobBuilder
    ) -> Reply:
        pictures = self._images.pictures(request.images)
        if self._images.convert_img_format:
            pictures = [picture.convert("RGB") for picture in pictures]
        text = self._text_of(request)
        two_bos = self.add_bos_token is not False and has_second_bos(self.tokenizer, text)
        is_bare = self.add_bos_token is False or (two_bos and self.corrections.on("one_bos"))
        special = {"add_special_tokens": False} if is_bare else {}
        try:
            inputs = self.processor(images=[pictures], text=[text], return_tensors="pt", **special)
        except (TypeError, ValueError) as error:
            return Reply(error=f"the processor refused the images: {first_line(error)}")
        tokens = inputs.pop("input_ids")[0].tolist()
        inputs.pop("attention_mask", None)
        prompt = builder.fit(tokens, plan, request.keeps_prompt)
        if prompt.truncated and request.keeps_prompt:
            return FULL_WINDOW
        if prompt.truncated:  # a cut could take off an image, or a part of one
            return Reply(
                error=f"with its images the prompt has {len(tokens):,} tokens, and there is room "
                f"for {len(prompt.tokens):,}. Lower image_max_side or max_gen_toks, or raise "
                "max_length"
            )
        job = plan.job(request, prompt)
        self._generate_with_images(job, inputs)
        reply = builder.reply(request, job, plan, truncated=False)
        bos = ("one_bos",) if two_bos else ()
        return replace(reply, caveats=reply.caveats + self._images.caveats(request.images) + bos)

    def _generate_with_images(self, job: GenerationJob, image_inputs: Any) -> None:
        model = self.model if overridden(self) else self._weights.untuned()
        device = self.device if model.device.type == "meta" else model.device  # it is offloaded
        # A view of the same weights, so that stops and sampling are those of the text path.
        view = copy.copy(model)
        view.generate = partial(model.generate, **image_inputs.to(device, model.dtype))
        runner = ModelRunner(view, device, self._options.mixed_precision_dtype)
        generator = BatchGenerator(runner, _ONE_AT_A_TIME, seq2seq=False)
        list(self._stats.run(generator.generate([job]), model))
        self._stats.take_counts(runner)
