"""The route that docs/scaling.md gives GPT-NeoX, on an adapter of the same shape."""

import json
from types import SimpleNamespace

import pytest
import torch

from lm_eval import api, evaluator, tasks, utils
from lm_eval.models.huggingface import HFLM
from tests.inference import tiny
from tests.models.hf_support import build_tokenizer

ROWS = [{"text": text, "end": end} for text, end in [("the sky is", "blue"), ("so be", "it")]] * 2


class Adapter(HFLM):
    """It never calls `__init__`, and its tokenizer is not one of transformers'."""

    eot_token_id, max_gen_toks, rank, world_size = 2, 128, 0, 1
    max_length = property(lambda self: self._max_length)

    def __init__(self, model):
        self.cache_hook = api.model.CacheHook(None)
        self._model, self._device = model, torch.device("cpu")
        self._batch_size, self._max_length = 2, 128
        inner = build_tokenizer()
        self.tokenizer = SimpleNamespace(encode=inner.encode, decode=inner.decode)

    def tok_encode(self, string, **kwargs):
        return self.tokenizer.encode(string)

    def tok_decode(self, tokens, **kwargs):
        return self.tokenizer.decode(tokens)

    def generate_until(self, requests):
        return ["it"] * len(requests)

    def _loglikelihood_tokens(self, requests, disable_tqdm=False):
        order = utils.Reorderer(requests, lambda request: (*request[1], -1, *request[2]))
        jobs = [tiny.ScoringJob.causal(*request[1:]) for request in order.get_reordered()]
        return order.get_original([tiny.reference_score(self.model, job) for job in jobs])


def run_eval(lm, folder, patterns, num_fewshot):
    manager = tasks.TaskManager(include_path=folder)
    task_dict = manager.load(manager.match_tasks(patterns))["tasks"]
    for task in task_dict.values():
        if task._config["num_fewshot"] != 0:
            task._config["num_fewshot"] = num_fewshot
    return evaluator.evaluate(lm=lm, task_dict=task_dict, bootstrap_iters=2, log_samples=False)


def test_the_adapter_scores_every_kind_of_task_as_hf_does(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}},
        "test_split": "test",
        "fewshot_config": {"sampler": "first_n"},
        "doc_to_text": "text",
        "doc_to_target": "end",
    }
    for kind in ("loglikelihood", "loglikelihood_rolling", "generate_until"):
        task = {"task": f"mine_{kind}", "output_type": kind, **common}
        task |= {"num_fewshot": 0} if "rolling" in kind else {}
        (tmp_path / f"{kind}.yaml").write_text(json.dumps(task))
    model = tiny.build_model("gpt_neox")
    hf = HFLM(model, tokenizer=build_tokenizer(), prefix_token_id=2)
    found = run_eval(Adapter(model), tmp_path, ["mine_*"], 1)
    expected = run_eval(hf, tmp_path, ["mine_log*"], 1)["results"]
    assert found["n-shot"]["mine_loglikelihood"] == 1
    assert found["results"]["mine_generate_until"]["exact_match,none"] == 0.5
    for kind, metric in (("", "perplexity"), ("_rolling", "bits_per_byte")):
        task, key = f"mine_loglikelihood{kind}", f"{metric},none"
        assert found["results"][task][key] == pytest.approx(expected[task][key], rel=1e-4)
