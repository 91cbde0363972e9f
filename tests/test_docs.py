"""The manual's examples work as printed, and its links lead somewhere.

A page's blocks run in order, in a folder that holds only `examples/`, tiny random models under the
names of real ones, and the page's files: blocks that open with `# name.ext` or have a `title=`.
"""

import ast
import re
import runpy
import shlex
import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from lm_eval.cli import COMMANDS
from lm_eval.models import MODELS
from tests.promises.surface import SUBCOMMANDS, parser_of
from tests.support import run_cli

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted({*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("[el]*/**/README.md")})
SMALL_MODELS = re.compile(r"HuggingFaceTB/SmolLM2[\w-]*|openai-community/gpt2")
# Commands that need a GPU, a service, a person, an able writer or the reader's own files have
# only their flags checked.
NEEDS_MORE = re.compile(
    r"--(model|judge) (api|anthropic|openai|local-|vllm|sglang|megatron|hf-multimodal)"
    r"|Qwen/|base/model|=converted|my[-_](run|task)|arena serve|lm-eval (upload|fetch)"
    r"|--(wandb|trackio|hf_hub_log)_args|--toxicity|lm-eval autobench|ferry_quiz"
)
FRAGMENT = re.compile(r"vllm|pretrained=model|torch\.save|wandb|trackio|loggers", re.IGNORECASE)


class Block(NamedTuple):
    language: str
    file: str | None
    text: str


def blocks_of(page):
    fenced = r"^```(\w*)(?: title=(\S+))?\n(.*?)^```"
    for language, title, text in re.findall(fenced, page.read_text("utf-8"), re.M | re.S):
        named = re.match(r"# ([\w/-]+\.\w+)\n", text)
        yield Block(language, title or (named and named[1]), text)


def commands_of(block):
    if block.language in ("sh", "bash"):
        for line in block.text.replace("\\\n", " ").splitlines():
            if line.startswith("lm-eval ") and "--help" not in line:
                yield shlex.split(line, comments=True)[1:]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name}" not in readme] == []


def test_every_example_is_well_formed():
    commands = 0
    for block in (block for page in PAGES for block in blocks_of(page)):
        if block.language == "python":
            ast.parse(block.text)
        elif block.language == "yaml":
            yaml.compose(block.text)
        for words in commands_of(block):
            length = 2 if words[0] in SUBCOMMANDS else int(words[0] in COMMANDS)
            parser_of(" ".join(words[:length]) or "run").parse(words[length:])
            commands += 1
    assert commands > 50


def can_run(words):
    return "--dry_run" in words or not NEEDS_MORE.search(" ".join(["lm-eval", *words]))


def is_program(block):
    return block.language == "python" and not block.file and not FRAGMENT.search(block.text)


def has_examples(page):
    return any(is_program(b) or any(map(can_run, commands_of(b))) for b in blocks_of(page))


@pytest.mark.slow
@pytest.mark.mirror
@pytest.mark.parametrize("page", [*filter(has_examples, MANUAL)], ids=lambda page: page.name)
def test_the_examples_run(page, tokenizer, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lm_eval.models.MODELS._registered", {})
    texts = [file.read_text("utf-8") for file in (page, *tmp_path.rglob("*.yaml"))]
    for name in set(SMALL_MODELS.findall("\n".join(texts))):
        save_stand_in(name, tokenizer)
    for block in blocks_of(page):
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
            if block.file == "parrot.py":  # the reader is told to add this backend to MODELS
                MODELS.register("parrot", runpy.run_path(block.file)["Parrot"])
    names = {}
    for block in blocks_of(page):
        if is_program(block):
            exec(block.text, names)
        for words in filter(can_run, commands_of(block)):
            is_long = words[0] == "run" and "--tasks" in words and "--limit" not in words
            outcome = run_cli(capsys, *words, *(["--limit", 2] if is_long else []))
            assert outcome.status in statuses_for(words), (words, outcome.err)


def statuses_for(words):
    """A random model gives no verdict, and may fail a gate."""
    is_gate = any(word.startswith(("--tolerance", "--max_", "--min_")) for word in words)
    return (0, *[3] * ("--judge" in words), *[4, 5] * (words[0] == "compare" and is_gate))


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def save_stand_in(name, tokenizer):
    import torch
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_attention_heads=1, max_position_embeddings=8192, **sizes
    )
    torch.manual_seed(zlib.crc32(name.encode()))
    transformers.LlamaForCausalLM(config).save_pretrained(name)
    tokenizer.save_pretrained(name)
