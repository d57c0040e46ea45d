"""Wakeline's services and commands as separate processes, the way that users run them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.child import Child

WAKELINE = (sys.executable, "-m", "wakeline")


def environment(**extra):
    """Without the developer's own settings, which could point a test at a real cluster."""
    own = ("WAKELINE_", "KUBERNETES_", "OTEL_")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(own)}
    return {**kept, "KUBECONFIG": os.devnull, **extra}


def run(*arguments, stdin="", seconds=120, cwd=None, env=None):
    """Run one command to its end. The result has `returncode`, `stdout` and `stderr`."""
    return subprocess.run(
        [*WAKELINE, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=seconds,
        cwd=cwd,
        env=environment(**(env or {})),
    )


def ask(*arguments, **options):
    """The JSON that a command prints with `-o json`. The command must succeed."""
    result = run(*arguments, "-o", "json", **options)
    assert result.returncode == 0, f"wakeline {arguments} failed:\n{result.stderr}"
    return json.loads(result.stdout)


class Services:
    """Services on one log. Leaving the block kills them and prints the end of their output.

    `services["shim"]` is a `Child`, with kill, start, restart, terminate, pause and resume.
    """

    def __init__(self, directory, log, kubeconfig=None):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log = str(log)
        self.kubeconfig = kubeconfig
        self.children = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        if "PYTEST_CURRENT_TEST" in os.environ or sys.exc_info()[0]:
            for name, child in self.children.items():
                print(f"--- {name} ({child.output_path})\n{child.tail()}", file=sys.stderr)

    def __getitem__(self, name):
        return self.children[name]

    def data_dir(self, name):
        return self.directory / name

    def start(self, role, *flags, name=None, kubeconfig=None, env=None):
        """Each `name` has a data directory of its own, so a second name makes a standby."""
        name = name or role
        assert name not in self.children or not self[name].running, f"{name} is running"
        command = [*WAKELINE, role, "--log", self.log, "--data-dir", self.data_dir(name), *flags]
        kubeconfig = kubeconfig or self._account_of(role)
        if kubeconfig and role in ("shim", "controller", "up", "record"):
            command += ["--kubeconfig", kubeconfig]
        output = self.directory / f"{name}.log"
        self.children[name] = Child(command, output, environment(**(env or {})))
        return self[name]

    def _account_of(self, role):
        """The role's own service account, where the control plane has made one."""
        own = self.kubeconfig and Path(self.kubeconfig).with_name(f"{role}-account.kubeconfig")
        return own if own and own.exists() else self.kubeconfig

    def start_all(self, roles=("controller", "shim", "scheduler")):
        for role in roles:
            self.start(role)

    def check_running(self):
        for child in self.children.values():
            child.check_running()

    def stop(self):
        for child in self.children.values():
            child.kill()

    def run(self, *arguments, **options):
        return run(*arguments, "--log", self.log, "--data-dir", self.data_dir("reader"), **options)

    def ask(self, *arguments, **options):
        return ask(*arguments, "--log", self.log, "--data-dir", self.data_dir("reader"), **options)
