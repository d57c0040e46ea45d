"""Describes a network fault in one line. Each is Unavailable, since the call may have landed."""

import logging
import os
import ssl

import aiohttp
from aiohttp.http import HttpProcessingError

from wakeline.services.common.kube.http.route import Route
from wakeline.services.common.kube.interface import Unavailable

NETWORK_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)


def unreachable(route: Route, error: Exception) -> Unavailable:
    remedy = "Check that it is running, and the address and the network."
    tls_error = error.__cause__ or error
    if isinstance(tls_error, ssl.SSLCertVerificationError):
        cause = f"its certificate is not trusted ({tls_error.verify_message.rstrip('.')})"
        remedy = "Check certificate-authority and tls-server-name in the kubeconfig."
    elif isinstance(tls_error, ssl.SSLError):
        cause = f"TLS failed ({tls_error.reason or tls_error})"
    elif isinstance(error, TimeoutError):
        cause = "it did not answer in time"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered with status {error.status}"
        remedy = "Check proxy-url in the kubeconfig, or HTTPS_PROXY."
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = _describe(error.os_error)
        if route.proxy:
            cause += " at the proxy"
    elif isinstance(error, aiohttp.InvalidURL):
        cause = "the address is not valid"
    elif isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
        cause = "the answer is not HTTP, or its headers do not end"
    else:
        cause = f"the connection broke ({_describe(error)})"
    return Unavailable(f"Cannot reach the API server at {route.address}: {cause}. {remedy}")


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    if isinstance(error, aiohttp.ClientError) or not isinstance(error, OSError):
        return "the server closed it"
    return error.strerror or str(error) or "it was closed"


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """If a call is cancelled as it connects, uvloop goes on with its TLS handshake regardless.

    It then logs a write to the socket that it closed, or a hang-up that nobody awaits.
    """
    message, error = str(record.msg), record.exc_info[1] if record.exc_info else None
    if message.startswith("Fatal error on SSL protocol"):
        return "the handler is closed" not in str(error)
    if message.startswith("Future exception was never retrieved"):
        return not isinstance(error, ConnectionError | ssl.SSLError)
    return True


logging.getLogger("asyncio").addFilter(_is_worth_logging)
