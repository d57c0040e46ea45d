"""Logs written by hand in which hours pass, for tests of usage."""

from support.accounts import GPU, HOUR_MS
from support.queues import queue, queue_file
from support.transcript import START_MS, Transcript, names
from wakeline.events.facts.membership import Membership
from wakeline.events.facts.pods import Pod, PodSpec, PodTimes
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.lifecycle import (
    CursorAdvanced,
    EraStarted,
    SyncCompleted,
    SyncStarted,
    TermReleased,
)
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.services.common.formats.queue_file.reading import read_queue_file


class TimedLog(Transcript):
    """A log whose records have the time that `at` has set, in hours since it began."""

    def __init__(self, start_ms=START_MS):
        super().__init__()
        self.start_ms = self.now_ms = start_ms
        self.file = read_queue_file(queue_file(queue("a"), queue("b")))
        self.relist()

    def at(self, hours):
        self.now_ms = self.start_ms + round(hours * HOUR_MS)
        return self

    def record(self, writer, term, count, *events, **claim):
        encoded = map(encode_event, events)
        return self.raw(writer, encode_record(writer, term, count, self.now_ms, encoded, **claim))

    def tick(self):
        self.say("shim", CursorAdvanced("pods", "1", "a test"))

    def relist(self, *events):
        """A new shim lists the cluster before the controller has read the queue file."""
        self.claim("shim")
        self.say("shim", SyncStarted("pods"), *events, SyncCompleted("pods"))
        self.say("controller", QueueFileAccepted(self.file))

    def new_era(self, *listed):
        last = max((each.sequence for each in self.entries if each.writer == "era"), default=0)
        self.record("era", f"era-{len(self.entries)}", 0, EraStarted("a test", last))
        self.relist(*listed)

    def pod(self, name, queue="a", gpus=1, user="", node="n", **fields):
        """It is made now, and bound at once if it has a node."""
        requests = {"cpu": 2000, GPU: gpus, "pods": 1}
        spec = PodSpec("wakeline", True, requests, membership=Membership(queue, user))
        fields = {
            "created_ms": self.now_ms,
            "times": PodTimes(self.now_ms) if node else None,
        } | fields
        return PodObserved(
            Pod(*names(name), fields.pop("application", "app"), spec, node=node, **fields)
        )


def two_teams(user="ann"):
    """A pod waits an hour, holds 8 GPUs for two, and is evicted. Another holds one for six."""
    log = TimedLog()
    big = log.pod("big", "a", 8, user, node="", labels={"team": "vision"})
    log.say("shim", big, log.pod("small", "b", labels={"team": "speech"}))
    log.at(1).say("shim", PodBound(*names("big"), "n", log.now_ms))
    log.at(3).say("shim", PodDisrupted(*names("big"), "n", "Priority"), PodRemoved(*names("big")))
    log.at(4).say("shim", TermReleased())
    log.at(5).relist()
    log.at(6).say("shim", PodRemoved(*names("small")))
    return log
