"""Tiny random models of each family, with windows and RoPE limits of 16, and random jobs."""

import random

import torch
import transformers

from lm_eval.inference.engine import Engine
from lm_eval.inference.jobs import Decoding, GenerationJob, ScoringJob
from lm_eval.inference.memory import BatchLimits, Limits
from lm_eval.inference.model_runner import ModelRunner
from lm_eval.inference.tuning import Choices

VOCABULARY = 64
LIMIT = 16
BASE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
WINDOW = GROUPED | {"sliding_window": LIMIT}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
SHARED_KEYS = WINDOW | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
}
PER_LAYER_INPUT = {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
DELTA_NET = GROUPED | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **parameters}}


# Named `model_type` or `model_type/variant`.
TREE = {
    "llama": GROUPED,
    "llama/linear": GROUPED | rope("linear", factor=2.0),
    "llama/yarn": GROUPED | rope("yarn", factor=8.0, original_max_position_embeddings=LIMIT),
    "llama/llama3": GROUPED
    | rope(
        "llama3",
        factor=8.0,
        original_max_position_embeddings=LIMIT,
        low_freq_factor=1.0,
        high_freq_factor=4.0,
    ),
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "qwen3_moe": GROUPED | QWEN_EXPERTS,
    "mistral": GROUPED | {"sliding_window": None},
    "ministral3": GROUPED
    | rope("yarn", factor=8.0, original_max_position_embeddings=LIMIT, llama_4_scaling_beta=0.5),
    "mixtral": GROUPED | EXPERTS,
    "gemma": GROUPED,
    "phi": {},
    "phi3": {"num_key_value_heads": 2},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {},
    "gptj": {"rotary_dim": 4},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "falcon": {},
    "falcon/new": {"new_decoder_architecture": True, "num_kv_heads": 2},
    "olmo2": {"num_key_value_heads": 2},
    "granite": GROUPED | {"logits_scaling": 2.0, "attention_multiplier": 0.5},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "n_group": 1,
        "topk_group": 1,
        "moe_intermediate_size": 16,
        "first_k_dense_replace": 1,
        "kv_lora_rank": 8,
        "q_lora_rank": 8,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 6,
    },
    "smollm3": GROUPED | {"no_rope_layer_interval": 2},
    "gemma2": MIXED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
    "gemma3_text": MIXED | {"query_pre_attn_scalar": 8},
    "gemma3n_text": SHARED_KEYS
    | PER_LAYER_INPUT
    | {"laurel_rank": 4, "activation_sparsity_pattern": [0.5, 0.0, 0.0, 0.0]},
    "gemma4_text": SHARED_KEYS | PER_LAYER_INPUT | {"global_head_dim": 16},
    "gemma4_unified_text": SHARED_KEYS | {"global_head_dim": 16},
    "olmo3": MIXED,
    "cohere2": MIXED | {"logit_scale": 0.5},
    "gpt_oss": MIXED | EXPERTS,
    "mistral/window": WINDOW,
    "mixtral/window": WINDOW | EXPERTS,
    "phi3/window": WINDOW,
    "qwen2/window": MIXED | {"use_sliding_window": True},
}
CONV = {"num_key_value_heads": 2, "num_hidden_layers": 3}
CONV |= {"layer_types": ["conv", "full_attention", "conv"]}
SHARED_EXPERT = QWEN_EXPERTS | {"shared_expert_intermediate_size": 16}
HYBRID = {
    "lfm2": CONV | {"conv_bias": True},
    "lfm2_moe": CONV | QWEN_EXPERTS | {"num_dense_layers": 1},
    "qwen3_next": DELTA_NET | SHARED_EXPERT,
    "qwen3_5_text": DELTA_NET | {"head_dim": 32, "linear_num_value_heads": 4},
    "qwen3_5_moe_text": DELTA_NET | SHARED_EXPERT | {"head_dim": 32},
}
TREE |= HYBRID
# The tree is right for these only up to a length.
LIMITED = {
    "phi3/longrope": {"original_max_position_embeddings": LIMIT}
    | rope(
        "longrope",
        original_max_position_embeddings=LIMIT,
        short_factor=[1.0] * 4,
        long_factor=[4.0] * 4,
    ),
    "llama/dynamic": GROUPED | {"max_position_embeddings": LIMIT} | rope("dynamic", factor=4.0),
    "llama/stray_window": WINDOW,
    "qwen3/window": MIXED | {"use_sliding_window": True},
}
COPIED = {
    "llama4_text": GROUPED
    | EXPERTS
    | {
        "intermediate_size_mlp": 48,
        "attention_chunk_size": LIMIT,
        "floor_scale": 4,
        "no_rope_layer_interval": 2,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 16},
    "mpt": {},
    "mamba2": {"num_heads": 8, "head_dim": 8, "state_size": 4, "n_groups": 1, "chunk_size": 8},
    "rwkv": {},
    "bloom": {},
    "falcon/alibi": {"alibi": True},
    "mamba": {"state_size": 4},
    "jamba": {
        "num_key_value_heads": 2,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 2,
        "mamba_d_state": 4,
        "use_mamba_kernels": False,
    },
}
UNSUPPORTED = {
    "recurrent_gemma": {"num_hidden_layers": 3, "lru_width": 32, "attention_window_size": LIMIT},
    "starcoder2": {"num_key_value_heads": 2},
}
FAMILIES = TREE | LIMITED | COPIED | UNSUPPORTED


def build_model(name, **overrides):
    """Weights are large, so that a wrong mask or position moves a score by far more than 1e-4."""
    config = transformers.AutoConfig.for_model(
        name.partition("/")[0], **(BASE | FAMILIES[name] | overrides)
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
        for name, parameter in model.named_parameters():
            if name.endswith("A_log"):  # or a state would be forgotten within a token
                parameter.fill_(-2)
    return model


def build_limits(chunk=32, sequences=4, cache_tokens=10_000, rows=4):
    return Limits(chunk, 12, sequences, 2**30, cache_tokens, BatchLimits(rows, 1000, 1000))


def build_engine(
    model, *, plain_because=None, owned=False, reference=False, compile_layers=None, **sizes
):
    runner, limits = ModelRunner(model, model.device), build_limits(**sizes)
    choices = Choices(reference, compile_layers)
    return Engine(runner, limits, plain_because=plain_because, owned=owned, choices=choices)


def branching_sequences(seed, count, longest=40):
    """Each new sequence continues a prefix of an earlier one, so some are equal or nested."""
    rng = random.Random(seed)
    sequences = [rng.choices(range(3, VOCABULARY), k=longest), [5, 6, 7, 8]]
    while len(sequences) < count:
        parent = rng.choice(sequences)
        stem = parent[: rng.choice([0, len(parent), len(parent) - 1, rng.randrange(len(parent))])]
        tail = rng.choices(range(3, VOCABULARY), k=rng.choice([0, 1, 2, 5, 20]))
        if len(sequence := (stem + tail)[:longest]) > 1:
            sequences.append(sequence)
    return sequences


def scoring_jobs(seed, count=24, longest=40):
    rng = random.Random(seed)
    jobs = []
    for sequence in branching_sequences(seed, count, longest):
        split = max(len(sequence) - rng.choice([1, 1, 2, 4, longest]), 1)
        jobs.append(ScoringJob.causal(sequence[:split], sequence[split:]))
    return jobs


def generation_jobs(seed, count=8, longest=24, stem=0, decoding=None):
    rng = random.Random(seed)
    decoding = decoding or Decoding(eos_ids=frozenset({2, 9}))
    opening = rng.choices(range(3, VOCABULARY), k=stem)
    return [
        GenerationJob(opening + prompt, rng.choice([1, 4, 10]), decoding, seed=i)
        for i, prompt in enumerate(branching_sequences(seed, count, longest))
    ]


def reference_score(model, job):
    """One unbatched pass, through none of the engine's code."""
    inputs = torch.tensor(job.inputs.tolist(), device=model.device)[None]
    with torch.no_grad():
        model(inputs[:, :1], use_cache=False)  # resets dynamic RoPE
        logprobs = model(inputs, use_cache=False).logits[0, -len(job.targets) :].log_softmax(-1)
    targets = list(job.targets)
    total = logprobs[range(len(targets)), targets].float().sum().item()
    return total, logprobs.argmax(-1).tolist() == targets


def reference_tokens(model, job, **settings):
    """transformers' greedy `generate`, at batch size 1."""
    inputs = torch.tensor([job.prompt], device=model.device)
    with torch.no_grad():
        model(inputs[:, :1], use_cache=False)
    output = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=job.budget,
        do_sample=False,
        eos_token_id=sorted(job.decoding.eos_ids) or None,
        **settings,
    )
    return output[0, len(job.prompt) :].tolist()
