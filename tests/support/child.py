"""A child process whose output is kept, so that a failure can show it."""

import signal
import subprocess
from pathlib import Path


class Child:
    def __init__(self, command, output_path, env=None):
        self.command = [str(word) for word in command]
        self.output_path = Path(output_path)
        self.env = env
        self.process = None
        self.start()

    def start(self):
        """Start it, or start it again with the same arguments after it has ended."""
        assert self.process is None or not self.running, "it is still running"
        with self.output_path.open("ab") as output:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=self.env
            )

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process.poll() is None

    def output(self):
        return self.output_path.read_text(errors="replace")

    def tail(self, lines=40):
        return "\n".join(self.output().splitlines()[-lines:])

    def check_running(self):
        assert self.running, (
            f"{self.output_path.stem} ended with status {self.process.returncode}:\n{self.tail()}"
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def terminate(self, seconds=30):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(seconds)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
