"""A loopback TCP proxy that slows or breaks links. It runs in threads, so any test can use it."""

import socket
import threading
import time
from contextlib import suppress

_PACKET_BYTES = 1460


class _Direction:
    """One way of the link. All connections share its rate, a packet at a time."""

    def __init__(self):
        self.bytes_per_s = None
        self.carried_bytes = 0
        self.swallowing = False
        self._free_at = 0
        self._lock = threading.Lock()

    def carry(self, size):
        with self._lock:
            self.carried_bytes += size
            if not self.bytes_per_s:
                return
            now = time.monotonic()
            # A little credit makes up for sleeping too long.
            self._free_at = due = max(self._free_at, now - 0.05) + size / self.bytes_per_s
        time.sleep(max(0, due - now))


class Proxy:
    """Forwards `port` to a loopback port until it is told to fail. `up` leads to that port."""

    def __init__(self, target_port):
        self.up, self.down = _Direction(), _Direction()
        self.connections = 0
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.1)
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._sockets = set()
        self._silenced = set()
        self._mode = "forward"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def throttle(self, bytes_per_s):
        """Carry only so much each way, or with None any amount."""
        self.up.bytes_per_s = self.down.bytes_per_s = bytes_per_s

    def cut(self):
        """Close every link, and each new one, until `heal`."""
        with self._lock:
            self._mode = "cut"
            for end in self._sockets:
                _shut(end)

    def black_hole(self):
        """Swallow all bytes and close nothing. The links that this touches never recover."""
        with self._lock:
            self._mode = "swallow"
            self._silenced |= self._sockets

    def heal(self):
        """Forward new links again."""
        self._mode = "forward"

    def close(self):
        self._mode = "closed"
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _accept(self):
        while self._mode != "closed":
            with suppress(TimeoutError):
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            ends = {client, server}
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._mode in ("cut", "closed"):
                    return
                self.connections += 1
                self._sockets |= ends
                if self._mode == "swallow":
                    self._silenced |= ends
            replies = threading.Thread(
                target=self._pump, args=(server, client, self.down), daemon=True
            )
            replies.start()
            self._pump(client, server, self.up)
            replies.join()
            with self._lock:
                self._sockets -= ends
                self._silenced -= ends

    def _pump(self, source, sink, direction):
        with suppress(OSError):
            while data := source.recv(_PACKET_BYTES if direction.bytes_per_s else 65536):
                direction.carry(len(data))
                if source not in self._silenced and not direction.swallowing:
                    sink.sendall(data)
        if source not in self._silenced:
            _shut(sink)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
