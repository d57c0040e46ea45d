"""No two pods on a node may have the same host port."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import HostPort, Pod
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
    Remedy,
)
from wakeline.services.common.scheduling.groups import remove_from_group
from wakeline.services.common.scheduling.nodes.grid import (
    NAME,
    Rows,
    Verdicts,
)
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.nodes.tally import Tally
from wakeline.services.common.scheduling.topics import Topic

HOST_PORT = "HostPortInUse"


class HostPorts(Constraint):
    ignores_requests = True
    reasons = {HOST_PORT: Reason("node(s) didn't have free ports for the requested pod ports")}

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._holders: dict[Topic, dict[HostPort, Tally]] = {}

    def applies(self, pod: Pod) -> bool:
        return bool(pod.spec.host_ports)

    tracks = applies

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        self.snapshot.residents.follow(self)
        for port in pod.spec.host_ports:
            for other, holders in self._holders.get(_number(port), {}).items():
                if port.conflicts_with(other):
                    yield HOST_PORT, self.snapshot.sums.any_near(holders, NAME, at)

    def reserve(self, resident: Resident) -> None:
        for port in resident.pod.spec.host_ports:
            by_address = self._holders.setdefault(_number(port), {})
            by_address.setdefault(port, Tally()).add(resident.node, 1)

    def unreserve(self, resident: Resident) -> None:
        for port in resident.pod.spec.host_ports:
            holders = self._holders[_number(port)][port]
            holders.add(resident.node, -1)
            if not holders.by_node:
                remove_from_group(self._holders, _number(port), port)

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        return map(_number, resident.pod.spec.host_ports)

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterable[Topic]:
        return map(_number, pod.spec.host_ports) if codes else ()

    def keeps_apart(self, pods: Sequence[Pod]) -> str:
        shared = set(pods[0].spec.host_ports).intersection(*(pod.spec.host_ports for pod in pods))
        return NAME if shared else ""

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy:
        return Remedy("drop its host ports", replace(pod.spec, host_ports=()))


def _number(port: HostPort) -> Topic:
    return (HOST_PORT, port.protocol, port.port)
