"""Each copy of the webhook signs its own certificate, and has the API server trust it.

So no key is stored or shared, and nothing that renders the chart has to remember one.
"""

import asyncio
import base64
import contextlib
import logging
import ssl
import tempfile
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from msgspec import json

from wakeline.events.backoff import Backoff
from wakeline.events.errors import WakelineError
from wakeline.services.common.kube.interface import Conflict, Json, Kube, Resource, Scope
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning

logger = logging.getLogger(__name__)

CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io",
    "v1",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
    namespaced=False,
)
_LIFETIME = timedelta(days=30)
_RENEW_AFTER = timedelta(days=10)
_CLOCK_SKEW = timedelta(days=1)
# Each start adds one, so a crash loop must not grow the bundle without end.
MOST_TRUSTED = 64
# Each API server learns of a new bundle through a watch of its own.
_SPREAD_S = 1
_SHORTEST_ROUND_S = 0.2


class Certificate:
    def __init__(self, host: str, now: datetime) -> None:
        self.host, self.renew_at = host, now + _RENEW_AFTER
        self._key = ec.generate_private_key(ec.SECP256R1())
        serial = x509.random_serial_number()
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"wakeline-{serial:x}")])
        self.public = (
            x509.CertificateBuilder(name, name, self._key.public_key(), serial)
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def load_into(self, context: ssl.SSLContext) -> None:
        key = self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        # Python reads keys only from files.
        with tempfile.NamedTemporaryFile() as file:
            file.write(key + self.public.public_bytes(Encoding.PEM))
            file.flush()
            context.load_cert_chain(file.name)


class CertificateKeeper:
    """Keeps the certificate of `context` fresh, and in the `caBundle` of one configuration."""

    def __init__(self, kube: Kube, configuration: str) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._kube, self._name = kube, configuration
        self._newest: Certificate | None = None
        self._served: Certificate | None = None
        self._is_trusted = False

    def problem(self) -> str:
        """Why the API server would not accept this copy's answers."""
        if not (self._served and self._is_trusted):
            return f"Its certificate is not in the {CONFIGURATIONS.kind} {self._name}."
        if self._served.public.not_valid_after_utc <= _now():
            return "Its certificate has expired, and a new one could not be registered."
        return ""

    async def run(self) -> None:
        backoff = Backoff(longest_s=10)
        warning = ThrottledWarning(logger, "Registering the webhook's certificate")
        while True:
            try:
                configuration, version = await self._read()
                version = await self._register(configuration) or version
                warning.clear()
                backoff.reset()
                await self._await_change(version)
            except Conflict:
                await backoff.wait()
            except WakelineError as fault:
                warning.report(fault)
                await backoff.wait()

    async def _read(self) -> tuple[Json, str]:
        async with contextlib.aclosing(self._kube.list_pages(CONFIGURATIONS, self._scope)) as pages:
            async for page in pages:
                for raw in page.items:
                    return json.decode(raw), page.version
        self._is_trusted = False
        raise WakelineError(f"there is no {CONFIGURATIONS.kind} named {self._name}")

    @property
    def _scope(self) -> Scope:
        return Scope(fields=f"metadata.name={self._name}")

    async def _await_change(self, version: str) -> None:
        """Or the watch's regular end, which is when the certificate's age is looked at."""
        await asyncio.sleep(_SHORTEST_ROUND_S)
        watch = self._kube.watch(CONFIGURATIONS, version, self._scope)
        async with contextlib.aclosing(watch):
            async for changes in watch:
                if any(each.type != "BOOKMARK" for each in changes):
                    return

    async def _register(self, configuration: Json) -> str:
        """Returns the configuration's new version, if it had to be changed."""
        hooks, now, version = configuration.get("webhooks") or [], _now(), ""
        if len(hooks) != 1 or not (service := hooks[0]["clientConfig"].get("service")):
            raise WakelineError(f"{self._name} must have one webhook, which calls a Service")
        host = f"{service['name']}.{service['namespace']}.svc"
        if not self._newest or self._newest.host != host or self._newest.renew_at <= now:
            self._newest = Certificate(host, now)
        trusted = _unexpired(hooks[0]["clientConfig"].get("caBundle", ""), now)
        self._is_trusted = self._served is not None and self._served.public in trusted
        if self._newest.public not in trusted:
            trusted = [*trusted, self._newest.public][-MOST_TRUSTED:]
            bundle = base64.b64encode(b"".join(c.public_bytes(Encoding.PEM) for c in trusted))
            # With the version, two copies that start together cannot undo each other's write.
            change = {
                "metadata": {"resourceVersion": configuration["metadata"]["resourceVersion"]},
                "webhooks": [
                    {"name": hooks[0]["name"], "clientConfig": {"caBundle": bundle.decode()}}
                ],
            }
            changed = await self._kube.patch(CONFIGURATIONS, "", self._name, change, strategic=True)
            version = changed["metadata"]["resourceVersion"]
        if self._served is not self._newest:
            await asyncio.sleep(_SPREAD_S)
            self._newest.load_into(self.context)
            self._served = self._newest
            logger.info("Serving a new certificate for %s.", host)
        self._is_trusted = True
        return version


def _unexpired(bundle: str, now: datetime) -> list[x509.Certificate]:
    try:
        certificates = x509.load_pem_x509_certificates(base64.b64decode(bundle))
    except ValueError:
        # It is empty, or holds a placeholder.
        return []
    return [each for each in certificates if each.not_valid_after_utc > now]


def _now() -> datetime:
    return datetime.now(UTC)
