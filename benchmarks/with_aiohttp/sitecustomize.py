"""A process with this folder on its PYTHONPATH makes its Kubernetes calls through aiohttp.

Lists and watches stay on Wakeline's client, and nothing is checked, which both favour aiohttp.
"""

import aiohttp
from yarl import URL

from wakeline.services.common.kube.failures import failure_of
from wakeline.services.common.kube.http.session import Session

_own_call = Session.call_at_once


async def _call(session, request):
    if request.method == "GET":
        return await _own_call(session, request)
    if not hasattr(session, "pool"):
        connector, jar = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        session.pool = aiohttp.ClientSession(connector=connector, cookie_jar=jar)
    auth = await session._credentials.current()
    url = URL(session.route.address + request.path, encoded=True)
    headers = [*auth.headers, ("Content-Type", request.content_type)]
    options = {"data": request.body, "headers": headers, "ssl": auth.tls}
    async with session.pool.request(request.method, url, **options) as reply:
        body = await reply.read()
    if reply.status >= 300:
        raise failure_of(reply.status, body, "")
    return body


Session.call_at_once = _call
