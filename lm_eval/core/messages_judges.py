"""Gathered into messages.py."""

INFO: dict[str, str] = {
    # AutoBencher
    "novelty_will_be_left_out": "Novelty is left out: {reason}",
    "search_model_without_price": "{model} has no price, and counts as free",
}
WARNINGS: dict[str, str] = {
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
