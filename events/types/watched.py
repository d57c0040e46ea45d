"""Events about Kubernetes' own events, and about the kinds that `--watch` names."""

from wakeline.events.base import OBSERVERS, RECORDER, Event, Thing
from wakeline.events.facts.watched import Notice, WatchedObject, value_text
from wakeline.events.words import with_aside


class NoticeObserved(Event, frozen=True, tag="notice.observed"):
    """Kubernetes has an event about a pod's scheduling or eviction."""

    writers = frozenset({RECORDER})

    notice: Notice

    def about(self) -> tuple[Thing, ...]:
        return (self.notice.subject,)

    def describe(self) -> str:
        notice = self.notice
        said = f"{notice.reason}: {notice.message}".rstrip(". ")
        return f"{notice.source or 'Kubernetes'} said of {notice.subject}, {said}"


class NoticeExpired(Event, frozen=True, tag="notice.expired"):
    """Kubernetes has dropped one of its events. It stays in the log's history."""

    writers = frozenset({RECORDER})

    uid: str

    def describe(self) -> str:
        return "a Kubernetes event expired"


class ObjectObserved(Event, frozen=True, tag="object.observed"):
    """An object of a watched kind appeared or changed."""

    writers = frozenset({RECORDER})

    object: WatchedObject

    def about(self) -> tuple[Thing, ...]:
        return (self.object.thing(),)

    def describe(self) -> str:
        seen = self.object
        if seen.values is not None:
            chosen = ", ".join(f"{path}={value_text(each)}" for path, each in seen.values.items())
            return with_aside(f"{seen.thing()} was seen", chosen)
        marks = [f"generation {seen.generation}"]
        if seen.deleting:
            marks.append("being deleted")
        marks += [f"finalizer {name}" for name in seen.finalizers]
        marks += [f"{each.type}={each.status}" for each in seen.conditions]
        marks += [f"{path}={value_text(value)}" for path, value in seen.fields.items()]
        return f"{seen.thing()} was seen ({', '.join(marks)})"


class ObjectRemoved(Event, frozen=True, tag="object.removed"):
    """An object has gone, or its kind is no longer `watched`."""

    writers = frozenset({RECORDER})

    resource: str
    object: Thing
    watched: bool = True

    def about(self) -> tuple[Thing, ...]:
        return (self.object,)

    def describe(self) -> str:
        return f"{self.object} {'has gone' if self.watched else 'is no longer watched'}"


class WatchedObjectObserved(ObjectObserved, frozen=True, tag="info.object_observed"):
    """As `object.observed`, for a kind that the shim watches, or whose fields were chosen."""

    writers = OBSERVERS


class WatchedObjectRemoved(ObjectRemoved, frozen=True, tag="info.object_removed"):
    """As `object.removed`, for a kind that the shim watches, or whose fields were chosen."""

    writers = OBSERVERS
