"""Redaction lets no name through, and leaves a log that folds to the same shape."""

import re

import msgspec
import pytest
from msgspec import inspect

from support import failures as f
from support.filling import filled
from wakeline.events.base import Event
from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.facts.membership import Membership, TaskGroup
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.queues import RuleFilter
from wakeline.events.facts.selectors import NodeTerm, Requirement
from wakeline.events.log.interface import Entry
from wakeline.events.record import decode_record, encode_event, encode_record
from wakeline.events.types.cluster import PodObserved, PodStatusChanged
from wakeline.events.types.health import CoverageChanged
from wakeline.events.types.lifecycle import BrakeSet, TermClaimed
from wakeline.projections.fold import Fold, UnreadableRecord
from wakeline.services.cli.render.reports import state_report
from wakeline.services.common.query.export.fields import CLASSIFIED, holds
from wakeline.services.common.query.export.pseudonyms import Pseudonyms
from wakeline.services.common.query.export.redaction import Redactor
from wakeline.services.common.query.export.standard import STRUCTURAL_WORDS
from wakeline.services.common.query.export.wording import TOKEN
from wakeline.services.simulation.fuzz.seeds import all_workloads, run_seed

SECRET = "acmesecret"


def entry_of(*events, writer="shim", sequence=1, count=0):
    return Entry(sequence, writer, encode_record(writer, "t", count, 5, map(encode_event, events)))


def redacted(entries, redactor=None):
    redactor = redactor or Redactor()
    for entry in entries:
        redactor.survey(entry)
    return [redactor.entry(entry) for entry in entries]


@pytest.mark.parametrize("name", EVENT_TYPES)
def test_no_string_of_any_event_survives(name):
    original = entry_of(filled(EVENT_TYPES[name], SECRET))
    assert SECRET.encode() in original.data
    (entry,) = redacted([original])
    assert SECRET.encode() not in entry.data.lower()
    assert [type(event) for event in decode_record(entry.data).events] == [EVENT_TYPES[name]]


def test_records_that_do_not_count_or_cannot_be_read_leak_nothing_and_stay_so():
    claim = TermClaimed(SECRET, SECRET)
    later = [
        (SECRET, SECRET.encode()),
        ("shim", encode_record("shim", SECRET, 1, 5, [encode_event(claim)], era=SECRET)),
        ("shim", encode_record(SECRET, "t", 1, 5, [b'"%b"' % SECRET.encode()], replaces=SECRET)),
        ("shim", encode_record("shim", "t", 1, 5, [b'{"type":"info.%b"}' % SECRET.encode()])),
        ("shim", encode_record("shim", "t", 2, 5, [b'{"type":"term.released","acmesecret":1}'])),
        ("operator", encode_record("operator", "t", 0, 5, [b'{"type":"acmesecret"}'])),
    ]
    entries = [entry_of(claim), *(Entry(n, *each) for n, each in enumerate(later, 2))]
    copies = redacted(entries)
    assert SECRET not in repr(copies)
    verdicts = []
    for log in (entries, copies):
        fold = Fold("")
        verdicts.append([fold.apply(entry) for entry in log[:-1]])
        with pytest.raises(UnreadableRecord):
            fold.apply(log[-1])
    assert verdicts[0] == verdicts[1] and len(set(verdicts[0])) == 4


def shape(value):
    """Numbers and structure, without text or order."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return f"[{' '.join(sorted(map(shape, parts)))}]"
    return "text" if value and isinstance(value, str) else repr(value)


def report(state):
    return msgspec.json.decode(msgspec.json.encode(state_report(state)))


def sentences(event):
    wait = getattr(event, "wait", None)
    return [wait.message] if wait else [getattr(event, name, "") for name in ("why", "detail")]


def strings(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings(each)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize("workload", sorted(all_workloads()))
def test_a_rich_log_keeps_its_shape_and_loses_its_names(workload):
    entries = run_seed(3, workloads=[workload], faults=[]).entries
    redactor = Redactor()
    copies = redacted(entries, redactor)
    one, other, names, lost = Fold(""), Fold(""), set(), set()
    for number, (entry, copy) in enumerate(zip(entries, copies, strict=True)):
        steps, twins = list(one.steps(entry)), list(other.steps(copy))
        for step, twin in zip(steps, twins, strict=True):
            assert (step.position, step.ignored) == (twin.position, twin.ignored)
            assert list(map(type, step.remarks)) == list(map(type, twin.remarks))
            for said, hidden in zip(sentences(step.event), sentences(twin.event), strict=True):
                own = said.partition("the server answered")[0]
                lost.update(set(TOKEN.findall(own)) - set(TOKEN.findall(hidden)))
            names.update(part for thing in step.event.about() for part in (thing.name, thing.uid))
        if number % 20 == 0 or entry is entries[-1]:
            assert shape(report(one.state)) == shape(report(other.state))
    for uid, pod in one.state.cluster.pods.items():
        twin = other.state.cluster.pods[redactor.names.name(uid)]
        path = one.state.queues.account_of(pod.fact).leaf.path
        assert other.state.queues.account_of(twin.fact).leaf.path == redactor.names.name(path)
    text = " ".join(each for copy in copies for each in strings(msgspec.json.decode(copy.data)))
    words = set(re.split(r"[\s,:/()'\"]+", text))
    names = {name for name in names if not set(re.findall(r"\w+", name)) <= STRUCTURAL_WORDS}
    assert len(names) > 5
    # Wakeline's sentences lose nothing but names. Those of the workloads' groups are letters.
    assert {word for word in lost if word.isalpha() and len(word) > 1} <= names | {"xgboost"}
    # A one-letter name cannot be told from a word.
    assert {name for name in names & words if len(name) > 1} <= {"wakeline-queues"}


def test_messages_keep_their_words_and_lose_all_else():
    names = Pseudonyms()
    node, storage = names.name("ip-10-0-1-2"), names.name("storage")
    assert not set(node.split("-")) & {"ip", "10", "0", "1", "2"}
    said = "an earlier bind to {} could still land, and cannot be revoked yet"
    assert names.prose(said.format("ip-10-0-1-2")) == said.format(node)
    assert names.prose(said.format("storage")) == said.format(storage)
    said = (
        "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 Insufficient cpu. "
        "preemption: 0/3 nodes are available: 3 No preemption victims found for incoming pod."
    )
    assert names.prose(said) == said
    hidden = names.prose("cannot fetch s3://bucket/memory from 10.1.2.3 for 123456789012, Zoë")
    assert not re.search(r"bucket|memory|10\.1|123456789012|\bZo\b|ë", hidden)


def test_what_people_wrote_is_lost_even_in_wakelines_own_words():
    text, redactor = "the queue file is invalid for 4711 pods", Redactor()
    lead = 'Kubernetes refused the bind: admission webhook "" denied the request:'
    hidden = redactor.names.prose(f"{lead} {text}")
    assert hidden.startswith(lead)
    for left in (hidden.removeprefix(lead), redactor.value(BrakeSet("all", text)).reason):
        assert not set(left.split()) & set(text.split())


def string_fields(info, seen):
    """Each struct and field that holds text, at any depth, with None for text that is in none."""
    if isinstance(info, inspect.StrType | inspect.LiteralType):
        yield None
    elif isinstance(info, inspect.StructType):
        for field in () if info.cls in seen else info.fields:
            for found in string_fields(field.type, seen | {info.cls}):
                yield found or (info.cls, field.name)
    else:
        for part in msgspec.structs.astuple(info):
            for each in part if isinstance(part, tuple) else (part,):
                if isinstance(each, inspect.Type):
                    yield from string_fields(each, seen)


def test_every_string_field_is_classified():
    class New(Event, frozen=True):
        reason: dict[str, int] | None

    def fields(*types):
        return {each for t in types for each in string_fields(inspect.type_info(t), frozenset())}

    known = fields(*EVENT_TYPES.values())
    assert {each for each in known | fields(New) if not holds(*each)} == {(New, "reason")}
    used = {f"{base.__name__}.{name}" for struct, name in known for base in struct.__mro__}
    assert CLASSIFIED.keys() <= used | {name for _, name in known}


@pytest.mark.parametrize("name", EVENT_TYPES)
def test_no_string_survives_for_looking_like_a_reason(name):
    (entry,) = redacted([entry_of(filled(EVENT_TYPES[name], "AcmeSecret"))])
    assert b"acme" not in entry.data.lower()


@pytest.mark.parametrize(
    ("event", "readable"),
    [
        (
            f.crash_loop("web", "OOMKilled", 137),
            "CrashLoopBackOff (3 restarts; last ended with OOMKilled, exit code 137)",
        ),
        (f.pull_failure("web"), "(ErrImagePull; the registry has no such image)"),
        (f.node_lost("web"), "Ready=Unknown (NodeStatusUnknown)"),
        (f.job_failed("web", revision="12"), "revision 12, Failed=True (BackoffLimitExceeded)"),
        (
            f.workload_seen("ReplicaSet", "web", f.over_quota()),
            "is exceeded (requests.cpu: 500m more asked, 2 of 2 used)",
        ),
        (f.warned(f.thing("node", "web"), "ImageGCFailed", source="kubelet"), ", ImageGCFailed"),
        (f.preempted("web", "shop"), "Preempted: its room went to pod default/"),
        (CoverageChanged({"cronjobs": "shop"}), "without cronjobs"),
        (
            PodStatusChanged("u", "shop", "web", "Failed", reason="Error, exit code 143"),
            "(Error, exit code 143)",
        ),
        (PodStatusChanged("u", "shop", "web", "Failed", reason="OutOfcpu"), "(OutOfcpu)"),
    ],
)
def test_standard_reasons_stay_readable(event, readable):
    copy = Redactor().value(event)
    assert readable in copy.describe()
    assert not re.search(rb"web|shop|compute|typo|main", encode_event(copy))


def test_pseudonyms_are_distinct_and_differ_from_run_to_run():
    words = [*(f"w{n}" for n in range(5000)), *map(str, range(2000)), "Web", "web"]
    one, other = list(map(Pseudonyms().name, words)), list(map(Pseudonyms().name, words))
    assert len(set(one)) == len(words) and one != other
    assert one[-2].lower() == one[-1]


def test_patterns_comparisons_and_task_groups_keep_their_meaning():
    term = NodeTerm((Requirement("cores", "Gt", ("8",)),))
    spec = PodSpec(node_affinity=(term,), membership=Membership(user="ml-ana"))
    redactor = Redactor()
    redactor.survey(entry_of(PodObserved(Pod("u", "shop", "web", "u", spec))))
    for cores, matches in (("16", True), ("4", False)):
        node = redactor.value(Node("u", "n", labels={"cores": cores, "account": "4711"}))
        assert redactor.value(term).matches(node.name, node.labels) is matches
        assert "4711" not in node.labels.values()
    pattern = redactor.value(RuleFilter(user_pattern="^ml-")).user_pattern
    assert re.search(pattern, redactor.names.name("ml-ana")) and not re.search(pattern, "nobody")
    group = redactor.value(TaskGroup("g", 1, placement=msgspec.json.encode(spec).decode()))
    assert msgspec.json.decode(group.placement, type=PodSpec) == redactor.value(spec)
