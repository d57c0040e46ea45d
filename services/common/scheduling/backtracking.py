"""A search for an arrangement of unlike members, when taking them one after another has failed."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.services.common.scheduling.fitting import Fitting, demand_of
from wakeline.services.common.scheduling.nodes.grid import Mask
from wakeline.services.common.scheduling.transaction import Checkpoint
from wakeline.services.common.scheduling.work import Search

_MOST_BACKTRACKS = 256
_MOST_SHAPES = 16


@dataclass(slots=True)
class _Choice:
    """One member, the rows left to try for it, and those that like members need not try again."""

    shape: Hashable
    pod: Pod
    rows: list[int]
    checkpoint: Checkpoint
    tried: list[int]


def arrange(fitting: Fitting) -> Search[list[tuple[Pod, str]] | None]:
    """The member with the fewest nodes goes first, on the tightest. On success all stay assumed."""
    transaction, work, names = (
        fitting.core.transaction,
        fitting.core.work,
        fitting.placer.snapshot.grid.names,
    )
    left: dict[Hashable, list[Pod]] = {}
    for pod in reversed(fitting.workload.pods):
        left.setdefault(fitting.placer.shape_of(pod), []).append(pod)
    if len(left) > _MOST_SHAPES:
        return None
    start, path, backtracks = transaction.checkpoint(), list[_Choice](), 0
    while any(left.values()):
        if choice := _next_choice(fitting, left, path):
            path.append(choice)
        else:
            while path and not path[-1].rows:
                left[path[-1].shape].append(path.pop().pod)
            backtracks += 1
            if not path or backtracks > _MOST_BACKTRACKS:
                yield from transaction.unwind(start, work)
                return None
            yield from transaction.unwind(path[-1].checkpoint, work)
        path[-1].tried.append(path[-1].rows.pop())
        transaction.assume(path[-1].pod, names[path[-1].tried[-1]])
        if work.ends_step(2 * len(left) + len(path) / 200):
            yield
    return [(each.pod, names[each.tried[-1]]) for each in path]


def _next_choice(
    fitting: Fitting, left: dict[Hashable, list[Pod]], path: list[_Choice]
) -> _Choice | None:
    options: list[tuple[int, Hashable, Mask]] = []
    for shape, pods in reversed(left.items()):
        if pods:
            fits = _fitting_nodes(fitting, pods[-1])
            for each in path:
                if each.shape == shape and len(each.tried) > 1:
                    fits[each.tried[:-1]] = False
            room = fitting.places(demand_of(fitting.placer, pods[-1]), None)
            if room.sum() < len(pods):
                return None
            # One with no node now may yet get one, by its affinity to another member.
            if count := int(np.count_nonzero(fits)):
                options.append((count, shape, fits))
            elif not fitting.placer.applying_to(pods[-1]):
                return None
    if not options:
        return None
    _, shape, fits = min(options, key=lambda each: each[0])
    pod, rows = left[shape].pop(), np.flatnonzero(fits)
    room = fitting.places(demand_of(fitting.placer, pod), None)[rows]
    tightest_last = rows[np.argsort(room, kind="stable")][:_MOST_BACKTRACKS][::-1].tolist()
    return _Choice(shape, pod, tightest_last, fitting.core.transaction.checkpoint(), [])


def _fitting_nodes(fitting: Fitting, pod: Pod) -> Mask:
    fits = fitting.placer.snapshot.grid.everywhere(not fitting.placer.pre_filter(pod))
    for refused in fitting.refusals(pod).values():
        fits &= ~refused
    return fits
