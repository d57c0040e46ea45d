"""The demo's bad night on the page, in real Chromium."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from support.asking import log_file
from support.browser import field, link, region, ui
from support.failures import job_failed
from wakeline.events.log.interface import Entry
from wakeline.events.log.memory import MemoryLog
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.services.common.query.incidents.listing import incidents
from wakeline.services.common.query.indexed import open_indexed
from wakeline.services.simulation.demo.running import perform, scenarios

pytestmark = pytest.mark.real
START_MS = 1_767_225_600_000


@pytest.fixture(scope="session")
def played(tmp_path_factory):
    directory, log = tmp_path_factory.mktemp("night"), MemoryLog("night")

    async def play():
        await perform(scenarios()["night"][1], log, directory / "snapshot")
        async with open_indexed(log) as indexed:
            return (await incidents(indexed)).incidents

    found = asyncio.run(play())
    return log_file(directory / "night.db", log.entries), found


@pytest.fixture(scope="module")
def night(played):
    file, found = played
    with ui(file, file.parent) as child:
        child.incidents = found
        yield child


def test_the_first_screen_has_the_incidents_and_each_leads_to_its_cause(page, night):
    causes = {
        "node failure": "NotReady",
        "out of memory": "OOMKilled",
        "image pull": "1.1-hotfx",
        "drain blocked": "cpu-3",
        "quota": "requests.cpu",
        "preemption": "sweep",
        "long wait": "Insufficient nvidia.com/gpu",
        "job failed": "BackoffLimitExceeded",
    }
    page.goto(night.url)
    rows = region(page, "Incidents").locator(".incident")
    expect(rows.first).to_be_in_viewport()
    expect(rows.filter(has_text="image pull")).to_contain_text("ci.deployed")
    link(page, f"Show all {len(night.incidents)}").click()
    expect(rows).to_contain_text([each.summary for each in night.incidents])
    for kind, words in causes.items():
        rows.filter(has=page.locator(f".tag:text-is('{kind}')")).locator(".cause a").click()
        expect(region(page, "Why")).to_contain_text(words)
        expect(rows.locator(f".tag:text-is('{kind}')")).to_be_visible()
        page.go_back()
        expect(rows).to_have_count(len(night.incidents))

    rows.filter(has_text="node failure").get_by_role("link", name="pod shop/ledger").first.click()
    expect(region(page, "Why").locator(".summary")).to_contain_text("cpu-1")
    page.keyboard.type("o")
    page.keyboard.press("Home")
    expect(region(page, "Incidents")).to_contain_text("None up to this moment")


def test_the_timeline_has_each_incident_and_leads_to_when_it_lasted(page, night):
    page.goto(night.url)
    bars = page.locator("#tracks .outbreak")
    expect(bars).to_have_count(len(night.incidents))
    bars.and_(page.get_by_title("NotReady")).drag_to(page.locator("#tracks .restart"))
    page.wait_for_url(re.compile(r"/\?at=[^&]*$"))
    bars.and_(page.get_by_title("scheduler")).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("scheduler")
    expect(region(page, "Last recovery").locator(".span").first).to_be_visible()
    [failed] = [each for each in night.incidents if each.kind == "job_failed"]
    bars.and_(page.get_by_title("BackoffLimitExceeded")).click()
    page.wait_for_url(re.compile("thing=job/report.*at=|at=.*thing=job/report"))
    assert parse_qs(urlsplit(page.url).query)["at"] == [failed.ask_at]
    expect(region(page, "Why").locator(".summary")).to_contain_text("BackoffLimitExceeded")


def test_a_crowded_lane_has_no_bar_without_a_label_and_an_old_log_says_so(page, tmp_path):
    jobs = [encode_event(job_failed(f"job-{n}")) for n in range(15)]
    claim = [encode_event(TermClaimed("recorder", "recorder", "nobody held it"))]
    entries = [
        Entry(n + 1, "recorder", encode_record("recorder", "t", n, START_MS + n * 9000, events))
        for n, events in enumerate([claim, jobs, [encode_event(job_failed("job-0"))]])
    ]
    # The browser's event loop has this thread.
    with ThreadPoolExecutor() as other:
        file = other.submit(log_file, tmp_path / "log.db", entries).result()
    with ui(file, tmp_path) as child:
        page.goto(child.url)
        expect(page.locator("#tracks .outbreak > span")).to_have_count(12)
        expect(page.get_by_text("starts of 3 more")).to_be_visible()
        expect(region(page, "Incidents")).to_contain_text("This log holds no failure events")


def test_workloads_and_budgets_are_found_and_lead_to_their_pods(page, night):
    page.goto(night.url)
    expect(region(page, "Totals")).to_be_visible()
    for typed, name, value, pods in (
        ("deploy/shop/cart", "ready", "0", ["CrashLoopBackOff"] * 3),
        ("pdb/db", "allowed", "0", ["Running"] * 2),
        ("job/pretr", "kind", "Job", ["waits: NoNodeFits"]),
    ):
        page.get_by_role("combobox").fill(typed)
        page.keyboard.press("Enter")
        expect(region(page, "Pods").locator("li > span")).to_have_text(pods)
        expect(field(page, name)).to_have_text(value)
    region(page, "Pods").get_by_role("link").click()
    expect(region(page, "Related").locator("dt:text-is('job') + dd")).to_have_text("ml/pretrain")


def test_keys_open_every_incident_of_the_timeline_in_turn(page, night):
    page.goto(night.url)
    expect(page.locator("#tracks .outbreak")).to_have_count(len(night.incidents))
    opened = []
    for _ in night.incidents:
        before = page.url
        page.keyboard.press("n")
        expect(page).not_to_have_url(before)
        opened.append(parse_qs(urlsplit(page.url).query)["thing"][0])
    causes = {f"{each.cause.kind}/{each.cause.name}": each.since_ms for each in night.incidents}
    assert sorted(opened) == sorted(causes)
    assert opened == sorted(opened, key=causes.get)
    page.keyboard.press("p")
    expect(page).to_have_url(before)


def test_a_pod_that_has_gone_still_leads_to_its_queue_and_owner(page, night):
    [failure] = [each for each in night.incidents if each.kind == "node_failure"]
    evicted = next(each for each in failure.affected if each.kind == "pod")
    page.goto(f"{night.url}?thing=pod/{evicted.name}&n=shop")
    expect(region(page, "Why")).to_contain_text("has gone")
    related = region(page, "Related")
    expect(related.locator("dt:text-is('queue') + dd")).to_contain_text("root.")
    expect(related.locator("dt:text-is('deployment') + dd")).to_have_text("shop/ledger")
