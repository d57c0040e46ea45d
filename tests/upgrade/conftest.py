"""The first release's real code, taken from the history and run with this environment's Python."""

import subprocess
import sys

import pytest

from support.programs import CHECKOUT, missing
from support.services import environment

FIRST_RELEASE = "85278dc"


class Release:
    """`env` makes a child process run its code."""

    def __init__(self, root):
        self.root = root
        self.env = {"PYTHONPATH": str(root / "src")}

    def python(self, *arguments):
        """What a script prints. It must succeed."""
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, env=environment(**self.env), timeout=120
        )
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="session")
def this_release():
    return Release(CHECKOUT)


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    paths = ("events", "projections", "services", "src", "examples", "docs/record.schema.json")
    try:
        command = ["git", "-C", CHECKOUT, "archive", FIRST_RELEASE, *paths]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        missing(f"The commit {FIRST_RELEASE} is not in this checkout. Clone the whole history.")
    release = Release(tmp_path_factory.mktemp("first-release"))
    subprocess.run(["tar", "-x", "-C", release.root], input=archive, check=True)
    loaded = release.python("-c", "import wakeline.events.base as m; print(m.__file__)")
    assert loaded.startswith(str(release.root)), "this release's code hides the first's"
    # The tests start it dozens of times, and may not be allowed to cache what they compile.
    release.python("-m", "compileall", "-q", release.root)
    return release
