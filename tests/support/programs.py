"""Finding the programs and data that tests need, and waiting for what they do."""

import asyncio
import inspect
import os
import shutil
import socket
import sys
import time
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS = CHECKOUT / ".tools"

_ports_given = set()


def missing(what):
    """Skip the test with a notice. In CI a skip would hide a gap, so it fails there."""
    if "pytest" not in sys.modules:
        raise SystemExit(what)
    pytest = sys.modules["pytest"]
    if os.environ.get("CI") == "true":
        pytest.fail(what, pytrace=False)
    pytest.skip(what, allow_module_level=True)


def find_program(name):
    folders = [
        os.environ.get("KUBEBUILDER_ASSETS"),
        str(TOOLS / "kube" / "bin"),
        str(TOOLS / "mlserver" / "bin") if name == "mlserver" else None,
        os.environ.get("PATH"),
        "/usr/sbin",
    ]
    return shutil.which(name, path=os.pathsep.join(filter(None, folders)))


def require_program(name):
    return find_program(name) or missing(
        f"{name} is not installed. Run scripts/test, or put it on PATH."
    )


def shared_path(*parts):
    """A file in the folder of public data beside the checkout."""
    path = CHECKOUT.parent.joinpath("shared", *parts)
    if not path.exists():
        missing(f"{path} does not exist.")
    return path


def free_port():
    """A loopback port that is free now, and that this process has not handed out before."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def until(what, look, seconds=60):
    """Call `look` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    pause_s = 0.01
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {seconds} s for {what}; last saw {seen!r}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.25)
    return seen


async def until_async(what, look, seconds=60):
    """`until` on the event loop's clock, real or virtual. `look` may be a coroutine function."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    pause_s = 0.01
    while True:
        seen = look()
        if inspect.isawaitable(seen):
            seen = await seen
        if seen:
            return seen
        if loop.time() > deadline:
            raise AssertionError(f"Waited {seconds} s for {what}; last saw {seen!r}")
        await asyncio.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.25)
