"""Tries every set of victims, with every placement, for one piece of work."""

from dataclasses import replace
from itertools import combinations

from oracle import fit, rights
from oracle.model import replicas
from oracle.rights import AS_LAST_RESORT, FREELY, NEVER


class Search:
    """It finds what the work is owed, when the room in `kept` is not to be had.

    The promises do not say whether kept room counts as used. So work is owed what it would be by
    either reading, and is allowed, if the search is `lenient`, what it would be by one of them.
    """

    def __init__(self, cluster, work, kept, *, lenient=False):
        self.cluster, self.work, self.lenient = cluster, work, lenient
        self.residents = cluster.staying()
        self.expected = [pod for each in kept for pod in each.pods]
        self.quota = [pod for each in kept for pod in each.quota]
        # A started gang's places are its pods, by either reading.
        self.places = [pod for each in kept if each.kind == "started" for pod in each.quota]
        self.held = [each for each in kept if each.kind == "hold" and each.quota]
        self.ordered = [pod for each in kept if each.kind == "order" for pod in each.quota]

    def placements(self, victims=()):
        left = [pod for pod in self.residents if pod not in victims]
        if not fit.admitted(self.work, left + self.quota):
            return iter(())
        found = fit.placements(self.cluster.nodes, self.work.pods, left, self.expected)
        if self.lenient or not victims:
            return found
        # Evicting all that a pod must be near frees it only until they are made again.
        gone = {pod.app for pod in victims} - {pod.app for pod in left}
        if any(pod.near == pod.app and pod.app in gone for pod in self.work.pods):
            return iter(())
        return (each for each in found if not self._repelled_from_afar(each, victims))

    def _repelled_from_afar(self, placement, victims):
        nodes = self.cluster.nodes
        return any(
            other.node != pod.node and fit.repel(pod, nodes[pod.node], other, nodes[other.node])
            for pod in placement
            for other in victims
        )

    def candidates(self):
        """The replicas that the work could have a right to evict."""
        work, counted = self.work, self.residents + self.places
        if not work.pods[0].preempts or fit.has_too_many_applications(work, counted + self.quota):
            return []
        # A gang whose own evictions are under way is left to finish them.
        busy = [work.gang, *(pod.gang for pod in self.ordered)]
        running = (p for p in self.residents if p.runs and not (p.gang and p.gang in busy))
        return [
            unit
            for unit in replicas(running)
            if rights.could_ever_take(work, unit, self._claims(unit, ()), counted)
        ]

    def plans(self, candidates, wanted=lambda victims: True):
        """Each set of these that may go and lets the work start, with the terms on which it may."""
        # Evictions would only free quota for the work that holds it, which comes first.
        if any(self._shares_full_maximum(each) for each in self.held):
            return
        everyone = {pod for unit in candidates for pod in unit}
        left = [pod for pod in self.residents if pod not in everyone]
        loose = [replace(pod, near="") for pod in self.work.pods]
        if not any(fit.placements(self.cluster.nodes, loose, left, self.expected)):
            return
        for size in range(len(candidates) + 1):
            for chosen in combinations(candidates, size):
                victims = [pod for unit in chosen for pod in unit]
                if wanted(victims) and (terms := self._best_terms(victims)) != NEVER:
                    yield victims, terms

    def terms(self, victims, placement):
        """On what terms the victims may go, one unit after another, for this placement."""
        units = rights.units_of(self.cluster, victims)
        if units is None or not rights.budgets_allow(self.cluster, victims):
            return NEVER
        counted = self.residents + (self.quota if self.lenient else self.places)
        least = fit.shortages(self.cluster.nodes, placement, self.residents + self.places)
        most = fit.shortages(self.cluster.nodes, placement, self.residents + self.expected)
        least_full = fit.full_maximums(self.work, self.residents + self.places)
        most_full, cases = fit.full_maximums(self.work, self.residents + self.quota), []
        for unit in units:
            surely, perhaps = _lacking(unit, least, least_full), _lacking(unit, most, most_full)
            # Away from the nodes that it gets, work is owed a victim only under a full maximum.
            far = all(pod.node not in least for pod in unit)
            if far and not self.lenient and not any(p.asks[r] for p in unit for r in surely):
                return NEVER
            readings = [surely, perhaps, *(surely | {name} for name in perhaps)]
            cases.append((unit, self._claims(unit, victims), readings))
        allowed = (each for each in (FREELY, AS_LAST_RESORT) if self._can_go(cases, counted, each))
        return next(allowed, NEVER)

    def _shares_full_maximum(self, hold):
        full = fit.full_maximums(self.work, self.residents + self.quota)
        return any(queue in pod.queues and pod.asks[r] for queue, r in full for pod in hold.quota)

    def _best_terms(self, victims):
        if rights.units_of(self.cluster, victims) is None:
            return NEVER
        best = NEVER
        for placement in self.placements(victims):
            if (best := min(best, self.terms(victims, placement))) == FREELY:
                break
        return best

    def _claims(self, unit, victims):
        """Work may count on what its own side loses to it, but is owed nothing for that."""
        counted = self.residents + self.places + self.ordered
        if self.lenient:
            counted = [pod for pod in self.residents + self.places if pod not in victims]
        return rights.claimed(self.work, unit[0].queues, counted)

    def _can_go(self, cases, counted, terms):
        for case in cases:
            unit, claims, readings = case
            stays = not self.lenient and rights.reclaimed_ahead(self.work, unit, counted)
            best = (min if self.lenient else max)(
                min(
                    NEVER if stays else rights.by_priority(self.work, unit, lacking, counted),
                    rights.by_guarantee(self.work, unit, claims, lacking, counted),
                )
                for lacking in readings
            )
            rest = [each for each in cases if each is not case]
            if best <= terms and self._can_go(rest, [p for p in counted if p not in unit], terms):
                return True
        return not cases


def _lacking(unit, shortages, full_maximums):
    """What is short where these pods are."""
    limits = {name for queue, name in full_maximums if queue in unit[0].queues}
    return limits.union(*(shortages.get(pod.node, ()) for pod in unit))
