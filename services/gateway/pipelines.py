"""Runs a pipeline as a graph: each step starts once the steps that feed it have answered."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Raw, Struct

from wakeline.events.facts.models import Join, Pipeline, Source, Step
from wakeline.services.gateway.budget import CALL_BYTES
from wakeline.services.gateway.calls import (
    BINARY_HEADER,
    JSON,
    Answer,
    Rejected,
    Request,
    forget_frames,
)

_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LONGEST_CAUSE = 500
# What a decoded tensor costs beside its data, which stays in the body that it came in.
_TENSOR_BYTES = 384
_NO_PARAMETERS = Raw()


class _Tensor(Struct, omit_defaults=True):
    """Its data is passed on unread."""

    name: str
    shape: Raw
    datatype: str
    data: Raw
    parameters: Raw = _NO_PARAMETERS

    def size_bytes(self) -> int:
        parts = (self.name, self.shape, self.datatype, self.data, self.parameters)
        return _TENSOR_BYTES + sum(map(len, parts))


class _Input(Struct, omit_defaults=True):
    inputs: list[_Tensor]
    id: str | None = None
    parameters: Raw = _NO_PARAMETERS


class _Output(Struct, omit_defaults=True):
    outputs: list[_Tensor]
    model_name: str = ""
    id: str | None = None
    parameters: Raw = _NO_PARAMETERS


class _Failure(Struct):
    error: str


async def run_pipeline(
    pipeline: Pipeline, request: Request, call: Callable[[str, Request], Awaitable[Answer]]
) -> Answer:
    if BINARY_HEADER in request.headers:
        raise Rejected(400, "A pipeline takes tensors as JSON only.")
    try:
        given = msgspec.json.decode(request.body or b"", type=_Input)
    except _MALFORMED as fault:
        raise Rejected(400, f"The body is no inference request: {fault}.") from None
    request.charge(_TENSOR_BYTES * len(given.inputs))
    run = _Run(given, request, call)
    try:
        if failure := await run.perform_all(pipeline):
            return failure
        tensors, parameters = await run.gather(pipeline.output, "the output")
    finally:
        run.steps.clear()  # A failed task leads back to the run, which would be a cycle.
    request.charge(_size_bytes(tensors, parameters, given.id))
    body = msgspec.json.encode(_Output(tensors, pipeline.name, given.id, parameters))
    return Answer(200, body, {"Content-Type": JSON})


class _Run:
    def __init__(
        self, given: _Input, request: Request, call: Callable[[str, Request], Awaitable[Answer]]
    ) -> None:
        self.steps: dict[str, asyncio.Task[tuple[_Input, _Output]]] = {}
        self._given, self._call, self._charge = given, call, request.charge
        self._headers = request.headers | {"Content-Type": JSON}

    async def perform_all(self, pipeline: Pipeline) -> Answer | None:
        """The answer for the first step that fails, if one does."""
        # Not a TaskGroup, whose errors form cycles that keep every body until a collection.
        for step in pipeline.steps:
            self.steps[step.name] = asyncio.create_task(self._perform(step))
        try:
            await asyncio.gather(*self.steps.values())
        except Rejected as rejected:
            forget_frames(rejected)
            return rejected.answer()
        finally:
            for task in self.steps.values():
                task.cancel()
            await asyncio.gather(*self.steps.values(), return_exceptions=True)
        return None

    async def _perform(self, step: Step) -> tuple[_Input, _Output]:
        tensors, parameters = await self.gather(step.takes, f"the step {step.name}")
        sent = _Input(tensors, self._given.id, parameters)
        size_bytes = CALL_BYTES + _size_bytes(tensors, parameters, sent.id)
        self._charge(size_bytes)
        answer = await self._call(
            step.name, Request(msgspec.json.encode(sent), self._headers, self._charge)
        )
        self._charge(-size_bytes)
        if answer.status != 200:
            raise Rejected(answer.status, f"The step {step.name} failed: {_cause(answer)}")
        try:
            received = msgspec.json.decode(answer.body, type=_Output)
        except _MALFORMED as fault:
            message = f"The step {step.name} gave no inference response: {fault}."
            raise Rejected(502, message) from None
        self._charge(_TENSOR_BYTES * len(received.outputs))
        return sent, received

    async def gather(self, join: Join, taker: str) -> tuple[list[_Tensor], Raw]:
        """A join's tensors. Parameters describe a whole message, so only a whole one keeps them."""
        names = dict(join.renames)
        gathered: list[_Tensor] = []
        parameters = _NO_PARAMETERS
        for source in join.sources:
            tensors, parameters = await self._offered(source)
            if source.tensor:
                tensors = [tensor for tensor in tensors if tensor.name == source.tensor]
                if not tensors:
                    raise _missing(source, taker)
            self._charge(_TENSOR_BYTES * len(tensors))
            for tensor in tensors:
                name = names.get(Source(source.step, source.side, tensor.name), tensor.name)
                gathered.append(msgspec.structs.replace(tensor, name=name))
        whole = len(join.sources) == 1 and not join.sources[0].tensor
        return gathered, parameters if whole else _NO_PARAMETERS

    async def _offered(self, source: Source) -> tuple[list[_Tensor], Raw]:
        if not source.step:
            return self._given.inputs, self._given.parameters
        sent, received = await self.steps[source.step]
        if source.side == "inputs":
            return sent.inputs, sent.parameters
        return received.outputs, received.parameters


def _size_bytes(tensors: list[_Tensor], parameters: Raw, id: str | None) -> int:
    """About what a message takes once encoded. A join can repeat a tensor any number of times."""
    return sum(tensor.size_bytes() for tensor in tensors) + len(parameters) + len(id or "")


def _missing(source: Source, taker: str) -> Rejected:
    if not source.step:
        return Rejected(400, f"The request lacks the tensor {source.tensor}, which {taker} takes.")
    where = f"The {source.side} of the step {source.step}"
    return Rejected(502, f"{where} lack the tensor {source.tensor}, which {taker} takes.")


def _cause(answer: Answer) -> str:
    try:
        return msgspec.json.decode(answer.body, type=_Failure).error[:_LONGEST_CAUSE]
    except _MALFORMED:
        return answer.body.strip()[-_LONGEST_CAUSE:].decode(errors="replace")
