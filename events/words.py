"""Small pieces of plain English."""

from collections.abc import Sequence

from wakeline.events.facts.nodes import Amounts, Taint
from wakeline.events.facts.quantities import format_amount

_KINDS = {
    kind.lower(): kind
    for kind in (
        "CronJob",
        "DaemonSet",
        "PodDisruptionBudget",
        "ReplicaSet",
        "ResourceQuota",
        "StatefulSet",
        "WorkerSet",
    )
}
_UNITS_S = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def sentence(text: str) -> str:
    """A capital and a full stop. A first word that may be a name is left as it is."""
    text = text.strip()
    if text.partition(" ")[0].isalpha():
        first, space, rest = text.partition(" ")
        text = _KINDS.get(first.lower(), first[0].upper() + first[1:]) + space + rest
    return text if text.endswith((".", "?", '."')) else f"{text}."


def writer_name(writer: str) -> str:
    """What follows `the`: `shim`, or `agent of ml-0`."""
    return writer.replace("-", " of ", 1) if writer.startswith("agent-") else writer


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def with_detail(text: str, detail: str | None) -> str:
    return f"{text}: {detail}" if detail else text


def with_aside(text: str, aside: str) -> str:
    return f"{text} ({aside})" if aside else text


def listed(names: Sequence[str], most: int = 5) -> str:
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def duration(span_ms: int) -> str:
    """As kubectl shows an age: the two largest units."""
    if span_ms < 1000:
        return f"{max(span_ms, 0)}ms"
    left_s = span_ms // 1000
    parts: list[str] = []
    for unit, size_s in _UNITS_S:
        count, left_s = divmod(left_s, size_s)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def span(seconds: float) -> str:
    """A `duration` for a table, in which no time at all is `0s`."""
    return duration(round(seconds * 1000)) if seconds else "0s"


def quantity(resource: str, value: int) -> str:
    """Such as `500m`. A byte count with no short exact form is rounded."""
    text = format_amount(resource, abs(value))
    if text.isdecimal() and resource.endswith(("memory", "storage")) and abs(value) >= 1 << 20:
        text = f"about {abs(value) >> 20}Mi"
    return f"-{text}" if value < 0 else text


def amount(resource: str, value: int) -> str:
    return f"{quantity(resource, value)} {resource}"


def amounts(values: Amounts) -> str:
    """Without the count of pods, which every pod asks for."""
    named = [amount(name, value) for name, value in values.items() if value and name != "pods"]
    return listed(named) or "no resources"


def taint_text(taint: Taint) -> str:
    subject = f"{taint.key}={taint.value}" if taint.value else taint.key
    return f"{subject}:{taint.effect}"
