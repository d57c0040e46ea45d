"""Operators' holds are obeyed, and no era forgets an order."""

import orjson

from wakeline.services.common.kube.interface import Json
from wakeline.services.simulation.arithmetic import uid_of
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation
from wakeline.services.simulation.fuzz.ledger import choices_in, place_of

_HELD, _BUMPED, _RELEASED = "info.job_held", "info.job_bumped", "info.job_released"


class OrdersObeyed(Rule):
    """It goes by operators' own records alone, and not by what an era restates."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        # By the job's UID: the sequence of its order, and the event.
        self._orders: dict[str, tuple[int, Json]] = {}

    def on_forgetting(self) -> None:
        self._orders = {}
        for entry in self.world.log.entries:
            if entry.writer == "operator":
                self._take(entry.sequence, orjson.loads(entry.data)["events"])

    def on_record(self, appended: Appended) -> None:
        if appended.entry.writer == "operator":
            self._take(appended.entry.sequence, appended.events)
        for event in self.checker.placements_in(appended) if self._orders else ():
            for uid, _ in choices_in(event):
                pod = self.checker.pods.get(uid)
                if pod and self._is_held(pod, place_of(event["seen"])[0]):
                    raise Violation(f"pod {pod['metadata']['name']} was placed while on hold")

    def at_rest(self) -> None:
        folded = self.checker.fold.state.job_orders.by_job
        known = {id: order.event.wire_name() for id, order in folded.items()}
        if known != (given := {id: event["type"] for id, (_, event) in self._orders.items()}):
            raise Violation(f"the orders are {known}, and operators gave {given}")

    def excuses_wait(self, pod: Json) -> bool:
        return self._is_held(pod, self.checker.fold.sequence)

    def _take(self, sequence: int, events: list[Json]) -> None:
        for event in events:
            if event["type"] in (_HELD, _BUMPED):
                self._orders[event["job"]["uid"]] = sequence, event
            elif event["type"] == _RELEASED:
                self._orders.pop(event["job"]["uid"], None)

    def _is_held(self, pod: Json, seen: int) -> bool:
        uids = {uid_of(pod), *(each["uid"] for each in pod["metadata"].get("ownerReferences", ()))}
        return any(
            event["type"] == _HELD and sequence <= seen and not uids.isdisjoint(event["uids"])
            for sequence, event in self._orders.values()
        )
