import pytest
from playwright.sync_api import expect

from lm_eval.arena import read_votes_file
from tests.arena.contest import save_runs, serving
from tests.browser import NARROW, WIDE, chromium, visit
from tests.support import write_task

pytestmark = pytest.mark.slow

MARKUP = "</div><img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def side_of_good(page):
    expect(page.locator("#ballot")).to_be_visible()
    return "A" if "good" in page.locator("#left").inner_text() else "B"


def counted(page, number):
    expect(page.locator("#count")).to_have_text(f"{number} of 4 votes")


def test_clicks_and_keys_vote_for_the_reply_on_that_side(browser, runs, votes):
    with serving(runs, votes) as server, visit(browser, server.url) as seen:
        page = seen.page
        counted(page, 0)
        assert "-model" not in page.content()
        page.get_by_role("button", name=f"{side_of_good(page)} is better").click()
        counted(page, 1)
        page.keyboard.press(side_of_good(page).lower())
        counted(page, 2)
        page.keyboard.press("t")
        counted(page, 3)
        page.keyboard.press("x")
        expect(page.locator("#finished")).to_contain_text(f"lm-eval arena rate {votes}")
        assert seen.problems == []
    saved = [vote.preferred or vote.winner for vote in read_votes_file(votes)]
    assert saved == ["wordy-model", "wordy-model", "tie", "both_bad"]


def test_a_changed_vote_replaces_the_first_and_a_skip_saves_nothing(browser, runs, votes):
    with serving(runs, votes) as server, visit(browser, server.url) as seen:
        page, question = seen.page, seen.page.locator("#question")
        counted(page, 0)
        skipped = question.inner_text()
        page.keyboard.press("s")
        expect(question).not_to_have_text(skipped)
        voted_on = question.inner_text()
        page.keyboard.press("t")
        counted(page, 1)
        page.keyboard.press("u")
        expect(question).to_have_text(voted_on)
        page.keyboard.press(side_of_good(page).lower())
        expect(question).not_to_have_text(voted_on)
        counted(page, 1)
    [vote] = read_votes_file(votes)
    assert (f"q{vote.doc_id}", vote.preferred) == (voted_on, "wordy-model")


def test_a_double_click_is_one_vote(browser, runs, votes):
    with serving(runs, votes) as server, visit(browser, server.url) as seen:
        button = seen.page.get_by_role("button", name="Tie")
        button.click()
        counted(seen.page, 1)
        with seen.page.expect_response("**/next"):
            button.dispatch_event("click", {"detail": 2})
            seen.page.keyboard.press("s")
    assert len(read_votes_file(votes)) == 1


def test_a_vote_that_was_not_saved_says_so_and_stays_on_the_screen(browser, runs, votes):
    with serving(runs, votes) as server, visit(browser, server.url) as seen:
        counted(seen.page, 0)
        shown = seen.page.locator("#question").inner_text()
        votes.unlink()
        votes.mkdir()
        seen.page.keyboard.press("a")
        expect(seen.page.get_by_role("alert")).to_contain_text("That vote was not saved.")
        expect(seen.page.locator("#question")).to_have_text(shown)


def test_the_link_needs_its_token(browser, runs, votes):
    with (
        serving(runs, votes, "a-token-of-the-team") as server,
        visit(browser, server.url.partition("#")[0]) as seen,
    ):
        expect(seen.page.get_by_role("alert")).to_contain_text("#token")
        expect(seen.page.locator("#ballot")).to_be_hidden()
        seen.page.goto(server.url)
        counted(seen.page, 0)


@pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])
def test_markup_stays_text_and_long_text_fits(viewport, browser, tmp_path, votes):
    task = write_task(tmp_path, [{"q": MARKUP, "a": MARKUP}], description=f"{MARKUP}\n")
    speakers = {"one": lambda _: MARKUP, "two": lambda _: "x" * 5000}
    runs = save_runs(tmp_path, task, speakers)
    with serving(runs, votes) as server, visit(browser, server.url, viewport) as seen:
        for part in ("#question", "#reference", "#turns", ".replies"):
            expect(seen.page.locator(part)).to_contain_text(MARKUP)
        assert seen.page.locator("main img, main script").count() == 0
        expect(seen.page.get_by_role("button", name="B is better")).to_be_in_viewport(ratio=1)
        expect(seen.page.locator("#right")).to_be_in_viewport()
        assert not seen.scrolls_sideways()
        assert seen.problems == []
