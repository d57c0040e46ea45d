{{- if not .Values.recorder.only }}
{{- include "wakeline.checkLog" . }}
{{- range $role := list "controller" "shim" "scheduler" "relay" "gateway" "ui" }}
{{- $own := index $.Values $role | default dict }}
{{- $reads := has $role (list "gateway" "ui") }}
{{- $callsKubernetes := has $role (list "controller" "shim") }}
{{- $it := dict "root" $ "role" $role "user" (ternary "reader" $role $reads) "watch" $own.watch }}
{{- $runs := ternary (include "wakeline.relays" $) $own.replicas (eq $role "relay") }}
{{- if and $runs (not (and (eq $role "scheduler") $.Values.wayOut.image)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "wakeline.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wakeline.labels" $it | nindent 8 }}
      annotations:
        {{- include "wakeline.scraped" . | nindent 8 }}
        {{- include "wakeline.disposableVolumes" (list "data") | nindent 8 }}
    spec:
      {{- include "wakeline.pod" $it | nindent 6 }}
      {{- if $callsKubernetes }}
      serviceAccountName: {{ $.Release.Name }}-{{ $role }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      containers:
        - name: {{ $role }}
          image: {{ $.Values.image | quote }}
          {{- if eq $role "gateway" }}
          args: [gateway, "--listen=:9000", "--metrics-listen=:9090"]
          {{- else }}
          args: [{{ $role }}, "--listen=:9090"{{ range $own.watch }}, {{ printf "--watch=%s" . | quote }}{{ end }}]
          {{- end }}
          ports:
            - {name: http, containerPort: 9090}
          env:
            {{- include "wakeline.logEnv" $it | nindent 12 }}
            {{- if $callsKubernetes }}
            - {name: WAKELINE_SCHEDULER_NAME, value: {{ $.Values.schedulerName | quote }}}
            {{- else if eq $role "ui" }}
            - name: WAKELINE_TOKEN
              {{- include "wakeline.password" (dict "root" $ "user" "ui") | nindent 14 }}
            {{- end }}
            {{- include "wakeline.env" $own.env | nindent 12 }}
          {{- /* With values reused from an older release, the relay has none of its own. */}}
          resources: {{ toJson (ternary $.Values.scheduler.resources $own.resources (and (eq $role "relay") (not $own.resources))) }}
          {{- include "wakeline.probes" "http" | nindent 10 }}
          {{- if $reads }}
          {{- include "wakeline.lingering" . | nindent 10 }}
          {{- end }}
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            {{- include "wakeline.mounts" $ | nindent 12 }}
      volumes:
        {{- include "wakeline.volumes" $ | nindent 8 }}
---
{{ include "wakeline.budget" $it }}
{{- if $callsKubernetes }}
---
{{ include "wakeline.account" $it }}
{{- else if $reads }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "wakeline.labels" $it | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: {{ ternary 9000 9090 (eq $role "gateway") }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
