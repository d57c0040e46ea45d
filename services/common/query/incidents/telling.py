"""An incident as users see it, told from its troubles. These fields are a promise."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.position import START, Position, format_position
from wakeline.events.words import counted
from wakeline.projections.troubles.objects import DIED
from wakeline.projections.troubles.trouble import Kind, Trouble
from wakeline.services.common.query.incidents.grouping import Group
from wakeline.services.common.query.incidents.wording import (
    VERBS,
    dated_together,
    distinct,
    is_over,
    newly_down_first,
    pods_of,
    summary_of,
)
from wakeline.services.common.runtime.moments import format_time

_MOST_AFFECTED = 1000


class Beside(Struct, frozen=True):
    """An event that another service published about one of an incident's things, around then."""

    position: str
    time: str
    writer: str
    message: str
    thing: Thing


class Incident(Struct, frozen=True):
    """`until` is None while it goes on, and `ask` is what to put to `why`.

    `ask_at` is the moment to ask about, or None if the trouble shows at the end of the log.
    `affected` has workloads and nodes before pods, and at most 1,000 things. `pods` counts all.
    An outage `may_be_shorter` if `since` is only the last sign of life before it.
    """

    kind: str
    summary: str
    cause: Thing
    affected: list[Thing]
    since: str
    until: str | None
    since_ms: int
    until_ms: int | None
    position: str
    pods: int
    ask: Thing | None
    published: list[Beside] = []
    ask_at: str | None = None
    may_be_shorter: bool = False


class Incidents(Struct, frozen=True):
    """Worst first. `more` counts those that the limit left out.

    `notices` say what the log cannot show.
    """

    incidents: list[Incident]
    more: int
    notices: list[str] = []


def tell(group: Group, troubles: list[Trouble], now_ms: int, first: Position = START) -> Incident:
    """`troubles` are in the order in which they began. The log begins at `first`."""
    kind = group.kind
    own = [each for each in troubles if each.kind is kind] or troubles
    # The last Job of a CronJob is the likeliest to have its pods still.
    lead = own[-1] if kind is Kind.JOB_FAILED else own[0]
    if kind is Kind.LONG_WAIT or kind in VERBS:
        lead = next((each for each in own if not is_over(each, now_ms)), lead)
    troubles = newly_down_first(troubles)
    pods = pods_of(troubles)
    larger = [each.workload or each.thing for each in troubles]
    larger += [each.thing for each in troubles if each.thing.kind == "job"]
    if kind is Kind.DRAIN_BLOCKED:
        larger[:0] = [Thing("node", "", each.node) for each in own]
    things = distinct(each for each in larger if each.kind != "pod") + pods
    ask = {
        Kind.OUTAGE: None,
        Kind.QUOTA: lead.workload,
        Kind.DRAIN_BLOCKED: things[0],
        Kind.LONG_WAIT: lead.thing,
    }.get(kind, lead.cause)
    since_ms, is_bound = group.since_ms, False
    if kind is Kind.OUTAGE and any(each.detail == DIED for each in own):
        first_one = min(dated_together(troubles), key=lambda each: each.since_ms)
        since_ms, is_bound = first_one.since_ms, first_one.detail == DIED
    until_ms = None if group.ongoing else group.until_ms
    summary, all_pods = summary_of(group, lead, own, troubles, now_ms), group.pods()
    if all_pods > len(pods):
        summary += f"; it affected {counted(all_pods - len(pods), 'more pod')}"
    return Incident(
        kind=kind.value,
        summary=summary,
        cause=lead.cause,
        affected=things[:_MOST_AFFECTED],
        since=format_time(since_ms),
        until=None if until_ms is None else format_time(until_ms),
        since_ms=since_ms,
        until_ms=until_ms,
        position=format_position(min(each.position for each in troubles)),
        pods=all_pods,
        ask=ask,
        ask_at=_when_it_shows(ask, own, troubles, now_ms, first) if ask else None,
        may_be_shorter=is_bound,
    )


def _when_it_shows(
    ask: Thing, own: list[Trouble], troubles: list[Trouble], now_ms: int, first: Position
) -> str | None:
    """Where it last had news. Just before its end, a fix or a deletion may be under way."""
    name = str(ask)
    about = [
        e for e in own if name in (*map(str, (e.cause, e.thing, e.workload)), f"node {e.node}")
    ]
    last = max(about or own, key=lambda each: each.shown)
    # A preemptor may have gone long before its victims run again.
    going = not all(is_over(each, now_ms) for each in about or own)
    if going and (last.kind is not Kind.PREEMPTION or last.shown < first):
        return None
    if last.kind is Kind.LONG_WAIT or last.shown < first:
        return format_time((last.until_ms or now_ms) - 1)
    if last.kind is Kind.JOB_FAILED:
        # How its pods ended may be logged after its verdict.
        last = max(troubles, key=lambda each: each.shown)
    return format_position(last.shown)
