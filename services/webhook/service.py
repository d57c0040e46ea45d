"""Answers each admission review with Wakeline's scheduler name.

The API server chooses the pods, by the rules that the chart also gives the admission policy.
"""

import base64

import msgspec
from aiohttp import web

from wakeline.services.common.kube.interface import Kube
from wakeline.services.common.telemetry.listening import Address, listening
from wakeline.services.webhook.certificates import CertificateKeeper

# The API server takes objects of up to 3 MiB, which grow when it writes them as JSON.
_LARGEST_REVIEW_BYTES = 8 * 1024 * 1024


class _Request(msgspec.Struct):
    uid: str


class _Review(msgspec.Struct):
    request: _Request


async def serve_webhook(
    kube: Kube, address: Address, configuration: str, scheduler_name: str
) -> None:
    keeper = CertificateKeeper(kube, configuration)
    change = [{"op": "add", "path": "/spec/schedulerName", "value": scheduler_name}]
    patch = base64.b64encode(msgspec.json.encode(change)).decode()

    async def admit(request: web.Request) -> web.Response:
        try:
            review = msgspec.json.decode(await request.read(), type=_Review)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as fault:
            raise web.HTTPBadRequest(text=f"This is not an AdmissionReview: {fault}") from None
        response = {"uid": review.request.uid, "allowed": True}
        response |= {"patchType": "JSONPatch", "patch": patch}
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    async def ready(_: web.Request) -> web.Response:
        problem = keeper.problem()
        return web.Response(status=503 if problem else 200, text=problem or "ok")

    app = web.Application(client_max_size=_LARGEST_REVIEW_BYTES)
    app.add_routes([web.post("/pods", admit), web.get("/readyz", ready)])
    async with listening(address, app, tls=keeper.context):
        await keeper.run()
