"""The keys of task files and group files."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from lm_eval.config import Function, Section, one_or_many, setting
from lm_eval.config.functions import function_name
from lm_eval.core.corrections import CORRECTIONS, Corrections
from lm_eval.core.errors import did_you_mean

OutputType = Literal["generate_until", "multiple_choice", "loglikelihood", "loglikelihood_rolling"]
# A column's name, a template, a function of the document, or a literal.
TextSpec = str | int | Function | None
TargetSpec = str | int | list[Any] | Function | None
ChoiceSpec = str | list[Any] | dict[Any, Any] | Function | None
Member = str | dict[str, Any]
# Stands in a task's prompt for a turn that is known only once the episode has begun.
USER_OPENS = "(the simulated user speaks first)"


class About(Section):
    """What `ls tasks` and the catalogue say of a benchmark."""

    benchmark: str = Field(description="The benchmark's name, the same for its whole family.")
    purpose: str = Field(description="One line on what it measures.")
    source: str | None = setting(None, "The URL of its paper or data.")
    checked_on: Literal["real data", "a sample of real data", "made-up rows"] | None = setting(
        None, "What it has been run on."
    )


class MetricConfig(Section):
    """Keys other than these are the metric's arguments."""

    model_config = ConfigDict(extra="allow")

    metric: str | Function = Field(description="A metric's name, or a function.")
    aggregation: str | Function | None = setting(None, "Turns the documents' values into a score.")
    higher_is_better: bool | None = setting(None, "Default: the metric's own direction.")
    hf_evaluate: bool = setting(False, "Load it from the evaluate library.")

    @property
    def is_judged(self) -> bool:
        return self.metric == "llm_judge" or "rubric" in (self.model_extra or {})

    @property
    def names_a_function(self) -> bool:
        """As in `checks.py:is_polite`."""
        is_named = isinstance(self.metric, str) and not self.hf_evaluate
        return is_named and ".py:" in str(self.metric)

    @property
    def may_need_no_target(self) -> bool:
        is_own = callable(self.metric) or self.names_a_function or self.metric == "json_schema"
        return self.is_judged or is_own or bool({"text", "pattern"} & {*(self.model_extra or ())})


class FilterStep(Section):
    """Keys other than `function` are the filter's arguments."""

    model_config = ConfigDict(extra="allow")

    function: str | Function = Field(description="A filter's name, or a Filter class.")


class FilterPipeline(Section):
    name: str = setting("none", "Shown beside each metric.")
    filter: list[FilterStep] = Field(description="The steps, in order.")


class FewshotConfig(Section):
    """Where shots come from and how they look. What is unset follows the task."""

    sampler: Literal["default", "first_n"] | Function = setting(
        "default", "At random, the first rows, or by a subclass of ContextSampler."
    )
    split: str | None = setting(None, "The split that shots come from.")
    samples: list[dict[str, Any]] | Function | None = setting(
        None, "Documents to use in place of a split."
    )
    fewshot_indices: list[int] | None = setting(None, "Use only these rows of the pool.")
    process_docs: Function | None = setting(None, "Prepares the split of shots.")
    doc_to_text: TextSpec = setting(None, "A shot's question.")
    doc_to_target: TargetSpec = setting(None, "A shot's answer.")
    doc_to_choice: ChoiceSpec = setting(None, "A shot's choices.")
    gen_prefix: str | None = setting(None, "The opening words of a shot's answer.")
    target_delimiter: str | None = setting(None, "Between a shot's question and answer.")
    fewshot_delimiter: str | None = setting(None, "Between shots.")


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


class User(Section):
    """Who speaks when the model replies without a call: a script, or the model of --user."""

    turns: str | list[str] | Function | None = setting(
        None, "The user's further turns: a list, or a column, template or function that gives one."
    )
    prompt: str | Function | None = setting(None, "The instructions of a simulated user.")
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], one_or_many(str)] = setting(
        [], "Markers by which a simulated user ends the episode."
    )
    greeting: str | None = setting(None, "What the model has said before that user first speaks.")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "User":
        if (self.turns is None) == (self.prompt is None):
            raise ValueError("give either turns, for a script, or prompt, for a simulated user.")
        if self.prompt is None and (self.stop or self.greeting):
            raise ValueError("stop and greeting are for a simulated user, which needs prompt.")
        if self.prompt is not None and not self.stop:
            raise ValueError("a simulated user needs stop, the marker that ends the episode.")
        return self


class SandboxConfig(Section):
    """Where the model's shell commands run. Each text may be a template."""

    image: str | None = setting(None, "An image for --sandbox docker or podman. It needs bash.")
    workdir: str = setting("/work", "The folder in which each command starts.")
    files: dict[str, str] = setting({}, "By the path inside, a file or folder to copy there.")
    mounts: dict[str, str] = setting({}, "The same, but read-only and not copied.")
    env: dict[str, str] = setting({}, "Variables. None of the user's are passed on.")
    setup: str | None = setting(None, "A script that runs before the model's first command.")
    network: bool = setting(False, "Let commands reach all that this machine can reach.")
    memory_mb: int = setting(4096, "The memory of all its processes together.", ge=32)
    disk_mb: int = setting(4096, "The size of all its files together.", ge=1)
    processes: int = setting(1024, "Its processes and threads.", ge=16)


class Limits(Section):
    """An episode that reaches a limit ends there, and is scored as it stands."""

    steps: int = setting(50, "The model's replies in an episode.", ge=1)
    steps_per_turn: int | None = setting(None, "Its replies to one turn of the user's.", ge=1)
    errors: int | None = setting(None, "Its malformed or failed calls.", ge=1)
    tokens: int | None = setting(None, "The tokens that it writes in an episode.", ge=1)
    command_seconds: float = setting(60, "The time of one shell command.", gt=0)
    tool_seconds: float = setting(
        600,
        "Without a sandbox, the time for an environment to answer, or go unscored.",
        gt=0,
        le=1e6,
    )
    output_chars: int | None = setting(
        None, "A longer result of a tool loses its middle. Default: 10,000 for a shell.", ge=1
    )


class CorrectedValue(Section):
    """A value of this file that upstream has otherwise."""

    by: str = Field(description="The correction's name.")
    value: Any = Field(description="The value, exactly as the file has it, at any depth.")
    upstream: Any = Field(description="What takes its place when the correction is off.")

    @field_validator("by")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in CORRECTIONS:
            raise ValueError(f"there is no correction {name!r}.{did_you_mean(name, CORRECTIONS)}")
        return name


class TaskConfig(Section):
    # For each correction in `corrected`: the config with it switched, and the keys that changes.
    _switched: dict[str, tuple["TaskConfig", frozenset[str]]] = PrivateAttr({})
    # For a task that is written in Python: what to call in place of `Task`.
    _build_task: Callable[..., Any] | None = PrivateAttr(None)
    # Whether the run left the budget of tokens as the task has it.
    _has_own_budget: bool = PrivateAttr(False)

    task: str = Field(description="The name that --tasks takes.")
    task_alias: str | None = setting(None, "The name shown in tables.")
    tag: Annotated[list[str], one_or_many(str)] = setting(
        [], "Names that select it with other tasks."
    )
    about: About | None = setting(None, "What the catalogue says of it.")
    metadata: dict[str, Any] = setting({}, "`version`, and values for its functions.")

    dataset_path: str | None = setting(None, "A data set on the Hub, a folder, json or csv.")
    dataset_name: str | None = setting(None, "The data set's subset.")
    dataset_kwargs: dict[str, Any] | None = setting(None, "For load_dataset, such as data_files.")
    custom_dataset: Function | None = setting(None, "Returns the splits, by name.")
    training_split: str | None = setting(None, "Shots, unless a pool is named.")
    validation_split: str | None = setting(None, "Evaluated if there is no test_split.")
    test_split: str | None = setting(None, "The split to evaluate.")
    process_docs: Function | None = setting(None, "Takes a split and returns its documents.")

    output_type: OutputType = setting("generate_until", "What the model is asked for.")
    description: str | Function = setting("", "Text that opens the prompt.")
    doc_to_text: TextSpec = setting(None, "The question: a column, template or function.")
    doc_to_target: TargetSpec = setting(None, "The answer, or the right choice's index.")
    doc_to_choice: ChoiceSpec = setting(None, "The choices of a multiple_choice task.")
    doc_to_messages: str | Function | None = setting(
        None, "A column or function that gives a conversation, in place of doc_to_text."
    )
    doc_to_image: Any = setting(None, "A column, template or function, or a list, for images.")
    doc_to_audio: Any = setting(None, "A document's audio. No backend takes it.")
    doc_to_requests: Function | None = setting(None, "Gives a document's own mix of requests.")
    use_prompt: str | None = setting(None, "A PromptSource template, as promptsource:NAME.")
    gen_prefix: str | None = setting(None, "The opening words of the answer.")
    target_delimiter: str = setting(" ", "Between a question and its answer.")
    target_is_text: bool = setting(
        False, "Never read the target as a list or an index. Unset, text in the data stays text."
    )
    cut_middle: bool = setting(False, "A prompt that exceeds the window keeps both of its ends.")
    requires_chat: bool = setting(False, "Always send prompts as chats.")

    doc_to_tools: str | list[Any] | Function | None = setting(
        None, "The tools to offer. Without an environment, no call is carried out."
    )
    user: User | None = setting(None, "Further turns, from a script or a simulated user.")
    environment: Function | None = setting(
        None, "Makes a fresh object from a document, whose tools the model calls."
    )
    sandbox: SandboxConfig | Function | None = setting(
        None, "Gives the model a bash tool. A function gets the document and the engine's name."
    )
    limits: Limits = setting(Limits.model_construct(), "What ends an episode early.")

    num_fewshot: int | None = setting(None, "Worked examples in each prompt. 0 is final.", ge=0)
    fewshot_split: str | None = setting(None, "The split that shots come from.")
    fewshot_config: FewshotConfig = setting(
        FewshotConfig.model_construct(), "How shots are drawn and shown."
    )
    fewshot_delimiter: str = setting("\n\n", "Between shots, and the default stop.")
    exclude_own_shot: bool = setting(
        False, "Draw a spare shot for every document. Unset, only an own shot is replaced."
    )

    adaptation: Adaptation | None = setting(None, "HELM's sampling, shots, trials and choices.")
    perturb_fields: Annotated[list[str], one_or_many(str)] = setting(
        [], "The columns that --perturb changes. Default: those that doc_to_text reads."
    )

    generation_kwargs: dict[str, Any] | None = setting(
        None, "until, max_gen_toks, temperature and so on."
    )
    repeats: int = setting(1, "Replies to draw for each document.", ge=1)
    draws: Literal["each", "mean"] | None = setting(
        None, "Score every draw. A metric is then the first draw's (each), or their mean."
    )

    filter_list: list[FilterPipeline] | None = setting(
        None, "Ways to extract an answer from a reply."
    )
    metric_list: list[MetricConfig] | None = setting(None, "Default: those of the output_type.")
    process_results: Function | None = setting(None, "Scores a document, in place of metrics.")
    parallel_scoring: bool = setting(False, "Run process_results in several processes.")
    preflight: Function | None = setting(None, "Checks what scoring needs, before the model loads.")
    doc_to_caveat: Function | None = setting(None, "Gives a phrase to count a document under.")
    reply_to_caveat: Function | None = setting(None, "Gives a phrase to count a reply under.")
    reply_to_answer: Function | None = setting(
        None, "Gives the answer that a reply votes for, or None, where no filter extracts it."
    )
    known_bad_targets: list[int] = setting([], "Rows whose target is known to name no choice.")
    unsafe_code: bool = setting(False, "Scoring runs code that the model wrote.")

    main_metric: str | None = setting(None, "The score by which `compare` and `report` rank runs.")
    question_pool: str | None = setting(
        None, "Tasks with the same value ask the same questions, which `compare` counts once."
    )
    withhold_text: bool = setting(False, "Reports and uploads leave its questions and replies out.")

    corrected: list[CorrectedValue] = setting([], "Values that --match_upstream replaces.")

    should_decontaminate: bool = setting(False, "Set to false, `contamination` skips the task.")
    doc_to_decontamination_query: str | Function | None = setting(
        None, "The text that `contamination` looks for. Default: the question."
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, values: Any) -> Any:
        """`key: null` is how a file undoes what it includes."""
        if not isinstance(values, dict):
            return values
        return {k: v for k, v in values.items() if v is not None or k not in cls.model_fields}

    @field_validator("task", "task_alias", "dataset_name", mode="before")
    @classmethod
    def _numbers_are_names(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @model_validator(mode="after")
    def _episodes_are_generated_chats(self) -> "TaskConfig":
        if self.has_episodes and self.output_type != "generate_until":
            raise ValueError("a task with tools or a user has the output_type generate_until.")
        for key in ("gen_prefix", "doc_to_requests", "adaptation", "cut_middle"):
            if self.has_episodes and getattr(self, key):
                raise ValueError(f"a task with tools or a user can't have {key}.")
        if self.sandbox and not self.unsafe_code:
            raise ValueError("a sandbox runs the model's commands, so add unsafe_code: true.")
        return self

    @property
    def evaluated_split(self) -> str | None:
        return self.test_split or self.validation_split

    @property
    def has_episodes(self) -> bool:
        return self.doc_to_tools is not None or self.has_many_steps

    @property
    def has_many_steps(self) -> bool:
        return bool(self.user) or self.has_environment

    @property
    def has_environment(self) -> bool:
        return bool(self.environment or self.sandbox)

    @property
    def simulates_user(self) -> bool:
        return self.user is not None and self.user.prompt is not None

    @property
    def is_only_judged(self) -> bool:
        return bool(self.metric_list) and all(entry.is_judged for entry in self.metric_list or ())

    @property
    def needs_no_target(self) -> bool:
        if self.is_only_judged or self.doc_to_target is not None or not self.metric_list:
            return self.is_only_judged
        is_text = self.output_type == "generate_until"
        return is_text and all(entry.may_need_no_target for entry in self.metric_list)

    @property
    def missing_keys(self) -> dict[str, str]:
        """Each key that this task needs and lacks, with the reason."""
        is_rolling = self.output_type == "loglikelihood_rolling"
        has_other_opening = self.doc_to_messages or self.simulates_user
        needs = {
            "dataset_path": not self.custom_dataset,
            "test_split": not self.validation_split,
            "doc_to_text": not (is_rolling or self.use_prompt or has_other_opening),
            "doc_to_target": not (self.process_results or self.use_prompt or self.needs_no_target),
            "doc_to_choice": self.output_type == "multiple_choice" and not self.use_prompt,
        }
        reasons = {
            "test_split": "name the split to evaluate.",
            "doc_to_choice": "a multiple_choice task needs this key.",
        }
        return {
            key: reasons.get(key, "this key is required.")
            for key, needed in needs.items()
            if needed and getattr(self, key) is None
        }

    @property
    def corrections(self) -> Corrections:
        """A task's own key beats its metadata, which holds the run's switches."""
        keys = {name: getattr(self, name) for name in self.model_fields_set & CORRECTIONS.keys()}
        return Corrections.read({**self.metadata, **keys})

    @property
    def version(self) -> Any:
        return self.metadata.get("version", "Yaml")


class AggregateMetric(Section):
    metric: str = Field(description="A metric of the group's tasks.")
    filter_list: Annotated[list[str], one_or_many(str)] = setting(
        [], "Default: every filter found."
    )
    weight_by_size: bool = setting(True, "Weigh each task by its documents.")
    aggregation: str | Function = setting("mean", "A group's score is always a mean.")

    @field_validator("metric", mode="before", json_schema_input_type=str | Function)
    @classmethod
    def _functions_go_by_name(cls, value: Any) -> Any:
        return function_name(value) if callable(value) else value

    @field_validator("weight_by_size", mode="before")
    @classmethod
    def _truthy(cls, value: Any) -> Any:
        """One of upstream's files says `truez`."""
        return True if isinstance(value, str) and value.startswith("true") else value


class GroupConfig(Section):
    group: str = Field(description="The name that --tasks takes.")
    task: Annotated[list[Member], one_or_many(Member)] = Field(
        description="Its tasks, groups and tags."
    )
    group_alias: str | None = setting(None, "The name shown in tables.")
    aggregate_metric_list: Annotated[list[AggregateMetric], one_or_many(AggregateMetric)] = setting(
        [], "The scores to report for the whole group."
    )
    ranked_by: Literal["mean_win_rate", "mean_score"] | None = setting(
        None, "Makes it a suite, whose members each give one column: their first metric."
    )
    about: About | None = setting(None, "What the catalogue says of it.")
    metadata: dict[str, Any] | None = setting(None, "Holds its `version`.")

    @property
    def version(self) -> str:
        return str((self.metadata or {}).get("version", "N/A"))
