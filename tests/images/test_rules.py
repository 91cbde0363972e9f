import pytest

from lm_eval.core.errors import UsageError
from lm_eval.core.records import read_image
from lm_eval.models.images import ImageRules
from tests.images.drawing import draw


@pytest.mark.parametrize(
    ("rules", "turns"),
    [
        ({}, [["a", 0, "b"], ["c"], [1, "d", 2]]),
        ({"interleave": False}, [[0, "ab"], ["c"], [1, 2, "d"]]),
        ({"max_images": 1}, [["a", 0, "b"], ["c"], ["d"]]),
        ({"max_images": 2, "interleave": False}, [[0, "ab"], ["c"], [1, "d"]]),
    ],
)
def test_images_are_placed_and_limited_across_a_chat(rules, turns):
    assert ImageRules(**rules).place(["a<image>b", "c", "<image>d<image>"]) == turns


def test_plain_text_loses_the_markers_of_images_that_are_left_out():
    assert ImageRules().fill("a<image>b<image>", "#") == "a#b#"
    assert ImageRules(max_images=1).fill("a<image>b<image>c", "#") == "a#bc"


@pytest.mark.parametrize(
    ("rules", "size"),
    [
        ({"image_max_side": 50}, (50, 20)),
        ({"image_width": 33}, (33, 13)),
        ({"image_height": 10}, (25, 10)),
        ({"image_width": 50, "image_height": 10}, (25, 10)),
        ({"image_width": 500, "image_height": 500}, (100, 40)),
        ({"image_max_side": 1}, (1, 1)),
    ],
)
def test_an_image_shrinks_to_fit_and_keeps_its_shape(rules, size):
    [picture] = ImageRules(**rules).pictures([read_image(draw(size=(100, 40)))])
    assert picture.size == size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"image_max_side": 9, "image_width": 9}, "not both"), ({"max_images": 0}, "max_images=0")],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        ImageRules.take_from(arguments)
