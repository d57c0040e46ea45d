"""Whether pods fit under every limit of their queues, and which limit is in the way if not."""

from collections.abc import Container, Iterable, Iterator

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.quantities import format_amount
from wakeline.events.facts.waits import Wait
from wakeline.projections.membership import counted_application
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Account, Meter, MeterKey
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.reasons import (
    APPLICATIONS,
    QUOTA_FULL,
    QUOTA_TOO_SMALL,
    TOO_MANY_APPLICATIONS,
    Limit,
    Unschedulable,
)

# What pods ask of one meter, and their applications.
_Sum = tuple[Meter, Amounts, set[str]]


def limit_in_the_way(
    ledger: Ledger, asks: Iterable[tuple[Account, Pod]], paid: Container[MeterKey] = ()
) -> Unschedulable | None:
    """The pods are judged together. A limit that they could never fit is named before any other."""
    sums = _sums(asks, paid)
    if isinstance(sums, Wait):
        return Unschedulable(sums)
    for meter, asked, _ in sums:
        for resource in (name for name, most in meter.max.items() if asked.get(name, 0) > most):
            ending = f"it asks for {format_amount(resource, asked[resource])}"
            return Unschedulable(_wait(QUOTA_TOO_SMALL, meter, resource, ending))
    for limit in _too_low(ledger, sums):
        code, ending = TOO_MANY_APPLICATIONS, "no more may start yet"
        if limit.resource != APPLICATIONS:
            amount = format_amount(limit.resource, limit.amount)
            code, ending = QUOTA_FULL, f"too little is left for {amount} more"
        return Unschedulable(_wait(code, limit.meter, limit.resource, ending), limit=limit)
    return None


def limits_too_low(ledger: Ledger, asks: Iterable[tuple[Account, Pod]]) -> list[Limit]:
    """Every limit that would have to be raised for these pods."""
    sums = _sums(asks, ())
    return [] if isinstance(sums, Wait) else list(_too_low(ledger, sums))


def headroom(ledger: Ledger, meter: Meter, resource: str) -> int:
    tally = ledger.tally(meter.key)
    if resource == APPLICATIONS:
        return meter.max_applications - len(tally.applications)
    return meter.max[resource] - tally.used.get(resource, 0)


def limits_contested(
    ledger: Ledger, ours: Account, asked: Amounts, theirs: Account, needed: Amounts
) -> list[Limit]:
    """The limits that bind both, and have too little left for both."""
    shared = {meter.key for meter in theirs.limits}
    return [
        Limit(meter, name, asked[name])
        for meter in ours.limits
        for name in meter.max
        if meter.key in shared and asked.get(name) and needed.get(name)
        if asked[name] + needed[name] > headroom(ledger, meter, name)
    ]


def _sums(asks: Iterable[tuple[Account, Pod]], paid: Container[MeterKey]) -> list[_Sum] | Wait:
    under: dict[MeterKey, tuple[Meter, list[Pod]]] = {}
    for account, pod in asks:
        if account.refusal:
            return account.refusal
        for meter in account.limits:
            if meter.key not in paid:
                under.setdefault(meter.key, (meter, []))[1].append(pod)
    return [
        (meter, total_charged(pods), set(map(counted_application, pods)))
        for meter, pods in under.values()
    ]


def _too_low(ledger: Ledger, sums: list[_Sum]) -> Iterator[Limit]:
    for meter, asked, applications in sums:
        tally = ledger.tally(meter.key)
        starting = len(applications.difference(tally.applications)) if meter.max_applications else 0
        if starting and starting > headroom(ledger, meter, APPLICATIONS):
            yield Limit(meter, APPLICATIONS, starting)
        for resource, most in meter.max.items():
            if (amount := asked.get(resource)) and tally.used.get(resource, 0) + amount > most:
                yield Limit(meter, resource, amount)


def _wait(code: str, meter: Meter, resource: str, ending: str) -> Wait:
    path, kind, name = meter.key
    counted = code == TOO_MANY_APPLICATIONS
    most = str(meter.max_applications) if counted else format_amount(resource, meter.max[resource])
    details = {"queue": path, "resource": resource, "limit": most}
    owner = f"queue {path}"
    if kind:
        details[kind] = name
        owner = f"{kind} {name} in {owner}"
    unit = "application" if counted and meter.max_applications == 1 else resource
    return Wait(code, f"{owner} is limited to {most} {unit}, and {ending}", details=details)
