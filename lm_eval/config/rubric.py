"""The keys of a rubric file, and the scale of its verdicts. rubrics.yaml has the built-in ones."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from jinja2 import Environment, TemplateSyntaxError
from pydantic import AfterValidator, Field, PositiveInt, model_validator

from lm_eval.config import Function, Section, parse_settings, setting
from lm_eval.config.functions import resolve_functions
from lm_eval.config.loader import ConfigError, FileReader, Problem, Settings, Source, read_yaml
from lm_eval.config.options import is_rubric_file
from lm_eval.config.task import MetricConfig
from lm_eval.core.errors import UsageError, did_you_mean

BUILT_IN_RUBRICS = read_yaml(Path(__file__).with_name("rubrics.yaml")).values

_RANGE = re.compile(r"(\d{1,4}) ?- ?(\d{1,4})")
_NUMBER = re.compile(r"(-?\d{1,6}(?:\.\d+)?)(?: ?%| ?(?:/|out of) ?(\d{1,6}))?")
_ONE_WORD = re.compile(r"[\w./\\~:-]*", re.ASCII)
# What a judged entry of `metric_list` takes.
_ENTRY_KEYS = {
    "rubric": (object, "a rubric"),
    "per_turn": (bool, "true or false"),
    "times": (str, "the name of another metric"),
}
# YAML reads these words as booleans.
_BOOLEANS = {True: ("yes", "true"), False: ("no", "false")}


@dataclass(frozen=True, slots=True)
class Scale:
    """The verdicts that a judge may give, and the score of each."""

    steps: tuple[float, ...]  # in rising order
    words: Mapping[str, float]  # as they are shown; none for a scale of numbers
    is_range: bool = False  # numbers between the steps count too
    rescale: bool = False

    @classmethod
    def of(cls, written: Any, *, rescale: bool = False) -> "Scale":
        words: dict[str, float] = {}
        steps: Any = written
        if written == "yes_no":
            written = {"yes": 1, "no": 0}
        if isinstance(written, Mapping):
            words = {_word(word): value for word, value in written.items()}
            steps = list(words.values())
        elif span := isinstance(written, str) and _RANGE.fullmatch(written):
            steps = list(range(int(span[1]), int(span[2]) + 1))
        if not (isinstance(steps, list) and all(map(_is_number, steps)) and len(set(steps)) > 1):
            raise ValueError(
                "expected yes_no, a range such as 1-5, a list such as [0, 0.5, 1], or words with "
                f"their scores such as {{safe: 1, unsafe: 0}}, not {written!r:.80}."
            )
        return cls(tuple(sorted(set(map(float, steps)))), words, isinstance(written, str), rescale)

    @property
    def choices(self) -> list[str]:
        return list(self.words) or [f"{step:g}" for step in self.steps]

    @property
    def scores(self) -> list[float]:
        return list(map(self._scaled, self.steps))

    def __str__(self) -> str:
        if self.is_range:
            return f"a number from {self.steps[0]:g} to {self.steps[-1]:g}"
        return f"{', '.join(self.choices[:-1])} or {self.choices[-1]}"

    def score(self, verdict: Any) -> float | None:
        """None for a verdict that is not on the scale."""
        value = self._value(verdict)
        if value is None:
            return None
        is_within = self.is_range and self.steps[0] <= value <= self.steps[-1]
        return self._scaled(value) if is_within or value in self.steps else None

    def nearest(self, score: float) -> float:
        """The score of the closest step. One halfway between two stays as it is."""
        first, second = sorted(self.scores, key=lambda s: abs(s - score))[:2]
        return score if math.isclose(abs(first - score), abs(second - score)) else first

    def _value(self, verdict: Any) -> float | None:
        if not isinstance(verdict, str | bool):
            return float(verdict) if _is_number(verdict) else None
        text = str(verdict).strip().casefold()
        if self.words:
            names = next((names for names in _BOOLEANS.values() if text in names), ())
            known = {word.casefold(): float(value) for word, value in self.words.items()}
            return next((known[name] for name in (text, *names) if name in known), None)
        number = _NUMBER.fullmatch(text)
        # 4/10 is not a 4 on a scale that ends at 5.
        is_on_scale = number and float(number[2] or self.steps[-1]) == self.steps[-1]
        return float(number[1]) if number and is_on_scale else None

    def _scaled(self, value: float) -> float:
        low, high = self.steps[0], self.steps[-1]
        return (value - low) / (high - low) if self.rescale else value


def _checked_scale(written: Any) -> Any:
    Scale.of(written)
    return written


_Name = Annotated[str, Field(pattern=r"^\w+$")]
_Scale = Annotated[Any, AfterValidator(_checked_scale)]


class Download(Section):
    url: str = Field(description="Pinned to a commit.", pattern="^https?://")
    sha256: str | None = setting(None, "The file's hash.")


class Extra(Section):
    ask: str = Field(description="What the judge is to report.")
    scale: _Scale = Field(description="The values that it may take.")


class RubricConfig(Section):
    criteria: str | dict[_Name, str] | None = setting(None, "What to look for: one, or several.")
    scale: _Scale = setting("yes_no", "yes_no, 1-5, [0, 0.5, 1] or {safe: 1, unsafe: 0}.")
    rescale: bool = setting(False, "Map the scale onto 0 to 1.")
    reference: Literal["optional", "required", "hidden"] = setting(
        "optional", "Whether the judge sees the target."
    )
    context: Literal["optional", "required", "hidden"] | None = setting(
        None,
        "Whether it sees the retrieved context. Unset, it sees only a reply's own.",
    )
    empty_score: float | None = setting(None, "What a blank reply gets, with no call.")
    max_gen_toks: PositiveInt = setting(2048, "The judge's budget, its reasoning included.")
    template: str | Download | Function | None = setting(None, "A whole prompt, in place of ours.")
    system: str | Function | None = setting(None, "The judge's system message, as it stands.")
    slots: dict[Annotated[str, Field(min_length=1)], str | Function] = setting(
        {}, "Each marker in the template, with what replaces it."
    )
    parse: str | Function | None = setting(None, "A pattern or function that finds the verdict.")
    extras: dict[_Name, Extra] = setting({}, "Further values that the judge reports.")
    summarise: Function | None = setting(None, "Gives further scores, from all the verdicts.")

    @model_validator(mode="after")
    def _check_combinations(self) -> "RubricConfig":
        if not (self.criteria or self.template):
            raise ValueError("a rubric needs `criteria`, or a `template`.")
        if self.template and isinstance(self.criteria, str):
            raise ValueError("the template is the whole prompt, so put the criteria in it.")
        if self.slots and not self.template:
            raise ValueError("`slots` need a `template`.")
        if self.template and not (isinstance(self.template, str) or self.slots):
            raise ValueError("a template from a URL or a function needs `slots`.")
        if self.parse and not self.template:
            raise ValueError("`parse` needs a `template` that asks for that form of verdict.")
        if self.empty_score is not None and Scale.of(self.scale).score(self.empty_score) is None:
            raise ValueError(f"empty_score is {self.empty_score:g}, which is not on the scale.")
        if isinstance(self.parse, str):
            _check_pattern(self.parse, is_alone=not (self.extras or self.criteria))
        criteria = self.criteria.values() if isinstance(self.criteria, dict) else [self.criteria]
        for text in (*criteria, *(self.slots.values() or [self.template])):
            _check_template(text)
        return self


class NamedRubric(NamedTuple):
    name: str
    config: RubricConfig
    is_plain: bool = False  # its criteria are text as it stands, not a template


def read_rubric(written: Any, folder: Path, *, imports: bool = True) -> NamedRubric:
    """From a built-in's name, a sentence, a file's path or a mapping."""
    if isinstance(written, Mapping):
        return NamedRubric("own", parse_settings(RubricConfig, Settings(dict(written))))
    if not isinstance(written, str):
        raise UsageError(f"A rubric is a name, a sentence, a file or keys, not {written!r:.80}.")
    if is_rubric_file(written):
        path = (folder / Path(written).expanduser()).resolve()
        settings = FileReader().read(path)
        with settings.source.blame(()):
            values = resolve_functions(dict(settings.values), {}) if imports else settings.values
        config = parse_settings(RubricConfig, Settings(values, settings.source))
        return NamedRubric(re.sub(r"\W+", "_", path.stem), config)
    if written in BUILT_IN_RUBRICS:
        return NamedRubric(written, RubricConfig(**BUILT_IN_RUBRICS[written]))
    if _ONE_WORD.fullmatch(written.strip()):
        raise UsageError(
            f"Unknown rubric {written!r}.{did_you_mean(written, BUILT_IN_RUBRICS)} Give one of "
            f"{', '.join(BUILT_IN_RUBRICS)}, a question to answer with yes or no, or a YAML file."
        )
    return NamedRubric("sentence", RubricConfig.model_construct(criteria=written), is_plain=True)


def rubric_of_entry(
    entry: MetricConfig, source: Source, position: int, *, imports: bool = True
) -> NamedRubric | None:
    """None where it is left to the default, or to a function of each document."""
    given, key = entry.model_extra or {}, ("metric_list", position, "rubric")
    for name in given.keys() - set(_ENTRY_KEYS):
        is_inner = name in RubricConfig.model_fields
        hint = " It belongs under `rubric`." if is_inner else did_you_mean(name, _ENTRY_KEYS)
        raise source.error((*key[:2], name), f"a judged metric takes no such key.{hint}")
    for name, (kind, expected) in _ENTRY_KEYS.items():
        if name in given and not isinstance(given[name], kind):
            raise source.error((*key[:2], name), f"expected {expected}, not {given[name]!r:.80}.")
    written = given.get("rubric")
    if written is None or callable(written):
        return None
    return rubric_at(written, source, key, imports=imports)


def rubric_at(
    written: Any, source: Source, key: tuple[str | int, ...], *, imports: bool = True
) -> NamedRubric:
    """A rubric in a task file. Its mistakes are given their place in that file."""

    def placed(found: Problem) -> Problem:
        steps = found.key.split(".") if found.key else []
        return found if found.path else source.problem((*key, *steps), found.cause)

    file = source.file_of("metric_list")
    with source.blame(key):
        try:
            return read_rubric(written, file.parent if file else Path(), imports=imports)
        except ConfigError as error:
            raise ConfigError(map(placed, error.problems)) from error


def _word(written: Any) -> str:
    return _BOOLEANS[written][0] if isinstance(written, bool) else str(written).strip()


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _check_template(text: Any) -> None:
    try:
        Environment().parse(text if isinstance(text, str) else "")
    except TemplateSyntaxError as error:
        raise ValueError(f"{text!r:.80} is not a valid template: {error}") from error


def _check_pattern(pattern: str, *, is_alone: bool) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"`parse` is not a regular expression: {error}.") from error
    if groups != 1 or not is_alone:
        raise ValueError(
            "a pattern in `parse` has one group, and finds one value; or use !function."
        )
