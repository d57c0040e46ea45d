"""From creating a pod to seeing its bind, while a plain NATS client publishes at several rates."""

import argparse
import json
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

from harness import BindTimes, ControlPlane, Wakeline, create, node, pod, save

from wakeline.events.published import MAX_PUBLISHED_BYTES, MOST_EVENTS_PER_S

WARM_UP_PODS = 50
BURST_EVENTS = 100_000
# Events a second, and the size of each. None is one burst, as fast as the server takes it.
FLOODS = [
    (0, 0),
    (MOST_EVENTS_PER_S, 300),
    (MOST_EVENTS_PER_S, MAX_PUBLISHED_BYTES),
    (10 * MOST_EVENTS_PER_S, 300),
    (100 * MOST_EVENTS_PER_S, 300),
    (0, 0),
    (None, 300),
]


def frame(number, size_bytes):
    event = {"specversion": "1.0", "type": "gpu.checked", "source": "bench", "subject": "node/n0"}
    head = json.dumps(event | {"id": str(number), "data": ""})[:-2].encode()
    message = head.ljust(size_bytes - 2, b"x") + b'"}'
    return b"PUB wakeline.default.log.app-bench %d\r\n%b\r\n" % (len(message), message)


def flood(port, rate, size_bytes, seconds, first_id, started):
    """It waits for no ack, and speaks the protocol itself to leave the cores to the others."""
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as answers:
        link.sendall(b'CONNECT {"verbose":false}\r\n')
        started.set()
        began, sent = time.monotonic(), 0
        while (spent_s := time.monotonic() - began) < seconds:
            due = min(sent + 500, BURST_EVENTS) if rate is None else int(spent_s * rate)
            link.sendall(b"".join(frame(first_id + n, size_bytes) for n in range(sent, due)))
            sent = due
            time.sleep(0.002)
        link.sendall(b"PING\r\n")
        while answers.readline() not in (b"PONG\r\n", b""):
            pass


def measure(plane, wakeline, binds, asked, phase):
    (rate, size_bytes), sent = FLOODS[phase], {}

    def submit(name):
        sent[name] = time.monotonic()
        plane.request("POST", "/api/v1/namespaces/default/pods", pod(name))

    spawn = get_context("spawn")
    started, bound = spawn.Event(), len(binds.by_name)
    arguments = (wakeline.nats.port, rate, size_bytes, asked.seconds, phase * 10**9, started)
    publisher = spawn.Process(target=flood, args=arguments)
    before = wakeline.nats.stream()["state"]["last_seq"]
    publisher.start()
    started.wait()
    with ThreadPoolExecutor(4) as pool:
        began = time.monotonic()
        for number in range(asked.rate * asked.seconds):
            time.sleep(max(0, began + number / asked.rate - time.monotonic()))
            pool.submit(submit, f"p{phase}-{number}")
    publisher.join()
    binds.wait_for(bound + len(sent))
    cuts = statistics.quantiles([(binds.by_name[n] - at) * 1000 for n, at in sent.items()], n=100)
    stored = wakeline.nats.stream()["state"]["last_seq"] - before
    return {
        "events_per_s": rate,
        "event_bytes": size_bytes,
        "messages_stored_per_s": stored / asked.seconds,
        "median_ms": cuts[49],
        "p95_ms": cuts[94],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--rate", type=int, default=50, help="Pods a second.")
    parser.add_argument("--seconds", type=int, default=3, help="For each flood.")
    parser.add_argument("--save", help="Write the results to this JSON file.")
    asked = parser.parse_args()
    results = []
    with ControlPlane() as plane, Wakeline(plane) as wakeline, BindTimes(plane) as binds:
        create(plane, [node(f"n{n}", 32, "128Gi") for n in range(asked.nodes)])
        wakeline.start()
        create(plane, [pod(f"warm-{number}") for number in range(WARM_UP_PODS)])
        binds.wait_for(WARM_UP_PODS)
        for phase, (rate, size_bytes) in enumerate(FLOODS):
            results.append(result := measure(plane, wakeline, binds, asked, phase))
            pace = f"{BURST_EVENTS:,} at once" if rate is None else f"{rate:,} a second"
            print(
                f"{pace}, of {size_bytes:,} bytes "
                f"({result['messages_stored_per_s']:,.0f} messages/s stored in all): "
                f"median {result['median_ms']:,.1f} ms, 95th percentile {result['p95_ms']:,.1f} ms",
                flush=True,
            )
        wakeline.services.check_running()
        for flags in ((), ("--id", "once")):
            began = time.monotonic()
            position = wakeline.services.ask("publish", "a.b", "--source", "ci", *flags)["position"]
            took_s = time.monotonic() - began
            print(f"{' '.join(['wakeline publish', *flags])}: {took_s:.1f} s, at {position}")
    save(asked.save, results)


if __name__ == "__main__":
    main()
