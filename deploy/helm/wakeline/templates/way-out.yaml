{{- if .Values.wayOut.image }}
{{- $it := dict "root" . "role" "kube-scheduler" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wakeline.metadata" (dict "root" $ "role" . "global" true) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-kube-scheduler, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    profiles:
      - schedulerName: {{ .Values.schedulerName | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "wakeline.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wakeline.labels" $it | nindent 8 }}
    spec:
      {{- include "wakeline.pod" $it | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-kube-scheduler
      containers:
        - name: kube-scheduler
          image: {{ .Values.wayOut.image | quote }}
          command: [kube-scheduler, --config=/config/config.yaml, --secure-port=0]
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-kube-scheduler}}
{{- end }}
