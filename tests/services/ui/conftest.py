import pytest

from support.browser import chromium, ui
from support.incident import write_incident


@pytest.fixture(scope="session")
def incident_file(tmp_path_factory):
    return write_incident(tmp_path_factory.mktemp("incident") / "incident.db")


@pytest.fixture(scope="module")
def incident(incident_file, tmp_path_factory):
    with ui(incident_file, tmp_path_factory.mktemp("served")) as child:
        yield child


# Playwright runs an event loop of its own, which must be gone before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """The test fails if a script throws, breaks the content policy, or loads from elsewhere."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    tab, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
    tab.set_default_timeout(60_000)
    tab.on("pageerror", lambda error: faults.append(error.stack))

    def hear(said):
        # Chromium reports every status of 400 and above, which the page handles.
        if said.type == "error" and "Failed to load resource" not in said.text:
            faults.append(said.text)

    tab.on("console", hear)
    tab.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield tab
    tab.close()
    assert faults == []
