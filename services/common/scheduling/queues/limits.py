"""Whether pods fit under every limit of their queues, and which limit is in the way if not."""

from collections.abc import Container, Iterable

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.quantities import format_amount
from wakeline.events.facts.waits import Wait
from wakeline.projections.nodes import add_amounts
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Account, Meter, MeterKey

QUOTA_FULL = "QuotaFull"
QUOTA_TOO_SMALL = "QuotaTooSmall"
TOO_MANY_APPLICATIONS = "TooManyApplications"


def limit_in_the_way(
    ledger: Ledger, asks: Iterable[tuple[Account, Pod]], paid: Container[MeterKey] = ()
) -> Wait | None:
    """The pods are judged together. A limit that they could never fit is named before any other."""
    sums: dict[MeterKey, tuple[Meter, Amounts, set[str]]] = {}
    for account, pod in asks:
        if account.refusal:
            return account.refusal
        for meter in account.limits:
            if meter.key in paid:
                continue
            _, asked, applications = sums.setdefault(meter.key, (meter, {}, set()))
            add_amounts(asked, pod.spec.requests)
            applications.add(pod.application)
    for meter, asked, _ in sums.values():
        if resource := _first_over(meter, {}, asked):
            amount = format_amount(resource, asked[resource])
            return _wait(QUOTA_TOO_SMALL, meter, resource, f"it asks for {amount}")
    for meter, asked, applications in sums.values():
        tally = ledger.tally(meter.key)
        starting = sum(each not in tally.applications for each in applications)
        if starting and 0 < meter.max_applications < len(tally.applications) + starting:
            return _wait(TOO_MANY_APPLICATIONS, meter, "applications", "no more may start yet")
        if resource := _first_over(meter, tally.used, asked):
            amount = format_amount(resource, asked[resource])
            return _wait(QUOTA_FULL, meter, resource, f"too little is left for {amount} more")
    return None


def limit_contested(
    ledger: Ledger, ours: Account, asked: Amounts, theirs: Account, needed: Amounts
) -> str:
    """The first queue with a limit that binds both, and has too little left for both."""
    both = {
        name: amount + needed[name] for name, amount in asked.items() if amount and needed.get(name)
    }
    shared = {meter.key for meter in theirs.limits}
    for meter in ours.limits:
        if meter.key in shared and _first_over(meter, ledger.tally(meter.key).used, both):
            return meter.key[0]
    return ""


def meter_named_by(wait: Wait) -> MeterKey:
    kind = next((kind for kind in ("user", "group") if kind in wait.details), "")
    return wait.details["queue"], kind, wait.details.get(kind, "")


def _first_over(meter: Meter, used: Amounts, asked: Amounts) -> str:
    for resource, most in meter.max.items():
        if (amount := asked.get(resource, 0)) and used.get(resource, 0) + amount > most:
            return resource
    return ""


def _wait(code: str, meter: Meter, resource: str, ending: str) -> Wait:
    path, kind, name = meter.key
    counted = code == TOO_MANY_APPLICATIONS
    most = str(meter.max_applications) if counted else format_amount(resource, meter.max[resource])
    details = {"queue": path, "resource": resource, "limit": most}
    owner = f"queue {path}"
    if kind:
        details[kind] = name
        owner = f"{kind} {name} in {owner}"
    return Wait(code, f"{owner} is limited to {most} {resource}, and {ending}", details=details)
