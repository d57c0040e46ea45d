"""What a scenario works with: a checked world, and a narration that quotes its log."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from wakeline.events.base import Event
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Entry
from wakeline.events.position import format_position
from wakeline.events.stamp import Admitted, Held, Remark
from wakeline.projections.fold import Fold, Step
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.simulation.fuzz.checker import Checker
from wakeline.services.simulation.world import World


@dataclass(frozen=True)
class Line:
    """`style` is "act", "text", "event", "held", "admitted" or "voided"."""

    style: str
    text: str
    position: str = ""
    writer: str = ""


class Stage:
    def __init__(self, world: World) -> None:
        self.world = world
        self.checker = Checker(world)
        self.lines: list[Line] = []
        # Commands to try afterwards, without `wakeline`, each with what it shows.
        self.suggestions: list[tuple[str, str]] = []
        # What to ask of the finished log, outside virtual time.
        self.conclude: Callable[[IndexedLog], Awaitable[None]] | None = None
        self._fold = Fold(world.log.log_id)
        self._unshown: list[Step] = []
        world.log.on_entry.append(self._take)

    def act(self, title: str) -> None:
        self.lines.append(Line("act", title))

    def say(self, text: str) -> None:
        self.lines.append(Line("text", text))

    def prove(self, holds: object, text: str) -> None:
        """Add the text to the narration if the claim holds, and else fail."""
        if not holds:
            raise WakelineError(f"The demo's run does not bear this out, which is a fault: {text}")
        self.say(text)

    def suggest(self, command: str, shows: str) -> None:
        self.suggestions.append((command, shows))

    def show(self, *types: type[Event], only: Callable[[Step], object] = bool) -> list[Step]:
        """Quote the events of these types that have come since the last call, and return them."""
        steps = [step for step in self._unshown if isinstance(step.event, types) and only(step)]
        self._unshown.clear()
        for step in steps:
            assert step.event is not None
            text = step.event.describe() + (f" (ignored: {step.ignored})" if step.ignored else "")
            self.lines.append(Line("event", text, format_position(step.position), step.writer))
            self.lines += map(_remark, step.remarks)
        return steps

    def _take(self, entry: Entry) -> None:
        self._unshown += self._fold.steps(entry)


Scenario = Callable[[Stage], Awaitable[None]]


def _remark(remark: Remark) -> Line:
    if isinstance(remark, Held):
        needs = " and ".join(need.kind for need in remark.missing)
        return Line("held", f"held: its {needs} is not known yet")
    if isinstance(remark, Admitted):
        what = "has gone" if remark.gone else "is admitted"
        return Line("admitted", f"{remark.thing} {what}, held since {remark.held_since}")
    return Line("voided", f"void: {remark.reason}")
