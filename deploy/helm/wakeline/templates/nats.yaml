{{- if not (or .Values.log.address .Values.recorder.only) }}
{{- $it := dict "root" . "role" "nats" }}
{{- $server := include "wakeline.natsServer" . }}
{{- $users := include "wakeline.natsUsers" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
data:
  nats.conf: |
    {{- $server | nindent 4 }}
  users.conf: |
    {{- $users | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  # The servers must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "wakeline.labels" $it | nindent 4 }}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  replicas: 3
  serviceName: {{ .Release.Name }}-nats
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "wakeline.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wakeline.labels" $it | nindent 8 }}
      annotations:
        checksum/config: {{ print $server $users | sha256sum | quote }}
    spec:
      {{- include "wakeline.pod" $it | nindent 6 }}
      automountServiceAccountToken: false
      # Lame duck mode takes up to 30 s.
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          image: {{ .Values.nats.image | quote }}
          command: [nats-server, --config, /config/nats.conf]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range include "wakeline.optionalUsers" . | print "controller shim scheduler agent operator reader route" | splitList " " }}
            - name: {{ include "wakeline.passwordVariable" . }}
              {{- include "wakeline.password" (dict "root" $ "user" .) | nindent 14 }}
            {{- end }}
            {{- range until 3 }}
            - name: ROUTE_{{ . }}
              value: '"nats://route:$(ROUTE_PASSWORD)@{{ include "wakeline.natsHost" (dict "root" $ "number" .) }}:6222"'
            {{- end }}
          resources: {{ toJson .Values.nats.resources }}
          # SIGTERM alone would skip lame duck mode, in which the server hands over what it leads.
          lifecycle:
            preStop:
              exec: {command: [nats-server, --signal, ldm=1]}
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: 8222}
            timeoutSeconds: 5
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /healthz, port: 8222}
            timeoutSeconds: 5
          {{- include "wakeline.confined" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            {{- include "wakeline.mounts" . | nindent 12 }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-nats}}
        {{- with .Values.log.tlsSecret }}
        - {name: tls, secret: {secretName: {{ . | quote }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.nats.storage | quote }}}
        {{- with .Values.nats.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
---
{{ include "wakeline.budget" $it }}
{{- end }}
