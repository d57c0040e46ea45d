"""A request and an answer as the gateway passes them on, whatever carries them."""

from collections.abc import Awaitable, Callable

import orjson
from msgspec import Struct

from wakeline.events.errors import WakelineError

JSON = "application/json"
# Present if tensors follow the JSON as raw bytes.
BINARY_HEADER = "Inference-Header-Content-Length"


class Request(Struct, frozen=True, gc=False):
    """With no `body` it asks for the model's metadata.

    Whoever holds more bytes on its behalf calls `charge` first, which may raise Rejected.
    """

    body: bytes | None
    headers: dict[str, str] = {}
    charge: Callable[[int], None] = lambda size_bytes: None

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"

    def path_to(self, name: str) -> str:
        return f"/v2/models/{name}" if self.body is None else f"/v2/models/{name}/infer"


class Answer(Struct, frozen=True, gc=False):
    """`model` is the one that answered."""

    status: int
    body: bytes
    headers: dict[str, str] = {}
    model: str = ""


class NoAnswer(WakelineError):
    """The server could not be reached, or the connection broke."""


class Rejected(WakelineError):
    """The gateway's own answer to a request that it cannot serve."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def answer(self) -> Answer:
        return Answer(self.status, orjson.dumps({"error": str(self)}), {"Content-Type": JSON})


def forget_frames(fault: BaseException | None) -> None:
    """An error that a task or a connection keeps forms a cycle with the frames that it has passed.

    They would keep whole bodies, outside the budget, until the collector's next rare run.
    """
    while fault and fault.__traceback__:
        fault.__traceback__ = None
        fault = fault.__cause__ or fault.__context__


# From a server's address, a model's name there and a request to the answer.
# Raises NoAnswer, or Rejected if the answer cannot be held.
Send = Callable[[str, str, Request], Awaitable[Answer]]
