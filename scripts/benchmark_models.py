"""Checkpoints of random weights, and a tokenizer for them that needs no download."""

import json
from pathlib import Path
from typing import Any

_LLAMA = {"model_type": "llama", "max_position_embeddings": 8192}
# Without a `vocab_size`, a shape takes its tokenizer's.
SHAPES: dict[str, dict[str, Any]] = {
    "llama-8b": {
        **_LLAMA,
        "vocab_size": 128_256,
        "hidden_size": 4096,
        "intermediate_size": 14_336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "rope_parameters": {"rope_type": "default", "rope_theta": 500_000.0},
    },
    "narrow": {
        **_LLAMA,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    },
    "hybrid": {
        "model_type": "qwen3_5_text",
        "hidden_size": 256,
        "intermediate_size": 768,
        "num_hidden_layers": 8,  # every fourth has full attention
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 4,
    },
}
_MOST_LEARNED_TOKENS = 32_000


def write_checkpoint(
    folder: Path, shape: str, tokenizer: str | list[str], device: str, dtype: str
) -> None:
    """`tokenizer` is the name of one, or texts to learn one from."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    if isinstance(tokenizer, str):
        made = AutoTokenizer.from_pretrained(tokenizer)
    else:
        made = _learn_tokenizer(tokenizer, SHAPES[shape].get("vocab_size", 0))
    special = {"bos_token_id": made.bos_token_id, "eos_token_id": made.eos_token_id}
    config = AutoConfig.for_model(**{"vocab_size": len(made), **special, **SHAPES[shape]})
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    # Renamed at the end, so that a later run never takes half a checkpoint for a whole one.
    partial = folder.with_name(f"{folder.name}.partial")
    model.save_pretrained(partial, max_shard_size="4GB")
    made.save_pretrained(partial)
    partial.rename(folder)


def _learn_tokenizer(texts: list[str], least_size: int) -> Any:
    """Byte-level BPE, filled up with words that only a random model will ever write."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_MOST_LEARNED_TOKENS,
        min_frequency=2,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    learned = json.loads(backend.to_str())["model"]
    filler = {f"Ġw{token}": token for token in range(len(learned["vocab"]), least_size)}
    backend.model = models.BPE(learned["vocab"] | filler, list(map(tuple, learned["merges"])))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
