"""Turns what is found wrong with an object now into troubles that begin, go on and end."""

from collections.abc import Iterator

from msgspec import Struct

from wakeline.events.position import Position
from wakeline.projections.troubles.trouble import QUIET_MS, Kind, Trouble


class Row(Struct, gc=False):
    """`released` is where the detector let go of the trouble, or None while it holds it."""

    trouble: Trouble
    released: Position | None


def reconcile(
    before: dict[Kind, Trouble], found: list[Trouble], at: Position, now_ms: int
) -> Iterator[tuple[Trouble, bool]]:
    """Fill in the times of those `found`. Yield each that changed, and whether it is still held."""
    for new in found:
        old = before.get(new.kind)
        since_ms = min(new.since_ms or now_ms, now_ms)
        if old and _continues(old, new, since_ms):
            del before[new.kind]
            new.since_ms, new.position = old.since_ms, old.position
            new.patience_ms = min(new.patience_ms, old.patience_ms)
            if new.until_ms is not None:
                new.until_ms = min(max(old.until_ms or now_ms, new.until_ms), now_ms)
        else:
            new.since_ms, new.position = since_ms, at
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
