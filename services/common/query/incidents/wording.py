"""An incident's summary, put together from its troubles."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.words import counted, duration, listed, with_aside, with_detail
from wakeline.projections.troubles.objects import DELETED, DIED
from wakeline.projections.troubles.pods import ALREADY_DOWN
from wakeline.projections.troubles.trouble import NEVER, Kind, Trouble
from wakeline.services.common.query.incidents.grouping import BETWEEN_OUTAGES_MS, Group
from wakeline.services.common.runtime.moments import format_time

_NAMED = 3
# Of one pod and of several while it goes on, and then the same once it is over.
VERBS = {
    Kind.OUT_OF_MEMORY: ("ran out of memory",) * 4,
    Kind.CRASH_LOOP: ("keeps crashing", "keep crashing", "kept crashing", "kept crashing"),
    Kind.IMAGE_PULL: (
        *("cannot get its image", "cannot get their image"),
        *("could not get its image", "could not get their image"),
    ),
    Kind.CANNOT_START: ("cannot start", "cannot start", "could not start", "could not start"),
    Kind.POD_FAILED: ("failed",) * 4,
    Kind.NOT_READY: ("is not ready", "are not ready", "was not ready", "were not ready"),
}


def summary_of(
    group: Group, lead: Trouble, own: list[Trouble], troubles: list[Trouble], now_ms: int
) -> str:
    kind, detail = lead.kind, own[-1].detail
    rest = [each for each in troubles if each.kind is not kind]
    if kind is Kind.OUTAGE:
        parts = _outages(own, now_ms)
    elif kind in (Kind.NODE_FAILURE, Kind.NODE_PRESSURE):
        parts = _node_story(lead, troubles, now_ms)
    elif kind is Kind.PREEMPTION:
        by = distinct(each.cause for each in own if each.cause != each.thing)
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
        if (jobs := len(distinct(each.thing for each in own))) > 1:
            text = f"{jobs:,} jobs of {lead.workload}, of which the last is {lead.thing},"
        elif lead.workload != lead.thing:
            text += f" of {lead.workload}"
        parts = [with_aside(f"{text} failed", detail)]
        if failed := [each for each in rest if each.kind in VERBS]:
            parts.append(
                with_detail(f"{counted(len(pods_of(failed)), 'pod')} failed", failed[-1].detail)
            )
    elif kind in (Kind.QUOTA, Kind.ROLLOUT_STUCK):
        text = detail if group.ongoing else detail.replace("cannot", "could not", 1)
        parts = [f"{_names(str(each.workload) for each in own)} {text}"]
    elif kind is Kind.LONG_WAIT:
        parts = [_waits(own, now_ms)]
    else:
        parts = _containers(own, rest, now_ms)
    if waits := [each for each in rest if each.kind is Kind.LONG_WAIT]:
        parts.append(_waits(waits, now_ms))
    if stuck := [each for each in rest if each.kind is Kind.ROLLOUT_STUCK]:
        parts.append(f"{stuck[-1].workload} {stuck[-1].detail}")
    return "; ".join(parts)


def _containers(own: list[Trouble], rest: list[Trouble], now_ms: int) -> list[str]:
    parts = [_failing(own, now_ms)]
    for kind in VERBS:
        same = [each for each in rest if each.kind is kind and each.patience_ms < NEVER]
        # A pod that crashes is not ready either, which goes without saying.
        if kind is Kind.NOT_READY:
            same = [each for each in same if not is_over(each, now_ms)]
        if same:
            parts.append(_failing(same, now_ms))
    return parts


def _failing(troubles: list[Trouble], now_ms: int) -> str:
    going = [each for each in troubles if not is_over(each, now_ms)]
    verbs = VERBS[troubles[0].kind][:2] if going else VERBS[troubles[0].kind][2:]
    return with_detail(_some(going or troubles, *verbs), (going or troubles)[-1].detail)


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
        if all(is_over(each, now_ms) for each in same):
            text += (
                _return(same, names, now_ms)
                if detail == DIED
                else f", for {_longest(same, now_ms)}"
            )
        parts.append(text)
    return parts


def _return(silences: list[Trouble], names: list[str], now_ms: int) -> str:
    """The log has only each one's last sign of life, and an idle writer gives none."""
    together = dated_together(silences)
    text = f", and {_be(names)} back after at most {_longest(together, now_ms)}"
    pairs = zip(silences, together, strict=True)
    if idle := [own for own, new in pairs if new.since_ms - own.since_ms > BETWEEN_OUTAGES_MS]:
        who = _names(each.thing.name for each in idle)
        text += f" if they stopped together (the {who} logged nothing for {_longest(idle, now_ms)})"
    return text


def dated_together(troubles: list[Trouble]) -> list[Trouble]:
    """Writers that came back together are dated from the last sign of any of them."""
    ends = [(e.since_ms, e.until_ms) for e in troubles if e.detail == DIED and e.until_ms]

    def dated(own: Trouble, back_ms: int) -> Trouble:
        near = [each for each in ends if abs(each[1] - back_ms) <= BETWEEN_OUTAGES_MS]
        first_back_ms = min(until_ms for _, until_ms in near)
        signs_ms = (since_ms for since_ms, _ in near if since_ms < first_back_ms)
        return replace(own, since_ms=max([own.since_ms, *signs_ms]))

    return [dated(e, e.until_ms) if e.detail == DIED and e.until_ms else e for e in troubles]


def _node_story(lead: Trouble, troubles: list[Trouble], now_ms: int) -> list[str]:
    name = lead.cause.name
    lost = [each for each in troubles if each.lost]
    if facts := _node_facts([each for each in troubles if each.thing.kind == "node"], now_ms):
        parts = [f"{name} {listed(facts, 8)}"]
    elif lead.kind is Kind.NODE_PRESSURE:
        parts = [f"the kubelet of {name} evicted pods"]
    else:
        parts = [f"{name} was shut down or deleted while it had pods"]
    if lost:
        parts.append(f"{_some(lost, 'was', 'were')} evicted{_sequel(lost, now_ms)}")
    gone = {each.thing for each in lost}
    on_it = (each for each in troubles if each.kind is lead.kind and each.thing.kind == "pod")
    if stranded := [each for each in on_it if each.thing not in gone]:
        over = all(is_over(each, now_ms) for each in stranded)
        over |= any(each.detail == DELETED for each in troubles)
        parts.append(f"{_some(stranded, *(('was', 'were') if over else ('is', 'are')))} on it")
    return parts


def newly_down_first(troubles: list[Trouble]) -> list[Trouble]:
    """Only a few are named, and those should be the ones that the node hit hardest."""
    before = {each.thing for each in troubles if each.detail == ALREADY_DOWN}
    hit = (each for each in troubles if each.kind is Kind.NODE_FAILURE and each.workload)
    pods = Counter(each.workload for each in hit)
    return sorted(troubles, key=lambda each: (each.thing in before, -pods[each.workload]))


def _node_facts(own: list[Trouble], now_ms: int) -> list[str]:
    """Each has its own time, unless it is the only one."""
    alike: dict[str, list[Trouble]] = {}
    for each in own:
        alike.setdefault(DELETED if each.detail == DELETED else each.slot, []).append(each)
    facts = []
    for same in alike.values():
        last, times = same[-1], f" {len(same):,} times" if len(same) > 1 else ""
        over = is_over(last, now_ms)
        if last.kind is Kind.NODE_PRESSURE:
            text = f"{'had' if over else 'has'} {last.detail}{times}"
            word = "from" if over else "since"
        elif last.detail == DELETED:
            text, word = f"{DELETED}{times}", "at"
        else:
            text, word = with_aside(f"went NotReady{times}", last.detail), "at"
        clock = _clock(same[0].since_ms, own[0].since_ms)
        facts.append(f"{text} {'from' if times else word} {clock}" if len(alike) > 1 else text)
    return facts


def _sequel(lost: list[Trouble], now_ms: int) -> str:
    """What became of evicted pods."""
    back = [each for each in lost if each.lost and each.lost.successor and is_over(each, now_ms)]
    awaited = sum(not is_over(each, now_ms) for each in lost)
    text = ""
    if back:
        nodes = _names(each.lost.back_on for each in back if each.lost)
        some = f"{len(back):,} " if len(back) < len(lost) else ""
        down_ms = max((each.until_ms or 0) - each.lost.down_ms for each in back if each.lost)
        text = f", and {some}ran again on {nodes} after being down for {duration(down_ms)}"
    if awaited:
        some = f"{awaited:,} " if awaited < len(lost) else ""
        verb = "has" if awaited == 1 else "have"
        text += f", {'but' if back else 'and'} {some}{verb} not run again"
    return text


def _waits(troubles: list[Trouble], now_ms: int) -> str:
    waiting = [each for each in troubles if not is_over(each, now_ms)]
    who = _some(troubles, *(("has waited", "have waited") if waiting else ("waited", "waited")))
    span = f"{'up to ' if len(troubles) > 1 else ''}{_longest(troubles, now_ms)}"
    lead = (waiting or troubles)[0]
    text = with_detail(f"{who} {span}", lead.detail)
    if lead.earlier:
        text += f"; until {_clock(lead.changed_ms, lead.since_ms)} the reason was: {lead.earlier}"
    return text


def _clock(time_ms: int, start_ms: int) -> str:
    """With the date only if that is not the start's."""
    time = format_time(time_ms)
    return f"{time[11 if time[:10] == format_time(start_ms)[:10] else 0 : 19]}Z"


def _some(troubles: list[Trouble], one: str = "", many: str = "") -> str:
    """Such as `2 pods of deployment shop/web were`."""
    pods = pods_of(troubles)
    owners = distinct(each.workload or each.thing for each in troubles)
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


def is_over(trouble: Trouble, now_ms: int) -> bool:
    return trouble.until_ms is not None and trouble.until_ms <= now_ms


def _longest(troubles: list[Trouble], now_ms: int) -> str:
    return duration(max(min(each.until_ms or now_ms, now_ms) - each.since_ms for each in troubles))


def _names(names: Iterable[str]) -> str:
    return listed([name for name in dict.fromkeys(names) if name], _NAMED)


def pods_of(troubles: list[Trouble]) -> list[Thing]:
    return list(dict.fromkeys(each.thing for each in troubles if each.thing.kind == "pod"))


def distinct(things: Iterable[Thing]) -> list[Thing]:
    return list({(each.kind, each.namespace, each.name): each for each in things}.values())
