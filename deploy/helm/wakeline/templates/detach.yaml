{{- if not .Values.recorder.only }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $it := dict "root" . "role" "detach" "annotations" $hook }}
{{ include "wakeline.account" $it }}
---
# With the controller gone, nothing else would take its finalizers off.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  template:
    spec:
      {{- include "wakeline.pod" $it | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-detach
      restartPolicy: OnFailure
      containers:
        - name: detach
          image: {{ .Values.image | quote }}
          args: [detach]
          {{- include "wakeline.confined" . | nindent 10 }}
{{- end }}
