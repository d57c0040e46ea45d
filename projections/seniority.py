"""An evicted pod's replacement keeps the time that it waited, so later holds do not go first.

Time that it ran does not count, and each victim's wait goes to one pod. So a long-lived pod or
application gains nothing on those that wait.
"""

from collections.abc import Callable, Iterable

from msgspec import Struct

from wakeline.events.facts.evictions import KeptWait, Victim
from wakeline.projections.pods import PodState

# A Job backs off for up to six minutes, after a grace period that may be long.
_KEPT_MS = 3_600_000


class _Credit(Struct, frozen=True, gc=False):
    victim: Victim
    waited_ms: int
    ordered_ms: int


class Seniority(Struct):
    # By application, and then by the victim's UID. The oldest comes first.
    credits: dict[str, dict[str, _Credit]] = {}
    has_inherited: bool = False

    def kept(self, pods: Iterable[PodState]) -> list[KeptWait]:
        """All that a new era must be told."""
        passed_on = [
            KeptWait(pod.fact.uid, pod.fact.application, pod.waited_before_ms)
            for pod in pods
            if pod.waited_before_ms
        ]
        return passed_on + [
            KeptWait(uid, application, each.waited_ms, each.ordered_ms)
            for application, own in self.credits.items()
            for uid, each in own.items()
        ]

    def inherit(self, wait: KeptWait) -> None:
        credit = _Credit(Victim(wait.uid, "", ""), wait.waited_ms, wait.ordered_ms)
        self.credits.setdefault(wait.application, {}).setdefault(wait.uid, credit)

    def note_victim(self, victim: Victim, pod: PodState, now_ms: int) -> None:
        fact = pod.fact
        waited_ms = pod.waited_before_ms + max(0, (pod.bound_ms or now_ms) - fact.created_ms)
        own = self.credits.setdefault(fact.application, {})
        own.pop(victim.uid, None)
        own[victim.uid] = _Credit(victim, waited_ms, now_ms)

    def pass_on(self, pod: PodState, is_staying: Callable[[Victim], bool]) -> None:
        own = self.credits.get(pod.fact.application, {})
        for uid, each in own.items():
            # Kubernetes dates a pod to the second.
            follows = -1000 < pod.fact.created_ms - each.ordered_ms < _KEPT_MS
            if follows and uid != pod.fact.uid and not is_staying(each.victim):
                pod.waited_before_ms = each.waited_ms
                del own[uid]
                if not own:
                    del self.credits[pod.fact.application]
                return

    def forget_old(self, now_ms: int) -> None:
        for id, own in list(self.credits.items()):
            while own and next(iter(own.values())).ordered_ms + _KEPT_MS <= now_ms:
                del own[next(iter(own))]
            if not own:
                del self.credits[id]
