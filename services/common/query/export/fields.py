"""What each string in the log holds, which decides how much of it redaction keeps.

A test fails for a field that is not here. Until it is, it is replaced as a name.
"""

import functools
from enum import Enum, auto


class Holds(Enum):
    NAME = auto()
    # One of a fixed set of values.
    CODE = auto()
    REASON = auto()
    SENTENCE = auto()
    FEATURE = auto()
    POSITION = auto()
    AMOUNTS = auto()
    # A resource as a ResourceQuota names it.
    QUOTA = auto()
    QUANTITY = auto()
    KEY = auto()
    LABELS = auto()
    DEVICE_SELECTOR = auto()
    # What a person wrote.
    TEXT = auto()
    TRACE = auto()
    # Its meaning depends on the fields beside it, so the redactor has a rule for its struct.
    MIXED = auto()


# A field without a struct's name holds the same in all of them.
_FIELDS = {
    Holds.NAME: """
        address application attributes_class awaited capabilities claims container default disk
        driver ephemeral_claims finalizers gang gates group groups home id image instance limits
        mirror name namespace namespaces node nominated original_type owner owner_uid path pod_name
        pod_uid queue renames requirements scheduler scope selected_node server set_name set_uid
        step storage_class storage_uri task_minimums template tensor uid uids url user users version
        volume workers_to_delete EvictionOrdered.waiting WatchedObject.values Topology.unit
        Membership.foreign_queue
        Membership.kueue_workload Membership.pod_group Membership.workload_ref
        claim_uid device device_class pool reserved_for write_id AttributeMatch.among
        AttributeMatch.attribute DeviceNeeds.shared GivenDevice.request
        RunHistoryRestated.samples accepted_on
    """,
    Holds.CODE: """
        access_modes declared_features effect kind known_as node_features operator phase protocol
        short_names
        Application.source BrakeSet.stops BudgetStatus.reason ContainerExit.reason
        ContainerHealth.waiting DeleteExpected.reason Diagnosis.code EvictionOrdered.reason
        GangMark.source KubeWarning.source Notice.source ObjectCondition.reason
        ObjectCondition.status ObjectCondition.type ObjectRemoved.resource PodGroup.source
        PodGroup.unsupported
        RuleStep.name Settings.preemption StatusCondition.reason StatusCondition.status
        StatusCondition.type TroubleChanged.activity TroubleChanged.reason Wait.code
        Replica.state Source.side UsageTotal.by WatchedObject.resource
    """,
    Holds.REASON: """
        KubeWarning.reason Notice.reason Pod.reason PodDisrupted.reason PodStatusChanged.reason
    """,
    Holds.SENTENCE: """
        problem why DeleteExpected.detail EraStarted.reason EvictionEnded.outcome
        EvictionOrdered.message EvictionRefused.reason ExpectationDropped.detail GangReleased.reason
        KubeWarning.message Notice.message PlacementRevoked.reason PodDisrupted.message
        QueueFile.warnings QueueFileFault.cause Replica.message Server.fault SourceLost.cause
        SyncStarted.reason TermClaimed.reason TroubleChanged.message Unseen.cause Wait.message
        ClaimSpec.unsupported Device.unsupported
    """,
    Holds.FEATURE: "PodSpec.unsupported TermClaimed.features",
    Holds.POSITION: "causes seen EvictionRefused.order PlacementRevoked.placement",
    Holds.AMOUNTS: """
        allocatable caps charges guaranteed implied joint lost_ms max min_resources requests
        resource_ms resource_weights
    """,
    Holds.QUOTA: "Shortage.resource DeviceClass.extended_resource",
    Holds.QUANTITY: "Shortage.limit Shortage.requested Shortage.used Workload.revision",
    Holds.KEY: """
        topology_key Requirement.key Taint.key Toleration.key Topology.preferred Topology.required
        Topology.levels UsageKept.dropped_labels UsageTotal.label
    """,
    Holds.LABELS: "labels node_selector Device.attributes Device.capacity",
    Holds.DEVICE_SELECTOR: "selectors",
    Holds.TEXT: "BrakeSet.reason JobOrdered.reason JobReleased.reason",
    Holds.TRACE: "traceparent",
    Holds.MIXED: """
        CoverageChanged.unread HostPort.address PublishedRestated.seen Requirement.values
        RuleFilter.group_pattern RuleFilter.user_pattern RuleStep.value Scaling.metric Taint.value
        TaskGroup.placement Toleration.value Wait.details Wait.nodes WatchedObject.fields
    """,
}
CLASSIFIED = {field: held for held, fields in _FIELDS.items() for field in fields.split()}


@functools.cache
def holds(struct: type, field: str) -> Holds | None:
    keys = (*(f"{each.__name__}.{field}" for each in struct.__mro__), field)
    return next((CLASSIFIED[key] for key in keys if key in CLASSIFIED), None)
