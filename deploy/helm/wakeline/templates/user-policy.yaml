{{- define "wakeline.claimedUsers" -}}
(request.kind.kind == 'Pod' ? [{{ . }}]
  : request.kind.kind == 'CronJob' ? [{{ . }}.spec.jobTemplate.spec.template]
  : request.kind.kind == 'WorkerSet' ? {{ . }}.spec.groups.map(group, group.template)
  : [{{ . }}.spec.template])
.map(pod, pod.?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue(
  '{"user": "' + pod.?metadata.?labels[?'yunikorn.apache.org/username'].orValue('') + '"}'))
.filter(claim, claim != '{"user": ""}')
{{- end }}
{{- if and .Values.userPolicy.enabled (not .Values.recorder.only) }}
{{- $it := dict "root" . "role" "users" "global" true }}
# Queue ACLs and user limits rest on an annotation or a label, which anyone could otherwise write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range $group, $kinds := dict "" "pods, replicationcontrollers" "apps" "deployments, replicasets, statefulsets, daemonsets" "batch" "jobs, cronjobs" "wakeline.dev" "workersets" }}
      - {apiGroups: [{{ $group | quote }}], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [{{ $kinds }}]}
      {{- end }}
  matchConditions:
    - name: submits-for-itself
      expression: |
        !request.userInfo.username.matches({{ toJson .Values.userPolicy.trusted }})
        && request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-controller'
  variables:
    - name: before
      expression: |
        oldObject == null ? [] :
        {{- include "wakeline.claimedUsers" "oldObject" | nindent 8 }}
    - name: claims
      expression: |
        {{- include "wakeline.claimedUsers" "object" | nindent 8 }}
        .filter(claim, !(claim in variables.before))
  validations:
    # CEL cannot parse JSON, so only the form that can be read without doubt is let through.
    - expression: |
        variables.claims.all(claim,
          claim.matches(r'^\s*\{\s*"user"\s*:\s*"[^"\\\[]*"\s*(,\s*"groups"\s*:\s*\[(\s*"[^"\\]*"\s*,?)*\s*\]\s*)?\}\s*$')
          && claim.split('"')[3] == request.userInfo.username
          && (!claim.contains('[') || claim.substring(claim.indexOf('[')).findAll('"[^"]*"').all(quoted,
            request.userInfo.groups.exists(group, quoted == '"' + group + '"'))))
      reason: Forbidden
      messageExpression: |
        'yunikorn.apache.org/user.info must be {"user": "' + request.userInfo.username + '", "groups": [...]}, with only your own groups'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "wakeline.metadata" $it | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-users
  validationActions: [Deny]
{{- end }}
