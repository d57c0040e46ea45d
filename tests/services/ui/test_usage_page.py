"""The usage view, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.asking import log_file
from support.browser import region, ui
from support.timed_log import two_teams

USER = "<b>ann</b>"


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return log_file(tmp_path_factory.mktemp("usage") / "log.db", two_teams(USER).entries)


def test_usage_is_shown_by_any_grouping_up_to_the_moment_with_what_was_unseen(log, page, tmp_path):
    with ui(log, tmp_path) as child:
        page.goto(child.url)
        page.get_by_role("button", name="Usage").click()
        card = region(page, "Usage")

        def row(name):
            return card.get_by_role("row").filter(has_text=name).get_by_role("cell")

        expect(card.get_by_role("columnheader").nth(1)).to_have_text("nvidia.com/gpu hours")
        expect(card.get_by_role("rowheader")).to_have_text(["root.a", "root.b"])
        expect(row("root.a")).to_have_text(["16", "4", "1", *["1 h"] * 3, "1", "16"])
        expect(region(page, "Not seen")).to_contain_text("1 h from 2027-01-15 12:00:00")
        card.get_by_role("button", name="user").click()
        expect(card.get_by_role("rowheader")).to_have_text([USER, "nobody"])
        card.get_by_role("button", name="label:team").click()
        expect(card.get_by_role("rowheader")).to_have_text(["vision", "speech"])
        card.get_by_role("button", name="last quarter").click()
        expect(card).to_contain_text("2026-10-01 00:00:00 to 2027-01-01 00:00:00 UTC")
        expect(card).to_contain_text("No pod ran or waited")
        page.goto(f"{child.url}?usage=queue&at=2027-01-15T10:00:00Z")
        expect(row("root.a").first).to_have_text("8")
        page.goto(f"{child.url}?usage=colour")
        expect(page.get_by_role("main")).to_contain_text("Choose queue, namespace, user")
