"""`lm-eval contamination`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lm_eval.cli import Parser, print_table, print_text, save_text
from lm_eval.cli.run import read_run_config
from lm_eval.config.loader import Settings
from lm_eval.core.errors import ExitStatus, UsageError
from lm_eval.core.format import count, figure, percent
from lm_eval.results.read import find_run
from lm_eval.results.table import Table

if TYPE_CHECKING:
    from lm_eval.analysis.measure import Measure
    from lm_eval.contamination import CleanScore, Marks

_MOST_TASKS_LISTED = 20


def contamination_main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "contamination",
        "CORPUS... (--tasks TASK,... | --data FILE | --run RUN) [options]",
        "Mark the documents that share an n-gram with a training corpus, and give a saved run's\n"
        "score without them.",
        "corpus/ --run my-run -o overlap.json",
    )
    add = parser.add_argument
    add("corpus", metavar="CORPUS", nargs="+", type=Path, help="Text, JSON Lines or Parquet.")
    add("--run", metavar="RUN", help="Check this run's documents, and score the clean ones.")
    add("--metric", metavar="NAME", action="append", default=[], help="Default: the main one.")
    add("--ngram", metavar="N", type=int, default=13, help="Words in a row. Default: 13.")
    add("--output", "-o", metavar="FILE", type=Path, help="Write the marks here, as JSON.")
    add("--clean_samples", metavar="FILE", type=Path, help="Write a file for `run --samples`.")
    parser.add_run_options(("tasks", "include_path", "plugins", "metadata", "verbosity"))
    parser.add_run_options(("data", "columns", "sheet", "encoding", "delimiter"))
    flags = parser.parse(arguments)
    corpus, name, metrics, words = map(flags.pop, ("corpus", "run", "metric", "ngram"))
    output, clean_samples = flags.pop("output"), flags.pop("clean_samples")
    if words < 1:
        raise UsageError("--ngram is a number of words, 1 or more.")
    if not (name or flags.keys() & {"tasks", "data"}):
        raise UsageError("Name what to look for with --tasks or --data, or a saved run with --run.")
    if name and "data" in flags:
        raise UsageError("A saved run has its own documents, so leave out --data.")
    saved = find_run(name) if name else None

    # Imported only now, so that --help and a mistyped flag are quick.
    from lm_eval import contamination
    from lm_eval.contamination.corpus import corpus_files
    from lm_eval.own_data.task import data_task
    from lm_eval.results.write import check_output_path, to_json
    from lm_eval.saved_options import scoring_options, select_saved

    run = read_run_config(flags, Settings(scoring_options(saved, flags)) if saved else None)
    files = corpus_files([path.expanduser() for path in corpus])
    for path in filter(None, (output, clean_samples)):  # now, since the search may take hours
        check_output_path(path.parent)
    if run.data:
        own = data_task(run.data, run, logged=None).keys
        run = run.model_copy(update={"tasks": [*run.tasks, own]})
    selection = select_saved(saved, run, flags)
    if saved:
        tasks = contamination.queries_of_run(saved, selection, run)
        list(contamination.clean_scores(saved, {t: contamination.Marks() for t in tasks}, metrics))
    else:
        tasks = contamination.queries_of_tasks(selection, run)
    marks = contamination.mark(tasks, files, words)
    scores = list(contamination.clean_scores(saved, marks, metrics)) if saved else []
    _print(marks, scores)
    if output:
        record = {"ngram": words, "corpus": list(map(str, files))}
        record |= {"tasks": {task: asdict(own) for task, own in marks.items()}}
        save_text(output, to_json(record | {"scores": list(map(_recorded, scores))}, indent=True))
    if clean_samples:
        save_text(clean_samples, to_json({task: own.clean for task, own in marks.items()}))
    return ExitStatus.COMPLETE


def _print(marks: Mapping[str, "Marks"], scores: Sequence["CleanScore"]) -> None:
    def row(label: str, tasks: Iterable["Marks"]) -> list[str]:
        sizes = ((len(own.overlapping), len(own.clean), len(own.too_short)) for own in tasks)
        overlapping, clean, short = map(sum, zip(*sizes, strict=True))
        share = percent(overlapping / (overlapping + clean))
        return [label, f"{overlapping + clean:,}", f"{overlapping:,}", share, f"{short:,}"]

    is_few = len(marks) <= _MOST_TASKS_LISTED
    rows = [row(task, [own]) for task, own in marks.items() if own.overlapping or is_few]
    if len(marks) > 1:
        rows.append(row(f"All {count(len(marks), 'task')}", marks.values()))
    header = ["Task", "Documents", "Overlapping", "Share", "Too short"]
    print_table(Table(header, rows, header[1:]))
    if scores:
        header = ["Task", "Metric", "Whole", "Clean (95% interval)", "Overlapping (95% interval)"]
        rows = [[*s[:2], figure(s.whole), _cell(s.clean), _cell(s.overlapping)] for s in scores]
        print_table(Table(header, rows, header[2:]))
    if any(own.too_short for own in marks.values()):
        print_text("Documents that are too short to look for count as clean.")


def _cell(measure: "Measure | None") -> str:
    if measure is None:
        return ""
    ends = measure.interval(0)
    return figure(measure.scores[0]) + (
        f" ({figure(ends[0])} to {figure(ends[1])})" if ends else ""
    )


def _recorded(score: "CleanScore") -> dict[str, Any]:
    parts = {
        name: part and {"score": part.scores[0], "interval": part.interval(0), "size": part.size}
        for name, part in (("clean", score.clean), ("overlapping", score.overlapping))
    }
    return score._asdict() | parts
