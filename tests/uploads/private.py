"""What must never be in an upload."""

from lm_eval.results.write import sha256

KEY = "sk-made-up-0123456789"
PRIVATE_ROWS = [{"q": f"unseen question {i}", "a": f"unseen answer {i}"} for i in range(4)]


def leaks(sent):
    text = sent.decode("latin-1") if isinstance(sent, bytes) else sent
    return [part for part in (KEY, "unseen", sha256("unseen answer 0")) if part in text]


def contents(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
