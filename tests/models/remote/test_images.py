import base64
from io import BytesIO

import datasets
import pytest
from PIL import Image

from lm_eval.core.errors import UsageError
from lm_eval.core.records import read_image
from lm_eval.data.splits import process_split, take_rows
from lm_eval.evaluator import simple_evaluate
from lm_eval.models.images import IMAGES_LEFT_OUT
from tests.images.drawing import colour_of, data_uri, draw, write_colour_task
from tests.models.remote.asking import backend
from tests.models.remote.server import serve
from tests.support import run_cli

JPEG = draw("blue", (40, 20), "JPEG")
URI = data_uri(JPEG, "image/jpeg")
PAIR = {"doc_to_text": "Is <image> <image> the same?", "doc_to_image": ["image", "red.png"]}


def send(folder, name="api", images=(URI,), arguments=None, chat=False, **keys):
    """The messages of each call, and the samples."""
    task = write_colour_task(folder, [{"q": "Q", "image": i, "a": ""} for i in images], **keys)
    with serve(lambda call: "blue") as server:
        model = backend(server, name, num_concurrent=1, **arguments or {})
        results = simple_evaluate(model, tasks=task, apply_chat_template=chat)
    return [call.body["messages"] for call in server.calls], results["samples"]["toy"]


def text(content):
    return {"type": "text", "text": content}


def url(address):
    return {"type": "image_url", "image_url": {"url": address}}


def test_a_data_uri_goes_unchanged_where_its_marker_is_and_text_stays_text(tmp_path):
    template = "{{q}}{% if image %}<image>{% endif %}"
    sent, _ = send(tmp_path, images=[URI, ""], chat=True, doc_to_text=template, description="D")
    system = {"role": "system", "content": "D"}
    assert sent == [
        [system, {"role": "user", "content": [text("Q"), url(URI)]}],
        [system, {"role": "user", "content": "Q"}],
    ]


def test_anthropic_gets_its_own_blocks_and_none_of_white_space(tmp_path):
    [[turn]], _ = send(tmp_path, "anthropic-chat", **PAIR)
    blocks = [
        {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data.decode()}}
        for kind, data in [
            ("image/jpeg", base64.b64encode(JPEG)),
            ("image/png", base64.b64encode(draw())),
        ]
    ]
    assert turn["content"] == [text("Is "), *blocks, text(" the same?")]


def test_an_image_that_max_images_leaves_out_is_counted(tmp_path):
    [[turn]], [sample] = send(tmp_path, arguments={"max_images": 1, "interleave": False}, **PAIR)
    assert turn["content"] == [url(URI), text("Is   the same?")]
    assert sample["replies"][0][0]["caveats"] == (IMAGES_LEFT_OUT,)


@pytest.mark.parametrize(
    ("data", "arguments"), [(JPEG, {"image_max_side": 10}), (draw("blue", (10, 5), "BMP"), {})]
)
def test_a_resized_image_or_a_rare_format_goes_as_png(tmp_path, data, arguments):
    [[turn]], _ = send(tmp_path, images=[data_uri(data)], arguments=arguments)
    header, payload = turn["content"][0]["image_url"]["url"].split(",")
    picture = Image.open(BytesIO(base64.b64decode(payload)))
    assert (header, picture.format) == ("data:image/png;base64", "PNG")
    assert (picture.size, colour_of(picture)) == ((10, 5), "blue")


def test_an_image_in_the_system_turn_is_refused(tmp_path):
    with pytest.raises(UsageError, match="all in the user's turns"):
        send(tmp_path, chat=True, doc_to_text="q", description="<image>")


def test_resizing_is_part_of_the_identity():
    with serve(lambda call: "") as server:
        assert backend(server).identity() != backend(server, image_max_side=10).identity()


@pytest.mark.parametrize(
    ("model", "size", "billed"),
    [("gpt-4o-mini", (768, 2048), 48_169), ("qwen", (3584, 3584), 16_384)],
)
def test_the_bound_covers_the_dearest_images(model, size, billed):
    image = read_image(draw())._replace(width=size[0], height=size[1])
    with serve(lambda call: "") as server:
        assert backend(server, model=model).most_image_tokens(image) >= billed


def test_a_dry_run_prices_the_images(tmp_path, capsys):
    with serve(lambda call: "") as server:
        arguments = f"base_url={server.url},price_in=1000,price_out=0"
        options = ["--model_args", arguments, "--tasks", write_colour_task(tmp_path), "--dry_run"]
        outcome = run_cli(capsys, "run", "--model", "api", *options)
    # Each of three requests: 16,384 for its image, 14 bytes of text, and 72 for the template.
    assert "49,410" in outcome.out
    assert "49.41" in outcome.out
    assert "[image] image/png, 8 x 6" in outcome.out
    assert not server.calls


def test_a_url_in_an_image_column_is_not_fetched():
    with serve(lambda call: "") as server:
        cell = {"bytes": None, "path": f"{server.url}/red.png"}
        split = datasets.Dataset.from_dict({"image": [cell]}).cast_column("image", datasets.Image())
        assert take_rows(process_split(split, None), [0]) == [{"image": cell}]
    assert not server.calls
