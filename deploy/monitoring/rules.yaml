# Each alert has a paragraph in docs/runbook.md.
groups:
  - name: rocemark-recording
    rules:
      - record: instance:rocemark_mismarked_packets:rate5m
        expr: sum by (instance) (rate(rocemark_mismarked_packets_total[5m]))
      - record: instance:rocemark_rewritten_packets:rate5m
        expr: sum by (instance) (rate(rocemark_rewritten_packets_total[5m]))
      - record: port:rocemark_ce:ratio_rate5m
        expr: rate(rocemark_port_ce_received_total[5m]) / rate(rocemark_port_rx_packets_total[5m])
      - record: interface:rocemark_ce:ratio_rate5m
        expr: |
          sum by (instance, interface) (rate(rocemark_ce_packets_total{protocol="roce"}[5m]))
          / sum by (instance, interface) (rate(rocemark_packets_total{protocol="roce"}[5m]))
      - record: port:rocemark_cnp_handled:rate5m
        expr: rate(rocemark_port_cnp_handled_total[5m])
      - record: port:rocemark_loss:rate5m
        expr: |
          sum without (sign) (
            label_replace(rate(rocemark_port_out_of_sequence_total[5m]), "sign", "sequence", "", "")
            or label_replace(rate(rocemark_port_nak_received_total[5m]), "sign", "nak", "", "")
            or label_replace(rate(rocemark_port_implied_naks_total[5m]), "sign", "read", "", "")
            or rate(rocemark_port_ack_timeouts_total[5m])
          )
  - name: rocemark-alerts
    rules:
      - alert: RocemarkMismarked
        expr: |
          instance:rocemark_mismarked_packets:rate5m - instance:rocemark_rewritten_packets:rate5m > 1
          or rocemark_findings{id="mismarked"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Traffic is in the wrong class"
          runbook: docs/runbook.md#rocemarkmismarked
      - alert: RocemarkCongestion
        expr: port:rocemark_ce:ratio_rate5m > 0.05 or interface:rocemark_ce:ratio_rate5m > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "More than 5% of RoCE packets are marked CE"
          runbook: docs/runbook.md#rocemarkcongestion
      - alert: RocemarkCnpRate
        expr: port:rocemark_cnp_handled:rate5m > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Senders are slowed by more than 10,000 CNPs a second"
          runbook: docs/runbook.md#rocemarkcnprate
      - alert: RocemarkLoss
        expr: port:rocemark_loss:rate5m > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "RoCE packets are being lost"
          runbook: docs/runbook.md#rocemarkloss
      - alert: RocemarkLink
        expr: |
          increase(rocemark_port_link_downs_total[15m]) > 0
          or increase(rocemark_port_crc_errors_total[15m]) > 100
          or increase(rocemark_port_symbol_errors_total[15m]) > 100
          or increase(rocemark_port_fec_errors_total[15m]) > 100
        labels: { severity: warning }
        annotations:
          summary: "A link went down, or damages frames"
          runbook: docs/runbook.md#rocemarklink
      - alert: RocemarkPauseStorm
        expr: |
          rate(rocemark_port_rx_pause_seconds_total[5m]) > 0.05
          or rate(rocemark_port_tx_pause_seconds_total[5m]) > 0.05
          or rate(rocemark_port_rx_link_pause_seconds_total[5m]) > 0.05
          or rate(rocemark_port_tx_link_pause_seconds_total[5m]) > 0.05
          or (rate(rocemark_port_rx_pause_total[5m]) > 1000 unless rocemark_port_rx_pause_seconds_total)
          or (rate(rocemark_port_tx_pause_total[5m]) > 1000 unless rocemark_port_tx_pause_seconds_total)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A priority is paused for much of the time"
          runbook: docs/runbook.md#rocemarkpausestorm
      - alert: RocemarkHostCheck
        expr: sum by (instance, id) (rocemark_host_checks{status="fail"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A host setting contradicts the policy"
          runbook: docs/runbook.md#rocemarkhostcheck
      - alert: RocemarkOffloadedTraffic
        expr: |
          sum by (instance) (rocemark_findings{id="offloaded-traffic",status!="unknown"}) > 0
          unless on (instance) rocemark_mode{mode="observe"} == 1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "The mode enforces a class, but hardware RoCE bypasses it"
          runbook: docs/runbook.md#rocemarkoffloadedtraffic
      - alert: RocemarkTableFull
        expr: rate(rocemark_untracked_packets_total[5m]) > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "The flow table is full"
          runbook: docs/runbook.md#rocemarktablefull
      - alert: RocemarkHookDetached
        expr: rocemark_attached == 0 or rocemark_findings{id="no-interface"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A hook is detached, so nothing is marked or counted there"
          runbook: docs/runbook.md#rocemarkhookdetached
      - alert: RocemarkVerbsProbe
        expr: |
          sum by (instance, id) (rocemark_findings{id=~"cannot-rewrite|rdma-uncovered"}) > 0
          or on (instance) sum by (instance) (rocemark_rdma_attached) == 0 and on (instance) rocemark_port_info
          or on (instance) (
            sum by (instance) (increase(rocemark_rdma_missed_requests_total{reason="unreadable"}[15m])) > 0
            or sum by (instance) (increase(rocemark_rdma_connections_total{outcome="failed"}[15m])) > 0
          ) and on (instance) rocemark_rdma_rewriting == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The class of queue pairs is not being enforced"
          runbook: docs/runbook.md#rocemarkverbsprobe
      - alert: RocemarkPath
        expr: rocemark_probe_bad_paths > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Probes do not arrive as they were sent"
          runbook: docs/runbook.md#rocemarkpath
      - alert: RocemarkEpisode
        # A kind has no series before its first episode, which therefore is no increase.
        expr: |
          sum by (instance, id) (increase(rocemark_episodes_total{id=~"qp-failed|pause-storm"}[10m])) > 0
          or sum by (instance, id) (
            rocemark_episodes_total{id=~"qp-failed|pause-storm"} unless rocemark_episodes_total offset 10m
          )
        labels: { severity: warning }
        annotations:
          summary: "A queue pair failed or a link stood still, however briefly"
          runbook: docs/runbook.md#rocemarkepisode
      - alert: RocemarkHistory
        expr: rocemark_history_writing == 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "The history is not being written"
          runbook: docs/runbook.md#rocemarkhistory
