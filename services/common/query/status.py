"""How things stand: the writers, the counts, what waits, and why nothing moves if so."""

from collections import Counter
from collections.abc import Container

from msgspec import Struct

from wakeline.events.base import CONTROLLER, RECORDER, SCHEDULER, SHIM
from wakeline.events.position import format_position
from wakeline.events.published import MOST_BYTES_PER_ERA
from wakeline.events.words import listed, with_aside
from wakeline.projections.history_samples import reasons_of
from wakeline.projections.state import State
from wakeline.projections.writers import NEW_TERM, QUEUES
from wakeline.services.common.query.cut_down import CutDownView, cut_down
from wakeline.services.common.query.views import HeldView, view_hold
from wakeline.services.common.runtime.moments import format_time

# After so long without another, whoever bound one of our pods is taken to have stopped.
_RIVAL_LIVE_MS = 600_000
_EXAMPLES = 3
_ROLES_FIRST = (CONTROLLER, SHIM, SCHEDULER)
_LOG_FULL = (
    "The log is full: services are running, but their records find no room. "
    "Raise --max-log-size, shorten --retain, or free some disk space."
)


class SyncView(Struct, frozen=True):
    """`reason` is why it started, which is the fault if it hangs."""

    kind: str
    complete: bool
    started: str
    reason: str


class WriterView(Struct, frozen=True):
    """`alive` is None if nobody listened, and `in_sync` for a writer that syncs nothing."""

    name: str
    term: str
    instance: str
    since: str
    since_time: str
    released: bool
    alive: bool | None
    in_sync: bool | None
    syncs: list[SyncView]
    features: tuple[str, ...] = ()


class BrakeView(Struct, frozen=True):
    stops: str
    reason: str
    since: str | None


class WaitingView(Struct, frozen=True):
    """The pods that wait with one code. `message` is the commonest, and that of the `examples`."""

    code: str
    pods: int
    message: str
    examples: list[str]


class Status(Struct, frozen=True):
    """`blockers` says, in sentences, why no pod can be placed and bound at all.

    `warnings` says what else is wrong.
    """

    position: str
    time: str
    digest: str
    writers: list[WriterView]
    brake: BrakeView
    blockers: list[str]
    counts: dict[str, int]
    waiting: list[WaitingView]
    held: list[HeldView]
    warnings: list[str]
    cut_down: list[CutDownView]


def status_of(
    state: State, heard_terms: Container[str] | None = None, *, log_full: bool = False
) -> Status:
    writers, cluster = state.writers, state.cluster
    return Status(
        position=format_position(state.position),
        time=format_time(state.time_ms),
        digest=state.digest(),
        writers=view_writers(state, heard_terms),
        brake=BrakeView(
            writers.brake.stops,
            writers.brake.reason,
            format_position(writers.brake_at) if writers.brake_at else None,
        ),
        # A full log silences its leaders, so the other blockers would blame the wrong thing.
        blockers=[_LOG_FULL] if log_full else blockers(state, heard_terms),
        counts={
            "nodes": len(cluster.nodes),
            "applications": len(state.applications.declared),
            "pods": len(cluster.pods),
            "bound": sum(len(usage.pods) for usage in cluster.usage.values()) - len(cluster.placed),
            "placed": len(cluster.placed),
            "waiting": len(cluster.pending),
            "held": len(state.gate.held),
        },
        waiting=waiting_by_reason(state),
        held=[view_hold(state, hold) for hold in state.holds.listed()],
        warnings=warnings(state) + _blindness(state, heard_terms),
        cut_down=cut_down(state),
    )


def view_writers(state: State, heard_terms: Container[str] | None = None) -> list[WriterView]:
    writers = state.writers
    current = writers.terms.current
    names = [name for name in dict.fromkeys([*_ROLES_FIRST, *sorted(current)]) if name in current]
    views = []
    for name in names:
        term = current[name]
        syncs = [
            SyncView(kind, bool(sync.completed_at), format_position(sync.started_at), sync.reason)
            for kind, sync in sorted(writers.syncs.get(name, {}).items())
        ]
        alive = None if heard_terms is None else term.id in heard_terms and not term.released
        in_sync = None if name == SCHEDULER else writers.in_sync(name)
        since = format_position(term.claimed_at), format_time(term.claimed_ms)
        views.append(
            WriterView(
                name,
                term.id,
                term.instance,
                *since,
                term.released,
                alive,
                in_sync,
                syncs,
                term.features,
            )
        )
    return views


def is_recording(state: State) -> bool:
    """Whether the log only watches a cluster that another scheduler runs."""
    current = state.writers.terms.current
    return RECORDER in current and SCHEDULER not in current


def blockers(state: State, heard_terms: Container[str] | None = None) -> list[str]:
    if is_recording(state):
        return []
    writers = state.writers
    found = []
    terms = writers.terms.current
    if heard_terms is not None and not any(term.id in heard_terms for term in terms.values()):
        return [
            "No service is running on this log, so this is how things stood at its last record."
        ]
    if writers.brake.stops == "all":
        reason = f" ({writers.brake.reason})" if writers.brake.reason else ""
        found.append(f"An operator has pulled the brake{reason}. See `wakeline brake --help`.")
    if closed := state.queues.tree.closed:
        found.append(f"{closed.message[0].upper()}{closed.message[1:].rstrip('.')}.")
    for name in (SCHEDULER, SHIM):
        if absence := _absence(state, name, heard_terms):
            found.append(f"{absence}. Start one with `wakeline {name}` or `wakeline up`.")
        elif name == SHIM and not writers.sees(SHIM):
            found.append(f"The shim is not in sync with Kubernetes{hanging_syncs(state, SHIM)}.")
        elif cause := terms[name].cut_off:
            found.append(f"The {name} is cut off from Kubernetes: {cause.rstrip('.')}.")
    if not writers.has_synced(CONTROLLER, QUEUES):
        lacking = "No controller has synced in this era, so applications and queues are not known"
        if _absence(state, CONTROLLER, heard_terms):
            found.append(f"{lacking}. Start one with `wakeline controller` or `wakeline up`.")
        else:
            found.append(f"{lacking}{hanging_syncs(state, CONTROLLER)}.")
    return found


def warnings(state: State) -> list[str]:
    writers, found = state.writers, []
    for name in (SHIM, CONTROLLER):
        if writers.sees(name) and not writers.in_sync(name):
            found.append(
                f"Work that depends on these waits, since the {name}{_syncing(state, name)}."
            )
    if (term := writers.terms.current.get(CONTROLLER)) and term.cut_off and not term.released:
        found.append(f"The controller is cut off from Kubernetes: {term.cut_off.rstrip('.')}.")
    if state.queues.fault and state.queues.file:
        found.append("The newest queue file was refused, and an older one is in force.")
    if doubted := [str(pod.fact.thing()) for pod, _ in state.doubts.needing_room()]:
        found.append(
            f"Room is held for {listed(doubted, 3)}: an earlier bind could still land, and the "
            "shim cannot revoke it. Mend what blocks writes to the pod's status, or delete the pod."
        )
    if (bind := state.rivals.last) and state.time_ms - bind.time_ms < _RIVAL_LIVE_MS:
        found.append(f"{bind.warning()}. The last was at {format_time(bind.time_ms)}.")
    sent = state.publishers.era_bytes
    if (total := sum(sent.values())) > MOST_BYTES_PER_ERA:
        found.append(
            f"Publishers have added {total >> 20:,} MiB to the log in this era, and the limit is "
            f"{MOST_BYTES_PER_ERA >> 20}. The most came from {max(sent, key=sent.__getitem__)}. "
            "Slow it down, or revoke its NATS user."
        )
    return found


def _blindness(state: State, heard_terms: Container[str] | None) -> list[str]:
    """What may be wrong with no sign of it. For the shim, the blockers say that it is absent."""
    unread = state.writers.unread
    found = [unread_notice(name, list(kinds)) for name, kinds in unread.items() if kinds]
    if is_recording(state):
        cause = state.writers.terms.current[RECORDER].cut_off
        cut_off = cause and f"The recorder is cut off from Kubernetes ({cause.rstrip('.')})"
        if absence := _absence(state, RECORDER, heard_terms) or cut_off:
            found.insert(0, f"{absence}, so this is how things stood at its last record.")
    return found


def unread_notice(writer: str, kinds: list[str]) -> str:
    return f"The {writer} cannot read {listed(kinds, 8)}, so some failures may go unseen."


def waiting_by_reason(state: State) -> list[WaitingView]:
    groups: dict[str, list[tuple[str, str]]] = {}
    for pod, code, message in reasons_of(state):
        groups.setdefault(code, []).append((f"{pod.fact.namespace}/{pod.fact.name}", message))
    views = []
    for code, pods in groups.items():
        pods.sort()
        commonest = Counter(message for _, message in pods).most_common(1)[0][0]
        examples = [name for name, message in pods if message == commonest][:_EXAMPLES]
        views.append(WaitingView(code, len(pods), commonest, examples))
    return sorted(views, key=lambda view: (-view.pods, view.code))


def _absence(state: State, name: str, heard_terms: Container[str] | None) -> str:
    term = state.writers.terms.current.get(name)
    if term is None:
        return f"No {name} has run in this era"
    if term.released:
        return f"The {name} has stopped"
    if heard_terms is not None and term.id not in heard_terms:
        return f"The {name} ({term.instance}) sends no heartbeats"
    return ""


def hanging_syncs(state: State, name: str) -> str:
    if not state.writers.open_syncs(name):
        return ": it has not started its sync"
    return f": it{_syncing(state, name)}"


def _syncing(state: State, name: str) -> str:
    reasons = {kind: sync.reason for kind, sync in sorted(state.writers.open_syncs(name).items())}
    return f" is still syncing {describe_open_syncs(reasons)}"


def describe_open_syncs(reasons: dict[str, str]) -> str:
    """Kinds that hang for one cause are named together."""
    kinds: dict[str, list[str]] = {}
    for kind, reason in reasons.items():
        kinds.setdefault("" if reason == NEW_TERM else reason.rstrip("."), []).append(kind)
    told = [with_aside(listed(names, 3), cause) for cause, names in kinds.items()]
    return "; ".join(told[:3]) + ("; and more" if len(told) > 3 else "")
