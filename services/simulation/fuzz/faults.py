"""The faults of a seeded run. Each acts at once, and some mend themselves a little later."""

import logging
import random
from collections.abc import Callable
from dataclasses import replace

from wakeline.events.base import ERA, OPERATOR
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import EraStarted
from wakeline.services.common.kube.interface import NODES, PODS, Json
from wakeline.services.common.runtime.eras import StandingOrders
from wakeline.services.simulation.arithmetic import labels_of, name_of
from wakeline.services.simulation.fuzz.workload import CHURN
from wakeline.services.simulation.network import Call
from wakeline.services.simulation.world import World

logger = logging.getLogger(__name__)

_LONGEST_OUTAGE_S = 6
_SIDE_KINDS = (
    *("namespaces", "persistentvolumeclaims", "csistoragecapacities", "poddisruptionbudgets"),
    *("podgroups", "workersets", "pipelines", "events", "jobs"),
)
_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


class Faults:
    """Each method in `KINDS` injects one fault, and says what it did."""

    KINDS = (
        *("crash", "crash_at_write", "stop", "pause", "partition", "clock_jump"),
        *("bad_log_link", "bad_kube_link", "broken_watches", "expired_watches", "node_flap"),
        *("wiped_log", "rolled_back_log", "new_era", "damaged_snapshot", "held_call"),
        *("dead_webhook", "forbidden_kind"),
    )

    def __init__(self, world: World, chance: random.Random) -> None:
        self._world = world
        self._chance = chance
        self._mends: list[Callable[[], object]] = []
        self._flapping: set[str] = set()
        self._ended = False
        self.injected: list[str] = []

    def inject(self, kind: str) -> None:
        self._note(getattr(self, kind)())

    def end(self) -> None:
        """Mend everything now."""
        world, self._ended = self._world, True
        world.network.calm()
        while self._mends:
            self._mends.pop(0)()
        for instance in world.instances.values():
            instance.before_write = instance.after_write = None

    def held_call(self) -> str:
        """Chance alone seldom strikes while a call is in flight, so this fault lies in wait."""
        world, chance = self._world, self._chance
        left = chance.randint(1, 3)

        def hold_s(call: Call) -> float:
            nonlocal left
            if not left or call.target != "pods" or call.verb == "patch":
                return 0
            left -= 1
            world.later(0, lambda: self._strike(call))
            return chance.choice([0.1, 0.6, 2, 5])

        world.network.hold_s = hold_s
        return f"the next {left} calls on pods will be held back"

    def crash(self, name: str = "") -> str:
        name = name or self._victim()
        self._world.crash(name)
        return f"{name} is killed {self._mend_later(lambda: self._world.start(name))}"

    def crash_at_write(self) -> str:
        name, number, after = self._victim(), self._chance.randint(1, 5), self._flip()
        self._world.crash_at_write(name, number, after=after, restart_after_s=self._outage_s() / 4)
        return f"{name} will be killed just {'after' if after else 'before'} write {number}"

    def stop(self) -> str:
        name = self._victim()
        self._world.stop(name)
        # As a kubelet would, kill it if it takes too long to stop.
        return f"{name} is stopped {self._mend_later(lambda: self._world.restart(name))}"

    def pause(self, name: str = "") -> str:
        name = name or self._victim()
        self._world.pause(name)
        return f"{name} is paused {self._mend_later(lambda: self._world.resume(name))}"

    def partition(self) -> str:
        name, server = self._victim(), self._chance.choice(["log", "kube"])
        self._world.cut(name, server)
        return f"{name} is cut off from {server} {self._mend_later(lambda: self._world.heal(name))}"

    def clock_jump(self) -> str:
        name, jump_s = self._victim(), self._chance.choice([-3600, -5, 5, 3600])
        clock = self._world.instances[name].clock

        def correct() -> None:
            clock.skew_ms -= jump_s * 1000

        clock.skew_ms += jump_s * 1000
        return f"the clock of {name} jumps by {jump_s} s {self._mend_later(correct)}"

    def bad_log_link(self) -> str:
        network = self._world.network
        rates = self._rates("delay", "drop", "lost_reply", "late", "repeat")
        network.log = replace(network.log, **rates)
        return f"calls to the log meet {rates}"

    def bad_kube_link(self) -> str:
        network = self._world.network
        rates = self._rates("delay", "drop", "lost_reply", "late", "repeat", "throttle")
        network.kube = replace(network.kube, **rates)
        return f"calls to Kubernetes meet {rates}"

    def dead_webhook(self) -> str:
        webhooks = self._world.network.dead_webhooks
        webhooks["default"] = self._chance.choice([0.01, 3])
        mended = self._mend_later(lambda: webhooks.pop("default", None))
        return f"binds and status writes fail in a webhook {mended}"

    def forbidden_kind(self) -> str:
        forbidden, plural = self._world.network.forbidden, self._chance.choice(_SIDE_KINDS)
        forbidden.add(plural)
        self._world.cluster.break_watches()
        return f"{plural} cannot be read {self._mend_later(lambda: forbidden.discard(plural))}"

    def broken_watches(self) -> str:
        if self._flip():
            self._world.cluster.end_watches()
            return "all watches time out"
        self._world.cluster.break_watches()
        return "all watches break"

    def expired_watches(self) -> str:
        self._world.cluster.break_watches()
        self._world.cluster.compact()
        return "all watches break, and their versions expire"

    def node_flap(self, name: str = "") -> str:
        api = self._world.api
        steady = [node for node in api.items(NODES) if name_of(node) not in self._flapping]
        if not steady:
            return "no node is left to flap"
        node = self._chance.choice([each for each in steady if name_of(each) == name] or steady)
        name = name_of(node)
        how = self._chance.choice(["removed", "made again", "cordoned", "not ready", "shrunk"])
        spec: Json = {"cordoned": {"unschedulable": True}, "not ready": {"taints": [_NOT_READY]}}
        if how in ("removed", "made again"):
            api.delete(NODES, "", name)
        elif how == "shrunk":
            less = {"status": {"allocatable": {"cpu": "1"}}}
            api.patch(NODES, "", name, less, subresource="status")
        else:
            api.patch(NODES, "", name, {"spec": spec[how]})

        def mend() -> None:
            self._flapping.discard(name)
            if not api.find(NODES, "", name):
                api.add(NODES, node)
            api.patch(NODES, "", name, {"spec": {"unschedulable": None, "taints": None}})
            api.patch(NODES, "", name, {"status": node["status"]}, subresource="status")

        if how == "made again":
            mend()
            return f"node {name} is made again"
        self._flapping.add(name)
        return f"node {name} is {how} {self._mend_later(mend)}"

    def wiped_log(self) -> str:
        self._world.wipe_log()
        return "the log is wiped"

    def rolled_back_log(self) -> str:
        log = self._world.log
        lost = self._chance.choice([1, 3, 10, 30])
        last = max(0, log.entries[-1].sequence - lost) if log.entries else 0
        log.roll_back(last)
        return f"the log is rolled back to record {last}"

    def new_era(self) -> str:
        clock, log, standing = self._world.clock, self._world.log, StandingOrders()
        for entry in log.entries:
            if entry.writer == OPERATOR:
                standing.take(entry)
        events = map(encode_event, [EraStarted("a fault"), *standing.jobs()])
        log.store(ERA, encode_record(ERA, clock.new_id(), 0, clock.now_ms(), events))
        return "an era starts"

    def damaged_snapshot(self) -> str:
        name = self._victim()
        sections = self._world.instances[name].snapshots.sections
        if filled := [section for section, data in sections.items() if data]:
            section = self._chance.choice(filled)
            data = bytearray(sections[section])
            at = self._chance.randrange(len(data))
            data[at] ^= 1
            sections[section] = bytes(data[: at + 1] if self._flip() else data)
        self._world.restart(name)
        return f"{name} restarts with a damaged snapshot"

    def _strike(self, call: Call) -> None:
        sender = call.sender.name
        strikes: list[Callable[[], str]] = [
            lambda: self.crash(sender),
            lambda: self.pause(sender),
            lambda: self.node_flap(call.node),
            lambda: self._make_again(call),
            lambda: f"{self.dead_webhook()}, and {self.new_era()}",
            self._chance.choice([self.wiped_log, self.rolled_back_log, self.new_era]),
        ]
        for strike in self._chance.sample(strikes, 0 if self._ended else 2):
            self._note(f"while the {call.verb} of pod {call.name} is held back, {strike()}")

    def _make_again(self, call: Call) -> str:
        api = self._world.api
        old = api.find(PODS, call.namespace, call.name)
        if old is None or CHURN not in labels_of(old):
            return "nothing happens"
        api.delete(PODS, call.namespace, call.name, grace_s=0)
        spec = {key: value for key, value in old["spec"].items() if key != "nodeName"}
        api.add(PODS, {"metadata": old["metadata"], "spec": spec})
        return "it is made again"

    def _note(self, done: str) -> None:
        self.injected.append(done)
        logger.info("Fault: %s.", done)

    def _victim(self) -> str:
        """Leaders more often than standbys, since more hangs on them."""
        name = self._chance.choice(list(self._world.instances))
        term_holder = self._world.leader(name.partition("@")[0])
        return term_holder if term_holder and self._flip() else name

    def _rates(self, *kinds: str) -> dict[str, float]:
        return {kind: self._chance.choice([0, 0.05, 0.3]) for kind in kinds}

    def _flip(self) -> bool:
        return self._chance.random() < 0.5

    def _outage_s(self) -> float:
        return round(_LONGEST_OUTAGE_S * self._chance.random() ** 2, 2)

    def _mend_later(self, mend: Callable[[], object]) -> str:
        def unless_mended() -> None:
            if mend in self._mends:
                self._mends.remove(mend)
                mend()

        self._mends.append(mend)
        self._world.later(outage_s := self._outage_s(), unless_mended)
        return f"for {outage_s} s"
