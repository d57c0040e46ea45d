"""An incident as users see it, told from its troubles. These fields are a promise."""

from collections.abc import Iterable

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.position import format_position
from wakeline.events.words import counted, duration, listed, with_aside, with_detail
from wakeline.projections.troubles.objects import DIED
from wakeline.projections.troubles.trouble import Kind, Trouble
from wakeline.services.common.query.incidents.grouping import Group
from wakeline.services.common.runtime.moments import format_time

_MOST_AFFECTED = 1000
_NAMED = 3
_VERBS = {
    Kind.OUT_OF_MEMORY: ("ran out of memory", "ran out of memory"),
    Kind.CRASH_LOOP: ("keeps crashing", "keep crashing"),
    Kind.IMAGE_PULL: ("cannot get its image", "cannot get their image"),
    Kind.CANNOT_START: ("cannot start", "cannot start"),
}
_IN_THE_PAST = {"keeps": "kept", "keep": "kept", "cannot": "could not", "ran": "ran"}


class Beside(Struct, frozen=True):
    """An event that another service published about one of an incident's things, around then."""

    position: str
    time: str
    writer: str
    message: str
    thing: Thing


class Incident(Struct, frozen=True):
    """`until` is None while it goes on, and `ask` is what to put to `why`.

    `affected` has workloads and nodes before pods, and at most 1,000 things. `pods` counts all.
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


class Incidents(Struct, frozen=True):
    """Worst first. `more` counts those that the limit left out."""

    incidents: list[Incident]
    more: int


def tell(group: Group, troubles: list[Trouble], now_ms: int) -> Incident:
    """`troubles` are in the order in which they began."""
    kind = group.kind
    own = [each for each in troubles if each.kind is kind] or troubles
    # The last Job of a CronJob is the likeliest to have its pods still.
    lead = own[-1] if kind is Kind.JOB_FAILED else own[0]
    if kind is Kind.LONG_WAIT or kind in _VERBS:
        lead = next((each for each in own if not _is_over(each, now_ms)), lead)
    pods = _pods(troubles)
    larger = [each.workload or each.thing for each in troubles]
    larger += [each.thing for each in troubles if each.thing.kind == "job"]
    if kind is Kind.DRAIN_BLOCKED:
        larger[:0] = [Thing("node", "", each.node) for each in own]
    things = _distinct(each for each in larger if each.kind != "pod") + pods
    ask = {
        Kind.OUTAGE: None,
        Kind.QUOTA: lead.workload,
        Kind.DRAIN_BLOCKED: things[0],
        Kind.LONG_WAIT: lead.thing,
    }.get(kind, lead.cause)
    until_ms = None if group.ongoing else group.until_ms
    summary, all_pods = _summary(group, lead, own, troubles, now_ms), group.pods()
    if all_pods > len(pods):
        summary += f"; it affected {counted(all_pods - len(pods), 'more pod')}"
    return Incident(
        kind=kind.value,
        summary=summary,
        cause=lead.cause,
        affected=things[:_MOST_AFFECTED],
        since=format_time(group.since_ms),
        until=None if until_ms is None else format_time(until_ms),
        since_ms=group.since_ms,
        until_ms=until_ms,
        position=format_position(min(each.position for each in troubles)),
        pods=all_pods,
        ask=ask,
    )


def _summary(
    group: Group, lead: Trouble, own: list[Trouble], troubles: list[Trouble], now_ms: int
) -> str:
    kind, detail = lead.kind, own[-1].detail
    rest = [each for each in troubles if each.kind is not kind]
    if kind is Kind.OUTAGE:
        parts = _outages(own, now_ms)
    elif kind in (Kind.NODE_FAILURE, Kind.NODE_PRESSURE):
        parts = _node_story(lead, troubles, now_ms)
    elif kind is Kind.PREEMPTION:
        by = _distinct(each.cause for each in own if each.cause != each.thing)
        text = f"{_some(own, 'was', 'were')} preempted"
        text += f" on {nodes}" if (nodes := _names(each.node for each in own)) else ""
        text += f" for {_names(map(str, by))}" if by else ""
        parts = [with_aside(text, lead.detail) + _sequel(own, now_ms)]
    elif kind is Kind.DRAIN_BLOCKED:
        nodes, verb = _names(e.node for e in own), "blocks" if group.ongoing else "blocked"
        text = f"{lead.cause} {verb} the drain of {nodes}: it lets none of {_some(own)} go"
        parts = [with_aside(text.replace("none of 1 pod", "no pod"), detail)]
    elif kind is Kind.JOB_FAILED:
        text = str(lead.thing)
        if (jobs := len(_distinct(each.thing for each in own))) > 1:
            text = f"{jobs:,} jobs, of which the last is {lead.thing},"
        parts = [with_aside(f"{text} failed", detail)]
        if failed := [each for each in rest if each.thing.kind == "pod"]:
            parts.append(
                with_detail(f"{counted(len(_pods(failed)), 'pod')} failed", failed[-1].detail)
            )
    elif kind in (Kind.QUOTA, Kind.ROLLOUT_STUCK):
        text = detail if group.ongoing else detail.replace("cannot", "could not", 1)
        parts = [f"{_names(str(each.workload) for each in own)} {text}"]
    elif kind is Kind.LONG_WAIT:
        parts = [_waits(own, now_ms)]
    else:
        verbs = _VERBS[kind]
        if not group.ongoing:
            one, many = (_IN_THE_PAST[each.split()[0]] + each[each.index(" ") :] for each in verbs)
            verbs = one, many
        parts = [with_detail(_some(own, *verbs), detail)]
    if waits := [each for each in rest if each.kind is Kind.LONG_WAIT]:
        parts.append(_waits(waits, now_ms))
    if stuck := [each for each in rest if each.kind is Kind.ROLLOUT_STUCK]:
        parts.append(f"{stuck[-1].workload} {stuck[-1].detail}")
    return "; ".join(parts)


def _outages(troubles: list[Trouble], now_ms: int) -> list[str]:
    by_detail: dict[str, list[Trouble]] = {}
    for each in troubles:
        by_detail.setdefault(each.detail, []).append(each)
    parts = []
    for detail, same in by_detail.items():
        names = list(dict.fromkeys(each.thing.name for each in same))
        text = f"Wakeline's {listed(names)} "
        text += detail.replace("was", "were", 1) if len(names) > 1 else detail
        text += f" {len(same):,} times" if len(names) == 1 < len(same) else ""
        if all(_is_over(each, now_ms) for each in same):
            # Only its last record tells when it was still alive.
            how = "at most " if detail == DIED else ""
            text += f", for {how}" if not how else f", and {_be(names)} back after {how}"
            text += _longest(same, now_ms)
        parts.append(text)
    return parts


def _node_story(lead: Trouble, troubles: list[Trouble], now_ms: int) -> list[str]:
    name = lead.cause.name
    own = [each for each in troubles if each.thing.kind == "node" and each.kind is lead.kind]
    lost = [each for each in troubles if each.lost]
    if lead.kind is Kind.NODE_PRESSURE:
        text = f"{name} had {own[-1].detail}" if own else f"the kubelet of {name} evicted pods"
    elif own:
        times = f" {len(own):,} times" if len(own) > 1 else ""
        text = with_aside(f"{name} went NotReady{times}", own[-1].detail)
    else:
        text = f"{name} was shut down or deleted while it had pods"
    parts = [text]
    if lost:
        parts.append(f"{_some(lost, 'was', 'were')} evicted{_sequel(lost, now_ms)}")
    gone = {each.thing for each in lost}
    on_it = (each for each in troubles if each.kind is lead.kind and each.thing.kind == "pod")
    if stranded := [each for each in on_it if each.thing not in gone]:
        over = all(_is_over(each, now_ms) for each in stranded)
        parts.append(f"{_some(stranded, *(('was', 'were') if over else ('is', 'are')))} on it")
    return parts


def _sequel(lost: list[Trouble], now_ms: int) -> str:
    """What became of evicted pods."""
    back = [each for each in lost if each.lost and each.lost.successor and _is_over(each, now_ms)]
    awaited = sum(not _is_over(each, now_ms) for each in lost)
    text = ""
    if back:
        nodes = _names(each.lost.back_on for each in back if each.lost)
        some = f"{len(back):,} " if len(back) < len(lost) else ""
        text = f", and {some}ran again on {nodes} after {_longest(back, now_ms)}"
    if awaited:
        some = f"{awaited:,} " if awaited < len(lost) else ""
        verb = "has" if awaited == 1 else "have"
        text += f", {'but' if back else 'and'} {some}{verb} not run again"
    return text


def _waits(troubles: list[Trouble], now_ms: int) -> str:
    waiting = [each for each in troubles if not _is_over(each, now_ms)]
    who = _some(troubles, *(("has waited", "have waited") if waiting else ("waited", "waited")))
    span = f"{'up to ' if len(troubles) > 1 else ''}{_longest(troubles, now_ms)}"
    return with_detail(f"{who} {span}", (waiting or troubles)[0].detail)


def _some(troubles: list[Trouble], one: str = "", many: str = "") -> str:
    """Such as `2 pods of deployment shop/web were`."""
    pods = _pods(troubles)
    owners = _distinct(each.workload or each.thing for each in troubles)
    if all(each.kind == "pod" for each in owners):
        text = (
            _names(map(str, pods)) if len(pods) <= 2 else f"{len(pods):,} pods, such as {pods[0]},"
        )
    elif any(each.kind == "pod" for each in owners):
        text = f"{counted(len(pods), 'pod')} ({_names(map(str, owners))})"
    else:
        text = f"{counted(len(pods), 'pod')} of {_names(map(str, owners))}"
    return f"{text} {one if len(pods) == 1 else many}".rstrip()


def _be(names: list[str]) -> str:
    return "was" if len(names) == 1 else "were"


def _is_over(trouble: Trouble, now_ms: int) -> bool:
    return trouble.until_ms is not None and trouble.until_ms <= now_ms


def _longest(troubles: list[Trouble], now_ms: int) -> str:
    return duration(max(min(each.until_ms or now_ms, now_ms) - each.since_ms for each in troubles))


def _names(names: Iterable[str]) -> str:
    return listed([name for name in dict.fromkeys(names) if name], _NAMED)


def _pods(troubles: list[Trouble]) -> list[Thing]:
    return list(dict.fromkeys(each.thing for each in troubles if each.thing.kind == "pod"))


def _distinct(things: Iterable[Thing]) -> list[Thing]:
    return list({(each.kind, each.namespace, each.name): each for each in things}.values())
