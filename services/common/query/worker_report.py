"""WorkerSets as `status` and `replay` show them."""

from wakeline.events.facts.workers import WHOLE_SET, WorkerGroup, WorkerSet
from wakeline.projections.state import State
from wakeline.projections.worker_survey import Survey
from wakeline.projections.workers import Progress
from wakeline.services.common.kube.interface import Json


def worker_report(state: State) -> list[Json]:
    return [_set_report(state, fact) for fact in state.workers.sets]


def _set_report(state: State, fact: WorkerSet) -> Json:
    progress = state.workers.progress[fact.uid]
    survey = Survey(fact, state.cluster.members.get(fact.uid, {}).values(), progress)
    return {
        "namespace": fact.namespace,
        "name": fact.name,
        "uid": fact.uid,
        "queue": fact.queue,
        "phase": progress.phase(WHOLE_SET),
        "groups": [_group_report(group, survey, progress) for group in fact.groups],
        "troubles": [
            {"group": each.group, "reason": each.reason, "message": each.message}
            for _, each in sorted(progress.troubles.items())
        ],
    }


def _group_report(group: WorkerGroup, survey: Survey, progress: Progress) -> Json:
    replicas, phase = survey.groups.get(group.name, {}).values(), progress.phase(group.name)
    scaling = progress.scalings.get(group.name)
    desired = group.bounded(scaling.after if scaling else group.replicas)
    return {
        "name": group.name,
        "phase": phase,
        "desired": desired if phase == "Active" else 0,
        "current": sum(replica.is_current(group) for replica in replicas),
        "ready": sum(replica.is_ready(group) for replica in replicas),
        "creating": sum(each.group == group.name for each in progress.creates.values()),
        "deleting": sum(each.group == group.name for each in progress.deletes.values()),
    }
