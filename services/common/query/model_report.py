"""Models, pipelines, experiments and servers as `status` and `replay` show them."""

from typing import Any

from wakeline.events.facts.models import Declared, Model, Server
from wakeline.projections.models import Models
from wakeline.projections.readiness import readiness
from wakeline.projections.state import State


def model_report(state: State) -> dict[str, list[dict[str, Any]]]:
    """Lists under `models`, `pipelines`, `experiments` and `servers`, ready for JSON."""
    models = state.models
    report = {
        f"{kind}s": [_declared(models, spec) for spec in table]
        for kind, table in models.tables.items()
    }
    return report | {
        "servers": [_server(models, models.servers[n]) for n in sorted(models.servers)]
    }


def _declared(models: Models, spec: Declared) -> dict[str, Any]:
    found = readiness(models, spec)
    row: dict[str, Any] = {
        "namespace": spec.namespace,
        "name": spec.name,
        "uid": spec.uid,
        "ready": found.ready,
        "available": found.available,
        "reason": found.reason,
        "message": found.message,
    }
    if not isinstance(spec, Model):
        return row | {"models": list(spec.uses())}
    replicas = [
        {
            "server": slot.server,
            "storage_uri": slot.version.storage_uri,
            "state": slot.state or "pending",
            "draining": slot.decision == "drained",
        }
        for slot in models.slots_of(spec.uid)
    ]
    return row | {"desired": spec.replicas, "replicas": replicas}


def _server(models: Models, server: Server) -> dict[str, Any]:
    slots = models.on_server.get(server.name, {}).values()
    return {
        "name": server.name,
        "url": server.url,
        "up": models.is_up(server.name),
        "fault": "its agent fell silent" if server.name in models.lost_at else server.fault,
        "capabilities": list(server.capabilities),
        "memory_bytes": server.memory_bytes,
        "loaded": sum(slot.state == "loaded" for slot in slots),
    }
