"""The pair of connections, where only one of the two fails."""

import asyncio
import socket

import pytest

from wakeline.events.log.interface import LogUnavailable
from wakeline.events.log.nats_connection import Connection
from wakeline.events.log.nats_reconnect import Reconnector
from wakeline.events.log.settings import LogSettings


async def test_a_failed_connection_gives_its_cause_and_abandons_no_look_up(monkeypatch):
    delays_s, finished = [0.02, 0], []

    async def fail(self, settings):
        await asyncio.sleep(delays_s.pop() if delays_s else 60)
        finished.append(self)
        raise LogUnavailable("no such host")

    monkeypatch.setattr(Connection, "open", fail)
    link = Reconnector(LogSettings("nats://127.0.0.1:1"), "probe")
    with pytest.raises(LogUnavailable, match=r"^no such host$"):
        await link.connection()
    await link.close()
    assert len(finished) == 2


@pytest.mark.parametrize(("error", "is_logged"), [(socket.gaierror, False), (KeyError, True)])
async def test_a_look_up_that_fails_after_it_was_given_up_is_not_logged(caplog, error, is_logged):
    look_up = asyncio.get_running_loop().create_future()
    look_up.set_exception(error())
    del look_up
    assert ("never retrieved" in caplog.text) == is_logged
