# Build it with deploy/Dockerfile, and push it where your nodes can pull it.
image: wakeline:0.1.0
imagePullSecrets: []
cluster: default
schedulerName: wakeline
# For Wakeline's own pods, which the cluster's default scheduler places.
priorityClassName: ""
nodeSelector: {}
tolerations: []

# `env` takes any WAKELINE_ variable, such as WAKELINE_RETAIN or WAKELINE_PROMETHEUS_URL.
# Each service took up to 240Mi at 5,000 nodes and 150,000 pods.
controller:
  replicas: 2
  env: {}
  resources: &resources
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
shim:
  replicas: 2
  # Other kinds to log, each as PLURAL.GROUP:FIELD,FIELD, such as "deployments.apps:spec.replicas".
  watch: []
  env: {}
  resources: *resources
scheduler:
  replicas: 2
  env: {}
  resources: *resources
# It republishes each event as a CloudEvent, for subscribers in any language. 2 gives it a standby.
relay:
  replicas: 0
  # Past it, the oldest events go. With log.maxSize, it must be below nine tenths of nats.storage.
  maxSize: 1Gi
  env: {}
  resources: *resources
gateway:
  replicas: 0
  env: {}
  resources: *resources
# The web page. It also exports traces, if `env` has OTEL_EXPORTER_OTLP_ENDPOINT.
# With recorder.only, any number above 0 runs one page, in the recorder's pod.
ui:
  replicas: 0
  env: {}
  resources: *resources

log:
  # Your own NATS, such as tls://a:4222,tls://b:4222. Empty runs three servers here.
  address: ""
  replicas: 3
  # It must be below nine tenths of nats.storage, so that the stream fills before the disk does.
  maxSize: 16Gi
  # A Secret with ca.crt; and with tls.crt and tls.key if the servers run here.
  tlsSecret: ""

# A ConfigMap with files/dashboard.json, and the label that Grafana's sidecar looks for.
dashboard:
  enabled: false

# Each NAME gets the NATS user app-NAME, who may subscribe, and publish under that name alone.
publishers: []

# The Secret RELEASE-passwords has a key for each NATS user, and `ui` for the web page.
passwords:
  # Tools that only render the chart cannot see the last passwords. With those, make it yourself.
  create: true

nats:
  image: nats:2.11-alpine
  # Needs nats-server 2.10 or newer.
  syncEveryWrite: true
  # Of each server. To change it later, see "Growing the log" in docs/log.md.
  storage: 20Gi
  storageClassName: ""
  # The names of agents that run outside this chart.
  moreAgents: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# MLServer, each with an agent beside it.
models:
  replicas: 0
  image: seldonio/mlserver:1.7.1
  capabilities: sklearn,xgboost,lightgbm,mlflow
  memory: 4Gi
  allowRemote: []
  env: {}
  resources:
    requests: {cpu: 500m, memory: 5Gi}
    limits: {memory: 5Gi}

# Refuses a pod or workload whose user annotation names someone other than its submitter.
userPolicy:
  enabled: true
  # Who may submit on behalf of others. Wakeline's controller always may.
  trusted: "^system:(kube-controller-manager|serviceaccount:kube-system:.+)$"

# New pods of a namespace with the label wakeline.dev/schedule=true become Wakeline's.
namespaces:
  # auto, policy, webhook or none. auto is the policy where the cluster serves it.
  admission: auto
  # It takes `replicas`, 2 by default, and `resources`.
  webhook: {}

# Only record the cluster, to a file, with read-only rights. Install it with --skip-crds.
recorder:
  only: false
  # More kinds, as in rayclusters.ray.io, or with fields as in shim.watch.
  watch: []
  storage: 20Gi
  storageClassName: ""
  env: {}
  resources: *resources

# Set it to your cluster's kube-scheduler image to stop Wakeline's scheduler and hand its name over.
wayOut:
  image: ""
