"""Picks events out of a log by time, type, writer, namespace, thing and label."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from wakeline.events.backoff import Backoff
from wakeline.events.base import role_of
from wakeline.events.facts.selectors import Selector
from wakeline.events.kinds import WatchedKinds
from wakeline.events.log.interface import Entry, Log, LogUnavailable
from wakeline.projections.fold import Fold, Step
from wakeline.projections.history import things_of
from wakeline.services.common.query.filters import Labelled, is_warning
from wakeline.services.common.query.names import Name
from wakeline.services.common.query.subscription import CausalOrder, LogReplaced, entries_from
from wakeline.services.common.query.wanted import Wanted
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import compare_to, record_time_ms, start_for


@dataclass(frozen=True)
class Selection:
    """An event must pass every filter that is set. Both ends of the range are included."""

    since: Moment | None = None
    until: Moment | None = None
    types: Wanted | None = None
    writers: frozenset[str] = frozenset()
    namespace: str | None = None
    thing: Name | None = None
    ignored: bool = False
    causal: bool = False
    warnings: bool = False
    labels: Selector = ()

    def takes(self, step: Step, watched: WatchedKinds) -> bool:
        if step.ignored and not self.ignored:
            return False
        if self.types and step.event not in self.types:
            return False
        if self.warnings and not is_warning(step.event):
            return False
        if self.writers and not self.writers & {step.writer, role_of(step.writer)}:
            return False
        if _side(step, self.since) < 0 or _side(step, self.until) > 0:
            return False
        if self.thing:
            return any(self.thing.matches(thing, watched) for thing in things_of(step))
        if self.namespace is not None:
            return any(thing.namespace == self.namespace for thing in things_of(step))
        return True


async def select(
    log: Log, wanted: Selection, *, follow: bool, tell: Callable[[str], None]
) -> AsyncGenerator[list[Step], None]:
    """The chosen steps, record by record. Following goes on in a log that was wiped."""
    backoff = Backoff()
    while True:
        try:
            async with aclosing(_select(log, wanted, follow, tell)) as records:
                async for steps in records:
                    backoff.reset()
                    yield steps
            return
        except LogReplaced as fault:
            tell(f"{fault} Following it from its new start.")
            wanted = replace(wanted, since=_if_time(wanted.since), until=_if_time(wanted.until))
        except LogUnavailable:
            if not follow:
                raise
        await backoff.wait()


async def _select(
    log: Log, wanted: Selection, follow: bool, tell: Callable[[str], None]
) -> AsyncGenerator[list[Step], None]:
    bounds = await log.bounds()
    first = await start_for(log, bounds, wanted.since) if wanted.since else bounds.first
    fold = Fold(bounds.log_id)
    causal = CausalOrder(fold) if wanted.causal else None
    labelled: Labelled | None = None
    watched: dict[str, Sequence[str]] = {}
    async with aclosing(entries_from(log, fold, first, follow=follow)) as entries:
        async for entry in entries:
            if not causal and wanted.since and _is_before(entry, wanted.since):
                fold.apply(entry)
                continue
            if wanted.labels and labelled is None:
                labelled = Labelled(wanted.labels, fold.state)
            steps = list(_in_order(fold, entry, causal))
            if wanted.thing:
                watched |= fold.state.watched.kinds()
            if chosen := [step for step in filter(labelled, steps) if wanted.takes(step, watched)]:
                yield chosen
            # Clocks differ between writers, so only a position or a follower ends the read early.
            until = wanted.until
            ends = until and steps and (follow or until.position is not None)
            # A publisher's clock says nothing of what is still to come.
            if until and until.position is None and record_time_ms(entry) is None:
                continue
            if ends and until and _side(steps[-1], until) > 0:
                return
            if ends and until and steps[-1].position == until.position:
                return
    if causal and (held := len(fold.state.gate.held)):
        tell(f"The gate still holds {held:,}, so causal order leaves their events out.")


def _in_order(fold: Fold, entry: Entry, causal: CausalOrder | None) -> Iterator[Step]:
    for step in fold.steps(entry):
        if causal and not step.ignored:
            yield from causal.release(step)
        else:
            yield step


def _is_before(entry: Entry, since: Moment) -> bool:
    """What is no record has no time to go by, so its step is judged instead."""
    return compare_to(entry, since) < 0 and record_time_ms(entry) is not None


def _side(step: Step, moment: Moment | None) -> int:
    """Negative if the step is before the moment, and positive if it is after it."""
    if moment is None:
        return 0
    if moment.position is not None:
        return step.position - moment.position
    return step.time_ms - (moment.time_ms or 0)


def _if_time(moment: Moment | None) -> Moment | None:
    """A position means nothing in another log."""
    return moment if moment and moment.position is None else None
