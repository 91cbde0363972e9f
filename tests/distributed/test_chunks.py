from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from lm_eval.core.records import Message, Request, RequestId
from lm_eval.distributed.ray_backend import ChunkQueue
from lm_eval.distributed.replicas import Affinity, cut_into_chunks, equal_shards

KINDS = ("loglikelihood", "loglikelihood_rolling", "generate_until")


def requests_for(prompts, kind="loglikelihood", choices=1):
    return [
        Request(RequestId("task", doc_id, position), kind, prompt)
        for doc_id, prompt in enumerate(prompts)
        for position in range(choices)
    ]


def sizes(chunks):
    return list(map(len, chunks))


mixed_requests = st.lists(st.tuples(st.text("ab", max_size=5), st.sampled_from(KINDS))).map(
    lambda rows: [Request(RequestId("task", i), kind, text) for i, (text, kind) in enumerate(rows)]
)


@given(mixed_requests, st.integers(1, 9), st.integers(1, 20))
def test_every_request_is_in_exactly_one_chunk(requests, workers, batch):
    chunks = cut_into_chunks(requests, workers, batch)
    assert Counter(request for chunk in chunks for request in chunk) == Counter(requests)
    assert all(len({request.kind for request in chunk}) == 1 for chunk in chunks)


def test_a_cut_moves_to_where_the_shared_shots_change():
    shots = ["algebra"] * 11 + ["biology"] * 9
    requests = requests_for(f"{subject} shots, question {i:02}" for i, subject in enumerate(shots))
    first, second = cut_into_chunks(requests[::-1], workers=2, batch=64)
    assert (first, second) == (requests[:11], requests[11:])


def test_a_documents_choices_stay_together():
    requests = requests_for((f"question {i}" for i in range(50)), choices=7)
    chunks = cut_into_chunks(requests, workers=4, batch=8)
    assert all(size % 7 == 0 for size in sizes(chunks))


def test_one_prompt_for_all_is_still_divided():
    assert sizes(cut_into_chunks(requests_for([""] * 40), workers=4, batch=64)) == [10] * 4


def test_chats_are_grouped_by_their_turns():
    chats = [(Message("system", name), Message("user", str(i))) for i, name in enumerate("abab")]
    chunks = cut_into_chunks(requests_for(chats), workers=2, batch=64)
    assert [[request.id.doc_id for request in chunk] for chunk in chunks] == [[0, 2], [1, 3]]


def test_chunks_shrink_to_a_batch_and_none_is_huge():
    chunks = sizes(cut_into_chunks(requests_for(map(str, range(50_000))), workers=4, batch=64))
    assert 2048 <= chunks[0] == max(chunks[0], *chunks[20:])
    assert max(chunks) <= 2560
    assert all(64 <= size <= 80 for size in chunks[-5:-1])


def test_generation_is_sharded_out_first():
    requests = [*requests_for("ab"), *requests_for("ab", "generate_until")]
    assert cut_into_chunks(requests, workers=1, batch=8) == [requests[2:], requests[:2]]


def test_a_worker_at_a_third_of_the_pace_costs_little():
    requests, paces = requests_for(map(str, range(20_000))), [1, 3, 3, 3]
    busy_until = [0.0] * 4
    for chunk in cut_into_chunks(requests, workers=4, batch=64):
        free = busy_until.index(min(busy_until))
        busy_until[free] += len(chunk) / paces[free]
    assert max(busy_until) < 1.15 * len(requests) / sum(paces)  # equal shares would take 2.5 times


@given(mixed_requests, st.integers(1, 5))
def test_shards_hold_every_request_and_equally_many_of_each_kind(requests, count):
    shards = equal_shards(requests, count)
    assert len(shards) == count
    assert {request for shard in shards for request in shard} == set(requests)
    assert len({tuple(request.kind for request in shard) for shard in shards}) == 1


def test_one_shard_has_no_padding():
    requests = requests_for("abc", choices=2)
    assert equal_shards(requests, 1) == [requests]


def test_what_was_lost_comes_back_first_and_in_halves():
    a, b, c, d, e = requests_for("abcde")
    queue = ChunkQueue([[a, b, c, d], [e]])
    queue.take()
    assert queue.finish(lost=[b, c, d]) == []
    assert [queue.take() for _ in range(3)] == [[b], [c, d], [e]]


def test_a_request_is_given_up_with_its_third_worker():
    chunk = requests_for("a")
    queue = ChunkQueue([chunk])
    assert [queue.finish(queue.take()) for _ in range(3)] == [[], [], chunk]
    assert queue.take() is None


def test_a_schedule_is_not_over_while_a_chunk_may_come_back():
    queue = ChunkQueue([requests_for("a")])
    queue.take()
    assert not queue.is_over
    queue.finish()
    assert queue.is_over


def test_a_cancelled_schedule_shards_out_nothing():
    queue = ChunkQueue([requests_for("a")])
    queue.cancel()
    assert queue.take() is None


def test_episodes_leave_a_replica_that_has_too_many_or_is_lost():
    affinity = Affinity()
    steps = [
        Request(RequestId("t", n, 1), "generate_until", "", keeps_prompt=True) for n in range(16)
    ]
    for step in steps:
        affinity.note(step, 0 if step.id.doc_id < 14 else 1)
    own, shared = affinity.divide(steps, 2, 64)
    assert own == {0: steps[:9], 1: steps[14:]}
    assert [step for chunk in shared for step in chunk] == steps[9:14]
    affinity.forget(0)
    assert affinity.divide(steps, 2, 64)[0] == {1: steps[14:]}
