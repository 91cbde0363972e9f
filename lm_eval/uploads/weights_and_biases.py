"""Weights & Biases, under upstream's keys."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from lm_eval.core.errors import require
from lm_eval.core.secrets import without_secrets
from lm_eval.results.encoding import to_bytes, to_json
from lm_eval.results.write import Sample
from lm_eval.uploads.outgoing import Outgoing, command_line_hidden
from lm_eval.uploads.rows import cells, run_config, sample_scores, sample_text, score_rows

_COLUMNS = ["Version", "Filter", "num_fewshot", "Metric", "Value", "Stderr"]
_TABLES = {
    "results": ("evaluation/eval_results", "Tasks"),
    "groups": ("evaluation/group_eval_results", "Groups"),
}


class WandbLogger:
    """Joins the open run, or starts one. Call `post_init`, then the `log_` methods."""

    def __init__(
        self,
        init_args: Mapping[str, Any] | None = None,
        config_args: Mapping[str, Any] | None = None,
    ) -> None:
        self._wandb = require("wandb", extra="wandb")
        arguments = dict(init_args or {})
        self.step = arguments.pop("step", None)
        with command_line_hidden():
            self.run = self._wandb.run or self._wandb.init(**arguments)
        self.run.config.update(without_secrets(config_args or {}), allow_val_change=True)

    def post_init(self, results: Mapping[str, Any]) -> None:
        self._outgoing = Outgoing(results)

    def log_eval_result(self) -> None:
        summary = self._outgoing.summary
        self.run.config.update(run_config(summary), allow_val_change=True)
        self.run.summary.update(cells(summary, str))
        tables = {
            key: self._table([first, *_COLUMNS], list(score_rows(summary, section)))
            for section, (key, first) in _TABLES.items()
            if section in summary
        }
        self._log({**cells(summary, (int, float)), **tables})
        self._log_artifact("results", "eval_results", "results.json", summary)

    def log_eval_samples(self, samples: Mapping[str, Iterable[Sample]]) -> None:
        for task, of_task in samples.items():
            sent = list(self._outgoing.samples(task, of_task))
            kind = self._outgoing.summary["configs"].get(task, {}).get("output_type")
            rows = [
                {"id": s["doc_id"], "filter": s.get("filter"), "output_type": kind}
                | sample_text(s)
                | sample_scores(s)
                for s in sent
            ]
            columns = list(dict.fromkeys(name for row in rows for name in row))
            table = self._table(columns, [list(map(row.get, columns)) for row in rows])
            name = re.sub(r"[^A-Za-z0-9_.-]", lambda c: f"-{ord(c[0]):x}", task)  # W&B allows these
            self._log({f"{name}_eval_results": table})
            self._log_artifact(name, "samples_by_task", f"{name}_eval_samples.json", sent)

    def finish(self) -> None:
        self.run.finish()

    def _log(self, values: dict[str, Any]) -> None:
        self.run.log(values, step=self._outgoing.step if self.step is None else self.step)

    def _table(self, columns: list[str], rows: list[list[Any]]) -> Any:
        return self._wandb.Table(columns=columns, data=rows, allow_mixed_types=True)

    def _log_artifact(self, name: str, kind: str, file_name: str, content: Any) -> None:
        artifact = self._wandb.Artifact(name, type=kind)
        with artifact.new_file(file_name, mode="wb") as file:
            file.write(to_bytes(to_json(content, indent=True)))
        self.run.log_artifact(artifact)
