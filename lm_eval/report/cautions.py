"""What a reader must know before relying on the recommendation."""

from collections.abc import Iterator, Sequence

from lm_eval.analysis.differences import PromptDifference
from lm_eval.analysis.runs import Run
from lm_eval.analysis.study import Study
from lm_eval.core.format import count, some_of
from lm_eval.report.provenance import candidates_among
from lm_eval.report.reading import reading
from lm_eval.results.remarks import score_warnings
from lm_eval.results.table import Table

_MAY_QUOTE = ("fewshot_config", "description")  # a task's file may hold its shots


def cautions_of(study: Study, tasks: Sequence[str]) -> list[str]:
    by_line: dict[str, list[str]] = {}
    judges: list[str] = []
    foremost: list[str] = []
    for run in study.runs:
        with reading(run.path):
            judges += _judging_itself(run, study.runs)
            sections = {name: run.section(name) for name in ("diagnostics", "n-samples", "configs")}
            chosen = {name: {t: s[t] for t in tasks if t in s} for name, s in sections.items()}
            for line in map(str, score_warnings(chosen)):
                by_line.setdefault(line, []).append(run.label)
            # That a run is partial matters more than any count of its replies.
            foremost += map(str, score_warnings({**chosen, "diagnostics": {}}))
    of_runs = {
        line: f"{line}." if len(labels) == len(study.runs) else f"{some_of(labels)}: {line}."
        for line, labels in by_line.items()
    }
    # The page folds away all but the first few.
    first = [*(of_runs[line] for line in foremost), *judges]
    prompts = map(_different_prompts, study.prompts)
    return list(dict.fromkeys([*first, *study.warnings, *prompts, *of_runs.values()]))


def _judging_itself(run: Run, runs: Sequence[Run]) -> Iterator[str]:
    for judge in run.lookup("judges") or ():
        if labels := candidates_among(judge, runs):
            yield (
                f"The judge {judge['name']} is also a candidate ({some_of(labels)}), and may "
                "favour its own answers."
            )


def _different_prompts(found: PromptDifference) -> str:
    share = f"{found.differing:,} of {count(found.documents, 'document')}"
    return f"{found.a} and {found.b} got different prompts for {share}."


def differences_of(study: Study, labels: Sequence[str], *, no_text: bool) -> Table:
    rows = []
    for setting in study.settings:
        is_hidden = no_text and setting.name.startswith(_MAY_QUOTE)
        where = f" ({some_of(setting.tasks)})" if setting.tasks else ""
        values = ("left out" if is_hidden else setting.values.get(label, "") for label in labels)
        rows.append([setting.name + where, *values])
    for found in study.prompts:
        if found.excerpts and not no_text:
            excerpts = dict(zip((found.a, found.b), found.excerpts, strict=True))
            name = f"first differing prompt ({found.task}, document {found.doc_id})"
            rows.append([name, *(excerpts.get(label, "") for label in labels)])
    return Table(["Setting", *labels], rows)
