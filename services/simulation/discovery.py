"""Rules, workloads and demo scenarios are added by adding a module to their package."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

Base = TypeVar("Base")


def subclasses_in(package: str, base: type[Base]) -> dict[str, type[Base]]:
    """The public subclasses that the package's modules define, in order of their names."""
    found = {
        name: value
        for module in modules_in(package).values()
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base)
        if value.__module__ == module.__name__ and not name.startswith("_")
    }
    return dict(sorted(found.items()))


def modules_in(package: str) -> dict[str, ModuleType]:
    path = importlib.import_module(package).__path__
    names = sorted(module.name for module in pkgutil.iter_modules(path))
    return {name: importlib.import_module(f"{package}.{name}") for name in names}
