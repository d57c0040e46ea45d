"""Seeded slices, classes and claims that a real API server accepts."""

from support import device_objects as objects
from support.device_objects import DRIVER, MINE
from support.objects import node
from support.random_cluster import RandomCluster

NICS = "nic.example.com"
NUMA = "bus.example.com/numa"
MEMORY = f"device.capacity['{DRIVER}'].memory"
SELECTORS = [
    f"{MINE}.model == 'big'",
    f"{MINE}.model in ['small', 'medium']",
    f"{MINE}.model.matches('^(b|m)') && {MINE}.index < 3",
    f"{MINE}.?ecc.orValue(false)",
    f"!has({MINE}.ecc)",
    f"cel.bind(d, {MINE}, d.index % 2 == 0 || d.model == 'big')",
    f"{MINE}.firmware.isGreaterThan(semver('1.9.0'))",
    f"{MINE}.firmware.major() == 1",
    f"{MEMORY}.compareTo(quantity('40Gi')) >= 0",
    f"{MEMORY} == quantity('16384Mi')",
    "'numa' in device.attributes['bus.example.com']",
    f"[0, 1].exists(n, {MINE}.index == n)",
]


class RandomDevices(RandomCluster):
    def cluster(self):
        racks = {name: self.chance.choice("ab") for name in self.node_names}
        rack = [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]
        in_rack = {"nodeSelector": {"nodeSelectorTerms": rack}}
        yield objects.device_class()
        yield objects.device_class("nic", f"device.driver == '{NICS}'")
        yield objects.resource_slice("rack", self._nics(2), driver=NICS, **in_rack)
        for name in self.node_names:
            yield node(name, labels={"rack": racks[name]})
            if self.maybe(0.3):
                yield objects.resource_slice(name, self._gpus(0, 4), generation=0)
            parts = self.chance.choice([0, 1, 1, 1, 2])
            for part in range(parts):
                devices = self._gpus(3 * part, self.chance.randint(1, 3 if parts > 1 else 5))
                yield objects.resource_slice(name, devices, parts=parts, name=f"{name}-{part}")
            if self.maybe(0.5):
                yield objects.resource_slice(name, self._nics(2), driver=NICS)

    def allocated(self, slices):
        """Claims that hold some of the devices, as another scheduler would have left them."""
        newest = [each["spec"] for each in slices if each["spec"]["pool"]["generation"]]
        for spec in (each for each in newest if "nodeName" in each and self.maybe(0.5)):
            name, taken = spec["nodeName"], self.chance.choice(spec["devices"])["name"]
            result = {"request": "gpu", "driver": spec["driver"], "pool": name, "device": taken}
            here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
            allocation = {
                "devices": {"results": [result]},
                "nodeSelector": {"nodeSelectorTerms": [here]},
            }
            consumer = {"resource": "pods", "name": "other", "uid": "other"}
            status = {"allocation": allocation, "reservedFor": [consumer]}
            yield objects.claim(f"held-{name}-{taken}") | {"status": status}

    def claim(self, name):
        """In kube-scheduler 1.34, `All` is an error for the whole pod on a node where it breaks a
        constraint. As an alternative, it takes the matches of the one before. So both are left out.
        """
        is_constrained = self.maybe(0.35)
        requests = [
            self._request(f"r{n}", 0 if is_constrained else 0.2)
            for n in range(self.chance.choice([1, 1, 2, 3]))
        ]
        among = self.chance.choice([{}, {"requests": ["r0"]}])
        attribute = self.chance.choice([NUMA, NUMA, f"{DRIVER}/model"])
        constraints = [{"matchAttribute": attribute, **among}] if is_constrained else []
        return objects.claim(name, *requests, constraints=constraints)

    def _request(self, name, share_of_all):
        if self.maybe(0.25):
            return {"name": name, "firstAvailable": [self._way(0, name=f"w{n}") for n in range(2)]}
        return {"name": name, "exactly": self._way(share_of_all)}

    def _way(self, share_of_all, **fields):
        count = self.chance.choice([1, 1, 1, 2, 3])
        fields |= {"allocationMode": "All"} if self.maybe(share_of_all) else {"count": count}
        if self.maybe(0.25):
            return objects.wanting(of="nic", **fields)
        return objects.wanting(
            *self.chance.sample(SELECTORS, self.chance.choice([0, 0, 1, 2])), **fields
        )

    def _gpus(self, first, count):
        choice = self.chance.choice
        return [
            objects.device(
                f"gpu{index}",
                choice(["16Gi", "40Gi", "80Gi"]),
                index=index,
                model=choice(["small", "medium", "big"]),
                firmware={"version": choice(["1.9.0", "1.10.0", "2.0.0-rc.1"])},
                **choice([{}, {"ecc": True}, {"ecc": False}]),
                **self._numa(),
            )
            for index in range(first, first + count)
        ]

    def _nics(self, count):
        return [objects.device(f"nic{number}", **self._numa()) for number in range(count)]

    def _numa(self):
        return self.chance.choice([{}, {NUMA: 0}, {NUMA: 0}, {NUMA: 1}, {NUMA: "0"}])
