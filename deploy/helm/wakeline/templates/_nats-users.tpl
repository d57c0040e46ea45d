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

{{- define "wakeline.natsServer" -}}
server_name: $POD_NAME
port: 4222
http_port: 8222
lame_duck_duration: 30s
jetstream {
  store_dir: "/data/nats"
  {{- if .Values.nats.syncEveryWrite }}
  sync_interval: always
  {{- end }}
}
{{- $tls := `tls { cert_file: "/tls/tls.crt", key_file: "/tls/tls.key", ca_file: "/tls/ca.crt" }` }}
{{- if .Values.log.tlsSecret }}
{{ $tls }}
{{- end }}
cluster {
  name: wakeline
  port: 6222
  no_advertise: true
  authorization { user: route, password: $ROUTE_PASSWORD }
  routes: [$ROUTE_0, $ROUTE_1, $ROUTE_2]
  {{- if .Values.log.tlsSecret }}
  {{ $tls }}
  {{- end }}
}
include "users.conf"
{{- end }}
