"""What the log knows of dynamic resource allocation. Opaque parameters are left out."""

import re
from collections.abc import Callable, Iterable

from wakeline.events.base import ClusterObject, Fact, NamespacedObject
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.selectors import NodeTerm

# Kubernetes' limits for one claim.
MOST_DEVICES = 32
MOST_CONSUMERS = 256
# As a request's `count`: all devices that match.
ALL_DEVICES = -1
_BY_CLASS = ".deviceclass.resource.k8s.io/devices"
# A pod may ask for any class as an extended resource, by its name after this.
_AS_EXTENDED_RESOURCE = "deviceclass.resource.kubernetes.io/"
_NAMES_DRIVER = re.compile(r"""\s*device\.driver\s*==\s*(['"])([\w.-]+)\1\s*(&&[^|?]*)?""")

# A driver, a pool and a name.
DeviceId = tuple[str, str, str]
# For a class, as many devices as `All` could get.
MostOf = Callable[[str], int]


def class_resource(device_class: str) -> str:
    """The name under which quotas count a class's devices. A ResourceQuota uses the same."""
    return device_class + _BY_CLASS


def is_class_resource(resource: str) -> bool:
    return resource.endswith(_BY_CLASS)


def class_of_resource(resource: str) -> str:
    """The empty string for any other resource."""
    return resource.removesuffix(_BY_CLASS) if is_class_resource(resource) else ""


class DeviceClass(ClusterObject, frozen=True):
    """`configured` says that it has parameters, which `generation` stands for."""

    kind = "deviceclass"

    selectors: tuple[str, ...] = ()
    configured: bool = False
    generation: int = 0
    problem: str = ""
    extended_resource: str = ""

    def provides(self, resource: str) -> bool:
        return resource in (self.extended_resource, _AS_EXTENDED_RESOURCE + self.name)

    def driver(self) -> str:
        """The driver of all its devices, if a selector begins by naming one, as most do."""
        return next(
            (found[2] for found in map(_NAMES_DRIVER.fullmatch, self.selectors) if found), ""
        )


class DeviceTaintRule(ClusterObject, frozen=True):
    """If it `blocks`, no device that meets all of its criteria is given out."""

    kind = "devicetaintrule"

    blocks: bool = True
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class: str = ""
    selectors: tuple[str, ...] = ()
    problem: str = ""


class Device(Fact, frozen=True):
    """An attribute's value starts with its type, as in `int:40`. A bare name is the driver's.

    `unsupported` names a feature for which Wakeline cannot give it out.
    """

    name: str
    attributes: dict[str, str] = {}
    capacity: dict[str, str] = {}
    unsupported: str = ""


class DeviceSlice(ClusterObject, frozen=True):
    """A ResourceSlice. It reaches one `node`, or the `nodes` selected, or with neither all."""

    kind = "resourceslice"

    driver: str = ""
    pool: str = ""
    generation: int = 0
    slice_count: int = 0
    node: str = ""
    nodes: tuple[NodeTerm, ...] | None = None
    devices: tuple[Device, ...] = ()
    problem: str = ""


class Alternative(Fact, frozen=True):
    """One way to meet a request. Its name is the request's, or `request/subrequest`."""

    name: str
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int = 1
    admin: bool = False

    def most(self, most_of_class: MostOf) -> int:
        return most_of_class(self.device_class) if self.count == ALL_DEVICES else self.count


class AttributeMatch(Fact, frozen=True):
    """The devices of these requests, or of all, have one value of this attribute."""

    attribute: str
    among: tuple[str, ...] = ()

    def covers(self, name: str) -> bool:
        return not self.among or name in self.among or name.partition("/")[0] in self.among


class ClaimSpec(Fact, frozen=True):
    """Each request is its alternatives, in order. `unsupported` names a feature that is unbuilt."""

    wanted: tuple[tuple[Alternative, ...], ...] = ()
    matches: tuple[AttributeMatch, ...] = ()
    unsupported: str = ""


class GivenDevice(Fact, frozen=True):
    """With `admin` access it stays free for others."""

    request: str
    driver: str
    pool: str
    device: str
    admin: bool = False

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device

    def __str__(self) -> str:
        return "/".join(self.id)


class Allocation(Fact, frozen=True):
    """A claim's devices. They reach one `node`, or the `nodes` selected, or with neither all."""

    devices: tuple[GivenDevice, ...] = ()
    node: str = ""
    nodes: tuple[NodeTerm, ...] | None = None

    def taken(self) -> list[DeviceId]:
        return [each.id for each in self.devices if not each.admin]

    def meeting(self, request: str) -> list[GivenDevice]:
        return [each for each in self.devices if each.request == request]

    def reaches(self, node: str, labels: dict[str, str]) -> bool:
        selected = self.nodes is None or any(term.matches(node, labels) for term in self.nodes)
        return selected and self.node in ("", node)


class DeviceClaim(NamespacedObject, frozen=True):
    """A ResourceClaim. `reserved_for` has the UIDs of its consumers.

    `write_id` names the last write that a shim announced on the claim. While the claim has no
    `allocation`, that write could still give it the `announced` one.
    """

    kind = "resourceclaim"

    spec: ClaimSpec
    owner_uid: str = ""
    terminating: bool = False
    allocation: Allocation | None = None
    reserved_for: tuple[str, ...] = ()
    write_id: str = ""
    announced: Allocation | None = None
    problem: str = ""

    def charges(
        self,
        granted: Allocation | None = None,
        most_of_class: MostOf = lambda _: MOST_DEVICES,
        also: Callable[[Alternative, GivenDevice | None], Iterable[str]] = lambda *_: (),
    ) -> Amounts:
        """Its devices by class. Until it is allocated or granted, the most that it could get.

        A device counts in the class that its request names, and `also` in these.
        """
        total: Amounts = {}
        allocation = self.allocation or granted
        for alternatives in self.spec.wanted:
            most: Amounts = {}
            for way in (each for each in alternatives if not each.admin):
                counts: Amounts = {}
                for device in allocation.meeting(way.name) if allocation else [None]:
                    count = 1 if device else way.most(most_of_class)
                    for name in dict.fromkeys((way.device_class, *also(way, device))):
                        counts[name] = counts.get(name, 0) + count
                for name, count in counts.items():
                    if count > most.get(resource := class_resource(name), 0):
                        most[resource] = count
            total |= {name: total.get(name, 0) + count for name, count in most.items()}
        return total


class Grant(Fact, frozen=True):
    """The scheduler's choice of devices for the claim with this UID."""

    claim_uid: str
    allocation: Allocation


class ClaimUse(Fact, frozen=True):
    """A claim that a pod names. One from a template has no name until it is made."""

    name: str = ""
    templated: bool = False


class DeviceNeeds(Fact, frozen=True):
    """What a pod's claims come to. The fold works it out, so no event has it.

    The claims that no other pod uses are `own`, and unnamed, so that pods of one template are
    alike. `charges` has the devices by class that count toward the pod's queue. Of those,
    `joint` has the part of each shared claim, which pods that start together pay only once.

    The `implied` part of them counts devices again, in other classes that match. With `caps`, it
    is a lesser form that the scheduler tries, whose requests take at most so many of a class.
    """

    own: tuple[ClaimSpec, ...] = ()
    shared: tuple[str, ...] = ()
    charges: Amounts = {}
    joint: dict[str, Amounts] = {}
    implied: Amounts = {}
    caps: Amounts = {}
