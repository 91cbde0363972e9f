"""Gathered into messages.py."""

INFO: dict[str, str] = {
    # The arena
    "model_name_respelt": "Reading {written!r} as {read!r}",
    "pairs_already_voted": "{judge} has voted on {pairs} already",
    "verdict_follows_order": "{judge} changed its verdict with the order on {changed:,} of "
    "{pairs}; such a pair counts as a tie",
    "judge_agrees_with_people": "{judge} agrees with {same:,} of {votes} by people",
}
WARNINGS: dict[str, str] = {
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
