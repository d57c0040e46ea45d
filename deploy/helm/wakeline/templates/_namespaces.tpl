{{- /* How labelled namespaces move over: the policy's API version, "webhook", or nothing. */ -}}
{{- define "wakeline.admission" -}}
{{- $asked := (.Values.namespaces | default dict).admission | default "auto" }}
{{- $served := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
{{- $served = . }}
{{- end }}
{{- end }}
{{- if or .Values.recorder.only (eq $asked "none") (eq (toString .Values.schedulerName) "default-scheduler") }}
{{- else if eq $asked "policy" }}
{{- $served | default "admissionregistration.k8s.io/v1" }}
{{- else if eq $asked "auto" }}
{{- $served | default "webhook" }}
{{- else }}
{{- $asked }}
{{- end }}
{{- end }}

{{- define "wakeline.movedNamespaces" -}}
namespaceSelector:
  matchLabels: {wakeline.dev/schedule: "true"}
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ .Release.Namespace | quote }}]}
# Wakeline cannot place the pods that it needs in order to run, of any release.
objectSelector:
  matchExpressions:
    - {key: app.kubernetes.io/name, operator: NotIn, values: [wakeline]}
{{- end }}

{{- define "wakeline.podCreations" -}}
- {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
{{- end }}

{{- define "wakeline.movedPods" -}}
failurePolicy: Ignore
reinvocationPolicy: Never
matchConditions:
  - name: names-the-default-scheduler
    expression: object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']
  # A mirror pod always has a node.
  - name: has-no-node
    expression: object.spec.?nodeName.orValue('') == ''
  - name: not-of-a-daemon-set
    expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
  - name: not-in-a-system-namespace
    expression: "!request.namespace.matches('^(kube-|openshift(-|$))')"
{{- end }}
