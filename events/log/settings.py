"""Where a log is, and how to sign in to it."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class LogSettings:
    """`address` is a file, or comma-separated nats:// or tls:// addresses.

    With `replicas` or `max_bytes` unset, a new stream has one replica and no limit, and an
    existing one keeps what it has.
    """

    address: str = field(repr=False)  # It may hold a password.
    cluster: str = "default"
    replicas: int | None = None
    max_bytes: int | None = None
    credentials_file: str | Path | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    ca_file: str | Path | None = None
    cert_file: str | Path | None = None
    key_file: str | Path | None = None
    tls_first: bool = False
    domain: str | None = None

    @property
    def is_file(self) -> bool:
        return "://" not in self.address

    @property
    def shown_address(self) -> str:
        """The address without credentials, fit for messages."""
        if self.is_file:
            return self.address
        first, *rests = self.address.split("://")
        return "://".join([first.rpartition("@")[2], *(rest.rpartition("@")[2] for rest in rests)])
