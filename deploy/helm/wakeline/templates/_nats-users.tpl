{{- /* The NATS users and their rights. Each may publish under its own name alone. */ -}}
{{- define "wakeline.natsUsers" -}}
{{- $prefix := printf "wakeline.%s" .Values.cluster }}
{{- $stream := printf "wakeline-%s" .Values.cluster }}
{{- $agents := list }}
{{- range .Values.nats.moreAgents }}{{ $agents = append $agents (printf "agent-%s" .) }}{{ end }}
{{- range until (int .Values.models.replicas) }}
{{- $agents = append $agents (printf "agent-%s-mlserver-%d" $.Release.Name .) }}
{{- end }}
{{- $writes := dict "controller" (list "controller") "shim" (list "shim") "scheduler" (list "scheduler" "era") "agent" $agents "operator" (list "operator" "era") "reader" list -}}
authorization {
  users = [
    {{- range $user, $writers := $writes }}
    {
      user: {{ $user }}
      password: ${{ upper $user }}_PASSWORD
      permissions {
        subscribe: ["_INBOX.{{ $prefix }}.>", "{{ $prefix }}.beat.>"]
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
        ]
      }
    }
    {{- end }}
  ]
}
{{- end }}
