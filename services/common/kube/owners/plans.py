"""What is kept of an owner: the gang mark that each role's pods get. No template is kept."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from wakeline.events.facts.membership import BY_LABEL, GangMark, TaskGroup
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod, PodSpec, Topology
from wakeline.projections.gang_names import inferred_name, name_of_copy
from wakeline.projections.nodes import add_amounts
from wakeline.services.common.kube.owners.kinds import (
    ABOVE,
    ABOVE_GANGS,
    GROUPS,
    JOB,
    KUEUE_WORKLOAD,
    REPLICA_SET,
    TOPOLOGIES,
    OwnerKind,
    Tie,
)
from wakeline.services.common.kube.owners.kueue import Admission, read_admission
from wakeline.services.common.kube.owners.parts import Layout, Part, decode, template_annotations
from wakeline.services.common.kube.owners.topology import read_levels
from wakeline.services.common.kube.reading.common import (
    UNREADABLE,
    Metadata,
    read_metadata,
)
from wakeline.services.common.kube.reading.constraints import read_constraints
from wakeline.services.common.kube.reading.membership import (
    LARGEST_GANG,
    gang_annotations,
    read_foreign_queue,
    read_membership,
    read_owner_marks,
)
from wakeline.services.common.kube.reading.pod_shape import Spec, Status
from wakeline.services.common.kube.reading.requests import read_requests
from wakeline.services.common.kube.reading.topology import (
    is_placed_whole_by_kueue,
    read_owner_topology,
    topology_annotations,
)

# Every member's fact repeats the roles and the resources.
_MOST_ENTRIES = 16
_PLACEMENT = ("nodeSelector", "affinity", "tolerations")
_NODE_RULES = ("node_selector", "node_affinity", "tolerations")
_MOST_FOLLOWERS, _LONGEST_PLACEMENT = 8, 2000


class Plan(Struct, frozen=True, gc=False):
    """`marks` is by role. The pods of one with a `problem` wait.

    Those with gang marks of their own wait only for a `topology_problem`. One that has an
    owner `above` has its marks ready even if it is no gang by itself: see `under`.
    """

    uid: str
    namespace: str
    name: str
    marks: dict[str, GangMark] | None = None
    problem: str = ""
    topology_problem: str = ""
    admission: Admission | None = None
    above: Tie | None = None
    topology: Topology | None = None
    levels: tuple[str, ...] = ()
    gang_annotations: dict[str, str] = {}
    is_gang_by_default: bool = False
    foreign_queue: str = ""

    @property
    def may_ask_topology(self) -> bool:
        return bool(self.topology or self.topology_problem or self.above)

    def under(self, above: "Plan | None") -> "Plan":
        """With what its CronJob or TrainJob says of a gang. Its own annotations win."""
        if self.topology_problem:
            return self
        said = (above.gang_annotations if above else {}) | self.gang_annotations
        try:
            is_gang, timeout_s = read_owner_marks(said, default=self.is_gang_by_default)
        except ValueError as fault:
            return replace(self, problem=str(fault)[:300])
        if not is_gang:
            return replace(self, marks=None, problem="")
        marks = (self.marks or {}).items()
        return replace(self, marks={role: replace(m, timeout_s=timeout_s) for role, m in marks})

    def mark_for(self, pod: Pod, tie: Tie) -> GangMark | None:
        marks = self.marks or {}
        mark = next((marks[role] for role in tie.roles if role in marks), None)
        if mark is None:
            return None
        if tie.copy:
            mark = replace(mark, name=name_of_copy(mark.name, tie.copy))
        workers, needs = pod.spec.membership.group_size - 1, mark.task_minimums
        if workers >= 0 and needs.get("worker", workers) != workers:
            # Until a rolling update reaches a LeaderWorkerSet's group, it keeps its old size.
            needs = needs | {"worker": workers}
            mark = replace(mark, size=sum(needs.values()), task_minimums=needs, min_resources={})
        return mark


def read_plan(kind: OwnerKind, raw: Raw | bytes) -> Plan:
    meta = read_metadata(raw)
    queue = read_foreign_queue(meta.labels or {}) if kind.read or kind in ABOVE_GANGS else ""
    plan = Plan(meta.uid, meta.namespace, meta.name, foreign_queue=queue)
    if kind in ABOVE and (above := meta.controller()) and above.kind == ABOVE[kind].resource.kind:
        tied = replace(plan, above=Tie(above.name, above.uid))
        if kind is REPLICA_SET:
            # A Deployment's annotations are copied to it, but stay when the Deployment loses them.
            return tied if topology_annotations(meta.annotations or {}) else plan
        plan = tied
    if plan.above or kind in ABOVE_GANGS:
        plan = replace(plan, gang_annotations=gang_annotations(meta.annotations or {}))
    try:
        if kind is not KUEUE_WORKLOAD:
            plan = replace(plan, topology=read_owner_topology(meta.annotations or {}))
    except ValueError as fault:
        return replace(plan, problem=str(fault)[:300], topology_problem=str(fault)[:300])
    try:
        if kind is KUEUE_WORKLOAD:
            return replace(plan, admission=read_admission(raw))
        if kind in TOPOLOGIES:
            return replace(plan, levels=read_levels(raw))
        if not kind.read:
            return plan
        default = kind is not JOB or is_placed_whole_by_kueue(template_annotations(raw))
        plan, is_gang, timeout_s = replace(plan, is_gang_by_default=default), True, 0
        if not plan.above:
            is_gang, timeout_s = read_owner_marks(meta.annotations or {}, default=default)
        if not is_gang and kind not in GROUPS:
            return plan
        name = inferred_name(meta.name, meta.uid)
        blank = GangMark(BY_LABEL, name, timeout_s=timeout_s, inferred=True)
        layout = kind.read(raw)
        if required := layout.required_topology:
            said = plan.topology or Topology()
            if kind in GROUPS and said.required not in ("", required):
                raise ValueError("its annotation and its spec require different topologies")
            plan = replace(plan, topology=replace(said, required=said.required or required))
        followers = tuple(islice(_followers(layout, plan.topology), _MOST_FOLLOWERS))
        return replace(plan, marks=_marks(layout, blank, followers))
    except UNREADABLE as fault:
        return replace(plan, problem=str(fault)[:300])


def _marks(
    layout: Layout, blank: GangMark, followers: tuple[TaskGroup, ...]
) -> dict[str, GangMark]:
    """All roles are one gang, but a pod waits only for the pods that are made at its own stage."""
    parts = [part for part in layout.parts if not _has_own_marks(part)]
    stages: dict[str, dict[str, int]] = {}
    for part in parts:
        stages.setdefault(part.stage, {})[part.role[:80]] = part.minimum
    blank, marks = replace(blank, min_resources=_with_later_pods(layout, parts)), {}
    for part in parts:
        needs = stages[part.stage]
        size = sum(needs.values())
        if size > LARGEST_GANG:
            raise ValueError(f"its gang has more than {LARGEST_GANG:,} pods")
        if layout.total is not None and layout.total < size and not part.stage:
            size, needs = layout.total, {}
        elif len(parts) == 1 or len(needs) > _MOST_ENTRIES:
            needs = {}
        wanted = part.count if part.count > min(part.minimum, size) else 0
        marks[part.role] = replace(
            blank, group=part.role[:80], size=size, task_minimums=needs, wanted=wanted
        )
        if part is layout.parts[0]:
            marks[part.role] = replace(marks[part.role], followers=followers)
    return marks


def _followers(layout: Layout, topology: Topology | None) -> Iterator[TaskGroup]:
    """They only guide the choice of a domain, so one that cannot be read is left out."""
    for part in (each for each in layout.parts if each.follows and not _has_own_marks(each)):
        meta = msgspec.convert(part.template.get("metadata") or {}, Metadata)
        if not (topology or topology_annotations(meta.annotations or {})):
            continue
        try:
            spec = decode(msgspec.json.encode(part.template.get("spec") or {}), Spec)
            requests, rules = read_requests(spec, Status()), read_constraints(spec, "", {})
        except UNREADABLE:
            continue
        placement = msgspec.json.encode(PodSpec(**{k: rules[k] for k in _NODE_RULES if k in rules}))
        if len(placement) <= _LONGEST_PLACEMENT and len(requests) <= _MOST_ENTRIES:
            yield TaskGroup(part.role[:80], part.count, requests, placement=placement.decode())


def _has_own_marks(part: Part) -> bool:
    """Those pods join another gang, so this one must not wait for them."""
    meta = msgspec.convert(part.template.get("metadata") or {}, Metadata)
    return read_membership(meta.labels or {}, meta.annotations or {}).gang is not None


def _with_later_pods(layout: Layout, parts: list[Part]) -> Amounts:
    """What the first pods and those that join them need in all, so that room is kept for both.

    Otherwise the leaders of several gangs could take the room that each one's workers need. It is
    kept on the nodes that the first pods may use, so it helps only if the later ones use the same.
    """
    together = [part for part in parts if part.minimum and (part.joins or not part.stage)]
    if layout.total is not None or not any(part.stage for part in together):
        return {}
    specs = [part.template.get("spec") or {} for part in together]
    shapes = [decode(msgspec.json.encode(spec), Spec) for spec in specs]
    if any(spec.get(key) != specs[0].get(key) for spec in specs for key in _PLACEMENT):
        return {}
    total: Amounts = {}
    for part, shape in zip(together, shapes, strict=True):
        each = read_requests(shape, Status())
        add_amounts(total, {name: amount * part.minimum for name, amount in each.items()})
    return total if len(total) <= _MOST_ENTRIES and max(total.values()) < 2**62 else {}
