# Prometheus rules for the metrics of `perfgate canary watch`, and for a rollout's heartbeat.
groups:
  - name: perfgate
    rules:
      - alert: PerfgateRegression
        expr: perfgate_outcome{outcome="regression"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} {{ $labels.device }} is worse than its baseline"
      - alert: PerfgateDeviceChanged
        expr: perfgate_findings{code=~"device-type|device-missing|device-lost"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has lost a device, or has another type ({{ $labels.code }})"
      - alert: PerfgateBuildFailed
        expr: perfgate_findings{code="build-failed"} > 0
        labels: {severity: critical}
        annotations:
          summary: "Kernels do not build on {{ $labels.node }}"
      - alert: PerfgateNotMeasured
        expr: perfgate_outcome{outcome="broken"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} could not be held against its baseline"
      - alert: PerfgateUnfinished
        # A watch may wait an hour for its device before it measures.
        expr: time() - perfgate_unfinished_since_timestamp_seconds > 3 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A watch on {{ $labels.instance }} was killed, or ended with an error"
      - alert: PerfgateStale
        # Two missed days of a daily timer.
        expr: time() - perfgate_finished_timestamp_seconds > 50 * 3600 or absent(perfgate_finished_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: perfgate has not finished a watch for two days
      - alert: PerfgateControllerGone
        # The last day's values count, since the file or its exporter may go with the controller.
        expr: >-
          time() - last_over_time(perfgate_canary_heartbeat_timestamp_seconds[1d]) > 300
          unless ignoring (state) last_over_time(perfgate_canary_controller{state="finished"}[1d]) == 1
        labels: {severity: critical}
        annotations:
          summary: "The canary's controller on {{ $labels.instance }} is gone, and may have left nodes half changed"
