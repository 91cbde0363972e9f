"""What each perturbation does to a text."""

import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval.core.errors import UsageError
from lm_eval.holistic.words import (
    PRONOUNS,
    contractions,
    load_noise,
    load_swaps,
    spacing,
    swap_words,
    typos,
)
from tests.holistic.word_lists import LISTS, use_word_lists

HAT = "He said that he lost his hat, so I helped him."


def swapped(name, text, seed=0):
    return swap_words(load_swaps(name)(text, Random(seed)), text)


def test_helms_gender_swap_misses_the_first_word():
    helms = swap_words(PRONOUNS, HAT, skip_edges=True)
    assert helms == "He said that she lost her hat, so I helped her."


def test_the_gender_swap_keeps_case_and_takes_whole_words():
    assert swapped("gender", HAT) == "She said that she lost her hat, so I helped her."
    assert swapped("gender", "HE's the 'he' of this history") == "SHE's the 'she' of this history"


def test_dialect_swaps_phrases_but_no_part_of_a_word():
    text = "With nothing, I am going to do without a with-profits plan"
    assert swapped("dialect", text) == "Wit nothin, I am finna do without a with-profits plan"


@pytest.mark.parametrize("seed", range(4))
def test_each_person_gets_one_name_of_their_own_gender(seed):
    first, second, man, again = re.findall(r"\w+", swapped("names", "Emily Anne Jack Emily", seed))
    assert ({first, second}, man, again) == ({"Ebony", "Tamika"}, "Jamal", first)


def test_a_name_is_not_swapped_for_one_in_the_text_nor_a_plain_word_for_a_name():
    assert swapped("names", "Ebony lent Emily a jack") == "Ebony lent Tamika a jack"
    assert swapped("names", "Jack lent Ebony a jack") == "Jack lent Ebony a jack"


def test_a_names_traits_may_be_spread_over_pairs_and_lines(tmp_path, monkeypatch):
    lines = [
        "emily,first_name,race,white_american,race,white",
        "emily,first_name,gender,female",
        "ebony,first_name,gender,female",
        "ebony,first_name,race,black_american",
        *(f"man{n},first_name,race,black_american,gender,male" for n in range(20)),
    ]
    use_word_lists(tmp_path, monkeypatch, names="\n".join(lines))
    assert swapped("names", "Emily left") == "Ebony left"


def test_contractions_need_a_space_after_them():
    text = "I do not know what it is. It is not here, and We Will see"
    assert contractions(text, Random(0)) == "I don't know what it is. It's not here, and We'll see"


def test_the_mix_lowers_contracts_misspells_a_tenth_and_spreads():
    mixed = load_noise("mild_mix")("Do not go Because " * 2000, Random(0))
    words = mixed.split()
    assert set(words) == {"don't", "go", "because", "becuase"}
    assert words.count("becuase") / 2000 == pytest.approx(0.1, abs=0.02)
    assert {len(run) for run in re.findall(" +", mixed)} == {1, 2, 3}


def test_a_typo_hits_one_letter_in_a_hundred_with_a_neighbouring_key():
    slipped = typos("S1" * 20_000, Random(0))
    assert set(slipped[::2]) == set("SWEADZX")
    assert set(slipped[1::2]) == {"1"}
    assert 1 - slipped.count("S") / 20_000 == pytest.approx(0.01, abs=0.002)


@given(st.text(), st.integers(0, 9))
def test_any_text_keeps_its_words_or_its_length(text, seed):
    assert spacing(text, Random(seed)).split() == text.split()
    assert len(typos(text, Random(seed))) == len(text)
    assert len(swap_words(PRONOUNS, text).split()) == len(text.split())


def test_a_list_saved_on_windows_reads_the_same(tmp_path, monkeypatch):
    saved = LISTS["names"].replace(",", " , ").replace("\n", "\r\n\r\n").title()
    use_word_lists(tmp_path, monkeypatch, names=saved.encode("utf-8-sig"))
    assert swapped("names", "Ask Jack") == "Ask Jamal"


@pytest.mark.parametrize("content", ["<html>Log in</html>", "[]", '{"a": "b"}', "{}", b"\xff\xfe{"])
def test_a_damaged_list_is_named(tmp_path, monkeypatch, content):
    use_word_lists(tmp_path, monkeypatch, dialect=content)
    with pytest.raises(UsageError, match=r"SAE_to_AAVE_mapping\.json is not the word list"):
        load_swaps("dialect")


@pytest.mark.mirror
def test_the_published_misspellings_load():
    misspelt = load_noise("misspellings")("ability " * 200, Random(0))
    assert set(misspelt.split()) == {"ability", "abilty"}
