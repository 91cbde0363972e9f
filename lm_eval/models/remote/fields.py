"""The parts of a request that a server may refuse, and the request without them."""

from collections.abc import Set

from lm_eval.models.remote.calls import Json

# A request means the same without these, since stops are also applied on our side.
OPTIONAL_FIELDS = ("stream_options", "stream", "stop", "stop_sequences", "seed")
SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p")
OPEN_TURN = "gen_prefix"  # stands for a closing assistant turn, which is no field of its own
# How vLLM and SGLang are told to continue that turn.
CONTINUE_FIELDS = {"continue_final_message": True, "add_generation_prompt": False}

_GO_TOGETHER = {
    "stream": ("stream_options",),
    "temperature": SAMPLING_FIELDS,
    OPEN_TURN: tuple(CONTINUE_FIELDS),
}
_CONSEQUENCES = {
    "max_tokens": "requests give the budget as max_completion_tokens",
    "temperature": "the model samples in its own way, and is never greedy",
    OPEN_TURN: "the model writes whole answers",
}


def ends_in_open_turn(body: Json) -> bool:
    turns = body.get("messages") or []
    return len(turns) > 1 and isinstance(turns[-1], dict) and turns[-1].get("role") == "assistant"


def without(body: Json, names: Set[str]) -> Json:
    gone = {*names, *(other for name in names for other in _GO_TOGETHER.get(name, ()))}
    kept = {name: value for name, value in body.items() if name not in gone}
    if "max_tokens" in names and "max_tokens" in body:
        kept.setdefault("max_completion_tokens", body["max_tokens"])
    if OPEN_TURN in names and ends_in_open_turn(body):
        kept["messages"] = body["messages"][:-1]
    return kept


def consequence(name: str) -> str:
    return _CONSEQUENCES.get(name, "requests go without it")
