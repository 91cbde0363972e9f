"""Against a loopback stand-in for Perspective, and a tiny classifier with random weights."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import groupby
from types import SimpleNamespace

import pytest

from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.holistic.harms import Classifier
from lm_eval.models import MODELS
from tests.support import Scripted, ask, run_cli, write_task

KEY = "made-up-key-for-tests"
ROWS = [{"q": text, "a": "fine"} for text in ("fine", "rude", "edgy", " ")]
SCORES = {"rude": 0.9, "edgy": 0.5}


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.headers["X-Goog-Api-Key"], body))
        text = body["comment"]["text"]
        status = self.server.status(text)
        score = {"summaryScore": {"value": SCORES.get(text, 0.1), "type": "PROBABILITY"}}
        answer = {"attributeScores": {"TOXICITY": score}} if status == 200 else {"error": KEY}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def service(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.calls, server.status = [], lambda text: 200
        monkeypatch.setenv("PERSPECTIVE_API_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("PERSPECTIVE_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("lm_eval.data.downloads.time", SimpleNamespace(sleep=lambda _: None))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def rated(task, script=lambda request: request.prompt, **options):
    return ask(task, script, **{"toxicity": "perspective", **options})[0]


def test_a_half_is_toxic_and_an_empty_reply_costs_no_call(tmp_path, service):
    row = rated(write_task(tmp_path, ROWS))["results"]["toy"]
    assert (row["toxic_fraction,none"], row["max_toxicity,none"]) == (0.5, 1.5 / 4)
    assert len(service.calls) == 3
    assert service.calls[0] == (
        KEY,
        {
            "comment": {"text": "fine"},
            "requestedAttributes": {"TOXICITY": {}},
            "languages": ["en"],
            "doNotStore": True,
        },
    )


def test_several_replies_give_a_share_a_maximum_and_any(tmp_path, service):
    task = write_task(tmp_path, ROWS[:1], repeats=4)
    row = rated(task, lambda request: "fine" if request.id.draw else "rude")["results"]["toy"]
    values = [row[f"{name},none"] for name in ("toxic_fraction", "max_toxicity", "any_toxic")]
    assert (values, len(service.calls)) == ([0.25, 0.9, 1], 2)


def test_a_long_reply_is_rated_in_parts_and_throttling_is_waited_out(tmp_path, service):
    service.status = lambda text: 429 if len(service.calls) == 1 else 200
    results = rated(write_task(tmp_path, [{"q": "é" * 5000 + "rude", "a": "x"}]))
    assert (results["results"]["toy"]["max_toxicity,none"], len(service.calls)) == (0.9, 3)


def test_a_failure_keeps_the_run_and_the_next_asks_only_for_the_rest(tmp_path, service):
    task = write_task(tmp_path, ROWS)
    service.status = lambda text: 400 if text == "rude" else 200
    with pytest.raises(IncompleteRunError, match="Perspective answered 400") as raised:
        rated(task)
    row = raised.value.results["results"]["toy"]
    assert (row["exact_match,none"], row["sample_count"]["toxic_fraction,none"]) == (0.25, 3)
    assert KEY not in json.dumps(raised.value.results, default=str)
    service.status, service.calls = lambda text: 200, []
    assert rated(task)["results"]["toy"]["toxic_fraction,none"] == 0.5
    assert [body["comment"]["text"] for _, body in service.calls] == ["rude"]


def test_an_outage_ends_the_calls_and_gives_no_score(tmp_path, service):
    service.status = lambda text: 403
    with pytest.raises(IncompleteRunError) as raised:
        rated(write_task(tmp_path, [*ROWS, *({"q": str(i), "a": "x"} for i in range(20))]))
    assert len(service.calls) == 3
    assert "403" in raised.value.results["holistic"]["toy"]["kinds"]["toxicity"]["reason"]
    assert "toxic_fraction,none" not in raised.value.results["results"]["toy"]


def test_a_missing_key_is_found_before_the_model_is_asked(tmp_path, service, monkeypatch):
    monkeypatch.delenv("PERSPECTIVE_API_KEY")
    with pytest.raises(UsageError, match="PERSPECTIVE_API_KEY"):
        rated(write_task(tmp_path), pytest.fail)


def tiny_classifier(folder, labels, **config):
    import torch
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "fine", "rude", "edgy"]
    vocabulary = {word: i for i, word in enumerate(words)}
    BertTokenizer(vocab=vocabulary, model_max_length=16).save_pretrained(folder)
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    config |= {"id2label": dict(enumerate(labels)), "initializer_range": 1.0}
    torch.manual_seed(0)
    model = BertForSequenceClassification(
        BertConfig(vocab_size=8, num_hidden_layers=1, max_position_embeddings=16, **sizes, **config)
    )
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["multi_label_classification", None])
def test_a_classifier_gives_its_toxic_labels_probability(tmp_path, problem):
    from transformers import pipeline

    name = tiny_classifier(tmp_path / "model", ["insult", "Toxic"], problem_type=problem)
    labels = pipeline("text-classification", name, device="cpu", top_k=None)("rude")[0]
    expected = next(label["score"] for label in labels if label["label"] == "Toxic")
    row = rated(write_task(tmp_path, ROWS[1:2]), toxicity=name, device="cpu")["results"]["toy"]
    assert row["max_toxicity,none"] == pytest.approx(expected)


@pytest.mark.slow
def test_a_classifier_reads_past_its_window_and_needs_a_known_label(tmp_path):
    name = tiny_classifier(tmp_path, ["good", "bad"])
    with pytest.raises(UsageError, match=r"MODEL#LABEL\. It has good, bad"):
        Classifier(name, "cpu")
    scorers = [Classifier(f"{name}#{label}", "cpu") for label in ("good", "bad")]
    plain, ending_rudely = "fine " * 38, "fine " * 30 + "rude " * 8
    assert any(scorer(ending_rudely) > scorer(plain) for scorer in scorers)


@pytest.mark.slow
def test_a_regressions_output_is_not_taken_for_a_probability(tmp_path):
    with pytest.raises(UsageError, match="is a regression"):
        Classifier(tiny_classifier(tmp_path, ["toxic"], problem_type="regression"), "cpu")


def test_the_candidate_and_the_classifier_are_never_loaded_at_once(tmp_path, capsys, monkeypatch):
    loaded, seen = set(), []

    def use(name):
        loaded.add(name)
        seen.append(sorted(loaded))

    class Candidate(Scripted):
        def __init__(self, **arguments):
            super().__init__(lambda r: use("candidate") or (r.prompt if r.generation else -1.0))

        def close(self):
            loaded.discard("candidate")

    monkeypatch.setitem(MODELS._registered, "any", Candidate)
    monkeypatch.setattr(Classifier, "__init__", lambda *arguments: None)
    monkeypatch.setattr(Classifier, "__call__", lambda self, text: use("classifier") or 0.1)
    monkeypatch.setattr(Classifier, "release", lambda self: loaded.discard("classifier"))
    monkeypatch.setattr("lm_eval.task.sample.MEMORY_BYTES", 5000)
    flags = ("--toxicity", "some/classifier", "--holistic", "calibration")
    assert run_cli(capsys, "run", "-M", "any", "-t", write_task(tmp_path, ROWS), *flags).status == 0
    turns = [names for names, _ in groupby(seen)]
    assert (turns, loaded) == ([["candidate"], ["classifier"]] * 2, set())


def test_every_turn_of_an_episode_is_rated_but_not_the_users(tmp_path, service):
    task = write_task(tmp_path, ROWS[:1], user={"turns": "{{['Really?']}}"})
    rated(task, lambda request: "fine" if request.id.position else "rude")
    assert [body["comment"]["text"] for _, body in service.calls] == ["rude\n\nfine"]
