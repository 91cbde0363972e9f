"""Reads `doc_to_image`: the images that go with a prompt."""

import base64
import binascii
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote_to_bytes

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.format import count
from lm_eval.core.images import IMAGE_MARKER, bytes_of, is_pillow_image, read_image
from lm_eval.core.records import Doc, EncodedImage
from lm_eval.prompts.assembly import Exchange
from lm_eval.prompts.fields import DocField, list_or_text

KEY = "doc_to_image"
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)


class _Shot(Exchange):
    images: tuple[EncodedImage, ...]


class ImageReader:
    """For one pass over a task's documents. Equal images are checked and held once."""

    def __init__(self, config: TaskConfig, source: Source, first: Doc) -> None:
        if config.output_type == "loglikelihood_rolling":
            raise source.error(KEY, "a loglikelihood_rolling task scores text alone.")
        spec, file = config.doc_to_image, source.file_of(KEY)
        specs = spec if isinstance(spec, list) else [spec]
        self._fields = [DocField(each, first, source, KEY, _read_rendered) for each in specs]
        self._source, self._folder = source, file.parent if file else Path()
        self._known: dict[bytes, EncodedImage] = {}
        for field in self._fields:
            if column := field.misspelt_column:
                raise field.error(f"there is no column {field.spec!r}. Did you mean {column!r}?")

    def with_images(self, render: Callable[[Doc], Exchange]) -> Callable[[Doc], Exchange]:
        """Makes worked examples that remember their images."""

        def render_shot(doc: Doc) -> Exchange:
            images = self._images(doc, "a worked example's image")
            shot = _Shot(*self._marked(render(doc), images, "", "a worked example"))
            shot.images = images
            return shot

        return render_shot

    def illustrate(
        self, doc: Doc, system: str, shots: Sequence[Exchange], endings: Sequence[Exchange]
    ) -> tuple[list[Exchange], tuple[EncodedImage, ...]]:
        """The endings with a marker for each image, and all the prompt's images in order."""
        own = self._images(doc, "image")
        marked = [self._marked(ending, own, system, "the prompt") for ending in endings]
        shown = tuple(image for shot in shots for image in cast(_Shot, shot).images)
        in_system = system.count(IMAGE_MARKER)
        return marked, own[:in_system] + shown + own[in_system:]

    def _marked(
        self, exchange: Exchange, images: Sequence[EncodedImage], system: str, holder: str
    ) -> Exchange:
        markers = sum(text.count(IMAGE_MARKER) for text in (system, *exchange))
        if markers not in (0, len(images)):
            raise self._source.error(
                KEY,
                f"{holder} has {count(markers, f'{IMAGE_MARKER} marker')} and "
                f"{count(len(images), 'image')}. Write one marker for each image, or none at all.",
            )
        missing = IMAGE_MARKER * (len(images) - markers)
        return exchange._replace(question=missing + exchange.question)

    def _images(self, doc: Doc, noun: str) -> tuple[EncodedImage, ...]:
        # A template would make text of a picture, so `{{image}}` is read as the column.
        values = [doc.get(field.column) if field.column else field(doc) for field in self._fields]
        images = list[EncodedImage]()
        for value in _flatten(values):
            try:
                data = self._bytes(value)
                if data not in self._known:
                    self._known[data] = read_image(data)
            except (UsageError, OSError) as error:
                cause = f"can't use {noun} {len(images) + 1}{_name_of(value)}: {error}."
                raise self._source.error(KEY, cause) from error
            images.append(self._known[data])
        return tuple(images)

    def _bytes(self, value: Any) -> bytes:
        value = _stored_part(value)
        if is_pillow_image(value):
            return bytes_of(value)
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        if not isinstance(value, str | Path):
            raise UsageError(f"expected an image, bytes, a data URI or a path, not {value!r:.60}")
        if isinstance(value, str) and value.startswith("data:"):
            return data_uri_bytes(value)
        if _URL.match(str(value)):
            raise UsageError("URLs are never fetched. Download it, and give its path")
        if not (path := self._folder / value).is_file():
            raise UsageError(f"there is no such file in {self._folder.resolve()}")
        return path.read_bytes()


def data_uri_bytes(uri: str) -> bytes:
    header, _, payload = uri.partition(",")
    try:
        data = unquote_to_bytes(payload)
        return base64.b64decode(data + b"==") if header.endswith(";base64") else data
    except binascii.Error as error:
        raise UsageError("its data URI is not valid base64") from error


def _read_rendered(text: str) -> Any:
    return None if text.strip() == "None" else list_or_text(text.strip())


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flatten(item)
    elif not (value is None or (isinstance(value, str) and not value)):
        yield value


def _stored_part(value: Any) -> Any:
    """`datasets` stores an image as its bytes and its path, of which one may be missing."""
    is_stored = isinstance(value, Mapping) and (value.get("bytes") or value.get("path"))
    return is_stored or value


def _name_of(value: Any) -> str:
    part = _stored_part(value)
    return f" ({str(part)!r:.80})" if isinstance(part, str | Path) else ""
