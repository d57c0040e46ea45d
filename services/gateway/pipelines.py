"""Runs a pipeline as a graph: each step starts once the steps that feed it have answered."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from wakeline.events.facts.models import Join, Pipeline, Source, Step
from wakeline.services.gateway.calls import BINARY_HEADER, JSON, Answer, Rejected, Request

_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LONGEST_CAUSE = 500


class _Tensor(Struct, omit_defaults=True):
    """Its data is passed on unread."""

    name: str
    shape: Raw
    datatype: str
    data: Raw
    parameters: dict[str, Any] | None = None


class _Input(Struct, omit_defaults=True):
    inputs: list[_Tensor]
    id: str | None = None
    parameters: dict[str, Any] | None = None


class _Output(Struct, omit_defaults=True):
    outputs: list[_Tensor]
    model_name: str = ""
    id: str | None = None
    parameters: dict[str, Any] | None = None


async def run_pipeline(
    pipeline: Pipeline, request: Request, call: Callable[[str, Request], Awaitable[Answer]]
) -> Answer:
    if BINARY_HEADER in request.headers:
        raise Rejected(400, "A pipeline takes tensors as JSON only.")
    try:
        given = msgspec.json.decode(request.body or b"", type=_Input)
    except _MALFORMED as fault:
        raise Rejected(400, f"The body is no inference request: {fault}.") from None
    run = _Run(given, request.headers | {"Content-Type": JSON}, call)
    try:
        async with asyncio.TaskGroup() as tasks:
            for step in pipeline.steps:
                run.steps[step.name] = tasks.create_task(run.perform(step))
    except* Rejected as rejections:
        raise rejections.exceptions[0] from None
    tensors, parameters = await run.gather(pipeline.output, "the output")
    body = msgspec.json.encode(_Output(tensors, pipeline.name, given.id, parameters))
    return Answer(200, body, {"Content-Type": JSON})


class _Run:
    def __init__(
        self,
        given: _Input,
        headers: dict[str, str],
        call: Callable[[str, Request], Awaitable[Answer]],
    ) -> None:
        self.steps: dict[str, asyncio.Task[tuple[_Input, _Output]]] = {}
        self._given, self._headers, self._call = given, headers, call

    async def perform(self, step: Step) -> tuple[_Input, _Output]:
        tensors, parameters = await self.gather(step.takes, f"the step {step.name}")
        sent = _Input(tensors, self._given.id, parameters)
        answer = await self._call(step.name, Request(msgspec.json.encode(sent), self._headers))
        if answer.status != 200:
            raise Rejected(answer.status, f"The step {step.name} failed: {_cause(answer)}")
        try:
            return sent, msgspec.json.decode(answer.body, type=_Output)
        except _MALFORMED as fault:
            message = f"The step {step.name} gave no inference response: {fault}."
            raise Rejected(502, message) from None

    async def gather(self, join: Join, taker: str) -> tuple[list[_Tensor], dict[str, Any] | None]:
        """A join's tensors. Parameters describe a whole message, so only a whole one keeps them."""
        names = dict(join.renames)
        gathered: list[_Tensor] = []
        parameters = None
        for source in join.sources:
            tensors, parameters = await self._offered(source)
            if source.tensor:
                tensors = [tensor for tensor in tensors if tensor.name == source.tensor]
                if not tensors:
                    raise _missing(source, taker)
            for tensor in tensors:
                name = names.get(Source(source.step, source.side, tensor.name), tensor.name)
                gathered.append(msgspec.structs.replace(tensor, name=name))
        whole = len(join.sources) == 1 and not join.sources[0].tensor
        return gathered, parameters if whole else None

    async def _offered(self, source: Source) -> tuple[list[_Tensor], dict[str, Any] | None]:
        if not source.step:
            return self._given.inputs, self._given.parameters
        sent, received = await self.steps[source.step]
        if source.side == "inputs":
            return sent.inputs, sent.parameters
        return received.outputs, received.parameters


def _missing(source: Source, taker: str) -> Rejected:
    if not source.step:
        return Rejected(400, f"The request lacks the tensor {source.tensor}, which {taker} takes.")
    where = f"The {source.side} of the step {source.step}"
    return Rejected(502, f"{where} lack the tensor {source.tensor}, which {taker} takes.")


def _cause(answer: Answer) -> str:
    try:
        return str(msgspec.json.decode(answer.body)["error"])[:_LONGEST_CAUSE]
    except (*_MALFORMED, KeyError, TypeError):
        return answer.body.decode(errors="replace").strip()[-_LONGEST_CAUSE:]
