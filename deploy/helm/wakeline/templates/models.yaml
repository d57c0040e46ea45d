{{- if and .Values.models.replicas (not .Values.recorder.only) }}
{{- $it := dict "root" . "role" "mlserver" "user" "agent" }}
{{- $models := .Values.models }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $models.replicas }}
  podManagementPolicy: Parallel
  serviceName: {{ .Release.Name }}-mlserver
  selector:
    matchLabels:
      {{- include "wakeline.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wakeline.labels" $it | nindent 8 }}
      annotations:
        {{- include "wakeline.scraped" . | nindent 8 }}
        {{- include "wakeline.disposableVolumes" (list "data" "models" "scratch") | nindent 8 }}
    spec:
      {{- include "wakeline.pod" $it | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: mlserver
          image: {{ $models.image | quote }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Its default is IPv4 alone, and its REST and gRPC servers share no way to write every
            # address. The pod's name leads to the pod's addresses, of either family.
            - {name: MLSERVER_HOST, value: $(POD_NAME)}
            - {name: MLSERVER_MODELS_DIR, value: /models}
            - {name: MLSERVER_MODEL_REPOSITORY_ROOT, value: /models}
            - {name: MLSERVER_LOAD_MODELS_AT_STARTUP, value: "false"}
            - {name: MLSERVER_PARALLEL_WORKERS, value: "0"}
            - {name: MLSERVER_METRICS_DIR, value: /tmp/metrics}
            - {name: MLSERVER_ENVIRONMENTS_DIR, value: /tmp/environments}
          resources: {{ toJson $models.resources }}
          # Its readiness fails while any model loads, so only its liveness is asked.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: 8080}
            timeoutSeconds: 10
            failureThreshold: 30
          {{- include "wakeline.lingering" . | nindent 10 }}
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: scratch, mountPath: /tmp}
        - name: agent
          image: {{ .Values.image | quote }}
          args:
            - agent
            - --listen=:9090
            - --name=$(POD_NAME)
            - --server-url=http://$(POD_NAME):8080
            - --advertise-url=http://$(POD_NAME).{{ .Release.Name }}-mlserver.{{ .Release.Namespace }}.svc:8080
            - --model-dir=/models
            - --memory={{ $models.memory }}
            - --capabilities={{ $models.capabilities }}
            {{- range $models.allowRemote }}
            - {{ printf "--allow-remote=%s" . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9090}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- include "wakeline.logEnv" $it | nindent 12 }}
            {{- include "wakeline.env" $models.env | nindent 12 }}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "wakeline.probes" "http" | nindent 10 }}
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: models, mountPath: /models}
            {{- include "wakeline.mounts" . | nindent 12 }}
      volumes:
        - {name: models, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        {{- include "wakeline.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  # The log says which servers are ready for which model.
  publishNotReadyAddresses: true
  selector:
    {{- include "wakeline.labels" $it | nindent 4 }}
  ports:
    - {name: http, port: 8080}
---
{{ include "wakeline.budget" $it }}
{{- end }}
