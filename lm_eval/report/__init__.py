"""An analysis as one HTML page, or as a Markdown record for an audit."""

import base64
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from lm_eval.analysis import blame_file
from lm_eval.analysis.analyse import Analysis
from lm_eval.analysis.comparison import Scope, key_label, main_keys
from lm_eval.core import __version__
from lm_eval.core.format import count, dollars, printable, some_of
from lm_eval.core.notices import Notice, notice
from lm_eval.report.charts import (
    ModelBadge,
    models_named,
    perturbed_charts,
    reliability_diagrams,
    score_charts,
)
from lm_eval.report.decision import decide
from lm_eval.report.plots import curves, trade_offs, trend_charts
from lm_eval.report.provenance import (
    candidates_among,
    data_sheets,
    judge_sheets,
    run_sheets,
    started_at,
)
from lm_eval.report.samples import (
    MOST_EXAMPLES,
    collect_samples,
    examples_of,
    withheld_notes,
    withheld_tasks,
)
from lm_eval.report.scores import (
    all_scores,
    endings_table,
    gaps_of,
    leaderboard_of,
    matrix_of,
    perturbation_table,
)
from lm_eval.report.text import sentences, settings_table, trend_table
from lm_eval.results.remarks import score_warnings
from lm_eval.results.table import Table, markdown_text
from lm_eval.task.scores import ScoreKey

_LIMITS: Mapping[str, tuple[str, Callable[[float], str]]] = {
    "max_p95_ms": ("P95 latency", "at most {:,g} ms".format),
    "max_p99_ms": ("P99 latency", "at most {:,g} ms".format),
    "max_cost": ("Cost per {}", lambda limit: f"at most {dollars(limit)}"),
    "min_score": ("Score", "at least {:g}".format),
    "max_gap": ("Fairness gap", "at most {:g}".format),
}
_STATES = {"met": "met", "missed": "missed", "unclear": "can't tell", "unknown": "not measured"}


def as_page(analysis: Analysis, *, no_text: bool = False) -> str:
    report = build_report(analysis, no_text=no_text)
    data, notes = collect_samples(report.runs, report.keys, no_text=no_text)
    style, script = _asset("report.css") + _asset("charts.css"), _asset("samples.js")
    # Should any text ever get through as markup, it can neither run nor fetch anything.
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    template = _environment(autoescape=True, finalize=_html).get_template("report.html")
    return template.render(
        report=report,
        samples={"data": data, "notes": sentences(notes)},
        sample_json=htmlsafe_json_dumps(data, separators=(",", ":"), allow_nan=False),
        style=style,
        script=script,
        policy=Markup(policy),
    )


def as_record(analysis: Analysis, *, no_text: bool = False) -> str:
    report = build_report(analysis, no_text=no_text)
    subject = analysis.selection.choice or analysis.selection.candidates[0].label
    template = _environment(autoescape=False, finalize=_markdown).get_template("record.md")
    return template.render(
        report=report,
        subject=subject,
        examples=examples_of(list(report.runs.values()), report.keys, subject, no_text=no_text),
        most_examples=MOST_EXAMPLES,
        text_notes=sentences(withheld_notes(withheld_tasks(analysis.runs, report.keys), no_text)),
    )


def build_report(analysis: Analysis, *, no_text: bool) -> SimpleNamespace:
    """Everything that a report says, ready for either template."""
    by_label = {run.label: run for run in analysis.runs}
    models = models_named([candidate.label for candidate in analysis.selection.candidates])
    runs = {model: by_label[label] for label, model in models.items()}
    keys = main_keys(analysis.runs, analysis.scope)
    tasks, scenarios = list(keys), _scenarios(analysis.scope, keys)
    held = [found.run] if (found := analysis.selection.confirmation) else []
    held_runs = {ModelBadge(run.label, "", "", run.label): run for run in held}
    return SimpleNamespace(
        runs=runs,  # best first
        keys=keys,  # the main score of each task that is no group
        scope=list(_scope(analysis, list(scenarios), tasks)),
        decision=decide(analysis, models),
        cautions=_cautions(analysis, tasks),
        leaderboard=leaderboard_of(analysis, models),
        limits=_limits(analysis),
        scores=score_charts(analysis, models),
        all_scores=all_scores(analysis, models),
        gaps=gaps_of(analysis, models),
        trade_offs=list(trade_offs(analysis, models)),
        trends=[*curves(analysis), *trend_charts(analysis)],
        trend_by=analysis.trend.by if analysis.trend else "step",
        trend_table=analysis.trend and trend_table(analysis.trend, with_slices=True),
        matrix=matrix_of(runs, scenarios),
        reliability=list(reliability_diagrams(runs, tasks)),
        perturbed=list(perturbed_charts(runs, scenarios)),
        perturbations=perturbation_table(runs, keys),
        endings=endings_table(runs, tasks),
        differences=_differences(analysis, list(models), no_text),
        sheets={
            "Data": list(data_sheets([*analysis.runs, *held], tasks)),
            "Runs": run_sheets(runs | held_runs),
            "Judges": list(judge_sheets(analysis.runs)),
        },
        left_out=sentences(_left_out(analysis)),
    )


def _scenarios(scope: Scope, keys: Mapping[str, ScoreKey | None]) -> dict[str, ScoreKey | None]:
    """The ranking's columns, and the tasks that have no score to make one."""
    scenarios: dict[str, ScoreKey | None] = {c.name: c.key for c in scope.columns}
    known = scenarios.keys() | scope.members
    return scenarios | {task: key for task, key in keys.items() if task not in known}


def _scope(analysis: Analysis, scenarios: Sequence[str], tasks: Sequence[str]) -> Iterator[str]:
    if trend := analysis.trend:
        yield count(sum(point.slice is None for point in trend.points), trend.by)
    else:
        yield count(len(analysis.runs), "model")
    parts = f" ({len(tasks):,} subtasks)" if len(tasks) > len(scenarios) else ""
    yield (scenarios[0] if len(scenarios) == 1 else count(len(scenarios), "task")) + parts
    if days := sorted({time.date() for time in map(started_at, analysis.runs) if time}):
        ends = dict.fromkeys((days[0], days[-1]))
        yield "run " + " to ".join(f"{day.day} {day:%b %Y}" for day in ends)


def _limits(analysis: Analysis) -> Table:
    rows = [
        [
            candidate.label,
            _LIMITS[check.name][0].format(candidate.unit),
            _LIMITS[check.name][1](check.limit),
            _STATES[check.state],
            check.reason,
        ]
        for candidate in analysis.selection.candidates
        for check in candidate.checks
    ]
    return Table(["Model", "Figure", "Limit", "Outcome", "Why"], rows)


def _cautions(analysis: Analysis, tasks: Sequence[str]) -> list[str]:
    """The most serious first, since the page folds away all but a few."""

    def applies(warning: Notice) -> bool:
        return warning.code != "holdout_set_aside" or not analysis.selection.confirmation

    by_line: dict[str, list[str]] = {}
    partial: list[str] = []
    for run in analysis.runs:
        saved: Mapping[str, Any] = run.summary
        chosen: Any = {
            key: {task: saved[key][task] for task in tasks if task in saved.get(key, ())}
            for key in ("diagnostics", "n-samples", "configs")
        }
        with blame_file(run.path):
            for line in filter(applies, score_warnings(chosen)):
                by_line.setdefault(str(line), []).append(run.label)
            # That a run is partial matters more than any count of its replies.
            partial += map(str, filter(applies, score_warnings(chosen | {"diagnostics": {}})))
    of_runs = {
        line: f"{line}." if len(labels) == len(analysis.runs) else f"{some_of(labels)}: {line}."
        for line, labels in by_line.items()
    }
    self_judging = [
        notice("judge_among_candidates", judge=judge["name"], runs=some_of(labels))
        for run in analysis.runs
        for judge in run.summary.get("judges", ())
        if (labels := candidates_among(judge, analysis.runs))
    ]
    notices = [*self_judging, *analysis.warnings, *(each.notice for each in analysis.prompts)]
    first = [of_runs[line] for line in partial]
    return list(dict.fromkeys([*first, *sentences(notices), *of_runs.values()]))


def _differences(analysis: Analysis, labels: Sequence[str], no_text: bool) -> Table:
    header, rows, _ = settings_table(analysis, labels, no_text=no_text)
    for found in analysis.prompts:
        if found.excerpts and not no_text:
            excerpts = dict(zip((found.a, found.b), found.excerpts, strict=True))
            name = f"first differing prompt ({found.task}, document {found.doc_id})"
            rows = [*rows, [name, *(excerpts.get(label, "") for label in labels)]]
    return Table(header, rows)


def _left_out(analysis: Analysis) -> Iterator[Notice]:
    candidates, scope = analysis.selection.candidates, analysis.scope
    if not any(candidate.latency for candidate in candidates):
        yield notice("report_lacks_latency")
    if all(candidate.cost_per_request is None for candidate in candidates):
        yield notice("report_lacks_cost")
    every = dict.fromkeys(task for run in analysis.runs for task in run.tasks)
    if others := [task for task in every if task not in scope.names]:
        yield notice("report_lacks_tasks", tasks=some_of(others))
    if metrics := list(dict.fromkeys(key_label(*column.key) for column in scope.columns)):
        yield notice("report_ranks_by_one_metric", metrics=some_of(metrics))


def _environment(**escaping: Any) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **escaping,
    )
    environment.globals |= {"version": __version__, "today": date.today()}
    return environment


def _html(value: Any) -> Markup:
    return value if isinstance(value, Markup) else escape(printable(str(value)))


def _markdown(value: Any) -> str:
    """Every value is escaped. A template marks its own macros' output as `safe`."""
    return value if isinstance(value, Markup) else markdown_text(str(value))


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "assets" / name).read_text(encoding="utf-8"))


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
