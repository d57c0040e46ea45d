"""Prints each application, and each bind of a pod, with the application always first.

python examples/subscriber.py nats://127.0.0.1:4222
python examples/subscriber.py incident.db --no-follow
"""

import argparse
import asyncio
import contextlib

import wakeline
from wakeline.events.types.cluster import ApplicationDeclared, PodBound


async def main(address: str, after: str | None, follow: bool) -> None:
    async with wakeline.connect(address) as log:
        wanted = log.events(
            ApplicationDeclared, PodBound, after=after, order="causal", follow=follow
        )
        async for delivery in wanted:
            match delivery.event:
                case ApplicationDeclared(application=application):
                    print(delivery.position, f"application {application.name!r}", flush=True)
                case PodBound(name=name, node=node):
                    print(delivery.position, f"pod {name!r} on {node!r}", flush=True)
            # A real service would now store delivery.resume_after, and pass it as `after`.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", help="A nats:// address, or a log file.")
    parser.add_argument("--after", help="Start just after this position.")
    parser.add_argument("--follow", action=argparse.BooleanOptionalAction, default=True)
    asked = parser.parse_args()
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(main(asked.log, asked.after, asked.follow))
    except wakeline.WakelineError as fault:
        raise SystemExit(fault) from None
