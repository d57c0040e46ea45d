"""Keeps credentials fresh: tokens rotate on disk, and those of exec plugins expire."""

import asyncio
import math
import ssl
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from wakeline.services.common.kube.exec_plugin import run_plugin
from wakeline.services.common.kube.interface import Refused
from wakeline.services.common.kube.kubeconfig import Access, Secret, read_material, unusable

REREAD_FILES_S = 60
EXPIRY_MARGIN_S = 30
# Keeps a crowd of refused calls from running a plugin once each.
MIN_RENEWAL_GAP_S = 1


class AuthFailed(Refused):
    """Its message quotes an exec plugin, which may have printed a secret."""

    def for_log(self) -> str:
        return "Cannot sign in to Kubernetes. The service's own output says why."


class Auth(Struct, frozen=True):
    """What one request presents. A new TLS context also makes for new connections."""

    secret: Secret
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext


class Credentials:
    """Files are read at once, so that a fault in them is an InputError. A plugin runs on use."""

    def __init__(self, access: Access) -> None:
        self._access = access
        # As in kubectl, no secret is sent without TLS.
        self._secure = access.cluster.server.startswith("https:")
        self._plugin = access.user.plugin if self._secure else None
        self._renewal: asyncio.Task[None] | None = None
        self._failure = ""
        self._quiet_until = -math.inf
        # Wall time, because the monotonic clock stands still while a laptop sleeps.
        self._renew_at = -math.inf if self._plugin else time.time() + REREAD_FILES_S
        self._expires_at = -math.inf if self._plugin else math.inf
        cluster = access.cluster
        try:
            self._authority = read_material(
                cluster.certificate_authority,
                cluster.certificate_authority_data,
                "certificate-authority",
            )
            secret = self._read_files()
            self._auth = Auth(secret, self._headers(secret), self._tls(secret))
        except ValueError as error:
            raise unusable(access.origin, error) from None

    async def current(self) -> Auth:
        if time.time() >= self._renew_at:
            await self._join_renewal()
            if self._failure and time.time() >= self._expires_at:
                raise self._refusal()
        return self._auth

    async def replace(self, refused: Auth) -> Auth | None:
        """Other credentials after a 401, if there are any."""
        if self._auth is refused:
            await self._join_renewal(after_refusal=True)
        if self._auth is not refused:
            return self._auth
        if self._failure:
            raise self._refusal()
        return None

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _join_renewal(self, after_refusal: bool = False) -> None:
        """A caller that gives up must not end a plugin that someone is answering."""
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew(after_refusal), name="kube-auth")
        await asyncio.shield(self._renewal)

    def _refusal(self) -> Refused:
        return AuthFailed(
            f"Cannot sign in with {self._access.origin}: {self._failure}. "
            "Check that kubectl can sign in with it.",
            401,
            "Unauthorized",
        )

    async def _renew(self, after_refusal: bool = False) -> None:
        if time.monotonic() < self._quiet_until:
            return
        try:
            if self._plugin:
                secret, expires_at = await run_plugin(
                    self._plugin, self._access.cluster, self._authority
                )
                left_s = expires_at - time.time()
                fresh_s = max(left_s - EXPIRY_MARGIN_S, left_s / 2, MIN_RENEWAL_GAP_S)
            else:
                secret, expires_at, fresh_s = self._read_files(), math.inf, REREAD_FILES_S
            old = self._auth
            if secret != old.secret:
                same = (secret.certificate, secret.key) == (old.secret.certificate, old.secret.key)
                tls = old.tls if same else self._tls(secret)
                self._auth = Auth(secret, self._headers(secret), tls)
            self._failure, self._expires_at, self._renew_at = "", expires_at, time.time() + fresh_s
        except ValueError as error:
            self._failure = " ".join(str(error).split()).rstrip(".")
        if self._failure or (after_refusal and self._plugin):
            self._quiet_until = time.monotonic() + MIN_RENEWAL_GAP_S

    def _read_files(self) -> Secret:
        user = self._access.user
        token = user.token
        if user.token_file:
            try:
                token = Path(user.token_file).read_text("utf-8-sig", "replace")
            except OSError as error:
                raise ValueError(
                    f"tokenFile {user.token_file} cannot be read ({error.strerror})"
                ) from None
            if not token.strip():
                raise ValueError(f"tokenFile {user.token_file} is empty")
        certificate = read_material(
            user.client_certificate, user.client_certificate_data, "client-certificate"
        )
        key = read_material(user.client_key, user.client_key_data, "client-key")
        return Secret(token.strip(), certificate, key)

    def _headers(self, secret: Secret) -> list[tuple[str, str]]:
        user = self._access.user
        headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
        headers += [("Impersonate-Group", group) for group in user.as_groups]
        for key, values in user.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        if secret.token and self._secure:
            headers.append(("Authorization", f"Bearer {secret.token}"))
        if not all(value.isprintable() for _, value in headers):
            raise ValueError("its token or user name holds a control character")
        return [(name, value) for name, value in headers if value]

    def _tls(self, secret: Secret) -> ssl.SSLContext:
        # Not create_default_context: from Python 3.13 it refuses the CAs of older clusters.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self._access.cluster.insecure_skip_tls_verify:
            tls.check_hostname = False
            tls.verify_mode = ssl.CERT_NONE
        elif self._authority:
            try:
                tls.load_verify_locations(cadata=self._authority.decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise ValueError("its certificate-authority is not a PEM certificate") from None
        elif self._secure:
            tls.load_default_certs()
        if secret.certificate or secret.key:
            try:
                # ssl takes these only from a file. This one is private, and gone at once.
                with tempfile.NamedTemporaryFile() as file:
                    file.write(secret.certificate + b"\n" + secret.key)
                    file.flush()
                    tls.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise ValueError(
                    "its client certificate and key are not a matching, unencrypted PEM pair"
                ) from None
            except OSError as error:
                raise ValueError(f"its client key needs a writable TMPDIR ({error})") from None
        return tls
