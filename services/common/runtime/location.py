"""Finds the log that a command means, from its options and from what the data directory remembers.

DATA-DIR/clusters/NAME/log        the address last written to, or "private"
DATA-DIR/clusters/NAME/log.db     the log, if it is a file that Wakeline chose
DATA-DIR/clusters/NAME/ROLE.lock  held while a process plays that role from here
DATA-DIR/nats/                    the private server's store
DATA-DIR/demo/                    the demo's own data directory
"""

import dataclasses
import fcntl
import os
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

from wakeline.events.errors import InputError
from wakeline.events.log.interface import Log
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.log.rules import check_cluster
from wakeline.services.common.runtime.messages import announce
from wakeline.services.common.runtime.process import import_nats_without_websockets

_PRIVATE = "private"
_OWN_FILE = "log.db"
DEFAULT_DATA_DIR = Path(".wakeline")
_THE_LOG, _AUTH = "The log", "NATS sign-in"


class Flag(NamedTuple):
    """Makes a field or a parameter an option and a `WAKELINE_` variable, under its own name."""

    help: str
    panel: str | None = None
    min: float | None = None
    metavar: str | None = None


@dataclasses.dataclass(frozen=True)
class LogOptions:
    log: Annotated[
        str | None,
        Flag(
            "A file, or nats:// or tls:// addresses with commas between them. "
            "By default, the one last used with --data-dir.",
            _THE_LOG,
            metavar="LOG",
        ),
    ] = None
    data_dir: Annotated[
        Path, Flag("Where snapshots, locks and a local log are kept.", _THE_LOG)
    ] = DEFAULT_DATA_DIR
    cluster: Annotated[str, Flag("Which cluster's log, where there are several.", _THE_LOG)] = (
        "default"
    )
    nats_user: Annotated[str | None, Flag("The NATS user.", _AUTH)] = None
    nats_password: Annotated[str | None, Flag("Its password. Prefer the variable.", _AUTH)] = None
    nats_token: Annotated[str | None, Flag("A token. Prefer the variable.", _AUTH)] = None
    nats_credentials: Annotated[Path | None, Flag("A .creds file.", _AUTH)] = None
    nats_ca: Annotated[Path | None, Flag("The CA to trust.", _AUTH)] = None
    nats_cert: Annotated[Path | None, Flag("A client certificate.", _AUTH)] = None
    nats_key: Annotated[Path | None, Flag("Its private key.", _AUTH)] = None
    nats_tls_first: Annotated[bool, Flag("Start TLS before the server's greeting.", _AUTH)] = False
    nats_domain: Annotated[
        str | None, Flag("The JetStream domain that keeps the log.", _THE_LOG)
    ] = None


def index_dir(options: LogOptions) -> Path:
    return options.data_dir / "indexes"


def cluster_dir(options: LogOptions) -> Path:
    check_cluster(options.cluster)
    return options.data_dir / "clusters" / options.cluster


def saved_snapshots(options: LogOptions) -> list[Path]:
    """Those that services here have saved, newest first."""
    try:
        paths = cluster_dir(options).glob("*.snapshot")
        return sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
    except OSError:
        return []


def demo_options(data_dir: Path) -> LogOptions:
    """The demo has a data directory of its own, so that it never mixes with a real log."""
    return LogOptions(data_dir=data_dir / "demo")


def reads_demo(options: LogOptions) -> bool:
    return options.log is None and not remembered(options)


def remembered(options: LogOptions) -> str | None:
    try:
        return (cluster_dir(options) / "log").read_text().strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, UnicodeError) as fault:
        raise InputError(f"Cannot read the data directory {options.data_dir}: {fault}.") from None


@asynccontextmanager
async def log_for_reading(
    options: LogOptions, *, writable: bool = False, retrying: bool = False
) -> AsyncIterator[Log]:
    """The log that is there already. With nothing else to go by, it is the demo's.

    A `retrying` caller retries by itself, so NATS may be down or have no log yet.
    """
    if reads_demo(options):
        demo = demo_options(options.data_dir)
        if options.cluster != demo.cluster or not remembered(demo):
            raise InputError(
                f"No log is known in {options.data_dir} for the cluster {options.cluster}. "
                "Name one with --log or --data-dir, or make one with `wakeline demo`."
            )
        announce("Reading the demo's log.")
        options = demo
    choice = options.log if options.log is not None else remembered(options) or ""
    async with AsyncExitStack() as stack:
        settings = await _settings(options, choice, stack)
        log = await _open(settings, writable=False, retrying=retrying)
        if writable:
            await log.close()
            log = await _open(settings, writable=True)
        stack.push_async_callback(log.close)
        yield log


@asynccontextmanager
async def log_for_writing(
    options: LogOptions,
    *,
    may_choose: bool,
    replicas: int | None = None,
    max_bytes: int | None = None,
) -> AsyncIterator[Log]:
    """With `may_choose` and no log named, a private NATS server serves, or else a file."""
    choice = options.log if options.log is not None else remembered(options)
    if choice is None and not may_choose:
        raise InputError("Say which log the services share with --log, such as nats://HOST:4222.")
    if choice is None:
        from wakeline.services.common.runtime.local_nats import find_nats_server

        choice = _PRIVATE if find_nats_server() else _OWN_FILE
    directory = make_cluster_dir(options)
    async with AsyncExitStack() as stack:
        settings = await _settings(options, choice, stack)
        settings = dataclasses.replace(settings, replicas=replicas, max_bytes=max_bytes)
        log = await _open(settings, writable=True)
        stack.push_async_callback(log.close)
        if options.log is None:
            announce(f"The log is {_in_words(choice, settings)}.")
        else:
            file = settings.is_file
            choice = str(Path(choice).absolute()) if file else settings.shown_address
        if choice != remembered(options):
            with _own_files(options):
                draft = directory / f"log.{os.getpid()}"
                draft.touch(0o600)
                draft.write_text(choice + "\n")
                draft.replace(directory / "log")
        yield log


def make_cluster_dir(options: LogOptions) -> Path:
    directory = cluster_dir(options)
    with _own_files(options):
        # One at a time, since `parents=True` would leave the upper ones open to others.
        for level in (*reversed(directory.parents), directory):
            if not level.is_dir():
                level.mkdir(mode=0o700, exist_ok=True)
    return directory


@contextmanager
def locked_home(options: LogOptions, role: str) -> Iterator[str | None]:
    """The directory's id for this role, or None if a live process has it locked."""
    with _own_files(options):
        path = make_cluster_dir(options) / f"{role}.lock"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            home = None
        else:
            with _own_files(options):
                home = os.read(descriptor, 16).hex()
                if not home:
                    os.write(descriptor, fresh := secrets.token_bytes(8))
                    home = fresh.hex()
        yield home
    finally:
        os.close(descriptor)


async def _open(settings: LogSettings, *, writable: bool, retrying: bool = False) -> Log:
    if not settings.is_file:
        import_nats_without_websockets()
    return await open_log(settings, writable=writable, retrying=retrying)


async def _settings(options: LogOptions, choice: str, stack: AsyncExitStack) -> LogSettings:
    if options.log is None and choice == _PRIVATE:
        from wakeline.services.common.runtime.local_nats import private_nats

        server = await stack.enter_async_context(private_nats(options.data_dir))
        return LogSettings(
            server.address, options.cluster, user=server.user, password=server.password
        )
    if options.log is None and choice == _OWN_FILE:
        choice = str(cluster_dir(options) / _OWN_FILE)
    return LogSettings(
        choice,
        options.cluster,
        user=options.nats_user,
        password=options.nats_password,
        token=options.nats_token,
        credentials_file=options.nats_credentials,
        ca_file=options.nats_ca,
        cert_file=options.nats_cert,
        key_file=options.nats_key,
        tls_first=options.nats_tls_first,
        domain=options.nats_domain,
    )


def _in_words(choice: str, settings: LogSettings) -> str:
    if choice == _PRIVATE:
        return f"on a private nats-server at {settings.shown_address}"
    return f"the file {settings.address}" if settings.is_file else f"at {settings.shown_address}"


@contextmanager
def _own_files(options: LogOptions) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise InputError(
            f"Cannot write in the data directory {options.data_dir}: {fault.strerror}. "
            "Choose another with --data-dir."
        ) from None
