"""Whether a process can do its job now, and if not, why."""

from msgspec import Struct

from wakeline.events.base import SCHEDULER
from wakeline.projections.writers import Writers
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.leadership import Leadership

# A busy log puts every reader a few records behind for a moment. Probes time out after 1 s.
CATCH_UP_TIMEOUT_S = 0.5


class Check(Struct, frozen=True):
    subject: str
    passed: bool
    words: str

    def __str__(self) -> str:
        return f"[{'+' if self.passed else '-'}] {self.subject}: {self.words}"


async def readiness(host: Host) -> list[Check]:
    follower = host.follower
    await follower.until(lambda: follower.at_head or follower.warning.cause, CATCH_UP_TIMEOUT_S)
    log = _check_log(follower)
    if not log.passed:
        # What the fold says of terms and syncs is out of date.
        return [log]
    return [log, *(_check_role(each, follower.state.writers) for each in host.leaderships)]


def _check_log(follower: Follower) -> Check:
    if follower.at_head:
        return Check("log", True, f"read up to its end, at record {follower.fold.sequence}")
    if cause := follower.warning.cause:
        return Check("log", False, f"cannot be read: {cause}")
    return Check("log", False, f"still being read, at record {follower.fold.sequence}")


def _check_role(leadership: Leadership, writers: Writers) -> Check:
    name, writer = leadership.role.name, leadership.writer
    if writer is None or not writer.current:
        term = writers.terms.current.get(name)
        if cause := leadership.warning.cause:
            return Check(name, False, f"cannot claim the term: {cause}")
        if term is None or term.released:
            return Check(name, False, "nobody holds the term yet")
        if cause := leadership.unproven:
            return Check(name, False, f"stands by, but has yet to list Kubernetes: {cause}")
        return Check(name, True, f"stands by while {term.instance} leads")
    if writer.stalled:
        cause = writer.warning.cause or "its records do not come back"
        return Check(name, False, f"leads, but cannot append: {cause}")
    # The scheduler syncs nothing, and restarting it would not bring back what it waits for.
    if name == SCHEDULER:
        return Check(name, True, "leads")
    if behind := writers.open_syncs(name):
        kinds = "; ".join(f"{kind} ({sync.reason})" for kind, sync in behind.items())
        # A kind that only some work needs must not hold up a rollout, which may be what mends it.
        works = writers.sees(name) and not writer.term.cut_off
        return Check(name, works, f"leads, but has yet to sync {kinds}")
    if cause := writer.term.cut_off:
        return Check(name, False, f"leads, but is cut off from Kubernetes: {cause}")
    if writers.in_sync(name):
        return Check(name, True, "leads, and is in sync")
    return Check(name, False, "leads, but has yet to sync")
