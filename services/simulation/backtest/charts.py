"""Line charts as inline SVG, so that a report needs no script and no network."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from wakeline.services.simulation.backtest.figures import Load

POINTS = 168
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 190, 52, 22, 10, 24
_TIME_STEPS_S = (1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400)


@dataclass(frozen=True)
class Axis:
    """It runs from 0 to `top`."""

    top: float
    step: float
    label: Callable[[float], str]

    def ticks(self) -> list[float]:
        return [n * self.step for n in range(int(self.top / self.step + 1e-9) + 1)]


def round_step(top: float, *, of_time: bool = False) -> float:
    """One that divides `top` into four parts or fewer."""
    least = max(top / 4, 1)
    if of_time and least <= _TIME_STEPS_S[-1]:
        return next(step for step in _TIME_STEPS_S if step >= least)
    unit = _TIME_STEPS_S[-1] if of_time else 1
    power: int = unit * 10 ** math.floor(math.log10(least / unit))
    return next(n * power for n in (1, 2, 5, 10) if n * power >= least)


def value_axis(most: float, label: Callable[[float], str], *, of_time: bool = False) -> Axis:
    step = round_step(most, of_time=of_time)
    return Axis(step * max(1, math.ceil(most / step - 1e-9)), step, label)


def averages(loads: Iterable[Load], start_ms: int, end_ms: int) -> list[float]:
    """How much is held, on average, in each of POINTS equal parts of the time."""
    length = max(1, end_ms - start_ms)
    found = np.array([(a - start_ms, b - start_ms, held) for a, b, held in loads], float)
    starts, ends, held = found.reshape(-1, 3).T
    times = np.concatenate(([0, length], starts, ends)).clip(0, length)
    order = np.argsort(times, kind="stable")
    times, levels = times[order], np.concatenate(([0, 0], held, -held))[order].cumsum()
    areas = np.concatenate(([0], (levels[:-1] * np.diff(times)).cumsum()))
    edges = np.interp(np.linspace(0, length, POINTS + 1), times, areas)
    return [float(each) for each in np.diff(edges) * POINTS / length]


def chart(title: str, lines: dict[str, Sequence[float]], x: Axis, y: Axis) -> str:
    """Each line is named by its CSS class, and its values are spread evenly along `x`."""
    width, height = _WIDTH - _LEFT - _RIGHT, _HEIGHT - _TOP - _BOTTOM
    parts = []
    for tick in y.ticks():
        at = _TOP + height * (1 - tick / y.top)
        parts.append(f'<path class="grid" d="M{_LEFT} {at:.1f}h{width}"/>')
        parts.append(_text(_LEFT - 6, at + 4, "end", y.label(tick)))
    for tick in x.ticks():
        parts.append(_text(_LEFT + width * tick / x.top, _HEIGHT - 6, "middle", x.label(tick)))
    for name, values in lines.items():
        points = " ".join(
            f"{_LEFT + width * n / (len(values) - 1):.1f},{_TOP + height * (1 - value / y.top):.1f}"
            for n, value in enumerate(values)
        )
        parts.append(f'<polyline class="{name}" points="{points}"/>')
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
