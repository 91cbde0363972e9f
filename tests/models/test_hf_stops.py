"""Stops and reasoning, for a model that would write a given text."""

from dataclasses import replace

import pytest

from lm_eval.core.records import Generation
from lm_eval.inference.jobs import Route
from lm_eval.models.huggingface import HFLM
from tests.inference import tiny
from tests.models.hf_support import build_tokenizer, generating, values

THINK_ENDS = ["</think>", 63, "63"]
REASONED = "<think>Maybe 5.\n\nNo, 6.</think>\n\n6\n\nmore</s>"


def reply_to(script, until=(), budget=100, prompt="a", tokenizer=None, **options):
    lm = HFLM(tiny.build_model("llama"), tokenizer=tokenizer or build_tokenizer(), **options)

    def run(jobs):
        (job,) = jobs
        tokens = iter(lm.tok_encode(script))
        while not job.finish_reason:
            job.add(next(tokens))
        yield job, Route("decoder")

    request = generating(prompt, until=list(until), max_gen_toks=budget)
    ((_, reply, _),) = lm._job_builder().answer([request], run)
    return reply


@pytest.mark.parametrize(
    ("script", "until", "text", "tokens"),
    [
        ("a teacher", ["ea"], "a t", 3),  # inside a token
        ("one two three", ["e tw"], "on", 6),  # across tokens
        ("ab<end>more", ["<end>"], "ab", 3),  # a special token
        (" ab </s>more", [], " ab ", 5),  # EOS, and nothing is stripped
    ],
)
def test_generation_ends_with_the_token_that_completes_a_stop(script, until, text, tokens):
    reply = reply_to(script, until)
    assert (reply.value, reply.tokens_out, reply.finish_reason) == (text, tokens, "stop")


@pytest.mark.parametrize(("text", "hit"), [("a:", True), (":de", True), (":def", False)])
def test_a_beam_that_takes_the_lead_is_stopped_by_what_it_wrote_just_before(text, hit):
    lm = HFLM(tiny.build_model("llama"), tokenizer=build_tokenizer())
    plan = lm._job_builder().plan(Generation.from_kwargs({"until": [":"], "num_beams": 3}))
    assert plan.stop_rule.is_hit("a", lm.tok_encode(text)) == hit


@pytest.mark.parametrize("end", THINK_ENDS)
def test_the_reasoning_is_kept_apart_from_the_answer(end):
    reply = reply_to("<think>5</think>no</think> 6.</s>", think_end_token=end)
    assert (reply.value, reply.reasoning) == ("6.", "<think>5</think>no")
    assert not reply.reasoning_unfinished


@pytest.mark.parametrize("end", THINK_ENDS)
def test_a_stop_inside_the_reasoning_ends_it_unless_strict(end):
    reply = reply_to(REASONED, ["\n\n"], think_end_token=end, strict_reasoning=False)
    assert (reply.value, reply.caveats) == ("<think>Maybe 5.", ("strict_reasoning",))
    reply = reply_to(REASONED, ["\n\n"], think_end_token=end)
    assert (reply.value, reply.reasoning) == ("6", "<think>Maybe 5.\n\nNo, 6.")
    assert reply.caveats == ("strict_reasoning",)
    assert reply.tokens_out == 20


@pytest.mark.parametrize("end", THINK_ENDS)
@pytest.mark.parametrize(("strict", "answer"), [(False, "<think>It may 6 or"), (True, "")])
def test_unfinished_reasoning_is_flagged_and_is_no_answer_if_strict(end, strict, answer):
    reply = reply_to(
        "<think>It may 6 or 5", budget=12, think_end_token=end, strict_reasoning=strict
    )
    assert (reply.value, reply.reasoning) == (answer, "<think>It may 6 or")
    assert (reply.reasoning_unfinished, reply.finish_reason) == (True, "length")


@pytest.mark.parametrize(
    ("end", "as_upstream", "answer"), [("<end>", False, "6"), ("<end>", True, "56"), (3, True, "6")]
)
def test_a_special_token_ends_the_reasoning(end, as_upstream, answer):
    assert reply_to("5<end>6</s>", think_end_token=end, match_upstream=as_upstream).value == answer


@pytest.mark.parametrize("opened_by", ["reply", "prompt"])
def test_reasoning_is_recognised_with_no_option(opened_by):
    prompt = "a<think>\n" if opened_by == "prompt" else "a"
    script = REASONED.removeprefix("<think>" if opened_by == "prompt" else "")
    reply = reply_to(script, ["\n\n"], prompt=prompt)
    assert (reply.value, reply.caveats) == ("6", ("find_reasoning", "strict_reasoning"))
    cut = reply_to(script, ["\n\n"], budget=5, prompt=prompt)
    assert (cut.value, cut.reasoning_unfinished) == ("", True)
    upstream = reply_to(script, ["\n\n"], prompt=prompt, match_upstream=True)
    assert upstream.value == script.partition("\n\n")[0]
    assert "find_reasoning" in upstream.caveats


def test_reasoning_is_recognised_by_markers_that_are_special_tokens():
    tokenizer = build_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": ["[THINK]", "[/THINK]"]})
    script = "[THINK]5\n\nno[/THINK]6<end></s>"
    assert reply_to(script, ["\n\n"], tokenizer=tokenizer).value == "6"
    assert reply_to(script, tokenizer=tokenizer, match_upstream=True).value == "5\n\nno6"


def test_a_line_break_before_the_reasoning_is_no_stop_if_the_template_knows_reasoning():
    tokenizer = build_tokenizer(chat_template="{# <think> #}")
    assert reply_to("\n<think>5</think>6\nmore", ["\n"], tokenizer=tokenizer).value == "6"
    assert reply_to("\n<think>5</think>6\nmore", ["\n"]).tokens_out == 1


@pytest.mark.parametrize("prompt", ["a", "a<think>\n\n</think>\n\n"])
@pytest.mark.parametrize("script", ["6</s>", "6\n\nmore and more and more"])
def test_an_answer_without_reasoning_counts_despite_think_end_token(prompt, script):
    reply = reply_to(script, ["\n\n"], budget=9, prompt=prompt, think_end_token="</think>")
    assert (reply.value, reply.finish_reason, reply.reasoning_unfinished) == ("6", "stop", False)


def test_a_request_whose_stops_were_taken_off_does_not_share_its_neighbours():
    lm = HFLM(tiny.build_model("llama"), tokenizer=build_tokenizer(), find_reasoning=False)
    [whole] = values(lm, generating("a"))
    stopped = generating("a", until=[whole[2]])
    free = replace(stopped, generation=replace(stopped.generation, stops=()))
    assert values(lm, stopped, free) == [whole.partition(whole[2])[0], whole]
