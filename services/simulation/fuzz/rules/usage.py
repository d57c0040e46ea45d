"""After every record, the product's fold agrees with the checker's own account of the log."""

from collections.abc import Mapping

from wakeline.services.simulation.fuzz.checker import Appended, Rule, Violation
from wakeline.services.simulation.fuzz.ledger import NEVER, choices_in, place_of


class Usage(Rule):
    """No placement overbooks its node or takes a pod twice, and no usage leaks or goes missing.

    The ledger takes a placement only if it fits, so one that the product takes besides shows here.
    """

    def on_record(self, appended: Appended) -> None:
        if appended.events:
            ledger, cluster = self.checker.ledger, self.checker.fold.state.cluster
            require_equal(
                "the node of pod",
                {uid: pod.node for uid, pod in cluster.pods.items()},
                {uid: pod.node for uid, pod in ledger.era.pods.items()},
            )
            require_equal(
                "the usage of node",
                {node: usage.used for node, usage in cluster.usage.items()},
                ledger.usage(),
            )


class Holds(Rule):
    """A pod is held exactly while its application or node is unknown, and is not placed then."""

    def on_record(self, appended: Appended) -> None:
        if not appended.events:
            return
        era, expected = self.checker.ledger.era, {}
        for uid, pod in era.pods.items():
            missing = []
            if pod.application not in era.applications:
                missing.append(("application", pod.application))
            if pod.node and pod.node not in era.nodes:
                missing.append(("node", pod.node))
            if missing and not pod.finished:
                expected[uid] = missing
        held = {
            id: [(need.kind, need.key) for need in hold.missing]
            for id, hold in self.checker.fold.state.gate.held.items()
            if hold.thing.kind == "pod"
        }
        require_equal("the hold on pod", held, expected)
        for event in self.checker.placements_in(appended):
            for uid, _ in choices_in(event):
                if pod_known := era.pods.get(uid):
                    seen, application = place_of(event["seen"]), pod_known.application
                    removed_since = era.applications_removed.get(application, seen) > seen
                    if era.applications.get(application, NEVER) > seen and not removed_since:
                        raise Violation(f"pod {uid} was placed while it was held")


def require_equal(what: str, product: Mapping[str, object], expected: Mapping[str, object]) -> None:
    if product != expected:
        keys = sorted({*product, *expected})
        key = next(key for key in keys if product.get(key) != expected.get(key))
        raise Violation(f"{what} {key} is {product.get(key)!r}, not {expected.get(key)!r}")
