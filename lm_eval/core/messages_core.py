"""Gathered into messages.py."""

INFO: dict[str, str] = {
    # Resuming.
    "resuming": "Resuming{which}: {saved:,} of {asked:,} replies are saved, so {missing:,} remain. "
    "--fresh starts over",
    "resuming_in_parts": "Resuming{which}: only what has no saved reply is asked. --fresh starts "
    "over",
    "replies_outdated": "Asking again for {replies} that this run's corrections would change",
    "replies_saved": "The {replies} so far are saved. {command} asks only for what is missing",
    "unchanged_run": "The replies and scores of {name} are as before, so only {path} is kept",
    # How a run went.
    "usage": "{figures}",
    "latency": "Latency: {figures}",
    "first_token_latency": "First token: {figures}",
    "latency_with_retries": "Latency with retries: {figures}",
    "paths": "Requests by path: {counts}",
    "off_the_fast_path": "{requests} off the fast path: {reason}",
    "concurrency": "Concurrency: up to {most}",
    "defects_corrected": "Upstream's defects corrected: {corrections}. --match_upstream turns "
    "that off",
}
WARNINGS: dict[str, str] = {
    # Options that a run overrules.
    "gen_kwargs_overruled": "--gen_kwargs is overruled: no task of this run generates text",
    "multiturn_overruled": "--fewshot_as_multiturn is overruled: it needs --apply_chat_template",
    "cache_overruled": "--use_cache is overruled: {model} declares no identity to key it by",
    "temperature_overruled": "your temperature is overruled by do_sample=false; add "
    "do_sample=true to sample",
    "sampling_overruled": "your do_sample is overruled by temperature=0; set a temperature to "
    "sample",
    "model_budget_overruled": "the model's max_gen_toks={budget} gives way to the task's; use "
    "--gen_kwargs",
    # Repeats.
    "greedy_repeats": "decoding is greedy, so its {repeats} repeats will all be the same",
    "unused_repeats": "its own metrics use the first reply and leave {unused} unused; those "
    "ending in _mean, _pass@k and _majority use all",
    "no_majority_vote": "it extracts no answer to vote on, so there is no majority vote",
    # Saved replies and runs.
    "damaged_replies": "Asking again for {replies}",
    "model_replaced": "The server has another model than the one that gave {replies}: {evidence}. "
    "They are asked for again. With --use_cache {path} the old model can still use them",
    "metadata_left_out": "The run was made elsewhere, so its metadata {keys} is left out. If you "
    "trust it, give all of the run's --metadata yourself",
    # Caveats of a document that was fitted to the window, or rescored.
    "shots_dropped": "some shots were dropped to fit the window",
    "all_shots_dropped": "all shots were dropped to fit the window",
    "scored_per_character": "the model has no tokenizer to count with, so choices are scored per "
    "character",
    "middle_cut": "the prompt lost its middle to fit the window",
    "prompt_changed": "the task now words its question otherwise; the reply answers the saved "
    "prompt",
    # What to make of a run's scores.
    "truncated_prompts": "{prompts} truncated to fit the window ({tasks})",
    "cut_off_replies": "{replies} cut off by the token budget ({tasks})",
    "unfinished_reasoning": "{replies} ended inside the reasoning ({tasks})",
    "empty_replies": "{replies} empty ({tasks})",
    "blocked_replies": "{replies} blocked by the provider ({tasks})",
    "unextracted_replies": "{replies} with no answer extracted{detail} ({tasks})",
    "documents_with_caveat": "{documents}: {detail} ({tasks})",
    "defects_uncorrected": "Upstream's defects kept, as their corrections were off: {corrections}",
    "not_full_scores": "Not full scores: {evaluated:,} of {available:,} documents were evaluated",
    "rows_left_out": "The scores leave out {number} of {file} ({rows})",
    "holdout_used": "These are the held-out documents alone. Tuning on this score would spoil them",
    "holdout_set_aside": "--holdout {share} set documents aside; --use_holdout scores those",
}
