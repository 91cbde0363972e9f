"""Gathered into messages.py."""

INFO: dict[str, str] = {}
WARNINGS: dict[str, str] = {
    # Workers and ranks.
    "waiting_for_rank": (
        "Waiting for rank {rank}. Every rank must start the same evaluation. To evaluate in one "
        "rank alone, pass workers=1 (--workers 1)"
    ),
    "worker_lost": "{loss} What it had not answered is asked again",
    "worker_waiting_for_room": (
        "A worker is waiting for room in the cluster; `ray status` shows why"
    ),
}
