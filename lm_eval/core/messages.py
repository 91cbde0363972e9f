"""The wording of every notice, by its code. Files store codes, so a message may be reworded."""

# What happened, and needs no action.
INFO: dict[str, str] = {
    # Resuming
    "resuming": "Resuming{which}: {saved:,} of {asked:,} replies are saved, so {missing:,} remain. "
    "--fresh starts over",
    "resuming_in_parts": "Resuming{which}: only what has no saved reply is asked. --fresh starts "
    "over",
    "resuming_episodes": "Resuming{which}: each episode's saved steps are replayed, with their "
    "calls, and it goes on from there. --fresh starts over",
    "replies_outdated": "Asking again for {replies} that this run's corrections would change",
    "batch_sent": "Batch job {job} has {requests}. It may take up to 24 hours",
    "batch_collecting": "Collecting {jobs} that this command sent earlier",
    "batch_too_large": "The account's batch queue is full, so jobs of {requests} go one at a time",
    "replies_saved": "The {replies} so far are saved. {command} asks only for what is missing",
    "unchanged_run": "The replies and scores of {name} are as before, so only {path} is kept",
    # Training
    "checkpoints_saved": "Skipping {checkpoints} whose results are up to date. --fresh "
    "evaluates all again",
    "checkpoint_unfinished": "{name} can't be read yet: {reason}",
    "watching": "Waiting for more checkpoints. Ctrl-C stops",
    # Stopping early
    "stopped_early": "Stopped after {drawn:,} of {documents:,} documents. An estimate's interval "
    "is for the score of the full run",
    "dropped_from_race": "Dropped from the race, since {leader} is shown to be better",
    "race_won": "{name} won the race, with {score}. Dropped early: {dropped}",
    # Upstream's tasks
    "fetching_upstream_tasks": "Fetching the tasks of lm-evaluation-harness {version} into "
    "{folder}. This happens once",
    "upstream_tasks_not_listed": "Upstream's tasks run by name too. `lm-eval fetch` adds them to "
    "this list",
    "pattern_without_upstream": "{pattern!r} leaves out any tasks that only upstream has. "
    "'all:{pattern}' takes those too",
    # How a run went
    "usage": "{figures}",
    "latency": "Latency: {figures}",
    "first_token_latency": "First token: {figures}",
    "latency_with_retries": "Latency with retries: {figures}",
    "paths": "Requests by path: {counts}",
    "off_the_fast_path": "{requests} off the fast path: {reason}",
    "budget_spent": "Budget: {spent} of {limit} spent{earlier}",
    "concurrency": "Concurrency: up to {most}",
    "defects_corrected": "Upstream's defects corrected: {corrections}. --match_upstream turns "
    "that off",
    # --data
    "dry_run_without_model": "No model is named, so its cost is left out. Add --model to price it",
    "scoring_logged_answers": "Scoring the answers logged in {column!r}. No model is asked",
    "questions_sent_as_text": (
        "The questions are sent as plain text. For a chat model, add --apply_chat_template"
    ),
    "references_are_list_text": (
        "Every reference is the text of a list, which a reply must match whole. If its items are "
        "alternatives, save the rows as JSON Lines or Parquet, which hold real lists"
    ),
    "tools_not_offered": (
        "The tools in {column!r} are not offered, since no call is expected and a call matches no "
        "text. Name the expected calls with --columns calls=HEADER, or add --judge"
    ),
    "text_references_not_compared": (
        "Where the reference is text, call_match checks only that no tool is called. Add --judge "
        "to grade the text"
    ),
    "references_are_prose": (
        "The references are prose, which a right reply will seldom match word for word. Add "
        "--judge BACKEND --judge_args ... to have a model grade the replies"
    ),
    # Uploads
    "upload_withholds_text": "{task} withholds its text, so only its scores are sent",
    "tracker_without_output_path": "The tracker has no output_path, so nothing is saved",
    # Judges
    "judge_usage": "Judge {judge}: {usage}",
    "judge_ran_out_of_tokens": (
        "It ran out of tokens on {replies}; max_gen_toks in --judge_args gives it more"
    ),
    "judge_is_candidate": "It is also the candidate, and models tend to favour their own answers",
    "rubric_used": "Rubric: {title} {places}",
    "rubric_note": "{place}: {name} {note}",
    "mean_of_judges": "{place}: the mean of {means}",
    "no_verdict_on_labels": "{place}: {judge} gave no verdict on any labelled document",
    "agreement_with_labels": (
        "{place}: {judge} agrees with {share:.0%} of {labels}, Cohen's kappa {kappa}"
    ),
    "agreement_on_a_scale": (
        "{place}: {judge} agrees with {share:.0%} of {labels}, and is within one step of "
        "{near:.0%}. Weighted kappa is {kappa}, and its mean score minus yours is {gap:+.2f}"
    ),
    "judge_errors": "{place}: {judge} passes {passes}, and fails {fails}",
    "corrected_score": (
        "{place}: corrected by your {labels}, the score is {value:.4f} (95% interval {low:.4f} to "
        "{high:.4f}), where the judge alone gives {uncorrected:.4f}"
    ),
    "labels_taken_as_random": (
        "{place}: the correction holds only if the labelled documents were chosen at random"
    ),
    "labels_not_random": (
        "{place}: the judge scored the labelled documents unlike the rest, so they don't seem to "
        "be a random sample, and the figures from them may be wrong"
    ),
    "more_judged_metrics": (
        "The figures of the other judged metrics are under `judging` in the results"
    ),
    # Contamination
    "not_decontaminated": "{task} has should_decontaminate: false, so it is not checked",
    "corpus_files_skipped": "Not searched, for their format: {files} ({names})",
    # Episodes
    "episode_endings": "{task}: {episodes}, with {steps} and {calls}. Ended by: {endings}",
    "simulated_user_usage": "Simulated user {name}: {usage}",
    # AutoBencher
    "novelty_will_be_left_out": "Novelty is left out: {reason}",
    # Trials and the metrics beyond accuracy
    "means_over_trials": "Scores are means over trials, whose range was {ranges}",
    "contrast": "{of}, {name}: {documents} changed{effect}",
    "contrasts_in_results": "Each task's perturbed scores and flips are under `holistic` in the "
    "results",
    "measure_not_applicable": "No {kinds} for {of}: {reason}",
    "measure_note": "{kinds} of {of}: {note}",
    # The notes of those metrics
    "empty_replies_left_out": "{replies} left out",
    "right_by_other_metric": "a reply counts as right by {metric}",
    "too_improbable_for_ece": "there is no ece, since most replies are too improbable, as long "
    "ones are",
    "few_documents_for_ece": "with fewer than {few} documents, chance alone makes ece large",
    "perturbation_left_out": "{name} is left out: {reason}",
    "perturbation_changed_nothing": "{names} changed no document",
    "worst_case_repeats_clean": "{names} changed no document, so the score only repeats the clean "
    "one",
    "worst_case_of_sampled_replies": "replies are sampled, so chance alone worsens the worst case "
    "and flips some",
    "copies_truncated": "{copies} truncated to fit the window",
    "no_worst_case": "{metrics} can have no worst case, since that needs a score for each "
    "document, and a known better direction",
    "replies_not_timed": "no time was recorded for these replies",
    "tokens_not_all_counted": "the model did not count every request's tokens",
    # The arena
    "model_name_respelt": "Reading {written!r} as {read!r}",
    "pairs_already_voted": "{judge} has voted on {pairs} already",
    "verdict_follows_order": "{judge} changed its verdict with the order on {changed:,} of "
    "{pairs}; such a pair counts as a tie",
    "judge_agrees_with_people": "{judge} agrees with {same:,} of {votes} by people",
    # Finding saved runs
    "newest_run_used": "Using the newest of {runs} runs {where}: {path}",
    "tables_joined": "The files of {tasks} share questions, so they count as one task, {name}",
    "tables_as_samples": "The files of {tasks} are taken as samples of one task, called {name}",
    # The number of documents that a ranking needs
    "smaller_limit": (
        "To rank another model with less work, try --limit {limit}, which runs {share:.0%} of the "
        "documents. In {kept:.0%} of random samples of that size, all the runs that differ "
        "significantly here stayed in order. Models that are closer together need more documents"
    ),
    "all_documents_needed": "Fewer documents would not reliably have kept this ranking",
    # What a report leaves out
    "report_lacks_latency": "Latency: no run timed its requests one by one, as an API run does",
    "report_lacks_cost": "Cost: no run has a price",
    "report_lacks_tasks": "Tasks that --tasks did not choose: {tasks}",
    "report_lacks_samples": "{run} kept no samples of {tasks}",
    "report_ranks_by_one_metric": (
        "The ranking takes one metric from each task ({metrics}), and no other"
    ),
    "report_has_no_text": "Queries, references, replies and verdicts are left out (--no_text)",
    "report_withholds_text": "The text of {tasks} may not be republished, so it is left out",
    "report_shortens_texts": "{texts} of over {longest:,} characters lost the middle",
    "report_shows_first_reply": "Where a document has several replies, the first is shown",
    "report_hides_variants": "Perturbed copies and further trials are not shown",
    "report_hides_images": "Images are not shown",
    "report_leaves_out_documents": (
        "To keep this page small, the samples leave out {left_out}{kept}. They are taken evenly "
        "from each task and outcome, so don't read their counts as scores. The scores still "
        "cover these documents"
    ),
}

# What bears on the scores, or what the user may want to change.
WARNINGS: dict[str, str] = {
    "user_not_priced": "The cost leaves out the simulated user of {tasks}. Name it with --user",
    "budget_ran_out": "The next call could exceed the budget. To go on, repeat the command with "
    "a higher --budget_usd. What it has already spent counts towards that",
    "billed_above_ceiling": "A call was billed {cost}, though its limit on tokens allowed only "
    "{ceiling}. The budget now leaves room for that, but can't be sure to hold",
    "budget_counts_as_free": "{model} has no price, and the budget counts it as a local model, "
    "which is free",
    # Options that a run overrules
    "gen_kwargs_overruled": "--gen_kwargs is overruled: no task of this run generates text",
    "multiturn_overruled": "--fewshot_as_multiturn is overruled: it needs --apply_chat_template",
    "application_decodes_itself": "--gen_kwargs is overruled: an application has its own settings",
    "context_not_in_question": "The application gets only the question, and not the context in the "
    "column {column!r}. To join the two, use --prompt",
    "latency_has_no_unit": "{column!r} is not used as the latency, since it names no unit. Give "
    "--columns latency_ms=HEADER or latency_s=HEADER",
    "logged_figures_unreadable": "{file}: {column!r} can't be read as {role} in {rows}, so it is "
    "unknown there. Write numbers as 1234.5, and dates as 2026-03-31 or in Unix time",
    "cache_overruled": "--use_cache is overruled: {model} declares no identity to key it by",
    "temperature_overruled": "your temperature is overruled by do_sample=false; add "
    "do_sample=true to sample",
    "sampling_overruled": "your do_sample is overruled by temperature=0; set a temperature to "
    "sample",
    "model_budget_overruled": "the model's max_gen_toks={budget} gives way to the task's; use "
    "--gen_kwargs",
    # Repeats
    "greedy_repeats": "decoding is greedy, so its {repeats} repeats will all be the same",
    "unused_repeats": "its own metrics use the first reply and leave {unused} unused; those "
    "ending in _mean, _pass@k and _majority use all",
    "no_majority_vote": "it extracts no answer to vote on, so there is no majority vote",
    # Training
    "checkpoint_deleted": "{name} was deleted before it could be evaluated. To keep checkpoints "
    "longer, raise the trainer's save_total_limit",
    "step_not_scored": "Step {step} has no scores, and training goes on: {error}",
    "steps_differ": "The runs differ in the documents or prompts of {tasks}, so those columns "
    "are not one curve",
    # Saved replies and runs
    "damaged_replies": "Asking again for {replies}",
    "model_replaced": "The server has another model than the one that gave {replies}: {evidence}. "
    "They are asked for again. With --use_cache {path} the old model can still use them",
    "metadata_left_out": "The run was made elsewhere, so its metadata {keys} is left out. If you "
    "trust it, give all of the run's --metadata yourself",
    # Caveats of a document that was fitted to the window, or rescored
    "shots_dropped": "some shots were dropped to fit the window",
    "all_shots_dropped": "all shots were dropped to fit the window",
    "scored_per_character": "the model has no tokenizer to count with, so choices are scored per "
    "character",
    "middle_cut": "the prompt lost its middle to fit the window",
    "prompt_changed": "the task now words its question otherwise; the reply answers the saved "
    "prompt",
    # What to make of a run's scores
    "prompt_lost_tokens": "A prompt lost {tokens:,} tokens, to fit the window",
    "truncated_prompts": "{prompts} truncated to fit the window ({tasks})",
    "cut_off_replies": "{replies} cut off by the token budget ({tasks})",
    "unfinished_reasoning": "{replies} ended inside the reasoning ({tasks})",
    "empty_replies": "{replies} empty ({tasks})",
    "blocked_replies": "{replies} blocked by the provider ({tasks})",
    "unextracted_replies": "{replies} with no answer extracted{detail} ({tasks})",
    "documents_with_caveat": "{documents}: {detail} ({tasks})",
    "defects_uncorrected": "Upstream's defects kept, as their corrections were off: {corrections}",
    "metric_needs_all_documents": "Scoring every document for {scores}, since only a mean of "
    "values with known bounds can stop early. --stop_on chooses another metric, and --bounds "
    "states a range",
    "filter_needs_all_documents": "Scoring every document of {task}, since its own filter takes "
    "them all at once",
    "scores_not_estimated": "Left out: {metrics}. A run that stops early can estimate only a mean "
    "of values with known bounds",
    "run_is_estimate": "{run} stopped early, and only estimates {scores}. Its intervals "
    "are for a full run's scores, and its gaps have no p-value",
    "pair_estimates_apart": "{a} and {b} are not compared on {tasks}: one stopped early, and its "
    "estimate is for other documents than the other's score",
    "run_was_dropped": "{run} was dropped from a race, whose paired test showed {leader} to be "
    "better",
    "not_full_scores": "Not full scores: {evaluated:,} of {available:,} documents were evaluated",
    "estimates_of_a_part": "Not full scores: the documents were drawn from only {evaluated:,} of "
    "{available:,}, and the intervals are for those",
    "rows_not_scored": "The scores leave out {number} of {file} ({rows})",
    "holdout_used": "These are the held-out documents alone. Tuning on this score would spoil them",
    "holdout_set_aside": "--holdout {share} kept some documents back; --use_holdout scores those",
    # Finding tasks and groups
    "task_file_skipped": "Skipped {reason}",
    "more_task_files_skipped": "Skipped {number} more files; `lm-eval validate` names them",
    "task_plugin_skipped": "Skipped the task plugin {name}: {module} is no package",
    "upstream_tasks_missing": "{reason}",
    "plugin_skipped": "Skipped the plugin {name}: {error}",
    "aggregate_unavailable": "{problem}",
    # Caveats of a document's prompt or target
    "few_shots": "there are fewer shots than were asked for, so the prompt has them all",
    "two_spaces": "the task ends its prompt with a space, and starts what is scored with another",
    "template_not_applicable": "the PromptSource template gives no prompt and target",
    "bad_target": "the target names none of the choices",
    "known_bad_target": "the target names none of the choices, a known flaw of the data",
    "null_target": "the target is null",
    "ambiguous_target": (
        "the target could be a choice's text or its index (a column is read as text, a template as "
        "an index)"
    ),
    "target_looks_like_alternatives": (
        "the target looks like a list, but the data holds it as text, so it is one answer "
        "(`target_is_text: false` reads it as alternatives)"
    ),
    # Options that a task overrules
    "limit_overruled": "--limit {given:g} gives way to its own {own:g}",
    "num_fewshot_overruled": "--num_fewshot {given} gives way to a fixed {own}",
    "repeats_overruled": "--repeats is for generation, and this task is scored by likelihood",
    "budget_overruled": "{key}={given} gives way to {used}={value}; set {used} instead",
    # The engine
    "fast_path_off": "The fast path is off: {reason}",
    "speed_up_left_out": "The run goes on more slowly, without {name}: {reason}",
    # Scoring and the sandbox
    "main_metric_missing": "the main_metric {metric!r} is not among its scores, which are {found}",
    "metric_not_applicable": "a {output_type} task has no {metric}",
    "several_numbers_in_reference": (
        "the reference holds several numbers, and numeric_match reads only the last"
    ),
    "program_limit_reached": "a program failed by reaching its limit on time, memory or output",
    "program_limits_unenforced": "This system can't limit the code's {limits}",
    "shell_limits_unenforced": "With {engine}, this system can't limit a shell's {limits}",
    "swe_bench_own_environment": (
        "the tests ran in an environment that was built here, so the score is not comparable with "
        "those from the official images"
    ),
    "swe_bench_no_prediction": "the file has no prediction for it, so it counts as unresolved",
    # Caveats on replies
    "sandbox_rebuilt": "the run was resumed, so the earlier commands ran again in a new sandbox",
    "altered_at_join": "the tokenizer can't start a continuation there without altering the text",
    "images_left_out": "max_images left some of the prompt's images out",
    "reply_all_cut": "the model's reply opens with a stop string, so nothing of it is scored",
    # Model arguments
    "sglang_ignores_device_number": (
        "SGLang ignores a device's number. Choose GPUs with base_gpu_id"
    ),
    "steering_key_ignored": "{place}: {key!r} is not a steering key.{hint} It is ignored",
    "vllm_ignores_device": "vLLM ignores `device`. Choose its GPUs with CUDA_VISIBLE_DEVICES",
    "tools_prompted": (
        "The model's chat template doesn't show tools and calls in a form that can be read back, "
        "so they are described in our own words (tool_format {format} in the results). The "
        "model's makers may get other scores"
    ),
    "vllm_tokenizer_replaced": "Prompts are encoded by the Hugging Face tokenizer of {name}",
    # Workers and ranks
    "waiting_for_rank": (
        "Waiting for rank {rank}. Every rank must start the same evaluation. To evaluate in one "
        "rank alone, pass workers=1 (--workers 1)"
    ),
    "worker_lost": "{loss} What it had not answered is asked again",
    "worker_waiting_for_room": (
        "A worker is waiting for room in the cluster; `ray status` shows why"
    ),
    # Data files
    "long_prompts_left_out": "{task}: left out {number} prompts over {tokens} tokens",
    "rows_left_out": "{file}: leaving out {rows}: {reason}",
    "cells_retyped": (
        "{task}: the {reader} reader changed {cells} of the column {column!r}, such as {example}, "
        "and the task's code gets them so. `dataset_path: table` keeps every cell as written"
    ),
    # Uploads
    "wandb_config_without_args": "--wandb_config_args does nothing without --wandb_args",
    "hub_args_push_nothing": "Nothing is pushed without push_results_to_hub or push_samples_to_hub",
    # API backends
    "key_not_sent": (
        "{variable} holds a key for https://{domain}, so it is not sent to {host}. If that server "
        "is a gateway which needs it, add the model argument api_key_env={variable}"
    ),
    "api_argument_without_effect": (
        "The model argument {name!r} has no effect on an API backend. Settings for the server go "
        "in extra_body, or in --gen_kwargs for the candidate"
    ),
    "api_tokenizer_not_found": "Prompts go to the server as text, whole. {error}",
    "api_prompts_truncated": (
        "{cut} of {total} {things} lose their start to fit {limit}. Give the server's real window "
        "as max_length=N in {flag}"
    ),
    "api_model_samples_its_own_way": (
        "{model} is sent no temperature or top_p, so its replies are sampled in its own way. If it "
        'takes them, give them in {flag}, as in extra_body={{"temperature":0}}'
    ),
    "api_repeats_all_equal": (
        "Every repeat of every prompt got the same reply, despite different seeds. The server may "
        "be ignoring the temperature, and the repeats then add nothing"
    ),
    "batch_goes_on": (
        "These batch jobs go on at the provider, and are billed: {jobs}. The same command collects "
        "them. To stop one, cancel it in the provider's console"
    ),
    "batch_not_found": "The provider has no batch job {job}, so its requests are sent again",
    "batch_not_deleted": "The data of batch job {job} is still with the provider. {error}",
    "batch_of_steps": "With batch_api, each step of an episode waits for a batch job of its own",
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
    "reasoning_not_handed_back": "the server refused earlier turns' reasoning, so it was left out",
    "secret_masked": "a secret in the reply was masked",
    "gen_prefix_not_continued": (
        "the server can't continue gen_prefix, so the model wrote a whole answer"
    ),
    # Judges
    "judge_needed": (
        "{tasks} {need} a judge. Add, say, --judge openai-chat-completions --judge_args "
        "model=NAME. Or keep the replies with --predict_only, and judge them later with "
        "`lm-eval rescore`"
    ),
    "judged_metric_gone": "{task} no longer has {metric}, so its saved verdicts are left out",
    "saved_judge_not_named": (
        "The saved verdicts of {judge} are left out, since no --judge is that very model. Name it "
        "too for a jury, which costs nothing more"
    ),
    # A model other than the candidate
    "second_model_changed": "The server of {model} has another model than before: {evidence}",
    "second_model_without_chat": "The {role} {name} has no chat template, so it gets plain text",
    # AutoBencher
    "search_model_without_identity": (
        "{model} declares no identity, so a resumed search asks it all again"
    ),
    "documents_skipped": (
        "Skipped {files}: {names}. Save them as text or Markdown to have them read"
    ),
    "edited_file_kept": "You had changed {path}, so your copy is now {copy}",
    "novelty_left_out": "Novelty is left out: {reason}",
    "one_panel_model": "With one panel model, separability is always 0",
    "search_ended_early": "The search ended after {rounds}, {reason}",
    "spare_topics_used": (
        "The writer proposed too few topics that could be used, so {sections} of the documents, "
        "drawn at random, stood in"
    ),
    "questions_unscored": (
        "{unscored:,} of {questions} count in no score, since a request failed or a verdict was "
        "unreadable"
    ),
    "role_replies_unfinished": (
        "{unfinished:,} of the {total:,} replies of {model} were empty or cut off. Raise "
        "max_gen_toks in its model_args"
    ),
    "panel_replies_unfinished": (
        "{unfinished:,} of the {total:,} replies of {model} were empty or cut off, so questions "
        "may look harder than they are. Raise max_gen_toks in its model_args"
    ),
    "panel_model_has_a_role": "{model} is on the panel and is also the {role}, which may favour it",
    "benchmark_too_small": (
        "The benchmark has {questions:,} of the {wanted:,} questions asked for: the topics gave no "
        "more fresh ones that passed the checks"
    ),
    "no_question_answered": "No model got any question right. They may be unanswerable or wrong",
    # Trials and perturbations
    "fewshot_seed_overruled": "its shots are seeded by the trial's number, not by --seed",
    "trials_overruled": "it has no shots that --trials could vary, so it runs once",
    **{
        f"no_{name}_copy": f"no {name} copy, since it would not have the same right answer"
        for name in (
            *("mild_mix", "typos", "case", "spacing", "contractions", "misspellings"),
            *("dialect", "gender", "names"),
        )
    },
    # The arena
    "documents_not_paired": "Left out {documents} of {of}: {why}",
    "run_not_paired": "No other run replied to the same documents as {runs}",
    "arena_judge_is_candidate": "{judge} is also a candidate, and may favour its own replies",
    "vote_cut_short": "{place} was cut short as it was written, and is left out",
    "votes_against_itself": "Left out {votes} between a model and itself",
    "voters_pooled": "Votes from different kinds of voter are pooled. To keep them apart, give "
    "--votes_by people, or a judge's name",
    "runs_share_a_name": "Different runs went by one name, and are rated as one model: {models}. "
    "If they differ, give each run its own --name and start a new votes file",
    "models_differ_in_case": "These differ only in case, and are rated as different models: "
    "{models}",
    "models_unconnected": "The models are unconnected: no vote links {groups}. Each group "
    "averages 1000, and ratings from different groups can't be compared",
    "model_unbeaten": "{subject} unbeaten against the rest, so the votes don't say how high to "
    "go. One tie was assumed, to keep the ratings finite; collect more votes",
    "model_winless": "{subject} winless against the rest, so the votes don't say how low to go. "
    "One tie was assumed, to keep the ratings finite; collect more votes",
    "few_questions": "Votes on fewer than {few} questions, so even the interval is rough: {models}",
    # Finding saved runs
    "run_not_listed": "The results are saved, but `ls runs` won't list them: {error}",
    "run_compared_with_itself": "Every RUN means {path}, which is compared with itself",
    # One run in a comparison
    "more_warnings": "--details shows {warnings} of these kinds",
    "run_lacks_tasks": "The run {run} has no scores for {tasks}",
    "run_lacks_scores": "{run} has no finite score for {scores}, so that is left out",
    "run_has_unscored": (
        "{run} left {number} of {tasks} unscored. Where it has no value, the other runs' answers "
        "are left out too"
    ),
    "run_mostly_empty": "{run} gave {replies}. Check its server, stop strings and token budget",
    "run_lacks_samples": (
        "{run} kept no samples of {tasks}, so its tests are unpaired and weaker, and it may have "
        "had other documents. Upstream keeps samples only with --log_samples"
    ),
    "tasks_share_questions": (
        "{tasks} share questions, so an interval that combines them is widened to allow for that"
    ),
    "column_missing": "--{flag} doesn't apply to {tasks}: there is no column {column!r}",
    "judge_among_candidates": (
        "The judge {judge} is also a candidate ({runs}), and may favour its own answers"
    ),
    # Two runs in a comparison
    "different_samples": (
        "{runs} are different samples, so they are compared unpaired. A gap may come from a change "
        "in the questions as well as in the answers"
    ),
    "rows_lack_date": "{run} has {rows} without a readable date, which no period counts",
    "holdout_runs_unused": (
        "The held-out scores of {runs} are left out. Only those of the chosen model count, and "
        "only with the settings that it was chosen on"
    ),
    "pair_shares_no_documents": (
        "{a} and {b} share no documents of {tasks}, so they are not compared there"
    ),
    "pair_shares_some_documents": (
        "{a} and {b} have different documents, and only the shared ones count: {tasks}"
    ),
    "pair_groups_differ": (
        "{a} and {b} have different tasks in {tasks}, which is not compared as a whole"
    ),
    "pair_shares_no_metric": "{a} and {b} share {which} on {tasks}",
    "pair_scored_differently": (
        "{a} and {b} had different {what} on {tasks}, which may explain a gap"
    ),
    "pair_corrections_differ": (
        "{a} and {b} had different corrections ({corrections}), which may explain a gap"
    ),
    "prompts_differ": "{a} and {b} got different prompts for {share}",
    "scores_unpaired": (
        "For {metrics}, the score can't be computed again from the samples, so the reported "
        "scores are compared, with a weaker, unpaired test"
    ),
    "identical_replies": (
        "{runs} gave identical replies to all {documents}. If they should differ, check that each "
        "loaded its own weights or adapter, and that no cache answered"
    ),
    # Rankings
    "unranked_no_shared_documents": (
        "The ranking leaves out {tasks}: no document was scored by every run"
    ),
    "unranked_no_direction": "The ranking leaves out {tasks}: the metric has no higher_is_better",
    "mean_leaves_out_tasks": "The mean score leaves out {tasks}, which not every run has",
    "mixed_directions": (
        "There is no mean score, since higher is better on some tasks and lower on others"
    ),
    "mixed_scales": "The tasks' metrics have different scales, so the order is by mean win rate",
    "leader_depends_on_third_run": (
        "Without {third}, {other} would lead by mean win rate, and not {leader}"
    ),
}
