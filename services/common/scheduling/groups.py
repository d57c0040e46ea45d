"""Dictionaries of dictionaries that keep no empty group, so that memory stays flat."""

from typing import TypeVar

G = TypeVar("G")
K = TypeVar("K")
V = TypeVar("V")


def add_to_group(groups: dict[G, dict[K, V]], group: G, key: K, value: V) -> None:
    groups.setdefault(group, {})[key] = value


def remove_from_group(groups: dict[G, dict[K, V]], group: G, key: K) -> None:
    if members := groups.get(group):
        members.pop(key, None)
        if not members:
            del groups[group]
