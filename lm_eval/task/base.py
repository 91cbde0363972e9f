"""What the evaluator asks of a task, however it was written."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.records import Doc, EncodedImage, Generation, Prompt, Reply, Request, RequestKind
from lm_eval.data.splits import Split
from lm_eval.prompts.assembly import PromptStyle
from lm_eval.scoring.filters import Pipeline
from lm_eval.scoring.metrics import Metric

# Keys that a scorer may return beside its metrics, for the summary to count.
UNEXTRACTED_KEY = "unextracted"
CAVEAT_KEY = "caveat"


def caveats_in(values: Mapping[str, Any]) -> tuple[str, ...]:
    """A scorer may give one caveat or several."""
    caveat = values.get(CAVEAT_KEY) or ()
    return (caveat,) if isinstance(caveat, str) else tuple(caveat)


def with_caveat(values: Mapping[str, Any], caveat: str) -> dict[str, Any]:
    return {**values, CAVEAT_KEY: (*caveats_in(values), caveat)}


class AnswerKey(NamedTuple):
    target: Any
    choices: Sequence[str] | None = None
    golds: tuple[int, ...] = ()  # the right choices; none if the target names no choice


class Query(NamedTuple):
    """A request, before it has an id and draws."""

    kind: RequestKind
    prompt: Prompt
    continuation: str = ""
    generation: Generation | None = None


class Question(NamedTuple):
    key: AnswerKey
    queries: Sequence[Query]
    caveats: Sequence[str] = ()
    images: tuple[EncodedImage, ...] = ()
    unanswerable: str | None = None


class Task(ABC):
    """A task keeps nothing of a run: documents go in, and questions or scores come out."""

    config: TaskConfig
    source: Source
    metrics: Mapping[str, Metric]
    pipelines: Sequence[Pipeline]
    # By correction: this task with it switched, and the keys that this changes. Documents on
    # which the two differ are those that the correction touches.
    switched: Mapping[str, tuple["Task", frozenset[str]]] = {}

    @property
    def name(self) -> str:
        return self.config.task

    @property
    @abstractmethod
    def documents(self) -> Split:
        """The whole evaluated split."""

    @abstractmethod
    def pose(self, docs: Sequence[Doc], style: PromptStyle) -> Iterator[Question]:
        """Each document's question, in order. Its shots depend on the documents before it."""

    @abstractmethod
    def answer_key(self, doc: Doc) -> AnswerKey: ...

    @abstractmethod
    def score(self, doc: Doc, key: AnswerKey, responses: list[Any]) -> Mapping[str, Any]:
        """Per-document metric values, from one filtered reply for each query."""

    def missing_target(self, doc: Doc, key: AnswerKey) -> str | None:
        """Why no reply to this document can be scored, if that is so."""
        return None

    def response(self, request: Request, reply: Reply) -> Any:
        """What filters and scorers see of a reply."""
        return reply.value

    def question_text(self, doc: Doc) -> str:
        """A part of this document's prompt that no shot or template changes, if one is known."""
        return ""

    def metric(self, name: str) -> Metric:
        """How to aggregate a value that `score` gave. One that isn't listed is averaged."""
        return self.metrics.get(name, Metric())
