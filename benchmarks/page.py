"""Frame times in Chromium while the time slider is dragged, on a log of 5,000 nodes.

The peer is the same page at rest in the same run, which is as smooth as this browser gets.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from forensics import Story
from harness import save

from support.browser import chromium, ui
from wakeline.events.log.sqlite import write_log_file

PATIENCE_MS = 3_600_000
WATCH_FRAMES = """ms => new Promise(resolve => {
  const gaps = [];
  let first, last;
  performance.clearResourceTimings();
  performance.setResourceTimingBufferSize(10000);
  const frame = now => {
    if (last) gaps.push(now - last);
    [first, last] = [first ?? now, now];
    if (now - first < ms) return requestAnimationFrame(frame);
    const answers = performance.getEntriesByType("resource").filter(e => /overview/.test(e.name));
    resolve({gaps, answers: answers.map(each => each.duration)});
  };
  requestAnimationFrame(frame);
})"""


def measure(page, seconds, act):
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu_s():
        """Of the page's main thread. Other work on the machine does not add to it."""
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    watching = page.evaluate_handle(f"ms => ({{done: ({WATCH_FRAMES})(ms)}})", seconds * 1000)
    began, cpu_before_s = time.monotonic(), cpu_s()
    while (share := (time.monotonic() - began) / seconds) < 1:
        act(share)
    seen = watching.evaluate("watching => watching.done")
    gaps = sorted(seen["gaps"])
    return {
        "frames": len(gaps),
        "median_ms": round(statistics.median(gaps), 1),
        "p95_ms": round(gaps[int(len(gaps) * 0.95)], 1),
        "worst_ms": round(gaps[-1], 1),
        "cpu_per_frame_ms": round((cpu_s() - cpu_before_s) * 1000 / len(gaps), 1),
        "states_shown": len(seen["answers"]),
        "answer_median_ms": round(statistics.median(seen["answers"])) if seen["answers"] else None,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--live-pods", type=int, default=50_000)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--save", help="also write the results to this file")
    parser.add_argument("--screenshot", help="also save a picture of the page")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.db")
        story = Story(options.events, options.nodes, options.live_pods)
        asyncio.run(write_log_file(log, "0123456789abcdef", story.entries()))
        with ui(log, Path(folder)) as server, chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            began = time.monotonic()
            page.goto(server.url)
            page.wait_for_selector("canvas", timeout=PATIENCE_MS)
            results = {"first_view_s": round(time.monotonic() - began, 1)}
            results["at rest"] = measure(page, 2, lambda _: page.wait_for_timeout(100))
            box = page.get_by_role("slider").bounding_box()

            def drag(share):
                page.mouse.move(box["x"] + box["width"] * (0.95 - 0.9 * share), box["y"] + 80)

            drag(0)
            page.mouse.down()
            results["scrubbing"] = measure(page, options.seconds, drag)
            page.mouse.up()
            if options.screenshot:
                page.screenshot(path=options.screenshot)
    print(f"{options.nodes:,} nodes, {story.events:,} events")
    for name, figures in results.items():
        print(f"{name}: {figures}")
    save(options.save, results)


if __name__ == "__main__":
    main()
