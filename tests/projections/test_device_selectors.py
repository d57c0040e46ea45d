"""Selectors mean what they mean in Kubernetes, and a bad one costs little."""

import subprocess
import sys

import pytest

from support.device_objects import DRIVER, MINE, device, resource_slice
from support.scene import fact_of
from wakeline.events.types.devices import DeviceSliceObserved
from wakeline.projections.device_selectors import Selector
from wakeline.projections.state import State
from wakeline.services.common.scheduling.devices.inventory import Inventory
from wakeline.services.common.scheduling.work import Work, finish

MEMORY = f"device.capacity['{DRIVER}'].memory"
H100 = device(
    "h100",
    "80Gi",
    product="NVIDIA H100",
    cores=132,
    ecc=True,
    note="",
    firmware={"version": "1.10.0-rc.2+build5"},
    **{"pci.example.com/root": "0000:17"},
)


def verdict(expression, *devices):
    state = State()
    state.apply([DeviceSliceObserved(fact_of(resource_slice("n", list(devices or [H100]))))], 1)
    inventory = Inventory(state.devices, Work())
    finish(inventory.catch_up())
    passing, failing = inventory.select((expression,))
    return inventory.error_on(0, (expression,))[1] if failing.any() else passing.tolist()


@pytest.mark.parametrize(
    "expression",
    [
        f"{MINE}.product.startsWith('NVIDIA') && {MINE}.cores > 100 && {MINE}.ecc",
        f"{MINE}.note == ''",
        f"{MINE}.product.replace(' ', '-').replace('H', 'h') == 'NVIDIA-h100'",
        "device.attributes['pci.example.com'].root == '0000:17'",
        "device.attributes['other.example.com'].size() == 0",
        "!has(device.attributes['other.example.com'].root)",
        f"'{DRIVER}' in device.attributes && !('other.example.com' in device.attributes)",
        "!('other.example.com' in device.attributes) || device.attributes['other.example.com'].a",
        f"{MINE}.?missing.orValue(7) == 7",
        f"'cores' in {MINE} && size({MINE}) == 5",
        f"{MINE}['co' + 'res'] == 132",
        f"{MINE}.exists(name, {MINE}[name] == 132)",
        f"cel.bind(d, {MINE}, d.cores in [132, 144])",
        f"{MEMORY} == quantity('81920Mi')",
        f"{MEMORY}.sub(quantity('81Gi')).sign() == -1",
        f"{MEMORY}.add(1).asInteger() == 85899345921",
        "!quantity('1500m').isInteger() && quantity('-1.5').asApproximateFloat() == -1.5",
        f"{MINE}.firmware.isGreaterThan(semver('1.9.0'))",
        f"{MINE}.firmware.isLessThan(semver('1.10.0'))",
        f"{MINE}.firmware.compareTo(semver('1.10.0-rc.11')) == -1",
        "semver('v8.01', true) == semver('8.1.0') && !isSemver('8.1', false)",
        f"{MINE}.firmware.minor() == 10 && isSemver('1.2.3') && !isQuantity('x')",
    ],
)
def test_what_a_selector_can_say(expression):
    assert (verdict(expression), verdict(f"!({expression})")) == ([True], [False])


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (f"{MINE}.missing == 1", "missing"),
        (f"{MINE}.cores", "neither true nor false"),
        ("device.driver ==", "yntax"),
        (f"{MEMORY}.isLessThan(quantity('lots'))", "lots"),
        (f"{MEMORY}.isLessThan(semver('1.0.0'))", "quantity"),
        ("sets.contains([1], [1])", "undeclared"),
        (f"{list(range(99))}.all(a, " * 4 + "true" + ")" * 4, "budget"),
        ("(" * 3000 + "true" + ")" * 3000, "recursion"),
        (
            "cel.bind(s, 'abc', " + "cel.bind(s, s+s+s+s+s+s, " * 9 + "s == ''" + ")" * 10,
            "too large",
        ),
        ("'abc'" + ".replace('', 'abcdefghij')" * 9 + " == ''", "too large"),
    ],
    ids=range(10),
)
def test_a_broken_selector_gives_its_cause(expression, cause):
    assert cause in verdict(expression)


def test_devices_that_differ_only_in_what_it_never_names_are_evaluated_once(monkeypatch):
    asked, answer = [], Selector.answer
    monkeypatch.setattr(Selector, "answer", lambda *given: asked.append(1) or answer(*given))
    devices = [device(f"d{n}", uuid=f"GPU-{n}", big=n < 2) for n in range(128)]
    assert (sum(verdict(f"{MINE}.big", *devices)), len(asked)) == (2, 2)
    assert sum(verdict(f"{MINE}.uuid == 'GPU-7'", *devices)) == 1
    assert sum(verdict(f"['GPU-7', 'GPU-9'].exists(id, {MINE}.uuid == id)", *devices)) == 2
    asked.clear()
    assert "too costly" in verdict(f"{MINE}.all(n, {MINE}.uuid != '')", *devices)
    assert not asked


def test_the_library_is_not_imported_until_a_selector_is_evaluated():
    code = "import sys, wakeline.services.scheduler.service; exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
