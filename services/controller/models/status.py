"""The status that an object should have, in Kubernetes' form."""

from wakeline.events.facts.models import Declared, Model
from wakeline.projections.readiness import Readiness
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.runtime.moments import timestamp
from wakeline.services.controller.conditions import condition, stamp_conditions


def status_of(spec: Declared, found: Readiness, before: Json, now_ms: int) -> Json:
    why = (found.reason, found.message)
    serves = ("Serving", "It answers requests") if found.available else why
    conditions = [
        condition("Ready", found.ready, *why),
        condition("Available", found.available, *serves),
    ]
    status: Json = {"observedGeneration": spec.generation, "conditions": conditions}
    stamp_conditions(status, before, spec.generation, now_ms)
    if isinstance(spec, Model):
        status |= {"replicas": len(found.servers), "servers": list(found.servers)}
    return status


def status_in_doubt(before: Json, now_ms: int) -> Json | None:
    """The conditions with each True turned to Unknown, or None if none is True."""
    conditions = before.get("conditions") or ()
    if all(each.get("status") != "True" for each in conditions):
        return None
    doubt = {
        "status": "Unknown",
        "reason": "LogUnreachable",
        "message": "The controller cannot read the log, so it cannot tell what serves",
        "lastTransitionTime": timestamp(now_ms),
    }
    return {"conditions": [c | doubt if c.get("status") == "True" else c for c in conditions]}
