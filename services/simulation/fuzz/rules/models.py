"""Ready means that it serves, nothing healthy is reloaded, and a route goes before its model."""

import math
from functools import partial

from wakeline.events.facts.models import Server
from wakeline.events.facts.quantities import parse_thousandths
from wakeline.services.agent.service import DRAIN_S
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.serving_kinds import EXPERIMENTS, MODELS, PIPELINES
from wakeline.services.controller.conditions import condition_in
from wakeline.services.simulation.arithmetic import name_of, uid_of
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation
from wakeline.services.simulation.model_server import SimulatedModelServer
from wakeline.services.simulation.serving import servers_in

Servers = list[tuple[Server, SimulatedModelServer]]


class GentleWithModels(Rule):
    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._watched: dict[str, SimulatedModelServer] = {}
        self._drained_at_s: dict[tuple[str, str], float] = {}
        self._had_route: set[tuple[str, str]] = set()

    def on_record(self, appended: Appended) -> None:
        for event in appended.events:
            if event["type"] == "replica.drained":
                key = (event["server"], event["version"]["id"])
                since_s = self.world.now_s if key in self._had_route else -math.inf
                self._drained_at_s.setdefault(key, since_s)
            elif event["type"] == "replica.observed" and event["replica"]["state"] == "loaded":
                # Gateways route by the log, so what it never showed loaded has no route.
                self._had_route.add((event["replica"]["server"], event["replica"]["version"]["id"]))
            elif event["type"] == "replica.removed":
                self._drained_at_s.pop((event["server"], event["version"]["id"]), None)
            elif event["type"] == "server.observed":
                self._watch(event["server"]["name"])

    def at_rest(self) -> None:
        for name, server in self._watched.items():
            if server.reloads:
                raise Violation(f"{name} was told to load a model that it had loaded")

    def _watch(self, name: str) -> None:
        if name not in self._watched and (found := servers_in(self.world).get(name)):
            self._watched[name] = found[1]
            found[1].on_unload.append(partial(self._unloaded, name))

    def _unloaded(self, server: str, id: str) -> None:
        now_s = self.world.now_s
        if now_s - self._drained_at_s.get((server, id), now_s) < DRAIN_S - 0.001:
            message = f"{id} was unloaded from {server} before its route had time to go"
            self.world.fail(Violation(f"GentleWithModels: {message}", "GentleWithModels"))


class ReadyMeansServing(Rule):
    """It judges by Kubernetes and by the servers themselves, and never by the log."""

    def at_rest(self) -> None:
        servers = [pair for pair in servers_in(self.world).values() if pair[1].running]
        if not servers:
            return
        api = self.world.api
        models = {uid_of(each): each for each in api.items(MODELS)}
        for fact, server in servers:
            for version in server.disk.values():
                if version.model.uid not in models:
                    raise Violation(f"{fact.name} keeps {version.id}, whose model is gone")
        ready = {name_of(each) for each in models.values() if self._judge(each, servers)}
        for each in api.items(PIPELINES):
            _require_ready(each, all(step["name"] in ready for step in each["spec"]["steps"]))
        for each in api.items(EXPERIMENTS):
            candidates = each["spec"]["candidates"]
            weighted = any(candidate["weight"] for candidate in candidates)
            _require_ready(each, weighted and all(one["name"] in ready for one in candidates))

    def _judge(self, model: Json, servers: Servers) -> bool:
        spec, name = model["spec"], name_of(model)
        wanted, uri = spec.get("replicas", 1), spec["storageUri"]
        needs = set(spec.get("requirements", ()))
        size_bytes = parse_thousandths(spec.get("memory", 0)) // 1000
        serving, in_all, roomy = 0, 0, []
        for fact, server in servers:
            own = [each.storage_uri for each in server.loaded() if each.model.uid == uid_of(model)]
            in_all += len(own)
            if not needs <= set(fact.capabilities):
                continue
            serving += uri in own
            used_bytes = sum(each.memory_bytes for each in server.loaded())
            if uri not in own and used_bytes + size_bytes <= fact.memory_bytes:
                roomy.append(fact.name)
        _require_ready(model, 0 < wanted <= serving)
        if in_all > wanted:
            raise Violation(f"model {name} asks for {wanted} replicas, and {in_all} are loaded")
        if serving < wanted and roomy:
            if not uri.endswith(("broken", "missing")):
                raise Violation(f"model {name} lacks a replica, and fits on {roomy[0]}")
            if condition_in(model["status"], "Ready")["reason"] != "LoadFailed":
                raise Violation(f"the status of model {name} does not show that its load fails")
        return bool(0 < wanted <= serving)


def _require_ready(found: Json, expected: bool) -> None:
    subject = f"{found['kind']} {name_of(found)}"
    if "deletionTimestamp" in found["metadata"]:
        raise Violation(f"{subject} is still being deleted")
    condition = condition_in(found.get("status", {}), "Ready")
    if condition.get("observedGeneration") != found["metadata"]["generation"]:
        raise Violation(f"{subject} has no status for its generation")
    if condition["status"] != str(expected):
        raise Violation(f"{subject} should have Ready={expected}, but says: {condition['message']}")
