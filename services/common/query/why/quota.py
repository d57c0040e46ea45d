"""For pods that wait for their queue: which limit is in the way, who uses it, and what helps."""

from collections.abc import Sequence
from contextlib import closing

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.words import amount, counted, listed
from wakeline.projections.history import queue_thing
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Meter
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.pod_lists import largest_holders, pod_names, pod_things
from wakeline.services.common.scheduling.queues.limits import limit_in_the_way

_APPLICATIONS = "applications"


def explain_quota(case: Case, state: State, pods: Sequence[Pod]) -> Wait | None:
    """The limit or refusal that keeps these pods from starting together, if there is one."""
    queues = state.queues
    if queues.file is None:
        if queues.tree.closed:
            case.advise(f"correct the queue file at {queues.fault}")
        return queues.tree.closed
    asks = [(queues.account_of(pod), pod) for pod in pods]
    with closing(Ledger(queues)) as ledger:
        wait = limit_in_the_way(ledger, asks)
        if wait is None:
            return None
        if any(account.refusal for account, _ in asks):
            _advise_other_queue(case, state, pods[0])
            return wait
        asked: Amounts = {}
        for pod in pods:
            add_amounts(asked, pod.spec.requests)
        raises: list[str] = []
        suspects: dict[str, PodState] = {}
        for meter in asks[0][0].limits:
            for resource, needed in _exceeded(ledger, meter, asked, pods[0]).items():
                holders = _tell_holders(case, state, ledger, meter, resource)
                suspects |= {pod.fact.uid: pod for pod in holders}
                raises.append(f"the limit of {_owner(meter)} to {amount(resource, needed)}")
        gone = _fewest_to_end(state, ledger, pods, list(suspects.values()))
    if gone:
        names = f"the pod{'s' * (len(gone) > 1)} {pod_names(gone, most=8)}"
        case.advise(f"remove {names}. Its queue then admits it", *pod_things(gone))
    if raises:
        case.advise(f"raise {listed(raises)}. Its queue then admits it")
    return wait


def _exceeded(ledger: Ledger, meter: Meter, asked: Amounts, pod: Pod) -> Amounts:
    """What each limit that is too low would have to be."""
    tally = ledger.tally(meter.key)
    needs = {name: tally.used.get(name, 0) + asked[name] for name in meter.max if asked.get(name)}
    over = {name: needed for name, needed in needs.items() if needed > meter.max[name]}
    running = tally.applications
    if pod.application not in running and 0 < meter.max_applications <= len(running):
        over[_APPLICATIONS] = len(running) + 1
    return over


def _tell_holders(
    case: Case, state: State, ledger: Ledger, meter: Meter, resource: str
) -> list[PodState]:
    inside: dict[object, bool] = {}
    members = []
    for usage in state.cluster.usage.values():
        for pod in usage.pods.values():
            if pod.fact.spec.managed:
                account = state.queues.account_of(pod.fact)
                if account not in inside:
                    inside[account] = any(each.key == meter.key for each in account.meters)
                if inside[account]:
                    members.append(pod)
    tally = ledger.tally(meter.key)
    if resource == _APPLICATIONS:
        # Those of one application stay together, and the smallest application comes first.
        sizes = tally.applications
        holders = sorted(members, key=lambda p: (sizes[p.fact.application], p.fact.application))
        uses = f"runs {counted(len(sizes), 'application')} of {meter.max_applications}"
        who = pod_names(holders)
    else:
        holders = largest_holders(members, resource)
        used = amount(resource, tally.used.get(resource, 0)).removesuffix(f" {resource}")
        uses = f"uses {used} of its {amount(resource, meter.max[resource])}"
        who = pod_names(holders, resource)
    held = f". That is held by {who}" * bool(holders)
    case.find(f"{_owner(meter)} {uses}{held}", queue_thing(meter.key[0]), *pod_things(holders))
    return holders


def _fewest_to_end(
    state: State, ledger: Ledger, pods: Sequence[Pod], suspects: list[PodState]
) -> list[PodState]:
    account_of = state.queues.account_of
    asks = [(account_of(pod), pod) for pod in pods]

    def count(pod: PodState, sign: int) -> bool:
        ledger.count(account_of(pod.fact), pod.fact, sign)
        return limit_in_the_way(ledger, asks) is None

    enough = next((n for n, pod in enumerate(suspects[:2000], 1) if count(pod, -1)), 0)
    needed = []
    for pod in reversed(suspects[:enough]):
        if not count(pod, 1):
            count(pod, -1)
            needed.append(pod)
    return needed[::-1]


def _advise_other_queue(case: Case, state: State, pod: Pod) -> None:
    tree, marks = state.queues.tree, pod.spec.membership
    open_to_it = []
    for path, queue in tree.configured.items():
        account = tree.account(path, marks.user, marks.groups, pod.namespace)
        if queue.leaf and not account.refusal and account.leaf.path == path:
            open_to_it.append(path)
    if open_to_it:
        choices = ", ".join(open_to_it[:8])
        of_set = pod.owner is not None and pod.owner.kind == "WorkerSet"
        field = "its WorkerSet's spec.queue" if of_set else "its label wakeline.dev/queue"
        case.advise(
            f"set {field} to a queue that accepts it: {choices}"
            + ". Then suspend and resume the set, since only new pods get the change" * of_set,
            *map(queue_thing, open_to_it[:8]),
        )
    else:
        case.find("no queue in the file accepts it, so the queue file must change")


def _owner(meter: Meter) -> str:
    path, kind, name = meter.key
    return f"{kind} {name} in queue {path}" if kind else f"queue {path}"
