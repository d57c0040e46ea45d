"""pod_fields.md is true of the API server's schema and of the pod reader."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec import inspect

from support.objects import pod
from support.programs import CHECKOUT
from support.scene import fact_of
from wakeline.services.common.kube.reading import pod_shape

# Types that have the rows of another.
ALIASES = {"EphemeralContainer": "Container", "PodAntiAffinity": "PodAffinity"}
# Their insides say nothing about where a pod may go, or matter only by being there.
OPAQUE = {"ContainerState", "EphemeralVolumeSource", "PodCondition", "Quantity", "Time"}
# A volume is decoded as a plain map, and these of its sources one by one.
VOLUME_SOURCES = {
    "PersistentVolumeClaimVolumeSource": pod_shape.ClaimSource,
    "ProjectedVolumeSource": pod_shape.ProjectedSource,
}


class Row(NamedTuple):
    treatment: str
    text: str
    newer: bool


def read_table():
    table = defaultdict(dict)
    page = Path(__file__).with_name("pod_fields.md").read_text()
    for kind, fields, text in re.findall(r"^\| (\w+) \| (\*?`.*) \| (.*) \|$", page, re.M):
        for star, name in re.findall(r"(\*?)`(\w+)`", fields):
            assert name not in table[kind], f"{kind}.{name} is listed twice"
            table[kind][name] = Row(re.match(r"\w+", text)[0], text, bool(star))
    return dict(table)


TABLE = read_table()


@pytest.fixture(scope="module")
def schemas(control_plane):
    listed = control_plane.get("/openapi/v3/api/v1")["components"]["schemas"]
    return {name.rpartition(".")[2]: each.get("properties", {}) for name, each in listed.items()}


def type_in(schema):
    found = re.search(r'schemas/[\w.]+\.(\w+)"', json.dumps(schema))
    return found and found[1]


def unlisted(schemas):
    for kind in (*TABLE, *ALIASES):
        for name, schema in schemas[kind].items():
            row, inner = TABLE[ALIASES.get(kind, kind)].get(name), type_in(schema)
            if row is None:
                yield f"{kind}.{name}"
            elif row.treatment not in ("None", "Waits"):
                values = schema.get("enum", ())
                yield from (
                    f"{kind}.{name}={each}" for each in values if f"`{each}`" not in row.text
                )
                if inner and inner not in {*TABLE, *ALIASES, *OPAQUE}:
                    yield inner


@pytest.mark.real
def test_every_field_and_choice_of_the_api_server_is_in_the_table(schemas):
    assert list(unlisted(schemas)) == []


@pytest.mark.real
def test_a_new_field_operator_or_type_is_noticed(schemas):
    newer = json.loads(json.dumps(schemas))
    newer["VolumeMount"]["novel"] = {}
    newer["Toleration"]["operator"]["enum"].append("SemverGt")
    newer["Affinity"]["nodeAffinity"] = {"$ref": "#/components/schemas/io.k8s.Novel"}
    assert set(unlisted(newer)) == {"VolumeMount.novel", "Toleration.operator=SemverGt", "Novel"}


@pytest.mark.real
def test_the_table_has_no_field_that_the_api_server_lacks_unless_it_says_so(schemas):
    for kind, rows in TABLE.items():
        served = {
            name for each in schemas if ALIASES.get(each, each) == kind for name in schemas[each]
        }
        assert {name for name, row in rows.items() if not row.newer} <= served


def struct_in(info):
    match info:
        case inspect.StructType():
            return info
        case inspect.ListType():
            return struct_in(info.item_type)
        case inspect.UnionType():
            return struct_in(info.types[0])
    return None


@pytest.mark.real
def test_the_reader_decodes_the_fields_that_the_table_says_it_does(schemas):
    roots = {"PodSpec": pod_shape.Spec, "PodStatus": pod_shape.Status, **VOLUME_SOURCES}
    left = [(kind, inspect.type_info(shape)) for kind, shape in roots.items()]
    decoded = {}
    while left:
        kind, info = left.pop()
        decoded[ALIASES.get(kind, kind)] = {field.encode_name for field in info.fields}
        for field in info.fields:
            inner = type_in(schemas[kind].get(field.encode_name, {}))
            if ALIASES.get(inner, inner) in TABLE and (struct := struct_in(field.type)):
                left.append((inner, struct))
    for kind in TABLE.keys() - {"Volume"}:
        used = {name for name, row in TABLE[kind].items() if row.treatment != "None"}
        assert decoded.get(kind, set()) == used, kind


def test_the_manual_names_each_field_that_waits_and_each_feature():
    rows = [(name, row) for fields in TABLE.values() for name, row in fields.items()]
    names = {name for name, row in rows if row.treatment == "Waits"}
    names |= {each for _, row in rows for each in re.findall(r"^Feature: `(\w+)`", row.text)}
    page = (CHECKOUT / "docs/reference/pod-fields.md").read_text()
    assert len(names) > 10
    assert [name for name in names if f"`{name}`" not in page] == []


def test_exactly_the_fields_that_the_table_says_make_a_pod_wait():
    def waits(**spec):
        return bool(fact_of(pod("p", **spec)).spec.unsupported)

    for name, row in TABLE["Volume"].items():
        volume = {name: {"claimName": "c"}, "name": "v"}
        assert waits(volumes=[volume]) == (row.treatment == "Waits"), name
    for name, row in TABLE["PodSpec"].items():
        if row.treatment in ("Waits", "None"):
            value = [{"name": "x"}] if name.endswith("s") else {"name": "x"}
            assert waits(**{name: value}) == (row.treatment == "Waits"), name
