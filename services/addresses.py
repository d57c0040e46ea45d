"""The check that every setting with a web address shares. Each words its own refusal."""

from urllib.parse import urlsplit


def is_http_address(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
