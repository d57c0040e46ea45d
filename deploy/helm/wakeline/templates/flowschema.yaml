{{- if not .Values.recorder.only }}
# Gives Wakeline kube-scheduler's share of the API server, instead of an ordinary pod's.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "wakeline.metadata" (dict "root" . "role" "services" "global" true) | nindent 2 }}
spec:
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: workload-high}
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
