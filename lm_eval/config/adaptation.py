"""HELM's ways of putting a task to a model, as task settings."""

from typing import Annotated, Literal

from pydantic import model_validator

from lm_eval.config.schema import Section, one_or_many, setting


class Adaptation(Section):
    """With this section, all documents share their shots, and drop those that don't fit."""

    max_documents: int | None = setting(None, "Evaluate HELM's seeded sample of this size.", ge=1)
    pooled_splits: Annotated[list[str], one_or_many(str)] = setting(
        [], "The splits that the sample is drawn from, in order. Only the evaluated one is scored."
    )
    trials: int = setting(1, "Times to ask each document, each with other shots.", ge=1)
    multiple_choice: Literal["joint", "separate", "calibrated"] | None = setting(
        None, "Ask for a letter, or score each choice per token, or against a blank question."
    )
    chat_instruction: str = setting("", "A line on the answer's form, for chat models only.")
    chat_until: list[str] | None = setting(None, "A chat's stops, in place of the task's.")

    @model_validator(mode="after")
    def _pools_for_a_sample(self) -> "Adaptation":
        if self.pooled_splits and not self.max_documents:
            raise ValueError("pooled_splits is where a sample is drawn from, so set max_documents.")
        if len(set(self.pooled_splits)) < len(self.pooled_splits):
            raise ValueError("pooled_splits names a split twice.")
        return self
