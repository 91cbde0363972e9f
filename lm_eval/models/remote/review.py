"""What shows only across the replies of one stream."""

from lm_eval.core.errors import UsageError
from lm_eval.models.remote.client import Client, History
from lm_eval.models.remote.dispatch import Answers, Deliver, Job
from lm_eval.models.remote.replies import NO_ROOM_TO_REASON, REASONING_BUDGET

_MOST_HELD = 32
_FEWEST_SPENT = 8
_SPENT_SHARE = 0.2
_WORTH_SAVING = 32  # requests


class Review:
    def __init__(self, history: History, requests: int) -> None:
        # A stream with no finish reason is broken off only if the server gives others one.
        self.in_doubt: Answers = []
        self._history = history
        self._unanswered = requests
        self._has_held = 0

    def of(self, job: Job) -> Job:
        async def run(client: Client, deliver: Deliver) -> None:
            async def review(answers: Answers) -> None:
                await deliver(self._certain(answers))
                self._stop_if_spent(answers)

            await job(client, review)

        return run

    def _certain(self, answers: Answers) -> Answers:
        replies = [reply for _, reply in answers]
        is_open = any(r.timing and r.timing.first_token and not r.finish_reason for r in replies)
        if not is_open or self._has_held >= _MOST_HELD:
            return answers
        self.in_doubt += answers
        self._has_held += 1
        if self._has_held < _MOST_HELD or self._history.marks_the_end:
            return []
        released, self.in_doubt = self.in_doubt, []
        return released

    def _stop_if_spent(self, answers: Answers) -> None:
        history = self._history
        self._unanswered -= len(answers)
        history.replies += len(answers)
        history.spent += sum(reply.unscored == NO_ROOM_TO_REASON for _, reply in answers)
        is_common = history.spent >= max(_FEWEST_SPENT, _SPENT_SHARE * history.replies)
        if is_common and self._unanswered > _WORTH_SAVING:
            raise UsageError(
                f"The model reasons, and ran out of tokens in {history.spent} of its first "
                f"{history.replies} replies. Give it room with --gen_kwargs "
                f"max_gen_toks={REASONING_BUDGET} or more, or turn its reasoning off. To score "
                "such replies as they are, add room_to_reason=false to --model_args."
            )
