"""A pod's requests must be free on its node. The code names the resource after a colon."""

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.words import amount, listed
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
    Remedy,
)
from wakeline.services.common.scheduling.nodes.capacity import EXACT_BELOW
from wakeline.services.common.scheduling.nodes.grid import Rows, Verdicts
from wakeline.services.common.scheduling.reasons import INSUFFICIENT


class Resources(Constraint):
    reasons = {"Insufficient": Reason("Insufficient")}
    is_ranked = True

    def applies(self, pod: Pod) -> bool:
        return True

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        capacity, names = self.snapshot.capacity, self.snapshot.grid.names
        for resource, asked in sorted(pod.spec.requests.items()):
            free = capacity.column(resource).free
            if asked >= EXACT_BELOW:
                short = free < float(asked)
                for row in np.flatnonzero(~short).tolist():
                    short[row] = capacity.free_on(names[row], resource) < asked
                yield INSUFFICIENT + resource, short[at]
            elif asked:
                yield INSUFFICIENT + resource, free[at] < float(asked)

    def reason(self, code: str) -> Reason:
        resource = code.removeprefix(INSUFFICIENT)
        return Reason("Too many pods" if resource == "pods" else f"Insufficient {resource}")

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy | None:
        asked, whole = pod.spec.requests, node.allocatable
        large = {each: whole.get(each, 0) for each, n in asked.items() if n > whole.get(each, 0)}
        if not large or not all(large.values()):
            return None
        cut = listed([amount(each, n) for each, n in large.items()])
        return Remedy(f"lower its request to {cut}", replace(pod.spec, requests=asked | large))
