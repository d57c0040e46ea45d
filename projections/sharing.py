"""Equal values share one object, since a cluster has many pods and few kinds of pod."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import force_setattr

from wakeline.events.facts.pods import Owner, Pod, PodSpec

T = TypeVar("T")
_MOST_REMEMBERED = 20_000
_OWN_PARTS = ("claims", "ephemeral_claims")
_encode = msgspec.json.Encoder().encode


class Shared(Generic[T]):
    """A cache only: nothing may rely on equal values being the same object.

    `compact` is given each value that is new to it, and returns an equal one to keep.
    """

    def __init__(self, compact: Callable[[T], T] | None = None) -> None:
        self._by_hash: dict[int, T] = {}
        self._last: T | None = None
        self._compact = compact

    def share(self, value: T) -> T:
        last = self._last
        if last is not None and value == last:
            return last
        # The JSON itself would take more memory than the value.
        key = hash(_encode(value))
        shared = self._by_hash.get(key)
        if shared is None or shared != value:
            if len(self._by_hash) >= _MOST_REMEMBERED:
                self._by_hash.clear()
            shared = self._by_hash[key] = self._compact(value) if self._compact else value
        self._last = shared
        return shared


class _Texts(dict[str, str]):
    """Not `sys.intern`, whose strings Python 3.12 never frees."""

    def __missing__(self, text: str) -> str:
        if len(self) >= 4 * _MOST_REMEMBERED:
            self.clear()
        self[text] = text
        return text

    def compact(self, labels: dict[str, str]) -> dict[str, str]:
        return {self[key]: self[value] for key, value in labels.items()}


class _SpecParts:
    def __init__(self) -> None:
        names = [name for name in PodSpec.__struct_fields__ if name not in _OWN_PARTS]
        self._parts: list[tuple[str, Shared[Any]]] = [(name, Shared()) for name in names]

    def compact(self, spec: PodSpec) -> PodSpec:
        for name, shared in self._parts:
            # An empty dictionary is an object of its own too.
            if (part := getattr(spec, name)) or part == {}:
                force_setattr(spec, name, shared.share(part))
        return spec


class SharedPods:
    """A StatefulSet's pods each have labels and claims of their own, and all else in common."""

    def __init__(self) -> None:
        self._texts = _Texts()
        self._specs: Shared[PodSpec] = Shared(_SpecParts().compact)
        self._labels: Shared[dict[str, str]] = Shared(self._texts.compact)
        self._owners: Shared[Owner] = Shared()

    def share(self, pod: Pod) -> None:
        """Swapping a value for an equal one leaves the frozen fact as it was."""
        texts = self._texts
        force_setattr(pod, "spec", self._specs.share(pod.spec))
        force_setattr(pod, "labels", self._labels.share(pod.labels))
        force_setattr(pod, "namespace", texts[pod.namespace])
        if pod.node:
            force_setattr(pod, "node", texts[pod.node])
            force_setattr(pod, "phase", texts[pod.phase])
        if pod.owner:
            force_setattr(pod, "owner", self._owners.share(pod.owner))
            force_setattr(pod, "application", texts[pod.application])
