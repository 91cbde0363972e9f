"""What upstream's hooks do when a subclass leaves them alone, or calls `super()`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lm_eval.core.records import Generation
from lm_eval.inference.fallback import StopWhen, generate_arguments
from lm_eval.inference.model_runner import arithmetic
from lm_eval.models.hf.settings import SETTING_NAMES
from lm_eval.models.tokenization import padding_token_id

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM


def batch_encode(
    lm: "HFLM", texts: list[str], side: str, keep_last: int | None, truncation: bool | None
) -> tuple[Tensor, Tensor]:
    encoded = lm._job_builder().encode(texts)
    if truncation:
        encoded = [tokens[: min(lm.tokenizer.model_max_length, len(tokens))] for tokens in encoded]
    encoded = [tokens[-keep_last:] if keep_last else tokens for tokens in encoded]
    shape = len(encoded), max(map(len, encoded))
    inputs = torch.full(shape, padding_token_id(lm.tokenizer) or 0)
    mask = torch.zeros_like(inputs)
    for row, tokens in enumerate(encoded):
        columns = slice(-len(tokens), None) if side == "left" else slice(len(tokens))
        inputs[row, columns], mask[row, columns] = torch.tensor(tokens), 1
    return inputs, mask


def model_call(lm: "HFLM", inputs: Tensor, mask: Tensor | None, labels: Tensor | None) -> Tensor:
    arguments = {} if labels is None else {"attention_mask": mask, "labels": labels}
    with torch.no_grad(), arithmetic(inputs.device, lm._options.mixed_precision_dtype):
        logits: Tensor = lm.model(inputs, **arguments).logits
    return logits


def model_generate(
    lm: "HFLM", context: Tensor, max_length: int, stop: list[str], given: dict[str, Any]
) -> Tensor:
    settings = {name: value for name, value in given.items() if name in SETTING_NAMES}
    others = {name: value for name, value in given.items() if name not in SETTING_NAMES}
    plan = lm._job_builder().plan(Generation.from_kwargs({**settings, "until": stop}))
    decoding = plan.settings.decoding
    start = context.shape[1] if lm.backend == "causal" else 1
    prompts = (lm.tok_decode(row, skip_special_tokens=False) for row in context.tolist())
    tests = [partial(plan.stop_rule.is_hit, prompt) for prompt in prompts]
    arguments = generate_arguments(lm.model, decoding, sampling=bool(decoding.temperature)) | {
        "max_length": None,
        "max_new_tokens": given.get("max_new_tokens") or max_length - start,
        "stopping_criteria": [StopWhen(start, tests)],
    }
    with arithmetic(context.device, lm._options.mixed_precision_dtype):
        output: Tensor = lm.model.generate(input_ids=context, **(arguments | others))
    return output
