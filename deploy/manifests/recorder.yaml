# Made by scripts/render_deploy.py from the Helm chart. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: wakeline-system
---
# Source: wakeline/templates/recorder.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wakeline-recorder
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: recorder
---
# Source: wakeline/templates/recorder.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wakeline-recorder
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: recorder
rules:
  - apiGroups: [""]
    resources: [nodes, pods, events, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims, devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
  # The owners from which a pod's gang follows, and Kueue's admissions.
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, workloads], verbs: [list, watch]}
---
# Source: wakeline/templates/recorder.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wakeline-recorder
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: recorder
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wakeline-recorder}
subjects:
  - {kind: ServiceAccount, name: wakeline-recorder, namespace: "wakeline-system"}
---
# Source: wakeline/templates/recorder.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: wakeline-recorder
  namespace: "wakeline-system"
  labels:
    app.kubernetes.io/name: wakeline
    app.kubernetes.io/instance: "wakeline"
    app.kubernetes.io/component: recorder
spec:
  replicas: 1
  serviceName: wakeline-recorder
  selector:
    matchLabels:
      app.kubernetes.io/name: wakeline
      app.kubernetes.io/instance: "wakeline"
      app.kubernetes.io/component: recorder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakeline
        app.kubernetes.io/instance: "wakeline"
        app.kubernetes.io/component: recorder
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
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
              app.kubernetes.io/component: recorder
      serviceAccountName: wakeline-recorder
      containers:
        - name: recorder
          image: "wakeline:0.1.0"
          args:
            - record
            - --listen=:9090
          ports:
            - {name: http, containerPort: 9090}
          env:
            - {name: WAKELINE_LOG, value: /data/log.db}
            - {name: WAKELINE_CLUSTER, value: "default"}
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
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: "20Gi"}
