"""What Kubernetes' own events say of a pod. In a recording they are the scheduler's only word."""

from wakeline.events.facts.health import KubeWarning
from wakeline.events.facts.watched import Notice
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.watched import NoticeObserved
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.warned import warnings_in

WAITING = ("FailedScheduling",)
PLACING = ("Scheduled",)
_ENDING = (
    "Preempted",  # kube-scheduler
    "Preempting",  # the kubelet, for a critical pod
    "Evicted",  # the kubelet, Karpenter
    "Evict",  # Volcano
    "TaintManagerEviction",
    "ScaleDown",  # the cluster autoscaler
    "EvictedByVPA",
)
_CALLED_OFF = ("ScaleDownFailed", "EvictionFailed")


def last_notice(case: Case, reasons: tuple[str, ...]) -> Notice | None:
    return next((each for each in reversed(_notices(case)) if each.reason in reasons), None)


def ending_notice(case: Case) -> Notice | None:
    """The last word that the pod must go, unless whoever said so took it back."""
    standing: dict[str, Notice] = {}
    for notice in _notices(case):
        if notice.reason in _CALLED_OFF or notice.message.startswith("Cancelling"):
            standing.pop(notice.source, None)
        elif notice.reason in _ENDING or "descheduler" in notice.source:
            standing[notice.source] = notice
    return max(reversed(standing.values()), key=lambda notice: notice.first_ms, default=None)


def _notices(case: Case) -> list[Notice]:
    """Oldest first. A sync logs them in any order, so their own times decide."""
    events = [step.event for step in case.steps]
    born_ms = max((e.pod.created_ms for e in events if isinstance(e, PodObserved)), default=0)
    said = [event.notice for event in events if isinstance(event, NoticeObserved)]
    # The taint controller gives no UID, so its word may be about an earlier pod of this name.
    own = [each for each in said if each.subject.uid or each.first_ms >= born_ms]
    return sorted(own, key=lambda notice: notice.first_ms)


def quoted(notice: Notice | KubeWarning) -> str:
    return f'{notice.source or "Kubernetes"} said "{notice.message.strip()}"'


def said_of_wait(case: Case) -> str:
    """Another scheduler's last word on why the pod has no node."""
    if notice := last_notice(case, WAITING):
        return quoted(notice)
    return next((quoted(each) for each in reversed(warnings_in(case)) if each.message), "")


def told_ending(case: Case) -> str:
    """Who ended the pod, if Kubernetes said so."""
    notice = ending_notice(case)
    return quoted(notice) if notice else ""
