# Prometheus rules for guards that are scraped under the job name "streamguard".
# A guard's /health and its log say more about each cause.
groups:
  - name: streamguard
    rules:
      - alert: StreamguardDown
        expr: up{job="streamguard"} == 0 or absent(up{job="streamguard"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The guard does not answer
      - alert: StreamguardDisconnected
        expr: streamguard_unhealthy{cause="disconnected"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The guard is not connected to its broker
      - alert: StreamguardCommitsStalled
        expr: streamguard_unhealthy{cause="commits_stalled"} == 1
        labels: { severity: critical }
        annotations:
          summary: The guard takes messages, and commits none
      - alert: StreamguardFeedDead
        expr: streamguard_unhealthy{cause="feed_dead"} == 1
        labels: { severity: critical }
        annotations:
          summary: No tick has been accepted for max_gap of trading time
      - alert: StreamguardSymbolDead
        expr: streamguard_unhealthy{cause="symbol_dead"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: No tick of some symbol is accepted. streamguard_symbol_dead names it
      - alert: StreamguardBookBroken
        expr: streamguard_unhealthy{cause="book_broken"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: An order book needs a snapshot. streamguard_book_broken names it
      - alert: StreamguardSamplesStuck
        expr: streamguard_unhealthy{cause="samples_stuck"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Samples are not being stored
      - alert: StreamguardFoldsStuck
        expr: streamguard_unhealthy{cause="folds_stuck"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No fold clears
      - alert: StreamguardRetrainFailing
        expr: streamguard_unhealthy{cause="retrain_failing"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A retrain keeps failing
      - alert: StreamguardRetrainOverrun
        expr: streamguard_unhealthy{cause="retrain_overrun"} == 1
        labels: { severity: warning }
        annotations:
          summary: A retrain has run for longer than the time between folds
      - alert: StreamguardStoreDamaged
        expr: streamguard_unhealthy{cause="store_damaged"} == 1
        labels: { severity: critical }
        annotations:
          summary: A file of the store is damaged
      - alert: StreamguardLosingTicks
        expr: increase(streamguard_lost_ticks_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A source's numbers show that ticks were lost
      - alert: StreamguardRejectingMessages
        expr: increase(streamguard_rejected_messages_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Messages are being set aside in rejected_messages
      - alert: StreamguardClockOffset
        expr: abs(streamguard_clock_offset_seconds) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A collector's clock is over a second from the guard's
