"""Published events on the page, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from support.asking import log_file
from support.browser import ui
from support.publishing import cloud_event
from support.transcript import Transcript, node_seen

pytestmark = pytest.mark.real
MARKUP = "<img src=x onerror=document.title=1><b>&amp;"


@pytest.fixture(scope="session")
def published_file(tmp_path_factory):
    log = Transcript()
    log.say("shim", node_seen("n"))
    log.raw("app-gpu", cloud_event(type="gpu.failed", subject="node/n", data=MARKUP))
    log.say("shim", node_seen("m"))
    log.raw("app-ci", cloud_event())
    return log_file(tmp_path_factory.mktemp("published") / "log.db", log.entries)


def test_a_mark_leads_to_its_thing_and_its_text_stays_text(published_file, page, tmp_path):
    with ui(published_file, tmp_path) as served:
        page.goto(served.url)
        marks = page.locator("#tracks .mark.published")
        expect(marks).to_have_count(2)
        expect(marks.first).to_have_attribute("title", re.compile(re.escape(MARKUP)))
        marks.first.click()
        page.wait_for_url(re.compile(r"thing=node/n.*at=3\.0"))
        told = f'app-gpu published gpu.failed about node n: "{MARKUP}"'
        for name in ("Why", "History"):
            expect(page.get_by_role("region", name=name, exact=True)).to_contain_text(told)
        expect(page.locator("main img")).to_have_count(0)
