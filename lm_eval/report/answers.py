"""One document's answer as a reader is shown it: prompt, reply, verdicts and any transcripts."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple

from lm_eval.analysis import (
    Document,
    as_dialogue,
    blame_file,
    episodes_in,
    first_reply,
    prompts_of,
    text_of,
)
from lm_eval.core.format import count, milliseconds
from lm_eval.core.records import Message, ToolCall
from lm_eval.results.schema import (
    EpisodeRecord,
    ReplyRecord,
    SampleRecord,
    VerdictRecord,
    without_metrics,
)
from lm_eval.results.write import to_json
from lm_eval.task.scores import ScoreKey

LONGEST_TEXT = 4000
_LONGEST_QUESTION = 240
_QUESTION_COLUMNS = ("question", "query", "problem", "prompt", "input", "goal", "sentence")
ENDINGS = {
    "reply": "the model's reply",
    "user": "the user",
    "environment": "the environment",
    "steps": "the limit on steps",
    "steps_per_turn": "the limit on steps in a turn",
    "errors": "the limit on errors",
    "tokens": "the limit on tokens",
    "window": "a full window",
    "failure": "a failure",
}


class Turn(NamedTuple):
    kind: str  # a role, or another of the TURNS of samples.js
    text: str
    tool: str | None = None


class _Passages(NamedTuple):
    """Each is None where the answer has none."""

    prompt: str
    reply: str | None
    extracted: str | None
    reasoning: str | None
    verdict: str | None
    context: str | None  # the passages that were retrieved


class Transcript(NamedTuple):
    summary: str
    turns: Sequence[Turn]


class ShownAnswer(NamedTuple):
    question: str
    reference: str | None
    passages: _Passages
    options: Mapping[str, float | None]  # the log-probability of each
    facts: str  # about the reply, with none of its text
    transcripts: Sequence[Transcript]  # one for each repeat of an episode


def start_of(text: str, longest: int | None) -> str:
    return text if longest is None or len(text) <= longest else f"{text[:longest]}…"


def shortened(text: str, longest: int | None = LONGEST_TEXT) -> str:
    """Mostly its end, where a prompt has its question and a reply its answer."""
    if longest is None or len(text) <= longest:
        return text
    start, end = text[: longest // 4], text[-longest * 3 // 4 :]
    return f"{start}\n[… {len(text) - longest:,} characters left out …]\n{end}"


def read_answer(
    document: Document, key: ScoreKey | None, longest: int | None = LONGEST_TEXT
) -> ShownAnswer:
    """Under the filter of `key`."""
    with blame_file(document.file):
        return _answer(without_metrics(document.sample(key and key.filter)), longest)


def _answer(sample: SampleRecord, longest: int | None) -> ShownAnswer:
    text = text_of(sample)
    prompt, options = _prompt_and_options(sample)
    extracted = next(iter(sample.get("filtered_resps") or ()), None)
    is_new = text.reply is not None and isinstance(extracted, str) and extracted != text.reply
    details = first_reply(sample)
    passages = (
        prompt,
        _with_calls(text.reply, details),
        extracted if is_new else None,
        text.reasoning,
        _verdict(sample),
        "\n\n".join(details.get("context", ())) or None,
    )
    # Where the choice is in the prompt, the target is only what follows every choice.
    is_shared = len(options) > 1 and all(c.strip() == text.target.strip() for c, _ in text.choices)
    reference = "" if is_shared else _reference(text.target, [option for option, _ in options])
    if episodes := episodes_in(sample):
        first = episodes[0]["episode"]
        asked = [t["content"] for t in first["messages"][: first["opening"]] if t["role"] == "user"]
        prompt = " ".join(asked[-1].split()) if asked else prompt
        reference = "" if text.target == "None" else reference  # an environment needs no target
    return ShownAnswer(
        question=start_of(_question(text.doc, prompt), longest and _LONGEST_QUESTION),
        reference=shortened(reference, longest) or None,
        passages=_Passages._make(None if p is None else shortened(p, longest) for p in passages),
        options={
            f"{i}. {shortened(option, longest)}": round(logprob, 2)
            if math.isfinite(logprob)
            else None
            for i, (option, logprob) in enumerate(options, 1)
        },
        facts=_facts(details),
        transcripts=[_transcript(sample, draw, reply) for draw, reply in enumerate(episodes)],
    )


def _transcript(sample: SampleRecord, draw: int, reply: ReplyRecord) -> Transcript:
    turns = list(_turns_of(reply["episode"]))
    if not draw and isinstance(fault := sample.get("error_type"), str):  # only the first's is kept
        turns.append(Turn("fault", fault))
    if verdict := _verdict(sample, draw):
        turns.append(Turn("verdict", verdict))
    return Transcript(_summary(reply), turns)


def _with_calls(text: str | None, reply: ReplyRecord) -> str | None:
    """A logged reply may have some."""
    calls = [f"{call['name']} {call['arguments']}" for call in reply.get("tool_calls", ())]
    return "\n".join(filter(None, [text, *calls])) if calls else text


def _prompt_and_options(sample: SampleRecord) -> tuple[str, list[tuple[str, float]]]:
    requests = [
        (prompt, continuation, float(draws[0][0]))
        for (prompt, continuation), draws in zip(prompts_of(sample), sample["resps"], strict=True)
        if continuation and isinstance(draws[0], list)
    ]
    first = prompts_of(sample)[0][0]
    if len({continuation for _, continuation, _ in requests}) == 1 < len(requests):
        # As in WinoGrande, the choice is in the prompt and the continuation is fixed.
        first = commonprefix([prompt for prompt, _, _ in requests]).rpartition(" ")[0]  # noqa: RUF071
    # The other requests calibrate these: they score the same choices without the question.
    options = [
        ((prompt[len(first) :] + continuation).strip(), logprob)
        for prompt, continuation, logprob in requests
        if prompt.startswith(first)
    ]
    return _as_dialogue(first), options


def _as_dialogue(prompt: str) -> str:
    if prompt.startswith('[{"role"'):
        with suppress(ValueError, LookupError, TypeError):
            return as_dialogue(json.loads(prompt))
    return prompt


def _question(doc: Mapping[str, Any], prompt: str) -> str:
    columns = {str(name).lower(): value for name, value in doc.items() if isinstance(value, str)}
    named = next((columns[name] for name in _QUESTION_COLUMNS if columns.get(name)), None)
    # Shots come first in a prompt, with a blank line after each.
    return " ".join((named or prompt.strip().rpartition("\n\n")[2]).split())


def _reference(target: str, options: list[str]) -> str:
    """A file holds a choice's index and its text alike, so a number can be either."""
    by_index = {str(i): option for i, option in enumerate(options)}
    if target not in by_index or by_index[target] == target:
        return target.strip()
    if target in options:
        return f"{target} (the text of a choice, or its position counted from 0)"
    return by_index[target]


def _verdict(sample: SampleRecord, draw: int | None = None) -> str | None:
    own = [v for v in sample.get("verdicts") or () if v["filter"] == sample.get("filter")]
    own = [v for v in own if draw in (None, v.get("draw", 0))]
    return "\n\n".join(map(_one_verdict, own)) or None


def _one_verdict(verdict: VerdictRecord) -> str:
    outcome = verdict.get("error") or verdict.get("verdict") or verdict.get("score")
    said = (replies[-1].get("value") or "") if (replies := verdict.get("replies")) else ""
    what = verdict["metric"] + (f", turn {verdict['turn']}" if "turn" in verdict else "")
    return f"{what}, {verdict.get('judge') or 'by rule'}: {outcome}\n{said}".strip()


def _facts(reply: ReplyRecord, subject: str = "") -> str:
    timing, ending = reply.get("timing"), reply.get("finish_reason")
    facts = (
        timing and milliseconds(timing["with_retries"] * 1000),
        reply.get("truncated") and "prompt truncated",
        ending == "length" and f"{subject}cut off by the token budget",
        ending == "blocked" and f"{subject}blocked by the provider",
    )
    return " · ".join(str(fact) for fact in facts if fact)


def _summary(reply: ReplyRecord) -> str:
    """One line about an episode, with none of its text."""
    episode = reply["episode"]
    own = episode["messages"][episode["opening"] :]
    facts = (
        f"Ended by {ENDINGS.get(episode['ending'], episode['ending'])}",
        count(len(episode["steps"]), "step"),
        count(sum(len(turn.get("tool_calls", ())) for turn in own), "call"),
        reply.get("tokens_in") and f"{reply['tokens_in']:,} tokens in, {reply['tokens_out']:,} out",
        _facts(reply, "a reply was "),
    )
    return " · ".join(str(fact) for fact in facts if fact)


def _turns_of(episode: EpisodeRecord) -> Iterator[Turn]:
    """Each call is followed by its result."""
    waiting: list[ToolCall] = []
    for message in map(Message.from_dict, episode["messages"]):
        if message.role == "tool":
            answered = [call for call in waiting if call.id == message.call_id][:1]
            for call in answered:
                waiting.remove(call)
                yield _call(call)
            yield Turn("tool", message.content)
            continue
        yield from map(_call, waiting)
        waiting = list(message.calls)
        if message.reasoning:
            yield Turn("reasoning", message.reasoning)
        if message.content.strip() or not message.calls:
            yield Turn(message.role, message.content)
    yield from map(_call, waiting)
    if episode["outcome"] is not None:
        yield Turn("outcome", _readable(episode["outcome"]))


def _call(call: ToolCall) -> Turn:
    arguments = call.arguments if (parsed := call.parsed) is None else _readable(parsed)
    return Turn("call", arguments, call.name or "(unreadable)")


def _readable(value: Any) -> str:
    """A line for each key. A script or a patch keeps its own lines, which JSON would escape."""
    if not (isinstance(value, dict) and value):
        return value if isinstance(value, str) else to_json(value)
    return "\n".join(f"{key}:{_member(item)}" for key, item in value.items())


def _member(value: Any) -> str:
    if isinstance(value, str) and "\n" in value:
        return f"\n{value}"
    if isinstance(value, list) and len(json.dumps(value)) > 80:
        return "".join(f"\n  - {v if isinstance(v, str) else to_json(v)}" for v in value)
    return f" {to_json(value)}"
