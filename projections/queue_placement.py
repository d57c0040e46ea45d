"""YuniKorn's placement rules and ACLs: which queue a pod goes to, or why it may go to none."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from wakeline.events.facts.queues import (
    DEEPEST_QUEUE,
    DEFAULT_QUEUE,
    EVERYONE,
    QUEUE_NAME_PATTERN,
    ROOT,
    Names,
    Queue,
    RuleFilter,
    RuleStep,
)
from wakeline.events.facts.waits import Wait

_NAME = re.compile(QUEUE_NAME_PATTERN)
_IMPLICIT_RULES = ((RuleStep("provided"),),)
_LAST_RESORT = (RuleStep("fixed", DEFAULT_QUEUE),)
# Anyone who can make a pod chooses these names, so the work of a pattern on them is bounded.
_LONGEST_MATCHED = 128
_MOST_GROUPS_MATCHED = 256


class Applicant(NamedTuple):
    queue: str
    user: str
    groups: tuple[str, ...]
    namespace: str


class Outcome(NamedTuple):
    """With a `refusal` the pod may not start, and `path` is where it counts if it runs already."""

    path: str
    refusal: Wait | None = None


def lineage(path: str) -> Iterator[str]:
    """A queue's path, then its parent's, and so on up to the root."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def place(
    queues: Mapping[str, Queue], rules: Sequence[Sequence[RuleStep]], who: Applicant
) -> Outcome:
    first_refused: Outcome | None = None
    asked_in_vain: Outcome | None = None
    for chain in rules or _IMPLICIT_RULES:
        if outcome := _try(queues, chain, who):
            if outcome.refusal is None:
                return outcome
            first_refused = first_refused or outcome
            if chain[0].name == "provided":
                asked_in_vain = asked_in_vain or outcome
    if asked_in_vain:
        # A mistyped name must not spend the default queue's quota unnoticed.
        return asked_in_vain
    if DEFAULT_QUEUE in queues and (outcome := _try(queues, _LAST_RESORT, who)):
        return first_refused if outcome.refusal and first_refused else outcome
    if first_refused:
        return first_refused
    message = (
        f"no placement rule gives it a queue, and there is no {DEFAULT_QUEUE}. "
        "Name a queue with the label wakeline.dev/queue"
    )
    return Outcome(labelled_path(who.queue), Wait("NoQueue", message))


def labelled_path(asked: str) -> str:
    return _bounded(_below(ROOT, asked.lower())) if asked else DEFAULT_QUEUE


def _try(queues: Mapping[str, Queue], chain: Sequence[RuleStep], who: Applicant) -> Outcome | None:
    """None if the rule does not apply to this pod at all."""
    steps: list[tuple[RuleStep, str]] = []
    for step in chain:
        name = _name_from(step, who).lower()
        if not name or not _passes(step.filter, who):
            return None
        steps.append((step, name))
        if _is_qualified(step, name):
            break
    path, missing = ROOT, False
    for step, name in reversed(steps):
        if _is_qualified(step, name):
            path = name
        else:
            path += "." + (name if step.name == "fixed" else name.replace(".", "_dot_"))
        missing = missing or (path not in queues and not step.create)
    valid = path.count(".") < DEEPEST_QUEUE and all(map(_NAME.fullmatch, path.split(".")))
    path = _bounded(path)
    if missing or not valid:
        problem = "does not exist" if valid else "has no valid name"
        return _refused(path, "UnknownQueue", f"queue {path} {problem}")
    return _enter(queues, path, who)


def _enter(queues: Mapping[str, Queue], path: str, who: Applicant) -> Outcome:
    known = [queues[each] for each in lineage(path) if each in queues]
    if known and known[0].path == path and not known[0].leaf:
        return _refused(path, "QueueNotLeaf", f"queue {path} is a parent: pods go only in leaves")
    if known and known[0].path != path and known[0].leaf:
        message = f"queue {path} cannot be made, because {known[0].path} is a leaf"
        return _refused(path, "UnknownQueue", message)
    if not any(_lists(queue.submitters, who) for queue in known):
        message = (
            f"user {who.user[:_LONGEST_MATCHED]} may not submit to queue {path}: "
            "no submitacl or adminacl on it or above it allows that"
        )
        return _refused(path, "QueueAccessDenied", message)
    return Outcome(path)


def _refused(path: str, code: str, message: str) -> Outcome:
    return Outcome(path, Wait(code, message, details={"queue": path}))


def _name_from(step: RuleStep, who: Applicant) -> str:
    if step.name == "tag":
        return who.namespace if step.value == "namespace" else ""
    return {"provided": who.queue, "user": who.user, "fixed": step.value}.get(step.name, "")


def _is_qualified(step: RuleStep, name: str) -> bool:
    # A user may be called `root.x`, and a namespace `root`. Neither names a queue by its path.
    return step.name in ("provided", "fixed") and (name == ROOT or name.startswith("root."))


def _below(parent: str, name: str) -> str:
    qualified = name == ROOT or name.startswith("root.")
    return name if qualified else f"{parent}.{name.replace('.', '_dot_')}"


def _bounded(path: str) -> str:
    return ".".join(name[:80] for name in path.split(".")[:DEEPEST_QUEUE])


def _lists(names: Names, who: Applicant) -> bool:
    if EVERYONE in names.users or who.user in names.users:
        return True
    return any(group in who.groups for group in names.groups)


def _passes(wanted: RuleFilter, who: Applicant) -> bool:
    if wanted.names == Names() and not wanted.user_pattern and not wanted.group_pattern:
        return not wanted.deny
    named = (
        _lists(wanted.names, who)
        or _matches(wanted.user_pattern, (who.user,))
        or _matches(wanted.group_pattern, who.groups[:_MOST_GROUPS_MATCHED])
    )
    return named != wanted.deny


def _matches(pattern: str, names: Sequence[str]) -> bool:
    return bool(pattern) and any(re.search(pattern, name[:_LONGEST_MATCHED]) for name in names)
