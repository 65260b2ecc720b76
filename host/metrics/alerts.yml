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
          description: Check the data directory's space and its disk, or the database. Nothing acknowledged is lost, and clients can retry.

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

      - alert: RefoldLeasesLost
        expr: increase(refold_leases_lost_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost the leases of sessions, and closed them."
          description: It was paused or cut off from its store for the lease timeout. Its log names the cause. Its pool carries the turns on.

      - alert: RefoldTakeovers
        expr: sum by (job) (increase(refold_takeovers_total[10m])) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Hosts of {{ $labels.job }} keep dying in the middle of turns."
          description: Look for crashes, out-of-memory kills, and a grace period that is shorter than --drain-timeout.

      - alert: RefoldAdoptionsKeepHappening
        expr: sum by (job) (increase(refold_adoptions_total[10m])) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Sessions of {{ $labels.job }} have been moving between hosts for an hour."
          description: A deploy does that for minutes. Look for hosts that keep restarting or losing their leases.

      - alert: RefoldUnknownOutcomes
        expr: increase(refold_unknown_outcomes_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a tool call that gave no answer, and may have had its effect."
          description: Find it with `refold ls --unknown`, check in the tool's own system whether the effect happened, and run `refold resolve`.

      - alert: RefoldCompactionsFailing
        expr: increase(refold_compactions_total{terminal="failed"}[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing to summarise conversations."
          description: Nothing is lost, but those sessions will outgrow the model's window. Check the model's endpoint.

      - alert: RefoldApprovalWaiting
        expr: max by (job) (refold_oldest_waiting_approval_age_seconds) > 3600
        labels: { severity: warning }
        annotations:
          summary: "An approval or a question of {{ $labels.job }} has waited for {{ $value | humanizeDuration }}."
          description: Find its session with `refold ls --waiting`.

      - alert: RefoldStranded
        expr: max by (job) (refold_sessions_stranded) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} sessions in the store of {{ $labels.job }} have work that no host takes up."
          description: Find them with `refold ls --stranded`. Start a host of their pool, or one with --adopt, or cancel their turns.

      - alert: RefoldTurnsFailing
        expr: sum by (job) (increase(refold_turns_total{terminal="failed"}[15m])) > 0.05 * sum by (job) (increase(refold_turns_total[15m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over one turn in twenty fails on {{ $labels.job }}."
          description: Find them with `refold ls --failed --since 1h`. Once the cause is mended, `refold retry` carries one on.

      - alert: RefoldTurnsWaitingToRetry
        expr: max by (job) (refold_sessions_waiting_for{kind="retry"}) > 0 and sum by (job) (increase(refold_retries_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Turns of {{ $labels.job }} have been waiting for a model or a tool for five minutes."
          description: They fail after --retry-for. Run `refold ls --waiting-for retry` to find them, and `refold show` for the cause.

      - alert: RefoldSlowModel
        expr: histogram_quantile(0.5, sum by (job, model, le) (rate(refold_model_first_token_seconds_bucket[10m]))) > 30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Half the calls of {{ $labels.model }} take over 30 seconds to begin their reply."
          description: Check its provider, and the size of what `refold request` shows.

      - alert: RefoldEventsUndelivered
        expr: min_over_time(refold_sessions_undelivered[15m]) > 0 and deriv(refold_sessions_undelivered[15m]) >= 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Events in the store of {{ $labels.job }} keep waiting for a sink."
          description: The hosts' logs name the sink and its error. An event is dropped after three days.

      - alert: RefoldEventsDropped
        expr: increase(refold_events_dropped_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has given up on delivering events."
          description: Its log names each session. `refold events` still has them.
