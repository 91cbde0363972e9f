"""The judges of a run, and the extension by which they take part in it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple, cast

from lm_eval.config.options import JudgeOptions
from lm_eval.config.run import RunConfig
from lm_eval.core.backend import Backend, capabilities_of
from lm_eval.core.errors import Flags, UsageError
from lm_eval.core.format import count, some_of
from lm_eval.core.notices import notice, notify
from lm_eval.core.records import Chat, Message, Reply, reply_from_json
from lm_eval.core.secrets import without_secrets
from lm_eval.cost import PricedClient, PricedExtension, TaskPreview
from lm_eval.cost.estimate import likely_answer, likely_verdict, mean_tokens
from lm_eval.judging import placeholder_reply, transcript
from lm_eval.judging.figures import add_verdicts, aggregate, replies_to_judge
from lm_eval.judging.labels import label_columns
from lm_eval.judging.rubrics import DEFAULT_METRIC, JudgedMetric, Rubric, judged_metrics
from lm_eval.models.budget import most_tokens_out
from lm_eval.models.dummy import LOGGED
from lm_eval.results.read import SavedRun
from lm_eval.results.schema import JudgeRecord, Results
from lm_eval.results.summary import model_name
from lm_eval.runner.client import Attempt, ParsedRequest, ParseResult
from lm_eval.runner.extension import Job
from lm_eval.runner.journal import fingerprint
from lm_eval.runner.loop import Ask, Responder, Steps
from lm_eval.runner.preflight import generation_of
from lm_eval.task.plan import TaskPlan
from lm_eval.task.repeats import scores_each_repeat
from lm_eval.task.sample import Sample
from lm_eval.task.scores import TaskScores

log = logging.getLogger(__name__)

_OUTDATED = ParseResult(
    None, "no saved verdict is for this rubric, reference and reply; give --judge"
)
# A reply's tokens are the candidate's, and the judge's tokenizer may cut the text finer.
_JUDGE_TOKENS_PER_TOKEN = 2
_LIKELY_CONTEXT, _LIKELY_TRANSCRIPT = 1000, 4000  # tokens
# The figures that the results record of a judge, with their defaults.
_USAGE: dict[str, Any] = {"requests": 0, "failed_requests": 0}
_USAGE |= {"tokens_in": None, "tokens_out": None, "cost_usd": None, "served_models": []}

_Prompt = tuple[str, ...]  # the system message, if there is one, and the user's
_SavedReplies = Mapping[_Prompt, tuple[Reply, ...]]  # one judge's


class _SavedVerdicts(NamedTuple):
    """What a rescoring keeps of the saved run, wherever the judge's prompt is the same."""

    metrics: Collection[tuple[str, str]] = ()  # each with its task
    judges: Sequence[JudgeRecord] = ()
    replies: Mapping[str, _SavedReplies] = {}  # by judge


class JudgePanel(PricedExtension):
    """Has each scored document graded by every judge, one judge at a time."""

    def __init__(self, run: RunConfig) -> None:
        self.options = set(JudgeOptions.model_fields)
        self._run, self._stack = run, ExitStack()
        self._metrics: dict[str, list[JudgedMetric]] = {}  # by task
        self._labels: dict[str, str] = {}  # by task, the column of --judge_labels
        self._clients: list[JudgeClient] = []
        self._judges: list[Judge] = []
        self._candidate_names: set[str | None] = set()

    def plan(self, plans: list[TaskPlan]) -> list[TaskPlan]:
        run = self._run
        self._candidate_names.add(model_name(run.model, run.model_args))
        self._choose_metrics(plans, _SavedVerdicts(), run.reference_solution or run.do_nothing)
        if self._labels and run.model != LOGGED:
            raise UsageError(
                "--judge_labels would be about other replies than those that this run will get. "
                "Use it with logged answers, or label this run's replies and "
                "`rescore --reload_data`."
            )
        self._prepare(plans, [run.model, without_secrets(run.model_args)], _SavedVerdicts())
        return plans

    def restore(self, plans: list[TaskPlan], saved: SavedRun) -> list[TaskPlan]:
        if not self._run.judge:  # the verdicts are still those of the saved run's judges
            self.options = set(self.options) - {"judge", "judge_args"}
        self._candidate_names.add(str(saved.summary.get("model_name")))
        verdicts = _read_verdicts(plans, saved)
        config = saved.summary.get("config", {})
        was_self_check = any(map(config.get, ("reference_solution", "do_nothing")))
        self._choose_metrics(plans, verdicts, was_self_check)
        self._check_contexts(plans)
        self._prepare(plans, saved.path, verdicts)
        return plans

    def preview(self, plans: Sequence[TaskPlan], candidate: Backend | None) -> list[TaskPreview]:
        """A row for each judge and judged task, with every retry."""
        retrieves = bool(candidate and capabilities_of(candidate).gives_context)
        if candidate and not retrieves:
            self._check_contexts(plans)
        return [
            _preview(plan, metrics, _reply_tokens(plan, self._run, candidate), client)
            for client in self._clients
            for plan in plans
            if _needs_judge(plan, metrics := self._metrics.get(plan.task.name, []))
        ]

    def open(self, job: Job) -> None:
        identities = [client.identity() for client in self._clients]
        for position, client in enumerate(self._clients):
            # Equal judges are told apart by a count, so that the others may come and go.
            copy = identities[:position].count(identities[position])
            self._stack.enter_context(client.with_job([job.source, [*self._metrics], copy]))

    def start(self, plans: Sequence[TaskPlan], candidate: Backend) -> Backend:
        """Try each judge before the candidate is paid for, unless its answers are logged."""
        if not capabilities_of(candidate).gives_context:
            self._check_contexts(plans)
        rubrics = (metric.rubric for metric in chain(*self._metrics.values()))
        budgets = [rubric.config.max_gen_toks for rubric in rubrics if isinstance(rubric, Rubric)]
        for client in self._clients if self._run.model != LOGGED else ():
            client.try_out(max(budgets, default=ParsedRequest(()).max_tokens))
        return candidate

    def after_scoring(self, plan: TaskPlan, sample: Sample) -> Steps[None]:
        if not self._metrics:
            return
        parts, metrics = sample.parts(), self._metrics.get(plan.task.name)
        self._candidate_names.update(r.served_model for p in parts for r in p.replies.values())
        if not metrics:
            return
        by_part = [list(replies_to_judge(metrics, part)) for part in parts]
        asked = [reply for reply in chain(*by_part) if reply.request]
        for judge in self._judges if asked else ():
            results = yield Ask(judge, [reply.request for reply in asked])
            for reply, result in zip(asked, results, strict=True):
                reply.results[judge.name] = result
        for part, judged in reversed(list(zip(parts, by_part, strict=True))):  # variants first
            labels = self._labels.get(plan.task.name) if part is sample else None
            add_verdicts(part, metrics, judged, labels)

    def finish(self, scores: TaskScores) -> None:
        task, names = scores.plan.task.name, [judge.name for judge in self._judges]
        if metrics := self._metrics.get(task):
            aggregate(scores, metrics, names, self._labels.get(task), self._run.bootstrap_iters)

    def summary(self, results: Results) -> Results:
        judges = [judge.recorded(self._candidate_names) for judge in self._judges]
        return {"judges": judges} if self._metrics else {}

    def close(self, *, is_saved: bool) -> None:
        for client in self._clients:
            client.finished = is_saved
        self._stack.close()

    def _choose_metrics(
        self, plans: Sequence[TaskPlan], saved: _SavedVerdicts, is_self_check: bool
    ) -> None:
        run = self._run
        if run.predict_only or (is_self_check and not (run.judge or run.rubric or saved.metrics)):
            return
        was_judged = any(metric == DEFAULT_METRIC for _, metric in saved.metrics)
        self._metrics = judged_metrics(plans, run.rubric, by_default=bool(run.judge) or was_judged)
        tasks = [p.task.name for p in plans if _needs_judge(p, self._metrics.get(p.task.name, []))]
        if tasks and not (run.judge or saved.metrics):
            need = "needs" if len(tasks) == 1 else "need"
            no_judge = notice("judge_needed", tasks=some_of(tasks), need=need)
            if not run.dry_run:
                raise UsageError(f"{no_judge}.")
            no_judge.show()
        if run.judge_labels is not None and not run.dry_run:
            self._labels = label_columns(plans, self._metrics, run.judge_labels)

    def _check_contexts(self, plans: Sequence[TaskPlan]) -> None:
        for plan in plans:
            for metric in self._metrics.get(plan.task.name, ()):
                metric.check_context(plan.samples)

    def _prepare(self, plans: Sequence[TaskPlan], source: object, saved: _SavedVerdicts) -> None:
        """Check every rubric and judge, before any request. `source` is what gave the replies."""
        if self._run.predict_only:
            return
        for position, judge in enumerate(self._run.judges):
            job = [[[*self._metrics], source], position]  # as 0.5.0 named its journals
            self._clients.append(JudgeClient(*judge, job=job, run=self._run))
        for plan in plans:
            for metric in self._metrics.get(plan.task.name, ()):
                by_budget = {each.max_tokens: each for each in metric.dry_run(plan.samples)}
                for client in self._clients:
                    client.check(list(by_budget.values()))
        if self._run.dry_run:
            return
        wanted = {(task, metric.name) for task, own in self._metrics.items() for metric in own}
        for task, name in sorted(set(saved.metrics) - wanted):
            notify("judged_metric_gone", task=task, metric=name)
        self._judges = _load_judges(self._clients, saved, fresh=self._run.fresh)


class JudgeClient(PricedClient):
    """The client for a model that --judge names."""

    role, flags = "judge", Flags.of("--judge")

    def respond(self, attempts: Sequence[Attempt]) -> list[Reply]:
        if attempts[0].draw:  # a judge's draws are its retries
            log.info("Asking %s again: %s unreadable.", self, f"{len(attempts):,}")
        return super().respond(attempts)


class Judge(Responder):
    """Answers `ParsedRequest`s from saved verdicts. With a client, it asks for the rest."""

    def __init__(
        self, record: JudgeRecord, saved: _SavedReplies, client: PricedClient | None = None
    ) -> None:
        self.name, self._record, self._saved, self._client = record["name"], record, saved, client
        self.holds_weights = bool(client and client.holds_weights)
        self._used: dict[Chat, tuple[Attempt, Reply]] = {}  # the saved verdicts that were kept
        self._has_asked = self._is_checked = False

    def respond(self, requests: Sequence[ParsedRequest]) -> list[ParseResult]:
        results = list(map(self._recall, requests))
        if self._client and not self._keep_saved(self._client, requests, results):
            self._saved, results = {}, [_OUTDATED] * len(requests)
        missing = [i for i, result in enumerate(results) if result.error]
        if kept := len(results) - len(missing):
            log.info("Keeping %s of %s.", count(kept, "saved verdict"), self.name)
        if missing and self._client:
            log.info("Asking %s for %s.", self.name, count(len(missing), "verdict"))
            asked = self._client.ask_all(requests[i] for i in missing)
            for i, result in zip(missing, asked, strict=True):
                results[i] = result
        return results

    def release(self) -> None:
        if self._client:
            self._client.release()

    def recorded(self, candidate_names: Collection[str | None]) -> JudgeRecord:
        """The judge's record in the results, with a default for whatever a saved one lacks."""
        unknown = JudgeRecord(name="", backend="unknown", arguments={}, id=None, is_candidate=False)
        record: dict[str, Any] = {**unknown, "usage": {}, **self._record}
        usage = record["usage"]
        if self._client:
            usage = self._client.usage.summary()
            if not usage["requests_without_usage"]:  # if every request failed, no token was used
                usage |= {key: usage[key] or 0 for key in ("tokens_in", "tokens_out")}
            names = (self._client.name, *usage["served_models"])
            record["is_candidate"] = any(name in candidate_names for name in names)
        record["usage"] = {key: usage.get(key, default) for key, default in _USAGE.items()}
        return cast(JudgeRecord, record)

    def _recall(self, request: ParsedRequest) -> ParseResult:
        replies = self._saved.get(tuple(message.content for message in request.chat))
        return request.result(replies) if replies else _OUTDATED

    def _keep_saved(
        self,
        client: PricedClient,
        requests: Sequence[ParsedRequest],
        results: Sequence[ParseResult],
    ) -> bool:
        """Count the saved verdicts as used. False if another model would give the new ones."""
        found = zip(requests, results, strict=True)
        new = {q.chat: (q, r) for q, r in found if not r.error and q.chat not in self._used}
        used = self._used | {chat: (q.attempt(), r.replies[0]) for chat, (q, r) in new.items()}
        self._has_asked |= any(result.error for result in results)
        if used and self._has_asked and not self._is_checked:
            self._is_checked = True
            if not client.is_same_model(used.values()):
                if self._used:  # for an earlier window of documents, which is written already
                    raise UsageError(f"Add --fresh to have {client} grade every reply again.")
                return False
        self._used = used
        client.usage.add([reply for _, result in new.values() for reply in result.replies])
        return True


def _needs_judge(plan: TaskPlan, metrics: Sequence[JudgedMetric]) -> bool:
    return any(metric.rubric_for(sample.doc) for metric in metrics for sample in plan.samples)


def _load_judges(
    clients: Sequence[PricedClient], saved: _SavedVerdicts, *, fresh: bool
) -> list[Judge]:
    """The judges that are named, or else those of the saved run."""
    if not clients:
        return [Judge(record, saved.replies.get(record["name"], {})) for record in saved.judges]
    judges, unmatched = list[Judge](), list(saved.judges)
    for position, client in enumerate(clients, 1):
        is_shared = sum(other.name == client.name for other in clients) > 1
        own_id = fingerprint(identity)[:16] if (identity := client.identity()) else None
        same = next((record for record in unmatched if own_id and record.get("id") == own_id), None)
        unmatched = [record for record in unmatched if record is not same]
        kept = saved.replies.get(same["name"], {}) if same and not fresh else {}
        name = f"{client.name} #{position}" if is_shared else client.name
        own = JudgeRecord(name=name, backend=client.backend, arguments=client.arguments, id=own_id)
        judges.append(Judge(own, kept, client))
    for record in unmatched:
        notify("saved_judge_not_named", judge=record["name"])
    return judges


def _read_verdicts(plans: Sequence[TaskPlan], saved: SavedRun) -> _SavedVerdicts:
    metrics, replies = set(), dict[str, dict[_Prompt, tuple[Reply, ...]]]()
    for plan in plans:
        lines = (part.saved or {} for sample in plan.samples for part in sample.parts())
        for verdict in (verdict for line in lines for verdict in line.get("verdicts") or ()):
            metrics.add((plan.task.name, verdict["metric"]))
            judge, prompt, stored = (verdict.get(key) for key in ("judge", "prompt", "replies"))
            try:
                if judge and prompt and stored:
                    key = (system, prompt) if (system := verdict.get("system")) else (prompt,)
                    replies.setdefault(judge, {})[key] = tuple(map(reply_from_json, stored))
            except (ValueError, TypeError) as error:
                problem = f"The verdicts saved with {saved.path} are damaged"
                raise UsageError(f"{problem} ({type(error).__name__}).") from error
    judges = saved.summary.get("judges", []) if metrics else []
    # A samples file may have come without its results.
    unlisted = sorted(replies.keys() - {judge["name"] for judge in judges})
    return _SavedVerdicts(metrics, [*judges, *(JudgeRecord(name=n) for n in unlisted)], replies)


def _preview(
    plan: TaskPlan,
    metrics: Sequence[JudgedMetric],
    reply: tuple[int | None, int],
    client: PricedClient,
) -> TaskPreview:
    task = plan.task
    each = sum(task.config.repeats if scores_each_repeat(task, p) else 1 for p in task.pipelines)
    requests = (
        request
        for metric in metrics
        for request in metric.dry_run(part for sample in plan.samples for part in sample.parts())
        for _ in range(each)
    )
    first = next(requests)
    rubrics = (metric.rubric_for(metric.first_doc) for metric in metrics)
    criteria = [len(rubric.criteria_names) or 1 for rubric in rubrics if rubric]
    verdict = likely_verdict(client.name, client.extra_body, task.name, max(criteria, default=1))
    sizes = client.sizes(chain([first], requests), verdict, (reply[0] or 0, reply[1]))
    label = f"{task.name}, judged by {client.name} with every retry"
    row = client.preview(label, task.name, sizes, verdict.basis)
    row = row._replace(first_prompt=first.chat[-1].content)
    return row.without_ceiling("nothing limits what a judge will read") if reply[0] is None else row


def _reply_tokens(
    plan: TaskPlan, run: RunConfig, candidate: Backend | None
) -> tuple[int | None, int]:
    """A reply's most tokens for the judge (None if nothing limits them), and its likely tokens."""
    config = plan.task.config
    if plan.samples.first.replies or candidate is None:  # in rescoring
        replies = (r for s in plan.samples for part in s.parts() for r in part.replies.values())
        texts = [_all_said(reply) for reply in replies]
    elif config.has_environment or config.simulates_user:
        return None, _LIKELY_TRANSCRIPT
    elif run.model == LOGGED:  # no budget ever applied to these
        column = str(run.model_args.get("column", "response"))
        texts = [str(sample.doc.get(column) or "") for sample in plan.samples]
    else:
        budget, likely = most_tokens_out(candidate, generation_of(plan)), likely_answer(plan, run)
        if capabilities_of(candidate).gives_context:
            return None, likely.shown + _LIKELY_CONTEXT
        held = (placeholder_reply(plan.task, sample).episode for sample in plan.samples)
        turns = max(len(episode.turns) if episode else 1 for episode in held)
        most = budget and budget * turns * _JUDGE_TOKENS_PER_TOKEN
        return most, min(likely.shown, budget or likely.shown) * turns
    return max(len(text.encode("utf-8", "surrogatepass")) for text in texts), mean_tokens(texts)


def _all_said(reply: Reply) -> str:
    text = str(reply.value or "")
    if reply.episode:
        text = transcript(reply.episode.messages[reply.episode.opening :])
    elif reply.tool_calls:
        text = transcript((Message("assistant", text, reply.tool_calls),))
    return text + "".join(reply.context)
