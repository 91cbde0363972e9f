"""The contents of a results file, and of a line of a samples file.

These are plain dicts at run time. A file may have keys that are not listed here, and may lack
any key of a class that is not total: upstream's files have changed from release to release.
"""

from contextlib import suppress
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, Literal, cast

from typing_extensions import NotRequired, Required, TypedDict, get_type_hints

from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import UsageError

RESULTS_VERSION = 1
SAMPLES_VERSION = 1


class Trait(Flag):
    """What code that copies or changes results must know of a key."""

    BY_TASK = auto()  # it maps the names of tasks or groups to their entries
    RECOMPUTED = auto()  # `rescore` writes it anew, and copies every other key
    TEXT = auto()  # it may quote a document or a reply
    SECRETS = auto()  # it holds arguments as the user gave them
    LOOSE = auto()  # a user, a plugin or upstream may have set it, so another shape is no damage


_TASK_SCORES = Trait.BY_TASK | Trait.RECOMPUTED
_TASK_DETAILS = _TASK_SCORES | Trait.TEXT


class ExcludedRow(TypedDict):
    row: int
    reason: str


class DataFileRecord(TypedDict, total=False):
    name: Required[str]
    sheet: str
    sha256: str
    columns: dict[str, Any]
    excluded: list[ExcludedRow]


class HoldoutRecord(TypedDict, total=False):
    share: float
    used: bool


class TaskMetadata(TypedDict, total=False):
    version: Any
    upstream_release: str  # from which the task's file was fetched
    data_file: DataFileRecord
    holdout: HoldoutRecord


class TaskRecord(TypedDict, total=False):
    """A task's settings as they were run. Any other key of a task file may be here too."""

    dataset_path: Any
    dataset_name: Any
    dataset_kwargs: Annotated[Any, Trait.SECRETS]
    test_split: Any
    validation_split: Any
    output_type: str
    description: Any
    doc_to_text: Any
    doc_to_target: Any
    doc_to_choice: Any
    doc_to_image: Any
    fewshot_config: dict[str, Any] | None
    generation_kwargs: Annotated[dict[str, Any] | None, Trait.SECRETS]
    repeats: int
    draws: str
    filter_list: Annotated[Any, Trait.SECRETS]
    metric_list: Annotated[list[dict[str, Any]] | None, Trait.SECRETS]
    metadata: Annotated[TaskMetadata | None, Trait.SECRETS]
    sandbox: Annotated[Any, Trait.SECRETS]
    user: Any
    main_metric: str | None
    question_pool: str | None
    withhold_text: Any


class RunOptions(TypedDict, total=False):
    """Every other option of `run`, and whatever the backend says of its model, may be here too."""

    model: Any
    model_args: dict[str, Any] | str | None  # upstream once recorded these two as they were typed
    gen_kwargs: dict[str, Any] | str | None
    metadata: Any
    model_dtype: Any
    model_revision: Any
    model_sha: Any


class DocumentCounts(TypedDict, total=False):
    original: int
    effective: int


class Diagnostics(TypedDict, total=False):
    failed_documents: int
    truncated_prompts: int
    cut_off_replies: int
    unfinished_reasoning: int
    empty_replies: int
    blocked_replies: int
    unextracted_replies: dict[str, int]  # by filter
    # The rest count documents: by a notice's sentence, by its code, and by a correction's name.
    caveats: dict[str, int]
    notices: dict[str, int]
    corrected: dict[str, int]
    uncorrected: dict[str, int]


class FailureRecord(TypedDict):
    task: str
    doc_id: int
    error: str


class UsageRecord(TypedDict, total=False):
    requests: int
    failed_requests: int
    requests_without_usage: int
    reused_requests: int
    retries: int
    tokens_in: float | None
    tokens_out: float | None
    tokens_cached: int  # of those in, if the provider read any from its cache
    cost_usd: float | None
    latency_ms: dict[str, float] | None  # by percentile, such as "p95"
    latency_with_retries_ms: dict[str, float] | None
    first_token_ms: dict[str, float] | None
    served_models: list[str]
    tasks: dict[str, "UsageRecord"]  # only in the whole run's


class JudgeRecord(TypedDict, total=False):
    name: Required[str]
    backend: str
    arguments: dict[str, Any]
    id: str | None
    is_candidate: bool
    usage: UsageRecord


class EpisodesRecord(TypedDict, total=False):
    endings: Required[dict[str, int]]  # episodes, by why they ended
    steps: int
    calls: int


class JudgingRecord(TypedDict, total=False):
    rubric: Required[dict[str, Any]]
    scored: int
    unscored: int
    judges: dict[str, dict[str, Any]]
    disagreement: dict[str, Any]
    labels: dict[str, Any]
    notes: dict[str, str]


class KindRecord(TypedDict, total=False):
    metrics: list[str]  # as METRIC,FILTER
    notes: list[str]
    reason: str  # why there are no metrics


class ScoreChange(TypedDict):
    clean: float
    perturbed: float
    difference: float
    interval: list[float] | None
    documents: int


class PerturbationRecord(TypedDict):
    kind: str
    documents: NotRequired[int]  # that it changed
    scores: dict[str, ScoreChange]  # by METRIC,FILTER
    flips: NotRequired[dict[str, dict[str, Any]]]  # by filter


class CalibrationRecord(TypedDict):
    bins: list[dict[str, float]]  # each has a confidence, an accuracy and a count


class HolisticRecord(TypedDict, total=False):
    kinds: dict[str, KindRecord]
    perturbations: dict[str, PerturbationRecord]
    calibration: CalibrationRecord
    toxicity: dict[str, Any]
    asking: dict[str, Any]


class SuiteRecord(TypedDict, total=False):
    ranked_by: str
    columns: dict[str, str | None]  # each scenario's METRIC,FILTER


class EstimateRecord(TypedDict):
    """Of a score whose run stopped early. The interval is for the score on all documents."""

    low: float
    high: float
    documents: int
    of: int


class GateCheckRecord(TypedDict):
    task: str
    metric: str
    verdict: Literal["passed", "inconclusive", "failed"]
    reason: str


class GateRecord(TypedDict):
    baseline: str
    verdict: Literal["passed", "inconclusive", "failed"]
    checks: list[GateCheckRecord]  # the worst first


class StoppingRecord(TypedDict):
    margin: float | None
    bounds: dict[str, list[float]]  # by metric, as --bounds gave them
    documents: dict[str, int]  # by task, in a full run
    looks: dict[str, list[int]]  # by task, how many had been drawn at each
    left_out: list[str]  # the metrics that a sample can't bound
    gate: NotRequired[GateRecord]
    dropped_for: NotRequired[str]  # in a race, the model that was shown to be better


Results = TypedDict(
    "Results",
    {
        # A row has `METRIC,FILTER`, `METRIC_stderr,FILTER`, `alias`, `sample_len` and so on.
        "results": Annotated[dict[str, dict[str, Any]], _TASK_SCORES],
        "groups": Annotated[dict[str, dict[str, Any]], _TASK_SCORES],
        "group_subtasks": Annotated[dict[str, list[str]], _TASK_SCORES],
        "configs": Annotated[dict[str, TaskRecord], _TASK_SCORES | Trait.LOOSE],
        "versions": Annotated[dict[str, Any], _TASK_SCORES],
        "n-shot": Annotated[dict[str, int | None], _TASK_SCORES | Trait.LOOSE],
        "higher_is_better": Annotated[
            dict[str, dict[str, bool | None]], _TASK_SCORES | Trait.LOOSE
        ],
        "n-samples": Annotated[dict[str, DocumentCounts], _TASK_SCORES],
        "task_hashes": Annotated[dict[str, str], _TASK_SCORES],
        "config": Annotated[RunOptions, Trait.SECRETS | Trait.LOOSE],
        "date": Annotated[float, Trait.LOOSE],
        "model_name": Annotated[str, Trait.LOOSE],
        "max_length": Any,
        "system_instruction": Annotated[str | None, Trait.LOOSE],
        "fewshot_as_multiturn": Annotated[bool | None, Trait.LOOSE],
        "chat_template": Annotated[str | None, Trait.LOOSE],
        "chat_template_sha": Annotated[str | None, Trait.LOOSE],
        "lm_eval_version": Annotated[str, Trait.LOOSE],
        "transformers_version": Annotated[str, Trait.LOOSE],
        # Only in what `simple_evaluate` returns, where a sample is not yet in its stored form.
        "samples": Annotated[dict[str, list[dict[str, Any]]], _TASK_DETAILS],
        # Upstream has none of the rest.
        "format_version": Annotated[int, Trait.RECOMPUTED],
        "complete": Annotated[bool, Trait.RECOMPUTED],
        "failures": Annotated[list[FailureRecord], Trait.RECOMPUTED | Trait.TEXT],
        "diagnostics": Annotated[dict[str, Diagnostics], _TASK_DETAILS],
        "leaderboard_scores": Annotated[dict[str, float], Trait.RECOMPUTED],
        "estimates": Annotated[dict[str, dict[str, EstimateRecord]], _TASK_SCORES],
        "stopping": Annotated[StoppingRecord, Trait.RECOMPUTED],
        "sweep": Annotated[dict[str, str], Trait.RECOMPUTED],  # digests of what was evaluated
        "suites": Annotated[dict[str, SuiteRecord], _TASK_SCORES],
        "trials": Annotated[dict[str, dict[str, dict[str, Any]]], _TASK_DETAILS],
        "holistic": Annotated[dict[str, HolisticRecord], _TASK_DETAILS],
        "judging": Annotated[dict[str, dict[str, JudgingRecord]], _TASK_DETAILS],
        "judges": Annotated[list[JudgeRecord], Trait.RECOMPUTED],
        "episodes": Annotated[dict[str, EpisodesRecord], _TASK_SCORES],
        "simulated_user": JudgeRecord,
        "corrections": list[str],
        "usage": UsageRecord,
        "execution": dict[str, Any],
        "run_name": Annotated[str | None, Trait.LOOSE],
        "step": Annotated[float | None, Trait.LOOSE],
        "rescored": dict[str, Any],
    },
    total=False,
)


class EpisodeRecord(TypedDict):
    messages: list[dict[str, Any]]  # in OpenAI's form
    opening: int
    ending: str
    outcome: Any
    steps: list["ReplyRecord"]


class ReplyRecord(TypedDict, total=False):
    """The fields of a `Reply` that were set, which `reply_from_json` reads in full."""

    value: Any  # only in a judge's reply; a sample has its own under `resps`
    reasoning: str | None
    finish_reason: str | None
    truncated: Any
    tokens_in: float | None
    tokens_out: float | None
    timing: dict[str, Any]
    tool_calls: list[dict[str, Any]]
    episode: EpisodeRecord
    context: list[str]
    error: str | None


class VerdictRecord(TypedDict, total=False):
    metric: Required[str]
    filter: Required[str]
    draw: int | None
    judge: str | None  # None if a rule of the rubric gave the verdict
    score: float | None
    verdict: Any
    error: str | None
    turn: int  # where turns are graded apart
    system: str
    prompt: str | None
    replies: list[ReplyRecord]


class RequestRecord(TypedDict, total=False):
    arg_0: Required[Any]  # the prompt; upstream writes a chat for an API as a list of one text
    arg_1: Any  # the continuation, or the settings of a generation
    arg_2: Any  # the digests of images, or a count of tokens


class SampleRecord(TypedDict, total=False):
    """One document under one filter. Each of its `metrics` is a key too."""

    doc_id: Required[int]
    doc: Required[dict[str, Any]]
    arguments: Required[dict[str, RequestRecord]]
    resps: Required[list[list[Any]]]  # by request, and then by repeat
    replies: list[list[ReplyRecord]]  # in the shape of `resps`
    target: Any
    filtered_resps: list[Any]
    filter: str
    metrics: list[str]
    doc_hash: str
    prompt_hash: str
    target_hash: str
    error: Any  # text if the document is unscored; in upstream's files it can only be a metric
    error_type: Any  # why an episode is wrong, if its scorer says; or else a metric
    verdicts: list[VerdictRecord]
    references_in_reply: dict[str, int]  # the task's, with their numbers of documents
    variants: dict[str, "SampleRecord"]  # perturbed copies and further trials
    corrections: list[str]
    format_version: int


def has_trait(key: str, trait: Trait, record: type = Results) -> bool:
    """A key that `Results` doesn't list is taken to be by task, and to hold text."""
    unlisted = Trait.BY_TASK | Trait.TEXT if record is Results else Trait(0)
    return trait in _traits(record).get(key, unlisted)


@cache
def _traits(record: type) -> dict[str, Trait]:
    hints = get_type_hints(record, include_extras=True).items()
    return {key: getattr(hint, "__metadata__", [Trait(0)])[0] for key, hint in hints}


def as_arguments(recorded: dict[str, Any] | str | None) -> dict[str, Any]:
    """`model_args` or `gen_kwargs` in either form. Text that can't be parsed gives none."""
    with suppress(UsageError):
        return parse_pairs(recorded) if isinstance(recorded, str) else recorded or {}
    return {}


def without_metrics(sample: SampleRecord) -> SampleRecord:
    """A copy in which a metric named like a key, such as `corrections`, can't pass for that key."""
    names = sample.get("metrics", ())
    copy = {k: v for k, v in sample.items() if k not in names or isinstance(v, list | dict)}
    if isinstance(variants := copy.get("variants"), dict):
        copy["variants"] = {name: without_metrics(each) for name, each in variants.items()}
    return cast(SampleRecord, copy)
