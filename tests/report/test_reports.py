"""Recorded text stays text, in a terminal, in XML and in a browser."""

import io
import os
import pty
import subprocess
from xml.etree import ElementTree

import pytest

from retrytrap.config.schema import Config
from retrytrap.providers import Providers
from retrytrap.report.junit import write_junit
from retrytrap.report.page import write_html
from retrytrap.report.show import show
from retrytrap.report.terminal import print_report
from tests.judge.steps import delivered, hidden
from tests.judge.verdicts import cassette
from tests.support.command import COMMAND, ROOT, cli, scripted
from tests.support.judging import judge
from tests.support.recordings import get, lost, made, ok, post

HOSTILE = "</pre></template></script><img src=//x.test onerror=document.title='run'>]]>\x1b[2J\x00\u202e"


def hostile_run():
    request = post("/v1/refunds", {"charge": HOSTILE, "amount": 7500}, headers=[("X-A", HOSTILE)])
    return cassette((request, lost(ok(made("re_1", HOSTILE)))), (request, ok(made("re_2", HOSTILE))))


def written(write, *args, **options):
    write(*args, out := io.StringIO(), **options)
    return out.getvalue()


def test_no_escape_sequence_reaches_a_terminal():
    run = hostile_run()
    for text in (
        written(print_report, judge([run], Config())),
        written(show, run, providers=Providers(), full=True),
    ):
        assert "\\x1b[2J" in text
        assert text.replace("\n", "").isprintable()


def test_junit_is_valid_and_fails_as_the_command_does():
    suite = ElementTree.fromstring(written(write_junit, judge([hostile_run()], Config())))
    assert (suite.get("failures"), "duplicate refund" in suite.find(".//testcase[2]/failure").text) == (
        "2",
        True,
    )


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_is_for_terminals(env, coloured):
    ours, theirs = pty.openpty()
    words = ["audit", str(ROOT / "cassettes" / "same-key.cassette")]
    subprocess.run(
        [*COMMAND, *words], stdout=theirs, env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | env
    )
    assert (b"\x1b[" in os.read(ours, 10000), "\x1b" in cli(*words).stdout) == (coloured, False)
    os.close(ours)
    os.close(theirs)


@pytest.fixture(scope="module")
def browser(need):
    need(package="playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium's own background requests meet a closed port.
        yield playwright.chromium.launch(executable_path=need("chromium"), proxy={"server": "127.0.0.1:9"})


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, and afterwards checks that it made no request and had no error."""
    page, complaints = browser.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))

    def open_report(run=None):
        if run:
            (tmp_path / "report.html").write_text(
                written(write_html, judge([run], Config()), [run], Providers())
            )
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert complaints == []


@pytest.mark.slow
class TestInABrowser:
    def test_the_story_is_plain_and_opens_by_keyboard(self, opened):
        page = opened(cassette(hidden("A", "re_1"), delivered("B", "re_2")))
        assert "$75.00" in page.inner_text("header")
        assert page.locator(".card.fail .stamp b").all_inner_texts() == ["Hidden commit", "Duplicate"]
        assert page.locator(".difference .warning th").all_inner_texts() == ["Idempotency-Key"]
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        assert page.get_by_text("The agent saw", exact=True).first.is_visible()
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light

    def test_recorded_text_is_not_markup(self, opened):
        page = opened(hostile_run())
        assert (page.locator("img").count(), "<img src" in page.inner_text("h3")) == (0, True)

    def test_of_many_exchanges_one_page_is_laid_out(self, opened):
        page = opened(cassette(*((get(f"/v1/customers/cus_{n}x"), ok({})) for n in range(1000))))
        page.get_by_text("Next").click()
        assert (page.locator(".rows > *").count(), page.inner_text("output")) == (100, "101 to 200 of 1000")
        page.fill("input", "cus_999x")
        assert page.locator(".rows .number").all_inner_texts() == ["#1000"]

    def test_the_grid_links_to_each_trial(self, opened, here):
        cli("explore", "refund-retry", "--only=502", "--html=report.html", "--", *scripted("blind"))
        page = opened()
        assert "$75.00" in page.inner_text("header")
        assert "quick_agent.py:" in page.locator("main .card").first.inner_text()
        page.locator(".grid a.fail").first.click()
        page.locator(":target .stamp.fail").wait_for()
        assert page.locator(":target .exchange").count() == 2
