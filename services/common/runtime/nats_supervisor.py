"""Runs a private nats-server for as long as any process uses it, and kills it if it hangs.

`local_nats` runs this file as a script, so it imports only the standard library. Each user holds
a shared lock on one file, and the system drops a lock however its holder ends. So getting that
lock exclusively means that all users have gone, and keeps new ones out until the server is down.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

# It holds HOST:PORT:USER:PASSWORD, since any user of the machine can read a command line.
AUTH_VARIABLE = "WAKELINE_NATS_SUPERVISOR_AUTH"

_STOP_SECONDS = 10
_BETWEEN_PROBES_SECONDS = 1
_PROBE_SECONDS = 5
# A count and not a time, so that a machine that wakes from sleep keeps its server.
_PROBES_MISSED_WHEN_HUNG = 3
_PR_SET_PDEATHSIG = 1


def supervise(users_lock: str, store_lock_descriptor: int, command: list[str], auth: str) -> None:
    # The server inherits the store's lock, so that it stays held even if this process is killed.
    server = subprocess.Popen(
        command, pass_fds=[store_lock_descriptor], preexec_fn=_die_with_supervisor
    )

    def stop_when_unused() -> None:
        fcntl.flock(os.open(users_lock, os.O_RDWR), fcntl.LOCK_EX)
        server.terminate()
        time.sleep(_STOP_SECONDS)
        server.kill()

    def kill_when_hung() -> None:
        _wait_until_hung(auth)
        with suppress(OSError):  # The usual cause is a full disk, which has no room for this.
            os.write(sys.stderr.fileno(), b"JetStream does not answer. Killing the server.\n")
        server.kill()

    for duty in (stop_when_unused, kill_when_hung):
        threading.Thread(target=duty, daemon=True).start()
    server.wait()


def _die_with_supervisor() -> None:
    if sys.platform == "linux":
        # Not SIGTERM, which a hung server never acts on.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _wait_until_hung(auth: str) -> None:
    missed = 0
    while missed < _PROBES_MISSED_WHEN_HUNG:
        time.sleep(_BETWEEN_PROBES_SECONDS)
        try:
            missed = 0 if _jetstream_answers(auth) else missed + 1
        except ConnectionRefusedError:
            pass  # It is still checking its store, and a restart would only begin that again.
        except OSError:
            missed += 1


def _jetstream_answers(auth: str) -> bool:
    """A server that hangs on a full disk still answers pings and its own health check."""
    host, port, user, password = auth.split(":")
    greeting = json.dumps({"user": user, "pass": password, "verbose": False})
    request = f"CONNECT {greeting}\r\nSUB supervisor 1\r\nPUB $JS.API.INFO supervisor 0\r\n\r\n"
    with socket.create_connection((host, int(port)), _PROBE_SECONDS) as link:
        link.sendall(request.encode())
        with link.makefile("rb") as lines:
            for line in lines:
                if line.startswith(b"MSG"):
                    return b'"error"' not in lines.readline()
    return False


if __name__ == "__main__":
    supervise(sys.argv[1], int(sys.argv[2]), sys.argv[3:], os.environ.pop(AUTH_VARIABLE))
