from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval.answers.extraction import numbers_in
from lm_eval.answers.mathematics import stated_answer
from lm_eval.api.registry import get_metric
from lm_eval.core.errors import IncompleteRunError, UsageError
from lm_eval.scoring.filters import LastNumberFilter
from lm_eval.scoring.metrics import METRICS, known_metric
from tests.support import ask, write_task


def grade(name, reference, reply, **arguments):
    return get_metric(name)([reference], [reply], **arguments)


@pytest.mark.parametrize(
    ("name", "reference", "reply", "expected"),
    [
        ("quasi_exact_match", "The U.S.A.", "usa", 1),
        ("quasi_exact_match", "well-known", "well known", 0),
        ("quasi_exact_match", "A", "the", 1),  # HELM's flaw, kept for its numbers
        ("quasi_exact_match", "A", "", 0),
        ("prefix_exact_match", "Yes", " Yes, it is", 1),
        ("prefix_exact_match", "Yes", "yes", 0),
        ("quasi_prefix_exact_match", "Yes.", "yes, it is", 1),
        ("quasi_prefix_exact_match", "Yes", "oh yes", 0),
        ("word_set_f1", "the cat sat on the mat", "cat cat sat down", 0.571429),
        ("word_set_f1", "the", "the", 0),
        ("token_f1", "the cat sat on the mat", "cat cat sat down", 0.5),
        ("token_f1", "A", "a.", 1),
        ("token_f1", "A", "the", 0),
        ("rouge1", "the cats sat", "a cat sat", 2 / 3),
        ("rouge2", "the cats sat", "a cat sat", 1 / 2),
        ("rougeL", "x y z w", "y x z w", 3 / 4),
    ],
)
def test_check_values(name, reference, reply, expected):
    assert grade(name, reference, reply) == pytest.approx(expected, abs=1e-6)


@pytest.mark.mirror
def test_bleu_4_is_helms():
    reference = "the cat sat on the red mat"
    assert grade("bleu_4", reference, "the cat sat on the mat") == pytest.approx(0.564321, abs=1e-6)
    assert grade("bleu_4", reference, "the cat") == 0


@pytest.mark.parametrize(
    ("reference", "reply", "expected"),
    [
        ("The U.S.A.", " **usa**", 1),
        ("well-known", "Well known.", 1),
        ("Café", "“cafe\u0301”", 1),
        ("1,200", "1200.", 1),
        ("A", "(a)", 1),
        ("東京", "東京。", 1),
        ("A", "the", 0),
        ("Vitamin A", "vitamin", 0),
        ("3.5", "35", 0),
        (".5", "5", 0),
        ("-5", "5", 0),
        ("1/2", "12", 0),
        ("C++", "C", 0),
        ("C#", "C", 0),
        ("007", "7", 0),
        ("?", "!", 0),
    ],
)
def test_a_normalized_match_forgives_form_but_not_meaning(reference, reply, expected):
    assert grade("normalized_match", reference, reply) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It costs $1,234.50.", ["1234.5"]),
        ("1.234,5 or 0,125 or 1,5 or 1.000.000", ["1234.5", "0.125", "1.5", "1000000"]),
        ("pages 10-15, or −3, or -$4", ["10", "15", "-3", "-4"]),
        ("3/4 is .75, or 7.5e-1", ["0.75"] * 3),
        ("1/0", ["1", "0"]),
        ("9" * 5000, []),
        (r"\boxed{4{,}200}, 4,\!200, 4\,200 or 4" + "\u202f200", ["4200"] * 4),
        ("1,2,3,4 or (5,6) or 1,00,000 or ১৮", ["1", "2", "3", "4", "5", "6", "100000", "18"]),
        (r"−6, –6, -\$6, $-6, -€6, x = - 6, $-\,6$, -**6**, \approx-6", ["-6"] * 9),
        ("- 6", ["-6"]),
        ("3–4, 3 - 4, 3 − 4, $3-$4, 3%-4%", ["3", "4"] * 5),
        ("Items:\n- 6 eggs\nTotal — 6, or—6", ["6"] * 3),
        (r"\frac{3}{4}, \dfrac34, \frac{1.5}{2}, ¾, \frac{3}{2^2}", ["0.75"] * 5),
        (r"-\frac{3}{2}, \frac{-3}{2}, -1\frac{1}{2}, -1½, -1 1/2", ["-1.5"] * 5),
        (r"10^3, 10^{3}, 10³, 0.1 \times 10^{4}, 1e4/10, \sqrt{10^6}", ["1000"] * 6),
        (r"2^{-2}, 2⁻², 25 × 10^-2", ["0.25"] * 3),
        (r"90^\circ, 90^{\circ}, 90\text{ cm}^2, x_1 = 90, 90^{\text{th}}", ["90"] * 5),
        (r"\frac{x}{2}, \frac{1}{0}, 2^n, \sqrt{-4}, 9^{9^{9}}", []),
    ],
)
def test_numbers_are_read_as_people_write_them(text, expected):
    assert numbers_in(text) == list(map(Fraction, expected))


@pytest.mark.parametrize(
    ("metric", "reference", "reply", "expected"),
    [
        ("numeric_match", "0.75", r"\frac{3}{4}", 1),
        ("numeric_match", r"\frac{1}{4}", r"\frac{3}{4}", 0),
        ("numeric_match", r"2\sqrt{3}", r"\sqrt{12}", 1),
        ("numeric_match", r"\frac{\pi}{2}", "2", 0),
        ("numeric_match", "200", r"\boxed{4{,}200}", 0),
        ("numeric_match", "7", "–7", 0),
        ("normalized_match", "$5", "-$5", 0),
        ("normalized_match", "$-5", "−$5", 1),
        ("normalized_match", "7", "–7", 0),
        ("normalized_match", "10-15", "10–15", 1),
        ("normalized_match", "A, C", "C", 0),
        ("normalized_match", "A C", "C", 0),
        ("normalized_match", "A. Paris", "Paris", 0),
        ("normalized_match", "A, C", "a,c", 1),
        ("normalized_match", "A cat", "cat", 1),
        ("token_f1", "A, C", "C", 2 / 3),
        ("token_f1", "5", "-5", 0),
        ("token_f1", "长江", "是长江。", 0.8),
        ("token_f1", "แมว", "แมวดำ", 0.75),
        ("word_set_f1", "长江", "是长江", 0.8),
        ("rouge1", "长江", "是长江", 0.8),
        ("rougeL", "Город Москва", "москва", 2 / 3),
    ],
)
def test_signs_labels_and_scripts_are_read(metric, reference, reply, expected):
    assert grade(metric, reference, reply) == pytest.approx(expected)


PIECES = [*"0129 .,-−/^_{}()[]²½√π", r"\frac", r"\sqrt", r"\times 10^", "e", "999"]


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_any_formula_can_be_read(text):
    assert all(isinstance(number, Fraction) for number in numbers_in(text))


def test_numeric_match_compares_last_numbers_by_value():
    assert grade("numeric_match", "18", "3 * 6 = 18.00 dollars.") == 1
    assert grade("numeric_match", "18", "18, or rather 19") == 0
    assert grade("numeric_match", "100", "101", tolerance=0.01) == 1
    assert grade("numeric_match", "100", "101.1", tolerance=0.01) == 0
    assert grade("numeric_match", "0", "0.001", tolerance=0.01) == 0


@given(*[st.text("aA the.,-/01e٣²é", max_size=12)] * 2)
def test_any_text_gets_a_grade_from_0_to_1(reference, reply):
    for name in ("normalized_match", "numeric_match", "token_f1", "word_set_f1"):
        assert 0 <= grade(name, reference, reply) <= 1
    assert grade("normalized_match", reply, reply) == bool(reply.strip())


def test_the_best_of_several_references_counts(tmp_path):
    rows = [{"q": "q", "a": ["blue", "red fox", "red hen run"]}]
    metrics = [{"metric": "token_f1"}, {"metric": "exact_match", "strip": True}]
    task = write_task(tmp_path, rows, metric_list=metrics)
    scores = ask(task, lambda request: "red")[0]["results"]["toy"]
    assert (scores["token_f1,none"], scores["exact_match,none"]) == (pytest.approx(2 / 3), 0)
    assert ask(task, lambda request: " blue\n")[0]["results"]["toy"]["exact_match,none"] == 1


def test_a_reference_that_holds_no_number_is_unscored(tmp_path):
    rows = [{"q": "q", "a": "none"}, {"q": "r", "a": "7"}]
    with pytest.raises(IncompleteRunError, match="document 0: the reference holds no number"):
        ask(write_task(tmp_path, rows, metric_list=[{"metric": "numeric_match"}]))


@pytest.mark.parametrize("arguments", [{"tolerence": 0.1}, {"tolerance": "1%"}])
def test_a_bad_argument_is_refused_before_any_request(tmp_path, arguments):
    with pytest.raises(UsageError, match="tolerance"):
        ask(write_task(tmp_path, metric_list=[{"metric": "numeric_match", **arguments}]))


def test_a_users_own_metric_may_take_one_of_these_names(monkeypatch):
    monkeypatch.setattr(METRICS, "_registered", {})
    METRICS.register("rougeL", max)
    assert known_metric("rougeL").function is max


@pytest.mark.parametrize(
    ("metric", "reference", "reply", "expected"),
    [
        ("numeric_match", "25", "The area is 25 m².", 1),
        ("numeric_match", "9.8", "9.8 m/s^2", 1),
        ("numeric_match", "2", "44 g of CO₂", 0),
        ("numeric_match", "5.5", "1½", 0),
        ("normalized_match", "102", "10²", 0),
        ("normalized_match", "10^2", "10²", 1),
        ("normalized_match", "1 1/2", "1½", 1),
    ],
)
def test_raised_and_lowered_digits_are_not_plain_ones(metric, reference, reply, expected):
    assert grade(metric, reference, reply) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 000, or 70 000, or $1 234 567.", ["1000", "70000", "1234567"]),
        ("-12 500.5 or 1 234,5 or 1\u202f234,5", ["-12500.5", "1234.5", "1234.5"]),
        (r"3.141\,592", ["3.141592"]),
        ("2019 100, 3 1000, 1 00", ["2019", "100", "3", "1000", "1", "0"]),
        ("7 20 300 and 5 100 20", ["7", "20", "300", "5", "100", "20"]),
        (
            "2 500-ml jars, Q1 500, 3.5 100, 4\n100",
            ["2", "500", "1", "500", "3.5", "100", "4", "100"],
        ),
    ],
)
def test_a_space_groups_thousands_only_where_the_digits_make_one_number(text, expected):
    assert numbers_in(text) == list(map(Fraction, expected))


@pytest.mark.parametrize("name", ["numeric_match", "normalized_match", "contains", "answer_match"])
def test_every_metric_reads_spaced_thousands_as_one_number(name):
    assert grade(name, "12500", "12 500") == grade(name, "12 500", "12,500") == 1
    assert grade(name, "500", "12 500") == 0


def test_spaced_thousands_may_be_stated_or_denied():
    assert stated_answer("The answer is 12 500.") == "12500"
    assert grade("answer_match", "7", "It is 7, and not 1 000.") == 1


@pytest.mark.parametrize("digits", [str(2**128), "0." + "123456789" * 5])
def test_a_long_number_keeps_all_its_digits(digits):
    assert LastNumberFilter().filter_reply(f"It is {digits}.", {}) == digits


@pytest.mark.parametrize(
    ("entry", "reference", "cause"),
    [
        ({"metric": "json_match", "fields": "nmae"}, '{"name": 1}', "none of the fields nmae"),
        ({"metric": "regex_match"}, "(", "not a regular expression"),
    ],
)
def test_references_that_a_check_cannot_use_stop_the_run_early(tmp_path, entry, reference, cause):
    with pytest.raises(UsageError, match=cause):
        ask(write_task(tmp_path, [{"q": "q", "a": reference}], metric_list=[entry]))


def test_a_tasks_own_scorer_may_name_a_score_numeric_match(tmp_path):
    (tmp_path / "utils.py").write_text("def score(doc, replies): return {'numeric_match': 1}")
    keys = {"metric_list": [{"metric": "numeric_match"}], "doc_to_target": "{{ 'none' }}"}
    task = write_task(tmp_path, extra="process_results: !function utils.score", **keys)
    assert ask(task)[0]["results"]["toy"]["numeric_match,none"] == 1
