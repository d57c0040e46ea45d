"""Chooses the backend that an address names, and imports no other."""

from pathlib import Path

from wakeline.events.errors import InputError
from wakeline.events.log.interface import Log
from wakeline.events.log.rules import check_cluster, check_domain
from wakeline.events.log.settings import LogSettings

__all__ = ["LogSettings", "open_log"]


async def open_log(settings: LogSettings, *, writable: bool, retrying: bool = False) -> Log:
    """Open a log, which the caller must close.

    A writable log opens even while its server is down. A read-only one is never created or
    changed, and must be there, unless it is on NATS and the caller is `retrying`.
    """
    check_cluster(settings.cluster)
    if settings.domain:
        check_domain(settings.domain)
    if not settings.address.strip():
        raise InputError("The log's address is empty. Give a file or a nats:// address.")
    if settings.replicas is not None and not 1 <= settings.replicas <= 5:
        raise InputError(f"A log can have 1 to 5 replicas, not {settings.replicas}.")
    if settings.max_bytes is not None and not 0 < settings.max_bytes < 2**63:
        raise InputError(f"A log cannot be limited to {settings.max_bytes} bytes.")
    if settings.is_file:
        from wakeline.events.log.sqlite import SqliteLog

        return await SqliteLog.open(
            Path(settings.address),
            cluster=settings.cluster,
            writable=writable,
            max_bytes=settings.max_bytes,
        )
    from wakeline.events.log.jetstream import JetStreamLog

    if retrying:
        return JetStreamLog(settings, writable)
    return await JetStreamLog.open(settings, writable=writable)
