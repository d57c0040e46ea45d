"""All the text that can survive redaction. A word that is missing here is replaced, as a name."""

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
    """
)

# The words of Wakeline's and Kubernetes' messages, kinds and codes, in lower case.
WORDS = STRUCTURAL_WORDS | _listed(
    """
    a a-z above absent absolute active address adminacl admission adopted affinity
    affinity/selector after again against age agent alias aliases all allocation allow allows
    alone already always among an anchor and annotation annotations another answer answered
    answering answers anti-affinity any api apiversion application applicationid applications
    apply archive are as asked asks assigned at attachlimit audit autoscaled autoscaler
    autoscaling available awaitingupgrade away awselasticblockstore azuredisk b back
    back-reference badrequest batch be because become been before began being belongs below best
    between bind bindindoubt binding bindrefused binds binpacking bits block blockownerdeletion
    bookmark bound bounds brake broke but by bytes call called came camel can cancelling
    candidates cannot capabilities capability carried carry cbaseloader change changed changes
    character characters check checksum child childtemplate choice cinder circle claim claimed
    claiming claiminuse claimmissing claimref claims claimunbound claimunusable class cluster
    cluster-autoscaler clusterip come comes coming commas complete completed completion complex
    conditions configmap configmaps conflict connection constraints consumption container
    containers control controller cordoned corrupt coscheduling could count counted cpu
    cpuutilization crds create created credentials cronjob csidriver csidrivers csinode csinodes
    csistoragecapacities csistoragecapacity current cursor cut cutdown cycle daemonset damaged
    data deadline deadlineexceeded decides declared declares deep default default-scheduler
    defaulttaken delete deleted deleting deletingpods deletion deletionbypodgc
    deletionbytaintmanager deletiontimestamp denied deny depended depends deployment desired
    deterministic device dict did didn differences digits directory disabled disconnected
    disruptionbudget disruptiontarget dns do document does doesn doesnotexist donotschedule dot
    down drain drained dropped duplicate duration during dynamic e each earlier ee ei else empty
    enabled ended enforced enough entry env environment ephemeral equal era eras escape event
    events ever evict evicted evicting eviction evictionbyevictionapi evictions exactly exceed
    exceeded exceeds exist existing exists expanded experiment experiments expired exponent
    expression f failed failedscheduling fair false fault feature features fell fence fetch fields
    fifo file files filter finalizer finalizers find fingerprint finished first fit fits fitter
    fixed flight flinkdeployment folder folders followed for forbidden force forgotten form found
    fraction free from fsspec g gang gangdoesnotfit gangincomplete gangreleased gangreleasing
    gangschedulingstyle gangtimedout gangtoolarge gates gave gcepersistentdisk generation gi give
    gives go gone got grant grew group groupname groupremoved groups gt guarantee guaranteed
    guarantees h had happened hard has have held helpful here higher holds honor host hostip
    hostname hostportinuse hosts http https if ignore immediate implementation in incoming indent
    index inf infeasible informational initcontainers inline inputs install installed insufficient
    integer into invalid invalidannotation inventory is iscsi it its itself job jobset json just k
    keep keeping keeps kept key keys ki kib kind kmgtpe know known knows kube-scheduler kubectl
    kubelet kubernetes label labels lacks land large larger last lasttransitiontime later leads
    leaf leave leaves leaving left less letters levels lifted lightgbm like likely limit limited
    limits line link list little load loaded loadfailed loading local log logged longer
    look-around lost low lt m made make malformed many map mapping maps marking match matches max
    maxapplications maxreplicas maxresources may measure member members memory message metadata
    metric metricinvalid metricmissing metrics metricstale metricunavailable mi mib minimum
    minreplicas minutes mirror missing mlflow model models modelsnotready modelsready more most
    moved mpijob ms must n name named names namespace namespaces needed needs nested never new
    next no nobody node nodeaffinity nodecutdown nodedeclaredfeatures nodelost nodename nodepolicy
    nodes nodeselector nodesortpolicy noexecute none nonodefits noqueue noschedule noserverfits
    noservers nostoragecapacity not notfound nothing noticed notin notinsync nottriggerscaleup
    novolumeavailable now ns null number numkmgtpe object observedgeneration obstacle of off old
    on one only oomkilled operator or other out outdated outofcpu outofmemory outofpods output
    outputs outside outsidepool over overdue overtaken own owner ownerreferences p pack packing
    parameters parent part partition partitions past path paused pending percent permission
    persistent persistentvolume persistentvolumeclaim persistentvolumeclaims persistentvolumes
    phase pi pipeline pipelines place placed placeholdertimeoutinseconds placement placementrules
    planner please pod podaffinity podantiaffinity podcertificatemldsa poddisruptionbudget
    poddisruptionbudgets podgroup podgroupmissing podgroups podgroups.scheduling.volcano.sh
    podgroups.scheduling.x-k8s.io podmetrics podresizepending pods podscheduled policy pool port
    ports portworxvolume posix preempted preempting preemption preemptionbyscheduler preemptor
    prefernoschedule preferred preferredduringschedulingignoredduringexecution pressure previous
    priority problem progressing prometheus properties property provided provisioned
    publishnotreadyaddresses pytorchjob quantity query queue queueaccessdenied queuefileinvalid
    queueguarantee queueheldforgang queuenotleaf queues quota quotafull quotapreemptionenabled
    quotatoosmall ran raycluster rayjob rayservice rb rbd reach reached reaching read reading
    readonlymany readwritemany readwriteonce readwriteoncepod ready reason recent record recorder
    redirects reference refusal refused region regular release remote-models remove removed rename
    render renew repeated repetitions replace replaces replacingpods replica replicabroken
    replicas replicaset replicationcontroller reported repository request requested requests
    required required-node-features requiredduringschedulingignoredduringexecution requirements
    reserved reset resident residentantiaffinity resource resources resourceversion
    resourceweights restart restartallcontainersoncontainerexits resumed revoked revoking role
    rolled room root roster rule rules running s said same satisfy say says scalar scale-up scaled
    scaledown scaledtozero scheduleanyway scheduled scheduler schedulername scheduling
    schedulinggated scheme sctp second see seen selector series server serverdown servers serves
    service servicefailed serviceready services serving set several share shim shutdown sign
    silent since size sklearn so soft some someone something space spaces sparkapplication spec
    spread spreadlabelmissing spreadskew start started starting starts statecorrupt
    statedumpfilepath statefulset stateunavailable status stayed staying step steps still stopped
    stops storage storageclass storageclasses storageuri stored str stray strerror subdomain
    submit submitacl succeeded success successfully such suffix suits sum summed sums support
    surrogatepass suspend suspended suspending suspension sync syncing t tabs tag taint
    taint-eviction-controller taintmanagereviction taints taken takes task tcp template templates
    tensor term terminated terminating terminationbykubelet text than that the them then there
    these thing this three threshold through ti time timed timeout times to together tolerations
    too took toomanyapplications topology topologyspreadconstraints traceback traceparent tried
    trigger triggered triggeredscaleup trimming trouble true try twice two type u udp uid unbound
    unclaimed under unexpectedadmissionerror unicode unknown unknownnode unknownqueue unlimited
    unloaded unloading unschedulable unsupported unsupportedconstraint untolerated
    untoleratedtaint up uri us usage use used user usergroupresolver
    usernamespaceshostnetworksupport users uses using v valid value values vcore vector version
    victims volcano volume volumebindmountoptions volumename volumenodeaffinity volumes
    vspherevolume wait waitforfirstconsumer waits wakeline wakeline-controller wakeline-queues
    wakeline-system warnings was watch watched watching wb webhook weight weights went were what
    where which while who whole why with within without word workerset workersets workerstodelete
    workflow workload write writer writing x xgboost yaml yes yet yunikorn zero zone
    """
)
