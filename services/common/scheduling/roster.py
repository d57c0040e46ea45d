"""Who is in which gang, and how far each gang is from its minimum. All of it follows from pods."""

from collections.abc import Hashable, Iterable

from wakeline.events.base import Thing
from wakeline.events.facts.gangs import CUT_DOWN_SUFFIX
from wakeline.events.facts.membership import (
    BY_LABEL,
    BY_TASK_GROUPS,
    BY_WORKER_SET,
)
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START
from wakeline.projections.gangs import SOFT, STARTED
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.gang import Gang, gang_id_of, group_of, mark_of
from wakeline.services.common.scheduling.policy import order_of

__all__ = ["Roster", "gang_id_of", "group_of"]


class Roster:
    """It reads all pods once, when a gang is first asked for, and then only those that change."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._indexed = False
        self._members: dict[str, dict[str, PodState]] = {}
        self._seen: dict[str, tuple[str, Pod, str]] = {}
        self._gangs: dict[str, Gang] = {}
        self._bases: dict[str, Hashable] = {}
        self._revisions: object = None
        self._victims: dict[str, None] = {}
        # Moves when a member takes room or leaves, which changes who may be evicted.
        self.revision = 0

    def get(self, id: str) -> Gang | None:
        if not self._indexed:
            self._indexed = True
            for pod in self._state.cluster.pods.values():
                if pod.fact.spec.membership.gang or mark_of(pod.fact):
                    self._note(pod.fact.uid, {})
        if id not in self._gangs and id in self._members:
            self._gangs[id] = self._assess(id)
            self._bases[id] = self._basis(self._gangs[id])
        return self._gangs.get(id)

    def catch_up(self, uids: Iterable[str]) -> dict[str, Gang]:
        """Returns the gangs that have changed since they were last asked for, as they were."""
        state = self._state
        stale: dict[str, None] = {}
        for uid in uids if self._indexed else ():
            self._note(uid, stale)
        tables = [table.revision for table in state.gangs.pod_groups.values()]
        revisions = (state.workers.revision, state.gangs.revision, state.evictions.revision, tables)
        if self._revisions != revisions:
            self._revisions = revisions
            for id, gang in self._gangs.items():
                if self._bases[id] != self._basis(gang):
                    stale[id] = None
            victims = dict.fromkeys(state.evictions.by_victim)
            for uid in sorted(victims.keys() ^ self._victims.keys()):
                if uid in self._seen:
                    stale[self._seen[uid][0]] = None
            self._victims = victims
        self.revision += bool(stale)
        for id in stale:
            self._bases.pop(id, None)
        return {id: self._gangs.pop(id) for id in stale if id in self._gangs}

    def _note(self, uid: str, stale: dict[str, None]) -> None:
        pod, seen = self._state.cluster.pods.get(uid), self._seen.get(uid)
        if seen:
            if pod and seen[1] is pod.fact and seen[2] == pod.node:
                return
            stale[seen[0]] = None
            del self._seen[uid], self._members[seen[0]][uid]
            if not self._members[seen[0]]:
                del self._members[seen[0]]
        if pod and (id := gang_id_of(pod.fact)):
            self._members.setdefault(id, {})[uid] = pod
            self._seen[uid] = (id, pod.fact, pod.node)
            stale[id] = None

    def _basis(self, gang: Gang) -> Hashable:
        """All that a gang's assessment rests on, its members aside."""
        state, thing = self._state, gang.thing
        record, order = state.gangs.by_id.get(gang.id), state.evictions.orders.get(gang.id)
        table = state.gangs.pod_groups.get(gang.source)
        definition: object = table and (
            table.named(thing.namespace, thing.name)
            or table.named(thing.namespace, thing.name + CUT_DOWN_SUFFIX)
        )
        if gang.source == BY_WORKER_SET:
            definition = state.workers.gang_minimums(gang.id.partition(":")[2])
        return (record, order and order.position, definition or None)

    def _assess(self, id: str) -> Gang:
        state = self._state
        members = sorted(self._members[id].values(), key=order_of)
        gang = self._define(id, members)
        for pod in members:
            fact = pod.fact
            leaving = fact.terminating or fact.uid in state.evictions.by_victim
            if pod.takes_room and not leaving:
                gang.running.append(pod)
                gang.counted[group_of(fact)] += 1
            elif fact.phase == "Succeeded":
                gang.counted[group_of(fact)] += 1
            elif fact.uid in state.cluster.pending and fact.spec.managed:
                gang.waiting.append(pod)
        if gang.may_reserve:
            # A pod that defines the task groups and is in none starts with them.
            gang.minimums[""] = sum(not group_of(pod.fact) for pod in gang.waiting)
        gang.together = self._groups_together(gang)
        return gang

    def _define(self, id: str, members: list[PodState]) -> Gang:
        state, first = self._state, members[0].fact
        marks = [(mark, pod) for pod in members if (mark := mark_of(pod.fact))]
        source, name = marks[0][0].source, marks[0][0].name
        if not name:
            name = first.application.partition("/")[2] or (first.owner or first).name
        gang = Gang(Thing("gang", first.namespace, name, id), source)
        # Members that have ended, perhaps in an earlier run under this name, define nothing.
        marks = [each for each in marks if not each[1].fact.finished] or marks
        if source == BY_WORKER_SET:
            gang.minimums = dict(state.workers.gang_minimums(first.application))
            gang.defined_at = state.workers.sets.observed_at.get(first.application, START)
        elif source == BY_LABEL:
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
            gang.defined_at = table.observed_at[group.uid]
        else:
            gang.lacks_pod_group = True
            if table and (group := table.named(first.namespace, name + CUT_DOWN_SUFFIX)):
                gang.problem = group.problem
        return gang

    def _groups_together(self, gang: Gang) -> frozenset[str]:
        record = self._state.gangs.by_id.get(gang.id)
        if record and record.phase == SOFT:
            return frozenset()
        if record and record.phase == STARTED:
            return frozenset(room.group for room in record.rooms)
        if not gang.lacks_pod_group and not gang.is_short(gang.counted):
            return frozenset()
        if gang.task_groups and gang.counted and gang.is_short(gang.pick(gang.waiting)[1]):
            # Its members come and go one by one, as executors do, and nothing is reserved now.
            return frozenset()
        return frozenset(group_of(pod.fact) for pod in gang.waiting)
