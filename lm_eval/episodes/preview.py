"""What episodes add to a dry run: their tools, their later steps and their simulated user."""

import json
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from statistics import fmean

from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend
from lm_eval.core.records import Tool
from lm_eval.cost import Size, TaskPreview, priced, sizes_of
from lm_eval.cost.estimate import (
    PARAGRAPH,
    USER_TURN,
    Likely,
    earlier_steps,
    likely_answer,
    likely_turn,
    text_tokens,
)
from lm_eval.episodes.conversation import USER_BUDGET, UserClient
from lm_eval.episodes.setup import Setup, SetupReader
from lm_eval.models.budget import most_text_tokens
from lm_eval.task.plan import TaskPlan

# Rules of thumb. docs/cost.md lists them.
_STEPS, _STEPS_IN_A_SHELL, _STEPS_IN_A_TURN = 12, 30, 3
_DETOURS = 2  # a model looks things up and makes mistakes, and a solution does neither
_SOLUTIONS_READ = 5
_RESULT_TOKENS = 3 * PARAGRAPH
_AROUND_TOOLS = 1024  # a provider's own instructions for using them
_OTHERS_TOKENS_PER_TOKEN = 2  # another model's tokenizer may cut the text finer
_UNBOUNDED = "nothing limits what an episode's tools return (--budget_usd limits the bill)"


def preview_episodes(
    plan: TaskPlan,
    read: SetupReader,
    candidate: Backend,
    user: UserClient | None,
    run: RunConfig,
) -> Iterator[TaskPreview]:
    name, config = plan.task.name, plan.task.config
    reply, earlier = likely_answer(plan, run), earlier_steps(plan, run)
    solution = 0 if earlier else _steps_of_a_solution(plan, read)
    turn = likely_turn(user.name, user.extra_body, name) if user else None
    most_turn = user.most_tokens_out(USER_BUDGET) if user else USER_BUDGET
    # An earlier run knows better than our rule of thumb how much the tools return.
    tokens_in = earlier.tokens_in * earlier.number if earlier and config.has_environment else None
    sizes, user_sizes, lengths, later = list[Size](), list[Size](), list[int](), 0
    for sample in plan.samples:
        setup = read(sample.doc)
        most_steps, usual = _steps(setup)
        steps = min(round(earlier.number if earlier else solution * _DETOURS or usual), most_steps)
        tools = read.first_tools if config.has_environment else setup.tools
        said = _said_to_the_model(setup, most_steps - 1, most_turn)
        for first in sizes_of(sample.all_requests, candidate, reply)[0]:
            later += len(said)
            lengths.append(steps)
            sizes += _added_sizes(first, tools, said, steps, reply, tokens_in)
            if setup.user_prompt and turn:
                turns = max(steps // _STEPS_IN_A_TURN, 1) if config.has_environment else steps
                user_sizes += _user_sizes(
                    setup.user_prompt, most_steps + 1, turns, first, turn, most_turn
                )
    if sizes:
        basis = f"{fmean(lengths):.0f} steps in an episode" if later else ""
        if earlier and later:
            basis += ", as in the model's last run of the task"
        elif config.has_environment:
            basis += ", twice the reference solution's" if solution else ""
            basis += f", with {_RESULT_TOKENS} tokens from each tool"
        label = f"{name}, {'later steps' if later else 'tools'}"
        row = priced(label, name, sizes, candidate, basis)._replace(requests=later)
        yield row.without_ceiling(_UNBOUNDED) if config.has_environment else row
    if user_sizes and user and turn:
        yield user.preview(f"{name}, simulated user {user.name}", name, user_sizes, turn.basis)


def _added_sizes(
    first: Size,
    tools: tuple[Tool, ...],
    said: list[tuple[int, int]],
    steps: int,
    reply: Likely,
    tokens_in: float | None,
) -> Iterator[Size]:
    """What one episode adds to its first request, which is in the task's own row.

    It is likely to take `steps` steps, and to read `tokens_in` in all, if that is known.
    """
    most_in, likely_in = first.most_in, first.likely_in
    if tools:
        listed = json.dumps(tools, ensure_ascii=False)
        yield (own := Size(most_text_tokens(listed) + _AROUND_TOOLS, 0, text_tokens(listed), 0))
        most_in, likely_in = most_in + own.most_in, likely_in + own.likely_in
    left = None if tokens_in is None else max(tokens_in - likely_in, 0)
    for step, (most_said, likely_said) in enumerate(said, 1):
        most_in += (first.most_out or 0) + most_said
        likely_in += reply.shown + likely_said
        if step >= steps:
            yield Size(most_in, first.most_out, 0, 0)
        else:
            read = likely_in if left is None else round(left / (steps - 1))
            yield Size(most_in, first.most_out, read, first.likely_out)


def _steps(setup: Setup) -> tuple[int, int]:
    """The most that the model can take, and the likely number."""
    config, turns = setup.config, len(setup.turns) + 1
    most = config.limits.steps
    if not (config.has_environment or config.simulates_user):
        return min(turns, most), min(turns, most)
    likely = _STEPS_IN_A_SHELL if config.sandbox else _STEPS
    if not config.has_environment:
        likely //= _STEPS_IN_A_TURN
    return most, min(turns * _STEPS_IN_A_TURN if setup.turns else likely, most)


def _steps_of_a_solution(plan: TaskPlan, read: SetupReader) -> float:
    """0 if it says little: a shell's is one script, and it skips what a user must be asked."""
    config, lengths = plan.task.config, list[int]()
    if config.environment is None or config.sandbox or config.user:
        return 0
    for sample in islice(plan.samples, _SOLUTIONS_READ):
        with (
            suppress(Exception),  # an estimate must not stop a run that needs no solution
            closing(read(sample.doc).new_environment(None)) as environment,
        ):
            # A generator may count on its steps being carried out as it goes.
            if isinstance(steps := environment.solve(), list | tuple):
                lengths.append(len(steps))
    return fmean(lengths or [0])


def _said_to_the_model(setup: Setup, steps: int, most_turn: int) -> list[tuple[int, int]]:
    """The most and the likely tokens that come before each later step."""
    if setup.config.has_environment:
        return [(0, _RESULT_TOKENS)] * steps
    if setup.user_prompt:
        return [(most_turn * _OTHERS_TOKENS_PER_TOKEN + most_text_tokens(""), USER_TURN)] * steps
    return [(most_text_tokens(turn), text_tokens(turn)) for turn in setup.turns[:steps]]


def _user_sizes(
    prompt: str, most_turns: int, turns: int, step: Size, turn: Likely, most_turn: int
) -> Iterator[Size]:
    most_in, likely_in = most_text_tokens(prompt) + step.most_in, text_tokens(prompt)
    for number in range(most_turns):
        likely = (likely_in, min(turn.billed, most_turn)) if number < turns else (0, 0)
        yield Size(most_in, most_turn, *likely)
        most_in += (
            most_turn + (step.most_out or 0) * _OTHERS_TOKENS_PER_TOKEN + most_text_tokens("")
        )
        likely_in += turn.shown + PARAGRAPH
