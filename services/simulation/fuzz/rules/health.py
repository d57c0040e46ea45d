"""What explains failures may come late, but is never lost."""

from wakeline.services.common.kube.interface import EVENTS, JOBS, Scope
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.simulation.arithmetic import is_terminating, node_of, uid_of
from wakeline.services.simulation.fuzz.checker import Rule
from wakeline.services.simulation.fuzz.rules.usage import require_equal


class FailuresKnown(Rule):
    """The log has the cluster's waiting containers, Jobs, budgets and kubelets' warnings."""

    def at_rest(self) -> None:
        health, api = self.checker.fold.state.health, self.world.api
        pods = {u: p for u, p in self.checker.pods.items() if node_of(p) and not is_terminating(p)}
        require_equal(
            "the waiting reason of pod",
            {
                u: h.failing.waiting
                for u, h in health.pods.items()
                if h.failing and h.failing.waiting and u in pods
            },
            {
                uid: each["state"]["waiting"]["reason"]
                for uid, pod in pods.items()
                for each in pod["status"].get("containerStatuses", ())
                if "waiting" in each["state"]
            },
        )
        require_equal(
            "the number of conditions of job",
            {u: len(w.conditions) for u, w in health.workloads.items() if w.kind == JOBS.kind},
            {uid_of(j): len(j.get("status", {}).get("conditions", ())) for j in api.items(JOBS)},
        )
        require_equal(
            "the presence of budget",
            dict.fromkeys(health.budgets, True),
            dict.fromkeys(map(uid_of, api.items(DISRUPTION_BUDGETS)), True),
        )
        logged = (each for each in health.warnings.values() if each.source == "kubelet")
        warnings = api.items(EVENTS, Scope(fields="type=Warning"))
        live = (each for each in warnings if each["source"]["component"] == "kubelet")
        require_equal(
            "the presence of warning",
            {f"{each.subject.uid} {each.reason}": True for each in logged},
            {f"{each['involvedObject']['uid']} {each['reason']}": True for each in live},
        )
