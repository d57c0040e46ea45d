"""What Kubernetes' own events say of a pod. In a recording they are the scheduler's only word."""

import re

from wakeline.events.facts.watched import Notice
from wakeline.events.types.watched import NoticeObserved
from wakeline.services.forensics.why.case import Case

WAITING = ("FailedScheduling",)
PLACING = ("Scheduled",)
ENDING = ("Preempted", "Preempting", "Evicted", "Evict", "TaintManagerEviction")
_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def last_notice(case: Case, reasons: tuple[str, ...]) -> Notice | None:
    """A sync logs notices in any order, so their own times decide."""
    said = [step.event.notice for step in case.steps if isinstance(step.event, NoticeObserved)]
    wanted = [notice for notice in reversed(said) if notice.reason in reasons]
    return max(wanted, key=lambda notice: notice.first_ms, default=None)


def quoted(notice: Notice) -> str:
    return f'{notice.source or "Kubernetes"} said "{notice.message.strip()}"'


async def told_ending(case: Case) -> str:
    """Who ended the pod, if Kubernetes said so."""
    notice = last_notice(case, ENDING)
    if notice is None or notice.message.startswith("Cancelling"):
        return ""
    # kube-scheduler names a preemptor only by its UID.
    for uid in _UID.findall(notice.message)[:1]:
        if other := await case.indexed.named_by_uid(uid, "pod"):
            case.find(f"the UID in that message is that of {other}", other)
    return quoted(notice)
