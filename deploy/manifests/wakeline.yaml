# Made by scripts/render_deploy.py from the Helm chart. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: wakeline-system
---
# Source: wakeline/templates/nats.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeline-nats
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: nats
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: nats
---
# Source: wakeline/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeline-controller
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: controller
---
# Source: wakeline/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeline-shim
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: shim
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: shim
---
# Source: wakeline/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeline-scheduler
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: scheduler
---
# Source: wakeline/templates/webhook.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeline-webhook
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: webhook
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: webhook
---
# Source: wakeline/templates/services.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wakeline-controller
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: controller
---
# Source: wakeline/templates/services.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wakeline-shim
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: shim
---
# Source: wakeline/templates/webhook.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wakeline-webhook
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: webhook
---
# Source: wakeline/templates/nats.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: wakeline-nats
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: nats
data:
  nats.conf: |
    server_name: $POD_NAME
    port: 4222
    http_port: 8222
    # The default of 10 s cuts off a reader that takes a full record at under 100 kB/s.
    write_deadline: 60s
    lame_duck_duration: 30s
    # JetStream is already down here during this wait, and Wakeline reconnects at once.
    lame_duck_grace_period: 2s
    jetstream {
      store_dir: "/data/nats"
      max_file_store: 19327352832
      sync_interval: always
    }
    cluster {
      name: wakeline
      port: 6222
      no_advertise: true
      authorization { user: route, password: $ROUTE_PASSWORD }
      routes: [$ROUTE_0, $ROUTE_1, $ROUTE_2]
    }
    include "users.conf"
  users.conf: |
    authorization {
      users = [
        {
          user: agent
          password: $AGENT_PASSWORD
          permissions {
            subscribe: ["_INBOX.wakeline.default.>", "wakeline.default.beat.>"]
            publish: [
              "$JS.API.STREAM.INFO.wakeline-default"
              "$JS.API.STREAM.MSG.GET.wakeline-default"
              "$JS.API.CONSUMER.*.wakeline-default.*"
              "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*"
            ]
          }
        }
        {
          user: controller
          password: $CONTROLLER_PASSWORD
          permissions {
            subscribe: ["_INBOX.wakeline.default.>", "wakeline.default.beat.>"]
            publish: [
              "$JS.API.STREAM.INFO.wakeline-default"
              "$JS.API.STREAM.MSG.GET.wakeline-default"
              "$JS.API.CONSUMER.*.wakeline-default.*"
              "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*"
              "wakeline.default.log.controller"
              "wakeline.default.beat.controller"
              "$JS.API.STREAM.CREATE.wakeline-default"
            ]
          }
        }
        {
          user: operator
          password: $OPERATOR_PASSWORD
          permissions {
            subscribe: ["_INBOX.wakeline.default.>", "wakeline.default.beat.>"]
            publish: [
              "$JS.API.STREAM.INFO.wakeline-default"
              "$JS.API.STREAM.MSG.GET.wakeline-default"
              "$JS.API.CONSUMER.*.wakeline-default.*"
              "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*"
              "wakeline.default.log.operator"
              "wakeline.default.beat.operator"
              "wakeline.default.log.era"
              "wakeline.default.beat.era"
              "$JS.API.STREAM.CREATE.wakeline-default"
            ]
          }
        }
        {
          user: reader
          password: $READER_PASSWORD
          permissions {
            subscribe: ["_INBOX.>", "wakeline.default.beat.>", "wakeline.default.events.>"]
            publish: [
              "$JS.API.STREAM.INFO.wakeline-default"
              "$JS.API.STREAM.MSG.GET.wakeline-default"
              "$JS.API.CONSUMER.*.wakeline-default.*"
              "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*"
              "$JS.API.STREAM.NAMES"
              "$JS.API.STREAM.INFO.wakeline_events_default"
              "$JS.API.STREAM.MSG.GET.wakeline_events_default"
              "$JS.API.INFO"
              "$JS.API.CONSUMER.MSG.NEXT.wakeline_events_default.*"
              "$JS.API.CONSUMER.*.wakeline-default"
              "$JS.API.CONSUMER.*.wakeline-default.>"
              "$JS.API.CONSUMER.DURABLE.CREATE.wakeline-default.*"
              "$JS.ACK.wakeline-default.>"
              "$JS.FC.wakeline-default.>"
              "$JS.API.CONSUMER.*.wakeline_events_default"
              "$JS.API.CONSUMER.*.wakeline_events_default.>"
              "$JS.API.CONSUMER.DURABLE.CREATE.wakeline_events_default.*"
              "$JS.ACK.wakeline_events_default.>"
              "$JS.FC.wakeline_events_default.>"
            ]
          }
        }
        {
          user: scheduler
          password: $SCHEDULER_PASSWORD
          permissions {
            subscribe: ["_INBOX.wakeline.default.>", "wakeline.default.beat.>"]
            publish: [
              "$JS.API.STREAM.INFO.wakeline-default"
              "$JS.API.STREAM.MSG.GET.wakeline-default"
              "$JS.API.CONSUMER.*.wakeline-default.*"
              "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*"
              "wakeline.default.log.scheduler"
              "wakeline.default.beat.scheduler"
              "wakeline.default.log.era"
              "wakeline.default.beat.era"
              "$JS.API.STREAM.CREATE.wakeline-default"
              "$JS.API.STREAM.UPDATE.wakeline-default"
              "$JS.API.STREAM.PURGE.wakeline-default"
            ]
          }
        }
        {
          user: shim
          password: $SHIM_PASSWORD
          permissions {
            subscribe: ["_INBOX.wakeline.default.>", "wakeline.default.beat.>"]
            publish: [
              "$JS.API.STREAM.INFO.wakeline-default"
              "$JS.API.STREAM.MSG.GET.wakeline-default"
              "$JS.API.CONSUMER.*.wakeline-default.*"
              "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*"
              "wakeline.default.log.shim"
              "wakeline.default.beat.shim"
              "$JS.API.STREAM.CREATE.wakeline-default"
            ]
          }
        }
      ]
    }
---
# Source: wakeline/templates/services.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wakeline-controller
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: controller
rules:
  - {apiGroups: [wakeline.dev], resources: [workersets], verbs: [get, list, watch]}
  - {apiGroups: [wakeline.dev], resources: [workersets/finalizers], verbs: [update]}
  - {apiGroups: [wakeline.dev], resources: [models, pipelines, experiments], verbs: [list, watch, patch]}
  - apiGroups: [wakeline.dev]
    resources: [workersets/status, models/status, pipelines/status, experiments/status]
    verbs: [patch]
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
  # For a WorkerSet's generateToken. It can neither read a Secret nor change one.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [wakeline-queues], verbs: [list, watch]}
  # The autoscalers' stores. RBAC cannot match the start of a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
---
# Source: wakeline/templates/services.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wakeline-shim
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: shim
rules:
  - {apiGroups: [""], resources: [nodes, namespaces, events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, patch, update]}
  # From Kubernetes 1.36, writing an allocation also takes the second of these.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch, update]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  # Needed even where these kinds are not installed: the refusal would come before the 404.
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups/status], verbs: [patch]}
  # Volcano's PodGroup has no status subresource, so its phase is written on the object.
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  # The owners from which a pod's gang follows, and Kueue's admissions.
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, workloads], verbs: [list, watch]}
  # What else bears on a pod's topology.
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io, kai.scheduler], resources: [topologies], verbs: [list, watch]}
---
# Source: wakeline/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wakeline-webhook
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [wakeline-namespaces]
    verbs: [list, watch, patch]
---
# Source: wakeline/templates/services.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wakeline-controller
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wakeline-controller}
subjects:
  - {kind: ServiceAccount, name: wakeline-controller, namespace: "wakeline-system"}
---
# Source: wakeline/templates/services.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wakeline-shim
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: shim
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wakeline-shim}
subjects:
  - {kind: ServiceAccount, name: wakeline-shim, namespace: "wakeline-system"}
---
# Source: wakeline/templates/webhook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wakeline-webhook
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wakeline-webhook}
subjects:
  - {kind: ServiceAccount, name: wakeline-webhook, namespace: "wakeline-system"}
---
# Source: wakeline/templates/nats.yaml
apiVersion: v1
kind: Service
metadata:
  name: wakeline-nats
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: nats
spec:
  clusterIP: None
  # The servers must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: nats
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
# Source: wakeline/templates/webhook.yaml
apiVersion: v1
kind: Service
metadata:
  name: wakeline-webhook
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: webhook
spec:
  selector:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Source: wakeline/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeline-controller
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakeline
        app.kubernetes.io/instance: "wakeline"
        app.kubernetes.io/component: controller
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: "data"
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # A Service named like the release would otherwise set WAKELINE_ variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakeline
              app.kubernetes.io/instance: "wakeline"
              app.kubernetes.io/component: controller
      serviceAccountName: wakeline-controller
      containers:
        - name: controller
          image: "wakeline:0.1.0"
          args: [controller, "--listen=:9090"]
          ports:
            - {name: http, containerPort: 9090}
          env:
            - {name: WAKELINE_LOG, value: "nats://wakeline-nats-0.wakeline-nats.wakeline-system.svc:4222,nats://wakeline-nats-1.wakeline-nats.wakeline-system.svc:4222,nats://wakeline-nats-2.wakeline-nats.wakeline-system.svc:4222"}
            - {name: WAKELINE_CLUSTER, value: "default"}
            - {name: WAKELINE_NATS_USER, value: controller}
            - name: WAKELINE_NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: controller}
            - {name: WAKELINE_REPLICAS, value: "3"}
            - {name: WAKELINE_SCHEDULER_NAME, value: "wakeline"}
            - {name: WAKELINE_DATA_DIR, value: /data/wakeline}
            - {name: WAKELINE_MESSAGE_FORMAT, value: json}
            - {name: TMPDIR, value: /data}
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        # It outlives the container, so a restarted process has its snapshot and claims at once.
        - {name: data, emptyDir: {}}
---
# Source: wakeline/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeline-shim
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: shim
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: shim
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakeline
        app.kubernetes.io/instance: "wakeline"
        app.kubernetes.io/component: shim
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: "data"
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # A Service named like the release would otherwise set WAKELINE_ variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakeline
              app.kubernetes.io/instance: "wakeline"
              app.kubernetes.io/component: shim
      serviceAccountName: wakeline-shim
      containers:
        - name: shim
          image: "wakeline:0.1.0"
          args: [shim, "--listen=:9090"]
          ports:
            - {name: http, containerPort: 9090}
          env:
            - {name: WAKELINE_LOG, value: "nats://wakeline-nats-0.wakeline-nats.wakeline-system.svc:4222,nats://wakeline-nats-1.wakeline-nats.wakeline-system.svc:4222,nats://wakeline-nats-2.wakeline-nats.wakeline-system.svc:4222"}
            - {name: WAKELINE_CLUSTER, value: "default"}
            - {name: WAKELINE_NATS_USER, value: shim}
            - name: WAKELINE_NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: shim}
            - {name: WAKELINE_REPLICAS, value: "3"}
            - {name: WAKELINE_SCHEDULER_NAME, value: "wakeline"}
            - {name: WAKELINE_DATA_DIR, value: /data/wakeline}
            - {name: WAKELINE_MESSAGE_FORMAT, value: json}
            - {name: TMPDIR, value: /data}
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        # It outlives the container, so a restarted process has its snapshot and claims at once.
        - {name: data, emptyDir: {}}
---
# Source: wakeline/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeline-scheduler
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: scheduler
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakeline
        app.kubernetes.io/instance: "wakeline"
        app.kubernetes.io/component: scheduler
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: "data"
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # A Service named like the release would otherwise set WAKELINE_ variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakeline
              app.kubernetes.io/instance: "wakeline"
              app.kubernetes.io/component: scheduler
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: "wakeline:0.1.0"
          args: [scheduler, "--listen=:9090"]
          ports:
            - {name: http, containerPort: 9090}
          env:
            - {name: WAKELINE_LOG, value: "nats://wakeline-nats-0.wakeline-nats.wakeline-system.svc:4222,nats://wakeline-nats-1.wakeline-nats.wakeline-system.svc:4222,nats://wakeline-nats-2.wakeline-nats.wakeline-system.svc:4222"}
            - {name: WAKELINE_CLUSTER, value: "default"}
            - {name: WAKELINE_NATS_USER, value: scheduler}
            - name: WAKELINE_NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: scheduler}
            - {name: WAKELINE_REPLICAS, value: "3"}
            - {name: WAKELINE_MAX_LOG_SIZE, value: "16Gi"}
            - {name: WAKELINE_DATA_DIR, value: /data/wakeline}
            - {name: WAKELINE_MESSAGE_FORMAT, value: json}
            - {name: TMPDIR, value: /data}
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        # It outlives the container, so a restarted process has its snapshot and claims at once.
        - {name: data, emptyDir: {}}
---
# Source: wakeline/templates/webhook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeline-webhook
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: webhook
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakeline
        app.kubernetes.io/instance: "wakeline"
        app.kubernetes.io/component: webhook
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: "data"
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # A Service named like the release would otherwise set WAKELINE_ variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakeline
              app.kubernetes.io/instance: "wakeline"
              app.kubernetes.io/component: webhook
      serviceAccountName: wakeline-webhook
      containers:
        - name: webhook
          image: "wakeline:0.1.0"
          args: [webhook, "--listen=:9443", "--configuration=wakeline-namespaces"]
          ports:
            - {name: https, containerPort: 9443}
          env:
            - {name: WAKELINE_SCHEDULER_NAME, value: "wakeline"}
            - {name: WAKELINE_MESSAGE_FORMAT, value: json}
            - {name: TMPDIR, value: /data}
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"50m","memory":"96Mi"}}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 2
            periodSeconds: 3
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        # Its key passes through a file, which must reach no disk.
        - {name: data, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
# Source: wakeline/templates/nats.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: wakeline-nats
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: nats
spec:
  replicas: 3
  serviceName: wakeline-nats
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: nats
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakeline
        app.kubernetes.io/instance: "wakeline"
        app.kubernetes.io/component: nats
      annotations:
        checksum/config: "6a6ccb5da5a6db5e18d1a6c77e64d6dbd63d822636b148f4d30af80fb9c34149"
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # A Service named like the release would otherwise set WAKELINE_ variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakeline
              app.kubernetes.io/instance: "wakeline"
              app.kubernetes.io/component: nats
      automountServiceAccountToken: false
      # Lame duck mode takes up to 30 s.
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          image: "nats:2.11-alpine"
          command: [nats-server, --config, /config/nats.conf]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: CONTROLLER_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: controller}
            - name: SHIM_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: shim}
            - name: SCHEDULER_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: scheduler}
            - name: AGENT_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: agent}
            - name: OPERATOR_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: operator}
            - name: READER_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: reader}
            - name: ROUTE_PASSWORD
              valueFrom:
                secretKeyRef: {name: wakeline-passwords, key: route}
            - name: ROUTE_0
              value: '"nats://route:$(ROUTE_PASSWORD)@wakeline-nats-0.wakeline-nats.wakeline-system.svc:6222"'
            - name: ROUTE_1
              value: '"nats://route:$(ROUTE_PASSWORD)@wakeline-nats-1.wakeline-nats.wakeline-system.svc:6222"'
            - name: ROUTE_2
              value: '"nats://route:$(ROUTE_PASSWORD)@wakeline-nats-2.wakeline-nats.wakeline-system.svc:6222"'
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          # SIGTERM alone would skip lame duck mode, in which the server hands over what it leads.
          lifecycle:
            preStop:
              exec: {command: [nats-server, --signal, ldm=1]}
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: 8222}
            timeoutSeconds: 5
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /healthz, port: 8222}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: wakeline-nats}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: "20Gi"}
---
# Source: wakeline/templates/namespaces.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: wakeline-namespaces
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: namespaces
webhooks:
  - name: namespaces.wakeline.dev
    # The webhook writes caBundle itself.
    clientConfig:
      service: {name: wakeline-webhook, namespace: "wakeline-system", path: /pods}
    admissionReviewVersions: [v1]
    sideEffects: None
    # Only a webhook that hangs takes this long. With less, a burst of new connections loses pods.
    timeoutSeconds: 2
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels: {wakeline.dev/schedule: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["wakeline-system"]}
    # Wakeline cannot place the pods that it needs in order to run, of any release.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [wakeline]}
    failurePolicy: Ignore
    reinvocationPolicy: Never
    matchConditions:
      - name: names-the-default-scheduler
        expression: object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']
      # A mirror pod always has a node.
      - name: has-no-node
        expression: object.spec.?nodeName.orValue('') == ''
      - name: not-of-a-daemon-set
        expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
      - name: not-in-a-system-namespace
        expression: "!request.namespace.matches('^(kube-|openshift(-|$))')"
---
# Source: wakeline/templates/flowschema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: wakeline-services
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: services
spec:
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: wakeline-services}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: wakeline-controller, namespace: "wakeline-system"}
        - kind: ServiceAccount
          serviceAccount: {name: wakeline-shim, namespace: "wakeline-system"}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
---
# Source: wakeline/templates/flowschema.yaml
# Wakeline's own share of the API server, as large as the one that all ordinary pods have together.
# kube-scheduler's level, workload-high, has only 40 shares, for the whole control plane.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: wakeline-services
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: services
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 100
    # Lent seats come back only after some seconds, so it keeps enough for a burst of binds.
    lendablePercent: 25
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 50}
---
# Source: wakeline/templates/user-policy.yaml
# Queue ACLs and user limits rest on an annotation or a label, which anyone could otherwise write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: wakeline-users
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: users
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [pods, replicationcontrollers]}
      - {apiGroups: ["apps"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {apiGroups: ["batch"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - {apiGroups: ["wakeline.dev"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [workersets]}
  matchConditions:
    - name: submits-for-itself
      expression: |
        !request.userInfo.username.matches("^system:(kube-controller-manager|serviceaccount:kube-system:.+)$")
        && request.userInfo.username != 'system:serviceaccount:wakeline-system:wakeline-controller'
  variables:
    - name: before
      expression: |
        oldObject == null ? [] :
        (request.kind.kind == 'Pod' ? [oldObject]
          : request.kind.kind == 'CronJob' ? [oldObject.spec.jobTemplate.spec.template]
          : request.kind.kind == 'WorkerSet' ? oldObject.spec.groups.map(group, group.template)
          : [oldObject.spec.template])
        .map(pod, pod.?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue(
          '{"user": "' + pod.?metadata.?labels[?'yunikorn.apache.org/username'].orValue('') + '"}'))
        .filter(claim, claim != '{"user": ""}')
    - name: claims
      expression: |
        (request.kind.kind == 'Pod' ? [object]
          : request.kind.kind == 'CronJob' ? [object.spec.jobTemplate.spec.template]
          : request.kind.kind == 'WorkerSet' ? object.spec.groups.map(group, group.template)
          : [object.spec.template])
        .map(pod, pod.?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue(
          '{"user": "' + pod.?metadata.?labels[?'yunikorn.apache.org/username'].orValue('') + '"}'))
        .filter(claim, claim != '{"user": ""}')
        .filter(claim, !(claim in variables.before))
  validations:
    # CEL cannot parse JSON, so only the form that can be read without doubt is let through.
    - expression: |
        variables.claims.all(claim,
          claim.matches(r'^\s*\{\s*"user"\s*:\s*"[^"\\\[]*"\s*(,\s*"groups"\s*:\s*\[(\s*"[^"\\]*"\s*,?)*\s*\]\s*)?\}\s*$')
          && claim.split('"')[3] == request.userInfo.username
          && (!claim.contains('[') || claim.substring(claim.indexOf('[')).findAll('"[^"]*"').all(quoted,
            request.userInfo.groups.exists(group, quoted == '"' + group + '"'))))
      reason: Forbidden
      messageExpression: |
        'yunikorn.apache.org/user.info must be {"user": "' + request.userInfo.username + '", "groups": [...]}, with only your own groups'
---
# Source: wakeline/templates/user-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: wakeline-users
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: users
spec:
  policyName: wakeline-users
  validationActions: [Deny]
