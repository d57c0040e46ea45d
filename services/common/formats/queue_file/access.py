"""The parts of a queue file that name users and groups: ACLs, limits and placement rules."""

import re
from collections.abc import Mapping

from wakeline.events.facts.queues import (
    EVERYONE,
    QUEUE_NAME_PATTERN,
    ROOT,
    Limit,
    Names,
    Queue,
    RuleFilter,
    RuleStep,
    Settings,
)
from wakeline.services.common.formats.queue_file.settings import Warn, read_amounts, require_within
from wakeline.services.common.formats.yaml_values import Value, quoted

_RULES = ("provided", "user", "fixed", "tag")
_MOST_PARENT_RULES = 15
_NAME = re.compile(r"[\w:#/@.-]{1,253}\$?")
_LONGEST_PATTERN = 200


def read_submitters(queue: Value, warn: Warn) -> Names:
    users: list[str] = []
    groups: list[str] = []
    for acl in (queue["submitacl"], queue["adminacl"]):
        first, _, second = acl.text().rstrip().partition(" ")
        if " " in second:
            form = "users, one space, then groups, with commas between names"
            raise acl.invalid(f"{acl.key} has more than one space. Write {form}")
        if EVERYONE in (first, second):
            users.append(EVERYONE)
        for text, names in ((first, users), (second, groups)):
            for name in filter(None, text.split(",") if text != EVERYONE else ()):
                if _NAME.fullmatch(name):
                    names.append(name)
                else:
                    warn(acl, f"{quoted(name)} in {acl.key} is not enforced: it is no valid name")
    return Names(tuple(dict.fromkeys(users)), tuple(dict.fromkeys(groups)))


def read_limits(entries: list[Value], path: str, own: Settings, warn: Warn) -> tuple[Limit, ...]:
    limits: list[Limit] = []
    seen: set[tuple[str, str]] = set()
    for entry in entries:
        entry.only(("limit", "users", "groups", "maxresources", "maxapplications"))["limit"].text()
        names = Names(_limited(entry["users"]), _limited(entry["groups"]))
        if names == Names():
            raise entry.invalid(f"a limit of {path} names no users and no groups")
        for kind, listed in (("user", names.users), ("group", names.groups)):
            if twice := [name for name in listed if (kind, name) in seen]:
                raise entry.invalid(f"the {kind} {quoted(twice[0])} has two limits in {path}")
            seen.update((kind, name) for name in listed)
        limit = Limit(
            names, read_amounts(entry["maxresources"], warn), entry["maxapplications"].whole()
        )
        if not limit.max and not limit.max_applications:
            raise entry.invalid(f"a limit of {path} needs maxresources or maxapplications")
        require_within(limit.max, own.max, entry["maxresources"], "this limit", f"{path}'s max")
        if 0 < own.max_applications < limit.max_applications:
            raise entry["maxapplications"].invalid(f"this limit allows more than {path} itself")
        limits.append(limit)
    return tuple(limits)


def _limited(names: Value) -> tuple[str, ...]:
    for name in names.items():
        if name.text() != EVERYONE and not _NAME.fullmatch(name.text()):
            raise name.invalid(f"{quoted(name.text())} in {names.key} is no valid name")
    return tuple(dict.fromkeys(name.text() for name in names.items()))


def read_rule(rule: Value, queues: Mapping[str, Queue], warn: Warn) -> tuple[RuleStep, ...]:
    chain = [_read_step(rule, queues, warn)]
    while (rule := rule["parent"]).content is not None:
        if len(chain) > _MOST_PARENT_RULES:
            raise rule.invalid(f"a rule may have at most {_MOST_PARENT_RULES} parent rules")
        chain.append(_read_step(rule, queues, warn))
    return tuple(chain)


def _read_step(rule: Value, queues: Mapping[str, Queue], warn: Warn) -> RuleStep:
    rule.only(("name", "create", "filter", "parent", "value"))
    name, value = rule["name"].text().lower(), rule["value"].text().lower()
    create = rule["create"].flag()
    if name not in _RULES:
        raise rule["name"].invalid(f"the rule {quoted(name)} is none of {', '.join(_RULES)}")
    if name in ("fixed", "tag") and not value:
        raise rule.invalid(f"the {name} rule needs a value")
    if name == "fixed":
        _check_fixed(rule, value, create, queues)
    elif name == "tag" and value != "namespace":
        warn(rule["value"], f"the tag {quoted(value)} is not enforced: only namespace ever matches")
    elif name != "tag" and value:
        warn(rule["value"], f"value is not enforced: the {name} rule takes none")
    return RuleStep(name, value, create, _read_filter(rule["filter"]))


def _check_fixed(rule: Value, value: str, create: bool, queues: Mapping[str, Queue]) -> None:
    if not all(re.fullmatch(QUEUE_NAME_PATTERN, name) for name in value.split(".")):
        raise rule["value"].invalid(f"{quoted(value)} is no valid path of a queue")
    qualified = value.partition(".")[0] == ROOT
    if rule["parent"].content is not None:
        if qualified:
            raise rule["parent"].invalid("a fixed rule that starts at root cannot have a parent")
    elif not create and (value if qualified else f"{ROOT}.{value}") not in queues:
        raise rule["value"].invalid(f"the queue {quoted(value)} does not exist, and create is off")


def _read_filter(value: Value) -> RuleFilter:
    kind = value.only(("type", "users", "groups"))["type"].text().lower()
    if kind not in ("", "allow", "deny"):
        raise value["type"].invalid(f"a filter's type is allow or deny, not {quoted(kind)}")
    users, user_pattern = _filtered(value["users"])
    groups, group_pattern = _filtered(value["groups"])
    return RuleFilter(Names(users, groups), user_pattern, group_pattern, kind == "deny")


def _filtered(names: Value) -> tuple[tuple[str, ...], str]:
    items = names.items()
    if len(items) == 1 and re.search(r"[\^$*+?()\[{}|]", items[0].text()):
        return (), _pattern(items[0])
    for item in items:
        if not _NAME.fullmatch(item.text()):
            cause = "is no valid name, and a regular expression must be alone in its list"
            raise item.invalid(f"{quoted(item.text())} {cause}")
    return tuple(dict.fromkeys(item.text() for item in items)), ""


def _pattern(item: Value) -> str:
    """Python's engine backtracks where Go's does not, so only patterns that stay quick pass."""
    text = item.text()
    plain = re.sub(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", "x", text[:_LONGEST_PATTERN])
    choices = plain.count("?") + plain.count("(")
    if (
        len(text) > _LONGEST_PATTERN
        or re.search(r"\)[*+{]|\(\?(?!:|i\))", plain)
        or re.search(r"\\[1-9]|\[\[|--|&&|~~|\|\|", text)
        or any(len(re.findall(r"[*+{]", part)) > 3 for part in _alternatives(plain))
        or choices > 6
    ):
        raise item.invalid(
            f"the regular expression {quoted(text)} is too complex. It may have three "
            "repetitions, and no repeated group, look-around, back-reference or POSIX class"
        )
    try:
        re.compile(text)
    except (re.error, OverflowError) as fault:
        raise item.invalid(f"{quoted(text)} is no regular expression: {fault}") from None
    return text


def _alternatives(pattern: str) -> list[str]:
    return [pattern] if "(" in pattern else pattern.split("|")
