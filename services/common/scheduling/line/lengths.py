"""How much longer a pod is expected to run."""

from statistics import median_high

from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.line.order import Basis
from wakeline.services.common.scheduling.preemption.victim_index import will_end

_TRUSTED_SHARE = 0.9


def time_left(state: State, pod: PodState, now_ms: int) -> tuple[int, Basis] | None:
    """In milliseconds from now, or from its start if it waits. None if nothing tells."""
    fact = pod.fact
    ran_ms = max(0, now_ms - pod.bound_ms) if pod.bound_ms else 0
    if fact.spec.run_time_s:
        ends_ms = state.run_times.ends_ms(fact) if pod.node else None
        left_ms = ends_ms - now_ms if ends_ms else 1000 * fact.spec.run_time_s - ran_ms
        # A declared time is a limit, and some users' jobs end long before theirs.
        usual_ms = [10 * fact.spec.run_time_s * n for n in state.run_history.percents_used(fact)]
        longer = [ms - ran_ms for ms in usual_ms if ms > ran_ms]
        if longer and median_high(longer) < _TRUSTED_SHARE * left_ms:
            return median_high(longer), Basis.HISTORY
        if left_ms > 0:
            return left_ms, Basis.DECLARED
    histories = state.run_history.like(fact) if will_end(fact) else []
    for samples in histories:
        # Only jobs that ran as long as this one has say anything about its end.
        if longer := [ms for seconds in samples if (ms := 1000 * seconds) > ran_ms]:
            return median_high(longer) - ran_ms, Basis.HISTORY
    # It has outlasted all that are like it, so it is taken to be half done.
    return (ran_ms, Basis.HISTORY) if histories else None
