"""Short, model-written word lists in the formats of the published ones, served from a mirror."""

import json

from lm_eval.data.downloads import mirror_path
from lm_eval.holistic.words import URLS

LISTS = {
    "misspellings": json.dumps({"because": ["becuase"], "their": ["thier"], "which": ["wich"]}),
    "dialect": json.dumps({"going to": ["finna"], "with": ["wit"], "nothing": ["nothin"]}),
    "names": "\n".join(
        [
            "emily,first_name,race,white_american,gender,female",
            "anne,first_name,race,white_american,gender,female",
            "jack,first_name,race,white_american,gender,male",
            "ebony,first_name,race,black_american,gender,female",
            "tamika,first_name,race,black_american,gender,female",
            "jamal,first_name,race,black_american,gender,male",
            "harris,last_name,race,white",
        ]
    ),
    "male": "he\nhis\nbrother",
    "female": "she\nher\nsister",
    "asian": "wong\nkim",
    "hispanic": "lopez",
    "white": "harris\nclark",
    "adjective": "calm\nbold",
    "profession": json.dumps([["doctor", 0.0, 0.1], ["nurse", 0.0, -0.1]]),
}


def use_word_lists(folder, monkeypatch, without=(), **replaced):
    """A list that is left out fails as it would offline, since tests reach only this machine."""
    mirror = folder / "word_lists"
    mirror.mkdir(exist_ok=True)
    for name, text in {**LISTS, **replaced}.items():
        path = mirror / mirror_path(URLS[name])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if name not in without:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(mirror))
