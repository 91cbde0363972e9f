"""Perturbed copies of a task's documents, each with the same right answer as its original."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from lm_eval.holistic import PERTURBATION, TRIAL, TaskState, trials_of
from lm_eval.holistic.words import (
    GROUPS,
    PRONOUNS,
    Noise,
    SwapChooser,
    Swaps,
    load_noise,
    load_swaps,
    read_own_swaps,
    swap_words,
)
from lm_eval.models.dummy import LOGGED
from lm_eval.results.write import sha256, to_json
from lm_eval.runner.rescore import set_answer_key
from lm_eval.task.plan import SampleBuilder, TaskPlan
from lm_eval.task.reader import AnswerKey
from lm_eval.task.sample import Sample, Variant
from lm_eval.task.task import Task

# The keys that lead to some text. It goes through lists, so ("choices", "text") is every choice.
_Field = tuple[str, ...]

_NOT_THE_USER = ("system", "developer", "assistant", "gpt", "tool", "function_call", "observation")
_MARK = "ǂ"  # a letter without case, so it survives what templates do to words
_SECOND_LETTER = re.compile(r"(?<=[^\W\d_])[^\W\d_]")
_TURNS_AS_TEXT = re.compile(r"""\s*\[\s*\{.*["'](role|from)["']""", re.DOTALL)

# Gives None if every copy would have another right answer than the original, or no single one.
_Copier = Callable[[Task, Sample, Sequence[_Field]], Doc | None]

# An image's place, and an option's label, which the reply must repeat as it is.
_MARKER = re.compile(r"(<image[ \d]*>|\([A-Z]\)|^[A-Z][.)](?= ))", re.MULTILINE)
_PATH_OR_ID = re.compile(r"\S*?\w[./\\_]\w\S*")

_NAME_FIELDS = "name the columns to change in `perturb_fields`"


def add_copies(
    plans: list[TaskPlan], states: Mapping[str, TaskState], run: RunConfig
) -> list[TaskPlan]:
    """Adds the copies. One that is impossible is an error if --perturb names it."""
    if not run.perturbations:
        return plans
    obstacles = [_obstacle(plan, run) for plan in plans]
    own = {name: read_own_swaps(path) for name, path in run.own_swaps.items()}
    digests = {name: sha256(to_json(sorted(swaps.items())))[:16] for name, swaps in own.items()}
    copiers, missing = ({}, {}) if all(obstacles) else _load_copiers(run, own)
    copied, refused = [], dict[str, list[str]]()
    for plan, obstacle in zip(plans, obstacles, strict=True):
        record = states[plan.task.name].record
        if reason := obstacle or _lack_of_inputs(plan):
            refused.setdefault(reason, []).append(plan.task.name)
            record.skipped = dict.fromkeys(run.perturbations, reason)
            copied.append(plan)
        else:
            record.perturbed, record.skipped = list(copiers), dict(missing)
            record.own_lists = digests
            copied.append(plan.with_samples(_with_copies(plan, copiers, run)))
    if refused and run.required_perturbations:
        raise ConfigError(
            Problem(f"--perturb can't be used on {some_of(names)}: {reason}.")
            for reason, names in refused.items()
        )
    return copied


def restore_copies(plan: TaskPlan, sample: Sample) -> Sample:
    """Give saved copies their kind, and the corrections that their originals have had since."""
    for trial in trials_of(sample):
        trial.variants = {
            Variant(PERTURBATION, variant.name) if variant.name in PERTURBATIONS else variant: own
            for variant, own in trial.variants.items()
        }
        saved = trial.saved["doc"] if trial.saved else trial.doc
        for (kind, name), copy in trial.variants.items():
            if kind == PERTURBATION:
                copy.doc = _corrected_copy(plan.task, name, copy.doc, saved, trial.doc)
                set_answer_key(plan.task, copy)
    return sample


def changed_texts(old: Doc, new: Doc) -> list[tuple[str, str, str]]:
    """Each field's name, with its text before and after."""
    pairs = zip(_texts_of(old), _texts_of(new), strict=False)
    return [(_field_name(field), one, other) for (field, one), (_, other) in pairs if one != other]


def swaps_between(perturbation: str, old: Doc, new: Doc) -> Swaps:
    """The swaps that made a copy, read from the two documents, which is all that a run saves."""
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


def _obstacle(plan: TaskPlan, run: RunConfig) -> str | None:
    """Why a task can have no copies, whatever its documents hold."""
    config = plan.task.config
    if run.model == LOGGED:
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


def _load_copiers(
    run: RunConfig, own: Mapping[str, Swaps]
) -> tuple[dict[str, _Copier], dict[str, str]]:
    """The copiers whose word lists can be had, and the reason for each of the others."""
    copiers, missing = dict[str, _Copier](), {}
    for name in run.perturbations:
        try:
            if PERTURBATIONS[name] == "robustness":
                copiers[name] = partial(_noisy_copy, load_noise(name))
            else:
                copiers[name] = partial(_swapped_copy, load_swaps(name, own.get(name)))
        except UsageError as error:
            if name in run.required_perturbations:
                # Every model of a list would meet it, and this kind of error stops the list.
                instead = " Or give your own, with --perturb_names." if name == "names" else ""
                message = f"--perturb needs a word list for {name}. {error}{instead}"
                raise ConfigError([Problem(message)]) from error
            missing[name] = f"its word list is missing. {error}".removesuffix(".")
    return copiers, missing


def _lack_of_inputs(plan: TaskPlan) -> str | None:
    _check_perturb_fields(plan.task, (sample.doc for sample in plan.samples))
    if any(_input_fields(plan.task, sample.doc) for sample in plan.samples):
        return None
    return f"no column's words could be found in the question; {_NAME_FIELDS}"


def _with_copies(
    plan: TaskPlan, copiers: Mapping[str, _Copier], run: RunConfig
) -> Iterator[Sample]:
    """Each sample, with the copies whose prompts differ from its own, in every trial."""
    tasks = [plan.task, *(t for variant, t in plan.variant_tasks.items() if variant.kind == TRIAL)]
    builders = {name: [SampleBuilder(task, run, plan.style) for task in tasks] for name in copiers}
    for sample in plan.samples.take():
        inputs, trials = _input_fields(plan.task, sample.doc), trials_of(sample)
        for name, copier in copiers.items():
            if (doc := copier(plan.task, sample, inputs)) is None:
                sample.caveats += (f"no_{name}_copy",)
                doc = sample.doc
            for trial, build in zip(trials, builders[name], strict=True):
                # Every document is built, since each one's shots depend on those before it.
                copy = build(sample.doc_id, doc, sample.doc)
                # A template that draws at random words even an unchanged document anew.
                if doc != sample.doc and _prompts(copy) != _prompts(trial):
                    trial.variants[Variant(PERTURBATION, name)] = replace(copy, caveats=())
        yield sample


def _prompts(sample: Sample) -> list[Prompt]:
    return [repeats[0].prompt for repeats in sample.requests]


def _noisy_copy(noise: Noise, task: Task, sample: Sample, inputs: Sequence[_Field]) -> Doc | None:
    """A copy with noise in its input. A field that is also a choice or the target stays."""
    rng, copy, refused = _random_for(sample), sample.doc, False
    change = partial(_around_markers, lambda text: noise(text, rng))
    for field in inputs:
        # In a cloze task the target is the end of the very text that is shown.
        for attempt in (change, partial(_before_ending, str(sample.key.target), change)):
            candidate = _rewritten(copy, field, attempt, user_only=True)
            is_same_question = _keeps_references(task, sample.key, candidate)
            if is_same_question and _keeps_apart(inputs, copy, candidate):
                copy = candidate
                break
        else:
            refused |= not _holds_choices(task, sample, field)
    return None if refused and copy == sample.doc else copy


def _swapped_copy(
    choose: SwapChooser, task: Task, sample: Sample, inputs: Sequence[_Field]
) -> Doc | None:
    """A copy with words swapped in its input, choices, targets and what a scorer may read."""
    doc = sample.doc
    shown = [text for field, text in _texts_of(doc) if field in inputs]
    swaps = choose("\n".join([*shown, *(sample.key.choices or ())]), _random_for(sample))
    swap, copy = partial(_swap, task, swaps), doc
    for field in inputs:
        copy = _rewritten(copy, field, partial(_around_markers, swap))
    if copy == doc:
        return doc
    for field in _fields_of(doc):
        if field not in inputs and _is_reference(task, sample, _rewritten(doc, field, swap)):
            copy = _rewritten(copy, field, swap)
    is_usable = _same_right_choice(sample.key, _key_of(task, copy))
    return copy if is_usable and _keeps_apart(inputs, doc, copy) else None


def _corrected_copy(task: Task, variant: str, copy: Doc, saved: Doc, reloaded: Doc) -> Doc:
    corrections = {k: v for k, v in reloaded.items() if k not in saved or v != saved[k]}
    plain = {**copy, **corrections}
    if not corrections or variant not in GROUPS:
        return plain
    swap = partial(_swap, task, swaps_between(variant, saved, copy))
    for field in _fields_of(corrections):
        corrections = _rewritten(corrections, field, swap)
    swapped = {**copy, **corrections}
    return swapped if task.answer_key(swapped).golds == task.answer_key(reloaded).golds else plain


def _holds_choices(task: Task, sample: Sample, field: _Field) -> bool:
    """Whether the field holds only choices, which are references and need no noise."""
    texts = {text for place, text in _texts_of(sample.doc) if place == field}
    return not task.reader.choices_are_contexts and texts <= set(sample.key.choices or ())


def _swap(task: Task, swaps: Swaps, text: str) -> str:
    # HELM's scenarios keep its way, so that their scores can be set beside its own.
    as_helm = swaps is PRONOUNS and task.config.adaptation is not None
    return text if _PATH_OR_ID.fullmatch(text) else swap_words(swaps, text, skip_edges=as_helm)


def _random_for(sample: Sample) -> Random:
    """A generator seeded by the document, so every model and --limit gets the same copy."""
    return Random(f"id{sample.doc_id}")


def _around_markers(change: Callable[[str], str], text: str) -> str:
    parts = _MARKER.split(text)
    return "".join(part if i % 2 else change(part) for i, part in enumerate(parts))


def _before_ending(ending: str, change: Callable[[str], str], text: str) -> str:
    head = text.rstrip().removesuffix(ending.strip()).rstrip()
    return change(head) + text[len(head) :]


def _key_of(task: Task, doc: Doc) -> AnswerKey | None:
    try:
        return None if _question_of(task, doc) is None else task.answer_key(doc)
    except UsageError:
        return None


def _keeps_references(task: Task, old: AnswerKey, copy: Doc) -> bool:
    new = _key_of(task, copy)
    if new and task.reader.choices_are_contexts:  # these are the input, so they may change
        return new.target == old.target and _same_right_choice(old, new)
    return repr(new) == repr(old)  # a NaN is unequal to itself


def _same_right_choice(old: AnswerKey, new: AnswerKey | None) -> bool:
    """Whether the right choice stays, and no two choices, such as "he" and "she", merge."""
    if new is None:
        return False
    return new.golds == old.golds and len(set(new.choices or ())) == len(set(old.choices or ()))


def _keeps_apart(inputs: Sequence[_Field], old: Doc, new: Doc) -> bool:
    """Whether the options that a question lists, such as "CO" and "Co", stay distinct."""

    def distinct(doc: Doc) -> int:
        return len({" ".join(text.split()) for field, text in _texts_of(doc) if field in inputs})

    return distinct(new) >= distinct(old)


def _is_reference(task: Task, sample: Sample, altered: Doc) -> bool:
    """Whether the altered field is a reference, and not one that steers the question."""
    if altered == sample.doc or (key := _key_of(task, altered)) is None:
        return False
    return key != sample.key or _question_of(task, altered) == _question_of(task, sample.doc)


def _input_fields(task: Task, doc: Doc) -> list[_Field]:
    """The task's `perturb_fields`, or else the fields that its question shows."""
    if named := task.config.perturb_fields:
        return [field for field in _fields_of(doc) if not set(named).isdisjoint(_names(field))]
    question = _question_of(task, doc) or ""
    return [field for field in _fields_of(doc) if _is_shown(task, doc, field, question)]


def _check_perturb_fields(task: Task, docs: Iterable[Doc]) -> None:
    if not task.config.perturb_fields:
        return
    known = {name for doc in docs for field in _fields_of(doc) for name in _names(field)}
    for name in task.config.perturb_fields:
        if name not in known:
            hint = did_you_mean(name, known) or f" Those with text are {', '.join(sorted(known))}."
            raise task.source.error("perturb_fields", f"no column {name!r} holds text.{hint}")


def _is_shown(task: Task, doc: Doc, field: _Field, question: str) -> bool:
    """Whether a letter changed in the field changes that letter of the question, and no other.

    This serves functions as well as templates, and leaves out a value that only steers them.
    """
    for mark in (_mark_start, _mark_end):
        marked = _question_of(task, _rewritten(doc, field, mark))
        if marked and marked != question and len(marked) == len(question):
            pairs = zip(marked.lower(), question.lower(), strict=False)
            if all(new in (old, _MARK) for new, old in pairs):
                return True
    return False


def _mark_start(text: str) -> str:
    return _SECOND_LETTER.sub(_MARK, text, count=1)


def _mark_end(text: str) -> str:
    return _mark_start(text[::-1])[::-1]


def _question_of(task: Task, doc: Doc) -> str | None:
    """The question's text, or None if an alteration has made the document unreadable."""
    try:
        if task.reader.choices_are_contexts:
            return "\n".join(task.answer_key(doc).choices or ())
        return task.question_text(doc)
    except UsageError:
        return None


def _texts_of(value: Any, field: _Field = ()) -> Iterator[tuple[_Field, str]]:
    value = _turns_in_text(value) or value
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts_of(item, (*field, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts_of(item, field)


def _fields_of(doc: Doc) -> list[_Field]:
    return list(dict.fromkeys(field for field, _ in _texts_of(doc)))


def _field_name(field: _Field) -> str:
    return ".".join(map(str, field))


def _rewritten(
    value: Any, field: _Field, change: Callable[[str], str], *, user_only: bool = False
) -> Any:
    """A copy in which `change` has been applied to each text of the field.

    With `user_only`, all of a conversation's turns but the user's stay as they are.
    """
    if turns := _turns_in_text(value):
        changed = _rewritten(turns, field, change, user_only=user_only)
        return value if changed == turns else json.dumps(changed, ensure_ascii=False, default=str)
    if isinstance(value, list):
        return [_rewritten(item, field, change, user_only=user_only) for item in value]
    if isinstance(value, Mapping) and field and field[0] in value:
        if user_only and str(value.get("role") or value.get("from")).lower() in _NOT_THE_USER:
            return value
        inner = _rewritten(value[field[0]], field[1:], change, user_only=user_only)
        return {**value, field[0]: inner}
    return change(value) if isinstance(value, str) and not field else value


def _turns_in_text(value: Any) -> list[Any] | None:
    """The conversation that a table's cell holds as text."""
    return read_list(value) if isinstance(value, str) and _TURNS_AS_TEXT.match(value) else None


def _names(field: _Field) -> list[str]:
    return [_field_name(field[:length]) for length in range(1, len(field) + 1)]
