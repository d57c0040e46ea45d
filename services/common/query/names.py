"""Things as people name them, which is as kubectl does: `pod/web-0`, `po/web-0`, or `web-0`."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.kinds import WatchedKinds, is_called, kinds_meant

_LONGEST = 1000


class Name(Struct, frozen=True):
    """What was typed. An empty `kind` and a `namespace` of None each match any."""

    kind: str
    name: str
    namespace: str | None = None

    def __str__(self) -> str:
        typed = f"{self.kind}/{self.name}" if self.kind else self.name
        return typed + (f" in the namespace {self.namespace}" if self.namespace else "")

    @property
    def kinds(self) -> frozenset[str]:
        return kinds_meant(self.kind)

    def matches(self, thing: Thing, watched: WatchedKinds) -> bool:
        if self.name not in (thing.name, thing.uid, f"{thing.namespace}/{thing.name}"):
            return False
        # As in kubectl, a namespace means nothing to a thing that has none.
        inside = self.namespace in (None, thing.namespace) or not thing.namespace
        kinds = [thing.kind]
        if not thing.uid:
            # It may be a publisher's spelling of a watched kind.
            spelt = [each for each in watched if is_called(each, thing.kind, watched)]
            kinds += [each for each in spelt if "." not in each] or spelt
        return inside and (not self.kind or any(is_called(k, self.kind, watched) for k in kinds))


def same_name(one: Thing, other: Thing) -> bool:
    return (one.name, one.kind, one.namespace) == (other.name, other.kind, other.namespace)


def watched_object_meant(said: Thing, namesakes: list[Thing], kinds: WatchedKinds) -> Thing | None:
    """As for kubectl, a bare kind is the one with no group, and no namespace is `default`."""
    if said in namesakes:
        return said
    fitting = [
        each
        for each in namesakes
        if each.kind in kinds
        and is_called(each.kind, said.kind, kinds)
        and (said.namespace in ("", each.namespace) or not each.namespace)
    ]
    fitting = [each for each in fitting if "." not in each.kind] or fitting
    fitting = [each for each in fitting if each.namespace == "default"] or fitting
    return fitting[0] if len(fitting) == 1 else None


def parse_name(text: str, namespace: str | None = None) -> Name:
    """`KIND/NAME`, `KIND NAME`, `KIND/NAMESPACE/NAME`, a bare name, or a UID."""
    if len(text) + len(namespace or "") > _LONGEST:
        raise InputError(f"A name can have at most {_LONGEST:,} characters.")
    # Arguments that are not UTF-8 arrive with surrogates, which no name in a log holds.
    words = text.encode(errors="replace").decode().strip()
    kind, _, name = words.partition(" " if " " in words.partition("/")[0] else "/")
    if words == kind:
        kind, name = "", words
    if not name.strip():
        raise InputError(f"{text!r} names nothing. Write KIND/NAME, such as pod/web-0.")
    return Name(kind, name.strip(), namespace and namespace.encode(errors="replace").decode())


def command_line_name(thing: Thing) -> str:
    """What to type to mean this thing."""
    return f"{thing.kind}/{thing.name}" + (f" -n {thing.namespace}" if thing.namespace else "")
