"""Queue limits, by the checker's own reading of the file.

It follows `max` and `maxapplications` in files that have no placement rules.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import yaml

from wakeline.projections.queue_ledger import Ledger
from wakeline.services.common.kube.interface import CONFIG_MAPS, PODS, Json
from wakeline.services.simulation.arithmetic import (
    Amounts,
    amount,
    labels_of,
    name_of,
    takes_room,
    total,
    uid_of,
)
from wakeline.services.simulation.cluster.store import Write
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation
from wakeline.services.simulation.fuzz.ledger import Place, choices_in, place_of
from wakeline.services.simulation.network import Call

_NO_FILE, _ONLY_INVALID = "no file", "only an invalid file"


@dataclass(frozen=True)
class _Quota:
    leaf: bool
    max: Amounts
    max_applications: int


class Quotas(Rule):
    """No placement takes a queue past a limit of the file that its decision knew.

    At rest the log has the cluster's file, and each queue's usage is that of its pods.
    """

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._texts: dict[str, str] = {}
        self._trees: dict[str, dict[str, _Quota]] = {}
        self._in_cluster = _NO_FILE
        self._in_force: list[tuple[Place, str]] = [((0, 0), _NO_FILE)]
        # The queue and application of each pod of ours that there ever was.
        self._marks: dict[str, tuple[str, str]] = {}
        # When an earlier bind of each of these pods ceased to be in doubt, if it has.
        self._in_doubt: dict[str, Place | None] = {}

    def on_write(self, write: Write, call: Call | None) -> None:
        found = write.after or write.before or {}
        if write.resource == CONFIG_MAPS and name_of(found) == "wakeline-queues":
            text = found.get("data", {}).get("queues.yaml", "")
            version = hashlib.sha256(text.encode()).hexdigest()[:12]
            self._texts[version] = text
            self._in_cluster = version if write.after else _NO_FILE
        elif write.resource == PODS and self.world.is_ours(found):
            labels = labels_of(found)
            application = labels.get("wakeline.dev/application", uid_of(found))
            queue = labels.get("wakeline.dev/queue", "root.default")
            self._marks[uid_of(found)] = (queue, application)

    def on_forgetting(self) -> None:
        self._in_doubt.clear()
        queues = self.checker.fold.state.queues
        lacking = _ONLY_INVALID if queues.fault else _NO_FILE
        self._in_force = [((0, 0), queues.file.version if queues.file else lacking)]

    def on_record(self, appended: Appended) -> None:
        for index, event in enumerate(appended.events if self._texts else ()):
            at = (appended.entry.sequence, index)
            if event["type"] == "queue_file.accepted":
                self._in_force.append((at, event["file"]["version"]))
            elif event["type"] == "queue_file.removed":
                self._in_force.append((at, _NO_FILE))
            elif event["type"] == "queue_file.refused" and self._in_force[-1][1] == _NO_FILE:
                self._in_force.append((at, _ONLY_INVALID))
            elif event["type"] == "info.bind_in_doubt":
                self._in_doubt[event["uid"]] = None
            elif event["type"] == "info.bind_settled":
                self._in_doubt[event["uid"]] = at
            elif choices := choices_in(event):
                self._check_placement([uid for uid, _ in choices], place_of(event["seen"]), at)

    def at_rest(self) -> None:
        queues = self.checker.fold.state.queues
        latest = queues.fault or queues.file
        if (logged := latest.version if latest else _NO_FILE) != self._in_cluster:
            raise Violation(f"the log has {logged} for queues, and the cluster {self._in_cluster}")
        if tree := self._tree(self._in_force[-1][1]):
            running = self._running()
            with closing(Ledger(queues)) as ledger:
                for path in sorted({*tree, *(self._marks[uid][0] for uid in running)}):
                    theirs, ours = ledger.tally((path, "", "")).used, self._used(path, running)
                    if theirs != ours:
                        raise Violation(f"queue {path} uses {ours}, but is counted at {theirs}")

    def excuses_wait(self, pod: Json) -> bool:
        return bool(self._obstacle(self._in_force[-1][1], [uid_of(pod)], self._running()))

    def _check_placement(self, uids: list[str], seen: Place, at: Place) -> None:
        version = next(version for since, version in reversed(self._in_force) if since <= seen)
        # A pod that the decision could not have heard of is a fact, and may pass any limit.
        residents = [
            uid
            for uid, pod in self.checker.ledger.era.pods.items()
            if uid in self._marks and not pod.finished and uid not in uids
            if pod.bound_at <= seen or (pod.placement and pod.placement.at < at)
        ]
        # An application keeps its place while a bind that began it could still land.
        doubted = (uid for uid, until in self._in_doubt.items() if until is None or seen < until)
        begun = [uid for uid in doubted if uid in self._marks]
        if obstacle := self._obstacle(version, uids, residents, begun):
            raise Violation(f"the placement at {at[0]}.{at[1]} was made although {obstacle}")

    def _obstacle(
        self, version: str, uids: list[str], residents: list[str], begun: Sequence[str] = ()
    ) -> str:
        if version == _ONLY_INVALID:
            return "the only queue file is invalid"
        tree = self._tree(version)
        for queue in sorted({self._marks[uid][0] for uid in uids} if tree else ()):
            if queue not in tree or not tree[queue].leaf:
                return f"{queue} is no leaf queue"
        for path, quota in tree.items():
            asked, used = self._used(path, uids), self._used(path, residents)
            for resource, most in quota.max.items():
                if resource in asked and used.get(resource, 0) + asked[resource] > most:
                    return f"{path} uses {used} and has no {asked} left under its max"
            before = {self._marks[uid][1] for uid in self._under(path, residents)}
            after = before | {self._marks[uid][1] for uid in self._under(path, uids)}
            kept = {self._marks[uid][1] for uid in self._under(path, begun)}
            if after - before - kept and 0 < quota.max_applications < len(after):
                return f"{path} runs {len(before)} applications already"
        return ""

    def _running(self) -> list[str]:
        pods = self.checker.pods.items()
        return [uid for uid, pod in pods if self.world.is_ours(pod) and takes_room(pod)]

    def _under(self, path: str, uids: Iterable[str]) -> list[str]:
        return [uid for uid in uids if f"{self._marks[uid][0]}.".startswith(f"{path}.")]

    def _used(self, path: str, uids: Iterable[str]) -> dict[str, int]:
        return total(self.checker.requests[uid] for uid in self._under(path, uids))

    def _tree(self, version: str) -> dict[str, _Quota]:
        """Empty if there is no file, or none that this rule follows."""
        if version in self._texts and version not in self._trees:
            partition = yaml.safe_load(self._texts[version])["partitions"][0]
            tops = partition["queues"]
            root = tops[0] if tops[0]["name"] == "root" else {"name": "root", "queues": tops}
            self._trees[version] = {} if "placementrules" in partition else dict(_walk(root, ""))
        return self._trees.get(version, {})


def _walk(queue: Json, above: str) -> Iterator[tuple[str, _Quota]]:
    path, children = above + queue["name"], queue.get("queues", ())
    written = queue.get("resources", {}).get("max", {})
    named = {name.replace("vcore", "cpu"): str(most) for name, most in written.items()}
    most = {name: amount(name, quantity) for name, quantity in named.items()}
    yield path, _Quota(not children, most, queue.get("maxapplications", 0))
    for child in children:
        yield from _walk(child, f"{path}.")
