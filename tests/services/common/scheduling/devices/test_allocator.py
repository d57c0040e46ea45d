"""The search finds devices whenever trying every choice would, and gives up in bounded work."""

import itertools
import random

import pytest

from wakeline.events.facts.devices import ALL_DEVICES, Alternative, AttributeMatch, ClaimSpec
from wakeline.services.common.scheduling.devices.allocator import Allocator, Option, SearchTooLong


def is_valid(chosen, claims, options, numa):
    """`chosen` has a claim's index, an alternative and its devices for each request."""
    used = [device for _, _, devices in chosen for device in devices]
    for index, claim in enumerate(claims):
        for match in claim.matches:
            covered = (ds for i, way, ds in chosen if i == index and match.covers(way.name))
            values = {numa[device] for devices in covered for device in devices}
            if len(values) > 1 or None in values:
                return False
    return len(set(used)) == len(used) and all(
        devices and set(devices) <= set(options[way].free) for _, way, devices in chosen
    )


def test_it_agrees_with_trying_every_choice():
    solved = 0
    for seed in range(400):
        chance, options, claims = random.Random(seed), {}, []
        numa = [chance.choice(["0", "0", "1", "1", None]) for _ in range(7)]
        free = [device for device in range(7) if chance.random() < 0.9]
        for index in range(chance.randint(1, 2)):
            wanted = []
            for name in (f"r{index}{n}" for n in range(chance.randint(1, 2))):
                counts = chance.choices([1, 1, 2, 3, ALL_DEVICES], k=chance.randint(1, 2))
                ways = [Alternative(f"{name}/{n}", "", count=c) for n, c in enumerate(counts)]
                for way in ways:
                    matching = [device for device in range(7) if chance.random() < 0.6]
                    options[way] = Option(way, matching, [d for d in matching if d in free])
                wanted.append(tuple(ways))
            among = chance.choice([None, (), (f"r{index}0",), (f"r{index}0/1", f"r{index}1")])
            claims.append(
                ClaimSpec(tuple(wanted), () if among is None else (AttributeMatch("", among),))
            )
        choices = [
            [
                (index, way, devices)
                for way in ways
                for matching in [options[way].matching]
                for devices in itertools.combinations(matching, max(way.count, 0) or len(matching))
            ]
            for index, claim in enumerate(claims)
            for ways in claim.wanted
        ]
        possible = any(is_valid(e, claims, options, numa) for e in itertools.product(*choices))
        picks = Allocator(claims, options.get, lambda device, _, numa=numa: numa[device]).solve()
        assert (picks is not None) == possible, seed
        if picks:
            solved += 1
            chosen = [(each.claim, each.alternative, each.devices) for each in picks]
            assert is_valid(chosen, claims, options, numa), seed
            assert all(each in its for each, its in zip(chosen, choices, strict=True)), seed
    assert 100 < solved < 350


def search(devices_of, counts):
    ways = [Alternative(str(n), "", count=count) for n, count in enumerate(counts)]
    claims = [ClaimSpec(((way,),)) for way in ways]

    def option(way):
        return Option(way, devices_of(int(way.name)), devices_of(int(way.name)))

    return Allocator(claims, option, lambda *_: None).solve()


def test_like_devices_are_not_tried_in_every_order():
    assert search(lambda _: range(63), [32, 32]) is None


def test_a_search_that_would_not_end_gives_up():
    with pytest.raises(SearchTooLong):
        search(lambda n: [device for device in range(20) if device != n], [1] * 21)
