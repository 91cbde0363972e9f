"""Placing, limiting and resizing images, for every backend that takes them. See docs/models.md."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt, model_validator

from lm_eval.core.errors import UsageError, first_line, require
from lm_eval.core.format import some_of
from lm_eval.core.records import IMAGE_MARKER, EncodedImage, Request, as_png, open_image
from lm_eval.models.loading import ModelOptions

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGES_LEFT_OUT = "images_left_out"

# A turn's content: texts, and the places of images in the request's list.
Parts = list[str | int]


class ImageRules(ModelOptions):
    """The model arguments about images."""

    interleave: bool = True
    max_images: PositiveInt | None = None
    image_width: PositiveInt | None = None
    image_height: PositiveInt | None = None
    image_max_side: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> "ImageRules":
        if self.image_max_side and (self.image_width or self.image_height):
            raise UsageError("Give image_max_side, or image_width and image_height, not both.")
        return self

    def added_to(self, identity: Mapping[str, Any]) -> Mapping[str, Any]:
        changed = self.model_dump(exclude_defaults=True)
        return {**identity, "images": changed} if changed else identity

    def caveats(self, images: Sequence[EncodedImage]) -> tuple[str, ...]:
        return (IMAGES_LEFT_OUT,) if images[self.max_images or len(images) :] else ()

    def place(self, texts: Sequence[str]) -> list[Parts]:
        """Split each turn of a chat at its markers."""
        turns, seen = list[Parts](), 0
        for text in texts:
            first, *rest = text.split(IMAGE_MARKER)
            places = range(seen, seen + len(rest))
            parts: Parts = [first]
            for place, piece in zip(places, rest, strict=True):
                if self.interleave and self._shows(place):
                    parts += [place, piece]
                else:
                    parts[-1] = f"{parts[-1]}{piece}"
            leading = [] if self.interleave else list(filter(self._shows, places))
            turns.append([*leading, *(part for part in parts if part != "")])
            seen += len(rest)
        return turns

    def fill(self, text: str, token: str) -> str:
        """Put a model's own token in place of each marker that keeps its image."""
        pieces = text.split(IMAGE_MARKER, self.max_images or -1)
        return token.join(piece.replace(IMAGE_MARKER, "") for piece in pieces)

    def pictures(self, images: Sequence[EncodedImage]) -> list["Image"]:
        """Decode and resize the images, for a local model."""
        return [self._shrunk(open_image(image.data)) for image in images[: self.max_images]]

    def file_to_send(self, image: EncodedImage, accepted: Sequence[str]) -> tuple[str, bytes]:
        """Return the media type and bytes, re-encoded only if the size or format requires it."""
        picture = open_image(image.data)
        shrunk = self._shrunk(picture)
        if shrunk is picture and image.media_type in accepted:
            return image.media_type, image.data
        return "image/png", as_png(shrunk)

    def _shows(self, place: int) -> bool:
        return self.max_images is None or place < self.max_images

    def _shrunk(self, picture: "Image") -> "Image":
        size = self._fitting_size(*picture.size)
        return picture if size == picture.size else picture.resize(size)

    def _fitting_size(self, width: int, height: int) -> tuple[int, int]:
        """Keeps the shape and never enlarges. Rounding is upstream's, so that pixels agree."""
        widest, tallest = self.image_width, self.image_height
        if side := self.image_max_side:
            widest, tallest = (side, None) if width > height else (None, side)
        if width <= (widest or width) and height <= (tallest or height):
            return width, height
        if widest and tallest:
            scale = min(widest / width, tallest / height)
            return max(int(width * scale), 1), max(int(height * scale), 1)
        if widest:
            return widest, max(int(height / width * widest), 1)
        return max(int(width / height * (tallest or height)), 1), tallest or height


def load_processor(name: str, **options: Any) -> Any:
    transformers = require("transformers", extra="hf")
    try:
        processor = transformers.AutoProcessor.from_pretrained(name, **options)
    except (ImportError, OSError, ValueError) as error:
        raise UsageError(f"Can't load the processor of {name!r}: {first_line(error)}") from error
    if isinstance(processor, transformers.PreTrainedTokenizerBase):
        raise UsageError(f"{name!r} has no image processor. For text alone, use hf or vllm.")
    return processor


def has_second_bos(tokenizer: Any, text: str) -> bool:
    """Whether the tokenizer would add a BOS to the one that the chat template wrote."""
    adds_bos = tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id]
    return bool(adds_bos) and text.startswith(tokenizer.bos_token)


class PartsTemplate:
    """Stands in for a tokenizer, and shows a processor's chat template texts and images."""

    def __init__(self, processor: Any, rules: ImageRules) -> None:
        self._processor, self._rules = processor, rules
        self.chat_template = processor.chat_template or processor.tokenizer.chat_template
        self.name_or_path = processor.tokenizer.name_or_path

    def apply_chat_template(self, messages: Sequence[Mapping[str, str]], **options: Any) -> str:
        turns = self._rules.place([message["content"] for message in messages])
        chat = [
            {**message, "content": list(map(_template_part, parts or [""]))}
            for message, parts in zip(messages, turns, strict=True)
        ]
        return str(self._processor.apply_chat_template(chat, **options))


def _template_part(part: str | int) -> dict[str, str]:
    return {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}


def check_only_generates(requests: Sequence[Request]) -> None:
    if tasks := sorted({r.id.task for r in requests if r.images and r.kind != "generate_until"}):
        raise UsageError(
            f"With images this backend only generates, and these tasks need log-likelihoods: "
            f"{some_of(tasks)}. Add --choices_as_letters for multiple choice."
        )
