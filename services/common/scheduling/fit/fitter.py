"""Answers which node takes a pod, from the folded state and what the caller supposes on top.

An answer depends on that alone, never on how the caches came to be filled. Call `refresh` whenever
the fold has moved, before asking again.
"""

from collections.abc import Hashable
from itertools import chain
from typing import NamedTuple

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import selects
from wakeline.events.facts.waits import Wait
from wakeline.projections.namespaces import NAME_LABEL
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.projections.volume_plans import claim_obstacle
from wakeline.services.common.scheduling.fit import reasons
from wakeline.services.common.scheduling.fit.bounded import Bounded
from wakeline.services.common.scheduling.fit.census import Census, Resident
from wakeline.services.common.scheduling.fit.grid import ALL, Floats, Grid, Mask, Rows, Verdicts
from wakeline.services.common.scheduling.fit.needs import Needs, NeedsCache
from wakeline.services.common.scheduling.fit.pod_rules import PodRules
from wakeline.services.common.scheduling.fit.ranking import (
    PACK,
    SPREAD,
    NodePolicy,
    Ranking,
    worth_of_room,
)
from wakeline.services.common.scheduling.fit.room import Room
from wakeline.services.common.scheduling.fit.volume_rules import VolumeRules

__all__ = ["PACK", "SPREAD", "Choice", "Fitter", "NodePolicy"]


class Choice(NamedTuple):
    node: str
    why: str


class Fitter:
    def __init__(self, state: State) -> None:
        self._state = state
        self._changes = state.cluster.track()
        self._needs = NeedsCache()
        self._assumed: dict[str, Resident] = {}
        self._hidden: set[str] = set()
        grid = Grid(node.fact for node in state.cluster.nodes.values())
        self._census = Census(state, grid, self._needs)
        self._move_to(grid)
        self._namespaces_revision = state.namespaces.table.revision
        self._storage_revision = state.storage.revision
        self._fingerprint = 0
        # Counts the changes that could help a pod of any shape.
        self._openings = 0
        self._relaxations = 0

    def close(self) -> None:
        self._state.cluster.untrack(self._changes)

    def refresh(self) -> None:
        """Catch up with the fold, and drop all assumptions and hidings."""
        state, changes = self._state, self._changes
        self._assumed.clear()
        self._hidden.clear()
        namespaces_changed = self._namespaces_revision != state.namespaces.table.revision
        self._namespaces_revision = state.namespaces.table.revision
        # First, since a stale tally cannot tell any more whom it has counted.
        if self._census.forget_tallies(namespaces_changed=namespaces_changed) or (
            namespaces_changed and self._census.repelling.tallies
        ):
            self._open()
        if self._storage_revision != state.storage.revision:
            self._storage_revision = state.storage.revision
            self._relaxations += 1
        if any(map(self._differs, changes.nodes)):
            grid = Grid(node.fact for node in state.cluster.nodes.values())
            self._census.move_to(grid)
            self._move_to(grid)
            self._open()
        self._room.catch_up(changes.usage)
        self._census.catch_up(changes.pods)
        self._volumes.forget_plan()
        for changed in (changes.nodes, changes.usage, changes.pods):
            changed.clear()
        self._settle()

    def shape_of(self, pod: Pod) -> Hashable:
        """Pods of equal shape get equal answers, for as long as `shapes_revision` stands."""
        needs = self._needs.of(pod)
        own, others = needs.label_keys, self._census.label_keys
        owner = pod.uid if pod.spec.ephemeral_claims else ""
        if not own and not others:
            return needs.key, owner
        seen = [each for each in pod.labels.items() if each[0] in own or each[0] in others]
        return needs.key, owner, *sorted(seen)

    def tell_apart_for(self, pod: Pod) -> None:
        """Make shapes differ by the labels that a pod repels, before it is assumed anywhere."""
        for term in pod.spec.anti_affinity:
            self._census.look_at(term.selector or ())

    @property
    def shapes_revision(self) -> int:
        """Moves when a resident's term looks at a label key that none has looked at before."""
        return len(self._census.label_keys)

    def choose(
        self, pod: Pod, policy: NodePolicy = SPREAD, avoid: frozenset[str] = frozenset()
    ) -> Choice | Wait:
        """The best node, with ties broken by name. `avoid` names nodes kept for other pods."""
        needs = self._needs.of(pod)
        if wait := self._barred(pod, needs):
            return wait
        ranking = self._ranking(needs, policy)
        ranking.catch_up()
        scores, fits, count = ranking.scores, ranking.fits, ranking.count
        if count and (avoid or self._ranking_is_not_all(needs)):
            for _, refused in self._unranked_verdicts(pod, needs, avoid):
                fits = fits > refused  # "And not", in one pass.
            count = int(np.count_nonzero(fits))
        if not count:
            return self._explain(pod, needs, avoid)
        if count == 1:
            return Choice(self._grid.names[fits.argmax()], "the only node that fits")
        basis = "packing" if policy.packing else "free room"
        preferences = ranking.preferences
        if needs.preferred or needs.soft_spread or self._census.swaying.tallies:
            for name, points in self._pod_rules.preferences(pod, needs, fits):
                scores, preferences = scores + points, [*preferences, name]
        row = scores.argmax()
        if count < ranking.count and not fits[row]:
            rows = fits.nonzero()[0]
            row = rows[scores.take(rows).argmax()]
        if preferences:
            basis = " and ".join([*preferences, basis])
        return Choice(self._grid.names[row], f"the best of {count} nodes that fit, by {basis}")

    def why_not(self, pod: Pod, node: str) -> str:
        """The code of the first rule that fails on that node, or "" if the pod fits."""
        needs = self._needs.of(pod)
        if wait := self._barred(pod, needs):
            return wait.code
        row = self._grid.rows.get(node)
        if row is None:
            return reasons.UNKNOWN_NODE
        return next((code for code, refused in self._verdicts(pod, needs, row) if refused), "")

    def usable_nodes(self, pod: Pod) -> list[str]:
        """The nodes that it would fit if other pods left, in order of name."""
        needs = self._needs.of(pod)
        if self._barred(pod, needs):
            return []
        usable = self._room.large_enough(needs.requests)
        for code, refused in self._verdicts(pod, needs, ALL):
            if code in reasons.LASTING:
                usable &= ~refused
        names = self._grid.names
        return [names[row] for row in np.flatnonzero(usable).tolist()]

    def depends_on_namespace_labels(self, pod: Pod) -> bool:
        """Whether a required term, its own or a resident's about it, selects namespaces."""
        needs, residents = self._needs.of(pod), self._census.repelling.candidates(pod)
        terms = [*needs.affinity, *needs.anti_affinity]
        terms += [term for term, _ in residents if selects(term.matcher.selector, pod.labels)]
        tests = (test for term in terms for test in term.matcher.namespace_selector or ())
        return any(test.key != NAME_LABEL for test in tests)

    def assume(self, pod: Pod, node: str) -> None:
        """Answer as if the pod were on that node. It need not be in the state."""
        self._assumed[pod.uid] = Resident(pod, node)
        self._pretend(pod.uid)

    def unassume(self, pod: Pod) -> None:
        if self._assumed.pop(pod.uid, None):
            self._pretend(pod.uid)

    def hide(self, pod: PodState) -> None:
        """Answer as if this resident had gone."""
        self._hidden.add(pod.fact.uid)
        self._pretend(pod.fact.uid)

    def unhide(self, pod: PodState) -> None:
        self._hidden.discard(pod.fact.uid)
        self._pretend(pod.fact.uid)

    def stamp(self, pod: Pod) -> Hashable:
        """Changes when something happens that could turn this shape's Wait into a Choice.

        Take it with the Wait. Only the net change between two readings of a stamp or of
        `relaxations` counts, so a trial that is undone before the next reading wakes nobody.
        """
        needs = self._needs.of(pod)
        if needs.barred:
            return ()
        self._settle()
        stamp = [self._openings, self._storage_revision if pod.spec.claims else 0]
        for tally in self._pod_rules.awaited(needs):
            tally.watched = True
            stamp.append(tally.fingerprint)
        return tuple(stamp)

    @property
    def relaxations(self) -> int:
        """Moves whenever any stamp may have."""
        self._settle()
        return self._relaxations

    def _settle(self) -> None:
        if self._room.has_grown() | self._census.has_lost_anyone():
            self._open()
        if self._fingerprint != self._census.fingerprint:
            self._fingerprint = self._census.fingerprint
            self._relaxations += 1

    def _open(self) -> None:
        self._openings += 1
        self._relaxations += 1

    def _move_to(self, grid: Grid) -> None:
        self._grid = grid
        self._room = Room(self._state.cluster, grid)
        self._pod_rules = PodRules(grid, self._census)
        self._volumes = VolumeRules(self._state.storage, grid, self._census, self._assumed)
        self._rankings: Bounded[Hashable, Ranking] = Bounded(512)
        self._worths: Bounded[NodePolicy, dict[str, Floats]] = Bounded(8)
        self._avoided: Bounded[frozenset[str], Mask] = Bounded(8)

    def _differs(self, name: str) -> bool:
        row, node = self._grid.rows.get(name), self._state.cluster.nodes.get(name)
        if row is None or node is None:
            return row is not None or node is not None
        return not self._grid.nodes[row].fits_same_pods_as(node.fact)

    def _pretend(self, uid: str) -> None:
        census = self._census
        folded = census.folded(uid)
        before = census.pretended.get(uid, folded)
        after = self._assumed.get(uid) or (None if uid in self._hidden else folded)
        if before:
            self._room.pretend(before.node, before.pod.spec.requests, taken=False)
        if after:
            self._room.pretend(after.node, after.pod.spec.requests, taken=True)
        census.pretend(uid, after)
        if after and not before and uid in self._assumed:
            self._volumes.admit(after)
        elif (before and before.pod.spec.claims) or (after and after.pod.spec.claims):
            self._volumes.forget_plan()

    def _barred(self, pod: Pod, needs: Needs) -> Wait | None:
        return needs.barred or (
            claim_obstacle(self._state.storage, pod) if pod.spec.claims else None
        )

    def _ranking(self, needs: Needs, policy: NodePolicy) -> Ranking:
        key = (needs.requests, needs.node_key, policy.packing, policy.weights)
        if ranking := self._rankings.get(key):
            return ranking
        grid, room, rules = self._grid, self._room, self._pod_rules.node_rules(needs)
        worth = self._worths.get(policy) or self._worths.keep(
            policy, worth_of_room(grid, room, policy)
        )
        return self._rankings.keep(key, Ranking(grid, room, rules, needs.requests, worth))

    def _ranking_is_not_all(self, needs: Needs) -> bool:
        return bool(
            needs.has_pod_rules
            or needs.spec.claims
            or needs.is_vast
            or self._census.repelling.tallies
        )

    def _unranked_verdicts(self, pod: Pod, needs: Needs, avoid: frozenset[str]) -> Verdicts:
        if needs.is_vast:
            yield from self._room.verdicts(needs.requests, ALL)
        yield from self._neighbour_verdicts(pod, needs, ALL)
        yield from self._reserved_verdicts(avoid)

    def _verdicts(self, pod: Pod, needs: Needs, at: Rows) -> Verdicts:
        yield from self._pod_rules.node_rules(needs).verdicts(at)
        yield from self._room.verdicts(needs.requests, at)
        yield from self._neighbour_verdicts(pod, needs, at)

    def _neighbour_verdicts(self, pod: Pod, needs: Needs, at: Rows) -> Verdicts:
        if pod.spec.host_ports:
            yield from self._pod_rules.port_verdicts(needs, at)
        if pod.spec.claims:
            yield from self._volumes.verdicts(pod, at)
        yield from self._pod_rules.verdicts(pod, needs, at)

    def _reserved_verdicts(self, avoid: frozenset[str]) -> Verdicts:
        if avoid:
            if avoid not in self._avoided:
                self._avoided.keep(avoid, self._grid.named(avoid))
            yield reasons.RESERVED, self._avoided[avoid]

    def _explain(self, pod: Pod, needs: Needs, avoid: frozenset[str]) -> Wait:
        counts: dict[str, int] = {}
        left, count_left = self._grid.everywhere(True), self._grid.size
        for code, refused in chain(self._verdicts(pod, needs, ALL), self._reserved_verdicts(avoid)):
            if count := int(np.count_nonzero(left & refused)):
                counts[code] = counts.get(code, 0) + count
                left &= ~refused
                count_left -= count
            if not count_left:
                break
        return reasons.no_node_fits(counts)
