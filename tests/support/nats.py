"""Real nats-server processes on loopback, alone or as a cluster of three."""

import json
import socket
import subprocess
import urllib.request
from pathlib import Path

from support.programs import free_port, require_program, until


class NatsServer:
    """A JetStream server that keeps its port and store across restarts. `config` is added text."""

    def __init__(self, directory, config="", name="nats"):
        self.directory = Path(directory)
        self.store = self.directory / "store"
        self.config = config
        # Added inside the `jetstream` block.
        self.jetstream = ""
        self.name = name
        self.port = free_port()
        self.monitor_port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        config = self.directory / "nats.conf"
        config.write_text(
            f'listen: "127.0.0.1:{self.port}"\nhttp: "127.0.0.1:{self.monitor_port}"\n'
            f'server_name: "{self.name}"\n'
            f'jetstream {{\nstore_dir: "{self.store}"\n{self.jetstream}\n}}\n'
            f"{self.config}\n"
        )
        with (self.directory / "nats.log").open("ab") as output:
            self.process = subprocess.Popen(
                [require_program("nats-server"), "-c", config], stdout=output, stderr=output
            )
        try:
            until("nats-server to listen", self._listens)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        """kill -9."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def jetstream_report(self):
        """The server's own view of JetStream, or {} if it gives none."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        address = f"http://127.0.0.1:{self.monitor_port}/jsz?accounts=1&streams=1&config=1"
        try:
            with direct.open(address, timeout=5) as answer:
                return json.load(answer)
        except OSError:
            return {}

    def stream(self, cluster="default"):
        """This server's report on a Wakeline cluster's stream, or {}."""
        for account in self.jetstream_report().get("account_details", []):
            for stream in account.get("stream_detail", []):
                if stream["name"] == f"wakeline-{cluster}":
                    return stream
        return {}

    def _listens(self):
        assert self.process.poll() is None, (self.directory / "nats.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class NatsCluster:
    """Three servers. `url` lists them all."""

    def __init__(self, directory, config=""):
        ports = [free_port() for _ in range(3)]
        routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
        self.servers = [
            NatsServer(
                Path(directory) / f"nats-{index}",
                f'cluster {{ name: test, listen: "127.0.0.1:{port}", routes: [{routes}] }}\n'
                + config,
                name=f"nats-{index}",
            )
            for index, port in enumerate(ports)
        ]
        self.url = ",".join(server.url for server in self.servers)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        try:
            for server in self.servers:
                server.start()
            until("the NATS cluster to elect a leader", self._has_leader)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        for server in self.servers:
            server.kill()

    def restart(self):
        self.kill()
        self.start()

    def stream_leader(self, cluster="default"):
        """The running server that leads a Wakeline cluster's stream, or None."""
        for server in self.servers:
            if server.stream(cluster).get("cluster", {}).get("leader") == server.name:
                return server
        return None

    def _has_leader(self):
        reports = [server.jetstream_report() for server in self.servers]
        return all(report.get("meta_cluster", {}).get("leader") for report in reports)


async def subscribed(client, subject):
    """A subscription that the server knows of. nats-py's first ping overtakes what is buffered."""
    subscription = await client.subscribe(subject)
    await client.flush()
    await client.flush()
    return subscription
