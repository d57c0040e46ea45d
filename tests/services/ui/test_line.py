"""The line on the page, in real Chromium."""

import pytest
from playwright.sync_api import expect

from support.asking import log_file, played
from support.browser import ui
from support.ordering import events_for
from wakeline.events.types.jobs import JobHeld
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.runtime.eras import give_orders
from wakeline.services.common.runtime.replay import replay
from wakeline.services.simulation.objects import node, pod

pytestmark = pytest.mark.real
MARKUP = "<img src=x onerror=document.title=1>"


async def backlog(world):
    world.api.add(NODES, node("n", "8", "64Gi", gpus=8))
    for number in range(11):
        declared = {"wakeline.dev/run-time": "2h"} if number < 2 else {}
        world.api.add(PODS, pod(f"train-{number:02}", "1", gpus=8, annotations=declared))
    world.start_all()
    await world.settle()
    fold = await replay(world.log)
    events = events_for(fold.state, "train-10", JobHeld, world.clock.now_ms(), MARKUP)
    await give_orders(world.log, world.clock, fold, events)


@pytest.fixture(scope="session")
def backlog_file(tmp_path_factory):
    return log_file(tmp_path_factory.mktemp("line") / "log.db", played(backlog))


def test_the_line_shows_places_and_estimates_and_leads_to_why(backlog_file, page, tmp_path):
    with ui(backlog_file, tmp_path) as served:
        page.goto(served.url)
        rows = page.get_by_role("region", name="Line").locator("tbody tr")
        expect(rows).to_have_count(8)
        page.get_by_role("link", name="Show the whole line").click()
        expect(rows).to_have_count(10)
        expect(rows.nth(1).locator("td")).to_contain_text(
            ["2", "train-02", "root.default", "nobody", "8", "s", "in 4 hby declared run times"]
        )
        expect(rows.nth(2)).to_contain_text("unknown")
        expect(rows.last).to_contain_text(f"on hold: {MARKUP}")
        expect(page.locator("main img")).to_have_count(0)
        page.get_by_role("link", name="train-02").click()
        why = page.get_by_role("region", name="Why", exact=True)
        expect(why).to_contain_text("It is number 2 in line")
