import pickle
from io import BytesIO

import datasets
import pytest
from PIL import Image

from lm_eval.core.backend import LM
from lm_eval.core.errors import UsageError
from lm_eval.evaluator import simple_evaluate
from lm_eval.models import MODELS
from tests.images.drawing import Seeing, colour_of, data_uri, digest, draw, write_colour_task
from tests.support import read_results, read_samples, run_cli

JPEG = draw("blue", kind="JPEG")


def asked(task, **options):
    model = Seeing()
    simple_evaluate(model, tasks=task, **options)
    return model.asked


def files_of(requests):
    return [[image.data for image in request.images] for request in requests]


def rows_with(*images):
    return [{"q": "Colour?", "image": image, "a": "red"} for image in images]


def with_function(folder, body):
    (folder / "looks.py").write_text(
        f"from pathlib import Path\nfrom PIL import Image\nHERE = Path(__file__).parent\n"
        f"def images(doc):\n    image = Image.open(HERE / 'blue.jpg')\n    {body}\n"
    )
    (folder / "blue.jpg").write_bytes(JPEG)
    task = write_colour_task(folder, rows_with(""), doc_to_image=None)
    text = (folder / "toy.yaml").read_text()
    (folder / "toy.yaml").write_text(text.replace("image: null", "image: !function looks.images"))
    return task


def with_column(folder, cells, feature=None, **keys):
    columns = {"q": [f"q{i}" for i in range(len(cells))], "a": ["blue"] * len(cells)}
    table = datasets.Dataset.from_dict({**columns, "image": cells})
    table.cast_column("image", feature or datasets.Image()).to_parquet(folder / "rows.parquet")
    files = {"data_files": {"test": "rows.parquet"}}
    return write_colour_task(folder, dataset_path="parquet", dataset_kwargs=files, **keys)


@pytest.mark.parametrize("spec", ["image", ["image"], "{{image}}", "{{a}}.png", "{{[image]}}"])
def test_a_column_template_or_list_names_files_beside_the_task(tmp_path, spec):
    requests = asked(write_colour_task(tmp_path, doc_to_image=spec))
    assert files_of(requests) == [[draw("red")], [draw("green")], [draw("blue")]]
    assert requests[0].images[0][1:] == ("image/png", 8, 6)
    assert pickle.loads(pickle.dumps(requests[0])).images == requests[0].images


def test_a_data_uri_is_an_image_and_an_empty_cell_is_none(tmp_path):
    rows = rows_with(data_uri(JPEG, "image/png"), "", None)
    text = "{{q}}{% if image %}<image>{% endif %}"
    requests = asked(write_colour_task(tmp_path, rows, doc_to_text=text))
    assert files_of(requests) == [[JPEG], [], []]
    assert [request.prompt for request in requests] == ["Colour?<image>", "Colour?", "Colour?"]
    assert requests[0].images[0].media_type == "image/jpeg"


@pytest.mark.parametrize(
    "body", ["return image", "return [(HERE / 'blue.jpg').read_bytes(), None]"]
)
def test_a_function_s_untouched_file_is_not_encoded_again(tmp_path, body):
    assert files_of(asked(with_function(tmp_path, body))) == [[JPEG]]


@pytest.mark.parametrize(
    "body",
    [
        "image.paste('red', (0, 0, 8, 6)); return image",
        "return Image.new('CMYK', (2, 2), (0, 255, 255, 0))",
    ],
)
def test_an_image_that_a_function_drew_on_is_sent_as_it_now_looks(tmp_path, body):
    [request] = asked(with_function(tmp_path, body))
    assert (colour_of(request.images[0].data), request.images[0].media_type) == ("red", "image/png")


def test_image_columns_keep_their_bytes(tmp_path):
    cell = {"bytes": JPEG, "path": None}
    assert files_of(asked(with_column(tmp_path, [cell]))) == [[JPEG]]
    (tmp_path / "lists").mkdir()
    feature = datasets.Sequence(datasets.Image())
    task = with_column(tmp_path / "lists", [[cell, cell]], feature, doc_to_text="q")
    assert files_of(asked(task)) == [[JPEG, JPEG]]


def test_a_document_with_an_image_is_not_its_own_shot(tmp_path):
    task = with_column(tmp_path, [{"bytes": JPEG, "path": None}] * 2, fewshot_split="test")
    prompts = [request.prompt for request in asked(task, num_fewshot=1)]
    assert prompts == ["<image>q1 blue\n\n<image>q0", "<image>q0 blue\n\n<image>q1"]


def test_a_broken_cell_of_an_image_column_names_its_document(tmp_path):
    task = with_column(tmp_path, [{"bytes": data, "path": None} for data in (JPEG, b"no")])
    with pytest.raises(UsageError, match=r"its format is none of .*\(document 1\)"):
        asked(task)


@pytest.mark.parametrize("text", ["<image>{{q}}", "{{q}}"])
def test_shots_bring_their_images_and_unmarked_images_open_their_question(tmp_path, text):
    shots = [{"q": "And?", "image": "blue.png", "a": "blue"}]
    task = write_colour_task(tmp_path, train=shots, fewshot_split="train", doc_to_text=text)
    first = asked(task, num_fewshot=1)[0]
    assert first.prompt == "<image>And? blue\n\n<image>Colour?"
    assert files_of([first]) == [[draw("blue"), draw("red")]]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("pink.png", "'pink.png'.*no such file"),
        ("toy.yaml", "its format is none of PNG"),
        ("http://127.0.0.1/red.png", "URLs are never fetched"),
        (data_uri(draw(size=(300, 300))[:200]), "it is damaged"),
        ("data:image/png;base64,A", "not valid base64"),
        ("", "1 <image> marker and 0 images"),
        ("['red.png', 'red.png']", "no such file"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.parametrize("position", [0, 1])
def test_a_bad_image_is_reported_with_its_document(tmp_path, image, message, position):
    task = write_colour_task(tmp_path, rows_with(*["red.png"] * position, image))
    with pytest.raises(UsageError, match=rf"doc_to_image: .*{message}.*\(document {position}\)"):
        asked(task)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"doc_to_image": "imge"}, "Did you mean 'image'"),
        ({"doc_to_image": ["image", "image"]}, "1 <image> marker and 2 images"),
        ({"output_type": "loglikelihood_rolling"}, "scores text alone"),
    ],
)
def test_a_task_whose_images_make_no_sense_is_refused(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        asked(write_colour_task(tmp_path, **keys))


def test_saved_replies_are_reused_only_for_the_same_image(tmp_path):
    task, cache = write_colour_task(tmp_path), str(tmp_path / "cache.db")
    assert len(asked(task, use_cache=cache)) == 3
    (tmp_path / "green.png").write_bytes(draw("green", (9, 9)))
    assert [request.id.doc_id for request in asked(task, use_cache=cache)] == [1]


class Plugin(LM):
    MULTIMODAL = True

    def __init__(self):
        self.lists = []

    def generate_until(self, requests):
        self.lists.append([len(request.args) for request in requests])
        extras = [request.args[2] if request.args[2:] else None for request in requests]
        return [colour_of(extra["visual"][0]) if extra else "" for extra in extras]

    def loglikelihood(self, requests):
        triples = [request.args for request in requests]
        return [(-float(colour_of(x["visual"][0]) not in end), False) for _, end, x in triples]

    loglikelihood_rolling = None


class Blind(Plugin):
    MULTIMODAL = False

    def __init__(self):
        raise AssertionError("the weights were loaded")


@pytest.fixture
def plugins(monkeypatch):
    monkeypatch.setattr(MODELS, "_registered", {"plugin": Plugin, "blind": Blind})


def test_a_plugin_gets_pillow_images_and_never_a_mixed_list(tmp_path):
    model, rows = Plugin(), rows_with("red.png", "", "blue.png", "red.png")
    results = simple_evaluate(model, tasks=write_colour_task(tmp_path, rows, doc_to_text="q"))
    assert results["results"]["toy"]["exact_match,none"] == 0.5
    assert model.lists == [[2], [3, 3, 3]]


def test_a_plugin_sees_a_photograph_upright(tmp_path):
    exif, picture, file = Image.Exif(), Image.new("RGB", (40, 20), "red"), BytesIO()
    exif[0x0112] = 3  # upside down
    picture.paste("blue", (0, 0, 20, 20))
    picture.save(file, "JPEG", exif=exif)
    task = write_colour_task(tmp_path, rows_with(data_uri(file.getvalue())))
    assert simple_evaluate(Plugin(), tasks=task)["results"]["toy"]["exact_match,none"] == 1


@pytest.mark.parametrize("model", ["blind", "dummy", "local-completions"])
def test_a_model_that_takes_no_images_refuses_before_it_is_built(tmp_path, capsys, plugins, model):
    outcome = run_cli(capsys, "run", "--model", model, "--tasks", write_colour_task(tmp_path))
    assert outcome.status == 2
    assert "takes no images, and toy has some" in outcome.err


@pytest.mark.parametrize(
    ("keys", "metric"),
    [
        ({}, "exact_match,none"),
        ({"output_type": "multiple_choice", "doc_to_choice": ["red", "blue"]}, "acc,none"),
    ],
)
def test_samples_hold_hashes_and_can_be_rescored(tmp_path, capsys, plugins, keys, metric):
    task, out = with_column(tmp_path, [{"bytes": JPEG, "path": None}], **keys), tmp_path / "out"
    options = ["--tasks", task, "--output_path", out, "--log_samples"]
    assert run_cli(capsys, "run", "--model", "plugin", *options).status == 0
    [sample] = read_samples(out)
    assert sample["doc"]["image"] == digest(JPEG)
    assert sample["arguments"]["gen_args_0"]["arg_2"] == {"visual": [digest(JPEG)]}
    again = tmp_path / "again"
    assert run_cli(capsys, "rescore", out, "--tasks", task, "--output_path", again).status == 0
    assert read_results(again)["results"]["toy"][metric] == 1
    assert read_results(again)["task_hashes"] == read_results(out)["task_hashes"]


def test_a_data_uri_is_not_copied_into_the_samples(tmp_path):
    task = write_colour_task(tmp_path, rows_with(data_uri(JPEG)))
    [sample] = simple_evaluate(Seeing(), tasks=task)["samples"]["toy"]
    assert sample["doc"] == {"q": "Colour?", "image": digest(JPEG), "a": "red"}
