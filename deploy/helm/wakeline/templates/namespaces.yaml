{{- $form := include "wakeline.admission" . }}
{{- $it := dict "root" . "role" "namespaces" "global" true }}
{{- if eq $form "webhook" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
webhooks:
  - name: namespaces.wakeline.dev
    # The webhook writes caBundle itself.
    clientConfig:
      service: {name: {{ .Release.Name }}-webhook, namespace: {{ .Release.Namespace | quote }}, path: /pods}
    admissionReviewVersions: [v1]
    sideEffects: None
    # Only a webhook that hangs takes this long. With less, a burst of new connections loses pods.
    timeoutSeconds: 2
    rules:
      {{- include "wakeline.podCreations" . | nindent 6 }}
    {{- include "wakeline.movedNamespaces" . | nindent 4 }}
    {{- include "wakeline.movedPods" . | nindent 4 }}
{{- else if $form }}
apiVersion: {{ $form }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      {{- include "wakeline.podCreations" . | nindent 6 }}
    {{- include "wakeline.movedNamespaces" . | nindent 4 }}
  {{- include "wakeline.movedPods" . | nindent 2 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [JSONPatch{op: "add", path: "/spec/schedulerName", value: {{ .Values.schedulerName | quote }}}]
---
apiVersion: {{ $form }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-namespaces
{{- end }}
