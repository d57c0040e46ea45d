"""Why a pod waits. The scheduler's logged reason comes first, and the rest is worked out."""

from msgspec.structs import replace

from wakeline.events.base import RECORDER, SHIM, Thing
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.features import unchecked
from wakeline.events.words import counted, listed
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.status import blockers, is_recording
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.quota import explain_quota
from wakeline.services.common.query.why.room import explain_room
from wakeline.services.common.scheduling.gang_placing import largest_first
from wakeline.services.common.scheduling.obstacles import BIND_IN_DOUBT, awaited_upgrade
from wakeline.services.common.scheduling.roster import Roster, gang_id_of, group_of
from wakeline.services.common.scheduling.unsynced import BUDGETS, NOT_IN_SYNC

_REMEDIES = {
    NOT_IN_SYNC: "let Wakeline list and watch {kind}. `wakeline status` shows the fault",
    BIND_IN_DOUBT: "mend what blocks writes to its status, such as a webhook, or delete it",
}


async def explain_wait(case: Case, state: State, pod: PodState) -> str:
    """Add what blocks the pod and what would help, and return the reason in brief."""
    managed = pod.fact.spec.managed
    stopped = blockers(state) if managed else []
    for blocker in stopped:
        case.find(f"nothing is being scheduled. {blocker}")
    if stopped and state.writers.brake.stops == "all":
        await case.cite_at(state.writers.brake_at)
    if pod.wait and pod.wait.code in _REMEDIES:
        case.advise(_REMEDIES[pod.wait.code].format(**pod.wait.details))
        return pod.wait.message
    if managed and not stopped:
        _explain_no_evictions(case, state, pod)
    if await _is_preempting(case, state, pod):
        return "other pods are being evicted for it"
    pods = await _must_start_with(case, state, pod)
    if not pods:
        return "its gang is not complete"
    pods = [_without_bars(case, state, each, tell=each is pods[0]) for each in pods]
    bars = len(case.remedies)
    limit = explain_quota(case, state, pods) if managed else None
    if limit:
        await case.cite_at(state.queues.file_at or state.queues.fault_at)
    room = explain_room(case, state, pod, pods)
    if isinstance(room, Wait):
        if bars:
            case.find("besides what bars it, no node would take it, so it needs two changes")
        if limit:
            case.find("both its queue and the nodes are in the way, so it needs a change to each")
        if not room.nodes:
            case.find(room.message)
        if claim := room.details.get("claim"):
            volume = Thing("persistentvolumeclaim", pod.fact.namespace, claim)
            await case.cite_at(*(await case.indexed.positions_of(volume, until=case.at))[-2:])
            case.advise(f"create or mend its PersistentVolumeClaim {claim}")
        return (limit or room).message
    if limit:
        case.find(f"only its queue is in the way: it would fit on {room}")
        return limit.message
    return _explain_fit(case, state, pod, room, barred=bool(bars), stopped=bool(stopped))


def _explain_no_evictions(case: Case, state: State, pod: PodState) -> None:
    if BUDGETS in state.writers.open_syncs(SHIM):
        case.find("nothing is evicted for any pod while the shim cannot read disruption budgets")
    if pod.wait and not pod.refusal and (refusal := pod.wait.details.get("refusal")):
        case.find("nothing is evicted for it, since Kubernetes would refuse its bind")
        case.advise(f"clear what Kubernetes objects to: {refusal}")
    if pod.wait and "overtaken" in pod.wait.details:
        case.find("another scheduler keeps taking the room that evictions free for it")
        case.advise("give Wakeline nodes of its own, with a taint that only its pods tolerate")


def _explain_fit(
    case: Case, state: State, pod: PodState, room: str, *, barred: bool, stopped: bool
) -> str:
    """It has room and quota, and waits all the same."""
    case.find(f"{'with that changed, ' * barred}it fits on {room}, by Wakeline's rules")
    if not pod.fact.spec.managed:
        _doubt_scheduler(case, state, pod.fact)
    if pod.refusal:
        case.find(f"Kubernetes has refused {counted(pod.refusal.count, 'bind')} of it")
        case.advise(f"clear what Kubernetes objects to: {pod.refusal.message}")
    if pod.fact.spec.gates:
        return f"it has the scheduling gates {listed(pod.fact.spec.gates)}"
    return "nothing is being scheduled" if stopped else "no scheduler has placed it yet"


async def _is_preempting(case: Case, state: State, pod: PodState) -> bool:
    orders = state.evictions.orders
    order = orders.get(pod.fact.uid) or orders.get(gang_id_of(pod.fact))
    if order is None or not order.event.waiting:
        return False
    await case.cite_at(order.position)
    uids = [*(victim.uid for victim in order.event.victims), *order.event.awaited]
    left = [each.fact for uid in uids if (each := state.cluster.pods.get(uid)) and each.takes_room]
    if left:
        names = listed([f"{each.namespace}/{each.name}" for each in left])
        things = [each.thing() for each in left[:100]]
        case.find(f"the room that is kept for it is still held by {names}", *things)
        case.advise(f"wait for {names} to go", *things)
    return bool(left)


async def _must_start_with(case: Case, state: State, pod: PodState) -> list[Pod]:
    """The pod alone, or what its gang needs. Nothing, if too few of the gang exist."""
    id = gang_id_of(pod.fact) if pod.fact.spec.managed else ""
    gang = Roster(state).get(id) if id else None
    if gang is None or group_of(pod.fact) not in gang.together:
        return [pod.fact]
    if record := state.gangs.by_id.get(id):
        await case.cite_at(record.position)
    if gang.problem:
        case.advise(f"mend the PodGroup {gang.thing.name}: {gang.problem}")
        return []
    if gang.lacks_pod_group:
        case.advise(f"create the PodGroup {gang.thing.name}, which the pod names")
        return []
    members, reached = gang.pick(gang.waiting)
    pods = [each.fact for each in members] or [pod.fact]
    if gang.may_reserve:
        pods += gang.stand_ins(reached, pods[0])
    elif gang.is_short(reached):
        short = sum(max(0, count - reached[group]) for group, count in gang.minimums.items())
        short = max(short, gang.total - reached.total())
        exist = reached.total()
        case.find(f"{gang.thing} has {exist:,} of the {exist + short:,} pods it needs", gang.thing)
        case.advise(f"create {counted(short, 'more pod')} of the gang, or lower its size")
        return []
    return largest_first(pods)


def _without_bars(case: Case, state: State, pod: Pod, *, tell: bool) -> Pod:
    """What bars a pod from every node is said, and then set aside to see what lies behind it."""
    spec = pod.spec
    if tell and spec.gates:
        case.advise(f"remove its scheduling gates, {listed(spec.gates)}")
    if tell and spec.membership.problem and spec.managed:
        case.advise(f"correct its annotations: {spec.membership.problem}")
    if tell and spec.managed and unchecked(spec):
        case.advise(f"drop {listed(unchecked(spec))}, or give it to another scheduler")
    if tell and spec.managed and (pause := awaited_upgrade(state, spec)):
        case.advise(f"upgrade the {pause.wait.details['writer']}: {pause.wait.message}")
    unknown = [] if spec.managed else unchecked(spec)
    synced = state.writers.syncs.get(RECORDER, {})
    if spec.claims and is_recording(state) and "persistentvolumeclaims" not in synced:
        spec = replace(spec, claims=(), ephemeral_claims=())
        unknown.append("volumes")
    if tell and unknown:
        case.find(f"what follows leaves out its {listed(unknown)}, which cannot be checked here")
    return replace(pod, spec=replace(spec, gates=(), unsupported=()))


def _doubt_scheduler(case: Case, state: State, pod: Pod) -> None:
    if pod.spec.gates:
        return
    whose = f"it asks for the scheduler {pod.spec.scheduler}"
    if is_recording(state):
        case.find(f"{whose}, which may be down, behind, or bound by rules that are not in the log")
    else:
        case.find(f"{whose}, so Wakeline leaves it alone")
