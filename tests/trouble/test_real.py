"""Ordinary trouble on a real API server, with the services as separate processes."""

import json
import socket

import pytest

from support import storage_objects as storage
from support.nats import NatsServer
from support.objects import namespace, node, pod
from support.programs import free_port, until
from support.proxy import Proxy
from support.services import Services
from support.stage import in_gang

pytestmark = pytest.mark.real
PODS = "/api/v1/namespaces/default/pods/"


@pytest.fixture
def services(tmp_path, real_cluster):
    real_cluster.create(node("n", 4, "1Ti", pods=1000))
    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
    ):
        yield services


def binds(plane, name, cpu="1m", **fields):
    plane.create(pod(name, cpu, **fields))
    until(f"{name} to be bound", lambda: name in plane.placements())


def waiting(services):
    return {each["code"]: each["pods"] for each in services.ask("status")["waiting"]}


def webhook(port, resources=("pods/binding", "pods/status")):
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["*"],
        "resources": list(resources),
    }
    hook = {
        "name": "tenant.example.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{port}"},
        "namespaceSelector": {"matchLabels": {"hooked": "yes"}},
        "rules": [rule],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    kind = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    return {**kind, "metadata": {"name": "tenant"}, "webhooks": [hook]}


def test_a_hanging_webhook_holds_up_its_namespace_alone_also_in_a_new_era(services, real_cluster):
    plane = real_cluster
    plane.create(namespace("tenant", {"hooked": "yes"}))
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as mute:
        hook = plane.create(webhook(mute.getsockname()[1]))
        services.start_all()
        binds(plane, "first")
        plane.create_all(pod(f"t{number}", "1m", namespace="tenant") for number in range(200))
        until("all to be placed", lambda: services.ask("status")["counts"]["placed"] == 200)
        binds(plane, "beside")
        # No call has timed out yet, so that bind did not just get a slot that had come free.
        assert "Binding failed" not in services["shim"].tail()
        assert services.run("reset").returncode == 0
        until("binds in doubt", lambda: "BindInDoubt" in waiting(services))
        binds(plane, "in-the-next-era")
        assert plane.placements("tenant") == {}
        plane.delete(plane.path_of(hook))
    until("the tenant's pods to be bound", lambda: len(plane.placements("tenant")) == 200)
    assert services.ask("status")["warnings"] == []


@pytest.mark.parametrize("resource", ["pods/binding", "pods/eviction"])
def test_a_dead_webhook_is_found_before_anyone_is_evicted(services, real_cluster, resource):
    plane, binding = real_cluster, resource == "pods/binding"
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    plane.create({**kind, "metadata": {"name": "high"}, "value": 1000})
    plane.create(namespace("tenant", {"hooked": "yes"}))
    plane.create(webhook(free_port(), [resource]))
    services.start_all()
    binds(plane, "healthy", 1)
    plane.create(pod("second", 1, namespace="tenant", nodeName="n"))
    if binding:
        plane.create(pod("plain", 1, namespace="tenant"))
        until("its refusal", lambda: "BindRefused" in waiting(services))
    binds(plane, "third", 1)
    plane.create(
        pod("urgent", 4, namespace="tenant" if binding else "default", priorityClassName="high")
    )
    told = until("a refusal", lambda: services.run("events", "--type", "eviction.refused").stdout)
    assert "tenant.example.com" in told
    assert ("its preemptor could not be bound" in told) == binding
    assert not any("deletionTimestamp" in each["metadata"] for each in plane.items("/api/v1/pods"))


def test_a_gang_and_a_preemptor_go_round_a_node_that_a_policy_refuses(services, real_cluster):
    plane, admission = real_cluster, {"apiVersion": "admissionregistration.k8s.io/v1"}
    named = admission | {"metadata": {"name": "not-n"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "object.target.name != 'n'", "message": "n is audited"}],
    }
    plane.create(named | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = {"policyName": "not-n", "validationActions": ["Deny"]}
    plane.create(named | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    plane.create({**kind, "metadata": {"name": "high"}, "value": 1000})
    plane.create_all(node(name, 4, "1Ti") for name in ("o", "p"))
    services.start_all()
    plane.create_all(pod(f"member{number}", 3, **in_gang("g", 2)) for number in range(2))
    until("the gang to be bound", lambda: len(plane.placements()) == 2)
    assert sorted(plane.placements().values()) == ["o", "p"]
    plane.create(pod("waiting", 3))
    until("it to avoid the node", lambda: "NoNodeFits" in waiting(services))
    told = " ".join(services.run("why", "pod/waiting").stdout.split())
    assert "It cannot use node n: it is not tried there for another" in told
    assert "on node n, Kubernetes refused the bind" in told and "n is audited" in told
    plane.create(pod("cheapest", 3, nodeName="n"))
    plane.create(pod("urgent", 3, priorityClassName="high"))
    until("an eviction", lambda: services.run("events", "--type", "info.pod_disrupted").stdout)
    assert "could not be bound to n" in services.run("events", "--type", "eviction.refused").stdout
    assert "deletionTimestamp" not in plane.get(PODS + "cheapest")["metadata"]
    assert services.run("verify", "--decisions").returncode == 0


def test_a_leader_that_alone_loses_its_rights_gives_way(services, real_cluster):
    plane = real_cluster
    nobody = plane.write_kubeconfig("nobody", {"token": plane.service_account_token("nobody")})
    services.start_all(("controller", "scheduler"))
    services.start("shim", kubeconfig=nobody)
    until("it to lead", lambda: "leads in term" in services["shim"].tail())
    services.start("shim", name="standby")
    binds(plane, "p")


def test_leaders_whose_link_to_kubernetes_goes_silent_give_way(services, real_cluster):
    plane, roles = real_cluster, ("shim", "controller")

    def leaders():
        writers = services.ask("status")["writers"]
        return {
            int(each["instance"].rpartition(":")[2]) for each in writers if each["name"] in roles
        }

    with Proxy(plane.port) as proxy:
        server = f"https://127.0.0.1:{proxy.port}"
        through = plane.write_kubeconfig("through", {"token": plane.token}, server=server)
        services.start("scheduler")
        for role in roles:
            services.start(role, kubeconfig=through)
        binds(plane, "first")
        standbys = {services.start(role, name=f"{role}-2").pid for role in roles}
        proxy.black_hole()
        binds(plane, "second")
        until("both standbys to lead", lambda: leaders() == standbys)
    claims = services.run("events", "--type", "term.claimed").stdout
    assert claims.count("is cut off from Kubernetes") == 2


def test_a_missing_right_holds_up_only_the_pods_that_need_it(services, real_cluster):
    plane, path = real_cluster, "/apis/rbac.authorization.k8s.io/v1/clusterroles/wakeline-shim"
    rules = plane.get(path)["rules"]
    fewer = json.loads(json.dumps(rules).replace("csistoragecapacities", "nothing"))
    # This cluster serves no kind of that name, which RBAC does not let on.
    fewer = [rule for rule in fewer if "topologies" not in rule["resources"]]
    plane.patch(path, {"rules": fewer})
    try:
        plane.create_all(
            [storage.storage_class("s"), storage.csi_driver(), storage.claim("c", "s")]
        )
        plane.create(pod("with-volume", volumes=storage.mounts("c")))
        services.start_all()
        binds(plane, "plain")
        until("its reason", lambda: waiting(services) == {"NotInSync": 1})
        assert "csistoragecapacities" in services.ask("status")["warnings"][0]
        plane.create(pod("racked", annotations={"wakeline.dev/required-topology": "rack"}))
        until("nodes to be tried", lambda: waiting(services) == {"NotInSync": 1, "NoNodeFits": 1})
    finally:
        plane.patch(path, {"rules": rules})
    until("the kind to be read", lambda: waiting(services) == {"NoNodeFits": 2})


def test_kube_scheduler_evicts_once_for_its_preemptor_beside_a_backlog(services, real_cluster):
    plane = real_cluster
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    plane.create({**kind, "metadata": {"name": "high"}, "value": 1000})
    plane.create_all(pod(f"batch{number}", 1) for number in range(12))
    services.start_all()
    plane.run_scheduler()
    until("a full node", lambda: len(plane.placements()) == 4)
    plane.create(pod("urgent", 2, scheduler="default-scheduler", priorityClassName="high"))

    def leaving():
        return [
            name for name, each in plane.pods().items() if "deletionTimestamp" in each["metadata"]
        ]

    until("two victims", lambda: len(leaving()) == 2)
    until("the nomination", lambda: "nominatedNodeName" in plane.get(PODS + "urgent")["status"])
    first, second = leaving()
    plane.delete(PODS + first)
    until(
        "the room to be kept", lambda: "kept for pod default/urgent" in str(services.ask("status"))
    )
    plane.delete(PODS + second)
    until("the preemptor to be bound", lambda: "urgent" in plane.placements())
    assert (len(plane.pods()), leaving()) == (11, [])

    plane.create(pod("ours", 2, priorityClassName="high"))
    until(
        "our nomination", lambda: plane.get(PODS + "ours")["status"].get("nominatedNodeName") == "n"
    )


def test_a_second_scheduler_of_our_name_is_noticed(services, real_cluster):
    services.start_all()
    binds(real_cluster, "ours")
    assert services.run("brake", "all").returncode == 0
    real_cluster.run_scheduler("wakeline")
    binds(real_cluster, "taken")
    [warning] = until("a warning", lambda: services.ask("status")["warnings"])
    assert "Something else bound pod default/taken to n" in warning
