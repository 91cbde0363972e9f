import yaml

from lm_eval.task_helpers import Doc, download

# The authors published the examples in their paper. This file holds the copy that upstream uses.
EXAMPLES_URL = (
    "https://raw.githubusercontent.com/EleutherAI/lm-evaluation-harness/"
    "17c8054c78414d93ee5a1ee690df9b4537bf9449/lm_eval/tasks/gsm8k/gsm8k-cot.yaml"
)


def worked_examples() -> list[Doc]:
    return list(yaml.safe_load(download(EXAMPLES_URL).read_bytes())["fewshot_config"]["samples"])
