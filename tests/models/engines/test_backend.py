"""What both engines' backends do, beyond the conformance suite. The engines are stand-ins."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from lm_eval.core.backend import Instance
from lm_eval.core.errors import EvalError, UsageError
from lm_eval.core.records import Generation
from lm_eval.models import MODELS
from lm_eval.models.checkpoint_folder import loading_arguments, why_unfinished
from tests.models.engines import fake_sglang, fake_vllm
from tests.models.engines.stand_in import POSITIONS, Model, Written, load_model, save_checkpoint
from tests.models.hf_support import ask, build_tokenizer, generating, logprobs, rolling, scoring


def save_adapter(checkpoint, folder, seed):
    import peft

    torch.manual_seed(seed)
    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(Model(checkpoint).module, config).save_pretrained(folder)
    return str(folder)


def test_a_missing_engine_is_named_before_any_other_missing_package():
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["vllm", "sglang", "torch", "transformers"]))
        from lm_eval.models import MODELS
        for name in ("vllm", "sglang"):
            try:
                MODELS.get(name)("some/model")
            except ValueError as error:
                print(error)
    """
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "pip install '.[vllm]'" in said
    assert "pip install '.[sglang]'" in said


def test_an_old_engine_is_refused(name, checkpoint, monkeypatch):
    fake_vllm.install(monkeypatch, "0.31.0")
    fake_sglang.install(monkeypatch, "0.5.9")
    with pytest.raises(UsageError, match="or later"):
        MODELS.get(name)(checkpoint)


def test_nothing_but_a_request_starts_the_engine(build, log):
    lm, requests = build(), [scoring("a", " cat"), generating("a")]
    lm.check_requests(requests)
    assert lm.count_tokens(requests) == [5, 1]
    assert json.dumps([lm.identity(), lm.get_model_info(), lm.get_execution_info()])
    assert lm.get_tokenizer_info()["max_length"] == POSITIONS
    assert lm.apply_chat_template([{"role": "user", "content": "a"}]) == "<s>user: a\nassistant:"
    assert lm.effective_generation(requests[1].generation)["until"] == ["</s>"]
    assert ask(lm, rolling(""))[0].value == 0
    assert log.starts == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pretrained": None}, "Name the model"),
        ({"dtpye": "float32"}, "Did you mean 'dtype'"),
        ({"max_model_len": "long"}, "max_model_len='long'"),
        ({"truncation_side": "top"}, "truncation_side"),
        ({"think_end_token": 10**6}, "not one of the tokenizer's ids"),
        ({"strict_reasoning": "yes"}, "true or false"),
    ],
)
def test_a_bad_argument_is_explained(build, arguments, message):
    with pytest.raises(UsageError, match=message):
        build(**arguments)


def test_a_folder_without_a_model_is_explained(build, tmp_path):
    with pytest.raises(UsageError, match=r"Can't set \w+ up for"):
        build(pretrained=tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_pp": 0.5}, "top_pp"),
        ({"top_p": 7}, r"top_p must be in \(0, 1\]"),
        ({"n": 4}, "repeats"),
        ({"num_beams": 4}, "no beam search"),
        ({"stop": ["a"]}, "until"),
        ({"seed": "x"}, "whole number"),
    ],
)
def test_a_bad_generation_setting_is_refused_before_the_engine_starts(build, settings, message):
    request = replace(generating("a"), generation=Generation.from_kwargs(settings))
    with pytest.raises(UsageError, match=message):
        build().check_requests([request])


def test_a_thinking_model_is_not_scored_on_bare_choices(build):
    lm = build(enable_thinking=True, think_end_token="</think>")
    with pytest.raises(UsageError, match="must reason"):
        lm.check_requests([scoring("a", "b")])


def test_a_hook_that_would_be_skipped_is_refused(name):
    with pytest.raises(UsageError, match="_model_generate would never be called"):
        type("Custom", (MODELS.get(name),), {"_model_generate": None})


def test_one_engine_serves_every_call_until_it_is_closed_or_dropped(build, log):
    lm = build()
    assert lm.loglikelihood([Instance("loglikelihood", {}, ("a", "b"), 0)])[0][0] < 0
    ask(lm, generating("a"))
    assert (len(log.starts), log.shutdowns) == (1, 0)
    lm.close()
    lm.close()
    assert log.shutdowns == 1
    ask(lm, generating("a"))
    assert lm.get_execution_info()["engine_requests"] == 3
    del lm
    assert (len(log.starts), log.shutdowns) == (2, 2)


@pytest.mark.parametrize("make", [generating, rolling])
def test_replies_come_as_they_finish_and_leaving_early_stops_the_work(build, log, make):
    stream = build().stream([make("a" * length) for length in range(2, 200)])
    next(stream)
    stream.close()
    assert log.finished < 100
    assert log.shutdowns == 1


def test_batch_size_limits_the_requests_under_way(build, log):
    stream = build(batch_size="2").stream([generating("a" * length) for length in range(1, 9)])
    next(stream)
    assert len(log.calls) == 2


def test_a_refused_request_fails_alone(build, log):
    log.refuses = lambda tokens: build_tokenizer().convert_tokens_to_ids("z") in tokens
    replies = ask(build(), scoring("z", "ab"), generating("z"), scoring("a", "b"), generating("a"))
    assert ["out of vocabulary" in (reply.error or "") for reply in replies] == [1, 1, 0, 0]
    assert ask(build(), generating("z"))[0].error


def test_a_failed_start_is_one_message(build, name, monkeypatch):
    lm = build()
    monkeypatch.setattr(sys.modules[name], {"vllm": "LLM", "sglang": "Engine"}[name], None)
    with pytest.raises(EvalError, match=f"Can't start {name}"):
        ask(lm, generating("a"))


def test_equal_requests_are_computed_once(build, log):
    first, second = logprobs(build(), scoring("a", " cat"), scoring("a ", "cat"))
    assert (first, len(log.calls)) == (second, 1)


def test_an_empty_continuation_is_flagged(build):
    empty, space = ask(build(), scoring("a", ""), scoring("a ", ""))
    assert empty.caveats == ("no_empty_choice",)
    assert space.value[0] < 0


def test_an_adapter_is_applied_and_is_part_of_the_identity(build, checkpoint, tmp_path):
    adapter = save_adapter(checkpoint, tmp_path, seed=1)
    base, tuned, tokens = (
        build(),
        build(lora_local_path=adapter, find_reasoning=False),
        build_tokenizer().encode("abc"),
    )
    merged = load_model(checkpoint, adapter)
    expected = float(merged.logprobs(tokens)[[0, 1], tokens[1:]].sum())
    assert logprobs(tuned, scoring("a", "bc")) == [pytest.approx(expected, abs=1e-4)]
    assert logprobs(base, scoring("a", "bc")) != [pytest.approx(expected, abs=1e-2)]
    assert ask(tuned, generating("a"))[0].value == merged.write(tokens[:1], 12).text
    before = tuned.identity()
    save_adapter(checkpoint, tmp_path, seed=2)
    assert base.identity() != before != build(lora_local_path=adapter).identity()


def test_a_sweep_names_a_folders_tokenizer_as_the_engine_takes_it(
    build, name, checkpoint, tmp_path
):
    adapter = Path(save_adapter(checkpoint, tmp_path / "adapter", seed=1))
    build_tokenizer(chat_template="own").save_pretrained(adapter)
    arguments = loading_arguments(adapter, name, {})
    assert build(**arguments).chat_template(True) == "own"
    bare = shutil.copytree(checkpoint, tmp_path / "bare", ignore=shutil.ignore_patterns("tok*"))
    assert why_unfinished(bare, name, {})
    assert why_unfinished(bare, name, arguments) is None


def test_identity_follows_what_changes_replies_and_not_the_pace(build, name, checkpoint, tmp_path):
    memory = {"vllm": "gpu_memory_utilization", "sglang": "mem_fraction_static"}[name]
    assert build().identity() == build(batch_size=4, **{memory: 0.5}).identity()
    changes = [{}, {"dtype": "float16"}, {"max_model_len": 99}, {"seed": 1}, {"max_gen_toks": 9}]
    changes += [{"think_end_token": "a"}, {"add_bos_token": True}, {"truncation_side": "right"}]
    assert len({json.dumps(build(**change).identity()) for change in changes}) == len(changes)
    copy = Path(shutil.copytree(checkpoint, tmp_path / "copy"))
    before = build(pretrained=copy).identity()
    (copy / "model.safetensors").touch()
    assert build(pretrained=copy).identity() != before


def test_an_attribute_set_later_is_used_and_changes_the_identity(build):
    lm, request = build(max_gen_toks=8), generating("the cat", max_gen_toks=None)
    assert ask(lm, request)[0].tokens_out == 8
    identities = [lm.identity()]
    changes = {"add_bos_token": True, "custom_prefix_token_id": 7, "think_end_token": "a"}
    for attribute, value in {**changes, "max_gen_toks": 3}.items():
        setattr(lm, attribute, value)
        identities.append(lm.identity())
    assert len(set(map(json.dumps, identities))) == 5
    assert ask(lm, request)[0].tokens_out == 3


def test_a_subclass_may_make_the_budget_a_property(name, log, checkpoint):
    custom = type("Custom", (MODELS.get(name),), {"max_gen_toks": property(lambda self: 3)})
    assert ask(custom(checkpoint), generating("a", max_gen_toks=None))[0].tokens_out == 3


def test_weights_that_cannot_be_told_apart_are_never_resumed(build):
    assert build(lora_local_path="s3://bucket/adapter").identity() is None


def test_the_end_of_text_ends_a_reply_and_is_left_out(build, tmp_path):
    (whole,) = ask(build(), generating("the cat"))
    letter = next(letter for letter in whole.value[2:] if letter not in whole.value[:2])
    (reply,) = ask(build(pretrained=save_checkpoint(tmp_path, letter)), generating("the cat"))
    assert (reply.value, reply.finish_reason) == (whole.value.partition(letter)[0], "stop")


def test_the_end_of_the_reasoning_may_be_a_token_id(build):
    (whole,) = ask(build(), generating("the cat"))
    letter = next(filter(str.isalpha, whole.value[3:]))
    lm = build(think_end_token=build_tokenizer().convert_tokens_to_ids(letter))
    assert ask(lm, generating("the cat"))[0].value == whole.value.rpartition(letter)[2].lstrip()


@pytest.mark.parametrize(("prompt", "calls"), [("a", 2), ("a<think>", 1)])
def test_no_stop_ends_reasoning_that_the_reply_or_the_prompt_opens(
    build, log, monkeypatch, prompt, calls
):
    script = "<think>5\n\nno</think>\n\n6\n\nmore".removeprefix(prompt[1:])

    def write(self, prompt, budget, stops=(), *args, **kwargs):
        if "\n\n" in stops:
            return Written([4], script.partition("\n\n")[0], "\n\n")
        return Written([4], script, None)

    monkeypatch.setattr(Model, "write", write)
    (reply,) = ask(build(), generating(prompt, until=["\n\n"]))
    assert (reply.value, reply.finish_reason, len(log.calls)) == ("6", "stop", calls)
    (reply,) = ask(build(match_upstream=True), generating(prompt, until=["\n\n"]))
    assert reply.value == script.partition("\n\n")[0]


@pytest.mark.parametrize(
    ("side", "kept"), [("left", "fghij"), ("right", "abcde"), ("middle", "abhij")]
)
def test_truncation_side_chooses_what_a_long_prompt_loses(build, log, side, kept):
    lm = build(max_model_len=8, truncation_side=side)
    (reply,) = ask(lm, generating("abcdefghij", max_gen_toks=3))
    assert (lm.tokenizer.decode(log.calls[0][0]), reply.truncated) == (kept, True)


def test_the_models_budget_applies_where_the_task_gives_none(build):
    requests = generating("a", max_gen_toks=None), generating("a", max_gen_toks=2)
    assert [reply.tokens_out for reply in ask(build(max_gen_toks=5), *requests)] == [5, 2]


def test_input_that_fills_the_models_own_window_is_accepted(build):
    text = "ab" * POSITIONS
    requests = scoring(text, "c"), rolling(text), generating(text, max_gen_toks="auto")
    assert [reply.error for reply in ask(build(), *requests)] == [None] * 3


def test_a_chat_template_and_the_tokenizer_give_one_bos(build, log, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "bos")
    build_tokenizer(adds_bos=True).save_pretrained(folder)
    lm = build(pretrained=folder, add_bos_token=True)
    chat = lm.apply_chat_template([{"role": "user", "content": "a"}])
    ask(lm, scoring(chat, " b"), generating(chat), generating("a"))
    assert [tokens.count(1) for tokens, _ in log.calls] == [1, 1, 1]
