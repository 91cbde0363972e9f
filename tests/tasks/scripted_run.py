"""Runs a bundled task on a few model-written rows, with set replies."""

from itertools import cycle

from lm_eval import simple_evaluate
from lm_eval.core.backend import LM
from tests.tasks.made_up import MadeUpSet, build_mirror


class Replies(LM):
    """Gives its replies in turn, and finds every choice equally likely."""

    def __init__(self, replies):
        self.replies = cycle(replies)

    def generate_until(self, requests):
        return [next(self.replies) for _ in requests]

    def loglikelihood(self, requests):
        return [(-1.0, False) for _ in requests]

    def loglikelihood_rolling(self, requests):
        raise NotImplementedError

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return "".join(f"<{turn['role']}>{turn['content']}" for turn in chat_history)


def serve(monkeypatch, folder, dataset, rows, config="default"):
    """Make these rows every split of a data set."""
    made_up = MadeUpSet([dataset], ["train", "validation", "test"], rows, configs=[config])
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(build_mirror(folder, [made_up])))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", folder / "cache")


def run(task, replies=(), **options):
    return simple_evaluate(model=Replies(replies), tasks=[task], **options)
