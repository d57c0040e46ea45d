"""Says which of a watched object's values each of its events has changed."""

from msgspec.structs import replace

from wakeline.events.facts.watched import WatchedObject, value_text
from wakeline.events.types.watched import ObjectObserved
from wakeline.projections.fold import Step
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.steps import StepView


async def with_changes(
    indexed: IndexedLog, steps: list[Step], views: list[StepView]
) -> list[StepView]:
    """Each view is that of the step in the same place, and gains a note for each change."""
    last: dict[str, WatchedObject | None] = {}
    noted = []
    for step, view in zip(steps, views, strict=True):
        changes = []
        if isinstance(step.event, ObjectObserved) and not step.ignored:
            seen = step.event.object
            before = last.get(seen.uid) or await _before(indexed, seen, step.position)
            changes = _changes(before, seen) if before else []
            last[seen.uid] = seen
        noted.append(replace(view, notes=(*view.notes, *changes)))
    return noted


async def _before(indexed: IndexedLog, seen: WatchedObject, position: int) -> WatchedObject | None:
    earlier = await indexed.positions_by_uid(seen.thing(), position - 1)
    for step in await indexed.steps_at(earlier[-1:]):
        if isinstance(step.event, ObjectObserved) and not step.ignored:
            return step.event.object
    return None


def _changes(before: WatchedObject, after: WatchedObject) -> list[str]:
    old, new = _values(before), _values(after)
    return [
        f"{path} changed from {old.get(path, 'nothing')} to {new.get(path, 'nothing')}"
        for path in old | new
        if old.get(path) != new.get(path)
    ]


def _values(seen: WatchedObject) -> dict[str, str]:
    values = {**seen.fields, **(seen.values or {})}
    texts = {path: f'"{v}"' if isinstance(v, str) else value_text(v) for path, v in values.items()}
    return texts | {each.type: each.status for each in seen.conditions}
