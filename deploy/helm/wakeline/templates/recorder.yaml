{{- if .Values.recorder.only }}
{{- $own := .Values.recorder }}
{{- $it := dict "root" . "role" "recorder" "watch" $own.watch }}
{{ include "wakeline.account" $it }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-recorder
  selector:
    matchLabels:
      {{- include "wakeline.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wakeline.labels" $it | nindent 8 }}
      annotations:
        {{- include "wakeline.scraped" . | nindent 8 }}
    spec:
      {{- include "wakeline.pod" $it | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-recorder
      containers:
        - name: recorder
          image: {{ .Values.image | quote }}
          args:
            - record
            - --listen=:9090
            {{- range $own.watch }}
            - {{ printf "--watch=%s" . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9090}
          env:
            - {name: WAKELINE_LOG, value: /data/log.db}
            - {name: WAKELINE_CLUSTER, value: {{ .Values.cluster | quote }}}
            {{- include "wakeline.env" $own.env | nindent 12 }}
          resources: {{ toJson $own.resources }}
          {{- include "wakeline.probes" . | nindent 10 }}
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ $own.storage | quote }}}
        {{- with $own.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
{{- end }}
