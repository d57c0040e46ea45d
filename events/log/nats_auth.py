"""Turns log settings into nats-py's options, and a failed sign-in into words with no secret."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from wakeline.events.errors import InputError
from wakeline.events.log.settings import LogSettings

_DEFAULT_PORT = 4222
# What versions of OpenSSL make of a greeting in plain text.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


@dataclass(frozen=True)
class Server:
    """One address, free of credentials, and the credentials that go with it."""

    url: str
    credentials: dict[str, str] = field(repr=False)


def parse_servers(settings: LogSettings) -> list[Server]:
    if settings.password and not settings.user:
        raise InputError("A NATS password needs a user.")
    if settings.user and not settings.password:
        raise InputError("A NATS user needs a password.")
    parts = [part.strip() for part in settings.address.split(",")]
    try:
        return [_parse_server(part, settings) for part in parts if part]
    except ValueError:
        # The address is not repeated: in a malformed one there is no telling what is secret.
        raise InputError(
            "The log's address is not valid. Write nats://HOST:PORT or tls://HOST:PORT, with "
            "commas between several, and percent-encode any password in it."
        ) from None


def _parse_server(address: str, settings: LogSettings) -> Server:
    url = urlsplit(address)
    extras = url.path.strip("/") or url.query or url.fragment
    if url.scheme not in ("nats", "tls") or not url.hostname or extras:
        raise ValueError
    url.hostname.encode("idna")
    credentials = {}
    if settings.user and settings.password:
        credentials = {"user": settings.user, "password": settings.password}
    elif settings.token:
        credentials = {"token": settings.token}
    elif url.username and url.password is not None:
        credentials = {"user": unquote(url.username), "password": unquote(url.password)}
    elif url.username:
        credentials = {"token": unquote(url.username)}
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return Server(f"{url.scheme}://{host}:{url.port or _DEFAULT_PORT}", credentials)


def file_options(settings: LogSettings) -> dict[str, Any]:
    """The options that come from files. Each connection reads them anew, so they can rotate."""
    options: dict[str, Any] = {}
    if settings.key_file and not settings.cert_file:
        raise InputError("A NATS client key needs its certificate.")
    if settings.ca_file or settings.cert_file:
        options["tls"] = _tls_context(settings)
    if settings.credentials_file:
        path = Path(settings.credentials_file)
        try:
            text = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the credentials {path}: {error.strerror}.") from None
        if b"BEGIN NATS USER JWT" not in text or b"BEGIN USER NKEY SEED" not in text:
            raise InputError(f"{path} is no NATS credentials file: it needs a user JWT and a seed.")
        options["user_credentials"] = str(path)
    return options


def why_not_connected(error: BaseException | None, settings: LogSettings) -> str:
    if isinstance(error, InputError):
        return str(error).rstrip(".")
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Check the CA and the host"
    if settings.tls_first and getattr(error, "reason", "") in _NOT_TLS:
        return "it does not begin with TLS. Set handshake_first there, or turn TLS-first off here"
    if isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        return "it broke off the handshake. If it uses TLS, check the client certificate"
    # A server that waits for TLS says nothing, until one side or the other gives up.
    hint = "" if settings.tls_first else ". If it expects TLS first, give --nats-tls-first"
    if isinstance(error, TimeoutError):
        return f"it did not answer in time. Check the address and the network{hint}"
    if isinstance(error, OSError):
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        return f"{(reason or 'no connection').lower()}. Check the address and that it is running"
    text = str(error).lower()
    if "authorization" in text or "authentication" in text:
        return "it refused the sign-in. Check the user and password, token or credentials file"
    if "secure connection" in text:
        return "it does not offer TLS. Enable TLS there, or use nats:// with no TLS files"
    if "expecting info" in text:
        return f"it sent no greeting. Check that it is NATS{hint}"
    if "maximum" in text:
        return "it has reached its limit of connections"
    return "the handshake failed. Check that it is NATS, the sign-in and any client certificate"


def _tls_context(settings: LogSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(f"Cannot load the CA {settings.ca_file}: {_why(error)}.") from None
    if settings.cert_file:
        try:
            # With no password given, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        except OSError as error:
            raise InputError(
                f"Cannot load the certificate {settings.cert_file} with its key: {_why(error)}."
            ) from None
    return context


def _why(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return "it is not the unencrypted PEM that was expected"
    return str(error.strerror)
