{{- define "wakeline.labels" -}}
app.kubernetes.io/name: wakeline
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "wakeline.metadata" -}}
name: {{ .root.Release.Name }}-{{ .role }}
{{- if not .global }}
namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- include "wakeline.labels" . | nindent 2 }}
{{- end }}

{{- define "wakeline.pod" -}}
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
        {{- include "wakeline.labels" . | nindent 8 }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with index $.root.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "wakeline.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* It takes the name of the port. */ -}}
{{- define "wakeline.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  timeoutSeconds: 5
  periodSeconds: 5
{{- end }}

{{- define "wakeline.scraped" -}}
prometheus.io/scrape: "true"
prometheus.io/port: "9090"
{{- end }}

{{- /* The cluster autoscaler never removes a node with an emptyDir that is not listed here. */ -}}
{{- define "wakeline.disposableVolumes" -}}
cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: {{ join "," . | quote }}
{{- end }}

{{- /* Requests keep coming until every proxy and gateway has heard that the pod is stopping. */ -}}
{{- define "wakeline.lingering" -}}
lifecycle:
  preStop:
    sleep: {seconds: 5}
{{- end }}

{{- define "wakeline.password" -}}
valueFrom:
  secretKeyRef: {name: {{ .root.Release.Name }}-passwords, key: {{ .user }}}
{{- end }}

{{- define "wakeline.natsHost" -}}
{{ .root.Release.Name }}-nats-{{ .number }}.{{ .root.Release.Name }}-nats.{{ .root.Release.Namespace }}.svc
{{- end }}

{{- define "wakeline.logEnv" -}}
{{- $log := .root.Values.log }}
{{- $addresses := list }}
{{- range until 3 }}
{{- $host := include "wakeline.natsHost" (dict "root" $.root "number" .) }}
{{- $addresses = append $addresses (printf "%s://%s:4222" (ternary "nats" "tls" (empty $log.tlsSecret)) $host) }}
{{- end -}}
- {name: WAKELINE_LOG, value: {{ $log.address | default (join "," $addresses) | quote }}}
- {name: WAKELINE_CLUSTER, value: {{ .root.Values.cluster | quote }}}
- {name: WAKELINE_NATS_USER, value: {{ .user }}}
- name: WAKELINE_NATS_PASSWORD
  {{- include "wakeline.password" . | nindent 2 }}
{{- if eq .user "relay" }}
- {name: WAKELINE_RELAY_SIZE, value: {{ include "wakeline.relayBytes" .root | quote }}}
{{- else if ne .user "reader" }}
- {name: WAKELINE_REPLICAS, value: {{ $log.replicas | quote }}}
{{- end }}
{{- if eq .user "scheduler" }}
- {name: WAKELINE_MAX_LOG_SIZE, value: {{ $log.maxSize | quote }}}
{{- end }}
{{- if $log.tlsSecret }}
- {name: WAKELINE_NATS_CA, value: /tls/ca.crt}
{{- end }}
{{- end }}

{{- define "wakeline.env" -}}
- {name: WAKELINE_DATA_DIR, value: /data/wakeline}
- {name: WAKELINE_MESSAGE_FORMAT, value: json}
- {name: TMPDIR, value: /data}
{{- range $name, $value := . }}
- {name: {{ $name | quote }}, value: {{ $value | quote }}}
{{- end }}
{{- end }}

{{- define "wakeline.mounts" -}}
- {name: data, mountPath: /data}
{{- if .Values.log.tlsSecret }}
- {name: tls, mountPath: /tls, readOnly: true}
{{- end }}
{{- end }}

{{- define "wakeline.volumes" -}}
# It outlives the container, so a restarted process has its snapshot and claims at once.
- {name: data, emptyDir: {}}
{{- with .Values.log.tlsSecret }}
- name: tls
  secret: {secretName: {{ . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}

{{- define "wakeline.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "wakeline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "wakeline.labels" . | nindent 6 }}
{{- end }}

{{- define "wakeline.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wakeline.metadata" . | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wakeline.metadata" (merge (dict "global" true) .) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
rules:
  {{- .root.Files.Get (printf "files/%s-rules.yaml" .role) | replace "RELEASE" .root.Release.Name | trim | nindent 2 }}
  {{- range .watch }}
  {{- /* It is PLURAL[.VERSION][.GROUP][:FIELDS]. */}}
  {{- $kind := toString . | splitList ":" | first | trim | lower }}
  {{- $plural := splitList "." $kind | first }}
  {{- $group := regexReplaceAll `^[^.]*(\.v[0-9][a-z0-9]*)?(\.|$)` $kind "" }}
  {{- if or (contains "*" $kind) (not $plural) }}
  {{- fail (printf "%s.watch has %q, which names no kind. Write it as in deployments.apps:spec.replicas." $.role .) }}
  {{- else if and (not $group) (has $plural (list "secret" "secrets")) }}
  {{- fail (printf "%s.watch has %q, but Secrets are never logged. Remove it." $.role .) }}
  {{- end }}
  - apiGroups: [{{ quote $group }}]
    resources: [{{ quote $plural }}]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wakeline.metadata" (merge (dict "global" true) .) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .root.Release.Name }}-{{ .role }}}
subjects:
  - {kind: ServiceAccount, name: {{ .root.Release.Name }}-{{ .role }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
