"""The pure decision: which replicas to adopt, place and drain, given the fold and the time."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from wakeline.events.base import Event
from wakeline.events.facts.models import Model, Server, Version
from wakeline.events.facts.quantities import format_amount
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, causes
from wakeline.events.types.models import ModelDeferred, ModelSettled, ReplicaDrained, ReplicaPlaced
from wakeline.projections.models import Failure, Models, Slot

FIRST_RETRY_MS = 2_000
LONGEST_RETRY_MS = 300_000
# Keeps one round short, so that heartbeats and pods are not held up.
_EVENTS_PER_ROUND = 256


@dataclass
class Round:
    """`retry_in_ms` is when a back-off ends, so that the same state could give other events."""

    events: list[Event] = field(default_factory=list)
    retry_in_ms: float = math.inf


def decide(models: Models, trusted: Collection[str], now_ms: int, *, in_grace: bool) -> Round:
    """`trusted` are the servers whose agents are alive and in sync. In grace it only adopts."""
    adopted = list(_adopt(models))
    if adopted or in_grace:
        return Round(adopted)
    return _Planner(models, trusted, now_ms).plan()


def _adopt(models: Models) -> Iterator[Event]:
    for uid in sorted(models.of_model):
        for slot in models.slots_of(uid):
            if slot.decision or slot.state not in ("loading", "loaded") or models.is_held(slot):
                continue
            if not models.models.by_uid[uid].deleting:
                because = causes(slot.reported_at, models.models.observed_at[uid])
                yield ReplicaPlaced(slot.server, slot.version, adopted=True, causes=because)


class _Planner:
    def __init__(self, models: Models, trusted: Collection[str], now_ms: int) -> None:
        self._models = models
        self._trusted = trusted
        self._now_ms = now_ms
        self._round = Round()
        self._servers = [models.servers[name] for name in sorted(models.servers)]
        self._versions = {uid: model.version() for uid, model in models.models.by_uid.items()}
        self._free_bytes: dict[str, int] = {}
        self._count: dict[str, int] = {}
        for server in self._servers:
            slots = models.on_server.get(server.name, {}).values()
            self._free_bytes[server.name] = server.memory_bytes - sum(map(self._bytes_of, slots))
            self._count[server.name] = len(slots)
        # Models that ask for the same and have no history fit nowhere for the same reason.
        self._hopeless: dict[tuple[object, ...], Wait] = {}

    def plan(self) -> Round:
        models = self._models
        for uid in sorted(models.of_model.keys() - models.models.by_uid.keys()):
            self._drain(models.slots_of(uid), "the model does not exist")
        for model in models.models:
            if len(self._round.events) >= _EVENTS_PER_ROUND:
                break
            self._note_wait(model, self._plan_model(model))
        return self._round

    def _plan_model(self, model: Model) -> Wait | None:
        slots = self._models.slots_of(model.uid)
        if model.deleting:
            self._drain(slots, "the model is being deleted")
            return None
        self._drain([slot for slot in slots if slot.state == "failed"], "")
        if model.problem:
            # A bad edit must not take away what serves.
            return None
        version = self._versions[model.uid]
        sound = [slot for slot in slots if slot.state != "failed"]
        placed = sorted((slot for slot in sound if slot.decision == "placed"), key=self._worth)
        flaws = [(slot, self._flaw(model, version, slot)) for slot in placed]
        good = [slot for slot, flaw in flaws if not flaw]
        self._drain(good[model.replicas :], "the model has enough replicas without it")
        # A flawed replica stays until a good one has loaded in its stead.
        proven = sum(slot.state == "loaded" and slot.server in self._trusted for slot in good)
        stand_ins = max(0, model.replicas - proven)
        for slot, flaw in [pair for pair in flaws if pair[1]][stand_ins:]:
            self._drain([slot], flaw, *(each.reported_at for each in good[: model.replicas]))
        chosen, wait = self._place(model, version, len(good))
        unused = [
            slot
            for slot in sound
            if not slot.decision and (slot.version.id != version.id or slot.server not in chosen)
        ]
        self._drain(unused, "its files are not needed there")
        return wait

    def _worth(self, slot: Slot) -> tuple[object, ...]:
        """The best to keep sorts first. A silent agent's server may be dead, and not yet lost."""
        down, silent = not self._models.is_up(slot.server), slot.server not in self._trusted
        return down, slot.state != "loaded", silent, slot.decided_at

    def _flaw(self, model: Model, version: Version, slot: Slot) -> str:
        # A load can block its server. To move it then would block each other server in turn.
        busy = slot.state == "loading" and slot.server not in self._models.lost_at
        if not self._models.is_up(slot.server) and not busy:
            return "the server is down"
        if slot.version.id != version.id:
            return "a new version replaces it"
        if not self._models.servers[slot.server].suits(model):
            return "the server no longer suits the model"
        return ""

    def _place(self, model: Model, version: Version, have: int) -> tuple[list[str], Wait | None]:
        if have >= model.replicas:
            return [], None
        models = self._models
        plain = model.uid not in models.of_model and model.uid not in models.failures
        demand = (model.requirements, model.memory_bytes, model.server)
        if plain and demand in self._hopeless:
            return [], self._hopeless[demand]
        refusals = {each.name: self._refusal(model, version, each) for each in self._servers}
        fitting = [name for name, refusal in refusals.items() if not refusal]
        fitting.sort(key=lambda name: self._preference(version, name))
        chosen = fitting[: model.replicas - have]
        down = [s.server for s in models.slots_of(model.uid) if not models.is_up(s.server)]
        failures = [self._failure(version, name) for name in models.failures.get(model.uid, ())]
        reasons = [
            models.models.observed_at[model.uid],
            *(models.lost_at.get(name) or models.server_at.get(name, START) for name in down),
            *(failure.position for failure in failures if failure),
        ]
        for name in chosen:
            free = format_amount("memory", self._free_bytes[name])
            why = f"{len(fitting)} of {len(refusals)} servers fit, and this one has {free} free"
            because = causes(*reasons, models.server_at[name])
            self._round.events.append(ReplicaPlaced(name, version, why, causes=because))
            self._free_bytes[name] -= model.memory_bytes
            self._count[name] += 1
            refusals[name] = "taken"
        if have + len(chosen) >= model.replicas:
            return chosen, None
        wait = self._explain(model, Counter(refusals.values()))
        if plain and not chosen:
            self._hopeless[demand] = wait
        return chosen, wait

    def _refusal(self, model: Model, version: Version, server: Server) -> str:
        if not server.is_named_by(model):
            return "name"
        if server.lacks(model):
            return "capability"
        if not self._models.is_up(server.name) or server.name not in self._trusted:
            return "down"
        slot = self._models.slot(server.name, version.id)
        if (slot and slot.state == "failed") or self._backs_off(version, server.name):
            return "failed"
        if slot and slot.decision:
            return "taken"
        return "memory" if model.memory_bytes > max(0, self._free_bytes[server.name]) else ""

    def _preference(self, version: Version, server: str) -> tuple[object, ...]:
        failure = self._failure(version, server)
        has_files = self._models.slot(server, version.id) is not None
        failed = failure.count if failure else 0
        return failed, not has_files, -self._free_bytes[server], self._count[server]

    def _failure(self, version: Version, server: str) -> Failure | None:
        failure = self._models.failures.get(version.model.uid, {}).get(server)
        return failure if failure and failure.version == version.id else None

    def _backs_off(self, version: Version, server: str) -> bool:
        failure = self._failure(version, server)
        if failure is None:
            return False
        delay_ms = min(FIRST_RETRY_MS << min(failure.count - 1, 20), LONGEST_RETRY_MS)
        # A clock that was set back must not stretch the delay without bound.
        left_ms = delay_ms - abs(self._now_ms - failure.time_ms)
        if left_ms > 0:
            self._round.retry_in_ms = min(self._round.retry_in_ms, left_ms)
        return left_ms > 0

    def _explain(self, model: Model, refusals: Counter[str]) -> Wait:
        if not self._servers:
            return Wait("NoServers", "no agent has reported a server")
        wanted = model.requirements
        unheard_of = [n for n in wanted if all(n not in s.capabilities for s in self._servers)]
        phrases = {
            "name": f"not named {model.server}",
            "capability": f"without the capability {' and '.join(unheard_of or wanted)}",
            "down": "down",
            "failed": "where its load failed",
            "taken": "with a replica of it already",
            "memory": f"with less than {format_amount('memory', model.memory_bytes)} free",
        }
        counts = {code: refusals[code] for code in phrases if refusals[code]}
        listed = ", ".join(f"{count} {phrases[code]}" for code, count in counts.items())
        return Wait("NoServerFits", f"no server fits: {listed}", counts)

    def _note_wait(self, model: Model, wait: Wait | None) -> None:
        before = self._models.waits.get(model.uid)
        if wait and (not before or (before.generation, before.wait) != (model.generation, wait)):
            because = causes(self._models.models.observed_at[model.uid])
            deferred = ModelDeferred(model.thing(), model.generation, wait, causes=because)
            self._round.events.append(deferred)
        elif before and not wait:
            because = causes(self._models.models.observed_at[model.uid])
            self._round.events.append(ModelSettled(model.thing(), causes=because))

    def _drain(self, slots: list[Slot], why: str, *reasons: int) -> None:
        for slot in slots:
            if slot.decision == "drained":
                continue
            because = causes(
                slot.reported_at or slot.decided_at,
                self._models.models.observed_at.get(slot.version.model.uid, START),
                self._models.lost_at.get(slot.server, START),
                *reasons,
            )
            failed = slot.state == "failed"
            said = slot.message if failed else why
            drained = ReplicaDrained(slot.server, slot.version, said, failed, causes=because)
            self._round.events.append(drained)

    def _bytes_of(self, slot: Slot) -> int:
        if slot.decision != "placed" and slot.state not in ("loading", "loaded"):
            return 0
        # A new estimate for the same files counts at once.
        declared = self._versions.get(slot.version.model.uid)
        same = declared is not None and declared.id == slot.version.id
        return (declared if declared and same else slot.version).memory_bytes
