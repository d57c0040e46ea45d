import functools

import pytest

from support.stage import Stage


@pytest.fixture(params=["steady", "restarting"])
def stage_of(request):
    """Each story is told twice: once with a restart from a snapshot after every record."""
    return functools.partial(Stage, restarts=request.param == "restarting")
