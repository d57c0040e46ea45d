{{- if and (.Values.dashboard).enabled (not .Values.recorder.only) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wakeline.metadata" (dict "root" . "role" "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  wakeline-queues.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
