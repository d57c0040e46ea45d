"""What a forward run is told about each pod, and what it finds out."""

from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.events.facts.applications import Application
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod


@dataclass(slots=True)
class Run:
    """A pod's stay on a node. It has no `end_ms` while it lasts.

    If it was cut short, `stopped_ms` is when its work stopped, and `cause` says why.
    """

    node: str
    start_ms: int
    end_ms: int | None = None
    stopped_ms: int | None = None
    cause: str = ""
    # Those of its resource claims, by class.
    devices: Amounts | None = None

    def note_devices(self, pod: Pod) -> None:
        if pod.spec.devices and not self.devices:
            self.devices = pod.spec.devices.charges


class Disruption(NamedTuple):
    """An eviction that no scheduler decided, as in a drain."""

    time_ms: int
    node: str
    cause: str


@dataclass(slots=True)
class Series:
    """The pods that a Job has yet to make. Each takes the place of one that has succeeded."""

    left: int
    needs_ms: int | None


@dataclass(slots=True, eq=False)
class Task:
    """The work of one pod, and of the pods that replace it when it is evicted.

    A pod that the state has already is taken as it is there. Any other comes at `arrives_ms`, and
    if it names a node, it comes bound.
    """

    pod: Pod
    # None for one that comes only as another's follower.
    arrives_ms: int | None = 0
    # Its application, if that is older than the pod. It keeps its place in line by that.
    application: Application | None = field(default=None, kw_only=True)
    # How long it must run from here on. With None it never finishes.
    needs_ms: int | None = None
    # How long it had run before, which it loses too if evicted work starts over.
    done_ms: int = 0
    # The phase in which it finishes, or the empty string if it is deleted instead.
    phase: str = "Succeeded"
    # It is deleted then, whether it runs or waits.
    leaves_ms: int | None = None
    # Both count from an eviction. With None, nothing replaces the pod.
    grace_ms: int = 0
    returns_after_ms: int | None = 0
    # The task that arrives so long after this one is over, as a Job's next pod does.
    follower: "tuple[int, Task] | None" = None
    # It goes on with one of these whenever it finishes, until none is left.
    series: Series | None = None
    # From a log: the evictions that happen again, and the nodes on which it ran.
    disruptions: tuple[Disruption, ...] = ()
    logged_nodes: tuple[str, ...] = ()

    # The forward run fills in these, and `arrives_ms` for a follower.
    runs: list[Run] = field(default_factory=list)
    over_ms: int | None = None
