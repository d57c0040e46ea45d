"""Reading `queues.yaml`: what it means, which line is at fault, and what is warned of."""

import json
import random
import re
import textwrap

import msgspec
import pytest

from support.programs import CHECKOUT, shared_path
from support.queues import queue, queue_file
from wakeline.events.errors import InputError
from wakeline.events.facts.queues import Limit, Names, QueueFile, QueueFileFault, Settings
from wakeline.events.record import encode_event
from wakeline.events.types.queues import QueueFileAccepted, QueueFileRefused
from wakeline.projections.queue_tree import QueueTree
from wakeline.services.common.formats.queue_file.reading import load_queue_file, read_queue_file
from wakeline.services.controller.queues import queue_config_map

FULL = """\
partitions:
  - name: default
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 4, memory: 1.5}}
    preemption: {enabled: false}
    placementrules:
      - name: User
        create: true
        filter: {type: deny, users: ["^svc-.*$"], groups: [bots, ci]}
        parent: {name: fixed, value: root.people}
      - {name: tag, value: namespace, create: true}
    limits:
      - {limit: everyone, users: ["*"], maxapplications: 9}
    queues:
      - name: root
        submitacl: "*"
        properties: {application.sort.policy: fair, priority.offset: 7, preemption.delay: 1m30s}
        childtemplate: {maxapplications: 2}
        queues:
          - name: People
            parent: true
            submitacl: "sue,bob dev"
            adminacl: " ops"
            properties: {preemption.policy: disabled, priority.policy: fence}
            resources: &size
              guaranteed: {vcore: 500m, memory: 1G}
              max: {vcore: 10, memory: 2Gi, nvidia.com/gpu: 0}
          - name: batch
            resources: {<<: *size, guaranteed: {}}
"""


def under_root(text):
    """The text starts at line 7."""
    head = (
        'partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: "*"\n    queues:\n'
    )
    return head + textwrap.indent(text, "    ")


def in_partition(text):
    """The text starts at line 4."""
    head = 'partitions:\n- name: default\n  queues: [{name: a, submitacl: "*"}]\n'
    return head + textwrap.indent(text, "  ")


def as_config_map(text):
    return "kind: ConfigMap\ndata:\n  queues.yaml: |\n" + textwrap.indent(text, "    ")


def test_every_key_has_its_meaning():
    file = read_queue_file(FULL)
    root, people, batch = file.queues
    most = {"cpu": 10_000, "memory": 2 << 30, "nvidia.com/gpu": 0}
    assert (file.packs, file.preempts, file.warnings) == (True, False, ())
    assert file.resource_weights == {"cpu": 4, "memory": 1.5}
    assert root.limits == (Limit(Names(("*",)), {}, 9),)
    assert (people.path, people.leaf, batch.leaf) == ("root.people", False, True)
    assert people.submitters == Names(("sue", "bob"), ("dev", "ops"))
    assert people.settings.guaranteed == {"cpu": 500, "memory": 10**9}
    assert (people.settings.preemption, people.settings.priority_fence) == ("disabled", True)
    assert people.template.max_applications == 2
    assert batch.settings == Settings(max=most, fair=True, preemption_delay_ms=90_000)
    assert [[step.name for step in rule] for rule in file.rules] == [["user", "fixed"], ["tag"]]
    assert file.rules[0][0].filter.user_pattern == "^svc-.*$"


def test_a_missing_root_is_put_on_top():
    assert [each.path for each in read_queue_file(in_partition("")).queues] == ["root", "root.a"]


def test_every_sample_of_yunikorn_loads():
    paths = sorted(shared_path("data", "manifests", "yunikorn-queues").glob("*.yaml"))
    assert len(paths) == 9
    for path in paths:
        loaded = load_queue_file(path)
        file = read_queue_file(loaded.text)
        assert isinstance(file, QueueFile), path
        assert len(file.warnings) == len(loaded.warnings)


def test_the_example_in_the_docs_loads_without_a_warning(tmp_path):
    page = (CHECKOUT / "docs" / "queues.md").read_text()
    (tmp_path / "q.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert load_queue_file(tmp_path / "q.yaml").warnings == ()


def rule_for(pattern):
    return in_partition(f"placementrules:\n- name: user\n  filter: {{users: ['{pattern}']}}")


FAULTS = [
    ("", 1, "it is empty"),
    ("hello", 1, "must be a map"),
    ("partitions: [", 2, "not valid YAML"),
    ("partitions:\n\t- name: x", 2, "not tabs"),
    ("partitions: []\n\x00", 2, "not text"),
    ("partitions: []\n---\na: b", 3, "second document"),
    ("partitions: *nowhere", 1, "names no anchor"),
    ("partitions:\n- {{ x }}: y", 2, "render it first"),
    ("partitions:\n- name: gpu\n  queues: [{name: a}]", 1, "one named default"),
    ("partitions:\n- name: default", 2, "needs queues"),
    (under_root("- name: a\n  maxx: 1"), 8, "'maxx' is unknown here"),
    (under_root("- name: a\n  name: b"), 8, "comes twice"),
    (under_root("- name: a\n- name: A"), 8, "two queues named root.a"),
    (under_root("- name: a.b"), 7, "a queue's name"),
    (under_root("- name: a\n  parent: maybe"), 8, "true or false"),
    (under_root("- name: a\n  maxapplications: -1"), 8, "whole number"),
    (under_root("- name: a\n  submitacl: a b c"), 8, "more than one space"),
    (under_root("- name: a\n  resources:\n    max:\n      vcore: lots"), 10, "not a quantity"),
    (under_root("- name: a\n  resources:\n    max: {memory: 1e30}"), 9, "64 bits"),
    (under_root("- name: a\n  resources:\n    max: {cpu: 1, vcore: 1}"), 9, "same resource"),
    (
        under_root("- name: a\n  resources:\n    max: {vcore: 1}\n    guaranteed: {vcore: 2}"),
        10,
        "guarantee is more cpu than its max: 2 against 1",
    ),
    (
        under_root(
            "- name: a\n  resources: {max: {vcore: 1}}\n  queues:\n  - name: b\n    queues:\n"
            "    - {name: c, resources: {max: {vcore: 2}}}"
        ),
        12,
        "root.a.b.c's max is more cpu than that of a queue above it",
    ),
    (
        under_root(
            "- name: a\n  resources: &one {guaranteed: {vcore: 1}}\n  queues:\n"
            "  - {name: b, resources: *one}\n  - {name: c, resources: *one}"
        ),
        9,
        "the sum of the guarantees under root.a",
    ),
    (
        under_root("- name: a\n  maxapplications: 1\n  queues:\n  - {name: b, maxapplications: 2}"),
        10,
        "more than its parent",
    ),
    (under_root("- name: a") + "\n    resources: {max: {vcore: 1}}", 8, "root may have no"),
    (under_root("- name: a\n  limits:\n  - maxapplications: 1"), 9, "no users and no groups"),
    (under_root("- name: a\n  limits:\n  - users: [sue]"), 9, "needs maxresources"),
    (
        under_root("- name: a\n  limits:\n  - &l {users: [sue], maxapplications: 1}\n  - *l"),
        10,
        "'sue' has two limits",
    ),
    (in_partition("nodesortpolicy: {type: random}"), 4, "fair or binpacking"),
    (in_partition("nodesortpolicy: {resourceweights: {vcore: nan}}"), 4, "must be a number"),
    (in_partition("placementrules:\n- name: magic"), 5, "'magic' is none of"),
    (in_partition("placementrules:\n- name: tag"), 5, "needs a value"),
    (in_partition("placementrules:\n- {name: fixed, value: b}"), 5, "does not exist"),
    (in_partition("placementrules:\n- name: user\n  parent: [a]"), 6, "parent must be a map"),
    (rule_for("a("), 6, "no regular expression"),
    (rule_for("(a+)+$"), 6, "too complex"),
    (rule_for(".*.*.*.*x"), 6, "too complex"),
    ("a: " + "[" * 100, 1, "nested more than"),
    ("a: " + "[" * 100_000, 1, "nest"),
    ("#" * (1 << 20) + "\n", 1, "larger than 1 MiB"),
    (
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
        6,
        "aliases expanded",
    ),
    (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]", 2, "aliases expanded"),
]


@pytest.mark.parametrize(("text", "line", "cause"), FAULTS, ids=[each[2] for each in FAULTS])
def test_an_invalid_file_is_refused_with_its_line_and_cause(text, line, cause):
    fault = read_queue_file(text)
    assert isinstance(fault, QueueFileFault)
    assert cause in fault.cause
    assert fault.line == line


def test_a_file_too_large_for_a_record_is_refused():
    leaves = ",".join(f"{{name: {'q' * 55}{number}}}" for number in range(6000))
    deep = f"- name: {'a' * 64}\n  queues:\n  - name: {'b' * 64}\n    queues: [{leaves}]"
    assert "one record" in read_queue_file(under_root(deep)).cause


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (under_root("- name: a\n  properties: {x: y}"), "line 8: the property 'x' of root.a is"),
        (under_root("- name: a\n  properties: {priority.offset: up}"), "'up' is not a 32-bit"),
        (under_root("- name: a\n  properties: {application.sort.policy: stateaware}"), "fifo or"),
        (under_root("- name: a\n  childtemplate: {maxapplications: 1}"), "root.a is a leaf"),
        (under_root("- name: a\n  submitacl: sue,b*b"), "'b*b' in submitacl is not enforced"),
        (in_partition("statedumpfilepath: x"), "line 4: statedumpfilepath is not enforced"),
        (in_partition("usergroupresolver: {type: ldap}"), "usergroupresolver is not enforced"),
        (in_partition("preemption: {quotapreemptionenabled: true}"), "quotapreemptionenabled"),
        (in_partition("placementrules: [{name: tag, value: team}]"), "the tag 'team' is not"),
        (in_partition("") + "- {name: gpu, queues: [{name: a}]}", "line 4: the partition 'gpu'"),
        (in_partition("") + "checksum: ABC", "checksum is not enforced"),
        (queue_file(queue("a"), root={"submitacl": ""}), "nobody may submit to root.a"),
    ],
)
def test_what_is_not_enforced_is_named(text, warning):
    (said,) = read_queue_file(text).warnings
    assert warning in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("wrapping", ["bare", "config map", "json"])
def test_however_it_was_saved_it_reads_alike(tmp_path, encoding, wrapping):
    text = {
        "bare": FULL,
        "config map": "---\n" + as_config_map(FULL),
        "json": json.dumps(queue_config_map(FULL), indent=1),
    }[wrapping]
    (tmp_path / "q").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert (
        read_queue_file(load_queue_file(tmp_path / "q").text).queues == read_queue_file(FULL).queues
    )


def test_an_error_names_the_line_of_the_file_on_disk(tmp_path):
    path, inner = tmp_path / "q.yaml", under_root("- name: a\n  maxx: 1")
    path.write_text(as_config_map(inner))
    with pytest.raises(InputError, match=r"q\.yaml:11: the key 'maxx'"):
        load_queue_file(path)
    path.write_text(json.dumps(queue_config_map(inner)))
    with pytest.raises(InputError, match=r"q\.yaml:1: line 8 of queues\.yaml: the key 'maxx'"):
        load_queue_file(path)
    path.write_text("kind: ConfigMap\ndata: {queues.yml: x}")
    with pytest.raises(InputError, match=r"no ConfigMap here has the key queues\.yaml"):
        load_queue_file(path)
    with pytest.raises(InputError, match="Cannot read the queue file"):
        load_queue_file(tmp_path)


def test_a_mangled_file_is_read_or_refused_and_the_log_can_hold_either():
    chance = random.Random(1)
    tokens = re.findall(r"[\w./]+|\s+|.", FULL)
    junk = [
        *tokens,
        *"[]{}*&!|>~?%\t\x00\x1b\ud800é",
        "null",
        "9" * 5000,
        "-1",
        '"\\ud800"',
        "!%ff ",
    ]
    accepted = 0
    for _ in range(2000):
        mangled = list(tokens)
        for _ in range(chance.randint(1, 2)):
            mangled[chance.randrange(len(mangled))] = chance.choice([*junk, *[""] * 40])
        read = read_queue_file(text := "".join(mangled))
        if isinstance(read, QueueFile):
            accepted += 1
            event = QueueFileAccepted(read)
            assert QueueTree(read).account("a", "svc-x", ("ci",), "ns").queues[-1].path == "root"
        else:
            event = QueueFileRefused(read)
            assert 1 <= read.line <= text.count("\n") + 2
            assert read.cause.isprintable()
            assert len(read.cause) < 500
        assert msgspec.json.decode(encode_event(event), type=type(event)) == event
    assert 50 < accepted < 1500


def test_a_delay_has_no_days_as_in_yunikorn():
    file = read_queue_file(queue_file(queue("a", properties={"preemption.delay": "1d"})))
    assert file.queues[-1].settings.preemption_delay_ms == 30_000
    assert "'1d' is not a duration" in file.warnings[0]


@pytest.mark.parametrize(
    "keys",
    [
        lambda amounts: {"guaranteed": amounts},
        lambda amounts: {"max": amounts},
        lambda amounts: {"limits": [{"users": ["*"], "maxresources": amounts}]},
    ],
)
def test_a_fraction_of_a_device_is_warned_of(keys):
    amounts = {"nvidia.com/gpu": 0.5, "amd.com/gpu": 2.0, "vcore": 0.5, "memory": "0.1Gi"}
    [warning] = read_queue_file(queue_file(queue("a", **keys(amounts)))).warnings
    assert warning.endswith("nvidia.com/gpu comes only in whole numbers, so '0.5' counts as 1")
