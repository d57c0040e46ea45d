"""Watches every record and every write in a world, and holds them to the rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

from wakeline.events.log.interface import Entry
from wakeline.events.terms import Ignored
from wakeline.projections.fold import Fold
from wakeline.services.common.kube.interface import NODES, PODS, Json
from wakeline.services.simulation.arithmetic import Amounts, requests, uid_of
from wakeline.services.simulation.cluster.store import Write
from wakeline.services.simulation.discovery import subclasses_in
from wakeline.services.simulation.fuzz.ledger import NEVER, Ledger, Placement, choices_in, place_of
from wakeline.services.simulation.loop import Process, Stuck
from wakeline.services.simulation.network import Call
from wakeline.services.simulation.world import World

# How long after the last fault everything must have come right.
CONVERGE_WITHIN_S = 300


class Violation(AssertionError):
    """A rule does not hold. `rule` is the name of its class."""

    def __init__(self, message: str, rule: str = "") -> None:
        super().__init__(message)
        self.rule = rule


@dataclass(frozen=True)
class Appended:
    """A message in the log. `record` is its JSON if it counts, by the checker's own fencing."""

    entry: Entry
    record: Json | None
    ignored_by_product: Ignored | None
    sender: Process | None

    @property
    def events(self) -> list[Json]:
        return list(self.record["events"]) if self.record else []


class Rule:
    """Subclass it in a module of `rules/`, and raise Violation. Each run makes a new one."""

    # A costly rule is asked only once the others hold.
    costly: ClassVar[bool] = False

    def __init__(self, checker: "Checker") -> None:
        self.checker = checker
        self.world = checker.world

    def on_record(self, appended: Appended) -> None:
        """After each message. `checker.ledger` and `checker.fold` include it."""

    def on_write(self, write: Write, call: Call | None) -> None:
        """After each change in the cluster. `call` is None unless a service made it."""

    def on_forgetting(self) -> None:
        """After the log was wiped or rolled back, or an era started."""

    def at_rest(self) -> None:
        """Once faults have stopped. It is asked again until it holds or time runs out."""

    def excuses_wait(self, pod: Json) -> bool:
        """Whether this pod may rightly wait although a node has room for it."""
        return False


class Checker:
    """Make it before the services start. `fold` is the product's, and is there to be judged."""

    def __init__(self, world: World, rules: Iterable[type[Rule]] | None = None) -> None:
        self.world = world
        # The cluster's pods by UID, its nodes by name, and what every pod that ever was asks for.
        self.pods: dict[str, Json] = {}
        self.nodes: dict[str, Json] = {}
        self.requests: dict[str, Amounts] = {}
        self.ledger = Ledger(self.requests)
        self.fold = Fold(world.log.log_id)
        # The placements that the log has forgotten, by pod UID and node.
        self.forgotten: dict[tuple[str, str], Placement] = {}
        # For each term that a rollback cut short, the last sequence that survived.
        self._cut_at: dict[str, int] = {}
        if rules is None:
            rules = subclasses_in(f"{__package__}.rules", Rule).values()
        self.rules = [rule(self) for rule in sorted(rules, key=lambda rule: rule.costly)]
        for resource in world.cluster.resources():
            for found in world.api.items(resource):
                self._on_write(Write(resource, 0, None, found))
        world.cluster.observe(self._on_write)
        world.log.on_entry.append(self._on_entry)
        world.log.on_loss.append(self._on_loss)

    async def converge(self, within_s: float = CONVERGE_WITHIN_S) -> None:
        """Run until the world is at rest and every rule holds. Call it once faults have stopped."""
        deadline_s = self.world.now_s + within_s
        while True:
            try:
                await self.world.settle(limit_s=within_s)
            except Stuck as restless:
                raise Violation(str(restless), "Rest") from None
            failure = self._ask(lambda rule: rule.at_rest())
            if failure is None:
                return
            if self.world.now_s > deadline_s:
                raise failure
            await self.world.run_for(2)

    def placements_in(self, appended: Appended) -> list[Json]:
        """Those whose `seen` can be looked up: a rollback may have replaced that record."""
        cut_at = self._cut_at.get(appended.record["term"] if appended.record else "", NEVER[0])
        placements = filter(choices_in, appended.events)
        return [event for event in placements if place_of(event["seen"])[0] <= cut_at]

    def _on_entry(self, entry: Entry) -> None:
        if entry.writer == "era":
            self._remember_placements()
        call = self.world.network.landing
        try:
            record = self.ledger.take(entry)
            appended = Appended(
                entry, record, self.fold.apply(entry), call.sender if call else None
            )
        except Exception as fault:
            self.world.fail(fault)
            return
        if entry.writer == "era":
            self._hold(lambda rule: rule.on_forgetting())
        self._hold(lambda rule: rule.on_record(appended))

    def _on_write(self, write: Write) -> None:
        if write.resource in (PODS, NODES):
            found = write.after or write.before
            assert found is not None
            is_pod = write.resource == PODS
            known = self.pods if is_pod else self.nodes
            key = uid_of(found) if is_pod else found["metadata"]["name"]
            if write.after is None:
                del known[key]
            else:
                known[key] = found
            if is_pod and key not in self.requests:
                self.requests[key] = requests(found)
        call = self.world.network.landing
        self._hold(lambda rule: rule.on_write(write, call))

    def _on_loss(self) -> None:
        self._remember_placements()
        self.ledger, self.fold = Ledger(self.requests), Fold(self.world.log.log_id)
        for entry in self.world.log.entries:
            self.ledger.take(entry)
            self.fold.apply(entry)
        for term, _ in self.ledger.era.terms.values():
            self._cut_at[term] = min(self.fold.sequence, self._cut_at.get(term, NEVER[0]))
        self._hold(lambda rule: rule.on_forgetting())

    def _remember_placements(self) -> None:
        for uid, pod in self.ledger.era.pods.items():
            if pod.placement:
                self.forgotten[uid, pod.placement.node] = pod.placement

    def _hold(self, question: Callable[[Rule], None]) -> None:
        # This runs inside a service's call, which must not be the one to hear of it.
        if self.world.failure is None and (failure := self._ask(question)):
            self.world.fail(failure)

    def _ask(self, question: Callable[[Rule], None]) -> Exception | None:
        for rule in self.rules:
            try:
                question(rule)
            except Violation as violation:
                name = type(rule).__name__
                return Violation(f"{name}, at {self.world.now_s:.3f} s: {violation}", name)
            except Exception as fault:
                return fault
        return None
