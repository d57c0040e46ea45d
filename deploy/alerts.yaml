# Prometheus rules for one Wakeline. docs/runbook.md has a section for each.
groups:
  - name: wakeline
    rules:
      - alert: WakelineNoLeader
        expr: >-
          absent(wakeline_leading{writer="controller"} == 1)
          or absent(wakeline_leading{writer="shim"} == 1)
          or absent(wakeline_leading{writer="scheduler"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A role has no leader, so its work has stopped."}
      - alert: WakelineNotInSync
        expr: max by (writer) (wakeline_in_sync{writer=~"controller|shim|recorder"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.writer }} cannot sync with Kubernetes."}
      - alert: WakelineLogUnreachable
        expr: wakeline_log_up == 0 or wakeline_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot read or write the log."}
      - alert: WakelineLogFull
        expr: max(wakeline_log_full) == 1
        labels: {severity: critical}
        annotations: {summary: "The log has no room, so nothing is decided."}
      - alert: WakelineLogFilling
        # Three quarters of the chart's log.maxSize. Change it with that.
        expr: max(wakeline_log_size_bytes) > 12 * 2^30
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The log is nearing its size limit."}
      - alert: WakelineReaderBehind
        expr: wakeline_log_lag_records > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is far behind the log."}
      - alert: WakelineLeaderFlapping
        expr: max by (writer) (changes(wakeline_term{writer=~"controller|shim|scheduler"}[15m])) > 5
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.writer }}'s term keeps changing hands."}
      - alert: WakelineBindsStuck
        expr: max(wakeline_placed_pods) > 0 and max(increase(wakeline_bind_duration_seconds_count[10m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Pods are placed, but none has been bound."}
      - alert: WakelineBindsRefused
        # A refused pod leaves the gauge each time that it is tried again.
        expr: max(max_over_time(wakeline_waiting_pods{reason="BindRefused"}[3m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Kubernetes keeps refusing to bind pods."}
      - alert: WakelineBindsInDoubt
        expr: max(wakeline_binds_in_doubt) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pods wait and keep their room, since they cannot be written to."}
      - alert: WakelineSecondScheduler
        expr: max(increase(wakeline_foreign_binds_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Something else binds pods that name Wakeline."}
      - alert: WakelineOrphans
        expr: max by (kind) (wakeline_orphans) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Something has lacked its application, node, model or server for long."}
      - alert: WakelineQueueFileInvalid
        expr: max(wakeline_queue_file_invalid) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The newest queue file was refused."}
      - alert: WakelineGuaranteeStarved
        # The metric is a duration already, and leaves out waits that are the queue's own doing.
        expr: max by (queue) (wakeline_queue_starved_seconds) > 900
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.queue }} is within its guarantee, yet its work cannot start."}
      - alert: WakelineBrakeOn
        expr: max by (stops) (wakeline_brake) == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The brake has stopped {{ $labels.stops }} for an hour."}
      - alert: WakelinePublisherFlood
        # Each service counts every message, so the sum is taken within one.
        expr: max(sum without (writer, outcome) (rate(wakeline_published_total[2m]))) > 100
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Publishers send over 100 events a second, which can delay scheduling."}
      - alert: WakelinePublishersFillLog
        expr: max(sum without (writer) (wakeline_era_published_bytes)) > 128 * 2^20
        labels: {severity: warning}
        annotations: {summary: "Publishers have added over 128 MiB to the log in this era."}
      - alert: WakelineRelayDown
        # The relay is optional, so it is missed only if one has run in the last day.
        expr: >-
          count(last_over_time(wakeline_relay_leading[1d]))
          unless count(wakeline_relay_leading == 1 unless wakeline_relay_failing == 1)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No relay works, so its subscribers hear nothing."}
      - alert: WakelineRelayBehind
        expr: min(wakeline_relay_lag_records) > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The relay is far behind the log."}
