{{- /* The bytes in the quantity `.size`. An error calls it `.name`. */ -}}
{{- define "wakeline.bytes" -}}
{{- $text := toString .size | trim }}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 }}
{{- $number := regexFind `^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?` $text }}
{{- $bytes := mulf (float64 $number) (get $units (trimPrefix $number $text) | default 0) | floor }}
{{- if not (and (ge $bytes 1.0) (lt $bytes 1e18)) }}
{{- fail (printf "%s is %q, which is not a size such as 500Mi or 20Gi." .name $text) }}
{{- end }}
{{- int64 $bytes }}
{{- end }}

{{- /*
What JetStream may store on each server. The rest of the volume is for the file system and for
Raft's own log. NATS's default follows the space that is free at each start, and it does not load a
stream whose maximum size no longer fits.
*/ -}}
{{- define "wakeline.storeLimit" -}}
{{- mul 9 (div (include "wakeline.bytes" (dict "name" "nats.storage" "size" .Values.nats.storage)) 10) }}
{{- end }}

{{- define "wakeline.relayBytes" -}}
{{- $size := dict "name" "relay.maxSize" "size" (.Values.relay.maxSize | default "1Gi") }}
{{- if (.Values.relay.env | default dict).WAKELINE_RELAY_SIZE }}
{{- fail "Give the relay's size as relay.maxSize, and not in relay.env, so that the chart can check that it fits." }}
{{- else if lt (include "wakeline.bytes" $size | int64) 4194304 }}
{{- fail (printf "relay.maxSize (%v) must be at least 4Mi." $size.size) }}
{{- end }}
{{- include "wakeline.bytes" $size }}
{{- end }}

{{- /* A stream that NATS refuses would show only after the install had succeeded. */ -}}
{{- define "wakeline.checkLog" -}}
{{- $log := .Values.log }}
{{- $maxSize := dict "name" "log.maxSize" "size" $log.maxSize }}
{{- with (.Values.scheduler.env | default dict).WAKELINE_MAX_LOG_SIZE }}
{{- $maxSize = dict "name" "scheduler.env.WAKELINE_MAX_LOG_SIZE" "size" . }}
{{- end }}
{{- /* An empty size sets no limit. */}}
{{- $bytes := 0 }}
{{- if not (has $maxSize.size (list nil "")) }}
{{- $bytes = include "wakeline.bytes" $maxSize | int64 }}
{{- if and (not $log.address) (ge $bytes (include "wakeline.storeLimit" . | int64)) }}
{{- fail (printf "%s (%v) must be below nine tenths of nats.storage (%v), which is all that NATS may use of its volume. Lower the first or raise the second." $maxSize.name $maxSize.size .Values.nats.storage) }}
{{- end }}
{{- end }}
{{- if and (not $log.address) (include "wakeline.relays" .) }}
{{- $relayBytes := include "wakeline.relayBytes" . | int64 }}
{{- $left := sub (include "wakeline.storeLimit" . | int64) $bytes }}
{{- if ge $relayBytes $left }}
{{- fail (printf "relay.maxSize (%dMi) must be below the %dMi that %s leaves of nine tenths of nats.storage (%v). Lower either size, or raise the storage." (div $relayBytes 1048576) (div $left 1048576) $maxSize.name .Values.nats.storage) }}
{{- end }}
{{- end }}
{{- if and (not $log.address) (gt (int $log.replicas) 3) }}
{{- fail (printf "log.replicas is %v, but the chart runs three NATS servers. Lower it, or set log.address." $log.replicas) }}
{{- end }}
{{- end }}
