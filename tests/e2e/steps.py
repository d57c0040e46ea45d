"""The steps, in the order in which they run.

To add one, write a function of the release with a one-line docstring, and mark it with `@step`.
It may count on `install` alone, makes its own work, and leaves Wakeline scheduling.
"""

import shlex
import tempfile

from e2e.cluster import PATIENCE_S, uids, until
from e2e.failing import FailingWork, Observer
from e2e.ray_cluster import RayCluster
from e2e.release import CHART, LABEL, NAME, NAMESPACE
from e2e.workloads import JOBS_NAMESPACE, Work

STEPS = []
# An upgrade moves each role's term and each leader of NATS, and each move takes a few seconds.
_LONGEST_WAIT_IN_UPGRADE_S = 60


def step(function):
    STEPS.append(function)
    return function


@step
def install(release):
    """The chart comes up, its log has a size limit, and the commands in its notes work."""
    cluster = release.cluster
    cluster.kubectl("create", "namespace", JOBS_NAMESPACE)
    if release.older_chart:
        release.install(release.older_chart)
        older_stream = until("the older chart's stream", release.stream)
        cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", str(CHART / "crds"))
        notes = release.upgrade()
    else:
        notes = release.install()
    release.wait_until_scheduling()

    def limited():
        # A replica that restarted while an upgrade set the limit can still show the old one.
        leader = release.stream().get("cluster", {}).get("leader")
        config = leader and release.stream(leader)["config"]
        return config and config["max_bytes"] > 0 and config

    config = until("the log's size limit", limited)
    assert config["num_replicas"] == release.values()["log"]["replicas"], config
    if release.older_chart:
        assert config["description"] == older_stream["config"]["description"], "The log is new."
    commands = [shlex.split(line) for line in notes.splitlines() if line.startswith("  kubectl")]
    output = "".join(cluster.kubectl(*each[1:]) for each in commands if "status" in each)
    assert "rolled out" in output and "in sync" in output, output
    _assert_no_crash(release)


@step
def gang(release):
    """A gang Job binds nothing until its last member exists, and then runs to its end."""
    work = Work(release)
    work.submit_short_gang("gang")
    pod = f"pod/{work.members('gang')[0]['metadata']['name']}"
    answer = release.wakeline("why", pod, "-n", JOBS_NAMESPACE)
    assert "needs 3 pods" in answer["summary"], answer
    work.change("job/gang", "/spec/parallelism", 3)
    work.wait_for("job/gang", "Complete")
    assert [pod["status"]["phase"] for pod in work.members("gang")] == ["Succeeded"] * 3


@step
def labelled_namespace(release):
    """An unedited Job runs under Wakeline while its namespace has the label, and not after."""
    cluster, work = release.cluster, Work(release)
    ours = release.values()["schedulerName"]

    def label(change, scheduler):
        cluster.kubectl("label", "namespace", JOBS_NAMESPACE, change)
        until(f"new pods to get {scheduler}", lambda: work.scheduler_of_new_pod() == scheduler, 30)

    label("wakeline.dev/schedule=true", ours)
    work.submit_unedited_job("unedited")
    work.wait_for("job/unedited", "Complete")
    label("wakeline.dev/schedule-", "default-scheduler")
    [pod] = cluster.items("pods", JOBS_NAMESPACE, "batch.kubernetes.io/job-name=unedited")
    assert pod["spec"]["schedulerName"] == ours
    placed = release.run_in("shim", "wakeline", "events", "--type=pod.placed")
    assert pod["metadata"]["name"] in placed, placed


@step
def worker_set(release):
    """A WorkerSet gets ready, and its workers reach each other by name."""
    work = Work(release)
    assert len(work.start_workers("peers", 3)) == 3
    first = work.workers("peers")[0]["metadata"]["name"]
    calls = "import socket\nfor n in range(3): socket.create_connection((f'g-{n}.peers', 8000), 5)"
    command = ["exec", "-n", JOBS_NAMESPACE, first, "--", "python", "-c", calls + "; print(n)"]
    until("the workers' names", lambda: release.cluster.kubectl(*command) == "0\n1\n2\n")


@step
def suspend_and_resume(release):
    """A suspended WorkerSet has no pods, and a resumed one has new ones."""
    work = Work(release)
    before = work.start_workers("paused", 2)
    work.change("workerset/paused", "/spec/suspend", True)
    work.wait_for("workerset/paused", "Suspended")
    assert work.workers("paused") == []
    work.change("workerset/paused", "/spec/suspend", False)
    work.wait_for("workerset/paused", "Ready")
    after = uids(work.workers("paused"))
    assert len(after) == 2 and not after & before


@step
def ray(release):
    """A converted RayCluster runs tasks on its workers, also once scaled, suspended and resumed."""
    cluster, ray = release.cluster, RayCluster(release, *release.ray)
    try:
        ray.apply(ray.manifest)
        ray.assert_tasks_run_on(1)
        token = ray.token()
        assert ray.dashboard_answers() == ["401", "200"]
        ray.apply(ray.manifest)
        assert ray.get(ray.set)["metadata"]["generation"] == 1, "A second conversion differs."
        cluster.kubectl("scale", ray.set, "-n", JOBS_NAMESPACE, "--replicas=2")
        ray.assert_tasks_run_on(2)
        ray.assert_no_restart()

        ray.change(ray.set, "/spec/suspend", True)
        ray.wait_for(ray.set, "Suspended")
        assert ray.workers(ray.name) == []
        cluster.kubectl("scale", ray.set, "-n", JOBS_NAMESPACE, "--replicas=1")
        ray.change(ray.set, "/spec/groups/0/suspend", True)
        ray.change(ray.set, "/spec/suspend", False)
        ray.assert_worker_stays_unready()
        ray.change(ray.set, "/spec/groups/0/suspend", False)
        ray.assert_tasks_run_on(1)
        ray.assert_no_restart()

        ray.apply(ray.as_ray_job("python -c 'print(\"answer\", 6 * 7)'"))
        ray.wait_for(f"job/{ray.name}", "Complete")
        assert "answer 42" in cluster.kubectl("logs", "-n", JOBS_NAMESPACE, f"job/{ray.name}")
        log = release.run_in("shim", "wakeline", "events", "--output=json")
        assert ray.name in log and token == ray.token() and token not in log

        ray.replace_head()
        ray.assert_tasks_run_on(1)
    except Exception:
        print(ray.output())
        raise
    cluster.kubectl("delete", "-n", JOBS_NAMESPACE, ray.set, f"job/{ray.name}")
    cluster.kubectl("delete", "-n", JOBS_NAMESPACE, f"service/{ray.name}-head-svc")
    left = ("pods,secrets", JOBS_NAMESPACE, f"wakeline.dev/workerset={ray.name}")
    until("the pods and the token to go", lambda: not cluster.items(*left))


@step
def failures(release):
    """`incidents` and `why` name what fails on a kubelet, under either scheduler and `record`."""
    work, schedulers = (
        FailingWork(release),
        ("default-scheduler", release.values()["schedulerName"]),
    )
    work.start_registry()
    for scheduler in schedulers:
        work.submit(scheduler)
    expected = [each for scheduler in schedulers for each in work.expected(scheduler)]
    Observer(release).check(expected)
    Observer(release, recorder=True).check(expected)
    work.remove()


@step
def delete_every_pod(release):
    """All of the chart's pods go at once. The log and running work stay, and new work starts."""
    work = Work(release)
    with work.undisturbed_workers("through-deletion"):
        pods, stream = uids(release.pods()), release.stream()
        release.cluster.kubectl("delete", "pods", "-n", NAMESPACE, "-l", LABEL, "--wait=false")
        until("the old pods to go", lambda: not pods & uids(release.pods()))
        work.submit_gang("after-deletion", size=2)
        work.wait_for("job/after-deletion", "Complete")
        release.wait_until_scheduling()
    _assert_same_sound_log(release, stream)
    _assert_no_crash(release)


@step
def upgrade_under_load(release):
    """An upgrade replaces every pod, NATS's too, and adds the relay, while gangs keep running."""
    work = Work(release)
    pods, stream = uids(release.pods()), release.stream()
    settings = [f"{role}.env.REVISION=second" for role in ("controller", "shim", "scheduler")]
    settings.append("namespaces.webhook.resources.requests.memory=100Mi")
    with (
        tempfile.TemporaryFile("w+") as last_words,
        work.undisturbed_workers("through-upgrade"),
    ):
        with (
            release.cluster.following(f"{NAME}-nats-0", NAMESPACE, last_words),
            work.stream_of_gangs("load") as gangs,
        ):
            until("the load to begin", lambda: len(gangs) > 1)
            release.upgrade(*settings, "nats.moreAgents={second}", "relay.replicas=1")
            release.wait_until_scheduling()
        last_words.seek(0)
        output = last_words.read()
    assert not pods & uids(release.pods()), "A pod was not replaced."
    assert "Entering lame duck mode" in output and "Closing existing clients" in output, output
    waited_s = work.longest_wait_s(gangs)
    print(f"   {len(gangs)} gangs ran, and the longest wait for a bind was {waited_s:.0f} s")
    assert waited_s < _LONGEST_WAIT_IN_UPGRADE_S
    _assert_same_sound_log(release, stream)
    _assert_relayed(release)
    _assert_no_crash(release)


def _assert_relayed(release):
    fetch = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"

    def level():
        metrics = release.run_in("relay", "python", "-c", fetch, "http://127.0.0.1:9090/metrics")
        return "wakeline_relay_lag_records 0.0" in metrics and "events_total 0.0" not in metrics

    until("the relay to reach the end of the log", level)


@step
def grow_the_log(release):
    """The manual's way to larger limits works, and keeps the log."""
    before = release.stream()["config"]
    size = 2 * before["max_bytes"]
    # The claims stay as they are, since a test cluster's volumes cannot grow.
    release.cluster.kubectl(
        "delete", f"statefulset/{NAME}-nats", "-n", NAMESPACE, "--cascade=orphan"
    )
    release.upgrade(f"nats.storage={size * 5 // 4}")
    release.wait_for_rollout()
    release.upgrade(f"log.maxSize={size}")
    release.wait_until_scheduling()
    until("the new limit", lambda: release.stream()["config"] == before | {"max_bytes": size})


@step
def gateway(release):
    """The gateway answers at its Service, and on each address family that its pod has."""
    release.upgrade("gateway.replicas=1")
    release.wait_for_rollout()
    interfaces = release.run_in("gateway", "sh", "-c", "cat /proc/net/if_inet6 || true")
    hosts = [f"{NAME}-gateway", "127.0.0.1:9000"]
    if "lo" in interfaces.split():
        hosts.append("[::1]:9000")
    fetch = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], None, 5).status)"
    for host in hosts:
        command = ["python", "-c", fetch, f"http://{host}/readyz"]
        until(host, lambda command=command: release.run_in("gateway", *command) == "200\n", 60)
    print(f"   it answers at {', '.join(hosts)}")
    release.upgrade("gateway.replicas=0")
    release.wait_for_rollout()


@step
def way_out(release):
    """kube-scheduler takes over the name, with no edit to a pod, and then gives it back."""
    work = Work(release)
    with work.undisturbed_workers("through-way-out"):
        work.submit_short_gang("stranded")
        release.upgrade(f"wayOut.image={release.kube_scheduler_image}")
        release.wait_for_rollout()
        assert release.pods("scheduler") == []
        # Only a scheduler that knows no gangs lets this Job finish.
        work.wait_for("job/stranded", "Complete")
        work.start_workers("without-wakeline", 2)

        release.upgrade("wayOut.image=")
        release.wait_until_scheduling()
        work.submit_short_gang("back")
        work.change("job/back", "/spec/parallelism", 3)
        work.wait_for("job/back", "Complete")


@step
def uninstall(release):
    """Only NATS's volumes are left of the chart. Workers run on, and no finalizer blocks."""
    cluster, work = release.cluster, Work(release)
    work.create("wakeline.dev/v1alpha1", "Model", "iris", {"storageUri": "/models/iris"})
    until("a finalizer", lambda: work.get("model/iris")["metadata"].get("finalizers"))
    with work.undisturbed_workers("through-uninstall"):
        release.uninstall()
        until("the chart's pods to go", lambda: not release.pods())
        assert not work.get("model/iris")["metadata"].get("finalizers")
        kinds = cluster.kubectl("api-resources", "--verbs=list,delete", "--output=name").split()

        def only_volumes_are_left():
            left = cluster.items(",".join(kinds), NAMESPACE, LABEL)
            return [each["kind"] for each in left] == ["PersistentVolumeClaim"] * 3

        until("the chart's other objects to go", only_volumes_are_left)
        patience = f"--timeout={PATIENCE_S}s"
        cluster.kubectl("delete", "workersets", "--all", "-A", "--cascade=orphan", patience)
        cluster.kubectl("delete", "--filename", str(CHART / "crds"), patience)
    cluster.kubectl("delete", "namespaces", NAMESPACE, JOBS_NAMESPACE, patience)


def _assert_same_sound_log(release, before):
    after = release.stream()
    assert after["config"] == before["config"], (before, after)
    assert after["state"]["first_seq"] == before["state"]["first_seq"], (before, after)
    assert after["state"]["last_seq"] > before["state"]["last_seq"], (before, after)
    assert release.wakeline("verify", "--decisions")["findings"] == []


def _assert_no_crash(release):
    for pod in release.pods():
        restarts = [each["restartCount"] for each in pod["status"]["containerStatuses"]]
        assert not any(restarts), f"{pod['metadata']['name']} crashed."
