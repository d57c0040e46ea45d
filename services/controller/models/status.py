"""The status that an object should have, in Kubernetes' form."""

from wakeline.events.facts.models import Declared, Model
from wakeline.projections.readiness import Readiness
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.notices import timestamp


def status_of(spec: Declared, found: Readiness, before: Json, now_ms: int) -> Json:
    def condition(type: str, holds: bool, reason: str, message: str) -> Json:
        old = condition_in(before, type)
        since = old.get("lastTransitionTime") if old.get("status") == str(holds) else None
        return {
            "type": type,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "observedGeneration": spec.generation,
            "lastTransitionTime": since or timestamp(now_ms),
        }

    serves = ("Serving", "It answers requests") if found.available else None
    status: Json = {
        "observedGeneration": spec.generation,
        "conditions": [
            condition("Ready", found.ready, found.reason, found.message),
            condition("Available", found.available, *(serves or (found.reason, found.message))),
        ],
    }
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


def condition_in(status: Json, type: str) -> Json:
    return next((each for each in status.get("conditions") or () if each.get("type") == type), {})
