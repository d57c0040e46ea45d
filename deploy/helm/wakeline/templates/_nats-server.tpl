{{- define "wakeline.natsServer" -}}
server_name: $POD_NAME
port: 4222
http_port: 8222
# The default of 10 s cuts off a reader that takes a full record at under 100 kB/s.
write_deadline: 60s
lame_duck_duration: 30s
# JetStream is already down here during this wait, and Wakeline reconnects at once.
lame_duck_grace_period: 2s
jetstream {
  store_dir: "/data/nats"
  max_file_store: {{ include "wakeline.storeLimit" . }}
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
