"""The one lifecycle of suspension, for a group and for a whole set alike."""

from collections.abc import Callable, Mapping

from wakeline.events.facts.workers import WHOLE_SET, Phase, WorkerSet

# (phase, suspension is asked for, no pod is left and no create is in flight) -> the next phase.
# The latch is that Suspending leads only to Suspended, whatever the spec says by then.
LIFECYCLE: dict[tuple[Phase, bool, bool], Phase] = {
    ("Active", False, False): "Active",
    ("Active", False, True): "Active",
    ("Active", True, False): "Suspending",
    ("Active", True, True): "Suspended",
    ("Suspending", False, False): "Suspending",
    ("Suspending", False, True): "Suspended",
    ("Suspending", True, False): "Suspending",
    ("Suspending", True, True): "Suspended",
    ("Suspended", False, False): "Active",
    ("Suspended", False, True): "Active",
    ("Suspended", True, False): "Suspending",
    ("Suspended", True, True): "Suspended",
}


def next_phases(
    fact: WorkerSet, phases: Mapping[str, Phase], is_empty: Callable[[str], bool]
) -> dict[str, Phase]:
    """One step for the set and each group. No group resumes before its set has."""

    def step(name: str, asked: bool) -> Phase:
        return LIFECYCLE[phases.get(name, "Active"), asked, is_empty(name)]

    whole = step(WHOLE_SET, fact.suspend)
    groups = {each.name: step(each.name, each.suspend or whole != "Active") for each in fact.groups}
    return {WHOLE_SET: whole, **groups}
