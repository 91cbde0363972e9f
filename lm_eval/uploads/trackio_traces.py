"""Trackio, under upstream's keys."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from lm_eval.core.errors import require
from lm_eval.results.write import Sample
from lm_eval.uploads.outgoing import WITHHELD, Outgoing, command_line_hidden
from lm_eval.uploads.rows import cells, run_config, sample_scores, sample_text

_TRACES_A_CALL = 200


class TrackioLogger:
    """Starts a run. Call `post_init`, then the `log_` methods, then `finish`."""

    def __init__(self, init_args: Mapping[str, Any] | None = None) -> None:
        self._trackio = require("trackio", extra="trackio")
        arguments = {"project": "lm-eval-harness", **(init_args or {})}
        self.step = arguments.pop("step", None)
        with command_line_hidden():
            self.run = self._trackio.init(**arguments)

    def post_init(self, results: Mapping[str, Any]) -> None:
        self._outgoing = Outgoing(results)

    def log_eval_result(self) -> None:
        summary = self._outgoing.summary
        self.run.config.update(run_config(summary))  # it travels with the first values
        self._log(cells(summary, (int, float)))

    def log_eval_samples(self, samples: Mapping[str, Iterable[Sample]]) -> None:
        for task, of_task in samples.items():
            traces = (self._trace(task, s) for s in self._outgoing.samples(task, of_task))
            while batch := list(islice(traces, _TRACES_A_CALL)):
                self._log({f"{task}/sample": batch})

    def finish(self) -> None:
        self._trackio.finish()

    def _log(self, values: dict[str, Any]) -> None:
        self.run.log(values, step=self._outgoing.step if self.step is None else self.step)

    def _trace(self, task: str, sample: Sample) -> Any:
        text = sample_text(sample)
        asked = "\n\n".join(text[part] for part in ("data", "choices") if part in text)
        messages = [
            {"role": "user", "content": asked if text else WITHHELD},
            {"role": "assistant", "content": text.get("raw_predictions", WITHHELD)},
        ]
        facts = {
            "task": task,
            "doc_id": sample["doc_id"],
            "target": text.get("labels", WITHHELD),
            "filter": sample.get("filter"),
            "output_type": self._outgoing.summary["configs"].get(task, {}).get("output_type"),
        }
        return self._trackio.Trace(messages=messages, metadata=sample_scores(sample) | facts)
