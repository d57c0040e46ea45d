{{- /* "true" if the relay runs. Values that are reused from an older release have no `relay`. */ -}}
{{- define "wakeline.relays" -}}
{{- if int (.Values.relay | default dict).replicas }}true{{ end }}
{{- end }}

{{- /* The users that exist only if asked for, since a Secret made by hand lacks their passwords. */ -}}
{{- define "wakeline.optionalUsers" -}}
{{- if include "wakeline.relays" . }} relay{{ end }}
{{- range .Values.publishers }} app-{{ . }}{{ end }}
{{- end }}

{{- /* The variable in which NATS finds this user's password. */ -}}
{{- define "wakeline.passwordVariable" -}}
{{ upper . | replace "-" "_" }}_PASSWORD
{{- end }}

{{- /* The NATS users and their rights. Each may publish under its own name alone. */ -}}
{{- define "wakeline.natsUsers" -}}
{{- $prefix := printf "wakeline.%s" .Values.cluster }}
{{- $stream := printf "wakeline-%s" .Values.cluster }}
{{- $relayed := printf "wakeline_events_%s" .Values.cluster }}
{{- $agents := list }}
{{- range .Values.nats.moreAgents }}{{ $agents = append $agents (printf "agent-%s" .) }}{{ end }}
{{- range until (int .Values.models.replicas) }}
{{- $agents = append $agents (printf "agent-%s-mlserver-%d" $.Release.Name .) }}
{{- end }}
{{- $writes := dict "controller" (list "controller") "shim" (list "shim") "scheduler" (list "scheduler" "era") "agent" $agents "operator" (list "operator" "era") "reader" list }}
{{- range include "wakeline.optionalUsers" . | splitList " " | compact }}
{{- $_ := set $writes . list }}
{{- end -}}
authorization {
  users = [
    {{- range $user, $writers := $writes }}
    {{- $publishes := hasPrefix "app-" $user }}
    {{- $subscribes := or $publishes (eq $user "reader") }}
    {
      user: {{ $user }}
      password: ${{ include "wakeline.passwordVariable" $user }}
      permissions {
        {{- if $subscribes }}
        subscribe: ["_INBOX.>", "{{ $prefix }}.beat.>", "{{ $prefix }}.events.>"]
        {{- else }}
        subscribe: ["_INBOX.{{ $prefix }}.>", "{{ $prefix }}.beat.>"]
        {{- end }}
        publish: [
          "$JS.API.STREAM.INFO.{{ $stream }}"
          "$JS.API.STREAM.MSG.GET.{{ $stream }}"
          "$JS.API.CONSUMER.*.{{ $stream }}.*"
          "$JS.API.CONSUMER.MSG.NEXT.{{ $stream }}.*"
          {{- range $writers }}
          "{{ $prefix }}.log.{{ . }}"
          "{{ $prefix }}.beat.{{ . }}"
          {{- end }}
          {{- if $writers }}
          "$JS.API.STREAM.CREATE.{{ $stream }}"
          {{- end }}
          {{- if eq $user "scheduler" }}
          "$JS.API.STREAM.UPDATE.{{ $stream }}"
          "$JS.API.STREAM.PURGE.{{ $stream }}"
          {{- end }}
          {{- if $publishes }}
          "{{ $prefix }}.log.{{ $user }}"
          {{- end }}
          {{- if or $subscribes (eq $user "relay") }}
          "$JS.API.STREAM.NAMES"
          "$JS.API.STREAM.INFO.{{ $relayed }}"
          "$JS.API.STREAM.MSG.GET.{{ $relayed }}"
          {{- end }}
          {{- if eq $user "relay" }}
          "$JS.API.STREAM.CREATE.{{ $relayed }}"
          "$JS.API.STREAM.UPDATE.{{ $relayed }}"
          "{{ $prefix }}.events.>"
          "{{ $prefix }}.relay"
          "{{ $prefix }}.beat.relay"
          {{- end }}
          {{- if $subscribes }}
          "$JS.API.INFO"
          "$JS.API.CONSUMER.MSG.NEXT.{{ $relayed }}.*"
          {{- range list $stream $relayed }}
          "$JS.API.CONSUMER.*.{{ . }}"
          "$JS.API.CONSUMER.*.{{ . }}.>"
          "$JS.API.CONSUMER.DURABLE.CREATE.{{ . }}.*"
          "$JS.ACK.{{ . }}.>"
          "$JS.FC.{{ . }}.>"
          {{- end }}
          {{- end }}
        ]
      }
    }
    {{- end }}
  ]
}
{{- end }}
