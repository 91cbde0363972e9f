"""Gathered into messages.py."""

INFO: dict[str, str] = {
    # Finding saved runs
    "newest_run_used": "Using the newest of {runs} runs {where}: {path}",
    "tables_joined": "The files of {tasks} share questions, so they count as one task, {name}",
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

WARNINGS: dict[str, str] = {
    # Finding saved runs
    "run_not_listed": "The results are saved, but `ls runs` won't list them: {error}",
    "run_compared_with_itself": "Every RUN means {path}, which is compared with itself",
    # One run in a comparison
    "run_lacks_tasks": "The run {run} has no scores for {tasks}",
    "run_lacks_scores": "{run} has no finite score for {scores}, so that is left out",
    "run_has_unscored": (
        "{run} left {number} of {tasks} unscored, so the other runs' answers to those are left "
        "out too"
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
