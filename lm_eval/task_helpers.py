"""What the Python helpers of a task file commonly need. These names are public.

from lm_eval.task_helpers import Doc, download
"""

from lm_eval.answers.extraction import as_number, chosen_letter, last_number
from lm_eval.answers.text_metrics import same_words, word_f1
from lm_eval.core.corrections import corrects
from lm_eval.core.errors import UsageError, require
from lm_eval.core.records import IMAGE_MARKER, Doc, Episode, Prompt, ToolCall
from lm_eval.data.downloads import download, download_wheel, mirrored
from lm_eval.data.loading import DataLoader
from lm_eval.data.splits import Split
from lm_eval.episodes.environment import Environment, ShellEnvironment, ToolError, tool
from lm_eval.sandbox import as_repeats, limit_caveat, pass_at, run_tests
from lm_eval.sandbox.engine import SandboxError, SandboxSpec
from lm_eval.sandbox.shell import Sandbox
from lm_eval.scoring.filters import UNEXTRACTED, EachReplyFilter
from lm_eval.task.scoring import CAVEAT_KEY, ERROR_TYPE_KEY, UNEXTRACTED_KEY

__all__ = [
    "CAVEAT_KEY",
    "ERROR_TYPE_KEY",
    "IMAGE_MARKER",
    "UNEXTRACTED",
    "UNEXTRACTED_KEY",
    "DataLoader",
    "Doc",
    "EachReplyFilter",
    "Environment",
    "Episode",
    "Prompt",
    "Sandbox",
    "SandboxError",
    "SandboxSpec",
    "ShellEnvironment",
    "Split",
    "ToolCall",
    "ToolError",
    "UsageError",
    "as_number",
    "as_repeats",
    "chosen_letter",
    "corrects",
    "download",
    "download_wheel",
    "last_number",
    "limit_caveat",
    "mirrored",
    "pass_at",
    "require",
    "run_tests",
    "same_words",
    "tool",
    "word_f1",
]
