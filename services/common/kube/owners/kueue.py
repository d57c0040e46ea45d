"""Which pods Kueue has admitted, so that they need no quota here.

Anyone can write the annotation that names a Workload. So a pod must also be of that Workload's
owner, and within the number and the size of the pods that were admitted.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Raw, Struct, field

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.quantities import parse_amounts
from wakeline.projections.pods import PodState
from wakeline.services.common.kube.owners.kinds import OWNER_KINDS
from wakeline.services.common.kube.owners.parts import Count, decode
from wakeline.services.common.kube.reading.common import ApiObject, Condition, Metadata
from wakeline.services.common.kube.reading.pod_shape import Spec, Status
from wakeline.services.common.kube.reading.requests import read_requests

_POD_SET = "kueue.x-k8s.io/podset"
# Kueue does not see the sidecars that webhooks add to a pod.
_FOR_SIDECARS = parse_amounts({"cpu": "2", "memory": "2Gi", "ephemeral-storage": "10Gi"})
_TIES = {kind.resource.kind: kind.tie for kind in OWNER_KINDS if kind.tie}


class PodSet(Struct, frozen=True, gc=False):
    count: int
    requests: Amounts
    device_claims: int


class Admission(Struct, frozen=True, gc=False):
    """`owners` are the Workload's, each as its kind, name and UID."""

    pod_sets: dict[str, PodSet]
    owners: tuple[tuple[str, str, str], ...]

    def pod_set_of(self, pod: Pod) -> PodSet | None:
        pod_set = self.pod_sets.get(pod.labels.get(_POD_SET, ""))
        if not pod_set or (self.owners and not any(_may_own(pod, *each) for each in self.owners)):
            return None
        fits = all(
            amount <= pod_set.requests.get(name, 0) + _FOR_SIDECARS.get(name, 0)
            for name, amount in pod.spec.requests.items()
        )
        return pod_set if fits and len(pod.device_claims) <= pod_set.device_claims else None


def _may_own(pod: Pod, kind: str, name: str, uid: str) -> bool:
    """A pod does not say whether it is of a more distant owner, such as a RayJob."""
    if kind == "Pod":
        return uid == pod.uid
    if kind not in _TIES:
        return True
    tie = _TIES[kind](pod)
    return tie is not None and tie.name == name and tie.uid in ("", uid)


class _Template(ApiObject):
    spec: Spec = field(default_factory=Spec)


class _PodSet(ApiObject):
    name: str = "main"
    count: Count = 1
    template: _Template = field(default_factory=_Template)


class _Spec(ApiObject):
    pod_sets: list[_PodSet] = []


class _Assignment(ApiObject):
    name: str = "main"
    count: Count | None = None


class _Admitted(ApiObject):
    pod_set_assignments: list[_Assignment] = []


class _Status(ApiObject):
    conditions: list[Condition] | None = None
    admission: _Admitted | None = None


class _Workload(ApiObject):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status | None = None


def read_admission(raw: Raw | bytes) -> Admission | None:
    workload = decode(raw, _Workload)
    status = workload.status or _Status()
    holding = {each.type for each in status.conditions or () if each.status == "True"}
    if not status.admission or "Admitted" not in holding or "Finished" in holding:
        return None
    # Kueue may admit fewer pods than were asked for.
    counts = {each.name: each.count for each in status.admission.pod_set_assignments}
    pod_sets = {}
    for each in (each for each in workload.spec.pod_sets if each.name in counts):
        spec, count = each.template.spec, counts[each.name]
        size = read_requests(spec, Status()), len(spec.resource_claims or ())
        pod_sets[each.name] = PodSet(each.count if count is None else count, *size)
    owners = workload.metadata.owner_references or ()
    return Admission(pod_sets, tuple((each.kind, each.name, each.uid) for each in owners))


class _Place(NamedTuple):
    namespace: str
    workload: str
    pod_set: str

    @classmethod
    def of(cls, pod: Pod) -> "_Place":
        return cls(pod.namespace, pod.spec.membership.kueue_workload, pod.labels.get(_POD_SET, ""))


class AdmittedPods:
    """Counts the live pods of each pod set. `retry` hears of those for which a place comes free."""

    def __init__(self, logged: Mapping[str, PodState], retry: Callable[[list[str]], None]) -> None:
        self.places: dict[str, _Place] = {}
        self._logged, self._retry = logged, retry
        self._holders: dict[_Place, dict[str, None]] = {}
        self._surplus: dict[_Place, dict[str, None]] = {}
        self._has_recalled = False

    def admits(self, pod: Pod, admission: Admission | None, *, is_known: bool) -> bool:
        """While its Workload is not known, a pod stays as the log has it."""
        self._recall()
        place, known = _Place.of(pod), self._logged.get(pod.uid)
        was = bool(known and known.fact.spec.membership.admitted and _Place.of(known.fact) == place)
        if pod.leaving:
            self.forget(pod.uid)
            return was
        pod_set = admission and admission.pod_set_of(pod)
        if self.places.get(pod.uid) != place:
            self.forget(pod.uid)
        holders = self._holders.get(place, {})
        if not (pod_set if is_known else was):
            self.forget(pod.uid)
            return False
        is_in = not pod_set or pod.uid in holders or len(holders) < pod_set.count
        if is_in:
            _discard(self._surplus, place, pod.uid)
        (self._holders if is_in else self._surplus).setdefault(place, {})[pod.uid] = None
        self.places[pod.uid] = place
        return is_in

    def forget(self, uid: str) -> None:
        if place := self.places.pop(uid, None):
            _discard(self._surplus, place, uid)
            if _discard(self._holders, place, uid) and place in self._surplus:
                self._retry(list(self._surplus[place]))

    def _recall(self) -> None:
        """Those that an earlier term admitted keep their places, in whatever order pods come."""
        if self._has_recalled:
            return
        self._has_recalled = True
        for pod in (each.fact for each in self._logged.values()):
            if pod.spec.membership.admitted and not pod.leaving:
                place = self.places[pod.uid] = _Place.of(pod)
                self._holders.setdefault(place, {})[pod.uid] = None


def _discard(table: dict[_Place, dict[str, None]], place: _Place, uid: str) -> bool:
    if uid not in table.get(place, ()):
        return False
    del table[place][uid]
    if not table[place]:
        del table[place]
    return True
