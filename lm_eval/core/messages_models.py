"""Gathered into messages.py."""

INFO: dict[str, str] = {}
WARNINGS: dict[str, str] = {
    # Caveats on replies.
    "altered_at_join": "the tokenizer can't start a continuation there without altering the text",
    "images_left_out": "max_images left some of the prompt's images out",
    "reply_all_cut": "the model's reply opens with a stop string, so nothing of it is scored",
    # Model arguments.
    "sglang_ignores_device_number": (
        "SGLang ignores a device's number. Choose GPUs with base_gpu_id"
    ),
    "steering_key_ignored": "{place}: {key!r} is not a steering key.{hint} It is ignored",
    "vllm_ignores_device": "vLLM ignores `device`. Choose its GPUs with CUDA_VISIBLE_DEVICES",
    "vllm_tokenizer_replaced": "Prompts are encoded by the Hugging Face tokenizer of {name}",
    # Workers and ranks.
    "waiting_for_rank": (
        "Waiting for rank {rank}. Every rank must start the same evaluation. To evaluate in one "
        "rank alone, pass workers=1 (--workers 1)"
    ),
    "worker_lost": "{loss} What it had not answered is asked again",
    "worker_waiting_for_room": (
        "A worker is waiting for room in the cluster; `ray status` shows why"
    ),
}
