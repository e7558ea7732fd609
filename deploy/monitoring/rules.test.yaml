# In each case the alert fires for instance a, and not for the near case b.
rule_files: [rules.yaml]
evaluation_interval: 30s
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
  # Half of the packets are marked.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_ce_received_total{instance="a"}', values: 0+550x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="a"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_sent_total{instance="a"}', values: 0+100x30 }
      - { series: 'rocemark_port_ce_received_total{instance="b"}', values: 0+450x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="b"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_sent_total{instance="b"}', values: 0+100x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="b"}', values: 0+9000000x30 }
      # It answers with no CNP.
      - { series: 'rocemark_port_ce_received_total{instance="c"}', values: 0+550x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="c"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_sent_total{instance="c"}', values: 0+0x30 }
      - { series: 'rocemark_ce_packets_total{instance="d",interface="eth0",protocol="roce"}', values: 0+550x30 }
      - { series: 'rocemark_packets_total{instance="d",interface="eth0",protocol="roce"}', values: 0+1000x30 }
      - { series: 'rocemark_ce_packets_total{instance="e",interface="eth0",protocol="roce"}', values: 0+450x30 }
      - { series: 'rocemark_packets_total{instance="e",interface="eth0",protocol="roce"}', values: 0+1000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkCongestion
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: &congestion
              summary: "Most RoCE packets are marked CE, or throughput fell as marks rose"
              runbook: docs/runbook.md#rocemarkcongestion
          - exp_labels: { instance: d, interface: eth0, severity: warning }
            exp_annotations: *congestion
  # Marks rose after 20 minutes, and throughput fell.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_ce_received_total{instance="a"}', values: 0+100x19 2000+400x10 }
      - { series: 'rocemark_port_rx_packets_total{instance="a"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a"}', values: 0+1000x19 20000+800x10 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a"}', values: 0+1000x19 20000+800x10 }
      # They rose too little.
      - { series: 'rocemark_port_ce_received_total{instance="b"}', values: 0+100x19 2000+250x10 }
      - { series: 'rocemark_port_rx_packets_total{instance="b"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b"}', values: 0+1000x19 20000+800x10 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b"}', values: 0+1000x19 20000+800x10 }
      # Only one direction fell.
      - { series: 'rocemark_port_ce_received_total{instance="c"}', values: 0+100x19 2000+400x10 }
      - { series: 'rocemark_port_rx_packets_total{instance="c"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c"}', values: 0+1000x19 20000+800x10 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c"}', values: 0+1000x19 20000+900x10 }
      # The job ended.
      - { series: 'rocemark_port_ce_received_total{instance="d"}', values: 0+100x19 2000+400x10 }
      - { series: 'rocemark_port_rx_packets_total{instance="d"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="d"}', values: 0+1000x19 20000+50x10 }
      - { series: 'rocemark_port_tx_bytes_total{instance="d"}', values: 0+1000x19 20000+50x10 }
      # They are too few.
      - { series: 'rocemark_port_ce_received_total{instance="e"}', values: 0+10x19 200+150x10 }
      - { series: 'rocemark_port_rx_packets_total{instance="e"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="e"}', values: 0+1000x19 20000+800x10 }
      - { series: 'rocemark_port_tx_bytes_total{instance="e"}', values: 0+1000x19 20000+800x10 }
      # CNPs rose.
      - { series: 'rocemark_port_cnp_handled_total{instance="f"}', values: 0+10x19 200+60x10 }
      - { series: 'rocemark_port_tx_packets_total{instance="f"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="f"}', values: 0+1000x19 20000+800x10 }
      - { series: 'rocemark_port_tx_bytes_total{instance="f"}', values: 0+1000x19 20000+800x10 }
      # The NIC made them up.
      - { series: 'rocemark_port_cnp_handled_total{instance="g"}', values: 0+10x19 200+60x10 }
      - { series: 'rocemark_port_tx_packets_total{instance="g"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="g"}', values: 0+1000x19 20000+800x10 }
      - { series: 'rocemark_port_tx_bytes_total{instance="g"}', values: 0+1000x19 20000+800x10 }
      - { series: 'rocemark_port_cnp_slow_restart_total{instance="g"}', values: 0+0x19 0+50x10 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkCongestion
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: *congestion
          - exp_labels: { instance: f, severity: warning }
            exp_annotations: *congestion
  # Marks rose with no harm. Then the job of b ends, and c is no longer scraped; only a slows down.
  - interval: 15s
    input_series:
      - { series: 'rocemark_port_ce_received_total{instance="a"}', values: 0+100x79 8000+400x20 16200+200x20 }
      - { series: 'rocemark_port_rx_packets_total{instance="a"}', values: 0+100000x100 10050000+50000x20 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a"}', values: 0+100000x100 10050000+50000x20 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a"}', values: 0+100000x100 10050000+50000x20 }
      - { series: 'rocemark_port_ce_received_total{instance="b"}', values: 0+100x79 8000+400x20 16000x20 }
      - { series: 'rocemark_port_rx_packets_total{instance="b"}', values: 0+100000x100 10000000x20 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b"}', values: 0+100000x100 10000000x20 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b"}', values: 0+100000x100 10000000x20 }
      - { series: 'rocemark_port_ce_received_total{instance="c"}', values: 0+100x79 8000+400x20 }
      - { series: 'rocemark_port_rx_packets_total{instance="c"}', values: 0+100000x100 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c"}', values: 0+100000x100 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c"}', values: 0+100000x100 }
    promql_expr_test:
      - expr: count by (instance) (count_over_time(ALERTS{alertname="RocemarkCongestion",alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
  # Loss counts from five events and one in a million packets, and timeouts from one a second.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_out_of_sequence_total{instance="a"}', values: 0+4x30 }
      - { series: 'rocemark_port_ack_timeouts_total{instance="a"}', values: 0+4x30 }
      - { series: 'rocemark_port_out_of_sequence_total{instance="b"}', values: 900+0x30 }
      - { series: 'rocemark_port_nak_received_total{instance="c"}', values: 0+30x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="c"}', values: 0+10000000x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="c"}', values: 0+10000000x30 }
      - { series: 'rocemark_port_nak_received_total{instance="d"}', values: 0+10x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="d"}', values: 0+10000000x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="d"}', values: 0+10000000x30 }
      - { series: 'rocemark_port_nak_received_total{instance="e"}', values: 0+2x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="e"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="e"}', values: 0+1000x30 }
      - { series: 'rocemark_port_ack_timeouts_total{instance="f"}', values: 0+70x30 }
      - { series: 'rocemark_port_ack_timeouts_total{instance="g"}', values: 0+50x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkLoss
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: &loss
              summary: "RoCE packets are being lost"
              runbook: docs/runbook.md#rocemarkloss
          - exp_labels: { instance: c, severity: critical }
            exp_annotations: *loss
          - exp_labels: { instance: f, severity: critical }
            exp_annotations: *loss
  # With no bytes or speed, pauses are measured by the clock.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="a"}', values: 0+6x30 }
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="b"}', values: 0+1x30 }
      - { series: 'rocemark_port_rx_pause_total{instance="b"}', values: 0+90000x30 }
      - { series: 'rocemark_port_tx_link_pause_total{instance="c"}', values: 0+90000x30 }
      # No RDMA traffic moves.
      - { series: 'rocemark_port_rx_link_pause_seconds_total{instance="d"}', values: 0+60x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="d"}', values: 0+0x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d"}', values: 100x30 }
      - { series: 'rocemark_port_rx_link_pause_seconds_total{instance="e"}', values: 0+1x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="e"}', values: 0+0x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="e"}', values: 100x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkPauseStorm
        exp_alerts:
          - exp_labels: { instance: a, direction: tx, severity: critical }
            exp_annotations: &pausestorm
              summary: "Pauses hold up a port's traffic"
              runbook: docs/runbook.md#rocemarkpausestorm
          - exp_labels: { instance: c, direction: rx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: d, direction: tx, severity: critical }
            exp_annotations: *pausestorm
  # Ports that receive for 10 s of each minute.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="a",device="0"}', values: 0+2x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="a",device="1"}', values: 0+0.5x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="1"}', values: 100x30 }
      # Its other rail pauses as well.
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="b",device="0"}', values: 0+2x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="b",device="1"}', values: 0+1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="1"}', values: 100x30 }
      # Both pause for more than half of that time.
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="c",device="0"}', values: 0+6x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="c",device="1"}', values: 0+6x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="1"}', values: 100x30 }
      # These have no other rail.
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="d",device="0"}', values: 0+2x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="d",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="e",device="0"}', values: 0+1.5x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="e",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="e",device="0"}', values: 100x30 }
      # It is nearly idle, and pauses for under 1% of the clock.
      - { series: 'rocemark_port_tx_pause_seconds_total{instance="f",device="0"}', values: 0+0.5x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="f",device="0"}', values: 0+10x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="f",device="0"}', values: 100x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkPauseStorm
        exp_alerts:
          - exp_labels: { instance: a, device: "0", direction: rx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: c, device: "0", direction: rx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: c, device: "1", direction: rx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: d, device: "0", direction: rx, severity: critical }
            exp_annotations: *pausestorm
  # Ports that count only frames, and receive ten million times 4096 bytes in a minute.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_tx_pause_total{instance="a",device="0"}', values: 0+150000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="0"}', values: 0+40960000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="0"}', values: 5000000000x30 }
      - { series: 'rocemark_port_tx_pause_total{instance="a",device="1"}', values: 0+40000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="1"}', values: 0+40960000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="1"}', values: 5000000000x30 }
      - { series: 'rocemark_port_tx_pause_total{instance="b",device="0"}', values: 0+150000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="0"}', values: 0+40960000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="0"}', values: 5000000000x30 }
      - { series: 'rocemark_port_tx_pause_total{instance="b",device="1"}', values: 0+60000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="1"}', values: 0+40960000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="1"}', values: 5000000000x30 }
      - { series: 'rocemark_port_tx_pause_total{instance="c",device="0"}', values: 0+400000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="0"}', values: 0+40960000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="0"}', values: 5000000000x30 }
      - { series: 'rocemark_port_tx_pause_total{instance="c",device="1"}', values: 0+400000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="1"}', values: 0+40960000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="1"}', values: 5000000000x30 }
      - { series: 'rocemark_port_tx_pause_total{instance="d",device="0"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="d",device="0"}', values: 0+40960000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="0"}', values: 5000000000x30 }
      # They are under 1,000 a second.
      - { series: 'rocemark_port_tx_pause_total{instance="e",device="0"}', values: 0+50000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="e",device="0"}', values: 0+4096000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="e",device="0"}', values: 5000000000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkPauseStorm
        exp_alerts:
          - exp_labels: { instance: a, device: "0", direction: rx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: c, device: "0", direction: rx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: c, device: "1", direction: rx, severity: critical }
            exp_annotations: *pausestorm
  # A switch's frames stand for four times as much time as the NIC's.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_rx_pause_total{instance="a",device="0"}', values: 0+70000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="0"}', values: 0+81920000000x30 }
      - { series: 'rocemark_port_tx_pause_total{instance="b",device="0"}', values: 0+70000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="0"}', values: 0+81920000000x30 }
      - { series: 'rocemark_port_rx_pause_total{instance="c",device="0"}', values: 0+61000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="0"}', values: 0+81920000000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkPauseStorm
        exp_alerts:
          - exp_labels: { instance: a, device: "0", direction: tx, severity: critical }
            exp_annotations: *pausestorm
  # Rails that send for 10 s of each minute, on nodes with and without DCQCN.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="a",device="0"}', values: 0+6x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="a",device="0"}', values: 0+5x30 }
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="a",device="1"}', values: 0+6x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="1"}', values: 100x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="a",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="a",device="1"}', values: 0+5x30 }
      # These get no CNPs.
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="b",device="0"}', values: 0+6x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="b",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="b",device="0"}', values: 0+0x30 }
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="b",device="1"}', values: 0+15x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="1"}', values: 100x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="b",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="b",device="1"}', values: 0+0x30 }
      # Nor do these, but one is far above the other.
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="c",device="0"}', values: 0+8x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="c",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="c",device="0"}', values: 0+0x30 }
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="c",device="1"}', values: 0+1x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="1"}', values: 100x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="c",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="c",device="1"}', values: 0+0x30 }
      # One port alone tells nothing of the fabric.
      - { series: 'rocemark_port_rx_pause_seconds_total{instance="d",device="0"}', values: 0+6x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="d",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_tx_packets_total{instance="d",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_cnp_handled_total{instance="d",device="0"}', values: 0+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkPauseStorm
        exp_alerts:
          - exp_labels: { instance: a, device: "0", direction: tx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: a, device: "1", direction: tx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: c, device: "0", direction: tx, severity: critical }
            exp_annotations: *pausestorm
          - exp_labels: { instance: d, device: "0", direction: tx, severity: critical }
            exp_annotations: *pausestorm
  # Requests out of sequence.
  - interval: 1m
    input_series:
      # One rail has them alone.
      - { series: 'rocemark_port_out_of_sequence_total{instance="a",device="0"}', values: 0+900x30 }
      - { series: 'rocemark_port_nak_received_total{instance="a",device="0"}', values: 0+0x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="a",device="0"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_out_of_sequence_total{instance="a",device="1"}', values: 0+0x30 }
      - { series: 'rocemark_port_nak_received_total{instance="a",device="1"}', values: 0+0x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="a",device="1"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="1"}', values: 100x30 }
      # All have them, and nothing is resent: the packets are sprayed.
      - { series: 'rocemark_port_out_of_sequence_total{instance="b",device="0"}', values: 0+900x30 }
      - { series: 'rocemark_port_nak_received_total{instance="b",device="0"}', values: 0+0x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="b",device="0"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="0"}', values: 100x30 }
      - { series: 'rocemark_port_out_of_sequence_total{instance="b",device="1"}', values: 0+700x30 }
      - { series: 'rocemark_port_nak_received_total{instance="b",device="1"}', values: 0+0x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="b",device="1"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="1"}', values: 100x30 }
      # It only receives, so it has nothing to resend.
      - { series: 'rocemark_port_out_of_sequence_total{instance="c",device="0"}', values: 0+900x30 }
      - { series: 'rocemark_port_nak_received_total{instance="c",device="0"}', values: 0+0x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="c",device="0"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="0"}', values: 0+10x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="0"}', values: 100x30 }
      # It resends too.
      - { series: 'rocemark_port_out_of_sequence_total{instance="d",device="0"}', values: 0+900x30 }
      - { series: 'rocemark_port_ack_timeouts_total{instance="d",device="0"}', values: 0+20x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="d",device="0"}', values: 0+100000x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="d",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="d",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="0"}', values: 100x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkLoss
        exp_alerts:
          - exp_labels: { instance: a, device: "0", severity: critical }
            exp_annotations: *loss
          - exp_labels: { instance: c, device: "0", severity: critical }
            exp_annotations: *loss
          - exp_labels: { instance: d, device: "0", severity: critical }
            exp_annotations: *loss
  # A slow port among faster ones.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="0"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="a",device="0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="1"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="a",device="1",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="2"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="a",device="2",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="3"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="a",device="3",firmware="28.39"}', values: 1x30 }
      # They do not outnumber it three to one.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="0"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="b",device="0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="1"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="b",device="1",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="2"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="b",device="2",firmware="28.39"}', values: 1x30 }
      # It is idle.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="0"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="c",device="0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="0"}', values: 0+10x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="1"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="1",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="2"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="2",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="3"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="3",firmware="28.39"}', values: 1x30 }
      # It has its like.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="0"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="d",device="0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="d",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="4"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="d",device="4",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="d",device="4"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="1"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="d",device="1",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="2"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="d",device="2",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="d",device="3"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="d",device="3",firmware="28.39"}', values: 1x30 }
      # It came back slower.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="e",device="0"}', values: 400x15 0 200x14 }
      - { series: 'rocemark_port_tx_bytes_total{instance="e",device="0"}', values: 0+1000x30 }
      # It came back as it was.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="f",device="0"}', values: 400x15 0 400x14 }
      - { series: 'rocemark_port_tx_bytes_total{instance="f",device="0"}', values: 0+1000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkSlowLink
        exp_alerts:
          - exp_labels: { instance: a, device: "0", severity: critical }
            exp_annotations: &slowlink
              summary: "A link in use is slower than the node's other rails, or than it was"
              runbook: docs/runbook.md#rocemarkslowlink
          - exp_labels: { instance: e, device: "0", severity: critical }
            exp_annotations: *slowlink
  # Slower ports that are busy.
  - interval: 1m
    input_series:
      # It is one of two rails, which move the same bytes.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="0"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="a",device="0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a",device="1"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="a",device="1",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="a",device="1"}', values: 0+1020x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="a",device="1"}', values: 0+1020x30 }
      # It does other work.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="0"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="b",device="0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="0"}', values: 0+700x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b",device="0"}', values: 0+700x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b",device="1"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="b",device="1",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="b",device="1"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="b",device="1"}', values: 0+1000x30 }
      # Eight rails, and for storage two NICs of another model and a bond.
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="0"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="1"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="1",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="2"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="2",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="3"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="3",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="4"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="4",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="5"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="5",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="6"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="6",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="7"}', values: 400x30 }
      - { series: 'rocemark_port_info{instance="c",device="7",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="8"}', values: 100x30 }
      - { series: 'rocemark_port_info{instance="c",device="8",firmware="22.36"}', values: 1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="8"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="8"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="9"}', values: 100x30 }
      - { series: 'rocemark_port_info{instance="c",device="9",firmware="22.36"}', values: 1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="9"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="9"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c",device="mlx5_bond_0"}', values: 200x30 }
      - { series: 'rocemark_port_info{instance="c",device="mlx5_bond_0",firmware="28.39"}', values: 1x30 }
      - { series: 'rocemark_port_rx_bytes_total{instance="c",device="mlx5_bond_0"}', values: 0+1000x30 }
      - { series: 'rocemark_port_tx_bytes_total{instance="c",device="mlx5_bond_0"}', values: 0+1000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkSlowLink
        exp_alerts:
          - exp_labels: { instance: a, device: "0", severity: critical }
            exp_annotations: *slowlink
  # 400G carries 2.4e13 bits in a minute.
  - interval: 1m
    input_series:
      - { series: 'rocemark_port_fec_corrected_bits_total{instance="a"}', values: 0+250000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="a"}', values: 50000000000x30 }
      - { series: 'rocemark_port_fec_corrected_bits_total{instance="b"}', values: 0+230000000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="b"}', values: 50000000000x30 }
      # It is down.
      - { series: 'rocemark_port_fec_corrected_bits_total{instance="c"}', values: 0+1000x30 }
      - { series: 'rocemark_port_speed_bytes_per_second{instance="c"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkWornLink
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: &wornlink
              summary: "FEC corrects one bit in 100,000 or more"
              runbook: docs/runbook.md#rocemarkwornlink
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
      - { series: 'rocemark_findings{instance="h",id="tenant-unknown"}', values: 1+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: RocemarkVerbsProbe
        exp_alerts:
          - exp_labels: { instance: a, id: cannot-rewrite, severity: warning }
            exp_annotations:
              summary: "The class of queue pairs is not being enforced"
              runbook: docs/runbook.md#rocemarkverbsprobe
          - exp_labels: { instance: h, id: tenant-unknown, severity: warning }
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
      - { series: 'rocemark_port_rx_packets_total{instance="c"}', values: 0+40000000x30 }
      # It damages less than one frame in a million.
      - { series: 'rocemark_port_crc_errors_total{instance="d"}', values: 0+50x30 }
      - { series: 'rocemark_port_rx_packets_total{instance="d"}', values: 0+60000000x30 }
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
