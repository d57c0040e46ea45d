"""What a pod's claims say about a node. Until storage is folded, such a pod waits."""

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.state import State
from wakeline.services.scheduler.fit import reasons
from wakeline.services.scheduler.fit.census import Census, Resident
from wakeline.services.scheduler.fit.grid import Grid, Rows, Verdicts


class VolumeRules:
    def __init__(self, state: State, grid: Grid, census: Census, assumed: dict[str, Resident]):
        pass

    def catch_up(self) -> None: ...

    def admit(self, resident: Resident) -> None: ...

    def withdraw(self, pod: Pod) -> None: ...

    def barred(self, pod: Pod) -> Wait | None:
        return Wait(reasons.UNSUPPORTED, "it has volume claims, which Wakeline cannot check")

    def verdicts(self, pod: Pod, at: Rows) -> Verdicts:
        yield from ()
