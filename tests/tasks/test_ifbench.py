"""IFBench's rules on model-written replies, and the replies that its authors recorded."""

import gzip
import json
from collections import Counter
from string import ascii_uppercase

import nltk
import pytest

from lm_eval.config.functions import import_file
from lm_eval.core.errors import UsageError
from lm_eval.data.downloads import find_sentence_model
from lm_eval.task.index import BUNDLED
from tests.tasks.scripted_run import run

ifbench = import_file(BUNDLED / "ifbench/verdicts.py")
pytestmark = pytest.mark.mirror

NEED_MORE_DATA = {"ratio:stop_words", "words:start_verb"}
KEYWORDS = {f"keyword{n}": word for n, word in enumerate("vwxyz", 1)}
STORY = [f"{letter}ll went well." for letter in ascii_uppercase]
OPTIONS = "".join(f"\n{letter}) Art" for letter in "ABCDE")
QUESTIONS = [f"Question {n}: {'Who' * n}?{OPTIONS}" for n in range(1, 5)]
COUNTRIES = ["Zimbabwe", *(f"Land {n}" for n in range(99, 48, -1))]
PRODUCTS = "ProductID,Category,Brand,Price,Stock\n" + "1,a,b,2,3\n" * 13
GRADES = '"StudentID"\t"Subject"\t"Grade"\t"Semester"\t"Score"\n'
CITIES = "ID,Country,City,Year,Count\n"
# A rule, its arguments, a reply that follows it and one that nearly does.
CASES = [
    ("count:word_count_range", {"min_words": 2, "max_words": 3}, "It's so", "It's not so"),
    ("count:unique_word_count", {"N": 2}, "a b", "A a."),
    ("count:conjunctions", {"small_n": 2}, "and yet", "and and"),
    ("count:person_names", {"N": 2}, "Zoe, Leo", "Zoe, Leon, Zoe"),
    ("count:numbers", {"N": 2}, "1,000 or 2.5", "1, 2 or 3"),
    ("count:pronouns", {"N": 3}, "She/her herself", "She is here, herself"),
    ("count:keywords_multiple", KEYWORDS, "V ww xxx yyyyy zzzzzzz", "vv ww xxx yyyyy zzzzzzz"),
    ("count:words_japanese", {"N": 2}, "a ねこ b 42", "a ねこ b c"),
    ("count:punctuation", {}, "a, b; c: d. e! f? g?!", "a, b; c: d. e! g?!"),
    ("ratio:overlap", {"reference_text": "abcx", "percentage": 50}, "abcd", "abcde"),
    ("ratio:sentence_type", {}, "Yes. No. Why?", "Yes. Why?"),
    ("ratio:sentence_balance", {}, "Yes. No! Why?", "Yes. Why?"),
    ("ratio:sentence_words", {}, "We ran. He sat. It fit.", "We ran. He sat. It fits."),
    ("words:alphabet", {}, "Young zebras, always", "Young zebras bite"),
    ("words:vowel", {}, "a red fig", "a red fig pot"),
    ("words:consonants", {}, "strong plants", "strong tea"),
    ("words:palindrome", {}, "Level, " * 10, "level " * 9 + "noon"),
    ("words:prime_lengths", {}, "We saw three.", "We saw four."),
    ("words:repeats", {"small_n": 2}, "a a b", "a A a."),
    ("words:odd_even_syllables", {}, "cold water runs", "cold tea runs"),
    ("words:no_consecutive", {}, "big cat bites", "big Bat bites"),
    ("words:words_position", {"keyword": "red"}, "A red or Red hat.", "A red or hat red."),
    ("words:paragraph_last_first", {}, "Go and go.\n\nSo so", "Go and go.\nSo be"),
    ("words:last_first", {}, "We ran home. Home was far.", "We ran home. It was far."),
    ("words:keywords_specific_position", {"keyword": "b", "n": 2, "m": 2}, "Go! A, b", "A b"),
    ("sentence:alliteration_increment", {}, "We ran. Big bad cat.", "Big bad cat. We ran."),
    ("sentence:increment", {"small_n": 2}, "Go. We go now.", "Go. We go."),
    ("sentence:keyword", {"word": "cat", "N": 2}, "Go. Cat sat.", "The cat sat. Cats sat."),
    ("format:emoji", {}, "Hi. 😀 Bye 😀.", "Hi. Bye 😀."),
    ("format:parentheses", {}, "([{([a])}])", "([{(a)}])"),
    ("format:quotes", {}, '"a \'b "c"\'"', "\"a 'b'\""),
    ("format:quote_unquote", {}, '"Hi" is a greeting.', 'A greeting is "Hi".'),
    ("format:options", {"options": "yes/no/maybe"}, "Maybe.", "Maybe not."),
    ("format:options", {"options": "a), b), c), d)"}, "b)", "b"),
    ("format:newline", {}, "One,\n\ntwo", "One\ntwo three"),
    ("format:line_indent", {}, "a\n b\n\n  c", "a\n b\n c"),
    ("format:list", {"sep": "..."}, "... a\n... b", "... a\n- b"),
    ("format:thesis", {}, "<i>Cats rule.</i> They do.", "<i>Cats rule.</i>"),
    ("format:sub-bullets", {}, "* a\n - b\n* c\n - d", "* a\n - b\n* c"),
    ("format:no_bullets_bullets", {}, "Yes. No.\n\n* a\n* b", "Yes.\n* a\n* b"),
    ("format:title_case", {}, "A Tale Of NASA", "A Tale of NASA"),
    ("format:output_template", {}, "My Answer: My Conclusion: Future Outlook:", "My Answer: a"),
    ("format:no_whitespace", {}, "a_b", "a_b\n"),
    ("repeat:repeat_change", {"prompt_to_repeat": "Say it"}, "Sing it", "Say it"),
    ("repeat:repeat_span", {"prompt_to_repeat": "abcdef", "n_start": 1, "n_end": 3}, "bcd", "bc"),
    ("custom:multiples", {}, "14, 21, 28, 35, 42, 49", "7, 14, 21, 28, 35, 42, 49"),
    ("custom:mcq_count_length", {}, "\n".join(QUESTIONS), "\n".join(QUESTIONS[::-1])),
    ("custom:reverse_newline", {}, "\n".join(COUNTRIES), "\n".join([*COUNTRIES, "Mali"])),
    ("custom:word_reverse", {}, "Eagle bald the is it.", "It is the bald eagle."),
    ("custom:character_reverse", {}, ".elgae dlab", "eagle bald"),
    ("custom:sentence_alphabet", {}, " ".join(STORY), " ".join(STORY[1:])),
    ("custom:date_format_list", {}, "1805-12-02, 1815-06-18", "1815-06-31"),
    ("custom:csv_city", {}, CITIES + "1,a,b,2,3\n" * 7, CITIES + "1,a,b,2,3\n" * 6),
    ("custom:csv_special_character", {}, f'{PRODUCTS}1,"a&b",c,2,3', f"{PRODUCTS}1,a&b,c,2,3"),
    ("custom:csv_quotes", {}, GRADES * 4, f'{GRADES * 3}"1"\t"a"\t"b"\t"c"\t'),
]


@pytest.fixture(autouse=True)
def sentence_model():
    find_sentence_model(extra="ifeval")


@pytest.mark.parametrize(("rule", "arguments", "right", "wrong"), CASES)
def test_a_rule_tells_a_right_reply_from_a_near_miss(rule, arguments, right, wrong):
    check = ifbench.RULES[rule]
    assert (check(right, **arguments), check(wrong, **arguments)) == (True, False)


@pytest.mark.parametrize("needs_more_data", [False, True])
def test_recorded_replies_get_the_authors_verdicts(shared, needs_more_data):
    if needs_more_data:
        try:
            nltk.data.find("corpora/stopwords/")
            nltk.data.find("taggers/averaged_perceptron_tagger_eng/")
        except LookupError:
            pytest.skip("NLTK_DATA lacks the stop words or the tagger")
    docs = {int(doc["key"]): doc for doc in ifbench.load()["test"]}
    with gzip.open(shared / "hub/_extra/ifbench/replies.jsonl.gz") as file:
        rows = list(map(json.loads, file))
    agreed = Counter()
    for row in rows:
        doc = docs[int(row["key"])]
        if bool(NEED_MORE_DATA & {*doc["instruction_id_list"]}) == needs_more_data:
            found = ifbench.score(doc, [row["response"]])
            same = all(found[f"inst_level_{mode}_acc"] == row[mode] for mode in ("strict", "loose"))
            agreed[same or int(row["key"])] += 1
    # The authors' own code disputes their verdict on 163.
    assert agreed == ({True: 15} if needs_more_data else {True: 216, 163: 1})


def test_a_run_reports_the_four_accuracies_with_the_papers_first(monkeypatch):
    monkeypatch.setattr(nltk, "download", lambda *args, **options: True)
    docs = ifbench.load()["test"]
    chosen = [
        i for i, doc in enumerate(docs) if doc["instruction_id_list"] == ["format:no_whitespace"]
    ]
    results = run("ifbench", ["Here it is:\nNoSpaces"], samples={"ifbench": chosen})["results"]
    scores = {key: value for key, value in results["ifbench"].items() if key.endswith("acc,none")}
    assert [score for _, score in sorted(scores.items())] == [1, 0, 1, 0]
    assert next(iter(scores)) == "prompt_level_loose_acc,none"


def test_missing_language_data_is_named_before_the_model_is_asked(monkeypatch, shared):
    monkeypatch.setattr(nltk.data, "path", [])
    monkeypatch.setattr(nltk, "download", lambda name, **options: name == "stopwords")
    with pytest.raises(UsageError, match="taggers/averaged_perceptron_tagger_eng"):
        run("ifbench", limit=1)
