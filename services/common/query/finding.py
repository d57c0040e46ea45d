"""Finds the thing that someone means, among all that the log has ever mentioned."""

import difflib
import re
from collections.abc import Iterable

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.projections.gang_names import as_logged
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.managed_index import healing
from wakeline.services.common.query.names import Name, command_line_name, parse_name

_SELECT = "SELECT DISTINCT kind, namespace, name FROM mentions"
_SELECT_UID = "SELECT DISTINCT kind, namespace, name, uid FROM mentions"
_SHORT_UID = re.compile(r"[0-9a-fA-F-]{4,}")
_LAST = "\U0010ffff"
# These take their name from another thing, which is then the one that a bare name means.
_NAMESAKES = ("application", "gang")
_NEIGHBOURS = 500
_SUGGESTED = 4


class UnknownName(InputError):
    """No thing has this name, or several do. `near` has those that may have been meant."""

    def __init__(self, message: str, near: list[Thing]) -> None:
        super().__init__(message)
        self.near = near


@healing
async def resolve(indexed: IndexedLog, text: str, namespace: str | None = None) -> Thing:
    """The thing with this name. It has a UID only if it was named by its UID."""
    name = parse_name(text, namespace)
    inner = name.name.partition("/")[2]
    rows = await indexed.store.rows(f"{_SELECT} WHERE name IN (?, ?)", name.name, inner)
    rows += await indexed.store.rows(f"{_SELECT_UID} WHERE uid = ? AND uid != ''", name.name)
    named, kinds = [Thing(*row) for row in rows], indexed.watched_kinds
    meant = dict.fromkeys([await indexed.meant_by(thing) for thing in named])
    found = [t for t in meant if name.matches(t, kinds)] or [
        t for t in named if name.matches(t, kinds)
    ]
    found = [thing for thing in found if not thing.uid] or found
    if len(found) > 1:
        # A publisher's slip, such as a missing namespace, must not hide what Wakeline has seen.
        found = [thing for thing in found if not await _is_hearsay(indexed, thing)] or found
    found = [thing for thing in found if thing.kind not in (*_NAMESAKES, "group")] or found
    if name.kind:
        # As in kubectl, `job` is Kubernetes' own if there is a choice.
        found = [thing for thing in found if "." not in thing.kind] or found
    if len({thing.kind for thing in found}) == 1:
        found = [thing for thing in found if thing.namespace == "default"] or found
    if len(found) == 1:
        return await _as_logged(indexed, found[0])
    if found:
        raise UnknownName(f"{name} could be {_either(found)}. Say which.", found)
    near = await _near(indexed, name)
    hint = f"Did you mean {_either(near)}?" if near else "`wakeline replay` lists what there is."
    damage = f" {indexed.damage}" if indexed.damage else ""
    raise UnknownName(f"The log never mentions {name}. {hint}{damage}", near)


@healing
async def search(indexed: IndexedLog, text: str, limit: int = 20) -> list[Thing]:
    """Things whose name starts with the text, then whose UID does, then whose name contains it.

    A kind, a namespace or both narrow it: `pod/we`, `shop/we`, `pod/shop/we`.
    """
    if not (text := text.strip(" /")):
        return []
    name = parse_name(text)
    of_kind = f"kind IN ({', '.join('?' * len(name.kinds))})"
    namespace, _, inner = name.name.partition("/")
    # Each way to read it: a part of a name, and what else must hold. Names can have slashes too.
    readings: list[tuple[str, str, Iterable[str]]] = [(name.name, "1", ())]
    if name.kind:
        readings = [
            (name.name, f"({of_kind} OR namespace = ?)", (*name.kinds, name.kind)),
            (inner, f"{of_kind} AND namespace = ?", (*name.kinds, namespace)),
            (f"{name.kind}/{name.name}", "1", ()),
        ]
    readings = [each for each in readings if each[0]]
    found: dict[Thing, None] = {}

    async def add(sql: str, *values: str) -> None:
        if len(found) < limit:
            rows = await indexed.store.rows(f"{sql} LIMIT ?", *values, 2 * limit)
            things = sorted((Thing(*row) for row in rows), key=lambda t: t.kind in _NAMESAKES)
            found.update(dict.fromkeys(things))

    for part, rule, values in readings:
        await add(f"{_SELECT} WHERE name BETWEEN ? AND ? AND {rule}", part, part + _LAST, *values)
    uid, rule, values = readings[0]
    span = (uid.lower(), uid.lower() + _LAST) if _SHORT_UID.fullmatch(uid) else (uid, uid)
    await add(f"{_SELECT_UID} WHERE uid BETWEEN ? AND ? AND uid != '' AND {rule}", *span, *values)
    # This one reads every name, so it tries all the readings at once.
    contains = " OR ".join(f"{rule} AND instr(lower(name), ?)" for _, rule, _ in readings)
    bound = [each for part, _, values in readings for each in (*values, part.lower())]
    await add(f"{_SELECT} WHERE {contains}", *bound)
    return list(found)[:limit]


async def _as_logged(indexed: IndexedLog, thing: Thing) -> Thing:
    """A gang that is named after its owner stands for that owner's latest."""
    if thing.kind != "gang" or thing.uid:
        return thing
    sql = "SELECT uid FROM mentions WHERE name = ? AND kind = 'gang' AND namespace = ?"
    rows = await indexed.store.rows(
        f"{sql} ORDER BY last DESC LIMIT 1", thing.name, thing.namespace
    )
    return replace(as_logged(replace(thing, uid=rows[0][0])), uid="") if rows else thing


async def _is_hearsay(indexed: IndexedLog, thing: Thing) -> bool:
    said = await indexed.published_about(thing, indexed.last)
    return bool(said) and not await indexed.positions_of(thing)


async def _near(indexed: IndexedLog, name: Name) -> list[Thing]:
    """Similar names to suggest. Comparing with all would be slow, so only likely ones are."""
    rows, word = indexed.store.rows, name.name.lower()
    nearby = await rows(f"{_SELECT} WHERE name >= ? ORDER BY name LIMIT ?", word, _NEIGHBOURS)
    nearby += await rows(f"{_SELECT} WHERE name < ? ORDER BY name DESC LIMIT ?", word, _NEIGHBOURS)
    # A slip near the start of a name sorts it far away, but leaves its end as it was.
    sql = f"{_SELECT} WHERE instr(lower(name), ?) LIMIT ?"
    nearby += await rows(sql, word[len(word) // 3 :], _NEIGHBOURS)
    matcher = difflib.SequenceMatcher(b=word[:100])
    scored = []
    for thing in (Thing(*row) for row in dict.fromkeys(nearby)):
        matcher.set_seq1(thing.name.lower()[:100])
        score = max(matcher.ratio(), 0.8 if word in thing.name.lower() else 0)
        if score >= 0.6:
            score += 0.15 if thing.kind in name.kinds else 0
            score += 0.05 if thing.namespace == name.namespace else 0
            scored.append((-score, thing.kind in _NAMESAKES, str(thing), thing))
    best = min(scored)[0] if scored else 0
    near: dict[tuple[str, str], Thing] = {}
    for score, _, _, thing in sorted(scored):
        if score < best + 0.1 and len(near) < _SUGGESTED:
            near.setdefault((thing.namespace, thing.name), thing)
    return list(near.values())


def _either(things: Iterable[Thing]) -> str:
    names = [command_line_name(thing) for thing in things]
    more = f", or {len(names) - _SUGGESTED:,} more" if len(names) > _SUGGESTED else ""
    return " or ".join(names[:_SUGGESTED]) + more
