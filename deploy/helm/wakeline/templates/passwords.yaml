{{- if and .Values.passwords.create (or .Values.ui.replicas (not .Values.recorder.only)) }}
{{- $last := (lookup "v1" "Secret" .Release.Namespace (printf "%s-passwords" .Release.Name)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "wakeline.metadata" (dict "root" . "role" "passwords") | nindent 2 }}
data:
  {{- range include "wakeline.optionalUsers" . | print "controller shim scheduler agent operator reader route ui" | splitList " " }}
  {{ . }}: {{ index $last . | default (randAlpha 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
