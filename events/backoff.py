"""Exponential backoff, with a bound on the delay."""

import asyncio


class Backoff:
    def __init__(self, first_s: float = 0.05, longest_s: float = 2.0) -> None:
        self._first_s = self._next_s = first_s
        self._longest_s = longest_s

    def reset(self) -> None:
        self._next_s = self._first_s

    def next_delay_s(self) -> float:
        delay_s = self._next_s
        self._next_s = min(delay_s * 2, self._longest_s)
        return delay_s

    async def wait(self, at_least_s: float = 0) -> None:
        await asyncio.sleep(max(self.next_delay_s(), at_least_s))
