"""Which queue a pod goes to. Most cases are the examples of YuniKorn's own manual."""

import pytest

from support.programs import shared_path
from support.queues import queue, queue_file
from wakeline.projections.queue_tree import QueueTree
from wakeline.services.common.formats.queue_file.reading import load_queue_file, read_queue_file


def placed(text, asked="", user="", groups=(), namespace="shop"):
    """The queue, or the reason for none."""
    account = QueueTree(read_queue_file(text)).account(asked, user, groups, namespace)
    return account.refusal.code if account.refusal else account.leaf.path


def rule(name, value="", create=True, **keys):
    return {"name": name, "value": value, "create": create, **keys}


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("", "root.default"),
        ("root.team.a", "root.team.a"),
        ("Root.Team.A", "root.team.a"),
        ("solo", "root.solo"),
        ("root.typo", "UnknownQueue"),
        ("team.a", "UnknownQueue"),
        ("root..a", "UnknownQueue"),
        ("root." + "x." * 500, "UnknownQueue"),
        ("root.team", "QueueNotLeaf"),
        ("root", "QueueNotLeaf"),
    ],
)
def test_with_no_rules_a_pod_gets_the_queue_that_it_names(asked, expected):
    text = queue_file(queue("team", queue("a")), queue("solo"), queue("default"))
    assert placed(text, asked) == expected


def test_with_no_default_queue_a_pod_must_name_one():
    assert placed(queue_file(queue("a"))) == "NoQueue"


@pytest.mark.parametrize(
    ("rules", "who", "expected"),
    [
        ([rule("provided", parent=rule("user"))], {"asked": "q", "user": "dev"}, "root.dev.q"),
        ([rule("provided", parent=rule("user"))], {"asked": "root.q", "user": "dev"}, "root.q"),
        ([rule("provided")], {"asked": "root.leaf.below"}, "UnknownQueue"),
        ([rule("user")], {"user": "finance.test"}, "root.finance_dot_test"),
        ([rule("user")], {"user": "root.leaf"}, "root.root_dot_leaf"),
        ([rule("user")], {}, "root.nobody"),
        ([rule("user", create=False), rule("fixed", "leaf")], {"user": "x"}, "root.leaf"),
        ([rule("user", parent=rule("tag", "namespace", False))], {}, "UnknownQueue"),
        ([rule("user", parent=rule("fixed", "a.b"))], {}, "root.a.b.nobody"),
        ([rule("provided", create=False), rule("tag", "namespace")], {"asked": "x"}, "root.shop"),
        ([rule("tag", "namespace")], {"namespace": "root"}, "root.root"),
        ([rule("user", filter={"groups": ["dev*"]})], {"groups": ("a", "dev_app")}, "root.nobody"),
        ([rule("user", filter={"groups": ["^dev$"]})], {"groups": ("dev_app",)}, "NoQueue"),
        ([rule("user", filter={"type": "deny", "users": ["a", "b"]})], {"user": "b"}, "NoQueue"),
        ([rule("user", filter={"type": "deny", "users": ["a", "b"]})], {"user": "c"}, "root.c"),
    ],
)
def test_the_first_rule_that_matches_wins(rules, who, expected):
    assert placed(queue_file(queue("leaf"), placementrules=rules), **who) == expected


def test_an_acl_of_the_queue_or_of_one_above_it_lets_a_user_in():
    team = queue("team", queue("a", submitacl="sue dev"), adminacl=" ops")
    text = queue_file(team, queue("default", submitacl="*"), root={"submitacl": ""})
    for who in ({"user": "sue"}, {"groups": ("dev",)}, {"groups": ("x", "ops")}):
        assert placed(text, "root.team.a", **who) == "root.team.a"
    for who in ({}, {"user": "dev"}, {"groups": ("sue",)}, {"user": "*"}, {"groups": ("*",)}):
        assert placed(text, "root.team.a", **who) == "QueueAccessDenied"


def test_yunikorns_sample_of_rules_places_each_tenant():
    folder = shared_path("data", "manifests", "yunikorn-queues")
    text = load_queue_file(folder / "authz_placement-rules_yunikorn-configs.yaml").text
    assert placed(text, "high", "admin", ("admin",)) == "root.system.high"
    assert placed(text, "", "sue", ("group-a",)) == "root.tenants.group-a.sue"
    assert placed(text, "", "kim", ("group-b",)) == "root.tenants.group-b.shop"
    assert placed(text, "", "eve", ("other",)) == "NoQueue"


def test_a_made_queue_takes_the_nearest_template():
    def template(vcore):
        return {"childtemplate": {"resources": {"max": {"vcore": vcore}}}}

    parents = (queue("own", parent=True, **template(21)), queue("none", parent=True))
    text = queue_file(*parents, root=template(20), placementrules=[rule("provided")])
    tree = QueueTree(read_queue_file(text))
    for path, cpu in (("root.own.x", 21_000), ("root.none.x", 20_000), ("root.own.x.y", 21_000)):
        (limit,) = tree.account(path, "", (), "shop").limits
        assert (limit.key[0], limit.max) == (path, {"cpu": cpu})
