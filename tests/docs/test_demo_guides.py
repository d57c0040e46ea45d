"""The commands in the guides to the demos work, and print the lines shown, in that order."""

import re
import shlex

import pytest

from support.programs import CHECKOUT
from support.services import run
from support.stories import story
from wakeline.events.errors import WakelineError
from wakeline.services.simulation.demo.running import scenarios
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.world import World

GUIDE = "".join((CHECKOUT / "docs" / name).read_text() for name in ("demos.md", "incidents.md"))
SESSIONS = {
    block.split()[3]: block for block in re.findall(r"```console\n(.*?)```", GUIDE, re.DOTALL)
}
# The guide only lists these.
OUTCOMES = {
    "double-update": [
        "The removal arrived 2 times and freed the room once: "
        "node-1 holds 1 pod, with 1000m of CPU."
    ],
    "lost-models": [
        "The server holds 0 models, and Kubernetes says of iris: Ready=False (Loading).",
        "3 of 3 deletes are done. The server holds iris, and Kubernetes says: Ready=True (Loaded).",
    ],
    "new-owner": [
        "The new set starts with 1 pod, not 4. Its first cycle is saved, for the UID ..."
    ],
    "half-suspended": ["0 pods are left, after 4 delete calls in all. The condition is Suspended."],
}
SESSIONS |= {name: "\n".join([f"$ wakeline demo {name}", *OUTCOMES[name]]) for name in OUTCOMES}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all, as a reader would have."""
    return tmp_path_factory.mktemp("guide")


def test_every_incident_is_in_the_guide():
    assert {*SESSIONS, "recovery"} == set(scenarios())
    assert [name for name in OUTCOMES if f"| `{name}` |" not in GUIDE] == []


@pytest.mark.parametrize("name", SESSIONS)
def test_the_guide_shows_what_its_commands_print(name, folder):
    for exchange in SESSIONS[name].split("$ wakeline ")[1:]:
        command, *shown = exchange.splitlines()
        # A file, so that this runs with or without a nats-server.
        log = ("--log", "demo.db") if command.startswith("demo") else ()
        result = run(*shlex.split(command), *log, cwd=folder)
        assert result.returncode == 0, result.stderr
        printed = iter(result.stdout.splitlines())
        assert shown
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            found = any(re.fullmatch(pattern, each.strip()) for each in printed)
            assert found, f"`wakeline {command}` does not print {line!r}:\n{result.stdout}"


@story
async def test_a_demo_fails_if_its_point_does_not_hold():
    world = World()
    # Pods that never stop leave the suspension unfinished in another way than the demo says.
    world.kubelet.stop_s = 3000
    with pytest.raises(WakelineError, match="4 of 4 pods are left"):
        await scenarios()["half-suspended"][1](Stage(world))
