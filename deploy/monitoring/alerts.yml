# These are Prometheus alerting rules for the metrics that an ssdrig coordinator serves.
groups:
  - name: ssdrig
    rules:
      - alert: SsdrigCoordinatorDown
        expr: up{job="ssdrig"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The coordinator cannot be scraped. Runs go on, but nothing new starts."

      - alert: SsdrigStoreFilling
        expr: ssdrig_store_free_bytes < 5e9
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The store has under 5 GB free. Make room, as with ssdrig prune."

      - alert: SsdrigStoreDamaged
        expr: ssdrig_store_damage > 0
        labels: { severity: critical }
        annotations:
          summary: "The store is damaged, and its disk may be failing. See ssdrig store check."

      - alert: SsdrigBackupFailing
        expr: ssdrig_backup_failing > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The last scheduled backup failed. The dashboard says why."

      - alert: SsdrigRetentionStopped
        expr: ssdrig_retention_stopped > 0
        labels: { severity: warning }
        annotations:
          summary: "Retention would delete nearly every run, and has stopped. Check the coordinator's clock."

      - alert: SsdrigClockSkew
        expr: ssdrig_agents_skewed > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Hosts whose clocks are wrong: {{ $value }}. See ssdrig agents."

      - alert: SsdrigAgentOffline
        expr: ssdrig_agents{ssdrig_agent_state="offline"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Hosts that are offline: {{ $value }}. See ssdrig agents."

      - alert: SsdrigRunStuck
        expr: ssdrig_runs_stuck > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Runs that wait for a person: {{ $value }}. See ssdrig runs."

      - alert: SsdrigSpoolBacklog
        expr: ssdrig_spool_backlog > 10000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.ssdrig_host }} is falling behind in delivering its results."

      - alert: SsdrigDriveFailed
        expr: increase(ssdrig_drive_errors_total{ssdrig_simulated="false"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.ssdrig_host }}/{{ $labels.ssdrig_drive }} failed a step."

      - alert: SsdrigDriveWorn
        expr: ssdrig_drive_wear_ratio{ssdrig_simulated="false"} >= 0.9
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.ssdrig_host }}/{{ $labels.ssdrig_drive }} has used {{ $value | humanizePercentage }} of its rated life."

      - alert: SsdrigDriveHot
        expr: ssdrig_drive_temperature_celsius > 75
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.ssdrig_host }}/{{ $labels.ssdrig_drive }} is at {{ $value }} °C, and may be throttling."

      - alert: SsdrigNightDidNotPass
        expr: increase(ssdrig_nights_ended_total{ssdrig_verdict!="pass"}[6h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The verdict of a night was {{ $labels.ssdrig_verdict }}. See ssdrig campaign list."
