{{- if not .Values.recorder.only }}
{{- $it := dict "root" . "role" "services" "global" true }}
# Wakeline's own share of the API server, as large as the one that all ordinary pods have together.
# kube-scheduler's level, workload-high, has only 40 shares, for the whole control plane.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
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
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: {{ .Release.Name }}-services}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range list "controller" "shim" }}
        - kind: ServiceAccount
          serviceAccount: {name: {{ $.Release.Name }}-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}
        {{- end }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
