"""Has the planner decide until the world is at rest, and shows each decision to the judge."""

from dataclasses import replace

from oracle.manifests import PREEMPTION_DELAY_S
from oracle.model import Kept, Work
from oracle.rules import HOLD_AFTER_S, Judge, Violation, names, where
from support.teams import GPU

_QUIET_MS = 1000 * (max(PREEMPTION_DELAY_S, HOLD_AFTER_S) + 2)
_MOST_ORDERS = 25
_MOST_STEPS = 500


class Referee:
    """`on_order` is told of the nodes of each order, so that a scene can bring trouble there."""

    def __init__(self, world, trials, on_order):
        self.world, self.cluster, self.on_order = world, world.cluster, on_order
        self.judge = Judge(world.cluster, trials)
        self._orders, self._remade, self._troubled = 0, False, False
        self._reclaiming = {}

    def run_to_rest(self):
        world = self.world
        self._orders, self._remade, self._troubled = 0, False, False
        self._settle()
        while (next_ms := world.next_ms()) <= world.stirred_ms + _QUIET_MS:
            world.turn_clock(next_ms)
            self._settle()
        world.turn_clock(world.stirred_ms + _QUIET_MS)
        world.tell("at rest")
        self.judge.tried("EvictionsStop", self._remade, self._troubled)
        self.judge.rest()

    def _settle(self):
        world = self.world
        for _ in range(_MOST_STEPS):
            world.fold()
            events = world.planner.decide(world.now_ms)
            if events:
                world.state.apply(events, world.now_ms)
            elif not world.planner.busy:
                self.judge.idle()
                return
            for event in events:
                if follow := getattr(self, "_" + event.wire_name().replace(".", "_"), None):
                    follow(event)
        raise Violation("EvictionsStop", "the planner never stops deciding")

    def _pod_placed(self, event):
        self._place({event.uid: event.node})

    def _gang_placed(self, event):
        self._place({member.uid: member.node for member in event.members})
        gang, kept = self.cluster.pods[event.members[0].uid].gang, self.cluster.kept
        gang.growing = False
        kept.pop(("hold", event.gang.name), None)
        self._fill_vacancy(gang)
        if event.reserved:
            places = _standing_in(event.reserved, gang.absent)
            kept["started", gang.name] = Kept("started", gang.name, places, places)

    def _fill_vacancy(self, gang):
        """It need not be kept any more, though it may be for the rest of its minute."""
        if vacancy := self.cluster.kept.pop(("vacancy", gang.name), None):
            self.cluster.kept["filled", gang.name] = replace(vacancy, kind="filled")

    def _place(self, nodes):
        self.world.tell("placed " + ", ".join(f"{pod} on {node}" for pod, node in nodes.items()))
        self.judge.placement(nodes)
        for name, node in nodes.items():
            self.world.start(self.cluster.pods[name], node)
            if any(name in names for names in self._reclaiming.values()):
                self.cluster.pods[name].reclaimed = self.cluster.now

    def _gang_reserved(self, event):
        name = event.gang.name
        for work in [each for each in self.cluster.waiting() if each.name == name]:
            pods = _standing_in(event.rooms, work.pods)
            self.world.tell(f"{name} holds {where(pods)}{' and quota' if event.queue else ''}")
            self.judge.hold(work, pods)
            quota = work.pods if event.queue else []
            self.cluster.kept["hold", name] = Kept("hold", name, pods, quota)

    def _gang_stalled(self, event):
        if self.cluster.kept.pop(("hold", event.gang.name), None):
            self.world.tell(f"{event.gang.name} holds nothing any more")

    def _gang_released(self, event):
        self._gang_stalled(event)
        if kept := self.cluster.kept.pop(("started", event.gang.name), None):
            self.world.tell(f"{kept.owner} loses its places: {event.reason}")
            self.world.stir()
            if self.cluster.running(kept.pods[0].gang):
                self.judge.taking_places(kept)

    def _eviction_ordered(self, event):
        cluster, name = self.cluster, event.on_behalf_of.name
        victims, rooms = [cluster.pods[victim.uid] for victim in event.victims], []
        if event.waiting:
            pods = [cluster.pods[uid] for uid in event.waiting]
            work = Work(name, [*pods, *(pods[0].gang.absent if pods[0].gang else ())])
            rooms = _standing_in(event.rooms, work.pods)
            self.world.tell(f"{name} evicts {names(victims)} ({event.reason}), for {where(rooms)}")
            self.judge.order(work, victims, rooms, event.reason == "QueueGuarantee")
            self._reclaiming[name] = event.waiting if event.reason == "QueueGuarantee" else ()
            cluster.kept["order", name] = Kept("order", name, rooms, work.pods)
            for gang in dict.fromkeys(pod.gang for pod in victims if pod.gang):
                self._fill_vacancy(gang)
        else:
            self.world.tell(f"{name} is given up")
            self.judge.giving_up(victims)
        self._orders += 1
        if self._orders > _MOST_ORDERS:
            raise Violation("EvictionsStop", f"there were {self._orders} orders, and no rest")
        self._remade |= any(pod.remade for pod in victims)
        self.world.stir()
        self.world.delete(victims)
        self._troubled |= self.on_order(rooms) or any(pod.sticks for pod in victims)

    def _eviction_ended(self, event):
        self._reclaiming.pop(event.on_behalf_of.name, None)
        if self.cluster.kept.pop(("order", event.on_behalf_of.name), None):
            self.world.tell(f"the order for {event.on_behalf_of.name} ends: {event.outcome}")


def _standing_in(rooms, pods):
    """The log does not say which pod a room is for, so each that it suits keeps its rivals off."""
    found = []
    for room in rooms:
        asks = {"cpu": room.requests["cpu"] // 1000, "gpu": room.requests.get(GPU, 0)}
        first, *others = [pod for pod in pods if pod.asks == asks] or [replace(pods[0], asks=asks)]
        found += [first.on(room.node) for _ in range(room.count)]
        others = [pod for pod in others if _bearing(pod) != _bearing(first)]
        found += [replace(pod, node=room.node, asks={"cpu": 0, "gpu": 0}) for pod in others]
    return found


def _bearing(pod):
    return (pod.app, pod.apart, pod.port)
