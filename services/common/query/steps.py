"""One folded event as users see it, with what the gate and the checks made of it."""

from msgspec import Struct

from wakeline.events.base import Event, Thing
from wakeline.events.position import format_position
from wakeline.events.stamp import Admitted, Held, Remark, Voided
from wakeline.projections.fold import Step
from wakeline.services.common.query.names import same_name
from wakeline.services.common.runtime.moments import format_time

_UNREADABLE = "a message that holds no readable events"


class StepView(Struct, frozen=True):
    """`ignored` says why fencing left it out. A message that is no record has no `event`."""

    position: str
    time: str
    writer: str
    term: str
    type: str
    message: str
    things: tuple[Thing, ...]
    causes: tuple[str, ...]
    remarks: tuple[Remark, ...]
    notes: tuple[str, ...]
    ignored: str | None
    event: Event | None

    @property
    def marked_message(self) -> str:
        return f"IGNORED ({self.ignored}): {self.message}" if self.ignored else self.message


def view_step(step: Step, thing: Thing | None = None) -> StepView:
    """With a `thing`, what the gate did to other things is left out."""
    event = step.event
    remarks = step.remarks if thing is None else remarks_on(step, thing)
    return StepView(
        position=format_position(step.position),
        time=format_time(step.time_ms),
        writer=step.writer,
        term=step.term,
        type=event.type_name() if event else "",
        message=event.describe() if event else step.detail or _UNREADABLE,
        things=event.about() if event else (),
        causes=event.causes if event else (),
        remarks=remarks,
        notes=tuple(map(describe_remark, remarks)),
        ignored=step.ignored and step.ignored.value,
        event=event,
    )


def remarks_on(step: Step, thing: Thing) -> tuple[Remark, ...]:
    """All of them, if the event is mainly about this thing."""
    main = step.event.about()[:1] if step.event else ()
    if any(same_name(each, thing) for each in main):
        return step.remarks
    return tuple(
        each for each in step.remarks if isinstance(each, Voided) or same_name(each.thing, thing)
    )


def void_reason(step: Step) -> str | None:
    return next((remark.reason for remark in step.remarks if isinstance(remark, Voided)), None)


def describe_remark(remark: Remark) -> str:
    match remark:
        case Held():
            needs = " and ".join(
                "that model" if need.kind == "model" else str(need) for need in remark.missing
            )
            return f"the gate holds {_held(remark.thing)} until it knows {needs}"
        case Admitted(gone=True):
            return f"the gate let go of {_held(remark.thing)}, which ended while it was held"
        case Admitted():
            return f"the gate admitted {_held(remark.thing)}, held since {remark.held_since}"
        case Voided():
            return f"void, so it changed nothing: {remark.reason}"


def _held(thing: Thing) -> str:
    return f"a replica of {thing}" if thing.kind == "model" else str(thing)
