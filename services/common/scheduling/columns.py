"""Growing NumPy tables, so that a question about thousands of things is one operation."""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

K = TypeVar("K", bound=Hashable)
# Every size is a multiple of it.
_FIRST_SIZE = 16


class Columns:
    """Rows are handed out and taken back. A row that is not in use is zero in every column."""

    def __init__(self, **types: DTypeLike) -> None:
        self.size = _FIRST_SIZE
        self._arrays = {name: np.zeros(self.size, each) for name, each in types.items()}
        self._unused = list(reversed(range(self.size)))

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Valid until the next `add`. An unknown name makes a column of floats."""
        try:
            return self._arrays[name]
        except KeyError:
            return self._arrays.setdefault(name, np.zeros(self.size))

    def read(self, name: str) -> NDArray[Any]:
        """Zeros for an unknown name, of which no column is kept."""
        return self._arrays[name] if name in self._arrays else np.zeros(self.size)

    def add(self) -> int:
        if not self._unused:
            # By a quarter, since every question costs as much as the columns are long.
            more = _FIRST_SIZE * (1 + self.size // (4 * _FIRST_SIZE))
            self._unused = list(reversed(range(self.size, self.size + more)))
            self.size += more
            for name, array in self._arrays.items():
                self._arrays[name] = np.concatenate((array, np.zeros(more, array.dtype)))
        return self._unused.pop()

    def remove(self, row: int) -> None:
        for array in self._arrays.values():
            array[row] = 0
        self._unused.append(row)


class Numbering(Generic[K]):
    """Small numbers for values that rows share. Zero stands for none, and is never taken."""

    def __init__(self) -> None:
        self.values: dict[int, K] = {}
        self.numbers: dict[K, int] = {}
        self._uses = [0]
        self._unused: list[int] = []

    @property
    def size(self) -> int:
        """How long an array must be, to have a place for every number."""
        return len(self._uses)

    def take(self, value: K, uses: int = 1) -> int:
        number = self.numbers.get(value)
        if number is None:
            if not self._unused:
                self._unused.append(len(self._uses))
                self._uses.append(0)
            number = self.numbers[value] = self._unused.pop()
            self.values[number] = value
            self._added(number, value)
        self._uses[number] += uses
        return number

    def give_back(self, number: int, uses: int = 1) -> None:
        if number:
            self._uses[number] -= uses
            if not self._uses[number]:
                value = self.values.pop(number)
                del self.numbers[value]
                self._unused.append(number)
                self._removed(number, value)

    def _added(self, number: int, value: K) -> None:
        """For a subclass that keeps an index."""

    def _removed(self, number: int, value: K) -> None:
        """For a subclass that keeps an index."""
