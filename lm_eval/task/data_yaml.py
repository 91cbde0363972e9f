"""The task of a data file, written out with comments for its owner to edit."""

import os
from pathlib import Path
from typing import Any

import yaml

from lm_eval.task.own_data import DataTask

_ABOVE = {
    "task": "The name in tables and results.",
    "dataset_path": (
        "`table` keeps every cell as text. `columns` gives each role's header, and templates\n"
        "use the role's name. Other columns keep their own."
    ),
    "description": "Each row's system prompt.",
    "output_type": "What the model is asked for.",
    "doc_to_text": "The prompt, a Jinja2 template. `description` is the system prompt.",
    "doc_to_messages": "The conversation to send. `description` is the system prompt.",
    "doc_to_choice": "The model chooses among the letters.",
    "doc_to_target": "The right answer.",
    "generation_kwargs": "`until` lists stop strings. To sample, set do_sample and temperature.",
    "metric_list": "How a reply is scored.",
    "exclude_own_shot": "With --num_fewshot, other rows are the worked examples.",
    "metadata": "Raise the version when a change makes scores incomparable.",
}
_MORE_METRICS = """\
# - {metric: llm_judge, rubric: correctness}  # needs --judge
# - {metric: numeric_match, tolerance: 0.01}
# - {metric: rougeL}
# - {metric: chrf}
"""


class _Dumper(yaml.SafeDumper):
    pass


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    style = None if text.isprintable() and "{" not in text else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def as_yaml(task: DataTask, folder: Path) -> str:
    """`folder` is where the text will be saved."""
    options = task.keys["dataset_kwargs"]
    file = _seen_from(folder, Path(options["data_files"]["test"]))
    keys = {**task.keys, "dataset_kwargs": {**options, "data_files": {"test": file}}}
    blocks = []
    for key, value in keys.items():
        if key in _ABOVE:
            blocks.append("".join(f"\n# {line}" for line in _ABOVE[key].splitlines()) + "\n")
        blocks.append(_dump(key, value))
        if key == "metric_list" and "answer" in task.roles and "choices" not in task.roles:
            blocks.append(_MORE_METRICS)
    return "".join(blocks).lstrip()


def _seen_from(folder: Path, file: Path) -> str:
    """Relative where the two can be moved together."""
    folder, file = folder.resolve(), file.parent.resolve() / file.name
    return file.relative_to(folder).as_posix() if file.is_relative_to(folder) else os.fspath(file)


def _dump(key: str, value: Any) -> str:
    flow = None if isinstance(value, dict | list) else False
    return yaml.dump(
        {key: value},
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=10_000,
    )
