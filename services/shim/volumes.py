"""Gets a placed pod's claims bound, so that the pod can be.

Every write carries the resource version that it was decided on. So whatever happens to this
process, a volume is given to one claim and a claim is provisioned for one node.
"""

import asyncio
from collections.abc import Callable

from wakeline.events.facts.storage import Volume, VolumeClaim
from wakeline.events.position import Position
from wakeline.projections.pods import PodState
from wakeline.projections.volume_plans import (
    VolumePlan,
    claim_obstacle,
    claims_of,
    is_shared_by_gang,
    unbound_claims,
    volume_kinds,
)
from wakeline.projections.volume_stock import reaches
from wakeline.services.common.kube.interface import Json, Kube, Resource
from wakeline.services.common.kube.reading.storage import CLAIMS, SELECTED_NODE, VOLUMES
from wakeline.services.common.runtime.writer import Writer

# The same as kube-scheduler's.
BIND_TIMEOUT_S = 600
_LOOK_AGAIN_S = 15
# With this, Kubernetes frees the volume again if its claim ends up with another.
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class VolumeBinder:
    """One for each term."""

    def __init__(self, kube: Kube, writer: Writer) -> None:
        self._kube = kube
        self._writer = writer
        self._planned: tuple[Position, VolumePlan] | None = None

    async def prepare(self, pod: PodState, mates_objection: Callable[[], str]) -> str:
        """Return "" once every claim is bound, or why the placement must be revoked.

        It may raise KubeError, and can be called again at any point.
        """
        return await _Preparation(self._kube, self._writer, pod, self._plan, mates_objection).run()

    def _plan(self) -> VolumePlan:
        """The pods of one record share one plan, which costs a pass over all that are placed."""
        state = self._writer.state
        if self._planned is None or self._planned[0] != state.position:
            self._planned = (state.position, VolumePlan(state.storage))
        return self._planned[1]


class _Preparation:
    def __init__(
        self,
        kube: Kube,
        writer: Writer,
        pod: PodState,
        plan: Callable[[], VolumePlan],
        mates_objection: Callable[[], str],
    ) -> None:
        self._mates_objection = mates_objection
        self._kube = kube
        self._plan = plan
        self._writer = writer
        self._state = writer.state
        self._storage = writer.state.storage
        self._pod = pod
        self._node, self._placed_at = pod.node, pod.placed_at
        # By claim UID: the volume that now names it, or None if it now names the node.
        self._asked: dict[str, Volume | None] = {}

    async def run(self) -> str:
        loop, writer = asyncio.get_running_loop(), self._writer
        deadline_s = loop.time() + BIND_TIMEOUT_S
        while True:
            await writer.until(self._is_in_sync)
            await writer.until(self._volumes_are_known, _LOOK_AGAIN_S)
            seen = self._watched()
            if objection := self._objection():
                return objection
            claims = unbound_claims(self._storage, self._pod.fact)
            if not claims:
                return ""
            if loop.time() >= deadline_s:
                return f"claim {claims[0].name} was not bound within {BIND_TIMEOUT_S // 60} minutes"
            for claim in claims:
                # The fold moves on during each call, and what it shows then comes first.
                if self._watched() != seen:
                    break
                if not self._is_under_way(claim) and (objection := await self._ask(claim)):
                    return objection
            await self._until_other_than(seen)

    def _is_in_sync(self) -> bool:
        kinds = volume_kinds(self._storage, self._pod.fact) if self._is_current() else ()
        return self._writer.current and self._state.writers.sees(self._writer.name, *kinds)

    async def _until_other_than(self, seen: object) -> None:
        await self._writer.until(lambda: self._watched() != seen, _LOOK_AGAIN_S)

    def _watched(self) -> object:
        claims = claims_of(self._storage, self._pod.fact)
        seen_at = [self._storage.claims.observed_at[claim.uid] for claim in claims]
        return self._is_current(), self._mates_objection(), seen_at

    def _volumes_are_known(self) -> bool:
        """A claim can be seen bound before its new volume is seen at all."""
        claims = claims_of(self._storage, self._pod.fact)
        return all(self._storage.volumes.named("", each.volume) for each in claims if each.bound)

    def _is_current(self) -> bool:
        pod, cluster = self._pod, self._state.cluster
        is_placed = cluster.placed.get(pod.fact.uid) is pod and pod.placed_at == self._placed_at
        return is_placed and not pod.fact.terminating and self._node in cluster.nodes

    def _objection(self) -> str:
        if not self._is_current():
            return "the pod or its node went away while its claims were being bound"
        storage, pod = self._storage, self._pod.fact
        if obstacle := claim_obstacle(storage, pod):
            return obstacle.message
        node = self._state.cluster.nodes[self._node].fact
        for claim in claims_of(storage, pod):
            volume = storage.volumes.named("", claim.volume)
            if volume and not reaches(volume.node_affinity, node):
                return f"claim {claim.name} is bound to {volume.name}, which the node cannot reach"
        return self._mates_objection()

    def _is_under_way(self, claim: VolumeClaim) -> bool:
        """Whether the log shows our write for this claim, so that we need only wait."""
        if claim.uid not in self._asked:
            return False
        if self._asked[claim.uid] is None:
            return claim.selected_node == self._node
        return self._storage.stock.earmarked_for(claim) is not None

    async def _ask(self, claim: VolumeClaim) -> str:
        if claim.uid in self._asked:
            volume, node = self._asked[claim.uid], self._node
        else:
            plan = self._plan()
            volume, node = plan.volumes.get(claim.uid), plan.nodes.get(claim.uid, self._node)
        if volume:
            return await self._give_volume(claim, volume)
        return await self._select_node(claim, node)

    async def _give_volume(self, claim: VolumeClaim, volume: Volume) -> str:
        live = await self._kube.get(VOLUMES, "", volume.name)
        holder = live["spec"].get("claimRef")
        named = {"namespace": claim.namespace, "name": claim.name}
        if holder and named.items() <= holder.items() and holder.get("uid") in (None, claim.uid):
            self._asked[claim.uid] = volume
            return ""
        if holder or live["metadata"]["uid"] != volume.uid or claim.uid in self._asked:
            await self._until_folded(volume)
            return f"volume {volume.name} is no longer to be had for claim {claim.name}"
        reference = {"apiVersion": "v1", "kind": CLAIMS.kind, "uid": claim.uid, **named}
        await self._annotate(
            VOLUMES, live, _BOUND_BY_CONTROLLER, "yes", spec={"claimRef": reference}
        )
        self._asked[claim.uid] = volume
        return ""

    async def _select_node(self, claim: VolumeClaim, planned_node: str) -> str:
        storage_class = self._storage.classes.named("", claim.storage_class)
        if storage_class is None or not storage_class.driver:
            return f"the node has no volume left for claim {claim.name}"
        if not reaches(storage_class.topologies, self._state.cluster.nodes[self._node].fact):
            return f"no volume for claim {claim.name} can be provisioned on the node"
        live = await self._kube.get(CLAIMS, claim.namespace, claim.name)
        if live["metadata"]["uid"] != claim.uid or live["spec"].get("volumeName"):
            # The watch is about to say so.
            return ""
        selected = (live["metadata"].get("annotations") or {}).get(SELECTED_NODE)
        if (other := selected or planned_node) != self._node:
            if is_shared_by_gang(claim, self._pod.fact):
                return ""
            return f"claim {claim.name} is being provisioned for node {other}"
        if not selected and claim.uid in self._asked:
            # A provisioner removes the annotation when it gives up on the node.
            return f"no volume could be provisioned on the node for claim {claim.name}"
        if not selected:
            await self._annotate(CLAIMS, live, SELECTED_NODE, self._node)
        self._asked[claim.uid] = None
        return ""

    async def _annotate(
        self, kind: Resource, live: Json, key: str, value: str, **rest: Json
    ) -> None:
        meta = live["metadata"]
        change = {"resourceVersion": meta["resourceVersion"], "annotations": {key: value}}
        namespace = meta.get("namespace", "")
        await self._kube.patch(kind, namespace, meta["name"], {"metadata": change, **rest})

    async def _until_folded(self, stale: Volume) -> None:
        """Revoking before the log shows why would only bring the same placement back."""
        volumes = self._storage.volumes.by_uid
        await self._writer.until(lambda: volumes.get(stale.uid) != stale, _LOOK_AGAIN_S)
