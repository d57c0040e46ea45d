"""Wall time and randomness, behind one object so that a simulation can replace them.

Delays and deadlines use the event loop's own clock, which a simulation replaces with the loop.
"""

import random
import time


class Clock:
    def __init__(self, chance: random.Random | None = None) -> None:
        self.chance = chance or random.SystemRandom()

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def new_id(self) -> str:
        return f"{self.chance.getrandbits(64):016x}"
