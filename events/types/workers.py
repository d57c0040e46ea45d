"""What the controller says of WorkerSets: what is wanted, and each call before it is made."""

from wakeline.events.base import CONTROLLER, Event, Thing
from wakeline.events.facts.workers import Phase, Scaling, WorkerGroup, WorkerSet


class WorkerSetObserved(Event, frozen=True, tag="workerset.observed"):
    """A WorkerSet appeared, or its spec changed."""

    writers = frozenset({CONTROLLER})

    worker_set: WorkerSet

    def about(self) -> tuple[Thing, ...]:
        return (self.worker_set.thing(),)

    def describe(self) -> str:
        fact = self.worker_set
        marks = ["being deleted"] if fact.deleting else []
        if fact.suspend:
            marks.append("to be suspended")
        marks += map(_wanted_of, fact.groups)
        return f"{fact.thing()} was seen at generation {fact.generation}: {', '.join(marks)}"


def _wanted_of(group: WorkerGroup) -> str:
    if group.suspend:
        return f"{group.name} to be suspended"
    size = "autoscaled" if group.autoscaled else f"at {group.bounded(group.replicas)}"
    return f"{group.name} {size}"


class WorkerSetEvent(Event, frozen=True):
    """An event about one WorkerSet. The UID identifies it, and the name is for readers."""

    writers = frozenset({CONTROLLER})

    set_uid: str
    namespace: str
    set_name: str

    def worker_set(self) -> Thing:
        return Thing("workerset", self.namespace, self.set_name, self.set_uid)

    def about(self) -> tuple[Thing, ...]:
        return (self.worker_set(),)


class WorkerSetRemoved(WorkerSetEvent, frozen=True, tag="workerset.removed"):
    """A WorkerSet has gone. Kubernetes' garbage collector deletes its pods."""

    def describe(self) -> str:
        return f"{self.worker_set()} has gone"


class GroupEvent(WorkerSetEvent, frozen=True):
    """An empty `group` means the whole set."""

    group: str

    def subject(self) -> str:
        return (f"group {self.group} of " if self.group else "") + str(self.worker_set())


class PhaseChanged(GroupEvent, frozen=True, tag="workerset.phase_changed"):
    """A group, or with an empty `group` the set, began or finished suspending, or resumed."""

    phase: Phase

    def describe(self) -> str:
        if self.phase == "Suspended":
            return f"{self.subject()} is suspended: no pod is left and no create is in flight"
        return f"{self.subject()} {'resumed' if self.phase == 'Active' else 'began to suspend'}"


class GroupAutoscaled(GroupEvent, frozen=True, tag="workerset.autoscaled"):
    """The autoscaler changed a group's count, which its ConfigMap already holds."""

    scaling: Scaling

    def describe(self) -> str:
        return f"{self.subject()} was autoscaled {self.scaling.describe()}"


class TroubleChanged(GroupEvent, frozen=True, tag="workerset.trouble_changed"):
    """An `activity` is held up: pods, autoscaling, service or token. An empty `reason` ends it."""

    activity: str
    reason: str = ""
    message: str = ""

    def describe(self) -> str:
        if not self.reason:
            return f"{self.subject()} has no more trouble with its {self.activity}"
        return f"{self.subject()} is held up ({self.reason}): {self.message.rstrip('.')}"


class Expectation(GroupEvent, frozen=True):
    """Logged before the call. It stands until the shim shows its effect, or it is dropped."""

    pod_name: str

    @property
    def key(self) -> str:
        """What the shim's facts are matched by."""
        return self.pod_name

    def pod(self) -> Thing:
        return Thing("pod", self.namespace, self.pod_name)

    def about(self) -> tuple[Thing, ...]:
        return (self.pod(), self.worker_set())


class CreateExpected(Expectation, frozen=True, tag="pod.create_expected"):
    """The controller is about to create a pod of a WorkerSet."""

    replica: int
    host: int = 0

    def describe(self) -> str:
        return f"{self.pod()} is to be created, for replica {self.replica} of {self.subject()}"


class DeleteExpected(Expectation, frozen=True, tag="pod.delete_expected"):
    """The controller is about to delete a pod. `reason` is a fixed code, and `detail` its words."""

    pod_uid: str
    reason: str
    detail: str

    @property
    def key(self) -> str:
        return self.pod_uid

    def pod(self) -> Thing:
        return Thing("pod", self.namespace, self.pod_name, self.pod_uid)

    def describe(self) -> str:
        return f"{self.pod()} is to be deleted from {self.subject()}: {self.detail}"


class ExpectationDropped(GroupEvent, frozen=True, tag="pod.expectation_dropped"):
    """A create, or with `pod_uid` a delete, is no longer expected."""

    pod_name: str
    detail: str
    pod_uid: str = ""

    def about(self) -> tuple[Thing, ...]:
        return (Thing("pod", self.namespace, self.pod_name, self.pod_uid), self.worker_set())

    def describe(self) -> str:
        verb = "deleted" if self.pod_uid else "created"
        return f"{self.about()[0]} is no longer to be {verb}: {self.detail}"
