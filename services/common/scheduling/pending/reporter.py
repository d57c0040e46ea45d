"""Tells each waiting pod why it waits, but only when the reason really changes."""

from collections import OrderedDict

from wakeline.events.base import Event
from wakeline.events.facts.waits import Wait
from wakeline.events.position import causes
from wakeline.events.types.placements import PodDeferred
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.reasons import HOLDER, Unschedulable

_TOLD_IN_ONE_TURN = 32
# Which rules turn nodes down can change with every pod that ends. A large class would then fill the
# log, so it hears of such changes at about this pace.
_RESTATE_MS_PER_POD = 10
_ALWAYS_RESTATED_PODS = 50
# On a busy cluster one holder follows another all the time.
_RESTATE_HOLDER_MS = 10_000


def same_reason(logged: Wait | None, wait: Wait) -> bool:
    """Counts of nodes, and the figures in a message, may drift without being news."""
    if logged is None or not _same_kind(logged, wait):
        return False
    return logged.nodes.keys() == wait.nodes.keys() and logged.details == wait.details


def _same_kind(logged: Wait, wait: Wait) -> bool:
    return (
        logged.code == wait.code
        and logged.details | {HOLDER: ""} == wait.details | {HOLDER: ""}
        and logged.unschedulable == wait.unschedulable
    )


def _restate_ms(pods: PodClass, wait: Wait) -> int:
    count = len(pods.entries)
    pace_ms = _RESTATE_MS_PER_POD * count if count > _ALWAYS_RESTATED_PODS else 0
    return max(pace_ms, _RESTATE_HOLDER_MS) if HOLDER in wait.details else pace_ms


class Reporter:
    def __init__(self) -> None:
        self._untold: OrderedDict[PodClass, None] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._untold)

    def settle(self, pods: PodClass, refusal: Unschedulable, now_ms: int) -> int | None:
        """Take a class's latest reason. Returns when to ask again, if it is too soon to tell."""
        wait, again_ms = refusal.wait.bounded(), None
        if same_reason(pods.wait, wait):
            pods.wait, pods.cause = wait, refusal.cause
        elif pods.wait and _same_kind(pods.wait, wait) and now_ms < pods.restate_after_ms:
            again_ms = pods.restate_after_ms
        else:
            pods.wait, pods.cause = wait, refusal.cause
            pods.untold = {order[-1]: None for order, _ in reversed(pods.entries)}
            pods.restate_after_ms = now_ms + _restate_ms(pods, wait)
        if pods.untold:
            self._untold[pods] = None
        return again_ms

    def tell(self, pending: dict[str, PodState], most: int) -> list[Event]:
        """At most `most` events, for a bounded amount of work.

        Classes take turns from both ends, so that a new pod's reason waits behind no backlog.
        """
        told: list[Event] = []
        looks_left, newest = 16 * most, False
        while self._untold and looks_left > 0 and len(told) < most:
            pods, _ = self._untold.popitem(last=newest)
            looks_left, newest = looks_left - 1, not newest and len(self._untold) > most
            # One that is active again is settled again.
            if pods.row is None or pods.wait is None:
                continue
            for _ in range(min(len(pods.untold), _TOLD_IN_ONE_TURN, most - len(told))):
                pod, looks_left = pending.get(pods.untold.popitem()[0]), looks_left - 1
                if pod and not same_reason(pod.wait, pods.wait):
                    fact, why = pod.fact, causes(pod.observed_at, pods.cause)
                    told.append(
                        PodDeferred(fact.uid, fact.namespace, fact.name, pods.wait, causes=why)
                    )
            if pods.untold:
                self._untold[pods] = None
        return told
