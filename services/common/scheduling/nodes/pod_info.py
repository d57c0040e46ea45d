"""What follows from a pod's spec and namespace alone, worked out once for all that share them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec

from wakeline.events.facts.nodes import is_accelerator
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.nodes.capacity import EXACT_BELOW
from wakeline.services.common.scheduling.nodes.ranking import NodePolicy
from wakeline.services.common.scheduling.reasons import barred

T = TypeVar("T")
encode = msgspec.json.Encoder(order="deterministic").encode


def kinds_of(pods: Iterable[Pod]) -> list[Pod]:
    """One of all those that share their spec and their labels."""
    return list({(id(pod.spec), id(pod.labels)): pod for pod in pods}.values())


def one_of_each_spec(pods: Iterable[Pod]) -> dict[int, Pod]:
    """By the spec's id. Members that are alike share one spec, and comparing specs is slow."""
    return {id(pod.spec): pod for pod in pods}


def counted_by_spec(pods: Sequence[Pod]) -> list[tuple[Pod, int]]:
    """One pod of each spec, with how many have it."""
    counts = Counter(id(pod.spec) for pod in pods)
    return [(pod, counts[key]) for key, pod in one_of_each_spec(pods).items()]


class PerSpec(Generic[T]):
    def __init__(self, prepare: Callable[[PodSpec, str], T]) -> None:
        self._prepare = prepare
        # An entry keeps its spec alive, so the id cannot pass to another object.
        self._known: Bounded[tuple[int, str], tuple[T, PodSpec, str]] = Bounded(20_000)
        self._last: tuple[T, PodSpec, str] | None = None

    def of(self, pod: Pod) -> T:
        found = self._last
        if found is None or found[1] is not pod.spec or found[2] != pod.namespace:
            spec, namespace = pod.spec, pod.namespace
            found = self._last = self._known.get((id(spec), namespace)) or self._known.keep(
                (id(spec), namespace), (self._prepare(spec, namespace), spec, namespace)
            )
        return found[0]


class PodInfo:
    __slots__ = (
        "applying",
        "barred",
        "exceeds_float_precision",
        "key",
        "packed",
        "requests",
        "shape",
    )

    def __init__(self, spec: PodSpec, namespace: str) -> None:
        self.key = encode((namespace, spec))
        # The placer's note of which constraints apply: at which revision, and with which labels.
        self.applying: tuple[int, object, list[Any]] = (-1, None, [])
        # And of its shape: with which list of those, and which watched labels.
        self.shape: tuple[object, object, Hashable] = (None, None, None)
        self.barred = barred(spec)
        self.requests = tuple(sorted(item for item in spec.requests.items() if item[1]))
        self.exceeds_float_precision = any(amount >= EXACT_BELOW for _, amount in self.requests)
        self.packed = _packing(*(name for name, _ in self.requests))


@lru_cache(maxsize=256)
def _packing(*resources: str) -> NodePolicy | None:
    """How to pack a pod by its accelerators, if it asks for any."""
    weights = {name: 1.0 for name in resources if is_accelerator(name)}
    return NodePolicy(True, weights) if weights else None
