"""Draws the chart in the docs from saved results: chart.py RESULTS-FOLDER."""

import json
import statistics
import sys
from pathlib import Path

CHART = Path(__file__).resolve().parent.parent / "docs/images/performance.svg"
COLOURS = {"Wakeline": "#0b7285", "kube-scheduler": "#e8590c"}
LABEL_WIDTH, BAR_WIDTH, ROW = 250, 400, 20


def panels(folder):
    """Each title, with its bars: a label, who ran, and the runs."""
    binds, latency, restart = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("binds", "latency", "restart")
    )
    yield (
        "Binds a second from a cold start (more is better)",
        [
            (f"{workload}: {who}", [run["per_s"] for run in runs])
            for workload, field in binds.items()
            for who, runs in field.items()
        ],
    )
    yield (
        "Milliseconds from creating a pod to its bind, at 50 pods a second",
        [
            (f"{label}: {who}", [run[key] for run in runs])
            for label, key in (("median", "median_ms"), ("99th percentile", "p99_ms"))
            for who, runs in latency.items()
        ],
    )
    yield (
        "Seconds from a restart to the first bind, at 5,000 nodes and 150,000 pods",
        [(who, [run["first_bind_s"] for run in runs]) for who, runs in restart["restarts"].items()],
    )
    yield (
        "MiB at that size, at the most: all services and NATS together",
        [
            (who, [run["peak_mib"]["all"] for run in runs])
            for who, runs in restart["restarts"].items()
        ],
    )


def draw(folder):
    parts, y = [], 0
    for title, bars in panels(folder):
        y += 36
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        scale = BAR_WIDTH / max(max(runs) for _, runs in bars)
        y += 4
        for label, runs in bars:
            y += ROW
            middle = statistics.median(runs)
            colour = next((c for who, c in COLOURS.items() if who in label), "#868e96")
            low, high = (round(LABEL_WIDTH + scale * pick(runs)) for pick in (min, max))
            parts += [
                f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<path d="M{LABEL_WIDTH} {y - 12}h{scale * middle:.0f}v15H{LABEL_WIDTH}z" '
                f'fill="{colour}"/>',
                f'<path d="M{low} {y - 4.5}H{high}" stroke="#212529"/>',
                f'<text x="{high + 6}" y="{y}">{middle:,.{0 if middle >= 100 else 1}f}</text>',
            ]
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 70}" height="{y + 20}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    lines = [head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]
    CHART.parent.mkdir(exist_ok=True)
    CHART.write_text("\n".join(lines))


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
