"""Dynamic resource claims: a node must reach a pod's devices, and have those that it lacks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.devices import (
    MOST_CONSUMERS,
    Allocation,
    DeviceClaim,
    Grant,
    is_class_resource,
)
from wakeline.events.facts.nodes import Amounts, Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.selectors import Requirement
from wakeline.events.facts.waits import Wait
from wakeline.events.features import DEVICE_CLAIMS
from wakeline.events.types.devices import DevicesGranted
from wakeline.events.words import listed
from wakeline.projections.devices import DEVICE_KINDS
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
    Scores,
    scaled,
)
from wakeline.services.common.scheduling.devices import explaining, stock
from wakeline.services.common.scheduling.devices.endings import devices_due_ms
from wakeline.services.common.scheduling.devices.holdings import Holdings, Need
from wakeline.services.common.scheduling.nodes.grid import ALL, Floats, Mask, Rows, Verdicts
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.reasons import INSUFFICIENT, RESERVED, UNSUPPORTED
from wakeline.services.common.scheduling.topics import OFFERED, TOPOLOGY, Topic
from wakeline.services.common.scheduling.work import Search, finish

CLAIM_ELSEWHERE = "DeviceClaimElsewhere"
CLAIM_FULL = "DeviceClaimFull"
NO_DEVICE = "NoMatchingDevice"
DEVICE_UNUSABLE = "DeviceUnusable"
DEVICE_IN_USE = "DeviceInUse"
SEARCH_TOO_LONG = "DeviceSearchTooLong"
_CODES = {
    stock.NO_MATCH: NO_DEVICE,
    stock.UNUSABLE: DEVICE_UNUSABLE,
    stock.TOO_LONG: SEARCH_TOO_LONG,
    stock.IN_USE: DEVICE_IN_USE,
}
# A class or a slice changed, or more claims than can be told apart; a device came free.
_OFFERS, _FREED, _CLAIM = "device offers", "device freed", "device claim"
# An earlier alternative outweighs packing, and that outweighs free room.
_POINTS_FOR_ALTERNATIVE, _POINTS_FOR_PACKING = 10_000, 1000


class DeviceClaims(Constraint):
    reasons = {
        CLAIM_ELSEWHERE: Reason("node(s) could not reach an allocated resourceclaim", True),
        CLAIM_FULL: Reason("node(s) could not share a resourceclaim with more pods"),
        NO_DEVICE: Reason("node(s) didn't have devices that match the pod's claims", True),
        DEVICE_UNUSABLE: Reason("node(s) had only devices that Wakeline cannot allocate", True),
        SEARCH_TOO_LONG: Reason("node(s) had too many ways to allocate the pod's claims"),
        DEVICE_IN_USE: Reason("node(s) cannot allocate all claims", all_in_use=True),
    }
    explains_in_clauses = True
    _started = False
    _classes_revision = 0

    @cached_property
    def _holdings(self) -> Holdings:
        self._started = True
        return Holdings(self.snapshot)

    def applies(self, pod: Pod) -> bool:
        return DEVICE_CLAIMS in pod.spec.unsupported

    tracks = applies

    def is_singular(self, pod: Pod) -> bool:
        """Pods are alike by what their own claims ask for, while nothing else is said of those."""
        claims = self.snapshot.state.devices.claims_of(pod)
        return pod.spec.devices is None or any(
            _flaw(claim, pod) or (claim.allocation and claim.name not in pod.spec.devices.shared)
            for claim in claims
        )

    def kinds(self, pod: Pod) -> Sequence[str]:
        return DEVICE_KINDS

    def pre_filter(self, pod: Pod) -> Wait | None:
        devices = self.snapshot.state.devices
        if pod.spec.devices is None:
            names = (use.name for use in pod.device_claims)
            for name in (name for name in names if not devices.claims.named(pod.namespace, name)):
                message = f"resourceclaim {name} does not exist"
                return _unready(
                    message
                    if name
                    else "Kubernetes has not made its claim yet, so its template may be missing",
                )
        for need in self._needs(pod):
            if need.claim and devices.is_known(pod) and (flaw := _flaw(need.claim, pod)):
                return _unready(f"resourceclaim {need.claim.name} {flaw}")
            if need.claim and devices.is_contested(need.claim):
                return _unready(f"resourceclaim {need.claim.name} has a device of another claim")
            if self._holdings.allocation_of(need) is None and (wait := self._unmeetable(pod, need)):
                return wait
        return None

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        holdings, wanting = self._holdings, []
        for need in self._needs(pod):
            if (allocation := holdings.allocation_of(need)) is None:
                wanting.append(need.spec)
                continue
            yield CLAIM_ELSEWHERE, ~self._reaching(allocation)[at]
            if need.claim and len(holdings.consumers_of(need.claim) - {pod.uid}) >= MOST_CONSUMERS:
                yield CLAIM_FULL, self.snapshot.grid.everywhere(True)[at]
        if wanting:
            self.snapshot.work.spent += 0.5
            verdicts = holdings.stock.answers(tuple(wanting), at).verdicts[at]
            for verdict, code in _CODES.items():
                yield code, verdicts == verdict

    def score(self, pod: Pod, fits: Mask) -> Scores:
        claims = tuple(need.spec for need in self._wanting(pod) if need.spec.wanted)
        if not claims:
            return
        offers, file = self._holdings.stock, self.snapshot.state.queues.file
        if any(len(each) > 1 for claim in claims for each in claim.wanted):
            ranks = offers.answers(claims, ALL).ranks
            if ranks[fits].any():
                yield "its first choice of devices", -_POINTS_FOR_ALTERNATIVE * ranks
        if not (file and file.spreads):
            points = scaled(-offers.free_matching(claims), fits, _POINTS_FOR_PACKING)
            if points is not None:
                yield "packing devices", points

    def lacks(self, pod: Pod, node: str) -> Collection[str]:
        if (needs := pod.spec.devices) is None:
            return ()
        verdicts = self.filter(pod, self.snapshot.grid.rows[node])
        return needs.charges if any(no and code == DEVICE_IN_USE for code, no in verdicts) else ()

    def lessened(self, pods: Sequence[Pod], resource: str) -> list[Pod]:
        """The largest `firstAvailable` alternatives go first, and what another class covers."""
        if not is_class_resource(resource):
            return []
        devices = self.snapshot.state.devices
        self.snapshot.work.spent += len(pods) / 2
        if not (largest := max((devices.most_to_spare(pod, resource) for pod in pods), default=0)):
            return []
        specs: dict[int, PodSpec] = {}

        def capped(pod: Pod) -> Pod:
            if pod.spec.devices is None or not devices.is_known(pod):
                return pod
            if id(pod.spec) not in specs:
                needs = devices.needs_of(pod, pod.spec.devices.caps | {resource: largest - 1})
                specs[id(pod.spec)] = replace(pod.spec, devices=needs)
            return replace(pod, spec=specs[id(pod.spec)])

        return list(map(capped, pods))

    def could_be_met(self, pod: Pod) -> bool:
        claims = tuple(need.spec for need in self._wanting(pod))
        verdicts = self._holdings.stock.answers(claims, ALL).verdicts if claims else None
        return verdicts is None or bool((verdicts < stock.UNUSABLE).any())

    def relief(self, pod: Pod) -> Mask | None:
        claims = tuple(need.spec for need in self._wanting(pod)) if pod.spec.devices else ()
        return self._holdings.fitting_once_drained(claims) if claims else None

    def free_shares(self, pod: Pod) -> Iterator[Floats]:
        for alternatives in (each for need in self._wanting(pod) for each in need.spec.wanted):
            if alternatives:
                yield np.max([self._holdings.stock.free_share(w) for w in alternatives], axis=0)

    def due_ms(self, pods: Sequence[tuple[Pod, str]]) -> int:
        return devices_due_ms(self.snapshot.state, self._holdings.stock, pods)

    def decisions(self, pod: Pod, node: str) -> Iterator[Event]:
        grants = tuple(
            Grant(need.key, allocation)
            for need in self._needs(pod)
            if need.claim and not need.claim.allocation
            if (allocation := self._holdings.allocation_of(need))
        )
        if grants:
            yield DevicesGranted(pod.uid, pod.namespace, pod.name, node, grants)

    def offers(self) -> Amounts:
        return finish(self._holdings.count_offers()) if self.snapshot.state.devices.claims else {}

    def prepare(self) -> Search[None]:
        if self.snapshot.state.devices.claims:
            yield from self._holdings.count_offers()

    def prepare_for(self, pod: Pod) -> Search[None]:
        if claims := tuple(need.spec for need in self._wanting(pod)):
            if self.snapshot.work.ends_step():
                yield
            offers = self._holdings.stock
            if self.snapshot.work.ends_step():
                yield
            yield from offers.prepare(claims)

    def start(self, residents: object) -> None:
        """The fold's claims say what its pods hold, so only suppositions are taken in."""
        pods = self.snapshot.state.cluster.pods
        self.snapshot.work.spent += len(pods) / 50
        for uid, resident in self.snapshot.residents.overlay.items():
            if resident and self.tracks(resident.pod):
                self._holdings.assume(resident)
            elif resident is None and uid in pods and pods[uid].takes_room:
                self._holdings.suppose_gone(pods[uid].fact, gone=True)

    def reserve(self, resident: Resident) -> None:
        if resident.assumed:
            self._holdings.assume(resident)
        else:
            self._holdings.suppose_gone(resident.pod, gone=False)

    def unreserve(self, resident: Resident) -> None:
        is_supposed = resident.pod.uid in self.snapshot.residents.overlay
        if is_supposed and not self._holdings.withdraw(resident.pod):
            self._holdings.suppose_gone(resident.pod, gone=True)

    def changed_by(self, resident: Resident) -> Iterator[Topic]:
        needs = resident.pod.spec.devices
        return ((_CLAIM, resident.pod.namespace, name) for name in (needs.shared if needs else ()))

    def refresh(self) -> Iterator[Topic]:
        classes = self.snapshot.state.devices.classes
        if self._classes_revision != classes.revision:
            self._classes_revision = classes.revision
            yield OFFERED
        if self._started:
            offers_changed, any_freed, claims = self._holdings.refresh()
            yield from [_OFFERS] if offers_changed or claims is None else ()
            yield from [_FREED] if any_freed else ()
            yield from ((_CLAIM, *key) for key in claims or ())

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterator[Topic]:
        self._needs(pod)
        yield _OFFERS
        yield from ((_CLAIM, pod.namespace, use.name) for use in pod.device_claims)
        if DEVICE_IN_USE in codes or SEARCH_TOO_LONG in codes:
            yield _FREED
        if self.pre_filter(pod):
            yield TOPOLOGY

    def restate(self, pod: Pod, wait: Wait, refusals: Mapping[str, Mask]) -> Wait:
        for each in self.snapshot.state.devices.classes:
            for name in filter(each.provides, pod.spec.requests):
                words = (
                    f"{name} is an extended resource of deviceclass {each.name}, and Wakeline "
                    "gives out a class's devices only through resource claims"
                )
                if name not in self.snapshot.grid.resources:
                    return replace(wait, code=UNSUPPORTED, message=words)
                if INSUFFICIENT + name in refusals:
                    return replace(wait, message=f"{wait.message} ({words})")
        code = next((each for each in (DEVICE_UNUSABLE, NO_DEVICE) if each in refusals), None)
        if code is None or DEVICE_IN_USE in refusals or RESERVED in refusals:
            return wait
        rows = np.flatnonzero(refusals[code]).tolist()
        why = explaining.why_no_match if code == NO_DEVICE else explaining.why_unusable
        cause = why(self._holdings.stock, self._wanting(pod), rows)
        return replace(wait, message=f"{wait.message} ({cause})")

    def explain(self, pod: Pod, code: str, nodes: Sequence[Node]) -> str:
        offers, wanting = self._holdings.stock, self._wanting(pod)
        rows = [offers.grid.rows[node.name] for node in nodes]
        if code == NO_DEVICE:
            return explaining.why_no_match(offers, wanting, rows)
        if code == DEVICE_UNUSABLE:
            return explaining.why_unusable(offers, wanting, rows)
        if code == DEVICE_IN_USE:
            return explaining.who_holds(self.snapshot.state, offers, wanting, rows)
        held = [(need.claim, self._holdings.allocation_of(need)) for need in self._needs(pod)]
        places = [
            f"{c.name} is allocated on {its.node}" for c, its in held if c and its and its.node
        ]
        return listed(places) if code == CLAIM_ELSEWHERE else ""

    def untried_remedy(self, pod: Pod, code: str) -> str:
        if code == NO_DEVICE:
            return "add a node with matching devices, or make a claim that asks for others"
        return "wait for a pod that holds a matching device to end" if code == DEVICE_IN_USE else ""

    def _needs(self, pod: Pod) -> list[Need]:
        self.snapshot.residents.follow(self)
        return self._holdings.needs_of(pod)

    def _wanting(self, pod: Pod) -> list[Need]:
        return [each for each in self._needs(pod) if self._holdings.allocation_of(each) is None]

    def _unmeetable(self, pod: Pod, need: Need) -> Wait | None:
        """These name no claim, since pods whose own claims are alike wait as one."""
        if feature := need.spec.unsupported:
            return Wait(UNSUPPORTED, f"its claim has {feature}, which Wakeline cannot check")
        offers = self._holdings.stock
        for way in (way for each in need.spec.wanted for way in each):
            if (selectors := offers.selectors_of(way)) is None:
                message = f"deviceclass {way.device_class} does not exist, or cannot be read"
                return Wait("DeviceClassMissing", message)
            failing = offers.selection(way).failing
            if failing.any() and (row := self._first_in_reach(pod, failing)) is not None:
                expression, error = offers.inventory.error_on(row, selectors)
                device = "/".join(offers.inventory.ids[row])
                message = f"the selector {explaining.quoted(expression)} fails on {device}: {error}"
                return Wait("DeviceSelectorFailed", message)
        return None

    def _first_in_reach(self, pod: Pod, failing: Mask) -> int | None:
        """As in kube-scheduler, an error counts only on a node that the pod could go to."""
        grid, offers, spec = self.snapshot.grid, self._holdings.stock, pod.spec
        nodes = grid.selected(
            tuple(Requirement(k, "In", (v,)) for k, v in spec.node_selector.items())
        )
        if spec.node_affinity is not None:
            nodes &= grid.matching(spec.node_affinity)
        rows = np.flatnonzero(nodes & (offers.reach.counts(failing) > 0)).tolist()
        return next((e for row in rows for e in offers.reach.devices_on(row) if failing[e]), None)

    def _reaching(self, allocation: Allocation) -> Mask:
        grid, terms = self.snapshot.grid, allocation.nodes
        if allocation.node:
            return grid.named((allocation.node,))
        if terms is None:
            return grid.everywhere(True)
        return grid.cached(terms, lambda: grid.matching(terms))


def _flaw(claim: DeviceClaim, pod: Pod) -> str:
    if claim.terminating:
        return "is being deleted"
    if claim.problem:
        return f"is cut down, since {claim.problem}"
    is_made = any(use.templated and use.name == claim.name for use in pod.device_claims)
    return "belongs to another pod" if is_made and claim.owner_uid != pod.uid else ""


def _unready(message: str) -> Wait:
    return Wait("DeviceClaimNotReady", message, details={"problem": message})
