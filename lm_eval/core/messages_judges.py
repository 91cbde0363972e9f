"""Gathered into messages.py."""

INFO: dict[str, str] = {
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
    "more_judged_metrics": (
        "The figures of the other judged metrics are under `judging` in the results"
    ),
    # AutoBencher
    "novelty_will_be_left_out": "Novelty is left out: {reason}",
    "search_model_without_price": "{model} has no price, and counts as free",
}
WARNINGS: dict[str, str] = {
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
}
