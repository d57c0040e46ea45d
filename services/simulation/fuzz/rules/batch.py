"""Gangs start whole, and evictions are lawful, by the checker's own reading of the manifests."""

import json

from wakeline.services.common.kube.interface import PODS, Json
from wakeline.services.simulation.arithmetic import (
    allocatable,
    exceeded,
    is_finished,
    is_terminating,
    labels_of,
    name_of,
    node_of,
    total,
    uid_of,
    welcomes,
)
from wakeline.services.simulation.cluster.store import Write
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation
from wakeline.services.simulation.fuzz.ledger import choices_in, place_of
from wakeline.services.simulation.network import Call

_TASK_GROUPS = "yunikorn.apache.org/task-groups"


def _annotations(pod: Json) -> Json:
    return dict(pod["metadata"].get("annotations", {}))


def _gang_of(pod: Json) -> str:
    labels, annotations = labels_of(pod), _annotations(pod)
    if _TASK_GROUPS in annotations:
        return labels.get("wakeline.dev/application", "")
    return str(
        labels.get("wakeline.dev/gang")
        or labels.get("jobset.sigs.k8s.io/jobset-name")
        or labels.get("scheduling.x-k8s.io/pod-group")
        or annotations.get("scheduling.k8s.io/group-name", "")
    )


class _BatchRule(Rule):
    """It remembers every pod that ever was, and which of them ever had a node."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.pods: dict[str, Json] = {}
        self.members: dict[str, set[str]] = {}
        self.sizes: dict[str, int] = {}
        self.started: set[str] = set()

    def on_write(self, write: Write, call: Call | None) -> None:
        found = write.after or write.before or {}
        if write.resource.kind == "PodGroup":
            self.sizes[name_of(found)] = found["spec"].get("minMember", 0)
        elif write.resource.kind == "JobSet":
            [job] = found["spec"]["replicatedJobs"]
            self.sizes[name_of(found)] = job["template"]["spec"]["parallelism"]
        elif write.resource == PODS:
            self.pods[uid_of(found)] = found
            if gang := _gang_of(found):
                self.members.setdefault(gang, set()).add(uid_of(found))
                annotations = _annotations(found)
                if (size := annotations.get("wakeline.dev/gang-size", "")).isdigit():
                    self.sizes[gang] = int(size)
                elif _TASK_GROUPS in annotations:
                    groups = json.loads(annotations[_TASK_GROUPS])
                    self.sizes[gang] = sum(group["minMember"] for group in groups)
            if node_of(found):
                self.started.add(uid_of(found))


class GangsStartWhole(_BatchRule):
    """No member is placed unless that brings its gang to its minimum, reserved room included.

    At rest, a gang whose members all wait is one that does not fit.
    """

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._loose: set[str] = set()

    def on_record(self, appended: Appended) -> None:
        for event in appended.events if self.members else ():
            if event.get("soft"):
                self._loose.add(event["gang"]["name"])
            uids = [uid for uid, _ in choices_in(event)]
            self.started.update(uids)
            gang = _gang_of(self.pods[uids[0]]) if uids else ""
            if gang not in self.sizes or gang in self._loose:
                continue
            reserved = sum(room.get("count", 1) for room in event.get("reserved", ()))
            count = len(self.members[gang] & self.started) + reserved
            if count < self.sizes[gang]:
                raise Violation(f"gang {gang} was started with {count} of {self.sizes[gang]}")
            if reserved:
                self._loose.add(gang)

    def excuses_wait(self, pod: Json) -> bool:
        return self._room_is_kept()

    def at_rest(self) -> None:
        checker = self.checker
        for gang, uids in self.members.items():
            pods = [checker.pods[uid] for uid in sorted(uids) if uid in checker.pods]
            pods = [pod for pod in pods if not is_finished(pod) and not is_terminating(pod)]
            size = self.sizes.get(gang, 0)
            if not 0 < size <= len(pods) or any(map(node_of, pods)):
                continue
            excused = any(rule.excuses_wait(pods[0]) for rule in checker.rules)
            wait = checker.fold.state.cluster.pods[uid_of(pods[0])].wait
            if wait and wait.code.startswith("Gang") and not excused and self._fit(pods[:size]):
                raise Violation(f"gang {gang} fits, but waits: {wait.message}")

    def _room_is_kept(self) -> bool:
        records = self.checker.fold.state.gangs.by_id.values()
        return any(record.rooms or record.queue for record in records)

    def _fit(self, pods: list[Json]) -> bool:
        """Members are alike, so filling one node after another is exact."""
        checker, left = self.checker, list(pods)
        for name, node in checker.nodes.items():
            here = [p for p in checker.pods.values() if node_of(p) == name and not is_finished(p)]
            while left and welcomes(node, left[-1]):
                used = total(checker.requests[uid_of(pod)] for pod in here)
                if exceeded(allocatable(node), used, checker.requests[uid_of(left[-1])]):
                    break
                here.append(left.pop())
        return not left


class Evictions(_BatchRule):
    """Only ordered pods are evicted. They are ours, rank lower if need be, and break no gang."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._ordered: set[str] = set()

    def on_write(self, write: Write, call: Call | None) -> None:
        super().on_write(write, call)
        pod = write.before
        evicted = call and call.verb == "evict" and write.resource == PODS
        if evicted and pod and uid_of(pod) not in self._ordered:
            raise Violation(f"pod {name_of(pod)} was evicted with no order in the log")

    def on_record(self, appended: Appended) -> None:
        for event in appended.events:
            self.started.update(uid for uid, _ in choices_in(event))
            if event["type"] == "eviction.ordered":
                self._ordered.update(victim["uid"] for victim in event["victims"])
                for victim in () if event.get("restated") else event["victims"]:
                    self._check_victim(event, self.pods[victim["uid"]])
                    self._check_gang(event, victim)
        orders = self.checker.fold.state.evictions.orders.values()
        victims = [victim.uid for order in orders for victim in order.event.victims]
        if len(set(victims)) < len(victims):
            raise Violation("two orders share a victim")

    def at_rest(self) -> None:
        evictions = self.checker.fold.state.evictions
        for order in evictions.orders.values():
            # Only a budget that guards the rest of a gang can keep an order open.
            if not any(victim.gang for victim in evictions.still_to_evict(order)):
                raise Violation(f"the order for {order.event.on_behalf_of} has not ended")

    def excuses_wait(self, pod: Json) -> bool:
        return bool(self.checker.fold.state.evictions.orders)

    def _check_victim(self, event: Json, victim: Json) -> None:
        if not self.world.is_ours(victim):
            raise Violation(f"pod {name_of(victim)} is a victim, but is another scheduler's")
        for preemptor in map(self.pods.__getitem__, event.get("waiting", ())):
            lead = preemptor["spec"].get("priority", 0) - victim["spec"].get("priority", 0)
            never = preemptor["spec"].get("preemptionPolicy") == "Never"
            if event["reason"] != "Overstay" and (
                never or (event["reason"] == "Priority" and lead < 1)
            ):
                raise Violation(f"pod {name_of(preemptor)} may not preempt {name_of(victim)}")

    def _check_gang(self, event: Json, victim: Json) -> None:
        gang = _gang_of(self.pods[victim["uid"]])
        if gang not in self.sizes or not victim.get("node"):
            return
        seen, logged = place_of(event["seen"]), self.checker.ledger.era.pods
        going = {each["uid"] for each in event["victims"]}
        staying = [
            uid
            for uid in self.members[gang] - self._ordered
            if (pod := self.checker.pods.get(uid)) and not is_finished(pod)
            if not is_terminating(pod) and uid in logged and logged[uid].bound_at <= seen
        ]
        if staying and len((self.members[gang] & self.started) - going) < self.sizes[gang]:
            raise Violation(f"gang {gang} is left running below its minimum")
