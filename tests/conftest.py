"""Fixtures and rules that hold for every test."""

import asyncio
import inspect

import pytest
from hypothesis import HealthCheck, settings

from support.control_plane import ControlPlane

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def control_plane():
    """One etcd and API server for the whole run. Most tests want `real_cluster`."""
    with ControlPlane() as plane:
        plane.confine_services()
        yield plane


@pytest.fixture
def real_cluster(control_plane):
    """The control plane, with nothing left of earlier tests but their CRDs."""
    control_plane.empty()
    yield control_plane
    control_plane.empty()


@pytest.fixture(autouse=True)
def no_leaked_tasks(request):
    """Every task has an owner: none may outlive an async test and its fixtures."""
    if inspect.iscoroutinefunction(request.function):
        request.getfixturevalue("_leak_check")


@pytest.fixture
async def _leak_check():
    yield
    leaked = asyncio.all_tasks() - {asyncio.current_task()}
    if leaked:
        # A task that was just cancelled, or that closes a dropped generator, ends by itself.
        _, leaked = await asyncio.wait(leaked, timeout=1)
    assert not leaked, f"The test left tasks running: {leaked}"
