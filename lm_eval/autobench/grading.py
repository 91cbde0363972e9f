"""Has the judge compare answers with the right ones, as `llm_judge` does in a run."""

from collections.abc import Sequence
from pathlib import Path

from lm_eval.autobench import prompts
from lm_eval.autobench.cast import Model
from lm_eval.autobench.records import Question
from lm_eval.config.rubric import read_rubric
from lm_eval.core.records import Reply
from lm_eval.judging.rubrics import JudgeInput, Rubric
from lm_eval.runner.client import ATTEMPTS, ParsedRequest, is_worth_retrying, parse_replies, worded

Attempt = tuple[Question, str]


def grade(judge: Model, attempts: Sequence[Attempt]) -> list[float | None]:
    """1 or 0 for each, or None without a readable verdict. Each retry passes the budget too."""
    rubric = Rubric(read_rubric("correctness", Path()))
    marks: dict[Attempt, float] = {}
    enquiries: dict[Attempt, ParsedRequest] = {}
    for question, response in attempts:
        if verdict := rubric.fixed_verdict(response):
            marks[question, response] = verdict.score
        else:
            material = JudgeInput(prompts.for_panel(question), question.answer)
            enquiries[question, response] = rubric.enquiry(material, response)
    replies: dict[Attempt, list[Reply]] = {attempt: [] for attempt in enquiries}
    pending = list(enquiries)
    for _ in range(ATTEMPTS):
        wordings = [worded(enquiries[attempt], replies[attempt]) for attempt in pending]
        answers = judge.ask([ParsedRequest(**wording._asdict()) for wording in wordings])
        asked, pending = pending, []
        for attempt, reply in zip(asked, answers, strict=True):
            replies[attempt].append(reply)
            outcome = parse_replies(enquiries[attempt], replies[attempt])
            if outcome.error is None:
                marks[attempt] = outcome.value.score
            elif is_worth_retrying(outcome):
                pending.append(attempt)
    return [marks.get(attempt) for attempt in attempts]
