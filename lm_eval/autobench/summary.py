"""A search as JSON: what `search.json` holds, and the report and the card are made from."""

from typing import Any

from lm_eval.autobench.cast import Cast
from lm_eval.autobench.records import Topic
from lm_eval.autobench.scores import Scores
from lm_eval.autobench.search import Search
from lm_eval.core.format import count
from lm_eval.core.secrets import without_secrets
from lm_eval.core.version import __version__

FORMAT_VERSION = 1
_NOTABLE_SHARE = 0.1


def summarise(search: Search) -> dict[str, Any]:
    outcome, writer = search.outcome, search.writer
    labels = [member.label for member in search.config.panel]

    def scores(found: Scores | None) -> dict[str, Any]:
        if found is None:
            return {"scored": 0}
        return {
            "scored": found.questions,
            "accuracy": dict(zip(labels, found.accuracies, strict=True)),
            "stderr": dict(zip(labels, found.stderrs, strict=True)),
            **found.merit._asdict(),
        }

    benchmark = None
    if made := outcome.benchmark:
        benchmark = {
            "questions": len(made.questions),
            **scores(made.scores),
            "topics": [{**_topic(t), **scores(found)} for t, found in made.by_topic.items()],
        }
    return {
        "format_version": FORMAT_VERSION,
        "lm_eval_version": __version__,
        "config": without_secrets(search.config.model_dump(mode="json", exclude_none=True)),
        "rounds": outcome.rounds,
        "spent": search.cast.stage.ledger.spent._asdict(),
        "novel_against": list(search.earlier.benchmarks),
        "benchmark": benchmark,
        "topics": [{**_topic(topic), **scores(found)} for topic, found in outcome.ranked],
        "refused": [
            {**refusal.name._asdict(), "round": refusal.round, "reason": refusal.reason}
            for refusal in search.finder.refusals
        ],
        "questions_written": writer.drafts,
        "questions_dropped": {fault.name.lower(): n for fault, n in writer.dropped.most_common()},
        "unusable_replies": writer.unusable_replies,
        "warnings": _warnings(search),
    }


def _topic(topic: Topic) -> dict[str, Any]:
    return {**topic.name._asdict(), "round": topic.round, "views": topic.material.views}


def _warnings(search: Search) -> list[str]:
    config, outcome, examiner = search.config, search.outcome, search.examiner
    found = []
    if search.earlier.left_out and config.weights.novelty:
        found.append(f"Novelty is left out: {search.earlier.left_out}.")
    if len(config.panel) == 1:
        found.append("With one panel model, separability is always 0.")
    if outcome.ended_early:
        done = f"{outcome.rounds} of {count(config.rounds, 'round')}"
        found.append(f"The search ended after {done}, {outcome.ended_early}.")
    if spares := search.finder.spares_used:
        found.append(
            f"The writer proposed too few topics that could be used, so {count(spares, 'section')} "
            "of the documents, drawn at random, stood in."
        )
    if examiner.unscored:
        found.append(
            f"{examiner.unscored:,} of {count(examiner.asked, 'question')} count in no score, "
            "since a request failed or a verdict was unreadable."
        )
    found += _cut_short(search.cast)
    found += [
        f"{member.label} is on the panel and is also the {role}, which may favour it."
        for role, model in (("writer", search.cast.writer), ("judge", search.cast.judge))
        for member in search.cast.panel
        if member.consultant is model.consultant
    ]
    if made := outcome.benchmark:
        wanted = config.final_topics * config.final_questions_per_topic
        if len(made.questions) < wanted:
            found.append(
                f"The benchmark has {len(made.questions):,} of the {wanted:,} questions asked for: "
                "the topics gave no more fresh ones that passed the checks."
            )
        if made.scores and not any(made.scores.accuracies):
            found.append("No model got any question right. They may be unanswerable or wrong.")
    return found


def _cut_short(cast: Cast) -> list[str]:
    effect = ", so questions may look harder than they are"
    return [
        f"{model.unfinished:,} of the {model.answered:,} replies of {model} were empty or cut off"
        f"{effect if model in cast.panel else ''}. Raise max_gen_toks in its model_args."
        for model in dict.fromkeys([cast.writer, cast.translator, cast.judge, *cast.panel])
        if model.unfinished > _NOTABLE_SHARE * model.answered
    ]
