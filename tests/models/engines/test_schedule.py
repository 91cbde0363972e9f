from hypothesis import given
from hypothesis import strategies as st

from lm_eval.inference.jobs import pack
from lm_eval.models.serving import WORTH_WAITING, PrefixSchedule

SHOTS, FIRST, SECOND = ([token] * WORTH_WAITING for token in (1, 2, 3))


def waves(sequences, most_running=100, most_new_tokens=10_000):
    schedule, started = (
        PrefixSchedule(list(map(pack, sequences)), most_running, most_new_tokens),
        [],
    )
    while not schedule.is_done:
        started.append(list(schedule.take()))
        assert started[-1], "stuck"
        for index in started[-1]:
            schedule.finish(index)
    return started


def test_choices_wait_for_their_question_and_questions_for_their_shots():
    sequences = [[*SHOTS, *question, choice] for question in (FIRST, SECOND) for choice in (7, 8)]
    assert waves(sequences) == [[0], [1, 2], [3]]


def test_a_short_shared_prefix_is_not_waited_for():
    assert waves([[1, 2, 4], [1, 2, 3]]) == [[1, 0]]


def test_sequences_that_each_add_a_token_do_not_wait_in_a_chain():
    assert waves([SHOTS + [5] * added for added in range(4)]) == [[0], [1, 2, 3]]


def test_a_prefix_is_used_before_others_can_evict_it():
    sequences = [[*FIRST, 7], [*SECOND, 7], [*FIRST, 8], [*SECOND, 8]]
    assert waves(sequences, most_new_tokens=WORTH_WAITING) == [[0], [2, 1], [3]]


def test_without_a_token_limit_nothing_waits():
    assert waves([[*SHOTS, 8], [*SHOTS, 7]], most_new_tokens=None) == [[1, 0]]


@given(
    st.lists(st.lists(st.sampled_from([SHOTS, FIRST, [4]]), min_size=1, max_size=4), max_size=20),
    st.integers(1, 5),
    st.sampled_from([None, 1, 100]),
)
def test_each_sequence_runs_once_within_the_limit(parts, most_running, most_new_tokens):
    sequences = [[token for part in sequence for token in part] for sequence in parts]
    started = waves(sequences, most_running, most_new_tokens)
    assert sorted(index for wave in started for index in wave) == list(range(len(sequences)))
    assert all(len(wave) <= most_running for wave in started)
