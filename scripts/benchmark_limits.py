"""What a device can do at best, and so the least time that a model's work can take on it."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Limits:
    operations_per_second: float
    bytes_per_second: float
    body: int  # the weights that multiply each position
    head: int  # and those that multiply each row of logits
    weight_bytes: int
    cache_bytes: int  # the keys and values of one position

    def products(self, positions: float, logit_rows: float) -> float:
        return 2 * (self.body * positions + self.head * logit_rows) / self.operations_per_second

    def decoding(self, steps: float, tokens: float, positions_read: float) -> float:
        """Each step reads every weight, and each distinct position that its sequences hold."""
        read = steps * self.weight_bytes + positions_read * self.cache_bytes
        return max(self.products(tokens, tokens), read / self.bytes_per_second)

    def run(self, execution: dict[str, Any], reply_lengths: list[int]) -> float:
        positions, generated = execution["distinct_positions"], execution["generated_tokens"]
        if not generated:
            return self.products(positions, execution["logit_rows"])
        sequences = len(reply_lengths)
        decoded = generated - sequences  # a first token comes with its prompt
        prompts = positions - decoded
        read = decoded / sequences * (prompts + decoded / 2)
        steps = max(reply_lengths) - 1
        return self.products(prompts, sequences) + self.decoding(steps, decoded, read)


def measure_limits(model_name: str, device: str, dtype_name: str) -> Limits:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from lm_eval.inference.cpu_linear import fastest_kernel

    dtype, size = getattr(torch, dtype_name), 2048 if device == "cpu" else 8192
    layer: Any = torch.nn.Linear(size, size, bias=False, device=device, dtype=dtype)
    if device == "cpu" and (kernel := fastest_kernel(dtype)):
        layer = kernel(layer)
    inputs = torch.randn(size, size, device=device, dtype=dtype)
    memory = torch.ones(2**27 if device == "cpu" else 2**30, device=device)  # beyond any cache
    with torch.no_grad():  # `item` waits for the device
        products = 2 * size**3 / _best_time(lambda: layer(inputs)[0, 0].item())
        bandwidth = memory.nbytes / _best_time(lambda: memory.sum().item())

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model_name))
    body = model.base_model.num_parameters(exclude_embeddings=True)
    head, config = model.get_output_embeddings().weight.numel(), model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    cache = 2 * config.num_hidden_layers * heads * width * dtype.itemsize
    return Limits(products, bandwidth, body, head, (body + head) * dtype.itemsize, cache)


def _best_time(work: Callable[[], Any]) -> float:
    return min(_time(work) for _ in range(8))


def _time(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_decode_step(
    model_args: str, device: str, limits: Limits, sequences: int, budgets: tuple[int, int]
) -> tuple[float, float]:
    """Seconds for one token of every sequence, and the least that they could be.

    Two budgets differ in nothing but their steps, so the prompts' time drops out.
    """
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    lm = HFLM.create_from_arg_string(model_args, {"device": device, "batch_size": sequences})
    draw = random.Random(0)

    def generate(budget: int) -> tuple[float, int, int]:
        # New prompts each time, so that none is found in a cache.
        prompts = [" ".join(draw.choices("abcdefgh", k=budgets[0])) for _ in range(sequences)]
        settings = {"until": [], "max_gen_toks": budget, "do_sample": False}
        requests = [Instance("generate_until", {}, (prompt, settings), 0) for prompt in prompts]
        before = lm.get_execution_info()["generated_tokens"]
        seconds = _time(lambda: lm.generate_until(requests))
        tokens = lm.get_execution_info()["generated_tokens"] - before
        return seconds, tokens, len(lm.tok_encode(prompts[0]))

    generate(budgets[1])  # loads, compiles and captures
    (short, fewer, prompt), (long, more, _) = (
        min(generate(budget) for _ in range(2)) for budget in budgets
    )
    step = (long - short) * sequences / (more - fewer) if more > fewer else math.nan
    return step, limits.decoding(1, sequences, sequences * (prompt + sum(budgets) / 2))
