"""The values that Kubernetes and its well-known add-ons define. Each stays only as a whole."""

from wakeline.events.base import TERM_HOLDERS, TERMLESS


def _listed(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These stay even inside names, since readers build ids, writers and queue paths from them.
STRUCTURAL_WORDS = (
    _listed("coscheduling default dot kube label nobody root system volcano wakeline workerset")
    | {"yunikorn"}
    | TERM_HOLDERS
    | TERMLESS
)

RESOURCES = _listed(
    "cpu memory pods ephemeral-storage applications nvidia.com/gpu amd.com/gpu google.com/tpu"
)

# Of labels and taints.
KEYS = _listed(
    """
    metadata.name kubernetes.io/metadata.name kubernetes.io/hostname kubernetes.io/arch
    kubernetes.io/os topology.kubernetes.io/zone topology.kubernetes.io/region
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region
    node.kubernetes.io/instance-type node.kubernetes.io/unschedulable node.kubernetes.io/not-ready
    node.kubernetes.io/unreachable node.kubernetes.io/memory-pressure
    node.kubernetes.io/disk-pressure node.kubernetes.io/pid-pressure
    node-role.kubernetes.io/control-plane nvidia.com/gpu wakeline.dev/application
    wakeline.dev/cut-down wakeline.dev/gang wakeline.dev/gang-size wakeline.dev/group
    wakeline.dev/queue wakeline.dev/workerset wakeline.dev/workerset-uid wakeline.dev/template
    pod-template-hash node.kubernetes.io/network-unavailable node.kubernetes.io/out-of-service
    """
)

# The reasons of their events are written in their source, so all of those stay.
COMPONENTS = _listed(
    """
    attachdetach-controller cluster-autoscaler controllermanager cronjob-controller
    daemonset-controller default-scheduler deployment-controller disruption-controller
    endpoint-controller endpoint-slice-controller horizontal-pod-autoscaler job-controller
    karpenter kube-scheduler kubelet node-controller persistentvolume-controller
    replicaset-controller replication-controller service-controller statefulset-controller
    sigs.k8s.io.descheduler taint-controller taint-eviction-controller vpa-updater
    """
)

KINDS = _listed(
    """
    configmap csidriver csinode csistoragecapacity deviceclass devicetaintrule endpoints
    flinkdeployment
    horizontalpodautoscaler ingress jobset limitrange mpijob priorityclass pytorchjob raycluster
    rayjob rayservice replicationcontroller resourceclaim resourceslice runtimeclass secret
    serviceaccount sparkapplication workflow workload jaxjob paddlejob tfjob xgboostjob
    """
)

# Of the API's enumerated fields, of conditions, and of containers and pods that have ended.
CODES = _listed(
    """
    Available Complete ContainersReady DiskPressure DisruptionAllowed FailureTarget Initialized
    MemoryPressure NetworkUnavailable PIDPressure Progressing ReplicaFailure SuccessCriteriaMet
    Suspended True False Unknown

    DoesNotExist NoExecute NoSchedule NotIn PreferNoSchedule ReadOnlyMany ReadWriteMany
    ReadWriteOnce ReadWriteOncePod SCTP TCP UDP

    Completed ContainerCannotRun ContainerCreating ContainerStatusUnknown CreateContainerConfigError
    CreateContainerError Error PodInitializing PostStartHookError PreCreateHookError
    PreStartHookError RunContainerError StartError

    ContainersNotInitialized ContainersNotReady NodeAffinity NodeLost NodeNotReady NodePorts
    PodCompleted PodFailed ReadinessGatesNotReady Shutdown TopologyAffinityError
    UnexpectedAdmissionError

    KubeletHasDiskPressure KubeletHasInsufficientMemory KubeletHasInsufficientPID KubeletNotReady
    KubeletReady NoRouteCreated NodeStatusNeverUpdated NodeStatusUnknown

    BackoffLimitExceeded CompletionsReached DeadlineExceeded DeploymentPaused DeploymentResumed
    FailedCreate FailedDelete FailedIndexes FoundNewReplicaSet JobResumed JobSuspended
    MaxFailedIndexesExceeded MinimumReplicasAvailable MinimumReplicasUnavailable
    NewReplicaSetAvailable NewReplicaSetCreated PodFailurePolicy ProgressDeadlineExceeded
    ReplicaSetCreateError ReplicaSetUpdated SuccessPolicy

    InsufficientPods SufficientPods SyncFailed

    BackOff FailedAttachVolume FailedBinding FailedCreatePodSandBox FailedMount ProvisioningFailed
    EvictedByVPA EvictionFailed NotTriggerScaleUp ScaleDownFailed TaintManagerEviction
    TriggeredScaleUp Unhealthy VolumeResizeFailed
    """
)

# Those of Kubernetes' messages that the log quotes, and that Wakeline does not also say itself.
SENTENCES = (
    "Successfully assigned {} to {}",
    "Preempted by pod {} on node {}",
    "Preempted by a pod on node {}",
    "Preempted in order to admit critical pod",
    "preemption: {} nodes are available",
    "No preemption victims found for incoming pod",
    "Preemption is not helpful for scheduling",
    "not eligible due to a terminating pod on the nominated node",
    "not eligible due to preemptionPolicy=Never",
    "no nodes available to schedule pods",
    "no new claims to deallocate",
    "node(s) had untolerated taint(s)",
    "node(s) had untolerated taint {}",
    "node(s) had volume node affinity conflict",
    "pod has unbound immediate PersistentVolumeClaims",
    "persistentvolumeclaim {} not found",
    "skip schedule deleting pod",
    "Marking for deletion Pod {}",
    "Cancelling deletion of Pod {}",
    "The node was low on resource",
    "Threshold quantity: {}, available: {}",
    "Container {} was using {}, request is {}, has larger consumption of {}",
    "pod triggered scale-up",
    "pod didn't trigger scale-up",
    "deleting pod for node scale down",
    "Cannot evict pod as it would violate the pod's disruption budget",
    "admission webhook {} denied the request",
    "ValidatingAdmissionPolicy {} with binding {} denied request",
    "failed calling webhook {}",
    "is forbidden: exceeded quota: {}, requested: {}, used: {}, limited: {}",
    "is forbidden: User {} cannot {} resource {} in API group",
    "Too many requests, please try again later",
    "Connection refused",
    "Server disconnected",
)
