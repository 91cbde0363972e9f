"""A study as one HTML page, or as a Markdown record."""

import base64
import hashlib
from datetime import date
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from lm_eval.analysis.study import Study
from lm_eval.core.format import printable
from lm_eval.core.version import __version__
from lm_eval.report.contents import build_report
from lm_eval.report.examples import MOST_EXAMPLES, examples_of
from lm_eval.report.samples import collect_samples, withheld_notes, withheld_tasks
from lm_eval.results.table import markdown_text


def as_page(study: Study, *, no_text: bool = False) -> str:
    report = build_report(study, no_text=no_text)
    samples = collect_samples(report.runs, report.keys, no_text=no_text)
    style, script = _asset("report.css") + _asset("charts.css"), _asset("samples.js")
    # Should any text ever get through as markup, it can neither run nor fetch anything.
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    template = _environment(autoescape=True, finalize=_html).get_template("report.html")
    return template.render(
        report=report,
        samples=samples,
        sample_json=htmlsafe_json_dumps(samples.data, separators=(",", ":"), allow_nan=False),
        style=style,
        script=script,
        policy=Markup(policy),
    )


def as_record(study: Study, *, no_text: bool = False) -> str:
    report = build_report(study, no_text=no_text)
    subject = study.selection.choice or study.selection.candidates[0].label
    template = _environment(autoescape=False, finalize=_markdown).get_template("record.md")
    return template.render(
        report=report,
        subject=subject,
        examples=examples_of(report, subject, no_text=no_text),
        most_examples=MOST_EXAMPLES,
        text_notes=withheld_notes(withheld_tasks(study.runs, report.keys), no_text),
    )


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
