{{- if eq (include "wakeline.admission" .) "webhook" }}
{{- $it := dict "root" . "role" "webhook" }}
{{- /* Values that are reused from an older release have none for the webhook. */}}
{{- $own := (.Values.namespaces | default dict).webhook | default dict }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas | default 2 }}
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
        {{- include "wakeline.disposableVolumes" (list "data") | nindent 8 }}
    spec:
      {{- include "wakeline.pod" $it | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-webhook
      containers:
        - name: webhook
          image: {{ .Values.image | quote }}
          args: [webhook, "--listen=:9443", "--configuration={{ .Release.Name }}-namespaces"]
          ports:
            - {name: https, containerPort: 9443}
          env:
            - {name: WAKELINE_SCHEDULER_NAME, value: {{ .Values.schedulerName | quote }}}
            - {name: WAKELINE_MESSAGE_FORMAT, value: json}
            - {name: TMPDIR, value: /data}
          resources: {{ $own.resources | default (dict "requests" (dict "cpu" "50m" "memory" "96Mi") "limits" (dict "memory" "512Mi")) | toJson }}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 2
            periodSeconds: 3
          {{- include "wakeline.lingering" . | nindent 10 }}
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        # Its key passes through a file, which must reach no disk.
        - {name: data, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
{{ include "wakeline.budget" $it }}
---
{{ include "wakeline.account" $it }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "wakeline.labels" $it | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}
