"""What KubeRay supplies at run time is in a converted cluster. `.ci/e2e --ray` runs one."""

import copy
import shlex

import pytest

from support.objects import container
from wakeline.events.errors import InputError
from wakeline.services.common.formats.convert.ray_owners import convert_ray

MODE, TOKEN, TOKEN_PATH = "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"


def part(params=None, group=None, **fields):
    template = {"spec": {"containers": [container() | fields]}}
    return {"template": template, "rayStartParams": params or {}, **(group or {})}


def cluster(head=None, workers=None, name="lab", **spec):
    spec["headGroupSpec"] = head or part()
    spec["workerGroupSpecs"] = [{"groupName": "small", **(workers or part())}]
    return {"kind": "RayCluster", "metadata": {"name": name, "namespace": "ml"}, "spec": spec}


class Result:
    def __init__(self, manifest):
        untouched = copy.deepcopy(manifest)
        objects, notes = convert_ray(manifest)
        assert manifest == untouched and convert_ray(manifest) == (objects, notes)
        self.set, self.service, *jobs = objects
        self.notes = "\n".join(notes)
        self.templates = [each["template"] for each in self.set["spec"]["groups"]]
        self.templates += [job["spec"]["template"] for job in jobs]
        self.containers = [each["spec"]["containers"][0] for each in self.templates]

    def values(self, name):
        found = [{each["name"]: each for each in c["env"]}.get(name, {}) for c in self.containers]
        return [each.get("value") or each.get("valueFrom") for each in found]

    def ports(self):
        return {each["name"]: each["port"] for each in self.service["spec"]["ports"]}


def in_secret(name, key="auth_token"):
    return {"secretKeyRef": {"name": name, "key": key}}


def ray_job(manifest):
    spec = {"rayClusterSpec": manifest["spec"], "entrypoint": "true"}
    return manifest | {"kind": "RayJob", "spec": spec}


@pytest.mark.parametrize(
    ("options", "head_env", "mode", "token", "generated"),
    [
        (None, [], None, in_secret("lab-token"), True),
        ({"mode": "token"}, [], "token", in_secret("lab-token"), True),
        ({"mode": "token", "secretName": "mine"}, [], "token", in_secret("mine"), False),
        ({"mode": "disabled"}, [], "disabled", None, False),
        (None, [{"name": MODE, "value": "disabled"}], "disabled", None, False),
        (
            None,
            [{"name": TOKEN, "valueFrom": in_secret("a", "b")}],
            None,
            in_secret("a", "b"),
            False,
        ),
        (None, [{"name": TOKEN_PATH, "value": "/token"}], None, None, False),
    ],
)
def test_head_workers_and_submitter_share_one_token(options, head_env, mode, token, generated):
    result = Result(ray_job(cluster(part(env=head_env), authOptions=options)))
    assert (result.values(MODE), result.values(TOKEN)) == ([mode] * 3, [token] * 3)
    assert result.set["spec"].get("generateToken", False) == generated
    assert ("Secret lab-token" in result.notes) == generated
    assert "authOptions is not carried" not in result.notes


def test_a_token_that_could_be_hidden_is_kept_or_named():
    own_file = part(env=[{"name": TOKEN_PATH, "value": "/token"}])
    assert Result(cluster(workers=own_file)).values(TOKEN) == [in_secret("lab-token"), None]
    assert "envFrom" in Result(cluster(part(envFrom=[{"secretRef": {"name": "all"}}]))).notes


def test_kubernetes_can_vouch_for_the_nodes():
    result = Result(cluster(authOptions={"mode": "token", "enableK8sTokenAuth": True}))
    assert result.values("RAY_ENABLE_K8S_TOKEN_AUTH") == ["true"] * 2
    assert result.values(TOKEN) == [None] * 2 and "ray:write" in result.notes
    for template, ray in zip(result.templates, result.containers, strict=True):
        volume, mount = template["spec"]["volumes"][-1], ray["volumeMounts"][-1]
        assert volume["projected"]["sources"] == [{"serviceAccountToken": {"path": "token"}}]
        assert mount == {
            "name": volume["name"],
            "mountPath": "/var/run/secrets/ray.io/serviceaccount",
        }


@pytest.mark.parametrize(
    ("version", "head_path"),
    [(None, "local_raylet_healthz"), ("2.9.0", "local_raylet_healthz"), ("2.61.0", "healthz")],
)
def test_a_node_is_ready_when_rays_agent_says_so(version, head_path):
    workers = part({"dashboard-agent-listen-port": "5000"})
    head, worker = Result(cluster(workers=workers, rayVersion=version)).containers
    for kind in ("readinessProbe", "livenessProbe"):
        assert head[kind]["httpGet"] == {"path": f"/api/{head_path}", "port": 52365}
        assert worker[kind]["httpGet"] == {"path": "/api/local_raylet_healthz", "port": 5000}


def test_own_probes_stay_and_no_port_is_guessed():
    own = {"exec": {"command": ["true"]}}
    result = Result(cluster(part(readinessProbe=own), part({"dashboard-agent-listen-port": "$P"})))
    head, worker = result.containers
    assert head["readinessProbe"] == own and "httpGet" in head["livenessProbe"]
    assert "livenessProbe" not in worker and "[0]: it gets no readinessProbe" in result.notes


def test_a_groups_labels_and_resources_reach_ray():
    resources = {"CPU": "2", "GPU": "1", "memory": "1Ki", "licence": "500m"}
    group = {"labels": {"zone": "a", "tier": "spot"}, "resources": resources}
    result = Result(cluster(workers=part({"include-log-monitor": "false"}, group)))
    assert set(shlex.split(result.containers[1]["args"][0])) > {
        *("--num-cpus=2", "--num-gpus=1", "--memory=1024", '--resources={"licence": 0.5}'),
        *("--labels=tier=spot,zone=a", "--include-log-monitor=false"),
    }
    labels = result.templates[1]["metadata"]["labels"]
    assert (labels["zone"], labels["app.kubernetes.io/name"]) == ("a", "kuberay")
    assert result.values("RAY_NODE_TYPE_NAME") == ["headgroup", "small"]
    assert result.containers[1]["ports"] == [{"name": "metrics", "containerPort": 8080}]
    assert "not carried" not in result.notes


def test_the_heads_service_has_kuberays_name_and_selects_only_the_new_head():
    ports = [{"name": "gcs", "containerPort": 6379}, {"containerPort": 9}]
    result = Result(cluster(part({"dashboard-port": "8300"}, ports=ports)))
    metadata, spec = result.service["metadata"], result.service["spec"]
    assert (metadata["name"], metadata["namespace"]) == ("lab-head-svc", "ml")
    assert spec["selector"] == {"wakeline.dev/workerset": "lab", "wakeline.dev/group": "head"}
    usual = {"metrics": 8080, "client": 10001, "serve": 8000}
    assert result.ports() == {"gcs": 6379, "tcp-9": 9, "dashboard": 8300, **usual}
    assert len(Result(cluster(name="a" * 63)).service["metadata"]["name"]) == 63


def test_the_clusters_own_service_is_kept():
    own = {
        "metadata": {"name": "door", "annotations": {"a": "own", "b": "own"}},
        "spec": {"ports": [{"name": "dashboard", "port": 80, "targetPort": 8265}]},
    }
    head = part(group={"headService": own, "serviceType": "NodePort"})
    result = Result(cluster(head, headServiceAnnotations={"a": "cluster's"}))
    metadata, spec = result.service["metadata"], result.service["spec"]
    assert (metadata["name"], metadata["annotations"]) == ("door", {"a": "cluster's", "b": "own"})
    assert (spec["type"], spec["ports"][0]) == ("NodePort", own["spec"]["ports"][0])
    assert list(result.ports()) == ["dashboard", "metrics", "gcs-server", "client", "serve"]


def test_the_first_note_says_that_the_old_object_must_go():
    serving = cluster() | {"kind": "RayService", "spec": {"rayClusterConfig": cluster()["spec"]}}
    for manifest in (cluster(), ray_job(cluster()), serving):
        warning = f"If this {manifest['kind']} is in the cluster, delete it before you apply"
        assert Result(manifest).notes.startswith(warning)
    assert Result(serving).values("RAY_SERVE_KV_TIMEOUT_S") == ["5", "5"]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (cluster(authOptions={"mode": "password"}), "authOptions.mode"),
        (cluster(part(env="A=b")), "headGroupSpec.template is invalid"),
        (cluster(part(ports=[{"name": "gcs"}])), "containerPort"),
        (cluster(part(group={"headService": {"spec": {"ports": [{}]}}})), "headService is invalid"),
        (
            cluster(workers=part(group={"resources": {"GPU": "many"}})),
            r"\[0\].resources is invalid",
        ),
    ],
)
def test_bad_input_names_its_cause(manifest, words):
    with pytest.raises(InputError, match=words):
        convert_ray(manifest)
