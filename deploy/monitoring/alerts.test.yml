# These are the tests of alerts.yml. Run them with `promtool test rules alerts.test.yml`.
# Each alert is evaluated at two times. It must be quiet at the first, and firing at the second.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="ssdrig"}'
        values: 1x10 0x20
    alert_rule_test:
      - { alertname: SsdrigCoordinatorDown, eval_time: 13m }
      - alertname: SsdrigCoordinatorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: ssdrig, severity: critical }
            exp_annotations: { summary: "The coordinator cannot be scraped. Runs go on, but nothing new starts." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_store_free_bytes'
        values: 6e9x10 4e9x20
    alert_rule_test:
      - { alertname: SsdrigStoreFilling, eval_time: 13m }
      - alertname: SsdrigStoreFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The store has under 5 GB free. Make room, as with ssdrig prune." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_agents{ssdrig_agent_state="offline"}'
        values: 0x10 2x30
      - series: 'ssdrig_agents{ssdrig_agent_state="online"}'
        values: 5x41
    alert_rule_test:
      - { alertname: SsdrigAgentOffline, eval_time: 20m }
      - alertname: SsdrigAgentOffline
        eval_time: 30m
        exp_alerts:
          - exp_labels: { ssdrig_agent_state: offline, severity: warning }
            exp_annotations: { summary: "Hosts that are offline: 2. See ssdrig agents." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_runs_stuck'
        values: 0x10 1x80
    alert_rule_test:
      - { alertname: SsdrigRunStuck, eval_time: 60m }
      - alertname: SsdrigRunStuck
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Runs that wait for a person: 1. See ssdrig runs." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_spool_backlog{ssdrig_host="rig1"}'
        values: 0+1000x40
    alert_rule_test:
      - { alertname: SsdrigSpoolBacklog, eval_time: 20m }
      - alertname: SsdrigSpoolBacklog
        eval_time: 30m
        exp_alerts:
          - exp_labels: { ssdrig_host: rig1, severity: warning }
            exp_annotations: { summary: "rig1 is falling behind in delivering its results." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_drive_errors_total{ssdrig_host="rig1", ssdrig_drive="bay1", ssdrig_simulated="false"}'
        values: 0x10 1x20
      - series: 'ssdrig_drive_errors_total{ssdrig_host="rig1", ssdrig_drive="textbook", ssdrig_simulated="true"}'
        values: 0x10 1x20
    alert_rule_test:
      - { alertname: SsdrigDriveFailed, eval_time: 9m }
      - alertname: SsdrigDriveFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: { ssdrig_host: rig1, ssdrig_drive: bay1, ssdrig_simulated: "false", severity: warning }
            exp_annotations: { summary: "rig1/bay1 failed a step." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_drive_wear_ratio{ssdrig_host="rig1", ssdrig_drive="bay1", ssdrig_simulated="false"}'
        values: 0.89x10 0.92x10
    alert_rule_test:
      - { alertname: SsdrigDriveWorn, eval_time: 9m }
      - alertname: SsdrigDriveWorn
        eval_time: 15m
        exp_alerts:
          - exp_labels: { ssdrig_host: rig1, ssdrig_drive: bay1, ssdrig_simulated: "false", severity: info }
            exp_annotations: { summary: "rig1/bay1 has used 92% of its rated life." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_drive_temperature_celsius{ssdrig_host="rig1", ssdrig_drive="bay1", ssdrig_simulated="false"}'
        values: 60x10 80x20
    alert_rule_test:
      - { alertname: SsdrigDriveHot, eval_time: 15m }
      - alertname: SsdrigDriveHot
        eval_time: 25m
        exp_alerts:
          - exp_labels: { ssdrig_host: rig1, ssdrig_drive: bay1, ssdrig_simulated: "false", severity: warning }
            exp_annotations: { summary: "rig1/bay1 is at 80 °C, and may be throttling." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_nights_ended_total{ssdrig_verdict="pass"}'
        values: 0 1x30
      - series: 'ssdrig_nights_ended_total{ssdrig_verdict="inconclusive"}'
        values: 0x10 1x20
    alert_rule_test:
      - { alertname: SsdrigNightDidNotPass, eval_time: 9m }
      - alertname: SsdrigNightDidNotPass
        eval_time: 15m
        exp_alerts:
          - exp_labels: { ssdrig_verdict: inconclusive, severity: warning }
            exp_annotations: { summary: "The verdict of a night was inconclusive. See ssdrig campaign list." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_store_damage'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: SsdrigStoreDamaged, eval_time: 9m }
      - alertname: SsdrigStoreDamaged
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The store is damaged, and its disk may be failing. See ssdrig store check." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_backup_failing'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: SsdrigBackupFailing, eval_time: 13m }
      - alertname: SsdrigBackupFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The last scheduled backup failed. The dashboard says why." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_retention_stopped'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: SsdrigRetentionStopped, eval_time: 9m }
      - alertname: SsdrigRetentionStopped
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Retention would delete nearly every run, and has stopped. Check the coordinator's clock." }

  - interval: 1m
    input_series:
      - series: 'ssdrig_agents_skewed'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: SsdrigClockSkew, eval_time: 20m }
      - alertname: SsdrigClockSkew
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Hosts whose clocks are wrong: 1. See ssdrig agents." }
