"""Why a pod waits. The scheduler's logged reason comes first, and the rest is worked out."""

from msgspec.structs import replace

from wakeline.events.base import RECORDER, SHIM, Thing
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.features import DEVICE_CLAIMS, unchecked
from wakeline.events.words import counted, listed
from wakeline.projections.devices import CLAIM_KINDS
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.status import blockers, is_recording
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.guarantees import explain_guarantee
from wakeline.services.common.query.why.kept_room import explain_kept_room
from wakeline.services.common.query.why.quota import explain_quota
from wakeline.services.common.query.why.room import explain_room
from wakeline.services.common.query.why.trial import cycle_on, fitting_for, try_placing
from wakeline.services.common.scheduling.core import Cycle
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.gangs.starting import seat_members, started_record
from wakeline.services.common.scheduling.pre_enqueue import awaited_upgrade, pre_enqueue
from wakeline.services.common.scheduling.reasons import BIND_IN_DOUBT, NOT_IN_SYNC, is_resolvable
from wakeline.services.common.scheduling.unsynced import BUDGETS
from wakeline.services.common.scheduling.work import finish
from wakeline.services.common.scheduling.workload import Workload

_MATES_SHOWN = 3
_REMEDIES = {
    NOT_IN_SYNC: "let Wakeline list and watch {kind}. `wakeline status` shows the fault",
    BIND_IN_DOUBT: "mend what blocks writes to its status, such as a webhook, or delete it",
}


async def explain_wait(case: Case, state: State, pod: PodState) -> str:
    """Add what blocks the pod and what would help, and return the reason in brief."""
    bar = pre_enqueue(state, pod, state.time_ms) if pod.fact.spec.managed else None
    if bar and (order := state.evictions.by_victim.get(pod.fact.uid)):
        await case.cite_at(order.position)
        case.find("it is about to be evicted, so no change would let it start")
        return bar.wait.message
    if bar and pod.held_at:
        job = state.job_orders.covering(pod.fact)[0].event.job
        case.advise(f"run `wakeline release {command_line_name(job)}`", job)
        return bar.wait.message
    behind_bar = await _explain_obstacles(case, state, pod)
    return bar.wait.message if bar else behind_bar


async def _explain_obstacles(case: Case, state: State, pod: PodState) -> str:
    managed = pod.fact.spec.managed
    stopped = blockers(state) if managed else []
    for blocker in stopped:
        case.find(f"nothing is being scheduled. {blocker}")
    if stopped and state.writers.brake.stops == "all":
        await case.cite_at(state.writers.brake_at)
    if pod.wait and pod.wait.code in _REMEDIES:
        case.advise(_REMEDIES[pod.wait.code].format(**pod.wait.details))
        return pod.wait.message
    advised = len(case.remedies)
    if managed and not stopped:
        _explain_no_evictions(case, state, pod)
    # What only stops evictions may be all that is in its way.
    lifting_pauses = len(case.remedies) - advised
    if await explain_kept_room(case, state, pod):
        return "other pods are being evicted for it"
    with cycle_on(state) as cycle:
        workload = await _workload_of(case, cycle, pod)
        _advise_on_bars(case, state, pod.fact.spec)
        if workload is None:
            return "its gang is not complete"
        mates = _tell_barred_mates(case, cycle, workload.members, pod)
        _set_bars_aside(case, state, workload, pod)
        bars = len(case.remedies)
        with fitting_for(cycle, workload) as fitting:
            limit, room = _explain_verdict(case, fitting)
    if limit:
        await case.cite_at(state.queues.file_at or state.queues.fault_at)
    if isinstance(room, Wait):
        if bars > lifting_pauses:
            case.find("besides what bars it, no node would take it, so it needs two changes")
        if limit:
            case.find("both its queue and the nodes are in the way, so it needs a change to each")
        if not room.nodes:
            case.find(room.message)
        if claim := room.details.get("claim"):
            volume = Thing("persistentvolumeclaim", pod.fact.namespace, claim)
            await case.cite_at(*(await case.indexed.positions_of(volume, until=case.at))[-2:])
            case.obstacle = volume
            case.advise(f"create or mend its PersistentVolumeClaim {claim}")
        behind = case.obstacle or (_one_of_all_dead(state) if room.nodes else None)
        case.obstacle = None if bars or limit or mates else behind
        return mates or (limit or room).message
    if limit:
        case.find(f"only its queue is in the way: it would fit on {room}")
        return mates or limit.message
    reason = _explain_fit(case, state, pod, room, barred=bool(bars), stopped=bool(stopped))
    return mates or reason


def _one_of_all_dead(state: State) -> Thing | None:
    nodes = [each.fact for each in state.cluster.nodes.values()]
    return nodes[0].thing() if nodes and not any(each.ready for each in nodes) else None


def _explain_no_evictions(case: Case, state: State, pod: PodState) -> None:
    if BUDGETS in state.writers.open_syncs(SHIM):
        case.find("nothing is evicted for any pod while the shim cannot read disruption budgets")
    if pod.wait and not pod.refusal and (refusal := pod.wait.details.get("refusal")):
        case.find("nothing is evicted for it, since Kubernetes would refuse its bind")
        case.advise(f"clear what Kubernetes objects to: {refusal}")
    if pod.wait and (other := pod.wait.details.get("reclaimer")):
        case.find(
            f"nothing is evicted for it, since it would borrow room that {other} could reclaim"
        )
    if pod.wait and "overtaken" in pod.wait.details:
        case.find("another scheduler keeps taking the room that evictions free for it")
        case.advise("give Wakeline nodes of its own, with a taint that only its pods tolerate")


def _explain_fit(
    case: Case, state: State, pod: PodState, room: str, *, barred: bool, stopped: bool
) -> str:
    """It has room and quota, and waits all the same."""
    fits = f"it fits on {room}, by Wakeline's rules"
    case.find(f"with that changed, {fits}" if barred else fits)
    if not pod.fact.spec.managed:
        _doubt_scheduler(case, state, pod.fact)
    if pod.refusal:
        case.find(f"Kubernetes has refused {counted(pod.refusal.count, 'bind')} of it")
    if avoided := state.refused_nodes.nodes_of(pod.fact, state.time_ms):
        case.find(f"it avoids {listed(list(avoided))}, where admission control refuses it")
    elif pod.refusal:
        case.advise(f"clear what Kubernetes objects to: {pod.refusal.message}")
    if pod.fact.spec.gates:
        return f"it has the scheduling gates {listed(pod.fact.spec.gates)}"
    return "nothing is being scheduled" if stopped else "no scheduler has placed it yet"


async def _workload_of(case: Case, cycle: Cycle, pod: PodState) -> Workload | None:
    """The pod alone, or what its gang needs. None, if too few of the gang exist."""
    state = cycle.state
    gang = cycle.core.gangs.deciding(pod.fact) if pod.fact.spec.managed else None
    if gang is None:
        return Workload([pod], None, pod.fact.uid in state.evictions.orders)
    if record := state.gangs.by_id.get(gang.id):
        await case.cite_at(record.position)
    if gang.problem:
        case.advise(f"mend the PodGroup {gang.thing.name}: {gang.problem}")
    elif gang.lacks_pod_group:
        case.advise(f"create the PodGroup {gang.thing.name}, which the pod names")
    elif started_record(cycle, gang):
        workload = Workload([pod], gang, urgent=True)
        workload.pods, workload.spares = [pod.fact], ()
        return workload
    else:
        ready = [p for p in gang.waiting if p is pod or not pre_enqueue(state, p, cycle.now_ms)]
        for members in (ready, gang.waiting):
            if (workload := Workload(members, gang, gang.urgent)).pods:
                return workload
        _tell_missing_members(case, state, gang)
        _tell_barred_mates(case, cycle, gang.waiting, pod)
    return None


def _tell_missing_members(case: Case, state: State, gang: Gang) -> None:
    reached = gang.pick(gang.waiting)[1]
    short = sum(max(0, count - reached[group]) for group, count in gang.minimums.items())
    short, exist = max(short, gang.total - reached.total()), reached.total()
    case.find(f"{gang.thing} has {exist:,} of the {exist + short:,} pods it needs", gang.thing)
    strays = [
        pod.fact
        for pod in state.cluster.pods.values()
        if not (pod.fact.spec.managed or pod.fact.leaving or pod.fact.uid in gang.running_uids)
        if not pod.fact.finished and gang_id_of(pod.fact) == gang.id
    ]
    if strays:
        _tell_strays(case, [pod.fact for pod in gang.waiting], strays)
    if (short := short - len(strays)) > 0:
        case.advise(f"create {counted(short, 'more pod')} of the gang, or lower its size")


def _tell_strays(case: Case, ours: list[Pod], strays: list[Pod]) -> None:
    """As when a namespace loses its label between the making of one member and the next."""
    other, wakeline = strays[0].spec.scheduler, ours[0].spec.scheduler
    names, things = listed([pod.name for pod in strays]), [pod.thing() for pod in strays[:100]]
    case.find(f"its gang is split between schedulers: {names} went to {other}", *things)
    how = f"set schedulerName: {wakeline} in every template"
    if other == "default-scheduler":
        how = f"label the namespace {ours[0].namespace} wakeline.dev/schedule=true or {how}"
    case.advise(f"to keep the gang here, {how}, then have {names} deleted and made again", *things)
    names, things = listed([pod.name for pod in ours]), [pod.thing() for pod in ours[:100]]
    case.advise(f"to leave it to {other}, have {names} deleted and made again for it", *things)


def _tell_barred_mates(case: Case, cycle: Cycle, members: list[PodState], pod: PodState) -> str:
    """Returns the reason in brief, if the gang lacks members that exist but cannot be placed."""
    others = (each for each in members if each is not pod)
    barred = [(p.fact, bar) for p in others if (bar := pre_enqueue(cycle.state, p, cycle.now_ms))]
    for fact, bar in barred[:_MATES_SHOWN]:
        case.find(f"its gang waits for {fact.thing()}: {bar.wait.message}", fact.thing())
    if barred:
        names = listed([fact.name for fact, _ in barred])
        case.advise(
            f"clear what keeps {names} waiting", *(fact.thing() for fact, _ in barred[:100])
        )
    return "its gang is not complete" if barred else ""


def _explain_verdict(case: Case, fitting: Fitting) -> tuple[Wait | None, str | Wait]:
    """What its queue says; and the node that it fits, or else what the nodes say."""
    gang = fitting.workload.gang
    if gang and (record := started_record(fitting.cycle, gang)):
        placed, _, refusal = finish(seat_members(fitting, gang, record))
        if refusal is None:
            return None, placed[0][1]
        case.find(f"it does not fit the room that is reserved for it in {gang.thing}", gang.thing)
        case.advise("make its requests and constraints those that its task group declares")
        return None, refusal.wait
    workload = fitting.workload
    if workload.spares and not fitting.admit(workload.pods):
        # A spare that takes a member's place may ask for more, so the queue judges those placed.
        placement = try_placing(fitting)
        if not placement.stuck:
            workload.pods, workload.spares = [pod for pod, _ in placement.nodes], ()
    managed = workload.pods[0].spec.managed
    limit, room = explain_quota(case, fitting) if managed else None, explain_room(case, fitting)
    if managed and isinstance(room, Wait) and is_resolvable(room):
        explain_guarantee(case, fitting)
    return limit, room


def _advise_on_bars(case: Case, state: State, spec: PodSpec) -> None:
    if spec.gates:
        case.advise(f"remove its scheduling gates, {listed(spec.gates)}")
    if spec.managed and spec.membership.awaited:
        case.advise(f"see to what defines its gang: {spec.membership.problem}")
    elif spec.managed and spec.membership.problem:
        case.advise(f"correct its annotations: {spec.membership.problem}")
    if spec.managed and unchecked(spec):
        case.advise(f"drop {listed(unchecked(spec))}, or give it to another scheduler")
    if spec.managed and (awaited := awaited_upgrade(state, spec)):
        case.advise(f"upgrade the {awaited.wait.details['writer']}: {awaited.wait.message}")


def _set_bars_aside(case: Case, state: State, workload: Workload, pod: PodState) -> None:
    """What bars a pod from every node is set aside, to see what lies behind it."""
    spec, synced = pod.fact.spec, state.writers.syncs.get(RECORDER, {})
    unknown = [] if spec.managed else unchecked(spec)
    lacks_volumes = is_recording(state) and "persistentvolumeclaims" not in synced
    if spec.claims and lacks_volumes:
        unknown.append("volumes")
    lacks_devices = is_recording(state) and not synced.keys() >= set(CLAIM_KINDS)
    if pod.fact.device_claims and lacks_devices:
        unknown.append("resource claims")
    if unknown:
        case.find(f"what follows leaves out its {listed(unknown)}, which cannot be checked here")

    def unbarred(fact: Pod) -> Pod:
        claims = DEVICE_CLAIMS in fact.spec.unsupported and not lacks_devices
        spec = replace(fact.spec, gates=(), unsupported=(DEVICE_CLAIMS,) if claims else ())
        if lacks_volumes:
            spec = replace(spec, claims=(), ephemeral_claims=())
        return fact if spec == fact.spec else replace(fact, spec=spec)

    workload.pods = list(map(unbarred, workload.pods))
    workload.spares = list(map(unbarred, workload.spares))


def _doubt_scheduler(case: Case, state: State, pod: Pod) -> None:
    if pod.spec.gates:
        return
    whose = f"it asks for the scheduler {pod.spec.scheduler}"
    if is_recording(state):
        case.find(f"{whose}, which may be down, behind, or bound by rules that are not in the log")
    else:
        case.find(f"{whose}, so Wakeline leaves it alone")
