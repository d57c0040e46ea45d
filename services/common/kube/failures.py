"""Turns the API server's answers into the interface's errors, each with one readable line."""

import msgspec
from msgspec import Struct

from wakeline.services.common.kube.interface import (
    Conflict,
    Expired,
    KubeError,
    NotFound,
    Refused,
    Throttled,
    Unavailable,
    WebhookFailed,
)

DISRUPTION_BUDGET = "DisruptionBudget"
MAX_MESSAGE_CHARS = 1000
MAX_RETRY_AFTER_S = 60

_BY_STATUS = {404: NotFound, 408: Unavailable, 409: Conflict, 410: Expired, 429: Throttled}


class _Cause(Struct):
    reason: str = ""
    message: str = ""


class _Details(Struct, rename="camel"):
    causes: list[_Cause] = []
    retry_after_seconds: float = 0


class _Status(Struct):
    message: str = ""
    reason: str = ""
    code: int = 0
    details: _Details | None = None


def failure_of(status: int, body: bytes, retry_after: str = "") -> KubeError:
    """A `status` of 0 takes the code from the body, as for an error inside a watch."""
    try:
        said = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        said = _Status(body[:200].decode(errors="replace"))
    status = status or said.code or 500
    details = said.details or _Details()
    message, reason = said.message.strip() or f"HTTP status {status}", said.reason
    for cause in details.causes:
        if cause.reason == DISRUPTION_BUDGET:
            message, reason = f"{message} {cause.message}", DISRUPTION_BUDGET
    message = _one_line(message)
    if status == 401:
        message = f"The API server refused the credentials ({message}). Renew them."
    elif status == 403 and " cannot " in message and "User " in message:
        message = f"Permission refused: {message}. Grant it with a role and a role binding."
    elif status >= 500:
        message = f"The API server failed with status {status}: {message}"
    elif status < 400:
        message = f"The server answered with status {status}. Check that it is an API server."
    wait_s = float(retry_after) if retry_after.isdecimal() else details.retry_after_seconds
    kind = _BY_STATUS.get(status, Refused if 400 <= status < 500 else Unavailable)
    if status == 500 and "failed calling webhook" in said.message:
        kind = WebhookFailed
    return kind(message, status, reason, min(max(wait_s, 0), MAX_RETRY_AFTER_S))


def check_name(name: str, what: str = "name") -> str:
    """Quoting is not enough: the server unquotes a path first, and no name means every object."""
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise Refused(f"{name!r} is not a valid {what} in Kubernetes.", 400, "BadRequest")
    return name


def _one_line(text: str) -> str:
    text = " ".join(text[:MAX_MESSAGE_CHARS].split())
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
