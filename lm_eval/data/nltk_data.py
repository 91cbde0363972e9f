"""NLTK and its sentence model, which scorers and generated tasks need."""

from functools import cache
from typing import Any

from lm_eval.core.errors import UsageError, require
from lm_eval.core.files import home
from lm_eval.data.downloads import mirrored


def find_sentence_model(*, extra: str) -> Any:
    """The `nltk` module, ready to split sentences. Goes online only if the model isn't on disk."""
    nltk = require("nltk", extra=extra)
    ours = home() / "nltk"
    for folder in (ours, mirrored("_nltk")):
        if folder and str(folder) not in nltk.data.path:
            nltk.data.path.insert(0, str(folder))
    try:
        nltk.data.find("tokenizers/punkt_tab/english/")
    except LookupError:
        if not nltk.download("punkt_tab", download_dir=str(ours), quiet=True):
            raise UsageError(
                "NLTK's punkt_tab data is not on disk and can't be downloaded. Go online once, "
                "or point NLTK_DATA at a folder that holds tokenizers/punkt_tab."
            ) from None
    return nltk


ready_nltk = cache(find_sentence_model)
