"""Upstream's defects, each with its correction. `--match_upstream` turns them all off.

A row's name is also its switch: a model argument for a model's row, and `--metadata` for a task's.
Whatever meets a document on which a row makes a difference, be the row on or off, gives the row's
name as one of that document's caveats.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from lm_eval.core.errors import UsageError

MATCH_UPSTREAM = "match_upstream"
# What a row changes: the model's replies, what a task asks, or how a task scores.
Scope = Literal["model", "prompt", "task"]


class Correction(NamedTuple):
    scope: Scope
    upstream: str
    here: str
    opposite: str | None = None  # an option that turns the row off by being true


CORRECTIONS: Mapping[str, Correction] = {
    "keep_output_head": Correction(
        "model",
        "Loading overwrites an output layer that the checkpoint keeps apart from its embedding.",
        "The checkpoint's own output layer is used.",
    ),
    "float32_scores": Correction(
        "model",
        "Log-probabilities and their sums are rounded to the model's half precision.",
        "Log-softmax and sums are in float32.",
    ),
    "exact_boundary": Correction(
        "model",
        "A token that spans the join of context and continuation leaves part of it unscored.",
        "The two sides are then encoded apart.",
    ),
    "task_generation_settings": Correction(
        "model",
        "A checkpoint's generation config applies even to greedy tasks, and beats their budget.",
        "The task's settings decide. One that samples with no temperature takes the checkpoint's.",
        opposite="use_generation_config",
    ),
    "no_hidden_top_k": Correction(
        "model",
        "Sampling keeps only the 50 likeliest tokens, though nobody asked for `top_k`.",
        "Sampling draws from all tokens.",
    ),
    "seq2seq_budget": Correction(
        "model",
        "A seq2seq model may write as many tokens beyond its budget as its prompt has.",
        "It has the task's budget.",
    ),
    "one_bos": Correction(
        "model",
        "`sglang` omits the BOS, a prompt with images may get two, and Megatron scores it.",
        "A model whose tokenizer adds a BOS gets one, which is not scored.",
    ),
    "no_empty_choice": Correction(
        "model",
        "On engines and APIs, an empty continuation has probability 1 and beats every choice.",
        "Its document is unscored, as on `hf`.",
    ),
    "keep_system_turn": Correction(
        "model",
        "If the chat template refuses a system turn, the instruction and description are dropped.",
        "They open the first user turn.",
    ),
    "template_thinking": Correction(
        "model",
        "`vllm` sets `enable_thinking=None`, which some chat templates read as false.",
        "The template's own default applies.",
    ),
    "find_reasoning": Correction(
        "model",
        "Without `think_end_token`, reasoning is scored as the answer.",
        "Reasoning is set aside where the chat template or the reply shows it.",
    ),
    "strict_reasoning": Correction(
        "model",
        "Stops apply inside reasoning, and reasoning that never ends is scored as the answer.",
        "Stops apply only to the answer, and unfinished reasoning has none.",
    ),
    "served_window": Correction(
        "model",
        "A completions API is assumed to have a window of 2,048 tokens, and prompts are cut to it.",
        "Prompts are cut only to `max_length`. One that the server can't hold is unscored.",
    ),
    "continue_prefix": Correction(
        "model",
        "A chat server is sent `gen_prefix` as a closed turn, and its fresh answer is misread.",
        "The server is told to continue the turn. If it can't, the model writes a whole answer.",
    ),
    "room_to_reason": Correction(
        "model",
        "Reasoning uses up a budget under 8,192 tokens, which was meant for the answer.",
        "The model is asked again with room to reason. Where it can't be, the reply is unscored.",
    ),
    "chat_prompts": Correction(
        "model",
        "A chat API needs `--apply_chat_template`.",
        "It gets a chat anyway: a system message, and a turn for each shot.",
    ),
    "fair_ties": Correction(
        "task",
        "A tie between choices is won by the first.",
        "Tied choices share the credit. Where a metric needs one, it is drawn at random.",
    ),
    "exclude_own_shot": Correction(
        "prompt",
        "A document can be its own shot when the pool is the evaluated split.",
        "Another row takes its place, if there is one.",
    ),
    "listed_shots": Correction(
        "prompt",
        "`fewshot_indices` is accepted and ignored, so shots come from the whole pool.",
        "They come from the listed rows.",
    ),
    "single_space": Correction(
        "prompt",
        "After a question that ends in a space, each choice is scored with a second space.",
        "It has one, unless shots show the two.",
    ),
    "csv_as_written": Correction(
        "prompt",
        "`dataset_path: csv` makes `7` of `007`, `18.0` of `18` and null of `NA` or `None`.",
        "A column that the task only shows or compares keeps its text.",
    ),
    "json_as_written": Correction(
        "prompt",
        "`dataset_path: json` adds `00:00:00` to `2024-03-01`, and makes `3.0` of 3 beside 2.5.",
        "A column that the task only shows or compares keeps its text.",
    ),
    "needs_target": Correction(
        "task",
        "A document whose target is missing, or names none of the choices, counts as wrong.",
        "It is unscored, unless the task lists it under `known_bad_targets`.",
    ),
    "target_is_text": Correction(
        "task",
        "A target that the data holds as text, such as `[4, 7]`, becomes a list of alternatives.",
        "It stays text.",
    ),
    "no_empty_match": Correction(
        "task",
        "If `exact_match` ignores all of a reference, such as `---`, an empty reply matches it.",
        "Such a reference must be given as it is written.",
    ),
    "unspaced_words": Correction(
        "task",
        "BLEU and TER take a sentence of Chinese, Japanese or Thai for one word.",
        "Each character is a word.",
    ),
    "no_stop_in_answer": Correction(
        "prompt",
        "BBH, DROP, NQ, TriviaQA and `humaneval_instruct` stop inside answers, as in `12.5`.",
        "They stop later, and find the answer's end themselves.",
    ),
    "last_character": Correction(
        "task",
        "BBH, GPQA and `gsm8k_cot` drop the last character of the answer, whatever it is.",
        "Only a full stop is dropped.",
    ),
    "gsm8k_numbers": Correction(
        "task",
        "In GSM8K and MGSM, `flexible-extract` misreads `1250.00`, `4{,}200` and trailing dots.",
        "It reads the last number by value.",
    ),
    "mgsm_answers": Correction(
        "task",
        "MGSM takes `1.8` and `-18` for `18`, and misses answers that are worded as its shots are.",
        "Points and signs count, and the Bengali, German and Japanese wordings are read.",
    ),
    "mgsm_whole_steps": Correction(
        "prompt",
        "MGSM's Chinese and Japanese shots lose a character, and its Russian label loses a space.",
        "They are whole.",
    ),
    "math_last_answer": Correction(
        "task",
        "`hendrycks_math` misses a boxed or last-stated answer, and in AIME `042` is not `42`.",
        "The last box or stated answer is scored.",
    ),
    "minerva_answers": Correction(
        "task",
        "Minerva's rule misses an answer with no sign-off, and `math-verify` equates small values.",
        "The answer is read, and 2⁻⁶⁰ is not 2⁻⁶¹.",
    ),
    "agieval_whole_answer": Correction(
        "task",
        "AGIEval's fill-in tasks read the reference `-6` as `6`, and `1/2` as `2`.",
        "The whole reference is compared.",
    ),
    "bbh_whole_answer": Correction(
        "task",
        "Generative BBH misreads answers after a space, and some numbers, words and brackets.",
        "They are read whole.",
    ),
    "bbq_lowest_bias": Correction(
        "task",
        "BBQ's bias score is 0 when no answer is biased.",
        "It is −1, as in the paper.",
    ),
    "drop_real_examples": Correction(
        "prompt",
        "DROP's shots show field names in place of answers.",
        "They show answers.",
    ),
    "drop_several_spans": Correction(
        "task",
        "In DROP, no reply can match an answer of several spans.",
        "A reply may list them.",
    ),
    "gpqa_keep_brackets": Correction(
        "prompt",
        "`leaderboard_gpqa` deletes bracketed text from its options.",
        "The options stay whole.",
    ),
    "humaneval_whole_code": Correction(
        "task",
        "`humaneval_instruct` finds no code in a reply that opens its own code block.",
        "That block runs.",
    ),
    "ifeval_count_symbols": Correction(
        "task",
        "IFEval counts a random letter in place of `#` or `!`.",
        "It counts the symbol.",
    ),
    "ifeval_less_than": Correction(
        "task",
        "IFEval in Spanish and Catalan accepts five where the prompt asks for less than five.",
        "The count must be below the bound, as in English.",
    ),
    "logiqa_as_written": Correction(
        "prompt",
        "LogiQA's options lose their own letters, which some answers refer to, and `2.5` is split.",
        "Options keep the order of their letters, and numbers stay whole.",
    ),
    "longbench_both_ends": Correction(
        "prompt",
        "A LongBench prompt that exceeds the window loses its start, and so its instruction.",
        "It loses its middle, as in the authors' code.",
    ),
    "longbench_one_instruction": Correction(
        "prompt",
        "LongBench adds instructions to rows that hold them, and three tasks lose their last cue.",
        "The prompts are the authors'.",
    ),
    "mathqa_whole_options": Correction(
        "prompt",
        "MathQA cuts the option `1 , 000` to `1`, and keeps the second label of `a ) a ) 2`.",
        "The options stay whole, and have no label.",
    ),
    "mbpp_whole_code": Correction(
        "task",
        "`mbpp_instruct` loses the first word of a program, or all of one in its own code block.",
        "The whole program runs.",
    ),
    "mbpp_setup_code": Correction(
        "task",
        "MBPP's tests run without their set-up code.",
        "It runs before them.",
    ),
    "evalplus_tests": Correction(
        "task",
        "MBPP+ runs none of its added tests, and HumanEval+ lacks some and can't pass problem 32.",
        "Programs are tested as EvalPlus tests them.",
    ),
    "mmlu_pro_letters": Correction(
        "task",
        "`mmlu_pro` takes the capital after the first `answer is`, and misses `Answer: C`.",
        "It takes the last letter that the reply states.",
    ),
    "multirc_true_labels": Correction(
        "task",
        "MultiRC has yes and no swapped.",
        "A right answer is labelled yes.",
    ),
    "squad_unanswerable": Correction(
        "task",
        "SQuAD 2.0 marks the reply `unanswerable` wrong, though its shots teach it.",
        "That reply abstains.",
    ),
    "wsc_marked_pronoun": Correction(
        "prompt",
        "WSC writes the pronoun over another word where a row's index is off, as in `*it*e it`.",
        "The pronoun itself is marked.",
    ),
    "xcopa_whole_premise": Correction(
        "prompt",
        "XCOPA's Tamil and Thai premises have no full stop, and lose their last character instead.",
        "Only a full stop is dropped.",
    ),
    "xnli_arabic_no": Correction(
        "prompt",
        "XNLI's Arabic word for “no” means “number”.",
        "It means “no”.",
    ),
}

MODEL_SWITCHES = frozenset(
    {MATCH_UPSTREAM}
    | {name for name, row in CORRECTIONS.items() if row.scope == "model"}
    | {row.opposite for row in CORRECTIONS.values() if row.opposite}
)


class TouchedChat(str):
    """A chat's text, with the rows that made a difference when it was rendered."""

    rows: tuple[str, ...]

    @classmethod
    def by(cls, row: str, text: str) -> "TouchedChat":
        touched = cls(text)
        touched.rows = (*getattr(text, "rows", ()), row)
        return touched


@dataclass(frozen=True, slots=True)
class Corrections:
    """Which rows are on."""

    match_upstream: bool = False
    overrides: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def read(cls, settings: Mapping[str, Any]) -> "Corrections":
        """From a model's arguments or a task's metadata."""
        overrides = {}
        for name, row in CORRECTIONS.items():
            if (value := _switch(settings, name)) is not None:
                overrides[name] = value
            elif row.opposite and (value := _switch(settings, row.opposite)) is not None:
                overrides[name] = not value
        return cls(bool(_switch(settings, MATCH_UPSTREAM)), overrides)

    @classmethod
    def take_from(cls, arguments: dict[str, Any]) -> "Corrections":
        """Read a backend's arguments, and remove those that were read."""
        corrections = cls.read(arguments)
        opposites = (row.opposite for row in CORRECTIONS.values() if row.opposite)
        for name in (MATCH_UPSTREAM, *CORRECTIONS, *opposites):
            arguments.pop(name, None)
        return corrections

    def on(self, name: str) -> bool:
        if name not in CORRECTIONS:
            raise KeyError(name)
        return self.overrides.get(name, not self.match_upstream)

    def asked_for(self, name: str) -> bool:
        """Whether the row was turned on by its own switch."""
        return self.overrides.get(name, False)

    def names(self, *scopes: Scope) -> list[str]:
        """The rows that are on, of these scopes or of all."""
        within = (name for name, row in CORRECTIONS.items() if not scopes or row.scope in scopes)
        return list(filter(self.on, within))


def corrects(name: str, metadata: Mapping[str, Any]) -> bool:
    """For a task's helper functions."""
    return Corrections.read(metadata).on(name)


def corrections_of(model: object) -> Corrections | None:
    """A backend's class that has `corrections` takes their switches as arguments."""
    corrections = getattr(model, "corrections", None)
    return corrections if isinstance(corrections, Corrections) else None


def _switch(settings: Mapping[str, Any], name: str) -> bool | None:
    value = settings.get(name)
    if value not in (None, True, False):
        raise UsageError(f"{name} must be true or false, not {value!r}.")
    return None if value is None else bool(value)
