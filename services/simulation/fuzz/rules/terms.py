"""Only one term's records count, and nobody decides blind."""

from collections.abc import Iterator

from wakeline.events.published import APP_PREFIX
from wakeline.events.terms import Ignored
from wakeline.services.common.kube.interface import Json
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation
from wakeline.services.simulation.fuzz.ledger import NEVER, choices_in, place_of
from wakeline.services.simulation.loop import Process


class Fencing(Rule):
    """The product counts exactly the records that the checker does, all from the term's process."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._holders: dict[str, Process | None] = {}

    def on_record(self, appended: Appended) -> None:
        entry, record, ignored = appended.entry, appended.record, appended.ignored_by_product
        subject = f"record {entry.sequence}, from the {entry.writer},"
        if entry.writer.startswith(APP_PREFIX):
            return
        if ignored is Ignored.NOT_ALLOWED:
            raise Violation(f"{subject} has an event that its writer may not say")
        if record is None and ignored is None:
            raise Violation(f"{subject} was folded although it is not its term's next")
        if record and ignored:
            raise Violation(f"{subject} counts, but was ignored: {ignored}")
        if entry.writer in ("era", "operator"):
            return
        if record and self._holders.setdefault(record["term"], appended.sender) != appended.sender:
            raise Violation(f"{subject} is not from the process that claimed its term")


class NobodyActsBlind(Rule):
    """A placement rests on a state in which the kinds that its pods need were in sync."""

    def on_record(self, appended: Appended) -> None:
        era = self.checker.ledger.era
        for event in self.checker.placements_in(appended):
            seen = place_of(event["seen"])
            pods = (self.checker.pods.get(uid) for uid, _ in choices_in(event))
            needed = {"nodes", "pods"}.union(*(_kinds_for(pod) for pod in pods if pod))
            unsynced = era.unsynced("shim", seen)
            if unsynced is None or unsynced & needed:
                raise Violation(f"a placement rests on {event['seen']}, with the shim out of sync")
            if era.first_synced.get(("controller", "queues"), NEVER) > seen:
                raise Violation(
                    f"a placement rests on {event['seen']}, before the controller's sync"
                )


def _kinds_for(pod: Json) -> Iterator[str]:
    if any("persistentVolumeClaim" in volume for volume in pod["spec"].get("volumes", ())):
        yield from ("persistentvolumeclaims", "persistentvolumes")
    if "scheduling.x-k8s.io/pod-group" in pod["metadata"].get("labels", {}):
        yield "podgroups.scheduling.x-k8s.io"
