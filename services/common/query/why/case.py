"""An explanation in the making, and the finished one."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from wakeline.events.base import Event, Thing
from wakeline.events.position import Position, format_position, is_position, parse_position
from wakeline.events.stamp import Voided
from wakeline.events.words import listed, sentence
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.steps import describe_remark, remarks_on, void_reason
from wakeline.services.common.runtime.moments import Moment, format_time

E = TypeVar("E", bound=Event)
FIRST_STEPS = 10
LAST_STEPS = 60
_CAUSES_DEEP = 3
_MOST_CAUSES = 12
_MOST_REMARKS = 2
_MOST_ADOPTED = 6


class Sentence(Struct, frozen=True):
    """A `logged` one tells an event, and has its place. A `derived` one was worked out since."""

    text: str
    source: Literal["logged", "derived"]
    things: tuple[Thing, ...] = ()
    position: str | None = None
    time: str | None = None
    writer: str | None = None


class Why(Struct, frozen=True):
    """`chain` is what was logged, oldest first. `findings` and `remedies` are all derived.

    `warnings` says why the log may not show how things really stood.
    """

    thing: Thing
    position: str
    time: str
    verdict: str
    summary: str
    summary_source: Literal["logged", "derived"]
    chain: list[Sentence]
    findings: list[Sentence]
    remedies: list[Sentence]
    warnings: list[str] = []


class Case:
    """`steps` are the events of this one object up to `at`, or the first and last if many."""

    def __init__(self, indexed: IndexedLog, thing: Thing, at: Position, steps: list[Step]) -> None:
        self.indexed = indexed
        self.thing = thing
        self.at = at
        self.steps = steps
        self.findings: list[Sentence] = []
        self.remedies: list[Sentence] = []
        self._adopted: list[Sentence] = []
        self._chain: dict[Position, Sentence] = {}
        self.verdict, self.summary, self.derived = "", "", False
        # Set if something is wrong with the thing, as opposed to its having run, ended or waited.
        self.troubled = False
        # Set if the trouble is over for now: it is ready again.
        self.recovered = False
        # For a pod that waits: the claim or the dead node that is behind the scheduler's reason.
        self.obstacle: Thing | None = None
        # Set if only its gist is wanted, because it is asked about for another thing's sake.
        self.brief = False

    @classmethod
    async def open(cls, indexed: IndexedLog, thing: Thing, at: Position) -> "Case":
        case = cls(indexed, thing, at, [])
        positions = await indexed.life_of(thing, at)
        await case.recall([*positions[:FIRST_STEPS], *positions[-LAST_STEPS:]])
        return case

    async def about(self, other: Thing) -> "Case":
        """A case of its own for a thing that may be the cause, at the same moment."""
        theirs = await Case.open(self.indexed, other, self.at)
        theirs.brief = True
        return theirs

    async def recall(self, positions: Iterable[Position]) -> None:
        """Add these to `steps`."""
        new = set(positions).difference(step.position for step in self.steps)
        found = [step for step in await self.indexed.steps_at(new) if not step.ignored]
        self.steps = sorted(self.steps + found, key=lambda step: step.position)

    def adopt(self, other: "Case") -> None:
        """Take over the explanation of a cause."""
        self._chain |= {at: other._chain[at] for at in sorted(other._chain)[-_MOST_ADOPTED:]}
        if other.findings or other._adopted:
            lead = Sentence(f"The rest is about {other.thing}.", "derived", (other.thing,))
            self._adopted += [lead, *other.findings, *other._adopted]
        self.remedies += other.remedies

    async def state(self) -> State:
        return await self.indexed.state_at(Moment(position=self.at))

    def conclude(self, verdict: str, summary: str, *, derived: bool = False) -> None:
        self.verdict, self.summary, self.derived = verdict, summary, derived

    def find(self, text: str, *things: Thing) -> None:
        self.findings.append(Sentence(sentence(text), "derived", things))

    def advise(self, text: str, *things: Thing) -> None:
        self.remedies.append(Sentence(sentence(text), "derived", things))

    def having(self, *types: type[Event]) -> list[Step]:
        return [step for step in self.steps if isinstance(step.event, types)]

    def events(self, type: type[E]) -> list[tuple[Step, E]]:
        return events_in(self.steps, type)

    def last(self, *types: type[Event]) -> Step | None:
        """The newest of these that took effect."""
        return next((s for s in reversed(self.having(*types)) if not void_reason(s)), None)

    def cite(self, *steps: Step | None) -> None:
        for step in steps:
            if step and step.event:
                self._chain[step.position] = Sentence(
                    self._tell(step, step.event),
                    "logged",
                    step.event.about()[:20],
                    format_position(step.position),
                    format_time(step.time_ms),
                    step.writer,
                )

    async def cite_at(self, *positions: Position) -> list[Step]:
        steps = await self.indexed.steps_at(each for each in positions if 0 < each <= self.at)
        self.cite(*steps)
        return steps

    async def trace(self, *steps: Step | None) -> list[Step]:
        """Cite these with their causes, and the causes of those. Returns the causes."""
        self.cite(*steps)
        found: list[Step] = []
        level: Sequence[Step | None] = steps
        for _ in range(_CAUSES_DEEP):
            wanted = sorted(set(_causes(level)) - {step.position for step in found}, reverse=True)
            level = await self.cite_at(*wanted[: _MOST_CAUSES - len(found)])
            found += level
        return found

    async def finish(self, warnings: list[str]) -> Why:
        position, time_ms = await self.indexed.locate(self.at)
        return Why(
            thing=self.thing,
            position=position,
            time=format_time(time_ms),
            verdict=self.verdict,
            summary=sentence(self.summary),
            summary_source="derived" if self.derived else "logged",
            chain=[self._chain[each] for each in sorted(self._chain)],
            findings=self.findings + self._adopted,
            remedies=self.remedies,
            warnings=warnings,
        )

    def _tell(self, step: Step, event: Event) -> str:
        remarks = remarks_on(step, self.thing)
        told = [sentence(event.describe())]
        for remark in remarks[:_MOST_REMARKS]:
            lead = "that was " if isinstance(remark, Voided) else ""
            told.append(sentence(lead + describe_remark(remark)))
        if more := remarks[_MOST_REMARKS:]:
            names = [str(each.thing) for each in more if not isinstance(each, Voided)]
            told.append(sentence(f"likewise for {listed(names, 2)}"))
        return " ".join(told)


def events_in(steps: Iterable[Step], type: type[E]) -> list[tuple[Step, E]]:
    return [(s, s.event) for s in steps if isinstance(s.event, type) and not s.ignored]


def _causes(steps: Iterable[Step | None]) -> Iterable[Position]:
    for step in steps:
        for cause in step.event.causes if step and step.event else ():
            if is_position(cause):
                yield parse_position(cause)
