"""What explains failures. No decision depends on any of it.

Kubernetes' messages can hold secrets, so they are read into a `Diagnosis` and left out.
"""

from wakeline.events.base import ClusterObject, Fact, NamespacedObject, Thing
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.selectors import Selector
from wakeline.events.words import amount, counted, listed, with_aside, with_detail

CRASH_LOOP = "CrashLoopBackOff"
OUT_OF_MEMORY = "OOMKilled"
PREEMPTED = "Preempted"
# What a container waits in while all is well.
STARTING = ("ContainerCreating", "PodInitializing")
# How a container ends that the runtime could not start.
NEVER_RAN = ("StartError", "ContainerCannotRun")
PULL_FAILURES = frozenset(
    {
        *("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"),
        *("ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"),
    }
)
# Each code of a `Diagnosis`, in words. `{}` stands for its object.
DIAGNOSES = {
    "QuotaExceeded": "{} is exceeded",
    "QuotaNeedsRequests": "{} needs requests or limits that the pod lacks",
    "LimitRange": "a LimitRange forbids the pod",
    "PodSecurity": "the namespace's Pod Security level forbids the pod",
    "AdmissionDenied": "{} denied the request",
    "WebhookFailed": "{} does not answer",
    "NamespaceTerminating": "the namespace is being deleted",
    "NotFound": "{} does not exist",
    "KeyNotFound": "{} lacks a key that the pod needs",
    "RunsAsRoot": "the image would run as root, which the pod forbids",
    "UserNotNumeric": "the image names its user, and runAsNonRoot needs a number",
    "VolumeKeyNotFound": "the volume's Secret or ConfigMap lacks a key that the pod needs",
    "CommandNotFound": "the container's command does not exist",
    "VolumeInUse": "the volume is attached to another node",
    "ImageNotFound": "the registry has no such image",
    "ImageDenied": "the registry denied access, or has no such repository",
    "ImageRateLimited": "the registry's rate limit was reached",
    "ImageWrongPlatform": "the image is not built for the node's platform",
    "RegistryUnreachable": "the registry cannot be reached",
    "RegistryUntrusted": "the registry's certificate is not trusted",
    "LivenessProbe": "the liveness probe failed",
    "ReadinessProbe": "the readiness probe failed",
    "StartupProbe": "the startup probe failed",
    "NodeLow": "the node was low on a resource",
    "StorageLimit": "the pod passed its limit of ephemeral storage",
    "Preemptor": "its room went to {}",
}


class Shortage(Fact, frozen=True):
    """`resource` is as the quota names it, such as `requests.cpu`, with quantities as written."""

    resource: str
    requested: str = ""
    used: str = ""
    limit: str = ""

    def __str__(self) -> str:
        if not self.limit:
            return self.resource
        return f"{self.resource}: {self.requested} more asked, {self.used} of {self.limit} used"


class Diagnosis(Fact, frozen=True):
    """What a message of Kubernetes said. `object` has a UID only if it is a preemptor."""

    code: str
    object: Thing | None = None
    shortages: tuple[Shortage, ...] = ()

    def __str__(self) -> str:
        named = self.object
        words = DIAGNOSES.get(self.code)
        text = words.format(named if named and named.name else "another") if words else self.code
        return with_aside(text, "; ".join(map(str, self.shortages)))


class StatusCondition(Fact, frozen=True):
    """`since_ms` is its last transition, by Kubernetes' clock."""

    type: str
    status: str
    reason: str = ""
    since_ms: int = 0
    diagnosis: Diagnosis | None = None

    def __str__(self) -> str:
        cause = with_detail(self.reason, str(self.diagnosis or ""))
        return with_aside(f"{self.type}={self.status}", cause)


class ContainerExit(Fact, frozen=True):
    """The times are the kubelet's."""

    reason: str
    exit_code: int = 0
    started_ms: int = 0
    finished_ms: int = 0

    def __str__(self) -> str:
        return f"{self.reason}, exit code {self.exit_code}"


class ContainerHealth(Fact, frozen=True):
    """It is `waiting` for that reason, or has `ended`, or else runs. `previous` is the run before.

    `memory_limit` is in bytes, and 0 if it has none.
    """

    name: str
    image: str = ""
    init: bool = False
    ready: bool = False
    restarts: int = 0
    waiting: str = ""
    ended: ContainerExit | None = None
    previous: ContainerExit | None = None
    memory_limit: int = 0
    diagnosis: Diagnosis | None = None

    @property
    def last_exit(self) -> ContainerExit | None:
        return self.ended or self.previous

    @property
    def cannot_pull(self) -> bool:
        return self.waiting in PULL_FAILURES

    @property
    def crash_looping(self) -> bool:
        """A kubelet may show a container as ended for much of its back-off."""
        return self.waiting == CRASH_LOOP or (
            self.restarts >= 2 and self.failing and not self.waiting
        )

    @property
    def failing(self) -> bool:
        """Whether it cannot start, or had just ended badly, when this was read."""
        ended = self.ended
        return bool(self.waiting or (ended and (ended.exit_code or ended.reason == OUT_OF_MEMORY)))

    def __str__(self) -> str:
        subject = f"{'init container' if self.init else 'container'} {self.name}"
        marks = [str(self.diagnosis)] if self.diagnosis else []
        if self.cannot_pull:
            state = f"cannot pull {self.image}"
            marks.insert(0, self.waiting)
        elif self.waiting:
            state = f"waits in {self.waiting}"
        elif self.ended:
            state = f"ended with {self.ended}"
        else:
            state = "runs" if self.ready or self.init else "runs, and is not ready"
        if self.restarts:
            marks.append(counted(self.restarts, "restart"))
        if self.previous and not self.ended:
            marks.append(f"last ended with {self.previous}")
        if self.memory_limit and (last := self.last_exit) and last.reason == OUT_OF_MEMORY:
            marks.append(f"limit {amount('memory', self.memory_limit)}")
        return with_aside(f"{subject} {state}", "; ".join(marks))


class PodHealth(NamespacedObject, frozen=True):
    """The containers that fail, have restarted or are not ready, failing ones first.

    `unready` is its Ready condition, if it runs and that is not true. With neither, all is well.
    """

    kind = "pod"

    containers: tuple[ContainerHealth, ...] = ()
    unready: StatusCondition | None = None

    @property
    def well(self) -> bool:
        return not (self.containers or self.unready)

    @property
    def failing(self) -> ContainerHealth | None:
        return next((each for each in self.containers if each.failing), None)


class NodeHealth(ClusterObject, frozen=True):
    """Only the conditions that mean trouble, Ready first. With none, all is well."""

    kind = "node"

    conditions: tuple[StatusCondition, ...] = ()

    @property
    def well(self) -> bool:
        return not self.conditions


class Workload(Fact, frozen=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob.

    For a Job, `desired` is its completions, and `current` its active pods. For a CronJob,
    `current` is its active Jobs, `started_ms` its last run and `finished_ms` its last success.
    """

    uid: str
    namespace: str
    name: str
    kind: str
    owner: Owner | None = None
    labels: dict[str, str] = {}
    created_ms: int = 0
    generation: int = 0
    observed_generation: int = 0
    revision: str = ""
    desired: int = 0
    current: int = 0
    ready: int = 0
    updated: int = 0
    available: int = 0
    succeeded: int = 0
    failed: int = 0
    backoff_limit: int | None = None
    started_ms: int = 0
    finished_ms: int = 0
    suspended: bool = False
    deleting: bool = False
    conditions: tuple[StatusCondition, ...] = ()

    def thing(self) -> Thing:
        return Thing(self.kind.lower(), self.namespace, self.name, self.uid)

    def condition(self, type: str) -> StatusCondition | None:
        return next((each for each in self.conditions if each.type == type), None)

    def holds(self, type: str) -> bool:
        return any(each.type == type and each.status == "True" for each in self.conditions)

    @property
    def failure(self) -> StatusCondition | None:
        """The condition that says that it has failed, cannot make pods, or has stopped rolling."""
        for type, status in _FAILURES:
            if (found := self.condition(type)) and found.status == status:
                return found
        return None

    def progress(self) -> str:
        if self.kind == "CronJob":
            return f"{counted(self.current, 'job')} active"
        if self.kind == "Job":
            counts = {"active": self.current, "succeeded": self.succeeded, "failed": self.failed}
            return listed([f"{n} {word}" for word, n in counts.items() if n]) or "no pods"
        return f"{self.ready} of {self.desired} ready"


_FAILURES = (
    *(("Failed", "True"), ("FailureTarget", "True")),
    *(("ReplicaFailure", "True"), ("Progressing", "False")),
)


class BudgetStatus(NamespacedObject, frozen=True):
    """Of the `expected` pods, `healthy` are and `desired` must be. `reason` is Kubernetes' own."""

    kind = "poddisruptionbudget"

    selector: Selector | None = None
    allowed: int = 0
    healthy: int = 0
    desired: int = 0
    expected: int = 0
    reason: str = ""
    # When it last began or ceased to allow evictions.
    since_ms: int = 0

    @property
    def needs_every_pod(self) -> bool:
        """It never opens. Others hold a drain up only while a successor starts."""
        return self.desired >= self.expected


class KubeWarning(Fact, frozen=True):
    """All of Kubernetes' Warning events that say the same of one object, or its `Preempted` event.

    `uid` is derived from what they say. `message` is kept only for `FailedScheduling`.
    """

    uid: str
    subject: Thing
    reason: str
    source: str = ""
    container: str = ""
    volume: str = ""
    diagnosis: Diagnosis | None = None
    message: str = ""
    count: int = 1
    first_ms: int = 0
    last_ms: int = 0

    @property
    def preemptor(self) -> Thing | None:
        return self.diagnosis.object if self.diagnosis and self.reason == PREEMPTED else None

    def __str__(self) -> str:
        marks = [f"container {self.container}"] if self.container else []
        marks += [f"volume {self.volume}"] if self.volume else []
        marks += [counted(self.count, "time")] if self.count > 1 else []
        said = str(self.diagnosis) if self.diagnosis else self.message.rstrip(". ")
        return with_detail(with_aside(self.reason, ", ".join(marks)), said)
