"""Reading the three kinds, converting Seldon's, and folding what is said about them."""

import itertools

import msgspec
import pytest
import yaml

from support.programs import shared_path
from wakeline.events.errors import InputError
from wakeline.events.facts.models import Model, Replica, Server
from wakeline.events.stamp import Stamp
from wakeline.events.types import models as said
from wakeline.projections.state import State
from wakeline.services.common.formats.convert.seldon import FIELDS, convert_seldon
from wakeline.services.common.formats.crds import definitions_text
from wakeline.services.common.kube.reading.common import Metadata
from wakeline.services.common.kube.serving_kinds import SERVING_KINDS

MODEL, PIPELINE, EXPERIMENT = SERVING_KINDS
INVALID_SAMPLES = {
    "experiments_error-bad-spec": "unknown field 'candidate'. Did you mean candidates?",
    "models_error-bad-spec": "unknown field 'storagUri'. Did you mean storageUri?",
    "models_error-no-uri": "storageUri is empty",
    "pipelines_error-empty-input": "got `null` - at `spec.steps[1].inputs[0]`",
    "pipelines_error-step-name": "the step 'iris' has the name of the pipeline itself",
    "pipelines_triggers_join_inputs": "'triggers_join_inputs' is illegal",
}


def read(kind, **spec):
    return kind.fact_of(Metadata(uid="uid", name="it"), spec)


@pytest.mark.parametrize(
    "uri",
    [
        "https://me:s3cret@host/model",
        "https://s3cret@host/model",
        "s3://key:s3cret/more@bucket/model",
        "https://host/model?X-Amz-Signature=s3cret",
        "https://host/model#s3cret",
        "https://me:s3cret/model",
        "abfs://container:s3cret@account/model",
        ":s3,secret_access_key=s3cret:bucket",
        "zip://model::ftp://s3cret",
        " https://me:s3cret@host/model",
    ],
)
def test_an_address_that_may_hold_credentials_never_becomes_a_fact(uri):
    fact = read(MODEL, storageUri=uri)
    assert "storageUri" in fact.problem
    assert b"s3cret" not in msgspec.json.encode(fact)


@pytest.mark.parametrize(
    "uri", ["/mnt/a@b", "gs://b/k", "abfs://box@account/k", "http://[::1]:80/k.zip", "file:///k"]
)
def test_ordinary_addresses_are_kept(uri):
    assert read(MODEL, storageUri=uri).storage_uri == uri


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([{"name": "a", "inputs": ["a"]}], "cycle: a -> a"),
        ([{"name": "a", "inputs": ["b.outputs.x"]}], "the step 'a' names the unknown step 'b'"),
        ([{"name": "a"}, {"name": "a"}], "two steps named 'a'"),
        ([{"name": "a"}, {"name": "b", "inputs": ["a.output"]}], "Write STEP"),
        ([{"name": "a"}, {"name": "b", "tensorMap": {"a.outputs.x": "y"}}], "not among its inputs"),
        ([{"name": f"s{n}"} for n in range(101)], "length <= 100"),
        ([{"name": "a", "inputs": ["it"] * 100_000}], "larger than 128 KiB"),
        ([], "length >= 1"),
    ],
)
def test_an_invalid_pipeline_names_its_cause(steps, cause):
    assert cause in read(PIPELINE, steps=steps).problem


def test_seldons_samples_convert_or_fail_with_their_cause():
    notes, causes = {}, {}
    for path in shared_path("data", "manifests", "seldon-2.6.0").glob("*.yaml"):
        given = yaml.safe_load(path.read_text())
        try:
            converted, notes[path.stem] = convert_seldon(given)
        except InputError as fault:
            causes[path.stem] = str(fault)
        else:
            assert converted == given | {"apiVersion": "wakeline.dev/v1alpha1"}
    assert causes.keys() == INVALID_SAMPLES.keys()
    assert all(INVALID_SAMPLES[name] in cause for name, cause in causes.items()), causes
    assert {name: each for name, each in notes.items() if each} == {
        "models_tfsimple_scaling": ["spec.minReplicas is kept, but Wakeline does not act on it"]
    }


def test_converting_drops_what_belongs_to_the_old_object_and_names_nested_fields():
    converted, notes = convert_seldon(
        {
            "apiVersion": "mlops.seldon.io/v1alpha1",
            "kind": "Pipeline",
            "metadata": {"name": "p", "uid": "u", "finalizers": ["seldon.pipeline.finalizer"]},
            "spec": {"steps": [{"name": "a"}, {"name": "b", "triggers": ["a"]}]},
            "status": {"conditions": []},
        }
    )
    assert (converted["metadata"], "status" in converted) == ({"name": "p"}, False)
    assert notes == ["spec.steps[1].triggers is kept, but Wakeline does not act on it"]


def test_the_definitions_and_the_converter_agree_on_every_field():
    def fields_of(schema):
        inner = schema.get("items", schema).get("properties")
        if inner:
            return {name: fields_of(each) for name, each in inner.items()}
        return schema.get("description") != "Not acted on."

    specs = (each["spec"] for each in yaml.safe_load_all(definitions_text()))
    schemas = {s["names"]["kind"]: s["versions"][0]["schema"]["openAPIV3Schema"] for s in specs}
    assert {kind: fields_of(schemas[kind]["properties"]["spec"]) for kind in FIELDS} == FIELDS


def folded(*spoken):
    state, at = State(), Stamp()
    for at.position, (at.writer, event) in enumerate(spoken, 1):
        assert event.describe() and event.about()
        for handle in state.handlers[type(event)]:
            handle(event, at)
    return state


def test_any_order_of_the_facts_gives_one_state_and_a_snapshot_keeps_it():
    iris, gone = (Model(name, "ns", name, storage_uri="/x") for name in ("iris", "gone"))
    facts = [
        ("controller", said.ModelDeclared(iris)),
        ("agent-a", said.ServerObserved(Server("a", "http://a"))),
        ("agent-a", said.ReplicaObserved(Replica("a", iris.version(), "loaded"))),
        ("agent-a", said.ReplicaObserved(Replica("a", gone.version(), "loaded"))),
    ]
    states = [folded(*order) for order in itertools.permutations(facts)]
    states += [State.restore(state.save()) for state in states]
    assert len({state.digest() for state in states}) == 1
    assert all([hold.thing.name for hold in s.holds.listed()] == ["gone"] for s in states)


def test_an_agent_speaks_only_for_its_own_server():
    version = Model("uid", "ns", "iris").version()
    state = folded(
        ("agent-b", said.ServerObserved(Server("a", "http://b"))),
        ("agent-b", said.ReplicaObserved(Replica("a", version, "loaded"))),
    )
    assert state.digest() == State().digest()
