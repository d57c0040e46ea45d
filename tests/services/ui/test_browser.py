"""The page in real Chromium, served by a real `wakeline ui`."""

import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support.browser import figure, region, ui
from support.handwritten import HandwrittenLog
from support.nats import NatsServer
from support.programs import until
from support.services import ask
from wakeline.events.facts.waits import Wait
from wakeline.events.types.placements import PodDeferred

pytestmark = pytest.mark.real
MARKUP = '<img src=x onerror="document.title=1"><b>&amp;'
READER_RIGHTS = """authorization { users = [
  {user: writer, password: w}
  {user: reader, password: r, permissions: {
    subscribe: ["_INBOX.wakeline.default.>", "wakeline.default.beat.>"]
    publish: ["$JS.API.STREAM.INFO.wakeline-default", "$JS.API.STREAM.MSG.GET.wakeline-default",
      "$JS.API.CONSUMER.*.wakeline-default.*", "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*"]
  }}
]}"""


def test_everything_follows_the_slider_and_agrees_with_replay(page, incident, incident_file):
    def pods(*at):
        return str(len(ask("replay", "--log", incident_file, *at)["pods"]))

    page.goto(incident.url)
    expect(figure(page, "pods")).to_have_text(newest := pods())
    expect(figure(page, "not ready")).to_have_text("2")
    expect(region(page, "Waiting")).to_contain_text("NoNodeFits")
    expect(region(page, "Queues").locator("svg")).to_have_count(4)
    expect(page.locator("#tracks .mark.restart")).to_have_count(2)
    expect(page.locator("#tracks .mark.takeover")).to_have_count(1)
    expect(page.locator("#tracks .mark.sync_completed")).to_have_count(4)
    picture = page.locator("canvas").evaluate("canvas => canvas.toDataURL()")

    box = page.get_by_role("slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.9, box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.1, box["y"] + 80, steps=5)
    page.mouse.up()
    page.wait_for_url(re.compile(r"\?at=2026-01-01T00:01:"))
    earlier = pods("--at", page.url.partition("=")[2])
    assert earlier != newest
    expect(figure(page, "pods")).to_have_text(earlier)
    expect(figure(page, "not ready")).to_have_text("0")
    assert page.locator("canvas").evaluate("canvas => canvas.toDataURL()") != picture
    page.reload()
    expect(figure(page, "pods")).to_have_text(earlier)


def test_the_keyboard_reaches_a_thing_with_its_why_trace_and_history(page, incident):
    page.goto(incident.url)
    expect(figure(page, "nodes")).to_have_text("24")
    page.keyboard.type("/noteb")
    expect(page.get_by_role("option").first).to_contain_text("podnotebook")
    page.keyboard.press("Enter")
    expect(region(page, "Why")).to_contain_text("Insufficient nvidia.com/gpu")
    expect(region(page, "Trace")).to_contain_text("pod waiting: NoNodeFits")
    expect(region(page, "History")).to_contain_text("the controller restarted")
    assert page.url.endswith("?thing=pod/notebook&n=default")

    page.keyboard.press("Home")
    expect(region(page, "Why")).to_contain_text("does not know pod default/notebook yet")
    page.get_by_text("Go to its first event").click()
    expect(region(page, "At this moment")).to_contain_text("Pending")
    expect(region(page, "History")).to_contain_text("After this moment")

    page.keyboard.type("o")
    page.locator("canvas").press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".readout")).to_contain_text("cpu-01: ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("cpu-01")
    page.go_back()
    expect(figure(page, "nodes")).to_have_text("24")


def test_keys_move_in_time(page, incident):
    page.goto(incident.url + "?at=40")
    expect(page.locator("#position")).to_contain_text("position 40.")
    page.keyboard.press(".")
    expect(page.locator("#position")).to_contain_text("position 41.")
    page.keyboard.press("]")
    takeover = page.locator("#tracks .takeover").get_attribute("data-position")
    expect(page.locator("#position")).to_have_text(f"position {takeover}")
    page.keyboard.type("g00:05\n")
    expect(page.get_by_label("Moment", exact=True)).to_have_value("2026-01-01 00:05:00.000")
    page.keyboard.press("+")
    page.wait_for_url(re.compile("from=.*to="))
    expect(page.locator("#tracks .takeover")).to_have_count(1)
    expect(page.locator("#tracks .restart")).to_have_count(1)
    page.keyboard.press("ArrowLeft")
    page.wait_for_url(re.compile("at=2026-01-01T00:04:5"))
    page.keyboard.press("0")
    page.keyboard.press("End")
    page.wait_for_url(incident.url)


def test_each_kind_of_page_opens(page, incident):
    for query, name, words in (
        ("thing=queue/root.batch", "Why", "root.batch"),
        ("thing=queue/root", "Why", "root"),
        ("thing=app/notebook", "Trace", "application declared"),
        ("thing=writer/shim", "History", "the shim restarted"),
    ):
        page.goto(f"{incident.url}?{query}")
        expect(region(page, name)).to_contain_text(words)
    page.goto(incident.url)
    page.get_by_role("link", name="NoNodeFits").click()
    expect(page.get_by_role("link", name="notebook")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("NoNodeFits")


def test_bad_names_and_moments_say_what_there_is(page, incident):
    page.goto(incident.url + "?thing=pod/notbook")
    page.get_by_role("link", name="pod notebook").click()
    expect(region(page, "Why")).to_be_visible()
    for at, words in (("99999", "runs from record 1 "), ("2020-01-01T00:00:00Z", "is outside")):
        page.goto(f"{incident.url}?at={at}")
        expect(page.get_by_role("alert")).to_contain_text(words)
    page.goto(incident.url + "?at=soon&from=never")
    expect(page.get_by_role("alert")).to_contain_text("is not a moment")
    page.get_by_text("Start from the overview").click()
    expect(figure(page, "nodes")).to_have_text("24")


def test_light_and_dark(page, incident):
    page.emulate_media(color_scheme="dark")
    page.goto(incident.url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 18, 24)")
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(243, 245, 248)")


def test_markup_stays_text_behind_a_token(page, tmp_path):
    log = HandwrittenLog(tmp_path / "log.db")
    log.node(MARKUP)
    log.pod(f"{MARKUP}held", declared=False)
    name = f"{MARKUP}\x1b[2J\u202e"
    log.pod(name)
    log.append("scheduler", PodDeferred(name, "default", name, Wait("NoNodeFits", MARKUP)))
    with ui(log.address, tmp_path, WAKELINE_TOKEN="open-sesame\n") as child:
        page.goto(child.url)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token was refused.")
        page.get_by_label("Token").fill("open-sesame")
        page.keyboard.press("Enter")
        expect(region(page, "Held")).to_contain_text(f"{MARKUP}held has waited")
        expect(region(page, "Waiting")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        region(page, "Waiting").get_by_role("link", name="u001b").click()
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}\\u001b[2J\\u202e")
        for part in ("Why", "History"):
            expect(region(page, part)).to_contain_text(MARKUP)
        page.get_by_role("combobox").fill("onerror")
        expect(page.get_by_role("option").first).to_contain_text(MARKUP)
        expect(page.locator("main img, #results img")).to_have_count(0)
        assert "sesame" not in page.url + child.output()
        assert page.context.cookies() == []

        page.keyboard.press("Escape")
        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Token").fill("open-sesame")
        expect(page.locator("body")).not_to_contain_text(re.compile("onerror|log.db|refused"))
        page.get_by_label("Stay signed in").check()
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert "sesame" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_it_follows_nats_with_read_only_rights_through_an_outage(page, tmp_path):
    with NatsServer(tmp_path / "nats", READER_RIGHTS) as nats:
        log = HandwrittenLog(nats.url, user="writer", password="w")
        rights = {"WAKELINE_NATS_USER": "reader", "WAKELINE_NATS_PASSWORD": "r"}
        with ui(nats.url, tmp_path, **rights) as child:
            page.goto(child.url)
            expect(page.get_by_role("heading", level=1)).to_have_text("The log is empty")
            expect(page.locator("#source")).to_contain_text(nats.url)
            log.node("first")
            expect(figure(page, "nodes")).to_have_text("1")
            expect(page.locator("#notices")).to_contain_text("No heartbeats now from: shim")
            nats.kill()
            expect(page.locator("#notices")).to_contain_text("may be out of date")
            nats.start()
            log.node("second")
            expect(figure(page, "nodes")).to_have_text("2")
        expect(page.locator("#notices")).to_contain_text("server does not answer")
        assert "Violation" not in (nats.directory / "nats.log").read_text()


def test_a_damaged_file_shows_what_can_be_read(page, incident_file, tmp_path):
    damaged = tmp_path / "damaged.db"
    damaged.write_bytes(incident_file.read_bytes())
    with closing(sqlite3.connect(damaged)) as file, file:
        file.execute("UPDATE entries SET data = x'00' WHERE sequence = 60")
    with ui(damaged, tmp_path) as child:
        until("the damage to be found", lambda: "what can be read" in child.output())
        page.goto(child.url)
        expect(page.locator("#notices")).to_contain_text("60")
        expect(page.locator("#position")).to_contain_text("position 59.")
        expect(figure(page, "nodes")).to_have_text("24")
        assert child.terminate() == 0
