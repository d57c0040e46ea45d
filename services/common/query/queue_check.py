"""What is amiss with a valid queue file, given the nodes and pods that it would govern."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct

from wakeline.events.facts.devices import class_resource, is_class_resource
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import ROOT, Queue, QueueFile
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.events.words import amount, counted, listed
from wakeline.projections.nodes import add_amounts
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_placement import lineage
from wakeline.projections.state import State
from wakeline.services.common.query.device_counts import devices_on

ERROR, WARNING = "error", "warning"


class Finding(Struct, frozen=True):
    """`line` is in the file as it was given."""

    severity: str
    code: str
    message: str
    line: int | None = None
    queue: str | None = None
    resource: str | None = None


class _Side(NamedTuple):
    """A leaf's queues up to `top`, whose guarantees count against the siblings of `top`.

    `holder` is the lowest with a guarantee. `named` has the lowest that guarantees each resource.
    """

    top: str
    holder: str
    named: dict[str, str]
    forbidden: set[str]
    evicts: bool
    evictable: bool


def among_guarantees(file: QueueFile) -> Iterator[Finding]:
    """Work within its guarantee can be evicted for a resource that only a rival's names."""
    rivals: dict[str, list[_Side]] = defaultdict(list)
    for side in _sides(file) if file.preempts else ():
        rivals[side.top.rpartition(".")[0]].append(side)
    exposed: dict[str, dict[str, str]] = defaultdict(dict)
    for sides in rivals.values():
        claims: dict[str, dict[str, str]] = defaultdict(dict)
        for side in sides:
            for name, path in side.named.items() if side.evicts else ():
                claims[name].setdefault(side.top, path)
        for side in sides:
            for name in claims.keys() - side.named.keys() - side.forbidden:
                others = (path for top, path in claims[name].items() if top != side.top)
                if side.evictable and (other := next(others, None)):
                    exposed[name].setdefault(side.holder, other)
    for name, others_by_holder in sorted(exposed.items()):
        holder, other = next(iter(others_by_holder.items()))
        message = (
            f"{name} is guaranteed to {other} but not to {listed(list(others_by_holder))}, whose "
            f"work can be evicted for it even within its own guarantee. Name the same resources "
            "in every guarantee, or forbid one with a max of 0"
        )
        yield Finding(WARNING, "GuaranteesDiffer", message, None, holder, name)


def against_nodes(file: QueueFile, capacity: Amounts) -> Iterator[Finding]:
    """`capacity` is what all nodes offer together."""
    offered = [name for name, total in capacity.items() if total]
    users: dict[str, list[str]] = {}
    for queue in file.queues:
        for name in _resources_of(queue):
            users.setdefault(name, []).append(queue.path)
    for name in file.resource_weights:
        users.setdefault(name, ["nodesortpolicy"])
    for name, paths in users.items():
        # Without any slices, nothing is known of classes.
        if name not in offered and (
            any(map(is_class_resource, offered)) or not is_class_resource(name)
        ):
            near = [each for each in offered if each.endswith(f"/{name}")]
            near += difflib.get_close_matches(name, offered, 1, 0.75)
            hint = f". Did you mean {near[0]}?" if near else ""
            message = f"no node offers {name}, which is named by {listed(paths)}{hint}"
            first = paths[0] if paths[0].startswith(ROOT) else None
            yield Finding(WARNING, "ResourceNotOffered", message, None, first, name)
    for name, shares in _guarantees(file).items():
        if name in offered and (total := sum(shares.values())) > capacity[name]:
            largest = sorted(shares, key=lambda path: -shares[path])
            parts = listed([f"{path} has {amount(name, shares[path])}" for path in largest])
            message = (
                f"the guarantees add up to {amount(name, total)}, and the nodes offer "
                f"{amount(name, capacity[name])}, so they cannot all be kept: {parts}"
            )
            yield Finding(WARNING, "GuaranteesExceedCluster", message, None, ROOT, name)


def against_pods(file: QueueFile, state: State) -> Iterator[Finding]:
    """What the file would change for the pods that there are. It is folded into `state`."""
    pods = [
        pod.fact
        for uid, pod in state.cluster.pods.items()
        if pod.fact.spec.managed and (pod.takes_room or uid in state.cluster.pending)
    ]
    # A file that is invalid refuses every pod, which says nothing about any one of them.
    if not state.queues.tree.closed:
        pods = [pod for pod in pods if not state.queues.account_of(pod).refusal]
    state.apply([QueueFileAccepted(file)], state.time_ms)
    accounts = Counter(map(state.queues.account_of, pods))
    refused: Counter[tuple[str, str]] = Counter()
    for account, count in accounts.items():
        if account.refusal:
            refused[account.leaf.path, account.refusal.message] += count
    for (path, cause), count in refused.most_common():
        message = f"it would refuse {counted(count, 'pod')} of those in the cluster: {cause}"
        yield Finding(WARNING, "PodsRefused", message, None, path)
    with closing(Ledger(state.queues)) as ledger:
        for queue in file.queues:
            used = ledger.tally((queue.path, "", "")).used
            for name, most in queue.settings.max.items():
                if used.get(name, 0) > most:
                    message = (
                        f"{queue.path} uses {amount(name, used[name])}, which is above its max of "
                        f"{amount(name, most)}. Nothing is evicted, but no more would start"
                    )
                    yield Finding(WARNING, "OverMax", message, None, queue.path, name)


def against_classes(file: QueueFile, state: State) -> Iterator[Finding]:
    """Classes that match the same devices count them alike, but an extended resource does not."""
    for queue in file.queues:
        maximums = (queue.settings.max, queue.template.max, *(each.max for each in queue.limits))
        for each in state.devices.classes:
            claimed = class_resource(each.name)
            for name in sorted(
                {n for m in maximums if claimed not in m for n in m if each.provides(n)}
            ):
                message = (
                    f"{queue.path} limits {name}, but not the claims for deviceclass {each.name}, "
                    f"which provides it. Limit {claimed} too"
                )
                yield Finding(WARNING, "ClaimsNotLimited", message, None, queue.path, name)


def capacity_in(state: State) -> Amounts:
    with closing(Ledger(state.queues)) as ledger:
        return ledger.capacity | devices_on(state, state.cluster.nodes)[0]


def _resources_of(queue: Queue) -> dict[str, int]:
    """A max of 0 forbids a resource, which is harmless where there is none."""
    named: Amounts = {}
    for settings in (queue.settings, queue.template):
        add_amounts(named, settings.guaranteed)
        add_amounts(named, settings.max)
    for limit in queue.limits:
        add_amounts(named, limit.max)
    return {name: total for name, total in named.items() if total}


def _sides(file: QueueFile) -> Iterator[_Side]:
    """Those with a guarantee. `parent.*` stands for the leaves that rules make."""
    settings = {queue.path: queue.settings for queue in file.queues}
    leaves = [queue.path for queue in file.queues if queue.leaf]
    if any(step.create for rule in file.rules for step in rule):
        made = {f"{queue.path}.*": queue.template for queue in file.queues if not queue.leaf}
        settings |= made
        leaves += made
    for leaf in leaves:
        paths = sorted(lineage(leaf), key=len, reverse=True)
        forbidden = {name for path in paths for name, n in settings[path].max.items() if not n}
        evicts, evictable = True, settings[leaf].preemption != "disabled"
        named: dict[str, str] = {}
        holder = ""
        for path in paths[:-1]:
            named = dict.fromkeys(settings[path].guaranteed, path) | named
            evicts = evicts and settings[path].preemption != "fence"
            if named:
                holder = holder or path
                yield _Side(path, holder, named, forbidden, evicts, evictable)


def _guarantees(file: QueueFile) -> dict[str, dict[str, int]]:
    """By resource, the highest queues that guarantee it. Their children's are a part of that."""
    found: dict[str, dict[str, int]] = {}
    for queue in file.queues:
        for name, promised in queue.settings.guaranteed.items():
            shares = found.setdefault(name, {})
            if promised and shares.keys().isdisjoint(lineage(queue.path)):
                shares[queue.path] = promised
    return found
