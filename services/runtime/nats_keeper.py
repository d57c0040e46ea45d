"""Runs a private nats-server for as long as any process uses it.

`local_nats` runs this file as a script, so it imports only the standard library. Each user holds
a shared lock on one file, and the system drops a lock however its holder ends. So getting that
lock exclusively means that all users have gone, and keeps new ones out until the server is down.
"""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import threading

_STOP_SECONDS = 10
_PR_SET_PDEATHSIG = 1


def _die_with_keeper() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def keep(users_lock: str, store_lock_descriptor: int, command: list[str]) -> None:
    # The server inherits the store's lock, so that it stays held even if this process is killed.
    server = subprocess.Popen(
        command, pass_fds=[store_lock_descriptor], preexec_fn=_die_with_keeper
    )

    def stop_when_unused() -> None:
        fcntl.flock(os.open(users_lock, os.O_RDWR), fcntl.LOCK_EX)
        server.terminate()
        threading.Event().wait(_STOP_SECONDS)
        server.kill()

    threading.Thread(target=stop_when_unused, daemon=True).start()
    server.wait()


if __name__ == "__main__":
    keep(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
