"""Reads a message of Kubernetes into a fixed code, with at most a name and some quantities."""

import re

from wakeline.events.base import Thing
from wakeline.events.facts.health import PULL_FAILURES, Diagnosis, Shortage

_LONGEST_READ = 4096
_MOST_SHORTAGES = 8
_NAME = r"(?P<name>[a-z0-9][a-z0-9.-]{0,252})"
_PROBE = re.compile(r"(Liveness|Readiness|Startup) probe ")
_OF_A_PULL = re.compile(r"Failed to pull image|Back-off pulling image")
_QUANTITIES = re.compile(r", requested: (\S+), used: (\S+), limited: (\S+)")
_QUANTITY = re.compile(r"([\w./-]{1,317})=([\w.+-]{1,32})")
_KINDS = "secret|configmap|serviceaccount|persistentvolumeclaim|storageclass"
_UNNAMESPACED = (
    "webhook",
    "validatingadmissionpolicy",
    "priorityclass",
    "runtimeclass",
    "storageclass",
)

# Each has a code, the kind of the object that it names, and a pattern. The first match counts.
_Rules = tuple[tuple[str, str, str], ...]
_PULL_RULES: _Rules = (
    ("ImageRateLimited", "", r"toomanyrequests|429 Too Many Requests|pull QPS exceeded"),
    ("ImageWrongPlatform", "", r"no match for platform|no matching manifest for|no image found in"),
    ("RegistryUntrusted", "", r"x509: |HTTP response to HTTPS client"),
    ("ImageDenied", "", r"access denied|denied: |[Uu]nauthorized|403 Forbidden|no basic auth"),
    ("ImageNotFound", "", r"not found|manifest unknown|name unknown|code = NotFound"),
    ("RegistryUnreachable", "", r"dial tcp|no such host|i/o timeout|TLS handshake timeout"),
)
_RULES: _Rules = (
    # These come first, since the rest of their message is anybody's.
    ("AdmissionDenied", "webhook", rf'admission webhook "{_NAME}" denied the request'),
    ("AdmissionDenied", "validatingadmissionpolicy", rf"ValidatingAdmissionPolicy '{_NAME}'"),
    ("WebhookFailed", "webhook", rf'failed calling webhook "{_NAME}"'),
    ("QuotaExceeded", "resourcequota", rf"exceeded quota: {_NAME}, requested"),
    ("QuotaNeedsRequests", "resourcequota", rf"failed quota: {_NAME}: must specify"),
    ("LimitRange", "", r"(usage|limit to request ratio) per (Container|Pod) is "),
    ("PodSecurity", "", r"violates PodSecurity"),
    ("NamespaceTerminating", "", r"because it is being terminated"),
    ("NotFound", "", rf'(?P<kind>{_KINDS})(s|\.storage\.k8s\.io)? "{_NAME}" not found'),
    ("NotFound", "priorityclass", rf"no PriorityClass with name {_NAME} was found"),
    ("NotFound", "runtimeclass", rf'RuntimeClass "{_NAME}" not found'),
    ("KeyNotFound", "", rf"couldn't find key \S+ in (?P<kind>Secret|ConfigMap) [\w-]+/{_NAME}"),
    ("RunsAsRoot", "", r"runAsNonRoot and image will run as root|runAsUser breaks non-root policy"),
    ("UserNotNumeric", "", r"has runAsNonRoot and image has non-numeric user"),
    ("VolumeKeyNotFound", "", r"references non-existent (secret|config) key"),
    ("CommandNotFound", "", r'exec: "[^"]*": (executable file not found|stat .*no such file)'),
    ("VolumeInUse", "", r"Multi-Attach error"),
    ("NodeLow", "", r"The node was low on resource: (?P<resource>[a-z-]{1,32})"),
    ("NodeLow", "", r"The node had condition: \[\w+Pressure"),
    ("StorageLimit", "", r"ephemeral local storage usage exceeds|local ephemeral storage limit"),
    ("StorageLimit", "", r"Usage of EmptyDir volume \S+ exceeds"),
)


def diagnose(reason: str, message: str, namespace: str = "") -> Diagnosis | None:
    """Nothing is taken from what a probe or a hook has printed, not even a name."""
    if not message or "Hook" in reason:
        return None
    if probe := _PROBE.match(message):
        return None if reason == "ProbeWarning" else Diagnosis(f"{probe[1]}Probe")
    message = message[:_LONGEST_READ]
    of_a_pull = reason in PULL_FAILURES or _OF_A_PULL.match(message)
    for code, kind, pattern in _PULL_RULES if of_a_pull else _RULES:
        if found := re.search(pattern, message):
            parts = found.groupdict()
            kind = parts.get("kind", kind).lower()
            inside = "" if kind in _UNNAMESPACED else namespace
            named = Thing(kind, inside, parts["name"]) if kind else None
            if code == "QuotaExceeded":
                return Diagnosis(code, named, _shortages(message))
            low = parts.get("resource")
            return Diagnosis(code, named, (Shortage(low),) if low else ())
    return None


def _shortages(message: str) -> tuple[Shortage, ...]:
    found = _QUANTITIES.search(message)
    if found is None:
        return ()
    asked, used, limits = (dict(_QUANTITY.findall(each)) for each in found.groups())
    short = list(asked.items())[:_MOST_SHORTAGES]
    return tuple(Shortage(name, n, used.get(name, ""), limits.get(name, "")) for name, n in short)
