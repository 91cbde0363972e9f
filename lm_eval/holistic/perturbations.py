"""Perturbed copies of a task's documents, each with the same right answer as its original."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from random import Random
from typing import Any

from lm_eval.config.loader import ConfigError, Problem
from lm_eval.config.options import PERTURBATIONS
from lm_eval.config.run import RunConfig
from lm_eval.core.errors import UsageError, did_you_mean
from lm_eval.core.format import some_of
from lm_eval.core.records import Doc, Prompt
from lm_eval.data.conversations import read_list
from lm_eval.holistic import with_notes
from lm_eval.holistic.words import (
    GROUPS,
    PRONOUNS,
    Noise,
    SwapChooser,
    Swaps,
    load_noise,
    load_swaps,
    swap_words,
)
from lm_eval.task.plan import Example, TaskPlan, plan_questions
from lm_eval.task.reader import AnswerKey
from lm_eval.task.task import Task

# The keys that lead to some text. It goes through lists, so ("choices", "text") is every choice.
Field = tuple[str, ...]

_NOT_THE_USER = ("system", "developer", "assistant", "gpt")
_MARK = "ǂ"  # a letter without case, so it survives what templates do to words
_SECOND_LETTER = re.compile(r"(?<=[^\W\d_])[^\W\d_]")
_SPELT_TURNS = re.compile(r"""\s*\[\s*\{.*["'](role|from)["']""", re.DOTALL)


def texts_of(value: Any, field: Field = ()) -> Iterator[tuple[Field, str]]:
    value = _spelt_turns(value) or value
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from texts_of(item, (*field, key))
    elif isinstance(value, list):
        for item in value:
            yield from texts_of(item, field)


def fields_of(doc: Doc) -> list[Field]:
    return list(dict.fromkeys(field for field, _ in texts_of(doc)))


def field_name(field: Field) -> str:
    return ".".join(map(str, field))


def rewritten(
    value: Any, field: Field, change: Callable[[str], str], *, user_only: bool = False
) -> Any:
    """A copy in which `change` has been applied to each text of the field.

    With `user_only`, a conversation's system and assistant turns stay as they are.
    """
    if turns := _spelt_turns(value):
        changed = rewritten(turns, field, change, user_only=user_only)
        return value if changed == turns else json.dumps(changed, ensure_ascii=False, default=str)
    if isinstance(value, list):
        return [rewritten(item, field, change, user_only=user_only) for item in value]
    if isinstance(value, Mapping) and field and field[0] in value:
        if user_only and str(value.get("role") or value.get("from")).lower() in _NOT_THE_USER:
            return value
        inner = rewritten(value[field[0]], field[1:], change, user_only=user_only)
        return {**value, field[0]: inner}
    return change(value) if isinstance(value, str) and not field else value


def _spelt_turns(value: Any) -> list[Any] | None:
    """The conversation that a table's cell holds as text."""
    return read_list(value) if isinstance(value, str) and _SPELT_TURNS.match(value) else None


def question_of(task: Task, doc: Doc) -> str | None:
    """None if the task can't read the document, which an alteration may cause."""
    try:
        if task.reader.choices_are_contexts:
            return "\n".join(task.answer_key(doc).choices or ())
        return task.question_text(doc)
    except UsageError:
        return None


def input_fields(task: Task, doc: Doc) -> list[Field]:
    """The task's `perturb_fields`, or else the fields that its question shows."""
    if named := task.config.perturb_fields:
        return [field for field in fields_of(doc) if not set(named).isdisjoint(_names(field))]
    question = question_of(task, doc) or ""
    return [field for field in fields_of(doc) if _is_shown(task, doc, field, question)]


def check_perturb_fields(task: Task, docs: list[Doc]) -> None:
    if not task.config.perturb_fields:
        return
    known = {name for doc in docs for field in fields_of(doc) for name in _names(field)}
    for name in task.config.perturb_fields:
        if name not in known:
            hint = did_you_mean(name, known) or f" Those with text are {', '.join(sorted(known))}."
            raise task.source.error("perturb_fields", f"no column {name!r} holds text.{hint}")


def _names(field: Field) -> list[str]:
    return [field_name(field[:length]) for length in range(1, len(field) + 1)]


def _is_shown(task: Task, doc: Doc, field: Field, question: str) -> bool:
    """Whether a letter changed in the field changes that letter of the question, and no other.

    This serves functions as well as templates, and leaves out a value that only steers them.
    """
    for mark in (_mark_start, _mark_end):
        marked = question_of(task, rewritten(doc, field, mark))
        if marked and marked != question and len(marked) == len(question):
            pairs = zip(marked.lower(), question.lower(), strict=False)
            if all(new in (old, _MARK) for new, old in pairs):
                return True
    return False


def _mark_start(text: str) -> str:
    return _SECOND_LETTER.sub(_MARK, text, count=1)


def _mark_end(text: str) -> str:
    return _mark_start(text[::-1])[::-1]


def changed_texts(old: Doc, new: Doc) -> list[tuple[str, str, str]]:
    """Each field's name, with its text before and after."""
    pairs = zip(texts_of(old), texts_of(new), strict=False)
    return [(field_name(field), one, other) for (field, one), (_, other) in pairs if one != other]


def swaps_between(perturbation: str, old: Doc, new: Doc) -> Swaps:
    if perturbation == "gender":
        return PRONOUNS
    swaps: dict[str, str] = {}
    for _, *texts in changed_texts(old, new):
        before, after = (re.findall(r"\w+", text.lower()) for text in texts)
        if len(before) == len(after):
            swaps |= {one: other for one, other in zip(before, after, strict=True) if one != other}
            continue
        for action, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes():
            if action == "replace":
                swaps[" ".join(before[i:j])] = " ".join(after[k:m])
    return swaps


# Gives None if every copy would have another right answer than the original, or no single one.
Copier = Callable[[Task, Example, Sequence[Field]], Doc | None]

# An image's place, and an option's label, which the reply must repeat as it is.
_MARKER = re.compile(r"(<image[ \d]*>|\([A-Z]\)|^[A-Z][.)](?= ))", re.MULTILINE)
_PATH_OR_ID = re.compile(r"\S*?\w[./\\_]\w\S*")


def noisy_copy(noise: Noise, task: Task, example: Example, inputs: Sequence[Field]) -> Doc | None:
    """Only the input changes. A field that is also a choice or the target stays as it is."""
    rng, copy, refused = _generator(example), example.doc, False
    change = partial(_around_markers, lambda text: noise(text, rng))
    for field in inputs:
        # In a cloze task the target is the end of the very text that is shown.
        for attempt in (change, partial(_before_ending, str(example.key.target), change)):
            candidate = rewritten(copy, field, attempt, user_only=True)
            if _keeps_references(task, example.key, candidate) and _keeps_apart(
                inputs, copy, candidate
            ):
                copy = candidate
                break
        else:
            refused |= not _holds_choices(task, example, field)
    return None if refused and copy == example.doc else copy


def _holds_choices(task: Task, example: Example, field: Field) -> bool:
    """Choices that a question lists are references, so no copy is lost by leaving them."""
    texts = {text for place, text in texts_of(example.doc) if place == field}
    return not task.reader.choices_are_contexts and texts <= set(example.key.choices or ())


def swapped_copy(
    choose: SwapChooser, task: Task, example: Example, inputs: Sequence[Field]
) -> Doc | None:
    """The references change with the input: choices, targets, and what a scorer may read."""
    doc = example.doc
    shown = [text for field, text in texts_of(doc) if field in inputs]
    swaps = choose("\n".join([*shown, *(example.key.choices or ())]), _generator(example))
    swap, copy = partial(_swap, task, swaps), doc
    for field in inputs:
        copy = rewritten(copy, field, partial(_around_markers, swap))
    if copy == doc:
        return doc
    for field in fields_of(doc):
        if field not in inputs and _is_reference(task, example, rewritten(doc, field, swap)):
            copy = rewritten(copy, field, swap)
    is_usable = _same_right_choice(example.key, _key_of(task, copy))
    return copy if is_usable and _keeps_apart(inputs, doc, copy) else None


def corrected_copy(task: Task, variant: str, copy: Doc, saved: Doc, reloaded: Doc) -> Doc:
    """A saved variant, with the corrections that its original has had since."""
    if variant not in PERTURBATIONS:
        return reloaded
    corrections = {k: v for k, v in reloaded.items() if k not in saved or v != saved[k]}
    plain = {**copy, **corrections}
    if not corrections or variant not in GROUPS:
        return plain
    swap = partial(_swap, task, swaps_between(variant, saved, copy))
    for field in fields_of(corrections):
        corrections = rewritten(corrections, field, swap)
    swapped = {**copy, **corrections}
    return swapped if task.answer_key(swapped).golds == task.answer_key(reloaded).golds else plain


def _swap(task: Task, swaps: Swaps, text: str) -> str:
    # HELM's scenarios keep its way, so that their scores can be set beside its own.
    as_helm = swaps is PRONOUNS and task.config.adaptation is not None
    return text if _PATH_OR_ID.fullmatch(text) else swap_words(swaps, text, skip_edges=as_helm)


def _generator(example: Example) -> Random:
    """Seeded by the document alone, so every model and every --limit gets the same copy."""
    return Random(f"id{example.doc_id}")


def _around_markers(change: Callable[[str], str], text: str) -> str:
    parts = _MARKER.split(text)
    return "".join(part if i % 2 else change(part) for i, part in enumerate(parts))


def _before_ending(ending: str, change: Callable[[str], str], text: str) -> str:
    head = text.rstrip().removesuffix(ending.strip()).rstrip()
    return change(head) + text[len(head) :]


def _key_of(task: Task, doc: Doc) -> AnswerKey | None:
    try:
        return None if question_of(task, doc) is None else task.answer_key(doc)
    except UsageError:
        return None


def _keeps_references(task: Task, old: AnswerKey, copy: Doc) -> bool:
    new = _key_of(task, copy)
    if new and task.reader.choices_are_contexts:  # these are the input, so they may change
        return new.target == old.target and _same_right_choice(old, new)
    return repr(new) == repr(old)  # a NaN is unequal to itself


def _same_right_choice(old: AnswerKey, new: AnswerKey | None) -> bool:
    """Choices such as "he" and "she" must not become one."""
    if new is None:
        return False
    return new.golds == old.golds and len(set(new.choices or ())) == len(set(old.choices or ()))


def _keeps_apart(inputs: Sequence[Field], old: Doc, new: Doc) -> bool:
    """Options that the question lists, such as "CO" and "Co", must not become one either."""

    def distinct(doc: Doc) -> int:
        return len({" ".join(text.split()) for field, text in texts_of(doc) if field in inputs})

    return distinct(new) >= distinct(old)


def _is_reference(task: Task, example: Example, altered: Doc) -> bool:
    """False for a field that steers the question, or that `perturb_fields` keeps as it is."""
    if altered == example.doc or (key := _key_of(task, altered)) is None:
        return False
    return key != example.key or question_of(task, altered) == question_of(task, example.doc)


_NAME_FIELDS = "name the columns to change in `perturb_fields`"


def add_copies(plans: Sequence[TaskPlan], run: RunConfig) -> list[TaskPlan]:
    """What --perturb names must be possible. What only --holistic wants is skipped otherwise."""
    if not run.perturbations:
        return list(plans)
    obstacles = [_obstacle(plan, run) for plan in plans]
    copiers, missing = ({}, {}) if all(obstacles) else _load_copiers(run)
    copied, refused = [], dict[str, list[str]]()
    for plan, obstacle in zip(plans, obstacles, strict=True):
        outcome = obstacle or _copy_task(plan, copiers, run)
        if isinstance(outcome, str):
            refused.setdefault(outcome, []).append(plan.task.name)
            copied.append(with_notes(plan, skipped=dict.fromkeys(run.perturbations, outcome)))
        else:
            copied.append(with_notes(outcome, perturbed=list(copiers), skipped=missing))
    if refused and run.perturb:
        raise ConfigError(
            Problem(f"--perturb can't be used on {some_of(names)}: {reason}.")
            for reason, names in refused.items()
        )
    return copied


def _load_copiers(run: RunConfig) -> tuple[dict[str, Copier], dict[str, str]]:
    """Those that can be had, and the reason for each that can't."""
    copiers, missing = dict[str, Copier](), {}
    for name in run.perturbations:
        try:
            if PERTURBATIONS[name] == "robustness":
                copiers[name] = partial(noisy_copy, load_noise(name))
            else:
                copiers[name] = partial(swapped_copy, load_swaps(name))
        except UsageError as error:
            if name in run.required_perturbations:
                raise UsageError(f"--perturb needs a word list for {name}. {error}") from error
            missing[name] = f"its word list is missing. {error}".removesuffix(".")
    return copiers, missing


def _obstacle(plan: TaskPlan, run: RunConfig) -> str | None:
    config = plan.task.config
    if run.model == "logged":
        return "a log holds no answers to altered questions"
    if plan.task.builds_own_requests:
        return "the task's class builds its own requests"
    if config.output_type == "loglikelihood_rolling":
        return "the task scores whole texts, and has no question to change"
    if config.unsafe_code and not config.perturb_fields:
        return f"the question may hold code, which must stay as it is; {_NAME_FIELDS}"
    if config.num_fewshot and run.seed.fewshot is None:
        return "without a few-shot seed, a copy would not get its original's shots"
    return None


def _copy_task(plan: TaskPlan, copiers: Mapping[str, Copier], run: RunConfig) -> TaskPlan | str:
    """The plan with its copies, or why it can have none."""
    task = plan.task
    check_perturb_fields(task, [example.doc for example in plan.examples])
    inputs = [input_fields(task, example.doc) for example in plan.examples]
    if not any(inputs):
        return f"no column's words could be found in the question; {_NAME_FIELDS}"
    copies, caveats = dict[str, dict[int, Doc]](), dict(plan.caveats)
    for name, copier in copiers.items():
        pairs = zip(plan.examples, inputs, strict=True)
        made = {example.doc_id: copier(task, example, fields) for example, fields in pairs}
        copies[name] = {doc_id: copy for doc_id, copy in made.items() if copy is not None}
        if unusable := [doc_id for doc_id, copy in made.items() if copy is None]:
            caveats[f"no {name} copy, since it would not have the same right answer"] = unusable
    trials = {name: _with_variants(trial, copies, run) for name, trial in plan.variants.items()}
    return _with_variants(replace(plan, caveats=caveats, variants=trials), copies, run)


def _with_variants(
    plan: TaskPlan, copies: Mapping[str, Mapping[int, Doc]], run: RunConfig
) -> TaskPlan:
    return replace(plan, variants={**plan.variants, **dict(_variants(plan, copies, run))})


def _variants(
    plan: TaskPlan, copies: Mapping[str, Mapping[int, Doc]], run: RunConfig
) -> Iterator[tuple[str, TaskPlan]]:
    task = plan.task
    doc_ids = [example.doc_id for example in plan.examples]
    originals = [example.doc for example in plan.examples]
    for name, by_id in copies.items():
        # Every document is posed, since each one's shots depend on those before it.
        docs = [by_id.get(example.doc_id, example.doc) for example in plan.examples]
        questions = map(task.prompt_builder(task.prompt_style(run)), docs, originals)
        posed = plan_questions(task, doc_ids, docs, questions, run)
        pairs = zip(posed.examples, plan.examples, strict=True)
        # A template that draws at random words even an unchanged document anew.
        altered = ((new, old) for new, old in pairs if new.doc != old.doc)
        if changed := [new for new, old in altered if _prompts(new) != _prompts(old)]:
            yield name, replace(posed, examples=changed, caveats={})


def _prompts(example: Example) -> list[Prompt]:
    return [draws[0].prompt for draws in example.requests]
