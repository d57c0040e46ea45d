"""Settings that suit a process of Wakeline's own, and that a library must leave to its host."""

import gc
import importlib
import os
import sys

# The state is long-lived and has few cycles, so the collector need seldom run. Still larger young
# generations would make one collection take longer than a step of the scheduler.
_COLLECTOR_THRESHOLDS = (10_000, 4, 100)


def tune_process() -> None:
    # NumPy's BLAS would start a thread for each core, which Wakeline never uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)


def import_nats_without_websockets() -> None:
    """nats-py would import aiohttp for them, which takes a third of a service's imports."""
    if "aiohttp" not in sys.modules:
        # None makes the import fail, which nats-py allows for.
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("nats")
        finally:
            del sys.modules["aiohttp"]
