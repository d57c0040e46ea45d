{{- if .Values.recorder.only }}
{{- if or (include "wakeline.relays" .) .Values.publishers }}
{{- fail "recorder.only keeps its log in a file, and relay.replicas and publishers need NATS. Remove one or the other." }}
{{- end }}
{{- $own := .Values.recorder }}
{{- $it := dict "root" . "role" "recorder" "watch" $own.watch }}
{{- $ui := .Values.ui }}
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
        {{- if $ui.replicas }}
        {{- include "wakeline.disposableVolumes" (list "no-token") | nindent 8 }}
        {{- end }}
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
          {{- include "wakeline.probes" "http" | nindent 10 }}
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
        {{- if $ui.replicas }}
        # The log is a file on this pod's volume, so the page runs here, and only once.
        - name: ui
          image: {{ .Values.image | quote }}
          args: [ui, "--listen=:8080"]
          ports:
            - {name: page, containerPort: 8080}
          env:
            - {name: WAKELINE_LOG, value: /data/log.db}
            - {name: WAKELINE_CLUSTER, value: {{ .Values.cluster | quote }}}
            - name: WAKELINE_TOKEN
              {{- include "wakeline.password" (dict "root" . "user" "ui") | nindent 14 }}
            {{- include "wakeline.env" $ui.env | nindent 12 }}
          resources: {{ toJson $ui.resources }}
          {{- include "wakeline.probes" "page" | nindent 10 }}
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            # This keeps the recorder's Kubernetes token out of the container.
            - {name: no-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - {name: no-token, emptyDir: {}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ $own.storage | quote }}}
        {{- with $own.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
{{- if $ui.replicas }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wakeline.metadata" (dict "root" . "role" "ui") | nindent 2 }}
spec:
  # What was recorded is worth seeing even while the recorder is cut off from Kubernetes.
  publishNotReadyAddresses: true
  selector:
    {{- include "wakeline.labels" $it | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8080}
{{- end }}
{{- end }}
