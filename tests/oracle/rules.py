"""What must be true of each decision, and of a cluster at rest."""

from oracle import fit, rights
from oracle.model import RESOURCES, Work, replicas, total
from oracle.rights import NEVER
from oracle.search import Search

HOLD_AFTER_S = 10
# Each rule, with the cases in which it could have failed.
TRIALS = {
    "Fits": ("placements",),
    "RoomKept": ("placements beside an order", "beside places", "beside a vacancy"),
    "StartsWhole": ("gangs placed", "with replicas", "with members that had finished"),
    "Started": ("waiting at rest", "gangs among them", "kept out by a hold alone"),
    "GuaranteeServed": ("reclaims", "covered but waiting, with borrowers", "beside kept room"),
    "PriorityServed": ("preemptions", "waiting above running pods"),
    "Entitled": ("orders", "under budgets", "as a last resort", "gangs given up", "places taken"),
    "NoneSpared": ("orders with several victims",),
    "Cheapest": ("orders with other pods to choose from", "for gangs"),
    "OrdersEnd": ("nodes lost under an order",),
    "HoldsNoMore": ("holds",),
    "EvictionsStop": ("rests after a victim was made again", "after an order met trouble"),
}


class Violation(Exception):
    def __init__(self, rule, message):
        super().__init__(f"{rule}: {message}")
        self.rule = rule


def names(pods):
    return ", ".join(pod.name for pod in pods) or "nobody"


def where(placement):
    return ", ".join(f"{pod.name} on {pod.node}" for pod in placement)


class Judge:
    def __init__(self, cluster, trials):
        self.cluster, self.trials = cluster, trials

    def tried(self, rule, *happened):
        for case, did in zip(TRIALS[rule], happened, strict=False):
            self.trials[rule, case] += bool(did)

    def placement(self, nodes):
        """`nodes` has the node for each pod's name."""
        cluster = self.cluster
        work = Work("", [cluster.pods[name] for name in nodes])
        residents = cluster.residents()
        self.tried("Fits", True)
        if not any(fit.placements(cluster.nodes, work.pods, residents, (), nodes)):
            raise Violation("Fits", f"there is no room for {nodes}")
        firm = [each for each in cluster.kept.values() if self._is_kept_from(each, work)]
        kinds = {each.kind for each in firm}
        self.tried("RoomKept", "order" in kinds, "started" in kinds, "vacancy" in kinds)
        expected = [pod for each in firm for pod in each.pods]
        if firm and not any(fit.placements(cluster.nodes, work.pods, residents, expected, nodes)):
            raise Violation("RoomKept", f"{names(work.pods)} took room kept for {where(expected)}")
        if not fit.admitted(work, residents):
            raise Violation("Fits", f"its queue does not admit {names(work.pods)}")
        if gang := work.gang:
            self.tried("StartsWhole", True, gang.hosts > 1, gang.finished)
            split = any(len(each) < gang.hosts for each in replicas(work.pods))
            if split or len(work.pods) < cluster.short_by(gang):
                raise Violation("StartsWhole", f"{names(work.pods)} started without the others")

    def hold(self, work, rooms):
        self.tried("HoldsNoMore", True)
        if any(total(rooms)[name] > work.asks[name] for name in RESOURCES):
            raise Violation("HoldsNoMore", f"{work.name} holds more than it asks for")
        # A gang's wait goes on while its members are replaced.
        is_early = not work.gang and self.cluster.now < work.pods[0].created + HOLD_AFTER_S - 0.001
        # A borrower holds for a moment the room in which it is about to start.
        if is_early and not any(Search(self.cluster, work, [], lenient=True).placements()):
            raise Violation("HoldsNoMore", f"{work.name} holds room too soon")

    def order(self, work, victims, rooms, reclaims):
        cluster = self.cluster
        others = [each for each in cluster.kept.values() if each.owner != work.name]
        terms = Search(cluster, work, others, lenient=True).terms(victims, rooms)
        budgeted = any(p.app in each.apps for each in cluster.budgets for p in victims)
        self.tried("Entitled", True, budgeted, terms == rights.AS_LAST_RESORT)
        self.tried("GuaranteeServed" if reclaims else "PriorityServed", victims)
        if terms == NEVER or not work.pods[0].preempts:
            raise Violation("Entitled", f"{work.name} may not evict {names(victims)}")
        if not any(Search(cluster, work, [], lenient=True).placements(victims)):
            raise Violation("Entitled", f"{work.name} cannot start even without {names(victims)}")
        search = Search(cluster, work, self._ahead_of(work))
        self.tried("NoneSpared", len(victims) > 1)
        for fewer, _ in search.plans(replicas(victims), lambda some: len(some) < len(victims)):
            message = f"{work.name} evicts {names(victims)}, where {names(fewer)} would do"
            raise Violation("NoneSpared", message)
        candidates, price = search.candidates(), rights.cost(cluster, victims)
        choice = victims and any(unit[0] not in victims for unit in candidates)
        self.tried("Cheapest", choice, choice and len(work.pods) > 1)
        for other, its_terms in search.plans(
            candidates, lambda some: terms or rights.cost(cluster, some) < price
        ):
            if (its_terms, rights.cost(cluster, other)) < (terms, price):
                message = f"{work.name} evicts {names(victims)}, and {names(other)} would cost less"
                raise Violation("Cheapest", message)

    def giving_up(self, victims):
        """A gang that stays short of its minimum is evicted whole, unless it has only grown."""
        cluster, gang = self.cluster, victims[0].gang
        self.tried("Entitled", False, False, False, True)
        if gang.growing or cluster.short_by(gang) <= 0 or {*victims} != {*cluster.running(gang)}:
            raise Violation("Entitled", f"{gang.name} is given up, with {names(victims)}")
        if not rights.budgets_allow(cluster, victims):
            raise Violation("Entitled", f"giving up {gang.name} breaks a budget")

    def taking_places(self, kept):
        """A gang that runs loses the room of its absent members only to a guarantee."""
        self.tried("Entitled", False, False, False, False, True)
        ordered = [p for e in self.cluster.kept.values() if e.kind == "order" for p in e.quota]
        counted = self.cluster.residents() + kept.quota + ordered
        for work in self.cluster.waiting():
            claims = rights.claimed(work, kept.quota[0].queues, self.cluster.staying())
            if any(
                rights.by_guarantee(work, kept.quota, claims, [r], counted) < NEVER for r in claims
            ):
                return
        raise Violation("Entitled", f"{kept.owner} loses its places, and no guarantee claims them")

    def idle(self):
        """The planner has nothing more to say for now."""
        nodes = self.cluster.nodes
        for kept in self.cluster.kept.values():
            for pod in kept.pods if kept.kind == "order" else ():
                if pod.node not in nodes or not nodes[pod.node].takes_pods:
                    raise Violation("OrdersEnd", f"{kept.owner} still waits for {pod.node}")

    def rest(self):
        for work in self.cluster.waiting():
            # An order that is still under way has gone stale, and excuses nothing.
            ahead = [each for each in self._ahead_of(work) if each.kind != "order"]
            firm = [each for each in ahead if not self._yields(each, work)]
            self._could_start(work, ahead, firm)
            self._could_evict(work, ahead, firm)

    def _could_start(self, work, ahead, firm):
        unheld = Search(self.cluster, work, [each for each in ahead if each.kind != "hold"])
        self.tried("Started", True, work.gang, any(unheld.placements()))
        for placement in Search(self.cluster, work, ahead).placements():
            raise Violation("Started", f"{work.name} waits, and could start: {where(placement)}")
        for placement in Search(self.cluster, work, firm).placements() if firm != ahead else ():
            message = f"{work.name} waits for room that is kept for a borrower: {where(placement)}"
            raise Violation("GuaranteeServed", message)

    def _could_evict(self, work, ahead, firm):
        search = Search(self.cluster, work, firm)
        candidates = search.candidates()
        covered = rights.claimed(work, (), search.residents)
        borrowers = covered and any(unit[0].queues != work.queues for unit in candidates)
        self.tried("GuaranteeServed", False, borrowers, covered and ahead)
        self.tried("PriorityServed", False, any(u[0].priority < work.priority for u in candidates))
        for victims, _ in search.plans(candidates) if candidates else ():
            outranked = all(pod.priority < work.priority for pod in victims)
            if not covered and self._is_in_vain(work, search, candidates):
                return
            rule = "PriorityServed" if outranked and not covered else "GuaranteeServed"
            raise Violation(rule, f"{work.name} waits, and could evict {names(victims)}")

    def _is_in_vain(self, work, search, candidates):
        """Whether waiting work could reclaim from it a node that some eviction would give it."""
        for victims, _ in search.plans(candidates):
            counted = [pod for pod in search.residents if pod not in victims]
            nodes = {pod.node for each in search.placements(victims) for pod in each}
            for other in self.cluster.waiting():
                claims = rights.claimed(other, work.queues, counted)
                terms = rights.by_guarantee(other, work.pods, claims, claims, counted + work.pods)
                alone = Search(self.cluster, other, [], lenient=True)
                theirs = [pod for pod in counted if pod.queues != other.queues]
                its_nodes = (
                    pod.node for each in alone.placements(victims + theirs) for pod in each
                )
                if other.pods[0].preempts and terms != NEVER and not nodes.isdisjoint(its_nodes):
                    return True
        return False

    def _is_kept_from(self, kept, work):
        if kept.kind in ("started", "vacancy"):
            return kept.pods[0].gang is not work.gang
        orders = [each for each in self.cluster.kept.values() if each.kind == "order"]
        is_preemptor = any(pod in each.quota for each in orders for pod in work.pods) or (
            work.gang and any(each.quota[0].gang is work.gang for each in orders)
        )
        return kept in orders and not is_preemptor and work.priority <= kept.quota[0].priority

    def _ahead_of(self, work):
        """All kept room, but for its own and for the holds of work that comes after it."""
        holders = {each.name: each for each in self.cluster.waiting()}

        def keeps_out(kept):
            if kept.kind != "hold":
                return True
            holder = holders.get(kept.owner)
            return holder is not None and (
                ("order", kept.owner) in self.cluster.kept
                or self._rank(holder, min(pod.first_created for pod in holder.pods))
                < self._rank(work, work.pods[0].created)
            )

        return [e for e in self.cluster.kept.values() if e.owner != work.name and keeps_out(e)]

    def _rank(self, work, queued):
        gang, cluster = work.gang, self.cluster
        partly_runs = gang and cluster.running(gang) and cluster.short_by(gang) > 0
        urgent = bool(partly_runs) and not gang.growing
        return (not urgent, -work.priority, queued)

    def _yields(self, kept, work):
        """Kept room gives way to a guarantee as its pods would, if they ran."""
        if kept.kind == "started" and not work.pods[0].preempts:
            return False
        pods, counted = kept.quota or kept.pods, self.cluster.staying()
        counted += [
            pod
            for each in self.cluster.kept.values()
            if each.kind == "started" and each is not kept
            for pod in each.quota
        ]
        claims = rights.claimed(work, pods[0].queues, counted)
        if work.asks["gpu"] and "gpu" not in claims:
            return False
        lacking = [name for name in RESOURCES if work.asks[name]]
        return rights.by_guarantee(work, pods, claims, lacking, counted + pods) != NEVER
