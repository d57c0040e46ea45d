"""The pair of connections, where only one of the two fails."""

import asyncio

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
