"""Real Chromium, and `wakeline ui` as a process."""

import re
import shutil
from contextlib import contextmanager

from support.child import Child
from support.programs import missing, until
from support.services import WAKELINE, environment

# These keep Chromium from calling its makers.
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or missing("chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


def page_address(child):
    def printed():
        child.check_running()
        return re.search(r"The page is at (http://\S+/)\n", child.output())

    return until("the page's address", printed)[1]


@contextmanager
def ui(log, directory, *flags, **variables):
    """The child has the page's address as `url`."""
    command = [*WAKELINE, "ui", "--log", log, "--data-dir", directory / "ui", "--listen", "0"]
    with Child([*command, *flags], directory / "ui.log", environment(**variables)) as child:
        child.url = page_address(child)
        yield child


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def figure(page, words):
    return region(page, "Totals").locator("div", has_text=re.compile(f"\\d{words}$")).locator("b")


def link(parent, name):
    return parent.get_by_role("link", name=name, exact=True)


def field(page, name):
    return region(page, "At this moment").locator(f"dt:text-is('{name}') + dd")
