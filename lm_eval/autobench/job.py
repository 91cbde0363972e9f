"""From a search's file to its folder. All that can be checked is, before any model is asked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lm_eval.autobench.cast import open_cast
from lm_eval.autobench.earlier import read_earlier
from lm_eval.autobench.notebook import STATE_FOLDER, Notebook, open_notebook
from lm_eval.autobench.search import Search
from lm_eval.autobench.sources.base import Source
from lm_eval.autobench.sources.folder import Folder
from lm_eval.autobench.sources.programs import Programs
from lm_eval.autobench.sources.wikipedia import Wikipedia
from lm_eval.config import loader as problems
from lm_eval.config.autobench import SearchConfig
from lm_eval.config.run import RunConfig
from lm_eval.sandbox import check_sandbox, unconfined_allowed

log = logging.getLogger(__name__)


@contextmanager
def open_search(
    config: SearchConfig, written: problems.Source, folder: Path, run: RunConfig
) -> Iterator[Search]:
    """Nothing is loaded, fetched or spent until the search is run."""
    earlier = read_earlier(config, written)
    with unconfined_allowed(run.no_sandbox), open_notebook(folder) as notebook:
        source = _open_source(config, written, notebook)
        journal = folder / STATE_FOLDER / "replies.sqlite"
        with open_cast(config, written, notebook, journal, run) as cast:
            if earlier.left_out and config.weights.novelty:
                log.info("Novelty is left out: %s.", earlier.left_out)
            yield Search(config, cast, source, earlier, notebook)


def _open_source(config: SearchConfig, written: problems.Source, notebook: Notebook) -> Source:
    settings = config.source
    if settings.wikipedia:
        return Wikipedia(settings.wikipedia, notebook)
    if settings.python:
        check_sandbox()
        return Programs(settings.python, notebook)
    file = written.file_of("source")
    path = (file.parent if file else Path()) / (settings.folder or Path()).expanduser()
    with written.blame(("source", "folder")):
        return Folder(path, config.seed)
