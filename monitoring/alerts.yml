# Prometheus alert rules. The thresholds suit a daily load; docs/monitoring.md explains each rule.
groups:
  - name: pipeline
    rules:
      # A metrics file starts from 0 at each run, so its counters never seem to increase.
      - alert: PipelineFailed
        expr: >-
          increase(pipeline_runs_total{status="failed"}[15m]) > 0
          or (pipeline_runs_total{status="failed"} > 0
              unless ignoring (status) pipeline_runs_total{status="succeeded"} > 0)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pipeline }} failed for {{ $labels.environment }}; `pipeline status` says why"

      # A change log that is followed never ends a run. Its lag is watched instead.
      - alert: PipelineStale
        expr: >-
          time() - (pipeline_job_last_success_timestamp_seconds > 0 or pipeline_last_success_timestamp_seconds > 0)
          > 26 * 3600
          unless ignoring (stage) pipeline_lag_seconds
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pipeline }} last succeeded {{ $value | humanizeDuration }} ago"

      - alert: PipelineRejectsRecords
        expr: rate(pipeline_record_errors_total[15m]) / rate(pipeline_records_in_total[15m]) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stage }} rejects {{ $value | humanizePercentage }} of its records; see `pipeline errors`"

      - alert: PipelineDeliveryStuck
        expr: pipeline_undelivered_commits > 0 and changes(pipeline_commits_total[15m]) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} has commits that a destination has not taken"

      - alert: PipelineLags
        expr: pipeline_lag_seconds > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind its source"

      - alert: PipelineHoldsLog
        expr: pipeline_log_retained_bytes > 10 * 1024 ^ 3
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The source of {{ $labels.pipeline }} must keep {{ $value | humanize1024 }}B of log for it"
