"""The life of each pod: when it arrived, was bound and ended, and whether it was evicted.

A pod has one life, however often restarts, rollbacks and eras make the log repeat it. Times are
Kubernetes' own where the log has them. From an era's start on, the lives are the same whether or
not the eras before it were read, which is what lets those be trimmed.
"""

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.usage import Unseen
from wakeline.projections.nodes import add_amounts
from wakeline.projections.queue_tree import NOBODY, QueueTree
from wakeline.projections.usage.notes import (
    DELETED,
    NEW_ERA,
    Allocated,
    Bound,
    Declared,
    Ended,
    EraBegan,
    Evicted,
    Page,
    Profile,
    Routed,
    Seen,
    SightBack,
    SightLost,
)

read_page = msgspec.json.Decoder(Page).decode


class Charge(Struct, frozen=True, eq=False, gc=False):
    """Who pays for a pod, and for what. `queue` is empty for a pod that is in none.

    `devices` are those of its resource claims, by class.
    """

    queue: str
    profile: Profile
    devices: Amounts | None = None

    @property
    def user(self) -> str:
        return self.profile.user or NOBODY

    @property
    def requests(self) -> Amounts:
        return self.profile.requests | self.devices if self.devices else self.profile.requests


class Life(Struct, gc=False):
    """`bound_ms` and `ended_ms` are None until they happen. `outcome` is a phase, or `Deleted`.

    `charge` is the last. Each of the `earlier` ones, as before a resize, held until its time.
    """

    charge: Charge
    arrived_ms: int
    # When the log last showed it alive, or else its end.
    seen_ms: int
    bound_ms: int | None = None
    ended_ms: int | None = None
    outcome: str = ""
    # The reason, if it was preempted, evicted or drained, by whomever.
    eviction: str = ""
    # False if it was first seen on its node, in a log without Kubernetes' times.
    wait_known: bool = True
    earlier: tuple[tuple[int, Charge], ...] = ()

    @property
    def wait_ms(self) -> int | None:
        """From its creation to its bind."""
        if self.bound_ms is None or not self.wait_known:
            return None
        return max(self.bound_ms - self.arrived_ms, 0)

    @property
    def lost_ms(self) -> int | None:
        """An eviction loses the whole run, from the bind to the end. None if there was none."""
        if not self.eviction or self.bound_ms is None or self.ended_ms is None:
            return None
        return self.ended_ms - self.bound_ms


class _Outlook(Struct):
    """The first that an era says of queues. Writers start in any order, so it counts at once."""

    routed: Routed | None = None
    queues: dict[str, str] = {}


class Lives:
    """`preview` every page of an era before you `add` any, and `charge_devices` at the end."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Life] = {}
        self.unseen: list[Unseen] = []
        # When an observer first spoke in each era.
        self.eras_ms: list[int] = []
        # Since when nobody has been looking, and why, if that is so at the end.
        self.blind: SightLost | None = None
        # When an archived era ends. What is known of later times is another file's to count.
        self.cut_ms: int | None = None
        # By a claim's namespace and name.
        self._allocations: dict[tuple[str, str], list[Allocated]] = defaultdict(list)
        self._claimants: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._unlisted: dict[str, Life] = {}
        self._outlooks: deque[_Outlook] = deque()
        self._started = False
        self._tree = QueueTree(None)
        self._queues: dict[str, str] = {}
        self._profiles: list[Profile] = []
        self._charges: dict[int, Charge] = {}
        self._handlers: dict[type, Callable[[Any], None]] = {
            Seen: self._seen,
            Allocated: self._allocated,
            Bound: self._bound,
            Ended: self._ended,
            Evicted: self._evicted,
            Declared: self._declared,
            Routed: self._routed,
            EraBegan: self._era_began,
            SightLost: self._sight_lost,
            SightBack: self._sight_back,
        }

    def preview(self, page: Page) -> None:
        if page.opens_era or not self._outlooks:
            self._outlooks.append(_Outlook())
        outlook = self._outlooks[-1]
        for note in page.notes:
            if type(note) is Declared:
                outlook.queues.setdefault(note.application, note.queue)
            elif type(note) is Routed:
                outlook.routed = outlook.routed or note

    def add(self, page: Page) -> None:
        if page.opens_era or not self._started:
            outlook, self._started = self._outlooks.popleft(), True
            self._queues, self._unlisted = outlook.queues, self._living()
            if outlook.routed and outlook.routed.file != self._tree.file:
                self._tree = QueueTree(outlook.routed.file)
        self._profiles, self._charges, handlers = page.profiles, {}, self._handlers
        for note in page.notes:
            handlers[type(note)](note)

    def charge_devices(self) -> Iterator[None]:
        """In steps. A claim that pods share counts once, for the one that has run the longest."""
        for claim, allocations in self._allocations.items():
            users = ((self.by_uid[uid], uid) for uid in self._claimants.get(claim, ()))
            starts = [(life.bound_ms, uid) for life, uid in users if life.bound_ms is not None]
            paid_until_ms = 0
            for bound_ms, uid in sorted(starts):
                life = self.by_uid[uid]
                if life.ended_ms is None:
                    _add_devices(life, allocations[-1].devices, max(bound_ms, paid_until_ms))
                    break
                if life.ended_ms > paid_until_ms:
                    # A name may stand for one claim after another.
                    after = bisect(allocations, life.seen_ms, key=lambda each: each.time_ms)
                    devices = allocations[max(after - 1, 0)].devices
                    _add_devices(life, devices, max(bound_ms, paid_until_ms))
                    paid_until_ms = life.ended_ms
            yield

    def unseen_until(self, time_ms: int) -> list[Unseen]:
        """With the period that the log ends in, if nobody was looking then."""
        last = [Unseen(self.blind.time_ms, time_ms, self.blind.cause)] if self.blind else []
        return [*self.unseen, *last]

    def _living(self) -> dict[str, Life]:
        return {uid: life for uid, life in self.by_uid.items() if life.ended_ms is None}

    def _seen(self, note: Seen) -> None:
        charge = self._charges.get(note.profile)
        if charge is None:
            charge = self._charges[note.profile] = self._charge(self._profiles[note.profile])
        for claim in charge.profile.claims:
            self._claimants[charge.profile.namespace, claim][note.uid] = None
        life = self.by_uid.get(note.uid)
        if life is None:
            life = self.by_uid[note.uid] = Life(charge, note.created_ms or note.time_ms, 0)
            life.wait_known = not note.on_node
            life.seen_ms = 0 if note.finished else note.time_ms
            return
        if life.outcome == DELETED:
            # It was only missing from a list.
            life.ended_ms, life.outcome = None, ""
        if life.ended_ms is None:
            relisted = self._unlisted.pop(note.uid, None)
            _recharge(life, charge, self.eras_ms[-1] if relisted and self.eras_ms else note.time_ms)
            life.seen_ms = life.seen_ms if note.finished else note.time_ms

    def _allocated(self, note: Allocated) -> None:
        self._allocations[note.namespace, note.name].append(note)

    def _bound(self, note: Bound) -> None:
        life = self.by_uid.get(note.uid)
        if life is None or life.bound_ms is not None or life.ended_ms is not None:
            return
        if note.bound_ms:
            life.bound_ms, life.wait_known = note.bound_ms, True
        elif self.blind and not life.wait_known:
            life.bound_ms = max(life.arrived_ms, self.blind.time_ms)
        else:
            life.bound_ms = note.time_ms

    def _ended(self, note: Ended) -> None:
        life = self.by_uid.get(note.uid)
        if life is None or life.ended_ms is not None:
            return
        if note.finished_ms:
            ended_ms = min(note.finished_ms, note.time_ms)
        elif self.blind:
            # Nobody pays for time in which a pod may have been gone.
            ended_ms = life.seen_ms and max(self.blind.time_ms, life.seen_ms)
        else:
            ended_ms = note.time_ms
        _end(life, ended_ms, note.outcome)
        life.seen_ms = note.time_ms

    def _evicted(self, note: Evicted) -> None:
        life = self.by_uid.get(note.uid)
        # What is said of a pod long after its end did not end it.
        if life and (life.ended_ms is None or life.seen_ms == note.time_ms):
            life.eviction = note.reason if note.announced else life.eviction or note.reason

    def _declared(self, note: Declared) -> None:
        if self._queues[note.application] != note.queue:
            self._queues[note.application] = note.queue
            self._route_again(note.time_ms)

    def _routed(self, note: Routed) -> None:
        if note.file != self._tree.file:
            self._tree = QueueTree(note.file)
            self._route_again(note.time_ms)

    def _era_began(self, note: EraBegan) -> None:
        # A bind in a new log's first second is dated to the start of that second.
        self.eras_ms.append(note.time_ms - note.time_ms % 1000 if note.first else note.time_ms)
        if len(self.eras_ms) == 1:
            self.blind = SightLost(self.eras_ms[0], NEW_ERA)

    def _sight_lost(self, note: SightLost) -> None:
        self.blind = note

    def _sight_back(self, note: SightBack) -> None:
        if blind := self.blind:
            self.unseen.append(Unseen(blind.time_ms, note.time_ms, blind.cause))
            for life in self._unlisted.values():
                if life.ended_ms is None:
                    _end(life, max(blind.time_ms, life.seen_ms), DELETED)
        self.blind, self._unlisted = None, {}

    def _route_again(self, time_ms: int) -> None:
        self._charges = {}
        for uid, life in self._living().items():
            if uid not in self._unlisted:
                _recharge(life, self._charge(life.charge.profile), time_ms)

    def _charge(self, profile: Profile) -> Charge:
        if not profile.routed:
            return Charge(profile.queue, profile)
        asked = profile.queue or self._queues.get(profile.application, "")
        asked = self._tree.asked(asked, profile.foreign_queue)
        path = self._tree.leaf_of(asked, profile.user, profile.groups, profile.namespace)
        return Charge(path, profile)


def _recharge(life: Life, charge: Charge, time_ms: int) -> None:
    old = life.charge
    if old.queue != charge.queue or old.profile != charge.profile:
        until_ms = max(time_ms, life.earlier[-1][0]) if life.earlier else time_ms
        life.earlier, life.charge = (*life.earlier, (until_ms, old)), charge


def _add_devices(life: Life, devices: Amounts, since_ms: int) -> None:
    def with_devices(charge: Charge) -> Charge:
        add_amounts(both := dict(devices), charge.devices or {})
        return Charge(charge.queue, charge.profile, both)

    before = [each for each in life.earlier if each[0] <= since_ms]
    after = life.earlier[len(before) :]
    before.append((since_ms, after[0][1] if after else life.charge))
    life.earlier = (*before, *((until_ms, with_devices(charge)) for until_ms, charge in after))
    life.charge = with_devices(life.charge)


def _end(life: Life, ended_ms: int, outcome: str) -> None:
    began_ms = life.arrived_ms if life.bound_ms is None else life.bound_ms
    life.ended_ms, life.outcome = max(ended_ms, began_ms), outcome


def lives_in(pages: Iterable[bytes]) -> Lives:
    lives = Lives()
    era: list[Page] = []
    for page in map(read_page, pages):
        lives.preview(page)
        if page.opens_era:
            for earlier in era:
                lives.add(earlier)
            era.clear()
        era.append(page)
    for page in era:
        lives.add(page)
    list(lives.charge_devices())
    return lives
