"""The few calls of JetStream's JSON API that a log needs, with errors that an operator can use."""

import base64
import secrets
from typing import Any

import orjson

from wakeline.events.log.interface import Bounds, Entry, LogFull, LogUnavailable
from wakeline.events.log.nats_connection import REQUEST_SECONDS, Connection, NoAnswer, NoResponders
from wakeline.events.log.settings import LogSettings

STREAM_PREFIX = "wakeline-"
# The id lives in the description because nats-server 2.9 drops a stream's metadata.
_DESCRIPTION_PREFIX = "Wakeline log "

_ELECTION_SECONDS = 1.0

_NO_MESSAGE = 10037
_NAME_IN_USE = 10058
NO_STREAM = 10059
_SUBJECTS_OVERLAP = 10065
_STORE_FAILED = 10077
_OUT_OF_RESOURCES = (10002, 10023, 10028, 10047)

Json = dict[str, Any]


class Refused(LogUnavailable):
    """JetStream answered with an error."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def api_prefix(settings: LogSettings) -> str:
    return f"$JS.{settings.domain}.API." if settings.domain else "$JS.API."


class Stream:
    """A cluster's stream, as seen over one connection."""

    def __init__(self, connection: Connection, settings: LogSettings) -> None:
        self.connection = connection
        self.name = STREAM_PREFIX + settings.cluster
        self.subject_prefix = f"wakeline.{settings.cluster}.log."
        self.api_prefix = api_prefix(settings)
        self._domain = settings.domain

    async def call(
        self, action: str, body: Json | None = None, seconds: float = REQUEST_SECONDS
    ) -> Json:
        data = b"" if body is None else orjson.dumps(body)
        try:
            answer = await self.connection.request(self.api_prefix + action, data, seconds)
        except NoResponders:
            raise NoResponders(self._why_no_jetstream()) from None
        return self._decode(answer)

    async def _call_twice(self, action: str, body: Json | None = None) -> Json:
        """A cluster drops requests while it elects a leader, so ask again soon if that is safe."""
        try:
            return await self.call(action, body, _ELECTION_SECONDS)
        except NoAnswer:
            return await self.call(action, body)

    async def info(self) -> Json:
        info = await self._call_twice(f"STREAM.INFO.{self.name}")
        if info["config"]["num_replicas"] > 1 and not info.get("cluster", {}).get("leader"):
            # A follower's view may be behind, and would pass for a rollback.
            raise LogUnavailable(f"The stream {self.name} has no leader. Check the NATS servers.")
        return info

    def bounds(self, info: Json) -> Bounds:
        description, state = info["config"].get("description", ""), info["state"]
        if not description.startswith(_DESCRIPTION_PREFIX):
            raise LogUnavailable(
                f"The stream {self.name} has no Wakeline log id in its description. "
                "Restore the description, delete the stream, or choose another cluster name."
            )
        last = state["last_seq"]
        first = state["first_seq"] if state["messages"] else last + 1
        return Bounds(description.removeprefix(_DESCRIPTION_PREFIX), first, last, state["bytes"])

    async def create(self, settings: LogSettings) -> None:
        config = {
            "name": self.name,
            "description": _DESCRIPTION_PREFIX + secrets.token_hex(16),
            "subjects": [f"{self.subject_prefix}>"],
            "storage": "file",
            "retention": "limits",
            "discard": "new",
            "deny_delete": True,  # No reader can pass a hole in the middle.
            "max_msg_size": 1024 * 1024,  # Nor a message that is larger than a pull.
            "num_replicas": settings.replicas or 1,
            "max_bytes": settings.max_bytes or -1,
        }
        await self.create_from(config)

    async def create_from(self, config: Json) -> None:
        try:
            await self._call_twice(f"STREAM.CREATE.{self.name}", config)
        except Refused as refusal:
            # The loser of a race to create it may be told that the winner's subjects overlap.
            overlap = refusal.code == _SUBJECTS_OVERLAP
            lost_race = overlap and self.name in await self.names(config["subjects"][0])
            if refusal.code != _NAME_IN_USE and not lost_race:
                raise

    async def names(self, subject: str = "wakeline.*.log.>") -> list[str]:
        """Of the streams that take this subject: by default, the records of any cluster."""
        return (await self.call("STREAM.NAMES", {"subject": subject}))["streams"] or []

    async def publish(self, writer: str, data: bytes) -> None:
        try:
            self._decode(await self.connection.request(self.subject_prefix + writer, data))
        except NoResponders:
            raise LogUnavailable(
                f"The stream {self.name} at {self.connection.url} is missing or has no leader."
            ) from None

    async def stored(self, selector: Json) -> Json | None:
        try:
            found: Json = (await self.call(f"STREAM.MSG.GET.{self.name}", selector))["message"]
        except Refused as refusal:
            if refusal.code == _NO_MESSAGE:
                return None
            raise
        return found

    async def message(self, selector: Json) -> Entry | None:
        if (found := await self.stored(selector)) is None:
            return None
        writer = found["subject"].removeprefix(self.subject_prefix)
        return Entry(found["seq"], writer, base64.b64decode(found.get("data") or ""))

    def _why_no_jetstream(self) -> str:
        if self._domain:
            return (
                f"No JetStream of the domain {self._domain!r} answers at {self.connection.url}. "
                "Check the domain's name, and that its servers are up and connected."
            )
        return (
            f"JetStream at {self.connection.url} does not answer. It may be starting, or not "
            "enabled. If it is behind a leaf node, name its domain with --nats-domain."
        )

    def _decode(self, data: bytes) -> Json:
        where = f"{self.name} at {self.connection.url}"
        try:
            answer = orjson.loads(data)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise LogUnavailable(f"Something other than JetStream answers for the stream {where}.")
        if not (error := answer.get("error")):
            return answer
        code, reason = error.get("err_code", 0), error.get("description", "no reason given")
        at_limit = code == _STORE_FAILED and ("maximum" in reason or "no space" in reason)
        if at_limit or code in _OUT_OF_RESOURCES:
            raise LogFull(
                f"There is no room for the stream {where}: {reason}. "
                "Raise the limit or trim old eras; nothing was dropped."
            )
        raise Refused(f"JetStream cannot serve the stream {where}: {reason}.", code)
