groups:
  - name: mlpserve
    rules:
      - alert: MlpserveAbsent
        expr: absent(up{job="mlpserve"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No server answers scrapes. If the servers have API keys, Prometheus needs one.

      - alert: MlpserveDown
        expr: up{job="mlpserve"} == 0 and max_over_time(up{job="mlpserve"}[1d]) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has stopped answering."

      - alert: MlpserveNoLiveModel
        expr: up{job="mlpserve"} == 1 unless on (instance) mlpserve_model_loaded{role="live"}
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is running, but has no live model. See /v1/models."

      - alert: MlpserveErrors
        expr: |
          sum by (model) (rate(mlpserve_requests_total{outcome=~"error|unavailable"}[5m]))
            / sum by (model) (rate(mlpserve_requests_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of requests for {{ $labels.model }} fail in the server.

      - alert: MlpserveOverloaded
        expr: |
          sum by (model) (rate(mlpserve_requests_total{outcome=~"overloaded|deadline"}[5m]))
            / sum by (model) (rate(mlpserve_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of requests for {{ $labels.model }} are shed or
            expire. Add workers or replicas.

      - alert: MlpserveSlow
        expr: |
          histogram_quantile(0.99, sum by (model, le) (rate(mlpserve_request_seconds_bucket[5m])))
            > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The p99 latency of {{ $labels.model }} is {{ $value | humanizeDuration }}."

      - alert: MlpserveDeviceFaulty
        expr: mlpserve_device_faulty > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            The device of {{ $labels.model }}:{{ $labels.version }} on {{ $labels.instance }} is
            failing.

      # The series begins at 1 with the first refusal, which increase() alone would miss.
      - alert: MlpserveVersionRefused
        expr: |
          increase(mlpserve_reloads_total{outcome="refused"}[1h]) > 0
            or (
              mlpserve_reloads_total{outcome="refused"} > 0
                unless mlpserve_reloads_total{outcome="refused"} offset 1h
            )
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.instance }} refused a version of {{ $labels.model }}. /v1/models says why.

      - alert: MlpserveVersionsDiffer
        expr: count by (model) (count by (model, version) (mlpserve_model_loaded{role="live"})) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The servers disagree on the live version of {{ $labels.model }}."

      - alert: MlpserveBucketUnavailable
        expr: mlpserve_bucket_unavailable > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.instance }} cannot mirror its bucket, so it would miss a promotion or a
            rollback. Its log says why.

      - alert: MlpserveWorkerDied
        expr: increase(mlpserve_worker_restarts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.instance }} died and was replaced."

      - alert: MlpserveFeatureDrift
        expr: max by (model, version, feature) (mlpserve_feature_drift) > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.feature }} is no longer distributed as it was when
            {{ $labels.model }}:{{ $labels.version }} was trained.

      - alert: MlpservePredictionDrift
        expr: max by (model, version) (mlpserve_prediction_drift) > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: >-
            The predictions of {{ $labels.model }}:{{ $labels.version }} are no longer distributed
            as they were in training.

      - alert: MlpserveAccuracyDegraded
        expr: |
          max by (model, version) (mlpserve_accuracy_degraded) > 0
            and on (model, version) mlpserve_model_loaded{role=~"live|canary"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.model }}:{{ $labels.version }} predicts worse than was expected of it. Its
            /accuracy route says how.

      - alert: MlpserveAccuracyUnknown
        expr: increase(mlpserve_accuracy_failures_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.instance }} cannot compute the accuracy of {{ $labels.model }}. Its log says
            why.

      - alert: MlpserveRecordsLost
        expr: increase(mlpserve_records_lost_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.instance }} could not record some rows of {{ $labels.model }}. Check its disk.

      - alert: MlpserveRecordsStalled
        expr: mlpserve_records_stalled > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The disk that holds the records of {{ $labels.instance }} does not answer."
