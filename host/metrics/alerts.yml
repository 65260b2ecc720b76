groups:
  - name: refold
    rules:
      - alert: RefoldCorruption
        expr: refold_corruption_errors_total > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has met a corrupt session log since it started."
          description: Find it with `refold verify`. Restore it from a backup, or salvage it with `refold repair`.

      - alert: RefoldAppendFailures
        expr: increase(refold_append_failures_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot store commands, and is closing sessions."
          description: Check the data directory's space and its disk. Nothing acknowledged is lost, and clients can retry.

      - alert: RefoldSlowAcks
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(refold_ack_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One command in a hundred waits over half a second on {{ $labels.instance }}."
          description: Compare with refold_fsync_duration_seconds to see whether the disk is the cause.

      - alert: RefoldClientsFallingBehind
        expr: rate(refold_view_gaps_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A client of {{ $labels.instance }} keeps falling behind."
          description: It loses nothing, but must page to catch up.
