"""Where requests go: the API server's address, and the proxy on the way to it."""

import base64
from urllib.parse import SplitResult, quote, unquote, urlsplit

from yarl import URL

from wakeline.services.common.kube.kubeconfig import Cluster


class Route:
    """`headers` go with each request, and `tunnel_headers` with each CONNECT."""

    def __init__(self, cluster: Cluster) -> None:
        server = urlsplit(cluster.server)
        self.address = _origin(server) + quote(server.path.rstrip("/"), safe="/%:@")
        self.tls_name = cluster.tls_server_name or None
        self.proxy: URL | None = None
        self.headers: list[tuple[str, str]] = []
        self.tunnel_headers: list[tuple[str, str]] = []
        if cluster.proxy_url:
            proxy = urlsplit(cluster.proxy_url)
            self.proxy = URL(_origin(proxy), encoded=True)
            if server.scheme == "https":
                self.tunnel_headers = _proxy_authorization(proxy)
            else:
                self.headers = _proxy_authorization(proxy)

    def url(self, path: str) -> URL:
        return URL(self.address + path, encoded=True)


def _origin(url: SplitResult) -> str:
    """Without any user name and password, since messages show it."""
    host = url.hostname or ""
    host = f"[{host}]" if ":" in host else host.encode("idna").decode()
    if url.port in (None, 443 if url.scheme == "https" else 80):
        return f"{url.scheme}://{host}"
    return f"{url.scheme}://{host}:{url.port}"


def _proxy_authorization(proxy: SplitResult) -> list[tuple[str, str]]:
    """aiohttp would take this from the proxy's URL, but fails on text outside Latin-1."""
    if proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [("Proxy-Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")]
