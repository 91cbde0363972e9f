"""Gathered into messages.py."""

INFO: dict[str, str] = {
    "newest_run_used": "Using the newest of {runs} runs {where}: {path}",
}
WARNINGS: dict[str, str] = {
    "run_not_listed": "The results are saved, but `ls runs` won't list them: {error}",
}
