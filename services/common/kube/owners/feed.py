"""Gives each pod the gang that its owner implies, on its way into the log."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, suppress

from msgspec.structs import replace

from wakeline.events.facts.membership import BY_WORKER_SET, Membership
from wakeline.events.facts.pods import Pod
from wakeline.events.types.cluster import PodObserved
from wakeline.services.common.kube.interface import Kube
from wakeline.services.common.kube.owners.kinds import (
    ABOVE,
    ABOVE_GANGS,
    COMMON_SETS,
    GROUPS,
    KUEUE_WORKLOAD,
    TOPOLOGIES,
    WORKLOAD,
    OwnerKind,
    Tie,
    owners_of,
)
from wakeline.services.common.kube.owners.kueue import AdmittedPods
from wakeline.services.common.kube.owners.parts import JOBSET
from wakeline.services.common.kube.owners.spark import SPARK_APPLICATION_NAME
from wakeline.services.common.kube.owners.topology import (
    combined,
    inherited,
    with_levels,
    with_owners_topology,
)
from wakeline.services.common.kube.owners.watch import Key, OwnerWatch
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.kube.reading.constraints import SCHEDULING_GROUP, WORKLOAD_REFERENCE
from wakeline.services.common.kube.reading.membership import read_foreign_queue
from wakeline.services.common.runtime.sync import Feed, Observations
from wakeline.services.common.runtime.writer import Writer

_JOB_SET_NAME = f"{JOBSET}jobset-name"
_UNSEEN = "has not been seen yet"
_EVERY_TOPOLOGY = ("", "")
_PODS_AT_ONCE = 1024
_FIRST_LISTS_TIMEOUT_S = 1


class OwnedPods(Feed[Pod]):
    """A feed of pods around another. Run `run` beside its sync.

    A kind is watched from when a pod is first tied to it. News of an owner is applied to its pods
    as the log has them, which takes no call to Kubernetes.
    """

    def __init__(self, kube: Kube, writer: Writer, pods: Feed[Pod]) -> None:
        self._kube, self._writer, self._pods = kube, writer, pods
        self._logged = writer.state.cluster.pods
        self._watches: dict[OwnerKind, OwnerWatch] = {}
        self._unstarted: list[OwnerWatch] = []
        self._tied: dict[tuple[OwnerKind, Key], dict[str, None]] = {}
        self._ties: dict[str, tuple[tuple[OwnerKind, Key], ...]] = {}
        self._stale: dict[str, None] = {}
        # The log may have pods that should be tied and are not: any, or those of these owners.
        self._is_unsifted = False
        self._sought: set[str] = set()
        self._has_work = asyncio.Event()
        self._admitted = AdmittedPods(self._logged, self._look_again)
        # Held while pods are on their way into the log, so that no older fact follows a newer.
        self._turn = asyncio.Lock()
        self._following = False

    async def settle(self) -> None:
        async with self._turn:
            await self._pods.settle()

    async def list_in_parts(self) -> AsyncGenerator[dict[str, Pod | None], None]:
        async with aclosing(self._pods.list_in_parts()) as parts:
            async for part in parts:
                watches = len(self._watches)
                completed = {uid: pod and self._complete(pod) for uid, pod in part.items()}
                if len(self._watches) > watches:
                    # A gang that seemed for a moment to have no pods would lose its reservation.
                    await self._first_lists()
                    completed = {uid: pod and self._complete(pod) for uid, pod in part.items()}
                yield completed

    async def _first_lists(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LISTS_TIMEOUT_S):
                for watch in list(self._watches.values()):
                    await watch.tried.wait()

    def cursor(self) -> tuple[str, str] | None:
        return self._pods.cursor()

    async def resume(self, version: str, scope: str) -> Observations[Pod] | None:
        missed = await self._pods.resume(version, scope)
        return missed and self._complete_all(missed)

    async def follow(self) -> AsyncGenerator[Observations[Pod], None]:
        self._stale |= dict.fromkeys([*self._ties, *self._admitted.places])
        # After a resume, most pods are known only from the log.
        self._is_unsifted = True
        self._following = True
        self._has_work.set()
        try:
            async with aclosing(self._pods.follow()) as changes:
                async for observations in changes:
                    async with self._turn:
                        yield self._complete_all(observations)
        finally:
            self._following = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while await self._has_work.wait():
                self._has_work.clear()
                while self._unstarted:
                    tasks.create_task(self._unstarted.pop().run())
                await self._sift()
                stale, self._stale = list(self._stale), {}
                for start in range(0, len(stale), _PODS_AT_ONCE):
                    await self._refresh(stale[start : start + _PODS_AT_ONCE])
                    await asyncio.sleep(0)

    async def _sift(self) -> None:
        """In steps, since the first binds of a term are due just now."""
        is_for_all, sought = self._is_unsifted, self._sought
        self._is_unsifted, self._sought = False, set()
        pods = list(self._logged.values()) if is_for_all or sought else []
        for start in range(0, len(pods), _PODS_AT_ONCE):
            facts = (pod.fact for pod in pods[start : start + _PODS_AT_ONCE])
            if not is_for_all:
                facts = (pod for pod in facts if pod.owner and pod.owner.uid in sought)
            self._stale |= {pod.uid: None for pod in facts if self._may_be_tied(pod)}
            await asyncio.sleep(0)

    async def _refresh(self, uids: list[str]) -> None:
        async with self._turn:
            events = []
            # Otherwise a sync is under way, and all are looked at after it.
            for uid in uids if self._following else ():
                if (known := self._logged.get(uid)) is None:
                    self._index(uid, ())
                elif (pod := self._complete(before := known.fact.as_observed())) != before:
                    events.append(PodObserved(pod))
            if events:
                await self._writer.append(events)

    def _complete_all(self, observations: Observations[Pod]) -> Observations[Pod]:
        completed: list[tuple[str, Pod | None]] = []
        for uid, pod in observations:
            completed.append((uid, pod and self._complete(pod)))
            if pod is None:
                self._index(uid, ())
        return completed

    def _complete(self, pod: Pod) -> Pod:
        """It may be given its own result again."""
        if not self._may_be_tied(pod):
            self._index(pod.uid, ())
            return pod
        known, given = self._logged.get(pod.uid), pod.spec.membership
        logged, own = known.fact.spec.membership if known else None, _as_read(given)
        is_marked = own.gang or own.problem or (pod.owner and pod.owner.kind == BY_WORKER_SET)
        ties: list[tuple[OwnerKind, Key]] = []
        marks, asked, queue = own, None, read_foreign_queue(pod.labels)
        for kind, tie in self._owners_of(pod):
            if kind in GROUPS or (kind.read and not is_marked and not ties):
                marks = self._with_gang(pod, own, logged, kind, tie)
            elif pod.spec.managed:
                marks = self._awaiting_topology(pod, marks, logged, kind, tie)
            elif kind not in ABOVE_GANGS:
                continue
            ties.append((kind, (pod.namespace, tie.name)))
            plan = self._watch(kind).plan_of(pod.namespace, tie)
            if said := plan or logged:
                queue = queue or said.foreign_queue
            if plan and not plan.topology_problem and not marks.awaited:
                asked = combined(asked, plan.topology)
            elif known:
                asked = combined(asked, inherited(known.fact))
        if queue != marks.foreign_queue:
            marks = replace(marks, foreign_queue=queue)
        has_topology = bool(asked or pod.spec.topology) and pod.spec.managed
        if has_topology:
            ties += [(kind, _EVERY_TOPOLOGY) for kind in TOPOLOGIES]
        if own.kueue_workload:
            marks = replace(marks, admitted=self._is_admitted(pod))
            ties.append((KUEUE_WORKLOAD, (pod.namespace, own.kueue_workload)))
        else:
            self._admitted.forget(pod.uid)
        self._index(pod.uid, tuple(ties))
        unsupported = pod.spec.unsupported
        if (own.pod_group or own.workload_ref) and (pod.spec.managed or marks.gang):
            bar = SCHEDULING_GROUP if own.pod_group else WORKLOAD_REFERENCE
            others = tuple(each for each in unsupported if each != bar)
            unsupported = (*others, bar) if marks.awaited else others
        completed = pod
        if marks != given or unsupported != pod.spec.unsupported:
            spec = replace(pod.spec, membership=marks, unsupported=unsupported)
            completed = replace(pod, spec=spec)
        completed = with_owners_topology(completed, pod, asked)
        return self._with_levels(completed) if has_topology else completed

    def _may_be_tied(self, pod: Pod) -> bool:
        """Most pods are of a ReplicaSet that asks for nothing, and need no closer look."""
        marks, owner = pod.spec.membership, pod.owner
        if owner and owner.kind not in COMMON_SETS and owner.kind != BY_WORKER_SET:
            return True
        if marks.pod_group or marks.workload_ref or marks.kueue_workload or marks.group_size:
            return True
        if marks.gang and (marks.gang.inferred or marks.gang.source in POD_GROUPS):
            return True
        if marks.awaited or pod.spec.topology or _JOB_SET_NAME in pod.labels:
            return True
        if not (pod.spec.managed and owner and (kind := COMMON_SETS.get(owner.kind))):
            return pod.spec.managed and SPARK_APPLICATION_NAME in pod.labels
        if (watch := self._watches.get(kind)) and (plan := watch.plans.by_uid.get(owner.uid)):
            return plan.may_ask_topology
        known = self._logged.get(pod.uid)
        return not pod.node or bool(known and known.fact.spec.topology)

    def _with_levels(self, pod: Pod) -> Pod:
        """Until both kinds are listed, a pod keeps those that the log has, and a new one waits."""
        if not (rule := pod.spec.topology):
            return pod
        logged = known.fact if (known := self._logged.get(pod.uid)) else None
        watches = [self._watch(kind) for kind in TOPOLOGIES]
        before = logged.spec.topology if logged else None
        levels = [plan.levels for watch in watches for plan in watch.plans.by_uid.values()]
        if all(watch.listed for watch in watches):
            return with_levels(pod, levels)
        marks = pod.spec.membership
        is_settled = logged and before and not logged.spec.membership.awaited
        waits = rule.required or not all(watch.tried.is_set() for watch in watches)
        if waits and not (is_settled or pod.node or pod.leaving or marks.problem):
            why = "the cluster's Topology objects have not been seen yet"
            if rule.required and any(watch.forbidden for watch in watches):
                why = "it requires a topology, and the shim may not list and watch topologies"
            marks = replace(marks, awaited="topologies", problem=why)
            pod = replace(pod, spec=replace(pod.spec, membership=marks))
        return with_levels(pod, [*levels, *(before.levels if before else ())])

    def _owners_of(self, pod: Pod) -> Iterator[tuple[OwnerKind, Tie]]:
        for kind, tie in owners_of(pod):
            yield kind, tie
            is_read = pod.spec.managed or (kind.read and kind in self._watches)
            plan = self._watch(kind).plan_of(pod.namespace, tie) if is_read else None
            if plan and plan.above:
                yield ABOVE[kind], plan.above

    def _is_admitted(self, pod: Pod) -> bool:
        name, watch = pod.spec.membership.kueue_workload, self._watch(KUEUE_WORKLOAD)
        plan = watch.plan_of(pod.namespace, Tie(name))
        is_known = bool(plan) or watch.is_absent((pod.namespace, name), "", "")
        return self._admitted.admits(pod, plan.admission if plan else None, is_known=is_known)

    def _awaiting_topology(
        self, pod: Pod, marks: Membership, logged: Membership | None, kind: OwnerKind, tie: Tie
    ) -> Membership:
        """For an owner that does not define the pod's gang, but may still require a topology."""
        watch = self._watch(kind)
        if pod.node or pod.leaving or marks.problem:
            return marks
        if plan := watch.plan_of(pod.namespace, tie):
            why = (
                plan.topology_problem
                and f"has a topology that cannot be used: {plan.topology_problem}"
            )
        elif watch.forbidden or (logged and not logged.awaited):
            # Few owners require one, and the others' pods must not wait for a right or a restart.
            return marks
        else:
            absent = watch.is_absent((pod.namespace, tie.name), tie.uid, (pod.owner or pod).uid)
            why = "" if absent else _UNSEEN
        return _awaiting(marks, kind, tie, why) if why else marks

    def _with_gang(
        self, pod: Pod, own: Membership, logged: Membership | None, kind: OwnerKind, tie: Tie
    ) -> Membership:
        watch, key = self._watch(kind), (pod.namespace, tie.name)
        plan = watch.plan_of(pod.namespace, tie)
        before = logged.gang if logged and logged.gang and logged.gang.inferred else None
        is_settled = logged and not logged.awaited
        if plan and plan.above:
            above = self._watch(ABOVE[kind])
            if is_settled and not (above.listed or above.forbidden):
                # After a restart, the log says what the owner above had said.
                return replace(own, gang=own.gang or before)
            plan = plan.under(above.plan_of(pod.namespace, plan.above))
        if plan and not plan.problem:
            mark = plan.mark_for(pod, tie)
            if kind is WORKLOAD and not (mark or pod.node or own.problem) and pod.spec.managed:
                return _awaiting(own, kind, tie, f"has no pod group {tie.roles[0]}")
            if kind is WORKLOAD and mark and not mark.size:
                return own
            # A gang's minimum is that of its waiting pods, so the others are not logged again.
            if pod.node and mark and before and before.name == mark.name:
                mark = before
            return replace(own, gang=own.gang or mark)
        own = replace(own, gang=own.gang or before)
        if pod.node or pod.leaving or not pod.spec.managed or own.problem:
            return own
        if plan:
            why = f"defines no gang that can be used: {plan.problem}"
        elif before or (not kind.needs_right and (watch.forbidden or is_settled)):
            return own
        elif watch.forbidden:
            why = f"cannot be read: the shim may not list and watch {kind.resource.plural}"
        elif not watch.is_absent(key, tie.uid, (pod.owner or pod).uid):
            why = _UNSEEN
        elif kind in GROUPS:
            why = "does not exist"
        else:
            return own
        return _awaiting(own, kind, tie, why)

    def _look_again(self, uids: Iterable[str]) -> None:
        self._stale |= dict.fromkeys(uids)
        self._has_work.set()

    def _watch(self, kind: OwnerKind) -> OwnerWatch:
        def changed(key: Key | None) -> None:
            plan = self._watches[kind].plans.named(*key) if key else None
            if plan and plan.may_ask_topology and kind.resource.kind in COMMON_SETS:
                self._sought.add(plan.uid)
                self._has_work.set()
            key = _EVERY_TOPOLOGY if kind in TOPOLOGIES else key
            for each in [(kind, key)] if key else [tie for tie in self._tied if tie[0] is kind]:
                if pods := self._tied.get(each):
                    self._look_again(pods)

        if kind not in self._watches:
            self._watches[kind] = OwnerWatch(self._kube, kind, changed)
            self._unstarted.append(self._watches[kind])
            self._has_work.set()
        return self._watches[kind]

    def _index(self, uid: str, ties: tuple[tuple[OwnerKind, Key], ...]) -> None:
        if not ties and self._admitted.places:
            self._admitted.forget(uid)
        before = self._ties.get(uid, ())
        if ties == before:
            return
        for tie in set(before).difference(ties):
            del self._tied[tie][uid]
            if not self._tied[tie]:
                del self._tied[tie]
                self._watches[tie[0]].forget(tie[1])
        for tie in ties:
            self._tied.setdefault(tie, {})[uid] = None
        if ties:
            self._ties[uid] = ties
        else:
            del self._ties[uid]


def _awaiting(marks: Membership, kind: OwnerKind, tie: Tie, why: str) -> Membership:
    return replace(marks, awaited=tie.name, problem=f"its {kind.resource.kind} {tie.name} {why}")


def _as_read(marks: Membership) -> Membership:
    if marks.awaited:
        marks = replace(marks, awaited="", problem="")
    return replace(marks, gang=None) if marks.gang and marks.gang.inferred else marks
