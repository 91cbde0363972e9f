"""Gathered into messages.py."""

INFO: dict[str, str] = {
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
    "no_worst_case": "{metrics} can have no worst case, which takes a direction and a mean of "
    "each document's own number",
    "replies_not_timed": "no time was recorded for these replies",
    "tokens_not_all_counted": "the model did not count every request's tokens",
    # The arena
    "model_name_respelt": "Reading {written!r} as {read!r}",
    "pairs_already_voted": "{judge} has voted on {pairs} already",
    "verdict_follows_order": "{judge} changed its verdict with the order on {changed:,} of "
    "{pairs}; such a pair counts as a tie",
    "judge_agrees_with_people": "{judge} agrees with {same:,} of {votes} by people",
}
WARNINGS: dict[str, str] = {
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
}
