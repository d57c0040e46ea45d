"""Turns what is found wrong with an object now into troubles that begin, go on and end."""

from collections.abc import Iterator

from msgspec import Struct

from wakeline.events.position import Position
from wakeline.projections.state import State
from wakeline.projections.troubles.pods import keep_reason
from wakeline.projections.troubles.trouble import QUIET_MS, Kind, Trouble


class Row(Struct, gc=False):
    """A trouble as it was known from the position `known` on.

    `released` is where the detector let go of it, or None while it holds it.
    """

    trouble: Trouble
    known: Position
    released: Position | None


def reconcile(
    before: dict[str, Trouble], found: list[Trouble], at: Position, state: State
) -> Iterator[tuple[Trouble, bool]]:
    """Fill in the times of those `found`. Yield each that changed, and whether it is still held."""
    now_ms = state.time_ms
    for new in found:
        old = before.get(new.slot)
        since_ms = min(new.since_ms or now_ms, now_ms)
        if old and _continues(old, new, since_ms):
            del before[new.slot]
            new.since_ms, new.position = old.since_ms, old.position
            new.patience_ms = min(new.patience_ms, old.patience_ms)
            if new.until_ms is not None:
                new.until_ms = min(max(old.until_ms or now_ms, new.until_ms), now_ms)
            if new.kind is Kind.LONG_WAIT:
                keep_reason(old, new, now_ms)
            new.shown = old.shown
            again = old.until_ms is not None and (new.until_ms or 0) > old.until_ms
            if again or (new.until_ms is None and new != old):
                new.shown = state.position
        else:
            new.since_ms, new.position, new.shown = since_ms, at, state.position
            new.until_ms = None if new.until_ms is None else since_ms
        if new != old:
            yield new, True
    for old in before.values():
        old.until_ms = old.until_ms or max(now_ms, old.since_ms)
        yield old, False


def _continues(old: Trouble, new: Trouble, since_ms: int) -> bool:
    if old.until_ms is None:
        # A writer that was stopped and now syncs is back, though it may soon be out again.
        return old.kind is not Kind.OUTAGE or old.patience_ms == new.patience_ms
    return new.until_ms == 0 or since_ms - old.until_ms <= QUIET_MS
