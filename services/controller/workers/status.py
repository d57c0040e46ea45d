"""A WorkerSet's status: made from what is observed, and read back for the phases that it holds."""

from collections.abc import Mapping
from typing import NamedTuple

from wakeline.events.facts.workers import GROUP_LABEL, WHOLE_SET, Phase, WorkerGroup, WorkerSet
from wakeline.projections.worker_survey import Survey
from wakeline.services.common.kube.interface import Json
from wakeline.services.controller.conditions import condition, condition_in, stamp_conditions
from wakeline.services.controller.workers.pods import HOST_LABEL, SET_UID_LABEL

PODS, AUTOSCALING, SERVICE, TOKEN = "pods", "autoscaling", "service", "token"
_COUNTS = ("desired", "current", "ready")
_LATCHED: tuple[Phase, ...] = ("Suspending", "Suspended")


class Trouble(NamedTuple):
    """`quote` has a server's own words. They may echo a template or a query, so are not logged."""

    reason: str
    message: str
    quote: str = ""

    def in_full(self) -> tuple[str, str]:
        return self.reason, f"{self.message}: {self.quote}" if self.quote else self.message


# By activity and group.
Troubles = Mapping[tuple[str, str], Trouble]


def parts_of(status: Json) -> dict[str, Json]:
    """The status of each group, and of the whole set."""
    return {WHOLE_SET: status, **{group["name"]: group for group in status.get("groups") or ()}}


def phases_in(status: Json) -> dict[str, Phase]:
    return {
        name: next((p for p in _LATCHED if condition_in(part, p).get("status") == "True"), "Active")
        for name, part in parts_of(status).items()
    }


def outline(status: Json) -> object:
    """The parts of a status whose change is written at once. Counts and messages can wait."""
    return status.get("observedGeneration"), {
        name: (part.get("desired"), [(c["status"], c.get("reason")) for c in conditions])
        for name, part in parts_of(status).items()
        if (conditions := part.get("conditions"))
    }


def make_status(
    fact: WorkerSet,
    survey: Survey,
    phases: Mapping[str, Phase],
    desired: Mapping[str, int],
    troubles: Troubles,
    before: Json,
    now_ms: int,
) -> Json:
    groups = [
        _group_status(group, survey, phases[group.name], desired.get(group.name, 0), troubles)
        for group in fact.groups
    ]
    whole = phases[WHOLE_SET]
    failing = [trouble for (activity, _), trouble in sorted(troubles.items()) if activity == PODS]
    trouble = failing[0] if failing else None
    # A group that is asked to resume counts at once, though its suspension must finish first.
    active = [part for part, group in zip(groups, fact.groups, strict=True) if not group.suspend]
    unready = [group for group in active if condition_in(group, "Ready")["status"] != "True"]
    if whole != "Active" or not active:
        ready = condition("Ready", False, "Suspending" if survey.left[WHOLE_SET] else "Suspended")
    elif unready:
        first = condition_in(unready[0], "Ready")
        message = f"Group {unready[0]['name']}: {first['message'] or 'It has yet to resume.'}"
        ready = condition("Ready", False, first["reason"], message)
    else:
        ready = condition("Ready", True, "Ready")
    conditions = [ready, *_suspension(whole, survey.left[WHOLE_SET], trouble)]
    for activity, kind in ((SERVICE, "ServiceReady"), (TOKEN, "TokenReady")):
        if blocked := troubles.get((activity, WHOLE_SET)):
            conditions.append(condition(kind, False, *blocked.in_full()))
    status = {
        "observedGeneration": fact.generation,
        **{count: sum(group[count] for group in groups) for count in _COUNTS},
        "conditions": conditions,
        "groups": groups,
    }
    earlier = parts_of(before)
    for name, part in parts_of(status).items():
        stamp_conditions(part, earlier.get(name, {}), fact.generation, now_ms)
    return status


def scale_status(fact: WorkerSet, group: str, status: Json) -> Json:
    """A HorizontalPodAutoscaler counts each pod as a replica, so it is shown one of each."""
    selector = f"{SET_UID_LABEL}={fact.uid},{GROUP_LABEL}={group},{HOST_LABEL}=0"
    return {"replicas": parts_of(status)[group]["current"], "selector": selector}


def _group_status(
    group: WorkerGroup, survey: Survey, phase: Phase, desired: int, troubles: Troubles
) -> Json:
    replicas = survey.groups.get(group.name, {}).values()
    current = [replica for replica in replicas if replica.is_current(group)]
    ready = sum(replica.is_ready(group) for replica in current)
    trouble = troubles.get((PODS, group.name))
    progress = f"{ready} of {desired} replicas are ready."
    if phase != "Active":
        readiness = condition("Ready", False, phase)
    elif ready == len(current) == desired:
        readiness = condition("Ready", True, "Ready", progress)
    elif trouble:
        readiness = condition("Ready", False, *trouble.in_full())
    elif any(replica.finished() for replica in replicas):
        readiness = condition("Ready", False, "ReplacingPods", progress)
    else:
        readiness = condition("Ready", False, "Progressing", progress)
    conditions = [readiness, *_suspension(phase, survey.left[group.name], trouble)]
    if group.autoscaled:
        held = troubles.get((AUTOSCALING, group.name))
        why = held.in_full() if held else ("Active", "")
        conditions.append(condition("Autoscaling", not held, *why))
    return {
        "name": group.name,
        "desired": desired,
        "current": len(current),
        "ready": ready,
        "outdated": sum(replica.is_outdated(group) for replica in current),
        "conditions": conditions,
    }


def _suspension(phase: Phase, left: int, trouble: Trouble | None) -> list[Json]:
    suspending = condition("Suspending", False, phase)
    if phase == "Suspending":
        why = trouble or Trouble("DeletingPods", f"Pods left, or still being created: {left}.")
        suspending = condition("Suspending", True, *why.in_full())
    return [suspending, condition("Suspended", phase == "Suspended", phase)]
