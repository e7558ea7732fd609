# In each case the alert fires for instance a, and not for the near case b.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'rocemark_mismarked_packets_total{instance="a"}', values: 0+600x30 }
      - { series: 'rocemark_rewritten_packets_total{instance="a"}', values: 0+0x30 }
      - { series: 'rocemark_mismarked_packets_total{instance="b"}', values: 0+600x30 }
      - { series: 'rocemark_rewritten_packets_total{instance="b"}', values: 0+600x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkMismarked
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "Traffic is in the wrong class"
              runbook: docs/runbook.md#rocemarkmismarked
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_ce_received_total{instance="a"}', values: 0+60x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="a"}', values: 0+1000x30 }
      - { series: 'rocemark_port_ce_received_total{instance="b"}', values: 0+40x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="b"}', values: 0+1000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkCongestion
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "More than 5% of RoCE packets are marked CE"
              runbook: docs/runbook.md#rocemarkcongestion
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_cnp_handled_total{instance="a"}', values: 0+700000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="b"}', values: 0+500000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkCnpRate
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "Senders are slowed by more than 10,000 CNPs a second"
              runbook: docs/runbook.md#rocemarkcnprate
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_out_of_sequence_total{instance="a"}', values: 0+4x30 }
      - { series: 'rocemark_port_ack_timeouts_total{instance="a"}', values: 0+4x30 }
      - { series: 'rocemark_port_out_of_sequence_total{instance="b"}', values: 900+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkLoss
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: "RoCE packets are being lost"
              runbook: docs/runbook.md#rocemarkloss
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="a"}', values: 0+6x30 }
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="b"}', values: 0+1x30 }
      - { series: 'rocemark_port_rx_pause_total{instance="b"}', values: 0+90000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkPauseStorm
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: "A priority is paused for much of the time"
              runbook: docs/runbook.md#rocemarkpausestorm
  - interval: 1m
    input_series:
      - { series: 'rocemark_host_checks{instance="a",id="pfc",status="fail"}', values: 1+0x30 }
      - { series: 'rocemark_host_checks{instance="b",id="pfc",status="unknown"}', values: 1+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkHostCheck
        exp_alerts:
          - exp_labels: { instance: a, severity: warning, id: pfc }
            exp_annotations:
              summary: "A host setting contradicts the policy"
              runbook: docs/runbook.md#rocemarkhostcheck
  - interval: 1m
    input_series:
      - { series: 'rocemark_findings{instance="a",id="offloaded-traffic"}', values: 1+0x30 }
      - { series: 'rocemark_mode{instance="a",mode="observe"}', values: 0+0x30 }
      - { series: 'rocemark_findings{instance="b",id="offloaded-traffic"}', values: 1+0x30 }
      - { series: 'rocemark_mode{instance="b",mode="observe"}', values: 1+0x30 }
      - { series: 'rocemark_findings{instance="c",id="offloaded-traffic",status="unknown"}', values: 1+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkOffloadedTraffic
        exp_alerts:
          - exp_labels: { instance: a, severity: info }
            exp_annotations:
              summary: "The mode enforces a class, but hardware RoCE bypasses it"
              runbook: docs/runbook.md#rocemarkoffloadedtraffic
  - interval: 1m
    input_series:
      - { series: 'rocemark_untracked_packets_total{instance="a"}', values: 0+5x30 }
      - { series: 'rocemark_untracked_packets_total{instance="b"}', values: 77+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkTableFull
        exp_alerts:
          - exp_labels: { instance: a, severity: info }
            exp_annotations:
              summary: "The flow table is full"
              runbook: docs/runbook.md#rocemarktablefull
  - interval: 1m
    input_series:
      - { series: 'rocemark_attached{instance="a"}', values: 1 1 0+0x30 }
      - { series: 'rocemark_attached{instance="b"}', values: 1+0x30 }
      - { series: 'rocemark_findings{instance="c",id="no-interface"}', values: 1+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkHookDetached
        exp_alerts:
          - exp_labels: { instance: c, id: no-interface, severity: critical }
            exp_annotations:
              summary: "A hook is detached, so nothing is marked or counted there"
              runbook: docs/runbook.md#rocemarkhookdetached
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: "A hook is detached, so nothing is marked or counted there"
              runbook: docs/runbook.md#rocemarkhookdetached
  - interval: 1m
    input_series:
      - { series: 'rocemark_episodes_total{instance="a",id="qp-failed"}', values: _x20 1+0x10 }
      - { series: 'rocemark_episodes_total{instance="b",id="qp-failed"}', values: 3+0x30 }
      - { series: 'rocemark_episodes_total{instance="b",id="congestion"}', values: 3+1x30 }
      - { series: 'rocemark_episodes_total{instance="c",id="pause-storm"}', values: 1+0x20 2+0x10 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkEpisode
        exp_alerts:
          - exp_labels: { instance: a, id: qp-failed, severity: warning }
            exp_annotations:
              summary: "A queue pair failed or a link stood still, however briefly"
              runbook: docs/runbook.md#rocemarkepisode
          - exp_labels: { instance: c, id: pause-storm, severity: warning }
            exp_annotations:
              summary: "A queue pair failed or a link stood still, however briefly"
              runbook: docs/runbook.md#rocemarkepisode
  - interval: 1m
    input_series:
      - { series: 'rocemark_history_writing{instance="a"}', values: 1 1 0+0x30 }
      - { series: 'rocemark_history_writing{instance="b"}', values: 1+0x20 0+0x10 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkHistory
        exp_alerts:
          - exp_labels: { instance: a, severity: info }
            exp_annotations:
              summary: "The history is not being written"
              runbook: docs/runbook.md#rocemarkhistory
  - interval: 1m
    input_series:
      - { series: 'rocemark_findings{instance="a",id="cannot-rewrite"}', values: 1+0x30 }
      - { series: 'rocemark_rdma_attached{instance="a"}', values: 1+0x30 }
      - { series: 'rocemark_rdma_attached{instance="b"}', values: 0+0x30 }
      - { series: 'rocemark_rdma_attached{instance="c"}', values: 1+0x23 0 1+0x5 }
      - { series: 'rocemark_port_info{instance="b"}', values: 1+0x30 }
      - { series: 'rocemark_port_info{instance="c"}', values: 1+0x30 }
      # It has no RDMA port.
      - { series: 'rocemark_rdma_attached{instance="d"}', values: 0+0x30 }
      - { series: 'rocemark_rdma_connections_total{instance="e",outcome="failed"}', values: 0+0x15 1+0x15 }
      - { series: 'rocemark_rdma_rewriting{instance="e"}', values: 1+0x30 }
      # One miss of long ago, and one where nothing is corrected anyway.
      - { series: 'rocemark_rdma_connections_total{instance="f",outcome="failed"}', values: 1+0x30 }
      - { series: 'rocemark_rdma_rewriting{instance="f"}', values: 1+0x30 }
      - { series: 'rocemark_rdma_missed_requests_total{instance="g",reason="unreadable"}', values: 0+1x30 }
      - { series: 'rocemark_rdma_rewriting{instance="g"}', values: 0+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkVerbsProbe
        exp_alerts:
          - exp_labels: { instance: a, id: cannot-rewrite, severity: warning }
            exp_annotations:
              summary: "The class of queue pairs is not being enforced"
              runbook: docs/runbook.md#rocemarkverbsprobe
          - exp_labels: { instance: e, severity: warning }
            exp_annotations:
              summary: "The class of queue pairs is not being enforced"
              runbook: docs/runbook.md#rocemarkverbsprobe
          - exp_labels: { instance: b, severity: warning }
            exp_annotations:
              summary: "The class of queue pairs is not being enforced"
              runbook: docs/runbook.md#rocemarkverbsprobe
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_link_downs_total{instance="a"}', values: 4+0x20 5+0x10 }
      - { series: 'rocemark_port_link_downs_total{instance="b"}', values: 37+0x30 }
      - { series: 'rocemark_port_crc_errors_total{instance="b"}', values: 9000+1x30 }
      - { series: 'rocemark_port_crc_errors_total{instance="c"}', values: 0+50x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkLink
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "A link went down, or damages frames"
              runbook: docs/runbook.md#rocemarklink
          - exp_labels: { instance: c, severity: warning }
            exp_annotations:
              summary: "A link went down, or damages frames"
              runbook: docs/runbook.md#rocemarklink
  - interval: 1m
    input_series:
      - { series: 'rocemark_probe_bad_paths{instance="a",src="10.1.0.2",dst="10.2.0.2"}', values: 0 31+0x10 }
      - { series: 'rocemark_probe_bad_paths{instance="a",src="10.2.0.2",dst="10.1.0.2"}', values: 0+0x8 1 0 0 }
    alert_rule_test:
      - eval_time: 9m
        alertname: RocemarkPath
        exp_alerts:
          - exp_labels: { instance: a, src: 10.1.0.2, dst: 10.2.0.2, severity: warning }
            exp_annotations:
              summary: "Probes do not arrive as they were sent"
              runbook: docs/runbook.md#rocemarkpath
