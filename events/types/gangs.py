"""Facts about PodGroups, and the scheduler's decisions about a gang as a whole."""

from wakeline.events.base import OBSERVERS, SCHEDULER, Event, PositionText, Thing
from wakeline.events.facts.gangs import Finished, Member, PodGroup, Room
from wakeline.events.words import counted


class PodGroupObserved(Event, frozen=True, tag="podgroup.observed"):
    """A PodGroup appeared, or its minimums changed."""

    writers = OBSERVERS

    group: PodGroup

    def about(self) -> tuple[Thing, ...]:
        return (self.group.thing(),)

    def describe(self) -> str:
        return f"{self.group.thing()} was seen, with a minimum of {self.group.min_member}"


class PodGroupRemoved(Event, frozen=True, tag="podgroup.removed"):
    """A PodGroup has gone. Its pods that are not placed yet wait for another."""

    writers = OBSERVERS

    uid: str
    namespace: str
    name: str

    def about(self) -> tuple[Thing, ...]:
        return (Thing("podgroup", self.namespace, self.name, self.uid),)

    def describe(self) -> str:
        return f"{self.about()[0]} has gone"


class GangEvent(Event, frozen=True):
    """A decision about one gang. The `uid` of `gang` is its id. A lone pod is a gang of one."""

    writers = frozenset({SCHEDULER})

    gang: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.gang,)


class GangPlaced(GangEvent, frozen=True, tag="gang.placed"):
    """All these members take their room from here on, or none does.

    `reserved` is kept until `until_ms` for members that do not exist yet. `filled` is room that
    was reserved earlier, and that these members now take. The last two are as in `pod.placed`.
    """

    members: tuple[Member, ...]
    seen: PositionText
    why: str = ""
    reserved: tuple[Room, ...] = ()
    until_ms: int = 0
    filled: tuple[Room, ...] = ()
    decided_ms: int = 0
    backfilled: bool = False

    def about(self) -> tuple[Thing, ...]:
        pods = (Thing("pod", self.gang.namespace, each.name, each.uid) for each in self.members)
        nodes = dict.fromkeys(each.node for each in self.members)
        return (self.gang, *pods, *(Thing("node", "", node) for node in nodes))

    def describe(self) -> str:
        later = sum(room.count for room in self.reserved)
        text = f"{self.gang} had {len(self.members)} of its pods placed together"
        if later:
            text += f", and room reserved for {later} more"
        return f"{text}: {self.why}" if self.why else text


class GangStalled(GangEvent, frozen=True, tag="gang.stalled"):
    """The gang has been unable to start or complete since `since_ms`.

    It holds nothing back now, and may do so from `hold_from_ms`. If `deadline_ms` is set, it is
    given up then.
    """

    since_ms: int
    hold_from_ms: int
    deadline_ms: int = 0

    def describe(self) -> str:
        return f"{self.gang} waits{', with its timeout running' if self.deadline_ms else ''}"


class GangReserved(GangEvent, frozen=True, tag="gang.reserved"):
    """Room, or the quota of `queue`, is kept for the gang until `until_ms`.

    For a gang that waits, later pods may not take it as it comes free. For one that has `started`,
    it is free already and awaits members that do not exist yet. `shortfall` is how many millionths
    of what is held had yet to come free when the hold began or was renewed.
    """

    rooms: tuple[Room, ...]
    until_ms: int
    queue: str = ""
    started: bool = False
    shortfall: int = 0

    def describe(self) -> str:
        nodes = len({room.node for room in self.rooms})
        kept = [f"room on {counted(nodes, 'node')}"] if nodes else []
        kept += [f"the quota of {self.queue}"] if self.queue else []
        return f"{self.gang} holds back {' and '.join(kept)}"


class GangReleased(GangEvent, frozen=True, tag="gang.released"):
    """The gang's timer and reservations end. If `soft`, its pods now go one by one."""

    reason: str
    soft: bool = False

    def describe(self) -> str:
        return f"{self.gang} keeps nothing any more: {self.reason}"


class GangRunRestated(GangEvent, frozen=True, tag="info.gang_run_restated"):
    """What an earlier era or log knew of the gang's run, which its pods may no longer show.

    It has `grown` if its minimum was raised while it ran.
    """

    finished: tuple[Finished, ...] = ()
    grown: bool = False

    def describe(self) -> str:
        done = counted(sum(each.count for each in self.finished), "member")
        return f"{self.gang} goes on with its run, in which {done} finished"
