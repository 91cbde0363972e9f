"""Gathered into messages.py."""

INFO: dict[str, str] = {
    # --data
    "scoring_logged_answers": "Scoring the answers logged in {column!r}. No model is asked",
    "questions_sent_as_text": (
        "The questions are sent as plain text. For a chat model, add --apply_chat_template"
    ),
    "references_are_list_text": (
        "Every reference is the text of a list, which a reply must match whole. If its items are "
        "alternatives, save the rows as JSON Lines or Parquet, which hold real lists"
    ),
    "references_are_prose": (
        "The references are prose, which a right reply will seldom match word for word. Add "
        "--judge BACKEND --judge_args ... to have a model grade the replies"
    ),
    # Uploads
    "upload_withholds_text": "{task} withholds its text, so only its scores are sent",
    "tracker_without_output_path": "The tracker has no output_path, so nothing is saved",
}
WARNINGS: dict[str, str] = {
    # Data files
    "rows_left_out": "{file}: leaving out {rows}: {reason}",
    "csv_cells_retyped": (
        "{task}: the csv reader changed {cells} of the column {column!r}, such as {example}, and "
        "the task's code gets them so. `dataset_path: table` keeps every cell as written"
    ),
    # Uploads
    "wandb_config_without_args": "--wandb_config_args does nothing without --wandb_args",
    "hub_args_push_nothing": "Nothing is pushed without push_results_to_hub or push_samples_to_hub",
    # API backends
    "api_argument_without_effect": (
        "The model argument {name!r} has no effect on an API backend. Settings for the server go "
        "in --gen_kwargs or extra_body"
    ),
    "api_tokenizer_not_found": "Prompts go to the server as text, whole. {error}",
    "api_prompts_truncated": (
        "{cut} of {total} {things} lose their start to fit {limit}. Give the server's real window "
        "as max_length=N in --model_args"
    ),
    "api_model_samples_its_own_way": (
        "{model} is sent no temperature or top_p, so its replies are sampled in its own way. If it "
        'takes them, give them in --model_args, as in extra_body={{"temperature":0}}'
    ),
    "api_repeats_all_equal": (
        "Every repeat of every prompt got the same reply, despite different seeds. The server may "
        "be ignoring the temperature, and the repeats then add nothing"
    ),
    "api_call_retried": "Trying again in {seconds:.1f} s. {error}",
    "provider_blocked_a_prompt": "The provider blocked a prompt. {error}",
    "server_refuses_field": "The server refuses {field}, so requests go without it",
    "server_refuses_max_tokens": (
        "The server refuses max_tokens, so requests give the budget as max_completion_tokens"
    ),
    "server_refuses_temperature": (
        "The server refuses temperature, so the model samples in its own way, and is never greedy"
    ),
    "server_refuses_gen_prefix": "The server refuses gen_prefix, so the model writes whole answers",
    # Caveats of an API's replies
    "secret_masked": "a secret in the reply was masked",
    "gen_prefix_not_continued": (
        "the server can't continue gen_prefix, so the model wrote a whole answer"
    ),
}
