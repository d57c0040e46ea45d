"""The page blames the right thing, hides nothing, and says what it cannot know. In Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from support.browser import field, figure, link, region, ui
from support.crowded import NODE_NAMES, write_crowded
from support.handwritten import HandwrittenLog
from support.programs import until
from support.services import ask
from wakeline.events.facts.waits import Wait
from wakeline.events.log.sqlite_beats import BeatFile
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.lifecycle import TermReleased
from wakeline.events.types.placements import PodDeferred

pytestmark = pytest.mark.real
NO_ROOM = Wait("NoNodeFits", "no room", unschedulable=True)
NOTE_LABELS = """const draw = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  (window.labels ??= []).push(text);
  draw.call(this, text, ...rest);
}"""


@pytest.fixture(scope="session")
def crowded_file(tmp_path_factory):
    return write_crowded(tmp_path_factory.mktemp("crowded") / "crowded.db")


@pytest.fixture(scope="module")
def crowded(crowded_file, tmp_path_factory):
    with ui(crowded_file, tmp_path_factory.mktemp("served")) as child:
        yield child.url


def test_waiting_pods_stand_under_their_own_message_and_full_queues_come_first(page, crowded):
    page.goto(crowded)
    reasons = region(page, "Waiting").locator(".reason")
    expect(reasons.filter(has_text="root.gpus").locator(".links a")).to_have_text(
        [re.compile("a-gpu-")] * 2
    )
    tight = reasons.filter(has_text="root.tight")
    expect(tight.locator(".links a")).to_have_text([*[re.compile("tight-")] * 3, "and 2 more"])

    queues = region(page, "Queues")
    expect(queues.locator("li:nth-child(-n+4) > :first-child")).to_have_text(
        [
            "root.appsfull: applications",
            "root.gpusfull: nvidia.com/gpu",
            "root.tightfull: cpu",
            "root",
        ]
    )
    link(queues, "Show all 37 queues").click()
    expect(queues.locator("li")).to_have_count(37)
    # A gang of seven bare pods is one application, of the two that its queue allows.
    expect(queues.locator(".tag")).to_have_count(3)

    link(tight, "and 2 more").click()
    expect(region(page, "Waiting").locator(".links a")).to_have_text([re.compile("tight-")] * 5)


def test_a_pod_a_gang_and_a_queue_lead_to_each_other(page, crowded):
    page.goto(crowded + "?thing=pod/train-3")
    related, members = region(page, "Related"), [f"train-{n}" for n in range(7)]
    expect(related.locator("dt")).to_have_text(["queue", "gang", "node"])
    link(related, "train").click()
    expect(region(page, "Pods").get_by_role("link")).to_have_text(members)
    expect(page.locator("main")).not_to_contain_text("no such object")
    link(related, "root.gangs").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("root.gangs")
    expect(region(page, "Pods").get_by_role("link")).to_have_text(members)
    expect(field(page, "running_applications")).to_have_text("1")


def test_amounts_are_exact_or_say_that_they_are_not(page, crowded):
    page.goto(crowded + "?thing=pod/web&n=shop")
    expect(field(page, "requests.cpu")).to_have_text("4m")
    expect(field(page, "requests.memory")).to_have_text("100M")
    shown = page.evaluate("""async () => {
      const { amount, percent } = await import("./static/format.js");
      const bytes = [0, 1100 * 2 ** 20, 2 ** 30, 2 ** 30 - 1, 12.5 * 2 ** 30];
      return [amount("cpu", 1004), ...bytes.map((each) => amount("memory", each)),
        ...[0, 1, 500, 999, 1000].map((each) => percent(each, 1000))].join(" ");
    }""")
    assert shown == "1.004 0 1100Mi 1Gi ≈1024Mi 12.5Gi 0% <1% 50% >99% 100%"


def test_it_names_its_log_and_what_the_log_cannot_tell(page, crowded, crowded_file):
    notices = page.locator("#notices")
    page.goto(crowded)
    expect(page.locator("#source")).to_have_text(f"{crowded_file}not live")
    expect(page).to_have_title("crowded.db · Wakeline")
    expect(notices).to_contain_text("Stopped at this moment: controller.")
    expect(page.get_by_role("button", name="Sign out")).to_be_hidden()
    page.locator("#tracks .restart").click()
    expect(notices).to_have_text("")
    page.keyboard.type("g2026-01-02 00:00\n")
    expect(notices).to_contain_text("The log ends before this moment")
    page.keyboard.type("g2999-01-01 00:00\n")
    expect(page.get_by_role("alert")).to_contain_text("is in the future")
    expect(region(page, "Totals")).to_have_count(0)


def test_a_services_history_does_not_depend_on_the_zoom(page, crowded):
    zoom = "from=2026-01-01T00:00:00Z&to=2026-01-01T00:00:01Z"
    page.goto(f"{crowded}?thing=writer/controller&{zoom}")
    expect(region(page, "History").get_by_text("stopped in good order")).to_have_count(2)
    expect(page.locator("#tracks .release")).to_have_count(0)


def test_search(page, crowded, crowded_file):
    [web] = [p for p in ask("replay", "--log", crowded_file)["pods"] if p["namespace"] == "shop"]
    page.goto(crowded)
    expect(figure(page, "nodes")).to_have_text("12")
    short = web["uid"][:8]
    for typed, found in (
        ("pod/shop/web", ["podwebshop"]),
        ("shop/we", ["podwebshop", "applicationwebshop"]),
        (f"po/{short.upper()}", [f"podwebshop{short}"]),
        ("pod/nowhere/web", []),
        ("pod/shop/EB", ["podwebshop"]),
        (short, [f"podwebshop{short}", f"applicationwebshop{short}"]),
    ):
        page.get_by_role("combobox").fill(typed)
        expect(page.get_by_role("option")).to_have_text(found)
    expect(page.locator("#results .more")).to_have_count(0)
    page.get_by_role("combobox").fill("work-")
    expect(page.locator("#results .more")).to_be_in_viewport()


def test_back_and_forward_return_to_the_place(page, crowded):
    page.goto(crowded)
    last = region(page, "Queues").locator("li a").last
    last.focus()
    name, scrolled = last.inner_text(), page.evaluate("scrollY")
    assert scrolled > 500
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    assert page.evaluate("scrollY") == 0
    for again in (page.go_back, page.reload):
        again()
        expect(last).to_be_focused()
        until("the scroll to come back", lambda: page.evaluate("scrollY") == scrolled)
    page.go_forward()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    assert page.evaluate("scrollY") == 0


def test_on_a_phone_nodes_differ_and_events_get_the_whole_width(page, crowded):
    page.add_init_script(NOTE_LABELS)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(crowded)
    labels = until("the nodes to be drawn", lambda: page.evaluate("window.labels"))
    assert set(labels) == {name.partition(".")[0] for name in NODE_NAMES}
    assert page.locator(".event > :last-child").first.bounding_box()["width"] > 300
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for names in (
        [f"{letter}-worker-of-the-big-pool" for letter in "abc"] + ["control-plane"],
        [f"gke-prod-{pool}-highmem-pool-0a1b2c3d-{end}" for pool in "ab" for end in ("x1", "y2")],
        [f"node.rack-{n}.example.internal" for n in range(3)],
        ["192.168.100.201", "192.168.101.201", "192.168.100.202"],
    ):
        script = "async names => (await import('./static/names.js')).shortNames(names, 8)"
        short = page.evaluate(script, names)
        assert len(set(short)) == len(names), short
        assert max(map(len, short)) <= 9, short


def test_a_live_log_keeps_time_focus_and_selection(page, tmp_path):
    def wait(name):
        log.pod(name)
        log.append("scheduler", PodDeferred(name, "default", name, NO_ROOM))

    log = HandwrittenLog(tmp_path / "log.db")
    log.start_ms = (int(time.time()) - 3 * 3600) * 1000
    wait("b")
    with ui(log.address, tmp_path) as child:
        page.goto(child.url + "?thing=pod/b")
        waited = region(page, "Trace").locator(".span", has_text="NoNodeFits")
        expect(waited).to_contain_text("not ended")
        beat = BeatFile(log.address, writable=True).send
        until("time to go on", lambda: beat("shim", "shim") or "3 h so far" in waited.inner_text())
        # No record has come, and only time has made the wait an incident.
        expect(region(page, "Incidents")).to_contain_text("has waited")

        page.keyboard.press("o")
        waiting = region(page, "Waiting")
        link(waiting, "b").focus()
        wait("a")
        expect(link(waiting, "a")).to_be_visible()
        expect(link(waiting, "b")).to_be_focused()
        wait("c")
        log.append("shim", PodRemoved("b", "default", "b"))
        expect(link(waiting, "b")).to_have_count(0)
        expect(waiting).to_be_focused()

        waiting.get_by_text("No room").select_text()
        expect(page.locator("#paused")).to_be_visible()
        log.append("shim", TermReleased())
        expect(page.locator("#tracks .release")).to_have_count(1)
        assert page.evaluate("String(getSelection())") == "No room"
        page.get_by_role("button", name="Latest").click()
        expect(page.locator("#paused")).to_be_hidden()
        expect(page.locator("#notices")).to_contain_text("Stopped at this moment: shim.")
        log.append("agent-a", TermReleased())
        expect(page.locator("#tracks .release")).to_have_count(2)
        log.append("scheduler", TermReleased())
        stopped = re.compile("Stopped at this moment: (scheduler, shim|shim, scheduler)[.]")
        expect(page.locator("#notices")).to_contain_text(stopped)
        link(waiting, "a").click()
        expect(region(page, "Why").locator(".notice")).to_contain_text("The shim had stopped")
