import re
from types import SimpleNamespace

import pytest

from lm_eval.autobench import WikipediaSettings, sources
from lm_eval.autobench.models import open_state
from lm_eval.autobench.sources import NoMaterialError
from lm_eval.core.errors import EvalError
from lm_eval.data import downloads
from tests.autobench.wiki_server import Wiki, serve
from tests.autobench.world import FACTS, SCRIPTS, code, rows_in, search, set_up, summary_in

TEXT = "A made-up sentence about the subject. " * 10
ODD = "AC/DC & Söhne?"
TITLES = ["Mercury", "Mercury (band)", "Mercury (film)", "Mercury (planet)", "Moon", ODD]


@pytest.fixture
def wiki(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    views = {"Mercury (band)": 10, "Mercury (planet)": 300_000, "Moon": 250_000, ODD: 10**6}
    articles = dict.fromkeys(TITLES, f"{TEXT}\n\n\n== References ==\nSmith 1900")
    with serve(Wiki(articles, views, {"Luna": "Moon"}, {"Mercury"})) as running:
        yield running


@pytest.fixture
def waits(monkeypatch):
    """The source's sleeps, on a clock that stands still."""
    slept = []
    monkeypatch.setattr(sources, "time", SimpleNamespace(sleep=slept.append, monotonic=float))
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def source(wiki, waits, tmp_path):
    with open_state(tmp_path / "out") as state:
        yield lambda **more: sources.WikipediaSource(
            WikipediaSettings(**wiki.settings(**more)), state
        )


def test_a_redirect_is_followed_and_the_views_are_its_targets(wiki, source):
    material = source().find("luna")
    assert (material.title, material.views) == ("Moon", 500_000)
    assert material.passages == ((f"{wiki.url}/wiki/Moon?oldid=77", "Moon", TEXT.strip()),)
    views = r"/per-article/127.0.0.1/all-access/user/Moon/monthly/\d{6}01/\d{8}$"
    assert re.search(views, wiki.requests[1][0])


def test_an_ambiguous_title_is_searched_page_by_page_for_a_well_read_article(wiki, source):
    assert source().find("Mercury").title == "Mercury (planet)"
    searches = [parameters for _, parameters, _ in wiki.requests if "srsearch" in parameters]
    assert [(s.get("sroffset"), s.get("continue")) for s in searches] == [
        (None, None),
        ("2", "-||"),
    ]


def test_a_title_with_reserved_characters_reaches_both_apis(source):
    assert source().find(ODD).views == 2 * 10**6


@pytest.mark.parametrize(
    ("title", "reason"),
    [
        ("Vulcan", "no such article"),
        ("[bad]", "no such article"),
        ("fr:Lune", "no such article"),
        ("Mercury (band)", "too obscure, with 20 views of the 500,000 needed"),
        ("Mercury (film)", "too obscure, with 0 views"),  # the page-view API says 404
    ],
)
def test_missing_and_obscure_pages_are_refused(source, title, reason):
    with pytest.raises(NoMaterialError, match=reason):
        source().find(title)


def test_without_a_threshold_no_views_are_fetched(wiki, source):
    assert source(min_views=0).find("Mercury (film)").views is None
    assert {path for path, *_ in wiki.requests} == {"/w/api.php"}


def test_requests_say_who_sends_them_are_paced_and_are_made_once(wiki, source, waits):
    assert source(requests_per_minute=30).find("Moon") == source().find("Moon")
    assert waits == [0, 2, 2]
    for *_, agent in wiki.requests:
        assert re.match(r"lm_eval-autobench-bot/\S+ \(team@example.org\)", agent)


def test_it_waits_as_long_as_it_is_told_and_otherwise_ever_longer(wiki, source, waits):
    wiki.trouble += [
        (429, {"Retry-After": "31"}, "Too many requests"),
        (200, {"Retry-After": "7"}, {"error": {"code": "maxlag", "info": "Waiting"}}),
        (429, {}, ""),
        (503, {}, ""),
    ]
    assert source(requests_per_minute=60).find("Moon").title == "Moon"
    assert waits[:5] == [0, 31, 7, 20, 40]


@pytest.mark.parametrize(
    ("trouble", "times", "message"),
    [
        ((429, {}, ""), 6, "429"),
        ((429, {"Retry-After": "86400"}, ""), 1, "429"),
        ((403, {}, "Please set a user-agent"), 1, "403"),
        ((404, {}, ""), 1, "404"),
        ((200, {}, "<html>"), 1, "other than the API's JSON"),
        ((200, {}, []), 1, "other than the API's JSON"),
        ((200, {}, {"error": {"code": "readapidenied"}}), 1, "readapidenied"),
    ],
)
def test_a_failure_is_never_taken_for_a_missing_page(wiki, source, trouble, times, message):
    wiki.trouble += [trouble] * times
    with pytest.raises(EvalError, match=message):
        source().find("Moon")
    assert len(wiki.requests) == times
    assert source().find("Moon").title == "Moon"


def test_a_search_over_wikipedia_keeps_to_salient_topics(wiki, tmp_path, capsys):
    set_up(tmp_path)
    for topic, views in {"Comet Oak": 10**6, "Comet Elm": 5}.items():
        facts = (f"The code of {topic} item {i} is {code(topic, i)}." for i in range(FACTS))
        wiki.articles[topic], wiki.views[topic] = "\n".join(facts), views
    wiki.redirects["Oak comet"] = "Comet Oak"
    honest = SCRIPTS["writer"]
    SCRIPTS["writer"] = lambda p: "Comet Elm\nOak comet\nComet Oak" if "topics" in p else honest(p)
    assert search(capsys, tmp_path, source={"wikipedia": wiki.settings()}, rounds=1).status == 0
    assert {row["source"] for row in rows_in(tmp_path / "out")} == {
        f"{wiki.url}/wiki/Comet_Oak?oldid=77"
    }
    refused = summary_in(tmp_path / "out")["refused"][:2]
    assert [topic["reason"][:11] for topic in refused] == ["too obscure", "tried alrea"]
    assert "CC BY-SA" in (tmp_path / "out" / "README.md").read_text()
