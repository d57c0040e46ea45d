"""Model servers with their agents, and the serving kinds, for a simulated world."""

from collections.abc import Sequence
from typing import Any

from wakeline.events.facts.models import Server, agent_of
from wakeline.services.agent.service import Agent
from wakeline.services.common.kube.interface import Json, Resource
from wakeline.services.common.kube.serving_kinds import EXPERIMENTS, MODELS, PIPELINES
from wakeline.services.simulation.model_server import SimulatedModelServer
from wakeline.services.simulation.world import World


def add_server(
    world: World, name: str, capabilities: Sequence[str] = ("sklearn",), memory_bytes: int = 4 << 30
) -> SimulatedModelServer:
    """Its agent becomes the role `agent-NAME`, which is not yet started."""
    server, fact = SimulatedModelServer(), Server(name, name, tuple(capabilities), memory_bytes)
    world.roles[agent_of(name)] = lambda _: Agent(fact, server, server)
    return server


def servers_in(world: World) -> dict[str, tuple[Server, SimulatedModelServer]]:
    """The servers of the agents that have been started."""
    hosts = (instance.host for instance in world.instances.values() if instance.host)
    roles = (leadership.role for host in hosts for leadership in host.leaderships)
    return {
        role.server.name: (role.server, role.client)
        for role in roles
        if isinstance(role, Agent) and isinstance(role.client, SimulatedModelServer)
    }


def model(name: str, uri: str = "", **spec: Any) -> Json:
    return _manifest(MODELS, name, {"storageUri": uri or f"/models/{name}", **spec})


def pipeline(name: str, *chain: str, **spec: Any) -> Json:
    """By default each step feeds the next, and the last one answers."""
    steps: list[Json] = [{"name": step} for step in chain]
    for step, before in zip(steps[1:], chain, strict=False):
        step["inputs"] = [before]
    return _manifest(PIPELINES, name, {"steps": steps, "output": {"steps": [*chain[-1:]]}, **spec})


def experiment(name: str, weights: dict[str, int], **spec: Any) -> Json:
    candidates = [{"name": candidate, "weight": weight} for candidate, weight in weights.items()]
    return _manifest(EXPERIMENTS, name, {"candidates": candidates, **spec})


def _manifest(resource: Resource, name: str, spec: Json) -> Json:
    metadata = {"name": name, "namespace": "default"}
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return head | {"metadata": metadata, "spec": spec}
