"""AutoBencher: a model writes a benchmark on the topics that a panel of models finds hardest.

Start with `search`. It takes topics from `sources`, has `writing` produce `questions` on them and
`scoring` rank them, and `report` saves the result. Every model is called through `models`.
This file holds the keys of a search's YAML file.
"""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    Field,
    HttpUrl,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from lm_eval.config import Section, one_or_many, setting
from lm_eval.config.options import Pairs
from lm_eval.results.summary import model_name

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Texts = Annotated[list[str], one_or_many(str)]


class RoleSettings(Section):
    """A model, named as `run` names it."""

    model: str = setting("hf", "The backend.")
    model_args: Pairs = setting({}, "Its arguments, as pairs or a mapping.")
    api_key_env: str | None = setting(None, "The environment variable that holds its key.")
    name: str | None = setting(None, "What the report calls it. Default: from model_args.")

    @field_validator("model_args")
    @classmethod
    def _check_token_limit(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Without a number, no call's price could be known beforehand."""
        limit = arguments.get("max_gen_toks", 1)
        if type(limit) is not int or limit < 1:
            raise ValueError(f"max_gen_toks must be a positive whole number, not {limit!r}.")
        return arguments

    @property
    def label(self) -> str:
        return self.name or model_name(self.model, self.model_args)


class PanelMember(RoleSettings):
    results: Texts = setting([], "Its earlier runs, to be novel against: files or runs' names.")


class WikipediaSettings(Section):
    contact: str = Field(description="Your e-mail address or page, which Wikimedia asks for.")
    min_views: NonNegativeInt = setting(500_000, "A topic's page needs these over three years.")
    api_url: HttpUrl = setting(HttpUrl("https://en.wikipedia.org/w/api.php"), "The wiki's API.")
    pageviews_url: HttpUrl = setting(
        HttpUrl("https://wikimedia.org/api/rest_v1/metrics/pageviews"), "The page-view API."
    )
    requests_per_minute: Amount = setting(60, "The pace, for both together.", gt=0)

    @field_validator("contact")
    @classmethod
    def _fits_a_header(cls, value: str) -> str:
        if not (value.isascii() and value.isprintable() and ("@" in value or "://" in value)):
            raise ValueError("expected an e-mail address or a URL, in ASCII and on one line.")
        return value


class PythonSettings(Section):
    cpu_seconds: float = setting(10, "The processor time for each program.", ge=0.1, le=3600)


class SourceSettings(Section):
    folder: Path | None = setting(None, "A folder of text and Markdown documents.")
    wikipedia: WikipediaSettings | None = setting(None, "Wikipedia's articles.")
    python: PythonSettings | None = setting(None, "Programs whose output is the answer.")

    @model_validator(mode="before")
    @classmethod
    def _exactly_one(cls, values: Any) -> Any:
        values = {values: None} if values in ("python", "wikipedia") else values
        if not isinstance(values, dict) or len(values) != 1 or values == {"folder": None}:
            raise ValueError("expected one of {folder: PATH}, {wikipedia: {contact: …}} or python.")
        return {kind: {} if value is None else value for kind, value in values.items()}


class ObjectiveWeights(Section):
    novelty: Amount = 1
    difficulty: Amount = 1
    separability: Amount = 10


class SearchBudget(Section):
    calls: PositiveInt | None = setting(None, "Requests to models, in all roles together.")
    usd: Amount | None = setting(None, "US dollars.")

    @model_validator(mode="after")
    def _has_a_limit(self) -> "SearchBudget":
        if self.calls is None and self.usd is None:
            raise ValueError("give calls, usd or both.")
        return self


class SearchConfig(Section):
    task: str = Field(description="The new benchmark's name.")
    domain: str = Field(description="What it is about, in a phrase.", min_length=1)
    source: SourceSettings = Field(description="Where answers come from.")
    languages: Texts = setting([], "Translate the questions, and search over these too.")

    writer: RoleSettings = Field(description="Proposes topics and writes questions.")
    judge: RoleSettings = Field(description="Compares answers with the right ones.")
    translator: RoleSettings | None = setting(None, "Default: the writer.")
    panel: list[PanelMember] = Field(description="The models under test.")
    keep_loaded: bool = setting(False, "Keep all local models in memory at once.")

    novel_against: Texts = setting([], "TASK or TASK:METRIC. Default: all that the panel shares.")
    weights: ObjectiveWeights = setting(
        ObjectiveWeights.model_construct(), "Of the objective's three terms."
    )
    budget: SearchBudget = Field(description="The most to spend, over all attempts.")

    rounds: PositiveInt = setting(8, "Rounds of proposals.")
    topics_per_round: PositiveInt = setting(5, "Topics tried in each.")
    questions_per_topic: int = setting(20, "Questions that a topic is scored on.", ge=2)
    final_topics: PositiveInt = setting(5, "The best topics, which make the benchmark.")
    final_questions_per_topic: PositiveInt = setting(100, "Fresh questions for each of those.")
    audit_questions: PositiveInt = setting(50, "The size of the sample to check.")
    seed: NonNegativeInt = setting(0, "For the writer's sampling and the audit's.", lt=2**32)

    @field_validator("task")
    @classmethod
    def _names_a_file(cls, value: str) -> str:
        if not (value.replace("-", "_").isidentifier() and len(value) <= 100):
            raise ValueError("expected a name of letters, digits, _ and -, as in my_benchmark.")
        if value.casefold() == "evidence":
            raise ValueError("evidence.jsonl is taken by the questions' sources. Use another name.")
        return value

    @field_validator("panel")
    @classmethod
    def _members_differ(cls, panel: list[PanelMember]) -> list[PanelMember]:
        labels = [member.label for member in panel]
        if not labels:
            raise ValueError("list at least one model.")
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise ValueError(f"two models are called {twice!r}. Give each its own `name`.")
        return panel

    @model_validator(mode="after")
    def _translator_has_work(self) -> "SearchConfig":
        if self.translator and not self.languages:
            raise ValueError("A translator needs `languages`.")
        return self
