"""Rewrites records without their names, so that they still fold to a state of the same shape.

It fails closed. Every record is built anew from its typed events, and every string in them is
replaced as a name unless `fields` says that it holds something else.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from wakeline.events.facts.devices import DeviceSlice
from wakeline.events.facts.health import KubeWarning
from wakeline.events.facts.membership import BY_WORKER_SET, TaskGroup
from wakeline.events.facts.models import Model, Version
from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.pods import EXIT, HostPort, PodSpec, Toleration
from wakeline.events.facts.queues import RuleFilter, RuleStep
from wakeline.events.facts.selectors import Requirement
from wakeline.events.facts.usage import UsageTotal
from wakeline.events.facts.waits import Wait
from wakeline.events.facts.watched import Notice, WatchedObject
from wakeline.events.facts.workers import Scaling
from wakeline.events.features import FEATURES
from wakeline.events.log.interface import Entry
from wakeline.events.position import is_position
from wakeline.events.published import APP_PREFIX
from wakeline.events.record import Record, decode_record, events_of
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.health import CoverageChanged
from wakeline.events.types.repeats import PublishedRestated
from wakeline.events.types.workers import CreateExpected
from wakeline.projections.queue_tree import NOBODY
from wakeline.projections.usage.totals import LABEL, NAME_OF
from wakeline.services.common.query.export.device_kinds import DeviceKinds
from wakeline.services.common.query.export.fields import Holds, holds
from wakeline.services.common.query.export.pseudonyms import Pseudonyms
from wakeline.services.common.query.export.published import PublishedRedactor
from wakeline.services.common.query.export.standard import COMPONENTS

Rule = Callable[[Any], Any]

_NOT_A_RECORD = b"redacted"
_UNREADABLE_EVENTS = Raw(b'[{"type":"redacted"}]')
# The backslashes are for a task group's placement, which is JSON inside a string.
_COMPARED_KEY = re.compile(rb'"key\\?":\\?"([^"\\]*)\\?",\\?"operator\\?":\\?"[GL]t')
_PATH_PART = re.compile(r"(\[[^]]*]?)|[^.[]+")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_CAMEL = re.compile(r"[A-Z][A-Za-z0-9]{1,63}")
_QUANTITY = re.compile(r"[0-9]{1,19}(?:\.[0-9]{1,9})?(?:[KMGTPE]i|[numkMGTPE])?")
_LONGEST_METRIC = 100


class Redactor:
    """Show `survey` every entry first, and then ask for each one's redacted form."""

    def __init__(self) -> None:
        names = self.names = Pseudonyms()
        self._published = PublishedRedactor(names)
        self._device_kinds = DeviceKinds(names.name)
        self._users = {NOBODY}
        self._groups: set[str] = set()
        self._compared_keys: set[str] = set()
        self._rules: dict[Holds, Rule] = {
            Holds.NAME: self.value,
            Holds.CODE: self._each(names.code),
            Holds.REASON: self._reason,
            Holds.SENTENCE: self._each(names.prose),
            Holds.FEATURE: self._each(self._feature_or_prose),
            Holds.POSITION: self._each(_position),
            Holds.AMOUNTS: self._amounts,
            Holds.QUOTA: self._quota_resource,
            Holds.QUANTITY: lambda text: text if _QUANTITY.fullmatch(text) else names.name(text),
            Holds.KEY: self._each(names.key),
            Holds.LABELS: self._labels,
            Holds.DEVICE_SELECTOR: self._each(self._device_kinds.selector),
            Holds.TEXT: lambda _: "redacted",
            Holds.TRACE: lambda _: "",
        }

    def survey(self, entry: Entry) -> None:
        """Patterns and comparisons cannot be renamed, so learn what they will be applied to."""
        if entry.writer.startswith(APP_PREFIX):
            self._published.survey(entry)
            return
        keys = _COMPARED_KEY.findall(entry.data)
        self._compared_keys.update(key.decode(errors="replace") for key in keys)
        for event in events_of(decode_record(entry.data)) or ():
            self._device_kinds.survey(event)
            if isinstance(event, CreateExpected):
                self.names.learn_worker(event.pod_name)
            elif isinstance(event, PodObserved):
                pod = event.pod
                self._users.add(pod.spec.membership.user or NOBODY)
                self._groups.update(pod.spec.membership.groups)
                if pod.owner and pod.owner.kind == BY_WORKER_SET:
                    self.names.learn_worker(pod.name)

    def entry(self, entry: Entry) -> Entry:
        """What did not count, or could not be read, stays so, and keeps none of its content."""
        if entry.writer.startswith(APP_PREFIX):
            return self._published.entry(entry)
        names, record = self.names, decode_record(entry.data)
        if record is None:
            return Entry(entry.sequence, names.name(entry.writer), _NOT_A_RECORD)
        events = events_of(record)
        redacted = Record(
            record.version,
            names.name(record.writer),
            names.opaque(record.term),
            record.count,
            record.time_ms,
            _UNREADABLE_EVENTS if events is None else [self.value(each) for each in events],
            names.opaque(record.replaces),
            names.opaque(record.era),
        )
        return Entry(entry.sequence, names.name(entry.writer), msgspec.json.encode(redacted))

    def value(self, value: Any, text: Rule | None = None) -> Any:
        if isinstance(value, str):
            return (text or self.names.name)(value)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, tuple):
            return tuple(self.value(each, text) for each in value)
        if isinstance(value, dict):
            return {self.names.name(key): self.value(each) for key, each in value.items()}
        if isinstance(value, Struct):
            return self._struct(value)
        raise TypeError(f"redaction has no rule for a {type(value).__name__}")

    def _struct(self, old: Struct) -> Struct:
        fields = self._special_fields(old)
        for field in old.__struct_fields__:
            if field not in fields and (value := getattr(old, field)):
                rule = self._rules.get(holds(type(old), field) or Holds.NAME, self.value)
                fields[field] = rule(value)
        if isinstance(old, DeviceSlice):
            fields["devices"] = self._device_kinds.marked(old, fields.get("devices", ()))
        new = replace(old, **fields)
        # A version's id is a hash of its model's UID and address, which readers work out again.
        if isinstance(old, Version) and isinstance(new, Version) and old.id == _id_due(old):
            return replace(new, id=_id_due(new))
        return new

    def _special_fields(self, old: Struct) -> dict[str, Any]:
        names = self.names
        match old:
            case KubeWarning() | Notice() if old.source in COMPONENTS and _CAMEL.fullmatch(
                old.reason
            ):
                return {"reason": old.reason}
            case CoverageChanged():
                return {"unread": {names.code(k): names.prose(v) for k, v in old.unread.items()}}
            case Requirement():
                return {"values": tuple(self._label(old.key, each) for each in old.values)}
            case Taint() | Toleration():
                return {"value": self._label(old.key, old.value)}
            case Wait():
                return {
                    "nodes": {self._rule_code(code): count for code, count in old.nodes.items()},
                    "details": dict(map(self._detail, old.details.items())),
                }
            case HostPort(address="0.0.0.0" | "::"):
                return {"address": old.address}
            case TaskGroup():
                return {"placement": self._placement(old.placement)}
            case RuleStep(name="tag", value="namespace"):
                return {"name": old.name, "value": old.value}
            case RuleFilter():
                return {
                    "user_pattern": self._pattern(old.user_pattern, self._users),
                    "group_pattern": self._pattern(old.group_pattern, self._groups),
                }
            case WatchedObject():
                return {"fields": {self._path(path): each for path, each in old.fields.items()}}
            case PublishedRestated():
                return {"seen": self._published.window(old)}
            case UsageTotal() if old.by in (*NAME_OF, LABEL):
                return {"by": old.by}
            case Scaling():
                return {"metric": names.prose(old.metric)[:_LONGEST_METRIC]}
        return {}

    def _each(self, text: Rule) -> Rule:
        return lambda value: self.value(value, text)

    def _amounts(self, amounts: dict[str, float]) -> dict[str, float]:
        return {self.names.resource(name): self.value(each) for name, each in amounts.items()}

    def _reason(self, reason: str) -> str:
        """A pod's may be how its container ended, or the resource that its node lacked."""
        if ended := EXIT.fullmatch(reason):
            return self.names.code(ended[1]) + reason[ended.end(1) :]
        if reason.startswith("OutOf"):
            return "OutOf" + self.names.resource(reason.removeprefix("OutOf"))
        return self.names.code(reason)

    def _quota_resource(self, name: str) -> str:
        prefix = next((p for p in ("requests.", "limits.", "count/") if name.startswith(p)), "")
        rest = name.removeprefix(prefix)
        return prefix + (rest if rest == "storage" else self.names.resource(rest))

    def _labels(self, labels: Any) -> Any:
        if not isinstance(labels, dict):
            return self.value(labels)
        return {self.names.key(key): self._label(key, value) for key, value in labels.items()}

    def _label(self, key: str, value: str) -> str:
        compared = key in self._compared_keys and _INTEGER.fullmatch(value)
        return value if compared else self.names.name(value)

    def _feature_or_prose(self, text: str) -> str:
        """The fold and the scheduler act on a feature's name."""
        return text if text in FEATURES else self.names.prose(text)

    def _rule_code(self, code: str) -> str:
        rule, colon, resource = code.partition(":")
        return self.names.code(rule) + colon + self.names.resource(resource)

    def _detail(self, detail: tuple[str, str]) -> tuple[str, str]:
        (key, value), names = detail, self.names
        rules = {
            "feature": self._feature_or_prose,
            "problem": names.prose,
            "refusal": names.prose,
            "resource": names.resource,
        }
        return names.code(key), rules.get(key, names.name)(value)

    def _path(self, path: str) -> str:
        """As in `spec.workerGroupSpecs[gpu].replicas`, where only the brackets hold a name."""
        names = self.names
        return _PATH_PART.sub(lambda part: (names.name if part[1] else names.code)(part[0]), path)

    def _placement(self, text: str) -> str:
        try:
            spec = msgspec.json.decode(text, type=PodSpec)
        except (msgspec.DecodeError, RecursionError):
            return ""
        return msgspec.json.encode(self.value(spec)).decode()

    def _pattern(self, pattern: str, known: set[str]) -> str:
        """One that lists the pseudonyms of those whom the original matched."""
        if not pattern:
            return ""
        try:
            matched = [name for name in known if re.search(pattern, name[:128])]
        except re.error:
            matched = []
        listed = "|".join(sorted(re.escape(self.names.name(name)) for name in matched))
        return f"^(?:{listed})$" if matched else "(?!)"


def _position(text: str) -> str:
    return text if is_position(text) else "0.0"


def _id_due(version: Version) -> str:
    model = version.model
    declared = Model(model.uid, model.namespace, model.name, storage_uri=version.storage_uri)
    return declared.version().id
