"""Who may read the page: which Host names it answers to, and whether it asks for a token."""

import hmac
import ipaddress
import re
from collections.abc import Iterable

from wakeline.events.errors import InputError

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
# What a browser can send in a header.
_TOKEN = re.compile(r"[!-~]{1,1000}")


class Access:
    """`listen_host` is where the server binds, and is empty for every interface."""

    def __init__(self, listen_host: str, token: str | None, more_hosts: Iterable[str] = ()) -> None:
        # A token that comes from a file often ends in a newline.
        self._token = (token or "").strip()
        if self._token and not _TOKEN.fullmatch(self._token):
            raise InputError("--token: use up to 1,000 ASCII characters, with no spaces.")
        if not self._token and not is_loopback(listen_host):
            raise InputError(
                f"Other machines can reach {listen_host or 'every interface'}, so the page needs "
                "a token there. Set WAKELINE_TOKEN or --token, or listen on 127.0.0.1."
            )
        self._names = {"localhost", listen_host.lower()}
        for text in filter(None, map(str.strip, more_hosts)):
            if (name := _name_in(text)) is None:
                raise InputError(f"--allow-host: {text[:100]!r} is not a host name.")
            self._names.add(name)

    def knows_host(self, header: str) -> bool:
        """A foreign site can point its own name at this server, but cannot pose as an address."""
        name = _name_in(header)
        return name is not None and (name in self._names or _ip_address(name) is not None)

    def admits(self, authorization: str) -> bool:
        if not self._token:
            return True
        scheme, _, given = authorization.partition(" ")
        matches = hmac.compare_digest(given.strip().encode(errors="replace"), self._token.encode())
        return matches and scheme.lower() == "bearer"


def is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _name_in(header: str) -> str | None:
    match = _HOST_HEADER.fullmatch(header.lower())
    return (match[1] or match[2].removesuffix(".") or None) if match else None


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
