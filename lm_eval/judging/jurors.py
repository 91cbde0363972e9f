"""One judge: a model to ask, the verdicts that it gave earlier, or both."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lm_eval.core.records import Reply
from lm_eval.core.wording import count
from lm_eval.judging.saved import SavedJudge
from lm_eval.runner.consultant import Consultant
from lm_eval.runner.enquiry import Enquiry, Outcome, outcome_of
from lm_eval.runner.journal import fingerprint

log = logging.getLogger(__name__)

OUTDATED = "no saved verdict is for this rubric, reference and reply; give --judge"


def judge_id(model: Consultant) -> str | None:
    identity = model.identity()
    return fingerprint(identity)[:16] if identity else None


@dataclass
class Juror:
    name: str
    model: Consultant | SavedJudge
    earlier: Mapping[str, tuple[Reply, ...]] = field(default_factory=dict)  # by prompt
    _replies: list[Reply] = field(default_factory=list)

    def decide(self, enquiries: Sequence[Enquiry]) -> list[Outcome]:
        outcomes = list(map(self._recall, enquiries))
        missing = [i for i, outcome in enumerate(outcomes) if outcome.error]
        saved = [(e, o.replies[0]) for e, o in zip(enquiries, outcomes, strict=True) if not o.error]
        if missing and saved and isinstance(self.model, Consultant):
            missing = missing if self.model.is_still(saved) else list(range(len(enquiries)))
        if kept := len(outcomes) - len(missing):
            log.info("Keeping %s of %s.", count(kept, "saved verdict"), self.name)
        if missing and isinstance(self.model, Consultant):
            log.info("Judging %s with %s.", count(len(missing), "reply", "replies"), self.name)
            asked = self.model.ask([enquiries[i] for i in missing])
            self.model.release()  # the next judge may need its memory
            for i, outcome in zip(missing, asked, strict=True):
                outcomes[i] = outcome
        # Equal prompts share a reply, which was paid for once.
        self._replies += {id(r): r for outcome in outcomes for r in outcome.replies}.values()
        return outcomes

    def recorded(self, candidate_names: Collection[str]) -> dict[str, Any]:
        model = self.model
        if isinstance(model, SavedJudge):
            return model.model_dump()
        usage = model.usage_of(self._replies)
        return {
            "name": self.name,
            "backend": model.backend,
            "arguments": model.arguments,
            "id": judge_id(model),
            "is_candidate": any(
                n in candidate_names for n in (model.name, *usage["served_models"])
            ),
            "usage": usage,
        }

    def _recall(self, enquiry: Enquiry) -> Outcome:
        replies = self.earlier.get(enquiry.chat[0].content)
        return outcome_of(enquiry, replies) if replies else Outcome(None, OUTDATED, ())
