"""Tasks that read their authors' files, here of model-written rows in the same form."""

import json
from collections import Counter

import pytest

from lm_eval.config.functions import import_file
from lm_eval.data.downloads import mirror_path
from lm_eval.task.index import BUNDLED
from tests.support import ask

QUESTIONS = """
a
Wugs hum.Pim is a wug.
What follows?
A.Pim hums.
B Pim is mute.
C.No wug hums.
D.Nothing.

b
A rope is 2.5 m long.
How long are two?
A.4 m
C.6 m
B.5 m
D.7 m
"""


def helpers_of(task):
    """Not at collection: an include path of an earlier test can give the module another name."""
    return import_file(BUNDLED / task / "utils.py")


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))

    def put(url, text):
        path = tmp_path / mirror_path(url)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    return put


def test_pubmedqa_is_split_as_its_authors_split_it(serve, monkeypatch):
    pubmedqa = helpers_of("pubmedqa")
    labels = ["yes"] * 552 + ["no"] * 338 + ["maybe"] * 110
    blank = {**dict.fromkeys(pubmedqa._COLUMNS, ""), "CONTEXTS": ["One.", "Two."]}
    rows = {i: {**blank, "QUESTION": str(i), "final_decision": x} for i, x in enumerate(labels)}
    serve(pubmedqa.URL, json.dumps(rows))
    monkeypatch.setattr(pubmedqa, "SHA256", None)
    splits = pubmedqa.load()
    assert Counter(splits["train"]["final_decision"]) == {"yes": 249, "no": 152, "maybe": 49}
    # What the authors' program gives for these labels.
    assert {name: (len(s), s[0]["QUESTION"], s[-1]["QUESTION"]) for name, s in splits.items()} == {
        "train": (450, "396", "412"),
        "validation": (50, "199", "998"),
        "test": (500, "298", "946"),
    }
    _, model = ask("pubmedqa", limit=1)
    assert model.prompts[0] == "Abstract: One.\nTwo.\nQuestion: 298\nAnswer:"


@pytest.mark.parametrize(
    ("upstream", "passage", "options", "score"),
    [
        (False, "A rope is 2.5 m long.", ["4 m", "5 m", "6 m", "7 m"], 1),
        (True, "A rope is 2. 5 m long.", ["4 m", "6 m", "5 m", "7 m"], 0.5),
    ],
)
def test_logiqas_answers_name_their_options_by_letter(
    serve, monkeypatch, upstream, passage, options, score
):
    logiqa = helpers_of("logiqa")
    serve(logiqa.URL.format("All"), QUESTIONS)
    monkeypatch.setattr(logiqa, "FILES", dict.fromkeys(logiqa.FILES, ("All", None)))
    right = (" Pim hums.", " 5 m")
    results, _ = ask(
        "logiqa", lambda r: -1.0 - (r.continuation not in right), match_upstream=upstream
    )
    first, second = (sample["doc"] for sample in results["samples"]["logiqa"])
    assert (first["context"], first["options"][1]) == ("Wugs hum. Pim is a wug.", "Pim is mute.")
    assert (second["context"], second["options"]) == (passage, options)
    assert results["results"]["logiqa"]["acc,none"] == score
    counts = results["diagnostics"]["logiqa"]["uncorrected" if upstream else "corrected"]
    assert counts == {"logiqa_as_written": 1}
