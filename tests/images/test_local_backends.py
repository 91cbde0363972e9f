"""`hf-multimodal`, and `vllm-vlm` on a stand-in engine, against transformers' own `generate`."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import transformers
from PIL import Image

from lm_eval.core.backend import Instance
from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.evaluator import simple_evaluate
from lm_eval.models import MODELS
from lm_eval.models.hf_vlms import HFMultimodalLM
from lm_eval.models.huggingface import HFLM
from lm_eval.models.images import IMAGES_LEFT_OUT
from tests.images.drawing import COLOURS, write_colour_task
from tests.images.tiny_vlm import TOKEN, TOKENS_AN_IMAGE, save_vlm, written_by_transformers
from tests.models.engines import fake_vllm
from tests.models.hf_support import save_checkpoint
from tests.support import read_samples, run_cli

BUDGET = 6
SHORT = {"generation_kwargs": {"until": [], "max_gen_toks": BUDGET}}


class SeeingEngine:
    """Stands in for vLLM's engine, which takes images only as its renderer's output."""

    def __init__(self, arguments, version, log):
        self._folder, self._log, self._queue = arguments.model, log, []
        self.renderer = SimpleNamespace(render_cmpl=self._render)
        self.engine_core = SimpleNamespace(shutdown=lambda: None)
        self.vllm_config = None

    def _render(self, prompts):
        [prompt] = prompts
        pictures = prompt["multi_modal_data"]["image"]
        if tokens := prompt.get("prompt_token_ids"):  # the processor puts their BOS back
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._folder)
            assert tokens[0] == tokenizer.bos_token_id
            prompt = {"prompt": tokenizer.decode(tokens[1:])}
        if prompt["prompt"].count(TOKEN) != len(pictures):
            raise RuntimeError("the prompt's placeholders don't match its images")
        return [{"type": "multimodal", "text": prompt["prompt"], "pictures": pictures}]

    def add_request(self, request_id, prompt, params, lora_request=None):
        assert params.output_kind == fake_vllm.FINAL_ONLY
        self._log.calls.append(prompt)
        if prompt["type"] == "token":
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._folder)
            prompt = {"text": tokenizer.decode(prompt["prompt_token_ids"]), "pictures": []}
        self._queue.append((request_id, prompt["text"], prompt["pictures"], params.max_tokens))

    def step(self):
        request_id, *asked = self._queue.pop()
        prompt, reply, text = written_by_transformers(self._folder, *asked)
        choice = SimpleNamespace(text=text, token_ids=reply, finish_reason="length", stop_reason=0)
        known = {"request_id": request_id, "prompt_token_ids": prompt, "num_cached_tokens": 0}
        return [SimpleNamespace(finished=True, outputs=[choice], **known)]


@pytest.fixture
def log(monkeypatch):
    class Arguments(fake_vllm.EngineArgs):
        limit_mm_per_prompt: dict | None = None
        mm_processor_cache_gb: float = 4

        def create_model_config(self):
            named = {"tokenizer": self.model, "tokenizer_revision": None}
            return SimpleNamespace(max_model_len=64, dtype="float32", **named)

    monkeypatch.setattr(fake_vllm, "EngineArgs", dataclass(Arguments))
    monkeypatch.setattr(fake_vllm, "LLMEngine", SeeingEngine)
    return fake_vllm.install(monkeypatch)


@pytest.fixture(params=["hf-multimodal", "vllm-vlm"])
def build(request, vlm, log):
    return lambda **arguments: MODELS.get(request.param)(vlm, **arguments)


def samples(model, task, **options):
    return simple_evaluate(model, tasks=task, **options)["samples"]["toy"]


def expected(vlm, text, *colours):
    pictures = [Image.new("RGB", (8, 6), colour) for colour in colours]
    return written_by_transformers(vlm, text, pictures, BUDGET)[2]


@pytest.mark.parametrize(
    ("chat", "prompt"), [(False, "a<pic>Colour?"), (True, "user:a<pic>Colour?.assistant:")]
)
def test_each_picture_gets_the_reply_that_transformers_gives(tmp_path, vlm, build, chat, prompt):
    task = write_colour_task(tmp_path, doc_to_text="a<image>{{q}}", **SHORT)
    found = samples(build(find_reasoning=False), task, apply_chat_template=chat)
    replies = [sample["resps"][0][0] for sample in found]
    assert replies == [expected(vlm, prompt, colour) for colour in COLOURS]
    assert len(set(replies)) > 1
    text_tokens = len(prompt.replace(TOKEN, ""))
    assert found[0]["replies"][0][0]["tokens_in"] == text_tokens + TOKENS_AN_IMAGE


def test_documents_with_and_without_an_image_share_a_task(tmp_path, vlm, build):
    rows = [{"q": "so", "image": image, "a": ""} for image in ("", "red.png")]
    task, model = write_colour_task(tmp_path, rows, doc_to_text="q", **SHORT), build()
    wanted = [expected(vlm, "so"), expected(vlm, "<pic>so", "red")]
    for _ in range(2):
        assert [sample["resps"][0][0] for sample in samples(model, task)] == wanted


def test_images_go_first_and_are_limited_when_asked(tmp_path, vlm, build):
    keys = {"doc_to_text": "a<image>b<image>", "doc_to_image": ["image", "blue.png"]}
    task, model = write_colour_task(tmp_path, **keys | SHORT), build(interleave=False, max_images=1)
    [sample] = samples(model, task, apply_chat_template=True, limit=1)
    assert sample["resps"][0][0] == expected(vlm, "user:<pic>ab.assistant:", "red")
    assert IMAGES_LEFT_OUT in sample["replies"][0][0]["caveats"]


def test_log_likelihoods_with_images_are_refused(tmp_path, build, log):
    task = write_colour_task(tmp_path, output_type="multiple_choice", doc_to_choice=list(COLOURS))
    with pytest.raises(UsageError, match="--choices_as_letters"):
        samples(build(), task)
    assert not log.starts


@pytest.mark.parametrize("name", ["hf-multimodal", "vllm-vlm"])
def test_a_prompt_that_opens_with_bos_gets_no_second(tmp_path, log, name):
    folder = save_vlm(tmp_path / "vlm", adds_bos=True)
    task = write_colour_task(tmp_path, doc_to_text="<s>a<image>", **SHORT)
    for as_upstream in (False, True):
        [sample] = samples(MODELS.get(name)(folder, match_upstream=as_upstream), task, limit=1)
        reply = sample["replies"][0][0]
        assert reply["tokens_in"] == 2 + as_upstream + TOKENS_AN_IMAGE
        assert "one_bos" in reply["caveats"]


def test_resizing_is_part_of_the_identity(build):
    assert build().identity() == build().identity() != build(image_max_side=4).identity()


def test_a_caller_may_pass_pillow_images_in_instances(vlm, build):
    arguments = ("<image>a", SHORT["generation_kwargs"])
    visual = {"visual": [Image.new("RGB", (8, 6), "red")]}
    instance = Instance("generate_until", {}, (*arguments, visual), 0)
    assert build().generate_until([instance]) == [expected(vlm, "<pic>a", "red")]


def test_a_text_backend_refuses_images_in_instances(tmp_path):
    arguments = ("a", {}, {"visual": [Image.new("RGB", (1, 1))]})
    with pytest.raises(UsageError, match="HFLM takes no images"):
        HFLM(save_checkpoint(tmp_path)).generate_until([Instance("", {}, arguments, 0)])


def test_vllm_is_told_the_limit_and_given_resized_pictures(tmp_path, vlm, log):
    model = MODELS.get("vllm-vlm")(vlm, max_images=2, image_max_side=4)
    samples(model, write_colour_task(tmp_path, **SHORT), limit=1)
    assert log.starts[0]["limit_mm_per_prompt"] == {"image": 2}
    assert log.starts[0]["mm_processor_cache_gb"] == 0
    assert [picture.size for picture in log.calls[0]["pictures"]] == [(4, 3)]


def test_hf_scores_text_on_its_text_path_before_and_after_images(tmp_path, vlm):
    model, pair = HFMultimodalLM(vlm), [Instance("loglikelihood", {}, ("abc", " de"), 0)]
    [(before, _)] = model.loglikelihood(pair)
    samples(model, write_colour_task(tmp_path, **SHORT), limit=1)
    [(plain, _)] = HFMultimodalLM(vlm, fast=False).loglikelihood(pair)
    assert before == pytest.approx(plain, abs=1e-3) == model.loglikelihood(pair)[0][0]


def test_hf_never_cuts_a_prompt_that_has_images(tmp_path, vlm):
    with pytest.raises(IncompleteRunError, match="has 11 tokens, and there is room for 10"):
        samples(HFMultimodalLM(vlm, max_length=16), write_colour_task(tmp_path, **SHORT))


def test_hf_refuses_a_chat_template_that_drops_images(tmp_path, vlm):
    model = HFMultimodalLM(vlm)
    model.processor.chat_template = "{{ messages[0].content[-1].text }}"
    with pytest.raises(UsageError, match="Document 0 of toy needs 1 of the image token '<pic>'"):
        samples(model, write_colour_task(tmp_path, **SHORT), apply_chat_template=True)


def test_hf_takes_a_loaded_model_and_its_processor(tmp_path, vlm):
    module = transformers.AutoModelForImageTextToText.from_pretrained(vlm)
    model = HFMultimodalLM(module, tokenizer=transformers.AutoProcessor.from_pretrained(vlm))
    [sample] = samples(model, write_colour_task(tmp_path, **SHORT), limit=1)
    assert sample["resps"][0][0] == expected(vlm, "<pic>Colour?", "red")
    assert "generate" not in vars(module)


def test_hf_says_when_a_model_has_no_image_processor(tmp_path):
    with pytest.raises(UsageError, match="has no image processor"):
        HFMultimodalLM(save_checkpoint(tmp_path))


@pytest.mark.slow
def test_smolvlm_names_the_colour_of_a_picture(tmp_path, capsys):
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    # Left to itself it makes 17 tiles of any picture, which takes minutes on a CPU.
    processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False)
    processor.save_pretrained(tmp_path / "processor")
    question = "<image>What colour is this picture? Answer in one word."
    task = write_colour_task(tmp_path, size=(64, 64), doc_to_text=question, **SHORT)
    arguments = f"pretrained={name},tokenizer={tmp_path / 'processor'},dtype=float32"
    options = ["--apply_chat_template", "--log_samples", "--output_path", tmp_path / "out"]
    model = ["--model", "hf-multimodal", "--model_args", arguments]
    assert run_cli(capsys, "run", *model, "--tasks", task, *options).status == 0
    replies = [sample["resps"][0][0] for sample in read_samples(tmp_path / "out")]
    assert [reply.strip(" .").lower() for reply in replies] == list(COLOURS)


def test_a_model_keeps_its_identity_after_images(tmp_path, build):
    model = build()
    before = model.identity()
    samples(model, write_colour_task(tmp_path, **SHORT))
    assert model.identity() == before is not None
