"""The wire format is what the docs say, for a subscriber that has only the docs."""

import json
import re
import runpy
import subprocess
import sys

import jsonschema
import typer

from support.programs import CHECKOUT
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.types.cluster import PodBound
from wakeline.services.cli.main import build_app

ROOT = CHECKOUT


def transcript():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p"), PodBound(*names("p"), "n"))
    log.say("controller", application_declared())
    return log


def test_the_generated_docs_are_current():
    generated = runpy.run_path(str(ROOT / "scripts" / "update_docs.py"))["generated"]()
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert not stale, "run scripts/update_docs.py"


def test_the_command_reference_has_each_command_and_states_each_option_once():
    page = (ROOT / "docs/reference/commands.md").read_text()
    intro, *parts = page.split("\n### ")
    sections = dict(each.split("\n", 1) for each in parts)
    # The first wins, so that `queues check` does not stand for `queues`.
    by_name = {title.split()[0]: text for title, text in reversed(sections.items())}
    for name, command in typer.main.get_command(build_app()).commands.items():
        told = by_name[name]
        if same := re.search(r"same options as `(\w+)`", told):
            told = by_name[same[1]]
        linked = re.findall(r"\[([^]]+)\]\(#", told)
        options = {each.opts[0] for each in command.params if each.param_type_name == "option"}
        assert ("--log" in options) == (f"`{name}`" not in intro), name
        linked += ["The log", "NATS sign-in"] if "--log" in options else []
        told += "".join(sections[title] for title in linked)
        assert [flag for flag in options if f"`{flag}" not in told] == [], name
    assert page.count("--nats-token") == 1


def test_the_event_reference_has_each_type_once():
    page = (ROOT / "docs/reference/events.md").read_text()
    # A row's first cell, or its second if the first names the writers.
    cells = re.findall(r"^\| (?:[a-z, ]+ \| )?(.*?) \|", page.partition("## Features")[0], re.M)
    listed = re.findall(r"`(.*?)`", " ".join(cells))
    assert sorted(listed) == sorted(each for each in EVENT_TYPES if "info.unknown" not in each)


def test_the_schema_takes_real_records_and_no_others():
    schema = json.loads((ROOT / "docs" / "record.schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    records = [json.loads(entry.data) for entry in transcript().entries]
    assert all(map(validator.is_valid, records))
    del records[1]["events"][2]["node"]
    assert not validator.is_valid(records[1])


async def test_the_example_subscriber_prints_the_application_first(tmp_path):
    await write_log_file(tmp_path / "log.db", "id", transcript().entries, cluster="default")
    command = [sys.executable, ROOT / "examples/subscriber.py", tmp_path / "log.db", "--no-follow"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == "4.0 application 'app'\n2.2 pod 'p' on 'n'\n"


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("tests/**/*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken, "\n".join(broken)
