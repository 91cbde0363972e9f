"""The likely size of requests and replies, which a dry run prices beside their ceiling."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Request
from lm_eval.core.secrets import without_secrets
from lm_eval.results.read import finite, known_runs, read_unchecked
from lm_eval.results.summary import model_name
from lm_eval.task.plan import TaskPlan

# Rules of thumb, in tokens. docs/cost.md lists them.
SENTENCE, USER_TURN, PARAGRAPH, WORKED_ANSWER, OPEN_ANSWER = 25, 50, 100, 300, 400
_AROUND_A_MESSAGE = 4
_PIXELS_PER_TOKEN, _LARGEST_IMAGE = 750, 1600
_REASONING = {"none": 0, "minimal": 0, "low": 250, "medium": 1000, "high": 3000, "xhigh": 6000}
_REASONS_UNASKED = re.compile(
    r"(^|[/:])o\d|gpt-5(-mini|-nano|-pro|-codex|-\d|$)|gpt-oss|-r1\b|reasoner|thinking|qwq"
    r"|magistral|grok-(3-mini|4)(?!.*non-reasoning)|gemini-(2\.5|[3-9])(?!.*lite)",
    re.IGNORECASE,
)
_ASKS_FOR_WORKING = re.compile(
    r"step.by.step|think (it )?through|your (reasoning|work|steps)|\\boxed|^solve\b", re.I | re.M
)
_ASKS_FOR_CODE = re.compile(r"^\s*(def|assert) |```", re.M)
_NO_TARGETS: tuple[Any, ...] = (
    None,
    "",
    [],
    0,
    "0",
)  # a task that is scored in other ways has a placeholder
_RUNS_SEARCHED, _DOCUMENTS_READ = 10, 500


class Likely(NamedTuple):
    """The tokens of one reply."""

    shown: int
    billed: int  # with its reasoning
    basis: str  # completes "The likely cost assumes"


def text_tokens(text: str) -> int:
    """Four characters of English make a token, and so does about one of Chinese."""
    plain = len(text.encode("ascii", "ignore"))
    return round(plain / 4 + (len(text.encode("utf-8", "surrogatepass")) - plain) / 3)


def prompt_tokens(request: Request) -> int:
    """Without a tokenizer, and without its images."""
    prompt = request.prompt
    texts = [prompt] if isinstance(prompt, str) else [message.content for message in prompt]
    return text_tokens("".join([*texts, request.continuation])) + _AROUND_A_MESSAGE * len(texts)


def image_tokens(request: Request) -> int:
    return sum(min(i.width * i.height // _PIXELS_PER_TOKEN, _LARGEST_IMAGE) for i in request.images)


def likely_answer(plan: TaskPlan, run: RunConfig) -> Likely:
    """From the candidate's last run of the task, or else from what the task asks for."""
    first = plan.samples.first.own_requests[0]
    if first.generation is None:
        return Likely(1, 1, "")
    shown, basis = _by_task(plan, first)
    name, extra = model_name(run.model, run.model_args), run.model_args.get("extra_body")
    settings = {**first.generation.extra, **(extra if isinstance(extra, dict) else {})}
    guess = with_reasoning(Likely(shown, shown, basis), name, settings)
    if (earlier := earlier_steps(plan, run)) is None:
        return guess
    billed = round(earlier.tokens_out)
    shown = billed if guess.billed == guess.shown else min(shown, billed)
    return Likely(shown, billed, "replies as long as in the model's last run of the task")


def likely_verdict(judge: str, settings: Mapping[str, Any], task: str, criteria: int) -> Likely:
    for results in _earlier_results():
        with suppress(LookupError, TypeError):
            usages = [each["usage"] for each in results["judges"] if each["name"] == judge]
            if task in results["judging"] and (billed := _per(usages[0], "tokens_out")):
                basis = "verdicts as long as in the judge's last run of the task"
                return Likely(round(billed), round(billed), basis)
    shown = PARAGRAPH + SENTENCE * criteria
    guess = Likely(shown, shown, f"verdicts with a paragraph of reasons ({shown} tokens)")
    return with_reasoning(guess, judge, settings)


def likely_turn(user: str, settings: Mapping[str, Any], task: str) -> Likely:
    for results in _earlier_results():
        with suppress(LookupError, TypeError):
            record = results["simulated_user"]
            is_same = record["name"] == user and task in results["episodes"]
            if is_same and (billed := round(_per(record["usage"], "tokens_out"))):
                basis = "turns as long as in the simulated user's last run of the task"
                return Likely(min(billed, USER_TURN), billed, basis)
    guess = Likely(USER_TURN, USER_TURN, f"turns of {USER_TURN} tokens")
    return with_reasoning(guess, user, settings)


def with_reasoning(reply: Likely, model: str, settings: Mapping[str, Any]) -> Likely:
    reasoning, thinking = settings.get("reasoning"), settings.get("thinking")
    effort = settings.get("reasoning_effort")
    if isinstance(reasoning, dict):
        effort = reasoning.get("effort", "medium")
    elif isinstance(thinking, dict):
        effort = "none" if thinking.get("type") == "disabled" else "medium"
    effort = effort or ("medium" if _REASONS_UNASKED.search(model) else "none")
    if not (tokens := _REASONING.get(str(effort), _REASONING["high"])):
        return reply
    basis = f"{reply.basis} after {tokens:,} tokens of reasoning"
    return Likely(reply.shown, reply.billed + tokens, basis)


class Steps(NamedTuple):
    """Means over an earlier run."""

    number: float  # in an episode, and otherwise 1
    tokens_in: float  # of a step
    tokens_out: float


def earlier_steps(plan: TaskPlan, run: RunConfig) -> Steps | None:
    task, own = plan.task.name, without_secrets([run.gen_kwargs, run.model_args.get("extra_body")])
    for results in _earlier_results(model_name(run.model, run.model_args)):
        with suppress(LookupError, TypeError, AttributeError, ZeroDivisionError):
            config, usage = results["config"], results["usage"]["tasks"][task]
            if [config["gen_kwargs"], config["model_args"].get("extra_body")] != own:
                continue
            steps = 1.0
            if episodes := results.get("episodes", {}).get(task):
                if not results["complete"]:  # some were cut short
                    continue
                steps = episodes["steps"] / sum(episodes["endings"].values())
            if tokens_out := _per(usage, "tokens_out"):
                return Steps(steps, _per(usage, "tokens_in") / steps, tokens_out / steps)
    return None


def mean_tokens(texts: Iterable[str]) -> int:
    return round(fmean([*map(text_tokens, islice(texts, _DOCUMENTS_READ))] or [0]))


def _by_task(plan: TaskPlan, first: Request) -> tuple[int, str]:
    config, prompt = plan.task.config, first.prompt
    text = prompt if isinstance(prompt, str) else "\n".join(turn.content for turn in prompt)
    targets = (sample.key.target for sample in plan.samples)
    texts = (t[0] if isinstance(t, list) and t else t for t in targets)
    reference = mean_tokens(str(each) for each in texts if each not in (None, "", []))
    if first.generation and "\n" in first.generation.stops:
        tokens, kind = max(reference, SENTENCE // 2), "replies of one line"
    elif config.doc_to_tools is not None or config.has_environment:
        tokens, kind = PARAGRAPH, "a call or a paragraph in each step"
    elif all(sample.key.target in _NO_TARGETS for sample in islice(plan.samples, _DOCUMENTS_READ)):
        tokens, kind = OPEN_ANSWER, "open-ended replies"
    elif _ASKS_FOR_WORKING.search(text) or _ASKS_FOR_CODE.search(text):
        tokens, kind = max(reference, WORKED_ANSWER), "replies that show their working"
    else:
        tokens, kind = reference + SENTENCE, "replies a sentence longer than the references"
    return tokens, f"{kind} ({tokens:,} tokens)"


def _per(usage: Mapping[str, Any], tokens: str) -> float:
    answered: int = usage["requests"] - usage["failed_requests"]
    return (finite(usage[tokens]) or 0) / answered if answered > 0 else 0


def _earlier_results(model: str | None = None) -> Iterator[dict[str, Any]]:
    runs = sorted(known_runs(), key=lambda record: -record.date)
    for record in [each for each in runs if model in (None, each.model)][:_RUNS_SEARCHED]:
        with suppress(OSError, UsageError):
            yield _read(record.results_file)


@lru_cache(maxsize=4 * _RUNS_SEARCHED)
def _read(path: str) -> dict[str, Any]:
    return read_unchecked(Path(path))
