"""Seeds that depend on the run and the request alone."""

import hashlib
import secrets
import sys

from lm_eval.core.records import RequestId


def drawn_seed() -> int:
    """For a call that names no seed. It follows `torch.manual_seed`, and differs each time."""
    torch = sys.modules.get("torch")
    return int(torch.randint(2**31, (), device="cpu")) if torch else secrets.randbits(31)


def request_seed(run_seed: int, request_id: RequestId) -> int:
    """A seed of 31 bits, which every API accepts."""
    digest = hashlib.sha256(repr((run_seed, *request_id)).encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1
