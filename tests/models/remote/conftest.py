import os

import pytest

from lm_eval.core import secrets
from lm_eval.models.remote import client

SPECIAL = ["<unk>", "<s>", "</s>"]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Keep the developer's keys and proxies out, and the waits between attempts short."""
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_api_key", "_secret_key")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(secrets, "_known", set())
    monkeypatch.setattr(client, "_FIRST_DELAY", 0.002)


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A folder with a tokenizer of whole words, in which `w7` is token 7."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    words = [*SPECIAL, *(f"w{token}" for token in range(3, 50)), "user", "assistant"]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    special = dict(zip(("unk_token", "bos_token", "eos_token"), SPECIAL, strict=True))
    folder = tmp_path_factory.mktemp("tokenizer")
    PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=TEMPLATE, **special
    ).save_pretrained(folder)
    return str(folder)
