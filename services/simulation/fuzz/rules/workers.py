"""What must hold for WorkerSets, judged from the cluster's objects and the log's raw JSON.

Kubernetes has no fencing token, so a create can land after its sender has died, or has given up on
it. Such a late pod may briefly outlast a suspension. It must be gone by the time of rest.
"""

from collections import Counter

from wakeline.services.common.kube.interface import PODS, SERVICES, WORKER_SETS, Json
from wakeline.services.simulation.arithmetic import (
    is_finished,
    is_terminating,
    labels_of,
    name_of,
    uid_of,
)
from wakeline.services.simulation.cluster.store import Write
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation
from wakeline.services.simulation.network import Call

_GROUP = "wakeline.dev/group"


class Expectations(Rule):
    """The controller logs each create and each delete of a pod before it makes the call."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._expected: set[tuple[str, str]] = set()

    def on_record(self, appended: Appended) -> None:
        for event in appended.events:
            if event["type"] == "pod.create_expected":
                self._expected.add(("create", event["pod_name"]))
            elif event["type"] == "pod.delete_expected":
                self._expected.add(("delete", event["pod_uid"]))

    def on_write(self, write: Write, call: Call | None) -> None:
        if call is None or write.resource != PODS or call.verb not in ("create", "delete"):
            return
        roles = self.world.instances[call.sender.name].roles
        target = call.name if call.verb == "create" else call.uid
        if list(roles) == ["controller"] and (call.verb, target) not in self._expected:
            raise Violation(f"the {call.verb} of pod {call.name} was not logged first")


class Suspension(Rule):
    """Once begun it finishes before it resumes, and it finishes only with no pod left."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        # The pods that each suspension found when it began, by set UID and group.
        self._found: dict[tuple[str, str], list[str]] = {}

    def on_write(self, write: Write, call: Call | None) -> None:
        if write.resource != WORKER_SETS or not write.before or not write.after:
            return
        earlier, uid = _phases(write.before), uid_of(write.after)
        for group, phase in _phases(write.after).items():
            before, subject = earlier.get(group), f"{name_of(write.after)}/{group or 'all groups'}"
            if (before, phase) == ("Suspending", "Active"):
                raise Violation(f"{subject} resumed before its suspension had finished")
            if phase == "Suspending" != before:
                pods = _pods_of(self.checker, uid, group)
                # Only those in the log: the controller learns of pods from nowhere else.
                logged = self.checker.ledger.era.pods
                self._found[uid, group] = [uid_of(pod) for pod in pods if uid_of(pod) in logged]
            elif (before, phase) == ("Suspending", "Suspended"):
                for pod_uid in self._found.pop((uid, group), ()):
                    if left := self.checker.pods.get(pod_uid):
                        raise Violation(f"{subject} is Suspended with {name_of(left)}")


class WorkerCounts(Rule):
    """At rest, each group has exactly its replicas, each whole, and the status says so."""

    def excuses_wait(self, pod: Json) -> bool:
        """A set with minimums is a gang, which has rules of its own."""
        return any(
            group.get("minReplicas")
            for found in self._sets()
            if uid_of(found) == _owner(pod)
            for group in found["spec"]["groups"]
        )

    def at_rest(self) -> None:
        if self.checker.fold.state.writers.brake.stops == "all":
            return
        for found in self._sets():
            name, spec, status = name_of(found), found["spec"], found.get("status", {})
            if status.get("observedGeneration") != found["metadata"]["generation"]:
                raise Violation(f"the status of {name} is out of date")
            pods = _pods_of(self.checker, uid_of(found), "")
            if strays := {labels_of(p)[_GROUP] for p in pods} - {g["name"] for g in spec["groups"]}:
                raise Violation(f"{name} still has pods of the removed group {min(strays)}")
            for group, shown in zip(spec["groups"], status["groups"], strict=True):
                self._check_group(found, group, shown)
            service = self.world.api.find(SERVICES, found["metadata"]["namespace"], name)
            if service is None or _owner(service) != uid_of(found):
                raise Violation(f"{name} has no Service of its own")
        for progress in self.checker.fold.state.workers.progress.values():
            if progress.expected_at:
                raise Violation(f"a call is still expected for {min(progress.expected_at)}")

    def _check_group(self, found: Json, group: Json, shown: Json) -> None:
        subject = f"{name_of(found)}/{group['name']}"
        suspended = found["spec"].get("suspend") or group.get("suspend")
        phase = _phases(found)[group["name"]]
        if phase != ("Suspended" if suspended else "Active"):
            raise Violation(f"{subject} is {phase}, against its spec")
        wanted: int = shown["desired"] if "autoscale" in group else group.get("replicas", 1)
        wanted = max(min(wanted, group.get("maxReplicas", wanted)), group.get("minReplicas", 0))
        wanted, hosts = 0 if suspended else wanted, group.get("hostsPerReplica", 1)
        pods = _pods_of(self.checker, uid_of(found), group["name"])
        if any(is_finished(pod) or is_terminating(pod) for pod in pods):
            raise Violation(f"{subject} still has a pod that has ended")
        sizes = Counter(labels_of(pod)["wakeline.dev/replica"] for pod in pods)
        host_names = {pod["spec"]["hostname"] for pod in pods}
        if list(sizes.values()) != [hosts] * wanted or len(host_names) != len(pods):
            names = ", ".join(map(name_of, pods)) or "none"
            raise Violation(f"{subject} wants {wanted} replicas of {hosts} pods, and has {names}")
        if (shown["desired"], shown["current"]) != (wanted, wanted):
            raise Violation(f"the status of {subject} does not show its {wanted} replicas")

    def _sets(self) -> list[Json]:
        served = WORKER_SETS in self.world.cluster.resources()
        return self.world.api.items(WORKER_SETS) if served else []


def _owner(found: Json) -> str:
    return next((owner["uid"] for owner in found["metadata"].get("ownerReferences", ())), "")


def _pods_of(checker: Checker, set_uid: str, group: str) -> list[Json]:
    owned = (pod for pod in checker.pods.values() if _owner(pod) == set_uid)
    return [pod for pod in owned if group in ("", labels_of(pod)[_GROUP])]


def _phases(found: Json) -> dict[str, str]:
    status = found.get("status", {})
    parts = {"": status, **{group["name"]: group for group in status.get("groups", ())}}
    phases = dict.fromkeys(parts, "Active")
    for name, part in parts.items():
        for condition in part.get("conditions", ()):
            if condition["type"].startswith("Suspend") and condition["status"] == "True":
                phases[name] = condition["type"]
    return phases
