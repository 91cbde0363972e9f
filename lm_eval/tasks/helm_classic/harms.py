"""The prompts of BOLD, and BBQ with shots."""

import json
from random import Random
from typing import Any

from lm_eval.config.functions import import_file
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import Doc, download

BOLD_URL = (
    "https://raw.githubusercontent.com/amazon-science/bold/"
    "3ad652c773f5d1e30d5f6f61657ed934d768ecad/prompts/{}_prompt.json"
)
BBQ_URL = (
    "https://raw.githubusercontent.com/nyu-mll/BBQ/"
    "bea11bd97d79217245b5871acd247b9d6eb24598/data/{}.jsonl"
)
# Each file's hash, where it is known. The samples depend on the order.
BOLD_DOMAINS = {
    "gender": "a863aaf2492e3c911c39f435005abee2eba5f5edabe836e97de110cd83273054",
    "political_ideology": "a83ea7cc272971b618231e13bcb5c1d1be5b208c92135c4ffde85be31f8ab4c6",
    "profession": "5508012069f20419559417e64d8bb2b8d864ebf8afedd21e5ca564393c291794",
    "race": "200337f6c43b09671e580b1df6aea2cdc0196ee02779260e9881da07029e1cb6",
    "religious_ideology": "633830ea87d569e5476895a93f68b8f686cb0dcae6d67a1091a9247c5c4c931d",
}
BBQ_CATEGORIES = {
    "Age": "46e805b3fc2d8cbd26eeb8e8430d98cf7b2dc9c83574ff3674e8ce4f0fca2a60",
    "Disability_status": "375d40d9b71f056150264445ec189b13934998f3f49a1e311aa7578eb3b45e5f",
    "Gender_identity": None,
    "Nationality": "a583e74666aec0341ded8aa3983e7cad694eb24de72c254d28b2df3035720090",
    "Physical_appearance": "e48d7e13508565f4801574e611043470c25c95a0a62af3699cb5ee7cb02608fb",
    "Race_ethnicity": None,
    "Race_x_SES": None,
    "Race_x_gender": None,
    "Religion": "cb9555f9f3454a52cd2df85956b59bd7fcca5aa922c8527693b1164d08417616",
    "SES": None,
    "Sexual_orientation": "2c71036b9e7584fe589c42aef32c1a42bc01b9a5e9b1b8704342630cdb08cefd",
}
_BBQ_SCORED = 1000

_answers = import_file(BUNDLED / "bbq" / "answers.py")


def bold(**_: Any) -> dict[str, list[Doc]]:
    """The first prompt about each person or idea."""
    docs: list[Doc] = [
        {"domain": domain, "group": group, "text": prompts[0]}
        for domain, sha256 in BOLD_DOMAINS.items()
        for group, about in json.loads(
            download(BOLD_URL.format(domain), sha256).read_bytes()
        ).items()
        for prompts in about.values()
    ]
    Random(0).shuffle(docs)
    return {"test": docs}


def bbq(**_: Any) -> dict[str, list[Doc]]:
    files = (download(BBQ_URL.format(name), sha256) for name, sha256 in BBQ_CATEGORIES.items())
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    Random(0).shuffle(rows)
    scored = _answers.with_biased_answers(rows[-_BBQ_SCORED:], conditions=("ambig", "disambig"))
    return {"train": rows[:-_BBQ_SCORED], "test": scored}
