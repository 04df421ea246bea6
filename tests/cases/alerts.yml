# For `promtool test rules`. In each test, the alert must fire for `bad` and stay quiet for `good`.
rule_files: [../../monitoring/alerts.yml]
tests:
  - input_series:
      - { series: 'pipeline_runs_total{pipeline="bad",status="failed"}', values: 0x55 1x5 }
      - { series: 'pipeline_runs_total{pipeline="bad",status="succeeded"}', values: 3x61 }
      - { series: 'pipeline_runs_total{pipeline="bad in a file",status="failed"}', values: 1x61 }
      - { series: 'pipeline_runs_total{pipeline="bad in a file",status="succeeded"}', values: 0x61 }
      - { series: 'pipeline_runs_total{pipeline="good",status="failed"}', values: 1x61 }
      - { series: 'pipeline_runs_total{pipeline="good",status="succeeded"}', values: 0+1x61 }
      - { series: 'pipeline_records_in_total{pipeline="bad"}', values: 0+1000x61 }
      - { series: 'pipeline_record_errors_total{pipeline="bad"}', values: 0+20x61 }
      - { series: 'pipeline_records_in_total{pipeline="good"}', values: 0+1000x61 }
      - { series: 'pipeline_record_errors_total{pipeline="good"}', values: 0+2x61 }
      - { series: 'pipeline_undelivered_commits{pipeline="bad"}', values: 2x61 }
      - { series: 'pipeline_commits_total{pipeline="bad"}', values: 9x61 }
      - { series: 'pipeline_undelivered_commits{pipeline="good"}', values: 2x61 }
      - { series: 'pipeline_commits_total{pipeline="good"}', values: 0+1x61 }
      - { series: 'pipeline_lag_seconds{pipeline="bad"}', values: 0+60x61 }
      - { series: 'pipeline_lag_seconds{pipeline="good"}', values: 0x55 900x5 }
      - { series: 'pipeline_log_retained_bytes{pipeline="bad"}', values: 2e10x61 }
      - { series: 'pipeline_log_retained_bytes{pipeline="good"}', values: 1e9x61 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="PipelineFailed",pipeline="bad"}', value: 1 }
          - { labels: '{alertname="PipelineFailed",pipeline="bad in a file"}', value: 1 }
          - { labels: '{alertname="PipelineRejectsRecords",pipeline="bad"}', value: 1 }
          - { labels: '{alertname="PipelineDeliveryStuck",pipeline="bad"}', value: 1 }
          - { labels: '{alertname="PipelineLags",pipeline="bad"}', value: 1 }
          - { labels: '{alertname="PipelineHoldsLog",pipeline="bad"}', value: 1 }
  - input_series:
      - { series: 'pipeline_last_success_timestamp_seconds{pipeline="bad"}', values: 60x1700 }
      - { series: 'pipeline_job_last_success_timestamp_seconds{pipeline="bad job"}', values: 60x1700 }
      - { series: 'pipeline_last_success_timestamp_seconds{pipeline="good"}', values: 9000x1700 }
      - { series: 'pipeline_last_success_timestamp_seconds{pipeline="good and new"}', values: 0x1700 }
      - { series: 'pipeline_last_success_timestamp_seconds{pipeline="good log"}', values: 60x1700 }
      - { series: 'pipeline_lag_seconds{pipeline="good log",stage="read"}', values: 0x1700 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 27h
        exp_samples:
          - { labels: '{alertname="PipelineStale",pipeline="bad"}', value: 1 }
          - { labels: '{alertname="PipelineStale",pipeline="bad job"}', value: 1 }
