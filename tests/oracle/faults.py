"""Faults that the scheduler has had, and how to put each back."""

import sys

from msgspec.structs import replace

from wakeline.projections import membership
from wakeline.projections.gang_runs import GangRuns
from wakeline.services.common.scheduling import placement
from wakeline.services.common.scheduling.constraints import volumes
from wakeline.services.common.scheduling.constraints.host_ports import HostPorts
from wakeline.services.common.scheduling.constraints.pod_affinity import PodAffinity
from wakeline.services.common.scheduling.constraints.topology import GangTopology
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.preemption import (
    grounds,
    loss,
    order_index,
    orders,
    places,
    preempt,
    sparing,
    victim_search,
)
from wakeline.services.common.scheduling.preemption.budgets import Budgets
from wakeline.services.common.scheduling.preemption.victim_backtracking import Backtracking
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.quota import reclaim
from wakeline.services.common.scheduling.quota.reclaim import Sides
from wakeline.services.common.scheduling.reservations import Reservations
from wakeline.services.common.scheduling.yielding import Yielding


def put_back(monkeypatch, changes):
    """Each change is an owner, a name, and a function that is also given the real one, first."""
    for owner, name, faulty in changes:
        real = getattr(owner, name)

        def stand_in(*arguments, real=real, faulty=faulty, **keywords):
            return faulty(real, *arguments, **keywords)

        importers = [m for n, m in sys.modules.items() if n.startswith("wakeline.")]
        importers = [each for each in importers if vars(each).get(name) is real]
        for each in importers or [owner]:
            monkeypatch.setattr(
                each, name, property(stand_in) if isinstance(real, property) else stand_in
            )


def returns(value):
    return lambda *_: value


def search_that_finds(result_of):
    def search(_, *arguments):
        yield from ()
        return result_of(*arguments)

    return search


def only_wholly_borrowed(real, *arguments):
    return share if (share := real(*arguments)) >= 1 else 0


def borrowed_in_anything(_, sides, asked, freed, lacking):
    names = (name for name in freed if name == "cpu" or "/" in name)
    return max(sides.borrowed(name) / freed[name] for name in names if freed[name])


def loss_without(**parts):
    return (loss, "loss_of", lambda real, pods, owned: real(pods, owned)._replace(**parts))


def never_a_replica(real, victims, pod):
    gang = real(victims, pod)
    return None if gang and "#" in gang.id else gang


def one_endless_run(real, runs, id, pod):
    finished = runs.by_id[id].finished if id in runs.by_id else {}
    real(runs, id, pod)
    runs.by_id[id].finished |= finished


def any_exit_counts(real, runs, pod, node, phase, terminating, at):
    real(runs, replace(pod, terminating=False), node, phase, False, at)


def forgets_the_collected(real, runs, pod, at):
    if pod.phase == "Succeeded" and not pod.terminating:
        runs.by_id[membership.gang_id_of(pod)].finished[pod.owner.uid][""] -= 1
    real(runs, pod, at)


_NO_BACKTRACKING = (Backtracking, "improve", search_that_finds(returns(None)))
_FIRST_FIT = (placement, "_may_fit_otherwise", returns(False))
FAULTS = {
    "a gang that is partly borrowed stays": [(Sides, "share_borrowed", only_wholly_borrowed)],
    "a borrower's priority protects it": [
        (Sides, "reclaims_from", lambda real, s, own, its: its <= own and real(s, own, its))
    ],
    "a borrower's hold keeps a guarantee out": [(Yielding, "to", returns([]))],
    "a borrower's places keep a guarantee out": [(places, "borrowed_places", returns([]))],
    "a team loses its GPUs for borrowing CPU": [(Sides, "share_borrowed", borrowed_in_anything)],
    "only a leaf's guarantee counts": [
        (reclaim, "covering", lambda real, of, queues, *a, **k: real(of, queues[:1], *a, **k))
    ],
    "what a victim holds does not count": [loss_without(accelerators=0, cpu=0, memory=0, pods=0)],
    "a driver goes before its executor": [(loss, "loss_of", lambda real, pods, _: real(pods, {}))],
    "opting out does not count": [loss_without(shielded=0)],
    "needless victims are taken": [
        (sparing, "spare_victims", search_that_finds(lambda policy, sums, nodes: nodes)),
        (victim_search, "spare_needless", lambda _, transaction, steps, *rest: steps),
        _NO_BACKTRACKING,
    ],
    "replicas are broken up": [(Victims, "_broken_by", never_a_replica)],
    "a budget that is waived still shields": [(Budgets, "of", lambda _, b, pod: b.selecting(pod))],
    "the first choice of victims is final": [_NO_BACKTRACKING],
    "a plan is not checked whole": [(grounds, "_all_fit", search_that_finds(returns(True)))],
    "a preemptor waits on a dead node": [(orders, "_lost_node", returns(""))],
    "a preemptor waits on a stuck pod": [(order_index, "stuck_at_ms", returns(None))],
    "replacements take back the port": [(HostPorts, "concerns", returns(False))],
    "replacements take back the domain": [(PodAffinity, "concerns", returns(False))],
    "an earlier run's pods count": [(GangRuns, "_join", one_endless_run)],
    "a deleted member that exits with 0 counts": [(GangRuns, "_change", any_exit_counts)],
    "a member that was collected does not count": [(GangRuns, "_leave", forgets_the_collected)],
    "a failed member's node is given away": [(Reservations, "_of_vacancies", returns(None))],
    "growth that finds no room evicts the gang": [
        (Gang, "partial", lambda _, gang: bool(gang.running) and gang.is_short(gang.counted))
    ],
    "a gang of two Jobs is two applications": [
        (membership, "counted_application", lambda _, pod: pod.application)
    ],
    "a minimum mixes replicas": [(Gang, "_in_whole_replicas", lambda _, gang, pods: zip(pods))],
    "a gang tries one rack": [(PodAffinity, "node_sets", returns(())), _FIRST_FIT],
    "a required rack is ignored": [
        (GangTopology, "applies", returns(False)),
    ],
    "a member takes another's only node": [_FIRST_FIT],
    "members that depend on each other never preempt": [
        (
            preempt,
            "may_preempt",
            lambda real, core, pods: (
                real(core, pods) and not any(pod.spec.affinity for pod in pods[1:])
            ),
        )
    ],
    "a shared claim pins all members to one node": [(volumes, "is_shared_by_gang", returns(False))],
}
