"""The check that every setting with a web address shares. Each words its own refusal."""

from urllib.parse import urlsplit


def is_http_address(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and is_host(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def is_host(name: str | None) -> bool:
    try:
        return bool(name and name.isprintable() and " " not in name and name.encode("idna"))
    except UnicodeError:
        return False
