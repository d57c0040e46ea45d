"""Who is in which gang, and how far each gang is from its minimum. All of it follows from pods."""

from collections.abc import Iterable, Iterator

from wakeline.events.base import Thing
from wakeline.events.facts.gangs import CUT_DOWN_SUFFIX
from wakeline.events.facts.membership import BY_LABEL, BY_TASK_GROUPS, BY_WORKER_SET
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START
from wakeline.projections.gang_names import gang_id
from wakeline.projections.gangs import SOFT, STALLED, STARTED
from wakeline.projections.membership import gang_id_of, gang_of, group_of, mark_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.projections.worker_survey import slot_of
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.workload import sort_key

# Parts the id of a replica from that of its WorkerSet's gang.
_PART = "#"


class GangIndex:
    """It reads all pods once, when a gang is first asked for, and then only those that change."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._indexed = False
        self._members: dict[str, dict[str, PodState]] = {}
        self._seen: dict[str, tuple[str, Pod, str]] = {}
        self._gangs: dict[str, Gang] = {}
        self._of_worker_sets: dict[str, Gang] = {}
        self._revisions = self._current_revisions()

    def get(self, id: str) -> Gang | None:
        if (whole := _whole_of(id)) != id:
            gang = self.get(whole)
            return gang.replicas.get(id) if gang else None
        if not self._indexed:
            self._indexed = True
            for pod in self._state.cluster.pods.values():
                if pod.fact.spec.membership.gang or mark_of(pod.fact):
                    self._note(pod.fact.uid, {})
        if id not in self._gangs and id in self._members:
            gang = self._gangs[id] = self._assess(id)
            if gang.source == BY_WORKER_SET:
                self._of_worker_sets[id] = gang
        return self._gangs.get(id)

    def deciding(self, pod: Pod) -> Gang | None:
        """The gang or replica with which a waiting pod must start, if it is not decided alone."""
        id = gang_id_of(pod)
        gang = self.get(id) if id else None
        if gang is None or group_of(pod) in gang.together:
            return gang
        replica = gang.replica_of.get(pod.uid)
        return replica if replica and replica.together else None

    def catch_up(self, pods: Iterable[str], in_orders: Iterable[str]) -> dict[str, Gang | None]:
        """Returns the gangs that have changed, each as it was if it had been asked for.

        `in_orders` are the pods and gangs that an eviction order has begun or ceased to name.
        """
        changed = dict.fromkeys(self._redefined())
        self._revisions = self._current_revisions()
        if self._indexed:
            for uid in pods:
                self._note(uid, changed)
            for uid in in_orders:
                id = self._seen[uid][0] if uid in self._seen else uid
                if _whole_of(id) in self._members:
                    changed[id] = None
        elif self._state.gang_runs.by_id:
            # Nobody has asked for a gang yet, but a failed member's room is kept all the same.
            known = filter(None, map(self._state.cluster.pods.get, pods))
            changed |= {id: None for p in known if p.fact.finished and (id := gang_id_of(p.fact))}
        found: dict[str, Gang | None] = dict.fromkeys(changed)
        for id in dict.fromkeys(map(_whole_of, changed)):
            self._of_worker_sets.pop(id, None)
            before = found[id] = self._gangs.pop(id, None)
            if before and before.replicas:
                gang = self.get(id)
                now = gang.replicas if gang else {}
                found |= {k: v for k, v in before.replicas.items() if k in found or v != now.get(k)}
        return found

    def _current_revisions(self) -> dict[str, int]:
        gangs = self._state.gangs
        tables = {source: table.revision for source, table in gangs.pod_groups.items()}
        return tables | {"": gangs.journal.revision, BY_WORKER_SET: self._state.workers.revision}

    def _redefined(self) -> Iterator[str]:
        """The gangs whose record, PodGroup or WorkerSet has changed."""
        state, revisions = self._state, self._revisions
        ids = state.gangs.journal.changed_since(revisions[""])
        for id in (*self._gangs, *state.gangs.by_id) if ids is None else ids:
            gang, record = self._gangs.get(id), state.gangs.by_id.get(id)
            is_first = gang and not gang.has_record and record and record.phase == STALLED
            if gang and is_first and not gang.waited_before_ms:
                # The attempt that logged it has allowed for it, so it calls for no other.
                gang.has_record = True
            else:
                yield id
        for source, table in state.gangs.pod_groups.items():
            names = table.changed_since(revisions[source])
            if names is None:
                yield from self._gangs
            for namespace, name in names or ():
                yield gang_id(source, namespace, name.removesuffix(CUT_DOWN_SUFFIX))
        if revisions[BY_WORKER_SET] != state.workers.revision:
            for id, gang in self._of_worker_sets.items():
                uid = id.partition(":")[2]
                redefined = gang.defined_at != state.workers.sets.observed_at.get(uid, START)
                if redefined or gang.minimums != state.workers.gang_minimums(uid):
                    yield id

    def _note(self, uid: str, changed: dict[str, None]) -> None:
        pod, seen = self._state.cluster.pods.get(uid), self._seen.get(uid)
        if seen:
            if pod and seen[1] is pod.fact and seen[2] == pod.node:
                return
            changed[seen[0]] = None
            del self._seen[uid]
            remove_from_group(self._members, seen[0], uid)
        if pod and (id := gang_id_of(pod.fact)):
            add_to_group(self._members, id, uid, pod)
            self._seen[uid] = (id, pod.fact, pod.node)
            changed[id] = None

    def _assess(self, id: str) -> Gang:
        members = sorted(self._members[id].values(), key=sort_key)
        gang = self._define(id, members)
        self._count(gang, members)
        for replica, hosts in self._replicas_of(gang, members):
            self._count(replica, hosts)
            if group_of(hosts[0].fact) in gang.together:
                replica.together = frozenset()
            gang.replicas[replica.id] = replica
            gang.replica_of |= {pod.fact.uid: replica for pod in hosts}
        return gang

    def _replicas_of(
        self, gang: Gang, members: list[PodState]
    ) -> Iterable[tuple[Gang, list[PodState]]]:
        owner = self._state.workers.sets.by_uid.get(members[0].fact.application)
        hosts = {each.name: each.hosts for each in owner.groups if each.hosts > 1} if owner else {}
        found: dict[tuple[str, int], tuple[Gang, list[PodState]]] = {}
        for pod in members if owner and hosts else ():
            if owner and (slot := slot_of(owner, pod.fact.name)) and slot.group in hosts:
                if slot[:2] not in found:
                    part = f"{slot.group}-{slot.replica}"
                    name, id = f"{owner.name}-{part}", f"{gang.id}{_PART}{part}"
                    thing, needs = (
                        Thing("gang", owner.namespace, name, id),
                        {slot.group: hosts[slot.group]},
                    )
                    found[slot[:2]] = (
                        Gang(thing, gang.source, needs, defined_at=gang.defined_at),
                        [],
                    )
                found[slot[:2]][1].append(pod)
        return found.values()

    def _count(self, gang: Gang, members: list[PodState]) -> None:
        state, id = self._state, gang.id
        for pod in members:
            fact = pod.fact
            leaving = fact.terminating or fact.uid in state.evictions.by_victim
            if pod.takes_room and not leaving:
                gang.running.append(pod)
                gang.counted[group_of(fact)] += 1
            elif fact.uid in state.cluster.pending and fact.spec.managed:
                gang.waiting.append(pod)
        if run := state.gang_runs.by_id.get(id):
            alive = [pod.fact for pod in members if not pod.fact.finished]
            gang.counted += run.done(alive, running=bool(gang.running))
            gang.growing = run.grown or _has_outgrown_its_start(gang)
        if gang.may_reserve:
            # A pod that defines the task groups and is in none starts with them.
            gang.minimums[""] = sum(not group_of(pod.fact) for pod in gang.waiting)
        gang.together = self._groups_together(gang)
        record = state.gangs.by_id.get(id)
        gang.has_record = record is not None
        started = record is not None and record.phase == STARTED
        gang.urgent = started or gang.partial or id in state.evictions.orders

    def _define(self, id: str, members: list[PodState]) -> Gang:
        state, first = self._state, members[0].fact
        marks = [(mark, pod) for pod in members if (mark := mark_of(pod.fact))]
        thing = gang_of(first)
        assert thing
        source, name = marks[0][0].source, thing.name
        gang = Gang(thing, source)
        # Members that have ended, perhaps in an earlier run under this name, define nothing.
        marks = [each for each in marks if not each[1].fact.finished] or marks
        if source == BY_WORKER_SET:
            gang.minimums = dict(state.workers.gang_minimums(first.application))
            gang.defined_at = state.workers.sets.observed_at.get(first.application, START)
        elif source == BY_LABEL:
            if marks[0][0].inferred:
                # The shim keeps only the marks of unbound pods up to date with their owner.
                marks = [each for each in marks if not each[1].fact.node] or marks
                gang.min_resources = marks[0][0].min_resources
                for mark, _ in marks:
                    gang.minimums |= {group: n for group, n in mark.task_minimums.items() if n}
            gang.total = max(mark.size for mark, _ in marks)
            gang.timeout_ms = 1000 * max(mark.timeout_s for mark, _ in marks) or gang.timeout_ms
        elif source == BY_TASK_GROUPS:
            for mark, pod in [each for each in marks if each[0].task_groups][:1]:
                gang.task_groups, gang.defined_at = mark.task_groups, pod.observed_at
                gang.minimums = {group.name: group.size for group in mark.task_groups}
                gang.timeout_ms, gang.hard = 1000 * mark.timeout_s or gang.timeout_ms, mark.hard
        elif (table := state.gangs.pod_groups.get(source)) and (
            group := table.named(first.namespace, name)
        ):
            gang.total, gang.minimums = group.min_member, dict(group.task_minimums)
            gang.defined_at, gang.min_resources = table.observed_at[group.uid], group.min_resources
            gang.timeout_ms = 1000 * group.timeout_s or gang.timeout_ms
        else:
            gang.lacks_pod_group = True
            if table and (group := table.named(first.namespace, name + CUT_DOWN_SUFFIX)):
                gang.problem, gang.unsupported = group.problem, group.unsupported
        return gang

    def _groups_together(self, gang: Gang) -> frozenset[str]:
        record = self._state.gangs.by_id.get(gang.id)
        if record and record.phase == SOFT:
            return frozenset()
        if record and record.phase == STARTED:
            groups = frozenset(room.group for room in record.rooms)
            return (
                frozenset(map(group_of, (p.fact for p in gang.waiting)))
                if gang.min_resources
                else groups
            )
        if not gang.lacks_pod_group and not gang.is_short(gang.counted):
            return frozenset()
        if gang.task_groups and gang.counted and gang.is_short(gang.pick(gang.waiting)[1]):
            # Its members come and go one by one, as executors do, and nothing is reserved now.
            return frozenset()
        return frozenset(group_of(pod.fact) for pod in gang.waiting)


def _whole_of(id: str) -> str:
    return id.partition(_PART)[0] if id.startswith(BY_WORKER_SET) else id


def _has_outgrown_its_start(gang: Gang) -> bool:
    """Whether all that runs is as whole as it began, and the rest is new."""
    if gang.source == BY_LABEL:
        marks = [mark for pod in gang.running if (mark := mark_of(pod.fact))]
        return gang.counted.total() >= max((mark.size for mark in marks), default=0) and not any(
            gang.counted[group] < n for mark in marks for group, n in mark.task_minimums.items()
        )
    return gang.source == BY_WORKER_SET and not any(
        0 < gang.counted[group] < minimum for group, minimum in gang.minimums.items()
    )
