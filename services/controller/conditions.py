"""The conditions in a status, as Kubernetes' API conventions have them."""

from wakeline.services.common.kube.interface import Json
from wakeline.services.common.runtime.moments import timestamp


def condition(type: str, holds: bool, reason: str, message: str = "") -> Json:
    return {"type": type, "status": str(holds), "reason": reason, "message": message}


def condition_in(status: Json, type: str) -> Json:
    return next((each for each in status.get("conditions") or () if each.get("type") == type), {})


def stamp_conditions(status: Json, before: Json, generation: int, now_ms: int) -> None:
    """Fill in which generation each condition is of, and when it last changed."""
    for each in status["conditions"]:
        old = condition_in(before, each["type"])
        since = old.get("lastTransitionTime") if old.get("status") == each["status"] else None
        each.update(observedGeneration=generation, lastTransitionTime=since or timestamp(now_ms))
